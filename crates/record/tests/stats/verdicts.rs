//! The table of verdicts and exit codes.

use evalctl_record::ReasonKind::{self, *};
use evalctl_record::{CONTROL, Cause, DiagnosticArm, GateInfo, Record};

use super::made_up::{comparison, concluded, counts, pair, record};

#[track_caller]
fn assert_ends(record: Record, exit_code: u8, reasons: &[ReasonKind]) {
    let record = concluded(record);
    assert_eq!(
        record
            .reasons
            .iter()
            .map(|reason| reason.kind)
            .collect::<Vec<_>>(),
        reasons
    );
    assert_eq!(
        (record.exit_code, record.verdict.exit_code()),
        (exit_code, exit_code)
    );
}

fn gated(mut record: Record, min_pass_rate: Option<f64>, min_lift: Option<f64>) -> Record {
    record.evals[0].gate = GateInfo {
        min_pass_rate,
        min_lift,
        max_loss: None,
    };
    record
}

#[test]
fn without_a_gate() {
    assert_ends(pair("fffff", "PPPPP"), 0, &[]);
    assert_ends(pair("PPP", "Pff"), 0, &[]);
    assert_ends(pair("ff", "ff"), 1, &[NeverPassed]);
    assert_ends(pair("PPPPP", "Pffff"), 1, &[Hurt]);
    assert_ends(record(&[("agent", CONTROL, "one", "PP")]), 0, &[]);
    assert_ends(
        record(&[("agent", CONTROL, "one", "Pf")]),
        1,
        &[AttemptFailed],
    );
    assert_ends(
        record(&[("agent", "with-skill", "one", "Pf")]),
        1,
        &[AttemptFailed],
    );
}

#[test]
fn error_beats_fail() {
    assert_ends(
        pair("PPPPPP", "fffffE"),
        2,
        &[AttemptError, Hurt, NeverPassed],
    );
    assert_ends(pair("Pc", "PP"), 2, &[Unfinished]);
    assert_ends(pair("ss", "ss"), 2, &[NothingRan]);
    assert_ends(
        Record {
            total: 5,
            ..pair("PP", "PP")
        },
        2,
        &[Unfinished],
    );
    assert_ends(pair("Ps", "Ps"), 0, &[]);
}

#[test]
fn a_run_that_failed_fast_never_passes() {
    let mut cut = pair("PPs", "Pfs");
    cut.attempts[5].cause = Some(Cause::FailFast);
    assert_ends(cut, 1, &[FailFast]);
}

#[test]
fn a_gate_replaces_the_default_rules_but_not_hurt() {
    assert_ends(
        gated(pair("ffffffffff", "PPPPPPPfff"), Some(0.7), None),
        0,
        &[],
    );
    assert_ends(
        gated(pair("ffffffffff", "PPPPPPffff"), Some(0.7), None),
        1,
        &[MinPassRate],
    );
    assert_ends(gated(pair("ff", "ff"), Some(0.0), None), 0, &[]);
    assert_ends(gated(pair("PPPPP", "Pffff"), Some(0.0), None), 1, &[Hurt]);
    assert_ends(
        gated(record(&[("agent", CONTROL, "one", "Pf")]), Some(0.5), None),
        0,
        &[],
    );
    assert_ends(
        gated(record(&[("agent", CONTROL, "one", "Pf")]), Some(0.6), None),
        1,
        &[MinPassRate],
    );
}

#[test]
fn min_lift_holds_for_the_lower_end() {
    assert_ends(gated(pair("ffff", "PPPP"), None, Some(0.14)), 0, &[]);
    assert_ends(gated(pair("ffff", "PPPP"), None, Some(0.15)), 1, &[MinLift]);
    // With nothing to compare it gates nothing, so it cannot excuse a failure.
    assert_ends(
        gated(
            record(&[("agent", "with-skill", "one", "Pf")]),
            None,
            Some(0.1),
        ),
        1,
        &[AttemptFailed],
    );
}

#[test]
fn max_loss_asks_for_no_worse_and_accepts_a_small_loss() {
    let allowing = |most, mut record: Record| {
        record.evals[0].gate.max_loss = Some(most);
        record
    };
    // Twenty passes in each arm leave room for a loss of just over 20 points.
    let equal = pair(&counts(20, 20), &counts(20, 20));
    assert!((0.2..0.21).contains(&comparison(equal.clone()).no_worse.unwrap()));
    assert_ends(allowing(0.21, equal.clone()), 0, &[]);
    assert_ends(allowing(0.2, equal), 1, &[MaxLoss]);
    assert_ends(allowing(0.2, pair("ss", "PP")), 1, &[MaxLoss]);

    let a_little_worse = pair(&counts(200, 200), &counts(190, 200));
    assert_ends(a_little_worse.clone(), 1, &[Hurt]);
    assert_ends(allowing(0.1, a_little_worse.clone()), 0, &[]);
    assert_ends(allowing(0.05, a_little_worse), 1, &[Hurt]);
}

#[test]
fn a_gate_with_nothing_to_go_by_is_missed() {
    assert_ends(gated(pair("ss", "PP"), None, Some(0.1)), 1, &[MinLift]);
    assert_ends(gated(pair("PP", "ss"), Some(0.5), None), 1, &[MinPassRate]);
    assert_ends(
        gated(pair("PP", "EE"), Some(0.5), Some(0.1)),
        2,
        &[AttemptError],
    );
}

#[test]
fn a_diagnostic_arm_decides_nothing() {
    let rows = [
        (CONTROL, "PPPPPPPP"),
        ("with-skill", "PPPPPPPP"),
        ("placebo", "ffffffff"),
    ];
    let mut record =
        record(&rows.map(|(environment, letters)| ("agent", environment, "one", letters)));
    record.evals[0].environments[2].diagnostic = Some(DiagnosticArm::Placebo);
    assert_ends(record.clone(), 0, &[]);
    assert_ends(gated(record, Some(1.0), Some(-0.6)), 0, &[]);
}
