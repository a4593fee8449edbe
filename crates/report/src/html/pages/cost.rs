//! What a run's total cost is made of, and each variant's lift against what it adds to the cost.

use evalctl_record::{Attempt, Comparison, EffortMeasure, Record, Usage};
use maud::{Markup, html};

use crate::html::charts::{Point, RateChart};
use crate::html::widgets::{self, card, table};
use crate::text::{duration, points, quantity, usd};
use crate::wording::interval_range;

/// The rows add up to the record's `usage`.
pub fn breakdown(record: &Record) -> Markup {
    let is_fresh = |attempt: &&Attempt| attempt.reused_from.is_none();
    let tries = || record.attempts.iter().chain(&record.retried);
    let parts = [
        (
            "Agents, in the attempts above",
            Usage::total(record.attempts.iter().filter(is_fresh).map(|it| it.usage)),
        ),
        (
            "Agents, in tries that were redone",
            Usage::total(record.retried.iter().filter(is_fresh).map(|it| it.usage)),
        ),
        ("The judge", Usage::total(tries().map(|it| it.judge_usage))),
        (
            "The judge, on pairs",
            Usage::total(record.questions.iter().map(|it| it.usage)),
        ),
        (
            "The simulated user and mocks",
            Usage::total(tries().filter(is_fresh).map(|it| it.stand_in_usage)),
        ),
        ("Testing that providers answer", record.probe_usage),
    ];
    if record.rehearsal || record.usage.is_none_or(|usage| usage.tokens() == 0) {
        return html! {};
    }
    let row = |name: &str, usage| {
        html! { tr { th.plain scope="row" { (name) } td.right { (widgets::tokens(usage)) } td.right { (widgets::cost(usage)) } } }
    };
    let content = html! {
        thead { tr { td {} th.right { "Tokens" } th.right { "Cost" } } }
        tbody { @for (name, usage) in parts { @if usage.is_some_and(|it| it.tokens() > 0) { (row(name, usage)) } } }
        tfoot { (row("The whole run", record.usage)) }
    };
    let has_reused = record.attempts.iter().any(|it| !is_fresh(&it));
    let lead = if has_reused {
        "Reused work was paid for in its own run."
    } else {
        ""
    };
    html! { div data-at="cost" { (card("What the run cost", lead, table("What the run cost", content))) } }
}

/// A variant's point, but for its place.
pub struct Variant<'a> {
    pub comparison: &'a Comparison,
    pub series: usize,
    pub label: String,
    pub href: String,
}

/// Where no cost is known, tokens or time stand in for it. `None` if nothing can be drawn.
pub fn lift_against_cost(mut variants: Vec<Variant>, series: Vec<String>) -> Option<Markup> {
    variants.retain(|it| it.comparison.lift.is_some());
    let axes = [
        (EffortMeasure::Usd, "cost", usd as fn(f64) -> String),
        (EffortMeasure::Tokens, "tokens", quantity),
        (EffortMeasure::AgentSeconds, "agent time", duration),
    ];
    let changes = |measure| -> Option<Vec<_>> {
        let own = |it: &Variant| {
            it.comparison
                .effort
                .iter()
                .find(|it| it.measure == measure)
                .cloned()
        };
        let all: Vec<_> = variants.iter().map(own).collect::<Option<_>>()?;
        // Under a second, times differ by how commands start.
        let least = f64::from(measure == EffortMeasure::AgentSeconds);
        all.iter()
            .any(|it| it.control.max(it.variant) > least)
            .then_some(all)
    };
    let (changes, name, show) = axes
        .into_iter()
        .find_map(|(measure, name, show)| Some((changes(measure)?, name, show)))?;
    // The axis spans at least half of the baseline's own figure, so that a trifle looks like one.
    let furthest = changes
        .iter()
        .map(|it| it.change.abs().max(it.control / 2.0))
        .fold(0.0, f64::max);
    let end = round_up(furthest * AXIS_ROOM);
    let reach = crate::html::charts::forest_reach(variants.iter().map(|it| it.comparison));
    let height = |lift: f64| (lift / reach + 1.0) / 2.0;
    let signed = |change: f64| {
        format!(
            "{}{}",
            if change < 0.0 { '-' } else { '+' },
            show(change.abs())
        )
    };
    let mut chart = RateChart {
        label: format!("Lift against {name}"),
        series,
        ticks: vec![
            (0.0, signed(-end)),
            (0.5, "the baseline".into()),
            (1.0, signed(end)),
        ],
        levels: Some([points(-reach), "0".into(), points(reach)]),
        ..RateChart::default()
    };
    for (variant, change) in variants.into_iter().zip(changes) {
        let comparison = variant.comparison;
        let (lift, interval) = comparison.lift.zip(comparison.interval)?;
        chart.points.push(Point {
            x: (change.change / end + 1.0) / 2.0,
            rate: height(lift),
            whisker: Some(interval.map(height)),
            series: variant.series,
            title: format!(
                "{} against {}: {} points ({}) for {} an attempt",
                comparison.variant,
                comparison.baseline,
                points(lift),
                interval_range(interval),
                signed(change.change)
            ),
            label: variant.label,
            href: variant.href,
        });
    }
    let lead = format!(
        "Points, against the change in an attempt's mean {name}. Up and to the left is better."
    );
    Some(card(&chart.label, &lead, chart.draw()))
}

/// The axis of a chart runs this much past its furthest point.
pub const AXIS_ROOM: f64 = 1.05;

/// The next round number, for the end of an axis.
pub fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|&end| end >= value)
        .unwrap_or(10.0 * unit)
}
