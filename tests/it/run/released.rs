//! A run that the first release left unfinished. Never regenerate `format-1-unfinished/`.

use serde_json::Value;

use super::{attempts, column};
use crate::support::{Project, repo_path};

/// The quickstart, with a run of 12 attempts that its budget stopped after 5.
fn with_unfinished_run() -> (Project, Value) {
    let project = Project::example("quickstart");
    project.copy_in(
        &repo_path("tests/it/records/format-1-unfinished"),
        ".evalctl/runs",
    );
    let before = project
        .evalctl(&["show", "latest", "--json"])
        .expect_exit(0)
        .json();
    (project, before)
}

const RESUME: [&str; 6] = [
    "run",
    "--json",
    "--resume",
    "latest",
    "--budget-attempts",
    "12",
];

#[test]
fn it_resumes_with_its_flags_and_keeps_what_was_scored() {
    let (project, before) = with_unfinished_run();
    let after = project.evalctl(&RESUME).expect_exit(0).json();

    assert_eq!(after["run_id"], before["run_id"]);
    assert_eq!(
        column(&after, "environment"),
        column(&before, "environment")
    );
    assert_eq!(
        column(&after, "outcome"),
        ["fail", "pass", "fail"].repeat(4)
    );
    assert_eq!(after["evals"][0]["timeout_seconds"], 300.0);
    let scored_before: Vec<_> = attempts(&before)
        .iter()
        .filter(|attempt| attempt["outcome"] != "cancelled")
        .collect();
    assert_eq!(scored_before.len(), 5);
    assert!(
        scored_before
            .iter()
            .all(|attempt| attempts(&after).contains(attempt))
    );
}

#[test]
fn it_refuses_to_resume_with_other_inputs() {
    for (path, named) in [
        ("rules/fix-the-code.md", "rule fix-the-code.md"),
        ("stand_in.py", "harness"),
    ] {
        let (project, _) = with_unfinished_run();
        project.append(path, "# Changed.\n");
        project
            .evalctl(&RESUME)
            .expect_exit(2)
            .expect_stderr("cannot be resumed")
            .expect_stderr(named);
    }
}
