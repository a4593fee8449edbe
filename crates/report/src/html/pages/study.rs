//! What `ablate` and `improve` found: the file with each section's effect, or its diff with the
//! evidence for each edit.

use evalctl_base::text::plural;
use evalctl_record::{Ablation, Comparison, Improvement, Study, StudyResult};
use maud::{Markup, html};

use super::{PageContext, diff, eval};
use crate::html::charts;
use crate::html::route::{Route, RunView};
use crate::html::widgets::{self, GOOD, QUIET, card, table};
use crate::sections::Section;
use crate::text::{points, quantity};
use crate::wording::{StudyWords, interval_range};

pub fn finding(cx: &PageContext) -> Markup {
    let record = cx.record();
    let (Some(study), Some(words)) = (&record.study, StudyWords::of(record)) else {
        return html! {};
    };
    let notes = Section {
        title: "Notes",
        notes: words.notes,
    };
    let searches = searches(cx, study);
    html! {
        @match study.finding.as_ref().map(|it| &it.result) {
            Some(StudyResult::Ablation(ablation)) => (annotated_file(cx, study, ablation, &searches)),
            Some(StudyResult::Improvement(improvement)) => (edits(cx, study, improvement, &searches)),
            None => {}
        }
        @if !notes.notes.is_empty() { (eval::notes(cx, &notes)) }
        h2.rule { @if study.is_search() { "This step of the search" } @else { "The closing comparison, on fresh attempts" } }
    }
}

/// The ids of the search's runs that these pages have.
fn searches<'a>(cx: &'a PageContext, study: &'a Study) -> Vec<&'a String> {
    let is_there = |id: &&String| cx.library.is_some_and(|library| library.find(id).is_ok());
    let own = study.is_search().then_some(&cx.record().run_id);
    study
        .earlier_runs
        .iter()
        .filter(is_there)
        .chain(own)
        .collect()
}

/// Leads to the attempts that had the section or the edit at `position`.
fn behind(cx: &PageContext, searches: &[&String], position: usize, title: &str) -> Markup {
    let number = (position + 1).to_string();
    let about = format!("had {number}: {title}");
    let href = |id: &String| {
        cx.links.to(
            Route::Run(id.clone(), RunView::Attempts),
            &[("has", &number), ("about", &about)],
        )
    };
    html! {
        small { @if searches.len() > 1 { "in step " } @for (id, step) in searches.iter().zip(1..) {
            a href=(href(id)) { @if searches.len() == 1 { "its attempts" } @else { (step) } } " "
        } }
    }
}

fn annotated_file(
    cx: &PageContext,
    study: &Study,
    ablation: &Ablation,
    searches: &[&String],
) -> Markup {
    let margin = cx.record().evals.first().map_or(0.0, |eval| eval.margin);
    let bars = Vec::from_iter(ablation.sections.iter().map(|section| Comparison {
        lift: Some(section.effect),
        interval: Some(section.interval),
        verdict: section.verdict,
        margin,
        ..Comparison::default()
    }));
    let reach = charts::forest_reach(bars.iter());
    let is_trimmed = |at| {
        ablation
            .trimmed
            .as_ref()
            .is_some_and(|it| !it.kept.contains(&at))
    };
    let body = html! {
        @for (at, (section, bar)) in ablation.sections.iter().zip(&bars).enumerate() {
            .part {
                div {
                    @if !section.text.contains(section.title.trim_end_matches('…')) { h4 { (section.title) } }
                    (widgets::preformatted(section.text.trim_end()))
                }
                div {
                    p { strong { (points(section.effect)) } " " (widgets::badge(section.verdict, &section.verdict.to_string())) }
                    .bar { (charts::forest_bar(bar, reach)) }
                    small { (interval_range(section.interval)) " · " (quantity(section.tokens as f64)) " tokens" }
                    @if is_trimmed(at) { (widgets::tag("trimmed away")) }
                    (behind(cx, searches, at, &section.title))
                }
            }
        }
    };
    card(
        &study.path,
        "Each part, with the points that it adds.",
        body,
    )
}

fn edits(
    cx: &PageContext,
    study: &Study,
    improvement: &Improvement,
    searches: &[&String],
) -> Markup {
    let mut edits = Vec::from_iter(improvement.edits.iter().enumerate());
    edits.sort_by_key(|(_, tried)| !tried.kept);
    let content = html! {
        thead { tr { td {} th { "Edit" } th { "In the search" } } }
        tbody { @for (at, tried) in &edits { tr {
            td { @if tried.kept { (widgets::badge(GOOD, "kept")) } @else { (widgets::badge(QUIET, "dropped")) } }
            td.wide.prose {
                @if !tried.edit.find.is_empty() { del { (tried.edit.find) } " " }
                ins { (tried.edit.replace) }
                small { (tried.edit.why) }
            }
            td {
                strong { (points(tried.effect)) }
                small { (plural(tried.with as usize, "attempt")) " with, " (tried.without) " without" }
                (behind(cx, searches, *at, "this edit"))
            }
        } } }
    };
    html! {
        @if let Some(after) = &improvement.after { (diff::between(&study.path, &improvement.before, after)) }
        @if !edits.is_empty() { (card("The evidence for each edit", "", table("Edits", content))) }
    }
}
