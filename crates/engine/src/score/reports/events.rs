//! The reports of `cargo test` and `go test`: a JSON event on each line, among lines from the
//! build.

use evalctl_record::TestOutcome;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Report, plain, test_case};

/// The event that ends `line`. A test may have printed something before it, with no newline.
fn event(line: &str, opening: &str) -> Option<Value> {
    serde_json::from_str(&line[line.rfind(opening)?..]).ok()
}

fn field<'a>(event: &'a Value, key: &str) -> &'a str {
    event[key].as_str().unwrap_or_default()
}

/// One test binary that cargo is running.
#[derive(Default)]
struct Binary {
    source: Option<String>,
    announced: Option<u64>,
    finished: u64,
}

pub(super) fn cargo(text: &str) -> Report {
    let mut report = Report::default();
    let mut binary = Binary::default();
    for line in text.lines() {
        if let Some(event) = event(line, "{ \"type\":") {
            binary.read(&event, &mut report);
            continue;
        }
        let heading = line.trim_start();
        // While a binary runs, its tests may print lines that look like headings of cargo.
        if binary.announced.is_none() {
            if let Some(target) = heading.strip_prefix("Running ") {
                binary.source = target
                    .trim_start_matches("unittests ")
                    .split(" (")
                    .next()
                    .map(str::to_owned);
            } else if heading.starts_with("Doc-tests ") {
                binary.source = None;
            }
        }
        report.log.extend([line, "\n"]);
    }
    binary.abandon(&mut report);
    report
}

impl Binary {
    fn read(&mut self, event: &Value, report: &mut Report) {
        let outcome = match (field(event, "type"), field(event, "event")) {
            ("suite", "started") => {
                self.abandon(report);
                self.announced = event["test_count"].as_u64();
                self.finished = 0;
                return;
            }
            ("suite", _) => {
                if self.announced == Some(self.finished) {
                    self.announced = None;
                }
                return self.abandon(report);
            }
            ("test", "ok") => TestOutcome::Pass,
            ("test", "ignored") => TestOutcome::Skipped,
            ("test", "failed") => TestOutcome::Fail,
            _ => return,
        };
        self.finished += 1;
        let name = field(event, "name");
        // A documentation test is named `src/lib.rs - add (line 3)`, and any edit above it changes
        // the line.
        let (name, file) = match (name.split_once(" - "), &self.source) {
            (Some((file, _)), _) => (
                name.rsplit_once(" (line ")
                    .map_or(name, |(name, _)| name)
                    .to_owned(),
                Some(file.to_owned()),
            ),
            (None, Some(source)) => (format!("{source}::{name}"), Some(source.clone())),
            (None, None) => (name.to_owned(), None),
        };
        report
            .tests
            .push(test_case(name, file, outcome, field(event, "stdout")));
    }

    /// A binary that exits early, even with status 0, leaves tests that it announced and never ran.
    fn abandon(&mut self, report: &mut Report) {
        if let Some(announced) = self.announced.take() {
            let source = self.source.as_deref().unwrap_or("a test binary");
            report.problems.push(format!(
                "{source} stopped after {} of {announced} tests",
                self.finished
            ));
        }
    }
}

pub(super) fn go(text: &str) -> Report {
    let mut report = Report::default();
    let mut tests: IndexMap<(String, String), (Option<TestOutcome>, String)> = IndexMap::new();
    let mut failed_packages = Vec::new();
    for line in text.lines() {
        let Some(event) = serde_json::from_str::<Value>(line)
            .ok()
            .filter(|event| event["Action"].is_string())
        else {
            report.log.extend([line, "\n"]);
            continue;
        };
        let package = field(&event, "Package");
        let test = field(&event, "Test");
        let output = field(&event, "Output");
        report.log.push_str(output);
        if test.is_empty() {
            if event["Action"] == "fail" {
                failed_packages.push(package.to_owned());
            }
            continue;
        }
        let (outcome, printed) = tests
            .entry((package.to_owned(), test.to_owned()))
            .or_default();
        match field(&event, "Action") {
            "fail" => *outcome = Some(TestOutcome::Fail),
            "pass" => *outcome = outcome.or(Some(TestOutcome::Pass)),
            "skip" => *outcome = outcome.or(Some(TestOutcome::Skipped)),
            _ if !output.starts_with("=== ") && !output.trim_start().starts_with("--- ") => {
                printed.push_str(output)
            }
            _ => {}
        }
    }
    for ((package, test), (outcome, printed)) in tests {
        // A test that started and never ended has crashed the binary, or made it exit.
        let outcome = outcome.unwrap_or(TestOutcome::Fail);
        if outcome == TestOutcome::Fail {
            // The failed test explains why its package failed.
            failed_packages.retain(|failed| *failed != package);
        }
        report.tests.push(test_case(
            format!("{package}::{test}"),
            None,
            outcome,
            &printed,
        ));
    }
    report.problems = failed_packages
        .iter()
        .map(|package| plain(&format!("{package} failed outside its tests")))
        .collect();
    report
}
