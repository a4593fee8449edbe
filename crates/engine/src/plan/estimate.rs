//! Guesses a plan's time and cost from the same evals' earlier attempts.

use std::collections::HashMap;

use evalctl_record::HarnessId;
use evalctl_record::{Attempt, Record};
use serde::Serialize;

use super::Plan;
use super::reuse::Reusable;

/// How many of the newest runs are looked at.
const RECENT_RUNS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The planned attempts whose eval and harness have run before. The figures cover only these.
    pub attempts: usize,
    /// Wall time, at the plan's `jobs`.
    pub seconds: f64,
    /// Null when an earlier attempt's cost is unknown.
    pub usd: Option<f64>,
}

/// A set of earlier attempts that a planned arm can be likened to.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    eval: String,
    harness: HarnessId,
    /// `None` stands for any environment, and serves those that have never run.
    environment: Option<String>,
}

/// What a set of earlier attempts took.
#[derive(Default)]
struct Totals {
    attempts: usize,
    seconds: f64,
    usd: f64,
    some_cost_is_unknown: bool,
}

impl Estimate {
    /// `earlier` gives results, newest first. `None` when none of them says anything about this
    /// plan. The `reused` attempts take no time and cost nothing, and are left out.
    pub fn of(
        plan: &Plan,
        earlier: impl Iterator<Item = Record>,
        reused: &[Reusable],
    ) -> Option<Self> {
        let mut reused_in_arm: HashMap<(usize, usize), usize> = HashMap::new();
        for reusable in reused {
            *reused_in_arm
                .entry((reusable.slot.eval, reusable.slot.arm))
                .or_default() += 1;
        }
        let totals = add_up(earlier.take(RECENT_RUNS));
        let mut sum = Totals::default();
        for (eval_position, planned) in plan.evals.iter().enumerate() {
            for (arm_position, arm) in planned.arms.iter().enumerate() {
                let like = |environment| Likeness {
                    eval: planned.eval.name.clone(),
                    harness: arm.harness.id(),
                    environment,
                };
                let same_arm = totals.get(&like(Some(arm.name().to_owned())));
                let Some(known) = same_arm.or_else(|| totals.get(&like(None))) else {
                    continue;
                };

                let reused = reused_in_arm
                    .get(&(eval_position, arm_position))
                    .unwrap_or(&0);
                let fresh = planned.attempts_per_arm() - reused;
                let scale = fresh as f64 / known.attempts as f64;
                sum.attempts += fresh;
                sum.seconds += known.seconds * scale;
                sum.usd += known.usd * scale;
                sum.some_cost_is_unknown |= known.some_cost_is_unknown;
            }
        }
        if sum.attempts == 0 {
            return None;
        }
        Some(Self {
            attempts: sum.attempts,
            seconds: sum.seconds / plan.jobs().min(sum.attempts) as f64,
            usd: if sum.some_cost_is_unknown {
                None
            } else {
                Some(sum.usd)
            },
        })
    }
}

fn add_up(records: impl Iterator<Item = Record>) -> HashMap<Likeness, Totals> {
    let mut totals: HashMap<Likeness, Totals> = HashMap::new();
    // A rescored run repeats the attempts of another, which would then count twice.
    for record in records.filter(|record| record.rescored_from.is_none()) {
        for attempt in record
            .attempts
            .iter()
            .filter(|attempt| attempt.outcome.is_scored() && attempt.reused_from.is_none())
        {
            let usd = cost(attempt, &record);
            for environment in [Some(attempt.environment.clone()), None] {
                let likeness = Likeness {
                    eval: attempt.eval.clone(),
                    harness: attempt.harness.clone(),
                    environment,
                };
                let total = totals.entry(likeness).or_default();
                total.attempts += 1;
                total.seconds += attempt.duration_seconds();
                total.usd += usd.unwrap_or(0.0);
                total.some_cost_is_unknown |= usd.is_none();
            }
        }
    }
    totals
}

/// What the agent and the judge cost together; `None` when either is unknown.
pub(super) fn cost(attempt: &Attempt, record: &Record) -> Option<f64> {
    let calls_model = record
        .harnesses
        .iter()
        .any(|found| found.id == attempt.harness && found.provider.is_some());
    let agent = if calls_model {
        attempt.usage?.usd?
    } else {
        0.0
    };
    let judge = match evalctl_record::Usage::total([attempt.judge_usage, attempt.stand_in_usage]) {
        Some(usage) => usage.usd?,
        None => 0.0,
    };
    Some(agent + judge)
}
