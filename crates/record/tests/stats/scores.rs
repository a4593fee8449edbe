//! Partial credit: an attempt's score, and the lift in scores.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, NoEffect};
use evalctl_record::stats::score_of;
use evalctl_record::{
    Attempt, CONTROL, CheckResult, CheckType, LiftMeasure, Outcome, ReasonKind, Record,
};

use super::made_up::{
    assert_near, check, comparison, concluded, counts, outcome, pair, record, until_clear,
};

fn score(letter: char, checks: &[CheckResult]) -> Option<f64> {
    score_of(&Attempt {
        outcome: outcome(letter),
        checks: checks.to_vec(),
        ..Attempt::default()
    })
}

fn plain(letter: char) -> CheckResult {
    check("plain", letter)
}

#[test]
fn a_score_is_the_weighted_share_of_deciding_checks() {
    assert_eq!(score('f', &[plain('P'), plain('f')]), Some(0.5));
    assert_eq!(
        score(
            'f',
            &[
                CheckResult {
                    weight: Some(3.0),
                    ..plain('P')
                },
                plain('f')
            ]
        ),
        Some(0.75)
    );
    assert_eq!(
        score(
            'f',
            &[
                plain('P'),
                CheckResult {
                    credit: Some(0.5),
                    ..plain('f')
                }
            ]
        ),
        Some(0.75)
    );
    assert_eq!(
        score(
            'P',
            &[CheckResult {
                credit: Some(7.0),
                ..plain('P')
            }]
        ),
        Some(1.0)
    );
    assert_eq!(
        score(
            'P',
            &[
                plain('P'),
                CheckResult {
                    advisory: true,
                    ..plain('f')
                }
            ]
        ),
        Some(1.0)
    );
}

#[test]
fn with_nothing_to_weigh_the_outcome_is_the_score() {
    assert_eq!([score('P', &[]), score('f', &[])], [Some(1.0), Some(0.0)]);
    assert_eq!(
        score(
            'f',
            &[CheckResult {
                weight: Some(0.0),
                ..plain('f')
            }]
        ),
        Some(0.0)
    );
}

#[test]
fn a_failed_veto_earns_nothing() {
    let veto = |letter| CheckResult {
        veto: true,
        ..plain(letter)
    };
    assert_eq!(score('f', &[plain('P'), plain('P'), veto('f')]), Some(0.0));
    assert_eq!(score('f', &[plain('E'), veto('f')]), Some(0.0));
    assert_eq!(score('f', &[plain('P'), plain('f'), veto('s')]), Some(0.0));
    assert_eq!(score('f', &[plain('f'), veto('P')]), Some(0.5));
}

#[test]
fn a_check_of_the_variant_alone_stays_out_of_the_score() {
    let own = |letter| CheckResult {
        variant_only: true,
        veto: true,
        ..plain(letter)
    };
    for letter in ['P', 'f', 's'] {
        assert_eq!(
            score('f', &[plain('P'), plain('f'), own(letter)]),
            Some(0.5)
        );
    }
    assert_eq!(
        [score('P', &[own('P')]), score('f', &[own('f')])],
        [Some(1.0), Some(0.0)]
    );
}

#[test]
fn what_a_failure_kept_from_running_earns_nothing() {
    let judge = CheckResult {
        kind: CheckType::Judge,
        ..plain('s')
    };
    assert_eq!(
        score('f', &[plain('P'), plain('f'), plain('s'), judge.clone()]),
        Some(0.25)
    );
    // In a rehearsal no judge is asked, and that is no failure.
    assert_eq!(score('P', &[plain('P'), judge]), Some(1.0));
}

#[test]
fn unknown_is_never_zero() {
    assert_eq!(
        ['E', 's', 'c'].map(|letter| score(letter, &[plain('P')])),
        [None; 3]
    );
    assert_eq!(score('f', &[plain('f'), plain('E')]), None);
    assert_eq!(
        score(
            'f',
            &[
                plain('f'),
                CheckResult {
                    not_redone: true,
                    ..plain('s')
                }
            ]
        ),
        None
    );
}

/// Gives each attempt ten checks, of which the control passes so many and the variant so many.
fn graded(mut record: Record, measure: LiftMeasure, [control, variant]: [usize; 2]) -> Record {
    record.evals[0].measure = measure;
    for attempt in &mut record.attempts {
        let passed = if attempt.environment == CONTROL {
            control
        } else {
            variant
        };
        attempt.checks = counts(passed, 10).chars().map(plain).collect();
        attempt.outcome = if passed == 10 {
            Outcome::Pass
        } else {
            Outcome::Fail
        };
    }
    record
}

