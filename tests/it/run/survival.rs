//! The machine misbehaves.

use std::process::Command;

use serde_json::Value;

use super::{Running, attempts, column, docker, shell_project};
use crate::support::{Finished, repo_path};

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn the_engine_restarts_in_mid_run() {
    // An engine of its own, since other tests are using theirs.
    let state = std::env::temp_dir().join("evalctl-restarts");
    let engine = |verb: &str| {
        let output = Command::new(repo_path("scripts/engine"))
            .arg(verb)
            .env("EVALCTL_TEST_STATE", &state)
            .output();
        Finished::from(output.unwrap()).expect_exit(0);
    };
    let mut project = shell_project(
        "prompt = \"sleep 2; touch done\"\nruns = 6\nenvironment.image = \"debian:bookworm-slim\"\nchecks = [{ file = \"done\" }]",
    );
    project.set_variable(
        "DOCKER_HOST",
        &format!("unix://{}/engine/engine.sock", state.display()),
    );
    engine("up");

    let mut running = Running::start(
        &project,
        &["run", "--json", "-v", "--jobs", "2", "--sandbox", "docker"],
    );
    running.wait_for("attempt 3: agent");
    engine("down");
    engine("up");
    let finished = running.finish();
    let left = running.containers();
    engine("down");

    let record = finished.expect_exit(0).json();
    assert_eq!(column(&record, "outcome"), ["pass"; 6]);
    assert!(
        record["retried"]
            .as_array()
            .is_some_and(|tries| tries.len() <= 2),
        "{record:#}"
    );
    assert_eq!(left, [""; 0]);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_full_disk_stops_the_spending_and_loses_nothing_that_was_saved() {
    let project = shell_project(
        "prompt = \"head -c 300000 /dev/urandom > done\"\nruns = 8\nchecks = [{ file = \"done\" }]",
    );
    // The small disk exists only in a mount namespace, so all that needs it runs there.
    let script = r#"
        mkdir .evalctl && mount -t tmpfs -o size=1m tmpfs .evalctl || exit
        "$0" run --json --jobs 1 --sandbox docker > full.json; echo "$?"
        "$0" show latest --json > saved.json; echo "$?"
        mount -o remount,size=20m .evalctl
        "$0" run --json --resume latest > resumed.json; echo "$?""#;
    let mut unshare = project.program("unshare");
    unshare.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_evalctl"),
    ]);
    let finished = Finished::from(unshare.output().unwrap())
        .expect_exit(0)
        .expect_stderr("No space left");
    assert_eq!(finished.stdout, "2\n0\n0\n", "{}", finished.stderr);

    let [full, saved, resumed] = ["full", "saved", "resumed"]
        .map(|name| serde_json::from_str::<Value>(&project.read(&format!("{name}.json"))).unwrap());
    assert_eq!(
        (&full["passed"], &full["cancelled"]),
        (&4.into(), &4.into())
    );
    assert!(saved["passed"].as_u64() >= Some(3));
    assert_eq!(resumed["passed"], 8);
    assert_eq!(attempts(&resumed)[..3], attempts(&saved)[..3]);
}

mod with_engine {
    use super::*;

    #[test]
    fn two_runs_at_once_in_one_project_keep_apart() {
        let project = shell_project(
            "prompt = \"sleep 1; touch done\"\nruns = 3\nenvironment.files.a = \"a\"\nchecks = [{ file = \"done\" }]",
        );
        let mut runs =
            [(); 2].map(|()| Running::start(&project, &["run", "--json", "--sandbox", "docker"]));
        runs[0].wait_for("] pass");
        project.evalctl(&["clean"]).expect_exit(0);

        let records = runs
            .each_mut()
            .map(|run| run.finish().expect_exit(0).json());
        assert_ne!(records[0]["run_id"], records[1]["run_id"]);
        assert!(
            records
                .iter()
                .all(|record| record["passed"] == 3 && record["retried"].is_null())
        );
        assert!(runs.iter().all(|run| run.containers().is_empty()));
    }

    #[test]
    fn a_container_that_dies_is_an_error_that_names_the_phase() {
        let slow_service =
            "environment.services.db = { run = 'sleep 600', ready = 'false', timeout = '10m' }";
        for (phase, rest) in [("agent", ""), ("services", slow_service)] {
            let eval =
                format!("prompt = 'touch done; sleep 600'\nchecks = [{{ file = 'done' }}]\n{rest}");
            let project = shell_project(&eval);
            let mut running = Running::start(
                &project,
                &[
                    "run",
                    "--json",
                    "-v",
                    "--retries",
                    "0",
                    "--sandbox",
                    "docker",
                ],
            );
            running.wait_for(&format!("attempt 1: {phase}"));
            docker(&project, &["kill", &running.containers()[0]]);

            let record = running.finish().expect_exit(2).json();
            assert_eq!(
                (column(&record, "outcome"), column(&record, "cause")),
                (vec!["error"], vec!["sandbox"]),
                "{phase}"
            );
            assert!(column(&record, "reason")[0].contains(phase), "{record:#}");
            assert_eq!(running.containers(), [""; 0]);
        }
    }

    #[test]
    fn a_container_that_dies_before_its_server_replies_is_not_the_agents_failure() {
        let project = shell_project(
            r#"
prompt = """python -c '
import socket, time
caller = socket.create_server(("127.0.0.1", 8000)).accept()
open("/tmp/asked", "w")
time.sleep(600)' >/dev/null 2>&1 &"""
keep_servers = true
checks = [{ http = "http://localhost:8000/", timeout = "10m" }]
"#,
        );
        let mut running = Running::start(
            &project,
            &[
                "run",
                "--json",
                "-v",
                "--retries",
                "0",
                "--sandbox",
                "docker",
            ],
        );
        running.wait_for("attempt 1: checks");
        let container = &running.containers()[0];
        docker(
            &project,
            &[
                "exec",
                container,
                "timeout",
                "60",
                "sh",
                "-c",
                "until [ -e /tmp/asked ]; do sleep 0.1; done",
            ],
        );
        docker(&project, &["kill", container]);

        let record = running.finish().expect_exit(2).json();
        assert_eq!(
            (column(&record, "outcome"), column(&record, "cause")),
            (vec!["error"], vec!["sandbox"])
        );
    }
}
