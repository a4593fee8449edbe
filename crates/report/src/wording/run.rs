//! A run as a whole: its totals, its answers over all evals, and what to know before trusting it.

use evalctl_base::text::plural;
use evalctl_record::{Record, RunState, TestCounts, Verdict};

use super::comparison::comparison_note;
use super::effort::effort_claims;
use crate::note::Note;
use crate::page::Tone;
use crate::text::{duration, json_name, quantity, usd};

/// The caveats name this many of the things that were left out.
const MOST_LEFT_OUT: usize = 10;

/// The word for a verdict of this run. One in progress has no verdict yet.
pub fn status(record: &Record, verdict: Verdict) -> &'static str {
    if record.state == RunState::Running {
        "RUNNING"
    } else {
        verdict.as_str()
    }
}

/// Whether any of its verdicts rests on reused attempts.
pub fn is_provisional(record: &Record) -> bool {
    record
        .comparisons
        .iter()
        .any(|comparison| comparison.provisional.is_some())
}

/// A word for each way in which a run that has ended is not a plain, whole result.
pub fn run_tags(record: &Record) -> Vec<String> {
    let mut tags = Vec::new();
    if is_provisional(record) {
        tags.push("provisional".to_owned());
    }
    if !record.left_out.is_empty() {
        tags.push("partial".to_owned());
    }
    if record.rehearsal {
        tags.push("rehearsal".to_owned());
    }
    tags.extend(record.study.iter().map(|it| it.kind.command().to_owned()));
    if record.rescored_from.is_some() {
        tags.push("rescored".to_owned());
    }
    if matches!(record.state, RunState::Interrupted | RunState::Killed) {
        tags.push(json_name(&record.state));
    }
    tags
}

/// `12 tests: 11 passed, 1 failed, 85.0% coverage`.
pub fn test_counts(tests: &TestCounts) -> String {
    let mut parts = vec![format!("{} passed", tests.passed)];
    parts.extend(above_zero(&[
        (tests.failed, "failed"),
        (tests.skipped, "skipped"),
    ]));
    if let Some(coverage) = tests.coverage_percent {
        parts.push(format!("{coverage:.1}% coverage"));
    }
    format!(
        "{}: {}",
        plural(tests.total as usize, "test"),
        parts.join(", ")
    )
}

fn above_zero(counts: &[(u32, &str)]) -> Vec<String> {
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect()
}

/// The run in one line: `10 attempts: 6 passed, 4 failed · 12.3s · 1.6k tokens · $0.0060`.
pub fn totals(record: &Record) -> String {
    let mut parts = Vec::from_iter(record.share_that_ran());
    parts.push(attempt_counts(record));
    parts.extend(record.tests.as_ref().map(test_counts));
    parts.push(duration(record.duration_seconds));
    parts.extend(spending(record));
    parts.join(" · ")
}

/// The attempts that finished lead, so that a plan is not mistaken for work done.
fn attempt_counts(record: &Record) -> String {
    let mut outcomes = vec![format!("{} passed", record.passed)];
    let errors = if record.errors == 1 {
        "error"
    } else {
        "errors"
    };
    outcomes.extend(above_zero(&[
        (record.failed, "failed"),
        (record.errors, errors),
    ]));
    let finished = record.passed + record.failed + record.errors;
    let counts = format!(
        "{}: {}",
        plural(finished as usize, "attempt"),
        outcomes.join(", ")
    );

    let not_run = record
        .total
        .saturating_sub(finished + record.skipped + record.cancelled);
    let rest = above_zero(&[
        (record.skipped, "skipped"),
        (record.cancelled, "cancelled"),
        (not_run, "not run"),
    ]);
    if rest.is_empty() {
        return counts;
    }
    format!(
        "{counts} (of {} planned: {})",
        record.total,
        rest.join(", ")
    )
}

