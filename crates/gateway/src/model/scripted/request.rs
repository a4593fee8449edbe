//! Reads a model request of any wire format as far as the script needs it.

use serde_json::Value;

use crate::json::{collect_strings, list};
use crate::model::Wire;

const LONGEST_KEPT_TEXT: usize = 4 << 20;

/// The field of a request that holds the conversation.
fn history_key(wire: Wire) -> &'static str {
    match wire {
        Wire::Anthropic | Wire::Chat => "messages",
        Wire::Responses => "input",
        Wire::Gemini => "contents",
    }
}

/// What a request shows of its conversation, and how far that has come.
#[derive(Debug, Clone)]
pub(super) struct Conversation {
    pub wire: Wire,
    pub model: String,
    pub streams: bool,
    /// Names of the tools on offer.
    pub tools: Vec<String>,
    /// All its text.
    pub text: String,
    /// Its text before the model's first words: instructions, tools and the first prompt.
    opening: String,
    /// The model speaks only to end a turn, so its messages count the turns.
    pub turns_ended: usize,
    /// Tool calls since the last such message.
    pub calls_made: usize,
}

impl Conversation {
    pub fn read(wire: Wire, path: &str, body: &Value) -> Conversation {
        let history = list(&body[history_key(wire)]);
        let mut request = Conversation {
            wire,
            model: body["model"]
                .as_str()
                .or_else(|| model_in_path(path))
                .unwrap_or("scripted")
                .to_owned(),
            streams: body["stream"] == true || path.ends_with(":streamGenerateContent"),
            tools: Vec::new(),
            text: text_of(body),
            opening: String::new(),
            turns_ended: 0,
            calls_made: 0,
        };
        collect_tools(&body["tools"], &mut request.tools);
        if let Value::Object(fields) = body {
            for (key, value) in fields {
                if key != history_key(wire) {
                    collect_strings(value, &mut request.opening);
                }
            }
        }
        for item in history {
            collect_tools(&item["tools"], &mut request.tools);
            let calls = calls_in(item);
            if calls > 0 {
                request.calls_made += calls;
            } else if is_model_text(item) {
                request.end_turn();
            } else if request.turns_ended == 0 && request.calls_made == 0 {
                collect_strings(item, &mut request.opening);
            }
        }
        request
    }

    /// Completes a request that holds only what is new, from the `earlier` one as it stood after
    /// its reply.
    pub fn continuing(self, earlier: &Conversation) -> Conversation {
        let tools = if self.tools.is_empty() {
            earlier.tools.clone()
        } else {
            self.tools
        };
        // A conversation that never ends repeats itself, and must not grow for ever.
        let kept = earlier.text.floor_char_boundary(LONGEST_KEPT_TEXT);
        Conversation {
            tools,
            text: format!("{}{}", &earlier.text[..kept], self.text),
            streams: self.streams,
            ..earlier.clone()
        }
    }

    /// Moves past a message of the model's.
    pub fn end_turn(&mut self) {
        self.turns_ended += 1;
        self.calls_made = 0;
    }

    /// Whether the skill is listed, in any of the ways in which agents list one.
    pub fn offers_skill(&self, name: &str) -> bool {
        let forms = [
            ("/", "/SKILL.md"),
            (">", "<"),
            ("- ", ":"),
            ("- ", "\n"),
            (" ", " - "),
        ];
        forms
            .iter()
            .any(|(before, after)| self.opening.contains(&format!("{before}{name}{after}")))
    }
}

/// The number of the reply that the request continues, when it leaves the history to the provider.
pub(super) fn continued_reply(body: &Value) -> Option<usize> {
    let id = body["thread"]["previous_message_id"]
        .as_str()
        .or(body["previous_response_id"].as_str())?;
    id.rsplit_once('_')?.1.parse().ok()
}

fn model_in_path(path: &str) -> Option<&str> {
    Some(path.split_once("/models/")?.1.rsplit_once(':')?.0)
}

fn calls_in(item: &Value) -> usize {
    let parts = list(&item["content"]).iter().chain(list(&item["parts"]));
    let blocks = parts
        .filter(|part| part["type"] == "tool_use" || part["functionCall"].is_object())
        .count();
    let is_call = item["type"] == "function_call" || item["type"] == "custom_tool_call";
    blocks + list(&item["tool_calls"]).len() + usize::from(is_call)
}

/// Some agents return tool results under the model's role, so the role alone does not tell.
fn is_model_text(item: &Value) -> bool {
    let is_text = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let mut parts = list(&item["content"]).iter().chain(list(&item["parts"]));
    (item["role"] == "assistant" || item["role"] == "model")
        && (is_text(&item["content"]) || parts.any(|part| is_text(&part["text"])))
}

fn collect_tools(tools: &Value, names: &mut Vec<String>) {
    // Gemini also takes one group of tools without a list around it.
    let tools = if tools.is_object() {
        std::slice::from_ref(tools)
    } else {
        list(tools)
    };
    for tool in tools {
        if let Some(name) = tool["name"].as_str().or(tool["function"]["name"].as_str()) {
            names.push(name.to_owned());
        }
        for key in ["functionDeclarations", "function_declarations", "tools"] {
            collect_tools(&tool[key], names);
        }
    }
}

/// Every string in the value, a line each.
pub(super) fn text_of(value: &Value) -> String {
    let mut text = String::new();
    collect_strings(value, &mut text);
    text
}
