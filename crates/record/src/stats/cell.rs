//! What one cell's attempts add up to.

use indexmap::IndexMap;

use super::comparison::{ends, tidy};
use super::effort::{self, mean};
use super::lift::{Count, wilson};
use super::sample::labelled_checks;
use crate::{Attempt, Cell, CheckTally, Outcome, Tries};

/// The numbers of tries for which pass@k and pass^k are given, where every case has that many.
const TRIES: [u32; 5] = [1, 2, 3, 5, 10];

/// The 95% Wilson interval of a pass rate; `None` when nothing was scored.
pub fn rate_interval(passed: u32, scored: u32) -> Option<[f64; 2]> {
    wilson(Count { passed, scored }).map(ends)
}

/// Fills in everything but the cell's names.
pub fn summarise(attempts: &[&Attempt]) -> Cell {
    let count = |outcome| {
        attempts
            .iter()
            .filter(|attempt| attempt.outcome == outcome)
            .count() as u32
    };
    let (passed, failed) = (count(Outcome::Pass), count(Outcome::Fail));
    let scored: Vec<_> = attempts
        .iter()
        .copied()
        .filter(|attempt| attempt.outcome.is_scored())
        .collect();
    let shares: Vec<_> = scored
        .iter()
        .filter_map(|attempt| share_of_checks(attempt))
        .collect();
    Cell {
        passed,
        failed,
        errors: count(Outcome::Error),
        skipped: count(Outcome::Skipped) + count(Outcome::Cancelled),
        pass_rate: (!scored.is_empty()).then(|| f64::from(passed) / f64::from(passed + failed)),
        interval: rate_interval(passed, passed + failed),
        tries: tries(&scored),
        checks_passed: mean(&shares).map(tidy),
        checks: checks(attempts),
        mean: effort::means(&scored),
        ..Cell::default()
    }
}

/// In a failed attempt, a check that the failure kept from running counts as not passed.
fn share_of_checks(attempt: &Attempt) -> Option<f64> {
    let deciding = attempt
        .checks
        .iter()
        .filter(|check| !check.advisory && !check.variant_only);
    let counted = deciding
        .filter(|check| attempt.outcome == Outcome::Fail || check.outcome != Outcome::Skipped);
    mean(
        &counted
            .map(|check| f64::from(check.outcome == Outcome::Pass))
            .collect::<Vec<_>>(),
    )
}

fn tries(scored: &[&Attempt]) -> Vec<Tries> {
    let mut cases: IndexMap<&str, Count> = IndexMap::new();
    for attempt in scored {
        cases
            .entry(&attempt.case)
            .or_default()
            .add(attempt.outcome == Outcome::Pass);
    }
    let most = cases.values().map(|case| case.scored).min().unwrap_or(0);
    let over_cases = |k: u32| {
        let chance = |hits: fn(&Count) -> u32| {
            cases
                .values()
                .map(|case| all_among(hits(case), case.scored, k))
                .sum::<f64>()
                / cases.len() as f64
        };
        let (all_fail, all_pass) = (
            chance(|case| case.scored - case.passed),
            chance(|case| case.passed),
        );
        Tries {
            k,
            pass_at_k: tidy(1.0 - all_fail),
            pass_all_k: tidy(all_pass),
        }
    };
    (1..=most)
        .filter(|k| TRIES.contains(k) || (*k == most && most < 10))
        .map(over_cases)
        .collect()
}

/// The chance that `k` attempts, drawn without replacement, are all among the `hits`. It is the unbiased estimate.
fn all_among(hits: u32, of: u32, k: u32) -> f64 {
    (0..k)
        .map(|drawn| f64::from(hits.saturating_sub(drawn)) / f64::from(of - drawn))
        .product()
}

fn checks(attempts: &[&Attempt]) -> Vec<CheckTally> {
    let mut tallies: IndexMap<_, CheckTally> = IndexMap::new();
    for (name, check) in attempts.iter().flat_map(|attempt| labelled_checks(attempt)) {
        let tally = tallies.entry(name).or_default();
        match check.outcome {
            Outcome::Pass => tally.passed += 1,
            Outcome::Fail => tally.failed += 1,
            Outcome::Error => tally.errors += 1,
            Outcome::Skipped | Outcome::Cancelled => tally.skipped += 1,
        }
    }
    tallies
        .into_iter()
        .map(|(name, tally)| CheckTally {
            name: name.into_owned(),
            ..tally
        })
        .collect()
}
