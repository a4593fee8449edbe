//! One attempt: its heading and tabs, and the first of them.

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_record::{Attempt, Outcome};
use maud::{Markup, html};

use super::attempts::place;
use super::{PageContext, checks, diff, not_found, pair, servers, stored, traffic, transcript};
use crate::html::frame::WebPage;
use crate::html::route::{Medium, RunView, Tab};
use crate::html::widgets::{self, QUIET, card, figure, position, table};
use crate::sections::stop_note;
use crate::text::{duration, json_name, size};
use crate::wording;

pub fn page(cx: &PageContext, attempt: &Attempt, tab: Tab) -> Result<WebPage> {
    // Traces are not redacted for publishing, so only the server knows of them.
    let traces = if cx.links.medium == Medium::Server {
        cx.run.stored.traces(attempt.id)
    } else {
        Vec::new()
    };
    let content = match tab {
        Tab::Checks => overview(cx, attempt),
        Tab::Transcript(part) => transcript::tab(cx, attempt, part),
        Tab::Diff(part) => diff::tab(cx, attempt, part),
        Tab::Traffic => traffic::tab(attempt),
        Tab::Debug(trace, _) if trace >= traces.len() => return Err(not_found("trace")),
        Tab::Debug(trace, part) => stored::debug_tab(cx, attempt, &traces, trace, part),
    };
    let body = html! {
        header.hero {
            .meta {
                (widgets::outcome(attempt.outcome))
                @if let Some(score) = wording::score_remark(attempt) { (widgets::tag(&score)) }
                span { (place(cx, attempt)) }
                .actions { (neighbours(cx, attempt)) }
            }
            h1 { (attempt.environment) span.faint { " on " } (attempt.harness) }
            @if !attempt.reason.is_empty() { p.subtitle { (attempt.reason) } }
        }
        (tabs(cx, attempt, tab, !traces.is_empty()))
        (content)
    };
    let mut page = cx.page(&format!("Attempt {}", attempt.id), body);
    page.trail
        .push(("Attempts".into(), cx.href(RunView::Attempts)));
    Ok(page)
}

fn neighbours(cx: &PageContext, attempt: &Attempt) -> Markup {
    let attempts = &cx.record().attempts;
    let at = attempts
        .iter()
        .position(|other| other.id == attempt.id)
        .unwrap_or_default();
    let steps = [
        ("←", "Previous attempt", attempts[..at].last()),
        ("→", "Next attempt", attempts.get(at + 1)),
    ];
    // A page for every pair would crowd the attempts' own pages out of a single file.
    let counterpart = if cx.links.medium == Medium::SingleFile {
        None
    } else {
        pair::counterpart(cx.record(), attempt)
    };
    html! {
        @if let Some([baseline, variant]) = counterpart {
            a.button href=(cx.href(RunView::Pair(baseline.id, variant.id))) { "Side by side" }
        }
        @for (arrow, label, other) in steps { @if let Some(other) = other {
            a.button href=(cx.href(RunView::Attempt(other.id, Tab::Checks))) aria-label=(label)
                title=(label) { (arrow) }
        } }
    }
}

fn tabs(cx: &PageContext, attempt: &Attempt, current: Tab, traced: bool) -> Markup {
    let refused = attempt
        .traffic
        .hosts
        .iter()
        .filter(|contact| !contact.allowed)
        .count();
    let mut tabs = vec![
        (Tab::Checks, "Checks", String::new()),
        (Tab::Transcript(1), "Transcript", String::new()),
        (Tab::Diff(1), "Diff", attempt.changes.len().to_string()),
        (
            Tab::Traffic,
            "Traffic",
            if refused > 0 {
                format!("{refused} refused")
            } else {
                String::new()
            },
        ),
    ];
    if traced {
        tabs.push((Tab::Debug(0, 1), "Debug", String::new()));
    }
    let is_current = |tab: &Tab| std::mem::discriminant(tab) == std::mem::discriminant(&current);
    html! {
        nav.tabs aria-label="Attempt" { @for (tab, name, count) in &tabs {
            a href=(cx.href(RunView::Attempt(attempt.id, *tab)))
                aria-current=[widgets::current_page(is_current(tab))] {
                (name) @if !count.is_empty() { (widgets::tag(count)) }
            }
        } }
    }
}

