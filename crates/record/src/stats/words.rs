//! Statistics in words, the same wherever they are shown.

use evalctl_base::text::plural;

use crate::{Comparison, ComparisonVerdict, EffortChange, Measure, StopCause};

/// A rate as "80%". Only all is 100%, and only none is 0%.
pub fn percent(rate: f64) -> String {
    match rate * 100.0 {
        share if share > 0.0 && share < 0.5 => "<1%".to_owned(),
        share if (99.5..100.0).contains(&share) => ">99%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

/// A lift as signed points: "+80". An end of an interval just past zero keeps the digits that show it.
pub fn points(lift: f64) -> String {
    match lift * 100.0 {
        0.0 => "0".to_owned(),
        points if points.abs() < 0.095 => {
            format!("{:+.2}", points.abs().max(0.01).copysign(points))
        }
        points if points.abs() < 0.95 => format!("{points:+.1}"),
        points => format!("{points:+.0}"),
    }
}

/// "helped: +80 points (95% interval +7 to +99)", with how it stopped and what more runs would do.
pub fn describe(comparison: &Comparison) -> String {
    let verdict = comparison.verdict;
    let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) else {
        return format!("{verdict}: no case was scored on both sides");
    };
    let mut text = format!(
        "{verdict}: {} points (95% interval {} to {})",
        points(lift),
        points(low),
        points(high)
    );
    if let Some(stopping) = comparison.stopping {
        let rounds = format!(
            "{} of {}",
            stopping.rounds,
            plural(stopping.cap as usize, "round")
        );
        text += &match stopping.reason {
            StopCause::Unlikely => {
                format!("; stopped after {rounds}, as the rest were unlikely to tell more")
            }
            _ => format!("; after {rounds}"),
        };
    }
    if let Some(more) = comparison
        .more_runs
        .filter(|_| verdict == ComparisonVerdict::CantTell)
    {
        text += &format!("; about {} would tell", plural(more as usize, "more run"));
    }
    text
}

/// "cost -50% ($0.0400 to $0.0200; interval -61% to -39%)".
pub fn describe_effort(change: &EffortChange) -> String {
    let amount = |value: f64| match change.measure {
        Measure::Tokens => format!("{value:.0}"),
        Measure::Usd => format!("${value:.4}"),
        Measure::AgentSeconds => format!("{value:.1} s"),
        Measure::ToolCalls => format!("{value:.1}"),
    };
    let difference = |value: f64| match change.relative {
        Some(_) => format!("{}%", points(value / change.control)),
        None => format!(
            "{}{}",
            if value < 0.0 { '-' } else { '+' },
            amount(value.abs())
        ),
    };
    let interval = match change.interval {
        Some([low, high]) => format!("interval {} to {}", difference(low), difference(high)),
        None => "too few attempts for an interval".to_owned(),
    };
    let means = format!("{} to {}", amount(change.control), amount(change.variant));
    format!(
        "{} {} ({means}; {interval})",
        change.measure,
        difference(change.change)
    )
}
