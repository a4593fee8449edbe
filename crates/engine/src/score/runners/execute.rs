//! Runs a test runner once, and reads only what that run wrote.

use anyhow::Result;
use evalctl_sandbox::{Command, Found, Output};
use evalctl_spec::{Globs, Runner, TestsCheck};

use super::{COVERAGE, REPORT, format, invocation};
use crate::score::checks::command::Place;
use crate::score::reports::{self, Report};
use crate::score::text::shell_word;

const MAX_REPORT_BYTES: usize = 64 << 20;

/// One run of a runner.
pub struct TestRun {
    pub output: Output,
    /// The error reads after "the report".
    pub report: Result<Report, String>,
    pub coverage_percent: Option<f64>,
}

/// `program` is where the probe found the runner.
pub async fn execute(
    check: &TestsCheck,
    program: Option<&str>,
    place: Place<'_>,
) -> Result<TestRun> {
    place.add_hidden_files().await?;
    // A new name, so that no report can be waiting there.
    let parent = if check.exec.service.is_some() {
        "/tmp"
    } else {
        &place.live.sandbox.paths().checks_home
    };
    let folder = format!("{parent}/{}", uuid::Uuid::new_v4().simple());
    let made = place
        .exec(place.shell(format!("mkdir -p {} && pwd -P", shell_word(&folder))))
        .await?;
    if !made.success() {
        return Ok(TestRun {
            output: made,
            report: Err("was not written".into()),
            coverage_percent: None,
        });
    }
    let own_place = match &check.runner {
        Runner::Junit {
            report: Some(report),
            ..
        } => Some(report.as_str()),
        _ => None,
    };
    if let Some(pattern) = own_place {
        let stale = find_reports(pattern, place).await?;
        let remove = format!(
            "rm -f --{}",
            stale
                .iter()
                .map(|path| format!(" {}", shell_word(path)))
                .collect::<String>()
        );
        let removed = place.exec(place.shell("sh").stdin(remove)).await?;
        if !removed.success() {
            return Ok(TestRun {
                output: removed,
                report: Err("of an earlier run cannot be removed".into()),
                coverage_percent: None,
            });
        }
    }

    let invocation = invocation(check, program, &folder);
    let command = place
        .shell(invocation.script)
        .envs(invocation.env)
        .envs(&check.exec.env)
        .stdin(invocation.stdin);
    let output = place.exec(command).await?;

    let paths = match own_place {
        Some(pattern) => find_reports(pattern, place).await?,
        None => vec![format!("{folder}/{REPORT}")],
    };
    let report = read_reports(check, &paths, made.stdout.text().trim_end(), place).await?;
    let coverage = read(&format!("{folder}/{COVERAGE}"), place).await?;
    Ok(TestRun {
        output,
        report,
        coverage_percent: coverage
            .ok()
            .and_then(|bytes| reports::coverage_percent(&bytes)),
    })
}

/// The files that `report` names: itself, those that it matches as a glob, or the XML files in it.
async fn find_reports(pattern: &str, place: Place<'_>) -> Result<Vec<String>> {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    let fixed = &pattern[..pattern.find(['*', '?', '{']).map_or(pattern.len(), |glob| {
        pattern[..glob].rfind('/').unwrap_or(0)
    })];
    let start = if fixed.starts_with('/') {
        fixed.to_owned()
    } else {
        format!("./{fixed}")
    };
    let listing = place
        .exec(place.shell(format!(
            "find -H {} ! -type d",
            shell_word(start.trim_end_matches('/'))
        )))
        .await?;
    let globs = Globs::new([pattern])?;
    let is_report = |path: &&str| {
        *path == pattern || (path.ends_with(".xml") && globs.is_match(path.trim_start_matches('/')))
    };
    let mut paths: Vec<_> = listing
        .stdout
        .text()
        .lines()
        .map(|path| path.trim_start_matches("./"))
        .filter(is_report)
        .map(str::to_owned)
        .collect();
    paths.sort();
    Ok(paths)
}

async fn read_reports(
    check: &TestsCheck,
    paths: &[String],
    dir: &str,
    place: Place<'_>,
) -> Result<Result<Report, String>> {
    let mut whole = Report::default();
    for path in paths {
        let parse = |bytes: Vec<u8>| {
            reports::parse(format(&check.runner), &bytes, dir)
                .map_err(|why| format!("is not valid: {why}"))
        };
        match read(path, place).await?.and_then(parse) {
            Ok(part) => {
                whole.tests.extend(part.tests);
                whole.problems.extend(part.problems);
                whole.log += &part.log;
            }
            Err(problem) => return Ok(Err(problem)),
        }
    }
    Ok(if paths.is_empty() {
        Err("was not written".into())
    } else {
        Ok(whole)
    })
}

async fn read(path: &str, place: Place<'_>) -> Result<Result<Vec<u8>, String>> {
    let found = if place.exec.service.is_some() || !path.starts_with('/') {
        let cat = Command {
            output_limit: MAX_REPORT_BYTES,
            ..place.shell(format!("test -f {0} && cat -- {0}", shell_word(path)))
        };
        let output = place.exec(cat).await?;
        output
            .success()
            .then_some((output.stdout.omitted > 0, output.stdout.bytes))
    } else {
        match place
            .live
            .sandbox
            .read(path, MAX_REPORT_BYTES as u64)
            .await?
        {
            Found::File { bytes, size, .. } => Some((size > bytes.len() as u64, bytes)),
            _ => None,
        }
    };
    Ok(match found {
        Some((false, bytes)) => Ok(bytes),
        Some((true, _)) => Err(format!("is larger than {} MiB", MAX_REPORT_BYTES >> 20)),
        None => Err("was not written".into()),
    })
}
