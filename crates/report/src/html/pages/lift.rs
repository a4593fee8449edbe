//! Comparisons: the forest plot of lifts, and each case's lift.

use evalctl_record::{ArmPair, ArmTally, Attempt, CaseLift, Comparison, EvalInfo, LiftMeasure};
use maud::{Markup, html};

use super::eval::EvalSection;
use super::{PageContext, cost, distinct, pair};
use crate::html::charts;
use crate::html::route::RunView;
use crate::html::widgets::{self, QUIET, card, table};
use crate::text::{percent, points};
use crate::wording::{self, ArmNames};

/// With more rows, their remarks are folded away, so that the bars can be read together.
const ROWS_WITH_REMARKS: usize = 3;

pub struct Row<'a> {
    pub comparison: &'a Comparison,
    pub name: Markup,
    /// What the verdict is called here.
    pub word: String,
    /// Leads to the attempts behind the lift.
    pub href: String,
    /// What must be read with the verdict.
    pub remarks: Vec<String>,
    /// Stands at the row's end.
    pub action: Markup,
}

pub fn forest(rows: &[Row]) -> Markup {
    let reach = charts::forest_reach(rows.iter().map(|row| row.comparison));
    let remarks =
        |row: &Row| html! { .forest-remarks { @for it in &row.remarks { small { (it) } } } };
    // What limits a verdict itself always stays in view.
    let is_folded = |row: &Row| {
        let Comparison {
            withheld,
            provisional,
            warnings,
            ..
        } = row.comparison;
        let is_plain = withheld.is_none() && provisional.is_none() && warnings.is_empty();
        rows.len() > ROWS_WITH_REMARKS && is_plain && !row.remarks.is_empty()
    };
    html! {
        .forest {
            @for row in rows {
                @let comparison = row.comparison;
                .forest-row.pooled[comparison.pooled] {
                    .who { (row.name) }
                    (charts::forest_bar(comparison, reach))
                    a.lift href=(row.href) { (lift_figures(comparison)) }
                    .reading {
                        (widgets::badge(comparison.verdict, &row.word))
                        (widgets::errors((comparison.control_arm.errors + comparison.variant_arm.errors) as usize))
                        @for qualifier in wording::qualifiers(comparison) { small { (qualifier) } }
                        @if let Some(stop) = wording::stopping_remark(comparison) {
                            small { (stop) }
                        }
                    }
                    .action { (row.action) }
                }
                @if !row.remarks.is_empty() && !is_folded(row) { (remarks(row)) }
            }
            .forest-row.scale { (charts::forest_axis(reach)) }
        }
        @if rows.iter().any(is_folded) {
            (widgets::fold(html! { "Remarks on each" }, false, html! {
                @for row in rows.iter().filter(|row| is_folded(row)) { div { (row.name) (remarks(row)) } }
            }))
        }
    }
}

fn lift_figures(comparison: &Comparison) -> Markup {
    let (Some(lift), Some(interval)) = (comparison.lift, comparison.interval) else {
        let why = if comparison.withheld.is_some() {
            "withheld"
        } else {
            "no pair scored"
        };
        return html! { small { (why) } };
    };
    html! { strong { (points(lift)) } small { (wording::interval_range(interval)) } }
}

pub fn harness(comparison: &Comparison) -> String {
    if comparison.pooled {
        "all harnesses".to_owned()
    } else {
        comparison.variant_cell().harness.to_string()
    }
}

/// The arms of one eval that a comparison reads.
fn arm_pairs(eval: &EvalInfo, comparison: &Comparison) -> Vec<ArmPair> {
    let mut pairs = Vec::new();
    for contrast in eval.contrasts() {
        // A contrast that pools the harnesses only repeats their pairs.
        let Some(harness) = &contrast.harness else {
            continue;
        };
        if contrast.candidate == comparison.variant
            && contrast.baseline == comparison.baseline
            && (comparison.pooled || *harness == comparison.harness)
        {
            pairs.extend(contrast.pairs);
        }
    }
    pairs
}

