//! The arms of an eval, and which of them are compared.

use std::collections::HashSet;

use super::HarnessId;
use super::{Attempt, CONTROL, DiagnosticArm, EnvironmentInfo, EvalInfo};

/// One harness in one environment of an eval. Each arm has a cell in the record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArmId {
    /// The `id` of one of the record's `harnesses`.
    pub harness: HarnessId,
    /// The name of one of the eval's `environments`.
    pub environment: String,
}

impl ArmId {
    pub fn new(harness: &str, environment: &str) -> Self {
        Self {
            harness: harness.into(),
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
    pub harness: Option<HarnessId>,
    /// The arms that it reads: one pair, or one for each harness when it pools them.
    pub pairs: Vec<ArmPair>,
    /// Set when the candidate is a diagnostic arm.
    pub diagnostic: Option<DiagnosticArm>,
}

/// Two arms whose attempts are compared case by case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

    /// The arm in which it runs for one of the eval's harnesses.
    pub fn arm_for(&self, harness: &str) -> ArmId {
        match self.runs_on.get(harness) {
            Some(replacement) => ArmId::new(replacement, &self.name),
            None => ArmId::new(harness, &self.name),
        }
    }

    fn is_set_against(&self, other: &Self) -> bool {
        if other.name == self.name {
            return false;
        }
        match &self.baselines {
            // A diagnostic arm is always read against the control, whatever its variant names.
            Some(baselines) if self.role() == Role::Variant => baselines.contains(&other.name),
            _ => other.role() == Role::Control,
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
        self.arms_by_harness().into_iter().flatten().collect()
    }

    /// The arms for each of the eval's harnesses. One that stands in for several of them is listed
    /// under the first.
    pub(crate) fn arms_by_harness(&self) -> Vec<Vec<ArmId>> {
        let mut listed: Vec<Vec<ArmId>> = Vec::new();
        for harness in &self.harnesses {
            let arms = self
                .environments
                .iter()
                .map(|environment| environment.arm_for(harness));
            let new = arms
                .filter(|arm| !listed.iter().any(|earlier| earlier.contains(arm)))
                .collect();
            listed.push(new);
        }
        listed
    }

    /// What is compared: each environment against those of its baselines that run.
    pub fn contrasts(&self) -> Vec<Contrast> {
        let mut contrasts = Vec::new();
        for candidate in &self.environments {
            for baseline in self
                .environments
                .iter()
                .filter(|other| candidate.is_set_against(other))
            {
                contrasts.extend(self.contrasts_between(baseline, candidate));
            }
        }
        contrasts
    }

    /// One contrast for each harness, and then one that pools them.
    pub(crate) fn contrasts_between(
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
                baseline: baseline.arm_for(harness),
                candidate: candidate.arm_for(harness),
            };
            if !pairs.contains(&pair) {
                contrasts.push(contrast(Some(harness.clone()), vec![pair.clone()]));
                pairs.push(pair);
            }
        }
        let pooled = contrast(None, pairs);
        // Pooling an arm that stands in for several harnesses would count its attempts twice.
        let different_arms: HashSet<_> = pooled.arms().collect();
        if pooled.pairs.len() > 1 && different_arms.len() == 2 * pooled.pairs.len() {
            contrasts.push(pooled);
        }
        contrasts
    }
}
