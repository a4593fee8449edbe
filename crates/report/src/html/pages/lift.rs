//! Comparisons: the forest plot of lifts, each case's lift, and the change in effort.

use evalctl_base::text::plural;
use evalctl_record::stats::points;
use evalctl_record::{Arm, Attempt, CONTROL, Comparison, EffortChange, Measure, StopCause};
use maud::{Markup, html};

use super::eval::Scope;
use super::{Context, pair};
use crate::html::charts;
use crate::html::route::View;
use crate::html::widgets::{self, WARN, card, table};
use crate::text::{duration, quantity, usd};

const MEASURES: [(Measure, &str); 4] = [
    (Measure::Usd, "Cost"),
    (Measure::Tokens, "Tokens"),
    (Measure::AgentSeconds, "Agent time"),
    (Measure::ToolCalls, "Tool calls"),
];

pub struct Row<'a> {
    pub comparison: &'a Comparison,
    pub name: Markup,
    /// What the verdict is called here.
    pub word: String,
    /// Leads to the attempts behind the lift.
    pub href: String,
    /// Stands at the row's end.
    pub action: Markup,
}

pub fn forest(rows: &[Row]) -> Markup {
    let reach = charts::forest_reach(rows.iter().map(|row| row.comparison));
    html! {
        .forest {
            @for row in rows {
                @let comparison = row.comparison;
                .forest-row.pooled[comparison.pooled] {
                    .who { (row.name) }
                    (charts::forest_bar(comparison, reach))
                    a.lift href=(row.href) {
                        @if let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) {
                            strong { (points(lift)) } small { (points(low)) " to " (points(high)) }
                        } @else { small { "no pair scored" } }
                    }
                    .reading { (widgets::badge(comparison.verdict, &row.word)) (outlook(comparison)) }
                    .action { (row.action) }
                }
            }
            .forest-row.scale { (charts::forest_axis(reach)) }
        }
        @for row in rows { @for warning in &row.comparison.warnings {
            (widgets::notice(WARN, &format!("{} on {}: {warning}.", row.comparison.variant, harness(row.comparison))))
        } }
    }
}

fn outlook(comparison: &Comparison) -> Markup {
    html! {
        @if let Some(stopping) = comparison.stopping {
            small {
                (stopping.rounds) " of " (stopping.cap) " rounds"
                @if stopping.reason == StopCause::Unlikely { ", then a verdict was unlikely" }
            }
        }
        @if let Some(more) = comparison.more_runs { small { "about " (plural(more as usize, "more run")) } }
    }
}

fn harness(comparison: &Comparison) -> &str {
    if comparison.pooled {
        "all harnesses"
    } else {
        &comparison.harness
    }
}

/// The attempts that a comparison rests on.
fn compared<'a>(scope: &Scope<'a>, comparison: &Comparison) -> Vec<&'a Attempt> {
    let rounds = comparison
        .stopping
        .map_or(u32::MAX, |stopping| stopping.rounds);
    let counts = |attempt: &&Attempt| {
        (comparison.pooled || attempt.harness == comparison.harness)
            && [CONTROL, &comparison.variant].contains(&&*attempt.environment)
            && attempt.run <= rounds
    };
    scope.attempts.iter().copied().filter(counts).collect()
}

fn href_to(scope: &Scope, comparison: &Comparison, attempts: &[&Attempt]) -> String {
    let about = format!(
        "{} and its control on {}",
        comparison.variant,
        harness(comparison)
    );
    scope
        .cx
        .href_to(attempts.iter().map(|attempt| attempt.id), &about)
}

fn name(scope: &Scope, comparison: &Comparison) -> Markup {
    html! {
        (scope.environment(&comparison.variant))
        @if comparison.diagnostic.is_some() { " " (widgets::tag("diagnostic")) }
        small { (harness(comparison)) }
    }
}

fn side_by_side(scope: &Scope, comparison: &Comparison, attempts: &[&Attempt]) -> Markup {
    html! {
        @if let Some([control, variant]) = pair::most_telling(attempts, comparison.lift < Some(0.0)) {
            a.button.small href=(scope.cx.href(View::Pair(control.id, variant.id))) { "Side by side" }
        }
    }
}

pub fn variants(scope: &Scope) -> Markup {
    let Some(first) = scope.comparisons.first() else {
        return html! {};
    };
    let rows = scope.comparisons.iter().map(|&comparison| {
        let attempts = compared(scope, comparison);
        Row {
            comparison,
            name: name(scope, comparison),
            word: comparison.verdict.to_string(),
            href: href_to(scope, comparison, &attempts),
            action: side_by_side(scope, comparison, &attempts),
        }
    });
    let margin = points(first.margin).replace('+', "±");
    let lead = format!(
        "Points of pass rate, with 95% intervals that hold together. The band is no effect, {margin}."
    );
    let body = html! {
        (forest(&rows.collect::<Vec<_>>())) @for comparison in &scope.comparisons { (by_case(scope, comparison)) }
    };
    card("Lift over the control", &lead, body)
}

