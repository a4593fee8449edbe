//! What a reply says about itself: its usage and cost, its model, and how it ended.

use std::collections::BTreeSet;

use evalctl_base::text::shorten;
use serde_json::Value;

use super::tokens::{self, Tokens};
use crate::json::{list, text};
use crate::model::{ProviderError, Wire};

const MAX_NAME_CHARS: usize = 200;
const MAX_SIDE_PASSES: usize = 1000;
/// xAI states a cost in these.
const TICKS_IN_A_DOLLAR: f64 = 1e10;

/// What a reply has said about itself so far.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// The tokens of the model that wrote the answer.
    pub tokens: Option<Tokens>,
    pub side_passes: Vec<SidePass>,
    /// The ways of serving that change a price, such as `fast`.
    pub tiers: BTreeSet<&'static str>,
    pub web_searches: u64,
    /// The cost, where the provider states it.
    pub usd: Option<f64>,
    /// The model that wrote the answer.
    pub model: Option<String>,
    pub effort: Option<String>,
    /// The first error inside a reply whose status was a success.
    pub error: Option<ProviderError>,
    /// The reply's closing event has come.
    pub finished: bool,
}

/// Work that a provider did within a call and bills beside its usage, such as a compaction.
#[derive(Debug, Clone, PartialEq)]
pub struct SidePass {
    /// `None` for the model that wrote the answer.
    pub model: Option<String>,
    pub tokens: Tokens,
}

impl Reading {
    /// Usage is repeated as a reply goes on, always as a running total, so later figures replace
    /// earlier ones.
    pub(super) fn read(&mut self, wire: Option<Wire>, event: &Value) {
        let kind = event["type"].as_str().unwrap_or_default();
        // Anthropic wraps the reply in `message`, and Responses in `response`. The others send it
        // bare.
        let body = [&event["message"], &event["response"]]
            .into_iter()
            .find(|inner| inner.is_object())
            .unwrap_or(event);
        let names = [
            &body["content_block"]["to"]["model"],
            &body["model"],
            &body["modelVersion"],
            &body["modelId"],
        ];
        if let Some(model) = names.into_iter().find_map(name) {
            self.model = Some(model);
        }
        if let Some(effort) = name(&body["reasoning"]["effort"]) {
            self.effort = Some(effort);
        }
        if let Some(tokens) = Tokens::read(wire, body, self.tokens.unwrap_or_default()) {
            self.tokens = Some(tokens);
            self.read_surcharges(body);
        }
        self.read_iterations(list(&body["usage"]["iterations"]));
        self.usd = stated_cost(body).or(self.usd);
        self.finished |= is_closing(wire, kind, body);
        if self.error.is_none() {
            self.error = error_in(kind, body);
        }
    }

    /// Anthropic lists each pass of a model over the call. Its usage holds only the passes that
    /// wrote the answer.
    fn read_iterations(&mut self, iterations: &[Value]) {
        if iterations.is_empty() {
            return;
        }
        let fallback = iterations
            .iter()
            .rfind(|pass| pass["type"] == "fallback_message")
            .and_then(|pass| name(&pass["model"]));
        self.side_passes.clear();
        for pass in iterations.iter().take(MAX_SIDE_PASSES) {
            let model = name(&pass["model"]);
            let tokens = tokens::anthropic(pass, Tokens::default());
            let is_beside = match pass["type"].as_str() {
                // A model that declined, and gave way to another, is paid for what it had written.
                Some("message") => {
                    fallback.is_some() && model.is_some() && model != fallback && tokens.output > 0
                }
                Some("fallback_message") | None => false,
                Some(_) => true,
            };
            if is_beside {
                self.side_passes.push(SidePass { model, tokens });
            }
        }
        self.model = fallback.or(self.model.take());
    }

    fn read_surcharges(&mut self, body: &Value) {
        let usage = &body["usage"];
        for tier in [
            &body["service_tier"],
            &usage["speed"],
            &usage["inference_geo"],
        ] {
            self.tiers.extend(match tier.as_str() {
                Some("fast" | "priority") => Some("fast"),
                Some("ultrafast") => Some("ultrafast"),
                Some("flex") => Some("flex"),
                Some("us") => Some("us"),
                _ => None,
            });
        }
        let is_search =
            |item: &&Value| item["type"] == "web_search_call" && item["action"]["type"] == "search";
        let listed = list(&body["output"]).iter().filter(is_search).count() as u64;
        let counted = usage["server_tool_use"]["web_search_requests"].as_u64();
        self.web_searches = self.web_searches.max(counted.unwrap_or(listed));
    }
}

fn name(value: &Value) -> Option<String> {
    text(value).map(|name| shorten(name, MAX_NAME_CHARS))
}

fn is_closing(wire: Option<Wire>, kind: &str, body: &Value) -> bool {
    let any = |items: &str, field: &str| {
        list(&body[items])
            .iter()
            .any(|item| text(&item[field]).is_some())
    };
    match wire {
        Some(Wire::Anthropic) => kind == "message_stop",
        Some(Wire::Responses) => matches!(
            kind,
            "response.completed" | "response.incomplete" | "response.done"
        ),
        Some(Wire::Chat) => any("choices", "finish_reason"),
        Some(Wire::Gemini) => {
            any("candidates", "finishReason")
                || text(&body["promptFeedback"]["blockReason"]).is_some()
        }
        None => kind == "finish",
    }
}

fn stated_cost(body: &Value) -> Option<f64> {
    let usage = &body["usage"];
    if let Some(ticks) = amount(&usage["cost_in_usd_ticks"]) {
        return Some(ticks / TICKS_IN_A_DOLLAR);
    }
    let cost = amount(&usage["cost"]).or(amount(&body["providerMetadata"]["gateway"]["cost"]))?;
    // With the user's own key, a router's cost is only its fee, and the maker bills the rest.
    if usage["is_byok"] == true {
        return Some(cost + amount(&usage["cost_details"]["upstream_inference_cost"])?);
    }
    Some(cost)
}

fn amount(value: &Value) -> Option<f64> {
    let amount = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (0.0..1e18).contains(&amount).then_some(amount)
}

fn error_in(kind: &str, body: &Value) -> Option<ProviderError> {
    let holds_error = |it: &Value| it["error"].is_object() || text(&it["error"]).is_some();
    let choice = &body["choices"][0];
    let holder = if matches!(kind, "error" | "response.failed")
        || body["status"] == "failed"
        || holds_error(body)
    {
        body
    } else if holds_error(choice) || choice["finish_reason"] == "error" {
        choice
    } else {
        return None;
    };
    Some(ProviderError::read(
        None,
        holder,
        "an error with no message",
    ))
}
