//! Whole plugins.

use serde_json::json;

use super::*;
use crate::harness::MCP_SERVER;

const START_HOOK: &str =
    r#"{"SessionStart": [{"hooks": [{"type": "command", "command": "COMMAND"}]}]}"#;

/// One plugin has every part, each where only its manifest says. The other has the Agent Plugins layout.
fn with_two_plugins() -> Project {
    let project = Project::new();
    let manifest = json!({
        "name": "review",
        "skills": "./more",
        "commands": ["./prompts/tidy.md"],
        "hooks": "./config/events.json",
        "mcpServers": {
            "word list": { "command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"] },
            "mail": { "type": "http", "url": "" },
        },
    });
    let hooks = START_HOOK.replace("COMMAND", "echo Greetings from the start hook.");
    project
        .write("review/.claude-plugin/plugin.json", manifest.to_string())
        .write("review/more/ledger/SKILL.md", skill("ledger", SECRET))
        .write("review/prompts/tidy.md", "---\ndescription: Tidies the ledger before a review.\n---\nTidy it all up, slowly.")
        .write("review/agents/critic.md", "---\nname: critic\ndescription: Finds the faults in a ledger entry.\n---\nBe harsh on it.")
        .write("review/config/events.json", format!(r#"{{"hooks": {hooks}}}"#))
        .write("review/server.py", MCP_SERVER)
        .write("open/plugin.json", r#"{"name": "open", "author": "not a table"}"#)
        .write("open/skills/payroll/SKILL.md", skill("payroll", "Pay everyone on the first."))
        .write("open/mcp.json", r#"{"mcpServers": {"rhymes": {"type": "stdio", "command": "python3", "args": ["${PLUGIN_ROOT}/s.py"]}}}"#)
        .write("open/s.py", MCP_SERVER);
    project.write(
        "a.eval.toml",
        format!("{TASK}variants.whole.plugins = ['review', 'open']"),
    );
    project
}

#[test]
fn the_plan_lists_what_each_agent_cannot_take() {
    let project = with_two_plugins();
    let plan = |harness| {
        project
            .evalctl(&["run", "--dry-run", "--harness", harness])
            .expect_exit(0)
    };
    assert!(
        !plan("claude-code")
            .expect_stderr("the server `mail` is left out")
            .stderr
            .contains("cannot take")
    );
    plan("codex").expect_stderr("`codex` cannot take the subagent `review:critic`, and");
    plan("goose:claude-sonnet-5")
        .expect_stderr("the command `review:tidy`")
        .expect_stderr("the hook `review:SessionStart`");
    project.write(
        "review/.codex-plugin/plugin.json",
        r#"{"name": "review", "hooks": {}}"#,
    );
    plan("codex").expect_stderr("the hook `review:SessionStart`");
}

#[test]
fn a_plugin_that_would_not_arrive_is_refused() {
    let project = Project::new();
    project.write(
        "a.eval.toml",
        format!("{TASK}variants.whole.plugins = ['mine']"),
    );
    let plan = || {
        project
            .evalctl(&["run", "--dry-run", "--harness", "goose:claude-sonnet-5"])
            .expect_exit(2)
    };
    project.write("mine/README.md", "Nothing yet.");
    plan().expect_stderr("nothing to install");
    project.write("mine/hooks/hooks.json", "{ broken");
    plan().expect_stderr("hooks.json:1");
    project.write(
        "mine/hooks/hooks.json",
        START_HOOK.replace("COMMAND", "true"),
    );
    plan().expect_stderr("cannot be given any part of the plugin `mine`");
    project.write(
        "mine/.claude-plugin/plugin.json",
        r#"{"name": "mine", "commands": "./gone"}"#,
    );
    plan().expect_stderr("the plugin has no `gone`");
}

#[test]
fn a_plugin_comes_from_git_too() {
    let project = with_two_plugins();
    commit(&project);
    project.write(
        "a.eval.toml",
        format!("{TASK}variants.whole.plugins = [{{ git = '.', ref = 'main', path = 'open' }}]"),
    );
    let record = project
        .evalctl(&["run", "--json", "--harness", "none", "--sandbox", "local"])
        .json();
    let variant = &record["evals"][0]["environments"][1];
    assert!(variant["plugins"][0]["commit"].is_string(), "{record:#}");
    assert_eq!(
        (&variant["skills"][0]["name"], &variant["mcp"][0]["name"]),
        (&json!("payroll"), &json!("rhymes"))
    );
}

mod with_engine {
    use super::*;

    /// Each part that was seen to arrive, as `kind name`.
    fn arrived(attempt: &Value) -> Vec<String> {
        let exposure = attempt["exposure"].as_array().unwrap().iter();
        let offered = exposure.filter(|it| it["offered"] == "yes");
        let mut parts = Vec::from_iter(
            offered.map(|it| format!("{} {}", it["kind"], it["name"]).replace('"', "")),
        );
        parts.sort();
        parts
    }

    #[test]
    fn every_part_arrives_and_the_verdict_names_those_that_could_not() {
        let mut project = with_two_plugins();
        let _provider = model_that_needs("Greetings from the start hook.", &mut project);
        let record = project
            .evalctl(&["run", "--json", "--harness", BOTH_AGENTS])
            .json();

        assert_full_lift(&record);
        let mut all = vec![
            "command review:tidy",
            "hook review:SessionStart",
            "mcp rhymes",
            "mcp word_list",
            "skill ledger",
            "skill payroll",
            "subagent review:critic",
        ];
        assert_eq!(arrived(&record["attempts"][1]), all);
        all.pop();
        assert_eq!(arrived(&record["attempts"][3]), all);
        project
            .evalctl(&["show"])
            .expect_stdout("ran without the subagent `review:critic`");
    }

    #[test]
    fn a_hook_whose_program_is_missing_gives_no_verdict() {
        let mut project = Project::new();
        let hooks = START_HOOK.replace("COMMAND", "no-such-program");
        project
            .write("a.eval.toml", TASK)
            .write("mine/hooks/hooks.json", format!(r#"{{"hooks": {hooks}}}"#));
        let _provider = model_that_needs(SECRET, &mut project);
        project
            .evalctl(&[
                "run",
                "--try",
                "mine",
                "--harness",
                "claude-code:claude-sonnet-5",
            ])
            .expect_exit(2)
            .expect_stdout("the image lacks its program");
    }

    #[test]
    fn a_case_sets_its_model_its_turns_and_its_tools_and_a_server_has_its_plugins_name() {
        let mut project = with_two_plugins();
        std::fs::remove_file(project.root().join("a.eval.toml")).unwrap();
        let tool = "mcp__plugin_review_word_list__define";
        let head = format!(
            "runs: 1\nmodel: claude-haiku-4-5\nmax_turns: 2\nallowed_tools: [Bash(echo *), Skill, {tool}]"
        );
        project
            .write(
                "review/evals/one/prompt.md",
                format!("---\n{head}\n---\nDo the work."),
            )
            .write(
                "review/evals/one/graders/called.md",
                format!("---\ntype: tool_used\ntool: {tool}\n---"),
            )
            .write(
                "review/evals/one/graders/made.md",
                "---\ntype: file_exists\npath: made\nexists: false\n---",
            );
        let call = Step::Mcp {
            server: "plugin_review_word_list".into(),
            tool: "define".into(),
            arguments: json!({ "word": "ebb" }),
        };
        let steps = [
            call,
            Step::shell("touch made"),
            Step::shell("echo third"),
            Step::say("Done."),
        ];
        let provider = Provider::start(script().turn(steps)).serve(&mut project);

        let record = project
            .evalctl(&["run", "review", "--json", "--env", "with-plugin"])
            .json();

        let attempt = &record["attempts"][0];
        assert_eq!(attempt["outcome"], "pass", "{record:#}");
        assert_eq!(attempt["harness"], "claude-code:claude-haiku-4-5");
        let requests = provider.requests();
        assert_eq!(requests.len(), 2);
        let tools = requests[0].body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap());
        assert_eq!(
            Vec::from_iter(tools.filter(|name| !name.starts_with("mcp__"))),
            ["Bash", "Skill"]
        );
    }
}
