//! A question that the host puts to a model, and how it and its reply are written in each
//! provider's format.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evalctl_base::text::decode_strictly;
use serde_json::{Value, json};

use super::provider::Wire;
use crate::json::list;

/// Anthropic needs a limit. It leaves room for a model's reasoning.
const MAX_TOKENS: u32 = 8192;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// How providers say that the model has said all that it meant to.
const NORMAL_ENDINGS: [&str; 6] = [
    "end_turn",
    "stop_sequence",
    "completed",
    "stop",
    "STOP",
    "eos",
];

/// One question, with no conversation around it.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub system: String,
    pub text: String,
    pub images: Vec<Image>,
    /// A JSON Schema for the reply, strict in OpenAI's sense. Not every endpoint enforces it, so
    /// describe the form in `system` too, and validate what comes back.
    pub schema: Option<Value>,
}

impl Question {
    /// The least that shows whether a model answers.
    pub(crate) fn trivial() -> Question {
        Question {
            system: "Answer in one word.".into(),
            text: "Say OK.".into(),
            ..Question::default()
        }
    }
}

/// An image in a form that providers take.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub bytes: Bytes,
    media_type: &'static str,
}

impl Image {
    /// `None` unless `bytes` are PNG, JPEG, GIF or WebP.
    pub fn new(name: String, bytes: Bytes) -> Option<Self> {
        let media_type = infer::get(&bytes)?.mime_type();
        // The signatures of GIF and WebP are plain letters, which a text may hold too.
        if !IMAGE_TYPES.contains(&media_type) || decode_strictly(&bytes).is_ok() {
            return None;
        }
        Some(Self {
            name,
            bytes,
            media_type,
        })
    }
}

pub(crate) fn path(wire: Wire, model: &str) -> String {
    match wire {
        Wire::Anthropic => "/messages".into(),
        Wire::Responses => "/responses".into(),
        Wire::Chat => "/chat/completions".into(),
        Wire::Gemini => format!(
            "/models/{}:generateContent",
            model.trim_start_matches("models/")
        ),
    }
}

fn image_part(wire: Wire, image: &Image) -> Value {
    let data = STANDARD.encode(&image.bytes);
    let media_type = image.media_type;
    match wire {
        Wire::Anthropic => {
            json!({
                "type": "image",
                "source": { "type": "base64", "media_type": media_type, "data": data },
            })
        }
        Wire::Responses => {
            json!({
                "type": "input_image",
                "image_url": format!("data:{media_type};base64,{data}"),
            })
        }
        Wire::Chat => {
            json!({
                "type": "image_url",
                "image_url": { "url": format!("data:{media_type};base64,{data}") },
            })
        }
        Wire::Gemini => json!({ "inlineData": { "mimeType": media_type, "data": data } }),
    }
}

pub(crate) fn body(wire: Wire, model: &str, question: &Question, schema: Option<&Value>) -> Value {
    let Question {
        system,
        text,
        images,
        ..
    } = question;
    let parts = |words: Value| -> Value {
        images
            .iter()
            .map(|image| image_part(wire, image))
            .chain([words])
            .collect()
    };
    let user = |kind: &str| {
        let content = if images.is_empty() {
            json!(text)
        } else {
            parts(json!({ "type": kind, "text": text }))
        };
        json!({ "role": "user", "content": content })
    };
    let mut body = match wire {
        Wire::Anthropic => {
            json!({
                "model": model,
                "max_tokens": MAX_TOKENS,
                "system": system,
                "messages": [user("text")],
            })
        }
        Wire::Responses => {
            json!({
                "model": model,
                "store": false,
                "instructions": system,
                "input": [user("input_text")],
            })
        }
        Wire::Chat => {
            json!({
                "model": model,
                "messages": [{ "role": "system", "content": system }, user("text")],
            })
        }
        Wire::Gemini => json!({
            "systemInstruction": { "parts": [{ "text": system }] },
            "contents": [{ "role": "user", "parts": parts(json!({ "text": text })) }],
        }),
    };
    if let Some(schema) = schema {
        let (key, setting) = schema_setting(wire, schema);
        body[key] = setting;
    }
    body
}

fn schema_setting(wire: Wire, schema: &Value) -> (&'static str, Value) {
    match wire {
        Wire::Anthropic => (
            "output_config",
            json!({ "format": { "type": "json_schema", "schema": schema } }),
        ),
        Wire::Responses => (
            "text",
            json!({
                "format": {
                    "type": "json_schema",
                    "name": "answer",
                    "strict": true,
                    "schema": schema,
                },
            }),
        ),
        Wire::Chat => (
            "response_format",
            json!({
                "type": "json_schema",
                "json_schema": { "name": "answer", "strict": true, "schema": schema },
            }),
        ),
        Wire::Gemini => (
            "generationConfig",
            json!({ "responseMimeType": "application/json", "responseJsonSchema": schema }),
        ),
    }
}

/// The model's words, and why they are not whole if they are not.
pub(crate) fn words(wire: Wire, body: &Value) -> (String, Option<String>) {
    let (text, ending) = match wire {
        Wire::Anthropic => (spoken(&body["content"]), &body["stop_reason"]),
        Wire::Responses => {
            let messages = list(&body["output"]).iter();
            let answer =
                messages.filter(|item| item["type"] == "message" && item["phase"] != "commentary");
            (
                answer.map(|message| spoken(&message["content"])).collect(),
                &body["status"],
            )
        }
        Wire::Chat => (
            spoken(&body["choices"][0]["message"]["content"]),
            &body["choices"][0]["finish_reason"],
        ),
        Wire::Gemini => (
            spoken(&body["candidates"][0]["content"]["parts"]),
            &body["candidates"][0]["finishReason"],
        ),
    };

    let unfinished = if body.is_object() {
        ending
            .as_str()
            .filter(|ending| !NORMAL_ENDINGS.contains(ending))
    } else {
        Some("not JSON")
    };
    (text, unfinished.map(str::to_owned))
}

/// The text of a message's content, which is a string or a list of parts. Thoughts are left out.
fn spoken(content: &Value) -> String {
    if let Some(text) = content.as_str() {
        return text.to_owned();
    }
    list(content)
        .iter()
        .filter(|part| part["thought"] != true)
        .filter_map(|part| part["text"].as_str())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn media_type(bytes: &'static [u8]) -> Option<&'static str> {
        Some(Image::new("file".into(), Bytes::from_static(bytes))?.media_type)
    }

    #[test]
    fn only_images_that_providers_take_go_as_images() {
        assert_eq!(media_type(b"GIF89a\x01\0\x01\0"), Some("image/gif"));
        assert_eq!(media_type(b"RIFF\x10\0\0\0WEBPVP8 "), Some("image/webp"));
        assert_eq!(media_type(b"RIFF\x10\0\0\0WAVEfmt "), None);
        assert_eq!(media_type(b"GIF support is planned."), None);
    }
}
