//! What every report says of scores, baselines, suites, reuse and effort.

use evalctl_record::{Cause, CutShort, Outcome};
use jiff::{SignedDuration, Timestamp};

use super::fixture::{Run, assert_in_order};
use crate::support::Project;

const TEMPLATES: [&str; 8] = [
    "summary", "table", "markdown", "ci", "github", "slack", "junit", "html",
];

const HELPED: [(&str, &str); 2] = [("control", "ffffffffff"), ("with-skill", "pppppppppp")];

fn saved(run: Run) -> Project {
    let project = Project::new();
    run.save(&project.root());
    project
}

fn show(project: &Project) -> String {
    project.evalctl(&["show"]).expect_exit(0).stdout
}

#[track_caller]
fn assert_every_report_says(project: &Project, parts: &[&str]) {
    project.write("own.txt", "{{ headline }} {{ answers }} {{ caveats }}");
    let mut commands = vec![vec!["show"], vec!["analyze", "--context"]];
    for template in TEMPLATES.into_iter().chain(["own.txt"]) {
        commands.push(vec!["report", "--template", template]);
    }
    for command in commands {
        let escaped = project.evalctl(&command).expect_exit(0).stdout;
        let text = escaped
            .replace("%25", "%")
            .replace("&apos;", "'")
            .replace("\\$", "$");
        for part in parts {
            assert!(
                text.contains(part),
                "no {part:?} from {command:?} in\n{text}"
            );
        }
    }
}

#[test]
fn a_result_opens_with_what_to_do_and_a_plain_one_shows_no_scores() {
    let project = saved(Run::at(0).eval("median", &HELPED));
    let headline = "with-skill helped (pass rate from 0% with the control to 100%): keep it.";

    assert_every_report_says(&project, &[headline]);
    let text = show(&project);
    assert_in_order(
        &text,
        &[
            "PASS median",
            headline,
            "with-skill helped: +100 points (95%",
        ],
    );
    assert!(
        !text.contains("score") && !text.contains("at worst"),
        "{text}"
    );

    let hurt = saved(Run::at(0).eval("median", &[("control", "pppppp"), ("with-skill", "ffffff")]));
    assert_every_report_says(
        &hurt,
        &["from 100% with the control to 0%): fix it or leave it out."],
    );
}

#[test]
fn an_open_verdict_names_the_flag_the_attempts_and_the_cost() {
    let run = || Run::at(0).eval("median", &[("control", "ff"), ("with-skill", "pp")]);
    let project = saved(run());
    let advice = "try --runs 3 to tell, which adds 2 attempts and about $0.0630";

    assert_every_report_says(
        &project,
        &["Can't tell yet whether with-skill helps", advice],
    );
    assert_eq!(show(&project).matches(advice).count(), 1);
    assert!(show(&project).contains("at worst 13 points worse"));

    let unmetered = saved(run().with(|record| record.attempts[0].usage = None));
    assert_every_report_says(&unmetered, &["adds 2 attempts at an unknown cost"]);
}

#[test]
fn a_variant_that_helped_but_misses_a_gate_is_not_advised() {
    let run = Run::at(0).eval("median", &HELPED);
    let project = saved(run.with(|record| record.evals[0].gate.min_lift = Some(0.95)));

    let text = show(&project);

    assert_in_order(
        &text,
        &["FAIL median", "with-skill helped", "a gate is not met"],
    );
    assert!(!text.contains("keep it"), "{text}");
}

#[test]
fn a_loss_within_the_gate_is_said_to_be_allowed() {
    let run = Run::at(0).eval(
        "median",
        &[("control", "pppppppppp"), ("cheap", "pppppppppp")],
    );
    let project = saved(run.with(|record| record.evals[0].gate.max_loss = Some(0.5)));

    assert_every_report_says(&project, &["points worse, which gate.max_loss allows."]);
}

#[test]
fn scores_show_with_their_weights_and_with_the_lift_that_disagrees() {
    let arms = [("control", "1111111111"), ("with-skill", "9999999999")];
    let project = saved(Run::at(0).eval("median", &arms).by_score());

    assert_every_report_says(
        &project,
        &["helped (mean score from 10% with the control to 90%)"],
    );
    assert_in_order(
        &show(&project),
        &[
            "with-skill helped: +80 points",
            "in mean score",
            "the mean score decides, and the pass rate disagrees with it",
            "score",
            "90%",
            "weight 3",
            "veto",
        ],
    );
    project
        .evalctl(&["show", "latest", "11"])
        .expect_stdout("score 90%")
        .expect_stdout("fail pytest (weight 3, earned 90%)");
    project
        .evalctl(&["show", "--attempts"])
        .expect_stdout("90%");
    project
        .evalctl(&["history"])
        .expect_stdout("0/10 (score 90%) helped");

    let cheat = Run::at(0).eval("median", &[("control", "9")]);
    let cheat = saved(cheat.with(|record| record.attempts[0].checks[1].outcome = Outcome::Fail));
    cheat
        .evalctl(&["show", "latest", "1"])
        .expect_stdout("score 0%, vetoed by frozen tests");
}

