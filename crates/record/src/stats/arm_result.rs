//! Holds one arm to a pass rate of its own.

use indexmap::IndexMap;

use super::design::ArmAt;
use super::results::Results;
use super::verdict::{Found, SLACK};
use super::words::percent;
use crate::{ArmId, GateInfo, LiftMeasure, Outcome, ReasonKind};

/// How one arm did, in one eval or over a suite.
pub struct ArmResult {
    arm: ArmId,
    /// These count attempts, but a case that goes by its majority counts once.
    passed: u32,
    failed: u32,
    by_majority: bool,
    /// Whether any attempt earned a part of its score.
    has_credit: bool,
}

impl ArmResult {
    /// `places` has the arm in each eval that it is judged over.
    pub fn of(results: &Results, arm: &ArmId, places: impl IntoIterator<Item = ArmAt>) -> Self {
        let mut result = Self {
            arm: arm.clone(),
            passed: 0,
            failed: 0,
            by_majority: false,
            has_credit: false,
        };
        for place in places {
            let mut by_case: IndexMap<&str, (u32, u32)> = IndexMap::new();
            for attempt in results.needed(place).filter(|it| it.outcome.is_scored()) {
                let (passed, failed) = by_case.entry(&attempt.case).or_default();
                *passed += u32::from(attempt.outcome == Outcome::Pass);
                *failed += u32::from(attempt.outcome == Outcome::Fail);
                result.has_credit |= attempt.score.is_some_and(|score| score > 0.0);
            }
            for case in &results.design.evals[place.eval].cases {
                let Some(&(passed, failed)) = by_case.get(case.name.as_str()) else {
                    continue;
                };
                match case.majority {
                    Some(majority) if majority.is_met(passed, failed) => result.passed += 1,
                    Some(_) => result.failed += 1,
                    None => {
                        result.passed += passed;
                        result.failed += failed;
                    }
                }
                result.by_majority |= case.majority.is_some();
            }
        }
        result
    }

    /// With nothing to compare, a gate on the lift gates nothing, so it cannot excuse a failure.
    pub fn of_lone_arm(&self, gate: GateInfo, is_explained: bool) -> Option<Found> {
        match gate.min_pass_rate {
            Some(min) => self.under_gate(min, is_explained),
            None if self.failed > 0 => Some((ReasonKind::AttemptFailed, self.describe())),
            None => None,
        }
    }

    pub fn of_variant(
        &self,
        gate: GateInfo,
        measure: LiftMeasure,
        is_explained: bool,
    ) -> Option<Found> {
        if let Some(min) = gate.min_pass_rate {
            return self.under_gate(min, is_explained);
        }
        let is_gated = gate.min_lift.is_some() || gate.max_loss.is_some();
        // Where scores decide, a variant may help a lot without ever passing every check.
        let has_achieved = self.passed > 0 || (measure == LiftMeasure::Score && self.has_credit);
        if is_gated || has_achieved || self.failed == 0 {
            return None;
        }
        Some((ReasonKind::NeverPassed, self.describe()))
    }

    fn under_gate(&self, min: f64, is_explained: bool) -> Option<Found> {
        let is_missed = match self.passed + self.failed {
            0 => !is_explained,
            scored => f64::from(self.passed) / f64::from(scored) < min - SLACK,
        };
        if !is_missed {
            return None;
        }
        Some((
            ReasonKind::MinPassRate,
            format!(
                "{}, and the gate asks for {}",
                self.describe(),
                percent(min)
            ),
        ))
    }

    fn describe(&self) -> String {
        let ArmId {
            harness,
            environment,
        } = &self.arm;
        let unit = if self.by_majority {
            " cases, each by its majority,"
        } else {
            ""
        };
        format!(
            "{environment} passed {} of {}{unit} on {harness}",
            self.passed,
            self.passed + self.failed
        )
    }
}
