//! Takes a request of any wire format apart by who put each text in it.

use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// The agent sent it unasked: instructions, lists and prompts.
    Agent,
    /// It is in the definition of a tool.
    Definition,
    /// It is what a tool, or a group of tools, is called in its definition.
    ToolName,
    /// It is the result of a tool that the model called.
    Result,
    /// The model said it earlier.
    Model,
}

impl Source {
    pub fn is_unasked(self) -> bool {
        matches!(self, Self::Agent | Self::Definition | Self::ToolName)
    }

    /// The source of all that an object holds, given that of the place where it is.
    fn of_object(self, fields: &Map<String, Value>) -> Source {
        if !matches!(self, Self::Agent | Self::Model) {
            return self;
        }
        let word = |key: &str| fields.get(key).and_then(Value::as_str).unwrap_or_default();
        let (role, kind) = (word("role"), word("type"));
        // Some agents return tool results under the model's role, so results are looked for first.
        if role == "tool"
            || kind.ends_with("result")
            || kind.ends_with("_output")
            || fields.contains_key("functionResponse")
            || fields.contains_key("function_response")
        {
            Self::Result
        } else if matches!(role, "assistant" | "model")
            || kind.ends_with("_call")
            || kind == "reasoning"
        {
            Self::Model
        } else {
            self
        }
    }

    fn of_field(self, key: &str, value: &Value) -> Source {
        match (self, key) {
            (Self::Agent | Self::Result, "tools") => Self::Definition,
            (Self::Definition, "name") if value.is_string() => Self::ToolName,
            _ => self,
        }
    }
}

pub(super) struct Part<'a> {
    pub source: Source,
    pub text: &'a str,
}

/// Every string of the request, in order.
pub(super) fn parts_of(request: &Value) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    collect(request, Source::Agent, &mut parts);
    parts
}

fn collect<'a>(value: &'a Value, source: Source, parts: &mut Vec<Part<'a>>) {
    match value {
        Value::String(text) => parts.push(Part { source, text }),
        Value::Array(items) => {
            for item in items {
                collect(item, source, parts);
            }
        }
        Value::Object(fields) => {
            let source = source.of_object(fields);
            for (key, field) in fields {
                collect(field, source.of_field(key, field), parts);
            }
        }
        _ => {}
    }
}
