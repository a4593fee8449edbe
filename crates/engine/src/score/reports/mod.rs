//! Reads the reports of test runners into one form. The agent's code may have written them, so any
//! bytes are safe.

mod coverage;
mod events;
mod json;
mod junit;
mod node;

pub use coverage::coverage_percent;
use evalctl_base::text::decode;
use evalctl_record::{TestCase, TestOutcome};

/// Follows a test's name in the entry that stands for its skipped subtests.
pub const SUBTEST: &str = " (a subtest)";

/// How a report is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportFormat {
    Junit,
    /// JUnit XML from pytest, whose names are turned back into node ids.
    Pytest,
    /// The JSON lines of our own reporter for `node --test`.
    Node,
    /// The JSON of jest, which vitest writes too.
    Jest,
    Playwright,
    /// The JSON lines of Rust's test harness, mixed with cargo's own lines.
    Cargo,
    /// The JSON lines of `go test`.
    Go,
}

impl ReportFormat {
    pub const ALL: [Self; 7] = [
        Self::Junit,
        Self::Pytest,
        Self::Node,
        Self::Jest,
        Self::Playwright,
        Self::Cargo,
        Self::Go,
    ];
}

/// What a runner reported.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    pub tests: Vec<TestCase>,
    /// Failures that belong to no test, such as a file that does not load.
    pub problems: Vec<String>,
    /// The files that some of the `problems` are about, by path or as a dotted module.
    pub unloaded: Vec<String>,
    /// Output that was mixed into the report.
    pub log: String,
}

/// Reads a report. Paths below `dir`, where the runner ran, become relative to it.
pub fn parse(format: ReportFormat, bytes: &[u8], dir: &str) -> Result<Report, String> {
    let text = &*decode(bytes);
    match format {
        ReportFormat::Junit | ReportFormat::Pytest => junit::parse(format, text, dir),
        ReportFormat::Node => node::parse(text, dir),
        ReportFormat::Jest => json::jest(text, dir),
        ReportFormat::Playwright => json::playwright(text, dir),
        ReportFormat::Cargo => Ok(events::cargo(text)),
        ReportFormat::Go => Ok(events::go(text)),
    }
}

fn plain(message: &str) -> String {
    console::strip_ansi_codes(message).trim().to_owned()
}

/// Runners give the place of a failure as `file:line`.
fn line_in(text: &str, file: Option<&str>) -> Option<u32> {
    let name = format!("{}:", file?.rsplit('/').next()?);
    let digits = |rest: &str| {
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    text.split(&name).skip(1).find_map(digits)
}

fn test_case(name: String, file: Option<String>, outcome: TestOutcome, message: &str) -> TestCase {
    let line = line_in(message, file.as_deref()).filter(|_| outcome == TestOutcome::Fail);
    let message = if outcome == TestOutcome::Pass || message.trim().is_empty() {
        None
    } else {
        Some(plain(message))
    };
    TestCase {
        name,
        file,
        line,
        outcome,
        message,
    }
}

fn relative(path: &str, dir: &str) -> String {
    let below = path
        .strip_prefix(dir.trim_end_matches('/'))
        .and_then(|rest| rest.strip_prefix('/'));
    below.unwrap_or(path).trim_start_matches("./").to_owned()
}

#[cfg(test)]
mod tests;
