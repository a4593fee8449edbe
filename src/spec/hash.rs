//! Content hashes that stay the same across hosts, file formats and versions.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::tree::{Tree, sha256};

/// SHA-256 in hex. Keys are sorted and unset fields dropped, so that a new optional field changes no older hash.
pub fn of<T: Serialize>(value: &T) -> String {
    let mut value = serde_json::to_value(value).expect("spec types have only text as keys");
    drop_unset(&mut value);
    sha256(value.to_string())
}

/// Serialises a tree as its hash, and an empty one as unset.
pub fn tree<S: Serializer>(tree: &Tree, serializer: S) -> Result<S::Ok, S::Error> {
    if tree.is_empty() { serializer.serialize_none() } else { serializer.collect_str(&tree.hash()) }
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => {
            fields.values_mut().for_each(drop_unset);
            fields.retain(|_, field| match field {
                Value::Null | Value::Bool(false) => false,
                Value::Array(items) => !items.is_empty(),
                Value::Object(inner) => !inner.is_empty(),
                _ => true,
            });
            fields.sort_keys();
        }
        _ => {}
    }
}
