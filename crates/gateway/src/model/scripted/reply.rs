//! Writes the model's reply in each wire format, whole or as server-sent events.

use serde_json::{Value, json};

use super::dialect::ToolCall;
use super::tokens::Tokens;
use crate::model::Wire;

pub(super) enum ReplyContent {
    Text(String),
    Call(ToolCall),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum EarlyStop {
    OutputLimit,
    Refusal,
}

pub(super) struct ScriptedReply {
    /// Unique to the reply; its message and tool call are named after it.
    pub number: usize,
    pub model: String,
    pub content: ReplyContent,
    pub early_stop: Option<EarlyStop>,
    pub tokens: Tokens,
}

impl ScriptedReply {
    pub fn whole(&self, wire: Wire) -> Value {
        match wire {
            Wire::Anthropic => self.anthropic_message(
                json!([self.anthropic_block()]),
                self.stop_reason().into(),
                self.tokens.output,
            ),
            Wire::Responses => self.response(),
            Wire::Chat => {
                let choice = json!({
                    "index": 0,
                    "message": self.chat_message(),
                    "finish_reason": self.finish_reason(),
                });
                self.completion("chat.completion", json!([choice]), self.chat_usage())
            }
            Wire::Gemini => self.gemini_response(),
        }
    }

    pub fn events(&self, wire: Wire) -> Vec<String> {
        let named = |event: &Value| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap_or_default()
            )
        };
        let bare = |event: &Value| format!("data: {event}\n\n");
        match wire {
            Wire::Anthropic => self.anthropic_events().iter().map(named).collect(),
            Wire::Responses => self.response_events().iter().map(named).collect(),
            Wire::Chat => self
                .chat_events()
                .iter()
                .map(bare)
                .chain(["data: [DONE]\n\n".into()])
                .collect(),
            Wire::Gemini => vec![bare(&self.gemini_response())],
        }
    }

    fn call_id(&self) -> String {
        format!("call_{}", self.number)
    }

    fn all_input(&self) -> u64 {
        self.tokens.input + self.tokens.cache_read
    }

    fn all_tokens(&self) -> u64 {
        self.all_input() + self.tokens.output
    }

    fn stop_reason(&self) -> &'static str {
        match (self.early_stop, &self.content) {
            (Some(EarlyStop::OutputLimit), _) => "max_tokens",
            (Some(EarlyStop::Refusal), _) => "refusal",
            (None, ReplyContent::Call(_)) => "tool_use",
            (None, ReplyContent::Text(_)) => "end_turn",
        }
    }

    fn anthropic_block(&self) -> Value {
        match &self.content {
            ReplyContent::Text(text) => json!({ "type": "text", "text": text }),
            ReplyContent::Call(call) => {
                json!({
                    "type": "tool_use",
                    "id": self.call_id(),
                    "name": call.tool,
                    "input": arguments(call),
                })
            }
        }
    }

    fn anthropic_message(&self, content: Value, stop_reason: Value, output_tokens: u64) -> Value {
        json!({
            "id": format!("msg_{}", self.number),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content, "stop_reason": stop_reason, "stop_sequence": null,
            "usage": {
                "input_tokens": self.tokens.input,
                "cache_read_input_tokens": self.tokens.cache_read,
                "cache_creation_input_tokens": 0, "output_tokens": output_tokens,
            },
        })
    }

    fn anthropic_events(&self) -> Vec<Value> {
        let mut start = self.anthropic_block();
        let delta = match &self.content {
            ReplyContent::Text(text) => {
                start["text"] = json!("");
                json!({ "type": "text_delta", "text": text })
            }
            ReplyContent::Call(call) => {
                start["input"] = json!({});
                json!({ "type": "input_json_delta", "partial_json": call.input })
            }
        };
        let mut end = json!({ "stop_reason": self.stop_reason(), "stop_sequence": null });
        if self.early_stop == Some(EarlyStop::Refusal) {
            end["stop_details"] = json!({ "type": "refusal", "category": "cyber" });
        }
        vec![
            json!({
                "type": "message_start",
                "message": self.anthropic_message(json!([]), Value::Null, 1),
            }),
            json!({ "type": "content_block_start", "index": 0, "content_block": start }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({
                "type": "message_delta",
                "delta": end,
                "usage": { "output_tokens": self.tokens.output },
            }),
            json!({ "type": "message_stop" }),
        ]
    }

    fn output_item(&self) -> Value {
        let mut item = match &self.content {
            ReplyContent::Text(text) => {
                json!({ "type": "message", "role": "assistant", "content": [output_text(text)] })
            }
            ReplyContent::Call(call) => {
                let (kind, key) = if call.freeform {
                    ("custom_tool_call", "input")
                } else {
                    ("function_call", "arguments")
                };
                let mut item = json!({
                    "type": kind,
                    "call_id": self.call_id(),
                    "name": call.tool,
                    key: call.input,
                });
                if let Some((namespace, name)) = call.tool.split_once('.') {
                    item["namespace"] = namespace.into();
                    item["name"] = name.into();
                }
                item
            }
        };
        item["id"] = json!(format!("item_{}", self.number));
        item["status"] = json!("completed");
        item
    }

    fn response(&self) -> Value {
        json!({
            "id": format!("resp_{}", self.number),
            "object": "response",
            "created_at": 0,
            "model": self.model,
            "status": "completed", "output": [self.output_item()],
            "usage": {
                "input_tokens": self.all_input(),
                "input_tokens_details": { "cached_tokens": self.tokens.cache_read },
                "output_tokens": self.tokens.output,
                "output_tokens_details": { "reasoning_tokens": 0 },
                "total_tokens": self.all_tokens(),
            },
        })
    }

    fn response_events(&self) -> Vec<Value> {
        let mut begun = self.response();
        let mut added = self.output_item();
        begun["status"] = json!("in_progress");
        begun["output"] = json!([]);
        begun["usage"] = Value::Null;
        added["status"] = json!("in_progress");
        let middle = match &self.content {
            ReplyContent::Text(text) => {
                added["content"] = json!([]);
                vec![
                    json!({ "type": "response.content_part.added", "part": output_text("") }),
                    json!({ "type": "response.output_text.delta", "delta": text, "logprobs": [] }),
                ]
            }
            ReplyContent::Call(call) if call.freeform => Vec::new(),
            ReplyContent::Call(call) => {
                added["arguments"] = json!("");
                vec![json!({
                    "type": "response.function_call_arguments.delta",
                    "delta": call.input,
                })]
            }
        };
        let mut events = vec![
            json!({ "type": "response.created", "response": begun }),
            json!({ "type": "response.output_item.added", "output_index": 0, "item": added }),
        ];
        for mut event in middle {
            event["item_id"] = added["id"].clone();
            event["output_index"] = json!(0);
            event["content_index"] = json!(0);
            events.push(event);
        }
        events.push(json!({
            "type": "response.output_item.done",
            "output_index": 0,
            "item": self.output_item(),
        }));
        events.push(json!({ "type": "response.completed", "response": self.response() }));
        for (number, event) in events.iter_mut().enumerate() {
            event["sequence_number"] = number.into();
        }
        events
    }

    fn finish_reason(&self) -> &'static str {
        if matches!(self.content, ReplyContent::Call(_)) {
            "tool_calls"
        } else {
            "stop"
        }
    }

    fn chat_message(&self) -> Value {
        match &self.content {
            ReplyContent::Text(text) => json!({ "role": "assistant", "content": text }),
            ReplyContent::Call(call) => {
                let function = json!({ "name": call.tool, "arguments": call.input });
                let call = json!({
                    "index": 0,
                    "id": self.call_id(),
                    "type": "function",
                    "function": function,
                });
                json!({ "role": "assistant", "content": null, "tool_calls": [call] })
            }
        }
    }

    fn chat_usage(&self) -> Value {
        json!({
            "prompt_tokens": self.all_input(),
            "prompt_tokens_details": { "cached_tokens": self.tokens.cache_read },
            "completion_tokens": self.tokens.output, "total_tokens": self.all_tokens(),
        })
    }

    fn completion(&self, object: &str, choices: Value, usage: Value) -> Value {
        let id = format!("chatcmpl-{}", self.number);
        json!({
            "id": id,
            "object": object,
            "created": 0,
            "model": self.model,
            "choices": choices,
            "usage": usage,
        })
    }

    fn chat_events(&self) -> Vec<Value> {
        let chunk = |choices, usage| self.completion("chat.completion.chunk", choices, usage);
        vec![
            chunk(
                json!([{ "index": 0, "delta": self.chat_message(), "finish_reason": null }]),
                Value::Null,
            ),
            chunk(
                json!([{ "index": 0, "delta": {}, "finish_reason": self.finish_reason() }]),
                Value::Null,
            ),
            chunk(json!([]), self.chat_usage()),
        ]
    }

    fn gemini_response(&self) -> Value {
        let part = match &self.content {
            ReplyContent::Text(text) => json!({ "text": text }),
            ReplyContent::Call(call) => {
                json!({ "functionCall": { "name": call.tool, "args": arguments(call) } })
            }
        };
        json!({
            "candidates": [{
                "index": 0,
                "content": { "role": "model", "parts": [part] },
                "finishReason": "STOP",
            }],
            "usageMetadata": {
                "promptTokenCount": self.all_input(),
                "cachedContentTokenCount": self.tokens.cache_read,
                "candidatesTokenCount": self.tokens.output, "totalTokenCount": self.all_tokens(),
            },
            "modelVersion": self.model, "responseId": format!("resp_{}", self.number),
        })
    }
}

fn output_text(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [] })
}

fn arguments(call: &ToolCall) -> Value {
    serde_json::from_str(&call.input).unwrap_or_default()
}

/// An error body with the fields that clients of every format look for.
pub(super) fn error_body(status: u16) -> Value {
    let (kind, google_status) = match status {
        401 => ("authentication_error", "UNAUTHENTICATED"),
        403 => ("permission_error", "PERMISSION_DENIED"),
        404 => ("not_found_error", "NOT_FOUND"),
        429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        500.. => ("api_error", "INTERNAL"),
        _ => ("invalid_request_error", "INVALID_ARGUMENT"),
    };
    let message = format!("the scripted model answers {status}");
    json!({
        "type": "error",
        "error": { "type": kind, "code": status, "status": google_status, "message": message },
    })
}
