//! Guesses a plan's time and cost from the same evals' earlier attempts.

use std::collections::HashMap;

use serde::Serialize;

use super::Plan;
use crate::record::{Attempt, Record};

/// How many of the newest runs are looked at.
const RUNS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The planned attempts whose eval and harness have run before. The figures cover only these.
    pub attempts: usize,
    /// Wall time, at the plan's `jobs`.
    pub seconds: f64,
    /// Null when an earlier attempt's cost is unknown.
    pub usd: Option<f64>,
}

/// The time and cost of some earlier attempts.
#[derive(Default)]
struct Sample(Vec<(f64, Option<f64>)>);

impl Sample {
    fn mean(&self) -> (f64, Option<f64>) {
        let count = self.0.len() as f64;
        let usd: Option<f64> = self.0.iter().map(|(_, usd)| *usd).sum();
        (self.0.iter().map(|(seconds, _)| seconds).sum::<f64>() / count, usd.map(|usd| usd / count))
    }
}

impl Plan {
    /// `earlier` gives results, newest first. `None` when none of them says anything about this plan.
    pub fn estimate(&self, earlier: impl Iterator<Item = Record>) -> Option<Estimate> {
        // Each attempt is filed under its own environment, and under `None` for environments that have never run.
        let mut samples: HashMap<(String, String, Option<String>), Sample> = HashMap::new();
        for record in earlier.take(RUNS).filter(|record| record.rescored_from.is_none()) {
            for attempt in record.attempts.iter().filter(|attempt| attempt.outcome.is_scored()) {
                let calls_models =
                    record.harnesses.iter().any(|found| found.id == attempt.harness && found.provider.is_some());
                for environment in [Some(attempt.environment.clone()), None] {
                    let sample =
                        samples.entry((attempt.eval.clone(), attempt.harness.clone(), environment)).or_default();
                    sample.0.push((attempt.duration_seconds(), cost(attempt, calls_models)));
                }
            }
        }

        let mut estimate = Estimate { attempts: 0, seconds: 0.0, usd: Some(0.0) };
        for eval in &self.evals {
            let count = eval.attempts() / eval.cells();
            for (harness, arm) in
                eval.harnesses.iter().flat_map(|harness| eval.arms.iter().map(move |arm| (harness, arm)))
            {
                let find = |environment| samples.get(&(eval.eval.name.clone(), harness.name(), environment));
                let Some(sample) = find(Some(arm.environment.name.clone())).or_else(|| find(None)) else { continue };
                let (seconds, usd) = sample.mean();
                estimate.attempts += count;
                estimate.seconds += seconds * count as f64;
                estimate.usd = estimate.usd.zip(usd).map(|(sum, usd)| sum + usd * count as f64);
            }
        }
        estimate.seconds /= self.jobs.min(estimate.attempts).max(1) as f64;
        (estimate.attempts > 0).then_some(estimate)
    }
}

fn cost(attempt: &Attempt, calls_models: bool) -> Option<f64> {
    let agent = if calls_models { attempt.usage?.usd? } else { 0.0 };
    Some(agent + attempt.judge_usage.map_or(Some(0.0), |usage| usage.usd)?)
}
