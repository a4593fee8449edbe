//! `json_schema` and `json_path`. Numbers are compared as they are written, since a parsed one may
//! have been rounded.

use std::collections::HashMap;

use bigdecimal::BigDecimal;
use evalctl_spec::{JsonPath, Matcher};
use indexmap::IndexMap;
use serde::de::Error;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Miss, unfenced};
use crate::score::finding::Answer;
use crate::score::text::{QUOTED_CHARACTERS, line, quote};

const MAX_DEPTH: usize = 128;

/// A JSON text, parsed.
struct Document<'a> {
    /// What schemas and queries read. Its numbers are the nearest that it can hold.
    value: Value,
    /// The spelling of each number that is no 64-bit integer, by its JSON pointer.
    spellings: HashMap<String, &'a str>,
}

impl<'a> Document<'a> {
    fn parse(text: &'a str) -> serde_json::Result<Self> {
        let mut spellings = HashMap::new();
        let value = read(serde_json::from_str(text)?, "", 0, &mut spellings)?;
        Ok(Self { value, spellings })
    }

    /// The number `value`, which is at `pointer`, in full.
    fn number(&self, pointer: &str, value: &Value) -> Option<BigDecimal> {
        match self.spellings.get(pointer) {
            Some(spelling) => spelling.parse().ok(),
            None => value.as_number()?.to_string().parse().ok(),
        }
    }
}

fn read<'a>(
    raw: &'a RawValue,
    pointer: &str,
    depth: usize,
    spellings: &mut HashMap<String, &'a str>,
) -> serde_json::Result<Value> {
    if depth > MAX_DEPTH {
        return Err(Error::custom("it is nested too deeply"));
    }
    let text = raw.get();
    let mut inner = |step: &str, raw| read(raw, &below(pointer, step), depth + 1, spellings);
    match text.as_bytes()[0] {
        b'{' => {
            let fields: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
            let field = |(name, raw): (String, _)| inner(&name, raw).map(|value| (name, value));
            fields.into_iter().map(field).collect()
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            let item = |(index, raw): (usize, _)| inner(&index.to_string(), raw);
            items.into_iter().enumerate().map(item).collect()
        }
        b'-' | b'0'..=b'9' => {
            let largest = if text.starts_with('-') {
                f64::MIN
            } else {
                f64::MAX
            };
            let value = serde_json::from_str(text).unwrap_or(Value::from(largest));
            if value.is_f64() {
                spellings.insert(pointer.to_owned(), text);
            }
            Ok(value)
        }
        _ => serde_json::from_str(text),
    }
}

fn below(pointer: &str, step: &str) -> String {
    format!("{pointer}/{}", step.replace('~', "~0").replace('/', "~1"))
}

/// A value and its place in a document.
struct Part<'a> {
    document: &'a Document<'a>,
    pointer: String,
    value: &'a Value,
}

impl<'a> Part<'a> {
    fn inner(&self, step: &str, value: &'a Value) -> Self {
        Self {
            document: self.document,
            pointer: below(&self.pointer, step),
            value,
        }
    }

    fn number(&self) -> Option<BigDecimal> {
        self.document.number(&self.pointer, self.value)
    }

    fn spelling(&self) -> String {
        let written = self.document.spellings.get(&self.pointer);
        written.map_or_else(|| self.value.to_string(), |text| (*text).to_owned())
    }

    /// 1 equals 1.0, and the order of keys does not matter.
    fn equals(&self, other: &Self) -> bool {
        let same =
            |step: &str, ours, theirs| self.inner(step, ours).equals(&other.inner(step, theirs));
        match (self.value, other.value) {
            (Value::Number(_), Value::Number(_)) => self
                .number()
                .is_some_and(|number| Some(number) == other.number()),
            (Value::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len()
                    && (0..ours.len())
                        .all(|index| same(&index.to_string(), &ours[index], &theirs[index]))
            }
            (Value::Object(ours), Value::Object(theirs)) => {
                ours.len() == theirs.len()
                    && ours.iter().all(|(name, ours)| {
                        theirs
                            .get(name)
                            .is_some_and(|theirs| same(name, ours, theirs))
                    })
            }
            (ours, theirs) => ours == theirs,
        }
    }

    /// A string is compared as it is written, and any other value as JSON.
    fn equals_text(&self, expected: &str) -> bool {
        if let Value::String(text) = self.value {
            return text == expected;
        }
        let Ok(document) = Document::parse(expected) else {
            return false;
        };
        let whole = Part {
            document: &document,
            pointer: String::new(),
            value: &document.value,
        };
        whole.equals(self)
    }
}

pub(super) fn check(name: &str, text: &str, matcher: &Matcher) -> Result<(), Miss> {
    // What a text that cannot be read holds is not known, so `not` does not pass on it either.
    let document = Document::parse(unfenced(text)).map_err(|error| Miss {
        answer: Answer::Short,
        message: format!(
            "expected {name} to be JSON, found {} ({error})",
            quote(text)
        ),
    })?;
    if let Some(schema) = &matcher.json_schema {
        schema.validate(&document.value).map_err(|why| {
            Miss::no(format!(
                "expected {name} to fit the schema: {}",
                line(&why, 300)
            ))
        })?;
    }
    let Some(path) = &matcher.json_path else {
        return Ok(());
    };
    let query = &path.source;
    let selected = path.query.query_located(&document.value);
    if selected.is_empty() {
        let found = line(&document.value.to_string(), QUOTED_CHARACTERS);
        return Err(Miss::no(format!(
            "expected {query} in {name}, found {found}"
        )));
    }
    for node in selected.iter() {
        let part = Part {
            document: &document,
            pointer: node.location().to_json_pointer(),
            value: node.node(),
        };
        if let Err(expected) = check_selected(&part, path, matcher.equals.as_deref()) {
            let found = line(&part.spelling(), QUOTED_CHARACTERS);
            return Err(Miss::no(format!(
                "expected {query} in {name} to be {expected}, found {found}"
            )));
        }
    }
    Ok(())
}

/// The error says what was expected.
fn check_selected(part: &Part, path: &JsonPath, equals: Option<&str>) -> Result<(), String> {
    // A list is measured by its length.
    let number = match part.value {
        Value::Array(items) => Some(BigDecimal::from(items.len() as u64)),
        _ => part.number(),
    };
    // A float's shortest spelling is the bound as the user wrote it.
    let order = |bound: f64| Some(number.as_ref()?.cmp(&bound.to_string().parse().ok()?));
    if let Some(min) = path.min
        && !order(min).is_some_and(|order| order.is_ge())
    {
        return Err(format!("at least {min}"));
    }
    if let Some(max) = path.max
        && !order(max).is_some_and(|order| order.is_le())
    {
        return Err(format!("at most {max}"));
    }
    if let Some(expected) = equals
        && !part.equals_text(expected)
    {
        return Err(quote(expected));
    }
    Ok(())
}
