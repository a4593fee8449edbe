//! `--until-clear`, driven as the dispatcher drives it.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, NoEffect};
use evalctl_record::{CONTROL, Comparison, Record, StopCause};

use super::made_up::{comparison, pair, record, until_clear};

fn stop(comparison: &Comparison) -> (u32, StopCause) {
    comparison
        .stopping
        .map(|stopping| (stopping.rounds, stopping.reason))
        .unwrap()
}

#[test]
fn each_comparison_stops_by_itself() {
    let never = "f".repeat(100);
    let always = "P".repeat(100);
    let rows = [(CONTROL, &never), ("good", &always), ("idle", &never)];
    let found =
        until_clear(record(&rows.map(|(environment, letters)| {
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
    let found = until_clear(pair(&"Pf".repeat(50), &"fP".repeat(50)))
        .comparisons
        .remove(0);
    assert_eq!(
        (found.verdict, stop(&found).1),
        (CantTell, StopCause::Unlikely)
    );
    assert!(stop(&found).0 < 50);
    assert_eq!(
        until_clear(pair(&"P".repeat(100), &"E".repeat(100)))
            .attempts
            .len(),
        6
    );
    assert_eq!(
        until_clear(pair(&"s".repeat(100), &"P".repeat(100)))
            .attempts
            .len(),
        6
    );
}

#[test]
fn intervals_allow_for_the_stopping() {
    let stopped = until_clear(pair(&"f".repeat(100), &"P".repeat(100)));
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
    let found = until_clear(script);
    assert_eq!(found.exit_code, 0);
    assert!((7..30).contains(&stop(&found.comparisons[0]).0));
}

#[test]
fn a_gate_on_the_loss_stops_as_soon_as_it_is_met() {
    let mut script = pair(&"P".repeat(100), &"P".repeat(100));
    let ungated = stop(&until_clear(script.clone()).comparisons[0]).0;
    script.evals[0].gate.max_loss = Some(0.3);
    let found = until_clear(script);
    let (rounds, reason) = stop(&found.comparisons[0]);
    assert_eq!((found.exit_code, reason), (0, StopCause::Clear));
    assert!(rounds < ungated / 2, "{rounds} of {ungated}");
}

#[test]
fn the_number_of_jobs_changes_no_comparison_and_no_verdict() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..30 {
        let letters = ["PPffE", "PPPPf", "PPff"].map(|kinds| {
            (0..40)
                .map(|_| random.choice(kinds.chars().collect::<Vec<_>>()).unwrap())
                .collect::<String>()
        });
        let mut script = record(&[0, 1, 2].map(|arm| {
            (
                "agent",
                [CONTROL, "a", "b"][arm],
                "one",
                letters[arm].as_str(),
            )
        }));
        script.evals[0].environments[2].baselines = Some(vec![CONTROL.into(), "a".into()]);
        script.evals[0].gate.min_pass_rate = Some(0.5);
        let one_at_a_time = until_clear(script.clone());
        script.settings.jobs = 16;
        let many = until_clear(script);
        assert_eq!(many.comparisons, one_at_a_time.comparisons);
        assert_eq!(many.reasons, one_at_a_time.reasons);
    }
}

#[test]
fn an_error_that_ran_ahead_in_vain_fails_no_run() {
    let mut script = pair(&"f".repeat(100), &("P".repeat(6) + &"E".repeat(94)));
    script.settings.jobs = 16;
    let found = until_clear(script);
    assert_eq!(
        (found.comparisons[0].verdict, found.errors, found.exit_code),
        (Helped, 2, 0)
    );
}

#[test]
fn an_eval_with_nothing_to_compare_runs_to_its_cap() {
    assert_eq!(
        until_clear(record(&[("agent", CONTROL, "one", "PPPP")])).passed,
        4
    );
}
