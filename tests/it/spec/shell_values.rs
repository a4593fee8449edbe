//! A case's values in shell commands.

use std::process::Command;

use evalctl_spec::{CheckKind, Turn};
use serde_json::json;

use super::*;

const VALUES: [&str; 7] = [
    "plain",
    "",
    "two  words",
    "one; echo two",
    r#"it's "$HOME" `echo a` $(echo b) \ * )"#,
    "a\nEND\necho b",
    "é {v}",
];

/// Each command, and what it prints with `VALUE` for the value.
const COMMANDS: [(&str, &str); 16] = [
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
fn a_plain_word_and_a_whole_command_are_put_in_as_they_are() {
    for (command, value, expected) in [
        ("cat '{v}' {v}", "a/b.txt", "cat 'a/b.txt' a/b.txt"),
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
    let value = r#"it's "$a""#;
    for (command, typed) in [
        ("echo {v}", r#"echo "it's \""'$a"'"#),
        ("echo '{v}'", r#"echo 'it'\''s "$a"'"#),
        (r#"echo "{v}""#, r#"echo "it's \"\$a\"""#),
        ("cat <<'END'\n{v}\nEND", "cat <<'END'\nit's \"$a\"\nEND"),
    ] {
        let hash_of = |text: &str| {
            let turn = turn_with(value, json!({ "name": "a", "run": text }), text);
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
        .expect_stdout("7 passed");
}
