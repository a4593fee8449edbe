//! Commands at the root of a repository whose projects lie below it.

use crate::support::Project;

fn monorepo() -> Project {
    let project = Project::new();
    for (folder, reply) in [
        ("packages/api", "good"),
        ("packages/web", "bad"),
        ("packages/web/evals/fixture", ""),
    ] {
        let settings = format!(
            "sandbox = 'local'\nharness = 'own'\n[harnesses.own]\ncommand = 'echo {reply}'"
        );
        project.write(&format!("{folder}/evalctl.toml"), settings);
    }
    for name in ["api", "web"] {
        let eval = "prompt = 'Go.'\nchecks = [{ reply = 'good' }]";
        project.write(&format!("packages/{name}/evals/{name}.eval.toml"), eval);
    }
    project.git(&["init"]);
    project
}

#[test]
fn each_project_runs_with_its_own_settings_and_the_gravest_exit_code_wins() {
    let project = monorepo();
    project
        .evalctl(&["validate"])
        .expect_exit(0)
        .expect_stdout("PASS 2 projects");

    let ran = project.evalctl(&["run", "--json"]).expect_exit(1).json();
    let each = ran["projects"].as_array().unwrap().iter();
    let each = Vec::from_iter(each.map(|it| format!("{} {}", it["path"], it["result"]["verdict"])));
    assert_eq!(
        each,
        [r#""packages/api" "PASS""#, r#""packages/web" "FAIL""#]
    );
    project
        .evalctl(&[
            "show",
            ran["projects"][0]["result"]["run_id"].as_str().unwrap(),
        ])
        .expect_stdout("PASS api");
    project
        .evalctl(&["run", "--filter", "api"])
        .expect_exit(0)
        .expect_stdout("PASS 1 project");
    project.evalctl(&["run", "--filter", "none"]).expect_exit(2);
    project
        .evalctl(&["run", "--budget-attempts", "1"])
        .expect_exit(2)
        .expect_stderr("the budget is spent");

    project.evalctl(&["record"]).expect_exit(0);
    project.evalctl(&["history", "--check"]).expect_exit(0);
    project.write(
        "packages/web/evals/web.eval.toml",
        "prompt = 'Stop.'\nchecks = [{ reply = 'good' }]",
    );
    project
        .evalctl(&["history", "--check"])
        .expect_exit(1)
        .expect_stdout("packages/api PASS, packages/web FAIL");
}

#[test]
fn a_mistake_in_the_last_project_stops_the_first() {
    let project = monorepo();
    project.write("packages/web/evals/web.eval.toml", "promt = 'Go.'");

    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("In packages/web/");

    assert!(!project.root().join("packages/api/.evalctl/runs").exists());
}

#[test]
fn annotations_lead_with_the_verdict_and_have_paths_from_the_root() {
    let ran = monorepo()
        .evalctl(&["run", "--template", "github"])
        .expect_exit(1);

    let lines = Vec::from_iter(ran.stdout.lines());
    assert!(
        lines[0].starts_with("::error title=evalctl FAIL::2 projects"),
        "{lines:#?}"
    );
    assert!(
        lines[2].starts_with("::error file=packages/web/evals/web.eval.toml,"),
        "{lines:#?}"
    );
}
