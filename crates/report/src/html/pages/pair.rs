//! Two attempts side by side, and the choice of which two.

use evalctl_record::stats::{compared_outcome, labelled_checks};
use evalctl_record::{ArmPair, Attempt, CheckResult, Outcome, Record};
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};

use super::attempts::place;
use super::{PageContext, attempt, checks, diff, parting, question};
use crate::html::frame::WebPage;
use crate::html::route::{RunView, Tab};
use crate::html::widgets::{self, card, table};
use crate::wording::score_remark;

/// A baseline's attempt and a variant's at the same case, chosen to show the lift best: the two
/// that lie furthest apart in its direction. `is_worse` says that the lift is negative.
pub fn most_telling<'a>(
    attempts: &[&'a Attempt],
    pairs: &[ArmPair],
    is_worse: bool,
) -> Option<[&'a Attempt; 2]> {
    let mut by_case: IndexMap<&str, Vec<&Attempt>> = IndexMap::new();
    for &attempt in attempts {
        if compared_outcome(attempt).is_scored() {
            by_case.entry(&attempt.case).or_default().push(attempt);
        }
    }
    // With this sign, the variant that shows the lift best always has the highest standing.
    let sign = if is_worse { -1.0 } else { 1.0 };
    let standing = |attempt: &Attempt| sign * merit(attempt);

    let mut best = None;
    let mut widest_gap = f64::NEG_INFINITY;
    for pair in pairs {
        for at_case in by_case.values() {
            let baselines = at_case.iter().copied().filter(|it| pair.baseline.holds(it));
            let variants = at_case
                .iter()
                .copied()
                .filter(|it| pair.candidate.holds(it));
            // Of equal attempts, `min_by` gives the first.
            let lowest = baselines.min_by(|a, b| standing(a).total_cmp(&standing(b)));
            let highest = variants.min_by(|a, b| standing(b).total_cmp(&standing(a)));
            if let (Some(baseline), Some(variant)) = (lowest, highest)
                && standing(variant) - standing(baseline) > widest_gap
            {
                widest_gap = standing(variant) - standing(baseline);
                best = Some([baseline, variant]);
            }
        }
    }
    best
}

/// Any pass ranks above any failure, and the score orders the rest.
fn merit(attempt: &Attempt) -> f64 {
    let passed = compared_outcome(attempt) == Outcome::Pass;
    f64::from(passed) + attempt.score.unwrap_or_default()
}

/// The attempt and the one that it is compared with in the same round, the baseline first.
pub fn counterpart<'a>(record: &'a Record, own: &'a Attempt) -> Option<[&'a Attempt; 2]> {
    if !own.outcome.is_scored() {
        return None;
    }
    let contrasts = record.eval(&own.eval)?.contrasts();
    let pairs: Vec<_> = contrasts
        .iter()
        .flat_map(|contrast| &contrast.pairs)
        .collect();
    let same_round = record.attempts.iter().filter(|other| {
        other.run == own.run
            && other.eval == own.eval
            && other.case == own.case
            && other.outcome.is_scored()
    });
    for other in same_round {
        for [baseline, variant] in [[other, own], [own, other]] {
            if pairs
                .iter()
                .any(|pair| pair.baseline.holds(baseline) && pair.candidate.holds(variant))
            {
                return Some([baseline, variant]);
            }
        }
    }
    None
}

pub fn page(cx: &PageContext, pair: [&Attempt; 2]) -> WebPage {
    let both = |title: &str, draw: &dyn Fn(&Attempt) -> Markup| {
        html! {
            h2.rule { (title) }
            .sides {
                @for attempt in pair {
                    div {
                        h4.phone-only { (attempt.environment) " · attempt " (attempt.id) }
                        (draw(attempt))
                    }
                }
            }
        }
    };
    let reply = |attempt: &Attempt| {
        html! {
            .card {
                (attempt::final_message(cx, attempt).unwrap_or(html! { p.padded.faint { "None." } }))
            }
        }
    };
    let parting = parting::of(cx, pair);
    let body = html! {
        header.hero { h1 { "Side by side" } (parting.summary) }
        .sides { @for attempt in pair { (heading(cx, attempt)) } }
        (check_table(pair))
        (judged(cx, pair))
        h2.rule { "Steps" }
        (parting.steps)
        (both("Final message", &reply))
        (both("Changes", &|attempt| diff::excerpt(cx, attempt)))
    };
    cx.page(&format!("Attempts {} and {}", pair[0].id, pair[1].id), body)
}

fn heading(cx: &PageContext, attempt: &Attempt) -> Markup {
    html! {
        section.side {
            .meta {
                h2 { (attempt.environment) } (widgets::outcome(attempt.outcome))
                @if let Some(score) = score_remark(attempt) { (widgets::tag(&score)) }
                .actions {
                    a.button.small href=(cx.href(RunView::Attempt(attempt.id, Tab::Checks))) {
                        "Open attempt " (attempt.id)
                    }
                }
            }
            p.faint { (attempt.harness) " · " (place(cx, attempt)) }
            (attempt::figures(cx, attempt))
            (attempt::exposure(attempt))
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
            @let checks = pair.map(|attempt| check_named(attempt, name));
            @let outcomes = checks.map(|check| check.map(|check| check.outcome));
            @let differ = outcomes[0] != outcomes[1];
            tr {
                th.plain scope="row" { (name) @if differ { " " span.tag.accent { "differs" } } }
                @for check in checks { td.wide { @if let Some(check) = check {
                    (widgets::outcome(check.outcome))
                    @if check.outcome != Outcome::Pass { small { (check.message) } }
                } } }
            }
        } }
    };
    html! { .card { (table("Checks", content)) } }
}

fn check_named<'a>(attempt: &'a Attempt, name: &str) -> Option<&'a CheckResult> {
    let (_, check) = labelled_checks(attempt).find(|(label, _)| label == name)?;
    Some(check)
}

/// What the judge said of this very pair.
fn judged(cx: &PageContext, pair: [&Attempt; 2]) -> Markup {
    let ids = pair.map(|attempt| attempt.id);
    let is_this_pair = |first, second| ids.contains(&first) && ids.contains(&second);
    html! {
        @for question in &cx.record().questions {
            @for judged in question.pairs.iter().filter(|it| is_this_pair(it.first, it.second)) {
                @let lead = format!(
                    "Asked in both orders: {}.",
                    question::winner(judged.winner, [judged.first, judged.second])
                );
                (card(&question.question, &lead, html! { .folded {
                    @for vote in &judged.votes { (checks::vote(cx, vote)) }
                    @for input in &judged.inputs {
                        (widgets::fold(
                            html! { "The judge's input" }, false, super::stored::excerpt(cx, input)
                        ))
                    }
                } }))
            }
        }
    }
}
