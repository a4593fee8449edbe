//! Whether a verdict would stand if the tries that were lost had been counted.
//!
//! A lost try leaves the rate, and its attempt is tried again. That is harmless when chance picks
//! which are lost. When one arm loses its bad tries, as when they run longer or provoke an error,
//! it is rolled until it looks better than it is.

use super::{Estimate, Look, Rule, Tally, TallyPair};
use crate::ComparisonVerdict;

/// How many tries each arm lost at one case.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LostPair {
    pub baseline: u32,
    pub candidate: u32,
}

impl LostPair {
    pub fn total(cases: &[Self]) -> Self {
        let mut total = Self::default();
        for case in cases {
            total.baseline = total.baseline.saturating_add(case.baseline);
            total.candidate = total.candidate.saturating_add(case.candidate);
        }
        total
    }

    /// Whether the two counts are further apart than a fair split of them usually is, which is the
    /// square root of their sum. So one stray loss is never uneven, and two in one arm are.
    pub fn is_uneven(self) -> bool {
        let gap = f64::from(self.baseline.abs_diff(self.candidate));
        gap * gap > f64::from(self.baseline) + f64::from(self.candidate)
    }
}

/// Another way of counting, which gives another answer.
#[derive(Debug, Clone, Copy)]
pub struct Recount {
    /// Whether the lost tries were counted as passes, or else as failures.
    pub as_passes: bool,
    pub look: Look,
}

impl Recount {
    /// The recount that overturns `look`, if the arms lost tries unevenly and there is one.
    /// `tallies` and `lost` have an entry for each case.
    pub fn overturning(
        rule: &Rule,
        look: &Look,
        tallies: &[TallyPair],
        lost: &[LostPair],
    ) -> Option<Self> {
        if !LostPair::total(lost).is_uneven() {
            return None;
        }
        for as_passes in [false, true] {
            let value = f64::from(as_passes);
            let mut recounted = tallies.to_vec();
            for (case, lost) in recounted.iter_mut().zip(lost) {
                count_in(&mut case.baseline, value, lost.baseline);
                count_in(&mut case.candidate, value, lost.candidate);
            }
            let other = rule.look(Estimate::of(&recounted)?, look.rounds);
            if overturns(rule, look, &other) {
                return Some(Self {
                    as_passes,
                    look: other,
                });
            }
        }
        None
    }
}

/// Tries go on until one is scored, so the last is scored whatever the odds. Leaving it out removes
/// that bias, as in Haldane's estimate for inverse sampling. It matters where a case has few runs.
fn count_in(tally: &mut Tally, value: f64, lost: u32) {
    if lost > 0 {
        tally.remove_one();
        tally.add_many(value, lost);
    }
}

fn overturns(rule: &Rule, look: &Look, other: &Look) -> bool {
    let changes_verdict = match look.verdict {
        // "Can't tell yet" claims nothing, but it passes a run that "hurt" would fail.
        ComparisonVerdict::CantTell => other.verdict == ComparisonVerdict::Hurt,
        verdict => other.verdict != verdict,
    };
    changes_verdict || (rule.meets_gate(look) && !rule.meets_gate(other))
}
