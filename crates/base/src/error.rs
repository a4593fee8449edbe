//! The error that a user has to fix: a stable code, what happened, and what to do about it.

use std::fmt;

use serde::Serialize;

/// The kinds of error. Programs match on these names in `--json` output, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// The command line is wrong, or a flag would have no effect.
    Usage,
    /// An eval, harness or settings file is wrong.
    InvalidInput,
    /// A path, run, attempt or name matches nothing.
    NotFound,
    /// A provider's key or a secret's variable is not set.
    MissingKey,
    /// A host variable would go somewhere that the user has not agreed to.
    NeedsConsent,
    /// The project would reach past its sandbox, and the user has not agreed to that.
    NeedsTrust,
    /// A key would have been uploaded or stored.
    SecretExposed,
    /// No engine answers, or it cannot run a sandbox.
    Sandbox,
    /// An image, an agent's install or `setup` failed.
    Setup,
    /// A provider refused or failed a call from the host.
    Provider,
    /// A stored run is damaged, too new, or does not fit today's files.
    Record,
    /// A query is not valid, read-only SQL.
    Query,
    /// A template could not be rendered.
    Template,
    /// A stated limit was passed.
    Limit,
    /// Anything else, such as a file that cannot be read or written.
    System,
}

/// An error with its fix. It keeps its code and hint when it travels inside an [`anyhow::Error`].
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// One entry for each problem in the user's files, for programs. `message` holds the same for
    /// people.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<serde_json::Value>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            hint: None,
            problems: Vec::new(),
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn problems(mut self, problems: Vec<serde_json::Value>) -> Self {
        self.problems = problems;
        self
    }

    /// Flattens any error, with its causes in the message, and the code and hint of an [`Error`]
    /// among them.
    pub fn from_any(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        // Only `downcast_ref` finds one that was added as context, and only the chain finds a
        // source.
        let known = error
            .downcast_ref::<Self>()
            .or_else(|| error.chain().find_map(|cause| cause.downcast_ref()));
        match known {
            Some(known) => Self {
                message,
                ..known.clone()
            },
            None => Self::new(Code::System, message),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_and_hint_survive_added_context() {
        let inner = Error::new(Code::MissingKey, "no key").hint("set one");
        let flat = Error::from_any(&anyhow::Error::new(inner).context("planning"));
        assert_eq!(
            (flat.code, flat.message.as_str()),
            (Code::MissingKey, "planning: no key")
        );
        assert_eq!(flat.hint.as_deref(), Some("set one"));
    }
}
