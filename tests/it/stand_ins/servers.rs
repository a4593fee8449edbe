//! Mocked MCP servers, and the rest of what a plugin's case may stand on.

use serde_json::{Value, json};

use crate::harness::provider::{self as agents, Step, script};
use crate::score::provider::{Answer, KEY, Provider};
use crate::score::{attempt, expect, expect_as_named, project_with, record};
use crate::support::Project;

/// Each of `calls` is a tool and its arguments.
fn calling(settings: &str, calls: &[(&str, Value)], rest: &str) -> Project {
    let line = |(name, arguments): &(&str, Value)| {
        format!(
            "tools/call {}\n",
            json!({ "name": name, "arguments": arguments })
        )
    };
    let eval = format!(
        "prompt = '''\n{}'''\n{rest}",
        String::from_iter(calls.iter().map(line))
    );
    let agent = format!(
        "python3 -c \"$(cat <<'END'\n{}END\n)\"",
        include_str!("../mcp/fixtures/agent.py")
    );
    project_with(settings, &eval, &agent)
}

const FOLDER: &str = "environment.mcp.notes.mock = 'mocks/notes'\n";

#[test]
fn files_answer_for_tools_and_a_broken_expectation_scores_nothing() {
    let checks = "measure = 'score'\nchecks = [
        { name = 'pass: filled', mcp = 'notes/get', result = { equals = 'Note 7 says milk.' } },
        { name = 'pass: failed', mcp = 'notes/drop', ok = false }]";
    let run = |last: Value| {
        let calls = [("get", json!({ "note": { "id": 7 } })), ("drop", last)];
        let project = calling("", &calls, &format!("{FOLDER}{checks}"));
        project
            .write("mocks/notes/get.md", "Note {{input.note.id}}{{input.none}} says {{file:fixtures/{input.note.id}.txt}}.")
            .write("mocks/notes/fixtures/7.txt", "milk")
            .write("mocks/notes/drop.md", "---\nerror: true\nexpect:\n  id: number\n  why: /^old/i\n  mode: [soft, hard]\n---\nIt is locked.");
        attempt(&project)
    };
    expect_as_named(&run(json!({ "id": 1, "why": "Old news", "mode": "soft" })));
    let violating = run(json!({ "id": 1, "why": "new", "mode": "soft" }));
    expect(&violating, "fail", "`why` must be a match");
    assert_eq!(violating["score"], 0.0);
}

#[test]
fn a_model_plays_a_server_and_remembers_its_calls() {
    let provider = Provider::start(|_, call| {
        let result = if call.body.contains("stored milk") {
            "milk"
        } else {
            "stored milk"
        };
        Answer::Text(json!({ "result": result }).to_string())
    });
    let calls = [("add", json!({ "text": "milk" })), ("list", json!({}))];
    let rest =
        format!("{FOLDER}checks = [{{ mcp = 'notes/list', result = {{ equals = 'milk' }} }}]");
    let mut project = calling(&provider.settings("anthropic"), &calls, &rest);
    project.set_variable("JUDGE_KEY", KEY).write(
        "mocks/notes/_server.md",
        "---\ntools: [add, list]\n---\nKeep notes.",
    );
    let attempt = attempt(&project);
    expect(&attempt, "pass", "");
    assert_eq!(attempt["stand_in_usage"]["usd"], 0.24);
}

#[test]
fn a_server_is_recorded_once_and_replayed_without_running() {
    let server = "environment.mcp.notes = { command = 'python3', args = ['server/notes.py'], mock = 'notes.jsonl' }\n";
    let rest = format!(
        "{server}checks = [{{ mcp = 'notes/add', ok = true, times = 2, result = 'milk' }}]"
    );
    let milk = ("add", json!({ "text": "milk" }));
    let project = calling("", &[milk.clone(), milk], &rest);
    project.write("server/notes.py", include_str!("../mcp/fixtures/notes.py"));
    let real = record(&project, &["run", "--record-mocks"])["attempts"][0].take();
    expect(&real, "pass", "");

    project.write("server/notes.py", "raise SystemExit(1)");
    let replayed = attempt(&project);
    expect(&replayed, "pass", "");
    for part in ["definitions", "version"] {
        assert_eq!(replayed["servers"][0][part], real["servers"][0][part]);
    }

    project.write(
        "a.eval.toml",
        project.read("a.eval.toml").replacen("milk", "eggs", 1),
    );
    expect(&attempt(&project), "fail", "");
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("its recording has no such call");
}

mod with_engine {
    use super::*;

    #[test]
    fn a_plugins_case_goes_on_from_its_history_with_its_server_mocked() {
        let row = |role: &str, id: u8, parent: Value, content: Value| {
            json!({
                "type": role, "uuid": format!("00000000-0000-4000-8000-00000000000{id}"), "parentUuid": parent,
                "sessionId": "00000000-0000-4000-8000-000000000009", "timestamp": "2026-01-01T00:00:00.000Z",
                "message": { "role": role, "content": content },
            })
        };
        let asked = row("user", 1, json!(null), json!("My ticket is T-4711."));
        let answered = row(
            "assistant",
            2,
            asked["uuid"].clone(),
            json!([{ "type": "text", "text": "Noted." }]),
        );
        for (harness, server) in [
            ("claude-code", "plugin_desk_tracker"),
            ("codex:gpt-6.3-astra", "tracker"),
        ] {
            let mut project = Project::new();
            project
                .write("desk/.claude-plugin/plugin.json", r#"{"name": "desk"}"#)
                .write("desk/.mcp.json", r#"{"tracker": {"url": "https://tracker.example/mcp", "oauth": {}}}"#)
                .write("desk/evals/mocks/tracker/close.md", "The suite's answer.")
                .write("desk/evals/close/mocks/tracker/close.md", "Closed {{input.id}}.")
                .write("desk/evals/close/prompt.md", "Close my ticket.")
                .write("desk/evals/close/before.jsonl", format!("{asked}\n{answered}\n"))
                .write("desk/evals/close/case.yaml", "context: { history_file: before.jsonl }")
                .write("desk/evals/close/graders/closed.md", "---\ntype: regex\ntarget: mock_calls\npattern: 'desk_tracker__close.*Closed T-4711'\n---")
                .write("evalctl.toml", "");
            let close = Step::Mcp {
                server: server.into(),
                tool: "close".into(),
                arguments: json!({ "id": "T-4711" }),
            };
            let if_remembered = Step::If {
                request_has: "My ticket is T-4711".into(),
                then: vec![close],
                otherwise: Vec::new(),
            };
            // A resumed conversation is at its second turn, and a retold one at its first.
            let both_turns = script().turn([if_remembered.clone()]).turn([if_remembered]);
            let _provider = agents::Provider::start(both_turns).serve(&mut project);

            let ran = record(
                &project,
                &[
                    "run",
                    "desk",
                    "--harness",
                    harness,
                    "--runs",
                    "1",
                    "--env",
                    "with-plugin",
                ],
            );

            expect(&ran["attempts"][0], "pass", "");
        }
    }
}
