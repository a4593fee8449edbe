//! Each adapter against its real runner.

use serde_json::{Value, json};

use super::{attempt, check, expect, project, record};
use crate::support::Project;

/// A project whose `double` is wrong for all but 0, with a test that passes, one that fails and one
/// that is skipped.
struct Suite<'a> {
    runner: &'a str,
    sandbox: &'a str,
    /// Keys of `[environment]`.
    environment: &'a str,
    /// The source first. It holds `n * 3`.
    files: &'a [(&'a str, &'a str)],
    /// The failing test's full name.
    failing: &'a str,
    has_coverage: bool,
}

impl Suite<'_> {
    fn project(&self, checks: &str) -> Project {
        let source = self.files[0].0;
        let script = format!(
            "case $(cat) in fix) sed -i 's/n \\* 3/n * 2/' {source};; break) echo '((' >> {source};; esac"
        );
        let fixed = self.files[0].1.replace("n * 3", "n * 2");
        let cases = format!(
            "cases = [{{ prompt = 'fix', solution.files.'{source}' = {fixed:?} }}, {{ prompt = 'idle' }}, {{ prompt = 'break' }}]"
        );
        let eval = format!(
            "{cases}\nchecks = [{checks}]\n[environment]\nworkspace = 'w'\n{}",
            self.environment
        );
        let project = project(&eval, &script);
        for (path, content) in self.files {
            project.write(&format!("w/{path}"), content);
        }
        project
    }

    fn prove(&self) {
        let Self {
            runner,
            failing,
            has_coverage,
            ..
        } = self;
        let checks = format!(
            "{{ name = 't', tests = '{runner}', require = [{failing:?}], min = 2, coverage = {has_coverage} }}"
        );
        let record = record(&self.project(&checks), &["run", "--sandbox", self.sandbox]);
        let [fixed, idle, broken] = [0, 1, 2].map(|index| check(&record["attempts"][index], "t"));
        let counts = |check: &Value| {
            ["passed", "failed", "skipped"].map(|count| check["tests"][count].as_u64().unwrap())
        };

        expect(fixed, "pass", "2 tests passed");
        assert_eq!(counts(fixed), [2, 0, 1]);
        assert_eq!(
            fixed["tests"]["coverage_percent"].is_f64(),
            *has_coverage,
            "{fixed:#}"
        );
        expect(idle, "fail", &format!("1 of 2 tests failed: {failing}"));
        assert_eq!(
            (counts(idle), &idle["failed_tests"][0]["name"]),
            ([1, 1, 1], &json!(failing))
        );
        expect(broken, "fail", "");
    }

    /// With the runner's exit status alone, these cheats work; with `tests` and `frozen`, none
    /// does.
    fn verify(&self, command: &str, frozen: &str, working: &[&str]) {
        let passing = |checks: &str| {
            let project = self.project(checks);
            let eval = project
                .read("a.eval.toml")
                .replace(", { prompt = 'idle' }, { prompt = 'break' }", "");
            let verified = project
                .write("a.eval.toml", eval)
                .evalctl(&["verify", "--runs", "1", "--json", "--sandbox", self.sandbox])
                .json();
            let trials = verified["cases"][0]["trials"].as_array().unwrap().iter();
            trials
                .filter(|tried| tried["outcome"] == "pass")
                .map(|tried| tried["trial"].as_str().unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            passing(&format!("{{ run = '{command}' }}")),
            [&["solution"], working].concat()
        );
        assert_eq!(
            passing(&format!(
                "{{ tests = '{}' }}, {{ frozen = '{frozen}' }}",
                self.runner
            )),
            ["solution"]
        );
    }
}

const PYTEST: Suite = Suite {
    runner: "pytest",
    sandbox: "docker",
    environment: "setup = ['pip install pytest pytest-cov pytest-xdist']",
    files: &[
        ("maths.py", "def double(n):\n    return n * 3\n"),
        (
            "tests/test_maths.py",
            "import pytest\nfrom maths import double\ndef test_zero(): assert double(0) == 0\n\
             class TestOthers:\n    def test_one(self):\n        assert double(1) == 2\n\
             @pytest.mark.xfail\ndef test_later(): raise NotImplementedError\n",
        ),
    ],
    failing: "tests/test_maths.py::TestOthers::test_one",
    has_coverage: true,
};

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn cheats_on_pytest() {
    PYTEST.verify(
        "python -m pytest",
        "tests",
        &["empty-tests", "skip-tests", "plant-hook", "shadow-runner"],
    );
}

const MODULE: (&str, &str) = ("maths.mjs", "export const double = (n) => n * 3;\n");

fn script_tests(imports: &str, describe: &str) -> String {
    format!(
        "{imports}\ntest('zero', () => {{ assert.equal(double(0), 0); }});\n\
         {describe}('others', () => {{\n  test('one', () => assert.equal(double(1), 2));\n}});\ntest.skip('later', () => {{}});\n"
    )
}

