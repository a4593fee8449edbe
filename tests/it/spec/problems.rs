//! What a user is told about files that are wrong.

use super::*;

#[test]
fn all_problems_of_all_files_come_at_once() {
    let project = project();
    project.write("evalctl.toml", "jobs = 0\n[judge]\nthreshold = 80\n");
    project.write(
        "a.eval.toml",
        "promt = \"x\"\nruns = 0\nruns = 2\n[environment]\ntimeout = \"1m\"\n[[checks]]\nrn = \"x\"\n",
    );
    project.write("b.eval.yaml", "prompt: x\ntrials: 3\nprompt: y\n");
    assert_lines(
        &errors(&project, &[]),
        &[
            "a.eval.toml:1: unknown key `promt` in an eval file | did you mean `prompt`?",
            "a.eval.toml:2: `runs` must be a whole number of at least 1, but it is `0`",
            "a.eval.toml:3: duplicate key `runs`",
            "a.eval.toml:5: unknown key `timeout` in an environment | it is a key of the eval itself",
            "a.eval.toml:7: unknown kind of check `rn` | did you mean `run`?",
            "b.eval.yaml:1: this eval has no checks",
            "b.eval.yaml:2: unknown key `trials` in an eval file | did you mean `runs`?",
            "b.eval.yaml:3: duplicate key `prompt`",
            "evalctl.toml:1: `jobs` must be",
            "evalctl.toml:3: `threshold` must be a fraction, but it is `80` | for 80%, write 0.8",
        ],
    );
    let shown = project.evalctl(&["validate"]).expect_exit(2);
    assert!(
        shown
            .stderr
            .contains("a.eval.toml:1:1\n  |\n1 | promt = \"x\"\n  | ^^^^^\n"),
        "{}",
        shown.stderr
    );
}

#[test]
fn each_mistake_draws_one_message_with_its_fix() {
    let mistakes = [
        ("checks: [{run: a, file: b}]", "both `run` and `file`"),
        ("checks: [{type: command}]", "a check has no `type`"),
        (
            "checks: [{frozen: [a], contains: b}]",
            "unknown key `contains` in a `frozen` check",
        ),
        ("checks: [{frozen: []}]", "`frozen` is empty"),
        (
            "checks: [{frozen: ['tests\\**']}]",
            "separates folders with `/`",
        ),
        ("checks: [{reply: {}}]", "anything would pass"),
        ("checks: [{reply: {contains: ''}}]", "anything would pass"),
        ("checks: [{diff: {}}]", "anything would pass"),
        (
            "checks: [{run: a, advisory: true}]",
            "every check of this eval is advisory",
        ),
        (
            "checks: [{run: a, matches: '('}]",
            "not a valid regular expression: unclosed group",
        ),
        (
            "checks: [{run: a, matches: \"\\bx\"}]",
            "`\\b` is a backspace",
        ),
        ("checks: [{run: a, min: 1}]", "`min` needs `json_path`"),
        (
            "checks: [{run: a, json_schema: {$ref: 'file:///nowhere.json'}}]",
            "not a valid JSON Schema",
        ),
        ("checks: [{tests: pytets}]", "did you mean `pytest`?"),
        ("checks: [{file: ../x}]", "not a path inside the workspace"),
        (
            "checks: [{run: a, name: n}, {run: b, name: n}]",
            "another check has this name",
        ),
        (
            "checks: [{skill: nowhere}]",
            "no environment of this eval lists the skill `nowhere`",
        ),
        (
            "checks: [{run: a, service: web}]",
            "`service` needs a Compose project",
        ),
        ("checks: [{run: !x a}]", "is read as a YAML tag"),
        ("checks: [make test]", "a check is a table"),
        (
            "turns: [{prompt: a, checks: [{run: a, files: {t: x}}]}, b]",
            "in its next turn",
        ),
        (
            "prompt:\nchecks: [{run: a}]",
            "`prompt` must be text, but it is empty",
        ),
        (
            "prompt: a\nturns: [b]\nchecks: [{run: a}]",
            "both `prompt` and `turns`",
        ),
        (
            "prompt: a\nsolution: [a, b]\nchecks: [{run: a}]",
            "2 solutions for 1 turn\n",
        ),
        ("timeout: soon\nchecks: [{run: a}]", "a length of time"),
        (
            "gate: {min_lift: 0.1}\nchecks: [{run: a}]",
            "`min_lift` needs a variant",
        ),
        (
            "variants: {control: {rules: [a]}}\nchecks: [{run: a}]",
            "cannot be named `control`",
        ),
        (
            "environment: {allow: ['https://example.com/x']}\nchecks: [{run: a}]",
            "write \"example.com\"",
        ),
        (
            "environment: {limits: {memory: 512}}\nchecks: [{run: a}]",
            "write it with a unit",
        ),
        (
            "environment: {workspace: nowhere}\nchecks: [{run: a}]",
            "`nowhere` does not exist",
        ),
        (
            "environment: base\nchecks: [{run: a}]",
            "there is no environment `base`",
        ),
        (
            "checks: [{run: a}]\n---\nchecks: [{run: a}]",
            "a second YAML document",
        ),
        ("prompt: a: b", "not valid YAML"),
        ("prompt:\u{a0}a\nruns: 1", "line 1 holds a no-break space"),
    ];
    let dir = tempfile::tempdir().unwrap();
    for (text, expected) in mistakes {
        let error = spec::parse_evals(
            text.as_bytes(),
            "a.eval.yaml",
            dir.path(),
            spec::Depth::Full,
        )
        .unwrap_err()
        .to_string();
        assert!(
            error.contains(expected) && error.ends_with("found 1 problem"),
            "{text}\n{error}"
        );
    }
}

