//! One model call under way. The journal and the budgets follow its reply chunk by chunk, so they
//! are right whenever the agent is stopped.

use std::io;
use std::sync::Arc;

use evalctl_record::{CallEnd, ModelCall, Usage};
use http::Response;
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;

use super::grant::Grant;
use super::lock::lock;
use super::message::one_line;
use super::state::SessionState;
use crate::model::Wire;
use crate::model::meter::{Meter, Tokens};

/// What is known of a model call before it leaves.
#[derive(Clone, Default)]
pub(super) struct Outgoing {
    pub model: Option<String>,
    pub wire: Option<Wire>,
    pub bytes: usize,
}

pub(super) struct Call {
    state: Arc<SessionState>,
    /// Its place in the journal.
    index: usize,
    outgoing: Outgoing,
    meter: Meter,
    is_billed: bool,
    charged: Option<Usage>,
}

impl Call {
    pub fn begin(state: &Arc<SessionState>, grant: &Grant, outgoing: Outgoing) -> Call {
        let index = lock(&state.journal).begin(ModelCall {
            provider: grant.provider.name.clone(),
            requested_model: outgoing.model.clone(),
            request_bytes: outgoing.bytes as u64,
            ..ModelCall::default()
        });
        let meter = Meter::new(outgoing.wire, None);
        Call {
            state: state.clone(),
            index,
            outgoing,
            meter,
            is_billed: grant.is_billed(),
            charged: None,
        }
    }

    /// The reply's head has come, and says how its body is to be read.
    pub fn answered(&mut self, response: &Response<Incoming>) {
        let content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        self.meter = Meter::new(self.outgoing.wire, content_type);
        self.update_journal(|call| call.status = Some(response.status().as_u16()));
    }

    pub fn read(&mut self, chunk: &[u8]) {
        self.meter.push(chunk);
        self.charge_and_record();
    }

    /// The reply's body has ended in good order.
    pub fn finish(mut self) {
        self.meter.finish();
        self.charge_and_record();
        self.fail_unless_ended(CallEnd::Failed, "the reply ended before its closing event");
    }

    pub fn broke_off(self, error: &io::Error) {
        let end = if error.kind() == io::ErrorKind::TimedOut {
            CallEnd::Stalled
        } else {
            CallEnd::Failed
        };
        self.fail_unless_ended(end, &error.to_string());
    }

    pub fn end(self, end: CallEnd, error: &str) {
        self.update_journal(|call| {
            call.end = end;
            call.error = Some(one_line(error));
        });
    }

    fn fail_unless_ended(self, end: CallEnd, error: &str) {
        let reading = self.meter.reading();
        if !reading.finished && reading.error.is_none() {
            self.end(end, error);
        }
    }

    fn cost(&self, tokens: &Tokens) -> Option<f64> {
        if !self.is_billed {
            return Some(0.0);
        }
        let reading = self.meter.reading();
        let listed = || {
            self.state.shared.prices.usd(
                reading.model.as_deref(),
                self.outgoing.model.as_deref(),
                tokens,
            )
        };
        // What the provider says that it charged beats any list price.
        reading.usd.or_else(listed)
    }

    /// Brings both budgets and the journal up to what the reply has said so far.
    fn charge_and_record(&mut self) {
        let reading = self.meter.reading();
        let usage = reading
            .tokens
            .map(|tokens| tokens.with_cost(self.cost(&tokens)));
        if usage != self.charged
            && let Some(usage) = usage
        {
            for ledger in [&self.state.shared.ledger, &self.state.ledger] {
                ledger.revise(&self.charged.unwrap_or(Usage::ZERO), &usage);
            }
            self.charged = Some(usage);
        }
        self.update_journal(|call| {
            call.usage = usage;
            call.served_model.clone_from(&reading.model);
            call.error = reading.error.as_deref().map(one_line);
            call.end = match (&reading.error, reading.finished) {
                (Some(_), _) if reading.request_at_fault => CallEnd::Refused,
                (Some(_), _) => CallEnd::Failed,
                (None, true) => CallEnd::Complete,
                // This stands if the agent hangs up before the next chunk.
                (None, false) => CallEnd::Abandoned,
            };
        });
    }

    fn update_journal(&self, change: impl FnOnce(&mut ModelCall)) {
        if let Some(call) = lock(&self.state.journal).heard(self.index) {
            change(call);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.state.journal).close(self.index);
    }
}
