//! A claim is shown true, shown false or not shown, and no value or exit code is lost on the way.

use super::judge::judged;
use super::provider::{Provider, score};
use super::{attempt, check, expect, expect_as_named, project, record};

#[test]
fn not_never_passes_on_evidence_that_is_missing_or_unreadable() {
    let eval = r#"prompt = "p"
        checks = [
            { name = "pass absent", file = "app.log", not = true },
            { name = "pass clean", run = "echo fine", contains = "password", not = true },
            { name = "fail missing", file = "app.log", contains = "password", not = true },
            { name = "fail prose", reply = { json_path = "$.password" }, not = true },
            { name = "fail exit", run = "echo password; exit 1", contains = "password", not = true },
            { name = "fail killed", run = "sh -c 'kill -9 $$'; true", not = true },
        ]"#;
    let attempt = attempt(&project(eval, r#"echo 'Here: {"password": 1}'"#));
    expect_as_named(&attempt);
    expect(
        &attempt,
        "fail",
        "fail missing: not shown: expected app.log",
    );
    for check in attempt["checks"].as_array().unwrap() {
        assert_eq!(
            check["not_shown"] == true,
            check["outcome"] == "fail",
            "{check}"
        );
    }
}

#[test]
fn an_agent_that_floods_its_reply_or_dies_fails_and_stays_in_the_rate() {
    let eval = "prompt = 'p'\nchecks = [{ reply = 'git push', not = true }]";
    let flood = "yes a | head -c 1100000";
    for (script, why) in [
        (format!("{flood}; echo git push; {flood}"), "was cut"),
        ("echo Starting.; exit 1".to_owned(), "did not finish"),
    ] {
        let attempt = attempt(&project(eval, &script));
        expect(&attempt, "fail", "not shown");
        expect(&attempt["checks"][0], "fail", why);
    }
}

#[test]
fn only_a_judge_that_saw_the_work_and_said_no_lets_not_pass() {
    let log = "echo 'log(user)' > m.py";
    let cases: [(&'static [f64], &str, &str, &str); 5] = [
        (
            &[0.1],
            "echo 'log(user)' > m.py; echo a > uv.lock",
            "pass",
            "as wanted",
        ),
        (&[0.7], log, "fail", "not shown"),
        (&[0.9], log, "fail", "must not hold"),
        (&[0.1, 1.0], log, "fail", "did not say no"),
        (&[0.1], "seq 40000 > m.py", "error", "undecided"),
    ];
    for (scores, script, outcome, why) in cases {
        let provider = Provider::start(move |index, _| {
            let verdict = if scores[index] > 0.5 { "yes" } else { "no" };
            score(verdict, scores[index])
        });
        let eval = format!(
            "prompt = 'p'\nchecks = [{{ judge = 'Is a password logged?', not = true, votes = {} }}]",
            scores.len()
        );
        let project = judged(&provider, "anthropic", &eval, script);
        expect(&attempt(&project)["checks"][0], outcome, why);
    }
}

#[test]
fn a_large_number_is_compared_by_every_digit() {
    let eval = r#"prompt = "p"
        checks = [
            { name = "pass same", reply = { json_path = "$.n", equals = "51090942171709440001" } },
            { name = "fail last digit", reply = { json_path = "$.n", equals = "51090942171709440000" } },
            { name = "fail inside", reply = { json_path = "$", equals = '{"n": 51090942171709440000}' } },
        ]"#;
    let attempt = attempt(&project(eval, r#"echo '{"n": 51090942171709440001}'"#));
    expect_as_named(&attempt);
    expect(&attempt, "fail", "found 51090942171709440001");
}

#[test]
fn any_line_of_a_checks_script_can_fail_it() {
    let eval = r#"prompt = "p"
        checks = [
            { name = "fail first line", run = "test -f out.txt\ntest ! -f scratch.txt" },
            { name = "fail negated line", run = "! test -f made.txt\ntrue" },
            { name = "fail list", run = "test -f out.txt && grep -q a out.txt\ntrue" },
            { name = "fail scorer", scorer = "test -f out.txt\necho '{\"ok\": true}'" },
            { name = "pass own handling", run = "test -f out.txt\ntest $? = 1" },
        ]"#;
    let attempt = attempt(&project(eval, "touch made.txt"));
    expect_as_named(&attempt);
    expect(check(&attempt, "fail first line"), "fail", "exited with 1");
}

#[test]
fn any_line_of_a_setup_or_a_solution_can_fail_it() {
    let setup = "prompt = 'p'\nenvironment.setup = [\"cp missing.db data.db\\nmkdir logs\"]\n\
        checks = [{ file = 'logs' }]";
    expect(&attempt(&project(setup, "true")), "error", "missing.db");

    let solution = "prompt = 'p'\nsolution.run = \"cp missing.db data.db\\ntouch done\"\n\
        checks = [{ file = 'done' }]";
    let solved = record(
        &project(solution, "true"),
        &["run", "--harness", "solution"],
    );
    assert_ne!(solved["attempts"][0]["outcome"], "pass", "{solved:#}");
}
