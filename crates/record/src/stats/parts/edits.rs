//! Which edits to keep, from attempts that each had some of them.
//!
//! It is a Bayesian linear fit: each case has an ease of its own, each edit adds a little, and a pair
//! of edits gets a term where the data call for one. It only chooses, and so claims no error rate.

use std::collections::{BTreeMap, HashMap};

use statrs::distribution::{ContinuousCDF, Normal};

use super::fit::{Fit, dot};
use super::{Trial, mean};
use crate::Draw;

/// The variances that are expected before any data: of an edit's effect, of what a pair adds to
/// its two, and of a case's ease as a share of the noise.
const EFFECT_VARIANCE: f64 = 0.1 * 0.1;
const PAIR_VARIANCE: f64 = 0.4 * 0.4;
const EASE_TO_NOISE: f64 = 0.3;
const LEAST_NOISE: f64 = 0.005;
const MOST_PAIRS: usize = 4;
/// An edit that makes the file longer must gain this much, and one that shortens it may lose it.
const TIE: f64 = 0.005;
/// How many like-for-like comparisons must all agree, for an edit to count as making no difference.
const AGREEING_GROUPS: usize = 6;

pub struct EditEffects {
    /// What each edit adds, when the others are there as often as they were.
    pub effects: Vec<f64>,
    errors: Vec<f64>,
    /// Two edits that conflict, repeat or need each other, and what they add when both are there.
    pairs: Vec<([usize; 2], f64)>,
    /// The share of attempts that had each edit.
    shares: Vec<f64>,
    scored: Vec<(Draw, f64)>,
}

impl EditEffects {
    pub fn of(trials: &[Trial], count: usize) -> Self {
        let scored = trials
            .iter()
            .filter_map(|it| Some((it.draw.clone(), it.value?)));
        let scored = Vec::from_iter(scored);
        let column = |value: &dyn Fn(&Draw) -> f64| {
            without_ease(
                &scored,
                scored.iter().map(|(draw, _)| value(draw)).collect(),
            )
        };
        let has = |draw: &Draw, edit| f64::from(draw.has(edit));
        let shares = (0..count).map(|edit| mean(scored.iter().map(|(draw, _)| has(draw, edit))));
        let shares = Vec::from_iter(shares);
        let values = without_ease(&scored, scored.iter().map(|(_, value)| *value).collect());
        let mut columns = vec![column(&|_| 1.0)];
        columns.extend((0..count).map(|edit| column(&|draw| has(draw, edit))));
        let mut priors = [vec![f64::MAX], vec![EFFECT_VARIANCE; count]].concat();

        let mut candidates = Vec::new();
        for one in 0..count {
            for other in 0..one {
                let both = |draw: &Draw| {
                    (has(draw, one) - shares[one]) * (has(draw, other) - shares[other])
                };
                candidates.push(([one, other], column(&both)));
            }
        }
        let critical = -Normal::standard().inverse_cdf(0.05 / (candidates.len() + 1) as f64);
        let mut pairs = Vec::new();
        let (mut fit, mut noise) = fit_with_noise(&columns, &values, &priors);
        while pairs.len() < MOST_PAIRS {
            let strength =
                |it: &Vec<f64>| dot(it, &fit.residuals).abs() / (noise * dot(it, it) + 1e-9).sqrt();
            let strengths = candidates.iter().map(|(_, it)| strength(it)).enumerate();
            let strongest = strengths.max_by(|one, other| one.1.total_cmp(&other.1));
            let Some((at, _)) = strongest.filter(|(_, strength)| *strength > critical) else {
                break;
            };
            let (pair, both) = candidates.swap_remove(at);
            pairs.push(pair);
            columns.push(both);
            priors.push(PAIR_VARIANCE);
            (fit, noise) = fit_with_noise(&columns, &values, &priors);
        }
        Self {
            effects: fit.coefficients[1..=count].to_vec(),
            errors: fit.variances[1..=count]
                .iter()
                .map(|it| (noise * it).sqrt())
                .collect(),
            pairs: pairs
                .into_iter()
                .zip(fit.coefficients.split_off(count + 1))
                .collect(),
            shares,
            scored,
        }
    }

    pub fn chance_that_it_helps(&self, edit: usize) -> f64 {
        Normal::standard().cdf(self.effects[edit] / self.errors[edit])
    }

