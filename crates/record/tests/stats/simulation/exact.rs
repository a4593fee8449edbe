//! For one case and one comparison, false verdicts can be counted exactly, by following every pair of counts.

use super::lift::{Count, Estimate, Pair, Reading, Rule, Sequence, Standing};

const RATES: [f64; 7] = [0.05, 0.1, 0.2, 0.3, 0.4, 0.45, 0.5];

/// For each of `RATES`, the chance of "helped" or "hurt" between identical arms. Rates over 50% mirror these.
fn false_verdicts(runs: u32, until_clear: bool) -> [f64; RATES.len()] {
    let rule = Rule::new(1, 0.1, until_clear.then_some(runs));
    let side = runs as usize + 1;
    let mut chances = vec![[0.0; RATES.len()]; side * side];
    chances[0] = [1.0; RATES.len()];
    let mut claims = [0.0; RATES.len()];
    for scored in 1..=runs {
        let before = chances.clone();
        for (control, variant) in
            (0..=scored).flat_map(|control| (0..=scored).map(move |variant| (control, variant)))
        {
            let from = |control: Option<u32>, variant: Option<u32>, rate: usize| {
                control
                    .zip(variant)
                    .map_or(0.0, |(c, v)| before[c as usize * side + v as usize][rate])
            };
            let mut here: [f64; RATES.len()] = std::array::from_fn(|at| {
                let (pass, fail) = (RATES[at], 1.0 - RATES[at]);
                let arm = |control| {
                    pass * from(control, variant.checked_sub(1), at)
                        + fail * from(control, Some(variant), at)
                };
                pass * arm(control.checked_sub(1)) + fail * arm(Some(control))
            });
            if (until_clear || scored == runs) && here.iter().any(|&chance| chance > 0.0) {
                let pair = Pair {
                    control: Count {
                        passed: control,
                        scored,
                    },
                    variant: Count {
                        passed: variant,
                        scored,
                    },
                };
                let estimate = Estimate::of([pair]);
                let mut sequence = Sequence::new(rule, runs);
                sequence.rounds = scored - 1;
                sequence.add_round(estimate);
                let look = sequence.look.unwrap();
                if matches!(look.reading, Reading::Helped | Reading::Hurt) {
                    claims = std::array::from_fn(|at| claims[at] + here[at]);
                }
                if sequence.standing != Standing::Open {
                    here = [0.0; RATES.len()];
                }
            }
            chances[control as usize * side + variant as usize] = here;
        }
    }
    claims
}

pub fn check_false_verdicts(runs: std::ops::RangeInclusive<u32>) {
    for until_clear in [false, true] {
        let worst_rate = |runs| {
            (
                false_verdicts(runs, until_clear)
                    .into_iter()
                    .fold(0.0, f64::max),
                runs,
            )
        };
        let (most, at) = runs
            .clone()
            .map(worst_rate)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap();
        println!("exact false verdicts, until_clear {until_clear}: most {most:.4}, at {at} runs");
        assert!(0.01 < most && most <= 0.05);
    }
}
