//! Tells a model's output from what a provider sends without it, such as an opening event or a ping.

use serde_json::Value;

use crate::json::{list, text};
use crate::model::Wire;

/// The fields of a reply that hold the model's output.
const OUTPUT_FIELDS: [&str; 5] = ["delta", "content", "output", "choices", "candidates"];
/// Fields inside those that the model did not write.
const LABELS: [&str; 7] = [
    "type",
    "role",
    "id",
    "signature",
    "thoughtSignature",
    "encrypted_content",
    "finish_reason",
];

/// Whether the event, or the whole reply, shows that a model is at work.
pub(super) fn shows_work(wire: Option<Wire>, event: &Value) -> bool {
    let Some(kind) = text(&event["type"]) else {
        let has_ended = |items: &str, field: &str| {
            list(&event[items])
                .iter()
                .any(|item| text(&item[field]).is_some_and(|reason| reason != "error"))
        };
        return output_bytes(event) > 0
            || has_ended("choices", "finish_reason")
            || has_ended("candidates", "finishReason");
    };
    match wire {
        Some(Wire::Anthropic) => {
            kind.starts_with("content_block")
                || matches!(kind, "message" | "message_delta" | "message_stop")
        }
        Some(Wire::Responses) => kind.strip_prefix("response.").is_some_and(|step| {
            !matches!(
                step,
                "created" | "queued" | "in_progress" | "metadata" | "failed"
            )
        }),
        Some(Wire::Chat | Wire::Gemini) => output_bytes(event) > 0,
        None => !matches!(
            kind,
            "stream-start" | "response-metadata" | "ping" | "error"
        ),
    }
}

/// Whether a whole reply has the form of a model's answer, even of an empty or a blocked one.
pub(super) fn is_answer(reply: &Value) -> bool {
    let mut fields = OUTPUT_FIELDS.iter().chain(&["promptFeedback"]);
    fields.any(|field| !reply[field].is_null())
}

/// Roughly how much the model wrote in this event.
pub(super) fn output_bytes(event: &Value) -> usize {
    OUTPUT_FIELDS
        .iter()
        .map(|field| text_bytes(&event[field]))
        .sum()
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !LABELS.contains(&name.as_str()))
            .map(|(_, value)| text_bytes(value))
            .sum(),
        _ => 0,
    }
}
