//! The result block, one attempt's steps, and `evalctl record`.

use serde_json::json;

use super::fixture::{Run, assert_in_order, conversation, from};
use crate::support::{Finished, Project};

const ARMS: [(&str, &str); 2] = [("control", "fffffffffe"), ("with-skill", "pppppppppf")];

#[test]
fn the_block_leads_with_the_answer_and_counts_errors_apart() {
    let project = Project::new();
    Run::at(0).eval("median", &ARMS).save(&project.root());

    let text = project.evalctl(&["show"]).expect_exit(0).stdout;

    let expected = [
        "ERROR median (evals/a.eval.toml)",
        "some attempts were not scored, so finish the run before you act on it.",
        "with-skill helped: +90 points (95% interval",
        "0/9",
        "9/10",
        "tells the arms apart",
        "control: frozen tests: tests/test_stats.py was modified (attempts 1, 2, 3 and 6 more)",
        "control: provider p answered 529 (attempt 10)",
        "skill careful: offered 10 of 10, used 9 of 10, passed 9 of those 9",
        "Effort for each attempt",
        "pass@3 100%, pass^3 70%",
        "20 attempts: 9 passed, 10 failed, 1 error",
        "evalctl run --resume",
    ];
    assert_in_order(&text, &expected);
}

#[test]
fn the_block_explains_unused_skills_tools_hosts_and_questions() {
    let project = Project::new();
    let mut run = Run::at(0).eval("median", &[("control", "ff"), ("with-skill", "ff")]);
    let attempt = &mut run.0.attempts[3];
    attempt.exposure.push(from(json!({
        "kind": "mcp", "name": "docs", "installed": "yes", "offered": "unknown", "used": "yes",
    })));
    attempt.tools = from(json!([
        { "name": "search", "server": "docs", "calls": 3, "errors": 1, "result_bytes": 2400 },
        { "name": "fetch", "server": "docs", "calls": 0 },
    ]));
    attempt.traffic = from(json!({ "hosts": [{
        "host": "example.com", "port": 443, "phase": "agent", "allowed": false, "count": 2,
        "fix": "allow = [\"example.com\"]",
    }] }));
    attempt.stop = from(json!("timeout"));
    run.0.questions.push(from(json!({
        "eval": "median", "question": "Which is tidier?", "usage": null,
        "by_environment": [
            { "name": "with-skill", "wins": 1, "losses": 0, "ties": 1, "errors": 0 },
        ],
    })));
    run.save(&project.root());

    project
        .evalctl(&["show"])
        .expect_stdout("never used: agents choose a skill by the `description` in its SKILL.md")
        .expect_stdout("MCP server docs: offered unknown, used 1 of 1")
        .expect_stdout("search: 3 calls, 1 error, 2.4 KB of results")
        .expect_stdout("never called: fetch")
        .expect_stdout("allow = [\"example.com\"]")
        .expect_stdout("with-skill: won 1, lost 0, tied 1")
        .expect_stdout("the agent timed out (attempt 4)");
}

#[test]
fn the_block_fits_a_narrow_terminal_and_shrinks_for_a_coding_agent() {
    let mut project = Project::new();
    let long = "a-variant-with-quite-a-long-name";
    Run::at(0)
        .eval(
            "日本語 の median with a long name",
            &[ARMS[0], ARMS[1], (long, "pfpfpfpfpf")],
        )
        .save(&project.root());
    let wide = project.evalctl(&["show"]).stdout;

    for columns in [50, 80] {
        let text = project
            .set_variable("COLUMNS", &columns.to_string())
            .evalctl(&["show"])
            .stdout;
        assert!(
            text.lines()
                .all(|line| console::measure_text_width(line) <= columns),
            "{text}"
        );
        assert!(text.contains("9/10") && text.contains("5/10"), "{text}");
    }
    let compact = project
        .set_variable("CLAUDECODE", "1")
        .evalctl(&["show"])
        .expect_stdout("with-skill helped")
        .stdout;
    assert!(
        compact.len() < wide.len() && !compact.contains("\n\n") && !compact.contains('█'),
        "{compact}"
    );
    project
        .set_variable("EVALCTL_COMPACT", "0")
        .evalctl(&["show"])
        .expect_stdout("\n\n");
}

