//! The rules that decide `PASS`, `FAIL` or `ERROR`.

use super::design::Design;
use super::words::{counted, percent, points};
use crate::{
    Attempt, Cause, Cell, Comparison, ComparisonVerdict, Outcome, Reason, ReasonKind, Record, Role,
    Verdict,
};

/// Keeps 7 of 10 from missing a gate of 0.7 by a rounding error.
const SLACK: f64 = 1e-9;

pub fn gravest(reasons: &[Reason]) -> Verdict {
    reasons
        .iter()
        .map(|reason| reason.kind.verdict())
        .max()
        .unwrap_or(Verdict::Pass)
}

/// An eval in which nothing was scored has not passed, even where that is no error of the run's.
pub fn of_eval(reasons: &[Reason], attempts: &[&Attempt]) -> Verdict {
    if attempts.iter().any(|attempt| attempt.outcome.is_scored()) {
        gravest(reasons)
    } else {
        Verdict::Error
    }
}

/// The reasons that belong to no one eval.
pub fn run_reasons(record: &Record) -> Vec<Reason> {
    let reason = |kind, message| Reason {
        kind,
        eval: None,
        message,
    };
    let mut reasons = Vec::new();
    if record
        .attempts
        .iter()
        .all(|attempt| attempt.outcome == Outcome::Skipped)
    {
        reasons.push(reason(ReasonKind::NothingRan, "no attempt ran".to_owned()));
    }
    let missing = (record.total as usize).saturating_sub(record.attempts.len());
    if missing > 0 {
        reasons.push(reason(
            ReasonKind::Unfinished,
            format!("{} did not finish", counted(missing, "planned attempt")),
        ));
    }
    // What is left was never tried, so the run cannot pass, whatever the rest would add up to.
    let cut = record
        .attempts
        .iter()
        .filter(|attempt| attempt.cause == Some(Cause::FailFast))
        .count();
    if cut > 0 {
        let message = format!(
            "--fail-fast stopped the run at a failure, and skipped {}",
            counted(cut, "attempt")
        );
        reasons.push(reason(ReasonKind::FailFast, message));
    }
    reasons
}

pub fn eval_reasons(
    design: &Design,
    attempts: &[&Attempt],
    cells: &[Cell],
    comparisons: &[Comparison],
) -> Vec<Reason> {
    let gate = design.eval.gate;
    let min_lift = gate.min_lift.filter(|_| design.compares());
    let gated = gate.min_pass_rate.is_some() || min_lift.is_some();
    let judged = |cell: &&Cell| match design
        .eval
        .environment(&cell.environment)
        .map(|it| it.role())
    {
        Some(Role::Control) => !design.compares(),
        Some(Role::Variant) => true,
        Some(Role::Diagnostic) | None => false,
    };

    let mut found = unscored(attempts);
    // A gate with nothing to go by is not met. Where attempts broke or are still to come, that says it already.
    let explained = !found.is_empty() || attempts.len() < design.attempts();
    let deciding = comparisons
        .iter()
        .filter(|comparison| comparison.diagnostic.is_none());
    found.extend(deciding.filter_map(|comparison| of_comparison(comparison, min_lift, explained)));
    let cells = cells.iter().filter(judged);
    match gate.min_pass_rate {
        Some(min) => found.extend(cells.filter_map(|cell| under_gate(cell, min, explained))),
        None if gated => {}
        None if design.compares() => found.extend(cells.filter_map(never_passed)),
        None => found.extend(cells.filter_map(any_failed)),
    }
    let eval = &design.eval.name;
    let reason = |(kind, message)| Reason {
        kind,
        eval: Some(eval.clone()),
        message: format!("{eval}: {message}"),
    };
    found.into_iter().map(reason).collect()
}

type Found = (ReasonKind, String);

fn unscored(attempts: &[&Attempt]) -> Vec<Found> {
    let with = |outcome| {
        attempts
            .iter()
            .filter(move |attempt| attempt.outcome == outcome)
    };
    let mut found = Vec::new();
    if let Some(first) = with(Outcome::Error).next() {
        let count = counted(with(Outcome::Error).count(), "attempt");
        found.push((
            ReasonKind::AttemptError,
            format!("{count} ended in error ({})", first.reason),
        ));
    }
    if let Some(first) = with(Outcome::Cancelled).next() {
        let cause = if first.cause == Some(Cause::RunBudget) {
            "the run's budget"
        } else {
            "an interruption"
        };
        let count = counted(with(Outcome::Cancelled).count(), "attempt");
        found.push((
            ReasonKind::Unfinished,
            format!("{cause} left {count} unscored"),
        ));
    }
    found
}

fn of_comparison(comparison: &Comparison, min_lift: Option<f64>, explained: bool) -> Option<Found> {
    let variant = &comparison.variant;
    let harness = if comparison.pooled {
        "all harnesses together"
    } else {
        &comparison.harness
    };
    let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) else {
        let message = format!(
            "the gate asks for a lift of {variant} on {harness}, and no case was scored in both arms"
        );
        return (min_lift.is_some() && !explained).then_some((ReasonKind::MinLift, message));
    };
    if comparison.verdict == ComparisonVerdict::Hurt {
        let size = format!(
            "{} points, interval {} to {}",
            points(lift),
            points(low),
            points(high)
        );
        return Some((
            ReasonKind::Hurt,
            format!("{variant} hurt on {harness} ({size})"),
        ));
    }
    let min = min_lift.filter(|min| low < min - SLACK)?;
    let (low, min) = (points(low), points(min));
    let message = format!(
        "the lift of {variant} on {harness} may be as low as {low} points, and the gate asks for {min}"
    );
    Some((ReasonKind::MinLift, message))
}

fn under_gate(cell: &Cell, min: f64, explained: bool) -> Option<Found> {
    let missed = cell.pass_rate.map_or(!explained, |rate| rate < min - SLACK);
    missed.then(|| {
        (
            ReasonKind::MinPassRate,
            format!("{}, and the gate asks for {}", standing(cell), percent(min)),
        )
    })
}

fn never_passed(cell: &Cell) -> Option<Found> {
    (cell.passed == 0 && cell.failed > 0).then(|| (ReasonKind::NeverPassed, standing(cell)))
}

fn any_failed(cell: &Cell) -> Option<Found> {
    (cell.failed > 0).then(|| (ReasonKind::AttemptFailed, standing(cell)))
}

fn standing(cell: &Cell) -> String {
    format!(
        "{} passed {} of {} on {}",
        cell.environment,
        cell.passed,
        cell.passed + cell.failed,
        cell.harness
    )
}