    /// The edits that are likely to gain most together. `growth` is how many bytes each adds.
    pub fn best(&self, growth: &[i64], can_combine: impl Fn(&[usize]) -> bool) -> Vec<usize> {
        let cost = |edit: &usize| TIE * growth[*edit].signum() as f64 + 1e-6 * growth[*edit] as f64;
        let worth = |kept: &[usize]| self.predict(kept) - kept.iter().map(cost).sum::<f64>();
        let mut kept = Vec::new();
        loop {
            let mut better = neighbours(&kept, growth.len());
            better.retain(|it| worth(it) > worth(&kept) + 1e-9);
            better.sort_by(|one, other| worth(other).total_cmp(&worth(one)));
            match better.into_iter().find(|it| can_combine(it)) {
                Some(next) => kept = next,
                None => break,
            }
        }
        let mut longest_first = kept.clone();
        longest_first.sort_by_key(|edit| -growth[*edit]);
        for edit in longest_first {
            let others = Vec::from_iter(kept.iter().copied().filter(|it| *it != edit));
            if growth[edit] >= 0 && self.makes_no_difference(edit, &others) && can_combine(&others)
            {
                kept = others;
            }
        }
        kept
    }

    fn predict(&self, kept: &[usize]) -> f64 {
        let lean = |edit: usize| f64::from(kept.contains(&edit)) - self.shares[edit];
        let of_pairs = self
            .pairs
            .iter()
            .map(|([one, other], size)| size * lean(*one) * lean(*other));
        kept.iter()
            .map(|edit| self.effects[*edit])
            .chain(of_pairs)
            .sum()
    }

    /// Whether attempts that were alike in their case and in every edit that clearly matters all ended
    /// alike, with this edit or without. A fit cannot see such a tie, since other edits' effects
    /// differ by case and so look like noise.
    fn makes_no_difference(&self, edit: usize, kept: &[usize]) -> bool {
        let is_clear = |it: &usize| *it != edit && self.effects[*it].abs() > 2.0 * self.errors[*it];
        let clear = Vec::from_iter((0..self.effects.len()).filter(is_clear));
        let pairs = self
            .pairs
            .iter()
            .map(|(pair, _)| pair)
            .filter(|it| it.contains(&edit));
        let partners = Vec::from_iter(pairs.flatten().filter(|it| kept.contains(it)));
        let mut groups: HashMap<_, Vec<(bool, f64)>> = HashMap::new();
        for (draw, value) in &self.scored {
            if partners.iter().all(|it| draw.has(**it)) {
                let key = (
                    draw.case,
                    Vec::from_iter(clear.iter().map(|it| draw.has(*it))),
                );
                groups
                    .entry(key)
                    .or_default()
                    .push((draw.has(edit), *value));
            }
        }
        groups.retain(|_, group| group.iter().any(|it| it.0 != group[0].0));
        let agrees = |group: &Vec<(bool, f64)>| group.iter().all(|it| it.1 == group[0].1);
        let compared = groups.values().map(|group| group.len() - 1).sum::<usize>();
        compared >= AGREEING_GROUPS && groups.values().all(agrees)
    }
}

/// The sets that differ from `kept` in one or two edits.
fn neighbours(kept: &[usize], count: usize) -> Vec<Vec<usize>> {
    let mut sets = Vec::new();
    for one in 0..count {
        for other in 0..=one {
            let is_kept = |edit: &usize| kept.contains(edit) != [one, other].contains(edit);
            sets.push((0..count).filter(is_kept).collect());
        }
    }
    sets
}

/// Takes from each value that share of its case's mean which a case's own ease explains. Least squares
/// on what is left equals a fit with a random term for each case.
fn without_ease(scored: &[(Draw, f64)], mut values: Vec<f64>) -> Vec<f64> {
    let mut cases: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
    for ((draw, _), value) in scored.iter().zip(&values) {
        let (sum, count) = cases.entry(draw.case).or_default();
        *sum += value;
        *count += 1.0;
    }
    for ((draw, _), value) in scored.iter().zip(&mut values) {
        let (sum, count) = cases[&draw.case];
        *value -= (1.0 - (1.0 + count * EASE_TO_NOISE).sqrt().recip()) * sum / count;
    }
    values
}

/// How much the priors weigh depends on the noise, which a first fit measures.
fn fit_with_noise(columns: &[Vec<f64>], values: &[f64], priors: &[f64]) -> (Fit, f64) {
    let fit = |noise: f64| {
        let penalties = Vec::from_iter(priors.iter().map(|it| (noise / it).max(1e-6)));
        Fit::of(columns, values, &penalties)
    };
    let freedom = (values.len() as f64 - columns.len() as f64).max(1.0);
    let noise = (fit(LEAST_NOISE).squares() / freedom).clamp(LEAST_NOISE, 0.25);
    (fit(noise), noise)
}
