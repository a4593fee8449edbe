//! `evalctl compare --arms`.

use super::fixture::Run;
use crate::support::Project;

/// An agent that is right only on the model `big`.
const SETTINGS: &str = "sandbox = 'local'\n[harnesses.bot]\ncommand = 'echo $EVALCTL_MODEL'\n";
const EVAL: &str = "prompt = 'Go.'\nruns = 5\nchecks = [{ reply = 'big' }]\n";

#[test]
fn two_models_of_a_real_run_are_compared() {
    let project = Project::new();
    project
        .write("evalctl.toml", SETTINGS)
        .write("a.eval.toml", EVAL);
    project
        .evalctl(&["run", "--harness", "bot:small", "--harness", "bot:big"])
        .expect_exit(1);

    project
        .evalctl(&["compare", "--arms", "bot:small", "bot:big", "--check"])
        .expect_exit(0)
        .expect_stdout("bot:big helped (pass rate from 0% with bot:small to 100%)")
        .expect_stdout("prefer bot:big to bot:small")
        .expect_stdout("chosen after the fact");

    let reversed = [
        "compare",
        "latest",
        "--arms",
        "bot:big",
        "bot:small",
        "--json",
    ];
    let comparison = &project.evalctl(&reversed).expect_exit(0).json()["comparisons"][0];
    assert_eq!(comparison["verdict"], "hurt");
    assert_eq!(comparison["after_the_fact"], true);
    project
        .evalctl(&[&reversed[..], &["--check"]].concat())
        .expect_exit(1);
}

#[test]
fn arms_that_cannot_be_compared_are_refused_with_the_names_to_use() {
    let project = Project::new();
    let compare = |args: &[&str]| {
        project
            .evalctl(&[&["compare"], args].concat())
            .expect_exit(2)
    };
    compare(&["--arms", "a", "b"]).expect_stderr("no results to compare");

    let run = |minute| Run::at(minute).eval("median", &[("control", "pp"), ("a", "ee")]);
    run(0).save(&project.root());
    let rehearsal = run(1)
        .with(|record| record.rehearsal = true)
        .save(&project.root());

    compare(&["--arms", "a", "b"])
        .expect_stderr("`b`")
        .expect_stderr("control, a");
    compare(&["--arms", "a", "a"]).expect_stderr("two different arms");
    compare(&["--arms", "control", "a", "--check"]).expect_stdout("Nothing to compare");
    compare(&[&rehearsal.run_id, "--arms", "control", "a"]).expect_stderr("is a rehearsal");
    compare(&["one", "two", "--arms", "control", "a"]).expect_stderr("cannot be used with");
}

#[test]
fn over_several_evals_the_comparison_of_all_decides() {
    let project = Project::new();
    let mut run = Run::at(0).eval("odd", &[("control", "pppppp"), ("a", "ffffff")]);
    for name in ["one", "two", "three", "four"] {
        run = run.eval(name, &[("control", "ffffff"), ("a", "pppppp")]);
    }
    run.save(&project.root());

    project
        .evalctl(&["compare", "--arms", "control", "a", "--check"])
        .expect_exit(0)
        .expect_stdout("a helped over all evals")
        .expect_stdout("a hurt: -100 points");
}
