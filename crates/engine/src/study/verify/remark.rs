//! What `verify` says of a case: a finding or a note, with what to do about it.

use evalctl_spec::Eval;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Remark {
    /// A stable name for programs.
    pub kind: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// A check to add, in the form of the eval's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<String>,
}

impl Remark {
    pub(super) fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
            add: None,
        }
    }

    pub(super) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Suggests the check `key = value`. The value is written in JSON, which TOML and YAML both
    /// read.
    pub(super) fn suggest(mut self, eval: &Eval, key: &str, value: &str) -> Self {
        self.add = Some(if eval.path.ends_with(".toml") {
            format!("[[checks]]\n{key} = {value}")
        } else {
            format!("- {key}: {value}")
        });
        self
    }
}

pub(super) fn quoted_list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let quoted: Vec<_> = items
        .into_iter()
        .map(|item| serde_json::Value::from(item).to_string())
        .collect();
    format!("[{}]", quoted.join(", "))
}
