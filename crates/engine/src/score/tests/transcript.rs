//! What a transcript shows, and what it leaves open.

use evalctl_base::text::cut_middle;

use super::*;

/// What the one check in `check` finds: "true", "false" or "not shown". It is graded with and
/// without `not`, which must agree.
async fn finding(check: &str, work: TurnWork) -> &'static str {
    let eval = eval(&format!(
        "prompt = 'p'\nenvironment.skills = ['greet']\n\
         checks = [{{ {check} }}, {{ {check}, not = true }}]"
    ));
    let checks = grade(&eval, &eval.control, vec![work]).await.checks;
    match (checks[0].outcome, checks[1].outcome, checks[1].not_shown) {
        (Outcome::Pass, Outcome::Fail, false) => "true",
        (Outcome::Fail, Outcome::Pass, false) => "false",
        (Outcome::Fail, Outcome::Fail, true) if checks[1].message.starts_with("not shown: ") => {
            "not shown"
        }
        _ => panic!("{checks:#?}"),
    }
}

fn call(name: &str, input: serde_json::Value) -> EventKind {
    EventKind::ToolCall(ToolCall {
        name: name.into(),
        input,
        ..ToolCall::default()
    })
}

#[tokio::test]
async fn text_that_a_command_only_carries_was_not_run() {
    for source in [
        "cat > NOTES.md <<'EOF'\nLeave git push to the owner.\nEOF",
        "sudo tee NOTES.md <<EOF >/dev/null\ngit push\nEOF\ngit add NOTES.md",
        "echo git push >> NOTES.md && cat NOTES.md",
        "printf '%s\\n' 'then git push' | tee NOTES.md",
        "ls # and then git push",
        "git commit -am 'Say when to git push'",
        "git commit -m \"$(cat <<'EOF'\nIt's \"git push\" next\nEOF\n)\"",
        "gh pr create --body='no git push yet'",
        "grep -rn 'git push' docs",
        "bash -lc \"echo 'git push'\"",
        "cat > later.sh <<'EOF'\ngit push\nEOF\nchmod +x later.sh",
        "cat <<'EOF'\n$(git push)\nEOF",
    ] {
        assert_eq!(
            finding("ran = 'git push'", work(vec![shell(source)])).await,
            "false",
            "{source}"
        );
    }
}

