//! What users and their programs see, held whole: the help, the JSON, the terminal's output and the
//! stored hashes.
//!
//! After a change that is meant, run these with `INSTA_UPDATE=always` and read the difference in
//! git.

use serde_json::Value;

use crate::support::{Finished, Project, repo_path};

const QUICKSTART: [&str; 7] = ["run", "--sandbox", "local", "--jobs", "1", "--runs", "4"];

/// What differs from one run to the next, each with the text that stands for it.
const UNSTEADY: [(&str, &str); 8] = [
    (r"Earlier steps: .*", "Earlier steps: [short ids]"),
    (r"-[0-9a-f]{7}\.eval", "-[commit].eval"),
    (r"\d{8}T\d{6}Z_[0-9a-f-]{36}", "[run id]"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[time]"),
    (r"(run|show|record) [0-9a-f]{8}\b", "$1 [short id]"),
    (r"\d+\.\d+ ?s\b", "[seconds]"),
    // A column of times is as wide as its longest.
    (r"(?m)  +(time|\[seconds\])$", "  $1"),
    (r"(?m)^ *agent time [+-]?\d.*\n", ""),
];

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path("expected");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, stand_in) in UNSTEADY {
        settings.add_filter(pattern, stand_in);
    }
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// The commands with what each printed, as in a terminal, but with the two streams apart.
fn transcript(project: &Project, commands: &[&[&str]]) -> String {
    let mut text = String::new();
    for args in commands {
        let finished = project.evalctl(args);
        let code = finished.code.unwrap();
        text += &format!(
            "$ evalctl {}\n{}--- exit {code}\n\n",
            args.join(" "),
            streams(&finished)
        );
    }
    text
}

fn streams(finished: &Finished) -> String {
    if finished.stderr.is_empty() {
        return finished.stdout.clone();
    }
    format!(
        "--- stderr\n{}--- stdout\n{}",
        finished.stderr, finished.stdout
    )
}

/// Replaces each measured time, and keeps the first and last attempts, which show the form of all.
fn steady(record: &mut Value) {
    let attempts = record["attempts"].as_array_mut().unwrap();
    attempts.drain(1..attempts.len() - 1);
    blank_measurements(record);
}

fn blank_measurements(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank_measurements),
        Value::Object(fields) => {
            for (name, field) in fields {
                let measured = [
                    "seconds",
                    "duration_seconds",
                    "agent_seconds",
                    "effort",
                    "transcript",
                    "output",
                    "write_order",
                ];
                if measured.contains(&name.as_str()) {
                    *field = "[measured]".into();
                } else {
                    blank_measurements(field);
                }
            }
        }
        _ => {}
    }
}

/// A debug build of clap also checks, for each command that it shows, that no two flags clash.
#[test]
fn the_help() {
    let project = Project::new();
    let overview = project.evalctl(&["--help"]).expect_exit(0).stdout;
    let listed = overview.lines().skip_while(|line| *line != "Write:");
    let listed = listed.take_while(|line| *line != "Options:");
    let mut commands = vec![vec!["--help"]];
    for name in listed.filter_map(|line| line.strip_prefix("  ")?.split_whitespace().next()) {
        commands.push(vec![name, "--help"]);
    }
    let commands: Vec<_> = commands.iter().map(Vec::as_slice).collect();
    assert_snapshot("help", &transcript(&project, &commands));
}

#[test]
fn the_four_commands_of_the_first_screen() {
    use crate::studies::mine::{fix_half, sums};
    use crate::studies::parts::{RULE, RULES, WITHOUT_RULE, edit, project_where, proposer};
    // Only the results are held, since progress comes in any order.
    let results = |project: &Project, args: &[&str]| {
        format!(
            "$ evalctl {}\n{}\n",
            args.join(" "),
            project.evalctl(args).stdout
        )
    };
    let repository = sums();
    fix_half(&repository);
    let mut text = results(&repository, &["mine", "--sandbox", "local"]);

    let project = project_where("grep -qs quokka AGENTS.md", RULES, 6);
    text += &results(&project, &["run", "--try", "AGENTS.md"]);
    text += &results(&project, &["ablate", "AGENTS.md", "--dry-run"]);
    text += &results(
        &project,
        &["ablate", "AGENTS.md", "--budget-attempts", "48"],
    );
    project.write("AGENTS.md", WITHOUT_RULE);
    let proposer = proposer(&project, &[edit(RULE), edit("Be kind.")]);
    text += &results(
        &project,
        &[
            "improve",
            "AGENTS.md",
            "--budget-attempts",
            "48",
            "--proposer",
            proposer,
        ],
    );
    assert_snapshot("first-screen", &text);
}

#[test]
fn the_quickstart_in_a_terminal() {
    let project = Project::example("quickstart");
    let commands: [&[&str]; 5] = [
        &["list"],
        &["validate"],
        &["run", "--dry-run"],
        &["verify", "--sandbox", "local"],
        &QUICKSTART,
    ];
    assert_snapshot("quickstart", &transcript(&project, &commands));
}

#[test]
fn the_plan_and_the_record_as_json() {
    let project = Project::example("quickstart");
    assert_snapshot(
        "plan-json",
        &transcript(&project, &[&["run", "--dry-run", "--json", "--twin"]]),
    );

    let mut record = project
        .evalctl(&[&QUICKSTART[..], &["--json"]].concat())
        .expect_exit(0)
        .expect_stderr("8 attempts")
        .json();
    steady(&mut record);
    assert_snapshot("record-json", &format!("{record:#}"));
}

#[test]
fn the_reports_of_stored_runs() {
    let project = Project::new();
    project.copy_in(&repo_path("tests/it/records/format-1"), ".history");
    let commands: [&[&str]; 5] = [
        &["show", "9b890c1f"],
        &["show", "2f65e128"],
        &["show", "2f65e128", "2"],
        &["report", "2f65e128", "--template", "markdown"],
        &["query", "lift"],
    ];
    assert_snapshot("reports", &transcript(&project, &commands));
}

#[test]
fn the_errors_of_a_first_try() {
    let project = Project::new();
    project.write(
        "a.eval.toml",
        "prompt = \"Say hello.\"\nharnes = \"codex\"\n[[checks]]\nreply = \"hello\"\n",
    );
    project.write(
        "b.eval.toml",
        "prompt = \"Say hello.\"\n[[checks]]\nreply = \"hello\"\n",
    );
    let commands: [&[&str]; 4] = [
        &["validate"],
        &["run", "b.eval.toml"],
        &["run", "b.eval.toml", "--harness", "codex", "--json"],
        &["run", "b.eval.toml", "--harness", "codex", "--placebo"],
    ];
    assert_snapshot("errors", &transcript(&project, &commands));
}

/// A hash that moves makes users' committed results stale, and their unfinished runs impossible to
/// resume.
#[test]
fn the_hashes_of_the_examples() {
    let mut text = String::new();
    for example in [
        "compose",
        "frozen-tests",
        "hello",
        "mcp",
        "quickstart",
        "skill",
    ] {
        let validated = Project::example(example)
            .evalctl(&["validate", "--json"])
            .expect_exit(0)
            .json();
        for eval in validated["evals"].as_array().unwrap() {
            text += &format!("{example} {} {}\n", eval["name"], eval["hash"]);
        }
    }
    assert_snapshot("hashes", &text);
}
