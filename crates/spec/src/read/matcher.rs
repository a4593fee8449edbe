//! The keys that match text.

use regex::Regex;

use super::{Fields, Item};
use crate::syntax::Syntax;
use crate::{JsonPath, JsonSchema, Matcher};

/// Adds the conditions that `fields` gives to `matcher`.
pub fn add(matcher: &mut Matcher, fields: Fields) {
    matcher
        .contains
        .extend(fields.list("contains").into_iter().filter_map(needle));
    matcher.matches.extend(
        fields
            .list("matches")
            .into_iter()
            .filter_map(|item| regex(item, &item.pattern()?)),
    );
    if let Some(text) = fields.get("equals").and_then(Item::text) {
        matcher.equals = Some(text);
    }
    if let Some(schema) = fields.get("json_schema").and_then(json_schema) {
        matcher.json_schema = Some(schema);
    }
    match fields.get("json_path") {
        Some(item) => matcher.json_path = json_path(item, fields),
        None => {
            for bound in ["min", "max"].iter().filter_map(|key| fields.get(key)) {
                let hint = "it bounds what `json_path` selects; to count calls, \
                    write times = { min = 1, max = 3 }";
                bound.error(format!("`{}` needs `json_path`", bound.key), hint);
            }
        }
    }
}

pub fn of(fields: Fields) -> Matcher {
    let mut matcher = Matcher::default();
    add(&mut matcher, fields);
    matcher
}

/// Text to look for. An empty one would be found anywhere.
pub fn needle(item: Item) -> Option<String> {
    let text = item.text()?;
    if text.is_empty() {
        return item.refuse(
            format!("`{}` is empty, so anything would pass", item.key),
            "give the text to look for",
        );
    }
    Some(text)
}

pub fn regex(item: Item, pattern: &str) -> Option<Regex> {
    if pattern.is_empty() {
        return item.refuse(
            "the pattern is empty, so anything would pass",
            "give a regular expression",
        );
    }
    if pattern.contains('\u{8}') {
        return item.refuse(
            r"in double quotes, `\b` is a backspace",
            "write the pattern in single quotes",
        );
    }
    let error = match Regex::new(pattern) {
        Ok(regex) => return Some(regex),
        Err(error) => error.to_string(),
    };
    // The library's message draws the pattern first, which the snippet already shows.
    let cause = error.rsplit("error: ").next().unwrap_or_default();
    item.refuse(
        format!("not a valid regular expression: {cause}"),
        "escape symbols with `\\`, or use `contains`",
    )
}

/// A schema is a table, JSON text, a file's path, or `{ from = "file" }`.
fn json_schema(item: Item) -> Option<JsonSchema> {
    let source = match item.node.scalar() {
        Some(text) if text.trim_start().starts_with('{') => match serde_json::from_str(text) {
            Ok(source) => source,
            Err(error) => {
                return item.refuse(
                    format!("not valid JSON: {error}"),
                    "write the schema as a table",
                );
            }
        },
        Some(_) => schema_file(item)?,
        None => match item.node.get("from") {
            Some(node) if item.entries().len() == 1 => schema_file(Item { node, ..item })?,
            _ => item.node.to_json(),
        },
    };
    match JsonSchema::new(source) {
        Ok(schema) => Some(schema),
        Err(cause) => item.refuse(
            format!("not a valid JSON Schema: {cause}"),
            "it may refer only to its own parts",
        ),
    }
}

fn schema_file(item: Item) -> Option<serde_json::Value> {
    let path = item.host_path()?;
    let syntax = Syntax::of(&path).unwrap_or(Syntax::Json);
    Some(item.reader.parse_file(&path, syntax)?.to_json())
}

fn json_path(item: Item, fields: Fields) -> Option<JsonPath> {
    let source = item.word()?;
    let query = match serde_json_path::JsonPath::parse(&source) {
        Ok(query) => query,
        Err(error) => {
            return item.refuse(
                format!("not a valid JSON path: {error}"),
                "write one such as $.items[0].score",
            );
        }
    };
    let [min, max] = ["min", "max"].map(|key| fields.get(key).and_then(Item::number));
    if min.zip(max).is_some_and(|(min, max)| min > max) {
        return item.refuse("`min` is above `max`, so nothing could pass", "swap them");
    }
    Some(JsonPath {
        source,
        query,
        min,
        max,
    })
}
