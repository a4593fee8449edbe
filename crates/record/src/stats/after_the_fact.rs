//! Comparisons that no plan fixed: between two runs, and between any two arms of one run.

use std::collections::HashMap;

use evalctl_base::error::{Code, Error};
use evalctl_base::text::some_of;
use indexmap::{IndexMap, IndexSet};

use super::comparisons::Comparisons;
use super::design::Design;
use super::lift::Rule;
use super::reader::Reader;
use super::results::Results;
use super::sample::Sample;
use super::withheld;
use crate::{ArmId, ArmPair, Attempt, Comparison, Contrast, EvalInfo, LiftMeasure, Record, Role};

/// For `evalctl compare`: one comparison of pass rates for each cell that both runs have. `variant`
/// holds the environment's name, `control_arm` is before and `variant_arm` after, so `Helped` is a
/// fix and `Hurt` a regression.
pub fn compare_runs(before: &[Attempt], after: &[Attempt], margin: f64) -> Vec<Comparison> {
    let earlier = by_cell(before);
    let mut later = by_cell(after);
    later.retain(|cell, _| earlier.contains_key(cell));
    let mut cells_per_eval: HashMap<&str, u32> = HashMap::new();
    for (eval, _) in later.keys() {
        *cells_per_eval.entry(eval).or_default() += 1;
    }

    let mut comparisons = Vec::new();
    for (cell @ (eval, arm), attempts) in &later {
        let mut sample = Sample::default();
        sample.add(
            earlier[cell].iter().copied(),
            attempts.iter().copied(),
            LiftMeasure::Pass,
        );
        sample.use_own_outcomes();
        let rule = Rule::new(cells_per_eval[eval], margin, None);
        let reader = Reader {
            sample: &sample,
            rule,
            rounds: sample.runs(),
        };
        let sides = ["the earlier run", "the later run"];
        let mut comparison = Comparison {
            eval: (*eval).to_owned(),
            harness: arm.harness.clone(),
            variant: arm.environment.clone(),
            baseline: arm.environment.clone(),
            checks: reader.by_check(),
            warnings: Vec::from_iter(withheld::uneven_losses(&sample, sides)),
            ..Comparison::default()
        };
        let look = reader.fill(&mut comparison);
        let objection = withheld::for_mismatch(&sample, &comparison)
            .or_else(|| withheld::for_lost_tries(&reader, &look?, None, sides));
        if let Some(reason) = objection {
            comparison.withhold(reason);
        }
        comparisons.push(comparison);
    }
    comparisons
}

fn by_cell(attempts: &[Attempt]) -> IndexMap<(&str, ArmId), Vec<&Attempt>> {
    let mut cells: IndexMap<_, Vec<_>> = IndexMap::new();
    for attempt in attempts {
        cells
            .entry((attempt.eval.as_str(), attempt.arm()))
            .or_default()
            .push(attempt);
    }
    cells
}

/// Sets `candidate` against `baseline` in each eval that has both, and then over all those evals,
/// with `all` as the `eval`. Each is the name of an environment, the id of a harness, or
/// `HARNESS/ENVIRONMENT`.
pub fn compare_arms(
    record: &Record,
    baseline: &str,
    candidate: &str,
) -> Result<Vec<Comparison>, Error> {
    for name in [baseline, candidate] {
        if record
            .evals
            .iter()
            .all(|eval| arms_named(eval, name).is_empty())
        {
            return Err(unknown_arm(record, name));
        }
    }
    let contrasts: Vec<_> = record
        .evals
        .iter()
        .map(|eval| contrasts(eval, baseline, candidate))
        .collect();
    if contrasts.iter().all(Vec::is_empty) {
        let message =
            format!("no eval of this run has `{baseline}` and `{candidate}` as two different arms");
        return Err(
            Error::new(Code::Usage, message).hint("name two arms that ran on the same cases")
        );
    }
    let design = Design::with_contrasts(record, contrasts);
    let results = Results::new(&design, &record.attempts);
    let (mut comparisons, overall) = Comparisons::of(&results, record).into_stored();
    comparisons.extend(overall);
    for comparison in &mut comparisons {
        comparison.after_the_fact = true;
        comparison.in_suite = false;
    }
    Ok(comparisons)
}

fn arms_named(eval: &EvalInfo, name: &str) -> Vec<ArmId> {
    let is_diagnostic = |arm: &ArmId| {
        eval.environment(&arm.environment)
            .is_some_and(|it| it.role() == Role::Diagnostic)
    };
    let is_named = |arm: &ArmId| {
        if eval.environment(name).is_some() {
            return arm.environment == name;
        }
        (arm.harness == name && !is_diagnostic(arm))
            || format!("{}/{}", arm.harness, arm.environment) == name
    };
    eval.arms().into_iter().filter(is_named).collect()
}

fn contrasts(eval: &EvalInfo, baseline: &str, candidate: &str) -> Vec<Contrast> {
    if baseline == candidate {
        return Vec::new();
    }
    if let (Some(baseline), Some(candidate)) =
        (eval.environment(baseline), eval.environment(candidate))
    {
        // Whoever names a diagnostic arm wants it compared like any other.
        let plain = |contrast| Contrast {
            diagnostic: None,
            ..contrast
        };
        return eval
            .contrasts_between(baseline, candidate)
            .into_iter()
            .map(plain)
            .collect();
    }
    let candidates = arms_named(eval, candidate);
    let mut pairs = Vec::new();
    for baseline in arms_named(eval, baseline) {
        for candidate in candidates
            .iter()
            .filter(|candidate| **candidate != baseline)
        {
            pairs.push(ArmPair {
                baseline: baseline.clone(),
                candidate: candidate.clone(),
            });
        }
    }
    // Like is set against like where there is a choice, so that two harnesses meet in each
    // environment.
    let differs_once = |ArmPair {
                            baseline,
                            candidate,
                        }: &ArmPair| {
        baseline.environment == candidate.environment || baseline.harness == candidate.harness
    };
    if pairs.iter().any(differs_once) {
        pairs.retain(differs_once);
    }
    let contrast = |pair: ArmPair| Contrast {
        baseline: pair.baseline.environment.clone(),
        candidate: pair.candidate.environment.clone(),
        harness: Some(pair.candidate.harness.clone()),
        pairs: vec![pair],
        diagnostic: None,
    };
    pairs.into_iter().map(contrast).collect()
}

fn unknown_arm(record: &Record, name: &str) -> Error {
    let arms: Vec<_> = record.evals.iter().flat_map(EvalInfo::arms).collect();
    let listed = |name: fn(&ArmId) -> &str| {
        some_of(
            &Vec::from_iter(arms.iter().map(name).collect::<IndexSet<_>>()),
            10,
        )
    };
    let environments = listed(|arm| &arm.environment);
    let harnesses = listed(|arm| &arm.harness);
    Error::new(
        Code::NotFound,
        format!("run {} has no arm named `{name}`", record.run_id),
    )
    .hint(format!(
        "name an environment ({environments}), a harness ({harnesses}), or HARNESS/ENVIRONMENT"
    ))
}
