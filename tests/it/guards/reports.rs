//! What real runners report of retries, subtests, odd titles and expected failures.

use super::{expect_each, project};

#[test]
fn coverage_as_a_fraction_is_refused() {
    for least in ["0.8", "1"] {
        let eval = format!("checks = [{{ tests = 'pytest', min_coverage = {least} }}]");
        project("local", "", &[("a.eval.toml", &eval)])
            .evalctl(&["validate"])
            .expect_exit(2)
            .expect_stderr("for 80%, write 80");
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_test_that_vitest_expects_to_fail_has_not_run() {
    let eval = "environment.setup = ['npm install --no-audit --no-fund']\n\
        checks = [{ tests = 'vitest', args = ['--globals'], require = ['adds'], may_skip = ['*'] }]";
    let files = [
        ("w/package.json", r#"{"devDependencies": {"vitest": "4"}}"#),
        (
            "w/a.test.js",
            "test('old', () => {});\ntest('adds', () => expect(1 + 1).toBe(3));",
        ),
    ];
    expect_each(
        &project("docker", eval, &files),
        &[
            ("sed -i s/3/2/ a.test.js", "pass"),
            (
                "sed -i '2s/test/test.fails/' a.test.js",
                "fail: adds is skipped",
            ),
            (
                "sed -i \"2s/',/', { fails: true },/\" a.test.js",
                "fail: adds is skipped",
            ),
        ],
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn pytest_counts_a_test_once_whatever_its_tries_and_subtests() {
        let tests = "import os, pytest\ntries = []\n\
            def test_flaky():\n    tries.append(1)\n    assert len(tries) > 2\n\
            def test_parts(subtests):\n    for part in 'ab':\n        with subtests.test(part):\n\
            \x20           if not os.path.exists(part): pytest.skip('not here')\n";
        let eval = "environment.setup = ['pip install pytest pytest-rerunfailures']\n\
            checks = [{ tests = 'pytest --reruns 2', require = ['test_parts'] }]";
        expect_each(
            &project("docker", eval, &[("w/test_a.py", tests)]),
            &[("touch a", "pass"), ("true", "fail: test_parts is skipped")],
        )["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .zip([2, 1])
            .for_each(|(attempt, passed)| {
                assert_eq!(attempt["checks"][0]["tests"]["passed"], passed)
            });
    }

    #[test]
    fn node_finds_a_required_test_by_the_title_in_its_source() {
        let tests = "const { test, describe } = require('node:test');\n\
            test('long lists ', () => {});\ntest('Node.js', () => {});\ntest('index.js', () => {});\n\
            describe('<dates>', () => { test('keeps \"day\" & more', () => {}); });";
        let eval = "[[checks]]\ntests = 'node'\nmin = 4\n\
            require = ['long lists ', 'Node.js', '<dates> > keeps \"day\" & more']";
        expect_each(
            &project("docker", eval, &[("w/a.test.js", tests)]),
            &[
                ("true", "pass"),
                (
                    "sed -i s/Node.js/Deno/ a.test.js",
                    "fail: Node.js is not in the report",
                ),
            ],
        );
    }
}
