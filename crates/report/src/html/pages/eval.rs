//! One eval's part of a run's page.

use evalctl_base::text::plural;
use evalctl_record::stats::{labelled_checks, percent};
use evalctl_record::{
    Attempt, Cause, Cell, Comparison, EvalInfo, Exposure, ExposureKind, Fact, Outcome,
    QuestionResult, RunState, Standing, Winner,
};
use indexmap::IndexMap;
use maud::{Markup, html};

use super::{Context, distinct, lift};
use crate::Block;
use crate::html::charts::{self, Point, RateChart};
use crate::html::route::View;
use crate::html::widgets::{self, BAD, GOOD, card, table};
use crate::notes::{Section, exposure_kind};
use crate::text::{duration, quantity, usd};

/// The sections of the terminal's result block that have no chart or table of their own here.
const NOTES: [&str; 5] = [
    "Diagnostics",
    "Why attempts failed",
    "Errors, which are not scored",
    "Refused hosts",
    "Also worth knowing",
];

/// Further pairs of a question are left to `evalctl query`.
const PAIRS_LISTED: usize = 50;

pub struct Scope<'a> {
    pub cx: &'a Context<'a>,
    pub eval: &'a EvalInfo,
    pub attempts: Vec<&'a Attempt>,
    cells: Vec<&'a Cell>,
    pub comparisons: Vec<&'a Comparison>,
}

pub fn section(cx: &Context, block: &Block, open: bool) -> Markup {
    let record = cx.record();
    let eval = block.eval;
    let scope = Scope {
        cx,
        eval,
        attempts: record
            .attempts
            .iter()
            .filter(|attempt| attempt.eval == eval.name)
            .collect(),
        cells: record
            .cells
            .iter()
            .filter(|cell| cell.eval == eval.name)
            .collect(),
        comparisons: record
            .comparisons
            .iter()
            .filter(|comparison| comparison.eval == eval.name)
            .collect(),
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
            (scope.matrix())
            (lift::variants(&scope))
            .halves { (scope.against_cost()) (scope.exposure()) }
            (scope.checks())
            @for section in block.sections.iter().filter(|section| NOTES.contains(&section.title)) {
                (notes(cx, section))
            }
            (lift::effort(&scope))
            @for question in record.questions.iter().filter(|question| question.eval == eval.name) {
                (scope.question(question))
            }
        }
    }
}

