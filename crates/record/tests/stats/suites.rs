//! Many evals in one run: as a suite with one verdict, and each with its own.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, Hurt};
use evalctl_record::stats::{self, Schedule};
use evalctl_record::{
    CONTROL, Cause, CheckResult, DiagnosticArm, Finding, LiftMeasure, Outcome, ReasonKind, Record,
    StopCause, Verdict,
};

use super::made_up::{check, concluded, counts, joined, pair, record, scripted, until_clear};

fn suite(evals: impl IntoIterator<Item = Record>) -> Record {
    let mut record = joined(evals);
    record.settings.suite = true;
    record
}

/// Thirty evals of one case, of which the control always solves 6 and the variant 28.
fn thirty_tasks(runs: usize) -> Record {
    let letters = |solves: bool| if solves { "P" } else { "f" }.repeat(runs);
    suite((0..30).map(|task| pair(&letters(task < 6), &letters(task < 28))))
}

fn kinds(record: &Record) -> Vec<ReasonKind> {
    record.reasons.iter().map(|reason| reason.kind).collect()
}

#[test]
fn a_suite_has_one_verdict() {
    let mut record = thirty_tasks(1);
    let found = concluded(record.clone());
    assert_eq!((found.overall[0].verdict, found.exit_code), (Helped, 0));
    assert!(
        found
            .comparisons
            .iter()
            .all(|comparison| comparison.in_suite)
    );
    assert!(found.evals.iter().all(|eval| eval.verdict == Verdict::Pass));
    assert_eq!(
        found.overall[0].always_fail,
        ["task 28 / one", "task 29 / one"]
    );

    record.settings.suite = false;
    assert_eq!(kinds(&concluded(record)), [ReasonKind::NeverPassed; 2]);
}

#[test]
fn a_suite_has_one_stopping_rule() {
    let mut script = thirty_tasks(100);
    script.settings.jobs = 4;
    let found = until_clear(script);
    assert_eq!(
        (
            found.overall[0].verdict,
            found.overall[0].stopping.unwrap().reason
        ),
        (Helped, StopCause::Clear)
    );
    assert_eq!((found.attempts.len(), found.exit_code), (60, 0));
}

#[test]
fn a_suite_runs_every_eval_before_it_repeats_any() {
    let mut schedule = Schedule::new(&thirty_tasks(5), Vec::new());
    let first: Vec<_> = std::iter::from_fn(|| schedule.next()).take(60).collect();
    assert!(first.iter().all(|slot| slot.run == 1));
}

#[test]
fn gates_apply_to_the_whole_suite() {
    let gated = |min_pass_rate, min_lift| {
        let mut record = thirty_tasks(1);
        record.evals[3].gate.min_pass_rate = min_pass_rate;
        record.evals[4].gate.min_lift = min_lift;
        concluded(record)
    };
    assert_eq!(gated(Some(0.9), Some(0.4)).exit_code, 0);
    assert_eq!(kinds(&gated(None, Some(0.7))), [ReasonKind::MinLift]);
    let missed = gated(Some(0.95), None);
    assert_eq!(
        missed.reasons[0].message,
        "the suite: with-skill passed 28 of 30 on agent, and the gate asks for 95%"
    );
    assert!(
        missed
            .evals
            .iter()
            .all(|eval| eval.verdict == Verdict::Fail)
    );
}

#[test]
fn a_suite_that_hurts_fails_once() {
    let found = concluded(suite(vec![pair("PP", "Pf"); 12]));
    assert_eq!(
        (found.overall[0].verdict, kinds(&found)),
        (Hurt, vec![ReasonKind::Hurt])
    );
}

#[test]
fn a_variant_that_no_other_eval_has_keeps_its_own_verdict() {
    let lone = record(&[
        ("agent", CONTROL, "one", "PPPPPP"),
        ("agent", "other", "one", "Pfffff"),
    ]);
    let found = concluded(suite([pair("f", "P"), pair("f", "P"), lone]));
    assert_eq!(kinds(&found), [ReasonKind::Hurt]);
    assert_eq!(
        found
            .evals
            .iter()
            .map(|eval| eval.verdict)
            .collect::<Vec<_>>(),
        [Verdict::Pass, Verdict::Pass, Verdict::Fail]
    );
}

