//! A question that the judge answered pair by pair.

use evalctl_base::text::plural;
use evalctl_record::{Attempt, QuestionResult, Standing, Winner};
use maud::{Markup, html};

use super::PageContext;
use crate::html::route::RunView;
use crate::html::widgets::{card, fold, table};

/// Further pairs are left to `evalctl query`.
const PAIRS_LISTED: usize = 50;

pub fn card_of(cx: &PageContext, question: &QuestionResult) -> Markup {
    let standings = html! {
        thead { tr { td {} th { "Won" } th { "Lost" } th { "Tied" } th { "No valid answer" } } }
        tbody { @for standing in &question.by_environment {
            (standing_row(cx, question, standing, |attempt| &attempt.environment))
        } }
        tbody { @for standing in &question.by_harness {
            (standing_row(cx, question, standing, |attempt| &attempt.harness))
        } }
    };
    let listed = &question.pairs[..question.pairs.len().min(PAIRS_LISTED)];
    let pairs = html! { ul.notes { @for pair in listed { li {
        a href=(cx.href(RunView::Pair(pair.first, pair.second))) {
            "Attempts " (pair.first) " and " (pair.second)
        } ": "
        (winner(pair.winner, [pair.first, pair.second]))
    } } } };
    let summary = html! { (listed.len()) " of " (plural(question.pairs.len(), "pair")) };
    let body = html! { (table("Wins", standings)) (fold(summary, false, pairs)) };
    card(
        &question.question,
        "Judged pair by pair, blind and in both orders.",
        body,
    )
}

/// `side_of` gives an attempt's environment or its harness, whichever the standing is of.
fn standing_row(
    cx: &PageContext,
    question: &QuestionResult,
    standing: &Standing,
    side_of: fn(&Attempt) -> &str,
) -> Markup {
    let mut behind = Vec::new();
    for pair in &question.pairs {
        let (Ok(first), Ok(second)) = (cx.attempt(pair.first), cx.attempt(pair.second)) else {
            continue;
        };
        let sides = [side_of(first), side_of(second)];
        if sides[0] != sides[1] && sides.contains(&standing.name.as_str()) {
            behind.extend([first.id, second.id]);
        }
    }
    let href = cx.href_to(behind, &format!("pairs with {}", standing.name));
    html! { tr {
        th.plain scope="row" { (standing.name) }
        @for count in [standing.wins, standing.losses, standing.ties, standing.errors] {
            td { a.number href=(href) { (count) } }
        }
    } }
}

pub fn winner(winner: Winner, [first, second]: [u32; 2]) -> String {
    match winner {
        Winner::First => format!("attempt {first} did better"),
        Winner::Second => format!("attempt {second} did better"),
        Winner::Tie => "a tie".into(),
        Winner::Error => "no valid answer".into(),
    }
}