/// The variants that several evals share, each over all of them.
pub fn overall(cx: &Context) -> Markup {
    let record = cx.record();
    let rows = record.overall.iter().map(|comparison| {
        let Comparison {
            variant, pooled, ..
        } = comparison;
        let has_variant = |eval: &str| {
            record
                .eval(eval)
                .is_some_and(|it| it.environments.iter().any(|it| it.name == *variant))
        };
        let behind = record.attempts.iter().filter(|it| {
            (*pooled || it.harness == comparison.harness)
                && [CONTROL, variant].contains(&&*it.environment)
                && has_variant(&it.eval)
        });
        Row {
            comparison,
            name: html! { span.arm { (variant) } small { (harness(comparison)) } },
            word: comparison.verdict.to_string(),
            href: cx.href_to(
                behind.map(|attempt| attempt.id),
                &format!("{variant} and its controls"),
            ),
            action: html! {},
        }
    });
    let rows: Vec<_> = rows.collect();
    let lead =
        "Points of pass rate, with 95% intervals that hold together. Every case weighs the same.";
    if rows.is_empty() {
        html! {}
    } else {
        card("Lift over all evals", lead, forest(&rows))
    }
}

/// Only for a variant's widest comparison, with the worst case first.
fn by_case(scope: &Scope, comparison: &Comparison) -> Markup {
    if comparison.cases.is_empty() || !(comparison.pooled || scope.eval.harnesses.len() == 1) {
        return html! {};
    }
    let mut cases: Vec<_> = comparison.cases.iter().collect();
    cases.sort_by(|a, b| {
        a.lift
            .unwrap_or(f64::MAX)
            .total_cmp(&b.lift.unwrap_or(f64::MAX))
    });
    let attempts = compared(scope, comparison);
    let content = html! {
        thead {
            tr {
                th { "Case" } th { (scope.environment(CONTROL)) } th { (scope.environment(&comparison.variant)) }
                th { "Lift" } td {}
            }
        }
        tbody { @for case in cases {
            @let own: Vec<_> = attempts.iter().copied().filter(|attempt| attempt.case == case.case).collect();
            @let passes = |arm: Arm, environment: &str| {
                let behind = own.iter().copied().filter(|attempt| attempt.environment == environment);
                scope.cx.behind(
                    behind, &format!("{environment}, case {}", case.case), &format!("{} of {}", arm.passed, arm.scored)
                )
            };
            tr {
                th.plain scope="row" { (case.case) }
                td { (passes(case.control_arm, CONTROL)) }
                td { (passes(case.variant_arm, &comparison.variant)) }
                td {
                    (scope.cx.behind(
                        own.iter().copied(), &format!("case {}", case.case), &case.lift.map_or("unknown".into(), points)
                    ))
                }
                td.right { (side_by_side(scope, comparison, &own)) }
            }
        } }
    };
    widgets::fold(
        html! { (comparison.variant) ", case by case" },
        false,
        table("Lift by case", content),
    )
}

pub fn effort(scope: &Scope) -> Markup {
    let rows = scope
        .comparisons
        .iter()
        .filter(|comparison| comparison.diagnostic.is_none())
        .map(|&comparison| {
            (
                comparison,
                name(scope, comparison),
                href_to(scope, comparison, &compared(scope, comparison)),
            )
        });
    effort_table(
        rows.collect(),
        "The variant against the control, for one attempt, with 95% intervals.",
    )
}

/// Each row is a comparison, its name, and the link to its attempts.
pub fn effort_table(mut rows: Vec<(&Comparison, Markup, String)>, lead: &str) -> Markup {
    rows.retain(|(comparison, ..)| !comparison.effort.is_empty());
    let known = |measure: Measure| {
        rows.iter()
            .any(|(it, ..)| it.effort.iter().any(|change| change.measure == measure))
    };
    let measures: Vec<_> = MEASURES
        .into_iter()
        .filter(|(measure, _)| known(*measure))
        .collect();
    let content = html! {
        thead { tr { td {} @for (_, name) in &measures { th { (name) } } } }
        tbody { @for (comparison, name, href) in &rows {
            tr {
                th.plain scope="row" { (name) }
                @for (measure, _) in &measures {
                    td.nowrap { @match comparison.effort.iter().find(|change| change.measure == *measure) {
                        Some(change) => (effort_change(change, href)),
                        None => span.faint { "unknown" },
                    } }
                }
            }
        } }
    };
    if rows.is_empty() {
        html! {}
    } else {
        card("Change in effort", lead, table("Change in effort", content))
    }
}

fn effort_change(change: &EffortChange, href: &str) -> Markup {
    let show: fn(f64) -> String = match change.measure {
        Measure::Usd => usd,
        Measure::AgentSeconds => duration,
        Measure::Tokens | Measure::ToolCalls => quantity,
    };
    let signed = |value: f64| match change.relative {
        Some(_) => format!("{}%", points(value / change.control)),
        None => format!(
            "{}{}",
            if value < 0.0 { '-' } else { '+' },
            show(value.abs())
        ),
    };
    html! {
        a.number.strong[change.clear] href=(href) { (signed(change.change)) }
        @if change.clear { " " span.tag.accent { @if change.change < 0.0 { "clearly less" } @else { "clearly more" } } }
        small {
            @if let Some([low, high]) = change.interval {
                (signed(low)) " to " (signed(high))
            } @else {
                "too few for an interval"
            }
        }
        small { (show(change.control)) " → " (show(change.variant)) }
    }
}
