//! Turns attempts into cells, comparisons, stop decisions and a verdict. Pure functions, with no
//! I/O.
//!
//! A record's header fixes a `Design`: which arms are compared, and by what rule. `Schedule` starts
//! attempts by it, and `conclude` reads their results by it. `lift/` has the arithmetic, and
//! docs/statistics.md the reasons.
//!
//! Every function takes attempts as they count: of one that was retried, only the last try, which
//! says how many came before it.

mod after_the_fact;
mod arm_result;
mod audit;
mod cell;
mod comparisons;
mod conclusion;
mod design;
mod diagnosis;
mod effort;
mod grade;
pub mod level;
pub mod lift;
pub mod parts;
mod reader;
mod regression;
mod results;
mod sample;
mod schedule;
mod slots;
mod stopping;
mod unread_definitions;
mod verdict;
mod withheld;
mod words;

pub use after_the_fact::{compare_arms, compare_runs};
pub use audit::compare_judges;
pub use cell::rate_interval;
pub use conclusion::conclude;
use design::{Design, Planned};
pub use grade::{compared_outcome, compared_value, labelled_checks, score_of};
use lift::{Interval, Rule};
pub use regression::REGRESSION_CAP;
pub use schedule::Schedule;
pub use slots::{Slot, Slots};
pub use withheld::spoils;
pub use words::{percent, points};

use crate::{EvalInfo, Record};

/// A lift within this much of zero counts as no effect, unless the user says otherwise.
pub const DEFAULT_MARGIN: f64 = 0.1;

/// The smallest lift in the pass rate that one harness's comparison finds four times in five;
/// `None` when it can find none, or the eval compares nothing. Scores with partial credit usually
/// show smaller lifts.
pub fn detectable_lift(eval: &EvalInfo, until_clear: bool) -> Option<f64> {
    let family = eval.contrasts().len() as u32;
    if family == 0 {
        return None;
    }
    let cap = if until_clear { Some(eval.runs) } else { None };
    Rule::new(family, eval.margin, cap).detectable_lift(eval.cases.len().max(1) as u32, eval.runs)
}

/// The same for a suite, by its comparison with the fewest attempts; `None` too when no evals share
/// a variant.
pub fn detectable_suite_lift(header: &Record) -> Option<f64> {
    let design = Design::of(header);
    let size = |planned: &Planned| {
        let evals = || planned.parts.iter().map(|part| &design.evals[part.eval]);
        let cases: usize = evals().map(|eval| eval.cases.len()).sum();
        (
            cases.max(1) as u32,
            evals().map(|eval| eval.runs).min().unwrap_or(1),
        )
    };
    let smallest = design
        .overall
        .iter()
        .filter(|planned| planned.decides())
        .min_by_key(|planned| {
            let (cases, runs) = size(planned);
            cases.saturating_mul(runs)
        })?;
    let (cases, runs) = size(smallest);
    smallest.rule.detectable_lift(cases, runs)
}

/// Drops the noise of binary fractions, so that 1 - 0.2 is stored as 0.8. Adding zero turns -0 into
/// 0.
fn tidy(value: f64) -> f64 {
    (value * 1e12).round() / 1e12 + 0.0
}

/// An interval as it is stored.
fn ends(interval: Interval) -> [f64; 2] {
    [interval.low, interval.high].map(tidy)
}
