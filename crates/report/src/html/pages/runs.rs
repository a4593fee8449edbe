//! The list of runs, and each eval's pass rate over time.

use evalctl_base::text::{plural, some_of};
use evalctl_record::stats::percent;
use evalctl_record::store::short_id;
use evalctl_record::trend::{Digest, Lineage};
use evalctl_record::{Record, RunState};
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};

use super::{distinct, since};
use crate::html::charts::{Point, RateChart};
use crate::html::frame::WebPage;
use crate::html::library::{LoadedRun, Outlines};
use crate::html::route::{Links, Route, RunView};
use crate::html::widgets::{self, WARN};
use crate::text::duration;
use crate::wording::run_headline;

/// How many runs a chart goes back.
const CHARTED_RUNS: usize = 30;

/// With fewer runs, a point's target is no wider than with this many.
const COLUMNS_AT_LEAST: usize = 12;

/// Further evals' charts are folded away, so that the runs stay in view.
const CHARTS_IN_VIEW: usize = 3;

pub fn runs(outlines: &Outlines, links: &Links) -> WebPage {
    let body = html! {
        @for warning in &outlines.unreadable { (widgets::notice(WARN, warning)) }
        @if outlines.runs.is_empty() {
            (widgets::empty(
                "No runs yet",
                "Run `evalctl run` here, and its results appear. \
                 In a new project, start with `evalctl init`."
            ))
        } @else {
            .heading { h1 { "Runs" } }
            (trends(outlines, links))
            (list(outlines, links))
        }
    };
    WebPage {
        title: "Runs".into(),
        trail: Vec::new(),
        name: "Runs".into(),
        body,
        stamp: None,
    }
}

fn status(record: &Record) -> &'static str {
    if record.state == RunState::Running {
        "running"
    } else {
        record.verdict.as_str()
    }
}

fn kind(run: &LoadedRun) -> &'static str {
    match run {
        _ if run.record.rehearsal => "rehearsal",
        _ if run.stored.is_recorded() => "recorded",
        _ => "local",
    }
}

fn evals(record: &Record) -> Vec<&str> {
    record.evals.iter().map(|eval| eval.name.as_str()).collect()
}

fn harnesses(record: &Record) -> Vec<&str> {
    record
        .harnesses
        .iter()
        .map(|harness| harness.id.as_str())
        .collect()
}

fn branch(record: &Record) -> Option<&str> {
    record.git.as_ref()?.branch.as_deref()
}

fn list(outlines: &Outlines, links: &Links) -> Markup {
    let records = || outlines.runs.iter().map(|run| &run.record);
    let choices = [
        (
            "verdict",
            distinct(
                ["PASS", "FAIL", "ERROR"]
                    .into_iter()
                    .chain(records().map(status)),
            ),
        ),
        ("eval", distinct(records().flat_map(evals))),
        ("harness", distinct(records().flat_map(harnesses))),
        ("branch", distinct(records().filter_map(branch))),
        ("kind", distinct(outlines.runs.iter().map(|run| kind(run)))),
    ];
    html! {
        section.card.listing {
            (widgets::filters("run", &choices))
            (widgets::table("Runs", html! {
                thead { tr {
                    th { "Verdict" } th { "Run" } th { "Commit" } th { "Passed" }
                    th.right { "Cost" }
                    th.right { "Time" }
                    th { "Drift" }
                } }
                tbody { @for run in &outlines.runs { (row(outlines, run, links)) } }
            }))
            (widgets::filter_footer())
        }
    }
}

fn row(outlines: &Outlines, run: &LoadedRun, links: &Links) -> Markup {
    let record = &run.record;
    let to = |view| links.to(Route::Run(record.run_id.clone(), view), &[]);
    let scored = record.passed + record.failed;
    html! {
        tr data-verdict=(status(record)) data-eval=(evals(record).join("\n"))
            data-harness=(harnesses(record).join("\n"))
            data-branch=[branch(record)] data-kind=(kind(run))
            data-words={ (evals(record).join(" ")) " " (record.timestamp.strftime("%Y-%m-%d")) } {
            td.state { .stack { (widgets::run_state(record)) } }
            td.lead {
                a.strong href=(to(RunView::Summary)) { (run_headline(record).text) }
                @if let Some(note) = &record.note { small { (note) } }
                small {
                    (widgets::time(record.timestamp)) " · " code { (short_id(&record.run_id)) }
                    " · "
                    (some_of(&evals(record), 2))
                }
            }
            td { (widgets::commit(record)) }
            td.passes {
                a.number href=(to(RunView::Attempts)) { (record.passed) " of " (scored) }
                @if scored > 0 {
                    (widgets::meter(f64::from(record.passed) / f64::from(scored), "series-1"))
                }
                @if record.errors > 0 { small { (plural(record.errors as usize, "error")) } }
            }
            td.right data-label="Cost" {
                @if record.rehearsal { "none" } @else { (widgets::cost(record.usage)) }
            }
            td.right data-label="Time" { (duration(record.duration_seconds)) }
            td.drift data-label="Drift" {
                @if let Some(earlier) = outlines.before(record).next() {
                    @let drift = since::drift(&earlier.record, record);
                    a.faint[drift.is_empty()] href=(to(RunView::Since(earlier.stored.id.clone()))) {
                        @if drift.is_empty() { "none" } @else { (some_of(&drift, 2)) }
                    }
                } @else { span.faint { "no earlier run" } }
            }
        }
    }
}

