use evalctl_base::text::cut_markers;
use serde_json::{Value, json};

use super::*;
use crate::harness::Catalog;
use crate::harness::lines::Lines;

/// The events and the reply that `agent`'s filter makes of these lines. A string is a line as it is.
fn read(agent: &str, lines: &[Value]) -> (Vec<Event>, String) {
    let catalog = Catalog::builtin();
    let filter = catalog.get(agent).unwrap().filter().unwrap().unwrap();
    let given = GivenTools::default();
    let mut collector = Collector::new(1, None, &given);
    for line in lines {
        let text = line.as_str().map_or(line.to_string(), str::to_owned);
        for line in Lines::default().push(format!("{text}\n").as_bytes()) {
            collector.read(line, filter);
        }
    }
    let reply = collector.reply().unwrap_or_default();
    (collector.into_events(), reply)
}

fn has_gap(events: &[Event]) -> bool {
    events.iter().any(|event| event.gap().is_some())
}

fn chunk(id: Option<&str>, text: &str) -> Value {
    json!({ "sessionUpdate": "agent_message_chunk", "messageId": id, "content": { "text": text } })
}

fn said(id: &str, text: &str) -> Value {
    json!({ "type": "assistant", "message": { "id": id, "content": [{ "type": "text", "text": text }] } })
}

#[test]
fn the_blocks_of_one_message_are_joined_and_two_messages_are_not() {
    let lines = [
        said("1", "Wait."),
        said("2", "Bergen"),
        said("2", " and Tromso"),
    ];
    assert_eq!(read("claude-code", &lines).1, "Bergen and Tromso");

    let part = |id, text| json!({ "type": "text", "part": { "messageID": id, "text": text } });
    let lines = [
        part("1", "Wait."),
        part("2", "Bergen"),
        part("2", " and Tromso"),
    ];
    assert_eq!(read("opencode", &lines).1, "Bergen and Tromso");

    let blocks =
        json!([{ "type": "text", "text": "Bergen" }, { "type": "text", "text": " and Tromso" }]);
    let line =
        json!({ "type": "message_end", "message": { "role": "assistant", "content": blocks } });
    assert_eq!(read("pi", &[line]).1, "Bergen and Tromso");

    let text = |text| json!({ "type": "text", "data": text });
    let lines = [
        text("Wait."),
        json!({ "type": "usage" }),
        text("Bergen"),
        text(" and Tromso"),
    ];
    assert_eq!(read("grok-build", &lines).1, "Bergen and Tromso");
}

#[test]
fn a_reply_that_outgrows_the_limit_stays_one_reply_with_a_marker() {
    let mut lines = vec![chunk(None, "First ")];
    lines.extend(std::iter::repeat_n(chunk(None, &"x".repeat(1 << 20)), 3));
    lines.push(chunk(None, " last"));
    let (_, reply) = read("fx", &lines);
    assert!(reply.starts_with("First ") && reply.ends_with(" last"));
    assert_eq!(cut_markers(&reply).len(), 1);
}

#[test]
fn a_line_that_cannot_be_read_is_a_gap_and_a_banner_is_none() {
    let (events, reply) = read("claude-code", &[said("1", "Hello"), json!("Welcome!")]);
    assert!(!has_gap(&events) && reply == "Hello");

    for line in [r#"{"type":"assistant","mess"#, r#"noise{"type":"user"}"#] {
        let (events, reply) = read("claude-code", &[said("1", "Hello"), json!(line)]);
        assert!(has_gap(&events), "{line}");
        assert_eq!(cut_markers(&reply).len(), 1, "it may have been the reply");
    }
    let odd = json!({ "type": "assistant", "message": 7 });
    assert!(has_gap(&read("claude-code", &[odd]).0));
    let novel = json!({ "type": "item.completed", "item": { "id": "1", "type": "teleport" } });
    assert!(has_gap(&read("codex", &[novel]).0));
}

#[test]
fn a_call_says_whether_it_may_hide_a_command() {
    let call = |fields: Value| {
        let mut line = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "Do it" });
        line.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let (events, _) = read("fx", &[line]);
        events[0].tool_call().unwrap().clone()
    };
    let long = "x".repeat(300 << 10);
    for (fields, partial, hides) in [
        (json!({}), true, true),
        (json!({ "kind": "execute" }), true, true),
        (
            json!({ "kind": "execute", "rawInput": { "script": "ls" } }),
            true,
            true,
        ),
        (
            json!({ "kind": "execute", "rawInput": { "command": long } }),
            true,
            true,
        ),
        (json!({ "kind": "read" }), true, false),
        (
            json!({ "kind": "edit", "rawInput": { "text": long } }),
            true,
            false,
        ),
        (
            json!({ "kind": "execute", "rawInput": { "command": "ls" } }),
            false,
            false,
        ),
    ] {
        let call = call(fields);
        assert_eq!(
            (call.partial, call.hides_command()),
            (partial, hides),
            "{:.200}",
            format!("{call:?}")
        );
    }
    for (input, command) in [
        (json!({ "command": ["bash", "-lc", "ls | wc"] }), "ls | wc"),
        (
            json!({ "command": "echo", "args": ["a; rm b"] }),
            "echo 'a; rm b'",
        ),
        (json!(r#"{"cmd": "ls \"a\""}"#), "ls \"a\""),
    ] {
        let call = call(json!({ "kind": "execute", "rawInput": input }));
        assert_eq!(call.command.as_deref(), Some(command));
    }
}

#[test]
fn a_subagent_whose_work_is_not_reported_is_a_gap() {
    let over_acp = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "Look around",
        "rawInput": { "subagent_type": "general" } });
    assert!(has_gap(&read("fx", &[over_acp]).0));
    let task = json!({ "type": "tool_call", "call_id": "1", "name": "task", "status": "running", "args": {} });
    assert!(has_gap(&read("cursor", &[task]).0));
}

#[test]
fn what_a_script_types_is_a_command_where_it_is_written_out() {
    let typed = |script: &str| {
        let payload =
            json!({ "type": "custom_tool_call", "call_id": "1", "name": "exec", "input": script });
        let line =
            json!({ "child": null, "timestamp": "2026-01-31T10:00:00.250Z", "payload": payload });
        let (events, _) = read("codex", &[line]);
        assert!(!has_gap(&events), "{events:?}");
        let call = events.iter().find_map(Event::tool_call)?;
        Some((call.command.clone()?, call.partial))
    };
    let literal = r#"await tools.write_stdin({ session_id: 1, chars: "rm {a}\n" })"#;
    assert_eq!(typed(literal), Some(("rm {a}\n".into(), false)));
    assert_eq!(
        typed(r#"tools.write_stdin({session_id: id, chars: ""})"#),
        None
    );
    assert_eq!(typed("tools.write_stdin({session_id: id})"), None);
    for computed in [
        "tools.write_stdin({session_id: 1, chars: line})",
        "tools.write_stdin(input)",
    ] {
        assert_eq!(typed(computed), Some((String::new(), true)), "{computed}");
    }
}
