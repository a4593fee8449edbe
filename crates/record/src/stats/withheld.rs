//! The two grounds on which a comparison gives no verdict: an arm was not what it says, or lost
//! tries could have made the verdict.

use super::lift::{Estimate, Look, LostPair, Recount, Rule, Tally, TallyPair};
use super::reader::Reader;
use super::sample::Sample;
use crate::{Attempt, Comparison, ComparisonVerdict, Mismatch, Outcome};

/// What the two arms are called in a sentence, the baseline first.
pub type Sides<'a> = [&'a str; 2];

/// How many of an attempt's tries gave no value, where `value` is what its last one gave. An attempt
/// that was cancelled before it started lost nothing, since nothing of its own decided that.
pub fn lost_tries(attempt: &Attempt, value: Option<f64>) -> u32 {
    let last_was_lost = match attempt.outcome {
        // A failed attempt has no score when one of its other checks broke.
        Outcome::Pass | Outcome::Fail => value.is_none(),
        Outcome::Error => true,
        Outcome::Cancelled => attempt.started.is_some(),
        Outcome::Skipped => false,
    };
    attempt
        .earlier_lost_tries()
        .saturating_add(u32::from(last_was_lost))
}

/// Whether `mismatch` spoils a comparison with the environment `other`.
pub fn spoils(mismatch: &Mismatch, other: &str) -> bool {
    mismatch
        .with_variant
        .as_ref()
        .is_none_or(|variant| variant == other)
}

pub fn describe(mismatch: &Mismatch, attempt: &Attempt) -> String {
    format!(
        "{} (attempt {}); {}",
        mismatch.cause.trim_end_matches('.'),
        attempt.id,
        mismatch.fix.trim_end_matches('.')
    )
}

/// The first thing in the traffic of `sample` that spoils `comparison`.
pub fn for_mismatch(sample: &Sample, comparison: &Comparison) -> Option<String> {
    for case in &sample.cases {
        for (arm, other) in [
            (&case.baseline, &comparison.variant),
            (&case.candidate, &comparison.baseline),
        ] {
            for graded in arm {
                let mismatches = &graded.attempt.mismatches;
                if let Some(mismatch) = mismatches.iter().find(|it| spoils(it, other)) {
                    return Some(describe(mismatch, graded.attempt));
                }
            }
        }
    }
    None
}

/// Why lost tries leave `look` in doubt, if they do. `min_pass_rate` is the candidate's own gate.
pub fn for_lost_tries(
    reader: &Reader,
    look: &Look,
    min_pass_rate: Option<f64>,
    sides: Sides,
) -> Option<String> {
    let lost = reader.sample.lost();
    let total = LostPair::total(&lost);
    if !total.is_uneven() {
        return None;
    }
    let tallies = reader.sample.deciding_tallies();
    let doubt = match Recount::overturning(&reader.rule, look, &tallies, &lost) {
        Some(recount) => {
            let counted_as = if recount.as_passes {
                "passes"
            } else {
                "failures"
            };
            format!("counted as {counted_as}, they would change the answer")
        }
        None if hides_a_missed_gate(reader.sample, total, min_pass_rate) => {
            "counted as failures, they would miss gate.min_pass_rate".to_owned()
        }
        None => return None,
    };
    Some(format!(
        "{}; {doubt}. Mend what broke or cut those tries, and start a new run",
        losses(total, sides)
    ))
}

fn hides_a_missed_gate(sample: &Sample, lost: LostPair, min_pass_rate: Option<f64>) -> bool {
    let [_, candidate] = sample.arms();
    let (Some(min), Some(rate)) = (min_pass_rate, candidate.rate()) else {
        return false;
    };
    let tries = f64::from(candidate.scored) + f64::from(lost.candidate);
    lost.candidate > lost.baseline && rate >= min && f64::from(candidate.passed) / tries < min
}

/// For a verdict that stands though one arm clearly lost more tries: the size of its lift may not.
pub fn uneven_losses(sample: &Sample, sides: Sides) -> Option<String> {
    let lost = LostPair::total(&sample.lost());
    let [baseline, candidate] = sample.arms();
    let share_lost = |scored: u32, lost: u32| {
        let mut tally = Tally::default();
        tally.add_many(0.0, scored);
        tally.add_many(1.0, lost);
        tally
    };
    let estimate = Estimate::of(&[TallyPair {
        baseline: share_lost(baseline.scored, lost.baseline),
        candidate: share_lost(candidate.scored, lost.candidate),
    }])?;
    match Rule::new(1, 0.0, None).look(estimate, 1).verdict {
        ComparisonVerdict::Helped | ComparisonVerdict::Hurt => Some(format!(
            "{}. They are left out of the lift, so find their cause before you trust its size",
            losses(lost, sides)
        )),
        ComparisonVerdict::NoEffect | ComparisonVerdict::CantTell => None,
    }
}

fn losses(lost: LostPair, [baseline, candidate]: Sides) -> String {
    let mut arms = [(baseline, lost.baseline), (candidate, lost.candidate)];
    arms.sort_by_key(|(_, count)| *count);
    let [(other, fewer), (arm, more)] = arms;
    format!("{arm} lost {more} tries to errors, retries or cancellation, and {other} lost {fewer}")
}
