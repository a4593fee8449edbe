//! A harness runs as it is named: with that provider, model, effort and web search.

use serde_json::{Value, json};

use super::Ran;
use super::provider::{Fault, KEY, Provider, SeenRequest, Step, script};
use crate::support::Project;

const SEARCHER: &str = "sandbox = 'local'\n[harnesses.mine]\ncommand = 'true'";

fn harnesses_run(eval: &str, args: &[&str]) -> Vec<String> {
    let project = Project::new();
    project.write("evalctl.toml", SEARCHER).write(
        "a.eval.toml",
        format!("prompt = 'Go'\nchecks = [{{ run = 'true' }}]\n{eval}"),
    );
    let record = project
        .evalctl(&[&["run", "--json"], args].concat())
        .expect_exit(0)
        .json();
    let attempts = record["attempts"].as_array().unwrap();
    let describe = |attempt: &Value| {
        let searches = attempt["traffic"]["web_search"] == true;
        format!("{} {searches}", attempt["harness"].as_str().unwrap())
    };
    let mut described: Vec<_> = attempts.iter().map(describe).collect();
    described.sort();
    described
}

#[test]
fn one_model_runs_with_and_without_web_search() {
    let both = ["mine:m false", "mine:m+web_search true"];
    let listed = "harness = ['mine:m', { agent = 'mine', model = 'm', web_search = true }]";
    assert_eq!(harnesses_run(listed, &[]), both);
    assert_eq!(
        harnesses_run(listed, &["--harness", both[1].trim_end_matches(" true")]),
        both[1..]
    );
    for variant in [
        "harness = 'mine:m'\nvariants.on.harness.web_search = true",
        "harness = 'mine:m+web_search'\nvariants.off.harness.web_search = false",
    ] {
        assert_eq!(harnesses_run(variant, &[]), both, "{variant}");
    }
}

#[test]
fn the_hint_for_a_missing_harness_fits_the_file() {
    let hint = |path: &str, text: &str| {
        let project = Project::new();
        project
            .write(
                "one/SKILL.md",
                "---\nname: one\ndescription: Use when writing notes.\n---\nBe brief.",
            )
            .write(path, text);
        project
            .evalctl(&["run", "--dry-run", path])
            .expect_exit(2)
            .stderr
    };
    let imported = hint(
        "one/evals/evals.json",
        r#"[{ "query": "Write a note", "should_trigger": true }]"#,
    );
    assert!(
        imported.contains("evalctl.toml") && !imported.contains("in this file"),
        "{imported}"
    );
    let own = hint("a.eval.yaml", "prompt: Go\nchecks: [{run: 'true'}]");
    assert!(own.contains("set `harness` in this file"), "{own}");
}

