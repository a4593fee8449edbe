//! What is shown beside the lift: tries, checks and effort.

use evalctl_record::stats;
use evalctl_record::{
    CONTROL, EffortChange, EffortMeasure, EffortPairs, Outcome, Record, ReusedFrom, ToTell, Usage,
};

use super::made_up::{assert_near, check, comparison, concluded, counts, pair, record};

fn costing(mut record: Record, costs: &[f64]) -> Record {
    for (attempt, &usd) in record.attempts.iter_mut().zip(costs) {
        attempt.usage = Some(Usage {
            usd: Some(usd),
            ..Usage::ZERO
        });
    }
    record
}

#[test]
fn tries_are_averaged_over_cases() {
    let cell = concluded(record(&[
        ("agent", CONTROL, "a", "PPff"),
        ("agent", CONTROL, "b", "PPPPE"),
    ]))
    .cells
    .remove(0);
    assert_eq!(
        (cell.passed, cell.failed, cell.errors, cell.pass_rate),
        (6, 2, 1, Some(0.75))
    );
    assert_eq!(
        cell.tries.iter().map(|tries| tries.k).collect::<Vec<_>>(),
        [1, 2, 3, 4]
    );
    assert_near(
        [cell.tries[1].pass_at_k, cell.tries[1].pass_all_k],
        [11.0 / 12.0, 7.0 / 12.0],
    );
}

#[test]
fn checks_that_tell_the_arms_apart_are_marked() {
    let mut record = pair("fffff", "PPPPP");
    for attempt in &mut record.attempts {
        attempt.checks = vec![
            check("run", 'P'),
            check(
                "run",
                if attempt.outcome == Outcome::Pass {
                    'P'
                } else {
                    'f'
                },
            ),
        ];
    }
    let record = concluded(record);
    let seen: Vec<_> = record.comparisons[0]
        .checks
        .iter()
        .map(|it| (it.name.as_str(), it.separates))
        .collect();
    assert_eq!(seen, [("run", false), ("run (2)", true)]);
    assert_eq!(
        [record.cells[0].checks_passed, record.cells[1].checks_passed],
        [Some(0.5), Some(1.0)]
    );
}

/// The change in cost when every attempt passes, and the variant's cost half as much.
fn halved(runs: usize) -> EffortChange {
    let costs: Vec<_> = [0.4, 0.2]
        .iter()
        .flat_map(|usual| [usual - 0.01, usual + 0.01].repeat(runs / 2))
        .collect();
    comparison(costing(
        pair(&counts(runs, runs), &counts(runs, runs)),
        &costs,
    ))
    .effort[0]
}

#[test]
fn half_the_cost_is_clear_once_rare_runaways_are_ruled_out() {
    // One attempt in ten at eleven times the cost would undo the saving, and ten attempts often
    // hold none.
    let few = halved(10);
    assert_eq!(
        (few.measure, few.relative, few.clear),
        (EffortMeasure::Usd, Some(-0.5), false)
    );
    assert_eq!(
        few.pairs,
        Some(EffortPairs {
            less: 10,
            more: 0,
            same: 0,
            clear: true
        })
    );
    assert!(!halved(6).pairs.unwrap().clear);

    let many = halved(44);
    assert!(many.clear && many.interval.unwrap()[1] < 0.0, "{many:?}");
}

#[test]
fn effort_is_compared_over_the_cases_that_both_arms_have() {
    let rows = [
        (CONTROL, "small", "PP"),
        (CONTROL, "large", "PP"),
        ("v", "small", "PP"),
        ("v", "large", "EE"),
    ];
    let record =
        record(&rows.map(|(environment, case, letters)| ("agent", environment, case, letters)));
    let change = comparison(costing(record, &[1.0, 1.0, 9.0, 9.0, 1.0, 1.0])).effort[0];
    assert_eq!((change.control, change.variant), (1.0, 1.0));
}

#[test]
fn cant_tell_says_what_would_tell_and_its_cost() {
    let rows = [CONTROL, "a", "b"].map(|arm| ["one", "two"].map(|case| ("agent", arm, case, "PP")));
    let found = comparison(costing(record(rows.as_flattened()), &[0.25; 12]));
    let more = found.more_runs.unwrap();
    let attempts = u64::from(6 * more);
    assert_eq!(
        found.to_tell,
        Some(ToTell {
            runs: 2 + more,
            attempts,
            usd: Some(0.25 * attempts as f64)
        })
    );
    assert_eq!(
        comparison(record(rows.as_flattened())).to_tell.unwrap().usd,
        None
    );
    assert_eq!(comparison(pair("ffff", "PPPP")).to_tell, None);
}

#[test]
fn cases_that_cannot_tell_the_arms_apart_are_named() {
    let cases = [
        ("easy", "PP", "PP"),
        ("hard", "ff", "ff"),
        ("telling", "ff", "PP"),
        ("broken", "PP", "EE"),
    ];
    let rows = cases.map(|(case, control, variant)| {
        [
            ("agent", CONTROL, case, control),
            ("agent", "v", case, variant),
        ]
    });
    let found = comparison(record(rows.as_flattened()));
    assert_eq!([found.always_pass, found.always_fail], [["easy"], ["hard"]]);
}

#[test]
fn reuse_makes_a_verdict_provisional_and_costs_nothing() {
    let mut record = costing(pair("ffff", "PPPP"), &[1.0; 8]);
    assert_eq!(comparison(record.clone()).provisional, None);

    record.timestamp = "2026-03-10T00:00:00Z".parse().unwrap();
    for (attempt, started) in record
        .attempts
        .iter_mut()
        .zip(["2026-03-09T00:00:00Z", "2026-03-08T00:00:00Z"])
    {
        attempt.reused_from = Some(ReusedFrom {
            lost_tries: 0,
            started: started.parse().unwrap(),
            ..ReusedFrom::default()
        });
        attempt.judge_usage = Some(Usage {
            usd: Some(0.25),
            ..Usage::ZERO
        });
    }
    let found = concluded(record);
    let provisional = found.comparisons[0].provisional.unwrap();
    assert_eq!(
        (provisional.attempts, provisional.age_seconds),
        (2, 2.0 * 86_400.0)
    );
    assert_eq!(provisional.expires.to_string(), "2026-04-07T00:00:00Z");
    assert!(
        !provisional.has_expired(found.timestamp) && provisional.has_expired(provisional.expires)
    );
    assert_eq!(found.usage.unwrap().usd, Some(6.5));
}

#[test]
fn effort_that_is_unknown_or_thin_claims_nothing() {
    let partly_known = concluded(costing(pair("PP", "PP"), &[0.1, 0.1, 0.2]));
    assert_eq!(
        [
            partly_known.cells[0].mean.usd,
            partly_known.cells[1].mean.usd
        ],
        [Some(0.1), None]
    );
    assert!(partly_known.comparisons[0].effort.is_empty());
    let thin = comparison(costing(pair("PP", "PP"), &[0.1, 0.1, 0.2, 0.2])).effort[0];
    assert_eq!((thin.interval, thin.clear), (None, false));
}

#[test]
fn rounding_never_hides_which_side_of_zero() {
    assert_eq!(
        [0.0, 0.004, -0.000_001, 0.8].map(stats::points),
        ["0", "+0.4", "-0.01", "+80"]
    );
    assert_eq!(
        [0.0, 0.001, 0.999, 1.0].map(stats::percent),
        ["0%", "<1%", ">99%", "100%"]
    );
}
