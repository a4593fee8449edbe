//! Answers and graders stay on the host wherever they lie.

use super::{json_of, project};
use crate::support::Project;

const SKILL: &str = "---\nname: notes\ndescription: Use when writing notes.\n---\nBe brief.";

/// The files that the agent of `eval` finds in `place`.
fn found(eval: &str, place: &str, files: &[(&str, &str)]) -> Vec<String> {
    let project = project("local", "", files);
    project
        .write("agent.sh", format!("cd {place} && find . -type f | sort"))
        .write(
            "tasks/a.eval.toml",
            format!("prompt = 'p'\nchecks = [{{ run = 'true' }}]\n{eval}"),
        );
    let record = json_of(&project, &["run", "tasks/a.eval.toml"]);
    let reply = record["attempts"][0]["turns"][0]["reply"].as_str().unwrap();
    reply.lines().map(|line| line[2..].to_owned()).collect()
}

#[test]
fn the_answers_of_evals_that_do_not_run_are_hidden_too() {
    let neighbour = "cases = 'rows.csv'\nsolution.files.'m.py'.from = '../w/right.py'\n\
        checks = [{ run = 'true', files = '../w/secret' }]";
    let files = [
        ("w/m.py", ""),
        ("w/right.py", ""),
        ("w/secret/test_m.py", ""),
        ("other/b.eval.toml", neighbour),
        ("other/rows.csv", "prompt\np"),
        (
            "w/.held-out/c.eval.yaml",
            "prompt: p\nsolution: { files: answer }",
        ),
        ("w/.held-out/answer/m.py", ""),
    ];
    assert_eq!(
        found("environment.workspace = '../w'", ".", &files),
        ["m.py"]
    );
    assert_eq!(
        found("environment.workspace = '..'", ".", &files),
        ["agent.sh", "eval.txt", "w/m.py"]
    );
}

#[test]
fn other_tools_graders_are_hidden_in_a_folder_of_any_name() {
    let files = [
        ("s/SKILL.md", SKILL),
        ("s/data.json", r#"[{"expected_output": 1}]"#),
        (
            "s/.claude-plugin/plugin.json",
            r#"{"experimental": {"evals": "./qa"}}"#,
        ),
        ("s/qa/results.txt", ""),
        ("s/more/c/prompt.md", "p"),
        ("s/more/c/graders/g.md", "---\ntype: regex\n---"),
        ("s/app/prompt.md", "p"),
        ("s/app/graders/exact.py", ""),
        (
            "s/bench/evals.json",
            r#"{"evals": [{"prompt": "p", "expectations": ["x"]}]}"#,
        ),
        ("s/t/task.toml", ""),
        ("s/t/instruction.md", "p"),
        ("s/t/solution/solve.sh", ""),
        ("s/t/tests/test.sh", ""),
    ];
    let kept = [
        ".claude-plugin/plugin.json",
        "SKILL.md",
        "app/graders/exact.py",
        "app/prompt.md",
        "data.json",
        "t/instruction.md",
        "t/task.toml",
    ];
    assert_eq!(
        found("environment.skills = ['../s']", "$EVALCTL_SKILLS/*", &files),
        kept
    );
    assert_eq!(found("environment.workspace = '../s'", ".", &files), kept);
}

#[test]
fn a_skill_loses_the_answers_of_its_own_evals_and_keeps_what_others_borrow() {
    let solved_by = |file| format!("prompt = 'p'\nsolution.files.m.from = '{file}'");
    let files = [
        ("s/SKILL.md", SKILL),
        ("s/example.md", ""),
        ("s/qa/right.md", ""),
        ("s/qa/b.eval.toml", &solved_by("right.md")),
        ("c.eval.toml", &solved_by("s/example.md")),
    ];
    assert_eq!(
        found("environment.skills = ['../s']", "$EVALCTL_SKILLS/*", &files),
        ["SKILL.md", "example.md"]
    );
}

#[test]
fn a_fixture_keeps_other_tools_files_since_they_may_be_the_work() {
    let evals = r#"{"evals": [{"prompt": "p", "expectations": ["x"]}]}"#;
    let files = [("evals/fixture/evals.json", evals)];
    assert_eq!(
        found("environment.workspace = '../evals/fixture'", ".", &files),
        ["evals.json"]
    );
}

mod with_engine {
    use super::*;

    #[test]
    fn a_verifiers_folders_are_empty_when_the_agent_starts_and_when_it_does() {
        let project = Project::new();
        let dockerfile = "FROM debian:bookworm-slim\nWORKDIR /app\n\
            RUN mkdir -p /tests /logs/verifier && touch /tests/key /logs/verifier/old";
        let solution = "#!/bin/sh\nfind /tests /logs/verifier -type f >/app/seen\n\
            mkdir -p /tests /logs/verifier && touch /tests/planted /logs/verifier/ctrf.json";
        let verifier = "#!/bin/sh\ncat /app/seen; ls /tests/planted /logs/verifier/ctrf.json 2>/dev/null >>/app/seen\n\
            if [ -s /app/seen ]; then echo 0; else echo 1; fi >/logs/verifier/reward.txt";
        project
            .write("evalctl.toml", "docker.build_network = 'host'")
            .write("task/task.toml", "version = '1.0'")
            .write("task/instruction.md", "Do it.")
            .write("task/environment/Dockerfile", dockerfile)
            .write("task/solution/solve.sh", solution)
            .write("task/tests/test.sh", verifier)
            .evalctl(&["run", "task", "--harness", "solution"])
            .expect_exit(0);
    }
}
