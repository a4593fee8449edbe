//! Tells an outage from a request that breaks its provider, by sending a trivial one in its place.

use std::time::Duration;

use evalctl_base::text::decode;
use http::Request;
use http::request::Parts;

use super::body;
use super::call::Outgoing;
use super::forward::Forward;
use crate::model::meter::Meter;
use crate::model::{Fault, ProviderError, Question, question};

const MAX_REPLY_TIME: Duration = Duration::from_secs(60);

/// Whether the provider deals with a trivial call to the same model. It is no call of the agent's,
/// so only the run is charged for it.
pub(super) async fn is_answered(forward: &Forward<'_>, head: &Parts, outgoing: &Outgoing) -> bool {
    let (Some(wire), Some(model)) = (outgoing.wire, &outgoing.model) else {
        return false;
    };
    let question = question::body(wire, model, &Question::trivial(), None);
    let request = Request::from_parts(head.clone(), body::full(question.to_string()));
    let asking = async {
        let sent = forward.context.send(&forward.route, &forward.path, request);
        let (mut head, body) = sent.await.ok()?.into_parts();
        let bytes = body::collect(&mut head.headers, body).await.ok()?;
        Some((head, bytes))
    };
    let Ok(Some((head, bytes))) = tokio::time::timeout(MAX_REPLY_TIME, asking).await else {
        return false;
    };

    let error = if head.status.is_success() {
        let mut meter = Meter::of_reply(Some(wire), &head.headers);
        meter.push(&bytes);
        meter.finish();
        let shared = &forward.context.state.shared;
        if let Some(usage) = shared.prices.usage(meter.reading(), Some(model)) {
            let usage = forward.grant.billed(usage);
            shared.ledger.charge(&usage);
            shared.note_probe(usage);
        }
        meter.reading().error.clone()
    } else {
        Some(ProviderError::of_status(head.status, &decode(&bytes)))
    };
    !error.is_some_and(|error| matches!(error.fault, Fault::Busy | Fault::Broken))
}
