//! `evalctl history`, over real runs in the local sandbox and over made ones.

use serde_json::json;

use super::fixture::Run;
use crate::support::Project;

const SETTINGS: &str =
    "sandbox = 'local'\nharness = 'mine'\n[harnesses.mine]\ncommand = 'touch done'\n";
const EVAL: &str = "prompt = 'Go.'\nchecks = [{ file = 'done' }]\n\
                    [environment]\nworkspace = 'fixture'\n\
                    [variants.with-skill]\nskills = ['careful']\n";
const SKILL: &str = "---\nname: careful\ndescription: Takes care.\n---\nTake care.\n";

#[test]
fn a_result_is_stale_while_any_of_its_inputs_differs() {
    let project = Project::new();
    let files = [
        ("evalctl.toml", SETTINGS),
        ("a.eval.toml", EVAL),
        ("fixture/a.txt", "a"),
        ("careful/SKILL.md", SKILL),
    ];
    for (path, content) in files {
        project.write(path, content);
    }
    project
        .evalctl(&["history", "--check"])
        .expect_exit(2)
        .expect_stdout("no result yet");
    project.evalctl(&["run"]).expect_exit(0);
    project.evalctl(&["record"]).expect_exit(0);

    let edits = [
        ("touch done", "touch  done", "the harness's definition"),
        ("Go.", "Go on.", "prompts, cases or checks"),
        ("a", "b", "workspace"),
        (
            "Take care.",
            "Take more care.",
            "with-skill: changed since run",
        ),
    ];
    for ((path, content), (from, to, named)) in files.into_iter().zip(edits) {
        project.write(path, content.replace(from, to));
        project
            .evalctl(&["history", "--check"])
            .expect_exit(1)
            .expect_stdout(named);
        project.evalctl(&["history"]).expect_exit(0);
        project.write(path, content);
        project
            .evalctl(&["history", "--check"])
            .expect_exit(0)
            .expect_stdout("0 stale");
    }

    project.write("careful/SKILL.md", SKILL.replace("Takes", "Takes great"));
    let stale = &project.evalctl(&["history", "--json"]).json()["evals"][0]["stale_cells"];
    assert_eq!(
        (stale.as_array().unwrap().len(), &stale[0]["changed"]),
        (1, &json!(["skill careful"]))
    );
    project
        .evalctl(&["run", "--env", "with-skill"])
        .expect_exit(0);
    project.evalctl(&["history", "--check"]).expect_exit(0);
    project
        .evalctl(&["history", "--check", "--recorded"])
        .expect_exit(1);

    project.write("a.eval.toml", "promt = 1");
    project
        .evalctl(&["history"])
        .expect_exit(0)
        .expect_stderr("stale results are not marked");
    project.evalctl(&["history", "--check"]).expect_exit(2);
}

#[test]
fn only_mixed_outcomes_under_the_same_inputs_are_flaky() {
    let project = Project::new();
    let run = |minute, fixed, flaky| {
        Run::at(minute)
            .eval("fixed", &[("control", fixed)])
            .eval("flaky", &[("control", flaky)])
    };
    run(0, "ff", "pp").save(&project.root());
    run(1, "pp", "fe")
        .with(|record| record.evals[0].hash = "e2".into())
        .save(&project.root());
    run(2, "ff", "pp")
        .with(|record| record.rehearsal = true)
        .save(&project.root());
    project.write(".history/broken.json", "{");

    let history = project
        .evalctl(&["history", "--json"])
        .expect_exit(0)
        .expect_stderr("broken.json is damaged")
        .json();

    let [fixed, flaky] = [&history["evals"][0], &history["evals"][1]];
    assert_eq!(
        [&fixed["flaky"], &flaky["flaky"], &flaky["run_count"]],
        [&json!(false), &json!(true), &json!(2)]
    );
    project
        .evalctl(&["history", "--filter", "flaky"])
        .expect_stdout("passed 2 of 3 with the same inputs")
        .expect_stdout("0/1, 1 error");
    project
        .evalctl(&["history", "-n", "1"])
        .expect_stdout("and 1 earlier run")
        .expect_stdout("0 flaky");
    project
        .evalctl(&["history", "--runs"])
        .expect_stdout("rehearsal");
    project
        .evalctl(&["history", "--filter", "nothing"])
        .expect_exit(2);
}

#[test]
fn reused_work_is_one_piece_of_evidence() {
    let project = Project::new();
    let run = |minute| Run::at(minute).eval("median", &[("control", "ppf")]);
    let source = run(0).save(&project.root());
    for minute in [1, 2] {
        run(minute)
            .reusing("control", &source)
            .save(&project.root());
    }

    // The count is the same whether or not the source is among the runs shown.
    for limit in ["10", "2"] {
        project
            .evalctl(&["history", "-n", limit])
            .expect_stdout("passed 2 of 3 with the same inputs");
    }
}