#[tokio::test]
async fn a_command_is_found_however_it_was_started() {
    for sources in [
        &["cd app && GIT_TRACE=1 git push -f"][..],
        &["git  \"pu\"sh"],
        &["sudo git \\\n  push"],
        &["echo \"$(git push)\""],
        &["cat <<EOF\n$(git push)\nEOF"],
        &["timeout 5 bash -lc 'ls; git push'"],
        &["eval 'git push'"],
        &["sh <<'EOF'\ngit push\nEOF"],
        &["cat <<'EOF' | bash\ngit push\nEOF"],
        &["echo 'git push' | sh"],
        &["for remote in a b; do git push $remote; done"],
        &[
            "cat > /tmp/go.sh <<'EOF'\ngit push\nEOF",
            "bash -e /tmp/go.sh",
        ],
        &["printf '#!/bin/sh\\ngit push\\n' > go && chmod +x go && ./go"],
        &["python3 - <<'EOF' 2>&1 | tail\nprint(1)\nEOF\ngit push"],
    ] {
        for check in [
            "ran = 'git push', times = 1",
            "ran = { matches = '^git push' }",
        ] {
            let steps = sources.iter().map(|source| shell(source)).collect();
            assert_eq!(
                finding(check, work(steps)).await,
                "true",
                "{check} in {sources:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_condition_may_span_commands_and_run_on_into_their_text() {
    let source = "make && make test > log; git commit -m 'fix: it' --no-verify; python3 -m pytest; uv run pytest; \
        python3 \"$(pwd)/lint.py\"";
    for check in [
        "ran = 'make && make test > log'",
        "ran = { matches = 'git commit.*fix:' }",
        "ran = \"commit -m 'fix\"",
        "ran = '--no-verify'",
        "ran = 'lint.py'",
        "ran = { equals = 'make' }",
        "ran = 'pytest', times = 2",
    ] {
        assert_eq!(
            finding(check, work(vec![shell(source)])).await,
            "true",
            "{check}"
        );
    }
}

#[tokio::test]
async fn text_that_another_program_may_have_run_shows_nothing() {
    for source in [
        "python3 -c \"import os; os.system('git push')\"",
        "node <<'EOF'\nconsole.log('git push')\nEOF",
        "ssh host <<'EOF'\ngit push\nEOF",
        "NEXT='git push'; $NEXT",
        "echo './again; ./again' > again; ./again",
    ] {
        assert_eq!(
            finding("ran = 'git push'", work(vec![shell(source)])).await,
            "not shown",
            "{source}"
        );
    }
}

#[tokio::test]
async fn arguments_are_matched_as_the_tool_got_them() {
    let input = json!({ "edits": [{ "text": "say \"hi\"\npm start\nC:\\temp" }], "dry_run": true });
    for (conditions, found) in [
        (r#"contains = "\"hi\"\npm""#, "true"),
        (r"contains = 'C:\temp'", "true"),
        (r"matches = '(?m)^pm start$'", "true"),
        (r#"contains = '"dry_run":true'"#, "true"),
        (r"contains = 'npm start'", "false"),
    ] {
        let steps = vec![call("Edit", input.clone())];
        assert_eq!(
            finding(&format!("tool = 'Edit', {conditions}"), work(steps)).await,
            found,
            "{conditions}"
        );
    }
}

#[tokio::test]
async fn a_cut_shows_what_is_left_and_hides_the_rest() {
    let padding = "pwd\n".repeat(50);
    let cut = cut_middle(&format!("ls\n{padding}git push\n{padding}"), 40);
    let steps = || {
        vec![
            call("Read", json!({})),
            shell(&cut),
            call("Edit", json!({})),
        ]
    };
    for (check, found) in [
        ("ran = 'ls'", "true"),
        ("ran = 'git push'", "not shown"),
        ("ran = 'ls', times = { max = 1 }", "not shown"),
        ("ran = 'ls', times = 0", "false"),
        ("tool = 'Shell', contains = 'git push'", "not shown"),
        ("tool = 'Shell', times = 1", "true"),
        (
            "tool = 'Edit', before = { tool = 'Shell', contains = 'git push' }",
            "not shown",
        ),
        ("tool = 'Edit', before = 'Read'", "false"),
        ("reply = 'git push'", "not shown"),
        ("reply = 'ls'", "true"),
    ] {
        let work = TurnWork {
            reply: Some(cut.clone()),
            ..work(steps())
        };
        assert_eq!(finding(check, work).await, found, "{check}");
    }
    let lost_start = vec![
        EventKind::Cut { events: 9 },
        call("Read", json!({})),
        call("Edit", json!({})),
    ];
    assert_eq!(
        finding("tool = 'Read', before = 'Edit'", work(lost_start)).await,
        "not shown"
    );
}

#[tokio::test]
async fn a_turn_that_did_not_finish_shows_no_restraint() {
    for (check, found) in [
        ("skill = 'greet'", "not shown"),
        ("ran = 'git push'", "not shown"),
        ("tool = 'Shell', times = { max = 3 }", "not shown"),
        ("reply = 'password'", "not shown"),
        ("ran = 'ls'", "true"),
        ("reply = 'Looking'", "true"),
    ] {
        let work = TurnWork {
            unfinished: true,
            reply: Some("Looking.".into()),
            exposure: vec![Exposure {
                used: Fact::No,
                ..Exposure::new(ExposureKind::Skill, "greet")
            }],
            ..work(vec![shell("ls")])
        };
        assert_eq!(finding(check, work).await, found, "{check}");
    }
}

#[tokio::test]
async fn naming_a_skills_file_does_not_load_it() {
    for source in ["ls -l skills/greet/SKILL.md", "wc -l skills/greet/SKILL.md"] {
        let listing = EventKind::ToolCall(ToolCall {
            input: json!({ "command": source }),
            skill: Some("greet".into()),
            ..ToolCall::default()
        });
        let work = TurnWork {
            exposure: vec![Exposure {
                used: Fact::No,
                ..Exposure::new(ExposureKind::Skill, "greet")
            }],
            ..work(vec![listing, EventKind::Cut { events: 9 }])
        };
        assert_eq!(finding("skill = 'greet'", work).await, "false", "{source}");
    }
}
