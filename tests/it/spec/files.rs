//! Eval files and settings that are right, and how they are found.

use std::time::Duration;

use evalctl_spec::{CheckKind, Runner, Times};

use super::*;

const TOML: &str = r#"
name = "sum"
prompt = """
Fix {it}.
Twice."""
runs = 3
solution = { files = { "a.txt" = "3.10" }, run = "true" }
[environment]
env = { VERSION = 3.10, ANSWER = "no" }
limits = { memory = "1g" }
[variants.ruled]
rules = ["Be brief."]
[[checks]]
file = "a.txt"
equals = "3.10"
"#;

const YAML: &str = "
name: sum
prompt: |-
  Fix {it}.
  Twice.
runs: 3
solution: { files: { a.txt: 3.10 }, run: true }
environment:
  env: { ANSWER: no, VERSION: 3.10 }
  limits: { memory: 1024MB }
variants:
  ruled: { rules: Be brief. }
checks:
  - file: ./a.txt
    name: 'file: a.txt'
    equals: 3.10
";

fn eval_in(name: &str, content: impl AsRef<[u8]>) -> Eval {
    let project = project();
    project.write(name, content);
    only_eval(&project)
}

#[test]
fn toml_and_yaml_mean_the_same_and_keep_text_as_written() {
    let toml = eval_in("a.eval.toml", TOML);
    let yaml = eval_in("deep/b.eval.yml", YAML);
    assert_eq!(toml.hash(), yaml.hash());
    assert_eq!(prompt(&yaml.cases[0].turns[0]), "Fix {it}.\nTwice.");
    assert_eq!(
        (&*yaml.control.env["VERSION"], &*yaml.control.env["ANSWER"]),
        ("3.10", "no")
    );
    assert_eq!(
        (yaml.path.as_str(), yaml.settings.runs),
        ("deep/b.eval.yml", Some(3))
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for (name, text) in [("a.eval.toml", TOML), ("a.eval.yaml", YAML)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            windows.into_bytes(),
            utf16,
            text.replace('\n', "\r").into_bytes(),
        ] {
            assert_eq!(eval_in(name, saved).hash(), eval_in(name, text).hash());
        }
    }
}

/// Committed records hold these, so a change here would make every one of them stale.
#[test]
fn hashes_stay_the_same_and_follow_content() {
    let eval = eval_in("a.eval.toml", TOML);
    assert_eq!(&eval.hash()[..16], "63710ab938b23c06");
    assert_eq!(
        eval_in("a.eval.toml", TOML.replace("runs = 3", "runs = 9")).hash(),
        eval.hash()
    );

    let regraded = eval_in("a.eval.toml", TOML.replace("equals", "contains"));
    assert_ne!(regraded.cases[0].hash(), eval.cases[0].hash());
    assert_eq!(regraded.cases[0].task_hash(), eval.cases[0].task_hash());

    let reworded = eval_in("a.eval.toml", TOML.replace("brief", "kind"));
    assert_eq!(reworded.control.hash(), eval.control.hash());
    assert_ne!(reworded.variants[0].hash(), eval.variants[0].hash());
}

#[test]
fn several_evals_share_the_files_keys() {
    let project = project();
    project.write(
        "a.eval.yaml",
        "tags: [all]\nruns: 2\nenvironment: {setup: [one]}\nchecks: [{run: shared}]\nevals:\n\
         - {name: x, prompt: p, runs: 5, tags: [own], environment: {setup: [two]}, checks: [{run: own}]}\n\
         - {name: y}\n",
    );
    let evals = load(&project, "").evals;
    assert_eq!(
        evals
            .iter()
            .map(|eval| eval.settings.runs)
            .collect::<Vec<_>>(),
        [Some(5), Some(2)]
    );
    assert_eq!(evals[0].tags, ["all", "own"]);
    assert_eq!(evals[0].control.setup, ["one", "two"]);
    assert_eq!(
        evals[0]
            .checks()
            .map(|check| &check.name)
            .collect::<Vec<_>>(),
        ["run: shared", "run: own"]
    );
    assert!(evals[0].has_prompt() && !evals[1].has_prompt());
}

