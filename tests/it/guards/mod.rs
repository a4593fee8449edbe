//! What keeps an agent from passing without doing the work, and right work from failing.

mod answers;
mod artefacts;
mod history;
mod hooks;
mod missing_tests;
mod reports;

use serde_json::Value;

use crate::support::Project;

/// A project whose one eval is `eval`, in the workspace `w`.
fn project(sandbox: &str, eval: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    let settings = format!(
        "sandbox = '{sandbox}'\nharness = 'agent'\nretries = 0\n\
         harnesses.agent.command = 'sh agent.sh'"
    );
    project
        .write("evalctl.toml", settings)
        .write("eval.txt", format!("environment.workspace = 'w'\n{eval}"));
    for (path, text) in files {
        project.write(path, text);
    }
    project
}

/// Runs a case for each piece of work: the agent's script, and then the outcome that it must get,
/// with part of the reason after a colon.
#[track_caller]
fn expect_each(project: &Project, work: &[(&str, &str)]) -> Value {
    let mut script = "case $(cat) in\n".to_owned();
    let mut cases = Vec::new();
    for (index, (commands, _)) in work.iter().enumerate() {
        script += &format!("work{index})\n{commands}\n;;\n");
        cases.push(format!(
            "{{ name = 'work{index}', prompt = 'work{index}' }}"
        ));
    }
    let eval = format!(
        "cases = [{}]\n{}",
        cases.join(", "),
        project.read("eval.txt")
    );
    project
        .write("agent.sh", script + "esac")
        .write("a.eval.toml", eval);
    let record = json_of(project, &["run"]);
    for (index, (commands, expected)) in work.iter().enumerate() {
        let mut attempts = record["attempts"].as_array().unwrap().iter();
        let attempt = attempts
            .find(|attempt| attempt["case"] == format!("work{index}"))
            .unwrap();
        let (outcome, reason) = expected.split_once(": ").unwrap_or((expected, ""));
        assert!(
            attempt["outcome"] == outcome && attempt["reason"].as_str().unwrap().contains(reason),
            "expected {expected:?} for {commands:?}, found {attempt:#}"
        );
    }
    record
}

/// The record that a command prints.
#[track_caller]
fn json_of(project: &Project, args: &[&str]) -> Value {
    let finished = project.evalctl(&[args, &["--json"]].concat());
    let record = finished.json();
    assert!(record["attempts"].is_array(), "{}", finished.all());
    record
}

const PYTEST: &str = "environment.setup = ['pip install pytest']";
