//! A run: the answer first, then each eval.

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_record::store::short_id;
use evalctl_record::{Analysis, Attempt, Reason, Record, RunState, Verdict};
use maud::{Markup, html};

use super::{PageContext, attempts, eval, grid, inputs, lift, run_name, study};
use crate::block::Block;
use crate::html::frame::WebPage;
use crate::html::route::{Medium, RunView};
use crate::html::widgets::{self, BAD, BUSY, QUIET, WARN, figure};
use crate::text::duration;
use crate::wording::{self, caveats, test_counts};

/// With more evals than this, only those that did not pass start unfolded.
const EVALS_UNFOLDED: usize = 3;

/// Further reasons for the verdict are folded away.
const REASONS_IN_VIEW: usize = 4;

pub fn page(cx: &PageContext) -> Result<WebPage> {
    let record = cx.record();
    let few = record.evals.len() <= EVALS_UNFOLDED;
    let headline = wording::run_headline(record);
    let body = html! {
        header.hero {
            .meta {
                (widgets::run_state(record)) (widgets::time(record.timestamp))
                (widgets::commit(record))
                .actions {
                    (earlier_runs(cx)?)
                    a.button href=(cx.href(RunView::Attempts)) { "All attempts" }
                }
            }
            h1 { (headline.text) }
            (only_lift(record))
            @for detail in &headline.details { (widgets::notice(WARN, detail)) }
            (notices(record))
            (disagreements(cx))
            @if record.study.is_none() { (figures(cx)) }
        }
        @if record.study.is_some() { (study::finding(cx)) (figures(cx)) }
        // A search gives each attempt an arm of its own, so its evals have nothing to show.
        @if !record.study.as_ref().is_some_and(|it| it.is_search()) {
            (lift::overall(cx))
            @if record.evals.len() > 1 { (grid::summary(cx)) }
            @for block in Block::under_run_headline(record) {
                (eval::section(cx, &block, few || block.eval.verdict != Verdict::Pass && !record.settings.suite))
            }
        }
        @for analysis in cx.run.stored.analyses().iter().rev() { (saved_analysis(cx, analysis)) }
        (inputs::section(record))
    };
    Ok(cx.live_page(&run_name(record), body))
}

/// A headline that speaks of one comparison has that comparison's line under it.
fn only_lift(record: &Record) -> Markup {
    let is_result =
        record.state == RunState::Finished && !record.rehearsal && record.study.is_none();
    match wording::leading(record)[..] {
        [only] if is_result => {
            html! { p.subtitle { (wording::comparison_note(record, only).sentence()) } }
        }
        _ => html! {},
    }
}

fn disagreements(cx: &PageContext) -> Markup {
    let record = cx.record();
    let is_disputed = |it: &&Attempt| attempts::agreement(cx, it) == attempts::DISAGREES;
    let count = record.attempts.iter().filter(is_disputed).count();
    html! {
        @if count > 0 { p.notice.warn { (widgets::sign(WARN)) span {
            "The judge disagrees with a label in "
            a href=(cx.href_with(RunView::Attempts, &[("judge", attempts::DISAGREES)])) { (plural(count, "attempt")) } "."
        } } }
    }
}

fn reason(reason: &Reason) -> Markup {
    let look = if reason.kind.verdict() == Verdict::Error {
        WARN
    } else {
        BAD
    };
    widgets::notice(look, &reason.message)
}

fn notices(record: &Record) -> Markup {
    let (shown, folded) = record
        .reasons
        .split_at(record.reasons.len().min(REASONS_IN_VIEW));
    html! {
        @if record.state == RunState::Running {
            progress max=(record.total) value=(record.attempts.len()) aria-label="Attempts done" {}
            (widgets::notice(BUSY, "The run is in progress. Verdicts hold only once it has ended."))
        } @else {
            @for it in shown { (reason(it)) }
            @if !folded.is_empty() {
                (widgets::fold(
                    html! { (plural(folded.len(), "more reason")) }, false,
                    html! { @for it in folded { (reason(it)) } }
                ))
            }
        }
        @for caveat in caveats(record) { (widgets::plain_notice(QUIET, &caveat)) }
        @for warning in &record.warnings { (widgets::notice(QUIET, warning)) }
    }
}

