//! Reads a request to a model, and makes the two changes that the gateway needs in it.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::message::one_line;
use crate::model::Wire;

/// The starts of the `type`s of tools that a provider runs itself against the network.
const HOSTED_TOOL_TYPES: [&str; 6] = [
    "web_search",
    "web_fetch",
    "x_search",
    "live_search",
    "openrouter:web",
    "mcp_toolset",
];
/// Gemini names such tools by a field, in either spelling.
const HOSTED_TOOL_FIELDS: [&str; 6] = [
    "googleSearch",
    "google_search",
    "googleSearchRetrieval",
    "google_search_retrieval",
    "urlContext",
    "url_context",
];
/// Fields of the request itself that switch them on.
const HOSTED_TOOL_OPTIONS: [&str; 3] = ["web_search_options", "search_parameters", "mcp_servers"];

pub(super) struct ModelRequest {
    /// What is sent on: the agent's own bytes, unless something had to change.
    pub body: Bytes,
    pub json: Option<Value>,
    pub model: Option<String>,
    pub removed_tools: Vec<String>,
}

impl ModelRequest {
    pub fn read(body: Bytes, wire: Option<Wire>, web_search: bool) -> ModelRequest {
        let Ok(Value::Object(mut fields)) = serde_json::from_slice(&body) else {
            return ModelRequest {
                body,
                json: None,
                model: None,
                removed_tools: Vec::new(),
            };
        };
        let removed_tools = if web_search {
            Vec::new()
        } else {
            remove_hosted_tools(&mut fields)
        };
        let asked = wire == Some(Wire::Chat) && ask_for_usage(&mut fields);
        let json = Value::Object(fields);
        let body = if asked || !removed_tools.is_empty() {
            json.to_string().into()
        } else {
            body
        };
        ModelRequest {
            body,
            model: json["model"].as_str().map(one_line),
            json: Some(json),
            removed_tools,
        }
    }
}

/// A Chat Completions stream reports usage only on request. Returns whether that had to be added.
fn ask_for_usage(request: &mut Map<String, Value>) -> bool {
    if request.get("stream") != Some(&json!(true)) {
        return false;
    }
    let options = request.entry("stream_options").or_insert(Value::Null);
    if !options.is_object() {
        *options = json!({});
    }
    let was_asked = options["include_usage"] == true;
    options["include_usage"] = json!(true);
    !was_asked
}

/// Removes the tools with which a provider would reach the network for the agent, and returns their
/// names.
fn remove_hosted_tools(request: &mut Map<String, Value>) -> Vec<String> {
    let mut removed = remove_fields(request, &HOSTED_TOOL_OPTIONS);
    // OpenRouter searches for a model whose name has this ending, and for a plugin named `web`.
    if let Some(Value::String(model)) = request.get_mut("model")
        && let Some(offline) = model.strip_suffix(":online")
    {
        *model = offline.to_owned();
        removed.push(":online".into());
    }
    if let Some(Value::Array(plugins)) = request.get_mut("plugins") {
        for _ in plugins.extract_if(.., |plugin| plugin["id"] == "web") {
            removed.push("web plugin".into());
        }
    }
    if let Some(Value::Array(items)) = request.get_mut("input") {
        for item in items {
            if item["type"] == "additional_tools"
                && let Value::Object(fields) = item
            {
                removed.extend(remove_from_tools(fields));
            }
        }
    }
    let from_tools = remove_from_tools(request);
    if !from_tools.is_empty() {
        // Providers refuse an empty list, and a choice that names a tool which is gone.
        request.shift_remove("tool_choice");
        if request.get("tools") == Some(&json!([])) {
            request.shift_remove("tools");
        }
    }
    removed.extend(from_tools);
    removed
}

fn remove_from_tools(holder: &mut Map<String, Value>) -> Vec<String> {
    let Some(Value::Array(tools)) = holder.get_mut("tools") else {
        return Vec::new();
    };
    let mut removed = Vec::new();
    tools.retain_mut(|tool| {
        let kind = tool["type"].as_str().unwrap_or_default();
        if kind == "mcp"
            || HOSTED_TOOL_TYPES
                .iter()
                .any(|hosted| kind.starts_with(hosted))
        {
            removed.push(one_line(kind));
            return false;
        }
        let Value::Object(fields) = tool else {
            return true;
        };
        // Gemini groups tools, and a group goes only if this has emptied it.
        let hosted = remove_fields(fields, &HOSTED_TOOL_FIELDS);
        let is_emptied = !hosted.is_empty() && fields.is_empty();
        removed.extend(hosted);
        !is_emptied
    });
    removed
}

/// Returns those of `names` that `object` had.
fn remove_fields(object: &mut Map<String, Value>, names: &[&str]) -> Vec<String> {
    let mut removed = Vec::new();
    for &name in names {
        if object.shift_remove(name).is_some() {
            removed.push(name.to_owned());
        }
    }
    removed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(request: &Value, wire: Wire, web_search: bool) -> (Value, Vec<String>) {
        let read = ModelRequest::read(request.to_string().into(), Some(wire), web_search);
        (
            serde_json::from_slice(&read.body).unwrap(),
            read.removed_tools,
        )
    }

    #[test]
    fn hosted_tools_go_and_the_agents_own_stay() {
        let own = json!({ "type": "function", "name": "web_search" });
        let request = json!({
            "tools": [{ "type": "web_search_20250305" }, own],
            "tool_choice": { "name": "x" },
        });
        assert_eq!(
            sent(&request, Wire::Anthropic, false),
            (
                json!({ "tools": [own] }),
                vec!["web_search_20250305".into()]
            )
        );
        assert_eq!(sent(&request, Wire::Anthropic, true), (request, vec![]));

        let gemini = json!({
            "tools": [{ "googleSearch": {} }, { "urlContext": {}, "functionDeclarations": [] }],
        });
        assert_eq!(
            sent(&gemini, Wire::Gemini, false).0,
            json!({ "tools": [{ "functionDeclarations": [] }] })
        );
        assert_eq!(
            sent(&json!({ "model": "a/b:online" }), Wire::Chat, false).0,
            json!({ "model": "a/b" })
        );
    }

    #[test]
    fn a_chat_stream_is_asked_for_its_usage() {
        assert_eq!(
            sent(
                &json!({
                    "stream": true,
                }),
                Wire::Chat,
                false
            )
            .0["stream_options"]["include_usage"],
            true
        );
        assert_eq!(
            sent(&json!({ "stream": false }), Wire::Chat, false).0,
            json!({ "stream": false })
        );
    }

    #[test]
    fn other_requests_pass_byte_for_byte() {
        for body in ["{ \"model\": \"m\",  \"temperature\": 1.0e0 }", "not json"] {
            assert_eq!(
                ModelRequest::read(body.into(), Some(Wire::Responses), false).body,
                body
            );
        }
    }
}
