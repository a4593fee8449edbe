//! Has a model explain a run, and keeps only what the record bears out. The caller makes the call
//! itself.

mod audit;
mod digest;
mod numbers;

pub use audit::audit;
pub use digest::Digest;
use evalctl_record::Analysis;
use serde_json::{Value, json};

use super::page::{Page, Tone, View, span};
use super::terminal::{analysis_credit, write_claim};

/// What the model is told. The digest follows as the user's message.
pub const INSTRUCTIONS: &str = include_str!("instructions.txt");

/// The form of the reply.
pub fn reply_schema() -> Value {
    let claim = json!({
        "type": "object",
        "properties": {
            "text": { "type": "string" },
            "cites": { "type": "array", "items": { "type": "string" } },
            "command": { "type": "string" },
        },
        "required": ["text", "cites", "command"],
        "additionalProperties": false,
    });
    json!({
        "type": "object",
        "properties": { "claims": { "type": "array", "items": claim } },
        "required": ["claims"],
        "additionalProperties": false,
    })
}

/// Each claim over the facts that it rests on, then what was dropped.
pub fn render(analysis: &Analysis, view: View) -> String {
    let mut page = Page::new(view);
    for claim in &analysis.claims {
        write_claim(&mut page, 0, claim);
        if !page.is_compact() {
            for fact in &claim.facts {
                page.say(2, &[span(format!("- {fact}"), Tone::Faint)]);
            }
        }
        page.gap();
    }
    page.say(0, &[span(analysis_credit(analysis), Tone::Strong)]);
    for reason in &analysis.dropped {
        page.say(2, &[span(format!("dropped: {reason}"), Tone::Faint)]);
    }
    page.finish()
}
