//! An attempt's checks, with their output and what the judge saw and said.

use evalctl_base::text::plural;
use evalctl_record::{Attempt, CheckResult, Judgement, Label, Outcome, Vote};
use maud::{Markup, html};

use super::{PageContext, stored};
use crate::html::route::{RunView, Tab};
use crate::html::widgets::{self, QUIET, WARN, fold, tag};
use crate::wording::{check_remarks, test_counts};

pub fn list(cx: &PageContext, attempt: &Attempt) -> Markup {
    if attempt.checks.is_empty() {
        return widgets::notice(QUIET, "No check ran.");
    }
    html! {
        section.card.checks aria-label="Checks" {
            @for check in &attempt.checks { (one(cx, attempt, check)) }
        }
    }
}

fn one(cx: &PageContext, attempt: &Attempt, check: &CheckResult) -> Markup {
    let wrong = matches!(check.outcome, Outcome::Fail | Outcome::Error);
    let disagrees = Label::agrees(&cx.record().labels, attempt, check) == Some(false);
    let changed = |path: &str| attempt.changes.iter().any(|change| change.path == path);
    let diff = RunView::Attempt(attempt.id, Tab::Diff(1));
    let summary = html! {
        (widgets::outcome(check.outcome))
        strong { (check.name) }
        @if !check.name.starts_with(check.kind.as_str()) { (tag(check.kind.as_str())) }
        @if attempt.checks.iter().any(|other| other.turn != check.turn) {
            (tag(&format!("turn {}", check.turn)))
        }
        @for remark in check_remarks(check) { (tag(&remark)) }
        @if disagrees { (widgets::badge(WARN, "the label disagrees")) }
    };
    let body = html! {
        @if let Some(judgement) = check.judge.as_ref().filter(|it| !check.name.contains(&it.question)) {
            p.prose { strong { (judgement.question) } }
        }
        p.prose {
            @if check.message.is_empty() {
                span.faint { "It left no message." }
            } @else {
                (check.message)
            }
        }
        @if let Some(tests) = &check.tests { p.faint { (test_counts(tests)) } }
        @if !check.failed_tests.is_empty() { ul.findings { @for test in &check.failed_tests {
            li {
                code { (test.name) }
                @if let Some(message) = &test.message { small.prose { (message) } }
            }
        } } }
        @if !check.findings.is_empty() { ul.findings { @for finding in &check.findings {
            li {
                @if changed(finding) {
                    a href=(cx.href_with(diff.clone(), &[("at", finding)])) { code { (finding) } }
                } @else {
                    (finding)
                }
            }
        } } }
        @if !check.rewards.is_empty() {
            dl.facts { @for (name, reward) in &check.rewards { dt { (name) } dd { (reward) } } }
        }
        @if !check.output.is_empty() { (widgets::preformatted(&check.output)) }
        @if let Some(remark) = crate::wording::label_remark(&cx.run.record, attempt, check) {
            (widgets::plain_notice(QUIET, &remark))
        }
        @if let Some(judgement) = &check.judge { (judge(cx, judgement)) }
        @if wrong && !attempt.changes.is_empty() {
            p {
                a.button.small href=(cx.href(diff.clone())) {
                    "See the diff of " (plural(attempt.changes.len(), "file"))
                }
            }
        }
    };
    fold(summary, wrong || disagrees, body)
}

fn judge(cx: &PageContext, judgement: &Judgement) -> Markup {
    html! {
        p.faint {
            "Judged by " (judgement.model) ", which needs " (judgement.threshold) " to pass. Cost: "
            (widgets::cost(judgement.usage)) "."
        }
        @for cut in &judgement.cuts { (widgets::plain_notice(WARN, &format!("Not shown to the judge: {cut}."))) }
        @for one in &judgement.votes { (vote(cx, one)) }
        @for image in &judgement.images {
            (fold(html! { (image.path) }, true, stored::image(cx, &image.content, &image.path)))
        }
        @if let Some(input) = &judgement.input {
            (fold(html! { "The judge's input: the task, the reply and the deliverable" }, false, stored::excerpt(cx, input)))
        }
    }
}

pub fn vote(cx: &PageContext, vote: &Vote) -> Markup {
    html! {
        @if let Some(error) = &vote.error { (widgets::notice(WARN, error)) }
        @if !vote.reasons.is_empty() {
            blockquote.prose {
                @if let Some(score) = vote.score {
                    strong { (crate::text::score(score)) } " "
                }
                (vote.reasons)
            }
        }
        @if !vote.quote.is_empty() { p.faint { "It quotes: " q { (vote.quote) } } }
        @if let Some(reply) = &vote.reply {
            (fold(html! { "The judge's reply" }, false, stored::excerpt(cx, reply)))
        }
    }
}
