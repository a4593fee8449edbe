//! The keys that match text.

use bigdecimal::BigDecimal;
use regex::Regex;

use super::{Fields, Item};
use crate::syntax::Syntax;
use crate::{JsonPath, JsonSchema, Matcher};

/// Adds the conditions that `fields` gives to `matcher`.
pub fn add(matcher: &mut Matcher, fields: Fields) {
    for item in ["contains", "matches"]
        .iter()
        .filter_map(|key| fields.get(key))
    {
        if item.list().is_empty() {
            item.error(
                format!("`{}` is empty, so anything would pass", item.key),
                "give the text to look for, or remove the key",
            );
        }
    }
    matcher
        .contains
        .extend(fields.list("contains").into_iter().filter_map(needle));
    matcher.matches.extend(
        fields
            .list("matches")
            .into_iter()
            .filter_map(|item| Some(regex(item, &item.pattern()?)?.into())),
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
        Ok(_) if matches_every_text(pattern) => {
            return item.refuse(
                "this pattern can match no characters at all, so anything would pass",
                "look for an empty alternative, as in `a|`, or a `*` that should be `+`",
            );
        }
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

fn matches_every_text(pattern: &str) -> bool {
    regex_syntax::parse(pattern).is_ok_and(|parsed| {
        let properties = parsed.properties();
        properties.minimum_len() == Some(0) && properties.look_set().is_empty()
    })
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
        Ok(schema) => {
            for (message, hint) in schema.idle_parts() {
                item.error(message, hint);
            }
            Some(schema)
        }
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
    if compares_with_a_long_number(&source) {
        return item.refuse(
            "a filter rounds numbers to 15 digits, so it cannot tell this one from its neighbours",
            "select the value, and compare it with `equals`",
        );
    }
    let [min, max] = ["min", "max"].map(|key| fields.get(key).and_then(bound));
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

fn compares_with_a_long_number(query: &str) -> bool {
    query.split(['=', '<', '>']).skip(1).any(|operand| {
        let digits = operand.trim_start_matches([' ', '-']).chars();
        digits.take_while(char::is_ascii_digit).count() > 15
    })
}

/// A `min` or a `max`. It is kept as a float, which must not round it.
fn bound(item: Item) -> Option<f64> {
    let number = item.number()?;
    let exact = |text: &str| text.trim().parse::<BigDecimal>().ok();
    if exact(&item.text()?).is_some_and(|written| Some(written) != exact(&number.to_string())) {
        return item.refuse(
            format!(
                "`{}` has too many digits, and would be rounded to {number}",
                item.key
            ),
            "write at most 15 digits, or use `equals`, which compares them all",
        );
    }
    Some(number)
}
