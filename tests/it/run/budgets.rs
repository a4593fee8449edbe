use super::{attempts, blob, column, shell_project};
use crate::harness::provider::{Provider, Step, script};
use crate::support::Project;

const TOUCH: &str = "prompt = \"touch done\"\nchecks = [{ file = \"done\" }]\n";

#[test]
fn an_attempt_that_spends_its_own_budget_has_had_its_try() {
    let mut project = shell_project(
        "prompt = \"true\"\nchecks = [{ file = \"done\" }]\nenvironment.env.CALLS = \"50\"\nattempt_budget.tokens = 300",
    );
    let provider = Provider::start(script()).serve(&mut project);
    let record = project
        .evalctl(&["run", "--json", "--harness", "calling"])
        .expect_exit(1)
        .json();
    assert_eq!(
        (column(&record, "outcome"), column(&record, "stop")),
        (vec!["fail"], vec!["budget"])
    );
    assert_eq!(provider.requests().len(), 2);
}

#[test]
fn a_money_cap_on_a_model_with_no_price_is_refused() {
    let project = Project::example("skill");
    project
        .evalctl(&[
            "run",
            "--harness",
            "claude-code:unheard-of",
            "--budget-usd",
            "5",
        ])
        .expect_exit(2)
        .expect_stderr("[prices.\"unheard-of\"]");
}

#[test]
fn a_budget_of_attempts_holds_across_a_resume_until_it_is_raised() {
    let project = shell_project(TOUCH);
    let first = project
        .evalctl(&["run", "--json", "--runs", "4", "--budget-attempts", "2"])
        .expect_exit(2)
        .json();
    assert_eq!(
        column(&first, "outcome"),
        ["pass", "pass", "cancelled", "cancelled"]
    );
    assert_eq!(
        project
            .evalctl(&["run", "--json", "--resume", "latest"])
            .expect_exit(2)
            .json()["passed"],
        2
    );

    let last = project
        .evalctl(&[
            "run",
            "--json",
            "--resume",
            "latest",
            "--budget-attempts",
            "4",
        ])
        .expect_exit(0)
        .json();
    assert_eq!(
        (&last["passed"], &last["run_id"]),
        (&4.into(), &first["run_id"])
    );
}

#[test]
fn an_attempt_cut_by_the_runs_time_is_not_scored() {
    let project =
        shell_project("prompt = \"touch done; sleep 600\"\nchecks = [{ file = \"done\" }]");
    let record = project
        .evalctl(&["run", "--json", "--budget-time", "2s"])
        .expect_exit(2)
        .json();
    assert_eq!(
        (column(&record, "outcome"), column(&record, "cause")),
        (vec!["cancelled"], vec!["run-budget"])
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn a_dollar_cap_stops_a_real_agent_whose_model_never_stops_calling_tools() {
        let mut project = Project::example("skill");
        project.append(
            "evalctl.toml",
            "[prices.claude-sonnet-5]\ninput = 1000.0\noutput = 1000.0\ncache_read = 1000.0",
        );
        let provider = Provider::start(script().turn([Step::Forever("echo once more".into())]))
            .serve(&mut project);
        let args = [
            "run",
            "--json",
            "--harness",
            "claude-code",
            "--env",
            "control",
            "--runs",
            "2",
            "--jobs",
            "1",
            "--budget-usd",
            "0.5",
        ];
        let record = project.evalctl(&args).expect_exit(2).json();

        assert_eq!(
            (column(&record, "outcome"), column(&record, "cause")),
            (vec!["cancelled"; 2], vec!["run-budget"; 2])
        );
        // Each reply costs $0.16, so the fourth crosses the cap and no fifth request leaves.
        assert_eq!(provider.requests().len(), 4);
        assert_eq!(
            (&record["usage"]["usd"], &record["usage"]["output"]),
            (&0.64.into(), &80.into())
        );
        assert!(
            blob(&project, &record, &attempts(&record)[0]["transcript"]).contains("echo once more")
        );
    }
}
