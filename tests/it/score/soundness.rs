//! Checks that are broken, or that can have no effect, are found before anything is spent.

use super::{attempt, expect, project, record};

const SCORER: &str = "scorer = 'python3 score.py', files = { 'score.py' = { from = 'score.py' } }";

fn scored_by(source: &str, prompt: &str, agent: &str) -> crate::support::Project {
    let project = project(
        &format!("prompt = '{prompt}'\nchecks = [{{ {SCORER} }}]"),
        agent,
    );
    project.write("score.py", source);
    project
}

#[test]
fn a_check_that_no_work_could_mend_is_refused_before_the_agent_starts() {
    for (check, source, why) in [
        (
            SCORER,
            "import forgotten_package",
            "needs `forgotten_package`",
        ),
        (SCORER, "print(", "syntax error"),
        (SCORER, "print(jsno.dumps({}))", "needs `jsno`"),
        (SCORER, "print('{\"pass\": false}')", "no JSON with `ok`"),
        ("scorer = 'python3 scorre.py'", "", "needs `scorre.py`"),
        (
            "run = \"python3 -c 'import forgotten_package'\"",
            "",
            "needs `forgotten_package`",
        ),
        (
            "run = 'if test -f a; then true', not = true",
            "",
            "syntax error",
        ),
    ] {
        let project = project(&format!("prompt = 'p'\nchecks = [{{ {check} }}]"), "true");
        project.write("score.py", source);
        let record = record(&project, &["run"]);
        assert_eq!(record["exit_code"], 2, "{check}: {source}");
        expect(&record["attempts"][0], "error", why);
        assert!(record["attempts"][0]["stop"].is_null());
    }
}

#[test]
fn a_scorer_that_crashes_for_want_of_the_work_fails_the_agent() {
    let ok = "print('{\"ok\": true}')";
    for (first_line, right) in [
        ("import solution", "touch solution.py"),
        ("int(open('answer.txt').read())", "echo 42 > answer.txt"),
        (
            "import os; assert os.path.exists('answer.txt')",
            "touch answer.txt",
        ),
    ] {
        let source = format!("{first_line}\n{ok}");
        expect(
            &attempt(&scored_by(&source, "Write solution.py.", right)),
            "pass",
            "",
        );
        let wrong = record(
            &scored_by(&source, "Write solution.py.", "touch other"),
            &["run"],
        );
        assert_eq!(wrong["exit_code"], 1, "{first_line}");
        expect(
            &wrong["attempts"][0],
            "fail",
            "not shown: the scorer exited with 1",
        );
    }
}

#[test]
fn a_scorer_that_never_gave_a_verdict_gives_the_run_none() {
    let project = scored_by(
        "import os; os.environ['THRESHOLD']",
        "p",
        "echo 42 > answer.txt",
    );
    let record = record(&project, &["run"]);
    assert_eq!(
        record["attempts"][0]["checks"][0]["crashed_as_before"],
        true
    );
    assert_eq!(record["exit_code"], 2, "{record:#}");
}

#[test]
fn a_check_that_can_have_no_effect_is_an_error_with_its_line() {
    for (check, why) in [
        ("frozen = 'test/**'", "did you mean `tests`?"),
        (
            "frozen = ['tests/**', 'tests/*.js']",
            "`tests/*.js` matches no file",
        ),
        (
            "changed = 'dist/*.js', not = true",
            "`ignore` hides every change",
        ),
        ("file = '*.log', not = true", "takes one path"),
        ("file = 'a', contains = []", "`contains` is empty"),
        ("reply = { matches = 'done|' }", "anything would pass"),
        ("ran = 'make', times = { min = 0 }", "allows any number"),
        ("judge = 'Good?', threshold = 0", "anything would pass"),
        (
            "reply.json_schema = { requried = ['a'] }",
            "did you mean `required`?",
        ),
        (
            "reply.json_schema.properties.a = { typ = 'string' }",
            "`typ` at #/properties/a",
        ),
        (
            "reply.json_schema = { type = 'array', minLength = 1 }",
            "no effect on the type",
        ),
        (
            "reply.json_schema = { format = 'emial' }",
            "did you mean `email`?",
        ),
        (
            "reply.json_schema = '{\"const\": 18446744073709551617}'",
            "too large to compare",
        ),
        (
            "reply = { json_path = '$.n', max = 9007199254740993 }",
            "too many digits",
        ),
        (
            "reply = { json_path = '$[?@ == 9007199254740993]' }",
            "a filter rounds",
        ),
    ] {
        let eval = format!(
            "prompt = 'p'\nignore = ['dist']\nenvironment.files = {{ 'tests/a.py' = '' }}\n\
             checks = [{{ {check} }}]"
        );
        let refused = project(&eval, "true").evalctl(&["validate"]).expect_exit(2);
        refused.expect_stderr(why).expect_stderr("a.eval.toml:4");
    }
}

#[test]
fn a_schema_may_name_fields_as_it_likes_and_its_formats_are_checked() {
    let eval = r##"prompt = "p"
        [[checks]]
        reply.json_schema = """{
            "x-owner": "us", "title": "A user", "shared": {"mail": {"format": "email"}},
            "properties": {"requried": {"$ref": "#/shared/mail"}}, "default": {"typ": 1}
        }""""##;
    expect(
        &attempt(&project(eval, r#"echo '{"requried": "a@example.com"}'"#)),
        "pass",
        "",
    );
    expect(
        &attempt(&project(eval, r#"echo '{"requried": "nobody"}'"#)),
        "fail",
        "email",
    );
}

#[test]
fn a_frozen_glob_is_held_against_what_setup_made() {
    let run = |glob: &str| {
        let eval = format!(
            "prompt = 'p'\nenvironment.setup = ['mkdir tests && touch tests/a.py']\n\
             checks = [{{ frozen = ['{glob}', '**/conftest.py'] }}]"
        );
        attempt(&project(&eval, "true"))
    };
    expect(&run("tests/**"), "pass", "");
    let refused = run("test/**");
    expect(&refused, "error", "`test/**` matches no file");
    assert!(refused["stop"].is_null());
}
