//! `evalctl compare`, and how it chooses its runs.

use serde_json::Value;

use super::fixture::Run;
use crate::support::Project;

fn repository() -> Project {
    let project = Project::new();
    project.git(&["init"]);
    commit(&project, "start");
    project
}

fn commit(project: &Project, file: &str) {
    project.write(file, file);
    project.git(&["add", "--all"]);
    project.git(&["commit", "-m", file]);
}

/// Runs, records and commits, and returns the run's id.
fn recorded(project: &Project, minute: i64, outcomes: &str) -> String {
    let id = Run::at(minute)
        .eval("median", &[("control", outcomes)])
        .save(&project.root())
        .run_id;
    project.evalctl(&["record", &id]).expect_exit(0);
    commit(project, &format!("after-{minute}"));
    id
}

fn chosen(project: &Project) -> [Value; 2] {
    let found = project
        .evalctl(&["compare", "--json"])
        .expect_exit(0)
        .json();
    ["before", "after"].map(|side| found[side]["run_id"].clone())
}

#[test]
fn two_branches_merge_cleanly_and_each_finds_its_own_ancestor() {
    for uncommitted_work in [false, true] {
        let project = repository();
        recorded(&project, 0, "pp");
        let base = recorded(&project, 1, "pp");
        let [left, right] = [("left", 2), ("right", 3)].map(|(branch, minute)| {
            project.git(&["checkout", "-b", branch, "main"]);
            if uncommitted_work {
                project.write(branch, "work");
            } else {
                commit(&project, branch);
            }
            recorded(&project, minute, "pf")
        });

        assert_eq!(chosen(&project), [base.as_str(), &right]);
        project.git(&["checkout", "left"]);
        assert_eq!(chosen(&project), [base.as_str(), &left]);

        project.git(&["merge", "--no-edit", "right"]);
        assert_eq!(chosen(&project), [base.as_str(), &right]);
        let merged = recorded(&project, 4, "pp");
        assert_eq!(chosen(&project), [right.as_str(), &merged]);
    }
}

#[test]
fn a_squashed_branch_is_found_by_its_record() {
    let project = repository();
    recorded(&project, 0, "pp");
    project.git(&["checkout", "-b", "topic"]);
    commit(&project, "work");
    let squashed = recorded(&project, 1, "pp");
    project.git(&["checkout", "main"]);
    project.git(&["merge", "--squash", "topic"]);
    commit(&project, "squash");
    let newest = Run::at(2)
        .eval("median", &[("control", "pp")])
        .save(&project.root())
        .run_id;

    assert_eq!(chosen(&project), [squashed.as_str(), &newest]);
}

#[test]
fn only_a_clear_regression_fails_and_all_that_differed_is_named() {
    let project = repository();
    recorded(&project, 0, "pppppppp");
    Run::at(1)
        .eval("median", &[("control", "pppppppf")])
        .save(&project.root());
    project
        .evalctl(&["compare", "--check"])
        .expect_exit(0)
        .expect_stdout("can't tell yet");

    let worse = Run::at(2)
        .eval("median", &[("control", "ffffffff")])
        .eval("new", &[("control", "p")])
        .with(|record| {
            record.harnesses[0].version = Some("2.0".into());
            record.evals[0].environments[0].image_digest = Some("sha256:abc".into());
            record.evals[0].environments[0].workspace.hash = "w2".into();
            record
                .attempts
                .iter_mut()
                .for_each(|attempt| attempt.served_models = vec!["model-1b".into()]);
        });
    worse.save(&project.root());
    Run::at(3)
        .eval("median", &[("control", "pppppppp")])
        .with(|record| record.rehearsal = true)
        .save(&project.root());

    project.evalctl(&["compare"]).expect_exit(0);
    project
        .evalctl(&["compare", "--check"])
        .expect_exit(1)
        .expect_stdout("1 regression")
        .expect_stdout("check frozen tests 8/8 → 0/8")
        .expect_stdout("harness / version: 1.0 → 2.0")
        .expect_stdout("harness / served model: model-1 → model-1b")
        .expect_stdout("environment control / workspace: w1 → w2")
        .expect_stdout("image digest: only after (abc)")
        .expect_stdout("eval new: only after");
}

#[test]
fn runs_on_two_models_are_compared_and_unrelated_runs_pass_no_check() {
    let project = Project::new();
    let old = Run::at(0)
        .eval("median", &[("control", "ffffffff")])
        .save(&project.root())
        .run_id;
    project
        .evalctl(&["compare"])
        .expect_exit(2)
        .expect_stderr("evalctl record");

    let upgraded = Run::at(1)
        .eval("median", &[("control", "pppppppp")])
        .with(|record| {
            record.harnesses[0].id = "agent:model-2".into();
            record.harnesses[0].model = Some("model-2".into());
            record.evals[0].harnesses = vec!["agent:model-2".into()];
            record
                .attempts
                .iter_mut()
                .for_each(|attempt| attempt.harness = "agent:model-2".into());
        });
    upgraded.save(&project.root());
    project
        .evalctl(&["compare", &old])
        .expect_exit(0)
        .expect_stdout("1 fix")
        .expect_stdout("model: model-1 → model-2");

    let other = Run::at(2)
        .eval("other", &[("control", "p")])
        .with(|record| record.evals[0].hash = "other".into())
        .save(&project.root())
        .run_id;
    project
        .evalctl(&["compare", &old, &other, "--check"])
        .expect_exit(2)
        .expect_stdout("Nothing to compare");
}
