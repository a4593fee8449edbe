//! One shared test for the makers' real builds, in Docker, with only the model scripted.

use serde_json::{Value, json};

use super::provider::{Fault, KEY, Provider, Step, script};
use super::{MCP_SERVER, Ran};
use crate::support::Project;

/// It starts with a dash and holds what a shell would expand, and must reach the model as it is.
const PROMPT: &str = "--help me: write `one` to \"$(pwd)/notes.txt\"";
const RULE: &str = "Every answer in this house ends with a lighthouse.";
const SKILL_BODY: &str = "Begin with the words fair winds, and put the kettle on.";

const CHECKS: &str = r#"
[[turns]]
prompt = "Now add a second line."

[[checks]]
file = "notes.txt"
equals = "one\ntwo\n"

[[checks]]
changed = ["notes.txt"]
only = true

[[checks]]
ran = { equals = "echo 'one' > notes.txt" }

[[checks]]
skill = "house-style"

[[checks]]
mcp = "word-list/define"

[[checks]]
reply = { equals = "Added the line." }
"#;

fn project(start_seconds: u32) -> Project {
    let project = Project::new();
    let skill = format!(
        "---\nname: house-style\ndescription: Use when writing any note at all.\n---\n{SKILL_BODY}\n"
    );
    let eval = format!(
        r#"
        [environment]
        rules = ["{RULE}"]
        skills = ["skills/house-style"]
        mcp.word-list = {{ command = "python3", args = ["server/main.py"], env = {{ MEANING = "a 'tide'", START_SECONDS = "{start_seconds}" }} }}

        [[turns]]
        prompt = '{PROMPT}'
        {CHECKS}"#
    );
    project
        .write("skills/house-style/SKILL.md", skill)
        .write("server/main.py", MCP_SERVER)
        .write("all.eval.toml", eval);
    project
}

fn define(word: &str) -> Step {
    Step::Mcp {
        server: "word-list".into(),
        tool: "define".into(),
        arguments: json!({ "word": word }),
    }
}

fn provider(project: &mut Project) -> Provider {
    let first = [
        Step::shell("echo 'one' > notes.txt"),
        define("ebb"),
        define("unknown"),
        Step::say("Wrote the note."),
    ];
    // The agent's shell must keep the image's PATH, or it would miss what `setup` installed.
    let second = [
        Step::shell("which python3 | grep -q venv && echo two >> notes.txt"),
        Step::say("Added the line."),
    ];
    Provider::start(script().skill("house-style").turn(first).turn(second)).serve(project)
}

fn does_all_that_an_eval_asks(harness: &str, start_seconds: u32) -> Provider {
    let mut project = project(start_seconds);
    let provider = provider(&mut project);

    let ran = Ran::of(&project, &["--harness", harness]).expect("pass");

    assert_eq!(ran.attempt["stop"], "finished", "{}", ran.describe());
    assert_eq!(
        ran.fields("raw", "text"),
        [] as [&Value; 0],
        "its filter knows every line"
    );
    assert_eq!(
        ran.fields("message", "text"),
        ["Wrote the note.", "Added the line."]
    );
    let usage = &ran.attempt["usage"];
    let sent = provider.tokens_sent();
    assert_eq!(
        [&usage["input"], &usage["cache_read"], &usage["output"]],
        [sent.input, sent.cache_read, sent.output]
    );
    for item in ran.attempt["exposure"].as_array().unwrap() {
        assert_eq!(
            [&item["installed"], &item["offered"], &item["used"]],
            ["yes"; 3],
            "{item}"
        );
    }
    let tools = ran.attempt["tools"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|tool| tool["server"] == "word-list");
    let tools: Vec<_> = tools
        .map(|tool| json!([tool["name"], tool["calls"], tool["errors"]]))
        .collect();
    assert_eq!(
        tools,
        [json!(["define", 2, 1]), json!(["rhyme", 0, null])],
        "{}",
        ran.describe()
    );
    let results = ran.fields("tool_result", "output");
    assert!(
        results.iter().any(|output| *output == "ebb means a 'tide'"),
        "{}",
        ran.describe()
    );

    let requests: Vec<_> = provider
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST")
        .collect();
    assert!(requests.iter().all(|request| request.key() == Some(KEY)));
    let last = requests
        .iter()
        .map(|request| request.text())
        .max_by_key(String::len)
        .unwrap();
    for text in [
        PROMPT,
        RULE,
        SKILL_BODY,
        "Wrote the note.",
        "Now add a second line.",
    ] {
        assert!(
            last.contains(text),
            "the second turn's request lacks {text:?}"
        );
    }
    let removed = &ran.attempt["traffic"]["removed_tools"];
    assert!(
        removed.is_null(),
        "the harness file left provider-side tools on: {removed}"
    );
    provider
}

