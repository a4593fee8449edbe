//! What the gateway saw of one attempt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Usage, is_default};

/// The part of an attempt in which something happened.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkPhase {
    /// While `setup` runs: any public host.
    Setup,
    /// While the agent runs: its provider and the hosts in `allow`.
    Agent,
    /// While checks run: the hosts in `allow`.
    Checks,
}

/// An attempt's model calls, and the hosts that it asked for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Traffic {
    /// Every request to a model, in the order in which they left. A retry is a call of its own.
    pub calls: Vec<ModelCall>,
    /// Each host that was asked for, allowed or refused.
    pub hosts: Vec<HostContact>,
    /// Connections that `hosts` leaves out, because it was full.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_contacts: u64,
    /// Whether the provider's own search and fetch tools were allowed.
    #[serde(skip_serializing_if = "is_default")]
    pub web_search: bool,
    /// The provider-side tools that the gateway took out of requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed_tools: Vec<String>,
}

/// One request to a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelCall {
    /// The turn in which it was made, from 1.
    pub turn: u32,
    /// The provider's name.
    pub provider: String,
    /// The model that the agent asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_model: Option<String>,
    /// The model that the reply names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_model: Option<String>,
    /// The effort that the reply names, which only the Responses format does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_effort: Option<String>,
    /// The HTTP status, if a reply began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// How it ended.
    pub end: CallEnd,
    /// What the provider, or the connection to it, said went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Tokens and cost, if the reply reported them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// What budgets counted in place of `usage`, guessed from the call's size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Usage>,
    /// The size of the request's body.
    pub request_bytes: u64,
    /// Milliseconds from the start of the attempt until it left.
    pub at_ms: u64,
    /// Milliseconds until it ended.
    pub duration_ms: u64,
}

/// How a model call ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CallEnd {
    /// The whole reply arrived.
    Complete,
    /// The provider turned it down for what the agent sent, such as too long a conversation.
    Refused,
    /// The provider could not be reached, answered with an error of its own, or cut the reply.
    Failed,
    /// The provider fell silent, or sent only pings.
    Stalled,
    /// The agent hung up, or was stopped, before the reply ended.
    #[default]
    Abandoned,
}

/// The connections to one host and port in one phase that met the same decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostContact {
    /// The name or address that was asked for.
    pub host: String,
    /// The port that was asked for.
    pub port: u16,
    /// When it was asked for.
    pub phase: NetworkPhase,
    /// Whether the gateway let it through.
    pub allowed: bool,
    /// How often it was asked for.
    pub count: u64,
    /// Why it was refused, or why an allowed host could not be reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The line of the eval's environment that lifts the refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Traffic {
    /// The sum over all calls. None when a model replied and no call reported usage.
    pub fn usage(&self) -> Option<Usage> {
        total(self.calls.iter())
    }

    /// The sum over the calls of one turn, counted from 1.
    pub fn usage_of_turn(&self, turn: u32) -> Option<Usage> {
        total(self.calls.iter().filter(|call| call.turn == turn))
    }

    /// The models that replied, in order of first appearance.
    pub fn served_models(&self) -> Vec<String> {
        let models = self
            .calls
            .iter()
            .filter_map(|call| call.served_model.clone());
        models
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// How many replies came without usage.
    pub fn unmetered_calls(&self) -> usize {
        self.calls.iter().filter(|call| call.is_unmetered()).count()
    }

    /// What budgets counted of the calls, estimates included. A part with no price adds no dollars.
    pub fn counted(&self) -> Option<Usage> {
        let counted = |call: &ModelCall| call.usage.or(call.estimate).map(Usage::or_free);
        Usage::total(self.calls.iter().map(counted))
    }

    /// The call that names the turn's main model. Titles and summaries go to a small model in small
    /// requests, and say nothing about the work.
    pub fn largest_call(&self, turn: u32) -> Option<&ModelCall> {
        let calls = self.calls.iter().filter(|call| call.turn == turn);
        calls.max_by_key(|call| call.request_bytes)
    }

    /// Why the agent had no fair try in `turn`: its model never dealt with a call, or the provider
    /// failed it last.
    pub fn provider_failure(&self, turn: u32) -> Option<String> {
        let Some(largest) = self.largest_call(turn) else {
            return Some("the agent made no model call".into());
        };
        let mut main = self
            .calls
            .iter()
            .filter(|call| call.turn == turn && call.requested_model == largest.requested_model);
        // A call that did not run to its end is no sign that the provider recovered.
        match main.clone().rfind(|call| call.end != CallEnd::Abandoned) {
            Some(last) if matches!(last.end, CallEnd::Complete | CallEnd::Refused) => None,
            Some(last) => Some(last.describe_failure()),
            None if main.any(ModelCall::replied) => None,
            None => Some(largest.describe_failure()),
        }
    }
}

impl ModelCall {
    /// Whether a model answered, at least in part, with no fault of the provider's.
    fn replied(&self) -> bool {
        self.status.is_some_and(|status| status < 300)
            && matches!(self.end, CallEnd::Complete | CallEnd::Abandoned)
    }

    fn is_unmetered(&self) -> bool {
        self.end == CallEnd::Complete && self.usage.is_none()
    }

    fn describe_failure(&self) -> String {
        let what = match (self.end, self.status) {
            (_, Some(status)) if status >= 300 => format!("answered {status}"),
            (CallEnd::Stalled, _) => "stalled".into(),
            (CallEnd::Abandoned, _) => "had not replied when the agent stopped".into(),
            (_, Some(_)) => "broke off its reply".into(),
            (_, None) => "gave no reply".into(),
        };
        let detail = self
            .error
            .as_ref()
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        format!("provider {} {what}{detail}", self.provider)
    }
}

fn total<'a>(calls: impl Iterator<Item = &'a ModelCall> + Clone) -> Option<Usage> {
    let known = Usage::total(calls.clone().map(|call| call.usage));
    if calls.clone().any(ModelCall::is_unmetered) {
        return known.map(|usage| Usage { usd: None, ..usage });
    }
    // A reply that was cut before its usage came was still paid for.
    if known.is_none() && calls.into_iter().all(|call| !call.replied()) {
        return Some(Usage::ZERO);
    }
    known
}
