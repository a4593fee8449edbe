//! JUnit XML: a suite for each cell, and a test case for each attempt, or in a plain test run
//! for each test.

use std::time::Duration;

use anyhow::Result;
use evalctl_record::store::StoredRun;
use evalctl_record::{ArmId, Attempt, Outcome, ReasonKind, Record, RunState, TestOutcome};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Property, Report, TestCase, TestCaseStatus, TestSuite};

use crate::sections::failed_checks;
use crate::text::{clean, json_name};
use crate::wording;

// quick-junit drops tabs, and writes newlines plainly, which a parser reads as spaces in an
// attribute. So both pass through it as these characters, which cleaned text never holds, and then
// become character references.
const NEWLINE_STAND_IN: &str = "\u{2028}";
const TAB_STAND_IN: &str = "\u{2029}";

pub fn render(run: &StoredRun, record: &Record) -> Result<String> {
    let mut cells: IndexMap<[&str; 3], Vec<&Attempt>> = IndexMap::new();
    for attempt in &record.attempts {
        cells
            .entry([&attempt.eval, &attempt.harness, &attempt.environment])
            .or_default()
            .push(attempt);
    }
    let unfinished = unfinished(record);
    if let Some(attempt) = &unfinished {
        cells.insert(["evalctl", "run", "end"], vec![attempt]);
    }

    let mut report = Report::new("evalctl");
    report.set_time(duration(record.duration_seconds));
    let headline = wording::run_headline(record).in_one_line();
    for (cell, attempts) in &cells {
        let mut suite = suite(record, *cell, attempts);
        for attempt in attempts {
            suite.add_test_cases(test_cases(run, record, attempt));
        }
        suite.add_property(property("result", &headline));
        report.add_test_suite(suite);
    }
    Ok(report
        .to_string()?
        .replace(NEWLINE_STAND_IN, "&#10;")
        .replace(TAB_STAND_IN, "&#9;"))
}

/// A run that stopped early, left work out or has no verdict must not read as green because all that
/// it finished passed.
fn unfinished(record: &Record) -> Option<Attempt> {
    let stopped_early =
        matches!(record.state, RunState::Running | RunState::Killed) || record.attempts.is_empty();
    // No attempt's own outcome shows these.
    let mut reasons = record.reasons.iter();
    let unseen = reasons.find(|it| matches!(it.kind, ReasonKind::Withheld | ReasonKind::LeftOut));
    if !stopped_early && unseen.is_none() {
        return None;
    }
    Some(Attempt {
        eval: "evalctl".into(),
        case: "the run finished".into(),
        outcome: Outcome::Error,
        reason: unseen
            .or(record.reasons.first())
            .map_or("nothing ran".into(), |reason| reason.message.clone()),
        ..Attempt::default()
    })
}

fn suite(
    record: &Record,
    [eval, harness, environment]: [&str; 3],
    attempts: &[&Attempt],
) -> TestSuite {
    let mut suite = TestSuite::new(text(&format!("{eval} [{harness}, {environment}]")));
    suite.set_time(duration(
        attempts
            .iter()
            .map(|attempt| attempt.duration_seconds())
            .sum(),
    ));
    // `set_timestamp` would add a time zone, and readers of these reports have always had none.
    let started = record.timestamp.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    suite.extra.insert("timestamp".into(), started.into());

    suite.add_property(property("run_id", &record.run_id));
    suite.add_property(property("harness", harness));
    suite.add_property(property("environment", environment));
    if record.rehearsal {
        suite.add_property(property("rehearsal", "true"));
    }
    if let Some(eval) = record.eval(eval) {
        suite.add_property(property("verdict", eval.verdict.as_str()));
    }
    if let Some(note) = &record.note {
        suite.add_property(property("note", note));
    }
    for comparison in &record.comparisons {
        let is_its = comparison.eval == eval
            && comparison.variant_cell() == ArmId::new(harness, environment);
        if is_its && !record.rehearsal {
            // The suite is named after the variant, so the property starts with the verdict.
            let mut note = wording::comparison_note(record, comparison);
            note.subject.clear();
            if comparison.provisional.is_some() {
                note.text.insert_str(0, wording::PROVISIONAL);
            }
            suite.add_property(property("comparison", &note.in_one_line()));
        }
    }
    suite
}

fn property(name: &str, value: &str) -> Property {
    Property::new(name, text(value))
}

