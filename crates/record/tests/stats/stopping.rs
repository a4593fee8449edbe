//! `--until-clear`, driven as the dispatcher drives it.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, NoEffect};
use evalctl_record::stats::Schedule;
use evalctl_record::{Attempt, CONTROL, Comparison, Record, StopCause};

use super::made_up::{comparison, concluded, pair, record};

/// Runs only the attempts of `script` that the statistics ask for.
fn dispatch(mut script: Record) -> Record {
    script.settings.until_clear = true;
    let eval = &script.evals[0];
    let arms = eval.arms();
    let mut schedule = Schedule::new(&script, Vec::new());
    while let Some(slot) = schedule.next() {
        let is_due = |it: &&Attempt| {
            arms[slot.arm].holds(it) && it.case == eval.cases[slot.case].name && it.run == slot.run
        };
        let attempt = script.attempts.iter().find(is_due).unwrap();
        schedule.finish(
            slot,
            Attempt {
                id: slot.id,
                ..attempt.clone()
            },
        );
    }
    script.attempts = schedule.into_attempts();
    script.attempts.retain(|attempt| attempt.cause.is_none());
    concluded(script)
}

fn stop(comparison: &Comparison) -> (u32, StopCause) {
    comparison
        .stopping
        .map(|stopping| (stopping.rounds, stopping.reason))
        .unwrap()
}

#[test]
fn each_comparison_stops_by_itself() {
    let (never, always) = ("f".repeat(100), "P".repeat(100));
    let rows = [(CONTROL, &never), ("good", &always), ("idle", &never)];
    let found = dispatch(record(&rows.map(|(environment, letters)| {
        ("agent", environment, "one", letters.as_str())
    })));
    let [good, idle] = [&found.comparisons[0], &found.comparisons[1]];
    assert_eq!((good.verdict, stop(good)), (Helped, (7, StopCause::Clear)));
    assert_eq!((good.control_arm.scored, found.cells[1].passed), (7, 7));
    assert_eq!((idle.verdict, stop(idle).1), (NoEffect, StopCause::Clear));
    assert_eq!(found.cells[0].failed, stop(idle).0);
}

#[test]
fn a_hopeless_comparison_stops_before_the_cap() {
    let found = dispatch(pair(&"Pf".repeat(50), &"fP".repeat(50)))
        .comparisons
        .remove(0);
    assert_eq!(
        (found.verdict, stop(&found).1),
        (CantTell, StopCause::Unlikely)
    );
    assert!(stop(&found).0 < 50);
    assert_eq!(
        dispatch(pair(&"P".repeat(100), &"E".repeat(100)))
            .attempts
            .len(),
        6
    );
    assert_eq!(
        dispatch(pair(&"s".repeat(100), &"P".repeat(100)))
            .attempts
            .len(),
        6
    );
}

#[test]
fn intervals_allow_for_the_stopping() {
    let stopped = dispatch(pair(&"f".repeat(100), &"P".repeat(100)));
    let fixed = comparison(Record {
        settings: Default::default(),
        ..stopped.clone()
    });
    let low = stopped.comparisons[0].interval.unwrap()[0];
    assert!(0.0 < low && low < fixed.interval.unwrap()[0] - 0.2);
}

#[test]
fn only_whole_rounds_up_to_the_stop_count() {
    let sequential = |control: &str, variant: &str| {
        let mut record = pair(control, variant);
        (record.settings.until_clear, record.evals[0].runs) = (true, 100);
        comparison(record)
    };
    let gap = sequential("ffcfffffff", "PPPPPPPPPP");
    assert_eq!(
        (gap.verdict, stop(&gap), gap.variant_arm.scored),
        (CantTell, (2, StopCause::Unfinished), 2)
    );
    let overrun = sequential("ffffffPPP", "PPPPPPfff");
    assert_eq!((overrun.verdict, overrun.lift), (Helped, Some(1.0)));
}

#[test]
fn a_comparison_goes_on_until_its_gate_is_settled() {
    let mut script = pair(&"f".repeat(100), &"P".repeat(100));
    script.evals[0].gate.min_lift = Some(0.5);
    let found = dispatch(script);
    assert_eq!(found.exit_code, 0);
    assert!((7..30).contains(&stop(&found.comparisons[0]).0));
}

#[test]
fn an_eval_with_nothing_to_compare_runs_to_its_cap() {
    assert_eq!(
        dispatch(record(&[("agent", CONTROL, "one", "PPPP")])).passed,
        4
    );
}
