//! Figures that must be fair, and the same in the terminal and on the pages.

use evalctl_record::Usage;

use super::fixture::Run;
use crate::support::Project;

fn page(project: &Project) -> String {
    project
        .evalctl(&["report", "--template", "html"])
        .expect_exit(0)
        .stdout
}

#[test]
fn each_cause_of_error_has_its_own_count() {
    let project = Project::new();
    let run = Run::at(0)
        .eval("median", &[("control", "eeep")])
        .with(|record| {
            for (attempt, provider) in
                record
                    .attempts
                    .iter_mut()
                    .zip(["Anthropic", "OpenAI", "OpenAI"])
            {
                attempt.reason = format!("{provider} answered 500");
            }
        });
    run.save(&project.root());
    let words = "3 attempts ended in error (2: OpenAI answered 500; 1: Anthropic answered 500)";
    project.evalctl(&["show"]).expect_stdout(words);
    assert!(page(&project).contains(words));
}

#[test]
fn an_arm_that_lost_the_dear_case_is_no_cheaper_and_the_total_adds_up() {
    let project = Project::new();
    let costing = |usd| {
        Some(Usage {
            input: 10,
            usd: Some(usd),
            ..Usage::ZERO
        })
    };
    let run = Run::at(0)
        .eval("median", &[("control", "ppp"), ("with-skill", "ppe")])
        .with(|record| {
            let eval = &mut record.evals[0];
            eval.runs = 1;
            eval.cases = vec![eval.cases[0].clone(); 3];
            for (case, name) in eval.cases.iter_mut().zip(["a", "b", "dear"]) {
                case.name = name.into();
            }
            for attempt in &mut record.attempts {
                attempt.case = eval.cases[attempt.run as usize - 1].name.clone();
                attempt.run = 1;
                attempt.usage = costing(if attempt.case == "dear" { 9.0 } else { 1.0 });
                attempt.judge_usage = costing(0.5);
            }
        });
    let record = run.save(&project.root());
    assert_eq!(
        Vec::from_iter(record.cells.iter().map(|cell| cell.mean.usd)),
        [Some(1.0); 2]
    );
    let page = page(&project);
    for words in [
        "mean $1.00",
        "$22.00",
        "$3.00",
        "$25.00",
        "none scored<small>1 error",
    ] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn a_large_suite_is_one_table_but_for_the_evals_that_broke() {
    let project = Project::new();
    let mut run = Run::at(0).eval("broken", &[("control", "fe"), ("with-skill", "pe")]);
    for number in 1..=7 {
        run = run.eval(
            &format!("task {number}"),
            &[("control", "fp"), ("with-skill", "pp")],
        );
    }
    run.with(|record| record.settings.suite = true)
        .save(&project.root());
    let shown = project
        .evalctl(&["show"])
        .expect_stdout("ERROR broken")
        .expect_stdout("skill careful: offered")
        .stdout;
    let rows = Vec::from_iter(shown.lines().filter(|line| line.contains("task 7")));
    assert_eq!(
        Vec::from_iter(rows.iter().flat_map(|row| row.split_whitespace())),
        ["task", "7", "1/2", "2/2"]
    );
}
