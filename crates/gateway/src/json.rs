//! Reads JSON whose shape is not known in advance.

use serde_json::Value;

/// The items of a list. Any other value has none.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string that is not empty.
pub(super) fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Adds every string in `value` to `text`, a line each.
pub(super) fn collect_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => {
            for item in items {
                collect_strings(item, text);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                collect_strings(field, text);
            }
        }
        _ => {}
    }
}
