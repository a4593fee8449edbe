//! Why attempts failed or broke, and the hosts that they were refused.

use evalctl_base::text::{plural, shorten, some_of};
use evalctl_record::stats::labelled_checks;
use evalctl_record::{Attempt, Cell, CheckResult, Outcome};
use indexmap::IndexMap;

use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::Tone;
use crate::text::one_line;

/// A check's message is cut to this many characters.
const MESSAGE_LENGTH: usize = 240;

/// An error gets more room than a failure, since the user must mend what it names.
const ERROR_LENGTH: usize = 600;

const MOST_FAILING_TESTS: usize = 3;
const MOST_UNMATCHED: usize = 8;

/// The attempts that one check failed, or that failed for one reason with no check to blame.
#[derive(Default)]
struct FailureGroup<'a> {
    attempts: Vec<&'a Attempt>,
    checks: Vec<&'a CheckResult>,
}

/// A note for each cause of failure, the commonest first.
pub fn failures(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    let mut groups: IndexMap<String, FailureGroup> = IndexMap::new();
    for attempt in results.attempts_in(cell) {
        if attempt.outcome != Outcome::Fail {
            continue;
        }
        if failed_checks(attempt).next().is_none() {
            groups
                .entry(attempt.reason.clone())
                .or_default()
                .attempts
                .push(attempt);
        }
        for (label, check) in labelled_checks(attempt) {
            if fails_its_attempt(check) {
                let group = groups.entry(label.into_owned()).or_default();
                group.attempts.push(attempt);
                group.checks.push(check);
            }
        }
    }
    groups.sort_by(|_, a, _, b| b.attempts.len().cmp(&a.attempts.len()));
    groups
        .into_iter()
        .map(|(cause, group)| failure_note(results.name_of(cell), &cause, group))
        .collect()
}

fn failure_note(arm: String, cause: &str, group: FailureGroup) -> Note {
    let messages = commonest_first(group.checks.iter().map(|check| brief(&check.message)));
    let text = match &messages[..] {
        [] => brief(cause),
        [only] => format!("{cause}: {only}"),
        [commonest, others @ ..] => {
            format!(
                "{cause}: {commonest} (and {})",
                plural(others.len(), "other message")
            )
        }
    };
    let failed_tests = group.checks.iter().flat_map(|check| &check.failed_tests);
    let mut tests = commonest_first(failed_tests.map(|test| test.name.clone()));
    tests.retain(|test| !text.contains(test));

    let mut note = Note::new(arm, text, Tone::Plain).shown_by(group.attempts);
    if !tests.is_empty() {
        note.details
            .push(format!("failing: {}", some_of(&tests, MOST_FAILING_TESTS)));
    }
    note
}

/// The failed checks that decided an attempt.
pub fn failed_checks(attempt: &Attempt) -> impl Iterator<Item = &CheckResult> {
    attempt
        .checks
        .iter()
        .filter(|check| fails_its_attempt(check))
}

fn fails_its_attempt(check: &CheckResult) -> bool {
    check.outcome == Outcome::Fail && !check.advisory
}

fn brief(message: &str) -> String {
    shorten(&one_line(message), MESSAGE_LENGTH)
}

/// Each distinct text once.
fn commonest_first(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts: IndexMap<String, usize> = IndexMap::new();
    for text in texts {
        *counts.entry(text).or_default() += 1;
    }
    counts.sort_by(|_, a, _, b| b.cmp(a));
    counts.into_keys().collect()
}

pub fn errors(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    let mut by_reason: IndexMap<String, Vec<&Attempt>> = IndexMap::new();
    for attempt in results.attempts_in(cell) {
        if attempt.outcome == Outcome::Error {
            let reason = shorten(&one_line(&attempt.reason), ERROR_LENGTH);
            by_reason.entry(reason).or_default().push(attempt);
        }
    }
    let arm = results.name_of(cell);
    by_reason
        .into_iter()
        .map(|(reason, attempts)| Note::new(&arm, reason, Tone::Unsure).shown_by(attempts))
        .collect()
}

pub fn refused_hosts(results: &EvalResults) -> Vec<Note> {
    let mut notes: IndexMap<String, Note> = IndexMap::new();
    for attempt in &results.attempts {
        for contact in attempt
            .traffic
            .hosts
            .iter()
            .filter(|contact| !contact.allowed)
        {
            let address = format!("{}:{}", contact.host, contact.port);
            let text = match (&contact.fix, &contact.reason) {
                (Some(fix), _) => format!("to let it through: {fix}"),
                (None, Some(reason)) => reason.clone(),
                (None, None) => "not allowed".to_owned(),
            };
            let note = notes
                .entry(address.clone())
                .or_insert_with(|| Note::new(address, text, Tone::Plain));
            // An attempt has one contact for each phase in which it asked for the host.
            if note.attempts.last() != Some(&attempt.id) {
                note.attempts.push(attempt.id);
            }
        }
    }
    notes.into_values().collect()
}

pub fn unmatched_requests(results: &EvalResults) -> Vec<Note> {
    let mut by_request: IndexMap<(&String, &String), Vec<&Attempt>> = IndexMap::new();
    for attempt in &results.attempts {
        for mock in &attempt.mocks {
            for request in &mock.unmatched {
                by_request
                    .entry((&mock.host, &request.text))
                    .or_default()
                    .push(attempt);
            }
        }
    }
    by_request.sort_by(|_, one, _, other| other.len().cmp(&one.len()));
    let commonest = by_request.into_iter().take(MOST_UNMATCHED);
    commonest
        .map(|((host, request), attempts)| {
            Note::new(host, brief(request), Tone::Unsure).shown_by(attempts)
        })
        .collect()
}