#[test]
fn a_variant_is_read_against_each_baseline_on_its_own_harness() {
    let arms = [HELPED[0], HELPED[1], ("dear", "pppppppppp")];
    let run = Run::at(0)
        .eval("median", &arms)
        .runs_on("dear", "agent:model-2")
        .baselines("dear", &[])
        .baselines("with-skill", &["control", "dear"]);
    let project = saved(run);

    assert_every_report_says(&project, &["100% with dear on agent:model-2 to 100%"]);
    assert_in_order(
        &show(&project),
        &[
            "with-skill on agent:model-1 helped: +100",
            ") against dear on agent:model-2",
            "at worst",
        ],
    );
    let table = project.evalctl(&["report", "-t", "table"]).stdout;
    let rows = table.lines().filter(|line| line.starts_with("median"));
    assert_eq!(rows.count(), 4, "{table}");
    let history = project.evalctl(&["history", "--json"]).json();
    let cells = history["evals"][0]["runs"][0]["cells"].as_array().unwrap();
    assert_eq!(cells.len(), 3);
    assert_eq!(
        cells[1]["comparisons"][1]["baseline_harness"],
        "agent:model-2"
    );
}

#[test]
fn of_several_variants_that_helped_the_advice_is_about_the_best() {
    let arms = [
        ("control", "ffffffffffff"),
        ("good", "ppppppppppff"),
        ("best", "pppppppppppp"),
        ("fair", "pppppppppfff"),
    ];
    let text = show(&saved(Run::at(0).eval("task", &arms)));
    assert_in_order(&text, &["3 helped; for example, best helped", "keep best."]);
}

#[test]
fn a_suite_gives_one_verdict_first() {
    let mut run = Run::at(0).with(|record| record.settings.suite = true);
    for number in 1..=6 {
        run = run.eval(
            &format!("task {number}"),
            &[("control", "fff"), ("with-skill", "ppp")],
        );
    }
    let project = saved(run.eval("easy", &[("control", "ppp"), ("with-skill", "ppp")]));

    assert_every_report_says(&project, &["with-skill helped over the suite"]);
    let text = show(&project);
    assert_in_order(
        &text,
        &[
            "PASS with-skill helped over the suite",
            "that interval is for these tasks; for other tasks like them",
            "case easy / default cannot tell the arms apart, as both always passed",
            "eval    control  with-skill",
            "task 1      0/3         3/3",
        ],
    );
    assert!(!text.contains("--runs"), "{text}");
    project
        .evalctl(&["history"])
        .expect_stdout("with-skill: helped");
}

#[test]
fn harm_that_is_likely_chance_is_marked() {
    let mut run = Run::at(0).eval(
        "unlucky",
        &[("control", "pppppf"), ("with-skill", "ffffff")],
    );
    for number in 1..=30 {
        run = run.eval(
            &format!("task {number}"),
            &[("control", "pfpfpf"), ("with-skill", "pfpfpf")],
        );
    }
    let project = saved(run);

    assert_in_order(
        &show(&project),
        &[
            "unlucky (",
            "hurt, likely by chance",
            "likely chance among this many evals",
        ],
    );
    project
        .evalctl(&["report", "-t", "table"])
        .expect_stdout("(likely chance) hurt");
}

#[test]
fn a_provisional_verdict_says_so_first_until_it_expires() {
    let reused_days_ago = |days: i64| {
        let mut source = Run::at(0).0;
        source.timestamp = Timestamp::now() - SignedDuration::from_hours(24 * days + 1);
        let run = Run::at(0)
            .eval("median", &HELPED)
            .reusing("control", &source);
        saved(run.with(|record| {
            record.timestamp = Timestamp::now();
            record.note = Some("shorter description".into());
            record.confirm_command = Some("evalctl run --runs 10".into());
        }))
    };

    let project = reused_days_ago(3);
    assert_every_report_says(
        &project,
        &[
            "Provisional: with-skill helped",
            "the oldest was 3 days old, and expires on",
            "evalctl run --runs 10",
            "shorter description",
        ],
    );
    assert_in_order(
        &show(&project),
        &[
            "(provisional) with-skill helped:",
            "control: reused from run",
        ],
    );
    project
        .evalctl(&["show", "latest", "2"])
        .expect_stdout(", attempt 2, of ");
    for command in [&["history"][..], &["history", "--runs"]] {
        project
            .evalctl(command)
            .expect_stdout("provisional")
            .expect_stdout("shorter description");
    }

    assert_every_report_says(
        &reused_days_ago(31),
        &["Provisional, and expired: ", "and expired on"],
    );
}

#[test]
fn a_few_cheap_attempts_are_no_saving_on_average() {
    let arms = [("control", "pppppppppppp"), ("with-skill", "pppppppppppp")];
    let text = show(&saved(Run::at(0).eval("median", &arms)));

    assert!(
        text.contains("cost lower in 12 of 12 pairs, but can't tell yet on average"),
        "{text}"
    );
    assert!(!text.contains("lower on average"), "{text}");
}

#[test]
fn totals_count_what_ran_and_cases_are_grouped_by_their_lift() {
    let run = Run::at(0).eval("median", &[("control", "fff"), ("with-skill", "fpp")]);
    let project = saved(run.with(|record| {
        let template = record.evals[0].cases.remove(0);
        for name in ["1", "2", "3"] {
            record.evals[0].cases.push_mut(template.clone()).name = name.into();
        }
        for attempt in &mut record.attempts {
            attempt.case = attempt.run.to_string();
            attempt.run = 1;
        }
        record.total = 60;
        record.cut_short = Some(CutShort {
            cause: Cause::RunBudget,
            reason: "the budget is spent".into(),
        });
    }));

    assert_in_order(
        &show(&project),
        &[
            "with-skill: no change in case 1; +100 points in cases 2, 3",
            "ERROR 6 attempts: 2 passed, 4 failed (of 60 planned: 54 not run)",
            "The run was cut short: the budget is spent.",
        ],
    );
}
