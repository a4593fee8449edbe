//! Makes the comparisons of a design.

use evalctl_base::text::some_of;
use indexmap::IndexSet;

use super::design::{Design, Planned};
use super::lift::{Look, Tally};
use super::reader::{Reader, provisional};
use super::regression::SCREENING_ROUNDS;
use super::results::Results;
use super::stopping::ComparisonAt;
use super::{audit, tidy, withheld};
use crate::{Attempt, Comparison, ComparisonVerdict, Record, ToTell, Usage};

/// A planned comparison with its figures.
pub struct Compared<'a> {
    pub planned: &'a Planned,
    pub comparison: Comparison,
    /// The look that decides it, unless no case was scored in both arms or it is withheld.
    pub look: Option<Look>,
}

impl Compared<'_> {
    /// Whether it says "hurt" in a way that counts against the run.
    fn hurts(&self) -> bool {
        self.planned.decides()
            && self.comparison.verdict == ComparisonVerdict::Hurt
            && !self.comparison.likely_chance
    }
}

/// All the comparisons of a run.
pub struct Comparisons<'a> {
    /// Each eval's own.
    pub own: Vec<Vec<Compared<'a>>>,
    pub overall: Vec<Compared<'a>>,
}

impl<'a> Comparisons<'a> {
    pub fn of(results: &Results<'a>, record: &Record) -> Self {
        let design = results.design;
        let mut own = Vec::new();
        for (eval, of_eval) in design.own.iter().enumerate() {
            let mut compared = Vec::new();
            for (position, planned) in of_eval.iter().enumerate() {
                let at = ComparisonAt::Own { eval, position };
                compared.push(compare(results, at, planned, record));
            }
            own.push(compared);
        }
        let mut overall = Vec::new();
        for (position, planned) in design.overall.iter().enumerate() {
            let at = ComparisonAt::Overall(position);
            overall.push(compare(results, at, planned, record));
        }
        Self { own, overall }
    }

    /// Each eval has its own 5%, so among many of them some will say "hurt" by chance. This marks
    /// those that chance could explain. The more evals say so, the less each must show, as in
    /// Benjamini and Hochberg's procedure.
    pub fn mark_likely_chance(&mut self) {
        let mut evals = self.evals_that_hurt();
        // Each mark raises the bar for the rest, so this goes on until a pass marks no further
        // eval.
        while evals > 0 {
            for compared in self.own.iter_mut().flatten().filter(|it| it.hurts()) {
                let rule = compared.planned.rule;
                let is_beyond_chance = compared
                    .look
                    .is_some_and(|look| rule.hurts_beyond_chance(&look, evals));
                compared.comparison.likely_chance = !is_beyond_chance;
            }
            let left = self.evals_that_hurt();
            if left == evals {
                break;
            }
            evals = left;
        }
    }

    fn evals_that_hurt(&self) -> u32 {
        let hurting = self
            .own
            .iter()
            .filter(|own| own.iter().any(Compared::hurts));
        hurting.count() as u32
    }

    /// The record's `comparisons` and its `overall`.
    pub fn into_stored(self) -> (Vec<Comparison>, Vec<Comparison>) {
        let stored = |compared: Compared| compared.comparison;
        let own = self.own.into_iter().flatten().map(stored).collect();
        let overall = self.overall.into_iter().map(stored).collect();
        (own, overall)
    }
}

fn compare<'a>(
    results: &Results,
    at: ComparisonAt,
    planned: &'a Planned,
    record: &Record,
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
    // Later rounds ran only where the variant did worse, so they would bias the lift.
    let is_gate = planned
        .evals()
        .iter()
        .any(|&eval| design.evals[eval].regression_gate);
    if is_gate {
        last_round = Some(SCREENING_ROUNDS);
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
    let sides = [baseline, "the variant"];
    let look = reader.fill(&mut comparison);

    // An attempt that ran ahead decides nothing, but its traffic still shows what its arm is.
    let mut objection = withheld::for_mismatch(&results.sample(planned, u32::MAX), &comparison);
    for eval in planned.evals() {
        objection = objection.or_else(|| results.broken_checks[eval].clone());
    }
    // A clear lift has another cause, such as a second change in the same variant.
    // A scripted model calls a tool without asking for its definition.
    if objection.is_none() && !comparison.verdict.has_direction() && !record.rehearsal {
        objection = super::unread_definitions::objection(&sample);
    }
    if let (None, Some(look)) = (&objection, &look) {
        objection = withheld::for_lost_tries(&reader, look, planned.gate.min_pass_rate, sides)
            .or_else(|| audit::objection(&sample, &planned.rule, look, &record.labels, sides));
    }
    if let Some(reason) = objection {
        comparison.withhold(reason);
        return Compared {
            planned,
            comparison,
            look: None,
        };
    }
    comparison
        .warnings
        .extend(withheld::uneven_losses(&sample, sides));
    // Checks of one name in different evals are different checks.
    if matches!(at, ComparisonAt::Own { .. }) {
        comparison.checks = reader.by_check();
    }
    comparison.warnings.extend(untaken_parts(design, planned));
    comparison.regression = results.regressions.get(&at).cloned();
    comparison.provisional = provisional(&sample, record.timestamp);
    comparison.to_tell = comparison
        .more_runs
        .map(|more| to_tell(results, planned, reader.rounds, more));
    Compared {
        planned,
        comparison,
        look,
    }
}

/// The verdict is about what the agent was given, which may be less than the whole plugin.
fn untaken_parts(design: &Design, planned: &Planned) -> IndexSet<String> {
    let mut warnings = IndexSet::new();
    for part in &planned.parts {
        let arm = &design.arms[part.eval][part.candidate];
        let environment = design.evals[part.eval].environment(&arm.environment);
        if let Some(parts) = environment.and_then(|it| it.not_taken.get(&arm.harness)) {
            warnings.insert(format!(
                "{} ran without {}, which it cannot take",
                arm.harness,
                some_of(parts, 8)
            ));
        }
    }
    warnings
}

/// `--runs` applies to every arm of an eval, so all of them are counted, and not only the two that
/// are compared.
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
        costs.add(
            attempt.usage?.usd?
                + Usage::total([attempt.judge_usage, attempt.stand_in_usage])
                    .unwrap_or(Usage::ZERO)
                    .usd?,
        );
    }
    costs.mean()
}
