//! What coding agents and shells are given: `ai-help`, completions, and the skill.

use crate::support::{Finished, Project, repo_path};

#[test]
fn ai_help_describes_commands_that_exist_and_the_real_schemas() {
    let project = Project::new();
    let help = project
        .evalctl(&["ai-help", "--format", "json"])
        .expect_exit(0)
        .json();

    let commands = help["commands"].as_array().unwrap();
    assert!(commands.len() >= 21);
    for command in commands {
        let words: Vec<_> = command["name"]
            .as_str()
            .unwrap()
            .split(' ')
            .chain(["--help"])
            .collect();
        let real = project.evalctl(&words).expect_exit(0).stdout;
        for argument in command["arguments"].as_array().unwrap() {
            assert!(
                real.contains(argument["name"].as_str().unwrap()),
                "{argument} in {real}"
            );
            assert_ne!(argument["about"], "", "{argument} of {words:?}");
        }
    }
    assert_eq!(
        help["schemas"]["eval"],
        project.evalctl(&["schema", "eval"]).json()
    );
    let text = project
        .evalctl(&["ai-help"])
        .expect_stdout("--template NAME")
        .expect_stdout("  frozen: ");
    text.expect_stdout("failing_attempts")
        .expect_stdout("missing-key: ");
}

#[test]
fn bash_completes_a_command() {
    let project = Project::new();
    project.write(
        "complete.bash",
        project
            .evalctl(&["completions", "bash"])
            .expect_exit(0)
            .stdout,
    );
    let script = r#"source complete.bash; COMP_WORDS=(evalctl hist); COMP_CWORD=1
        _evalctl evalctl hist evalctl; echo "$COMPREPLY""#;
    assert_eq!(
        Finished::from(
            project
                .program("bash")
                .args(["-c", script])
                .output()
                .unwrap()
        )
        .stdout,
        "history\n"
    );
}

#[test]
fn a_coding_agent_gets_json_on_one_line() {
    let views = Project::new()
        .set_variable("CLAUDECODE", "1")
        .evalctl(&["query", "--views", "--json"]);
    assert_eq!(
        (views.stdout.lines().count(), &views.json()[0]["name"]),
        (1, &"runs".into())
    );
}

#[test]
fn the_skills_example_is_a_valid_eval() {
    let skill = std::fs::read_to_string(repo_path("skills/writing-evals/SKILL.md")).unwrap();
    let project = Project::new();
    project.write(
        "evals/a.eval.toml",
        skill
            .split("```toml")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    );
    project
        .write("evals/solutions/stats.py", "")
        .write("evals/fixtures/median/tests/test_stats.py", "");
    project.write(
        "skills/careful-fixes/SKILL.md",
        "---\nname: careful-fixes\ndescription: Fixes.\n---\nFix.\n",
    );
    project.evalctl(&["validate"]).expect_exit(0);
}
