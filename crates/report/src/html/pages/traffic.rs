//! What the gateway saw of an attempt: the hosts that it asked for, and its model calls.

use evalctl_base::text::plural;
use evalctl_record::{Attempt, CallEnd, HostContact, ModelCall, Usage};
use maud::{Markup, html};

use crate::html::widgets::{self, BAD, GOOD, QUIET, WARN, badge, card, table};
use crate::text::{duration, json_name, quantity};

pub fn tab(attempt: &Attempt) -> Markup {
    let traffic = &attempt.traffic;
    let search = if traffic.web_search {
        "The provider's own web search was allowed."
    } else {
        ""
    };
    html! {
        @if traffic.hosts.is_empty() && traffic.calls.is_empty() {
            (widgets::notice(QUIET, "The gateway saw no traffic from this attempt."))
        }
        @if !traffic.hosts.is_empty() { (card("Hosts", search, hosts(&traffic.hosts))) }
        @if traffic.omitted_contacts > 0 {
            (widgets::notice(
                QUIET, &format!(
                    "The list was full, and leaves out {}.",
                    plural(traffic.omitted_contacts as usize, "connection")
                )
            ))
        }
        @if !traffic.removed_tools.is_empty() {
            (widgets::notice(
                QUIET,
                &format!(
                    "The gateway took these provider-side tools out: {}.",
                    traffic.removed_tools.join(", ")
                )
            ))
        }
        @if !traffic.calls.is_empty() {
            (card("Model calls", "", calls(&traffic.calls, attempt.usage)))
        }
    }
}

fn hosts(contacts: &[HostContact]) -> Markup {
    let mut contacts: Vec<_> = contacts.iter().collect();
    contacts.sort_by_key(|contact| contact.allowed);
    let content = html! {
        thead { tr { th { "Decision" } th { "Host" } th { "Phase" } th.right { "Connections" } } }
        tbody { @for contact in contacts { tr {
            td {
                @if contact.allowed { (badge(GOOD, "allowed")) } @else { (badge(BAD, "refused")) }
            }
            td {
                code.nowrap { (contact.host) ":" (contact.port) }
                @if let Some(reason) = &contact.reason { small { (reason) } }
                @if let Some(fix) = &contact.fix { small { "To let it through: " code { (fix) } } }
            }
            td { (json_name(&contact.phase)) }
            td.right { (contact.count) }
        } } }
    };
    table("Hosts", content)
}

fn calls(calls: &[ModelCall], total: Option<Usage>) -> Markup {
    let content = html! {
        thead { tr {
            th { "At" } th { "Model" } th { "End" } th.right { "Took" } th.right { "Input" }
            th.right { "Cache read" }
            th.right { "Cache write" } th.right { "Output" } th.right { "Cost" }
        } }
        tbody { @for call in calls { tr {
            td.nowrap { (duration(call.at_ms as f64 / 1e3)) small { "turn " (call.turn) } }
            td.nowrap {
                @let model = call.served_model.as_ref().or(call.requested_model.as_ref());
                (model.unwrap_or(&call.provider))
                @if let (Some(asked), Some(served)) = (&call.requested_model, &call.served_model) {
                    @if asked != served { small { "asked for " (asked) } }
                }
            }
            td {
                @let status = call.status.map(|status| format!("{status} ")).unwrap_or_default();
                (badge(
                    if call.end == CallEnd::Complete { GOOD } else { WARN },
                    &(status + &json_name(&call.end))
                ))
                @if let Some(error) = &call.error { small { (error) } }
            }
            td.right { (duration(call.duration_ms as f64 / 1e3)) }
            (usage(call.usage))
        } } }
        tfoot { tr { th colspan="4" { "In all" } (usage(total)) } }
    };
    table("Model calls", content)
}

fn usage(usage: Option<Usage>) -> Markup {
    html! {
        @if let Some(known) = usage {
            @for count in [known.input, known.cache_read, known.cache_write, known.output] {
                td.right { (quantity(count as f64)) }
            }
            td.right { (widgets::cost(usage)) }
        } @else { td.right.faint colspan="5" { "no usage reported" } }
    }
}
