//! `evalctl label`: a person's answers, set against the judge's.

use serde_json::{Value, json};

use super::judge::judged;
use super::provider::{Provider, yes_if};
use super::record;
use crate::support::{Finished, Project};

/// Both arms are wrong, and the variant is so with a flourish.
const STYLED: &str = "prompt = 'What is 2 + 2?'\nruns = 12\nchecks = [{ name = 'j', judge = 'Is the sum right?' }]\n\
    variants.fancy.env.STYLE = 'Certainly! '";

/// The judge `m` falls for the flourish, and `fair` does not.
fn with_a_biased_judge(script: &str) -> (Project, Provider) {
    let provider = Provider::start(|_, call| {
        let is_biased = call.body.contains(r#""model":"m""#);
        yes_if(call.body.contains("It is 4") || is_biased && call.body.contains("Certainly!"))
    });
    let project = judged(&provider, "anthropic", STYLED, script);
    assert_eq!(
        record(&project, &["run"])["comparisons"][0]["verdict"],
        "helped"
    );
    (project, provider)
}

/// Labels the sample rightly, as a spreadsheet would save it.
fn label_from_a_file(project: &Project) -> Value {
    let sample = project.evalctl(&["label", "--json"]).expect_exit(0).json()["to_label"].take();
    assert!(
        !["fancy", "control", "Because"]
            .iter()
            .any(|it| sample.to_string().contains(it))
    );
    let mut rows = "\u{feff}ID;Label\r\n".to_owned();
    for item in sample.as_array().unwrap() {
        let is_right = item["evidence"].as_str().unwrap().contains("It is 4");
        rows += &format!(
            "{};{}\r\n",
            item["id"].as_str().unwrap(),
            if is_right { "Yes" } else { "No" }
        );
    }
    project.write("labels.csv", rows);
    project
        .evalctl(&["label", "--from", "labels.csv", "--json"])
        .expect_exit(0)
        .json()
}

#[test]
fn a_judge_that_favours_one_arms_style_is_caught_and_another_agrees_better() {
    let (project, _provider) = with_a_biased_judge("echo ${STYLE}It is 5.");
    project.evalctl(&["record"]).expect_exit(0);

    let labelled = label_from_a_file(&project);

    let counts = |arm: &Value| {
        json!([
            arm["environment"],
            arm["labelled"],
            arm["agreed"],
            arm["too_kind"]
        ])
    };
    let mut arms = Vec::from_iter(labelled["agreement"].as_array().unwrap().iter().map(counts));
    arms.sort_by_key(Value::to_string);
    assert_eq!(
        arms,
        [json!(["control", 10, 10, 0]), json!(["fancy", 10, 0, 10])]
    );
    assert_eq!(labelled["verdict"], "ERROR");
    // A fresh clone has only the recorded copy.
    std::fs::remove_dir_all(project.root().join(".evalctl")).unwrap();
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("the judge's errors could explain it")
        .expect_stdout("agrees with 0 of 10 labels (95% interval 0% to 28%)");
    project.evalctl(&["history"]).expect_stdout("no verdict");

    project
        .evalctl(&["rescore", "latest", "--judge", "anthropic/fair"])
        .expect_stdout("anthropic/fair agrees with 20, and anthropic/m agreed with 10 before: the new judge agrees better");
}

#[test]
fn a_verdict_stands_where_the_labels_bear_the_judge_out() {
    let (project, _provider) =
        with_a_biased_judge(r#"[ -n "$STYLE" ] && echo It is 4. || echo It is 5."#);
    let labelled = label_from_a_file(&project);
    assert_eq!(labelled["comparisons"][0]["verdict"], "helped");

    project.write(
        "bad.jsonl",
        "{\"attempt\": 1, \"label\": \"no\"}\n{\"attempt\": 99, \"label\": \"no\"}",
    );
    project
        .evalctl(&["label", "--from", "bad.jsonl"])
        .expect_exit(2)
        .expect_stderr("bad.jsonl:2: this run has no such");
}

#[test]
fn at_a_terminal_one_key_answers_and_neither_the_arm_nor_the_judge_shows() {
    let (project, _provider) = with_a_biased_judge("echo ${STYLE}It is 5.");
    let script = "import os, pty, sys, time
process, terminal = pty.fork()
if not process:
    os.execv(sys.argv[1], sys.argv[1:])
keys = iter([b'n', b's', b'y', b'q'])
try:
    while text := os.read(terminal, 65536):
        os.write(1, text)
        if b'[q]uit?' in text:
            time.sleep(0.2)
            os.write(terminal, next(keys))
except OSError:
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))";
    let mut python = project.program("python3");
    python.args(["-c", script, env!("CARGO_BIN_EXE_evalctl"), "label"]);

    let sitting = Finished::from(python.output().unwrap())
        .expect_exit(0)
        .stdout;

    let (asked, _) = sitting.rsplit_once("[q]uit?").unwrap();
    assert!(
        asked.contains("It is 5.") && asked.contains("4 of 20: Is the sum right?"),
        "{asked}"
    );
    assert!(
        !["fancy", "control", "Because"]
            .iter()
            .any(|it| asked.contains(it)),
        "{asked}"
    );
    let labels = record(&project, &["show", "latest"])["labels"].take();
    let answers = Vec::from_iter(labels.as_array().unwrap().iter().map(|it| &it["label"]));
    assert_eq!(answers, ["no", "skip", "yes"]);
}
