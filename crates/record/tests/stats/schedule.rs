//! The order in which attempts start, and what becomes of those that do not.

use evalctl_record::stats::Schedule;
use evalctl_record::{Attempt, CONTROL, Cause, Outcome, Record};

use super::made_up::{pair, record};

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
fn until_clear_starts_a_round_only_after_the_one_before() {
    let mut header = pair(&"f".repeat(10), &"P".repeat(10));
    header.settings.until_clear = true;
    assert_eq!(
        ids_that_start(&mut Schedule::new(&header, Vec::new())),
        [1, 2]
    );
}