impl<'a> Scope<'a> {
    fn attempts_in(&self, cell: &'a Cell) -> impl Iterator<Item = &'a Attempt> {
        self.attempts
            .iter()
            .copied()
            .filter(|it| it.harness == cell.harness && it.environment == cell.environment)
    }

    fn href_to(&self, cell: &Cell) -> String {
        let filters = [
            ("eval", &*cell.eval),
            ("harness", &cell.harness),
            ("environment", &cell.environment),
        ];
        self.cx.href_with(View::Attempts, &filters)
    }

    fn series(&self, environment: &str) -> usize {
        self.eval
            .environments
            .iter()
            .position(|it| it.name == environment)
            .unwrap_or_default()
    }

    /// An environment's name, with its shape in the charts.
    pub fn environment(&self, name: &str) -> Markup {
        html! { span.arm { (charts::key(self.series(name))) (name) } }
    }

    fn matrix(&self) -> Markup {
        let content = html! {
            thead { tr { th { "Harness" } @for it in &self.eval.environments { th { (self.environment(&it.name)) } } } }
            tbody.matrix { @for harness in &self.eval.harnesses {
                tr {
                    th scope="row" { (harness) }
                    @for cell in self.cells.iter().filter(|cell| cell.harness == *harness) { td { (self.cell(cell)) } }
                }
            } }
        };
        html! { .card { (table("Pass rates by harness and environment", content)) } }
    }

    fn cell(&self, cell: &Cell) -> Markup {
        let spent = [
            cell.mean.usd.filter(|&usd| usd > 0.0).map(usd),
            cell.mean.agent_seconds.map(duration),
        ];
        let mut facts: Vec<_> = spent.into_iter().flatten().collect();
        let mixed = cell.passed > 0 && cell.failed > 0;
        if let Some(tries) = cell
            .tries
            .iter()
            .rfind(|tries| mixed && (2..=3).contains(&tries.k))
        {
            facts.push(format!("pass@{} {}", tries.k, percent(tries.pass_at_k)));
            facts.push(format!("pass^{} {}", tries.k, percent(tries.pass_all_k)));
        }
        let interval = cell
            .interval
            .map(|[low, high]| format!("95% interval {} to {}", percent(low), percent(high)));
        html! {
            a.cell href=(self.href_to(cell)) title=[interval] {
                span.phone-only { (self.environment(&cell.environment)) }
                span.rate {
                    @if let Some(rate) = cell.pass_rate {
                        strong { (percent(rate)) } span { (cell.passed) " of " (cell.passed + cell.failed) }
                    } @else { span { "none scored" } }
                    @if cell.errors > 0 { (widgets::badge(Outcome::Error, &plural(cell.errors as usize, "error"))) }
                }
                (widgets::meter(cell.pass_rate.unwrap_or_default(), &charts::colour(self.series(&cell.environment))))
                small { @for fact in &facts { span { (fact) } } }
            }
        }
    }

    /// Where no cost is known, tokens or time stand in for it.
    fn against_cost(&self) -> Markup {
        type Axis = (&'static str, fn(&Cell) -> Option<f64>, fn(f64) -> String);
        let axes: [Axis; 3] = [
            ("cost", |cell| cell.mean.usd, usd),
            ("tokens", |cell| cell.mean.tokens, quantity),
            ("agent time", |cell| cell.mean.agent_seconds, duration),
        ];
        let scored: Vec<_> = self
            .cells
            .iter()
            .filter_map(|&cell| Some((cell, cell.pass_rate?)))
            .collect();
        let known = |axis: &Axis| {
            scored.iter().all(|(cell, _)| axis.1(cell).is_some())
                && scored.iter().any(|(cell, _)| axis.1(cell) > Some(0.0))
        };
        if scored.len() <= 1 {
            return html! {};
        }
        let Some((name, value, show)) = axes.into_iter().find(known) else {
            return html! {};
        };
        let end = round_up(
            scored
                .iter()
                .filter_map(|(cell, _)| value(cell))
                .fold(0.0, f64::max)
                * 1.05,
        );
        let mut chart = RateChart {
            label: format!("Pass rate against {name}"),
            series: self
                .eval
                .environments
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            ticks: [0.0, 0.5, 1.0]
                .map(|at| {
                    (
                        at,
                        if at == 0.0 {
                            "0".into()
                        } else {
                            show(at * end)
                        },
                    )
                })
                .into(),
            ..RateChart::default()
        };
        for (at, &(cell, rate)) in scored.iter().enumerate() {
            let first = scored
                .iter()
                .position(|(other, _)| other.harness == cell.harness)
                .unwrap_or(at);
            let spent = value(cell).unwrap_or_default();
            if first != at {
                chart.lines.push((first, at));
            }
            chart.points.push(Point {
                x: spent / end,
                rate,
                series: self.series(&cell.environment),
                label: if first == at && self.eval.harnesses.len() > 1 {
                    cell.harness.clone()
                } else {
                    String::new()
                },
                title: format!(
                    "{} on {}: {} at {}",
                    cell.environment,
                    cell.harness,
                    percent(rate),
                    show(spent)
                ),
                href: self.href_to(cell),
            });
        }
        card(
            &chart.label,
            &format!("Mean {name} of one attempt. Up and to the left is better."),
            chart.draw(),
        )
    }

    fn exposure(&self) -> Markup {
        type ByHarness<'a> = IndexMap<&'a str, Vec<(&'a Attempt, &'a Exposure)>>;
        let mut items: IndexMap<(&str, &str, &str), ByHarness> = IndexMap::new();
        for attempt in self
            .attempts
            .iter()
            .filter(|it| it.outcome.is_scored() || it.cause == Some(Cause::NotOffered))
        {
            for item in &attempt.exposure {
                let by_harness = items
                    .entry((&attempt.environment, exposure_kind(item.kind), &item.name))
                    .or_default();
                by_harness
                    .entry(&attempt.harness)
                    .or_default()
                    .push((attempt, item));
            }
        }
        if items.is_empty() {
            return html! {};
        }
        let content = html! {
            thead { tr { td {} th { "Offered" } th { "Used" } th { "Passed when used" } } }
            @for ((environment, kind, name), by_harness) in &items {
                tbody {
                    tr.group { th colspan="4" { (self.environment(environment)) " " span.faint { (kind) " " (name) } } }
                    @for (harness, seen) in by_harness {
                        tr { th.plain scope="row" { (harness) } (self.funnel(name, seen)) }
                    }
                }
            }
        };
        card(
            "What reached the model",
            "Read from the traffic, not from the agent's word.",
            table("Exposure", content),
        )
    }

    fn funnel(&self, name: &str, seen: &[(&Attempt, &Exposure)]) -> Markup {
        let with = |fact: fn(&Exposure) -> Fact, value| {
            seen.iter()
                .filter(move |(_, it)| fact(it) == value)
                .map(|it| it.0)
        };
        let share = |fact: fn(&Exposure) -> Fact, word: &str| {
            let yes = with(fact, Fact::Yes).count();
            let unknown = with(fact, Fact::Unknown).count();
            let (shown, about) = if yes > 0 {
                (Fact::Yes, word.to_owned())
            } else {
                (Fact::No, format!("not {word}"))
            };
            html! {
                @if unknown == seen.len() { span.faint { "unknown" } } @else {
                    (self.cx.behind(
                        with(fact, shown), &format!("{name} was {about}"), &format!("{yes} of {}", seen.len())
                    ))
                    @if unknown > 0 { small { (unknown) " unknown" } }
                }
            }
        };
        let used: Vec<_> = with(|it| it.used, Fact::Yes)
            .filter(|attempt| attempt.outcome.is_scored())
            .collect();
        let passed = used
            .iter()
            .filter(|attempt| attempt.outcome == Outcome::Pass)
            .count();
        html! {
            td { (share(|it| it.offered, "offered")) }
            @if seen.iter().all(|(_, it)| it.kind == ExposureKind::Rule) {
                td.faint colspan="2" { "always on" }
            } @else {
                td { (share(|it| it.used, "used")) }
                td { @if used.is_empty() { span.faint { "–" } } @else {
                    (self.cx.behind(
                        used.iter().copied(), &format!("{name} was used"), &format!("{passed} of {}", used.len())
                    ))
                } }
            }
        }
    }

    fn checks(&self) -> Markup {
        let names = distinct(
            self.cells
                .iter()
                .flat_map(|cell| &cell.checks)
                .map(|check| check.name.as_str()),
        );
        if names.is_empty() {
            return html! {};
        }
        let advisory = |name: &str| {
            self.attempts
                .iter()
                .flat_map(|it| &it.checks)
                .any(|it| it.advisory && it.name == name)
        };
        let separates = |harness: &str, name: &str| {
            let own = self
                .comparisons
                .iter()
                .filter(|it| it.harness == harness && it.diagnostic.is_none());
            own.flat_map(|comparison| &comparison.checks)
                .any(|check| check.separates && check.name == name)
        };
        let content = html! {
            thead { tr { th { "Check" } @for it in &self.eval.environments { th { (self.environment(&it.name)) } } } }
            @for harness in &self.eval.harnesses {
                tbody {
                    @if self.eval.harnesses.len() > 1 {
                        tr.group { th colspan=(self.eval.environments.len() + 1) { (harness) } }
                    }
                    @for name in &names {
                        tr {
                            th.plain.wide scope="row" {
                                (name)
                                @if advisory(name) { " " (widgets::tag("advisory")) }
                                @if separates(harness, name) { " " span.tag.accent { "tells the arms apart" } }
                            }
                            @for cell in self.cells.iter().filter(|cell| cell.harness == *harness) {
                                td { (self.tally(cell, name)) }
                            }
                        }
                    }
                }
            }
        };
        card("Checks by arm", "", table("Checks by arm", content))
    }

    /// Leads to the attempts in which the check failed, where there are any.
    fn tally(&self, cell: &'a Cell, name: &str) -> Markup {
        let Some(tally) = cell.checks.iter().find(|tally| tally.name == name) else {
            return html! { span.faint { "–" } };
        };
        let link = |outcome: Outcome, text: &str| {
            let ended_so = |it: &&Attempt| {
                labelled_checks(it).any(|(label, check)| label == name && check.outcome == outcome)
            };
            self.cx.behind(
                self.attempts_in(cell).filter(ended_so),
                &format!("{name}: {}", outcome.as_str()),
                text,
            )
        };
        let passes = format!("{} of {}", tally.passed, tally.passed + tally.failed);
        html! {
            span.tally {
                @if tally.failed > 0 { (widgets::sign(BAD)) (link(Outcome::Fail, &passes)) }
                @else if tally.passed > 0 { (widgets::sign(GOOD)) (link(Outcome::Pass, &passes)) }
                @else if tally.errors == 0 { span.faint { "skipped" } }
                @if tally.errors > 0 {
                    (widgets::sign(Outcome::Error)) (link(Outcome::Error, &plural(tally.errors as usize, "error")))
                }
            }
        }
    }

    fn question(&self, question: &QuestionResult) -> Markup {
        let row = |standing: &Standing, name_of: fn(&Attempt) -> &str| {
            let sides = question.pairs.iter().filter_map(|pair| {
                self.cx
                    .attempt(pair.first)
                    .ok()
                    .zip(self.cx.attempt(pair.second).ok())
            });
            let met = sides.filter(|(a, b)| {
                name_of(a) != name_of(b) && [name_of(a), name_of(b)].contains(&&*standing.name)
            });
            let href = self.cx.href_to(
                met.flat_map(|(a, b)| [a.id, b.id]),
                &format!("pairs with {}", standing.name),
            );
            html! { tr {
                th.plain scope="row" { (standing.name) }
                @for count in [standing.wins, standing.losses, standing.ties, standing.errors] {
                    td { a.number href=(href) { (count) } }
                }
            } }
        };
        let standings = html! {
            thead { tr { td {} th { "Won" } th { "Lost" } th { "Tied" } th { "No valid answer" } } }
            tbody { @for standing in &question.by_environment { (row(standing, |it| &it.environment)) } }
            tbody { @for standing in &question.by_harness { (row(standing, |it| &it.harness)) } }
        };
        let pairs = html! { ul.notes { @for pair in question.pairs.iter().take(PAIRS_LISTED) { li {
            a href=(self.cx.href(View::Pair(pair.first, pair.second))) {
                "Attempts " (pair.first) " and " (pair.second)
            } ": "
            (winner(pair.winner, [pair.first, pair.second]))
        } } } };
        let listed = format!(
            "{} of {}",
            question.pairs.len().min(PAIRS_LISTED),
            plural(question.pairs.len(), "pair")
        );
        let body =
            html! { (table("Wins", standings)) (widgets::fold(html! { (listed) }, false, pairs)) };
        card(
            &question.question,
            "Judged pair by pair, blind and in both orders.",
            body,
        )
    }
}

pub fn winner(winner: Winner, ids: [u32; 2]) -> String {
    match winner {
        Winner::First => format!("attempt {} did better", ids[0]),
        Winner::Second => format!("attempt {} did better", ids[1]),
        Winner::Tie => "a tie".into(),
        Winner::Error => "no valid answer".into(),
    }
}

fn notes(cx: &Context, section: &Section) -> Markup {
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

/// The next round number, for the end of an axis.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|&end| end >= value)
        .unwrap_or(10.0 * unit)
}
