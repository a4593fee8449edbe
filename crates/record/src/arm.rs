//! The arms of an eval, and which of them are compared.

use super::{Attempt, CONTROL, DiagnosticArm, EnvironmentInfo, EvalInfo};

/// One harness in one environment of an eval. Each arm has a cell in the record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArmId {
    /// The `id` of one of the record's `harnesses`.
    pub harness: String,
    /// The name of one of the eval's `environments`.
    pub environment: String,
}

impl ArmId {
    pub fn new(harness: &str, environment: &str) -> Self {
        Self {
            harness: harness.to_owned(),
            environment: environment.to_owned(),
        }
    }

    /// Whether the attempt ran in this arm, whatever its eval.
    pub fn holds(&self, attempt: &Attempt) -> bool {
        attempt.harness == self.harness && attempt.environment == self.environment
    }
}

/// The part that an environment plays in its eval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The eval's own environment.
    Control,
    /// A change whose effect the user wants to know.
    Variant,
    /// It explains a variant's result, and decides no verdict and no gate.
    Diagnostic,
}

/// A comparison that the plan fixes before any result is seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contrast {
    /// The name of the environment that the candidate is set against.
    pub baseline: String,
    /// The name of the environment whose effect is measured.
    pub candidate: String,
    /// The one of the eval's harnesses that it is for, or `None` when it pools them all.
    pub harness: Option<String>,
    /// The arms that it reads: one pair, or one for each harness when it pools them.
    pub pairs: Vec<ArmPair>,
    /// Set when the candidate is a diagnostic arm.
    pub diagnostic: Option<DiagnosticArm>,
}

/// Two arms whose attempts are compared case by case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArmPair {
    pub baseline: ArmId,
    pub candidate: ArmId,
}

impl Contrast {
    /// Every arm that it reads.
    pub fn arms(&self) -> impl Iterator<Item = &ArmId> {
        self.pairs
            .iter()
            .flat_map(|pair| [&pair.baseline, &pair.candidate])
    }
}

impl EnvironmentInfo {
    pub fn role(&self) -> Role {
        if self.diagnostic.is_some() {
            Role::Diagnostic
        } else if self.name == CONTROL {
            Role::Control
        } else {
            Role::Variant
        }
    }
}

impl EvalInfo {
    pub fn environment(&self, name: &str) -> Option<&EnvironmentInfo> {
        self.environments
            .iter()
            .find(|environment| environment.name == name)
    }

    /// The eval's own environment, if it ran.
    pub fn control(&self) -> Option<&EnvironmentInfo> {
        self.environments
            .iter()
            .find(|environment| environment.role() == Role::Control)
    }

    /// The arms harness by harness, and then by environment. The ids of attempts follow this order.
    pub fn arms(&self) -> Vec<ArmId> {
        let mut arms = Vec::new();
        for harness in &self.harnesses {
            for environment in &self.environments {
                arms.push(ArmId::new(harness, &environment.name));
            }
        }
        arms
    }

    /// What is compared: each other environment against the control, on each harness and then pooled over all.
    pub fn contrasts(&self) -> Vec<Contrast> {
        let mut contrasts = Vec::new();
        if !self.compared {
            return contrasts;
        }
        let Some(control) = self.control() else {
            return contrasts;
        };
        for candidate in self
            .environments
            .iter()
            .filter(|environment| environment.role() != Role::Control)
        {
            contrasts.extend(self.contrasts_between(control, candidate));
        }
        contrasts
    }

    fn contrasts_between(
        &self,
        baseline: &EnvironmentInfo,
        candidate: &EnvironmentInfo,
    ) -> Vec<Contrast> {
        let contrast = |harness, pairs| Contrast {
            baseline: baseline.name.clone(),
            candidate: candidate.name.clone(),
            harness,
            pairs,
            diagnostic: candidate.diagnostic,
        };
        let mut contrasts = Vec::new();
        let mut pairs = Vec::new();
        for harness in &self.harnesses {
            let pair = ArmPair {
                baseline: ArmId::new(harness, &baseline.name),
                candidate: ArmId::new(harness, &candidate.name),
            };
            contrasts.push(contrast(Some(harness.clone()), vec![pair.clone()]));
            pairs.push(pair);
        }
        if pairs.len() > 1 {
            contrasts.push(contrast(None, pairs));
        }
        contrasts
    }
}
