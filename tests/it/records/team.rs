//! The gates, as a team meets them over a month.

use serde_json::{Value, json};

use crate::support::{Finished, Project};

/// Its agent passes the cases up to the number in `level`.
const SETTINGS: &str = r#"
sandbox = "local"
harness = "fake@1.0"
[gate]
min_pass_rate = 0
[harnesses.fake]
command = '[ "$(cat)" -le "$(cat level)" ] && echo ok || echo no'
"#;

fn eval(more: &str) -> String {
    format!(
        "{more}\nprompt = '{{n}}'\ncases = 'cases.csv'\nchecks = [{{ reply = 'ok' }}]\nenvironment.workspace = '../work'\n"
    )
}

pub fn project() -> Project {
    let project = Project::new();
    let cases: String = (1..=20).map(|n| format!("c{n},{n}\n")).collect();
    project
        .write("evalctl.toml", SETTINGS)
        .write("evals/cases.csv", format!("name,n\n{cases}"))
        .write("evals/count.eval.toml", eval(""))
        .write("work/level", "20");
    project.git(&["init"]);
    save(&project);
    project
}

fn save(project: &Project) {
    project.git(&["add", "--all"]);
    project.git(&["commit", "--allow-empty", "-m", "Work"]);
}

/// Runs with these flags, records and commits. It gives the run's id.
fn night(project: &Project, flags: &[&str]) -> String {
    project.evalctl(&[&["run"], flags].concat());
    let recorded = project.evalctl(&["record", "--json"]).expect_exit(0).json();
    save(project);
    recorded["run_id"].as_str().unwrap().to_owned()
}

fn gate(project: &Project) -> Finished {
    project.evalctl(&["run"]);
    project.evalctl(&["compare", "--check"])
}

fn set_level(project: &Project, level: u32) {
    project.write("work/level", level.to_string());
    save(project);
}

fn baselines(project: &Project) -> Vec<Value> {
    let compared = project.evalctl(&["compare", "--json"]).json();
    let cells = compared["cells"].as_array().unwrap().iter();
    cells
        .map(|cell| cell["baseline"]["run_id"].clone())
        .collect()
}

#[test]
fn a_teams_month() {
    let project = project();
    let first = night(&project, &[]);

    // Two branches each find the run that they came from, and one is squashed.
    project.git(&["checkout", "-b", "other"]);
    set_level(&project, 0);
    night(&project, &[]);
    project.git(&["checkout", "-b", "topic", "main"]);
    save(&project);
    let squashed = night(&project, &[]);
    assert_eq!(baselines(&project), [json!(first)]);
    project.git(&["checkout", "main"]);
    project.git(&["merge", "--squash", "topic"]);
    save(&project);
    gate(&project).expect_exit(0);
    assert_eq!(baselines(&project), [json!(squashed)]);

    // A run that was cut short is no baseline, in a shallow clone either.
    night(&project, &["--budget-attempts", "2"]);
    let clone = Project::new();
    let source = format!("file://{}", project.root().display());
    clone.git(&["clone", "--depth", "1", &source, "."]);
    set_level(&clone, 5);
    gate(&clone).expect_exit(1).expect_stdout("1 regression");
    assert_eq!(baselines(&clone), [json!(squashed)]);

    // The eval moves and is renamed, and so is a case.
    project.git(&["mv", "evals/count.eval.toml", "evals/counting.eval.toml"]);
    project.evalctl(&["history", "--check"]).expect_exit(0);
    project.write(
        "evals/cases.csv",
        project.read("evals/cases.csv").replace("c20,", "last,"),
    );
    project.write("evals/counting.eval.toml", eval("formerly = 'count'"));
    save(&project);
    gate(&project)
        .expect_exit(0)
        .expect_stdout("20/20")
        .expect_stdout("as count");
    night(&project, &[]);

    // The agent is upgraded, and each night is a little worse.
    project.write("evalctl.toml", SETTINGS.replace("@1.0", "@2.0"));
    let mut exits = Vec::new();
    for level in [18, 16, 14, 12, 10] {
        set_level(&project, level);
        night(&project, &[]);
        exits.push(project.evalctl(&["compare", "--check"]).code.unwrap());
    }
    assert_eq!((&exits[..2], &exits[3..]), (&[0, 0][..], &[1, 1][..]));
    project
        .evalctl(&["compare"])
        .expect_stdout("1 slow decline")
        .expect_stdout("below the 100%")
        .expect_stdout("--accept");
    let history = project.evalctl(&["history", "--recorded", "--since", "30d"]);
    let history = history
        .expect_stdout("agent version 1.0 → 2.0")
        .expect_stdout("1 in decline");
    assert!(!history.stdout.contains("count.eval"), "{}", history.stdout);
    project
        .evalctl(&["history", "--until", "30d"])
        .expect_stdout("no result in this period");
    for (template, text) in [("html", "What changed when"), ("markdown", "## counting")] {
        let shown = project.evalctl(&["history", "--template", template]);
        shown
            .expect_stdout(text)
            .expect_stdout("agent version 1.0 → 2.0");
    }
    let sql = "SELECT count(DISTINCT eval) || ' of ' || (SELECT max(agent_version) FROM cells) AS it FROM effort";
    project.evalctl(&["query", sql]).expect_stdout("1 of 2.0");

    // The team accepts the new level, and git shows it.
    project.evalctl(&["record", "--accept"]).expect_exit(0);
    assert!(project.git(&["status", "--short"]).contains("accepted.txt"));
    save(&project);
    project.evalctl(&["compare", "--check"]).expect_exit(0);
    gate(&project).expect_exit(0);
    project
        .evalctl(&["record", "--accept"])
        .expect_exit(2)
        .expect_stderr("nothing to accept");
}

