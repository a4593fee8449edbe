//! Runs a test runner once, and reads only what that run wrote.

use anyhow::Result;
use evalctl_sandbox::{Command, Found, Output};
use evalctl_spec::{Globs, Runner, TestsCheck};

use super::{COVERAGE, REPORT, format, invocation};
use crate::score::checks::command::CheckShell;
use crate::score::reports::{self, Report};
use crate::score::text::shell_word;

const MAX_REPORT_BYTES: usize = 64 << 20;

/// One run of a runner.
pub struct TestRun {
    pub output: Output,
    /// The error is worded to follow "the report".
    pub report: Result<Report, String>,
    pub coverage_percent: Option<f64>,
}

impl TestRun {
    fn without_report(output: Output, problem: &str) -> Self {
        Self {
            output,
            report: Err(problem.to_owned()),
            coverage_percent: None,
        }
    }
}

/// `program` is where the probe found the runner.
pub async fn execute(
    check: &TestsCheck,
    program: Option<&str>,
    shell: CheckShell<'_>,
) -> Result<TestRun> {
    shell.add_hidden_files().await?;
    // The runner's folder has a new name, so that no report can be waiting there.
    let parent = if check.exec.service.is_some() {
        "/tmp"
    } else {
        &shell.live.sandbox.paths().checks_home
    };
    let folder = format!("{parent}/{}", uuid::Uuid::new_v4().simple());
    let made = shell
        .exec(shell.command(format!("mkdir -p {} && pwd -P", shell_word(&folder))))
        .await?;
    if !made.success() {
        return Ok(TestRun::without_report(made, "was not written"));
    }
    let own_pattern = match &check.runner {
        Runner::Junit {
            report: Some(report),
            ..
        } => Some(report.as_str()),
        _ => None,
    };
    if let Some(pattern) = own_pattern {
        // A report that the agent left at the same path must not pass for this run's.
        let mut remove = "rm -f --".to_owned();
        for stale in find_reports(pattern, shell).await? {
            remove += &format!(" {}", shell_word(&stale));
        }
        // The list may be too long for an argument, so it goes to standard input.
        let removed = shell.exec(shell.command("sh").stdin(remove)).await?;
        if !removed.success() {
            return Ok(TestRun::without_report(
                removed,
                "of an earlier run cannot be removed",
            ));
        }
    }

    let invocation = invocation(check, program, &folder);
    let command = shell
        .command(invocation.script)
        .envs(invocation.env)
        .envs(&check.exec.env)
        .stdin(invocation.stdin);
    let output = shell.exec(command).await?;

    let paths = match own_pattern {
        Some(pattern) => find_reports(pattern, shell).await?,
        None => vec![format!("{folder}/{REPORT}")],
    };
    let report = read_reports(check, &paths, made.stdout.text().trim_end(), shell).await?;
    let coverage = read(&format!("{folder}/{COVERAGE}"), shell).await?;
    Ok(TestRun {
        output,
        report,
        coverage_percent: coverage
            .ok()
            .and_then(|bytes| reports::coverage_percent(&bytes)),
    })
}

/// The files that `report` names: itself, those that it matches as a glob, or the XML files in it.
async fn find_reports(pattern: &str, shell: CheckShell<'_>) -> Result<Vec<String>> {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    // The search starts in the deepest folder whose name has no wildcard.
    let fixed = match pattern.find(['*', '?', '{']) {
        Some(wildcard) => &pattern[..pattern[..wildcard].rfind('/').unwrap_or(0)],
        None => pattern,
    };
    let start = if fixed.starts_with('/') {
        fixed.to_owned()
    } else {
        format!("./{fixed}")
    };
    let listing = shell
        .exec(shell.command(format!(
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
    shell: CheckShell<'_>,
) -> Result<Result<Report, String>> {
    let mut whole = Report::default();
    for path in paths {
        let parse = |bytes: Vec<u8>| {
            reports::parse(format(&check.runner), &bytes, dir)
                .map_err(|why| format!("is not valid: {why}"))
        };
        match read(path, shell).await?.and_then(parse) {
            Ok(part) => {
                whole.tests.extend(part.tests);
                whole.problems.extend(part.problems);
                whole.unloaded.extend(part.unloaded);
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

async fn read(path: &str, shell: CheckShell<'_>) -> Result<Result<Vec<u8>, String>> {
    let missing = || Err("was not written".to_owned());
    let too_large = || Err(format!("is larger than {} MiB", MAX_REPORT_BYTES >> 20));
    if shell.exec.service.is_none() && path.starts_with('/') {
        let found = shell
            .live
            .sandbox
            .read(path, MAX_REPORT_BYTES as u64)
            .await?;
        return Ok(match found {
            Found::File { bytes, size, .. } if size > bytes.len() as u64 => too_large(),
            Found::File { bytes, .. } => Ok(bytes),
            _ => missing(),
        });
    }
    // Only a command can reach into a service, or start from the check's own folder.
    let cat = shell.command(format!("test -f {0} && cat -- {0}", shell_word(path)));
    let output = shell
        .exec(Command {
            output_limit: MAX_REPORT_BYTES,
            ..cat
        })
        .await?;
    Ok(if !output.success() {
        missing()
    } else if output.stdout.omitted > 0 {
        too_large()
    } else {
        Ok(output.stdout.bytes)
    })
}
