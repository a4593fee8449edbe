//! Eval files, settings, other tools' formats, and the commands that read and write them.

mod arms;
mod assertions;
mod base;
mod cases;
mod encodings;
mod environments;
mod files;
mod git;
mod harbor;
mod init;
mod left_out;
mod placeholders;
mod plugins;
mod problems;
mod properties;
mod schemas;
#[cfg(unix)]
mod shell_values;
mod skills;

use evalctl_base::tree::Tree;
use evalctl_base::trust::Trust;
use evalctl_spec::{self as spec, Eval, Filter, Loaded, Turn};
use serde_json::Value;

use crate::support::Project;

const CHECK: &str = "\n[[checks]]\nrun = \"true\"\n";

fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: Use it for {name}.\n---\nThe body of {name}.\n")
}

/// A project with settings, so that its folder is its root.
fn project() -> Project {
    let project = Project::new();
    project.write("evalctl.toml", "");
    project
}

#[track_caller]
fn load(project: &Project, path: &str) -> Loaded {
    spec::load(
        &[project.root().join(path)],
        None,
        &Filter::default(),
        &Trust::given(),
    )
    .unwrap_or_else(|error| panic!("{error:#}"))
}

#[track_caller]
fn only_eval(project: &Project) -> Eval {
    let mut evals = load(project, "").evals;
    assert_eq!(evals.len(), 1);
    evals.remove(0)
}

fn prompt(turn: &Turn) -> String {
    turn.prompt.as_ref().unwrap().to_string()
}

/// Each as `name xCASES: reason`.
fn left_out(loaded: &Loaded) -> Vec<String> {
    let line = |it: &spec::LeftOut| format!("{} x{}: {}", it.name, it.cases, it.reason);
    loaded.left_out.iter().map(line).collect()
}

fn paths(tree: &Tree) -> Vec<&str> {
    tree.iter().map(|(path, _)| path).collect()
}

/// The errors that `validate` finds, each as `file:line: message | hint`.
#[track_caller]
fn errors(project: &Project, args: &[&str]) -> Vec<String> {
    let report = project
        .evalctl(&[&["validate", "--json"], args].concat())
        .expect_exit(2)
        .json();
    assert_eq!(report["error"]["code"], "invalid-input", "{report}");
    let problems = report["error"]["problems"].as_array().unwrap();
    problems
        .iter()
        .filter(|problem| problem["severity"] == "error")
        .map(one_line)
        .collect()
}

#[track_caller]
fn warnings(project: &Project, args: &[&str]) -> Vec<String> {
    let report = project
        .evalctl(&[&["validate", "--json"], args].concat())
        .expect_exit(0)
        .json();
    report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(one_line)
        .collect()
}

fn one_line(problem: &Value) -> String {
    let text = |key: &str| problem[key].as_str().unwrap_or_default();
    format!(
        "{}:{}: {} | {}",
        text("file"),
        problem["line"],
        text("message"),
        text("hint")
    )
}

/// Asserts that there is one line for each text, in order, and that it holds that text.
#[track_caller]
fn assert_lines(lines: &[String], expected: &[&str]) {
    let agree = lines.len() == expected.len()
        && lines
            .iter()
            .zip(expected)
            .all(|(line, text)| line.contains(text));
    assert!(agree, "expected {expected:#?}\nin {lines:#?}");
}
