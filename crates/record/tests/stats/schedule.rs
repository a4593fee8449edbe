//! The order in which attempts start, and what becomes of those that do not.

use evalctl_record::stats::{Schedule, Slot, Slots};
use evalctl_record::{Attempt, CONTROL, Cause, Outcome, ReasonKind, Record};

use super::made_up::{concluded, joined, pair, record, scripted, until_clear};

/// Two harnesses, two environments, two cases and two runs.
fn square() -> Record {
    record(&[
        ("a", CONTROL, "one", "PP"),
        ("b", "with-skill", "two", "PP"),
    ])
}

fn ids_that_start(schedule: &mut Schedule) -> Vec<u32> {
    std::iter::from_fn(|| schedule.next())
        .map(|slot| slot.id)
        .collect()
}

#[test]
fn environments_take_turns_to_go_first() {
    let ids = ids_that_start(&mut Schedule::new(&square(), Vec::new()));
    assert_eq!(ids, [1, 2, 3, 4, 6, 5, 8, 7, 10, 9, 12, 11, 13, 14, 15, 16]);
}

#[test]
fn ids_count_through_evals_runs_cases_and_arms() {
    let mut header = square();
    header.evals.insert(0, pair("P", "P").evals.remove(0));
    let mut schedule = Schedule::new(&header, Vec::new());
    let slot = std::iter::from_fn(|| schedule.next())
        .find(|slot| slot.id == 13)
        .unwrap();
    assert_eq!((slot.eval, slot.run, slot.case, slot.arm), (1, 2, 0, 2));
    let arm = &header.evals[1].arms()[slot.arm];
    assert_eq!(
        (arm.harness.as_str(), arm.environment.as_str()),
        ("b", CONTROL)
    );
}

#[test]
fn kept_attempts_do_not_run_again() {
    let kept = [1, 4].map(|id| Attempt {
        id,
        outcome: Outcome::Pass,
        ..Attempt::default()
    });
    let mut schedule = Schedule::new(&pair("PP", "PP"), kept.to_vec());
    assert_eq!(ids_that_start(&mut schedule), [2, 3]);
    assert_eq!(schedule.into_attempts(), kept);
}

#[test]
fn an_attempt_that_is_put_back_starts_next() {
    let mut schedule = Schedule::new(&pair("PP", "PP"), Vec::new());
    let first = schedule.next().unwrap();
    schedule.put_back(first);
    assert_eq!(ids_that_start(&mut schedule), [1, 2, 4, 3]);
}

#[test]
fn dropped_attempts_are_named_and_reported_once() {
    let mut schedule = Schedule::new(&pair("PP", "PP"), Vec::new());
    schedule.drop_waiting(
        |slot| slot.arm == 1,
        Outcome::Error,
        Cause::Setup,
        "no image",
    );
    assert_eq!(schedule.take_dropped(), [(2, "no image".to_owned())]);
    assert!(schedule.take_dropped().is_empty());
    assert_eq!(ids_that_start(&mut schedule), [1, 3]);

    let dropped = schedule.into_attempts().remove(1);
    assert_eq!(
        (dropped.id, dropped.run, dropped.environment.as_str()),
        (4, 2, "with-skill")
    );
    assert_eq!(
        (dropped.outcome, dropped.cause),
        (Outcome::Error, Some(Cause::Setup))
    );
}

#[test]
fn an_id_names_one_slot() {
    let slots = Slots::of(&joined([square(), pair("PPP", "PPP")]));
    for id in 1..=22 {
        let slot = slots.with_id(id).unwrap();
        assert_eq!(slots.at(slot.eval, slot.case, slot.arm, slot.run).id, id);
    }
    assert_eq!([slots.with_id(0), slots.with_id(23)], [None, None]);
}

/// A variant that always helps, under `--until-clear` with a cap of 100. It is clear after six
/// rounds.
fn helping(jobs: u32) -> Record {
    let mut script = pair(&"f".repeat(100), &"P".repeat(100));
    script.settings.until_clear = true;
    script.settings.jobs = jobs;
    script
}

/// Runs the rest of a schedule one attempt at a time, and concludes the run.
fn finished(script: &Record, mut schedule: Schedule) -> Record {
    while let Some(slot) = schedule.next() {
        schedule.finish(slot, scripted(script, slot));
    }
    concluded(Record {
        cut_short: schedule.cut_short(),
        attempts: schedule.into_attempts(),
        ..script.clone()
    })
}

