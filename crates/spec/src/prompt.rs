//! What an agent is asked.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::read::vars::fill_placeholders;

/// A prompt, which `to_string` gives. Its values are filled in only then, so that any number of
/// cases share one copy of a long text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Prompt {
    pub(crate) template: Arc<str>,
    /// By each name as the template spells it.
    pub(crate) values: Vec<(String, String)>,
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self {
            template: text.into(),
            values: Vec::new(),
        }
    }
}

impl fmt::Display for Prompt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.values.is_empty() {
            return formatter.write_str(&self.template);
        }
        formatter.write_str(&fill_placeholders(&self.template, |placeholder| {
            let mut values = self.values.iter();
            let (_, value) = values.find(|(name, _)| name == placeholder.name)?;
            Some(value.clone())
        }))
    }
}

impl Serialize for Prompt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
