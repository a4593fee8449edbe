//! A plugin's eval cases.

use std::time::Duration;

use evalctl_spec::CheckKind;

use super::*;

fn plugin() -> Project {
    let project = project();
    project
        .write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#)
        .write("kit/skills/tidy/SKILL.md", skill("tidy"));
    project.write("kit/.mcp.json", r#"{"notes": {"command": "notes-server"}}"#);
    project.write(
        "kit/evals/first/prompt.md",
        "---\nruns: 2\nmax_turns: 4\n---\n\nTidy up.\n",
    );
    project.write(
        "kit/evals/first/graders/says.md",
        "---\ntype: regex\npattern: done\nflags: gi\n---\n",
    );
    project
}

#[test]
fn a_case_compares_the_plugin_with_nothing() {
    let project = plugin();
    project
        .write(
            "kit/evals/first/graders/kind.md",
            "---\ntype: llm\nfocus: trace\n---\nIt is kind.\n",
        )
        .write("kit/evals/first/make.sh", "");
    project.write(
        "kit/evals/first/case.yaml",
        r#"
schema_version: "1.1"
name: first
runs: 9
execution: { timeout_seconds: 60, append_system_prompt: Be brief. }
context: { scaffold_script: make.sh }
graders:
  - { name: loads, type: tool_used, tool: Skill, input_match: "kit:tidy" }
  - { name: notes, type: tool_used, tool: mcp__plugin_kit_notes__add, max: 2 }
  - { name: order, type: tool_order, before: Read, after: { tool: Edit, input_match: a } }
  - { name: no log, type: file_exists, path: "*.log", exists: false }
"#,
    );
    let eval = load(&project, "kit").evals.remove(0);
    assert_eq!(
        (
            eval.name.as_str(),
            eval.settings.runs,
            eval.settings.timeout
        ),
        ("kit / first", Some(2), Some(Duration::from_secs(60)))
    );
    assert_eq!(eval.cases[0].turns[0].prompt.as_deref(), Some("Tidy up."));
    assert_eq!(
        (paths(&eval.control.system_files), eval.control.rules.len()),
        (vec!["opt/scaffold/make.sh"], 1)
    );
    assert_eq!(
        (
            &*eval.variants[0].skills[0].name,
            &*eval.variants[0].mcp[0].name
        ),
        ("tidy", "notes")
    );
    let checks = eval.checks().map(|check| {
        format!(
            "{} {} {} {}",
            check.name,
            check.kind.key(),
            check.not,
            check.advisory
        )
    });
    let expected = [
        "loads skill false true",
        "notes mcp false false",
        "order tool false false",
        "no log changed true false",
        "kind judge",
        "says reply",
    ];
    assert_lines(&checks.collect::<Vec<_>>(), &expected);
    assert!(
        matches!(&eval.checks().last().unwrap().kind, CheckKind::Reply(reply) if reply.matches[0].is_match("DONE").unwrap())
    );
    assert_lines(
        &warnings(&project, &["kit"]),
        &["`max_turns` has no effect"],
    );
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let unsupported = [
        (
            "graders/says.md",
            "---\ntype: regex\npattern: a(?=b)\n---\n",
            "does not support this pattern (look-around",
        ),
        (
            "graders/says.md",
            "---\ntype: regex\npattern: a\ntarget: trace\n---\n",
            "a pattern over `trace`",
        ),
        ("mocks/notes/add.md", "ok", "mocked MCP tools"),
        (
            "case.yaml",
            "context: {history_file: h.jsonl}",
            "`history_file`",
        ),
        ("prompt.md", "---\nrusn: 2\n---\nP", "did you mean `runs`?"),
    ];
    for (path, content, expected) in unsupported {
        assert_lines(
            &errors(
                plugin().write(&format!("kit/evals/first/{path}"), content),
                &["kit"],
            ),
            &[expected],
        );
    }
}
