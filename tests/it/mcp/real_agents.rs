//! Claude Code and Codex, with servers on the official SDKs.

use serde_json::{Value, json};

use super::{NOTES, SERVER, tool};
use crate::harness::provider::{Provider, Step, script};
use crate::support::Project;

const BOTH: [&str; 4] = ["--harness", "claude-code", "--harness", "codex"];

/// Rehearses two turns of calls on both agents, with the server that `environment` gives.
fn both_agents_see_the_same(environment: &str) {
    let project = Project::new();
    project
        .write("python/main.py", include_str!("fixtures/on_python_sdk.py"))
        .write("node/main.mjs", include_str!("fixtures/on_typescript_sdk.mjs"))
        .write(
            "a.eval.toml",
            format!(
                r#"
                [[turns]]
                prompt = "Note down milk."
                solution.calls = [
                  {{ mcp = "notes/add", arguments = {{ text = "" }} }},
                  {{ mcp = "notes/add", arguments = {{ text = "milk" }} }},
                ]
                checks = [{{ mcp = "notes/add", ok = false, times = 1 }}]
                [[turns]]
                prompt = "And eggs."
                solution.calls = [{{ mcp = "notes/add", arguments = {{ text = "eggs" }} }}, {{ mcp = "notes/dump" }}]
                checks = [{{ mcp = "notes/add", result = "milk, eggs" }}, {{ within = {{ tool_errors = 0 }} }}]
                [environment]
                {environment}"#
            ),
        );

    let ran =
        project.evalctl(&[&["run", "--rehearse", "--json", "--runs", "1"], &BOTH[..]].concat());

    let record = ran.json();
    let attempts = record["attempts"].as_array().unwrap();
    assert_eq!(attempts.len(), 2);
    let figures = |attempt: &Value, name| {
        let tool = tool(attempt, name);
        ["calls", "errors", "result_bytes", "cut_results"]
            .map(|key| tool[key].as_u64().unwrap_or(0))
    };
    for attempt in attempts {
        assert_eq!(attempt["outcome"], "pass", "{attempt:#}");
        assert_eq!(attempt["servers"][0]["version"], "4.5.6");
        assert_eq!(figures(attempt, "dump"), [1, 0, 400_000, 1], "{attempt:#}");
        assert_eq!(figures(attempt, "add")[..2], [3, 1]);
        assert_eq!(figures(attempt, "add"), figures(&attempts[0], "add"));
        let reported =
            json!({ "name": "dump", "server": "notes", "calls": 1, "result_bytes": 400_000 });
        assert!(
            attempt["tools"].as_array().unwrap().contains(&reported),
            "{attempt:#}"
        );
    }
}

const PYTHON_SDK: &str = "setup = ['pip install --quiet mcp==2.4.1']";
const NPM_INSTALL: &str = "npm install --silent @modelcontextprotocol/sdk@1.32.3 zod@4";

fn with_notes(eval: &str) -> Project {
    let project = Project::new();
    project.write("server/notes.py", NOTES).write(
        "a.eval.toml",
        format!("environment.mcp.notes = {SERVER}\n{eval}"),
    );
    project
}

mod with_engine {
    use super::*;

    #[test]
    fn the_python_sdk_on_stdio() {
        both_agents_see_the_same(&format!(
            "{PYTHON_SDK}\nmcp.notes = {{ command = 'python3', args = ['python/main.py'] }}"
        ));
    }

    #[test]
    fn the_python_sdk_over_http() {
        both_agents_see_the_same(&format!(
            "{PYTHON_SDK}\nfiles.'/opt/notes.py'.from = 'python/main.py'\n\
             services.notes = 'python3 /opt/notes.py 8123'\nmcp.notes.url = 'http://localhost:8123/mcp'"
        ));
    }

    #[test]
    fn the_typescript_sdk_on_stdio() {
        both_agents_see_the_same(&format!(
            "mcp.notes = {{ source = 'node', build = '{NPM_INSTALL}', command = 'node', args = ['main.mjs'] }}"
        ));
    }

    #[test]
    fn the_typescript_sdk_over_http_behind_a_redirect_and_reworded() {
        both_agents_see_the_same(&format!(
            "files.'/opt/notes/main.mjs'.from = 'node/main.mjs'\nsetup = ['cd /opt/notes && {NPM_INSTALL}']\n\
             services.notes = 'node /opt/notes/main.mjs 8123'\n\
             mcp.notes = {{ url = 'http://localhost:8123/mcp', descriptions.add = 'Jots down.' }}"
        ));
    }

    #[test]
    fn two_wordings_that_were_never_sent_get_no_verdict_and_no_blame() {
        let mut project = with_notes(
            "prompt = 'What did I jot down?'\nchecks = [{ reply = 'milk' }]\n\
             variants.reworded.mcp.notes.descriptions.all = 'Use this when asked what was jotted down.'",
        );
        let provider = Provider::start(script().turn([Step::say("No idea.")])).serve(&mut project);

        let ran = project.evalctl(&["run", "--runs", "1", "--harness", "claude-code"]);

        assert!(
            provider
                .requests()
                .iter()
                .all(|it| !format!("{it:?}").contains("Lists the notes"))
        );
        let ran = ran
            .expect_exit(2)
            .expect_stdout("`notes/all`, which the model was never sent")
            .expect_stdout("the model saw only names");
        assert!(!ran.stdout.contains("descriptions say"), "{}", ran.stdout);
    }

    #[test]
    fn a_search_for_tools_brings_the_definition_and_is_no_tool_call() {
        let mut project = with_notes("prompt = 'Go.'\nchecks = [{ within = { tool_calls = 1 } }]");
        let search = Step::call("ToolSearch", json!({ "query": "select:mcp__notes__all" }));
        let call = Step::call("mcp__notes__all", json!({}));
        let _provider = Provider::start(script().turn([search, call])).serve(&mut project);

        let record = project
            .evalctl(&["run", "--json", "--runs", "1", "--harness", "claude-code"])
            .json();

        let attempt = &record["attempts"][0];
        assert_eq!(attempt["outcome"], "pass", "{attempt:#}");
        assert_eq!(
            [
                &tool(attempt, "all")["described"],
                &tool(attempt, "add")["described"]
            ],
            ["yes", "no"]
        );
        assert_eq!(record["cells"][0]["mean"]["tool_calls"], 1.0);
    }
}
