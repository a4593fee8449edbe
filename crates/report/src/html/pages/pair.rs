//! Two attempts side by side, and the choice of which two.

use std::collections::HashMap;

use evalctl_record::stats::{compared_outcome, labelled_checks};
use evalctl_record::{Attempt, CONTROL, Outcome};
use indexmap::IndexSet;
use maud::{Markup, html};

use super::attempts::place;
use super::{Context, attempt, checks, diff, eval, transcript};
use crate::html::frame::Page;
use crate::html::route::{Tab, View};
use crate::html::widgets::{self, card, table};

/// From one comparison's attempts, a control and a variant at the same case that show the lift best: a failing control
/// beside a passing variant, or the reverse where the variant is `worse`.
pub fn most_telling<'a>(attempts: &[&'a Attempt], worse: bool) -> Option<[&'a Attempt; 2]> {
    // The first attempt of each kind: by harness and case, by whether it is the control's, and by whether it passed.
    let mut first: HashMap<_, &Attempt> = HashMap::new();
    for &attempt in attempts
        .iter()
        .filter(|attempt| compared_outcome(attempt).is_scored())
    {
        let passed = compared_outcome(attempt) == Outcome::Pass;
        first
            .entry((
                &attempt.harness,
                &attempt.case,
                attempt.environment == CONTROL,
                passed,
            ))
            .or_insert(attempt);
    }
    let pair = |(control_passed, variant_passed)| {
        attempts.iter().find_map(|it| {
            let side = |control, passed| {
                first
                    .get(&(&it.harness, &it.case, control, passed))
                    .copied()
            };
            Some([side(true, control_passed)?, side(false, variant_passed)?])
        })
    };
    [
        (worse, !worse),
        (!worse, worse),
        (false, false),
        (true, true),
    ]
    .into_iter()
    .find_map(pair)
}

/// The attempt and its opposite number from the same round, the control first.
pub fn counterpart<'a>(attempts: &'a [Attempt], own: &'a Attempt) -> Option<[&'a Attempt; 2]> {
    let place = |it: &'a Attempt| (it.run, &it.eval, &it.harness, &it.case);
    let is_control = own.environment == CONTROL;
    let opposite = |it: &&'a Attempt| {
        place(it) == place(own)
            && (it.environment == CONTROL) != is_control
            && it.outcome.is_scored()
    };
    if !own.outcome.is_scored() {
        return None;
    }
    let other = attempts.iter().find(opposite)?;
    Some(if is_control {
        [own, other]
    } else {
        [other, own]
    })
}

pub fn page(cx: &Context, pair: [&Attempt; 2]) -> Page {
    let both = |title: &str, draw: &dyn Fn(&Attempt) -> Markup| {
        html! {
            h2.rule { (title) }
            .sides {
                @for attempt in pair {
                    div { h4.phone-only { (attempt.environment) " · attempt " (attempt.id) } (draw(attempt)) }
                }
            }
        }
    };
    let reply = |attempt: &Attempt| {
        html! {
            .card { (attempt::final_message(attempt).unwrap_or(html! { p.padded.faint { "None." } })) }
        }
    };
    let body = html! {
        .heading { h1 { "Side by side" } }
        .sides { @for attempt in pair { (heading(cx, attempt)) } }
        (check_table(pair))
        (judged(cx, pair))
        (both("Final message", &reply))
        (both("Changes", &|attempt| diff::excerpt(cx, attempt)))
        (both("Transcript", &|attempt| transcript::excerpt(cx, attempt)))
    };
    cx.page(&format!("Attempts {} and {}", pair[0].id, pair[1].id), body)
}

fn heading(cx: &Context, attempt: &Attempt) -> Markup {
    html! {
        section.side {
            .meta {
                h2 { (attempt.environment) } (widgets::outcome(attempt.outcome))
                .actions {
                    a.button.small href=(cx.href(View::Attempt(attempt.id, Tab::Checks))) {
                        "Open attempt " (attempt.id)
                    }
                }
            }
            p.faint { (attempt.harness) " · " (place(cx, attempt)) }
            (attempt::figures(cx, attempt))
        }
    }
}

fn check_table(pair: [&Attempt; 2]) -> Markup {
    let names: IndexSet<_> = pair
        .into_iter()
        .flat_map(labelled_checks)
        .map(|(name, _)| name)
        .collect();
    let content = html! {
        thead { tr { th { "Check" } @for attempt in pair { th { (attempt.environment) } } } }
        tbody { @for name in &names {
            @let checks = pair.map(
                |attempt| labelled_checks(attempt).find(|(label, _)| label == name).map(|(_, check)| check)
            );
            @let differ = checks[0].map(|check| check.outcome) != checks[1].map(|check| check.outcome);
            tr {
                th.plain scope="row" { (name) @if differ { " " span.tag.accent { "differs" } } }
                @for check in checks { td.wide { @if let Some(check) = check {
                    (widgets::outcome(check.outcome)) @if check.outcome != Outcome::Pass { small { (check.message) } }
                } } }
            }
        } }
    };
    html! { .card { (table("Checks", content)) } }
}

/// What the judge said of this very pair.
fn judged(cx: &Context, pair: [&Attempt; 2]) -> Markup {
    let ids = pair.map(|attempt| attempt.id);
    html! {
        @for question in &cx.record().questions {
            @for judged in question.pairs.iter().filter(|it| ids.contains(&it.first) && ids.contains(&it.second)) {
                @let lead = format!(
                    "Asked in both orders: {}.", eval::winner(judged.winner, [judged.first, judged.second])
                );
                (card(&question.question, &lead, html! { .folded {
                    @for vote in &judged.votes { (checks::vote(cx, vote)) }
                    @for input in &judged.inputs {
                        (widgets::fold(html! { "The judge's input" }, false, super::stored::excerpt(cx, input)))
                    }
                } }))
            }
        }
    }
}
