//! Work that is asked for and cannot run, among work that can.

use serde_json::json;

use super::*;

fn case(id: u32) -> Value {
    json!({ "id": id, "prompt": "p", "assertions": [{ "phrase": "plum" }] })
}

/// The skill `good` with one case, and an agent that passes it.
fn skills() -> Project {
    let project = project();
    project.write(
        "evalctl.toml",
        "sandbox = 'local'\nharness = 'a'\nharnesses.a.command = 'echo plum'",
    );
    add(&project, "good", &json!([case(1)]).to_string());
    project
}

fn add(project: &Project, name: &str, evals: &str) {
    project
        .write(&format!("skills/{name}/SKILL.md"), skill(name))
        .write(&format!("skills/{name}/evals/evals.json"), evals);
}

fn names(loaded: &Loaded) -> Vec<&str> {
    loaded.evals.iter().map(|eval| &*eval.name).collect()
}

#[test]
fn a_bad_file_among_many_is_named_and_counted_and_the_rest_loads() {
    let project = skills();
    let mut lacking = case(2);
    lacking["files"] = json!(["evals/files/gone.csv"]);
    add(&project, "broken", "[{");
    add(&project, "empty", r#"{"evals": []}"#);
    add(&project, "headless", &json!([case(1), case(2)]).to_string());
    project.write("skills/headless/SKILL.md", "No front matter.");
    add(&project, "partly", &json!([case(1), lacking]).to_string());

    let loaded = load(&project, "skills");
    assert_eq!(names(&loaded), ["good", "partly"]);
    assert_lines(
        &left_out(&loaded),
        &[
            "skills/broken/evals/evals.json x1: skills/broken/evals/evals.json:1: not valid JSON",
            "evals.json x1: skills/empty/evals/evals.json:1: this file lists no evals",
            "headless x2: skills/headless/SKILL.md:1: this skill has no front matter",
            "partly / 2 x1: skills/partly/evals/evals.json:1: `evals/files/gone.csv` does not",
        ],
    );
    assert_lines(
        &errors(&project, &["skills"]),
        &["not valid JSON", "no front matter", "does not exist"],
    );
    assert_lines(&errors(&project, &["skills/empty"]), &["lists no evals"]);

    let run = |more: &[&str]| project.evalctl(&[&["run", "skills"], more].concat());
    run(&[]).expect_exit(2).expect_stdout("2 of 7 ran");
    run(&["--filter", "good"]).expect_exit(0);
    // A file that cannot be read may have any tag.
    run(&["--tag", "tasks", "--filter", "good", "--filter", "k*ills/"]).expect_exit(2);
}

#[test]
fn a_skill_with_no_evals_is_left_out_and_the_others_run() {
    let project = skills();
    project.write("skills/bare/SKILL.md", skill("bare"));
    for paths in [&["skills/good", "skills/bare"][..], &["skills"]] {
        project
            .evalctl(&[&["skill"], paths].concat())
            .expect_exit(2)
            .expect_stdout("1 of 2 ran");
    }
    assert!(!project.root().join("skills/bare/evals").exists());
    project
        .evalctl(&["skill", "skills/bare"])
        .expect_exit(2)
        .expect_stdout("is a draft");
}

#[test]
fn a_skills_evals_are_found_under_any_name_and_its_fixtures_are_not() {
    let project = skills();
    let evals = json!({ "evals": [case(1)] }).to_string();
    project
        .write("skills/good/evals/behaviour.json", &evals)
        .write("skills/good/benchmark/evals.json", &evals)
        .write("skills/good/evals/grading.json", r#"{"expectations": []}"#)
        .write("skills/good/evals/mock/SKILL.md", "Broken on purpose.")
        .write("skills/good/evals/mock/evals/evals.json", &evals)
        .write("skills/good/evals/cut.json", &evals[..evals.len() - 3]);
    let loaded = load(&project, "skills");
    assert_eq!(
        names(&loaded),
        ["good / benchmark", "good / behaviour", "good"]
    );
    assert_lines(&left_out(&loaded), &["cut.json:1: not valid JSON"]);
}

#[test]
fn skills_of_one_name_are_told_apart_by_path() {
    let project = skills();
    project
        .write("skills/more/good/SKILL.md", skill("good"))
        .write("skills/more/good/evals/evals.json", case(1).to_string());
    assert_eq!(
        names(&load(&project, "skills")),
        [
            "good (skills/good/evals/evals.json)",
            "good (skills/more/good/evals/evals.json)"
        ]
    );
}

#[cfg(unix)]
#[test]
fn a_link_to_an_eval_is_left_out_unless_the_eval_is_found_too() {
    let project = project();
    project
        .write("evals/a.eval.toml", CHECK)
        .write("other/b.eval.toml", CHECK);
    let link = project.root().join("evals/c.eval.toml");
    std::os::unix::fs::symlink("../other/b.eval.toml", link).unwrap();
    assert_lines(&left_out(&load(&project, "evals")), &["this is a link"]);
    assert_lines(&left_out(&load(&project, "")), &[]);
}
