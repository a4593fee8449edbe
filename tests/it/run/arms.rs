//! Variants that change the model or the prompt, several baselines, and suites.

use serde_json::{Value, json};

use super::{attempts, column};
use crate::harness::provider::{Provider, Step, script};
use crate::support::Project;

/// An agent that does well with a big model, with high effort, or when it is told to take care.
fn bot_project(eval: &str) -> Project {
    let project = Project::new();
    let settings = r#"
sandbox = "local"
harness = "bot:small"
[harnesses.bot]
command = 'if grep -q carefully || [ "$EVALCTL_MODEL" = big ] || [ "$EVALCTL_EFFORT" = high ]; then echo EXPERT; fi'
"#;
    let checks = "checks = [{ reply = { contains = \"EXPERT\" } }]";
    project
        .write("evalctl.toml", settings)
        .write("task.eval.toml", format!("{checks}\n{eval}"));
    project
}

/// Each comparison as its variant, baseline and verdict.
fn verdicts(comparisons: &Value) -> Vec<[&str; 3]> {
    let comparisons = comparisons.as_array().unwrap().iter();
    comparisons
        .map(|found| ["variant", "baseline", "verdict"].map(|field| found[field].as_str().unwrap()))
        .collect()
}

#[test]
fn a_model_an_effort_and_a_prompt_are_each_compared_with_their_baselines() {
    let project = bot_project(
        r#"prompt = "Write a note."
        runs = 8
        variants.big.harness = "bot:big"
        variants.eager.effort = "high"
        variants.careful = { prompt = "{prompt} Work carefully.", baselines = ["control", "big"] }"#,
    );
    let finished = project.evalctl(&["run", "--json"]).expect_exit(0);
    let record = finished.json();

    assert_eq!(
        column(&record, "harness")[..4],
        ["bot:small", "bot:big", "bot:small@high", "bot:small"]
    );
    let expected = [
        ["big", "control", "helped"],
        ["eager", "control", "helped"],
        ["careful", "control", "helped"],
        ["careful", "big", "cant-tell"],
    ];
    assert_eq!(verdicts(&record["comparisons"]), expected);
    assert!(
        !finished.stderr.contains("same as the control"),
        "{}",
        finished.stderr
    );
}

#[test]
fn an_edit_of_a_variants_prompt_or_model_makes_its_results_stale() {
    let eval = "prompt = \"Write.\"\nvariants.v = { prompt = \"{prompt} Work carefully.\", harness = \"bot:big\" }";
    let project = bot_project(eval);
    project.evalctl(&["run"]).expect_exit(0);
    project.evalctl(&["history", "--check"]).expect_exit(0);

    project.write(
        "task.eval.toml",
        project.read("task.eval.toml").replace("Work", "Go"),
    );
    project
        .evalctl(&["history", "--check"])
        .expect_exit(1)
        .expect_stdout("prompt");

    project.evalctl(&["run"]).expect_exit(0);
    project.write(
        "task.eval.toml",
        project.read("task.eval.toml").replace("big", "bigger"),
    );
    project
        .evalctl(&["history", "--check"])
        .expect_exit(1)
        .expect_stdout("the harness that it runs on");
}

#[test]
fn verify_runs_no_agent_in_a_variant_that_names_one() {
    let project = bot_project(
        "prompt = \"Write.\"\nsolution.reply = \"EXPERT\"\nvariants.dear.harness = \"codex\"",
    );
    project
        .evalctl(&["verify", "--env", "dear"])
        .expect_exit(0)
        .expect_stdout("passes 3 of 3");
}

#[test]
fn a_gate_can_ask_that_a_variant_be_no_worse() {
    let project = bot_project(
        "prompt = \"Write carefully.\"\ngate.max_loss = 0.3\nvariants.cheap.harness = \"bot:tiny\"",
    );
    let unproven = project
        .evalctl(&["run", "--json", "--runs", "2"])
        .expect_exit(1)
        .json();
    assert_eq!(unproven["reasons"][0]["kind"], "max-loss");

    let proven = project
        .evalctl(&["run", "--json", "--until-clear"])
        .expect_exit(0)
        .json();
    assert!(proven["comparisons"][0]["no_worse"].as_f64().unwrap() <= 0.3);
}