/// The calls to a model that one attempt of `harness` makes.
fn calls_of(harness: &str) -> Vec<SeenRequest> {
    let mut project = Project::new();
    let provider = Provider::start(script().turn([Step::shell("touch made")])).serve(&mut project);
    project.write(
        "a.eval.toml",
        "prompt = 'Make it.'\nchecks = [{ file = 'made' }]",
    );
    Ran::of(&project, &["--harness", harness]).expect("pass");
    let mut requests = provider.requests();
    requests.retain(|request| request.method == "POST");
    requests
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_model_that_the_agent_does_not_know_gets_its_effort_and_room_to_answer() {
    for (harness, pointer, expected) in [
        (
            "opencode:claude-opus-9@high",
            "/output_config/effort",
            json!("high"),
        ),
        ("opencode:gpt-9@low", "/reasoning/effort", json!("low")),
        (
            "opencode:openrouter/any/model@high",
            "/reasoning/effort",
            json!("high"),
        ),
        ("goose:claude-opus-9", "/max_tokens", json!(32_000)),
        (
            "goose:openrouter/any/model@high",
            "/reasoning/effort",
            json!("high"),
        ),
        (
            "goose:vercel/any/model@low",
            "/reasoning_effort",
            json!("low"),
        ),
        ("grok-build:grok-9@high", "/reasoning/effort", json!("high")),
        ("pi:gpt-5.5@max", "/reasoning/effort", json!("max")),
    ] {
        let last = calls_of(harness).pop().unwrap();
        assert_eq!(last.body.pointer(pointer), Some(&expected), "{harness}");
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn gemini_cli_calls_neither_a_successor_nor_a_fallback() {
    let calls = calls_of("gemini-cli:gemini-3-pro-preview");
    assert!(
        calls
            .iter()
            .all(|call| call.target.contains("/gemini-3-pro-preview:"))
    );

    let mut project = Project::new();
    let provider = Provider::start(script().failing(Fault::Status(404))).serve(&mut project);
    project.write("a.eval.toml", "prompt = 'Go'\nchecks = [{ file = 'made' }]");
    Ran::of(&project, &["--harness", "gemini-cli:gemini-3.5-flash-lite"]).expect("error");
    let calls = provider.requests();
    assert!(
        calls
            .iter()
            .all(|call| call.target.contains("/gemini-3.5-flash-lite:"))
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn a_provider_of_many_formats_is_spoken_to_in_the_agents_own() {
        for (harness, path) in [
            ("claude-code:openrouter/maker/model", "/api/v1/messages"),
            ("claude-code:vercel/maker/model", "/v1/messages"),
            ("codex:openrouter/maker/model", "/api/v1/responses"),
        ] {
            let last = calls_of(harness).pop().unwrap();
            assert!(last.target.starts_with(path), "{harness}: {}", last.target);
            assert_eq!(last.body["model"], "maker/model");
            assert_eq!(last.headers["authorization"], format!("Bearer {KEY}"));
        }
    }

    #[test]
    fn claude_code_hands_the_work_to_no_other_model() {
        let last = calls_of("claude-code:claude-opus-4-1").pop().unwrap();
        assert_eq!(last.body["model"], "claude-opus-4-1");

        let mut project = Project::new();
        let provider = Provider::start(script().turn([Step::Refuse])).serve(&mut project);
        project.write("a.eval.toml", "prompt = 'Go'\nchecks = [{ file = 'made' }]");
        Ran::of(&project, &["--harness", "claude-code:claude-opus-5-5"]).expect("fail");
        let calls = provider.requests();
        let mut models = calls.iter().filter_map(|call| call.body["model"].as_str());
        assert!(models.all(|model| model == "claude-opus-5-5"));
    }

    #[test]
    fn a_rehearsal_loads_a_skill_only_where_the_case_allows_it() {
        let project = Project::new();
        let queries = r#"[{ "query": "Write a note", "should_trigger": true }, { "query": "Add 2 and 2", "should_trigger": false }]"#;
        let eval = "prompt = 'Go'\nenvironment.skills = ['one', 'two']\nchecks = [{ skill = 'one' }, { skill = 'two', not = true }]";
        project
            .write("one/SKILL.md", "---\nname: one\ndescription: Use when writing notes.\n---\nEnd each note with a lighthouse.")
            .write("two/SKILL.md", "---\nname: two\ndescription: Use when writing letters.\n---\nBegin each letter with fair winds.")
            .write("one/evals/evals.json", queries)
            .write("a.eval.toml", eval);

        for (path, harness) in [
            ("one/evals/evals.json", "claude-code"),
            ("a.eval.toml", "codex"),
        ] {
            let args = [
                "run",
                path,
                "--rehearse",
                "--runs",
                "1",
                "--json",
                "--harness",
                harness,
            ];
            let record = project.evalctl(&args).expect_exit(0).json();
            let attempts = record["attempts"].as_array().unwrap();
            assert!(
                attempts.iter().all(|attempt| attempt["outcome"] == "pass"),
                "{record}"
            );
        }
    }
}
