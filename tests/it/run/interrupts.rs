//! Signals, kills and `--resume`.

use super::{Running, attempts, column, shell_project, wait_until};
use crate::harness::provider::{Provider, script};

const QUICK_THEN_SLOW: &str = r#"
cases = [{ name = "quick", prompt = "touch done" }, { name = "slow", prompt = "touch done; sleep 600" }, { name = "last", prompt = "true" }]
checks = [{ file = "done" }]
"#;

#[test]
fn what_a_killed_attempt_had_spent_counts_against_the_budget() {
    let mut project = shell_project(
        "prompt = \"sleep 600\"\nenvironment.env.CALLS = \"2\"\nchecks = [{ file = \"done\" }]",
    );
    let provider = Provider::start(script()).serve(&mut project);
    let mut running = Running::start(
        &project,
        &["run", "-v", "--harness", "calling", "--budget-usd", "1"],
    );
    running.wait_for("attempt 1: agent");
    let show = || {
        project
            .evalctl(&["show", "latest", "--json"])
            .expect_exit(0)
            .json()
    };
    let path = format!(
        ".evalctl/runs/{}/in-flight/1.json",
        show()["run_id"].as_str().unwrap()
    );
    let note = || std::fs::read_to_string(project.root().join(&path)).unwrap_or_default();
    wait_until("both calls are noted", || note().contains("0.32"));
    assert_eq!(
        attempts(&show()).len(),
        0,
        "an attempt in flight has no outcome yet"
    );
    project
        .evalctl(&["show", "latest"])
        .expect_exit(0)
        .expect_stdout("RUNNING task");
    running.signal("KILL");
    running.finish();

    let killed = show();
    assert_eq!(
        (column(&killed, "outcome"), &killed["usage"]["usd"]),
        (vec!["cancelled"], &0.32.into())
    );
    let resumed = project
        .evalctl(&["run", "--json", "--resume", "latest", "--budget-usd", "0.3"])
        .expect_exit(2)
        .json();
    assert_eq!(
        (column(&resumed, "cause"), &resumed["usage"]["usd"]),
        (vec!["run-budget"], &0.32.into())
    );
    assert_eq!(provider.requests().len(), 2);
}

#[test]
fn a_resume_redoes_errors_and_not_failures() {
    let project = shell_project("prompt = \"true\"\nchecks = [{ file = \"done\" }]");
    let marker = project.home().join("mended");
    let eval = format!(
        "prompt = \"touch done\"\nchecks = [{{ file = \"done\" }}]\nenvironment.setup = [\"test -e {}\"]",
        marker.display()
    );
    project.write("broken.eval.toml", eval);
    let first = project.evalctl(&["run", "--json"]).expect_exit(2).json();
    assert_eq!(column(&first, "outcome"), ["error", "fail"]);

    std::fs::write(marker, "").unwrap();
    let second = project
        .evalctl(&["run", "--json", "--resume", "latest"])
        .expect_exit(1)
        .json();
    assert_eq!(column(&second, "outcome"), ["pass", "fail"]);
    assert_eq!(attempts(&second)[1], attempts(&first)[1]);
}

#[test]
fn a_resume_refuses_to_mix_in_results_of_other_inputs() {
    let eval = "prompt = \"touch done\"\nruns = 2\nenvironment.workspace = \"app\"\nvariants.v.skills = [\"tidy\"]\nchecks = [{ file = \"done\" }]";
    let project = shell_project(eval);
    project.write("app/a.txt", "a").write(
        "tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n",
    );
    project
        .evalctl(&["run", "--budget-attempts", "1", "--note", "first"])
        .expect_exit(2);

    for (path, from, to, named) in [
        ("task.eval.toml", "touch done", "touch  done", "prompts"),
        ("app/a.txt", "a", "b", "workspace"),
        ("tidy/SKILL.md", "Tidy up", "Tidy more", "skills"),
        (
            "evalctl.toml",
            "command = \"sh\"",
            "command = \"sh -e\"",
            "harness shell",
        ),
    ] {
        let before = project.read(path);
        project.write(path, before.replace(from, to));
        project
            .evalctl(&["run", "--resume", "latest", "--budget-attempts", "9"])
            .expect_exit(2)
            .expect_stderr("cannot be resumed")
            .expect_stderr(named);
        project.write(path, before);
    }
    let resume_with =
        |more: &[&str]| project.evalctl(&[&["run", "--resume", "latest"], more].concat());
    for other in ["--runs=3", "--rehearse", "--note=second"] {
        resume_with(&[other])
            .expect_exit(2)
            .expect_stderr("keeps its evals");
    }
    // A budget may change, and any flag may be given again with the value that it had.
    resume_with(&["--budget-attempts", "9", "--note", "first"]).expect_exit(0);
}

