//! What `runners/node_reporter.mjs` writes.

use evalctl_record::TestOutcome;
use serde::Deserialize;

use super::{Report, plain, relative, test_case};

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Line {
    Test(Entry),
    /// A `describe`, or a test with others inside it.
    Group(Entry),
    /// A file that did not load, or that holds no test.
    File(Entry),
    End,
}

#[derive(Deserialize)]
struct Entry {
    /// Those of its groups, and then its own.
    titles: Vec<String>,
    file: Option<String>,
    outcome: TestOutcome,
    message: String,
}

pub(super) fn parse(text: &str, dir: &str) -> Result<Report, String> {
    let mut report = Report::default();
    let mut last_failure = Vec::new();
    for line in text.lines() {
        let line =
            serde_json::from_str(line).map_err(|error| format!("it is not JSON: {error}"))?;
        let (Line::Test(entry) | Line::Group(entry) | Line::File(entry)) = &line else {
            return Ok(report);
        };
        let name = entry.titles.join(" > ");
        let file = entry
            .file
            .as_ref()
            .map(|file| relative(file.trim_start_matches("file://"), dir));
        match (&line, entry.outcome) {
            (Line::Test(_), outcome) | (Line::Group(_), outcome @ TestOutcome::Skipped) => {
                let test = test_case(name, file, outcome, &entry.message);
                report.tests.push(test);
            }
            (Line::File(_), TestOutcome::Fail) => {
                let file = file.unwrap_or(name);
                let problem = plain(&format!("{file}: {}", entry.message));
                report.problems.push(problem);
                report.unloaded.push(file);
            }
            // A failure inside a group explains why the group failed.
            (Line::Group(_), TestOutcome::Fail) if !last_failure.starts_with(&entry.titles) => {
                let problem = plain(&format!("{name}: {}", entry.message));
                report.problems.push(problem);
            }
            _ => {}
        }
        if entry.outcome == TestOutcome::Fail {
            last_failure.clone_from(&entry.titles);
        }
    }
    Err("it is cut short".into())
}