#[test]
fn every_kind_of_check_reads_with_its_options() {
    let eval = eval_in(
        "a.eval.yaml",
        r#"
turns: [{ prompt: one, checks: [{ ran: pytest, times: { max: 2 } }] }, two]
solution: echo
checks:
  - { run: make, exit: 2, contains: [a, b], timeout: 90, dir: sub }
  - { tests: pytest -x, args: [tests], min: 3, require: [test_a], min_coverage: 80 }
  - { tests: make test, report: out.xml }
  - { file: r.json, json_path: $.score, min: 0.5, json_schema: { type: object, required: [score] } }
  - { frozen: tests, except: [tests/new.py] }
  - { changed: ["src/*.py"], only: yes }
  - { diff: { max_files: 2, matches: "^\\+" } }
  - { reply: done, not: true }
  - { tool: Read, before: Edit }
  - { within: { tokens: 10_000, time: 2m } }
  - { http: "http://localhost:8000/", method: post, status: 201 }
  - { scorer: ./score, advisory: true }
  - { judge: Is it true?, votes: 3, files: [shot.png] }
"#,
    );
    let turns = &eval.cases[0].turns;
    assert!(
        turns[0].solution.is_some()
            && !turns[0].checks[0].whole_attempt
            && turns[1].checks[0].whole_attempt
    );
    assert!(
        matches!(&turns[0].checks[0].kind, CheckKind::Ran(ran) if ran.times == Times { min: 0, max: Some(2) })
    );
    let kinds: Vec<_> = turns[1].checks.iter().map(|check| &check.kind).collect();
    assert!(
        matches!(kinds[0], CheckKind::Run(run) if run.exit == 2 && run.exec.timeout == Some(Duration::from_secs(90)))
    );
    assert!(
        matches!(kinds[1], CheckKind::Tests(t) if t.runner == Runner::Pytest && t.args == ["-x", "tests"] && t.coverage)
    );
    assert!(matches!(kinds[2], CheckKind::Tests(tests) if tests.runner.name() == "junit"));
    let CheckKind::File(file) = kinds[3] else {
        panic!()
    };
    let schema = file.matcher.json_schema.as_ref().unwrap();
    assert!(
        schema
            .validate(&serde_json::json!({}))
            .unwrap_err()
            .contains("score")
    );
    assert!(
        matches!(kinds[4], CheckKind::Frozen(f) if f.globs.is_match("tests/a/b.py") && !f.globs.is_match("src/tests"))
    );
    assert!(
        matches!(kinds[5], CheckKind::Changed(c) if c.only && c.globs.is_match("src/a.py") && !c.globs.is_match("src/a/b.py"))
    );
    assert!(
        matches!(kinds[10], CheckKind::Http(http) if http.method == "POST" && http.status == 201)
    );
    assert_eq!(turns[1].checks[7].name, "not reply: done");
}

#[test]
fn the_project_is_found_from_any_path_in_it() {
    let project = Project::new();
    project.write(
        "inner/evalctl.toml",
        "include = [\"evals\", \"more/*.eval.toml\"]\ngate = { margin = 0.2 }",
    );
    for path in [
        "evals/a",
        "evals/deep/b",
        "more/c",
        "more/deep/no",
        "evals/.old/no2",
        "evals/node_modules/no3",
        "no4",
    ] {
        project.write(&format!("inner/{path}.eval.toml"), CHECK);
    }
    project
        .write("inner/evals/other/evalctl.toml", "")
        .write("inner/evals/other/no5.eval.toml", CHECK);

    let names = |path| {
        load(&project, path)
            .evals
            .into_iter()
            .map(|eval| eval.name)
            .collect::<Vec<_>>()
    };
    assert_eq!(names("inner"), ["a", "b", "c"]);
    assert_eq!(names("inner/evalctl.toml"), ["a", "b", "c"]);
    assert_eq!(names("inner/no4.eval.toml"), ["no4"]);
    let deep = load(&project, "inner/evals/deep");
    assert_eq!(
        (deep.evals[0].path.as_str(), deep.evals[0].gate.margin()),
        ("evals/deep/b.eval.toml", 0.2)
    );
    project
        .evalctl(&["validate"])
        .expect_exit(0)
        .expect_stdout("1 project: inner PASS");
}

#[test]
fn filters_choose_evals_and_must_match() {
    let project = project();
    project.write(
        "a.eval.toml",
        format!("name = \"Fix median\"\ntags = [\"fast\"]{CHECK}"),
    );
    project.write("b.eval.toml", format!("tags = [\"slow\"]{CHECK}"));
    let listed = |args: &[&str]| {
        project
            .evalctl(&[&["list", "--json"], args].concat())
            .expect_exit(0)
            .json()
    };
    assert_eq!(listed(&[])["tags"], serde_json::json!(["fast", "slow"]));
    assert_eq!(
        listed(&["--filter", "median"])["evals"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(listed(&["--tag", "slow"])["evals"][0]["name"], "b");
    project
        .evalctl(&["list", "--tag", "fats"])
        .expect_exit(2)
        .expect_stderr("did you mean `fast`?");
    project
        .evalctl(&["validate", "--filter", "median", "--filter", "mode"])
        .expect_exit(2)
        .expect_stderr("`mode` matches no eval");
    project
        .evalctl(&["validate", "--filter", "median", "--tag", "slow"])
        .expect_exit(2);
    project
        .evalctl(&["list"])
        .expect_exit(0)
        .expect_stdout("Fix median")
        .expect_stdout("vitest");
}

#[test]
fn a_command_harness_brings_the_script_that_it_names() {
    let project = project();
    project.write(
        "evalctl.toml",
        "[harnesses.mine]\ncommand = \"python3 -u 'my agent.py' notes.md > ./notes.md\"",
    );
    project
        .write("my agent.py", "")
        .write("notes.md", "")
        .write("a.eval.toml", CHECK);
    let harness = &load(&project, "").project.harnesses["mine"];
    assert_eq!(
        harness.command_in("/opt/h"),
        "python3 -u /opt/h/'my agent.py' notes.md > ./notes.md"
    );
    assert_eq!(paths(&harness.files), ["my agent.py"]);
}
