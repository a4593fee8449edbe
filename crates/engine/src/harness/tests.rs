use std::path::Path;

use evalctl_gateway::model::Providers;
use evalctl_record::transcript::{EventKind, McpTool, ToolCall};
use evalctl_spec::Skill;
use serde_json::{Value, json};

use super::collector::Collector;
use super::filter::{Filter, Signal};
use super::lines::{Line, Lines};
use super::tools::{GivenSkill, GivenTools};
use super::*;

fn problems(text: &str) -> String {
    let found = load::read("mine", text, Path::new("/nowhere"))
        .err()
        .expect("the file has a problem");
    found
        .iter()
        .map(|problem| format!("{}: {}\n", problem.at, problem.message))
        .collect()
}

fn resolve(name: &str) -> Result<Harness, String> {
    Catalog::builtin()
        .resolve(&name.parse().unwrap(), &Providers::builtin())
        .map_err(|error| error.to_string())
}

#[test]
fn every_built_in_file_passes_the_review_that_users_files_get() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../harnesses");
    let mut found = Vec::new();
    let on_disk = load::project_agents(folder.parent().unwrap(), &mut found).unwrap();
    assert!(
        found.is_empty(),
        "{}",
        found
            .iter()
            .map(|problem| problem.render())
            .collect::<String>()
    );
    let catalog = Catalog::builtin();
    for agent in on_disk {
        assert_eq!(
            catalog.get(agent.name()).map(|built_in| &built_in.hash),
            Some(&agent.hash),
            "{}",
            agent.name()
        );
    }
}

#[test]
fn problems_in_a_harness_file_name_their_line() {
    let run = "[run]\ncommand = [\"agent\"]\n";
    for (text, expected) in [
        (
            format!("{run}comand = 1"),
            "mine.toml:3: unknown field `comand`",
        ),
        (
            "[run]\ncommand = [\n\"a\",\n\"{{ modle }}\"]".into(),
            "mine.toml:4: there is no variable `modle`",
        ),
        (
            format!("{run}[home.files]\na = '''\nfine\n{{% if %}}\n'''"),
            "mine.toml:6: unexpected",
        ),
        (
            format!("{run}[transcript]\nfilter = '''\n.a\n| nope\n| .b'''"),
            "mine.toml:6: there is no filter `nope`",
        ),
        (
            format!("{run}[transcript]\nfilter = 'env'"),
            "mine.toml:4: there is no filter `env`",
        ),
        (
            format!("{run}[home]\nrules = \"../AGENTS.md\""),
            "mine.toml:4: `../AGENTS.md` is not a path inside",
        ),
        (
            format!("{run}[install]\nfiles = [\"../.env\"]"),
            "mine.toml:4: cannot take `../.env`",
        ),
    ] {
        assert!(
            problems(&text).contains(expected),
            "{expected} is not in {}",
            problems(&text)
        );
    }
}

