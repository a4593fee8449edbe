//! Broken is not wrong.

use serde_json::Value;

use super::{attempts, column, shell_project};
use crate::harness::provider::{Fault, Provider, script};

const TOUCH: &str = "prompt = \"touch done\"\nchecks = [{ file = \"done\" }]\n";

#[track_caller]
fn run(eval: &str, args: &[&str], exit: i32) -> Value {
    shell_project(eval)
        .evalctl(&[&["run", "--json"], args].concat())
        .expect_exit(exit)
        .json()
}

#[track_caller]
fn run_against(provider: Provider, eval: &str, args: &[&str], exit: i32) -> (Value, Provider) {
    let mut project = shell_project(eval);
    let provider = provider.serve(&mut project);
    (
        project
            .evalctl(&[&["run", "--json", "--harness", "calling"], args].concat())
            .expect_exit(exit)
            .json(),
        provider,
    )
}

#[test]
fn a_timeout_in_an_early_turn_is_no_pass() {
    let eval = "turns = [\"touch done; sleep 600\", \"true\"]\nchecks = [{ file = \"done\" }]";
    assert_eq!(
        column(&run(eval, &["--timeout", "1s"], 1), "outcome"),
        ["fail"]
    );
}

#[test]
fn an_agent_that_exits_badly_is_graded_and_not_retried() {
    let record = run(
        "prompt = \"touch done; exit 3\"\nchecks = [{ file = \"done\" }]",
        &[],
        0,
    );
    assert_eq!(
        (column(&record, "outcome"), column(&record, "stop")),
        (vec!["pass"], vec!["failed"])
    );
    assert!(record["retried"].is_null());
}

#[test]
fn a_failed_turn_skips_the_later_ones() {
    let eval = r#"
        turns = [{ prompt = "touch one", checks = [{ file = "absent" }] }, { prompt = "touch two" }]
        checks = [{ file = "two" }]"#;
    let record = run(eval, &[], 1);
    let attempt = &attempts(&record)[0];
    assert_eq!(
        (
            &attempt["checks"][0]["outcome"],
            &attempt["checks"][1]["outcome"]
        ),
        (&"fail".into(), &"skipped".into())
    );
    assert_eq!(attempt["turns"].as_array().unwrap().len(), 1);
}

#[test]
fn a_broken_variant_costs_nothing_in_either_arm_and_spares_other_evals() {
    let project = shell_project(&format!(
        "{TOUCH}variants.broken.setup = [\"echo no such package; exit 7\"]"
    ));
    project.write("other.eval.toml", TOUCH);
    let record = project
        .evalctl(&["run", "--json"])
        .expect_exit(2)
        .expect_stdout("no such package")
        .json();
    assert_eq!(column(&record, "outcome"), ["pass", "error", "error"]);
    assert!(attempts(&record)[1]["started"].is_null());
}

#[test]
fn fail_fast_ignores_a_controls_failures() {
    let eval = r#"
        prompt = "[ $WORKS = 1 ] && touch done"
        runs = 2
        environment.env.WORKS = "0"
        variants.good.env.WORKS = "1"
        variants.poor.env.WORKS = "2"
        checks = [{ file = "done" }]"#;
    let record = run(eval, &["--fail-fast", "--jobs", "1"], 1);
    assert_eq!(
        column(&record, "outcome"),
        ["fail", "pass", "fail", "skipped", "skipped", "skipped"]
    );
}

#[test]
fn a_provider_that_only_fails_is_an_error_whatever_the_agent_claims() {
    let (record, _) = run_against(
        Provider::start(script().failing(Fault::Status(404))),
        TOUCH,
        &[],
        2,
    );
    assert_eq!(
        (column(&record, "outcome"), column(&record, "cause")),
        (vec!["error"], vec!["provider"])
    );
    assert!(column(&record, "reason")[0].contains("404"));
    assert_eq!(record["retried"].as_array().unwrap().len(), 1);
}

#[test]
fn a_retry_that_works_counts_and_the_broken_try_stays_on_record() {
    let (record, _) = run_against(
        Provider::start(script().failing_first(1, Fault::Status(404))),
        TOUCH,
        &[],
        0,
    );
    assert_eq!(
        (
            &record["passed"],
            &record["errors"],
            &record["retried"][0]["outcome"]
        ),
        (&1.into(), &0.into(), &"error".into())
    );
}

