//! An attempt's transcript, with each tool call folded around its result.

use std::collections::HashMap;

use evalctl_base::text::{plural, shorten};
use evalctl_record::Attempt;
use evalctl_record::transcript::{Event, EventKind, ToolCall, ToolResult};
use maud::{Markup, html};

use super::{PageContext, stored};
use crate::html::route::{RunView, Tab};
use crate::html::slice::{PART_BYTES, Slice};
use crate::html::widgets::{self, BAD, QUIET, WARN, fold, preformatted, tag};
use crate::text::{duration, one_line, size};

pub fn tab(cx: &PageContext, attempt: &Attempt, part: u64) -> Markup {
    let Some(blob) = &attempt.transcript else {
        return none();
    };
    html! {
        .filters.searchbar data-search {
            input type="search" name="q" placeholder="Search the transcript"
                aria-label="Search the transcript";
            button.button.small type="button" data-step="-1" aria-label="Previous match" { "↑" }
            button.button.small type="button" data-step="1" aria-label="Next match" { "↓" }
            span data-count role="status" {}
            button.button.small type="button" data-onward hidden { "Search later parts" }
            button.plain.count type="button" data-unfold { "Unfold all" }
        }
        (stored::show(cx, blob, part, PART_BYTES, |slice| {
            stored::paged(
                cx, slice, |part| RunView::Attempt(attempt.id, Tab::Transcript(part)), events(slice)
            )
        }))
    }
}

pub fn none() -> Markup {
    widgets::notice(QUIET, "There is no transcript: no agent ran.")
}

/// A line that is no event is kept as it is.
pub fn parse(slice: &Slice) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for line in &slice.lines {
        let (turn, at_ms) = events.last().map_or((1, 0), |last| (last.turn, last.at_ms));
        events.push(serde_json::from_str(line).unwrap_or_else(|_| Event {
            turn,
            at_ms,
            kind: EventKind::Raw { text: line.clone() },
        }));
    }
    events
}

fn events(slice: &Slice) -> Markup {
    let events = parse(slice);
    // A result goes with its call. One whose call is in an earlier part stands by itself.
    let mut waiting = HashMap::new();
    let mut steps: Vec<(usize, Option<&ToolResult>)> = Vec::new();
    for (line, event) in events.iter().enumerate() {
        match &event.kind {
            EventKind::ToolCall(call) => {
                waiting.insert((event.turn, &call.id), steps.len());
            }
            EventKind::ToolResult(result) => {
                if let Some(call) = waiting.remove(&(event.turn, &result.id)) {
                    steps[call].1 = Some(result);
                    continue;
                }
            }
            _ => {}
        }
        steps.push((line, None));
    }
    html! {
        ol.transcript { @for (line, result) in steps {
            @let event = &events[line];
            li data-at=(line) {
                span.when { (duration(event.at_ms as f64 / 1e3)) } .step { (step(event, result)) }
            }
        } }
    }
}

pub fn step(event: &Event, result: Option<&ToolResult>) -> Markup {
    let aside = |name: &str, text: &str, body| {
        fold(
            html! { strong { (name) } span.gist { (gist(text)) } },
            false,
            body,
        )
    };
    match &event.kind {
        EventKind::Prompt { text, simulated } => {
            let who = if *simulated {
                "Simulated user"
            } else {
                "Prompt"
            };
            html! { .said.prompt { h4 { (who) " · turn " (event.turn) } p.prose { (text) } } }
        }
        EventKind::Message { text } => html! { .said { h4 { "Agent" } p.prose { (text) } } },
        EventKind::Subagent { text } => aside("Subagent", text, html! { p.prose { (text) } }),
        EventKind::Gap { text } => {
            widgets::notice(QUIET, &format!("Steps may be missing: {text}."))
        }
        EventKind::Thinking { text } => aside("Thinking", text, html! { p.prose { (text) } }),
        EventKind::ToolCall(call) => tool_call(call, result),
        EventKind::ToolResult(result) => aside(
            "Result of an earlier call",
            &result.output,
            preformatted(&result.output),
        ),
        EventKind::Error { text } => widgets::notice(WARN, text),
        EventKind::Raw { text } => aside("Output", text, preformatted(text)),
        EventKind::Cut { events } => widgets::notice(
            QUIET,
            &format!(
                "A size limit left out {}.",
                plural(*events as usize, "event")
            ),
        ),
    }
}

pub fn gist(text: &str) -> String {
    shorten(&one_line(&shorten(text, 400)), 160)
}

/// A call is known by its command, or else by its first text argument, such as a path.
pub fn subject(call: &ToolCall) -> &str {
    let first_text = || {
        call.input
            .as_object()?
            .values()
            .find_map(|value| value.as_str())
    };
    let subject = call.command.as_deref().or_else(first_text);
    subject.or(call.input.as_str()).unwrap_or_default()
}

fn tool_call(call: &ToolCall, result: Option<&ToolResult>) -> Markup {
    let summary = html! {
        strong { (call.name) }
        code.gist { (gist(subject(call))) }
        @if let Some(skill) = &call.skill { span.tag.accent { "skill " (skill) } }
        @if let Some(mcp) = &call.mcp { span.tag.accent { "MCP " (mcp.server) } }
        @if let Some(result) = result {
            @if let Some(code) = result.exit_code.filter(|&code| code != 0) {
                (widgets::badge(BAD, &format!("exit {code}")))
            }
            @else if result.is_error { (widgets::badge(BAD, "failed")) }
        } @else { (tag("no result here")) }
    };
    let body = html! {
        (arguments(call))
        @if let Some(result) = result {
            h4 { "Result · " (size(result.bytes.max(result.output.len() as u64))) }
            (preformatted(&result.output))
        }
    };
    fold(summary, false, body)
}

/// Text arguments, such as a file's content, read better as they are than as JSON.
fn arguments(call: &ToolCall) -> Markup {
    let plain = |value: &serde_json::Value| {
        preformatted(
            &value
                .as_str()
                .map_or_else(|| format!("{value:#}"), str::to_owned),
        )
    };
    html! {
        @if let Some(fields) = call.input.as_object() {
            @for (name, value) in fields { h4 { (name) } (plain(value)) }
        }
        @else if !call.input.is_null() { (plain(&call.input)) }
        @else if let Some(command) = &call.command { (preformatted(command)) }
    }
}
