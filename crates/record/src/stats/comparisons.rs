//! Makes the comparisons of a design.

use std::collections::HashSet;

use jiff::Timestamp;

use super::design::Planned;
use super::lift::{Look, Tally};
use super::reader::{Reader, provisional, uneven_errors};
use super::results::Results;
use super::stopping::ComparisonAt;
use super::tidy;
use crate::{Attempt, Comparison, ComparisonVerdict, ToTell, Usage};

/// A planned comparison with its figures.
pub struct Compared<'a> {
    pub planned: &'a Planned,
    pub comparison: Comparison,
    /// The look that decides it, if any case was scored in both arms.
    pub look: Option<Look>,
}

/// All the comparisons of a run.
pub struct Comparisons<'a> {
    /// Each eval's own.
    pub own: Vec<Vec<Compared<'a>>>,
    pub overall: Vec<Compared<'a>>,
}

impl<'a> Comparisons<'a> {
    /// `started` is when the run began.
    pub fn of(results: &Results<'a>, started: Timestamp) -> Self {
        let design = results.design;
        let mut own = Vec::new();
        for (eval, planned) in design.own.iter().enumerate() {
            let compare = |(position, planned)| {
                compare(
                    results,
                    ComparisonAt::Own { eval, position },
                    planned,
                    started,
                )
            };
            own.push(planned.iter().enumerate().map(compare).collect());
        }
        let compare = |(position, planned)| {
            compare(results, ComparisonAt::Overall(position), planned, started)
        };
        Self {
            own,
            overall: design.overall.iter().enumerate().map(compare).collect(),
        }
    }

    /// Each eval has its own 5%, so among many of them some will say "hurt" by chance. This marks those that chance
    /// could explain. The more evals say so, the less each must show, as in Benjamini and Hochberg's procedure.
    pub fn mark_likely_chance(&mut self) {
        let is_hurt = |it: &Compared| {
            it.planned.decides() && it.comparison.verdict == ComparisonVerdict::Hurt
        };
        let mut hurt: Vec<_> = self
            .own
            .iter_mut()
            .flatten()
            .filter(|compared| is_hurt(compared))
            .collect();
        let count_evals = |hurt: &[&mut Compared]| {
            let beyond_chance = hurt
                .iter()
                .filter(|compared| !compared.comparison.likely_chance);
            beyond_chance
                .map(|compared| &compared.comparison.eval)
                .collect::<HashSet<_>>()
                .len() as u32
        };
        let mut evals = count_evals(&hurt);
        while evals > 0 {
            for Compared {
                planned,
                comparison,
                look,
            } in hurt.iter_mut().map(|compared| &mut **compared)
            {
                comparison.likely_chance =
                    look.is_some_and(|look| !planned.rule.hurts_beyond_chance(&look, evals));
            }
            let left = count_evals(&hurt);
            if left >= evals {
                break;
            }
            evals = left;
        }
    }

    /// The record's `comparisons` and its `overall`.
    pub fn into_stored(self) -> (Vec<Comparison>, Vec<Comparison>) {
        let own = self
            .own
            .into_iter()
            .flatten()
            .map(|compared| compared.comparison)
            .collect();
        (
            own,
            self.overall
                .into_iter()
                .map(|compared| compared.comparison)
                .collect(),
        )
    }
}

fn compare<'a>(
    results: &Results,
    at: ComparisonAt,
    planned: &'a Planned,
    started: Timestamp,
) -> Compared<'a> {
    let design = results.design;
    let mut comparison = match at {
        ComparisonAt::Own { eval, .. } => design.blank(planned, &design.evals[eval].name),
        ComparisonAt::Overall(_) => design.blank(planned, Comparison::POOLED),
    };
    comparison.stopping = results.stopping(at, planned);
    let mut last_round = comparison.stopping.map(|stopping| stopping.rounds);
    if last_round.is_none() && design.settings.until_clear {
        // Arms that were chosen after the run may have stopped at different rounds.
        last_round = Some(results.rounds_in_common(planned));
    }
    let sample = results.sample(planned, last_round.unwrap_or(u32::MAX));
    let reader = Reader {
        sample: &sample,
        rule: planned.rule,
        rounds: last_round.unwrap_or_else(|| sample.runs()),
    };

    let baseline = if comparison.is_against_control() {
        "the control"
    } else {
        "the baseline"
    };
    comparison.warnings.extend(uneven_errors(
        &sample,
        planned.measure,
        [baseline, "the variant"],
    ));
    let look = reader.fill(&mut comparison);
    // Checks of one name in different evals are different checks.
    if matches!(at, ComparisonAt::Own { .. }) {
        comparison.checks = reader.by_check();
    }
    comparison.provisional = provisional(&sample, started);
    comparison.to_tell = comparison
        .more_runs
        .map(|more| to_tell(results, planned, reader.rounds, more));
    Compared {
        planned,
        comparison,
        look,
    }
}

/// `--runs` applies to every arm of an eval, so all of them are counted, and not only the two that are compared.
fn to_tell(results: &Results, planned: &Planned, rounds: u32, more: u32) -> ToTell {
    let mut attempts = 0;
    let mut usd = Some(0.0);
    for eval in planned.evals() {
        let further = results.design.round_size(eval) as u64 * u64::from(more);
        attempts += further;
        usd = usd
            .zip(mean_cost(results.all_of_eval(eval)))
            .map(|(sum, each)| sum + each * further as f64);
    }
    ToTell {
        runs: rounds.saturating_add(more),
        attempts,
        usd: usd.map(tidy),
    }
}

/// What a scored attempt cost with its judge, or `None` unless that is known for all of them.
fn mean_cost<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> Option<f64> {
    let mut costs = Tally::default();
    for attempt in attempts.filter(|attempt| attempt.outcome.is_scored()) {
        costs.add(attempt.usage?.usd? + attempt.judge_usage.unwrap_or(Usage::ZERO).usd?);
    }
    costs.mean()
}
