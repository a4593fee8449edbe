//! What a `tests` check finds in the untouched workspace.

use std::collections::BTreeSet;

use anyhow::Result;
use evalctl_base::tree::Tree;
use evalctl_record::{TestCase, TestOutcome};
use evalctl_spec::{Runner, TestsCheck};

use super::names::stem;
use crate::score::LiveSandbox;
use crate::score::checks::command::CheckShell;
use crate::score::guard::test_files::is_named_like_tests;
use crate::score::reports::Report;
use crate::score::runners::execute;

#[derive(Clone, Debug, Default)]
pub struct Before {
    /// With the hidden ones.
    pub tests: Vec<TestCase>,
    /// The files that the runner says it could not load.
    pub unloaded: Vec<String>,
    /// The runner broke in a way that names no file, as when a build fails. So any file may hold
    /// tests that are not listed.
    pub is_partial: bool,
    /// The tests that the workspace skips by itself, before hidden files replace any of its own.
    pub workspace_skips: BTreeSet<String>,
}

impl Before {
    /// It leaves the hidden files in the workspace.
    pub async fn list(
        check: &TestsCheck,
        program: Option<&str>,
        live: LiveSandbox<'_>,
        workspace_skips: BTreeSet<String>,
    ) -> Result<Self> {
        let report = run(check.clone(), program, live).await?;
        Ok(Self {
            is_partial: report.tests.is_empty() || report.problems.len() > report.unloaded.len(),
            tests: report.tests,
            unloaded: report.unloaded,
            workspace_skips,
        })
    }

    /// It runs the tests only if a hidden file of tests replaces one of the workspace.
    pub async fn workspace_skips(
        check: &TestsCheck,
        program: Option<&str>,
        live: LiveSandbox<'_>,
    ) -> Result<BTreeSet<String>> {
        let mut replaces_tests = false;
        for (path, _) in check.exec.files.files() {
            replaces_tests |= is_named_like_tests(path) && live.baseline.content(path)?.is_some();
        }
        if !replaces_tests {
            return Ok(BTreeSet::new());
        }
        let mut visible = check.clone();
        visible.exec.files = Tree::new();
        let report = run(visible, program, live).await?;
        let skipped = report
            .tests
            .iter()
            .filter(|test| test.outcome == TestOutcome::Skipped);
        Ok(skipped.map(|test| stem(&test.name).to_owned()).collect())
    }
}

/// The report is empty if the runner wrote none.
async fn run(
    mut check: TestsCheck,
    program: Option<&str>,
    live: LiveSandbox<'_>,
) -> Result<Report> {
    if check.runner == Runner::Pytest {
        // Otherwise one file that does not load, or `-x`, keeps the other tests from being listed.
        let go_on = ["--continue-on-collection-errors", "--maxfail=0"];
        check.args.extend(go_on.map(str::to_owned));
    }
    let shell = CheckShell {
        live,
        exec: &check.exec,
    };
    Ok(execute(&check, program, shell)
        .await?
        .report
        .unwrap_or_default())
}
