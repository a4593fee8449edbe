//! What arms are called.

use std::collections::HashSet;

use evalctl_record::{ArmId, Comparison, EvalInfo, Record};

/// Names an arm by as little as tells it from the others.
#[derive(Clone, Copy)]
pub struct ArmNames {
    several_harnesses: bool,
    several_environments: bool,
}

impl ArmNames {
    pub fn among(arms: &[ArmId]) -> Self {
        let harnesses: HashSet<_> = arms.iter().map(|arm| &arm.harness).collect();
        let environments: HashSet<_> = arms.iter().map(|arm| &arm.environment).collect();
        Self {
            several_harnesses: harnesses.len() > 1,
            several_environments: environments.len() > 1,
        }
    }

    /// Among the arms of the comparison's eval, or of all evals if it is over all of them.
    pub fn of(record: &Record, comparison: &Comparison) -> Self {
        let arms = match record.eval(&comparison.eval) {
            Some(eval) => eval.arms(),
            None => record.evals.iter().flat_map(EvalInfo::arms).collect(),
        };
        Self::among(&arms)
    }

    pub fn has_several_harnesses(self) -> bool {
        self.several_harnesses
    }

    pub fn arm(self, harness: &str, environment: &str) -> String {
        if !self.several_harnesses {
            environment.to_owned()
        } else if harness == Comparison::POOLED {
            format!("{environment} on all harnesses")
        } else if self.several_environments {
            format!("{environment} on {harness}")
        } else {
            harness.to_owned()
        }
    }

    pub fn variant(self, comparison: &Comparison) -> String {
        self.arm(&comparison.variant_cell().harness, &comparison.variant)
    }

    /// The baseline's harness is named only where it is not the variant's.
    pub fn baseline(self, comparison: &Comparison) -> String {
        if crosses_harnesses(comparison) {
            self.arm(&comparison.baseline_cell().harness, &comparison.baseline)
        } else if comparison.is_against_control() {
            "the control".to_owned()
        } else {
            comparison.baseline.clone()
        }
    }

    /// ` against BASELINE`, or nothing where the baseline goes without saying.
    pub fn against(self, comparison: &Comparison) -> String {
        if has_usual_baseline(comparison) {
            String::new()
        } else {
            format!(" against {}", self.baseline(comparison))
        }
    }

    /// The variant, with its baseline unless that goes without saying.
    pub fn pair(self, comparison: &Comparison) -> String {
        self.variant(comparison) + &self.against(comparison)
    }
}

/// Whether the baseline is the control, on the variant's own harness.
pub fn has_usual_baseline(comparison: &Comparison) -> bool {
    comparison.is_against_control() && !crosses_harnesses(comparison)
}

fn crosses_harnesses(comparison: &Comparison) -> bool {
    comparison.baseline_cell().harness != comparison.variant_cell().harness
}

/// Whether it is over all the evals that share its variant.
pub fn is_overall(record: &Record, comparison: &Comparison) -> bool {
    record.eval(&comparison.eval).is_none()
}
