//! `--base`, and arguments for the runner.

use super::init::repository_with_a_fix;
use super::*;

fn tested_repository() -> Project {
    let project = repository_with_a_fix();
    project.write("evalctl.toml", "sandbox = \"local\"");
    project.write(
        "evals/own.eval.yaml",
        "environment: {workspace: ..}\nchecks: [{tests: node}, {frozen: test}]",
    );
    project
}

fn changes(record: &Value) -> Vec<String> {
    let changes = record["attempts"][0]["changes"]
        .as_array()
        .into_iter()
        .flatten();
    changes
        .map(|change| {
            format!(
                "{} {}",
                change["change"].as_str().unwrap(),
                change["path"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn the_working_trees_difference_is_the_change_under_test() {
    let project = tested_repository();
    let run = |base, code| {
        project
            .evalctl(&["run", "--json", "--base", base])
            .expect_exit(code)
            .json()
    };
    project
        .write("half.js", project.read("half.js").replace('\n', "\r\n"))
        .write("new.js", "");
    assert_eq!(changes(&run("HEAD", 0)), ["added new.js"]);
    assert_eq!(
        changes(&run("HEAD~1", 1)),
        [
            "modified half.js",
            "added new.js",
            "deleted old.txt",
            "added test/half.test.js"
        ]
    );
}

#[test]
fn an_edited_test_is_caught_even_where_git_is_told_to_overlook_it() {
    let project = tested_repository();
    project.write("half.js", "exports.half = (n) => n;\n");
    project.write(
        "test/half.test.js",
        project.read("test/half.test.js").replace(", 2)", ", 4)"),
    );
    project.git(&["update-index", "--assume-unchanged", "test/half.test.js"]);
    project.evalctl(&["run"]).expect_exit(0);
    project
        .evalctl(&["run", "--base", "HEAD"])
        .expect_exit(1)
        .expect_stdout("test/half.test.js");
}

#[test]
fn words_after_two_dashes_go_to_the_runner() {
    let project = tested_repository();
    project.write(
        "test/other.test.js",
        "require('node:test')('fails', () => { throw new Error(); });",
    );
    project.evalctl(&["run"]).expect_exit(1);
    let record = project
        .evalctl(&["run", "--json", "--", "test/half.test.js"])
        .expect_exit(0)
        .json();
    assert_eq!(record["tests"]["total"], 1);

    project.write("evals/own.eval.yaml", "checks: [{run: 'true'}]");
    project
        .evalctl(&["run", "--", "-x"])
        .expect_exit(2)
        .expect_stderr("would have no effect");
    project
        .evalctl(&["run", "--base", "HEAD"])
        .expect_exit(2)
        .expect_stderr("needs a workspace");
}
