//! JSON to nodes. Raw values borrow from the text, so their addresses give their places.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Entry, Location, MAX_DEPTH, MAX_VALUES, Node, Problem, Source, Value, too_deep,
    too_many_values, without_duplicates,
};

pub fn parse(
    source: &Arc<Source>,
    range: Range<usize>,
    problems: &mut Vec<Problem>,
) -> Option<Node> {
    if count_values(&source.text[range.clone()]) > MAX_VALUES {
        problems.push(too_many_values(&Location::new(
            source,
            range.start..range.start,
        )));
        return None;
    }
    let mut converter = JsonConverter { source, problems };
    let node = converter
        .read(&source.text[range])
        .and_then(|raw| converter.node(raw, 0));
    match node {
        Ok(node) => Some(node),
        Err(problem) => {
            problems.push(problem);
            None
        }
    }
}

/// Spaces take their place, so that all else stays where it is.
pub fn without_comments(source: &Arc<Source>) -> Arc<Source> {
    let mut text = source.text.clone();
    if json_strip_comments::strip(&mut text).is_err() {
        return source.clone();
    }
    Source::new(source.name.clone(), &source.dir, text)
}

/// About how many keys and values a text holds, found without building any.
pub fn count_values(text: &str) -> usize {
    let mut count = 1;
    let mut is_quoted = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b',' | b':' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

struct JsonConverter<'a> {
    source: &'a Arc<Source>,
    problems: &'a mut Vec<Problem>,
}

impl<'a> JsonConverter<'a> {
    /// `text` is part of the source's.
    fn at(&self, text: &str) -> Location {
        let start = text.as_ptr().addr() - self.source.text.as_ptr().addr();
        Location::new(self.source, start..start + text.len())
    }

    fn read<T: Deserialize<'a>>(&self, text: &'a str) -> Result<T, Problem> {
        serde_json::from_str(text).map_err(|error| {
            let lines_above = text
                .split_inclusive('\n')
                .take(error.line().saturating_sub(1));
            let line_start: usize = lines_above.map(str::len).sum();
            let start = self.at(text).offset() + line_start + error.column().saturating_sub(1);
            // The parser counts lines from the start of `text`, so its own position is dropped.
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            Location::new(self.source, start..start + 1)
                .problem(format!("not valid JSON: {cause}"))
                .hint(
                    "JSON takes straight double quotes, \
                     and has no comments and no comma after the last item",
                )
        })
    }

    fn node(&mut self, raw: &'a RawValue, depth: usize) -> Result<Node, Problem> {
        let text = raw.get();
        let at = self.at(text);
        if depth > MAX_DEPTH {
            return Err(too_deep(&at));
        }
        let value = match text.as_bytes().first() {
            Some(b'"') => Value::Text(self.read(text)?),
            Some(b'n') => Value::Null,
            Some(b'[') => {
                let items: Vec<&RawValue> = self.read(text)?;
                Value::List(
                    items
                        .into_iter()
                        .map(|item| self.node(item, depth + 1))
                        .collect::<Result<_, _>>()?,
                )
            }
            Some(b'{') => {
                let mut entries = Vec::new();
                for (key, value) in self.read::<Pairs>(text)?.0 {
                    let node = self.node(value, depth + 1)?;
                    entries.push(Entry {
                        key: self.read(key.get())?,
                        at: self.at(key.get()),
                        node,
                    });
                }
                Value::Table(without_duplicates(entries, self.problems))
            }
            _ => Value::Bare(text.to_owned()),
        };
        Ok(Node { value, at })
    }
}

/// An object's keys and values, duplicates included.
struct Pairs<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Pairs<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pairs(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
