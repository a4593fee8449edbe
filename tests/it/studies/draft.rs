//! `evalctl init PATH`, with a scripted model as the writer.

use serde_json::{Value, json};

use super::parts::{RULE, add_server};
use crate::score::provider::{Answer, KEY, Provider};
use crate::support::Project;

const SKILL: &str = "---\nname: notes\ndescription: Use when writing release notes.\n---\n\
    End NOTES.md with the line `Signed, the team`.\n";

fn case(name: &str, prompt: &str, checks: &[(&str, &str, &str)], written: &str) -> Value {
    let checks = checks
        .iter()
        .map(|(kind, target, text)| json!({ "kind": kind, "target": target, "text": text }));
    json!({
        "name": name,
        "instruction": "Sign the notes.",
        "prompt": prompt,
        "files": [{ "path": "log.txt", "content": "Faster start.\n" }],
        "checks": Vec::from_iter(checks),
        "solution": { "files": [{ "path": "NOTES.md", "content": written }], "reply": "Done." },
    })
}

#[test]
fn drafts_are_verified_and_then_mended_or_dropped() {
    let signed = ("file", "NOTES.md", "Signed, the team");
    let provider = Provider::start(move |number, _| {
        let mixed = [
            signed,
            ("file", "NOTES.md", "Version 2"),
            ("run", "test -f log.txt", ""),
        ];
        let drafts = match number {
            0 => json!({
                "cases": [
                    case("mixed", "Write NOTES.md for Version 2.", &mixed, "Version 2\nSigned, the team\n"),
                    case("unsolved", "Put the release notes in NOTES.md.", &[signed], "Unsigned.\n"),
                    case("told", "Write NOTES.md, ending in Signed, the team.", &[signed], "Signed, the team\n"),
                ],
                "near_misses": ["Take notes of this meeting."],
            }),
            _ => json!({
                "cases": [case("unsolved", "Put the release notes in NOTES.md.", &[signed], "Signed, the team\n")],
            }),
        };
        Answer::Text(drafts.to_string())
    });
    let mut project = Project::new();
    project.write("skills/notes/SKILL.md", SKILL);
    project.write("evalctl.toml", provider.settings("openai"));
    project.set_variable("JUDGE_KEY", KEY);
    let init = ["init", "skills/notes", "--sandbox", "local", "--json"];
    let drafted = project.evalctl(&init).expect_exit(0).json();

    let names =
        ["1-mixed", "2-unsolved", "near-misses"].map(|it| format!("evals/notes/{it}.eval.toml"));
    assert_eq!(drafted["evals"], json!(names));
    let dropped = drafted["dropped"].to_string();
    for why in [
        "Version 2` of `mixed`: the prompt gives it away",
        "log.txt` of `mixed`: it passes with no work",
        "the case `told`",
    ] {
        assert!(dropped.contains(why), "{dropped}");
    }
    let calls = provider.calls();
    assert!(calls[0].text().contains("Signed, the team") && calls[1].text().contains("unsolved"));
    let eval = project.read(&names[0]);
    assert!(
        eval.starts_with("# Model-written") && eval.matches("[[checks]]").count() == 1,
        "{eval}"
    );

    let run = [
        "run",
        &names[0],
        "--harness",
        "solution",
        "--sandbox",
        "local",
        "--json",
    ];
    let record = project.evalctl(&run).json();
    assert_eq!(record["passed"], 2, "{record:#}");
    assert!(
        record["warnings"].to_string().contains("model-written"),
        "{record:#}"
    );
    project
        .evalctl(&init)
        .expect_exit(2)
        .expect_stderr("exists already");
}

#[test]
fn the_writer_reads_a_rule_file_or_a_servers_own_tools() {
    for (subject, words) in [(".mcp.json", "It adds."), ("AGENTS.md", RULE)] {
        let provider = Provider::start(|_, _| {
            let signed = [("file", "NOTES.md", "quokka")];
            let cases = [case("signed", "Write NOTES.md.", &signed, "quokka\n")];
            Answer::Text(json!({ "cases": cases }).to_string())
        });
        let mut project = Project::new();
        add_server(&project);
        project.write("AGENTS.md", RULE);
        project.write("evalctl.toml", provider.settings("openai"));
        project.set_variable("JUDGE_KEY", KEY);
        let init = ["init", subject, "--sandbox", "local", "--json"];
        let drafted = project.evalctl(&init).expect_exit(0).json();

        let asked = provider.calls()[0].text();
        assert!(asked.contains(words), "{asked}");
        let eval = drafted["evals"][0].as_str().unwrap();
        project
            .evalctl(&["verify", eval, "--sandbox", "local"])
            .expect_exit(0);
    }
}

#[test]
fn with_no_model_a_skill_gets_a_scaffold() {
    let project = Project::new();
    project.write("notes/SKILL.md", SKILL);
    project
        .evalctl(&["init", "notes"])
        .expect_exit(0)
        .expect_stderr("there is no model")
        .expect_stdout("evals/evals.json");
}
