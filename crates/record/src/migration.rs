//! Gives a record of an older format the fields of today's, as it is opened. The stored file is
//! never rewritten.

use std::collections::HashMap;

use super::{Attempt, Cell, CheckResult, CheckType, Comparison, Lift, Outcome, Record};
use crate::stats;

impl Record {
    /// Adds what format 1 lacks: scores, and both lifts. Every verdict and figure that was stored
    /// stays as it is, even where today's statistics would give another, and so does `format`.
    pub fn migrate(&mut self) {
        if self.format >= 2 {
            return;
        }
        for attempt in self.attempts.iter_mut().chain(&mut self.retried) {
            attempt.migrate_from_format_1();
        }
        let mut today = self.clone();
        stats::conclude(&mut today);

        let key = |cell: &Cell| {
            (
                cell.eval.clone(),
                cell.harness.clone(),
                cell.environment.clone(),
            )
        };
        let scores: HashMap<_, _> = today
            .cells
            .iter()
            .map(|cell| (key(cell), cell.score))
            .collect();
        for cell in &mut self.cells {
            cell.score = scores.get(&key(cell)).copied().flatten();
        }
        add_lifts(&mut self.comparisons, &today.comparisons);
        add_lifts(&mut self.overall, &today.overall);
    }
}

impl Attempt {
    fn migrate_from_format_1(&mut self) {
        // Only a later format stores scores. Such an attempt comes from a run that was resumed or
        // graded again.
        if self.score.is_some() {
            return;
        }
        for check in &mut self.checks {
            check.veto |= check.kind == CheckType::Frozen;
            check.credit = check.credit.or(stated_credit(check));
        }
        self.score = stats::score_of(self);
    }
}

/// The share that a scorer or a verifier stated. Format 1 does not say which tests were required,
/// so a `tests` check counts by its outcome.
fn stated_credit(check: &CheckResult) -> Option<f64> {
    match check.kind {
        CheckType::Scorer | CheckType::Reward => {
            // A failure never earns full marks, and a number on another scale is not a share.
            let score = check.score?;
            let is_share =
                (0.0..1.0).contains(&score) || (score == 1.0 && check.outcome == Outcome::Pass);
            if is_share { Some(score) } else { None }
        }
        _ => None,
    }
}

fn add_lifts(stored: &mut [Comparison], today: &[Comparison]) {
    let key = |it: &Comparison| {
        (
            it.eval.clone(),
            it.harness.clone(),
            it.variant.clone(),
            it.pooled,
        )
    };
    let today: HashMap<_, _> = today
        .iter()
        .map(|comparison| (key(comparison), comparison))
        .collect();
    for comparison in stored {
        comparison.no_worse = comparison
            .interval
            .map(|[low, _]| if low < 0.0 { -low } else { 0.0 });
        let Some(today) = today.get(&key(comparison)) else {
            continue;
        };
        if let (Some(lift), Some(interval), Some(rates)) =
            (comparison.lift, comparison.interval, today.pass_lift)
        {
            comparison.pass_lift = Some(Lift {
                lift,
                interval,
                verdict: comparison.verdict,
                ..rates
            });
        }
        comparison.score_lift = today.score_lift;
        comparison.lifts_disagree = today.lifts_disagree;
        comparison.across_tasks = today.across_tasks;
        comparison.control_arm.score = today.control_arm.score;
        comparison.variant_arm.score = today.variant_arm.score;
        comparison.always_pass.clone_from(&today.always_pass);
        comparison.always_fail.clone_from(&today.always_fail);
    }
}
