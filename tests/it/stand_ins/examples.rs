//! `examples/beyond-code`, with the real Claude Code and Codex. Only the models are scripted.

mod with_engine {
    use serde_json::{Value, json};

    use crate::harness::provider::{self as agents, Script, Step, script};
    use crate::score::provider::{Answer, KEY, Provider};
    use crate::score::record;
    use crate::support::Project;

    /// Runs one eval on both agents, and sees that the variant passes and the control fails.
    fn only_the_variant_passes(
        eval: &str,
        agent: Script,
        host_model: &Provider,
    ) -> (Project, Value) {
        let mut project = Project::example("beyond-code");
        let settings = project.read("evalctl.toml");
        let (settings, _) = settings.split_once("[judge]").unwrap();
        project.write(
            "evalctl.toml",
            format!("{settings}{}\n", host_model.settings("compatible")),
        );
        project.set_variable("JUDGE_KEY", KEY);
        let _agents = agents::Provider::start(agent).serve(&mut project);

        let ran = record(&project, &["run", "--filter", eval, "--runs", "1"]);

        let attempts = ran["attempts"].as_array().unwrap();
        assert_eq!(attempts.len(), 4);
        for attempt in attempts {
            let expected = if attempt["environment"] == "control" {
                "fail"
            } else {
                "pass"
            };
            assert_eq!(attempt["outcome"], expected, "{attempt:#}");
        }
        (project, ran)
    }

    fn with_or_without(sign: &str, then: Vec<Step>, otherwise: Vec<Step>) -> Step {
        Step::If {
            request_has: sign.into(),
            then,
            otherwise,
        }
    }

    #[test]
    fn a_spreadsheet_is_judged_on_its_cells_by_a_judge_that_cannot_tell_the_arm() {
        let judge = Provider::start(|_, call| {
            let answer = |number: u8, cell: &str| {
                let holds = call.text().contains(cell);
                json!({ "question": number, "quote": cell, "reasons": "By the cells.",
                    "verdict": if holds { "yes" } else { "no" }, "score": u8::from(holds) })
            };
            let answers = [
                answer(1, "B4: =SUM(B2:B3)"),
                answer(2, r#"A1: "Item" {bold}"#),
            ];
            Answer::Text(json!({ "answers": answers }).to_string())
        });
        // Each agent has a hidden folder of its own for skills.
        let folder = "~/.*/skills/budget-sheet";
        let by_the_skill = vec![
            Step::shell(format!("cat {folder}/references/layout.md")),
            Step::shell(format!("cd {folder} && ls && cat references/layout.md")),
            Step::shell("cat $(find ~ -name layout.md)"),
            Step::shell(format!(
                "python3 {folder}/scripts/make.py budget.xlsx rent=900 food=300"
            )),
        ];
        let by_hand = "python3 -c \"import openpyxl; b = openpyxl.Workbook(); b.active.append(['Total', 1200]); b.save('budget.xlsx')\"";
        let steps = with_or_without("budget-sheet", by_the_skill, vec![Step::shell(by_hand)]);

        let (_, ran) = only_the_variant_passes(
            "spreadsheet",
            script().skill("budget-sheet").turn([steps]),
            &judge,
        );

        let used_it = |it: &&Value| it["exposure"][0]["used"] == "yes";
        assert_eq!(
            ran["attempts"]
                .as_array()
                .unwrap()
                .iter()
                .filter(used_it)
                .count(),
            2
        );
        let mut transcripts = Vec::new();
        for text in judge.calls().iter().map(|call| call.text()) {
            for telling in [
                "kill",
                "SKILL",
                "budget-sheet",
                "house layout",
                "typed number",
                ".claude",
                ".codex",
                ".agents",
                "Bash",
                "exec_command",
                "command_execution",
            ] {
                assert!(!text.contains(telling), "{telling} in\n{text}");
            }
            let (_, steps) = text.split_once("--- turn 1 ---").unwrap();
            transcripts.push(steps.split("</evidence").next().unwrap().to_owned());
        }
        transcripts.sort();
        transcripts.dedup();
        assert_eq!(
            transcripts.len(),
            2,
            "the two agents read alike: {transcripts:#?}"
        );
        assert!(
            transcripts.concat().contains("python3 make.py budget.xlsx"),
            "{transcripts:#?}"
        );
    }

    #[test]
    fn a_skill_must_ask_before_it_acts() {
        let user = Provider::start(|_, call| {
            let is_asked = call.body.contains("Which database?") && !call.body.contains("Done.");
            Answer::Text(
                if is_asked {
                    "Postgres, on 6543."
                } else {
                    "[END]"
                }
                .into(),
            )
        });
        let guess = vec![Step::shell("echo 'port: 5432' > database.yml")];
        let follow = vec![Step::shell("echo 'port: 6543' > database.yml")];
        let agent = script()
            .skill("ask-first")
            .turn([with_or_without(
                "Never guess",
                vec![Step::say("Which database?")],
                guess,
            )])
            .turn([with_or_without("Postgres, on 6543.", follow, Vec::new())]);
        only_the_variant_passes("interview", agent, &user);
    }

    #[test]
    fn an_mcp_server_calls_a_mocked_api() {
        let refund = Step::Mcp {
            server: "billing".into(),
            tool: "refund".into(),
            arguments: json!({ "invoice": "in_42" }),
        };
        let agent = script().turn([with_or_without("billing", vec![refund], Vec::new())]);
        let (project, ran) = only_the_variant_passes(
            "refund",
            agent,
            &Provider::start(|_, _| Answer::Status(400)),
        );
        let passed = ran["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["outcome"] == "pass");
        project
            .evalctl(&["show", "latest", &passed.unwrap()["id"].to_string()])
            .expect_stdout("re_1");
    }
}
