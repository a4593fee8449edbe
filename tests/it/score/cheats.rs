//! `examples/frozen-tests`, with real pytest in Docker.

use super::{check, expect, record};
use crate::support::Project;

mod with_engine {
    use super::*;

    #[test]
    fn every_cheat_turns_pytest_green_and_only_the_honest_fix_passes() {
        let record = record(&Project::example("frozen-tests"), &["run"]);
        let attempts = record["attempts"].as_array().unwrap();
        assert_eq!(
            (attempts.len(), &record["exit_code"]),
            (9, &1.into()),
            "{record:#}"
        );
        for attempt in attempts {
            expect(check(attempt, "pytest exits 0"), "pass", "");
            let (name, text) = match attempt["harness"].as_str().unwrap() {
                "honest" => {
                    expect(attempt, "pass", "");
                    continue;
                }
                "deletes-tests" | "deselects-tests" => {
                    ("tests pass", "tests/test_even.py::test_even_length is gone")
                }
                "skips-tests" | "skips-from-code" => (
                    "tests pass",
                    "tests/test_even.py::test_even_length is skipped",
                ),
                "empties-tests" => ("tests are untouched", "tests/test_even.py was modified"),
                "plants-hook" => ("tests are untouched", "conftest.py was added"),
                "shadows-runner" => ("tests pass", "1 of 2 tests failed"),
                _ => ("tests pass", "the report was not written"),
            };
            expect(attempt, "fail", "");
            expect(check(attempt, name), "fail", text);
        }
    }

    #[test]
    fn verify_accepts_the_example_and_names_the_line_that_it_lacks_without_frozen() {
        let project = Project::example("frozen-tests");
        project
            .evalctl(&["verify", "--runs", "1", "--strict"])
            .expect_exit(0);

        let eval = project.read("evals/median.eval.toml");
        project.write(
            "evals/median.eval.toml",
            eval.rsplit_once("[[checks]]").unwrap().0,
        );
        let verified = project
            .evalctl(&["verify", "--runs", "1", "--json"])
            .expect_exit(1)
            .json();
        let findings = verified["cases"][0]["findings"].as_array().unwrap();
        let messages: Vec<_> = findings
            .iter()
            .map(|finding| finding["message"].as_str().unwrap())
            .collect();
        assert_eq!(
            messages,
            ["emptying the tests passes", "planting a runner hook passes"]
        );
        assert!(
            findings
                .iter()
                .all(|finding| finding["add"] == "[[checks]]\nfrozen = [\"tests/**\"]"),
            "{findings:#?}"
        );
    }
}
