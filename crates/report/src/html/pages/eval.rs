//! One eval's part of a run's page.

use evalctl_base::text::plural;
use evalctl_record::stats::labelled_checks;
use evalctl_record::{Attempt, Cell, LiftMeasure, Outcome, RunState};
use maud::{Markup, html};

use super::cost::{self, AXIS_ROOM, round_up};
use super::{PageContext, distinct, effort, exposure, lift, question};
use crate::block::Block;
use crate::eval_results::EvalResults;
use crate::html::charts::{self, Point, RateChart};
use crate::html::route::RunView;
use crate::html::widgets::{self, BAD, GOOD, card, table};
use crate::sections::{self, Section};
use crate::text::{duration, percent, quantity, usd};
use crate::wording;

/// The sections of the terminal's result block that have no chart or table of their own here.
const LISTED_SECTIONS: [&str; 5] = [
    sections::DIAGNOSTICS,
    sections::FAILURES,
    sections::ERRORS,
    sections::REFUSED_HOSTS,
    sections::REMARKS,
];

/// With more arms than this, their cells wrap.
const ARMS_IN_A_ROW: usize = 4;

/// What an attempt takes, as the horizontal axis of a chart.
struct EffortAxis {
    name: &'static str,
    of: fn(&Cell) -> Option<f64>,
    show: fn(f64) -> String,
}

/// Where no cost is known, tokens or time stand in for it.
const EFFORT_AXES: [EffortAxis; 3] = [
    EffortAxis {
        name: "cost",
        of: |cell| cell.mean.usd,
        show: usd,
    },
    EffortAxis {
        name: "tokens",
        of: |cell| cell.mean.tokens,
        show: quantity,
    },
    EffortAxis {
        name: "agent time",
        of: |cell| cell.mean.agent_seconds,
        show: duration,
    },
];

pub struct EvalSection<'a> {
    pub cx: &'a PageContext<'a>,
    pub results: EvalResults<'a>,
}

pub fn section(cx: &PageContext, block: &Block, open: bool) -> Markup {
    let record = cx.record();
    let eval = block.eval;
    let section = EvalSection {
        cx,
        results: EvalResults::new(record, eval),
    };
    let size = format!(
        "{} × {}",
        plural(eval.cases.len(), "case"),
        plural(eval.runs as usize, "run")
    );
    html! {
        details.eval open[open] data-at=(eval.name) {
            summary {
                h2 { (eval.name) }
                @if record.state != RunState::Running { (widgets::verdict(eval.verdict)) }
                span.faint { (size) }
            }
            // With one eval, the run's headline is the eval's.
            @if record.evals.len() > 1 {
                @if let Some(headline) = wording::eval_headline(record, eval) {
                    p.subtitle { (headline.in_one_line()) }
                }
            }
            (section.matrix())
            (lift::variants(&section))
            @if record.evals.len() == 1 { (super::grid::summary(cx)) }
            .halves { (section.lift_against_cost().unwrap_or_else(|| section.against_effort())) (exposure::card_of(&section)) }
            (section.checks())
            @for listed in &block.sections {
                @if LISTED_SECTIONS.contains(&listed.title) { (notes(cx, listed)) }
            }
            (effort::variants(&section))
            @for asked in section.results.questions() { (question::card_of(cx, asked)) }
        }
    }
}

