//! A run's attempts in one list, which every number on the run's page leads into.

use evalctl_base::text::shorten;
use evalctl_record::{Attempt, Draw, Label, Outcome};
use maud::{Markup, html};

use super::{PageContext, distinct};
use crate::html::frame::WebPage;
use crate::html::route::{RunView, Tab};
use crate::html::widgets;
use crate::text::{duration, one_line};
use crate::wording;

pub const DISAGREES: &str = "disagrees with a label";

pub fn page(cx: &PageContext) -> WebPage {
    let attempts = &cx.record().attempts;
    let values = |value: fn(&Attempt) -> &str| distinct(attempts.iter().map(value));
    let outcomes = [
        Outcome::Pass,
        Outcome::Fail,
        Outcome::Error,
        Outcome::Skipped,
        Outcome::Cancelled,
    ];
    let choices = [
        ("outcome", outcomes.map(Outcome::as_str).into()),
        ("eval", values(|attempt| &attempt.eval)),
        ("harness", values(|attempt| &attempt.harness)),
        ("environment", values(|attempt| &attempt.environment)),
        ("case", values(|attempt| &attempt.case)),
        (
            "judge",
            distinct(attempts.iter().map(|it| agreement(cx, it))),
        ),
    ];
    let body = html! {
        .heading { h1 { "Attempts" } }
        @if attempts.is_empty() {
            (widgets::empty(
                "No attempt has finished",
                "Each appears here when it ends. \
                 `evalctl run --resume latest` finishes a run that was cut short."
            ))
        } @else {
            section.card.listing {
                (widgets::filters("attempt", &choices))
                (widgets::table("Attempts", html! {
                    thead { tr {
                        th { "Outcome" } th { "Attempt" } th { "Environment" } th.right { "Cost" }
                        th.right { "Tokens" }
                        th.right { "Time" }
                    } }
                    tbody { @for attempt in attempts { (row(cx, attempt)) } }
                }))
                (widgets::filter_footer())
            }
            (super::cost::breakdown(cx.record()))
        }
    };
    cx.live_page("Attempts", body)
}

/// The eval, the case where there are several, and the run.
pub fn place(cx: &PageContext, attempt: &Attempt) -> String {
    let several = cx
        .record()
        .eval(&attempt.eval)
        .is_none_or(|eval| eval.cases.len() > 1);
    let case = if several {
        format!(" · {}", attempt.case)
    } else {
        String::new()
    };
    format!("{}{case} · run {}", attempt.eval, attempt.run)
}

/// What a person's labels say of the judge, at this attempt.
pub fn agreement(cx: &PageContext, attempt: &Attempt) -> &'static str {
    let labels = &cx.record().labels;
    match attempt
        .checks
        .iter()
        .filter_map(|it| Label::agrees(labels, attempt, it))
        .min()
    {
        Some(false) => DISAGREES,
        Some(true) => "agrees with a label",
        None => "not labelled",
    }
}

/// In a study's search: the numbers of the sections or edits that the attempt had.
fn parts(cx: &PageContext, attempt: &Attempt) -> Option<String> {
    let draws = cx.record().study.as_ref()?.draws.iter().enumerate();
    let mut own = draws.filter(|(at, _)| Draw::environment(*at) == attempt.environment);
    Some(Vec::from_iter(own.next()?.1.kept.iter().map(|at| (at + 1).to_string())).join("\n"))
}

fn row(cx: &PageContext, attempt: &Attempt) -> Markup {
    let parts = parts(cx, attempt);
    html! {
        tr data-id=(attempt.id) data-at=(attempt.id) data-judge=(agreement(cx, attempt)) data-has=[&parts]
            data-outcome=(attempt.outcome.as_str()) data-eval=(attempt.eval)
            data-harness=(attempt.harness)
            data-environment=(attempt.environment) data-case=(attempt.case) {
            td.state { (widgets::outcome(attempt.outcome)) }
            td.lead {
                a.strong href=(cx.href(RunView::Attempt(attempt.id, Tab::Checks))) {
                    span.faint { (attempt.id) } " " (place(cx, attempt))
                }
                @if let Some(score) = wording::score_remark(attempt) { " " (widgets::tag(&score)) }
                @if let Some(source) = wording::reuse_remark(attempt) { small { (source) } }
                @if attempt.outcome != Outcome::Pass {
                    small { (shorten(&one_line(&attempt.reason), 140)) }
                }
            }
            td {
                (attempt.environment) small { (attempt.harness) }
                @if let Some(parts) = &parts { small { "had: " @if parts.is_empty() { "none" } (parts.replace('\n', ", ")) } }
            }
            td.right data-label="Cost" {
                (widgets::cost(attempt.usage))
                @if attempt.judge_usage.is_some() { small { "judge " (widgets::cost(attempt.judge_usage)) } }
            }
            td.right data-label="Tokens" { (widgets::tokens(attempt.usage)) }
            td.right data-label="Time" { (duration(attempt.duration_seconds())) }
        }
    }
}
