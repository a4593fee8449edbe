//! One lift for a variant that several evals share, as in a benchmark that has an eval for each task.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::comparison;
use super::design::Design;
use super::lift::Rule;
use super::sample::{Sample, compared_outcome};
use crate::{Attempt, CONTROL, Comparison, EvalInfo, Record, Role};

/// These comparisons are a family of their own. Evals that stopped early did so on their results, which would bias a
/// sum over them, so `--until-clear` has none.
pub fn comparisons(record: &Record) -> Vec<Comparison> {
    let mut sharing: IndexMap<&str, Vec<&EvalInfo>> = IndexMap::new();
    for eval in record
        .evals
        .iter()
        .filter(|eval| !record.settings.until_clear && Design::new(eval, false).compares())
    {
        for variant in eval
            .environments
            .iter()
            .filter(|it| it.role() == Role::Variant)
        {
            sharing.entry(&variant.name).or_default().push(eval);
        }
    }
    let mut planned = Vec::new();
    for (&variant, evals) in sharing.iter().filter(|(_, evals)| evals.len() > 1) {
        let harnesses: IndexSet<_> = evals
            .iter()
            .flat_map(|eval| &eval.harnesses)
            .map(String::as_str)
            .collect();
        let pooled = (harnesses.len() > 1).then_some(None);
        planned.extend(
            harnesses
                .into_iter()
                .map(Some)
                .chain(pooled)
                .map(|harness| (variant, evals, harness)),
        );
    }
    let compare = |&(variant, evals, harness): &(&str, &Vec<&EvalInfo>, Option<&str>)| {
        let names: HashSet<_> = evals.iter().map(|eval| &eval.name).collect();
        let in_scope = |it: &&Attempt| {
            names.contains(&it.eval) && harness.is_none_or(|harness| it.harness == harness)
        };
        let [control, changed] = [CONTROL, variant].map(|arm| {
            record
                .attempts
                .iter()
                .filter(in_scope)
                .filter(move |it| it.environment == arm)
        });
        let sample = Sample::new(control, changed, compared_outcome);
        let rule = Rule::new(
            planned.len() as u32,
            evals.iter().map(|eval| eval.margin).fold(1.0, f64::min),
            None,
        );
        Comparison {
            eval: Comparison::POOLED.to_owned(),
            harness: harness.unwrap_or(Comparison::POOLED).to_owned(),
            variant: variant.to_owned(),
            pooled: harness.is_none(),
            ..comparison::compare(&sample, &rule, sample.runs(), comparison::ARMS)
        }
    };
    planned.iter().map(compare).collect()
}
