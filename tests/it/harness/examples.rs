//! The examples that compare an MCP server, and a skill from git, against a control.

use serde_json::{Value, json};

use super::provider::{Provider, Step, script};
use crate::support::Project;

fn by_environment<'a>(record: &'a Value, name: &str) -> &'a Value {
    record["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|attempt| attempt["environment"] == name)
        .unwrap()
}

mod with_engine {
    use super::*;

    #[test]
    fn the_mcp_example_passes_only_with_its_server() {
        let mut project = Project::example("mcp");
        let arguments = json!({ "country": "NO", "kilograms": 3.2 });
        let when = |text: &str, then, otherwise| Step::If {
            request_has: text.into(),
            then,
            otherwise,
        };
        let quote = Step::Mcp {
            server: "tariffs".into(),
            tool: "quote".into(),
            arguments,
        };
        let write = when(
            "2035",
            vec![Step::shell("echo 2035 > price.txt")],
            vec![Step::shell("echo 1500 > price.txt")],
        );
        let _provider =
            Provider::start(script().turn([when("mcp__tariffs", vec![quote], vec![]), write]))
                .serve(&mut project);

        let record = project
            .evalctl(&[
                "run",
                "evals/quote.eval.toml",
                "--json",
                "--runs",
                "1",
                "--harness",
                "claude-code",
            ])
            .expect_exit(0)
            .json();

        assert_eq!(by_environment(&record, "control")["outcome"], "fail");
        let variant = by_environment(&record, "with-tariffs");
        assert_eq!(
            (&variant["outcome"], &variant["exposure"][0]["used"]),
            (&json!("pass"), &json!("yes"))
        );
        let unused = json!({ "name": "countries", "server": "tariffs", "calls": 0 });
        assert!(
            variant["tools"].as_array().unwrap().contains(&unused),
            "{variant}"
        );
    }

    #[test]
    fn the_mcp_example_compares_two_wordings_and_two_commits() {
        let project = Project::example("mcp");
        crate::shipped::commit(&project);
        let rehearse = |more: &[&str]| {
            let run = [
                "run",
                "evals/wording.eval.toml",
                "--rehearse",
                "--json",
                "--runs",
                "1",
            ];
            project
                .evalctl(&[&run, &["--harness", "codex"][..], more].concat())
                .json()
        };

        let record = rehearse(&[]);
        let [control, reworded] =
            ["control", "says-when"].map(|name| by_environment(&record, name));
        assert_eq!(
            [&control["outcome"], &reworded["outcome"]],
            ["pass", "pass"],
            "{record:#}"
        );
        assert_ne!(
            control["servers"][0]["definitions"],
            reworded["servers"][0]["definitions"]
        );

        let server = project.read("server/tariffs.py");
        project.write(
            "server/tariffs.py",
            server.replace("math.ceil", "math.floor"),
        );
        crate::shipped::commit(&project);
        let record = rehearse(&["--against", "HEAD~1"]);
        let outcomes =
            ["control", "says-when"].map(|name| &by_environment(&record, name)["outcome"]);
        assert_eq!(outcomes, ["pass", "fail"], "{record:#}");
    }

    #[test]
    fn the_api_example_builds_tests_and_probes_a_git_workspace() {
        let project = Project::new();
        let example = Project::example("api");
        std::fs::create_dir(project.root().join("examples")).unwrap();
        std::fs::rename(example.root(), project.root().join("examples/api")).unwrap();
        for args in [
            &["init"][..],
            &["add", "."],
            &["commit", "-m", "Add the example"],
        ] {
            project.git(args);
        }
        let run = |args: &[&str]| {
            project.evalctl(&[&["run", "examples/api", "--json", "--runs", "1"], args].concat())
        };

        let record = run(&[
            "--harness",
            "codex",
            "--rehearse",
            "--env",
            "with-conventions",
        ])
        .expect_exit(0)
        .json();

        let variant = by_environment(&record, "with-conventions");
        assert_eq!(
            (&variant["outcome"], &variant["exposure"][0]["used"]),
            (&json!("pass"), &json!("yes"))
        );
        assert!(
            record
                .to_string()
                .contains(&project.git(&["rev-parse", "HEAD"])),
            "the record names the commit"
        );
        let untouched = run(&["--harness", "none", "--env", "control"])
            .expect_exit(1)
            .json();
        let outcomes: Vec<_> = untouched["attempts"][0]["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|c| &c["outcome"])
            .collect();
        assert_eq!(outcomes, ["pass", "fail", "pass", "fail"]);
    }
}