/// The attempts of one eval that a comparison rests on.
fn compared<'a>(
    cx: &PageContext<'a>,
    eval: &EvalInfo,
    comparison: &Comparison,
) -> Vec<&'a Attempt> {
    let pairs = arm_pairs(eval, comparison);
    let last_round = comparison
        .stopping
        .map_or(u32::MAX, |stopping| stopping.rounds);
    let counts = |attempt: &&Attempt| {
        attempt.eval == eval.name
            && attempt.run <= last_round
            && pairs
                .iter()
                .any(|it| it.baseline.holds(attempt) || it.candidate.holds(attempt))
    };
    cx.record().attempts.iter().filter(counts).collect()
}

/// Leads to the attempts that a comparison rests on, in these evals.
pub fn href_behind(cx: &PageContext, evals: &[EvalInfo], comparison: &Comparison) -> String {
    let names = ArmNames::of(cx.record(), comparison);
    let about = format!(
        "{} and {}",
        names.variant(comparison),
        names.baseline(comparison)
    );
    let attempts = evals.iter().flat_map(|eval| compared(cx, eval, comparison));
    cx.href_to(attempts.map(|attempt| attempt.id), &about)
}

/// The variant, with its harness and its baseline under it.
pub fn name(section: &EvalSection, comparison: &Comparison) -> Markup {
    html! {
        (section.environment(&comparison.variant))
        @if comparison.diagnostic.is_some() { " " (widgets::tag("diagnostic")) }
        small { (harness(comparison)) (section.results.names.against(comparison)) }
    }
}

fn side_by_side(section: &EvalSection, comparison: &Comparison, attempts: &[&Attempt]) -> Markup {
    let pairs = arm_pairs(section.results.eval, comparison);
    let is_worse = comparison.lift.is_some_and(|lift| lift < 0.0);
    let Some([baseline, variant]) = pair::most_telling(attempts, &pairs, is_worse) else {
        return html! {};
    };
    let href = section.cx.href(RunView::Pair(baseline.id, variant.id));
    html! { a.button.small href=(href) { "Side by side" } }
}

pub fn variants(section: &EvalSection) -> Markup {
    let EvalSection { cx, results } = section;
    let Some(first) = results.comparisons.first() else {
        return html! {};
    };
    let mut rows = Vec::new();
    for &comparison in &results.comparisons {
        rows.push(Row {
            comparison,
            name: name(section, comparison),
            word: wording::verdict_word(comparison),
            href: href_behind(cx, std::slice::from_ref(results.eval), comparison),
            remarks: wording::comparison_note(results.record, comparison).details,
            action: side_by_side(section, comparison, &compared(cx, results.eval, comparison)),
        });
    }
    let title = if results
        .comparisons
        .iter()
        .all(|comparison| comparison.is_against_control())
    {
        "Lift over the control"
    } else {
        "Lift over each baseline"
    };
    let lead = format!(
        "Points of {}, with 95% intervals that hold together. The band is no effect, {}.",
        wording::measure_name(first.measure),
        points(first.margin).replace('+', "±")
    );
    let body = html! {
        (forest(&rows))
        @for comparison in &results.comparisons { (by_case(section, comparison)) }
    };
    card(title, &lead, body)
}

