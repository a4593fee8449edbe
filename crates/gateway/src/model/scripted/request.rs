//! Reads a model request of any wire format as far as the script needs it.

use serde_json::Value;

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

#[derive(Debug, Clone)]
pub(super) struct Request {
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

impl Request {
    pub fn read(wire: Wire, path: &str, body: &Value) -> Request {
        let history = list(&body[history_key(wire)]);
        let mut request = Request {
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
        for (_, value) in body
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != history_key(wire))
        {
            collect_text(value, &mut request.opening);
        }
        for item in history {
            collect_tools(&item["tools"], &mut request.tools);
            match (calls_in(item), is_model_text(item)) {
                (0, true) => request.advance(true),
                (0, false) if request.turns_ended + request.calls_made == 0 => {
                    collect_text(item, &mut request.opening)
                }
                (calls, _) => request.calls_made += calls,
            }
        }
        request
    }

    /// Completes a request that holds only what is new, from the `earlier` one as it stood after its reply.
    pub fn continuing(self, earlier: &Request) -> Request {
        let tools = if self.tools.is_empty() {
            earlier.tools.clone()
        } else {
            self.tools
        };
        // A conversation that never ends repeats itself, and must not grow for ever.
        let kept = earlier.text.floor_char_boundary(LONGEST_KEPT_TEXT);
        Request {
            tools,
            text: format!("{}{}", &earlier.text[..kept], self.text),
            streams: self.streams,
            ..earlier.clone()
        }
    }

    /// Moves past the model's reply.
    pub fn advance(&mut self, ends_turn: bool) {
        (self.turns_ended, self.calls_made) = if ends_turn {
            (self.turns_ended + 1, 0)
        } else {
            (self.turns_ended, self.calls_made + 1)
        };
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

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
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
    for tool in list(tools).iter().chain(tools.is_object().then_some(tools)) {
        names.extend(
            tool["name"]
                .as_str()
                .or(tool["function"]["name"].as_str())
                .map(str::to_owned),
        );
        for key in ["functionDeclarations", "function_declarations", "tools"] {
            collect_tools(&tool[key], names);
        }
    }
}

/// Every string in the value, a line each.
pub(super) fn text_of(value: &Value) -> String {
    let mut text = String::new();
    collect_text(value, &mut text);
    text
}

fn collect_text(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| collect_text(item, text)),
        Value::Object(fields) => fields.values().for_each(|field| collect_text(field, text)),
        _ => {}
    }
}
