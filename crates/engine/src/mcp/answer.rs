//! What a server's answer to a call says.

use serde_json::Value;

/// The `result` or the `error` of an answer, as a check and a reader want it.
pub(super) struct Answer {
    pub text: String,
    pub error: Option<String>,
    pub bytes: u64,
    /// The shortest form in which an agent could pass all of its text to the model.
    pub shortest_form: String,
}

impl Answer {
    pub fn of(message: &Value) -> Answer {
        if let Some(error) = error_of(message) {
            return Answer {
                bytes: error.len() as u64,
                text: error.clone(),
                shortest_form: String::new(),
                error: Some(error),
            };
        }
        let result = &message["result"];
        let mut texts = Vec::new();
        let mut shown = Vec::new();
        let mut bytes = 0;
        for block in blocks(result) {
            // A resource may be embedded in a block.
            let inner = block.get("resource").unwrap_or(block);
            if let Some(text) = inner["text"].as_str() {
                bytes += text.len();
                texts.push(text);
                shown.push(text.to_owned());
            } else if let Some(data) = inner["data"].as_str().or(inner["blob"].as_str()) {
                bytes += data.len();
                let kind = inner["mimeType"].as_str().unwrap_or("data");
                shown.push(format!("[{kind}, {} bytes in Base64]", data.len()));
            } else {
                let json = block.to_string();
                bytes += json.len();
                shown.push(json);
            }
        }
        let mut shortest_form = texts.concat();
        // It repeats what the blocks say, and an agent may pass on either.
        if let Some(structured) = result.get("structuredContent").filter(|it| !it.is_null()) {
            let json = structured.to_string();
            if texts.is_empty() || json.len() < shortest_form.len() {
                shortest_form = json.clone();
            }
            if texts.is_empty() {
                bytes += json.len();
                shown.push(json);
            }
        }
        let text = shown.join("\n");
        Answer {
            error: (result["isError"] == true).then(|| text.clone()),
            text,
            bytes: bytes as u64,
            shortest_form,
        }
    }
}

/// A tool gives `content`, a resource `contents`, and a prompt `messages`.
fn blocks(result: &Value) -> impl Iterator<Item = &Value> {
    let of_messages = items(&result["messages"]).map(|message| &message["content"]);
    items(&result["content"])
        .chain(items(&result["contents"]))
        .chain(of_messages)
}

/// The protocol's own error, in words.
pub(super) fn error_of(message: &Value) -> Option<String> {
    let error = message.get("error").filter(|error| !error.is_null())?;
    Some(match (error["message"].as_str(), &error["data"]) {
        (Some(text), Value::Null) => text.to_owned(),
        (Some(text), data) => format!("{text} ({data})"),
        (None, _) => error.to_string(),
    })
}

/// The items of a JSON list. Anything else has none.
pub(super) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    match list {
        Value::Array(items) => items.iter(),
        _ => [].iter(),
    }
}

/// The revision of 2025-03-26 lets several messages travel as one list.
pub(super) fn messages_in(batch: &Value) -> &[Value] {
    match batch {
        Value::Array(messages) => messages,
        one => std::slice::from_ref(one),
    }
}

pub(super) fn is_request(message: &Value) -> bool {
    message.get("method").is_some() && !message["id"].is_null()
}

pub(super) fn is_answer(message: &Value) -> bool {
    message.get("method").is_none() && !message["id"].is_null()
}
