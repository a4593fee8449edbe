//! For one case and one comparison, false verdicts can be counted exactly, by following every pair
//! of counts.

use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::stats::lift::{Estimate, Rule, Sequence, Tally, TallyPair};

use super::agent::TwoValues;

/// The chance of "helped" or "hurt" between a control and a variant.
pub fn chance_of_a_verdict(
    [control, variant]: [TwoValues; 2],
    runs: u32,
    until_clear: bool,
) -> f64 {
    let rule = Rule::new(
        1,
        DEFAULT_MARGIN,
        if until_clear { Some(runs) } else { None },
    );
    // The chance of still going on with so many rare values in the control, and so many in the
    // variant.
    let mut chances = vec![vec![1.0]];
    let mut of_a_verdict = 0.0;
    for round in 1..=runs {
        chances = after_another_round(&chances, control.chance, variant.chance);
        if !until_clear && round < runs {
            continue;
        }
        let candidates = tallies(variant, round);
        for (row, baseline) in chances.iter_mut().zip(tallies(control, round)) {
            for (chance, &candidate) in row
                .iter_mut()
                .zip(&candidates)
                .filter(|(chance, _)| **chance > 1e-10)
            {
                let tallies = [TallyPair {
                    baseline,
                    candidate,
                }];
                let estimate = Estimate::of(&tallies);
                let mut sequence = Sequence::new(rule, runs);
                sequence.stopping.rounds = round - 1;
                sequence.add_round(&tallies, &[]);
                if sequence.needs_another_round() {
                    continue;
                }
                if rule.look(estimate.unwrap(), round).verdict.has_direction() {
                    of_a_verdict += *chance;
                }
                *chance = 0.0;
            }
        }
    }
    of_a_verdict
}

fn after_another_round(chances: &[Vec<f64>], in_control: f64, in_variant: f64) -> Vec<Vec<f64>> {
    let mut next = vec![vec![0.0; chances.len() + 1]; chances.len() + 1];
    for (control, row) in chances.iter().enumerate() {
        for (variant, chance) in row.iter().enumerate() {
            next[control][variant] += chance * (1.0 - in_control) * (1.0 - in_variant);
            next[control][variant + 1] += chance * (1.0 - in_control) * in_variant;
            next[control + 1][variant] += chance * in_control * (1.0 - in_variant);
            next[control + 1][variant + 1] += chance * in_control * in_variant;
        }
    }
    next
}

/// An arm's tally for each number of rare values among its attempts.
fn tallies(arm: TwoValues, attempts: u32) -> Vec<Tally> {
    let tally = |rare: u32| {
        (0..attempts)
            .map(|nth| if nth < rare { arm.rare } else { arm.usual })
            .collect()
    };
    (0..=attempts).map(tally).collect()
}