#[test]
fn a_suite_of_small_evals_settles_together() {
    let project = bot_project("prompt = \"Write.\"\nvariants.big.harness = \"bot:big\"");
    let eval = project.read("task.eval.toml");
    for number in 1..12 {
        project.write(&format!("task{number}.eval.toml"), &eval);
    }
    // The variant never passes this one, which would fail the run if each eval had a verdict of its
    // own.
    project.write("hard.eval.toml", eval.replace("EXPERT", "GENIUS"));

    let record = project
        .evalctl(&["run", "--json", "--suite", "--until-clear"])
        .expect_exit(0)
        .json();
    assert_eq!(verdicts(&record["overall"]), [["big", "control", "helped"]]);
    assert!(
        attempts(&record).len() <= 3 * 26,
        "{} attempts",
        attempts(&record).len()
    );
    assert!(
        column(&record, "outcome")
            .iter()
            .all(|outcome| ["pass", "fail"].contains(outcome))
    );
    assert!(record["overall"][0]["across_tasks"]["interval"].is_array());
    project.evalctl(&["run", "--runs", "1"]).expect_exit(1);
}

#[test]
fn until_clear_runs_later_rounds_to_keep_every_job_busy() {
    let project = super::shell_project("");
    let started = project.home().join("started");
    std::fs::create_dir(&started).unwrap();
    // No attempt ends until six have started, which one round of two cannot do.
    let wait = format!(
        "touch {0}/$$; until [ $(ls {0} | wc -l) -ge 6 ]; do sleep 0.1; done",
        started.display()
    );
    let eval = format!(
        "prompt = '{wait}; [ -n \"$GOOD\" ] && touch done'\ntimeout = '1m'\nvariants.good.env.GOOD = '1'\nchecks = [{{ file = 'done' }}]"
    );
    project.write("task.eval.toml", eval);

    let record = project
        .evalctl(&["run", "--json", "--until-clear", "--jobs", "6"])
        .expect_exit(0)
        .json();
    assert!(!column(&record, "stop").contains(&"timeout"));
    assert_eq!(record["comparisons"][0]["verdict"], "helped");
}

mod with_engine {
    use super::*;

    #[test]
    fn the_example_of_models_and_prompts_is_rehearsed_by_real_agents() {
        let project = Project::example("models-and-prompts");
        let record = project
            .evalctl(&["run", "--json", "--rehearse", "--runs", "1"])
            .expect_exit(0)
            .json();

        let [dear, cheap] = [
            "claude-code:claude-sonnet-5",
            "claude-code:claude-haiku-4-5",
        ];
        assert_eq!(column(&record, "harness"), [dear, cheap, dear, cheap]);
        assert!(
            attempts(&record)
                .iter()
                .all(|attempt| attempt["score"] == 1.0)
        );
        assert_eq!(record["comparisons"].as_array().unwrap().len(), 4);
    }

    #[test]
    fn each_arms_model_and_prompt_reach_the_provider_whatever_its_agent() {
        let mut project = Project::example("models-and-prompts");
        project.append(
            "evals/release-note.eval.toml",
            "[variants.rival]\nharness = \"codex:gpt-6.3-astra\"",
        );
        let write = |text: &str| vec![Step::shell(format!("printf '{text}' > NOTE.md"))];
        let step = Step::If {
            request_has: "under a heading of its own".into(),
            then: write("# Breaking\\nUse --format csv instead."),
            otherwise: write("Use --format csv."),
        };
        let _provider = Provider::start(script().turn([step])).serve(&mut project);

        let record = project.evalctl(&["run", "--json", "--runs", "1"]).json();
        let of_each = |field: &str| {
            Value::from_iter(
                attempts(&record)
                    .iter()
                    .map(|attempt| attempt[field].clone()),
            )
        };
        assert_eq!(of_each("score"), json!([0.4, 0.4, 1.0, 1.0, 0.4]));
        let [dear, cheap] = [["claude-sonnet-5"], ["claude-haiku-4-5"]];
        assert_eq!(
            of_each("served_models"),
            json!([dear, cheap, dear, cheap, ["gpt-6.3-astra"]])
        );
    }
}