#[test]
fn until_clear_runs_ahead_only_to_fill_the_jobs() {
    assert_eq!(
        ids_that_start(&mut Schedule::new(&helping(1), Vec::new())),
        [1, 2]
    );
    assert_eq!(
        ids_that_start(&mut Schedule::new(&helping(5), Vec::new())),
        [1, 2, 4, 3, 5]
    );

    let mut two_evals = joined([helping(4), helping(4)]);
    two_evals.settings = helping(4).settings;
    assert_eq!(
        ids_that_start(&mut Schedule::new(&two_evals, Vec::new())),
        [1, 2, 201, 202]
    );
}

#[test]
fn a_stalled_attempt_holds_back_the_verdict_and_the_spending() {
    let script = helping(4);
    let mut schedule = Schedule::new(&script, Vec::new());
    let stalled = schedule.next().unwrap();
    let mut others = 0;
    while let Some(slot) = schedule.next() {
        schedule.finish(slot, scripted(&script, slot));
        others += 1;
    }
    assert_eq!(others, 1 + 4 * 4);
    assert!(schedule.take_dropped().is_empty());
    schedule.finish(stalled, scripted(&script, stalled));
    let found = finished(&script, schedule);
    assert_eq!(
        (
            found.total,
            found.comparisons[0].variant_arm.scored,
            found.exit_code
        ),
        (18, 6, 0)
    );
}

#[test]
fn attempts_that_were_never_needed_have_no_entry() {
    let found = until_clear(Record {
        total: 200,
        ..helping(1)
    });
    assert_eq!(
        (
            found.total,
            found.attempts.len(),
            found.skipped,
            found.exit_code
        ),
        (12, 12, 0, 0)
    );
}

#[test]
fn progress_hears_of_every_attempt_up_to_the_cap() {
    let script = helping(1);
    let mut schedule = Schedule::new(&script, Vec::new());
    while let Some(slot) = schedule.next() {
        schedule.finish(slot, scripted(&script, slot));
    }
    assert_eq!(
        schedule.take_dropped(),
        [(188, "--until-clear stopped after round 6".to_owned())]
    );
}

#[test]
fn a_run_that_is_cut_short_says_why_and_resumes() {
    let script = helping(1);
    let mut schedule = Schedule::new(&script, Vec::new());
    for _ in 0..5 {
        let slot = schedule.next().unwrap();
        schedule.finish(slot, scripted(&script, slot));
    }
    schedule.drop_waiting(
        |_| true,
        Outcome::Cancelled,
        Cause::RunBudget,
        "the budget is spent",
    );
    let cut = finished(&script, schedule);
    assert_eq!((cut.attempts.len(), cut.total, cut.exit_code), (5, 6, 2));
    let [reason] = &cut.reasons[..] else {
        panic!("{:?}", cut.reasons)
    };
    assert_eq!(reason.kind, ReasonKind::Unfinished);
    assert_eq!(
        reason.message,
        "median: the run stopped before --until-clear was done (the budget is spent)"
    );

    let resumed = finished(&script, Schedule::new(&script, cut.attempts));
    assert_eq!(resumed, until_clear(script));
}

#[test]
fn an_arm_that_cannot_run_has_errors_only_in_the_rounds_that_were_due() {
    let script = helping(1);
    let mut schedule = Schedule::new(&script, Vec::new());
    schedule.drop_waiting(|_| true, Outcome::Error, Cause::Setup, "no image");
    let found = finished(&script, schedule);
    assert_eq!((found.errors, found.total, found.exit_code), (6, 6, 2));
    assert_eq!(
        found.reasons[0].message,
        "median: 6 attempts ended in error (no image)"
    );
}

#[test]
fn a_reused_control_leaves_only_the_variant_to_run() {
    let script = helping(3);
    let slots = Slots::of(&script);
    let reused = (1..=4)
        .map(|run| scripted(&script, slots.at(0, 0, 0, run)))
        .collect();
    let mut schedule = Schedule::new(&script, reused);
    let mut started = Vec::new();
    while let Some(slot @ Slot { arm, run, .. }) = schedule.next() {
        started.push((arm, run));
        schedule.finish(slot, scripted(&script, slot));
    }
    assert_eq!(
        started,
        [
            (1, 1),
            (1, 2),
            (1, 3),
            (1, 4),
            (0, 5),
            (1, 5),
            (1, 6),
            (0, 6)
        ]
    );
}

#[test]
fn a_plan_of_a_billion_attempts_starts_without_listing_them() {
    let mut header = pair("P", "P");
    header.evals[0].runs = 500_000_000;
    assert_eq!(
        Schedule::new(&header, Vec::new())
            .next()
            .map(|slot| slot.id),
        Some(1)
    );
}
