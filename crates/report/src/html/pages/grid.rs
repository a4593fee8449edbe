//! Every case by every arm, and the same against a baseline of the reader's choice.

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_record::stats::{self, compared_value};
use evalctl_record::{ArmId, ArmPair, Attempt, EvalInfo, LiftMeasure, Outcome, Record, RunState};
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};

use super::lift::{self, Row};
use super::{PageContext, distinct, not_found, pair};
use crate::compare::AFTER_THE_FACT;
use crate::html::frame::WebPage;
use crate::html::route::RunView;
use crate::html::widgets::{self, QUIET, card, table};
use crate::text::{percent, points};
use crate::wording;

const ROWS_ON_SUMMARY: usize = 30;
const MOST_ROWS: usize = 500;

/// One case's attempts, arm by arm.
struct CaseRow<'a> {
    eval: &'a EvalInfo,
    name: String,
    arms: IndexMap<ArmId, Vec<&'a Attempt>>,
}

impl CaseRow<'_> {
    fn values(&self, arm: &ArmId) -> Vec<f64> {
        let attempts = self.arms.get(arm).into_iter().flatten();
        attempts
            .filter_map(|it| compared_value(it, self.eval.measure))
            .collect()
    }

    fn mean(&self, arm: &ArmId) -> Option<f64> {
        let values = self.values(arm);
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    /// How far its arms lie apart.
    fn spread(&self) -> f64 {
        let means = || self.arms.keys().filter_map(|arm| self.mean(arm));
        means().fold(0.0, f64::max) - means().fold(1.0, f64::min)
    }

    /// The arm of the environment `baseline` that runs beside `arm`.
    fn baseline_of(&self, arm: &ArmId, baseline: &str) -> Option<ArmId> {
        let (own, other) = (
            self.eval.environment(&arm.environment)?,
            self.eval.environment(baseline)?,
        );
        let harness = self
            .eval
            .harnesses
            .iter()
            .find(|it| own.arm_for(it) == *arm)?;
        Some(other.arm_for(harness)).filter(|it| it != arm)
    }
}

fn case_rows(record: &Record) -> Vec<CaseRow<'_>> {
    let evals: IndexMap<_, _> = record.evals.iter().map(|eval| (&eval.name, eval)).collect();
    let mut rows: IndexMap<(&String, &String), CaseRow> = IndexMap::new();
    for attempt in &record.attempts {
        let Some(eval) = evals.get(&attempt.eval) else {
            continue;
        };
        let row = rows
            .entry((&attempt.eval, &attempt.case))
            .or_insert_with(|| CaseRow {
                eval,
                name: match (evals.len(), eval.cases.len()) {
                    (_, 1) => eval.name.clone(),
                    (1, _) => attempt.case.clone(),
                    _ => format!("{} / {}", eval.name, attempt.case),
                },
                arms: IndexMap::new(),
            });
        row.arms.entry(attempt.arm()).or_default().push(attempt);
    }
    rows.into_values().collect()
}

fn environments(record: &Record) -> Vec<&str> {
    distinct(
        record
            .evals
            .iter()
            .flat_map(|eval| &eval.environments)
            .map(|it| it.name.as_str()),
    )
}

/// For a run's own page.
pub fn summary(cx: &PageContext) -> Markup {
    let rows = case_rows(cx.record());
    if rows.len() < 2 {
        return baselines(cx, None);
    }
    html! { (grid(cx, rows, None, ROWS_ON_SUMMARY)) (baselines(cx, None)) }
}

fn baselines(cx: &PageContext, current: Option<usize>) -> Markup {
    let record = cx.record();
    let names = environments(record);
    // A verdict that is watched as it forms does not hold its error rate.
    if names.len() < 2 || record.rehearsal || record.state == RunState::Running {
        return html! {};
    }
    html! {
        nav.choices aria-label="Baseline" {
            span.faint { "Set every arm against" }
            @for (at, name) in names.iter().enumerate() {
                a.button.small href=(cx.href(RunView::Against(at)))
                    aria-current=[widgets::current_page(current == Some(at))] { (name) }
            }
        }
    }
}

