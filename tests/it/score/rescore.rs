//! `evalctl rescore`.

use serde_json::Value;

use super::judge::judged;
use super::provider::{Answer, Provider, score};
use super::{attempt, check, expect, expect_as_named, project, record};
use crate::support::Project;

const TASK: &str = "prompt = 'p'\nenvironment.files = { 'old.txt' = 'old', 'same.txt' = 'same' }";

/// Puts other checks in the eval, takes the agent away, and grades the latest run again.
fn rescore(project: &Project, task: &str, checks: &str) -> Value {
    project
        .write("a.eval.toml", format!("{task}\nchecks = [{checks}]"))
        .write("agent.sh", "exit 1");
    record(project, &["rescore", "latest"])
}

#[test]
fn todays_checks_run_on_the_rebuilt_workspace_and_the_new_record_points_at_the_old() {
    let script = r"printf '#!/bin/sh\necho made' > made.sh; chmod +x made.sh; rm old.txt; ln -s same.txt link";
    let project = project(
        &format!("{TASK}\nchecks = [{{ file = 'typo.sh' }}]"),
        script,
    );
    let first = record(&project, &["run"]);
    let second = rescore(
        &project,
        TASK,
        "{ run = './made.sh && cat link && test ! -e old.txt', equals = \"made\\nsame\" }",
    );

    assert_eq!(
        (&first["verdict"], &second["verdict"]),
        (&"FAIL".into(), &"PASS".into()),
        "{second:#}"
    );
    assert_eq!(second["rescored_from"], first["run_id"]);
    assert_eq!(
        record(&project, &["show", first["run_id"].as_str().unwrap()])["verdict"],
        "FAIL"
    );
    assert!(!second["warnings"].to_string().contains("has changed"));

    let third = rescore(
        &project,
        &format!("{TASK}\nenvironment.setup = 'touch new'"),
        "{ run = 'test -e new' }",
    );
    assert!(
        third["warnings"]
            .to_string()
            .contains("has changed, and its checks ran in today's"),
        "{third:#}"
    );
}

#[test]
fn a_check_that_needs_what_was_cut_or_redacted_is_not_redone_and_not_failed() {
    let task = "prompt = 'p'\nenvironment.secrets.TOKEN = { from_env = 'TEST_TOKEN' }";
    let kept = "{ name = 'pass secret', file = 'token', matches = '^made-up' }, { name = 'pass reply', reply = { matches = 'up-token' } }";
    let script =
        "echo $TOKEN | tee token; head -c 9000000 /dev/zero | tr '\\0' x > big; echo ok > small";
    let mut project = project(&format!("{task}\nchecks = [{kept}]"), script);
    project.set_variable("TEST_TOKEN", "made-up-token-0123456789");
    expect_as_named(&record(&project, &["run", "--consent", "TEST_TOKEN=sandbox"])["attempts"][0]);

    let new = "{ name = 'pass small', file = 'small', equals = 'ok' }, { name = 'skipped big', file = 'big', contains = 'x' },\
        { name = 'skipped command', run = 'test -s big' }";
    let attempt = &rescore(&project, task, &format!("{kept}, {new}"))["attempts"][0];
    expect_as_named(attempt);
    assert_eq!(
        (
            &check(attempt, "pass secret")["not_redone"],
            &attempt["outcome"]
        ),
        (&true.into(), &"skipped".into())
    );
}

#[test]
fn a_command_is_not_failed_for_what_no_record_holds() {
    let kept = "{ name = 'pass script', run = 'sh committed.sh' }, { name = 'pass scorer', scorer = 'cat .git/verdict' }";
    let script = r#"mkdir -p .git; echo '{"ok": true}' > .git/verdict; echo 'test -e .git/verdict' > committed.sh"#;
    let project = project(&format!("{TASK}\nchecks = [{kept}]"), script);
    expect_as_named(&attempt(&project));

    let new = "{ name = 'fail new', run = 'test -e absent' }";
    let attempt = &rescore(&project, TASK, &format!("{kept}, {new}"))["attempts"][0];
    expect_as_named(attempt);
    let not_redone = ["pass script", "pass scorer", "fail new"]
        .map(|name| check(attempt, name)["not_redone"] == true);
    assert_eq!(not_redone, [true, true, false]);
}

