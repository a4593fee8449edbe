//! The smallest lift that a design can be expected to find.

use super::{Estimate, Rule, Tally, TallyPair, least};
use crate::ComparisonVerdict;

/// "Can detect" means in this share of runs.
const POWER: f64 = 0.8;

/// Larger designs are scaled from this one, where lifts already shrink with the root of the size.
const MOST_ATTEMPTS: u32 = 4_000;

impl Rule {
    /// The smallest lift that `runs` of each of `cases` find, for rates either side of 50%, where
    /// it is hardest.
    pub fn detectable_lift(&self, cases: u32, runs: u32) -> Option<f64> {
        let planned = cases.saturating_mul(runs);
        let attempts = planned.min(MOST_ATTEMPTS);
        let needed = self.passes_needed(attempts, runs);
        if needed[0] > attempts as usize {
            return None;
        }
        let found = |lift: f64| {
            let control = binomial(attempts, 0.5 - lift / 2.0);
            let variant = binomial(attempts, 0.5 + lift / 2.0);
            let mut at_least = vec![0.0; variant.len() + 1];
            for (passed, chance) in variant.iter().enumerate().rev() {
                at_least[passed] = at_least[passed + 1] + chance;
            }
            control
                .iter()
                .zip(&needed)
                .map(|(chance, &needed)| chance * at_least[needed])
                .sum::<f64>()
                >= POWER
        };
        let scale = (f64::from(attempts) / f64::from(planned)).sqrt();
        Some(least(0.0, 1.0, 14, found) * scale)
    }

    /// For each count of the control's passes, the fewest of the variant's that read "helped".
    fn passes_needed(&self, scored: u32, rounds: u32) -> Vec<usize> {
        let helped = |control, variant| {
            let case = TallyPair {
                baseline: Tally::of_passes(control, scored),
                candidate: Tally::of_passes(variant, scored),
            };
            Estimate::of(&[case]).is_some_and(|estimate| {
                self.look(estimate, rounds).verdict == ComparisonVerdict::Helped
            })
        };
        let mut variant = 0;
        let needed = (0..=scored).map(|control| {
            while variant <= scored && !helped(control, variant) {
                variant += 1;
            }
            variant as usize
        });
        needed.collect()
    }
}

/// The chance of each number of passes, for a rate strictly between 0 and 1.
fn binomial(attempts: u32, rate: f64) -> Vec<f64> {
    let mut log_chance = f64::from(attempts) * (1.0 - rate).ln();
    let chances = (0..=attempts).map(|passed| {
        let chance = log_chance.exp();
        log_chance +=
            (f64::from(attempts - passed) / f64::from(passed + 1) * rate / (1.0 - rate)).ln();
        chance
    });
    chances.collect()
}
