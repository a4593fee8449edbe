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
    matcher.equals = fields
        .get("equals")
        .and_then(Item::text)
        .or(matcher.equals.take());
    matcher.json_schema = fields
        .get("json_schema")
        .and_then(json_schema)
        .or(matcher.json_schema.take());
    match fields.get("json_path") {
        Some(item) => matcher.json_path = json_path(item, fields),
        None => {
            for bound in ["min", "max"].iter().filter_map(|key| fields.get(key)) {
                let hint = "it bounds what `json_path` selects; to count calls, write times = { min = 1, max = 3 }";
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
    Regex::new(pattern).map(Some).unwrap_or_else(|error| {
        let text = error.to_string();
        let cause = text.rsplit("error: ").next().unwrap_or_default();
        item.refuse(
            format!("not a valid regular expression: {cause}"),
            "escape symbols with `\\`, or use `contains`",
        )
    })
}

fn json_schema(item: Item) -> Option<JsonSchema> {
    let source = match item.node.scalar() {
        None => item.node.to_json(),
        Some(text) if text.trim_start().starts_with('{') => serde_json::from_str(text)
            .map(Some)
            .unwrap_or_else(|error| {
                item.refuse(
                    format!("not valid JSON: {error}"),
                    "write the schema as a table",
                )
            })?,
        Some(_) => schema_file(item)?,
    };
    let source = match item
        .node
        .get("from")
        .filter(|_| source.as_object().is_some_and(|keys| keys.len() == 1))
    {
        Some(node) => schema_file(Item { node, ..item })?,
        None => source,
    };
    JsonSchema::new(source).map(Some).unwrap_or_else(|cause| {
        item.refuse(
            format!("not a valid JSON Schema: {cause}"),
            "it may refer only to its own parts",
        )
    })
}

fn schema_file(item: Item) -> Option<serde_json::Value> {
    let path = item.host_path()?;
    Some(
        item.reader
            .parse_file(&path, Syntax::of(&path).unwrap_or(Syntax::Json))?
            .to_json(),
    )
}

fn json_path(item: Item, fields: Fields) -> Option<JsonPath> {
    let source = item.word()?;
    let query = serde_json_path::JsonPath::parse(&source)
        .map(Some)
        .unwrap_or_else(|error| {
            item.refuse(
                format!("not a valid JSON path: {error}"),
                "write one such as $.items[0].score",
            )
        })?;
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
