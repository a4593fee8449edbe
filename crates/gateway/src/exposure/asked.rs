//! What a request asks for, and what tells the agent's main conversation from its side calls.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::part::{Part, Source, parts_of};
use super::passage::essence;
use crate::json::list;
use crate::message::one_line;

const HISTORY_KEYS: [&str; 4] = ["messages", "input", "contents", "prompt"];
const INSTRUCTION_KEYS: [&str; 4] = [
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
];

/// What is known of a request besides its body.
#[derive(Default)]
pub struct Envelope {
    pub model: Option<String>,
    /// Its wire format is one whose effort setting we can read.
    pub has_known_format: bool,
    /// Its headers say that a subagent sent it.
    pub is_from_subagent: bool,
}

/// The reasoning effort in a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SentEffort {
    /// In lower case.
    Level(String),
    /// Older models take a number of tokens to think with.
    Budget(u64),
    /// It is left to the provider.
    Absent,
    Unknown,
}

/// One request, without its text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Asked {
    pub model: Option<String>,
    pub effort: SentEffort,
    /// How many tools the model may choose from.
    pub tools: usize,
    pub holds_a_prompt: bool,
    pub is_from_subagent: bool,
    /// It leaves the conversation so far to the provider.
    pub is_continuation: bool,
    /// A hash of all that comes before the model's first words.
    pub opening: u64,
}

impl Asked {
    /// `prompts` are the essence of the attempt's prompts.
    pub(super) fn read(
        request: &Value,
        parts: &[Part],
        envelope: Envelope,
        prompts: &[String],
    ) -> Asked {
        let is_continuation = request["previous_response_id"].is_string()
            || request["thread"]["previous_message_id"].is_string();
        let mut effort = effort_of(request);
        if effort == SentEffort::Absent && (is_continuation || !envelope.has_known_format) {
            effort = SentEffort::Unknown;
        }
        // A call for a title may force one tool, only to get its answer as JSON.
        let choice = &request["tool_choice"];
        let has_choice = !choice["name"].is_string() && !choice["function"].is_object();
        let is_tool = |part: &&Part| has_choice && part.source == Source::ToolName;
        let mut sent = parts.iter().filter(|part| part.source == Source::Agent);
        Asked {
            model: envelope.model,
            effort,
            tools: parts.iter().filter(is_tool).count(),
            holds_a_prompt: sent.any(|part| {
                let text = essence(part.text);
                prompts.iter().any(|prompt| text.contains(prompt))
            }),
            is_from_subagent: envelope.is_from_subagent,
            is_continuation,
            opening: opening_of(request),
        }
    }
}

fn history(request: &Value) -> impl Iterator<Item = &Value> {
    HISTORY_KEYS.iter().flat_map(|key| list(&request[*key]))
}

fn opening_of(request: &Value) -> u64 {
    let instructions = INSTRUCTION_KEYS.iter().map(|key| &request[*key]);
    let parts = instructions.chain(history(request)).flat_map(parts_of);
    let mut hasher = DefaultHasher::new();
    request["input"].as_str().hash(&mut hasher);
    for part in parts.take_while(|part| part.source.is_unasked()) {
        part.text.hash(&mut hasher);
    }
    hasher.finish()
}

fn effort_of(request: &Value) -> SentEffort {
    // An item of the conversation may change the effort from there on.
    let changed = history(request).filter_map(level_in).last();
    if let Some(level) = changed.or_else(|| level_in(request)) {
        return SentEffort::Level(one_line(&level.to_lowercase()));
    }
    let budget = setting(request, &["budgettokens", "thinkingbudget"], Value::as_u64);
    let is_off = request["thinking"]["type"] == "disabled"
        || request["reasoning"]["enabled"] == false
        || budget == Some(0);
    match budget.or(request["reasoning"]["max_tokens"].as_u64()) {
        _ if is_off => SentEffort::Level("none".into()),
        Some(tokens) => SentEffort::Budget(tokens),
        None => SentEffort::Absent,
    }
}

fn level_in(value: &Value) -> Option<&str> {
    let names = ["effort", "reasoningeffort", "thinkinglevel"];
    setting(value, &names, Value::as_str)
}

/// The first setting with one of these names, in snake or camel case, in any table of `value`.
/// Lists are passed over: they hold messages and tools.
fn setting<'a, T>(value: &'a Value, names: &[&str], read: fn(&'a Value) -> Option<T>) -> Option<T> {
    value.as_object()?.iter().find_map(|(key, field)| {
        if names.contains(&key.replace('_', "").to_lowercase().as_str()) {
            read(field)
        } else {
            setting(field, names, read)
        }
    })
}
