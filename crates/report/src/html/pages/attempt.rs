//! One attempt: its heading and tabs, and the first of them.

use anyhow::Result;
use evalctl_base::text::{plural, some_of};
use evalctl_record::{Attempt, Exposure, ExposureKind, Fact, Outcome};
use maud::{Markup, html};

use super::attempts::place;
use super::{PageContext, checks, diff, not_found, pair, servers, stored, traffic, transcript};
use crate::html::frame::WebPage;
use crate::html::route::{Medium, RunView, Tab};
use crate::html::slice::{PART_BYTES, Slice};
use crate::html::widgets::{self, BAD, GOOD, QUIET, card, figure, position, table};
use crate::sections::stop_note;
use crate::text::{duration, size};
use crate::wording;

const EXPOSURES_IN_VIEW: usize = 6;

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
            (exposure(attempt))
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
        ("←", "Previous attempt", -1, attempts[..at].last()),
        ("→", "Next attempt", 1, attempts.get(at + 1)),
    ];
    let counterpart = pair::counterpart(cx.record(), attempt);
    html! {
        @if let Some([baseline, variant]) = counterpart {
            a.button href=(cx.href(RunView::Pair(baseline.id, variant.id))) { "Side by side" }
        }
        @for (arrow, label, step, other) in steps { @if let Some(other) = other {
            a.button href=(cx.href(RunView::Attempt(other.id, Tab::Checks))) aria-label=(label)
                title=(label) data-from=(attempt.id) data-by=(step) { (arrow) }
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
        @if let Some(reply) = final_message(cx, attempt) { (card("Final message", "", reply)) }
        (figures(cx, attempt))
        (timeline(attempt))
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

pub fn final_message(cx: &PageContext, attempt: &Attempt) -> Option<Markup> {
    let reply = &attempt
        .turns
        .last()
        .filter(|turn| !turn.reply.is_empty())?
        .reply;
    let last_part = |blob| Slice::read(cx.run.stored.open(blob).ok()?, u64::MAX, PART_BYTES).ok();
    let whole = attempt
        .transcript
        .as_ref()
        .filter(|_| reply.ends_with('…'))
        .and_then(last_part);
    Some(html! {
        p.prose.padded {
            (reply)
            @if let Some(slice) = whole {
                // A message that spills into the last part starts in the one before.
                @let part = slice.part.saturating_sub(u64::from(slice.lines.is_empty())).max(1);
                @let view = RunView::Attempt(attempt.id, Tab::Transcript(part));
                " " a href=(cx.href_with(view, &[("at", "end")])) { "Read all of it" }
            }
        }
    })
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

/// Whether each skill, rule and server reached the model, and was used.
pub fn exposure(attempt: &Attempt) -> Markup {
    let state = |item: &Exposure| match (item.offered, item.used) {
        (Fact::No, _) => (BAD, "never offered"),
        (Fact::Yes, _) if item.kind == ExposureKind::Rule => (GOOD, "in view"),
        (_, Fact::Yes) => (GOOD, "offered and used"),
        (Fact::Yes, Fact::No) => (QUIET, "offered, not used"),
        (Fact::Yes, Fact::Unknown) => (QUIET, "offered; use unknown"),
        (Fact::Unknown, _) => (QUIET, "installed; offer unknown"),
    };
    let list = html! {
        ul.exposure aria-label="What reached the model" { @for item in &attempt.exposure {
            @let (look, words) = state(item);
            li {
                (item.kind.in_words()) " " strong { (item.name) } " " (widgets::badge(look, words))
                @if item.is_name_only() { " " (widgets::tag("by name only")) }
            }
        } }
    };
    match attempt.exposure.len() {
        0 => html! {},
        1..=EXPOSURES_IN_VIEW => list,
        count => {
            let used = attempt.exposure.iter().filter(|it| it.used == Fact::Yes);
            let used = some_of(&Vec::from_iter(used.map(|it| &it.name)), EXPOSURES_IN_VIEW);
            let used = if used.is_empty() { "none" } else { &used };
            widgets::fold(
                html! { (count) " skills, rules and servers; used: " (used) },
                false,
                list,
            )
        }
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