/// Whether no agent had a part in it.
pub fn is_plain_run(record: &Record, attempt: &Attempt) -> bool {
    let mut harnesses = record.harnesses.iter();
    harnesses.any(|harness| harness.id == attempt.harness && harness.agent == "none")
}

fn test_cases(run: &StoredRun, record: &Record, attempt: &Attempt) -> Vec<TestCase> {
    if !is_plain_run(record, attempt) {
        return vec![test_case(attempt)];
    }
    let repeats = record
        .eval(&attempt.eval)
        .is_some_and(|it| it.runs > 1 || it.cases.len() > 1);
    let mut cases = Vec::new();
    let mut has_other_fault = attempt.outcome == Outcome::Error;
    // A test of an advisory or negated check may fail while all is well.
    for check in attempt.checks.iter().filter(|check| !check.advisory) {
        let mut tests = run.tests(check);
        let has_failed_test = tests.iter().any(|test| test.outcome == TestOutcome::Fail);
        if check.outcome == Outcome::Pass && has_failed_test {
            tests.clear();
        }
        has_other_fault |= check.outcome == Outcome::Fail && !has_failed_test;
        for test in tests {
            let mut status = match test.outcome {
                TestOutcome::Pass => TestCaseStatus::success(),
                TestOutcome::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
                TestOutcome::Skipped => TestCaseStatus::skipped(),
            };
            if let Some(message) = &test.message {
                status
                    .set_message(text(message.lines().next().unwrap_or_default()))
                    .set_description(text(message));
            }
            let mut name = test.name;
            if repeats {
                name += &format!(" [{}, run {}]", attempt.case, attempt.run);
            }
            let mut case = TestCase::new(text(&name), status);
            case.set_classname(text(&attempt.eval));
            cases.push(case);
        }
    }
    // What no test shows, such as an edit to a frozen file, stands as the attempt's own case.
    if cases.is_empty() || has_other_fault {
        cases.push(test_case(attempt));
    }
    cases
}

fn test_case(attempt: &Attempt) -> TestCase {
    let Attempt {
        eval,
        case,
        harness,
        environment,
        run,
        ..
    } = attempt;
    let name = if *run == 0 {
        case.clone()
    } else {
        format!("{case} [{harness}, {environment}] run {run}")
    };
    let mut test_case = TestCase::new(text(&name), status(attempt));
    test_case
        .set_classname(text(eval))
        .set_time(duration(attempt.duration_seconds()));
    if let Some(score) = attempt.score {
        test_case.add_property(property("score", &score.to_string()));
    }
    if let Some(source) = wording::reuse_remark(attempt) {
        test_case.add_property(property("reused", &source));
    }
    test_case
}

fn status(attempt: &Attempt) -> TestCaseStatus {
    let problem = |kind: NonSuccessKind, type_name: &str| {
        let mut status = TestCaseStatus::non_success(kind);
        status
            .set_type(text(type_name))
            .set_description(text(&details(attempt)));
        status
    };
    let mut status = match attempt.outcome {
        Outcome::Pass => return TestCaseStatus::success(),
        Outcome::Skipped => TestCaseStatus::skipped(),
        Outcome::Fail => {
            let first_failed = failed_checks(attempt).next();
            problem(
                NonSuccessKind::Failure,
                &first_failed.map_or("failure".into(), |check| check.kind.to_string()),
            )
        }
        Outcome::Error | Outcome::Cancelled => problem(
            NonSuccessKind::Error,
            &attempt.cause.as_ref().map_or("error".into(), json_name),
        ),
    };
    status.set_message(text(&attempt.reason));
    status
}

fn details(attempt: &Attempt) -> String {
    let mut lines = Vec::new();
    for check in attempt
        .checks
        .iter()
        .filter(|check| matches!(check.outcome, Outcome::Fail | Outcome::Error))
    {
        lines.push(format!("{}: {}", check.name, check.message));
        for test in &check.failed_tests {
            lines.push(format!(
                "  {}: {}",
                test.name,
                test.message.as_deref().unwrap_or("failed")
            ));
        }
        if !check.output.is_empty() {
            lines.push(check.output.clone());
        }
    }
    lines.join("\n")
}

/// Cleaning also takes out every character that XML forbids.
fn text(raw: &str) -> String {
    clean(raw)
        .replace('\n', NEWLINE_STAND_IN)
        .replace('\t', TAB_STAND_IN)
}

/// A record that was edited by hand can hold a negative time.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
