//! What one cell's attempts add up to.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;

use super::design::{ArmAt, Part};
use super::grade::labelled_checks;
use super::lift::{Tally, wilson};
use super::results::Results;
use super::{effort, ends, tidy};
use crate::{ArmId, Attempt, Cell, CheckTally, Outcome, Tries};

/// The numbers of tries for which pass@k and pass^k are given, where every case has that many.
const TRIES: [u32; 5] = [1, 2, 3, 5, 10];

/// The 95% Wilson interval of a pass rate; `None` when nothing was scored.
pub fn rate_interval(passed: u32, scored: u32) -> Option<[f64; 2]> {
    wilson(passed, scored).map(ends)
}

/// A cell for each arm of each eval. It shows every attempt that ran, whether a verdict needed it
/// or not.
pub fn all(results: &Results) -> Vec<Cell> {
    let mut cells = Vec::new();
    for (eval, info) in results.design.evals.iter().enumerate() {
        for (arm, id) in results.design.arms[eval].iter().enumerate() {
            let attempts = results.all(ArmAt { eval, arm });
            cells.push(Cell {
                mean: effort::means(&at_shared_cases(results, ArmAt { eval, arm })),
                ..summarise(&info.name, id, attempts)
            });
        }
    }
    cells
}

/// An arm's scored attempts, case by case, at the cases that were scored in the arms it is compared
/// with too. An arm that lost its dearest cases would otherwise look cheaper.
fn at_shared_cases<'a>(results: &Results<'a>, own: ArmAt) -> Vec<Vec<&'a Attempt>> {
    let scored = |arm| {
        results
            .all(arm)
            .iter()
            .copied()
            .filter(|it| it.outcome.is_scored())
    };
    let mut cases: IndexMap<&str, Vec<&Attempt>> = IndexMap::new();
    for attempt in scored(own) {
        cases.entry(&attempt.case).or_default().push(attempt);
    }
    let pairs = results.design.own[own.eval]
        .iter()
        .flat_map(|it| &it.parts)
        .map(Part::arms);
    for arm in BTreeSet::from_iter(pairs.filter(|pair| pair.contains(&own)).flatten()) {
        let theirs = HashSet::<_>::from_iter(scored(arm).map(|it| it.case.as_str()));
        if cases.keys().any(|case| theirs.contains(case)) {
            cases.retain(|case, _| theirs.contains(case));
        }
    }
    cases.into_values().collect()
}

fn summarise(eval: &str, arm: &ArmId, attempts: &[&Attempt]) -> Cell {
    let count = |outcome| {
        attempts
            .iter()
            .filter(|attempt| attempt.outcome == outcome)
            .count() as u32
    };
    let passed = count(Outcome::Pass);
    let failed = count(Outcome::Fail);
    let scored: Vec<_> = attempts
        .iter()
        .copied()
        .filter(|attempt| attempt.outcome.is_scored())
        .collect();
    let scores: Tally = scored.iter().filter_map(|attempt| attempt.score).collect();
    let shares: Tally = scored
        .iter()
        .filter_map(|attempt| share_of_checks(attempt))
        .collect();
    Cell {
        eval: eval.to_owned(),
        harness: arm.harness.clone(),
        environment: arm.environment.clone(),
        passed,
        failed,
        errors: count(Outcome::Error),
        skipped: count(Outcome::Skipped) + count(Outcome::Cancelled),
        pass_rate: if scored.is_empty() {
            None
        } else {
            Some(f64::from(passed) / f64::from(passed + failed))
        },
        interval: rate_interval(passed, passed + failed),
        score: scores.mean().map(tidy),
        tries: tries(&scored),
        checks_passed: shares.mean().map(tidy),
        checks: checks(attempts),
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
    counted
        .map(|check| f64::from(check.outcome == Outcome::Pass))
        .collect::<Tally>()
        .mean()
}

fn tries(scored: &[&Attempt]) -> Vec<Tries> {
    let mut cases: IndexMap<&str, Tally> = IndexMap::new();
    for attempt in scored {
        cases
            .entry(&attempt.case)
            .or_default()
            .add(f64::from(attempt.outcome == Outcome::Pass));
    }
    let most = cases.values().map(Tally::count).min().unwrap_or(0);
    let over_cases = |k: u32| {
        let chance_of_all = |hits: fn(&Tally) -> u32| {
            cases
                .values()
                .map(|case| all_among(hits(case), case.count(), k))
                .sum::<f64>()
                / cases.len() as f64
        };
        Tries {
            k,
            pass_at_k: tidy(1.0 - chance_of_all(Tally::zeros)),
            pass_all_k: tidy(chance_of_all(Tally::ones)),
        }
    };
    (1..=most)
        .filter(|k| TRIES.contains(k) || (*k == most && most < 10))
        .map(over_cases)
        .collect()
}

/// The chance that `k` attempts, drawn without replacement, are all among the `hits`. It is the
/// unbiased estimate.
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
