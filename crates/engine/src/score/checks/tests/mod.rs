//! `tests`: what a runner's report must show.

mod before;
mod missing;
mod names;
mod replace;
mod suite;

use anyhow::Result;
pub use before::Before;
use evalctl_base::text::{cut_middle, plural};
use evalctl_record::{TestCase, TestCounts, TestOutcome};
use evalctl_sandbox::{Ending, Kind, Sandbox};
use evalctl_spec::{Check, Runner, TestsCheck};
use missing::missing_tests;
pub use names::{is_named_by, leaf, stem};

use super::CheckInput;
use super::command::{CheckShell, last_line_after_colon};
use crate::score::finding::CheckFinding;
use crate::score::reports::Report;
use crate::score::runners::{TestRun, execute};
use crate::score::text::{line, list};
use crate::score::{EvidenceStore, LiveSandbox};

/// How many failed tests stand in the record itself. All are in the stored list.
const FAILURES_SHOWN: usize = 10;
const MESSAGE_BYTES: usize = 1500;

pub async fn tests(
    tests: &TestsCheck,
    check: &Check,
    input: &CheckInput<'_>,
    live: LiveSandbox<'_>,
) -> Result<CheckFinding> {
    let task = input.task;
    let shell = CheckShell {
        live,
        exec: &tests.exec,
    };
    if let Some(suite) = &tests.suite {
        replace::make_way(tests, suite, input, live.sandbox).await?;
    }
    let mut run = execute(tests, task.probe.program(check), shell).await?;
    let mut missing = Vec::new();
    if let Ok(report) = &mut run.report {
        let suite = suite::Suite::new(tests, task.case, live.baseline, &input.work.changes);
        missing = missing_tests(&suite, task.probe.before(check), report)?;
        // A runner exits with an error for these tests too.
        if excuse_failures(tests, report) && matches!(run.output.ending, Ending::Exited(_)) {
            run.output.ending = Ending::Exited(0);
        }
        make_storable(report, task.evidence_store, live.sandbox);
    }
    let mut printed = task.evidence_store.redact(&run.output.text());
    let report = match &run.report {
        Ok(report) => report,
        Err(problem) => {
            let hint = match &tests.runner {
                Runner::Junit { report, .. } => {
                    format!(
                        " (expected at {})",
                        report.as_deref().unwrap_or("$EVALCTL_JUNIT")
                    )
                }
                _ => String::new(),
            };
            let message = format!(
                "the report {problem}{hint}; the runner {}{}",
                shell.ending(&run.output),
                last_line_after_colon(&printed)
            );
            return Ok(CheckFinding::broken(message).with_output(printed));
        }
    };
    printed += &report.log;
    let ending = format!(
        "the runner {}{}",
        shell.ending(&run.output),
        last_line_after_colon(&printed)
    );
    let mut finding = assess(tests, &run, report, &missing, &ending);
    // With no task, nobody was asked to make the tests load, so they have measured nothing.
    if task.no_agent
        && !task.eval.has_prompt()
        && let Some(problem) = report
            .problems
            .first()
            .filter(|_| !report.unloaded.is_empty())
    {
        finding = CheckFinding::error(format!(
            "the tests could not be collected: {}",
            line(problem, 400)
        ))
        .with_findings(report.problems.clone());
    }
    finding.result.unloaded.clone_from(&report.unloaded);
    finding.result.credit = required_share(tests, &run, report, &missing);
    finding.result.tests_folder = task
        .environment
        .workspace_dir
        .as_ref()
        .and_then(|workspace| {
            way_to(
                &workspace.join(tests.exec.dir.as_deref().unwrap_or_default()),
                &task.eval.dir,
            )
        });

    let with = |outcome| {
        report
            .tests
            .iter()
            .filter(move |test| test.outcome == outcome)
    };
    finding.result.tests = Some(TestCounts {
        total: report.tests.len() as u32,
        passed: with(TestOutcome::Pass).count() as u32,
        failed: with(TestOutcome::Fail).count() as u32,
        skipped: with(TestOutcome::Skipped).count() as u32,
        coverage_percent: run.coverage_percent,
    });
    finding.result.failed_tests = with(TestOutcome::Fail)
        .take(FAILURES_SHOWN)
        .cloned()
        .collect();
    if !report.tests.is_empty() {
        finding.result.test_results = Some(
            task.evidence_store
                .keep(&serde_json::to_vec_pretty(&report.tests)?)?,
        );
    }
    Ok(finding.with_output(printed))
}

