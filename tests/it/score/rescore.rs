//! `evalctl rescore`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
}

#[test]
fn work_on_another_task_is_not_graded() {
    let cases =
        |first: &str| format!("cases = [{first} {{ prompt = 'a', files = {{ in = '1' }} }}]");
    let project = project(
        &format!("{}\nchecks = [{{ run = 'true' }}]", cases("")),
        "cat",
    );
    record(&project, &["run"]);
    for (task, what) in [
        (cases("").replace("'a'", "'b'"), "prompts or files of case"),
        (cases("").replace("'1'", "'2'"), "prompts or files of case"),
        (
            cases("") + "\nenvironment.setup = 'touch new'",
            "the setup of `control`",
        ),
    ] {
        project.write("a.eval.toml", task + "\nchecks = [{ run = 'true' }]");
        project
            .evalctl(&["rescore", "latest"])
            .expect_exit(2)
            .expect_stderr(what);
    }

    // The case now has another number, and a rule leaves its task as it was.
    project.write("rule.md", "Be brief.");
    let task = cases("{ prompt = 'new', checks = [{ run = 'false' }] },")
        + "\nenvironment.rules = ['rule.md']";
    assert_eq!(
        rescore(&project, &task, "{ run = 'true' }")["verdict"],
        "PASS"
    );
}

#[test]
fn a_rescore_that_cannot_redo_the_passes_gives_no_rate_and_replaces_nothing() {
    // With `keep_servers`, no sandbox can be rebuilt.
    let task = "keep_servers = true\ncases = [{ prompt = 'good' }, { prompt = 'bad' }]";
    let reply = "{ reply = { contains = 'good' } }";
    let project = project(&format!("{task}\nchecks = [{reply}]"), "cat");
    let first = record(&project, &["run"]);
    let results = || {
        project
            .evalctl(&["query", "select run_id from runs where not superseded"])
            .stdout
    };

    let partial = rescore(&project, task, &format!("{reply}, {{ run = 'true' }}"));
    assert_eq!(partial["verdict"], "ERROR");
    assert!(partial["cells"][0]["pass_rate"].is_null(), "{partial:#}");
    assert!(results().contains(first["run_id"].as_str().unwrap()));
    assert!(!results().contains(partial["run_id"].as_str().unwrap()));

    let whole = rescore(&project, task, "{ reply = { contains = 'd' } }");
    assert_eq!(
        (&whole["passed"], &whole["rescored_from"]),
        (&2.into(), &first["run_id"])
    );
    assert!(!results().contains(first["run_id"].as_str().unwrap()));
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
fn a_resume_grades_finished_work_again_and_does_not_roll_it() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let provider = Provider::start({
        let is_mended = is_mended.clone();
        move |_, _| {
            if is_mended.load(Ordering::SeqCst) {
                score("no", 0.0)
            } else {
                Answer::Text("no verdict".into())
            }
        }
    });
    let eval = format!("{TASK}\nchecks = [{{ judge = 'Good?' }}]");
    let project = judged(&provider, "anthropic", &eval, "echo Done.");
    let first = attempt(&project);
    expect(&first, "error", "");

    let resume = ["run", "--resume", "latest"];
    project
        .evalctl(&resume)
        .expect_exit(2)
        .expect_stderr("is not run again");
    is_mended.store(true, Ordering::SeqCst);
    let resumed = record(&project, &resume);
    expect(&resumed["attempts"][0], "fail", "");
    assert_eq!(resumed["attempts"][0]["started"], first["started"]);
    assert!(resumed["retried"].is_null());
}

#[test]
fn a_redacted_file_neither_trips_a_guard_nor_is_kept_from_the_judge() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let task = "prompt = 'p'\nenvironment.files = { 'tests/a' = '' }\n\
        environment.secrets.TOKEN = { from_env = 'TEST_TOKEN' }";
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
