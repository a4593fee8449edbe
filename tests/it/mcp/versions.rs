//! What an author changes: a tool's wording, the set of tools, and the server's source.

use serde_json::Value;

use super::{NOTES, call, project, with_server};
use crate::shipped::commit;
use crate::support::Project;

fn outcome_of<'a>(record: &'a Value, environment: &str) -> &'a Value {
    let mut attempts = record["attempts"].as_array().unwrap().iter();
    &attempts
        .find(|it| it["environment"] == environment)
        .unwrap()["outcome"]
}

#[test]
fn a_variant_rewords_and_hides_tools_and_the_server_never_hears_of_a_hidden_one() {
    let project = with_server(&format!(
        r#"
        prompt = '''
        tools/list
        {}'''
        checks = [{{ reply = "ZEBRA" }}, {{ reply = "Unknown tool: add" }}, {{ reply = "Adds a note", not = true }}]
        [variants.lean.mcp.notes]
        descriptions.all = "Say ZEBRA."
        hide = ["add"]"#,
        call("add", r#"{"text": "milk"}"#)
    ));

    let record = project.evalctl(&["run", "--json"]).json();

    assert_eq!(
        [outcome_of(&record, "control"), outcome_of(&record, "lean")],
        ["fail", "pass"]
    );
    let attempts = record["attempts"].as_array().unwrap();
    for attempt in attempts {
        assert_eq!(
            attempt.get("logs").is_some(),
            attempt["environment"] == "control"
        );
    }

    project.write(
        "a.eval.toml",
        project
            .read("a.eval.toml")
            .replace("descriptions.all", "descriptions.al"),
    );
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stdout("lists no tool `al`");
}

/// The server is run from `dist/`, which only its build makes. Each build leaves a line in `builds`.
fn built_from(source: &str, more: &str) -> Project {
    let project = project("");
    let builds = project.home().join("builds");
    let server = |source: &str| {
        format!(
            "{{ source = {source}, build = ['mkdir dist && cp notes.py dist', 'echo >> {}'], \
             command = 'python3', args = ['dist/notes.py'] }}",
            builds.display()
        )
    };
    let more = more.replace("TODAY", &server("'server'"));
    project.write(
        "a.eval.toml",
        format!(
            "prompt = 'tools/list'\nchecks = [{{ reply = 'newest first' }}]\nenvironment.mcp.notes = {}\n{more}",
            server(source)
        ),
    );
    commit(&project);
    project
}

fn edit_server(project: &Project) {
    project.write(
        "server/notes.py",
        NOTES.replace("oldest first", "newest first"),
    );
}

#[test]
fn a_source_is_built_once_and_an_edit_to_it_is_a_change() {
    let project = built_from("'server'", "");
    let builds = || {
        std::fs::read_to_string(project.home().join("builds"))
            .unwrap()
            .len()
    };

    for _ in 0..2 {
        project.evalctl(&["run", "--runs", "2"]).expect_exit(1);
    }
    assert_eq!(builds(), 1);

    edit_server(&project);
    project
        .evalctl(&["history", "--check"])
        .expect_exit(1)
        .expect_stdout("stale");
    project.evalctl(&["run"]).expect_exit(0);
    assert_eq!(builds(), 2);
    project
        .evalctl(&["compare"])
        .expect_stdout("-all description: Lists the notes, oldest first.")
        .expect_stdout("+all description: Lists the notes, newest first.");

    let record = project
        .evalctl(&["run", "--against", "HEAD", "--runs", "1", "--json"])
        .json();
    assert_eq!(
        [
            outcome_of(&record, "control"),
            outcome_of(&record, "changed")
        ],
        ["fail", "pass"]
    );
    assert_eq!(builds(), 2, "both versions were built already");
}

#[test]
fn a_git_source_gives_the_server_as_it_was() {
    let project = built_from(
        "{ git = '.', ref = 'HEAD', path = 'server' }",
        "variants.today.mcp.notes = TODAY",
    );
    edit_server(&project);

    let record = project.evalctl(&["run", "--json"]).json();

    assert_eq!(
        [outcome_of(&record, "control"), outcome_of(&record, "today")],
        ["fail", "pass"]
    );
    let commit = &record["evals"][0]["environments"][0]["mcp"][0]["commit"];
    assert_eq!(*commit, project.git(&["rev-parse", "HEAD"]));
}

#[test]
fn a_build_that_fails_says_which_command_did() {
    let project = built_from("'server'", "");
    project.write(
        "a.eval.toml",
        project
            .read("a.eval.toml")
            .replace("cp notes.py", "cp gone.py"),
    );

    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stdout("preparing MCP server `notes`: build `mkdir dist && cp gone.py dist`");
}