fn trends(outlines: &Outlines, links: &Links) -> Markup {
    let results = outlines.runs.iter().map(|run| &run.record);
    let results =
        Vec::from_iter(results.filter(|it| it.is_result() && it.state != RunState::Running));
    let digests = Vec::from_iter(results.iter().rev().map(|record| Digest::of(record)));
    let lineage = Lineage::of(digests.iter());
    let renamed = results.into_iter().map(|record| {
        let mut record = record.clone().without_attempts();
        lineage.rename(&mut record);
        record
    });
    let renamed = Vec::from_iter(renamed);
    let mut by_eval: IndexMap<&str, Vec<&Record>> = IndexMap::new();
    for record in &renamed {
        for eval in distinct(
            record
                .cells
                .iter()
                .filter(|cell| cell.pass_rate.is_some())
                .map(|cell| cell.eval.as_str()),
        ) {
            by_eval.entry(eval).or_default().push(record);
        }
    }
    let mut charts: Vec<_> = by_eval
        .into_iter()
        .map(|(eval, records)| trend(eval, records, links))
        .collect();
    let rest = charts.split_off(charts.len().min(CHARTS_IN_VIEW));
    html! {
        @if !charts.is_empty() { .trends { @for chart in &charts { (chart) } } }
        @if !rest.is_empty() {
            (widgets::fold(
                html! { (plural(rest.len(), "more eval")) }, false,
                html! { .trends { @for chart in &rest { (chart) } } }
            ))
        }
    }
}

fn trend(eval: &str, mut records: Vec<&Record>, links: &Links) -> Markup {
    records.truncate(CHARTED_RUNS);
    let own_environments = records
        .iter()
        .filter_map(|record| record.eval(eval))
        .flat_map(|eval| &eval.environments);
    let series: IndexSet<_> = own_environments
        .filter(|it| it.diagnostic.is_none())
        .map(|it| it.name.clone())
        .collect();
    // The runs came newest first, and time goes from left to right.
    records.reverse();
    let place = |at: usize| {
        if records.len() == 1 {
            0.5
        } else {
            at as f64 / (records.len() - 1) as f64
        }
    };
    let mut chart = RateChart {
        label: format!("Pass rate of {eval} over time"),
        column: Some(1.0 / (records.len().max(COLUMNS_AT_LEAST) - 1) as f64),
        ..RateChart::default()
    };
    for (index, environment) in series.iter().enumerate() {
        let first = chart.points.len();
        for (at, record) in records.iter().enumerate() {
            let cells = record
                .cells
                .iter()
                .filter(|cell| cell.eval == eval && cell.environment == *environment);
            let passed: u32 = cells.clone().map(|cell| cell.passed).sum();
            let scored: u32 = cells.map(|cell| cell.passed + cell.failed).sum();
            if scored == 0 {
                continue;
            }
            let rate = f64::from(passed) / f64::from(scored);
            let run = short_id(&record.run_id);
            let title = format!(
                "{environment} in run {run}: {passed} of {scored} passed ({})",
                percent(rate)
            );
            let href = links.to(
                Route::Run(record.run_id.clone(), RunView::Summary),
                &[("at", eval)],
            );
            chart.points.push(Point {
                x: place(at),
                rate,
                whisker: None,
                series: index,
                label: String::new(),
                title,
                href,
            });
        }
        for to in first + 1..chart.points.len() {
            chart.lines.push((to - 1, to));
        }
    }
    let ends: IndexSet<_> = [0, records.len() - 1].into();
    chart.ticks = ends
        .into_iter()
        .map(|at| {
            (
                place(at),
                records[at].timestamp.strftime("%b %-d").to_string(),
            )
        })
        .collect();
    chart.series = series.into_iter().collect();
    widgets::card(
        eval,
        &format!("Pass rate over {}", plural(records.len(), "run")),
        chart.draw(),
    )
}