/// The variants that several evals share, each over all of them.
pub fn overall(cx: &PageContext) -> Markup {
    let record = cx.record();
    if record.overall.is_empty() || record.rehearsal {
        return html! {};
    }
    let first = &record.overall[0];
    let mut rows = Vec::new();
    for comparison in &record.overall {
        let against = ArmNames::of(record, comparison).against(comparison);
        rows.push(Row {
            comparison,
            name: html! {
                span.arm { (comparison.variant) } small { (harness(comparison)) (against) }
            },
            word: wording::verdict_word(comparison),
            href: href_behind(cx, &record.evals, comparison),
            remarks: wording::comparison_note(record, comparison).details,
            action: html! {},
        });
    }
    let title = if record.settings.suite {
        "Lift over the suite"
    } else {
        "Lift over all evals"
    };
    let has_one_measure = record
        .overall
        .iter()
        .all(|other| other.measure == first.measure);
    let measure = if has_one_measure {
        wording::measure_name(first.measure)
    } else {
        "each one's measure"
    };
    let lead = format!(
        "Points of {measure}, with 95% intervals that hold together. Every case weighs the same."
    );
    let body = html! {
        (forest(&rows))
        @for note in wording::overall_diagnoses(record) {
            (widgets::notice(QUIET, &note.sentence()))
        }
    };
    let series = distinct(
        record
            .evals
            .iter()
            .flat_map(|it| &it.environments)
            .map(|it| it.name.as_str()),
    );
    let variants = rows
        .iter()
        .filter(|row| row.comparison.diagnostic.is_none())
        .map(|row| cost::Variant {
            comparison: row.comparison,
            series: series
                .iter()
                .position(|it| *it == row.comparison.variant)
                .unwrap_or_default(),
            label: if record.harnesses.len() > 1 {
                harness(row.comparison)
            } else {
                String::new()
            },
            href: row.href.clone(),
        });
    let chart = cost::lift_against_cost(
        variants.collect(),
        series.iter().map(|it| (*it).to_owned()).collect(),
    );
    html! { (card(title, &lead, body)) (chart.unwrap_or_default()) }
}

/// Only for a variant's widest comparison, with the worst case first.
fn by_case(section: &EvalSection, comparison: &Comparison) -> Markup {
    let results = &section.results;
    let is_pooled_elsewhere = results.comparisons.iter().any(|other| {
        other.pooled && other.variant == comparison.variant && other.baseline == comparison.baseline
    });
    if comparison.cases.is_empty() || (is_pooled_elsewhere && !comparison.pooled) {
        return html! {};
    }
    let mut cases: Vec<_> = comparison.cases.iter().collect();
    let rank = |case: &CaseLift| case.lift.unwrap_or(f64::MAX);
    cases.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    let attempts = compared(section.cx, results.eval, comparison);
    let content = html! {
        thead { tr {
            th { "Case" }
            th { (section.environment(&comparison.baseline)) }
            th { (section.environment(&comparison.variant)) }
            th { "Lift" }
            td {}
        } }
        tbody { @for case in cases { (case_row(section, comparison, case, &attempts)) } }
    };
    let summary = html! { (results.names.pair(comparison)) ", case by case" };
    widgets::fold(summary, false, table("Lift by case", content))
}

fn case_row(
    section: &EvalSection,
    comparison: &Comparison,
    case: &CaseLift,
    attempts: &[&Attempt],
) -> Markup {
    let cx = section.cx;
    let own: Vec<_> = attempts
        .iter()
        .copied()
        .filter(|it| it.case == case.case)
        .collect();
    let side = |arm: ArmTally, environment: &str| {
        let text = match (comparison.measure, arm.score) {
            _ if arm.scored == 0 => "none scored".to_owned(),
            (LiftMeasure::Score, Some(score)) => percent(score),
            _ => format!("{} of {}", arm.passed, arm.scored),
        };
        let behind = own
            .iter()
            .copied()
            .filter(|attempt| attempt.environment == environment);
        let link = cx.behind(behind, &format!("{environment}, case {}", case.case), &text);
        html! { (link) (widgets::errors(arm.errors as usize)) }
    };
    let lift = case.lift.map_or("unknown".into(), points);
    html! { tr {
        th.plain scope="row" { (case.case) }
        td { (side(case.control_arm, &comparison.baseline)) }
        td { (side(case.variant_arm, &comparison.variant)) }
        td { (cx.behind(own.iter().copied(), &format!("case {}", case.case), &lift)) }
        td.right { (side_by_side(section, comparison, &own)) }
    } }
}
