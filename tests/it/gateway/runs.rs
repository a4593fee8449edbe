//! What a provider's faults do to a whole run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{KEY, OPENING, OUTPUT, is_probe, model_reply};
use super::server::{Server, events, fed, reply};
use crate::run::{attempts, column, shell_project};
use crate::support::Project;

const TOUCH: &str = "prompt = 'touch done'\nchecks = [{ file = 'done' }]\n";

fn project(provider: &Server, eval: &str) -> Project {
    let mut project = shell_project(eval);
    let endpoint = format!(
        "[providers.anthropic]\nbase_url = '{}'\n",
        provider.origin()
    );
    project.append("evalctl.toml", &endpoint);
    project.set_variable("ANTHROPIC_API_KEY", KEY);
    project
}

#[track_caller]
fn run(project: &Project, args: &[&str], exit: i32) -> Value {
    let run = ["run", "--json", "--harness", "calling", "--jobs", "1"];
    project
        .evalctl(&[&run, args].concat())
        .expect_exit(exit)
        .json()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_longer_than_the_timeout_costs_no_try() {
    let provider = Server::http(|_, before| match before {
        0 => reply(529, &[("retry-after", "6")], "Overloaded"),
        _ => model_reply(),
    })
    .await;
    let record = run(&project(&provider, TOUCH), &["--timeout", "5s"], 0);
    assert_eq!(column(&record, "stop"), ["finished"]);
    assert_eq!(record["retried"], Value::Null);
    assert!(attempts(&record)[0]["waiting_seconds"].as_f64() > Some(5.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_outage_starts_no_further_attempt_and_leaves_a_run_to_resume() {
    let is_down = Arc::new(AtomicBool::new(true));
    let provider = Server::http({
        let is_down = is_down.clone();
        move |_, before| {
            if before > 0 && is_down.load(Ordering::Relaxed) {
                return reply(503, &[("retry-after", "3600")], "maintenance");
            }
            model_reply()
        }
    })
    .await;
    let project = project(&provider, TOUCH);

    let record = run(&project, &["--runs", "4"], 2);
    assert_eq!(
        column(&record, "outcome"),
        ["pass", "error", "cancelled", "cancelled"]
    );
    assert!(column(&record, "reason")[3].ends_with("maintenance; once it is back, use --resume"));
    assert_eq!(provider.seen().len(), 2);

    is_down.store(false, Ordering::Relaxed);
    let resumed = project.evalctl(&["run", "--json", "--resume", "latest"]);
    assert_eq!(
        column(&resumed.expect_exit(0).json(), "outcome"),
        ["pass"; 4]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_is_the_agents_only_while_its_model_is_at_work() {
    for (repeated, exit, outcome) in [
        (OUTPUT, 1, "fail"),
        ("data: {\"type\":\"ping\"}\n\n", 2, "error"),
        (": keep-alive\n\n", 2, "error"),
    ] {
        let provider = Server::http(move |_, before| {
            if before == 0 {
                return model_reply();
            }
            let (feed, reply) = fed();
            tokio::spawn(async move {
                let mut chunk = [OPENING, OUTPUT].concat();
                while feed.send(Ok(chunk.into())).is_ok() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    chunk = repeated.to_owned();
                }
            });
            reply
        })
        .await;
        let eval = "prompt = 'true'\nchecks = [{ file = 'done' }]\nenvironment.env.CALLS = '2'";
        let project = project(&provider, eval);
        let record = run(&project, &["--timeout", "3s", "--retries", "0"], exit);
        assert_eq!(column(&record, "outcome"), [outcome], "{repeated}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_judge_that_cannot_be_used_is_found_before_any_agent_starts() {
    for (status, message) in [
        (400, "Your credit balance is too low."),
        (401, "invalid x-api-key"),
        (404, "model: claude-sonet-5"),
    ] {
        let body = json!({ "error": { "message": message } }).to_string();
        let provider = Server::http(move |_, _| reply(status, &[], body.clone())).await;
        let project = project(&provider, "prompt = 'true'\nchecks = [{ judge = 'Good?' }]");
        project.write("unjudged.eval.toml", TOUCH);

        let args = [
            "run",
            "--json",
            "--runs",
            "2",
            "--judge",
            "anthropic/claude-sonet-5",
        ];
        let record = project.evalctl(&args).expect_exit(2).json();
        let mut judged = attempts(&record).iter().filter(|it| it["eval"] == "task");
        assert!(
            judged
                .all(|it| it["started"].is_null()
                    && it["reason"].as_str().unwrap().ends_with(message)),
            "{record:#}"
        );
        assert_eq!(
            (&record["passed"], &record["errors"]),
            (&json!(2), &json!(2))
        );
        assert_eq!(provider.seen().len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_judge_that_runs_out_of_credit_stops_the_agents_and_its_probe_is_paid_for() {
    let provider = Server::http(|request, _| {
        if is_probe(request) {
            return model_reply();
        }
        events(&[json!({ "type": "error", "error": { "type": "billing_error" } })])
    })
    .await;
    let project = project(
        &provider,
        "prompt = 'true'\nruns = 3\nchecks = [{ judge = 'Good?' }]",
    );
    let args = [
        "run",
        "--json",
        "--jobs",
        "1",
        "--judge",
        "anthropic/test-model",
    ];
    let record = project.evalctl(&args).expect_exit(2).json();
    let started = attempts(&record)
        .iter()
        .filter(|it| it["started"].is_string());
    assert_eq!(
        (started.count(), &record["usage"]["usd"]),
        (1, &json!(0.16))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_with_no_usage_stops_at_its_budget_and_a_resume_remembers_that() {
    let provider = Server::http(|_, _| reply(200, &[], r#"{"content":[{"text":"Done."}]}"#)).await;
    let project = project(&provider, TOUCH);
    let record = run(&project, &["--runs", "3", "--budget-usd", "0.01"], 2);
    assert_eq!(
        column(&record, "outcome"),
        ["pass", "cancelled", "cancelled"]
    );
    assert_eq!(attempts(&record)[0]["usage"], Value::Null);

    project
        .evalctl(&["run", "--resume", "latest"])
        .expect_exit(2);
    assert_eq!(provider.seen().len(), 1);
}

#[test]
fn validate_refuses_the_judges_that_run_refuses_and_names_the_line() {
    for (config, check, place) in [
        ("[judge]\nmodel = 'nowhere/m'", "", "evalctl.toml:2"),
        ("[judge]\nmodel = 'cursor/m'", "", "evalctl.toml:2"),
        ("", ", model = 'nowhere/m'", "task.eval.toml:3"),
    ] {
        let project = Project::new();
        let eval =
            format!("prompt = 'p'\nharness = 'codex'\nchecks = [{{ judge = 'Good?'{check} }}]");
        project
            .write("evalctl.toml", config)
            .write("task.eval.toml", eval);
        for command in [&["validate"][..], &["run", "--dry-run"]] {
            project.evalctl(command).expect_exit(2).expect_stderr(place);
        }
    }
}

#[test]
fn a_budget_in_dollars_takes_an_alias_and_a_price_for_the_hour_cache() {
    let project = Project::new();
    let price = "[prices.own]\ninput = 1\noutput = 1\ncache_write_1h = 3";
    project
        .write("evalctl.toml", price)
        .write("task.eval.toml", TOUCH);
    for harness in [
        "claude-code:sonnet",
        "claude-code:claude-sonnet-5-6",
        "claude-code:own",
    ] {
        let args = [
            "run",
            "--dry-run",
            "--budget-usd",
            "1",
            "--harness",
            harness,
        ];
        project.evalctl(&args).expect_exit(0);
    }
}
