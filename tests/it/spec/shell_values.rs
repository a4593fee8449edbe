//! A case's values in shell commands.

use std::process::Command;

use evalctl_spec::CheckKind;
use serde_json::json;

use super::*;

const VALUES: [&str; 8] = [
    "plain",
    "END",
    "",
    "two  words",
    "one; echo two",
    r#"it's "$HOME" `echo a` $(echo b) \ * )"#,
    "a\nEND\necho b",
    "é {v}",
];

/// Each command, and what it prints with `VALUE` for the value.
const COMMANDS: [(&str, &str); 31] = [
    ("cat <<END\n{v}\nEND", "VALUE\n"),
    ("cat <<'THE END'\n{v}\nTHE END", "VALUE\n"),
    (
        "cat <<END\n$(printf '<%s>' {v} '{v}')\nEND",
        "<VALUE><VALUE>\n",
    ),
    (
        "echo '<<END'\nprintf '<%s>' {v} # {v}\nEND() { :; }",
        "<<END\n<VALUE>",
    ),
    (
        r#"a=1; printf '<%s>' $a{v} "C:\{v}""#,
        r"<1VALUE><C:\VALUE>",
    ),
    (
        r#"printf %s "$(case a in a) printf '<%s>' '{v}';; esac)""#,
        "<VALUE>",
    ),
    (r#"sh -c 'printf "<%s>" {v} "{v}"'"#, "<VALUE><VALUE>"),
    (
        r#"bash -ec "printf '<%s>' {v} '{v}' \"{v}\"""#,
        "<VALUE><VALUE><VALUE>",
    ),
    (r#"sh -c "sh -c 'printf %s {v}'""#, "VALUE"),
    (r#"sh -c 'printf "<%s>" "$1"' sh {v}"#, "<VALUE>"),
    (r#"eval "printf '<%s>' {v}""#, "<VALUE>"),
    ("eval printf %s {v}", "VALUE"),
    ("trap 'printf %s {v}' EXIT", "VALUE"),
    ("sh <<END\nprintf '<%s>' {v} '{v}'\nEND", "<VALUE><VALUE>"),
    ("bash -s <<'END'\nprintf '<%s>' \"{v}\"\nEND", "<VALUE>"),
    ("printf '<%s>' {v}", "<VALUE>"),
    ("printf '<%s>' a{v}b {{ v }}", "<aVALUEb><VALUE>"),
    (r#"printf '<%s>' "it's {v}""#, "<it's VALUE>"),
    (r#"printf '<%s>' 'say "{v}" {v}'"#, r#"<say "VALUE" VALUE>"#),
    (r#"printf %s "$(printf '<%s>' {v})""#, "<VALUE>"),
    (r#"printf %s "$(printf '<%s>' "{v}")""#, "<VALUE>"),
    (
        r#"printf %s "$(printf '<%s>' 'f() {v}') '{v}'""#,
        "<f() VALUE> 'VALUE'",
    ),
    (r#"printf %s "`printf '<%s>' {v}`""#, "<VALUE>"),
    (
        "printf '<%s>' '$(' '{v}' $((1 << 2)) {v}",
        "<$(><VALUE><4><VALUE>",
    ),
    ("# It's a comment on {v}.\nprintf '<%s>' {v}", "<VALUE>"),
    ("v=own; printf '<%s>' ${v} {v}", "<own><VALUE>"),
    (
        "cat <<END\nit's $((1 + 1)) {v}\nEND\nprintf '<%s>' {v}",
        "it's 2 VALUE\n<VALUE>",
    ),
    (
        "cat <<'END'\n$HOME `a` \\n \\\n'{v}'\nEND",
        "$HOME `a` \\n \\\n'VALUE'\n",
    ),
    ("cat <<-\"END\"\n\t<{v}>\n\tEND", "<VALUE>\n"),
    ("cat <<'A'; cat <<'B'\n$0\nA\n$0 {v}\nB", "$0\n$0 VALUE\n"),
    (
        "printf %s \"$(cat <<'END'\n<{v}>\nEND\n)\" '{v}'",
        "<VALUE>VALUE",
    ),
];

fn turn_with(value: &str, check: Value, solution: &str) -> Turn {
    let eval = json!({ "prompt": "p", "cases": [{ "vars": { "v": value } }], "checks": [check], "solution": solution });
    let dir = tempfile::tempdir().unwrap();
    let evals = spec::parse_evals(
        eval.to_string().as_bytes(),
        "a.eval.yaml",
        dir.path(),
        spec::Depth::Full,
    );
    evals.unwrap().remove(0).cases.remove(0).turns.remove(0)
}

fn printed_by(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_value_stays_text_wherever_it_stands() {
    for (command, expected) in COMMANDS {
        for value in VALUES {
            let expected = expected.replace("VALUE", value);
            let turn = turn_with(value, json!({ "run": command }), command);
            let CheckKind::Run(run) = &turn.checks[0].kind else {
                panic!()
            };
            let solution = turn.solution.unwrap().run.unwrap();
            for shell in ["sh", "bash"] {
                let check = printed_by(
                    Command::new(shell)
                        .args(["-c", &run.command])
                        .envs(&run.exec.env),
                );
                assert_eq!(check, expected, "{shell}: {:?}", run.command);
                assert_eq!(
                    printed_by(Command::new(shell).args(["-c", &solution])),
                    expected,
                    "{shell}: {solution:?}"
                );
            }
        }
    }
}

#[test]
fn a_value_that_the_shell_would_work_out_or_lose_is_refused() {
    let load = |command: &str, value: &str| {
        let eval = json!({ "cases": [{ "vars": { "v": value } }], "checks": [{ "run": command }] });
        let project = project();
        project.write("a.eval.yaml", eval.to_string());
        project
    };
    for command in [
        "echo $(({v} + 1))",
        "[[ {v} -eq 1 ]]",
        "echo ${a:{v}}",
        "sudo sh -c 'cat {v}'",
    ] {
        assert_lines(
            &errors(&load(command, "a[$(echo 1)]"), &[]),
            &["a value would run as code here"],
        );
        assert_lines(&warnings(&load(command, "41"), &[]), &[]);
    }
    let command = "echo $(({v} + 1)) {1..{v}}; sh -c {v} 2>/dev/null";
    let solution = turn_with("2", json!({ "run": "true" }), command).solution;
    let script = solution.unwrap().run.unwrap();
    assert_eq!(
        printed_by(Command::new("bash").args(["-c", &script])),
        "3 1 2\n"
    );
}

#[test]
fn the_words_that_start_a_command_and_a_whole_command_are_put_in_as_they_are() {
    for (command, value, expected) in [
        ("python -m {v} -q", "pytest", "python -m pytest -q"),
        ("{v}", "a; b", "a; b"),
    ] {
        let turn = turn_with(value, json!({ "run": command }), "true");
        let CheckKind::Run(run) = &turn.checks[0].kind else {
            panic!()
        };
        assert_eq!(run.command.as_str(), expected);
        assert!(run.exec.env.is_empty());
    }
}

#[test]
fn a_command_is_hashed_as_if_its_value_were_typed_in_place() {
    let awkward = r#"it's "$a""#;
    for (value, command, typed) in [
        ("a/b", r#"cat '{v}' "{v}" {v}"#, r#"cat 'a/b' "a/b" a/b"#),
        (awkward, "echo {v}", r#"echo "it's \""'$a"'"#),
        (awkward, "echo '{v}'", r#"echo 'it'\''s "$a"'"#),
        (awkward, r#"echo "{v}""#, r#"echo "it's \"\$a\"""#),
        (
            awkward,
            "cat <<'END'\n{v}\nEND",
            "cat <<'END'\nit's \"$a\"\nEND",
        ),
    ] {
        let hash_of = |text: &str| {
            let turn = turn_with(
                value,
                json!({ "name": "a", "run": text, "contains": "{v}" }),
                text,
            );
            spec::hash::of(&(&turn.checks, &turn.solution))
        };
        assert_eq!(hash_of(command), hash_of(typed), "{command}");
    }
}

#[test]
fn a_value_is_one_argument_of_a_test_runner() {
    for value in VALUES {
        let turn = turn_with(
            value,
            json!({ "tests": "pytest -k {v}", "args": "-m 'not {v}'" }),
            "true",
        );
        let CheckKind::Tests(tests) = &turn.checks[0].kind else {
            panic!()
        };
        assert_eq!(tests.runner, spec::Runner::Pytest);
        assert_eq!(tests.args, ["-k", value, "-m", &format!("not {value}")]);
    }
}

#[test]
fn values_reach_the_checks_of_a_run() {
    let cases = VALUES.map(|value| json!({ "vars": { "v": value } }));
    let check = json!({ "run": r#"printf %s "$(printf '<%s>' {v})""#, "equals": "<{v}>" });
    let project = project();
    project.write(
        "a.eval.yaml",
        json!({ "cases": cases, "checks": [check] }).to_string(),
    );
    project
        .evalctl(&["run", "--sandbox", "local"])
        .expect_exit(0)
        .expect_stdout("8 passed");
}