#[test]
fn a_rehearsal_claims_no_lift() {
    let project = Project::new();
    Run::at(0)
        .eval("median", &ARMS)
        .with(|record| record.rehearsal = true)
        .save(&project.root());
    for args in [
        &["show"][..],
        &["report", "-t", "markdown"],
        &["report", "-t", "table"],
        &["report", "-t", "junit"],
    ] {
        let text = project.evalctl(args).expect_stdout("rehearsal").stdout;
        assert!(
            !text.contains("helped") && !text.contains("Effort"),
            "{text}"
        );
    }
}

#[test]
fn the_advice_after_a_run_works_from_where_the_user_is() {
    let project = Project::new();
    project
        .write("my evals/evalctl.toml", "sandbox = 'local'")
        .write("my evals/a.eval.toml", "checks = [{ run = 'false' }]");
    let run = project.evalctl(&["run", "my evals"]).expect_exit(1);

    let advice = run
        .stdout
        .lines()
        .last()
        .unwrap()
        .replace("evalctl", env!("CARGO_BIN_EXE_evalctl"));
    Finished::from(
        project
            .program("sh")
            .args(["-c", &advice])
            .output()
            .unwrap(),
    )
    .expect_stdout("FAIL attempt 1");
}

#[test]
fn an_attempt_shows_its_steps_as_harmless_text() {
    let project = Project::new();
    Run::at(0).eval("median", &ARMS).save_with(
        &project.root(),
        &conversation(),
        "--- a/stats.py\n+++ b/stats.py\n+new\n",
    );

    let shown = project.evalctl(&["show", "latest", "1"]).expect_exit(0);
    assert!(
        !shown.stdout.contains('\x1b')
            && !shown
                .stdout
                .lines()
                .any(|line| line.trim_start().starts_with("::"))
    );
    shown
        .expect_stdout("$ ls")
        .expect_stdout("88 more lines")
        .expect_stdout("+new")
        .expect_stdout("fail frozen tests");

    project
        .evalctl(&["show", "latest", "1", "--transcript", "--full"])
        .expect_stdout("file50")
        .expect_stdout("of_a_later_version");
    assert!(
        !project
            .evalctl(&["show", "latest", "1", "--diff"])
            .stdout
            .contains("Transcript")
    );
    assert_eq!(
        project.evalctl(&["show", "latest", "1", "--json"]).json()["transcript"][3]["command"],
        "ls"
    );
    project
        .evalctl(&["show", "--attempts"])
        .expect_stdout("provider p answered 529");
    let error = project
        .evalctl(&["show", "latest", "99", "--json"])
        .expect_exit(2)
        .json();
    assert_eq!(error["error"]["code"], "not-found");
}

#[test]
fn record_warns_of_a_global_ignore_and_its_advice_works() {
    let project = Project::new();
    project.git(&["init"]);
    std::fs::create_dir_all(project.home().join(".config/git")).unwrap();
    std::fs::write(project.home().join(".config/git/ignore"), ".history/\n").unwrap();
    let id = Run::at(0)
        .eval("median", &ARMS)
        .save_with(&project.root(), &conversation(), "a\r\n")
        .run_id;

    project
        .evalctl(&["record"])
        .expect_exit(0)
        .expect_stderr("git ignores .history/")
        .expect_stderr("`!.history/`");
    project.write(".gitignore", "!.history/\n");
    assert_eq!(project.evalctl(&["record"]).expect_exit(0).stderr, "");

    project.git(&["-c", "core.autocrlf=input", "add", "--all"]);
    assert!(!project.git(&["ls-files"]).contains(".evalctl"));
    for folder in [".evalctl", ".history"] {
        std::fs::remove_dir_all(project.root().join(folder)).unwrap();
    }
    project.git(&["checkout", "."]);
    assert_eq!(
        project
            .evalctl(&["show", &id, "1", "--json"])
            .expect_exit(0)
            .json()["diff"],
        "a\r\n"
    );
    assert!(
        project
            .read(&format!(".history/{id}/summary.md"))
            .contains("**with-skill** helped")
    );
}
