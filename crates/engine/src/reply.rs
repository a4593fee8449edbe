//! How the host asks a model for one JSON object, and reads it strictly.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::score::text::line;
use crate::score::unfenced;

/// An object with exactly these properties, as the strict modes of providers demand.
pub fn schema(properties: Value) -> Value {
    let required: Vec<_> = match properties.as_object() {
        Some(fields) => fields.keys().cloned().collect(),
        None => Vec::new(),
    };
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

/// Some open models put their reasoning in front of the answer.
pub fn after_thought(reply: &str) -> &str {
    let thought = reply.trim_start().strip_prefix("<think>");
    let parts = thought.and_then(|rest| rest.split_once("</think>"));
    parts.map_or(reply, |(_, rest)| rest)
}

/// The reply must be one object as a whole: an object inside prose may be the agent's, quoted.
/// `noun` says what was asked for.
pub fn object<T: DeserializeOwned>(reply: &str, noun: &str) -> Result<T, String> {
    match unfenced(after_thought(reply)) {
        "" => Err("its reply is empty".into()),
        text if !text.starts_with('{') => Err("its reply is not a JSON object".into()),
        text => serde_json::from_str(text).map_err(|error| {
            format!(
                "its reply is not {noun} ({})",
                line(&error.to_string(), 160)
            )
        }),
    }
}