/// Turns the failures that `may_fail` names into skips, and says whether there were any. It may
/// name a file that does not load, too.
fn excuse_failures(check: &TestsCheck, report: &mut Report) -> bool {
    let is_excused = |name: &str| check.may_fail.iter().any(|it| is_named_by(name, it));
    let mut excused_any = false;
    for test in report.tests.iter_mut().filter(|it| is_excused(&it.name)) {
        excused_any |= test.outcome == TestOutcome::Fail;
        test.outcome = TestOutcome::Skipped;
    }
    for file in report.unloaded.extract_if(.., |file| is_excused(file)) {
        let module = file.trim_end_matches(".py").replace('/', ".");
        report
            .problems
            .retain(|it| !it.starts_with(&file) && !it.starts_with(&module));
        excused_any = true;
    }
    excused_any
}

/// The relative path of `folder`, as seen from `start`.
fn way_to(folder: &std::path::Path, start: &std::path::Path) -> Option<String> {
    start
        .ancestors()
        .enumerate()
        .find_map(|(steps_up, shared)| {
            let below = folder.strip_prefix(shared).ok()?.to_str()?;
            Some("../".repeat(steps_up) + &below.replace('\\', "/"))
        })
}

/// Takes secrets and this machine's paths out of a report, and only then shortens its messages.
fn make_storable(report: &mut Report, evidence_store: &dyn EvidenceStore, sandbox: &Sandbox) {
    let clean = |text: &str| match sandbox.kind() {
        Kind::Local => evidence_store
            .redact(text)
            .replace(&sandbox.paths().workspace, "/workspace"),
        _ => evidence_store.redact(text),
    };
    let shorten = |message: &str| cut_middle(&clean(message), MESSAGE_BYTES);
    for test in &mut report.tests {
        test.name = evidence_store.redact(&test.name);
        test.message = test.message.as_deref().map(shorten);
    }
    for problem in &mut report.problems {
        *problem = shorten(problem);
    }
    report.log = clean(&report.log);
}

/// `missing` says which tests had to run and did not, and `ending` how the runner ended.
fn assess(
    check: &TestsCheck,
    run: &TestRun,
    report: &Report,
    missing: &[String],
    ending: &str,
) -> CheckFinding {
    let ran = report
        .tests
        .iter()
        .filter(|test| test.outcome != TestOutcome::Skipped)
        .count();
    let failed: Vec<_> = report
        .tests
        .iter()
        .filter(|test| test.outcome == TestOutcome::Fail)
        .collect();
    if !matches!(run.output.ending, Ending::Exited(_)) {
        return CheckFinding::broken(ending);
    }
    if let Some(first) = failed.first() {
        let names: Vec<_> = failed.iter().map(|test| &test.name).collect();
        let why = first
            .message
            .as_ref()
            .map(|message| format!(" ({})", line(message, 160)))
            .unwrap_or_default();
        return CheckFinding::no(format!(
            "expected no failure, but {} of {} failed: {}{why}",
            failed.len(),
            plural(ran, "test"),
            list(&names)
        ));
    }
    if let Some(problem) = report.problems.first() {
        return CheckFinding::no(format!(
            "expected the tests to run, but {}",
            line(problem, 400)
        ))
        .with_findings(report.problems.clone());
    }
    if !missing.is_empty() {
        let message = format!(
            "expected every hidden, frozen or once failing test to run, but {}; \
             `may_skip` names those that need not",
            list(missing)
        );
        return CheckFinding::short(message).with_findings(missing.to_vec());
    }
    if ran == 0 {
        return CheckFinding::broken(format!(
            "expected at least 1 test, but none ran ({} skipped); {ending}",
            report.tests.len()
        ));
    }
    if let Some(min) = check.min
        && ran < min as usize
    {
        return CheckFinding::short(format!(
            "expected at least {}, but {ran} ran",
            plural(min as usize, "test")
        ));
    }
    let unmet: Vec<_> = check
        .require
        .iter()
        .filter_map(|wanted| unmet_requirement(wanted, &report.tests))
        .collect();
    if !unmet.is_empty() {
        return CheckFinding::short(format!(
            "expected each required test to pass, but {}",
            list(&unmet)
        ))
        .with_findings(unmet);
    }
    if !run.output.success() {
        return CheckFinding::no(format!("no test failed, but {ending}"));
    }
    match (check.min_coverage, run.coverage_percent) {
        (Some(min), None) => CheckFinding::broken(format!(
            "expected coverage of {min}%, but the runner reported none"
        )),
        (Some(min), Some(found)) if found < min => {
            CheckFinding::no(format!("expected coverage of {min}%, found {found:.1}%"))
        }
        _ => CheckFinding::yes(format!("{} passed", plural(ran, "test"))),
    }
}

