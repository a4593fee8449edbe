//! How much of a run `.history/` keeps.

use serde_json::Value;

use crate::support::Project;

/// Its first attempt passes, and its second fails.
fn with_run() -> Project {
    let project = Project::new();
    project
        .write("evalctl.toml", "sandbox = 'local'\nharness = 'sh'\njobs = 1\n[harnesses.sh]\ncommand = 'sh'")
        .write(
            "a.eval.toml",
            "checks = [{ reply = 'good' }]\ncases = [{ prompt = 'echo good' }, { prompt = 'echo bad' }]",
        );
    project.evalctl(&["run"]).expect_exit(1);
    project
}

/// A project with nothing but the other's `.history`.
fn clone_of(project: &Project) -> Project {
    let clone = Project::new();
    clone.copy_in(&project.root(), "");
    clone
}

fn figures(project: &Project) -> Value {
    let mut record = project.evalctl(&["show", "--json"]).json();
    record.as_object_mut().unwrap().shift_remove("thinned_to");
    record
}

#[test]
fn a_thinned_record_keeps_every_figure_and_says_what_it_lacks() {
    let project = with_run();
    project
        .evalctl(&["record", "--keep", "failures"])
        .expect_stdout("the evidence of failures in 1 file");
    let clone = clone_of(&project);
    clone
        .evalctl(&["show", "latest", "1"])
        .expect_stdout("was thinned");
    clone
        .evalctl(&["show", "latest", "2"])
        .expect_stdout("echo bad");

    clone
        .evalctl(&["record", "--keep", "results", "--until", "30d"])
        .expect_stdout("No recorded run");
    clone
        .evalctl(&["record", "--keep", "results", "--until", "2999-01-01"])
        .expect_stdout("Thinned 1 recorded run");
    clone
        .evalctl(&["show", "latest", "2"])
        .expect_stdout("was thinned");
    clone.evalctl(&["show"]).expect_stdout("lacks transcripts");
    assert_eq!(figures(&clone), figures(&project));
    clone
        .evalctl(&["rescore", "latest"])
        .expect_exit(2)
        .expect_stderr("was thinned");
    clone
        .evalctl(&["record", "--keep", "all"])
        .expect_stdout("It lacks transcripts");
    clone
        .evalctl(&["studio", "build", "--out", "site"])
        .expect_exit(0)
        .expect_stdout("for 1 run");
    clone
        .evalctl(&["studio", "build", "--out", "site", "--until", "1d"])
        .expect_stdout("for 0 runs");

    // The machine that made the run can make its copy whole again.
    project.evalctl(&["record", "--keep", "all"]).expect_exit(0);
    clone_of(&project)
        .evalctl(&["show", "latest", "1"])
        .expect_stdout("echo good");
}

#[test]
fn a_run_that_was_resumed_after_it_was_recorded_says_so() {
    let project = with_run();
    project
        .evalctl(&["run", "--budget-attempts", "1"])
        .expect_exit(2);
    project.evalctl(&["record"]).expect_exit(0);

    project
        .evalctl(&["run", "--resume", "latest", "--budget-attempts", "5"])
        .expect_stderr("copy in .history/ is older");
    project
        .evalctl(&["show"])
        .expect_stderr("copy in .history/ is older");
    project
        .evalctl(&["history", "--runs"])
        .expect_stdout("the recorded copy is older");

    project.evalctl(&["record"]).expect_exit(0);
    assert_eq!(project.evalctl(&["show"]).stderr, "");
}
