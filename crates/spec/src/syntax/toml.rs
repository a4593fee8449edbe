//! TOML to nodes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::{
    DUPLICATE_HINT, Entry, Location, MAX_DEPTH, MAX_VALUES, Node, Problem, Source, Value, too_deep,
    too_many_values,
};

/// A file with more errors than this is surely not TOML at all.
const MOST_ERRORS: usize = 100;

pub fn parse(
    source: &Arc<Source>,
    range: Range<usize>,
    problems: &mut Vec<Problem>,
) -> Option<Node> {
    let converter = TomlConverter {
        source,
        offset: range.start,
    };
    let text = &source.text[range];
    // The library builds all that it reads, so the values are counted first.
    let punctuation = [
        TokenKind::Comma,
        TokenKind::Equals,
        TokenKind::RightCurlyBracket,
        TokenKind::RightSquareBracket,
        TokenKind::Whitespace,
        TokenKind::Newline,
        TokenKind::Comment,
    ];
    let tokens = toml_parser::Source::new(text)
        .lex()
        .map(|token| token.kind());
    if tokens.filter(|kind| !punctuation.contains(kind)).count() > MAX_VALUES {
        problems.push(too_many_values(&converter.at(0..0)));
        return None;
    }
    let (table, errors) = DeTable::parse_recoverable(text);
    let mut broken = false;
    let mut lines = HashSet::new();
    for error in errors.iter().take(MOST_ERRORS) {
        let span = error.span().unwrap_or(0..0);
        let at = converter.at(span.clone());
        if error.message().starts_with("duplicate key") {
            let key = text.get(span).unwrap_or_default();
            problems.push(
                at.problem(format!("duplicate key `{key}`"))
                    .hint(DUPLICATE_HINT),
            );
        } else if lines.insert(at.line()) {
            // One slip often draws several errors on its line; the first says it best.
            broken = true;
            problems.push(
                at.problem(format!("not valid TOML: {}", error.message()))
                    .hint(hint(error.message())),
            );
        }
    }
    if broken {
        return None;
    }
    match converter.table(table.get_ref(), 0) {
        Ok(value) => Some(Node {
            value,
            at: converter.at(0..0),
        }),
        Err(problem) => {
            problems.push(problem);
            None
        }
    }
}

fn hint(message: &str) -> &'static str {
    if message.contains("escape") {
        "in double quotes a backslash starts an escape; \
         write the text in single quotes, as in '\\d+'"
    } else if message.contains("must be quoted") {
        "put the text in straight double quotes"
    } else if message.contains("string") {
        r#"close the quote on this line; for text of several lines, use """three quotes""""#
    } else {
        "a line is `key = \"value\"`, `[table]` or `[[list]]`; \
         look for a missing quote, comma or bracket"
    }
}

struct TomlConverter<'a> {
    source: &'a Arc<Source>,
    offset: usize,
}

impl TomlConverter<'_> {
    fn at(&self, span: Range<usize>) -> Location {
        Location::new(
            self.source,
            self.offset + span.start..self.offset + span.end,
        )
    }

    fn table(&self, table: &DeTable, depth: usize) -> Result<Value, Problem> {
        let mut entries = Vec::new();
        for (key, value) in table.iter() {
            let node = self.node(value.get_ref(), value.span(), depth + 1)?;
            entries.push(Entry {
                key: key.get_ref().to_string(),
                at: self.at(key.span()),
                node,
            });
        }
        // Nodes keep the order in which the keys were written.
        entries.sort_by_key(|entry| entry.at.offset());
        Ok(Value::Table(entries))
    }

    fn node(&self, value: &DeValue, span: Range<usize>, depth: usize) -> Result<Node, Problem> {
        let at = self.at(span.clone());
        if depth > MAX_DEPTH {
            return Err(too_deep(&at));
        }
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Table(table) => self.table(table, depth)?,
            DeValue::Array(items) => Value::List(
                items
                    .iter()
                    .map(|item| self.node(item.get_ref(), item.span(), depth + 1))
                    .collect::<Result<_, _>>()?,
            ),
            _ => {
                // The spelling is kept, so that a version such as 3.10 does not become 3.1.
                let written = self.source.text[self.offset..].get(span);
                Value::Bare(written.unwrap_or_default().to_owned())
            }
        };
        Ok(Node { value, at })
    }
}
