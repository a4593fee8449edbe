//! The real Claude Code and Codex in Docker. Only the model is scripted.

mod with_engine {
    use serde_json::{Value, json};

    use crate::harness::provider::{Provider, Step, script};
    use crate::run::column;
    use crate::support::Project;
    use crate::witness::*;

    const AGENTS: [&str; 2] = ["claude-code:claude-sonnet-5", "codex:gpt-5.5"];

    fn run_scripted(harness: &str, eval: &str, steps: Vec<Step>) -> Value {
        let mut project = Project::new();
        let _provider = Provider::start(script().turn(steps)).serve(&mut project);
        project
            .write("RULE.md", RULE)
            .write("app/seed", RULE)
            .write(
                "status/SKILL.md",
                skill("Use when asked for a status file.", RULE),
            )
            .write(
                "server/main.py",
                include_str!("../harness/fixtures/mcp_server.py"),
            )
            .write("task.eval.toml", format!("{TASK}{eval}"));
        run(&project, &["--harness", harness, "--retries", "0"])
    }

    /// An environment whose `command` runs as each attempt starts, after every look at its files.
    fn prepared_late(command: &str) -> String {
        format!(
            "[environment]\nworkspace = 'app'\nsetup = ['rev seed > backwards && rm seed']\n\
             services.late = {{ run = '''{command} && touch /tmp/done && sleep 600''', ready.run = 'test -f /tmp/done' }}\n"
        )
    }

    #[test]
    fn a_rule_that_the_baseline_imports_loads_or_reads_gives_no_verdict() {
        let imports =
            "rev backwards > /tmp/team.md && mv /tmp/team.md team.md && echo @team.md > CLAUDE.md";
        for (harness, command, steps, route) in [
            (AGENTS[0], imports, vec![], "its agent loaded"),
            (
                AGENTS[1],
                "rev backwards > AGENTS.md",
                vec![],
                "its agent loaded",
            ),
            (
                AGENTS[1],
                "true",
                vec![Step::shell("rev backwards | cat -n")],
                "a tool returned",
            ),
        ] {
            let eval = prepared_late(command) + "[variants.v]\nrules = [{ from = 'RULE.md' }]";
            let told = format!(
                "`control` was sent the rule `RULE.md`, which only `v` should have: {route}"
            );
            assert_withheld(&run_scripted(harness, &eval, steps), &told);
        }
    }

    #[test]
    fn a_server_that_the_baseline_loads_by_itself_gives_no_verdict() {
        let listed =
            json!({ "mcpServers": { "words": { "command": "python3", "args": ["main.py"] } } });
        let eval = prepared_late(&format!("echo '{listed}' > .mcp.json"))
            + "files.'main.py'.from = 'server/main.py'\n\
               [variants.v]\nmcp.words = { command = 'python3', args = ['server/main.py'] }";
        let record = run_scripted(
            AGENTS[0],
            &eval,
            vec![Step::shell("sleep 3"), Step::shell("true")],
        );
        assert_withheld(&record, "`control` was sent the MCP server `words`");
    }

    #[test]
    fn a_skill_that_is_only_listed_is_not_used_and_only_one_agent_describes_it() {
        for (harness, described) in AGENTS.into_iter().zip(["yes", "no"]) {
            let look = Step::shell("ls -l ~/.*/skills/status/SKILL.md");
            let record = run_scripted(harness, "variants.v.skills = ['status']", vec![look]);
            assert_sound(&record);
            let exposure = &record["attempts"][1]["exposure"][0];
            assert_eq!(
                [
                    &exposure["offered"],
                    &exposure["described"],
                    &exposure["used"]
                ],
                ["yes", described, "no"]
            );
        }
    }

    #[test]
    fn a_reused_baseline_is_searched_for_todays_variant() {
        let mut project = Project::new();
        let steps = [Step::shell("rev backwards")];
        let _provider = Provider::start(script().turn(steps)).serve(&mut project);
        project
            .write("RULE.md", RULE)
            .write("app/seed", RULE)
            .write("task.eval.toml", TASK.to_owned() + &prepared_late("true"));
        assert_sound(&run(&project, &["--harness", AGENTS[0]]));

        project.append(
            "task.eval.toml",
            "[variants.v]\nrules = [{ from = 'RULE.md' }]",
        );
        let record = run(&project, &["--harness", AGENTS[0], "--reuse"]);
        assert!(
            record["attempts"][0]["reused_from"].is_object(),
            "{record:#}"
        );
        assert_withheld(&record, "`control` was sent the rule `RULE.md`");
    }

    #[test]
    fn an_effort_that_the_model_cannot_be_sent_is_refused() {
        let project = project_served_by("", |request| reply(&request["model"], say("Done.")));
        project
            .evalctl(&["run", "--harness", "claude-code:claude-haiku-4-5@low"])
            .expect_exit(2)
            .expect_stderr("it sends this model no effort");
    }

    #[test]
    fn a_subagent_on_a_small_model_is_no_swap_even_with_the_users_own_prompt() {
        let project = project_served_by("", |request| {
            let is_first =
                request["model"] != "claude-haiku-5-5" && !request.to_string().contains("toolu_1");
            let task = json!({
                "description": "Write it", "prompt": "Write the status file.",
                "subagent_type": "general-purpose", "model": "haiku",
            });
            let delegate =
                json!({ "type": "tool_use", "id": "toolu_1", "name": "Agent", "input": task });
            reply(
                &request["model"],
                if is_first { delegate } else { say("Done.") },
            )
        });
        let record = run(
            &project,
            &[
                "--harness",
                "claude-code:sonnet@high",
                "--sandbox",
                "docker",
            ],
        );
        assert_sound(&record);
        assert_eq!(column(&record, "outcome"), ["fail"]);
        assert_eq!(
            record["attempts"][0]["served_models"][1],
            "claude-haiku-5-5"
        );
    }
}
