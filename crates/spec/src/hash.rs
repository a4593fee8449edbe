//! Content hashes that stay the same across hosts, file formats and versions.

use std::collections::BTreeMap;

use evalctl_base::tree::{Tree, sha256};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// SHA-256 in hex. Keys are sorted and unset fields dropped, so that a new optional field changes
/// no older hash.
pub fn of<T: Serialize>(value: &T) -> String {
    sha256(canonical(value).to_string())
}

/// Like [`of`], but `None` for a value that says nothing, such as an empty list.
pub fn if_set<T: Serialize>(value: &T) -> Option<String> {
    let value = canonical(value);
    if is_set(&value) {
        Some(sha256(value.to_string()))
    } else {
        None
    }
}

/// The hash of each field of a struct that is set, by the field's name.
pub fn by_field<T: Serialize>(value: &T) -> BTreeMap<String, String> {
    let Value::Object(fields) = canonical(value) else {
        return BTreeMap::new();
    };
    fields
        .into_iter()
        .map(|(name, field)| (name, sha256(field.to_string())))
        .collect()
}

fn canonical<T: Serialize>(value: &T) -> Value {
    let mut value = serde_json::to_value(value).expect("spec types have only text as keys");
    drop_unset(&mut value);
    value
}

/// `false` counts as unset, so a setting whose default is `true` must be serialised as something
/// else.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

/// Serialises a tree as its hash, and an empty one as unset.
pub(super) fn tree<S: Serializer>(tree: &Tree, serializer: S) -> Result<S::Ok, S::Error> {
    if tree.is_empty() {
        serializer.serialize_none()
    } else {
        serializer.collect_str(&tree.hash())
    }
}

/// Serialises an optional setting as a word, so that a written `false` is not dropped as unset.
pub(super) fn switch<S: Serializer>(
    setting: &Option<bool>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match setting {
        Some(true) => serializer.serialize_str("on"),
        Some(false) => serializer.serialize_str("off"),
        None => serializer.serialize_none(),
    }
}

/// Serialises a user's own JSON as text, so that no `false` or empty list in it is dropped as unset.
pub(super) fn verbatim<T: Serialize, S: Serializer>(
    value: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&serde_json::json!(value))
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => {
            fields.values_mut().for_each(drop_unset);
            fields.retain(|_, field| is_set(field));
            fields.sort_keys();
        }
        _ => {}
    }
}
