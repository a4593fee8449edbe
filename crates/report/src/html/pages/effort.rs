//! The table of changes in cost, tokens, time and tool calls.

use evalctl_record::{Comparison, EffortChange, EffortMeasure};
use maud::{Markup, html};

use super::eval::EvalSection;
use super::lift;
use crate::html::widgets::{card, table};
use crate::wording::EffortWords;

const TITLE: &str = "Change in effort";

const COLUMNS: [(EffortMeasure, &str); 4] = [
    (EffortMeasure::Usd, "Cost"),
    (EffortMeasure::Tokens, "Tokens"),
    (EffortMeasure::AgentSeconds, "Agent time"),
    (EffortMeasure::ToolCalls, "Tool calls"),
];

pub struct EffortRow<'a> {
    pub comparison: &'a Comparison,
    pub name: Markup,
    /// Leads to the attempts behind it.
    pub href: String,
}

impl EffortRow<'_> {
    fn change_in(&self, measure: EffortMeasure) -> Option<&EffortChange> {
        self.comparison
            .effort
            .iter()
            .find(|change| change.measure == measure)
    }
}

pub fn variants(section: &EvalSection) -> Markup {
    let evals = std::slice::from_ref(section.results.eval);
    let rows = section
        .results
        .variant_comparisons()
        .map(|comparison| EffortRow {
            comparison,
            name: lift::name(section, comparison),
            href: lift::href_behind(section.cx, evals, comparison),
        });
    card_of(
        rows.collect(),
        "The variant against its baseline, for one attempt, with 95% intervals.",
    )
}

pub fn card_of(mut rows: Vec<EffortRow>, lead: &str) -> Markup {
    rows.retain(|row| !row.comparison.effort.is_empty());
    if rows.is_empty() {
        return html! {};
    }
    let mut columns = COLUMNS.to_vec();
    columns.retain(|(measure, _)| rows.iter().any(|row| row.change_in(*measure).is_some()));
    let content = html! {
        thead { tr { td {} @for (_, title) in &columns { th { (title) } } } }
        tbody { @for row in &rows { tr {
            th.plain scope="row" { (row.name) }
            @for (measure, _) in &columns { td.nowrap { (cell(row, *measure)) } }
        } } }
    };
    card(TITLE, lead, table(TITLE, content))
}

fn cell(row: &EffortRow, measure: EffortMeasure) -> Markup {
    let Some(change) = row.change_in(measure) else {
        return html! { span.faint { "unknown" } };
    };
    let words = EffortWords::of(change);
    html! {
        a.number.strong[words.on_average.is_some()] href=(row.href) { (words.change) }
        @if let Some(claim) = words.on_average { " " span.tag.accent { (claim) } }
        small { (words.interval) }
        small { (words.means) }
        @if let Some(claim) = &words.pair_by_pair { small { span.tag.accent { (claim) } } }
    }
}