#[test]
fn a_choice_is_checked_against_its_agent() {
    for (name, expected) in [
        ("claude-cod", "did you mean `claude-code`?"),
        ("claude-code:m@extreme", "use one of low, medium"),
        ("none:m", "takes no model"),
        ("codex:anthropic/m", "cannot speak to provider `anthropic`"),
    ] {
        let error = resolve(name).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
    let harness = resolve("codex:xai/grok-4.6@high").unwrap();
    assert_eq!(
        (harness.providers(), harness.model()),
        (&["xai".to_owned()][..], Some("grok-4.6"))
    );
}

#[test]
fn what_an_agent_would_not_send_as_named_is_refused() {
    for (name, expected) in [
        (
            "gemini-cli:gemini-3.5-flash",
            "always calls gemini-3.8-flash",
        ),
        ("gemini-cli:gemini-3.1-flash-lite", "always calls"),
        ("gemini-cli:gemini-2.5-pro@high", "thinking budget"),
        ("goose:claude-opus-5-6@high", "sends it no effort"),
        ("goose:gpt-5.5@max", "a lower effort"),
        ("opencode:claude-haiku-4-5@low", "use high or max"),
        ("claude-code:claude-haiku-4-5@low", "no effort"),
        (
            "claude-code:openrouter/anthropic/claude-sonnet-4.6@xhigh",
            "would send `high`",
        ),
    ] {
        let error = resolve(name).err().expect(name);
        assert!(error.contains(expected), "{error}");
    }
    for name in [
        "gemini-cli@0.60.0:gemini-3.5-flash",
        "gemini-cli:gemini-2.5-pro",
        "goose:claude-opus-5-6",
        "goose:claude-sonnet-5@max",
        "goose:openrouter/qwen/qwen3-coder@high",
        "claude-code:opus@high",
        "claude-code:claude-haiku-4-5",
        "claude-code:claude-sonnet-4-6@max",
    ] {
        assert_eq!(resolve(name).err(), None, "{name}");
    }
}

#[test]
fn a_chosen_version_has_its_own_hash_and_its_own_install() {
    let pinned = resolve("codex").unwrap();
    let chosen = resolve("codex@0.1.2-alpha.3").unwrap();
    assert_eq!(chosen.agent().version(), Some("0.1.2-alpha.3"));
    assert_ne!(chosen.hash(), pinned.hash());
    assert_ne!(chosen.install_key(), pinned.install_key());
}

#[test]
fn every_built_in_agent_takes_a_version_but_the_one_with_a_checksum() {
    let catalog = Catalog::builtin();
    let choice = "any".parse().unwrap();
    let refused: Vec<_> = catalog
        .agents()
        .filter(|agent| version::check(agent, "9.9.9", &choice).is_err())
        .map(Agent::name)
        .collect();
    assert_eq!(refused, ["fx", "none", "solution"]);
}

/// The events for an agent's output, without their times.
fn transcript(agent: &str, output: &str) -> Vec<Value> {
    let catalog = Catalog::builtin();
    let given = GivenTools::default();
    let mut collector = Collector::new(1, None, &given);
    for line in Lines::default().push(format!("{output}\n").as_bytes()) {
        collector.read(line, catalog.get(agent).unwrap().filter().unwrap().unwrap());
    }
    collector
        .into_events()
        .iter()
        .map(|event| json!(event.kind))
        .collect()
}

#[test]
fn what_a_filter_does_not_know_is_kept_as_it_was_printed() {
    for agent in Catalog::builtin()
        .agents()
        .filter(|agent| agent.abilities().tool_calls)
    {
        let events = transcript(agent.name(), "a banner\n{\"type\":\"novelty\"}");
        assert_eq!(
            events[0],
            json!({ "type": "raw", "text": "a banner" }),
            "{}",
            agent.name()
        );
        assert_eq!(
            events[1],
            json!({ "type": "raw", "text": "{\"type\":\"novelty\"}" }),
            "{}",
            agent.name()
        );
    }
}

#[test]
fn a_command_is_reported_without_the_shell_around_it() {
    for command in [
        "ls",
        "echo 'a b' \"c\" $HOME \\n",
        "cat <<EOF\nit's `x`\nEOF",
    ] {
        let wrapped = shlex::try_join(["/bin/bash", "-c", command]).unwrap();
        let line = json!({ "type": "item.started", "item": { "id": "1",
            "type": "command_execution", "command": wrapped } });
        assert_eq!(
            transcript("codex", &line.to_string())[0]["command"],
            command
        );
    }
}

#[test]
fn a_filter_that_fails_or_halts_costs_one_line() {
    let given = GivenTools::default();
    let filter = Filter::compile("if .a then halt else {type: \"message\", text} end").unwrap();
    let mut collector = Collector::new(1, None, &given);
    for line in [
        json!({ "a": 1 }),
        json!({ "text": 2 }),
        json!({ "text": "three" }),
    ] {
        collector.read(Line::Json(line), &filter);
    }
    assert_eq!(collector.reply().as_deref(), Some("three"));
    assert_eq!(
        collector
            .into_events()
            .iter()
            .filter(|event| matches!(event.kind, EventKind::Raw { .. }))
            .count(),
        2
    );
}

#[test]
fn a_flood_keeps_both_ends_and_the_final_message() {
    let given = GivenTools::default();
    let mut collector = Collector::new(1, Some("Go"), &given);
    for _ in 0..1000 {
        collector.apply(Signal::Raw {
            text: "x".repeat(100_000),
        });
    }
    collector.apply(Signal::Done {
        text: Some("The end".into()),
    });
    assert_eq!(collector.reply().as_deref(), Some("The end"));
    let events = collector.into_events();
    let cut = events.iter().find_map(|event| {
        if let EventKind::Cut { events } = event.kind {
            Some(events)
        } else {
            None
        }
    });
    assert!(events.len() < 300 && matches!(events[0].kind, EventKind::Prompt { .. }));
    assert_eq!(cut, Some(1003 - events.len() as u64));
}

#[test]
fn mcp_tools_are_recognised_however_an_agent_names_them() {
    let tool = McpTool {
        server: "my-docs".into(),
        tool: "look_up".into(),
    };
    let given = GivenTools {
        server_names: Vec::new(),
        skills: Vec::new(),
        mcp_tools: vec![tool.clone()],
    };
    let recognised = |name: &str| {
        let mut call = ToolCall {
            name: name.into(),
            ..ToolCall::default()
        };
        given.recognise_mcp(&mut call);
        call.mcp
    };
    for name in [
        "mcp__my-docs__look_up",
        "mcp_my_docs_look_up",
        "my-docs_look_up",
        "my-docs__look_up",
    ] {
        assert_eq!(recognised(name), Some(tool.clone()), "{name}");
    }
    assert_eq!(recognised("look_up"), None);
}

#[test]
fn a_skill_is_read_only_by_a_call_that_shows_its_text() {
    let skill = Skill {
        name: "greet".into(),
        body: "# Hi\n\nStart each letter with the words fair winds.\n".into(),
        ..Skill::default()
    };
    let given = GivenTools {
        server_names: Vec::new(),
        skills: vec![GivenSkill::from(&skill)],
        mcp_tools: Vec::new(),
    };
    let text = "  7| Start each letter with the words fair winds.";
    for (command, output, expected) in [
        ("cd ~/skills/greet && cat -n SKILL.md", text, Some("greet")),
        ("cat ~/skills/greeter/SKILL.md", text, None),
        ("ls ~/skills/greet/SKILL.md", "Hi SKILL.md", None),
    ] {
        let mut call = ToolCall {
            input: json!({ "command": command }),
            ..ToolCall::default()
        };
        given.recognise_skill(&mut call, output);
        assert_eq!(call.skill.as_deref(), expected, "{command}");
    }
}

/// The lines have the shape of the SDK's messages; its servers cannot be scripted.
#[test]
fn cursors_messages_become_a_transcript_with_its_own_token_counts() {
    let call = json!({ "type": "tool_call", "call_id": "c", "name": "shell", "status": "running",
        "args": { "command": "make" } });
    let mut ended = call.clone();
    ended["status"] = json!("completed");
    ended["result"] = json!({ "status": "success", "value": { "exitCode": 2, "stdout": "no ",
        "stderr": "rule" } });
    let says = |text| {
        json!({ "type": "assistant", "message": { "content": [{ "type": "text",
        "text": text }] } })
    };
    let usage = json!({ "inputTokens": 90, "outputTokens": 7, "cacheReadTokens": 30,
        "cacheWriteTokens": 0, "totalTokens": 97 });
    let lines = [
        json!({ "type": "status", "status": "RUNNING" }),
        call,
        ended,
        says("It "),
        says("broke."),
        json!({ "type": "usage", "usage": usage }),
        json!({ "type": "end", "status": "finished", "result": "It broke." }),
    ];
    let catalog = Catalog::builtin();
    let given = GivenTools::default();
    let mut collector = Collector::new(1, None, &given);
    for line in lines {
        collector.read(
            Line::Json(line),
            catalog.get("cursor").unwrap().filter().unwrap().unwrap(),
        );
    }

    assert!(collector.done);
    assert_eq!(
        collector
            .usage
            .map(|usage| [usage.input, usage.cache_read, usage.output]),
        Some([60, 30, 7])
    );
    let expected = json!([
        { "type": "tool_call", "id": "c", "name": "shell", "input": { "command": "make" },
            "command": "make" },
        { "type": "tool_result", "id": "c", "output": "no rule", "bytes": 7, "is_error": true,
            "exit_code": 2 },
        { "type": "message", "text": "It broke." },
    ]);
    assert_eq!(
        json!(
            collector
                .into_events()
                .iter()
                .map(|event| &event.kind)
                .collect::<Vec<_>>()
        ),
        expected
    );
}