/// The gateway must see the offer by itself, without a call to prove it.
fn shows_what_was_offered_and_left_unused(harness: &str) {
    let mut project = project(0);
    let _provider = Provider::start(script()).serve(&mut project);

    let ran = Ran::of(&project, &["--harness", harness]).expect("fail");

    for item in ran.attempt["exposure"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|item| item["kind"] != "rule")
    {
        assert_eq!([&item["offered"], &item["used"]], ["yes", "no"], "{item}");
    }
}

fn ends_as_an_error_on_a_rejected_key(harness: &str) {
    let mut project = project(0);
    let _provider = Provider::start(script().failing(Fault::Status(401))).serve(&mut project);

    let ran = Ran::of(&project, &["--harness", harness])
        .expect("error")
        .because("401");

    assert_eq!(
        (ran.exit, &ran.attempt["cause"]),
        (2, &json!("key-rejected"))
    );
}

fn passes_the_shared_test(harness: &str, effort_in_request: &str, start_seconds: u32) {
    let provider = does_all_that_an_eval_asks(harness, start_seconds);
    let has_effort = |request: &super::provider::SeenRequest| {
        request.body.to_string().contains(effort_in_request)
    };
    assert!(
        provider.requests().iter().rev().take(2).any(has_effort),
        "the second turn lacks {effort_in_request}"
    );
    shows_what_was_offered_and_left_unused(harness);
    ends_as_an_error_on_a_rejected_key(harness);
}