fn figures(cx: &PageContext) -> Markup {
    let record = cx.record();
    let all = || Some(cx.href(RunView::Attempts));
    let count = |name: &str, count: u32, outcome: &str| {
        figure(
            name,
            &count.to_string(),
            Some(cx.href_with(RunView::Attempts, &[("outcome", outcome)])),
        )
    };
    html! {
        .figures {
            (count("Passed", record.passed, "pass"))
            (count("Failed", record.failed, "fail"))
            (count("Errors", record.errors, "error"))
            @if record.skipped > 0 { (count("Skipped", record.skipped, "skipped")) }
            @if record.cancelled > 0 { (count("Cancelled", record.cancelled, "cancelled")) }
            (figure(
                "Cost", &if record.rehearsal { "none".into() } else { widgets::cost(record.usage) },
                Some(cx.href_with(RunView::Attempts, &[("at", "cost")]))
            ))
            (figure("Tokens", &widgets::tokens(record.usage), all()))
            (figure("Time", &duration(record.duration_seconds), all()))
        }
        @if let Some(tests) = &record.tests { p.faint { (test_counts(tests)) } }
    }
}

fn earlier_runs(cx: &PageContext) -> Result<Markup> {
    let Some(library) = cx.library else {
        return Ok(html! {});
    };
    let outlines = library.outlines()?;
    // Each choice is one more page in a static site.
    let most = if cx.links.medium == Medium::Server {
        100
    } else {
        5
    };
    let earlier: Vec<_> = outlines.before(cx.record()).take(most).collect();
    Ok(html! {
        @if !earlier.is_empty() {
            details.menu {
                summary.button { "Compare with…" }
                ul { @for run in earlier {
                    li { a href=(cx.href(RunView::Since(run.stored.id.clone()))) {
                        code { (short_id(&run.stored.id)) } (widgets::time(run.record.timestamp))
                        (widgets::commit(&run.record))
                    } }
                } }
            }
        }
    })
}

fn saved_analysis(cx: &PageContext, analysis: &Analysis) -> Markup {
    let dropped = match analysis.dropped.len() {
        0 => String::new(),
        count => format!(
            " {} did not hold up, and had to go.",
            plural(count, "claim")
        ),
    };
    let is_outdated = analysis.is_outdated(cx.record());
    let written = format!(
        "Written by {} on {}",
        analysis.model,
        analysis.timestamp.strftime("%b %-d, %Y, %H:%M UTC")
    );
    let lead = if is_outdated {
        format!("{written}. The results have changed since, so it may no longer hold.")
    } else {
        format!("{written}; its citations and numbers were checked against the record.{dropped}")
    };
    let claims = html! {
        ul.notes { @for claim in &analysis.claims {
            li {
                p { (widgets::with_code(&claim.text)) " " @if !claim.attempts.is_empty() {
                    a.source
                        href=(cx.href_to(claim.attempts.iter().copied(), "cited by the analysis")) {
                        (plural(claim.attempts.len(), "attempt"))
                    }
                } }
                @for (at, fact) in claim.facts.iter().enumerate() { small {
                    @if let Some(ids) = claim.attempts_by_fact.get(at).filter(|ids| !ids.is_empty()) {
                        a.faint.fact href=(cx.href_to(ids.iter().copied(), "cited by the analysis")) { (fact) }
                    } @else { (fact) }
                } }
                @if let Some(command) = &claim.command { small { "Try " code { (command) } } }
            }
        } }
    };
    if is_outdated {
        return widgets::card(
            "Outdated analysis",
            &lead,
            widgets::fold(html! { "Read it anyway" }, false, claims),
        );
    }
    widgets::card("Analysis", &lead, claims)
}
