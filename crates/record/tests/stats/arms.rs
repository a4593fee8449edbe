//! Any arm against any arm: baselines, variants on another harness, and arms chosen after the run.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, Hurt};
use evalctl_record::stats::{Schedule, compare_arms};
use evalctl_record::{ArmId, CONTROL, Comparison, Record};

use super::made_up::{concluded, counts, joined, record};

const NEVER: &str = "ffffffff";
const ALWAYS: &str = "PPPPPPPP";

fn names(comparisons: &[Comparison]) -> Vec<String> {
    let name = |arm: ArmId| format!("{}/{}", arm.harness, arm.environment);
    comparisons
        .iter()
        .map(|it| {
            format!(
                "{} to {}",
                name(it.baseline_cell()),
                name(it.variant_cell())
            )
        })
        .collect()
}

fn three(control: &str, old: &str, new: &str) -> Record {
    record(&[
        ("a", CONTROL, "one", control),
        ("a", "old", "one", old),
        ("a", "new", "one", new),
    ])
}

#[test]
fn a_variant_is_set_against_each_baseline_that_it_names() {
    let mut record = three(NEVER, ALWAYS, "Pfffffff");
    record.evals[0].environments[2].baselines =
        Some(vec![CONTROL.into(), "old".into(), "not run".into()]);
    let found = concluded(record);
    assert_eq!(
        names(&found.comparisons),
        ["a/control to a/old", "a/control to a/new", "a/old to a/new"]
    );
    assert_eq!(
        found
            .comparisons
            .iter()
            .map(|it| it.verdict)
            .collect::<Vec<_>>(),
        [Helped, CantTell, Hurt]
    );
    assert!(
        found.reasons[0]
            .message
            .starts_with("median: new hurt on a against old (-88 points")
    );
}

#[test]
fn each_baseline_widens_every_interval_of_the_eval() {
    let mut record = three(NEVER, ALWAYS, ALWAYS);
    let low = |record: &Record| concluded(record.clone()).comparisons[0].interval.unwrap()[0];
    let before = low(&record);
    record.evals[0].environments[2].baselines = Some(vec![CONTROL.into(), "old".into()]);
    assert!(low(&record) < before);
}

#[test]
fn a_variant_that_is_only_a_baseline_may_fail() {
    let mut record = three(ALWAYS, NEVER, ALWAYS);
    record.evals[0].environments[1].baselines = Some(Vec::new());
    record.evals[0].environments[2].baselines = Some(vec!["old".into()]);
    let found = concluded(record);
    assert_eq!(
        (names(&found.comparisons), found.exit_code),
        (vec!["a/old to a/new".to_owned()], 0)
    );
}

/// The eval has the harnesses `a` and `b`, and its variant runs on these instead.
fn replacing(instead: [&str; 2]) -> Record {
    let mut rows = vec![("a", CONTROL, "one", NEVER), ("b", CONTROL, "one", ALWAYS)];
    rows.extend(instead.map(|harness| (harness, "cheap", "one", ALWAYS)));
    rows.dedup();
    let mut record = record(&rows);
    record.evals[0].harnesses.truncate(2);
    record.evals[0].environments[1].runs_on = [
        ("a".into(), instead[0].into()),
        ("b".into(), instead[1].into()),
    ]
    .into();
    record
}

#[test]
fn a_variant_on_other_harnesses_is_compared_across_them() {
    let found = concluded(replacing(["x", "y"]));
    assert_eq!(
        names(&found.comparisons),
        [
            "a/control to x/cheap",
            "b/control to y/cheap",
            "all/control to all/cheap"
        ]
    );
    assert_eq!(
        found
            .comparisons
            .iter()
            .map(|it| it.lift.unwrap())
            .collect::<Vec<_>>(),
        [1.0, 0.0, 0.5]
    );
}

#[test]
fn an_arm_that_stands_in_for_two_harnesses_runs_once_and_is_never_pooled() {
    let record = replacing(["x", "x"]);
    let mut schedule = Schedule::new(&record, Vec::new());
    assert_eq!(std::iter::from_fn(|| schedule.next()).count(), 3 * 8);

    let found = concluded(joined([record.clone(), record]));
    assert_eq!(
        names(&found.overall),
        ["a/control to x/cheap", "b/control to x/cheap"]
    );
    assert_eq!(
        (
            found.cells.len(),
            found.comparisons.len(),
            found.overall[0].variant_arm.scored
        ),
        (6, 4, 16)
    );
}

fn two_models() -> Record {
    let rows = [
        ("small", CONTROL, NEVER),
        ("small", "skill", ALWAYS),
        ("big", CONTROL, ALWAYS),
        ("big", "skill", ALWAYS),
    ];
    concluded(record(&rows.map(|(harness, environment, letters)| {
        (harness, environment, "one", letters)
    })))
}

#[test]
fn any_two_arms_can_be_compared_after_the_run() {
    let compared = |baseline, candidate| compare_arms(&two_models(), baseline, candidate).unwrap();
    let harnesses = compared("small", "big");
    assert_eq!(
        names(&harnesses),
        ["small/control to big/control", "small/skill to big/skill"]
    );
    assert_eq!(
        [harnesses[0].verdict, harnesses[1].verdict],
        [Helped, CantTell]
    );
    assert!(harnesses.iter().all(|comparison| comparison.after_the_fact));

    assert_eq!(
        names(&compared("big/control", "small/skill")),
        ["big/control to small/skill"]
    );
    assert_eq!(
        compared("skill", CONTROL)
            .iter()
            .map(|it| it.lift.unwrap())
            .collect::<Vec<_>>(),
        [-1.0, 0.0, -0.5]
    );
}

#[test]
fn two_harnesses_are_also_compared_over_all_evals() {
    let one = record(&[("small", CONTROL, "one", "f"), ("big", CONTROL, "one", "P")]);
    let found = compare_arms(&joined(vec![one; 8]), "small", "big").unwrap();
    let overall = found.last().unwrap();
    assert_eq!(
        (found.len(), overall.eval.as_str(), overall.verdict),
        (9, "all", Helped)
    );
}

#[test]
fn arms_that_stopped_early_are_compared_over_the_rounds_that_both_had() {
    let mut record = three(NEVER, &counts(4, 4), &counts(4, 8));
    record.settings.until_clear = true;
    let found = compare_arms(&record, "old", "new").unwrap();
    assert_eq!((found[0].lift, found[0].variant_arm.scored), (Some(0.0), 4));
}

#[test]
fn a_name_that_fits_no_arm_is_refused_with_those_that_do() {
    let error = compare_arms(&two_models(), "small", "huge").unwrap_err();
    assert!(error.message.ends_with("has no arm named `huge`"));
    assert!(
        error
            .hint
            .unwrap()
            .contains("environment (control, skill), a harness (small, big)")
    );
    assert!(
        compare_arms(&two_models(), "big", "big")
            .unwrap_err()
            .message
            .contains("two different arms")
    );
}
