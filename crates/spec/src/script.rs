//! A shell command with a case's values filled in.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Serialize, Serializer};

/// The start of the name of each variable that carries a case's value to a shell.
pub(crate) const VALUE_VARIABLE: &str = "EVALCTL_VALUE_";

/// It reads as the text to run, and is hashed as a person would have typed it. How the values
/// travel to the shell is thus no part of any stored hash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    pub(crate) to_run: String,
    /// With each value quoted in its place. This is never run.
    pub(crate) as_typed: String,
}

impl Script {
    pub fn as_str(&self) -> &str {
        &self.to_run
    }

    /// With each value in its place, for people to read. It must never be run.
    pub fn as_typed(&self) -> &str {
        &self.as_typed
    }
}

/// A command that holds no value.
impl From<String> for Script {
    fn from(text: String) -> Self {
        Self {
            to_run: text.clone(),
            as_typed: text,
        }
    }
}

impl Deref for Script {
    type Target = str;

    fn deref(&self) -> &str {
        &self.to_run
    }
}

impl Serialize for Script {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.as_typed)
    }
}

/// Serialises a check's variables without those that carry values, which its [`Script`] covers.
pub(crate) fn own_variables<S: Serializer>(
    env: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        env.iter()
            .filter(|(name, _)| !name.starts_with(VALUE_VARIABLE)),
    )
}
