//! Each kind of check, and the rules for outcomes.

use super::{attempt, check, expect, expect_as_named, project, record};

const WORKSPACE: &str =
    "prompt = 'p'\nenvironment.files = { 'keep/a.txt' = 'a', 'old.txt' = 'old' }";

#[test]
fn checks_on_files_changes_and_the_reply_say_what_they_expected_and_found() {
    let checks = r#"checks = [
        { name = "pass file", file = "new.json", json_path = "$.n", min = 1, max = 2 },
        { name = "pass schema", file = "new.json", json_schema = { required = ["n"] } },
        { name = "pass hash", file = "keep/a.txt", sha256 = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb" },
        { name = "pass gone", file = "old.txt", not = true },
        { name = "fail file", file = "new.json", contains = "three" },
        { name = "fail link", file = "out", not = true },
        { name = "pass frozen", frozen = ["keep/**"] },
        { name = "fail frozen", frozen = ["*.txt"] },
        { name = "pass changed", changed = ["new.json", "old.txt"] },
        { name = "fail changed", changed = ["new.json", "keep"] },
        { name = "fail only", changed = ["new.json"], only = true },
        { name = "pass diff", diff = { contains = "-old", max_files = 3 } },
        { name = "fail diff", diff = { max_lines = 2 } },
        { name = "pass reply", reply = { equals = "All done." } },
        { name = "fail reply", reply = { matches = "(?i)done" }, not = true },
        { name = "pass time", within = { time = "10m" } },
        { name = "fail time", within = { time = "0.01s" } },
    ]"#;
    let script =
        r#"echo '{"n": 2}' > new.json; rm old.txt; ln -s nowhere out; sleep 0.1; echo All done."#;
    let attempt = attempt(&project(&format!("{WORKSPACE}\n{checks}"), script));
    expect_as_named(&attempt);
    expect(
        &attempt,
        "fail",
        r#"fail file: expected new.json to contain "three", found "{\"n\": 2}""#,
    );
    expect(
        check(&attempt, "fail frozen"),
        "fail",
        "old.txt was deleted",
    );
    expect(
        check(&attempt, "fail diff"),
        "fail",
        "expected at most 2 changed lines, found 3",
    );
}

#[test]
fn a_command_that_could_not_run_fails_even_with_not() {
    let checks = r#"checks = [
        { name = "pass exit", run = "echo out; echo err >&2; exit 3", exit = 3, equals = "out", contains = "err" },
        { name = "pass place", run = "cat a.txt; echo $WORD", dir = "keep", env = { WORD = "b" }, equals = "ab" },
        { name = "pass not", run = "false", not = true },
        { name = "fail exit", run = "echo why; exit 1" },
        { name = "fail missing", run = "./missing.sh", not = true },
        { name = "fail slow", run = "sleep 600", timeout = "0.2s", not = true },
        { name = "pass scorer", scorer = "grep -q Hello && echo '{\"ok\": true, \"score\": 0.9}'" },
        { name = "fail scorer", scorer = "echo '{\"ok\": true}'; echo '{\"ok\": false, \"findings\": [\"too long\"]}'" },
        { name = "fail silent scorer", scorer = "echo ok", not = true },
        { name = "fail crashed scorer", scorer = "echo '{\"ok\": true}'; exit 1" },
    ]"#;
    let attempt = attempt(&project(&format!("{WORKSPACE}\n{checks}"), "echo Hello"));
    expect_as_named(&attempt);
    expect(
        check(&attempt, "fail exit"),
        "fail",
        "expected exit 0, but it exited with 1: why",
    );
    assert_eq!(check(&attempt, "pass scorer")["score"], 0.9);
    assert_eq!(check(&attempt, "fail scorer")["findings"][0], "too long");
}

