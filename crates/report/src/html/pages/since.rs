//! Two runs compared: regressions and fixes, and all that differed between them.

use anyhow::Result;
use evalctl_base::text::some_of;
use evalctl_record::store::short_id;
use evalctl_record::{
    ArmTally, CaseLift, Comparison, ComparisonVerdict, Difference, Record, differences, stats,
};
use maud::{Markup, html};

use super::effort::{self, EffortRow};
use super::lift::{self, Row};
use super::{PageContext, distinct, not_found, run_name, text_changes};
use crate::RunComparison;
use crate::html::frame::WebPage;
use crate::html::route::{Route, RunView};
use crate::html::widgets::{self, QUIET, WARN, card, table};
use crate::text::points;
use crate::wording::run_headline;

const MOST_CASES: usize = 200;

/// The kinds of input that differ between two runs, beside the commit.
pub fn drift(before: &Record, after: &Record) -> Vec<String> {
    let differences = differences(before, after);
    // What only one of the runs chose to run, or needed a judge for, has not changed.
    let is_choice = |it: &Difference| {
        let is_whole = !it.what.contains(" / ") || it.what.starts_with("settings / judge");
        is_whole && (it.before.is_none() || it.after.is_none())
    };
    let kinds = differences
        .iter()
        .filter(|difference| !is_choice(difference))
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
    let compared = RunComparison::between(before, after, stats::DEFAULT_MARGIN);
    let headline = compared.headline().text;
    let RunComparison {
        comparisons,
        differences,
        not_compared,
        warnings,
        ..
    } = compared;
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
                a.number href=(href(record, comparison)) { (self::passes(arm)) }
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
            h1 { (headline) "." }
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
        (moved_cases(cx, [before, after], &comparisons))
        (text_changes::between(&earlier, cx.run))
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
        ComparisonVerdict::Hurt if comparison.likely_chance => "likely chance",
        ComparisonVerdict::Helped => "fixed",
        ComparisonVerdict::Hurt => "regressed",
        ComparisonVerdict::NoEffect => "no change",
        ComparisonVerdict::CantTell => "can't tell yet",
    }
}

/// The cases whose pass rate moved, the worst first. Changes that cancel out show only here.
fn moved_cases(cx: &PageContext, runs: [&Record; 2], comparisons: &[Comparison]) -> Markup {
    let cases = comparisons
        .iter()
        .flat_map(|it| it.cases.iter().map(move |case| (it, case)));
    let mut moved = Vec::from_iter(cases.filter(|(_, case)| case.lift != Some(0.0)));
    moved.sort_by(|(_, one), (_, other)| {
        one.lift
            .unwrap_or(0.0)
            .total_cmp(&other.lift.unwrap_or(0.0))
    });
    if moved.is_empty() {
        return html! {};
    }
    let count = |side: usize, cell: &Comparison, case: &CaseLift| {
        let arm = [case.control_arm, case.variant_arm][side];
        let mut filters = vec![
            ("eval", &*cell.eval),
            ("environment", &cell.variant),
            ("case", &case.case),
        ];
        if runs[side].harnesses.len() > 1 {
            filters.push(("harness", &cell.harness));
        }
        let href = cx.links.to(
            Route::Run(runs[side].run_id.clone(), RunView::Attempts),
            &filters,
        );
        html! { a.number href=(href) { (passes(arm)) } (widgets::errors(arm.errors as usize)) }
    };
    let content = html! {
        thead { tr { th { "Case" } th { "Arm" } th { "Before" } th { "After" } th { "Change" } } }
        tbody { @for (cell, case) in moved.iter().take(MOST_CASES) { tr {
            th.plain scope="row" { (case.case) small { (cell.eval) } }
            td { (cell.variant) small { (cell.harness) } }
            td { (count(0, cell, case)) }
            td { (count(1, cell, case)) }
            td { @match case.lift {
                Some(lift) if lift < 0.0 => (widgets::badge(ComparisonVerdict::Hurt, &format!("worse, {}", points(lift)))),
                Some(lift) => (widgets::badge(ComparisonVerdict::Helped, &format!("better, {}", points(lift)))),
                None => span.faint { "not compared" },
            } }
        } } }
    };
    let lead = format!(
        "{} of them. A few attempts at one case can differ by chance, so read the counts.",
        if moved.len() > MOST_CASES {
            format!("The worst {MOST_CASES}")
        } else {
            "All".to_owned()
        }
    );
    card(
        "Cases that changed",
        &lead,
        table("Cases that changed", content),
    )
}

fn passes(arm: ArmTally) -> String {
    match arm.scored {
        0 => "none scored".to_owned(),
        scored => format!("{}/{scored}", arm.passed),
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
