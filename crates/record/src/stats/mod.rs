//! Turns attempts into cells, comparisons, stop decisions and a verdict. Pure functions, with no I/O.
//!
//! Every function takes attempts as they count: of one that was retried, only the last try.

mod cell;
mod comparison;
mod design;
mod diagnosis;
mod effort;
pub mod lift;
mod overall;
mod sample;
mod schedule;
mod verdict;
mod words;

use std::collections::HashMap;

pub use cell::rate_interval;
use design::Design;
use indexmap::IndexMap;
use lift::Rule;
use sample::Sample;
pub use sample::{compared_outcome, labelled_checks};
pub use schedule::{Schedule, Slot};
pub use words::{describe, describe_effort, percent, points};

use crate::{Attempt, Comparison, EvalInfo, Record};

/// A lift within this much of zero counts as no effect, unless the user says otherwise.
pub const DEFAULT_MARGIN: f64 = 0.1;

/// Fills in all that a record's attempts support: cells, comparisons, diagnoses, verdicts, their reasons and the
/// exit code. It works for a run in progress too, whose verdict is `ERROR` until every planned attempt is there.
pub fn conclude(record: &mut Record) {
    let mut by_eval: HashMap<&str, Vec<&Attempt>> = HashMap::new();
    for attempt in &record.attempts {
        by_eval.entry(&attempt.eval).or_default().push(attempt);
    }
    let (mut cells, mut comparisons, mut diagnoses) = (Vec::new(), Vec::new(), Vec::new());
    let mut reasons = verdict::run_reasons(record);
    for eval in &mut record.evals {
        let attempts = by_eval.remove(eval.name.as_str()).unwrap_or_default();
        let design = Design::new(eval, record.settings.until_clear);
        let own_cells = design.cells(&attempts);
        let own_comparisons = design.comparisons(&attempts);
        let own_reasons = verdict::eval_reasons(&design, &attempts, &own_cells, &own_comparisons);
        diagnoses.extend(diagnosis::diagnose(&design, &attempts, &own_comparisons));
        eval.verdict = verdict::of_eval(&own_reasons, &attempts);
        cells.extend(own_cells);
        comparisons.extend(own_comparisons);
        reasons.extend(own_reasons);
    }
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.kind.verdict()));
    record.overall = overall::comparisons(record);
    record.verdict = verdict::gravest(&reasons);
    record.exit_code = record.verdict.exit_code();
    (
        record.cells,
        record.comparisons,
        record.diagnoses,
        record.reasons,
    ) = (cells, comparisons, diagnoses, reasons);
}

/// The smallest lift that one harness's comparison finds four times in five; `None` when it can find none, or the
/// eval compares nothing.
pub fn detectable_lift(eval: &EvalInfo, until_clear: bool) -> Option<f64> {
    let design = Design::new(eval, until_clear);
    design
        .compares()
        .then(|| design.rule().detectable_lift(design.cases(), eval.runs))
        .flatten()
}

/// For `evalctl compare`: one comparison for each cell that both runs have. `variant` holds the environment's name,
/// `control_arm` is before and `variant_arm` after, so `Helped` is a fix and `Hurt` a regression.
pub fn compare_runs(before: &[Attempt], after: &[Attempt], margin: f64) -> Vec<Comparison> {
    let mut cells: IndexMap<(&str, &str, &str), [Vec<&Attempt>; 2]> = IndexMap::new();
    for (side, attempts) in [(1, after), (0, before)] {
        for attempt in attempts {
            cells
                .entry((&attempt.eval, &attempt.harness, &attempt.environment))
                .or_default()[side]
                .push(attempt);
        }
    }
    cells.retain(|_, sides| sides.iter().all(|side| !side.is_empty()));
    let compare = |(&(eval, harness, environment), [before, after]): (
        &(&str, &str, &str),
        &[Vec<&Attempt>; 2],
    )| {
        let family = cells.keys().filter(|key| key.0 == eval).count() as u32;
        let rule = Rule::new(family, margin, None);
        let sample = Sample::new(
            before.iter().copied(),
            after.iter().copied(),
            sample::own_outcome,
        );
        Comparison {
            eval: eval.to_owned(),
            harness: harness.to_owned(),
            variant: environment.to_owned(),
            checks: comparison::by_check(&sample, &rule, sample.runs()),
            ..comparison::compare(
                &sample,
                &rule,
                sample.runs(),
                ["the earlier run", "the later run"],
            )
        }
    };
    cells.iter().map(compare).collect()
}