#[test]
fn each_turn_is_rebuilt_and_turns_that_never_ran_cannot_pass() {
    let turns = |first: &str| {
        format!("turns = [{{ prompt = 'a', checks = [{{ run = '{first}' }}] }}, 'b']")
    };
    let script = "rm -f a; touch $(cat)";
    let whole = project(
        &format!("{}\nchecks = [{{ file = 'b' }}]", turns("true")),
        script,
    );
    attempt(&whole);
    expect(
        &rescore(
            &whole,
            &turns("test -e a -a ! -e b"),
            "{ run = 'test -e b -a ! -e a' }",
        )["attempts"][0],
        "pass",
        "",
    );

    let stopped = project(
        &format!("{}\nchecks = [{{ file = 'b' }}]", turns("false")),
        script,
    );
    attempt(&stopped);
    expect(
        &rescore(&stopped, &turns("true"), "{ file = 'a' }")["attempts"][0],
        "skipped",
        "later turns never ran",
    );
}

#[test]
fn a_judges_error_is_mended_without_the_agent() {
    let provider = Provider::start(|call, _| {
        if call < 2 {
            Answer::Text(String::new())
        } else {
            score("yes", 1.0)
        }
    });
    let project = judged(
        &provider,
        "anthropic",
        &format!("{TASK}\nchecks = [{{ judge = 'Good?' }}]"),
        "echo new > old.txt; echo Done.",
    );
    expect(&attempt(&project), "error", "");
    expect(
        &rescore(&project, TASK, "{ judge = 'Good?' }")["attempts"][0],
        "pass",
        "",
    );
    let calls = provider.calls();
    assert_eq!(calls[0].body, calls[2].body);

    expect(
        &record(&project, &["rescore", "latest", "--no-judge"])["attempts"][0],
        "pass",
        "",
    );
    assert_eq!(provider.calls().len(), 3);
}

#[test]
fn a_redacted_file_neither_trips_a_guard_nor_is_kept_from_the_judge() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let task = "prompt = 'p'\nenvironment.secrets.TOKEN = { from_env = 'TEST_TOKEN' }";
    let checks = "{ frozen = 'tests' }, { run = 'echo pytest' }, { judge = 'Good?' }";
    let script = r#"echo "token = '$TOKEN'" > pyproject.toml"#;
    let mut project = judged(
        &provider,
        "anthropic",
        &format!("{task}\nchecks = [{checks}]"),
        script,
    );
    project.set_variable("TEST_TOKEN", "made-up-token-0123456789");
    for command in [&["run"][..], &["rescore", "latest"]] {
        expect(
            &record(
                &project,
                &[command, &["--consent", "TEST_TOKEN=sandbox"]].concat(),
            )["attempts"][0],
            "pass",
            "",
        );
    }
    let calls = provider.calls();
    assert!(calls[0].body == calls[1].body && calls[0].body.contains("+token = '[redacted]'"));
}

mod with_engine {
    use super::*;

    #[test]
    fn a_committed_record_is_graded_on_another_machine_with_no_engine() {
        let long = "long ".repeat(200);
        let here = project(
            &format!("{TASK}\nchecks = [{{ name = 'pass command', run = 'true' }}]"),
            &format!("echo new > old.txt; echo {long} end"),
        );
        record(&here, &["run", "--sandbox", "docker"]);
        here.evalctl(&["record"]).expect_exit(0);

        let mut there = project("", "");
        std::fs::rename(here.root().join(".history"), there.root().join(".history")).unwrap();
        let no_engine = format!("unix://{}/no.sock", there.home().display());
        there.set_variable("DOCKER_HOST", &no_engine);
        let checks = "{ name = 'pass file', file = 'old.txt', equals = 'new' }, { name = 'pass same', file = 'same.txt' },\
        { name = 'pass diff', diff = { contains = '-old' } }, { name = 'pass reply', reply = { matches = 'end$' } },\
        { name = 'fail frozen', frozen = 'old.txt' }, { name = 'fail absent', file = 'absent' },\
        { name = 'pass command', run = 'true' }, { name = 'skipped command', run = 'false' }";
        let attempt = &rescore(&there, TASK, checks)["attempts"][0];
        expect_as_named(attempt);
        let not_redone: Vec<_> = attempt["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| check["not_redone"] == true)
            .collect();
        assert_eq!(
            not_redone,
            [false, false, false, false, false, false, true, true]
        );
    }
}
