//! `--reuse`: what is paid for again, and what is not.

use serde_json::Value;

use super::{attempts, column, shell_project};
use crate::harness::provider::{Provider, script};
use crate::support::Project;

const EVAL: &str = r#"
prompt = 'echo "$WORD" > said.txt'
harness = "calling"
runs = 4
environment.env.WORD = "plain"
variants.kind.env.WORD = "kind"
checks = [{ file = "said.txt", contains = "kind" }]
"#;

/// A project whose eval has run once. Each attempt makes one call to the provider, which costs
/// $0.16.
fn after_first_run() -> (Project, Provider, Value) {
    let mut project = shell_project(EVAL);
    let provider = Provider::start(script()).serve(&mut project);
    let first = project.evalctl(&["run", "--json"]).expect_exit(0).json();
    assert_eq!(provider.requests().len(), 8);
    (project, provider, first)
}

fn edit(project: &Project, from: &str, to: &str) {
    project.write(
        "task.eval.toml",
        project.read("task.eval.toml").replace(from, to),
    );
}

/// The environment of each attempt that was reused.
fn reused(record: &Value) -> Vec<&str> {
    let reused = attempts(record)
        .iter()
        .filter(|attempt| attempt["reused_from"].is_object());
    reused
        .map(|attempt| attempt["environment"].as_str().unwrap())
        .collect()
}

fn reuse(project: &Project, more: &[&str]) -> Value {
    project
        .evalctl(&[&["run", "--json", "--reuse"], more].concat())
        .json()
}

#[test]
fn an_edit_of_one_arm_pays_for_that_arm_alone_and_is_provisional() {
    let (project, provider, first) = after_first_run();
    edit(&project, "WORD = \"kind\"", "WORD = \"kinder\"");

    let plan = project
        .evalctl(&["run", "--reuse", "--dry-run"])
        .expect_exit(0);
    plan.expect_stdout("4 attempts, 4 reused")
        .expect_stdout("saves $0.64");
    let record = reuse(&project, &["--note", "a kinder word"]);

    assert_eq!(provider.requests().len(), 12);
    assert_eq!(reused(&record), ["control"; 4]);
    assert_eq!(
        record["attempts"][0]["reused_from"]["run_id"],
        first["run_id"]
    );
    assert_eq!(record["usage"]["usd"], 0.64);
    assert_eq!(record["comparisons"][0]["verdict"], "helped");
    assert_eq!(record["comparisons"][0]["provisional"]["attempts"], 4);
    assert_eq!(
        record["confirm_command"],
        "evalctl run --note 'a kinder word'"
    );
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("a kinder word")
        .expect_stdout("evalctl run --note");
    project
        .evalctl(&["show", "latest", "1"])
        .expect_exit(0)
        .expect_stdout("+plain");
}

#[test]
fn a_third_variant_pays_for_no_control_and_history_serves_too() {
    let (project, provider, _) = after_first_run();
    project.evalctl(&["record"]).expect_exit(0);
    std::fs::remove_dir_all(project.root().join(".evalctl")).unwrap();
    project.append("task.eval.toml", "variants.third.env.WORD = \"kindest\"");

    let record = reuse(&project, &[]);
    assert_eq!(provider.requests().len(), 12);
    assert_eq!(reused(&record), ["control", "kind"].repeat(4));
}

#[test]
fn stored_work_is_graded_with_todays_checks() {
    let (project, provider, _) = after_first_run();
    edit(
        &project,
        "{ file = \"said.txt\", contains = \"kind\" }",
        "{ run = \"grep -q plain said.txt\" }",
    );

    let record = reuse(&project, &[]);
    assert_eq!(provider.requests().len(), 8);
    assert_eq!(column(&record, "outcome"), ["pass", "fail"].repeat(4));
    assert_eq!(record["comparisons"][0]["verdict"], "hurt");
}

#[test]
fn work_that_todays_checks_cannot_grade_is_done_again() {
    let project = shell_project(
        "keep_servers = true\nprompt = \"touch a\"\nruns = 2\nchecks = [{ file = \"b\" }]",
    );
    project.evalctl(&["run"]).expect_exit(1);
    edit(
        &project,
        "{ file = \"b\" }",
        "{ file = \"b\" }, { run = \"test -e a\" }",
    );

    let finished = project
        .evalctl(&["run", "--json", "--reuse"])
        .expect_stderr("fresh ones run in their place");
    assert_eq!(reused(&finished.json()), [""; 0]);
    assert_eq!(column(&finished.json(), "outcome"), ["fail", "fail"]);
}

#[test]
fn each_piece_of_work_is_taken_once_however_many_records_hold_it() {
    let (project, provider, first) = after_first_run();
    project.evalctl(&["rescore", "latest"]).expect_exit(0);
    reuse(&project, &[]);

    // The twin has the control's fingerprint, so the two share its four stored attempts.
    let record = reuse(&project, &["--twin", "--runs", "5"]);
    assert_eq!(provider.requests().len(), 8 + 7);
    let mut origins: Vec<_> = attempts(&record)
        .iter()
        .filter_map(|attempt| attempt["reused_from"]["attempt"].as_u64())
        .collect();
    origins.sort();
    assert_eq!(origins, [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(
        reused(&record)
            .iter()
            .filter(|name| **name == "control+twin")
            .count(),
        2
    );
    assert_eq!(
        record["attempts"][0]["reused_from"]["run_id"],
        first["run_id"]
    );
}

#[test]
fn nothing_is_reused_once_what_shaped_the_work_has_changed() {
    let (project, _provider, _) = after_first_run();
    let reusable = |more: &[&str]| {
        reuse(&project, &[&["--dry-run"], more].concat())["reuse"]["attempts"].clone()
    };
    assert_eq!(reusable(&[]), 8);
    assert_eq!(reusable(&["--timeout", "1m"]), 0);
    assert_eq!(reusable(&["--sandbox", "docker"]), 0);
    assert_eq!(reusable(&["--harness", "calling:other-model"]), 0);

    edit(&project, "echo ", "echo  ");
    assert_eq!(reusable(&[]), 0);
}

#[test]
fn attempts_past_their_lifetime_are_not_reused() {
    let (project, _provider, first) = after_first_run();
    let mut aged = first.clone();
    let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(31 * 24);
    for attempt in aged["attempts"].as_array_mut().unwrap().iter_mut().take(6) {
        attempt["started"] = long_ago.to_string().into();
    }
    project.write(
        &format!(
            ".evalctl/runs/{}/record.json",
            first["run_id"].as_str().unwrap()
        ),
        aged.to_string(),
    );

    assert_eq!(reuse(&project, &["--dry-run"])["reuse"]["attempts"], 2);
}

#[test]
fn reused_attempts_spend_no_budget_and_survive_a_resume() {
    let (project, provider, _) = after_first_run();
    let cut = reuse(&project, &["--runs", "6", "--budget-attempts", "1"]);
    assert_eq!(
        (&cut["cancelled"], provider.requests().len()),
        (&3.into(), 9)
    );

    let resumed = project.evalctl(&[
        "run",
        "--json",
        "--resume",
        "latest",
        "--budget-attempts",
        "4",
    ]);
    let record = resumed.expect_exit(0).json();
    assert_eq!((reused(&record).len(), provider.requests().len()), (8, 12));
    assert_eq!(record["confirm_command"], cut["confirm_command"]);
}
