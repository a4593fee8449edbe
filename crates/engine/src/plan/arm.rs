//! One side of an experiment.

use std::sync::Arc;

use evalctl_record::HarnessId;
use evalctl_record::{ArmId, DiagnosticArm, Role};
use evalctl_spec::{Case, Environment, fill_variant_prompt};

use crate::harness::Harness;

/// All that an attempt is given besides its case, and the arm's place in its eval.
#[derive(Clone)]
pub struct Arm {
    pub harness: Harness,
    /// It is shared with the arms that differ only in their harness, since it holds whole
    /// workspaces.
    pub environment: Arc<Environment>,
    pub prompt: Prompt,
    /// The eval's own harnesses that this arm runs for, by name. A variant with a harness of its
    /// own runs once for all.
    pub stands_for: Vec<HarnessId>,
    /// The environments that it is compared with; the control when `None`.
    pub baselines: Option<Vec<String>>,
    /// Set on an arm that only explains a result.
    pub diagnostic: Option<DiagnosticArm>,
    /// The variant that a diagnostic arm explains.
    pub explains: Option<String>,
}

impl Arm {
    /// `control`, or the variant's name.
    pub fn name(&self) -> &str {
        &self.environment.name
    }

    pub fn id(&self) -> ArmId {
        ArmId::new(&self.harness.id(), self.name())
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

    /// Whether the two run for the same one of the eval's harnesses.
    pub fn runs_beside(&self, other: &Arm) -> bool {
        self.stands_for
            .iter()
            .any(|harness| other.stands_for.contains(harness))
    }

    /// Whether `other` is one of this arm's baselines.
    pub fn is_set_against(&self, other: &Arm) -> bool {
        if self.name() == other.name() || !self.runs_beside(other) {
            return false;
        }
        match &self.baselines {
            Some(baselines) => baselines.iter().any(|name| name == other.name()),
            None => other.role() == Role::Control,
        }
    }
}

/// What an arm makes of each case's first prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    /// The variant's own prompt, in which `{prompt}` stands for the case's.
    pub template: Option<String>,
    /// A paragraph that is added at the end.
    pub addition: Option<String>,
}

impl Prompt {
    /// `None` when the arm leaves the case's own prompt as it is.
    pub fn rewrite(&self, case: &Case) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        let mut prompt = case.turns.first()?.prompt.as_ref()?.to_string();
        if let Some(template) = &self.template {
            prompt = fill_variant_prompt(template, &prompt, case);
        }
        if let Some(addition) = &self.addition {
            prompt = format!("{}\n\n{addition}", prompt.trim_end());
        }
        Some(prompt)
    }
}