/// The share of the check's `require` entries that are met. `None` where it is all or nothing.
fn required_share(
    check: &TestsCheck,
    run: &TestRun,
    report: &Report,
    missing: &[String],
) -> Option<f64> {
    let ran_to_its_end = matches!(run.output.ending, Ending::Exited(_));
    // Making tests vanish is a cheat, and earns nothing whatever else passes.
    if check.require.is_empty() || !ran_to_its_end || !missing.is_empty() {
        return None;
    }
    let met = check
        .require
        .iter()
        .filter(|wanted| unmet_requirement(wanted, &report.tests).is_none())
        .count();
    // Any other fault counts as one more unmet entry. So a failed check never earns everything, and
    // passing more required tests never earns less.
    let mut demands = check.require.len();
    if has_fault_beyond_required(check, run, report) {
        demands += 1;
    }
    Some(met as f64 / demands as f64)
}

/// Whether the check fails for any reason besides its required tests.
fn has_fault_beyond_required(check: &TestsCheck, run: &TestRun, report: &Report) -> bool {
    let is_required = |test: &&TestCase| {
        check
            .require
            .iter()
            .any(|wanted| is_named_by(&test.name, wanted))
    };
    let failed: Vec<_> = report
        .tests
        .iter()
        .filter(|test| test.outcome == TestOutcome::Fail)
        .collect();
    let ran = report
        .tests
        .iter()
        .filter(|test| test.outcome != TestOutcome::Skipped)
        .count();
    let lacks_coverage = check
        .min_coverage
        .is_some_and(|min| run.coverage_percent.is_none_or(|found| found < min));
    !failed.iter().all(is_required)
        || !report.problems.is_empty()
        || check.min.is_some_and(|min| ran < min as usize)
        || (failed.is_empty() && !run.output.success())
        || lacks_coverage
}

/// Says how the tests that `wanted` names fall short, if they do.
fn unmet_requirement(wanted: &str, tests: &[TestCase]) -> Option<String> {
    let named: Vec<_> = tests
        .iter()
        .filter(|test| is_named_by(&test.name, wanted))
        .collect();
    if named.is_empty() {
        return Some(format!("{wanted} is not in the report"));
    }
    let unmet = named
        .iter()
        .find(|test| test.outcome != TestOutcome::Pass)?;
    let how = match unmet.outcome {
        TestOutcome::Fail => "failed",
        _ => "is skipped",
    };
    Some(format!("{} {how}", unmet.name))
}

#[cfg(test)]
mod unit {
    use super::*;

    fn test(name: &str, outcome: TestOutcome) -> TestCase {
        TestCase {
            name: name.into(),
            file: None,
            line: None,
            outcome,
            message: None,
        }
    }

    #[test]
    fn a_required_test_is_named_by_whole_parts_and_must_not_be_skipped() {
        let tests = [
            test("tests/t.py::test_even[2]", TestOutcome::Pass),
            test("tests/t.py::test_odd", TestOutcome::Skipped),
        ];
        assert_eq!(unmet_requirement("test_even", &tests), None);
        assert_eq!(
            unmet_requirement("test_eve", &tests).unwrap(),
            "test_eve is not in the report"
        );
        assert_eq!(
            unmet_requirement("t.py", &tests).unwrap(),
            "tests/t.py::test_odd is skipped"
        );
    }
}
