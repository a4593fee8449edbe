//! Tokens, cost, time and tool calls: their means, and how they differ between arms.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::comparison::tidy;
use super::lift::ALPHA;
use super::sample::Sample;
use crate::{Attempt, Effort, EffortChange, Measure};

const MEASURES: [Measure; 4] = [
    Measure::Tokens,
    Measure::Usd,
    Measure::AgentSeconds,
    Measure::ToolCalls,
];

/// Fewer attempts than this in an arm often agree by chance, so that no spread among them proves nothing.
const FEWEST_WITHOUT_SPREAD: usize = 4;

/// One case's values in the control and in the variant.
type Values = [Vec<f64>; 2];

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The variance of the mean, from at least two values.
fn uncertainty(values: &[f64]) -> Option<f64> {
    let (centre, count) = (mean(values)?, values.len() as f64);
    (count > 1.0).then(|| {
        values
            .iter()
            .map(|value| (value - centre).powi(2))
            .sum::<f64>()
            / (count - 1.0)
            / count
    })
}

/// `None` unless every attempt's value is known: the unknown ones may be the dear ones.
fn values<'a>(attempts: impl Iterator<Item = &'a Attempt>, measure: Measure) -> Option<Vec<f64>> {
    let value = |attempt: &Attempt| match measure {
        Measure::Tokens => attempt.usage.map(|usage| usage.tokens() as f64),
        Measure::Usd => attempt.usage.and_then(|usage| usage.usd),
        Measure::AgentSeconds => attempt.agent_seconds(),
        Measure::ToolCalls => attempt.tool_calls().map(f64::from),
    };
    attempts.map(value).collect()
}

pub fn means(scored: &[&Attempt]) -> Effort {
    let [tokens, usd, agent_seconds, tool_calls] =
        MEASURES.map(|measure| mean(&values(scored.iter().copied(), measure)?).map(tidy));
    Effort {
        tokens,
        usd,
        agent_seconds,
        tool_calls,
    }
}

/// The intervals of all measures in all `family` comparisons hold together, apart from those of the lifts.
pub fn changes(sample: &Sample, family: u32) -> Vec<EffortChange> {
    let alpha = ALPHA / f64::from(family) / MEASURES.len() as f64;
    MEASURES
        .into_iter()
        .filter_map(|measure| change(measure, &by_case(sample, measure)?, alpha))
        .collect()
}

fn by_case(sample: &Sample, measure: Measure) -> Option<Vec<Values>> {
    let scored = |arm: &[&Attempt]| {
        values(
            arm.iter().copied().filter(|it| it.outcome.is_scored()),
            measure,
        )
    };
    let cases = sample
        .strata
        .values()
        .map(|[control, variant]| Some([scored(control)?, scored(variant)?]));
    let mut cases: Vec<Values> = cases.collect::<Option<_>>()?;
    cases.retain(|case| case.iter().all(|arm| !arm.is_empty()));
    Some(cases)
}

fn change(measure: Measure, cases: &[Values], alpha: f64) -> Option<EffortChange> {
    let arm = |side: usize| {
        mean(
            &cases
                .iter()
                .filter_map(|case| mean(&case[side]))
                .collect::<Vec<_>>(),
        )
    };
    let (control, variant) = (arm(0)?, arm(1)?);
    if control == 0.0 && variant == 0.0 {
        return None;
    }
    let change = variant - control;
    let interval = reach(cases, alpha, control.max(variant))
        .map(|reach| [change - reach, change + reach].map(tidy));
    Some(EffortChange {
        measure,
        control: tidy(control),
        variant: tidy(variant),
        change: tidy(change),
        interval,
        relative: (control > 0.0).then(|| tidy(change / control)),
        clear: interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0),
    })
}

/// Half the width of the t interval. `scale` tells a spread from rounding noise.
fn reach(cases: &[Values], alpha: f64, scale: f64) -> Option<f64> {
    let (variance, freedom) = within_cases(cases).or_else(|| across_cases(cases))?;
    if variance.sqrt() <= scale * 1e-12 {
        let attempts = |side: usize| cases.iter().map(|case| case[side].len()).sum::<usize>();
        return (attempts(0).min(attempts(1)) >= FEWEST_WITHOUT_SPREAD).then_some(0.0);
    }
    Some(
        StudentsT::new(0.0, 1.0, freedom)
            .ok()?
            .inverse_cdf(1.0 - alpha / 2.0)
            * variance.sqrt(),
    )
}

/// Welch and Satterthwaite's variance and degrees of freedom, when every case was repeated in both arms.
fn within_cases(cases: &[Values]) -> Option<(f64, f64)> {
    let (mut variance, mut doubt) = (0.0, 0.0);
    for arm in cases.iter().flatten() {
        let part = uncertainty(arm)? / (cases.len() as f64).powi(2);
        variance += part;
        doubt += part * part / (arm.len() - 1) as f64;
    }
    Some((variance, variance * variance / doubt))
}

/// The paired t, over each case's difference.
fn across_cases(cases: &[Values]) -> Option<(f64, f64)> {
    let differences: Vec<_> = cases
        .iter()
        .filter_map(|[control, variant]| Some(mean(variant)? - mean(control)?))
        .collect();
    Some((uncertainty(&differences)?, (differences.len() - 1) as f64))
}
