//! The machine misbehaves.

use super::{Running, column, docker, shell_project};

#[test]
fn two_runs_at_once_in_one_project_keep_apart() {
    let project = shell_project(
        "prompt = \"sleep 1; touch done\"\nruns = 3\nenvironment.files.a = \"a\"\nchecks = [{ file = \"done\" }]",
    );
    let mut runs = [(); 2].map(|()| Running::start(&project, &["run", "--json", "--sandbox", "docker"]));
    runs[0].wait_for("] pass");
    project.evalctl(&["clean"]).expect_exit(0);

    let records = runs.each_mut().map(|run| run.finish().expect_exit(0).json());
    assert_ne!(records[0]["run_id"], records[1]["run_id"]);
    assert!(records.iter().all(|record| record["passed"] == 3 && record["retried"].is_null()));
    assert!(runs.iter().all(|run| run.containers().is_empty()));
}

#[test]
fn a_container_that_dies_is_an_error_that_names_the_phase() {
    let project = shell_project("prompt = \"touch done; sleep 600\"\nchecks = [{ file = \"done\" }]");
    let mut running = Running::start(&project, &["run", "--json", "-v", "--retries", "0", "--sandbox", "docker"]);
    running.wait_for("attempt 1: agent");
    docker(&project, &["kill", &running.containers()[0]]);

    let record = running.finish().expect_exit(2).json();
    assert_eq!(column(&record, "outcome"), ["error"]);
    assert!(column(&record, "reason")[0].contains("agent"), "{record:#}");
    assert_eq!(running.containers(), [""; 0]);
}
