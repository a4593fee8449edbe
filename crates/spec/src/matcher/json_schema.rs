//! JSON Schemas. The standard ignores a keyword that is misspelt or out of place, which would leave
//! a check that asserts less than it says. Here that is an error.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::nearest;

/// Keywords that hold for a value of any type, or that only describe.
const GENERAL: &str = "type enum const format allOf anyOf oneOf not if then else $schema $id id $ref \
    $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $vocabulary $defs definitions";
const DESCRIBING: &str = "title description default examples example deprecated readOnly writeOnly \
    $comment contentEncoding contentMediaType discriminator";

/// Keywords that a value of any other type passes.
const BY_TYPE: [(&str, &str); 4] = [
    (
        "object",
        "properties patternProperties additionalProperties unevaluatedProperties required \
        propertyNames minProperties maxProperties dependencies dependentRequired dependentSchemas",
    ),
    (
        "array",
        "items prefixItems additionalItems unevaluatedItems contains minContains maxContains \
        minItems maxItems uniqueItems",
    ),
    ("string", "minLength maxLength pattern"),
    (
        "number",
        "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    ),
];

/// Keywords that older drafts lack, by the draft that brought them.
const SINCE: [(u32, &str); 4] = [
    (6, "const contains propertyNames"),
    (7, "if then else"),
    (
        2019,
        "dependentRequired dependentSchemas minContains maxContains unevaluatedItems \
        unevaluatedProperties",
    ),
    (2020, "prefixItems $dynamicRef"),
];

/// Keywords whose value is a schema or a list of schemas, and those whose value names schemas.
const NESTING: &str = "allOf anyOf oneOf not if then else items prefixItems additionalItems \
    unevaluatedItems contains additionalProperties unevaluatedProperties propertyNames";
const NAMING: &str = "properties patternProperties dependencies dependentSchemas $defs definitions";

/// The standard's formats, and then OpenAPI's, which only say how a value is stored.
const FORMATS: &str = "date date-time time duration period email idn-email hostname idn-hostname \
    ipv4 ipv6 uri uri-reference iri iri-reference uri-template uuid json-pointer \
    relative-json-pointer regex int32 int64 float double byte binary password";

/// A JSON Schema that refers to nothing outside itself.
#[derive(Clone)]
pub struct JsonSchema {
    source: Value,
    compiled: Arc<(boon::Schemas, boon::SchemaIndex)>,
}

impl JsonSchema {
    pub fn new(source: Value) -> Result<Self, String> {
        const URL: &str = "urn:evalctl:schema";
        let mut schemas = boon::Schemas::new();
        let mut compiler = boon::Compiler::new();
        compiler.enable_format_assertions();
        // The default loader would follow a `$ref` to any file on the host.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        compiler
            .add_resource(URL, source.clone())
            .map_err(|error| format!("{error:#}"))?;
        let index = compiler
            .compile(URL, &mut schemas)
            .map_err(|error| format!("{error:#}"))?;
        Ok(Self {
            source,
            compiled: Arc::new((schemas, index)),
        })
    }

    /// The error says how `value` breaks the schema.
    pub fn validate(&self, value: &Value) -> Result<(), String> {
        let (schemas, index) = &*self.compiled;
        schemas.validate(value, *index).map_err(|error| {
            let text = error.to_string();
            // The first line names only the schema's made-up address.
            match text.split_once('\n') {
                Some((_heading, causes)) => causes.to_owned(),
                None => text,
            }
        })
    }

    /// What in the schema has no effect, each as a message and a hint.
    pub(crate) fn idle_parts(&self) -> Vec<(String, String)> {
        let address = self.source["$schema"].as_str().unwrap_or_default();
        let draft = [
            ("draft-04", 4),
            ("draft-06", 6),
            ("draft-07", 7),
            ("2019-09", 2019),
        ]
        .into_iter()
        .find(|(name, _)| address.contains(name))
        .map_or(2020, |(_, draft)| draft);
        let mut found = Vec::new();
        let mut waiting = vec![("#".to_owned(), &self.source)];
        while let Some((place, value)) = waiting.pop() {
            let Value::Object(schema) = value else {
                continue;
            };
            for (keyword, value) in schema {
                // A `$ref` may point at schemas that are kept under any name.
                let place_inside = format!("{place}/{keyword}");
                if !is_known(keyword)
                    && self
                        .source
                        .to_string()
                        .contains(&format!("\"{place_inside}"))
                {
                    continue;
                }
                if let Some((why, hint)) = why_idle(keyword, value, schema, draft) {
                    found.push((format!("`{keyword}` at {place} of the schema {why}"), hint));
                }
                waiting.extend(schemas_in(keyword, value, &place_inside));
            }
        }
        found
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn keywords() -> impl Iterator<Item = &'static str> {
    let lists = [GENERAL, DESCRIBING]
        .into_iter()
        .chain(BY_TYPE.map(|(_, list)| list));
    lists.flat_map(str::split_whitespace)
}

fn is_known(keyword: &str) -> bool {
    keywords().any(|known| known == keyword)
}

fn schemas_in<'a>(keyword: &str, value: &'a Value, place: &str) -> Vec<(String, &'a Value)> {
    match value {
        Value::Object(named) if is_in(NAMING, keyword) => named
            .iter()
            .map(|(name, schema)| (format!("{place}/{name}"), schema))
            .collect(),
        Value::Array(listed) if is_in(NESTING, keyword) => listed
            .iter()
            .enumerate()
            .map(|(index, schema)| (format!("{place}/{index}"), schema))
            .collect(),
        _ if is_in(NESTING, keyword) => vec![(place.to_owned(), value)],
        _ => Vec::new(),
    }
}

/// Why a keyword of `schema` does not assert what it says, and what to do about it.
fn why_idle(
    keyword: &str,
    value: &Value,
    schema: &Map<String, Value>,
    draft: u32,
) -> Option<(String, String)> {
    if keyword.starts_with("x-") || is_in(DESCRIBING, keyword) {
        return None;
    }
    if !is_known(keyword) {
        let hint = match nearest(keyword, keywords()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => {
                "fields go under `properties`, and a keyword of your own starts with `x-`".into()
            }
        };
        return Some(("is no keyword, so it asserts nothing".into(), hint));
    }
    if keyword == "format" && !is_in(FORMATS, value.as_str()?) {
        let hint = match nearest(value.as_str()?, FORMATS.split_whitespace()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "use `pattern`".into(),
        };
        return Some((format!("names the unknown format {value}"), hint));
    }
    if is_in("const enum", keyword) && has_rounded_integer(value) {
        let hint = "use `json_path` with `equals`, which compares every digit";
        return Some((
            "holds a number too large to compare exactly".into(),
            hint.into(),
        ));
    }
    let is_too_new = SINCE
        .iter()
        .any(|(since, list)| draft < *since && is_in(list, keyword));
    let is_beside_reference = draft < 2019
        && schema.contains_key("$ref")
        && !keyword.starts_with('$')
        && !is_in("definitions id", keyword);
    if is_too_new || is_beside_reference {
        let hint = "remove `$schema`, to use draft 2020-12";
        return Some((
            "is ignored there by the draft that `$schema` names".into(),
            hint.into(),
        ));
    }
    let lacks = match keyword {
        "then" | "else" if !schema.contains_key("if") => Some("`if`"),
        "if" if !schema.contains_key("then") && !schema.contains_key("else") => Some("`then`"),
        "minContains" | "maxContains" if !schema.contains_key("contains") => Some("`contains`"),
        "additionalItems" if !schema.get("items").is_some_and(Value::is_array) => {
            Some("a list in `items`")
        }
        _ => None,
    };
    if let Some(partner) = lacks {
        return Some((
            format!("has no effect without {partner}"),
            "add that, or remove this".into(),
        ));
    }
    let (applies_to, _) = BY_TYPE.iter().find(|(_, list)| is_in(list, keyword))?;
    let types = schema.get("type")?.to_string().replace("integer", "number");
    if types.contains(applies_to) {
        return None;
    }
    let why = format!("has no effect on the type {}", schema["type"]);
    Some((why, format!("it applies only to the type \"{applies_to}\"")))
}

/// Past 2^53, a number that is no 64-bit integer stands for many integers.
fn has_rounded_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64()
                && number
                    .as_f64()
                    .is_some_and(|number| number.abs() >= 2f64.powi(53))
        }
        Value::Array(items) => items.iter().any(has_rounded_integer),
        Value::Object(fields) => fields.values().any(has_rounded_integer),
        _ => false,
    }
}

impl fmt::Debug for JsonSchema {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.source)
    }
}

impl Serialize for JsonSchema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.source)
    }
}
