//! What a variant changes beside its environment.

use serde::Serialize;

use crate::read::vars::{fill_placeholders, lookup, same_name};
use crate::{Case, HarnessChange, Location};

/// The placeholder that stands for the case's own prompt in a variant's.
pub(crate) const OWN_PROMPT: &str = "prompt";

/// A variant's prompt, harness and baselines. Only what shapes an attempt is hashed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct VariantSettings {
    /// A template for the first turn; see [`fill_variant_prompt`].
    pub prompt: Option<String>,
    pub harness: HarnessChange,
    /// The control or other variants, by name. Never empty; `None` means the control.
    #[serde(skip)]
    pub baselines: Option<Vec<String>>,
    #[serde(skip)]
    pub at: Location,
}

impl VariantSettings {
    pub(crate) fn is_empty(&self) -> bool {
        self.prompt.is_none() && self.harness.is_empty() && self.baselines.is_none()
    }
}

/// Fills `{prompt}` and the case's variables into a variant's template.
///
/// There is one pass over the template, so braces in the prompt or in a value stay as they are.
pub fn fill_variant_prompt(template: &str, own_prompt: &str, case: &Case) -> String {
    fill_placeholders(template, |placeholder| {
        if same_name(placeholder.name, OWN_PROMPT) {
            return Some(own_prompt.to_owned());
        }
        let (_, value) = lookup(&case.vars, placeholder.name)?;
        Some(value.clone())
    })
}