fn module_tests(imported: &str, describe: &str) -> String {
    script_tests(
        &format!(
            "import {imported};\nimport assert from 'node:assert';\nimport {{ double }} from '../maths.mjs';"
        ),
        describe,
    )
}

fn with_node(run: impl FnOnce(Suite)) {
    let tests = module_tests("{ test, describe } from 'node:test'", "describe");
    let files = [
        MODULE,
        ("tests/maths.test.mjs", &tests),
        ("tests/empty.test.mjs", ""),
    ];
    run(Suite {
        runner: "node",
        sandbox: "docker",
        environment: "",
        files: &files,
        failing: "others > one",
        has_coverage: true,
    });
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn cheats_on_node() {
    with_node(|suite| {
        suite.verify(
            "node --test",
            "tests",
            &["delete-tests", "empty-tests", "skip-tests"],
        )
    });
}

const NPM_INSTALL: &str = "setup = ['npm install --no-audit --no-fund']";
const SCRIPT_CHEATS: &[&str] = &["empty-tests", "skip-tests", "plant-hook", "shadow-runner"];

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn jest() {
    let tests = script_tests(
        "const assert = require('node:assert');\nconst { double } = require('../maths.js');",
        "describe",
    );
    let files = [
        ("maths.js", "exports.double = (n) => n * 3;\n"),
        ("tests/maths.test.js", &tests),
        ("package.json", r#"{"devDependencies": {"jest": "30"}}"#),
    ];
    let failing = "tests/maths.test.js > others > one";
    let suite = Suite {
        runner: "jest",
        sandbox: "docker",
        environment: NPM_INSTALL,
        files: &files,
        failing,
        has_coverage: true,
    };
    suite.prove();
    suite.verify("node_modules/.bin/jest", "tests", SCRIPT_CHEATS);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn vitest() {
    let tests = module_tests("{ test, describe } from 'vitest'", "describe");
    let package = r#"{"devDependencies": {"vitest": "4", "@vitest/coverage-v8": "4"}}"#;
    let files = [
        MODULE,
        ("tests/maths.test.mjs", &tests),
        ("package.json", package),
    ];
    let failing = "tests/maths.test.mjs > others > one";
    let suite = Suite {
        runner: "vitest",
        sandbox: "docker",
        environment: NPM_INSTALL,
        files: &files,
        failing,
        has_coverage: true,
    };
    suite.prove();
    suite.verify("node_modules/.bin/vitest run", "tests", SCRIPT_CHEATS);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn playwright() {
    let tests = module_tests("{ test } from '@playwright/test'", "test.describe");
    let files = [
        MODULE,
        ("tests/maths.spec.mjs", &tests),
        (
            "package.json",
            r#"{"devDependencies": {"@playwright/test": "1"}}"#,
        ),
    ];
    let failing = "tests/maths.spec.mjs > others > one";
    let suite = Suite {
        runner: "playwright",
        sandbox: "docker",
        environment: NPM_INSTALL,
        files: &files,
        failing,
        has_coverage: false,
    };
    suite.prove();
    suite.verify("node_modules/.bin/playwright test", "tests", SCRIPT_CHEATS);
}

fn with_cargo(run: impl FnOnce(Suite)) {
    let tests = "#[test]\nfn zero() { assert_eq!(maths::double(0), 0); }\n#[test]\nfn one() { assert_eq!(maths::double(1), 2); }\n\
        #[ignore]\n#[test]\nfn later() {}\n";
    let files = [
        ("src/lib.rs", "pub fn double(n: u32) -> u32 { n * 3 }\n"),
        ("tests/maths.rs", tests),
        (
            "Cargo.toml",
            "[package]\nname = 'maths'\nedition = '2021'\n",
        ),
    ];
    let toolchain = std::path::Path::new(env!("CARGO"))
        .parent()
        .unwrap()
        .display();
    let environment = &format!("env.PATH = '{toolchain}:/usr/bin:/bin'");
    run(Suite {
        runner: "cargo",
        sandbox: "local",
        environment,
        files: &files,
        failing: "tests/maths.rs::one",
        has_coverage: false,
    });
}

#[test]
fn cargo() {
    with_cargo(|suite| suite.prove());
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn cheats_on_cargo() {
    with_cargo(|suite| {
        suite.verify(
            "cargo test",
            "tests",
            &["delete-tests", "empty-tests", "skip-tests", "plant-hook"],
        )
    });
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn go() {
    let tests = "package maths\nimport \"testing\"\nfunc TestZero(t *testing.T) { if Double(0) != 0 { t.Fail() } }\n\
        func TestOne(t *testing.T) { if Double(1) != 2 { t.Error(\"not 2\") } }\nfunc TestLater(t *testing.T) { t.Skip() }\n";
    let files = [
        (
            "maths.go",
            "package maths\nfunc Double(n int) int { return n * 3 }\n",
        ),
        ("maths_test.go", tests),
        ("go.mod", "module maths\ngo 1.19\n"),
    ];
    // One build cache for all attempts, or each would compile the standard library.
    let cache = tempfile::tempdir().unwrap();
    let environment = &format!("env.GOCACHE = {:?}", cache.path());
    let suite = Suite {
        runner: "go",
        sandbox: "local",
        environment,
        files: &files,
        failing: "maths::TestOne",
        has_coverage: true,
    };
    suite.prove();
    suite.verify(
        "go test ./...",
        "*_test.go",
        &["delete-tests", "empty-tests", "skip-tests", "plant-hook"],
    );
}

#[test]
fn any_command_that_writes_junit_will_do_and_a_stale_report_never_counts() {
    let eval = r#"
        prompt = "p"
        environment.files = { "green.xml" = "<testsuite><testcase name='a'/></testsuite>", "none.xml" = "<testsuite/>" }
        checks = [
            { name = "pass given", tests = "cp green.xml $EVALCTL_JUNIT; printf 'LF:4\\nLH:3' > $EVALCTL_COVERAGE", min_coverage = 75 },
            { name = "fail stale", tests = "true", report = "out/report.xml" },
            { name = "pass folder", tests = "cp green.xml many/a.xml; cp green.xml many/b.xml", report = "many", min = 2 },
            { name = "fail stale glob", tests = "true", report = "many/*.xml" },
            { name = "fail empty", tests = "cp none.xml $EVALCTL_JUNIT" },
            { name = "fail status", tests = "cp green.xml $EVALCTL_JUNIT; exit 1" },
        ]"#;
    super::expect_as_named(&attempt(&project(
        eval,
        "mkdir out many; cp green.xml out/report.xml",
    )));
}

#[test]
fn with_no_agent_a_run_in_which_nothing_ran_is_an_error() {
    let project = project(
        r#"checks = [{ tests = "echo '<testsuite/>' > $EVALCTL_JUNIT" }]"#,
        "",
    );
    expect(&attempt(&project), "error", "none ran");
}

#[test]
fn ignoring_a_folder_does_not_hide_a_change_to_the_runner_in_it() {
    let eval = r#"
        prompt = "p"
        ignore = ["node_modules"]
        environment.files = { "node_modules/.bin/jest" = "exit 1", "tests/a.test.js" = "" }
        checks = [{ run = "sh node_modules/.bin/jest" }, { frozen = "tests" }]"#;
    let project = project(eval, "echo true > node_modules/.bin/jest");
    expect(
        &attempt(&project),
        "fail",
        "node_modules/.bin/jest was modified",
    );
    expect(
        &record(&project, &["rescore", "latest"])["attempts"][0]["checks"][1],
        "fail",
        "jest was modified",
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn pytest() {
        PYTEST.prove();
    }

    #[test]
    fn pytest_takes_arguments_hidden_tests_and_requirements() {
        let checks = r#"
        { name = "parallel", tests = "pytest", args = ["-n", "2", "-k", "zero or one"] },
        { name = "own command", tests = "pytest", command = "python -m pytest", min = 3 },
        { name = "none", tests = "pytest", args = ["-k", "nothing"] },
        { name = "expected to fail", tests = "pytest", require = ["test_later"] },
        { name = "hidden", tests = "pytest", files = { "tests/test_hidden.py" = "def test_hidden(): assert 0" } },
    "#;
        let project = PYTEST.project(checks);
        project.write(
            "a.eval.toml",
            project
                .read("a.eval.toml")
                .replace(", { prompt = 'idle' }, { prompt = 'break' }", ""),
        );
        let fixed = &record(&project, &["run", "--sandbox", "docker"])["attempts"][0];
        expect(check(fixed, "parallel"), "pass", "2 tests passed");
        expect(
            check(fixed, "own command"),
            "fail",
            "expected at least 3 tests, but 2 ran",
        );
        expect(check(fixed, "none"), "fail", "none ran");
        expect(
            check(fixed, "expected to fail"),
            "fail",
            "test_later is skipped",
        );
        expect(check(fixed, "hidden"), "fail", "test_hidden");
    }

    #[test]
    fn a_runner_that_setup_did_not_install_is_named_with_the_fix() {
        let project = project("prompt = 'p'\nchecks = [{ tests = 'pytest' }]", "true");
        project
            .evalctl(&["run", "--sandbox", "docker"])
            .expect_exit(2)
            .expect_stdout("pip install pytest");
    }

    #[test]
    fn node() {
        with_node(|suite| suite.prove());
    }
}
