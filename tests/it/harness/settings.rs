//! What an environment sets reaches the agent beside what its harness sets, or is refused.

use super::Ran;
use super::provider::{Provider, Step, script};
use crate::support::Project;

#[test]
fn what_the_harness_would_overrule_is_refused_in_the_plan() {
    for (harness, variant, expected) in [
        (
            "codex",
            "files: {/home/agent/.codex/config.toml: 'web_search = \"live\"'}",
            "`web_search`",
        ),
        (
            "claude-code",
            "files: {/home/agent/.claude/settings.json: 'hooks: 1'}",
            "cannot be read",
        ),
        ("goose:gpt-5.5", "env: {GOOSE_MODE: chat}", "`GOOSE_MODE`"),
        ("mine", "env: {MODE: slow}", "`MODE`"),
    ] {
        let project = Project::new();
        let eval =
            format!("prompt: Go\nchecks: [{{run: 'true'}}]\nvariants:\n  ours:\n    {variant}");
        project
            .write(
                "evalctl.toml",
                "[harnesses.mine]\ncommand = 'true'\nenv.MODE = 'fast'",
            )
            .write("a.eval.yaml", eval);

        project
            .evalctl(&["run", "--dry-run", "--harness", harness])
            .expect_exit(2)
            .expect_stderr("environment `ours` would not reach")
            .expect_stderr(expected);
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn claude_code_gets_the_environments_settings_and_rules_with_its_own() {
        let mut project = Project::new();
        let provider = Provider::start(script()).serve(&mut project);
        let eval = r#"
            prompt = "Go"
            checks = [{ run = "grep -q skipWebFetchPreflight /home/agent/.claude/settings.json" }]
            [environment]
            rules = ["Every answer in this house ends with a lighthouse."]
            [environment.files]
            "/home/agent/.claude/CLAUDE.md" = "Never whistle on deck."
            "/home/agent/.claude/settings.json" = '''
            {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo Said at the start"}]}]}}'''
        "#;
        project.write("a.eval.toml", eval);

        Ran::of(&project, &["--harness", "claude-code:claude-sonnet-5"]).expect("pass");

        let request = provider.requests().pop().unwrap().text();
        for text in [
            "Said at the start",
            "Never whistle on deck.",
            "ends with a lighthouse",
        ] {
            assert!(request.contains(text), "{text}");
        }
    }

    #[test]
    fn codex_gets_the_settings_that_setup_wrote() {
        let mut project = Project::new();
        let provider = Provider::start(script()).serve(&mut project);
        let eval = r#"
            prompt = "Go"
            checks = [{ run = "true" }]
            environment.setup = '''
            mkdir -p /home/agent/.codex
            echo 'developer_instructions = "Never whistle on deck."' > /home/agent/.codex/config.toml'''
        "#;
        project.write("a.eval.toml", eval);

        Ran::of(&project, &["--harness", "codex:gpt-6.3-astra@high"]).expect("pass");

        let request = provider.requests().pop().unwrap();
        assert!(request.text().contains("Never whistle on deck."));
        assert_eq!(request.body["reasoning"]["effort"], "high");
    }

    #[test]
    fn keep_servers_keeps_what_codex_left_in_the_background() {
        let mut project = Project::new();
        let serve = |start: &str, port| {
            Step::shell(format!(
                "{start} python3 -m http.server {port} >/dev/null 2>&1 &"
            ))
        };
        let steps = [serve("nohup", 8123), serve("", 8124)];
        let _provider = Provider::start(script().turn(steps)).serve(&mut project);
        let checks = "[{ http = 'http://localhost:8123/' }, { http = 'http://localhost:8124/' }]";
        project.write(
            "a.eval.toml",
            format!("prompt = 'Go'\nkeep_servers = true\nchecks = {checks}"),
        );

        Ran::of(&project, &["--harness", "codex:gpt-5.5"]).expect("pass");
    }
}
