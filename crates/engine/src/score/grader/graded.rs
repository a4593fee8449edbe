//! An attempt's outcome, from the results of its checks.

use evalctl_base::text::plural;
use evalctl_record::stats::score_of;
use evalctl_record::{Attempt, Cause, CheckResult, Outcome, Usage};
use evalctl_spec::Measure;

use crate::score::judge;
use crate::score::text::line;

const REASON_CHARACTERS: usize = 300;

/// An attempt, graded.
#[derive(Clone, Debug)]
pub struct Graded {
    /// The checks of all turns, redacted.
    pub checks: Vec<CheckResult>,
    pub outcome: Outcome,
    pub reason: String,
    pub cause: Option<Cause>,
    pub judge_usage: Option<Usage>,
}

impl Graded {
    /// The grades of an attempt whose agent worked on `reached` of the case's `planned` turns.
    pub(super) fn of(
        checks: Vec<CheckResult>,
        reached: usize,
        planned: usize,
        measure: Measure,
    ) -> Self {
        let (mut outcome, mut reason) = outcome_of(&checks, reached, planned);
        // One failure settles a pass, but not a score, which needs an answer from every check.
        if measure == Measure::Score
            && outcome == Outcome::Fail
            && let Some(unanswered) = first_unanswered(&checks)
            && !has_score_as_failure(&checks)
        {
            outcome = unanswered.outcome;
            reason = as_reason(unanswered);
        }
        let cause = match outcome {
            Outcome::Error => Some(Cause::Check),
            _ => None,
        };
        Self {
            judge_usage: judge_usage(&checks),
            checks,
            outcome,
            reason,
            cause,
        }
    }
}

/// The outcome and its reason. A failure decides, whatever the checks that could not run would have
/// found.
fn outcome_of(checks: &[CheckResult], reached: usize, planned: usize) -> (Outcome, String) {
    let deciding: Vec<_> = checks.iter().filter(|check| !check.advisory).collect();
    if let Some(failed) = deciding.iter().find(|check| check.outcome == Outcome::Fail) {
        return (Outcome::Fail, as_reason(failed));
    }
    if let Some(unanswered) = first_unanswered(checks) {
        return (unanswered.outcome, as_reason(unanswered));
    }
    if reached < planned {
        let reason = format!("the agent stopped after turn {reached} of {planned}");
        return (Outcome::Fail, reason);
    }
    let passed = deciding
        .iter()
        .filter(|check| check.outcome == Outcome::Pass)
        .count();
    if passed > 0 {
        (Outcome::Pass, format!("{} passed", plural(passed, "check")))
    } else if !deciding.is_empty() && deciding.iter().all(|check| check.variant_only) {
        let reason = "every check names what only a variant installs";
        (Outcome::Skipped, reason.to_owned())
    } else {
        (Outcome::Pass, "no check decided anything".to_owned())
    }
}

/// The first deciding check that could not run, or else the first that could not be graded again.
fn first_unanswered(checks: &[CheckResult]) -> Option<&CheckResult> {
    let deciding = || checks.iter().filter(|check| !check.advisory);
    let broken = deciding().find(|check| check.outcome == Outcome::Error);
    broken
        .or_else(|| deciding().find(|check| check.outcome == Outcome::Skipped && check.not_redone))
}

/// Whether a failed attempt with these checks has a known score, as it does after a failed veto.
fn has_score_as_failure(checks: &[CheckResult]) -> bool {
    let attempt = Attempt {
        outcome: Outcome::Fail,
        checks: checks.to_vec(),
        ..Attempt::default()
    };
    score_of(&attempt).is_some()
}

fn as_reason(check: &CheckResult) -> String {
    line(
        &format!("{}: {}", check.name, check.message),
        REASON_CHARACTERS,
    )
}

/// What the judge used this time. An answer that was kept from an earlier run cost nothing now.
fn judge_usage(checks: &[CheckResult]) -> Option<Usage> {
    let mut calls = Vec::new();
    for check in checks {
        if !check.not_redone
            && let Some(judgement) = &check.judge
        {
            calls.push(judgement.usage);
        }
    }
    judge::total_usage(calls)
}
