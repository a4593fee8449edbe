//! Two runs compared: regressions and fixes, and all that differed between them.

use anyhow::Result;
use evalctl_base::text::{plural, some_of};
use evalctl_record::store::short_id;
use evalctl_record::{
    ArmTally, Comparison, ComparisonVerdict, Difference, Record, differences, stats,
};
use maud::{Markup, html};

use super::effort::{self, EffortRow};
use super::lift::{self, Row};
use super::{PageContext, distinct, not_found, run_name};
use crate::RunComparison;
use crate::html::frame::WebPage;
use crate::html::route::{Route, RunView};
use crate::html::widgets::{self, QUIET, WARN, card, table};
use crate::wording::run_headline;

/// The kinds of input that differ between two runs, beside the commit.
pub fn drift(before: &Record, after: &Record) -> Vec<String> {
    let differences = differences(before, after);
    let kinds = differences
        .iter()
        .filter_map(|difference| difference.what.rsplit(" / ").next());
    distinct(kinds.filter(|&kind| kind != "commit"))
        .into_iter()
        .map(str::to_owned)
        .collect()
}

pub fn page(cx: &PageContext, earlier: &str) -> Result<WebPage> {
    let library = cx.library.ok_or_else(|| not_found("run"))?;
    let earlier = library.open(&library.find(earlier)?)?;
    let before = &earlier.record;
    let after = cx.record();
    let RunComparison {
        comparisons,
        differences,
        not_compared,
        warnings,
        ..
    } = RunComparison::between(before, after, stats::DEFAULT_MARGIN);
    let href = |record: &Record, it: &Comparison| {
        let mut filters = vec![("eval", &*it.eval), ("environment", &it.variant)];
        // An eval's only harness is set against another run's, whatever their names.
        if record
            .eval(&it.eval)
            .is_some_and(|eval| eval.harnesses.len() > 1)
        {
            filters.push(("harness", &it.harness));
        }
        cx.links.to(
            Route::Run(record.run_id.clone(), RunView::Attempts),
            &filters,
        )
    };
    let name = |it: &Comparison| html! { span.arm { (it.variant) } small { (it.harness) } };
    let row = |comparison| {
        let passes = |record, arm: ArmTally| {
            html! {
                a.number href=(href(record, comparison)) { (arm.passed) "/" (arm.scored) }
            }
        };
        let action = html! {
            (passes(before, comparison.control_arm)) " → " (passes(after, comparison.variant_arm))
        };
        Row {
            comparison,
            name: name(comparison),
            word: word(comparison).into(),
            href: href(after, comparison),
            remarks: comparison.warnings.clone(),
            action,
        }
    };
    let effort_row = |comparison| EffortRow {
        comparison,
        name: name(comparison),
        href: href(after, comparison),
    };
    let body = html! {
        header.hero {
            h1 { (headline(&comparisons)) }
            @if before.rehearsal || after.rehearsal {
                (widgets::notice(
                    WARN, "A rehearsal is no result, so this comparison means nothing."
                ))
            }
            @for warning in &warnings { (widgets::notice(WARN, warning)) }
            @if !not_compared.is_empty() {
                (widgets::notice(QUIET, &format!("Not compared: {}.", some_of(&not_compared, 6))))
            }
        }
        .sides { (side(cx, "Before", before)) (side(cx, "After", after)) }
        (what_differed(&differences))
        @for eval in distinct(comparisons.iter().map(|comparison| comparison.eval.as_str())) {
            @let own = || comparisons.iter().filter(|comparison| comparison.eval == eval);
            h2.rule { (eval) }
            (card(
                "Change in pass rate", "Points, with 95% intervals that hold together.",
                lift::forest(&own().map(&row).collect::<Vec<_>>())
            ))
            (effort::card_of(
                own().map(effort_row).collect(),
                "After against before, for one attempt, with 95% intervals."
            ))
        }
    };
    Ok(cx.page(&format!("Since {}", short_id(&before.run_id)), body))
}

fn word(comparison: &Comparison) -> &'static str {
    match comparison.verdict {
        _ if comparison.withheld.is_some() => crate::wording::WITHHELD,
        ComparisonVerdict::Helped => "fixed",
        ComparisonVerdict::Hurt => "regressed",
        ComparisonVerdict::NoEffect => "no change",
        ComparisonVerdict::CantTell => "can't tell yet",
    }
}

fn headline(comparisons: &[Comparison]) -> String {
    let count = |verdict| {
        comparisons
            .iter()
            .filter(|comparison| comparison.verdict == verdict)
            .count()
    };
    let cells = plural(comparisons.len(), "cell");
    match (
        count(ComparisonVerdict::Hurt),
        count(ComparisonVerdict::Helped),
    ) {
        _ if let Some(cause) = comparisons.iter().find_map(|it| it.withheld.as_ref()) => {
            format!("No verdict: {cause}.")
        }
        _ if comparisons.iter().all(|it| it.lift.is_none()) => {
            "No case was scored in both runs.".into()
        }
        (0, 0) => format!("No clear regression or fix in {cells}."),
        (0, helped) => format!("{helped} of {cells} improved, and none clearly regressed."),
        (hurt, 0) => format!("{hurt} of {cells} regressed."),
        (hurt, helped) => format!("{hurt} of {cells} regressed, and {helped} improved."),
    }
}

fn side(cx: &PageContext, name: &str, record: &Record) -> Markup {
    html! {
        section.card.padded {
            .meta {
                h2 { (name) } (widgets::run_state(record)) (widgets::time(record.timestamp))
                (widgets::commit(record))
            }
            p {
                a href=(cx.links.to(Route::Run(record.run_id.clone(), RunView::Summary), &[])) {
                    (run_name(record))
                }
                ": " (run_headline(record).text)
            }
        }
    }
}

fn what_differed(differences: &[Difference]) -> Markup {
    if differences.is_empty() {
        return widgets::notice(QUIET, "The two runs had the same inputs.");
    }
    let content = html! {
        thead { tr { th { "Input" } th { "Before" } th { "After" } } }
        tbody { @for difference in differences { tr {
            th.plain scope="row" { (difference.what) }
            @for value in [&difference.before, &difference.after] {
                td.nowrap {
                    @if let Some(value) = value { code { (value) } } @else { span.faint { "none" } }
                }
            }
        } } }
    };
    card(
        "What differed",
        "Any of these may be the cause of a change.",
        table("What differed", content),
    )
}