#[test]
fn each_cell_has_its_own_baseline_and_none_may_drop_out_unasked() {
    let project = project();
    project.write("evals/other.eval.toml", eval("").replace("'ok'", "'o'"));
    save(&project);
    let whole = night(&project, &[]);
    let filtered = night(&project, &["--filter", "other"]);

    project
        .evalctl(&["compare", "--check"])
        .expect_exit(1)
        .expect_stdout("count: control on fake@1.0")
        .expect_stdout("this run left it out");
    project
        .evalctl(&["compare", "--check", "--filter", "other"])
        .expect_exit(0);

    set_level(&project, 0);
    gate(&project).expect_exit(1).expect_stdout(&whole[17..25]);
    assert_eq!(baselines(&project), [json!(whole), json!(filtered)]);

    project.git(&["rm", "evals/count.eval.toml"]);
    gate(&project).expect_exit(0);
    project
        .evalctl(&["history"])
        .expect_stdout("No longer in the files, and shown by --filter: count");
}

#[test]
fn a_variant_keeps_its_history_by_its_content_or_its_former_name() {
    let project = project();
    let with_variant = |name: &str, level: u32, more: &str| {
        let variant = format!("variants.{name} = {{ files.level = '{level}'{more} }}");
        project.write("evals/count.eval.toml", eval(&variant));
        save(&project);
    };
    with_variant("old", 19, "");
    night(&project, &[]);

    with_variant("same", 19, "");
    project.evalctl(&["history", "--check"]).expect_exit(0);

    with_variant("new", 0, "");
    let advice = "formerly = \"old\"";
    project
        .evalctl(&["history", "--check", "--recorded"])
        .expect_exit(1)
        .expect_stdout(advice);
    gate(&project).expect_exit(1).expect_stdout(advice);

    with_variant("new", 0, ", formerly = 'old'");
    gate(&project)
        .expect_exit(1)
        .expect_stdout("1 regression")
        .expect_stdout("19/20");
    let shown = project.evalctl(&["history", "--json"]).json();
    let runs = shown["evals"][0]["runs"].as_array().unwrap();
    assert!(
        runs.iter()
            .all(|run| run["cells"][1]["environment"] == "new"),
        "{shown:#}"
    );
}

#[test]
fn no_gate_passes_on_nothing() {
    let project = project();
    for gate in ["history", "compare"] {
        project.evalctl(&[gate, "--check"]).expect_exit(2);
    }
    night(&project, &[]);

    project.write(
        "evalctl.toml",
        SETTINGS.replace("command = '", "command = 'exit 127; "),
    );
    gate(&project)
        .expect_exit(2)
        .expect_stdout("this run scored none of its attempts");
}
