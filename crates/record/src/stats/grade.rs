//! What one attempt brings to a comparison: an outcome and a score.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::tidy;
use crate::{Attempt, CheckResult, CheckType, LiftMeasure, Outcome};

/// An attempt's outcome without the checks that only a variant can pass.
pub fn compared_outcome(attempt: &Attempt) -> Outcome {
    let is_excused = |check: &CheckResult| check.variant_only && check.outcome == Outcome::Fail;
    if attempt.outcome != Outcome::Fail || !deciding_checks(attempt).any(is_excused) {
        return attempt.outcome;
    }
    let shared = || deciding_checks(attempt).filter(|check| !check.variant_only);
    if shared().any(|check| check.outcome == Outcome::Fail) {
        Outcome::Fail
    } else if shared().any(|check| check.outcome == Outcome::Error) {
        Outcome::Error
    } else if shared().any(|check| check.outcome != Outcome::Pass && check.kind != CheckType::Judge)
    {
        // A check that never ran has not passed. Only a judge is left out on purpose, as in a
        // rehearsal.
        Outcome::Fail
    } else {
        Outcome::Pass
    }
}

/// The weighted share of its deciding checks that an attempt earned, or `None` when that is
/// unknown.
pub fn score_of(attempt: &Attempt) -> Option<f64> {
    let outcome = compared_outcome(attempt);
    if !outcome.is_scored() {
        return None;
    }
    let by_outcome = pass_value(attempt.outcome);
    if attempt.checks.is_empty() {
        return attempt
            .score
            .map(|score| score.clamp(0.0, 1.0))
            .or(by_outcome);
    }
    // Checks that only a variant can pass would tilt the comparison. They count only where there
    // are no others.
    let has_shared = deciding_checks(attempt).any(|check| !check.variant_only);
    let counted =
        || deciding_checks(attempt).filter(move |check| !(has_shared && check.variant_only));
    if counted().any(|check| check.veto && check.outcome == Outcome::Fail) {
        return Some(0.0);
    }

    // A guard that a failure kept from running cannot vouch for the work, so a cheat still earns
    // nothing.
    let never_ran = |check: &CheckResult| check.outcome == Outcome::Skipped && !check.not_redone;
    if outcome == Outcome::Fail && counted().any(|check| check.veto && never_ran(check)) {
        return Some(0.0);
    }

    let mut earned = 0.0;
    let mut possible = 0.0;
    for check in counted() {
        let share = match check.earned() {
            Some(share) => share,
            // Nobody knows what a check that broke, or that could not be graded again, would have
            // found.
            None if check.outcome != Outcome::Skipped || check.not_redone => return None,
            // No failure kept it from running, so it was left out on purpose, as a judge is in a
            // rehearsal.
            None if outcome == Outcome::Pass => continue,
            None => 0.0,
        };
        earned += share * check.weight();
        possible += check.weight();
    }
    if possible > 0.0 {
        Some(tidy(earned / possible))
    } else {
        by_outcome
    }
}

/// The number from 0 to 1 by which an attempt is compared, or `None` when it has none.
pub fn compared_value(attempt: &Attempt, measure: LiftMeasure) -> Option<f64> {
    match measure {
        LiftMeasure::Pass => pass_value(compared_outcome(attempt)),
        LiftMeasure::Score => score_of(attempt),
    }
}

/// 1 for a pass and 0 for a failure. No other outcome has a value.
pub fn pass_value(outcome: Outcome) -> Option<f64> {
    match outcome {
        Outcome::Pass => Some(1.0),
        Outcome::Fail => Some(0.0),
        Outcome::Error | Outcome::Skipped | Outcome::Cancelled => None,
    }
}

/// Why these attempts at one eval say nothing of the agents, if a scorer crashed in every one of
/// them as it does before any work. One crash may be the agent's doing, so each stays a failure.
pub fn unproven_scorer<'a>(attempts: impl IntoIterator<Item = &'a Attempt>) -> Option<String> {
    let results: Vec<_> = attempts
        .into_iter()
        .flat_map(deciding_checks)
        .filter(|check| check.kind == CheckType::Scorer && check.outcome.is_scored())
        .collect();
    let has_worked: HashSet<_> = results
        .iter()
        .filter(|check| !check.not_shown)
        .map(|check| &check.name)
        .collect();
    let unproven = results
        .iter()
        .find(|check| check.crashed_as_before && !has_worked.contains(&check.name))?;
    Some(format!(
        "the check `{}` gave no verdict in any attempt, and crashes in the same way before any \
         agent has worked; mend it, then run `evalctl rescore`",
        unproven.name
    ))
}

fn deciding_checks(attempt: &Attempt) -> impl Iterator<Item = &CheckResult> {
    attempt.checks.iter().filter(|check| !check.advisory)
}

/// An attempt's checks, each under a name of its own: a second check of one name is "name (2)".
pub fn labelled_checks(attempt: &Attempt) -> impl Iterator<Item = (Cow<'_, str>, &CheckResult)> {
    let mut seen: HashMap<&str, u32> = HashMap::new();
    attempt.checks.iter().map(move |check| {
        let times = seen.entry(&check.name).or_default();
        *times += 1;
        match *times {
            1 => (Cow::Borrowed(check.name.as_str()), check),
            nth => (Cow::Owned(format!("{} ({nth})", check.name)), check),
        }
    })
}
