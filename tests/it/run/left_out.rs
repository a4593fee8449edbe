//! A run says what it left out.

use super::shell_project;

#[test]
fn a_run_that_left_a_case_out_runs_the_rest_and_passes_only_if_that_is_allowed() {
    let project = shell_project("");
    let evals = r#"{"skill_name": "word", "evals": [
        {"id": 1, "prompt": "echo plum", "assertions": [{"type": "contains", "phrase": "plum", "text": "plum"}]},
        {"id": 2, "prompt": "echo plum", "files": ["evals/gone.csv"], "assertions": [{"type": "contains", "phrase": "plum", "text": "plum"}]}
    ]}"#;
    project
        .write(
            "word/SKILL.md",
            "---\nname: word\ndescription: Use when asked for the word.\n---\nSay plum.\n",
        )
        .write("word/evals/evals.json", evals);

    let run = project.evalctl(&["run", "word"]).expect_exit(2);
    run.expect_stderr("is left out")
        .expect_stdout("1 of 2 ran")
        .expect_stdout("gone.csv");
    project
        .evalctl(&["report", "--template", "junit"])
        .expect_stdout("<error");
    project
        .evalctl(&["report", "--template", "github"])
        .expect_stdout("Only 1 of 2 ran.");

    let allowed = project.evalctl(&["run", "--resume", "latest", "--allow-partial"]);
    allowed.expect_exit(0).expect_stdout("1 of 2 ran");
}
