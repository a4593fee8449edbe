//! Grading, through the binary. The agent is a shell script.

mod cheats;
mod checks;
mod decoding;
mod deliverables;
mod findings;
mod fuzzed;
pub mod judge;
mod labels;
pub mod provider;
mod rescore;
mod runners;
mod scores;
mod soundness;
mod verify;

use serde_json::Value;

use crate::support::Project;

/// A project on the local sandbox, with one eval and an agent that runs `script`. `settings` go in
/// `evalctl.toml`.
pub fn project_with(settings: &str, eval: &str, script: &str) -> Project {
    let project = Project::new();
    let config = "sandbox = 'local'\nharness = 'agent'\nretries = 0\n[harnesses.agent]\ncommand = 'sh agent.sh'";
    project
        .write("evalctl.toml", format!("{config}\n{settings}"))
        .write("agent.sh", script)
        .write("a.eval.toml", eval);
    project
}

pub fn project(eval: &str, script: &str) -> Project {
    project_with("", eval, script)
}

/// The record that a command prints.
#[track_caller]
pub fn record(project: &Project, args: &[&str]) -> Value {
    let finished = project.evalctl(&[args, &["--json"]].concat());
    let record = finished.json();
    assert!(record["attempts"].is_array(), "{}", finished.all());
    record
}

/// Runs the project, and gives its first attempt.
#[track_caller]
pub fn attempt(project: &Project) -> Value {
    record(project, &["run"])["attempts"][0].take()
}

#[track_caller]
pub fn check<'a>(attempt: &'a Value, name: &str) -> &'a Value {
    let found = attempt["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no check {name} in {attempt:#}"))
}

/// Asserts an attempt's or a check's outcome, and that its reason or message holds `text`.
#[track_caller]
pub fn expect(graded: &Value, outcome: &str, text: &str) {
    let said = graded["reason"]
        .as_str()
        .or(graded["message"].as_str())
        .unwrap();
    assert!(
        graded["outcome"] == outcome && said.contains(text),
        "expected {outcome} with {text:?}, found {graded:#}"
    );
}

/// Asserts that each check's name starts with its outcome.
#[track_caller]
pub fn expect_as_named(attempt: &Value) {
    let checks = attempt["checks"].as_array().unwrap();
    assert!(!checks.is_empty(), "{attempt:#}");
    for check in checks {
        assert!(
            check["name"]
                .as_str()
                .unwrap()
                .starts_with(check["outcome"].as_str().unwrap()),
            "{check:#}"
        );
    }
}
