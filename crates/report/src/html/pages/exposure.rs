//! How often each skill, rule and MCP server of an eval was offered to the model, and used.

use evalctl_record::{Attempt, Exposure, ExposureKind, Fact, Outcome};
use indexmap::IndexMap;
use maud::{Markup, html};

use super::PageContext;
use super::eval::EvalSection;
use crate::html::widgets::{card, table};
use crate::sections::{Sighting, shows_exposure};

/// A skill, rule or server in one environment.
#[derive(PartialEq, Eq, Hash)]
struct Item<'a> {
    environment: &'a str,
    kind: &'static str,
    name: &'a str,
}

pub fn card_of(section: &EvalSection) -> Markup {
    let mut items: IndexMap<Item, IndexMap<&str, Vec<Sighting>>> = IndexMap::new();
    for &attempt in section
        .results
        .attempts
        .iter()
        .filter(|attempt| shows_exposure(attempt))
    {
        for item in &attempt.exposure {
            let key = Item {
                environment: &attempt.environment,
                kind: item.kind.in_words(),
                name: &item.name,
            };
            let by_harness = items.entry(key).or_default();
            by_harness
                .entry(&attempt.harness)
                .or_default()
                .push(Sighting { attempt, item });
        }
    }
    if items.is_empty() {
        return html! {};
    }
    let content = html! {
        thead { tr { td {} th { "Offered" } th { "Used" } th { "Passed when used" } } }
        @for (item, by_harness) in &items { tbody {
            tr.group { th colspan="4" {
                (section.environment(item.environment)) " "
                span.faint { (item.kind) " " (item.name) }
            } }
            @for (harness, seen) in by_harness {
                tr { th.plain scope="row" { (harness) } (counts(section.cx, item.name, seen)) }
            }
        } }
    };
    card(
        "What reached the model",
        "Read from the traffic, not from the agent's word.",
        table("Exposure", content),
    )
}

fn counts(cx: &PageContext, name: &str, seen: &[Sighting]) -> Markup {
    let name_only = seen.iter().filter(|it| it.item.is_name_only()).count();
    html! {
        td {
            (share(cx, name, seen, "offered", |item| item.offered))
            @if name_only > 0 { small { (name_only) " by name only" } }
        }
        @if seen.iter().all(|sighting| sighting.item.kind == ExposureKind::Rule) {
            td.faint colspan="2" { "always on" }
        } @else {
            td { (share(cx, name, seen, "used", |item| item.used)) }
            td { (passes_when_used(cx, name, seen)) }
        }
    }
}

fn attempts_with<'a>(
    seen: &[Sighting<'a>],
    fact: fn(&Exposure) -> Fact,
    value: Fact,
) -> Vec<&'a Attempt> {
    let matching = seen.iter().filter(|sighting| fact(sighting.item) == value);
    matching.map(|sighting| sighting.attempt).collect()
}

fn share(
    cx: &PageContext,
    name: &str,
    seen: &[Sighting],
    word: &str,
    fact: fn(&Exposure) -> Fact,
) -> Markup {
    let unknown = attempts_with(seen, fact, Fact::Unknown).len();
    if unknown == seen.len() {
        return html! { span.faint { "unknown" } };
    }
    let yes = attempts_with(seen, fact, Fact::Yes);
    let text = format!("{} of {}", yes.len(), seen.len());
    // A count of none leads to the attempts that show the opposite.
    let link = if yes.is_empty() {
        cx.behind(
            attempts_with(seen, fact, Fact::No),
            &format!("{name} was not {word}"),
            &text,
        )
    } else {
        cx.behind(yes, &format!("{name} was {word}"), &text)
    };
    html! { (link) @if unknown > 0 { small { (unknown) " unknown" } } }
}

fn passes_when_used(cx: &PageContext, name: &str, seen: &[Sighting]) -> Markup {
    let mut used = attempts_with(seen, |item| item.used, Fact::Yes);
    used.retain(|attempt| attempt.outcome.is_scored());
    if used.is_empty() {
        return html! { span.faint { "–" } };
    }
    let passed = used
        .iter()
        .filter(|attempt| attempt.outcome == Outcome::Pass)
        .count();
    let text = format!("{passed} of {}", used.len());
    cx.behind(used, &format!("{name} was used"), &text)
}
