//! Finds the arms that can get no verdict any more, so that no more is paid for them.

use std::collections::HashMap;

use evalctl_record::stats::spoils;
use evalctl_record::{ArmId, Attempt, Mismatch, Record};

/// What the traffic has shown to be wrong so far, by eval and arm.
#[derive(Default)]
pub struct Spoilt(HashMap<(String, ArmId), Vec<Mismatch>>);

impl Spoilt {
    /// Notes the attempt's mismatches. If any is new, returns its eval's arms that are of no use now.
    pub fn add(&mut self, attempt: &Attempt, header: &Record) -> Vec<ArmId> {
        if attempt.mismatches.is_empty() {
            return Vec::new();
        }
        let known = self
            .0
            .entry((attempt.eval.clone(), attempt.arm()))
            .or_default();
        let count = known.len();
        for mismatch in &attempt.mismatches {
            if !known.contains(mismatch) {
                known.push(mismatch.clone());
            }
        }
        let (true, Some(eval)) = (known.len() > count, header.eval(&attempt.eval)) else {
            return Vec::new();
        };

        let is_spoilt_for = |arm: &ArmId, other: &ArmId| {
            let found = self.0.get(&(eval.name.clone(), arm.clone()));
            found.is_some_and(|found| found.iter().any(|it| spoils(it, &other.environment)))
        };
        let pairs: Vec<_> = eval
            .contrasts()
            .into_iter()
            .flat_map(|it| it.pairs)
            .collect();
        let is_of_use = |arm: &ArmId| {
            let own: Vec<_> = pairs
                .iter()
                .filter(|pair| pair.baseline == *arm || pair.candidate == *arm)
                .collect();
            if own.is_empty() {
                return !is_spoilt_for(arm, arm);
            }
            own.iter().any(|pair| {
                !is_spoilt_for(&pair.baseline, &pair.candidate)
                    && !is_spoilt_for(&pair.candidate, &pair.baseline)
            })
        };
        eval.arms()
            .into_iter()
            .filter(|arm| !is_of_use(arm))
            .collect()
    }
}