#[test]
fn a_suite_goes_on_past_an_eval_that_cannot_run_or_has_had_its_runs() {
    let long = pair(&"f".repeat(50), &"P".repeat(50));
    let mut script = suite([long.clone(), pair("f", "P"), long]);
    script.settings.until_clear = true;
    let mut schedule = Schedule::new(&script, Vec::new());
    schedule.drop_waiting(
        |slot| slot.eval == 0,
        Outcome::Error,
        Cause::Setup,
        "no image",
    );
    while let Some(slot) = schedule.next() {
        schedule.finish(slot, scripted(&script, slot));
    }
    let found = concluded(Record {
        attempts: schedule.into_attempts(),
        ..script
    });
    assert_eq!(
        (found.overall[0].verdict, kinds(&found)),
        (Helped, vec![ReasonKind::AttemptError])
    );
    assert_eq!(found.errors, 2 * found.overall[0].stopping.unwrap().rounds);
}

#[test]
fn each_eval_of_a_suite_counts_by_its_own_measure() {
    let mut record = suite([pair("f", "f"), pair("f", "f")]);
    record.evals[0].measure = LiftMeasure::Score;
    for attempt in record
        .attempts
        .iter_mut()
        .filter(|attempt| attempt.environment != CONTROL)
    {
        attempt.checks = vec![CheckResult {
            credit: Some(0.8),
            ..check("most", 'f')
        }];
    }
    let overall = concluded(record).overall.remove(0);
    assert_eq!(
        (overall.measure, overall.lift),
        (LiftMeasure::Score, Some(0.4))
    );
}

#[test]
fn diagnostic_arms_are_read_over_the_whole_suite() {
    let rows = [(CONTROL, "f"), ("with-skill", "f"), ("prompted", "P")];
    let mut one =
        record(&rows.map(|(environment, letters)| ("agent", environment, "one", letters)));
    one.evals[0].environments[2].diagnostic = Some(DiagnosticArm::Prompted);
    let found = concluded(suite(vec![one; 12]));
    let seen: Vec<_> = found
        .diagnoses
        .iter()
        .map(|it| (it.eval.as_str(), it.finding))
        .collect();
    assert_eq!(seen, [("all", Finding::BadDescription)]);
}

#[test]
fn a_lift_on_these_tasks_need_not_hold_on_others() {
    let mut evals = vec![pair(&counts(0, 30), &counts(30, 30))];
    evals.extend(vec![pair(&counts(15, 30), &counts(15, 30)); 4]);
    let overall = concluded(suite(evals)).overall.remove(0);
    assert_eq!(
        (overall.verdict, overall.across_tasks.unwrap().verdict),
        (Helped, CantTell)
    );

    let found = concluded(thirty_tasks(1));
    assert_eq!(found.overall[0].across_tasks.unwrap().verdict, Helped);
    assert_eq!(found.comparisons[0].across_tasks, None);
}

#[test]
fn the_plan_knows_the_smallest_lift_of_a_suite() {
    let header = thirty_tasks(1);
    assert_eq!(stats::detectable_lift(&header.evals[0], false), None);
    assert!((0.3..0.4).contains(&stats::detectable_suite_lift(&header).unwrap()));
}

/// Thirty evals with a 5% each, of which the first `times` are `hurting`.
fn among_thirty(hurting: &Record, times: usize) -> Record {
    let runs = hurting.evals[0].runs as usize;
    let equal = pair(&counts(runs, runs), &counts(runs, runs));
    joined((0..30).map(|eval| {
        if eval < times {
            hurting.clone()
        } else {
            equal.clone()
        }
    }))
}

#[test]
fn one_slight_hurt_among_many_evals_is_likely_chance() {
    let slight = pair("PPPPP", "Pffff");
    let found = concluded(among_thirty(&slight, 1));
    assert_eq!(
        (
            found.comparisons[0].verdict,
            found.comparisons[0].likely_chance,
            found.exit_code
        ),
        (Hurt, true, 0)
    );
    assert_eq!(
        kinds(&concluded(joined([slight, pair("P", "P")]))),
        [ReasonKind::Hurt]
    );
}

#[test]
fn a_plain_hurt_or_many_slight_ones_fail_the_run() {
    let plain = concluded(among_thirty(&pair(&counts(10, 10), &counts(1, 10)), 1));
    assert_eq!(
        (plain.comparisons[0].likely_chance, kinds(&plain)),
        (false, vec![ReasonKind::Hurt])
    );
    assert_eq!(
        kinds(&concluded(among_thirty(&pair("PPPPP", "Pffff"), 15))).len(),
        15
    );
}

#[test]
fn until_clear_goes_on_until_a_hurt_is_beyond_chance() {
    let hurting = pair(&counts(30, 30), &counts(1, 30));
    let alone = until_clear(hurting.clone()).comparisons[0]
        .stopping
        .unwrap();
    let found = until_clear(among_thirty(&hurting, 1));
    assert_eq!(kinds(&found), [ReasonKind::Hurt]);
    assert!(found.comparisons[0].stopping.unwrap().rounds > alone.rounds);
}