#[test]
fn settings_that_would_expose_a_key_are_refused_without_showing_it() {
    let project = project();
    project.write(
        "evalctl.toml",
        "[providers.a]\nkey_env = \"sk-made-up-key\"\nbase_url = \"http://example.com\"\n",
    );
    project.write("a.eval.toml", CHECK);
    let shown = project
        .evalctl(&["validate", "--json"])
        .expect_exit(2)
        .expect_stderr("plain HTTP")
        .expect_stderr("evalctl.toml:2");
    assert!(!shown.all().contains("sk-made-up-key"));
}

#[test]
fn two_evals_cannot_share_a_name() {
    let project = project();
    project
        .write("a/x.eval.toml", CHECK)
        .write("b/x.eval.toml", CHECK);
    assert_lines(
        &errors(&project, &[]),
        &["another eval is named `x`, at a/x.eval.toml"],
    );
}

#[test]
fn control_characters_in_a_file_never_reach_the_terminal() {
    let project = project();
    project.write(
        "a.eval.yaml",
        "\"\\e[2J\": 1\nenvironment: \"\\e[2J\"\nchecks: [{\"\\e[2J\": a}]",
    );
    assert!(
        !project
            .evalctl(&["validate"])
            .expect_exit(2)
            .all()
            .contains('\x1b')
    );
}

#[test]
fn files_past_the_limits_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!(
            "a{level}: &a{level} [{}]\n",
            vec![format!("*a{}", level - 1); 9].join(", ")
        );
    }
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let project = project();
    project
        .write("a.eval.yaml", bomb)
        .write("b.eval.yaml", format!("a: {}", &nested[99_900..100_100]));
    project
        .write("c.eval.toml", format!("a = {nested}"))
        .write("d.eval.toml", format!("{} = 1", ["a"; 70].join(".")));
    project
        .write("e.eval.toml", format!("cases = \"e.json\"{CHECK}"))
        .write("e.json", &nested);
    std::fs::File::create(project.root().join("f.eval.toml"))
        .unwrap()
        .set_len(33 << 20)
        .unwrap();
    let found = errors(&project, &[]);
    assert_lines(
        &found,
        &[
            "aliases expand past",
            "nested more than 64",
            "c.eval.toml:1",
            "nested",
            "nested",
            "limit of 32 MiB",
        ],
    );
}

#[test]
fn validate_checks_the_harnesses_that_the_files_choose() {
    let project = project();
    project.write(
        "evalctl.toml",
        "harness = \"claud-code\"\n[harnesses.mine]\ncommand = \"sh\"",
    );
    project
        .write(
            "a.eval.yaml",
            "prompt: p\nharness: mine\nchecks: [{ran: ls}]",
        )
        .write("b.eval.yaml", "prompt: p\nchecks: [{run: x}]");
    assert_lines(
        &errors(&project, &[]),
        &[
            "evalctl.toml:1: there is no harness `claud-code`",
            "a.eval.yaml:3: mine cannot be graded",
        ],
    );
}