fn overview(cx: &PageContext, attempt: &Attempt) -> Markup {
    let retried = cx
        .record()
        .retried
        .iter()
        .filter(|earlier| earlier.id == attempt.id);
    html! {
        @if let Some(source) = wording::reuse_remark(attempt) {
            (widgets::notice(QUIET, &format!("The agent's work was {source}.")))
        }
        @if let Some(note) = attempt.stop.and_then(stop_note) {
            (widgets::notice(QUIET, &format!("In the last turn, {note}.")))
        }
        @if attempt.idle {
            (widgets::notice(QUIET, "The agent replied, but called no tool and changed nothing."))
        }
        @for earlier in retried {
            (widgets::notice(
                QUIET, &format!("Try {} was not scored: {}", earlier.retries + 1, earlier.reason)
            ))
        }
        (checks::list(cx, attempt))
        @if let Some(reply) = final_message(attempt) { (card("Final message", "", reply)) }
        (figures(cx, attempt))
        .halves { (timeline(attempt)) (exposure(attempt)) }
        (tools(attempt))
        (servers::cards(cx, attempt))
        @if !attempt.logs.is_empty() {
            (card("Logs", "", html! { @for log in &attempt.logs {
                (widgets::fold(
                    html! { (log.name) }, attempt.outcome == Outcome::Error,
                    stored::excerpt(cx, &log.content)
                ))
            } }))
        }
    }
}

pub fn final_message(attempt: &Attempt) -> Option<Markup> {
    attempt
        .turns
        .last()
        .filter(|turn| !turn.reply.is_empty())
        .map(|turn| html! { p.prose.padded { (turn.reply) } })
}

pub fn figures(cx: &PageContext, attempt: &Attempt) -> Markup {
    let tab = |tab| Some(cx.href(RunView::Attempt(attempt.id, tab)));
    let unknown = || "unknown".to_owned();
    html! {
        .figures {
            (figure("Cost", &widgets::cost(attempt.usage), tab(Tab::Traffic)))
            (figure("Tokens", &widgets::tokens(attempt.usage), tab(Tab::Traffic)))
            (figure(
                "Agent time", &attempt.agent_seconds().map_or_else(unknown, duration),
                tab(Tab::Transcript(1))
            ))
            (figure(
                "Tool calls", &attempt.tool_calls().map_or_else(unknown, |calls| calls.to_string()),
                tab(Tab::Transcript(1))
            ))
        }
    }
}

fn timeline(attempt: &Attempt) -> Markup {
    let total = attempt.duration_seconds();
    if total <= 0.0 {
        return html! {};
    }
    let mut starts = Vec::new();
    let mut elapsed = 0.0;
    for phase in &attempt.phases {
        starts.push(elapsed);
        elapsed += phase.seconds;
    }
    // Even the briefest phase gets a hundredth of the width, so that it can be seen.
    let rows = html! {
        .timeline { @for (phase, start) in attempt.phases.iter().zip(starts) {
            span { (phase.name.as_str()) }
            svg aria-hidden="true" {
                rect.track width="100%" height="100%" rx="3" {}
                rect.fill.series-1 x=(position((start / total).min(0.99)))
                    width=(position((phase.seconds / total).max(0.01))) height="100%" rx="2" {}
            }
            span.right { (duration(phase.seconds)) }
        } }
    };
    let waiting = match attempt.waiting_seconds {
        0.0 => String::new(),
        seconds => format!(", {} of it waiting on rate limits", duration(seconds)),
    };
    card(
        "Timeline",
        &format!("{} in all{waiting}.", duration(total)),
        rows,
    )
}

fn exposure(attempt: &Attempt) -> Markup {
    let content = html! {
        thead { tr { td {} th { "Installed" } th { "Offered" } th { "Used" } } }
        tbody { @for item in &attempt.exposure { tr {
            th.plain scope="row" { (item.name) small { (item.kind.in_words()) } }
            td { (json_name(&item.installed)) }
            td { (json_name(&item.offered)) @if item.is_name_only() { ", by name only" } }
            td { (json_name(&item.used)) }
        } } }
    };
    if attempt.exposure.is_empty() {
        html! {}
    } else {
        card("What reached the model", "", table("Exposure", content))
    }
}

fn tools(attempt: &Attempt) -> Markup {
    let Some(tools) = attempt.tools.as_ref().filter(|tools| !tools.is_empty()) else {
        return html! {};
    };
    let content = html! {
        thead {
            tr { th { "Tool" } th.right { "Calls" } th.right { "Errors" } th.right { "Results" } }
        }
        tbody { @for tool in tools { tr {
            th.plain scope="row" {
                (tool.name) @if let Some(server) = &tool.server { " " (widgets::tag(server)) }
            }
            td.right { (tool.calls) } td.right { (tool.errors) }
            td.right { (size(tool.result_bytes)) }
        } } }
    };
    html! {
        .card {
            (widgets::fold(
                html! { h3 { (plural(tools.len(), "tool")) } }, false, table("Tools", content)
            ))
        }
    }
}
