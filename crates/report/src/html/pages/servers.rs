//! What an attempt's MCP servers and mocked hosts saw.

use evalctl_record::{Attempt, CallKind, ServerCall, ServerUse};
use maud::{Markup, html};

use super::PageContext;
use crate::html::widgets::{self, QUIET, card, fold, preformatted};
use crate::sections::server::overview;
use crate::{definitions, wording};

/// A page stays quick to load. `evalctl show --full` has the rest.
const MOST_CALLS: usize = 200;
const LONGEST_TEXT: usize = 8 << 10;

pub fn cards(cx: &PageContext, attempt: &Attempt) -> Markup {
    html! { @for server in &attempt.servers {
        (card(&format!("MCP server {}", server.name), &overview(server).unwrap_or_default(), body(cx, server)))
    } @for mock in &attempt.mocks {
        (card(&format!("Mocked host {}", mock.host), &evalctl_base::text::plural(mock.requests as usize, "request"), html! {
            @match cx.run.stored.calls(&mock.calls) {
                Err(error) => (widgets::plain_notice(QUIET, &format!("{error:#}"))),
                Ok(calls) => { @for call in calls.iter().take(MOST_CALLS) { (one_call(call)) } }
            }
        }))
    } }
}

fn body(cx: &PageContext, server: &ServerUse) -> Markup {
    let run = &cx.run.stored;
    let stored = run
        .calls(&server.calls)
        .and_then(|calls| Ok((calls, definitions::load(run, server)?)));
    html! {
        @for exit in &server.exits { (widgets::plain_notice(QUIET, &format!("It {exit}"))) }
        @if let Some(gap) = &server.gap { (widgets::plain_notice(QUIET, gap)) }
        @match stored {
            Err(error) => (widgets::plain_notice(QUIET, &format!("{error:#}"))),
            Ok((calls, listed)) => {
                @for call in calls.iter().take(MOST_CALLS) { (one_call(call)) }
                @if calls.len() > MOST_CALLS {
                    (widgets::notice(QUIET, &format!("`evalctl show --full` has all {} calls.", calls.len())))
                }
                (fold(html! { "Definitions" }, false, preformatted(&definitions::as_text(&listed))))
            }
        }
    }
}

fn one_call(call: &ServerCall) -> Markup {
    let text = |text: &str| preformatted(&evalctl_base::text::cut_middle(text, LONGEST_TEXT));
    let summary = html! {
        (wording::call_title(call)) " " span.faint { (wording::call_facts(call)) }
        @if call.cut_by_agent { " " (widgets::tag("cut by the agent")) }
    };
    let content = html! {
        @if call.kind != CallKind::Resource { (text(&format!("{:#}", call.arguments))) }
        @for remark in wording::call_remarks(call) { (widgets::plain_notice(QUIET, &remark)) }
        (text(call.error.as_ref().unwrap_or(&call.result)))
    };
    fold(summary, call.error.is_some(), content)
}