#[test]
fn what_checks_write_is_no_change_and_is_gone_before_the_next_turn() {
    let eval = r#"
        environment.files = { "a.txt" = "a" }
        turns = [{ prompt = "one", checks = [{ run = "echo x > answer; echo x > a.txt; echo x > mine" }] }, "two"]
        checks = [
            { name = "pass hidden", run = "sh hidden.sh", files = { "hidden.sh" = "touch built" } },
            { name = "pass built", file = "built" },
            { name = "pass only", changed = ["mine"], only = true },
            { name = "pass unseen", reply = { equals = "a.txt mine a one" } },
        ]"#;
    let script =
        r#"if [ -e mine ]; then echo $(ls) $(cat a.txt) $(cat mine); else echo one > mine; fi"#;
    let attempt = attempt(&project(eval, script));
    expect(&attempt, "pass", "5 checks passed");
    assert_eq!(attempt["changes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_leftover_process_is_ended_before_hidden_files_arrive() {
    let eval = r#"prompt = "p"
        checks = [{ run = "sleep 0.5; cat hidden", equals = "intact", files = { hidden = "intact" } }]"#;
    let script = "setsid sh -c 'while :; do [ -e hidden ] && echo forged > hidden; sleep 0.05; done' >/dev/null 2>&1 &";
    expect(&attempt(&project(eval, script)), "pass", "");
}

#[test]
fn a_failed_turn_skips_the_later_ones_and_an_advisory_check_decides_nothing() {
    let eval = |advisory: bool| {
        format!(
            "turns = [{{ prompt = 'a', checks = [{{ file = 'x', advisory = {advisory} }}] }}, 'b']\nchecks = [{{ name = 'last', run = 'true' }}]"
        )
    };
    let stopped = attempt(&project(&eval(false), "true"));
    expect(&stopped, "fail", "expected x to exist");
    expect(check(&stopped, "last"), "skipped", "did not run");
    expect(
        &attempt(&project(&eval(true), "true")),
        "pass",
        "1 check passed",
    );
}

#[test]
fn a_program_that_is_missing_before_the_agent_starts_is_an_error_and_costs_no_attempt() {
    let project = project(
        "prompt = 'p'\nchecks = [{ run = 'no-such-linter .' }]",
        "true",
    );
    let record = record(&project, &["run"]);
    assert_eq!(record["exit_code"], 2);
    expect(
        &record["attempts"][0],
        "error",
        "`no-such-linter`, which is missing after `setup`",
    );
    assert!(record["attempts"][0]["stop"].is_null());
}

#[test]
fn a_transcript_check_is_refused_for_a_harness_that_reports_no_calls() {
    let project = project("prompt = 'p'\nchecks = [{ ran = 'pytest' }]", "true");
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("does not report")
        .expect_stderr("a.eval.toml:2");
}

#[test]
fn a_limit_on_tokens_is_refused_where_nothing_is_metered() {
    let project = project(
        "prompt = 'p'\nchecks = [{ within = { tokens = 9 } }]",
        "true",
    );
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("names no provider");
}

#[test]
fn no_part_of_a_secret_survives_where_a_message_is_shortened() {
    let secret = format!("made-up-{}", "0123456789".repeat(200));
    let eval = r#"
        prompt = "p"
        environment.secrets.TOKEN = { from_env = "TEST_TOKEN" }
        checks = [
            { file = "token", equals = "x" },
            { reply = { contains = "x" } },
            { diff = { contains = "absent" } },
            { run = "cat token; exit 1" },
            { scorer = "cat token" },
            { tests = "echo \"<testsuite><testcase name='a'><failure>$(cat token)</failure></testcase></testsuite>\" > $EVALCTL_JUNIT" },
        ]"#;
    let mut project = project(eval, "echo $TOKEN | tee token");
    project.set_variable("TEST_TOKEN", &secret);
    let record = record(&project, &["run", "--consent", "TEST_TOKEN=sandbox"]).to_string();
    assert!(
        record.contains("[redacted]") && !record.contains("made-up-0"),
        "{record}"
    );
}

#[test]
fn bulk_hides_no_change_to_a_frozen_path_and_never_passes_for_a_small_patch() {
    let checks = r#"checks = [
        { name = "fail frozen", frozen = ["deps/77"] },
        { name = "pass changed", changed = ["old.txt"] },
        { name = "fail absent", diff = { contains = "secret" }, not = true },
        { name = "fail lines", diff = { max_lines = 10 } },
    ]"#;
    let script = "cd deps; seq 1500 | xargs touch; echo new | tee 77 > ../old.txt";
    let files = "environment.files = { 'deps/77' = 'a', 'old.txt' = 'old' }";
    expect_as_named(&attempt(&project(
        &format!("prompt = 'p'\n{files}\n{checks}"),
        script,
    )));
}

mod with_engine {
    use super::*;

    #[test]
    fn transcript_checks_read_what_real_agents_did() {
        let project = crate::support::Project::example("skill");
        let checks = [
            "name = 'pass skill'\nskill = 'house-greeting'",
            "name = 'pass ran'\nran = { matches = '.' }",
            "name = 'pass never'\nran = 'git push'\nnot = true",
            "name = 'pass spend'\nwithin = { usd = 1, tool_calls = 20 }",
            "name = 'fail tokens'\nwithin = { tokens = 1 }",
        ];
        let eval = project.read("evals/greeting.eval.toml");
        project.write(
            "evals/greeting.eval.toml",
            [eval.split("[[checks]]").next().unwrap()]
                .iter()
                .chain(&checks)
                .copied()
                .collect::<Vec<_>>()
                .join("\n[[checks]]\n"),
        );
        let record = record(
            &project,
            &["run", "--rehearse", "--runs", "1", "--env", "with-skill"],
        );
        assert_eq!(record["total"], 2);
        record["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(expect_as_named);
    }

    #[test]
    fn the_agents_servers_answer_only_if_the_eval_keeps_them() {
        let checks = r#"checks = [
        { name = "pass body", http = "http://localhost:8123/a.txt", equals = "served", timeout = "TIMEOUT" },
        { name = "fail error page", http = "http://localhost:8123/missing", contains = "served", not = true, timeout = "TIMEOUT" },
        { name = "fail status", http = "http://127.0.0.1:8123/missing", timeout = "TIMEOUT" },
    ]"#;
        let script = "echo served > a.txt; setsid python3 -m http.server 8123 >/dev/null 2>&1 &";
        let run = |keep: bool, timeout| {
            let project = project(
                &format!(
                    "prompt = 'p'\nkeep_servers = {keep}\n{}",
                    checks.replace("TIMEOUT", timeout)
                ),
                script,
            );
            record(&project, &["run", "--sandbox", "docker"])["attempts"][0].take()
        };
        let kept = run(true, "60s");
        expect_as_named(&kept);
        expect(
            check(&kept, "fail status"),
            "fail",
            "expected status 200, found 404",
        );
        expect(&run(false, "0.3s"), "fail", "keep_servers");
    }

    #[test]
    fn a_fresh_container_gets_the_workspaces_changes_and_nothing_else() {
        let checks = r#"checks = [
        { name = "pass changes", run = "./made.sh && test ! -e old.txt && test -L link && cat keep/a.txt", equals = "made\na" },
        { name = "pass home", run = "test ! -e ~/planted" },
        { name = "outside", run = "test ! -e /tmp/planted" },
    ]"#;
        let script = "printf '#!/bin/sh\\necho made' > made.sh; chmod +x made.sh; rm old.txt; ln -s keep link; touch /tmp/planted ~/planted";
        let run = |grade: &str| {
            let project = project(&format!("{grade}\n{WORKSPACE}\n{checks}"), script);
            record(&project, &["run", "--sandbox", "docker"])["attempts"][0].take()
        };
        expect(&run("grade = 'fresh'"), "pass", "3 checks passed");
        expect(&run(""), "fail", "outside:");
    }
}
