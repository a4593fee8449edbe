//! Each section's effect, from pairs of attempts at one case: a random half, and the other half.
//!
//! A pair's difference holds no trace of how hard its case is, and each section is on one side of it.
//! So a regression of the differences on those sides gives every section's effect at once.

use std::collections::HashMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::fit::{Fit, dot};
use super::{Trial, mean};
use crate::ComparisonVerdict;
use crate::stats::lift::{ALPHA, Interval, Rule};
use crate::stats::{ends, tidy};

/// Added to the sum of squares, so that a few pairs that happen to agree claim no certainty.
const PRIOR_SQUARES: f64 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct SectionEffect {
    pub effect: f64,
    pub error: f64,
    pub interval: [f64; 2],
    pub verdict: ComparisonVerdict,
    /// The positions of the sections with which it adds less than it does alone.
    pub stands_in_for: Vec<usize>,
}

/// `trials` come in pairs. All `count` intervals hold together but for a chance of `alpha`.
pub fn section_effects(
    trials: &[Trial],
    count: usize,
    alpha: f64,
    margin: f64,
) -> Vec<SectionEffect> {
    let read = |lost_as| read(&scored_pairs(trials, lost_as), count, alpha, margin);
    let mut effects = read(None);
    // A section may be what loses attempts, so a verdict must hold however those are counted.
    if trials.iter().any(|trial| trial.value.is_none()) {
        for recount in [read(Some(0.0)), read(Some(1.0))] {
            for (own, other) in effects.iter_mut().zip(recount) {
                if own.verdict != other.verdict {
                    own.verdict = ComparisonVerdict::CantTell;
                    own.interval[0] = own.interval[0].min(other.interval[0]);
                    own.interval[1] = own.interval[1].max(other.interval[1]);
                }
            }
        }
    }
    for (one, other) in stand_ins(&scored_pairs(trials, None), &effects) {
        effects[one].stands_in_for.push(other);
        effects[other].stands_in_for.push(one);
    }
    effects
}

/// About the smallest effect that is named four times in five, where attempts are uncertain.
pub fn smallest_named(pairs: usize, count: usize, alpha: f64) -> f64 {
    const ERRORS_FOR_FOUR_IN_FIVE: f64 = 0.84;
    const VARIANCE_OF_A_PAIR: f64 = 0.4;
    let freedom = (pairs as f64 - count as f64).max(1.0);
    let errors = critical(alpha / count as f64, freedom) + ERRORS_FOR_FOUR_IN_FIVE;
    (errors * (VARIANCE_OF_A_PAIR / pairs as f64).sqrt()).min(1.0)
}

struct Pair<'a> {
    first: &'a Trial,
    difference: f64,
    sum: f64,
}

impl Pair<'_> {
    fn side(&self, section: usize) -> f64 {
        if self.first.draw.has(section) {
            1.0
        } else {
            -1.0
        }
    }
}

fn scored_pairs(trials: &[Trial], lost_as: Option<f64>) -> Vec<Pair<'_>> {
    let mut pairs = Vec::new();
    for [first, second] in trials.as_chunks().0 {
        if let (Some(one), Some(other)) = (first.value.or(lost_as), second.value.or(lost_as)) {
            pairs.push(Pair {
                first,
                difference: one - other,
                sum: one + other,
            });
        }
    }
    pairs
}

/// How many standard errors an estimate exceeds, on either side, with chance `alpha`.
fn critical(alpha: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |it| -it.inverse_cdf(alpha / 2.0))
}

fn read(pairs: &[Pair], count: usize, alpha: f64, margin: f64) -> Vec<SectionEffect> {
    let sides = |section| Vec::from_iter(pairs.iter().map(|pair| pair.side(section)));
    let differences = Vec::from_iter(pairs.iter().map(|pair| pair.difference));
    let columns = Vec::from_iter((0..count).map(sides));
    let fit = Fit::of(&columns, &differences, &vec![1e-9; count]);
    let freedom = (pairs.len() as f64 - count as f64).max(1.0);
    let noise = (fit.squares() + PRIOR_SQUARES) / freedom;
    let critical = critical(alpha / count as f64, freedom);
    let rule = Rule::new(1, margin, None);
    let effect_of = |(effect, variance): (&f64, &f64)| {
        let (effect, error) = (effect.clamp(-1.0, 1.0), (noise * variance).sqrt());
        let interval = Interval {
            low: (effect - critical * error).max(-1.0),
            high: (effect + critical * error).min(1.0),
        };
        SectionEffect {
            effect: tidy((effect * 1e6).round() / 1e6),
            error,
            interval: ends(interval),
            verdict: rule.read(interval),
            stands_in_for: Vec::new(),
        }
    };
    fit.coefficients
        .iter()
        .zip(&fit.variances)
        .map(effect_of)
        .collect()
}

/// If two sections say the same, a pair does better when each half has one than when one half has
/// both. That shows in the pairs' sums, which the effects did not use.
fn stand_ins(pairs: &[Pair], effects: &[SectionEffect]) -> Vec<(usize, usize)> {
    let mut candidates = Vec::new();
    for (one, first) in effects.iter().enumerate() {
        for (other, second) in effects.iter().enumerate().skip(one + 1) {
            let both = [first, second];
            if both.iter().all(|it| it.effect > it.error)
                && both
                    .iter()
                    .any(|it| it.verdict == ComparisonVerdict::Helped)
            {
                candidates.push((one, other));
            }
        }
    }
    let mut cases: HashMap<usize, Vec<usize>> = HashMap::new();
    for (at, pair) in pairs.iter().enumerate() {
        cases.entry(pair.first.draw.case).or_default().push(at);
    }
    let within_cases = |mut values: Vec<f64>| {
        for own in cases.values() {
            let middle = mean(own.iter().map(|at| values[*at]));
            own.iter().for_each(|at| values[*at] -= middle);
        }
        values
    };
    let sums = within_cases(pairs.iter().map(|pair| pair.sum).collect());
    let freedom = pairs.len() as f64 - cases.len() as f64 - 1.0;
    let critical = critical(2.0 * ALPHA / (candidates.len() + 1) as f64, freedom);
    candidates.retain(|&(one, other)| {
        let apart = pairs.iter().map(|pair| -pair.side(one) * pair.side(other));
        let apart = within_cases(apart.collect());
        let explained = dot(&apart, &sums) / dot(&apart, &apart).sqrt();
        let noise = (dot(&sums, &sums) - explained.powi(2) + PRIOR_SQUARES) / freedom;
        explained > critical * noise.sqrt()
    });
    candidates
}
