//! JSON Schemas of the files that users write, for editors.

use serde_json::{Map, Value, json};

use super::keys::{self, Shape, Table};

/// The schema of `*.eval.toml` and `*.eval.yaml`.
pub fn eval_schema() -> Value {
    document("evalctl eval file", &keys::EVAL_FILE)
}

/// The schema of `evalctl.toml`.
pub fn config_schema() -> Value {
    document("evalctl.toml", &keys::CONFIG)
}

fn document(title: &str, table: &Table) -> Value {
    let mut definitions = Map::new();
    let mut schema =
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": title });
    extend(&mut schema, object(table, &mut definitions));
    definitions.sort_keys();
    schema["definitions"] = definitions.into();
    schema
}

fn extend(schema: &mut Value, more: Value) {
    if let (Some(schema), Value::Object(more)) = (schema.as_object_mut(), more) {
        schema.extend(more);
    }
}

fn object(table: &Table, definitions: &mut Map<String, Value>) -> Value {
    let mut properties = Map::new();
    for keys::Key(name, key_shape, description) in table.keys() {
        let mut property = json!({ "description": description });
        extend(&mut property, shape(key_shape, definitions));
        properties.insert((*name).to_owned(), property);
    }
    let mut schema =
        json!({ "type": "object", "properties": properties, "additionalProperties": false });
    if std::ptr::eq(table, &keys::CHECK) {
        // A check has exactly one key that says its kind, and only that kind's options.
        let one_kind = |kind| {
            let names: Vec<_> = std::iter::once(kind)
                .chain(keys::check_options(kind))
                .collect();
            json!({ "required": [kind], "propertyNames": { "enum": names } })
        };
        schema["oneOf"] = keys::check_kinds().map(one_kind).collect();
    }
    schema
}

fn shape(of: &Shape, definitions: &mut Map<String, Value>) -> Value {
    match of {
        // A bare number or word is kept as it is written.
        Shape::Text => json!({ "type": ["string", "number", "boolean"] }),
        Shape::Bool => json!({ "type": "boolean" }),
        Shape::Count(least) => or_variable(json!({ "type": "integer", "minimum": least })),
        Shape::Number(least, most) => {
            let mut schema = json!({ "type": "number" });
            // JSON has no infinity, so an open end is left out.
            if least.is_finite() {
                schema["minimum"] = json!(least);
            }
            if most.is_finite() {
                schema["maximum"] = json!(most);
            }
            or_variable(schema)
        }
        Shape::Duration => {
            json!({ "type": ["string", "number"], "examples": ["90s", "15m", "1h 30m"] })
        }
        Shape::Word(words) => json!({ "enum": words }),
        Shape::List(item) => {
            let item = shape(item, definitions);
            json!({ "anyOf": [{ "type": "array", "items": item }, item] })
        }
        Shape::Map(value) => {
            json!({ "type": "object", "additionalProperties": shape(value, definitions) })
        }
        Shape::Table(table) => reference(table, definitions),
        Shape::Either(shapes) => {
            json!({ "anyOf": shapes.iter().map(|one| shape(one, definitions)).collect::<Value>() })
        }
        Shape::Any => json!({}),
    }
}

/// A case's variable may stand for a number.
fn or_variable(mut number: Value) -> Value {
    number["type"] = json!([number["type"], "string"]);
    number["pattern"] = json!(r"^\{.+\}$");
    number
}

/// A reference to the table's definition, which is named after its noun and is added only once.
fn reference(table: &Table, definitions: &mut Map<String, Value>) -> Value {
    let words = table
        .noun
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !["", "a", "an", "s"].contains(word));
    let name = words.collect::<Vec<_>>().join("-").to_lowercase();
    if !definitions.contains_key(&name) {
        let definition = object(table, definitions);
        definitions.insert(name.clone(), definition);
    }
    json!({ "allOf": [{ "$ref": format!("#/definitions/{name}") }] })
}
