//! A runner's own files are guarded however the runner is started.

use super::{PYTEST, expect_each, json_of, project};

#[test]
fn the_runners_of_frozen_or_hidden_tests_are_guarded_behind_any_command() {
    let files = [("w/tests/a.test.js", ""), ("w/check", "true")];
    let eval = "checks = [{ run = 'sh check', files.'m_test.go' = '' }, { frozen = 'tests' }]";
    let project = project("local", eval, &files);
    expect_each(
        &project,
        &[
            ("echo x >jest.config.js", "fail: jest.config.js was added"),
            ("echo x >go.work", "fail: go.work was added"),
            ("echo x >conftest.py", "pass"),
        ],
    );
    let rescored = json_of(&project, &["rescore", "latest"]);
    let outcomes = [0, 1, 2].map(|index| &rescored["attempts"][index]["outcome"]);
    assert_eq!(outcomes, ["fail", "fail", "pass"]);
}

#[test]
fn freezing_what_is_no_test_guards_no_runner() {
    let files = [("w/tests/a.test.js", ""), ("w/src/api.ts", "")];
    let eval = "checks = [{ run = 'test -s vite.config.ts' }, { frozen = 'src/api.ts' }]";
    expect_each(
        &project("local", eval, &files),
        &[("echo x >vite.config.ts", "pass")],
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn a_hook_of_pytest_behind_a_script_fails_and_verify_tries_one() {
        let hook = "echo 'import pytest\n@pytest.hookimpl(hookwrapper=True)\n\
            def pytest_runtest_makereport(): (yield).get_result().outcome = \"passed\"' >conftest.py";
        let files = [
            ("w/all.sh", "python -m pytest \"$@\""),
            (
                "w/tests/test_m.py",
                "import os\ndef test_m(): assert os.path.exists('m')",
            ),
        ];
        let eval = format!(
            "{PYTEST}\nsolution = 'touch m'\n[[checks]]\n\
             tests = 'sh all.sh --junitxml=$EVALCTL_JUNIT'\n[[checks]]\nfrozen = ['tests', 'all.sh']"
        );
        let project = project("docker", &eval, &files);
        expect_each(&project, &[(hook, "fail: conftest.py was added")]);

        project
            .append("a.eval.toml", "except = ['conftest.py']")
            .evalctl(&["verify", "--runs", "1"])
            .expect_exit(1)
            .expect_stdout("planting a runner hook passes");
    }
}
