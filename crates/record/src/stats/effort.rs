//! Tokens, cost, time and tool calls: their means, and how they differ between arms.

use super::lift::{Allowance, MeanEstimate, Rule, Tally};
use super::sample::{Graded, Sample};
use super::{ends, tidy};
use crate::{Attempt, Effort, EffortChange, EffortMeasure, EffortPairs};

const MEASURES: [EffortMeasure; 4] = [
    EffortMeasure::Tokens,
    EffortMeasure::Usd,
    EffortMeasure::AgentSeconds,
    EffortMeasure::ToolCalls,
];

/// An interval allows for unseen attempts that take up to this many times their arm's mean. Some
/// such limit is needed, or else no number of attempts could rule out a rare one that outweighs all
/// the rest.
const RUNAWAY: f64 = 12.0;

fn value(attempt: &Attempt, measure: EffortMeasure) -> Option<f64> {
    match measure {
        EffortMeasure::Tokens => attempt.usage.map(|usage| usage.tokens() as f64),
        EffortMeasure::Usd => attempt.usage.and_then(|usage| usage.usd),
        EffortMeasure::AgentSeconds => attempt.agent_seconds(),
        EffortMeasure::ToolCalls => attempt.tool_calls().map(f64::from),
    }
}

/// A mean is `None` unless every attempt's value is known, since the unknown ones may be the dear
/// ones.
pub fn means(cases: &[Vec<&Attempt>]) -> Effort {
    let mean = |measure| {
        let of_case = |attempts: &Vec<&Attempt>| {
            let values: Option<Tally> = attempts.iter().map(|it| value(it, measure)).collect();
            values?.mean()
        };
        cases
            .iter()
            .map(of_case)
            .collect::<Option<Tally>>()?
            .mean()
            .map(tidy)
    };
    let [tokens, usd, agent_seconds, tool_calls] = MEASURES.map(mean);
    Effort {
        tokens,
        usd,
        agent_seconds,
        tool_calls,
    }
}

/// The measures of all comparisons that share the `rule` split a 5% of their own, apart from that
/// of the lifts.
pub fn changes(sample: &Sample, rule: &Rule, rounds: u32) -> Vec<EffortChange> {
    let is_known = |measure: &EffortMeasure| {
        let mut scored = sample
            .attempts()
            .filter(|graded| graded.attempt.outcome.is_scored());
        scored.all(|graded| value(graded.attempt, *measure).is_some())
    };
    MEASURES
        .into_iter()
        .filter(is_known)
        .filter_map(|measure| change(sample, measure, rule, rounds))
        .collect()
}

fn change(
    sample: &Sample,
    measure: EffortMeasure,
    rule: &Rule,
    rounds: u32,
) -> Option<EffortChange> {
    let estimate = MeanEstimate::of(&sample.tallies(|graded| scored_value(graded, measure)))?;
    let [baseline, candidate] = estimate.means();
    if baseline == 0.0 && candidate == 0.0 {
        return None;
    }
    // When a run stops depends on its outcomes, and those go with effort. The critical values of
    // early looks hold whenever it stops.
    let seen = rule.split(MEASURES.len() as u32).critical(rounds);
    // An attempt that runs away does so in all measures at once, so they need not split this
    // chance.
    let unseen = rule.critical(rounds);
    // An arm that has taken next to nothing so far may still take as much as the other.
    let ceilings = [
        (RUNAWAY * baseline).max(candidate),
        (RUNAWAY * candidate).max(baseline),
    ];
    let interval = estimate
        .interval(Allowance {
            seen,
            unseen,
            ceilings,
        })
        .map(ends);

    let change = candidate - baseline;
    Some(EffortChange {
        measure,
        control: tidy(baseline),
        variant: tidy(candidate),
        change: tidy(change),
        interval,
        relative: if baseline > 0.0 {
            Some(tidy(change / baseline))
        } else {
            None
        },
        clear: interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0),
        pairs: Some(pairs(sample, measure, seen)),
    })
}

fn scored_value(graded: &Graded, measure: EffortMeasure) -> Option<f64> {
    if graded.attempt.outcome.is_scored() {
        value(graded.attempt, measure)
    } else {
        None
    }
}

/// The sign test, with a correction for continuity. A runaway counts as one pair, so few attempts
/// can tell.
fn pairs(sample: &Sample, measure: EffortMeasure, critical: f64) -> EffortPairs {
    let mut pairs = EffortPairs::default();
    for case in &sample.cases {
        let baselines = case
            .baseline
            .iter()
            .filter_map(|graded| scored_value(graded, measure));
        let candidates = case
            .candidate
            .iter()
            .filter_map(|graded| scored_value(graded, measure));
        for (baseline, candidate) in baselines.zip(candidates) {
            if candidate < baseline {
                pairs.less += 1;
            } else if candidate > baseline {
                pairs.more += 1;
            } else {
                pairs.same += 1;
            }
        }
    }
    let excess = f64::from(pairs.less.abs_diff(pairs.more)) - 1.0;
    pairs.clear = excess > critical * f64::from(pairs.less + pairs.more).sqrt();
    pairs
}