fn runs(count: usize) -> Record {
    pair(&"f".repeat(count), &"f".repeat(count))
}

#[test]
fn from_one_check_of_ten_to_nine_has_helped() {
    let found = until_clear(graded(runs(100), LiftMeasure::Score, [1, 9]));
    let compared = &found.comparisons[0];
    assert_eq!(
        (compared.verdict, compared.lift, found.exit_code),
        (Helped, Some(0.8), 0)
    );
    assert_eq!(
        (compared.pass_lift.unwrap().lift, compared.lifts_disagree),
        (0.0, true)
    );
    assert_eq!(
        [found.cells[0].score, found.cells[1].score],
        [Some(0.1), Some(0.9)]
    );
    assert!(found.attempts.len() <= 24, "{}", found.attempts.len());
}

#[test]
fn the_measure_picks_the_lift_that_decides() {
    let found = concluded(graded(runs(50), LiftMeasure::Pass, [1, 9]));
    let compared = &found.comparisons[0];
    assert_eq!(
        (compared.verdict, compared.score_lift.unwrap().verdict),
        (NoEffect, Helped)
    );
    assert_eq!((compared.lift, compared.lifts_disagree), (Some(0.0), true));
    assert_eq!(found.reasons[0].kind, ReasonKind::NeverPassed);

    let nothing_earned = concluded(graded(runs(3), LiftMeasure::Score, [0, 0]));
    assert_eq!(nothing_earned.reasons[0].kind, ReasonKind::NeverPassed);
}

#[test]
fn all_or_nothing_scores_get_the_interval_of_their_pass_rate() {
    let found = comparison(pair(&counts(3, 10), &counts(9, 10)));
    assert_eq!(
        (found.score_lift, found.lifts_disagree),
        (found.pass_lift, false)
    );
}

#[test]
fn a_few_constant_scores_prove_nothing() {
    let verdict =
        |count, passed| comparison(graded(runs(count), LiftMeasure::Score, passed)).verdict;
    assert_eq!(
        [verdict(2, [1, 9]), verdict(10, [5, 6]), verdict(10, [5, 5])],
        [CantTell; 3]
    );
    assert_eq!(
        [verdict(30, [5, 6]), verdict(30, [5, 5])],
        [Helped, NoEffect]
    );
}

#[test]
fn an_attempt_is_the_unit_however_many_checks_it_has() {
    let interval = |copies| {
        let mut record = graded(runs(8), LiftMeasure::Score, [4, 7]);
        for attempt in &mut record.attempts {
            attempt.checks = vec![attempt.checks.clone(); copies].concat();
        }
        comparison(record).interval.unwrap()
    };
    assert_eq!(interval(1), interval(5));
}

#[test]
fn scores_that_are_lost_in_one_arm_give_no_verdict() {
    let mut record = graded(runs(12), LiftMeasure::Score, [5, 5]);
    for attempt in &mut record.attempts[14..] {
        attempt.checks[0] = plain('E');
    }
    assert!(
        comparison(record)
            .withheld
            .unwrap()
            .starts_with("the variant lost 10 tries")
    );
}

#[test]
fn any_scores_give_a_sound_comparison_that_mirrors() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..200 {
        let letters: [String; 6] = std::array::from_fn(|_| "f".repeat(random.usize(1..8)));
        let rows: Vec<_> = (0..6)
            .map(|row| {
                (
                    "agent",
                    [CONTROL, "v"][row % 2],
                    ["a", "b", "c"][row / 2],
                    &*letters[row],
                )
            })
            .collect();
        let mut record = record(&rows);
        record.evals[0].measure = LiftMeasure::Score;
        for attempt in &mut record.attempts {
            attempt.checks = vec![CheckResult {
                credit: Some(random.f64().powi(3)),
                ..plain('f')
            }];
        }
        let found = comparison(record.clone());
        let [low, high] = found.interval.unwrap();
        assert!(
            -1.0 <= low && low < found.lift.unwrap() && found.lift.unwrap() < high && high <= 1.0
        );

        for attempt in &mut record.attempts {
            attempt.environment = if attempt.environment == CONTROL {
                "v"
            } else {
                CONTROL
            }
            .into();
        }
        assert_near(comparison(record).interval.unwrap(), [-high, -low]);
    }
}