#[test]
fn what_the_files_set_can_go_stale_and_bar_a_resume_and_what_a_flag_sets_cannot() {
    let eval = "prompt = \"touch done\"\nruns = 2\nchecks = [{ file = \"done\" }]";
    let project = shell_project(eval);
    project.evalctl(&["run", "--timeout", "1m"]).expect_exit(0);
    project.evalctl(&["history", "--check"]).expect_exit(0);

    let project = shell_project(eval);
    project
        .evalctl(&["run", "--budget-attempts", "1"])
        .expect_exit(2);
    project.evalctl(&["history", "--check"]).expect_exit(0);
    project.write("task.eval.toml", format!("timeout = \"1m\"\n{eval}"));
    project
        .evalctl(&["history", "--check"])
        .expect_exit(1)
        .expect_stdout("timeout");
    let resumed = project.evalctl(&["run", "--resume", "latest", "--budget-attempts", "9"]);
    resumed.expect_exit(2).expect_stderr("the timeout of");
}

#[test]
fn a_resume_refuses_another_endpoint() {
    let mut project =
        shell_project("prompt = \"touch done\"\nruns = 2\nchecks = [{ file = \"done\" }]");
    let settings = project.read("evalctl.toml");
    let _first = Provider::start(script()).serve(&mut project);
    project
        .evalctl(&["run", "--harness", "calling", "--budget-attempts", "1"])
        .expect_exit(2);

    project.write("evalctl.toml", settings);
    let second = Provider::start(script()).serve(&mut project);
    let resumed = project.evalctl(&["run", "--resume", "latest", "--budget-attempts", "9"]);
    resumed.expect_exit(2).expect_stderr("provider's address");
    assert!(second.requests().is_empty());
}

mod with_engine {
    use super::*;

    #[test]
    fn a_signal_keeps_what_is_done_and_leaves_nothing_in_docker() {
        for (signal, code) in [("INT", 130), ("TERM", 143)] {
            let project = shell_project(QUICK_THEN_SLOW);
            let mut running = Running::start(
                &project,
                &["run", "--json", "-v", "--jobs", "1", "--sandbox", "docker"],
            );
            running.wait_for("attempt 2: agent");
            assert_eq!(running.containers().len(), 1);
            running.signal(signal);

            let record = running.finish().expect_exit(code).json();
            assert_eq!(
                column(&record, "outcome"),
                ["pass", "cancelled", "cancelled"]
            );
            assert_eq!(
                (&record["state"], &record["exit_code"]),
                (&"interrupted".into(), &code.into())
            );
            assert_eq!(running.containers(), [""; 0]);
            let saved = project.read(&format!(
                ".evalctl/runs/{}/record.json",
                record["run_id"].as_str().unwrap()
            ));
            assert_eq!(
                serde_json::from_str::<serde_json::Value>(&saved).unwrap(),
                record
            );
        }
    }

    #[test]
    fn kills_at_random_moments_lose_no_finished_attempt_and_repeat_none() {
        const RUNS: usize = 12;
        const KILLS: usize = 4;
        let mut project = shell_project(&format!(
            "prompt = \"touch done\"\nruns = {RUNS}\nchecks = [{{ file = \"done\" }}]"
        ));
        let provider = Provider::start(script()).serve(&mut project);
        let mut random = fastrand::Rng::with_seed(7);
        let mut args = vec![
            "run",
            "--json",
            "--jobs",
            "2",
            "--harness",
            "calling",
            "--sandbox",
            "docker",
        ];
        let mut finished = Vec::new();
        let mut killed = Vec::new();

        for kill in 0..KILLS {
            let mut running = Running::start(&project, &args);
            running.wait_for("] pass");
            std::thread::sleep(std::time::Duration::from_millis(random.u64(0..250)));
            running.signal("KILL");
            running.finish();
            killed.push(running);

            let record = project
                .evalctl(&["show", "latest", "--json"])
                .expect_exit(0)
                .json();
            assert!(
                finished
                    .iter()
                    .all(|earlier| attempts(&record).contains(earlier)),
                "kill {kill} lost an attempt"
            );
            finished = attempts(&record).to_vec();
            if finished.len() + 4 >= RUNS {
                break;
            }
            args = vec!["run", "--json", "--resume", "latest"];
        }

        let record = project
            .evalctl(&["run", "--json", "--resume", "latest"])
            .expect_exit(0)
            .json();
        assert_eq!(record["passed"], RUNS);
        assert!(
            finished
                .iter()
                .all(|earlier| attempts(&record).contains(earlier))
        );
        assert!(
            provider.requests().len() <= RUNS + 2 * KILLS,
            "only attempts in flight may be paid for twice"
        );
        assert!(killed.iter().all(|run| run.containers().is_empty()));
    }
}
