//! What is shown beside the lift: tries, checks and effort.

use evalctl_record::{CONTROL, Measure, Outcome, Record, Usage, stats};

use super::made_up::{assert_near, check, comparison, concluded, pair, record};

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

#[test]
fn equal_passes_at_half_the_cost_are_a_finding() {
    let costs = [0.38, 0.39, 0.40, 0.41, 0.42, 0.18, 0.19, 0.20, 0.21, 0.22];
    let effort = comparison(costing(pair("PPPPP", "PPPPP"), &costs)).effort;
    assert_eq!(
        (
            effort.len(),
            effort[0].measure,
            effort[0].relative,
            effort[0].clear
        ),
        (1, Measure::Usd, Some(-0.5), true)
    );
    // The standard error is 0.01, and t is 3.206 for 8 degrees of freedom at 5% over four measures.
    assert_near(effort[0].interval.unwrap(), [-0.23206, -0.16794]);
    assert_eq!(
        stats::describe_effort(&effort[0]),
        "cost -50% ($0.4000 to $0.2000; interval -58% to -42%)"
    );
}

#[test]
fn single_runs_are_paired_across_cases() {
    let rows = [CONTROL, "with-skill"]
        .map(|arm| ["a", "b", "c", "d"].map(|case| ("agent", arm, case, "P")));
    let found = comparison(costing(
        record(rows.as_flattened()),
        &[1.0, 5.0, 9.0, 20.0, 0.5, 4.51, 8.49, 19.5],
    ));
    assert!(found.effort[0].clear);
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
