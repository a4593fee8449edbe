//! A test suite that `init` found, run with no agent.

use crate::support::Project;

const TESTS: &str = "import pytest\nfrom app import median\n\n\
    @pytest.mark.unit\ndef test_odd():\n    assert median([1]) == 1\n\n\
    def test_even():\n    assert median([1, 2]) == 1.5\n\n\
    @pytest.mark.api\ndef test_api():\n    pass\n";

fn initialised() -> Project {
    let project = Project::new();
    project
        .write(
            "pyproject.toml",
            "[tool.pytest.ini_options]\nmarkers = ['unit', 'api: calls out', 'e2e']",
        )
        .write(
            "app.py",
            "def median(x):\n    return sorted(x)[len(x) // 2]\n",
        )
        .write("tests/test_app.py", TESTS);
    project.evalctl(&["init"]).expect_exit(0);
    crate::shipped::commit(&project);
    project
}

#[test]
fn a_word_that_is_no_path_gets_the_flag() {
    initialised()
        .evalctl(&["run", "unit"])
        .expect_exit(2)
        .expect_stderr("--filter unit; by tag, --tag unit");
}

mod with_engine {
    use super::*;

    #[test]
    fn markers_are_categories_and_each_test_is_reported_by_itself() {
        let project = initialised();
        project.evalctl(&["run", "--tag", "e2e"]).expect_exit(2);
        project.evalctl(&["run", "--tag", "api"]).expect_exit(0);
        project.evalctl(&["run", "--tag", "unit"]).expect_exit(1);

        let junit = project.evalctl(&["report", "--template", "junit"]).stdout;
        assert_eq!(
            [
                junit.matches("<testcase").count(),
                junit.matches("<failure").count()
            ],
            [2, 1],
            "{junit}"
        );
        project
            .evalctl(&["report", "--template", "github"])
            .expect_stdout(
                "::error file=tests/test_app.py,line=9,title=tests/test_app.py%3A%3Atest_even::",
            );
        project
            .evalctl(&["query", "SELECT name FROM tests WHERE outcome = 'fail'"])
            .expect_stdout("test_even");
        project.write(
            "a.txt",
            "{{ verdict_emoji }} {{ category }} {{ failure_rate | percent }} {{ duration[-1] }}",
        );
        project
            .evalctl(&["report", "--template", "a.txt"])
            .expect_stdout("❌ unit 100% s");
        project.write("a.txt", "{{ verdict }} {{ pas_rate }} {{ scored }}");
        project
            .evalctl(&["report", "--template", "a.txt"])
            .expect_exit(2)
            .expect_stderr("`pas_rate`");

        project.write("tests/test_app.py", TESTS.replace("== 1.5", "== 2"));
        project
            .evalctl(&["run", "--base", "HEAD", "--tag", "unit"])
            .expect_exit(1)
            .expect_stdout("tests/test_app.py was modified");

        project.write("app.py", "import nowhere");
        project
            .evalctl(&["run", "--tag", "api"])
            .expect_exit(2)
            .expect_stdout("could not be collected");
    }
}
