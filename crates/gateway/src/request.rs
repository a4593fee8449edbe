//! Reads a request to a model, and makes the two changes that the gateway needs in it.

use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::message::one_line;
use crate::model::Wire;

/// The `type`s of tools that run in the sandbox, or that reach nothing but the request's own text.
/// A provider may run any other by itself, with a network of its own.
static OWN_TOOL_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let plain = "function|custom|namespace|local_shell|shell|apply_patch|tool_search|computer|computer_use_preview";
    let dated = "bash|text_editor|computer|memory|advisor";
    let search = r"tool_search_tool_(regex|bm25)(_\d{8})?";
    Regex::new(&format!(r"^({plain}|({dated})_\d{{8}}|{search})$")).expect("the pattern is valid")
});
/// Gemini names a kind of tool by a field, in either spelling. These are the ones that the agent runs.
const OWN_TOOL_FIELDS: [&str; 4] = [
    "functionDeclarations",
    "function_declarations",
    "computerUse",
    "computer_use",
];
/// OpenRouter's plugins that only reshape the request or the reply.
const OWN_PLUGINS: [&str; 2] = ["response-healing", "context-compression"];
/// Fields of the request itself that switch a hosted tool on.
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
    // OpenRouter searches for a model whose name has this ending.
    if let Some(Value::String(model)) = request.get_mut("model")
        && let Some(offline) = model.strip_suffix(":online")
    {
        *model = offline.to_owned();
        removed.push(":online".into());
    }
    if let Some(Value::Array(plugins)) = request.get_mut("plugins") {
        for plugin in plugins.extract_if(.., |plugin| {
            !OWN_PLUGINS.iter().any(|id| plugin["id"] == *id)
        }) {
            let id = plugin["id"].as_str().unwrap_or("unnamed");
            removed.push(format!("{} plugin", one_line(id)));
        }
    }
    if let Some(Value::Array(items)) = request.get_mut("input") {
        for item in items {
            // A list of an MCP server's tools is only a report, and defines none.
            if item["type"] != "mcp_list_tools"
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
    let mut removed = Vec::new();
    match holder.get_mut("tools") {
        Some(Value::Array(tools)) => tools.retain_mut(|tool| keep_own(tool, &mut removed)),
        // Gemini takes one tool in place of a list.
        Some(tool @ Value::Object(_)) => {
            let is_kept = keep_own(tool, &mut removed);
            if !is_kept {
                *tool = json!([]);
            }
        }
        _ => {}
    }
    removed
}

/// Takes all that is hosted out of one entry of `tools`, and says whether anything is left of it.
fn keep_own(tool: &mut Value, removed: &mut Vec<String>) -> bool {
    if let Some(kind) = tool["type"].as_str() {
        // OpenAI's shell runs in a container of the provider's, if the tool names one.
        let place = tool["environment"]["type"].as_str();
        if !OWN_TOOL_TYPE.is_match(kind) || place.is_some_and(|place| place != "local") {
            removed.push(one_line(kind));
            return false;
        }
    }
    let is_gemini_group =
        tool["type"].is_null() && tool["name"].is_null() && tool["function"].is_null();
    let Value::Object(fields) = tool else {
        return true;
    };
    if !is_gemini_group {
        // A namespace holds tools of its own.
        removed.extend(remove_from_tools(fields));
        return true;
    }
    let hosted = fields
        .keys()
        .filter(|name| !OWN_TOOL_FIELDS.contains(&name.as_str()));
    removed.extend(hosted.map(|name| one_line(name)));
    fields.retain(|name, _| OWN_TOOL_FIELDS.contains(&name.as_str()));
    !fields.is_empty()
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
    fn a_hosted_tool_that_nobody_has_heard_of_goes_too() {
        let own = [
            json!({ "name": "Bash", "input_schema": {} }),
            json!({ "type": "text_editor_20250728", "name": "edit" }),
            json!({ "type": "custom", "name": "exec" }),
            json!({ "type": "shell", "environment": { "type": "local" } }),
            json!({ "functionDeclarations": [{ "name": "run" }] }),
        ];
        let hosted = [
            json!({ "type": "deep_research_20270101", "name": "research" }),
            json!({ "type": "bash_code_execution", "name": "bash" }),
            json!({ "type": "shell", "environment": { "type": "container_auto" } }),
            json!({ "type": "provider", "id": "maker.browse", "name": "browse" }),
            json!({ "satelliteLookup": {} }),
        ];
        let all = [own.as_slice(), &hosted].concat();
        let (left, removed) = sent(&json!({ "tools": all }), Wire::Responses, false);
        assert_eq!((left, removed.len()), (json!({ "tools": own }), 5));

        let nested = |tools: &[Value]| {
            let namespace = json!({ "type": "namespace", "tools": tools });
            json!({ "input": [{ "type": "tool_search_output", "tools": [namespace] }] })
        };
        assert_eq!(sent(&nested(&all), Wire::Responses, false).0, nested(&own));
        let plugins = json!({ "plugins": [{ "id": "crawler" }] });
        assert_eq!(sent(&plugins, Wire::Chat, false).1, ["crawler plugin"]);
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
