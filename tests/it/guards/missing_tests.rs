//! Tests that are hidden, frozen or failed before must run.

use super::{PYTEST, expect_each, project};

/// A runner that takes each line of `cases.test` for a test, which passes if its file exists.
const RUNNER: &str = r#"
    echo '<testsuite>'
    if [ -e broken ]; then echo '<testcase name="before all"><error/></testcase>'; else
    while read -r name; do
        [ -e "$name" ] && result= || result='<failure/>'
        echo "<testcase name=\"$name\">$result</testcase>"
    done <cases.test; fi
    echo '</testsuite>'"#;

fn with_own_runner(keys: &str, more: &[(&str, &str)]) -> crate::support::Project {
    let files = [
        ("w/run.sh", RUNNER),
        ("w/cases.test", "old\nspare\nbug\n"),
        ("w/old", ""),
        ("w/spare", ""),
    ];
    let eval = format!("[[checks]]\ntests = 'sh run.sh >$EVALCTL_JUNIT'\n{keys}");
    project("local", &eval, &[&files, more].concat())
}

#[test]
fn a_test_that_failed_before_must_run_and_one_that_passed_need_not() {
    expect_each(
        &with_own_runner("", &[]),
        &[
            ("touch bug", "pass"),
            ("touch bug; printf 'old\\nbug\\n' >cases.test", "pass"),
            ("echo old >cases.test", "fail: bug is gone"),
            ("touch new; echo new >cases.test", "fail: bug is gone"),
        ],
    );
}

#[test]
fn an_eval_may_let_a_test_go() {
    for (lifted, outcome) in [("bug", "pass"), ("*", "pass"), ("old", "fail: may_skip")] {
        let project = with_own_runner(&format!("may_skip = ['{lifted}']"), &[]);
        expect_each(&project, &[("echo old >cases.test", outcome)]);
    }
}

#[test]
fn a_failed_hook_that_was_listed_as_a_test_may_go() {
    let project = with_own_runner("", &[("w/broken", "")]);
    expect_each(&project, &[("rm broken; touch bug", "pass")]);
}

#[test]
fn a_test_that_did_not_compile_must_not_be_deleted() {
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let eval = format!(
        "environment.env.PATH = '{}:/usr/bin:/bin'\nchecks = [{{ tests = 'cargo' }}]",
        toolchain.display()
    );
    let files = [
        ("w/Cargo.toml", "[package]\nname = 'm'\nedition = '2021'"),
        ("w/src/lib.rs", "#[test]\nfn old() {}\n"),
        ("w/tests/new.rs", "#[test]\nfn calls() { m::new() }"),
    ];
    expect_each(
        &project("local", &eval, &files),
        &[
            ("echo 'pub fn new() {}' >>src/lib.rs", "pass"),
            ("rm tests/new.rs", "fail: calls is gone"),
            (
                "printf '\\nautotests = false' >>Cargo.toml",
                "fail: calls is gone",
            ),
        ],
    );
}

mod with_engine {
    use super::*;

    const OLD: (&str, &str) = ("w/tests/test_old.py", "def test_old(): pass");
    const HALF: &str = "from m import half\n\
        def test_even(): assert half(4) == 2\n\
        def test_odd(): assert half(5) == 2.5\n";
    const RIGHT: &str = "echo 'def half(n): return n / 2' >m.py";
    const GIVES_UP: &str =
        "echo 'import pytest\ndef half(n): return pytest.xfail(\"later\") if n % 2 else 2' >m.py";

    #[test]
    fn every_hidden_test_of_pytest_must_run_though_its_file_did_not_load_before() {
        let eval = format!(
            "{PYTEST}\n[[checks]]\ntests = 'pytest'\n\
             files = {{ 'test_m.py'.from = 'hidden.py', 'test_data.py' = 'ROWS = []' }}"
        );
        let wrong = "echo 'def half(n): return 2' >m.py";
        expect_each(
            &project("docker", &eval, &[OLD, ("hidden.py", HALF)]),
            &[
                (RIGHT, "pass"),
                (GIVES_UP, "fail: test_m.py::test_odd is skipped"),
                (
                    "printf '[pytest]\\ntestpaths = tests' >pytest.ini",
                    "fail: test_m.py did not run",
                ),
                (
                    &format!("{wrong}; printf '[pytest]\\naddopts = -k \"not odd\"' >pytest.ini"),
                    "fail: test_odd is gone",
                ),
            ],
        );
    }

    #[test]
    fn so_must_those_of_a_visible_file_except_for_its_own_skips() {
        let tests = format!("{HALF}import pytest\n@pytest.mark.skip\ndef test_later(): pass");
        let failing = (
            "w/tests/test_bug.py",
            "import os\ndef test_bug(): assert os.path.exists('m.py')",
        );
        let eval = format!("{PYTEST}\nchecks = [{{ tests = 'pytest' }}]");
        expect_each(
            &project(
                "docker",
                &eval,
                &[OLD, failing, ("w/tests/test_m.py", &tests)],
            ),
            &[
                (RIGHT, "pass"),
                (
                    &format!("{RIGHT}; mv tests/test_bug.py tests/test_moved.py"),
                    "pass",
                ),
                (GIVES_UP, "fail: test_odd is skipped"),
                ("touch m.py; rm tests/test_m.py", "fail: test_even is gone"),
                (
                    "echo 'half = lambda n: 2' >m.py; printf '[pytest]\\naddopts = -k \"not odd\"' >pytest.ini",
                    "fail: test_odd is gone",
                ),
                (
                    &format!("{RIGHT}; rm tests/test_bug.py"),
                    "fail: test_bug is gone",
                ),
            ],
        );
    }

    #[test]
    fn a_hidden_file_keeps_the_skips_of_the_one_that_it_replaces_behind_any_command() {
        let skip = "import pytest\n@pytest.mark.skip\ndef test_later(): pass\n";
        let eval = format!(
            "{PYTEST}\n[[checks]]\ntests = 'python -m pytest --junitxml=$EVALCTL_JUNIT'\n\
             files.'tests/test_m.py'.from = 'hidden.py'"
        );
        let files = [
            OLD,
            ("w/tests/test_m.py", skip),
            ("hidden.py", &format!("{skip}{HALF}")),
        ];
        expect_each(
            &project("docker", &eval, &files),
            &[
                (RIGHT, "pass"),
                (GIVES_UP, "fail: test_odd is skipped"),
                (
                    "echo 'collect_ignore = [\"tests/test_m.py\"]' >conftest.py",
                    "fail: tests/test_m.py did not run",
                ),
            ],
        );
    }

    #[test]
    fn code_that_ends_node_early_does_not_pass_its_hidden_tests() {
        let hidden = "const { add } = require('./cli.js');\nconst test = require('node:test');\n\
            test('loads', () => {});\n\
            test('adds', () => require('node:assert').equal(add(1, 2), 3));";
        let eval = "checks = [{ tests = 'node', files.'cli.test.js'.from = 'hidden.js' }]";
        let files = [
            ("w/old.test.js", "require('node:test')('old', () => {});"),
            ("hidden.js", hidden),
        ];
        expect_each(
            &project("docker", eval, &files),
            &[
                ("echo 'exports.add = (a, b) => a + b' >cli.js", "pass"),
                (
                    "echo 'process.exit(0)' >cli.js",
                    "fail: cli.test.js did not run",
                ),
                (
                    "echo 'exports.add = () => process.exit(0)' >cli.js",
                    "fail: may_skip",
                ),
            ],
        );
    }
}
