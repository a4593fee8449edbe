//! A plugin case's `history_file`: a session that Claude Code saved.

use std::sync::Arc;

use serde_json::Value;

use crate::read::Item;
use crate::{History, Location};

pub fn read(item: Item) -> Option<Arc<History>> {
    let reader = item.reader;
    let source = reader.data_source(&item.host_path()?)?;
    let mut text = String::new();
    let mut start = 0;
    for line in source.text.split_inclusive('\n') {
        let at = Location::new(&source, start..start + 1);
        start += line.len();
        match serde_json::from_str::<Value>(line) {
            Ok(row) => text.extend(said_in(&row)),
            Err(_) if line.trim().is_empty() => {}
            Err(_) => {
                let hint = "a saved session has one JSON object on each line";
                reader.report(at.problem("this line is not JSON").hint(hint));
                return None;
            }
        }
    }
    if text.is_empty() {
        return item.refuse(
            "this file holds no message",
            "name a session that Claude Code saved, whose lines have `type` and `message`",
        );
    }
    Some(Arc::new(History {
        saved: source.text.clone(),
        text,
    }))
}

/// A line for each part of a row's message.
fn said_in(row: &Value) -> Vec<String> {
    let (Some(role @ ("user" | "assistant")), false) =
        (row["type"].as_str(), row["isSidechain"] == true)
    else {
        return Vec::new();
    };
    let line = |part: &Value| match part["type"].as_str() {
        Some("tool_use") => Some(format!("{role} used a tool: {}\n", part["input"])),
        Some("tool_result") => Some(format!("the tool answered: {}\n", part["content"])),
        _ => Some(format!(
            "{role}: {}\n",
            part.as_str().or(part["text"].as_str())?
        )),
    };
    match &row["message"]["content"] {
        Value::Array(parts) => parts.iter().filter_map(line).collect(),
        text => Vec::from_iter(line(text)),
    }
}
