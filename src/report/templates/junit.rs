//! JUnit XML: a suite for each cell, and a test case for each attempt.

use indexmap::IndexMap;

use crate::record::{Attempt, Outcome, Record, RunState};
use crate::report::notes::failed_checks;
use crate::report::text::{clean, json_name};

pub fn render(record: &Record) -> String {
    let mut cells: IndexMap<[&str; 3], Vec<&Attempt>> = IndexMap::new();
    for attempt in &record.attempts {
        cells.entry([&attempt.eval, &attempt.harness, &attempt.environment]).or_default().push(attempt);
    }
    let unfinished = unfinished(record);
    if let Some(attempt) = &unfinished {
        cells.insert(["evalctl", "run", "end"], vec![attempt]);
    }
    let all: Vec<_> = cells.values().flatten().copied().collect();
    let suites: String = cells.iter().map(|(cell, attempts)| suite(record, *cell, attempts)).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"evalctl\" {} time=\"{:.3}\">\n{suites}</testsuites>\n",
        counts(&all),
        record.duration_seconds
    )
}

/// A run that stopped early must not read as green because all that it finished passed.
fn unfinished(record: &Record) -> Option<Attempt> {
    let stopped_early = matches!(record.state, RunState::Running | RunState::Killed) || record.attempts.is_empty();
    stopped_early.then(|| Attempt {
        eval: "evalctl".into(),
        case: "the run finished".into(),
        outcome: Outcome::Error,
        reason: record.reasons.first().map_or("nothing ran".into(), |reason| reason.message.clone()),
        ..Attempt::default()
    })
}

fn counts(attempts: &[&Attempt]) -> String {
    let count = |outcomes: &[Outcome]| attempts.iter().filter(|attempt| outcomes.contains(&attempt.outcome)).count();
    let (failures, errors) = (count(&[Outcome::Fail]), count(&[Outcome::Error, Outcome::Cancelled]));
    let skipped = count(&[Outcome::Skipped]);
    format!("tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\"", attempts.len())
}

fn suite(record: &Record, [eval, harness, environment]: [&str; 3], attempts: &[&Attempt]) -> String {
    let name = attribute(&format!("{eval} [{harness}, {environment}]"));
    let seconds = attempts.iter().fold(0.0, |sum, attempt| sum + attempt.duration_seconds());
    let started = record.timestamp.strftime("%Y-%m-%dT%H:%M:%S");
    let mut xml =
        format!("  <testsuite name=\"{name}\" {} time=\"{seconds:.3}\" timestamp=\"{started}\">\n", counts(attempts));

    let mut properties =
        vec![("run_id", record.run_id.clone()), ("harness", harness.into()), ("environment", environment.into())];
    properties.extend(record.rehearsal.then(|| ("rehearsal", "true".into())));
    properties.extend(record.eval(eval).map(|eval| ("verdict", eval.verdict.as_str().into())));
    let compared =
        record.comparisons.iter().find(|c| c.eval == eval && c.harness == harness && c.variant == environment);
    properties.extend(
        compared.filter(|_| !record.rehearsal).map(|comparison| ("comparison", crate::stats::describe(comparison))),
    );
    xml += "    <properties>\n";
    for (name, value) in properties {
        xml += &format!("      <property name=\"{name}\" value=\"{}\"/>\n", attribute(&value));
    }
    xml += "    </properties>\n";
    xml.extend(attempts.iter().map(|attempt| case(attempt)));
    xml + "  </testsuite>\n"
}

fn case(attempt: &Attempt) -> String {
    let Attempt { eval, case, harness, environment, run, .. } = attempt;
    let name = if *run == 0 { case.clone() } else { format!("{case} [{harness}, {environment}] run {run}") };
    let (name, class, seconds) = (attribute(&name), attribute(eval), attempt.duration_seconds());
    let start = format!("    <testcase name=\"{name}\" classname=\"{class}\" time=\"{seconds:.3}\"");
    let message = attribute(&attempt.reason);
    let problem = |element: &str, kind: Option<String>| {
        let kind = attribute(kind.as_deref().unwrap_or(element));
        format!("<{element} type=\"{kind}\" message=\"{message}\">{}</{element}>", text(&details(attempt)))
    };
    let inside = match attempt.outcome {
        Outcome::Pass => return start + "/>\n",
        Outcome::Fail => problem("failure", failed_checks(attempt).next().map(|check| check.kind.clone())),
        Outcome::Error | Outcome::Cancelled => problem("error", attempt.cause.as_ref().map(json_name)),
        Outcome::Skipped => format!("<skipped message=\"{message}\"/>"),
    };
    format!("{start}>\n      {inside}\n    </testcase>\n")
}

fn details(attempt: &Attempt) -> String {
    let mut lines = Vec::new();
    for check in attempt.checks.iter().filter(|check| matches!(check.outcome, Outcome::Fail | Outcome::Error)) {
        lines.push(format!("{}: {}", check.name, check.message));
        for test in &check.failed_tests {
            lines.push(format!("  {}: {}", test.name, test.message.as_deref().unwrap_or("failed")));
        }
        lines.extend((!check.output.is_empty()).then(|| check.output.clone()));
    }
    lines.join("\n")
}

/// Cleaning also takes out every character that XML forbids.
fn text(raw: &str) -> String {
    quick_xml::escape::escape(clean(raw)).into_owned()
}

/// A parser turns plain newlines and tabs in an attribute into spaces.
pub fn attribute(raw: &str) -> String {
    text(raw).replace('\n', "&#10;").replace('\t', "&#9;")
}
