//! When there is no verdict, and when a run that left work out or missed a trigger passes.

use evalctl_record::ComparisonVerdict::{CantTell, Helped};
use evalctl_record::stats::{compare_arms, compare_runs};
use evalctl_record::{
    CONTROL, LeftOut, Majority, Mismatch, ReasonKind, Record, StopCause, Verdict,
};
use jiff::Timestamp;

use crate::made_up::{comparison, concluded, counts, pair, record, until_clear};

/// Gives each of the first attempts of an environment one earlier try that was lost.
fn retried(mut record: Record, environment: &str, attempts: usize) -> Record {
    let own = record
        .attempts
        .iter_mut()
        .filter(|it| it.environment == environment);
    own.take(attempts).for_each(|attempt| attempt.retries = 1);
    record
}

fn kinds(record: &Record) -> Vec<ReasonKind> {
    record.reasons.iter().map(|reason| reason.kind).collect()
}

#[test]
fn retries_in_one_arm_make_no_verdict() {
    let rolled = || pair(&counts(10, 20), &counts(20, 20));
    assert_eq!(comparison(rolled()).verdict, Helped);

    let record = concluded(retried(rolled(), "with-skill", 15));
    let found = &record.comparisons[0];
    assert_eq!(
        (found.verdict, found.lift, found.pass_lift),
        (CantTell, None, None)
    );
    assert!(
        found
            .withheld
            .as_ref()
            .unwrap()
            .starts_with("the variant lost 15 tries")
    );
    assert_eq!(
        (record.verdict, kinds(&record)),
        (Verdict::Error, vec![ReasonKind::Withheld])
    );
    assert!(
        compare_arms(&record, CONTROL, "with-skill").unwrap()[0]
            .withheld
            .is_some()
    );
}

#[test]
fn a_verdict_stands_where_losses_are_even_or_could_not_change_it() {
    let even = retried(pair(&counts(10, 20), &counts(20, 20)), "with-skill", 15);
    assert_eq!(comparison(retried(even, CONTROL, 13)).verdict, Helped);
    assert_eq!(
        comparison(retried(pair("ffff", "PPPP"), "with-skill", 1)).verdict,
        Helped
    );

    let far_apart = comparison(retried(
        pair(&counts(0, 20), &counts(20, 20)),
        "with-skill",
        15,
    ));
    assert_eq!(far_apart.verdict, Helped);
    assert!(far_apart.warnings[0].starts_with("the variant lost 15 tries"));
}

#[test]
fn only_a_cancelled_attempt_that_had_started_is_a_lost_try() {
    let mut record = pair(&counts(8, 20), &("P".repeat(12) + &"c".repeat(8)));
    assert_eq!(comparison(record.clone()).verdict, Helped);
    for attempt in &mut record.attempts {
        attempt.started = Some(Timestamp::UNIX_EPOCH);
    }
    assert!(comparison(record).withheld.is_some());
}

#[test]
fn lost_tries_hide_neither_harm_nor_a_missed_gate() {
    let equal = || pair(&counts(20, 20), &counts(20, 20));
    assert!(
        comparison(retried(equal(), "with-skill", 20))
            .withheld
            .is_some()
    );

    let mut gated = retried(equal(), "with-skill", 3);
    assert_eq!(concluded(gated.clone()).verdict, Verdict::Pass);
    gated.evals[0].gate.min_pass_rate = Some(0.95);
    assert_eq!(kinds(&concluded(gated)), [ReasonKind::Withheld]);

    let later = retried(equal(), CONTROL, 20);
    assert!(
        compare_runs(&equal().attempts, &later.attempts, 0.1)[0]
            .withheld
            .is_some()
    );
}

#[test]
fn until_clear_goes_on_until_lost_tries_are_outweighed() {
    let script = || pair(&counts(0, 30), &counts(30, 30));
    let clean = comparison(until_clear(script())).stopping.unwrap();
    let found = comparison(until_clear(retried(script(), "with-skill", 3)));
    let stopping = found.stopping.unwrap();
    assert_eq!((found.verdict, stopping.reason), (Helped, StopCause::Clear));
    assert!(stopping.rounds > clean.rounds);
}

#[test]
fn a_mismatch_spoils_only_the_comparisons_that_it_concerns() {
    let mismatch = |with_variant: Option<&str>| Mismatch {
        cause: "the control was sent the rule".into(),
        fix: "take it out".into(),
        with_variant: with_variant.map(Into::into),
    };
    let rows = [CONTROL, "a", "b"].map(|environment| ("agent", environment, "case", "PPPP"));
    let withheld = |with_variant| {
        let mut record = record(&rows);
        record.attempts[0].mismatches = vec![mismatch(with_variant)];
        let record = concluded(record);
        assert_eq!(record.verdict, Verdict::Error);
        Vec::from_iter(record.comparisons.iter().map(|it| it.withheld.is_some()))
    };
    assert_eq!(withheld(Some("b")), [false, true]);
    assert_eq!(withheld(None), [true, true]);

    let mut alone = record(&rows[..1]);
    alone.attempts[0].mismatches = vec![mismatch(None)];
    assert_eq!(kinds(&concluded(alone)), [ReasonKind::Withheld]);
}

#[test]
fn work_that_was_left_out_is_an_error_unless_it_is_allowed() {
    let mut record = pair("ffff", "PPPP");
    record.left_out = vec![LeftOut {
        name: "other".into(),
        cases: 2,
        reason: "no file".into(),
    }];
    assert!(
        concluded(record.clone()).reasons[0]
            .message
            .starts_with("only 1 of 3 ran")
    );
    record.settings.allow_partial = true;
    assert_eq!(concluded(record).verdict, Verdict::Pass);
}

#[test]
fn a_trigger_query_passes_by_its_majority() {
    let verdict = |majority, runs| {
        let mut record = record(&[("agent", CONTROL, "a", runs), ("agent", CONTROL, "b", runs)]);
        record.evals[0]
            .cases
            .iter_mut()
            .for_each(|case| case.majority = Some(majority));
        concluded(record).verdict
    };
    assert_eq!(verdict(Majority::MoreThanHalf, "PfP"), Verdict::Pass);
    assert_eq!(verdict(Majority::AtLeastHalf, "ffP"), Verdict::Fail);
    assert_eq!(verdict(Majority::AtLeastHalf, "Pf"), Verdict::Pass);
    assert_eq!(verdict(Majority::MoreThanHalf, "Pf"), Verdict::Fail);
}
