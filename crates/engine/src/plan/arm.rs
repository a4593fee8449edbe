//! One side of an experiment.

use std::sync::Arc;

use evalctl_record::{DiagnosticArm, Role};
use evalctl_spec::Environment;

use crate::harness::Harness;

/// All that an attempt is given besides its case. Two arms of an eval differ in these fields and in nothing else.
#[derive(Clone)]
pub struct Arm {
    /// Set on an arm that only explains a result.
    pub diagnostic: Option<DiagnosticArm>,
    /// The variant that a diagnostic arm explains.
    pub explains: Option<String>,
    pub harness: Harness,
    /// It is shared with the arms that differ only in their harness, since it holds whole workspaces.
    pub environment: Arc<Environment>,
    pub prompt: Prompt,
}

impl Arm {
    /// `control`, or the variant's name.
    pub fn name(&self) -> &str {
        &self.environment.name
    }

    pub fn role(&self) -> Role {
        if self.diagnostic.is_some() {
            Role::Diagnostic
        } else if self.environment.is_control() {
            Role::Control
        } else {
            Role::Variant
        }
    }
}

/// What an arm makes of each case's first prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Prompt {
    /// A paragraph that is added at the end.
    pub addition: Option<String>,
}

impl Prompt {
    /// `None` when the arm leaves the case's own prompt as it is.
    pub fn rewrite(&self, own_prompt: &str) -> Option<String> {
        let addition = self.addition.as_ref()?;
        Some(format!("{}\n\n{addition}", own_prompt.trim_end()))
    }
}