#[test]
fn a_rejected_key_stops_every_attempt_that_uses_it() {
    let provider = Provider::start(script().failing(Fault::Status(401)));
    let (record, provider) = run_against(provider, TOUCH, &["--runs", "5", "--jobs", "1"], 2);
    assert_eq!(column(&record, "cause"), ["key-rejected"; 5]);
    assert_eq!(provider.requests().len(), 1);
}

#[test]
fn an_agent_that_never_calls_its_model_is_an_error() {
    let eval = format!("{TOUCH}environment.env.CALLS = \"0\"");
    assert_eq!(
        column(
            &run_against(Provider::start(script()), &eval, &["--retries", "0"], 2).0,
            "cause"
        ),
        ["agent"]
    );
}

#[test]
fn a_rule_that_never_reached_the_model_is_an_error() {
    let rule = "rules = [\"Always finish the work that you begin, however long it takes.\"]";
    let eval =
        format!("{TOUCH}[variants.sent]\n{rule}\n[variants.lost]\n{rule}\nenv.DROP_RULES = \"1\"");
    let (record, _) = run_against(Provider::start(script()), &eval, &[], 2);
    assert_eq!(column(&record, "cause"), ["", "", "not-offered"]);
    assert_eq!(attempts(&record)[1]["exposure"][0]["offered"], "yes");
}

#[test]
fn a_secret_that_the_agent_holds_is_in_nothing_that_is_stored() {
    const SECRET: &str = "made-up \"secret\" 4f9a1c";
    let mut project = shell_project(
        r#"prompt = 'echo "$TOKEN" | tee leaked; echo "$TOKEN" >&2; exit 1'
        environment.secrets.TOKEN = { from_env = "MY_TOKEN" }
        checks = [{ run = "cat leaked; false" }]"#,
    );
    project.set_variable("MY_TOKEN", SECRET);
    let finished = project
        .evalctl(&[
            "run",
            "--json",
            "-vv",
            "--output-logs",
            "--consent",
            "MY_TOKEN=sandbox",
        ])
        .expect_exit(1);
    assert_eq!(
        attempts(&finished.json())[0]["changes"][0]["after"]["redacted"],
        true
    );
    assert!(!finished.all().contains("4f9a1c"));
    super::agents::assert_in_no_file(&project.root(), "4f9a1c");
}

mod with_engine {
    use super::*;

    #[test]
    fn after_a_timeout_the_checks_still_run_and_the_record_holds_both_facts() {
        let eval = r#"
        prompt = "touch done; trap '' TERM; (while :; do date +%N > moving; sleep 0.05; done) & sleep 600"
        checks = [{ file = "done" }, { run = "cp moving $HOME/then; sleep 0.3; cmp moving $HOME/then" }]"#;
        let record = run(eval, &["--timeout", "3s", "--sandbox", "docker"], 0);
        assert_eq!(
            (column(&record, "outcome"), column(&record, "stop")),
            (vec!["pass"], vec!["timeout"])
        );
    }

    #[test]
    fn setup_runs_once_is_no_change_and_a_variant_builds_on_it() {
        let eval = format!(
            r#"prompt = "cat stamp; rm -rf .git; touch done"
        runs = 2
        environment.setup = ["cat /proc/sys/kernel/random/uuid > stamp # {}"]
        variants.more.setup = ["cp stamp copy"]
        checks = [{{ changed = ["done"], only = true }}]"#,
            uuid::Uuid::new_v4()
        );
        for sandbox in ["local", "docker"] {
            let project = shell_project(&eval);
            let mut stamps = std::collections::HashSet::new();
            for _ in 0..2 {
                let record = project
                    .evalctl(&["run", "--json", "--sandbox", sandbox])
                    .expect_exit(0)
                    .json();
                assert_eq!(record["passed"], 4);
                stamps.extend(
                    attempts(&record)
                        .iter()
                        .map(|attempt| attempt["turns"][0]["reply"].to_string()),
                );
            }
            assert_eq!(stamps.len(), 1, "{sandbox}: {stamps:?}");
        }
    }
}
