//! Running an agent in another version than its pinned one.

use serde_json::Value;

use super::Ran;
use super::provider::{Provider, Step, script};
use crate::support::Project;

/// An agent that says which version of it was installed.
const ECHO: &str = r#"
version = "1.0.0"
install.script = 'echo "$version" > installed'
run.command = ["cat", "{{ dir }}/installed"]
"#;

fn project(harness: &str) -> Project {
    let project = Project::new();
    let eval = format!("prompt = 'p'\nharness = {harness}\nchecks = [{{ run = 'true' }}]");
    project
        .write(
            "evalctl.toml",
            "sandbox = 'local'\n[harnesses.mine]\ncommand = 'echo \"v$EVALCTL_VERSION\"'",
        )
        .write("harnesses/echo.toml", ECHO)
        .write("a.eval.toml", eval);
    project
}

/// The final message of each attempt.
fn replies(record: &Value) -> Vec<&str> {
    let attempts = record["attempts"].as_array().unwrap();
    let mut replies: Vec<_> = attempts
        .iter()
        .map(|attempt| attempt["turns"][0]["reply"].as_str().unwrap())
        .collect();
    replies.sort();
    replies
}

#[test]
fn two_versions_of_one_agent_are_installed_side_by_side_and_recorded() {
    let project = project("['echo', { agent = 'echo', version = '2.0.0' }]");

    let record = project
        .evalctl(&["run", "--json", "--runs", "1"])
        .expect_exit(0)
        .json();

    assert_eq!(replies(&record), ["1.0.0", "2.0.0"]);
    let harnesses = record["harnesses"].as_array().unwrap();
    let versions: Vec<_> = harnesses
        .iter()
        .map(|harness| &harness["version"])
        .collect();
    assert_eq!(versions, ["1.0.0", "2.0.0"]);
}

#[test]
fn a_command_is_told_the_version() {
    let project = project("['mine', 'mine@3']");
    let record = project
        .evalctl(&["run", "--json", "--runs", "1"])
        .expect_exit(0)
        .json();
    assert_eq!(replies(&record), ["v", "v3"]);
}

#[test]
fn a_version_that_would_not_be_the_one_that_runs_is_refused_at_its_line() {
    for (harness, why, fix) in [
        ("'fx@0.0.8'", "checksum", "harnesses/fx-0.0.8.toml"),
        ("'none@1.0.0'", "no install script", "leave the version out"),
        (
            "'fixed@2.0.0'",
            "does not use `$version`",
            "harnesses/fixed.toml",
        ),
        ("'echo@2.x'", "not an exact version", "as in 1.0.0"),
    ] {
        let project = project(harness);
        project.write("harnesses/fixed.toml", ECHO.replace("$version", "1.0.0"));
        for command in ["validate", "run"] {
            project
                .evalctl(&[command])
                .expect_exit(2)
                .expect_stderr("a.eval.toml:2")
                .expect_stderr(why)
                .expect_stderr(fix);
        }
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn an_older_codex_is_installed_and_works() {
    let mut project = Project::new();
    let eval = r#"
        prompt = "Note your version."
        harness = "codex@0.172.0"
        checks = [{ file = "version.txt", contains = "0.172.0" }]
    "#;
    project.write("a.eval.toml", eval);
    let steps = [
        Step::shell("/opt/evalctl/agent/bin/codex --version > version.txt"),
        Step::say("Noted."),
    ];
    let _provider = Provider::start(script().turn(steps)).serve(&mut project);

    Ran::of(&project, &[]).expect("pass");
}