fn spending(record: &Record) -> Vec<String> {
    let cost = record.usage.and_then(|usage| usage.usd);
    let tokens = record.usage.map_or(0, |usage| usage.tokens());
    if tokens > 0 {
        let cost = match cost {
            _ if record.rehearsal => "no cost".to_owned(),
            Some(cost) => usd(cost),
            None => "cost unknown".to_owned(),
        };
        return vec![format!("{} tokens", quantity(tokens as f64)), cost];
    }
    // An agent that has a provider may have spent money that nothing metered.
    let calls_a_model = record
        .harnesses
        .iter()
        .any(|harness| harness.provider.is_some());
    if cost.is_none() && calls_a_model && record.passed + record.failed > 0 {
        return vec!["cost unknown".to_owned()];
    }
    Vec::new()
}

/// The answer for each variant that several evals share, and what the diagnostic arms say of it.
pub fn overall_notes(record: &Record) -> Vec<Note> {
    // A scripted model does the same in every arm, so a rehearsal's lifts say nothing.
    if record.rehearsal {
        return Vec::new();
    }
    let mut notes = Vec::new();
    for comparison in &record.overall {
        let mut note = comparison_note(record, comparison);
        if comparison.diagnostic.is_none() {
            note.details.extend(effort_claims(comparison));
        }
        notes.push(note);
    }
    notes.extend(overall_diagnoses(record));
    notes
}

/// What the diagnostic arms say over a whole suite.
pub fn overall_diagnoses(record: &Record) -> Vec<Note> {
    let mut notes = Vec::new();
    for diagnosis in &record.diagnoses {
        if record.eval(&diagnosis.eval).is_none() {
            let subject = format!("{} over all evals", diagnosis.variant);
            notes.push(Note::new(subject, &diagnosis.message, Tone::Plain));
        }
    }
    notes
}

/// What a reader must know about the run as a whole before trusting it.
pub fn caveats(record: &Record) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Some(note) = &record.note {
        caveats.push(format!("Note: {note}"));
    }
    if record.rehearsal {
        caveats.push(
            "This was a rehearsal with a scripted model. It shows that the eval runs, and is no \
             result."
                .to_owned(),
        );
    }
    if let Some(keep) = record.thinned_to {
        caveats.push(format!(
            "This record was thinned. It has every figure, and lacks {}.",
            keep.lacks()
        ));
    }
    if record.state == RunState::Interrupted {
        caveats.push("The run was interrupted.".to_owned());
    }
    for left_out in record.left_out.iter().take(MOST_LEFT_OUT) {
        caveats.push(format!("Left out: {}: {}", left_out.name, left_out.reason));
    }
    if record.left_out.len() > MOST_LEFT_OUT {
        let more = record.left_out.len() - MOST_LEFT_OUT;
        caveats.push(format!("The record's `left_out` names {more} more."));
    }
    if let (Some(cut_short), None) = (&record.cut_short, &record.rescored_from) {
        caveats.push(format!("The run was cut short: {}.", cut_short.reason));
    }
    if let Some(original) = &record.rescored_from {
        caveats.push(format!(
            "The work of run {original} was graded again; no agent ran."
        ));
    }
    let reused = record
        .attempts
        .iter()
        .filter(|attempt| attempt.reused_from.is_some())
        .count();
    if reused > 0 {
        caveats.push(format!(
            "The work of {} was reused from earlier runs, and is not in this run's cost.",
            plural(reused, "attempt")
        ));
    }
    if !record.sandbox.isolated && !record.sandbox.kind.is_empty() {
        caveats.push(format!(
            "The {} sandbox did not isolate the attempts.",
            record.sandbox.kind
        ));
    }
    if record.waiting_seconds >= 1.0 {
        let waited = duration(record.waiting_seconds);
        caveats.push(format!(
            "Attempts waited {waited} on rate limits, which their times leave out."
        ));
    }
    if !record.retried.is_empty() {
        let count = record.retried.len();
        let tries = if count == 1 { "try was" } else { "tries were" };
        caveats.push(format!(
            "{count} unscored {tries} redone, which adds to the cost and to no rate."
        ));
    }
    caveats
}
