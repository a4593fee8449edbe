//! A plugin's eval cases.

use std::time::Duration;

use evalctl_spec::CheckKind;
use serde_json::json;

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
    assert_eq!(prompt(&eval.cases[0].turns[0]), "Tidy up.");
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
    assert!(eval.control.agent_limits.max_turns.is_some());
    assert_lines(&warnings(&project, &["kit"]), &[]);
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let unsupported = [
        (
            "graders/says.md",
            "---\ntype: regex\npattern: (?i)a\n---\n",
            "not a valid regular expression in JavaScript",
        ),
        (
            "graders/says.md",
            "---\ntype: regex\npattern: a\nnegate: true\n---\n",
            "unknown key `negate`",
        ),
        (
            "graders/says.md",
            "---\ntype: tool_used\ntool: Bash\nmax: 0\n---\n",
            "add `min: 0`",
        ),
        (
            "graders/says.md",
            "---\ntype: regex\npattern: a\ntarget: trace\n---\n",
            "a pattern over `trace`",
        ),
        ("mocks/notes/add.txt", "ok", "this folder mocks no tool"),
        (
            "case.yaml",
            "context: {history_file: prompt.md}",
            "this line is not JSON",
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

fn with_graders(graders: Value) -> Project {
    let project = plugin();
    std::fs::remove_dir_all(project.root().join("kit/evals/first/graders")).unwrap();
    let case = json!({ "runs": 1, "graders": graders });
    project.write("kit/evals/first/case.yaml", case.to_string());
    project
}

/// Claude Code 2.1.358 gives each of these graders the same result for the same work.
#[cfg(unix)]
#[test]
fn graders_decide_as_they_do_in_their_own_tool() {
    let regex = |pattern: &str| json!({ "type": "regex", "pattern": pattern });
    let file = |path: &str| json!({ "type": "file_exists", "path": path });
    let with = |mut grader: Value, key: &str, value: Value| {
        grader[key] = value;
        grader
    };
    let absent = with(regex("zz"), "match", json!("not_contains"));
    let expected = [
        (regex(r"\<div\>"), false),
        (regex("Use [a&&b] "), true),
        (regex(r"[\w-.]+"), true),
        (regex(r"(12) \1(?=$|\n)"), true),
        (regex(r": \w "), false),
        (with(regex("div"), "flags", json!("y")), false),
        (with(regex("12"), "match", json!("count:2")), true),
        (with(regex("12"), "match", json!("count:1")), false),
        (
            with(
                absent,
                "target",
                json!({ "source": "file", "path": "gone" }),
            ),
            false,
        ),
        (file("new.txt"), true),
        (file("kept/old.txt"), false),
        (with(file("kept/old.txt"), "exists", json!(false)), true),
        (file("*.log"), false),
        (file("sub/**.log"), true),
        (file("sub"), false),
        (file("{new,x}.txt"), false),
    ];
    let project = with_graders(Value::Null);
    let graders = Vec::from_iter(expected.iter().map(|(grader, _)| grader));
    let case = json!({ "context": { "add_dirs": ["kept"] }, "graders": graders });
    project
        .write("kit/evals/first/case.yaml", case.to_string())
        .write("kit/evals/first/kept/old.txt", "old")
        .write(
            "evalctl.toml",
            "harnesses.a.command = 'mkdir -p sub/deep; touch new.txt sub/deep/a.log; \
             echo new > kept/old.txt; echo Use a div: é 12 12'",
        );
    let run = "run kit --sandbox local --harness a --env control --runs 1 --json";
    let record = project.evalctl(&Vec::from_iter(run.split(' '))).json();
    for (index, (grader, passes)) in expected.iter().enumerate() {
        let outcome = &record["attempts"][0]["checks"][index]["outcome"];
        assert_eq!(outcome, if *passes { "pass" } else { "fail" }, "{grader}");
    }
}

#[test]
fn a_case_that_only_the_plugin_can_meet_runs_with_it_alone() {
    let grader = json!({ "type": "tool_used", "tool": "Skill", "input_match": "own-name:tidy" });
    let project = with_graders(json!([grader]));
    project.write("kit/.claude-plugin/plugin.json", r#"{"name": "own-name"}"#);
    let eval = load(&project, "kit").evals.remove(0);
    assert!(eval.variants.is_empty() && eval.control.skills.len() == 1);
    let check = eval.checks().next().unwrap();
    assert!(!check.advisory && matches!(check.kind, CheckKind::Skill(_)));
}

#[test]
fn skills_that_the_manifest_names_are_installed_beside_the_usual_ones() {
    let project = plugin();
    project
        .write(
            "kit/.claude-plugin/plugin.json",
            r#"{"skills": ["./extra"]}"#,
        )
        .write("kit/extra/more/SKILL.md", skill("more"))
        .write("kit/agents/reviewer.md", "Review.");
    assert_eq!(load(&project, "kit").evals[0].variants[0].skills.len(), 2);
    let variant = load(&project, "kit").evals.remove(0).variants.remove(0);
    assert_eq!(variant.plugins[0].parts[0].name, "kit:reviewer");
}