/// Longer than any agent waits for a server by itself.
const SLOW_SERVER: u32 = 8;

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn claude_code_and_codex_wait_for_a_slow_server() {
    does_all_that_an_eval_asks("claude-code:claude-sonnet-5", SLOW_SERVER);
    does_all_that_an_eval_asks("codex:gpt-6.3-astra", SLOW_SERVER);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn opencode() {
    passes_the_shared_test(
        "opencode:openai/gpt-5.5@xhigh",
        r#""effort":"xhigh""#,
        SLOW_SERVER,
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn goose() {
    passes_the_shared_test(
        "goose:claude-sonnet-5@low",
        r#""effort":"low""#,
        SLOW_SERVER,
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn pi() {
    passes_the_shared_test("pi:claude-sonnet-5@low", r#""effort":"low""#, SLOW_SERVER);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn grok_build() {
    passes_the_shared_test("grok-build:grok-4.6@low", r#""effort":"low""#, SLOW_SERVER);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn gemini_cli() {
    passes_the_shared_test(
        "gemini-cli:gemini-3-pro-preview@low",
        r#""thinkingLevel":"LOW""#,
        SLOW_SERVER,
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn antigravity() {
    passes_the_shared_test(
        "antigravity:gemini-3-pro-preview@low",
        r#""thinkingLevel":"low""#,
        SLOW_SERVER,
    );
}

/// A provider of the user's own, which speaks `api` and takes a key from a variable of their
/// choosing.
fn works_with_a_compatible_provider(agent: &str, api: &str) {
    let mut project = Project::new();
    let provider = Provider::start(script().turn([Step::shell("touch made")]));
    let settings = format!(
        "[providers.mine]\nbase_url = '{}'\napi = '{api}'\nkey_env = 'MY_KEY'",
        provider.url()
    );
    project
        .set_variable("MY_KEY", KEY)
        .write("evalctl.toml", settings);
    project.write(
        "a.eval.toml",
        "prompt = 'Make it.'\nchecks = [{ file = 'made' }]",
    );

    let ran = Ran::of(&project, &["--harness", &format!("{agent}:mine/small-7b")]).expect("pass");

    assert_eq!(
        ran.attempt["usage"]["output"],
        provider.tokens_sent().output,
        "{agent}"
    );
    assert_eq!(
        ran.attempt["served_models"]
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        "small-7b",
        "{agent}"
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn each_takes_a_compatible_provider() {
    for (agent, api) in [
        ("claude-code", "anthropic"),
        ("codex", "openai-responses"),
        ("opencode", "openai-chat"),
        ("goose", "openai-chat"),
        ("pi", "openai-chat"),
        ("grok-build", "openai-chat"),
        ("gemini-cli", "gemini"),
        ("antigravity", "gemini"),
    ] {
        works_with_a_compatible_provider(agent, api);
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn each_runs_on_an_image_with_no_node_or_python() {
    let project = Project::new();
    let eval = "prompt = 'Make it.'\nsolution = 'touch made'\nchecks = [{ file = 'made' }]";
    project.write(
        "a.eval.toml",
        format!("{eval}\nenvironment.image = 'debian:bookworm-slim'"),
    );
    let by_model = [
        "opencode:claude-sonnet-5",
        "goose:gemini-3-pro-preview",
        "pi:gpt-5.5",
        "gemini-cli:gemini-3-pro-preview",
    ];
    for harness in ["claude-code", "codex", "grok-build", "antigravity"]
        .into_iter()
        .chain(by_model)
    {
        Ran::of(&project, &["--harness", harness, "--rehearse"]).expect("pass");
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn claude_code() {
        passes_the_shared_test("claude-code:claude-sonnet-5@max", r#""effort":"max""#, 0);
    }

    #[test]
    fn codex() {
        passes_the_shared_test("codex:gpt-6.3-astra@xhigh", r#""effort":"xhigh""#, 0);
    }

    #[test]
    fn a_subscription_token_is_brokered_like_a_key() {
        let mut project = Project::new();
        let provider = Provider::start(script().turn([Step::shell("env > seen")]));
        project
            .set_variable("CLAUDE_CODE_OAUTH_TOKEN", KEY)
            .write("evalctl.toml", provider.config());
        project.write(
            "a.eval.toml",
            "prompt = 'Look.'\nchecks = [{ run = 'test -s seen && ! grep -q made-up seen' }]",
        );

        Ran::of(&project, &["--harness", "claude-code:claude-sonnet-5"]).expect("pass");

        let request = provider.requests().pop().unwrap();
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        assert!(!request.headers.contains_key("x-api-key"));
    }

    #[test]
    fn a_rehearsal_applies_each_turns_solution_through_the_agents_shell() {
        let mut project = Project::new();
        let eval = r#"
        checks = [{ file = "deep/it's.txt", equals = "one\ntwo\n" }, { reply = { equals = "All set." } }]
        [[turns]]
        prompt = "Start."
        solution = { files = { "deep/it's.txt" = "one\n" }, reply = "Started." }
        checks = [{ reply = { equals = "Started." } }]
        [[turns]]
        prompt = "Finish."
        solution = "echo two >> deep/*.txt && python3 -c 'import sys; assert sys.prefix != sys.base_prefix' && echo All set."
    "#;
        project.write("a.eval.toml", eval);

        // The scripted model is on loopback, and yet is no part of the project.
        project.set_variable("EVALCTL_TRUST", "");
        for harness in ["claude-code", "codex"] {
            let ran = Ran::of(&project, &["--harness", harness, "--rehearse"]).expect("pass");
            assert_eq!(
                ran.fields("tool_call", "command").len(),
                2,
                "{}",
                ran.describe()
            );
        }
        Ran::of(&project, &["--harness", "solution", "--sandbox", "docker"]).expect("pass");
    }

    #[test]
    fn doctor_rehearses_one_agent_and_says_what_works() {
        let report = Project::new()
            .evalctl(&["doctor", "--harness", "codex", "--json"])
            .expect_exit(0)
            .json();

        let works = |name: &str| {
            report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .any(|f| f["name"] == name && f["status"] == "ok")
        };
        for name in [
            "agent",
            "shell tool",
            "final message",
            "second turn",
            "transcript",
            "tokens",
            "rules",
            "skills",
            "MCP",
        ] {
            assert!(works(name), "{name} in {report}");
        }
    }
}
