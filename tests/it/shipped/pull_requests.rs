//! `--against` as the gate of a pull request.

use serde_json::json;

use super::*;
use crate::run::{attempts, column};

const WORDS: [&str; 6] = ["bravo", "charlie", "delta", "echo", "foxtrot", "golf"];

fn add_skill(project: &Project, name: &str) {
    let case = |word| json!({ "id": word, "prompt": "Write a note.", "assertions": [{ "type": "contains", "value": word }] });
    project
        .write(
            &format!("skills/{name}/SKILL.md"),
            skill(name, &WORDS.join(" ")),
        )
        .write(
            &format!("skills/{name}/evals/evals.json"),
            json!(WORDS.map(case)).to_string(),
        );
}

/// Five skills with six cases each, committed. Its agent says what its skills say.
pub fn repository() -> Project {
    let project = Project::new();
    let agent = r#"harnesses.bot.command = 'cat >/dev/null; cat "$EVALCTL_SKILLS"/*/SKILL.md 2>/dev/null; true'"#;
    project.write(
        "evalctl.toml",
        format!("sandbox = 'local'\nharness = ['bot']\n{agent}\n"),
    );
    for name in ["one", "two", "three", "four", "five"] {
        add_skill(&project, name);
    }
    commit(&project);
    project
}

pub fn break_half(project: &Project) {
    project.write("skills/two/SKILL.md", skill("two", &WORDS[..3].join(" ")));
}

fn gate(project: &Project, more: &[&str], exit_code: i32) -> Value {
    let args = [&["run", "--against", "main", "--json"], more].concat();
    project.evalctl(&args).expect_exit(exit_code).json()
}

#[test]
fn nothing_changed_is_a_pass_that_runs_nothing() {
    let project = repository();
    project.write("README.md", "No eval reads this.");
    let record = gate(&project, &[], 0);
    assert_eq!(
        (&record["verdict"], &record["total"]),
        (&json!("PASS"), &json!(0))
    );
    assert!(!project.root().join(".evalctl/runs").exists());
}

#[test]
fn a_harmless_edit_runs_one_skill_for_two_rounds() {
    let project = repository();
    project.append("skills/two/SKILL.md", "A harmless line.");
    let record = gate(&project, &["--jobs", "8"], 0);
    assert_eq!(column(&record, "eval"), ["two"; 24]);
    assert_eq!(record["total"], 24);
    project
        .evalctl(&["show"])
        .expect_stdout("No case was shown to be broken by the change.");
}

#[test]
fn broken_cases_fail_by_name_and_only_they_run_on() {
    let project = repository();
    break_half(&project);
    let record = gate(&project, &[], 1);
    let broken = record["comparisons"][0]["regression"]["broken"]
        .as_array()
        .unwrap();
    assert_eq!(broken.len(), 3);
    let later = attempts(&record)
        .iter()
        .filter(|it| it["run"].as_u64() > Some(2));
    assert!(
        later
            .clone()
            .all(|attempt| broken.contains(&attempt["case"]))
    );
    assert_eq!(later.count(), 3 * 2 * 7);
    assert_eq!(record["comparisons"][0]["lift"], -0.5);
    project
        .evalctl(&["show"])
        .expect_stdout("broke 3 cases")
        .expect_stdout("golf");
}

#[test]
fn a_gate_that_its_budget_cuts_short_does_not_pass_and_can_be_resumed() {
    let project = repository();
    break_half(&project);
    let record = gate(&project, &["--budget-attempts", "30"], 2);
    let resume = [
        "run",
        "--resume",
        record["run_id"].as_str().unwrap(),
        "--budget-attempts",
        "99",
        "--json",
    ];
    assert_eq!(
        attempts(&project.evalctl(&resume).expect_exit(1).json()).len(),
        66
    );
}

#[test]
fn given_runs_are_all_run() {
    let project = repository();
    project.append("skills/two/SKILL.md", "A harmless line.");
    let record = gate(&project, &["--runs", "3"], 0);
    assert_eq!(attempts(&record).len(), 36);
    assert!(record["comparisons"][0]["regression"].is_null());
}

#[test]
fn a_new_skill_is_compared_with_nothing_and_new_cases_run_as_written() {
    let project = repository();
    add_skill(&project, "six");
    project.append("skills/one/evals/evals.json", "\n");
    let record = gate(&project, &[], 0);
    let evals = record["evals"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(evals.iter().map(|it| &it["name"])),
        ["one", "six"]
    );
    assert!(
        evals
            .iter()
            .all(|eval| eval["environments"][0]["skills"].is_null())
    );
    assert_full_lift(&record);
}

#[test]
fn a_rule_in_the_control_and_a_plugin_have_older_versions_too() {
    let project = repository();
    let eval =
        "prompt = 'Go'\nchecks = [{ reply = 'golf' }]\nenvironment.rules = [{ from = 'rule.md' }]";
    project
        .write("evals/rule.eval.toml", eval)
        .write("evals/rule.md", "The first version of it.")
        .write("kit/plugin.json", r#"{"name": "kit"}"#)
        .write("kit/skills/note/SKILL.md", skill("note", "Say golf."))
        .write(
            "evals/kit.eval.toml",
            "prompt = 'Go'\nchecks = [{ reply = 'golf' }]\nvariants.kit.plugins = ['../kit']",
        );
    project.append("evalctl.toml", "include = ['evals']");
    commit(&project);
    project
        .write("evals/rule.md", "The second version of it.")
        .write("kit/skills/note/SKILL.md", skill("note", "Say less."));
    let record = gate(&project, &[], 1);
    assert_eq!(
        record["comparisons"][0]["regression"]["broken"],
        json!(["default"])
    );
    let arms = &record["evals"][1]["environments"];
    assert_ne!(arms[0]["rules"][0]["hash"], arms[1]["rules"][0]["hash"]);
}

#[test]
fn a_skill_that_cannot_be_loaded_matters_only_if_it_changed() {
    let project = repository();
    project.write(
        "skills/five/evals/evals.json",
        r#"{"evals": [{"prompt": 3}"#,
    );
    project
        .evalctl(&["run", "--against", "main"])
        .expect_exit(2)
        .expect_stderr("cannot be run");
    commit(&project);
    gate(&project, &[], 0);
}

#[test]
fn a_shallow_clone_is_told_how_to_get_the_base() {
    let project = repository();
    project.git(&["checkout", "-b", "edit"]);
    break_half(&project);
    project.git(&["commit", "-am", "An edit"]);
    let url = format!("file://{}", project.root().display());
    project.git(&["clone", "--depth=1", &url, "clone"]);
    let gate = || project.evalctl(&["run", "clone", "--against", "origin/main", "--dry-run"]);
    let fix = "fetch --depth=1 origin main:refs/remotes/origin/main";
    gate()
        .expect_exit(2)
        .expect_stderr(fix)
        .expect_stderr("fetch-depth: 0");
    project.git(&[&["-C", "clone"], &Vec::from_iter(fix.split(' '))[..]].concat());
    gate().expect_exit(0);
}