fn grid(cx: &PageContext, mut rows: Vec<CaseRow>, baseline: Option<&str>, most: usize) -> Markup {
    let record = cx.record();
    let arms = IndexSet::<_>::from_iter(record.evals.iter().flat_map(EvalInfo::arms));
    let mut lead = "Each cell leads to its attempts.".to_owned();
    if rows.len() > most {
        lead = format!(
            "The {most} of {} in which the arms differ most. {lead}",
            plural(rows.len(), "case")
        );
        rows.sort_by(|one, other| other.spread().total_cmp(&one.spread()));
        rows.truncate(most);
    }
    let content = html! {
        thead { tr {
            th { "Case" }
            @for arm in &arms { th title=(arm.environment) {
                (arm.environment) @if record.harnesses.len() > 1 { small { (arm.harness) } }
            } }
        } }
        tbody.cases { @for row in &rows { tr {
            th.plain scope="row" { (row.name) }
            @for arm in &arms { td { (cell(cx, row, arm, baseline)) } }
        } } }
    };
    card("Cases by arm", &lead, table("Cases by arm", content))
}

fn cell(cx: &PageContext, row: &CaseRow, arm: &ArmId, baseline: Option<&str>) -> Markup {
    let Some(attempts) = row.arms.get(arm) else {
        return html! {};
    };
    let (values, mean) = (row.values(arm), row.mean(arm));
    let errors = attempts
        .iter()
        .filter(|it| it.outcome == Outcome::Error)
        .count();
    let about = format!("{} in {}", arm.environment, row.name);
    let shade = mean.map_or("none".to_owned(), |mean| format!("{:.0}", mean * 4.0));
    html! {
        a.heat.{ "heat-" (shade) } href=(cx.href_to(attempts.iter().map(|it| it.id), &about)) {
            @match (mean, row.eval.measure) {
                (None, _) => "none scored",
                (Some(mean), LiftMeasure::Score) => (percent(mean)),
                (Some(_), LiftMeasure::Pass) => { (values.iter().sum::<f64>()) "/" (values.len()) }
            }
            @if errors > 0 { small { (plural(errors, "error")) } }
        }
        @if let Some(baseline) = baseline.and_then(|name| row.baseline_of(arm, name)) {
            (change(cx, row, ArmPair { baseline, candidate: arm.clone() }))
        }
    }
}

/// The difference at one case, which leads to the two attempts that show it best.
fn change(cx: &PageContext, row: &CaseRow, arms: ArmPair) -> Markup {
    let (Some(before), Some(after)) = (row.mean(&arms.baseline), row.mean(&arms.candidate)) else {
        return html! {};
    };
    let attempts = Vec::from_iter(row.arms.values().flatten().copied());
    let telling =
        pair::most_telling(&attempts, &[arms], after < before).filter(|_| after != before);
    html! {
        @if let Some([one, other]) = telling {
            a.change href=(cx.href(RunView::Pair(one.id, other.id))) title="Side by side" { (points(after - before)) }
        }
    }
}

pub fn page(cx: &PageContext, position: usize) -> Result<WebPage> {
    let record = cx.record();
    let names = environments(record);
    let is_result = !record.rehearsal && record.state != RunState::Running;
    let baseline = *names
        .get(position)
        .filter(|_| is_result)
        .ok_or_else(|| not_found("baseline"))?;
    let mut comparisons = Vec::new();
    for name in names.iter().filter(|name| **name != baseline) {
        let mut own = stats::compare_arms(record, baseline, name).unwrap_or_default();
        // Where several evals have both arms, the answer is the one over all of them.
        if own.iter().any(|it| record.eval(&it.eval).is_none()) {
            own.retain(|it| record.eval(&it.eval).is_none());
        }
        comparisons.extend(own);
    }
    let rows = Vec::from_iter(comparisons.iter().map(|comparison| {
        let is_compared = |it: &&Attempt| {
            [baseline, &comparison.variant].contains(&it.environment.as_str())
                && (comparison.pooled
                    || [comparison.baseline_cell(), comparison.variant_cell()].contains(&it.arm()))
        };
        let behind = record.attempts.iter().filter(is_compared).map(|it| it.id);
        Row {
            comparison,
            name: html! { span.arm { (comparison.variant) } small { (lift::harness(comparison)) } },
            word: wording::verdict_word(comparison),
            href: cx.href_to(behind, &format!("{} and {baseline}", comparison.variant)),
            remarks: Vec::from_iter(comparison.withheld.clone()),
            action: html! {},
        }
    }));
    let title = format!("Against {baseline}");
    let body = html! {
        header.hero { h1 { (title) } (widgets::notice(QUIET, AFTER_THE_FACT)) }
        (baselines(cx, Some(position)))
        (card("Lift", "Points, each with a 95% interval of its own, as `evalctl compare --arms` gives them.", lift::forest(&rows)))
        (grid(cx, case_rows(record), Some(baseline), MOST_ROWS))
    };
    Ok(cx.page(&title, body))
}