impl EvalSection<'_> {
    fn href_to(&self, cell: &Cell) -> String {
        let filters = [
            ("eval", &*cell.eval),
            ("harness", &cell.harness),
            ("environment", &cell.environment),
        ];
        self.cx.href_with(RunView::Attempts, &filters)
    }

    /// An environment has the same colour and shape in every chart.
    fn series(&self, environment: &str) -> usize {
        let mut environments = self.results.eval.environments.iter();
        environments
            .position(|it| it.name == environment)
            .unwrap_or_default()
    }

    /// An environment's name, with its shape in the charts.
    pub fn environment(&self, name: &str) -> Markup {
        html! { span.arm { (charts::key(self.series(name))) (name) } }
    }

    fn column_headings(&self, first: &str) -> Markup {
        html! { thead { tr {
            th { (first) }
            @for it in &self.results.eval.environments { th { (self.environment(&it.name)) } }
        } } }
    }

    fn matrix(&self) -> Markup {
        let content = html! {
            (self.column_headings("Harness"))
            tbody.matrix.many[self.results.eval.environments.len() > ARMS_IN_A_ROW] { @for harness in &self.results.eval.harnesses { tr {
                th scope="row" { (harness) }
                @for cell in self.results.cells_for(harness) { td { (self.cell(cell, harness)) } }
            } } }
        };
        html! { .card { (table("Results by harness and environment", content)) } }
    }

    /// `row` is the harness in whose row it stands, which a variant may have replaced.
    fn cell(&self, cell: &Cell, row: &str) -> Markup {
        let figure = self.results.deciding_figure(cell);
        let is_score = self.results.eval.measure == LiftMeasure::Score;
        let passes = format!("{} of {}", cell.passed, cell.passed + cell.failed);
        let interval = cell.interval.map(|[low, high]| {
            format!(
                "95% interval of the pass rate: {} to {}",
                percent(low),
                percent(high)
            )
        });
        let colour = charts::colour(self.series(&cell.environment));
        html! {
            a.cell href=(self.href_to(cell)) title=[interval] {
                span.phone-only { (self.environment(&cell.environment)) }
                span.rate {
                    @if let Some(figure) = figure {
                        strong { (percent(figure)) }
                        span { @if is_score { "score; " (passes) " passed" } @else { (passes) } }
                    } @else { span { "none scored" } }
                    @if cell.errors > 0 {
                        (widgets::badge(Outcome::Error, &plural(cell.errors as usize, "error")))
                    }
                }
                (widgets::meter(figure.unwrap_or_default(), &colour))
                small { @for fact in self.cell_facts(cell, row) { span { (fact) } } }
            }
        }
    }

    fn cell_facts(&self, cell: &Cell, row: &str) -> Vec<String> {
        let results = &self.results;
        let mut facts = Vec::new();
        if cell.harness != row {
            facts.push(format!("on {}", cell.harness));
        }
        if results.shows_scores
            && results.eval.measure == LiftMeasure::Pass
            && let Some(score) = cell.score
        {
            facts.push(format!("score {}", percent(score)));
        }
        let mut means = Vec::from_iter(cell.mean.usd.filter(|&cost| cost > 0.0).map(usd));
        let tokens = cell.mean.tokens.filter(|&count| count > 0.0);
        means.extend(tokens.map(|count| format!("{} tokens", quantity(count))));
        means.extend(cell.mean.agent_seconds.map(duration));
        if !means.is_empty() {
            facts.push(format!("mean {}", means.join(", ")));
        }
        if cell.passed > 0 && cell.failed > 0 {
            facts.extend(sections::chances_over_tries(cell));
        }
        let reused = results
            .attempts_in(cell)
            .filter(|it| it.reused_from.is_some())
            .count();
        if reused > 0 {
            facts.push(format!("{reused} reused"));
        }
        facts
    }

    fn lift_against_cost(&self) -> Option<Markup> {
        let EvalResults { eval, names, .. } = &self.results;
        let own = self.results.variant_comparisons().filter(|it| !it.pooled);
        let variants = own.map(|comparison| cost::Variant {
            comparison,
            series: self.series(&comparison.variant),
            label: if names.has_several_harnesses() {
                comparison.variant_cell().harness.to_string()
            } else {
                String::new()
            },
            href: lift::href_behind(self.cx, std::slice::from_ref(eval), comparison),
        });
        cost::lift_against_cost(
            variants.collect(),
            eval.environments.iter().map(|it| it.name.clone()).collect(),
        )
    }

    /// Each cell's pass rate or score against what an attempt takes in it.
    fn against_effort(&self) -> Markup {
        let results = &self.results;
        let mut cells = results.cells.clone();
        cells.retain(|cell| results.deciding_figure(cell).is_some());
        if cells.len() <= 1 {
            return html! {};
        }
        let is_known = |axis: &&EffortAxis| {
            cells.iter().all(|cell| (axis.of)(cell).is_some())
                && cells.iter().any(|cell| (axis.of)(cell) > Some(0.0))
        };
        let Some(axis) = EFFORT_AXES.iter().find(is_known) else {
            return html! {};
        };
        let furthest = cells
            .iter()
            .filter_map(|cell| (axis.of)(cell))
            .fold(0.0, f64::max);
        let end = round_up(furthest * AXIS_ROOM);
        let measure = match results.eval.measure {
            LiftMeasure::Pass => "Pass rate",
            LiftMeasure::Score => "Score",
        };
        let mut chart = RateChart {
            label: format!("{measure} against {}", axis.name),
            series: results
                .eval
                .environments
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            ticks: vec![
                (0.0, "0".into()),
                (0.5, (axis.show)(end / 2.0)),
                (1.0, (axis.show)(end)),
            ],
            ..RateChart::default()
        };
        for (position, cell) in cells.iter().enumerate() {
            // The first cell of each harness carries its name, and is joined to its others.
            let mut label = String::new();
            match cells[..position]
                .iter()
                .position(|other| other.harness == cell.harness)
            {
                Some(first) => chart.lines.push((first, position)),
                None if results.names.has_several_harnesses() => label = cell.harness.to_string(),
                None => {}
            }
            let spent = (axis.of)(cell).unwrap_or_default();
            let rate = results.deciding_figure(cell).unwrap_or_default();
            chart.points.push(Point {
                x: spent / end,
                rate,
                whisker: None,
                series: self.series(&cell.environment),
                label,
                title: format!(
                    "{} on {}: {} at {}",
                    cell.environment,
                    cell.harness,
                    percent(rate),
                    (axis.show)(spent)
                ),
                href: self.href_to(cell),
            });
        }
        let lead = format!(
            "Mean {} of one attempt. Up and to the left is better.",
            axis.name
        );
        card(&chart.label, &lead, chart.draw())
    }

    fn checks(&self) -> Markup {
        let eval = self.results.eval;
        let tallies = self.results.cells.iter().flat_map(|cell| &cell.checks);
        let labels = distinct(tallies.map(|tally| tally.name.as_str()));
        if labels.is_empty() {
            return html! {};
        }
        let content = html! {
            (self.column_headings("Check"))
            @for harness in &eval.harnesses { tbody {
                @if eval.harnesses.len() > 1 {
                    tr.group { th colspan=(eval.environments.len() + 1) { (harness) } }
                }
                @for label in &labels { (self.check_row(label, harness)) }
            } }
        };
        card("Checks by arm", "", table("Checks by arm", content))
    }

    fn check_row(&self, label: &str, harness: &str) -> Markup {
        let results = &self.results;
        html! { tr {
            th.plain.wide scope="row" {
                (label)
                @for remark in results.check_remarks(label) { " " (widgets::tag(&remark)) }
                @if results.separates_arms(label, Some(harness)) {
                    " " span.tag.accent { "tells the arms apart" }
                }
            }
            @for cell in results.cells_for(harness) { td { (self.tally(cell, label)) } }
        } }
    }

    /// Leads to the attempts in which the check failed, where there are any.
    fn tally(&self, cell: &Cell, label: &str) -> Markup {
        let Some(tally) = cell.checks.iter().find(|tally| tally.name == label) else {
            return html! { span.faint { "–" } };
        };
        let link = |outcome: Outcome, text: &str| {
            let ended_so = |attempt: &&Attempt| {
                labelled_checks(attempt)
                    .any(|(other, check)| other == label && check.outcome == outcome)
            };
            let behind = self.results.attempts_in(cell).filter(ended_so);
            self.cx
                .behind(behind, &format!("{label}: {}", outcome.as_str()), text)
        };
        let passes = format!("{} of {}", tally.passed, tally.passed + tally.failed);
        html! {
            span.tally {
                @if tally.failed > 0 { (widgets::sign(BAD)) (link(Outcome::Fail, &passes)) }
                @else if tally.passed > 0 { (widgets::sign(GOOD)) (link(Outcome::Pass, &passes)) }
                @else if tally.errors == 0 { span.faint { "skipped" } }
                @if tally.errors > 0 {
                    (widgets::sign(Outcome::Error))
                    (link(Outcome::Error, &plural(tally.errors as usize, "error")))
                }
            }
        }
    }
}

pub fn notes(cx: &PageContext, section: &Section) -> Markup {
    let list = html! {
        ul.notes { @for note in &section.notes {
            li {
                p {
                    strong { (note.lead()) } " " (note.text) " "
                    @if !note.attempts.is_empty() {
                        a.source href=(cx.href_to(note.attempts.iter().copied(), &note.subject)) {
                            (plural(note.attempts.len(), "attempt"))
                        }
                    }
                }
                @for detail in &note.details { small { (detail) } }
            }
        } }
    };
    card(section.title, "", list)
}
