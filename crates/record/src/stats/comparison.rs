//! All that one sample says: the lift, and its parts by case, by check and in effort.

use indexmap::{IndexMap, IndexSet};

use super::lift::{Interval, Reading, Rule};
use super::sample::{self, Sample, Stratum, labelled_checks};
use super::{effort, words};
use crate::{Attempt, CaseLift, CheckLift, Comparison, ComparisonVerdict, Outcome};

/// What warnings call the two sides of an ordinary comparison.
pub const ARMS: [&str; 2] = ["the control", "the variant"];

/// Fills in everything but the comparison's names, its checks and how it stopped. `sides` names the arms in warnings.
pub fn compare(sample: &Sample, rule: &Rule, rounds: u32, sides: [&str; 2]) -> Comparison {
    let look = sample
        .estimate(sample.grade)
        .map(|estimate| rule.look(estimate, rounds));
    let [control_arm, variant_arm] = sample.arms(sample.grade);
    let cases = by_case(sample);
    Comparison {
        lift: look.map(|look| tidy(look.estimate.lift())),
        interval: look.map(|look| ends(look.interval)),
        verdict: match look.map(|look| look.reading) {
            Some(Reading::Helped) => ComparisonVerdict::Helped,
            Some(Reading::Hurt) => ComparisonVerdict::Hurt,
            Some(Reading::NoEffect) => ComparisonVerdict::NoEffect,
            Some(Reading::CantTell) | None => ComparisonVerdict::CantTell,
        },
        control_arm,
        variant_arm,
        margin: rule.margin,
        more_runs: look.and_then(|look| rule.more_rounds(&look)),
        effort: effort::changes(sample, rule.family),
        warnings: uneven_errors(sample, sides)
            .into_iter()
            .chain(look.and(unpaired(&cases)))
            .collect(),
        cases: if cases.len() > 1 { cases } else { Vec::new() },
        ..Comparison::default()
    }
}

/// Drops the noise of binary fractions, so that 1 - 0.2 is stored as 0.8.
pub fn tidy(value: f64) -> f64 {
    (value * 1e12).round() / 1e12 + 0.0
}

pub fn ends(interval: Interval) -> [f64; 2] {
    [interval.low, interval.high].map(tidy)
}

fn by_case(sample: &Sample) -> Vec<CaseLift> {
    let mut cases: IndexMap<(&str, &str), Vec<&Stratum>> = IndexMap::new();
    for (&(_, eval, case), stratum) in &sample.strata {
        cases.entry((eval, case)).or_default().push(stratum);
    }
    let one_eval = cases
        .keys()
        .zip(cases.keys().skip(1))
        .all(|(a, b)| a.0 == b.0);
    let lift_of = |((eval, case), strata): ((&str, &str), Vec<&Stratum>)| {
        let case = if one_eval {
            case.to_owned()
        } else {
            format!("{eval} / {case}")
        };
        let [control_arm, variant_arm] = sample::arms(strata.iter().copied(), sample.grade);
        let lift = sample::estimate(strata.into_iter(), sample.grade)
            .map(|estimate| tidy(estimate.lift()));
        CaseLift {
            case,
            control_arm,
            variant_arm,
            lift,
        }
    };
    cases.into_iter().map(lift_of).collect()
}

pub fn by_check(sample: &Sample, rule: &Rule, rounds: u32) -> Vec<CheckLift> {
    let attempts = sample.strata.values().flatten().flatten();
    let names: IndexSet<_> = attempts
        .flat_map(|attempt| labelled_checks(attempt))
        .map(|(name, _)| name)
        .collect();
    let lift_of = |name: &str| {
        let grade = |attempt: &Attempt| {
            let check = labelled_checks(attempt).find(|(label, _)| label == name);
            check
                .filter(|_| attempt.outcome.is_scored())
                .map_or(Outcome::Skipped, |(_, check)| check.outcome)
        };
        let look = rule.look(sample.estimate(grade)?, rounds);
        let [control_arm, variant_arm] = sample.arms(grade);
        Some(CheckLift {
            name: name.to_owned(),
            control_arm,
            variant_arm,
            lift: tidy(look.estimate.lift()),
            interval: ends(look.interval),
            separates: matches!(look.reading, Reading::Helped | Reading::Hurt),
        })
    };
    names.iter().filter_map(|name| lift_of(name)).collect()
}

/// Errors leave the denominator, which flatters an arm that causes them.
fn uneven_errors(sample: &Sample, sides: [&str; 2]) -> Option<String> {
    let errored = |attempt: &Attempt| match (sample.grade)(attempt) {
        Outcome::Error => Outcome::Pass,
        Outcome::Pass | Outcome::Fail => Outcome::Fail,
        other => other,
    };
    let (more, fewer) = match Rule::new(1, 0.0, None)
        .look(sample.estimate(errored)?, 1)
        .reading
    {
        Reading::Helped => (1, 0),
        Reading::Hurt => (0, 1),
        Reading::NoEffect | Reading::CantTell => return None,
    };
    let counts = sample
        .arms(errored)
        .map(|arm| format!("{} of {}", arm.passed, arm.scored));
    Some(format!(
        "{} had clearly more errors than {} ({} against {}). Errors are left out of the lift, so find their cause \
         before you trust it",
        sides[more], sides[fewer], counts[more], counts[fewer]
    ))
}

fn unpaired(cases: &[CaseLift]) -> Option<String> {
    let count = cases.iter().filter(|case| case.lift.is_none()).count();
    (count > 0).then(|| {
        format!(
            "the lift leaves out {} not scored on both sides",
            words::counted(count, "case")
        )
    })
}
