//! What there is to say about one eval's result, in order of importance. The terminal, Markdown
//! and the digest for `analyze` all lay out the same [`Block`], so they cannot disagree.

use evalctl_base::text::plural;
use evalctl_record::{Cell, EvalInfo, Outcome, Record, TestCounts};
use indexmap::IndexSet;

use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::{Column, Span, Table, Tone, plain, span};
use crate::sections::{self, Section};
use crate::text::{duration, percent, quantity, usd};
use crate::wording;

/// A shorter time would be shown as zero.
const SHORTEST_SECONDS: f64 = 0.005;

pub struct Block<'a> {
    pub eval: &'a EvalInfo,
    /// Its verdict, or that it has none yet.
    pub status: &'static str,
    /// The answer: the eval's headline and a line for each comparison, or else the pass count.
    pub answers: Vec<Note>,
    pub cells: Table,
    /// Each check by arm, in a table for each harness when there are several of both.
    pub checks: Vec<Table>,
    pub sections: Vec<Section>,
}

impl<'a> Block<'a> {
    /// Each eval's block, to be read by itself.
    pub fn all(record: &'a Record) -> impl Iterator<Item = Self> {
        record
            .evals
            .iter()
            .map(move |eval| Self::new(record, eval, true))
    }

    /// The same, for a report that opens with the run's headline. With one eval, that is the
    /// eval's headline too, and is not repeated.
    pub fn under_run_headline(record: &'a Record) -> impl Iterator<Item = Self> {
        let with_headline = record.evals.len() > 1;
        record
            .evals
            .iter()
            .map(move |eval| Self::new(record, eval, with_headline))
    }

    fn new(record: &'a Record, eval: &'a EvalInfo, with_headline: bool) -> Self {
        let results = EvalResults::new(record, eval);
        let mut answers = answers(&results);
        if let Some(headline) = wording::eval_headline(record, eval) {
            // The headline's advice is not given a second time just under it.
            for answer in &mut answers {
                answer
                    .details
                    .retain(|detail| !headline.text.contains(detail));
            }
            if with_headline {
                answers.insert(0, headline);
            }
        }
        if let Some(left_out) = wording::servers_left_out(std::slice::from_ref(eval))
            && with_headline
        {
            answers.insert(1, Note::new("", left_out, Tone::Unsure));
        }
        Self {
            eval,
            status: wording::status(record, eval.verdict),
            answers,
            cells: cell_table(&results),
            checks: check_tables(&results),
            sections: sections::of(&results),
        }
    }

    /// Why attempts broke or failed.
    pub fn problems(&self) -> impl Iterator<Item = &Note> {
        let titled = |title| {
            self.sections
                .iter()
                .filter(move |section| section.title == title)
        };
        titled(sections::ERRORS)
            .chain(titled(sections::FAILURES))
            .flat_map(|section| &section.notes)
    }
}

fn answers(results: &EvalResults) -> Vec<Note> {
    let mut comparisons: Vec<_> = results.variant_comparisons().collect();
    if comparisons.is_empty() {
        return vec![Note::new("", pass_count(results), results.eval.verdict)];
    }
    comparisons.sort_by_key(|comparison| !comparison.pooled);
    comparisons
        .into_iter()
        .map(|comparison| wording::comparison_note(results.record, comparison))
        .collect()
}

fn pass_count(results: &EvalResults) -> String {
    let count = |outcome| {
        results
            .attempts
            .iter()
            .filter(|it| it.outcome == outcome)
            .count()
    };
    let passed = count(Outcome::Pass);
    let mut text = match passed + count(Outcome::Fail) {
        0 => "no attempt was scored".to_owned(),
        scored => format!("{passed} of {} passed", plural(scored, "attempt")),
    };
    let checks = results.attempts.iter().flat_map(|attempt| &attempt.checks);
    if let Some(tests) = TestCounts::total(checks.filter_map(|check| check.tests.as_ref())) {
        text += &format!("; {}", wording::test_counts(&tests));
    }
    text
}

/// A column in which every row is empty is left out when the table is laid out.
fn cell_table(results: &EvalResults) -> Table {
    use Column::{Bar, Number, Text};
    // With one harness, the rows do not name it, so the heading does.
    let heading = match results.cells.first() {
        Some(cell) if !results.names.has_several_harnesses() => cell.harness.as_str(),
        _ => "",
    };
    let mut table = Table::new(&[
        (heading, Text),
        ("", Bar),
        ("passed", Number),
        ("rate", Number),
        ("score", Number),
        ("errors", Number),
        ("not run", Number),
        ("cost", Number),
        ("tokens", Number),
        ("time", Number),
    ]);
    table.rows = results
        .cells
        .iter()
        .map(|cell| cell_row(results, cell))
        .collect();
    table
}

fn cell_row(results: &EvalResults, cell: &Cell) -> Vec<Span> {
    let count = |count: u32, tone| match count {
        0 => Span::default(),
        _ => span(count.to_string(), tone),
    };
    // An agent that calls no model has no cost to show, where one that does may have an unknown
    // one.
    let spent = |value: Option<f64>, show: fn(f64) -> String| {
        if !calls_a_model(results.record, cell) {
            return Span::default();
        }
        span(value.map_or("unknown".into(), show), Tone::Faint)
    };
    let mut score = String::new();
    if results.shows_scores {
        score = cell.score.map_or("-".into(), percent);
    }
    let time = cell
        .mean
        .agent_seconds
        .filter(|seconds| *seconds >= SHORTEST_SECONDS);
    vec![
        plain(results.name_of(cell)),
        span(
            results.deciding_figure(cell).map(bar).unwrap_or_default(),
            Tone::Accent,
        ),
        span(
            format!("{}/{}", cell.passed, cell.passed + cell.failed),
            Tone::Strong,
        ),
        plain(cell.pass_rate.map_or("-".into(), percent)),
        plain(score),
        count(cell.errors, Tone::Unsure),
        count(cell.skipped, Tone::Faint),
        spent(cell.mean.usd, usd),
        spent(cell.mean.tokens, quantity),
        span(time.map(duration).unwrap_or_default(), Tone::Faint),
    ]
}

fn calls_a_model(record: &Record, cell: &Cell) -> bool {
    let has_provider = record
        .harnesses
        .iter()
        .any(|harness| harness.id == cell.harness && harness.provider.is_some());
    let used_tokens = cell.mean.tokens.is_some_and(|tokens| tokens > 0.0);
    cell.pass_rate.is_some() && (has_provider || used_tokens)
}

fn bar(rate: f64) -> String {
    let mut tenths = (rate.clamp(0.0, 1.0) * 10.0).round() as usize;
    // Only a rate of exactly none or all gets an empty or a full bar.
    if rate > 0.0 && rate < 1.0 {
        tenths = tenths.clamp(1, 9);
    }
    "█".repeat(tenths) + &"░".repeat(10 - tenths)
}

fn check_tables(results: &EvalResults) -> Vec<Table> {
    let eval = results.eval;
    let mut tables = Vec::new();
    if eval.harnesses.len() <= 1 || eval.environments.len() <= 1 {
        tables.push(check_table(results, None));
    } else {
        for harness in &eval.harnesses {
            tables.push(check_table(results, Some(harness)));
        }
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// The table of one of the eval's harnesses, or with `None`, of all cells.
fn check_table(results: &EvalResults, harness: Option<&str>) -> Table {
    let (title, cells) = match harness {
        Some(harness) => (format!("checks on {harness}"), results.cells_for(harness)),
        None => ("checks".to_owned(), results.cells.clone()),
    };
    let mut table = Table::new(&[(&title, Column::Text)]);
    for cell in &cells {
        let is_named_by_title = harness == Some(cell.harness.as_str());
        let heading = if is_named_by_title {
            cell.environment.clone()
        } else {
            results.name_of(cell)
        };
        table.columns.push((heading, Column::Number));
    }
    table.columns.push((String::new(), Column::Text));

    let tallies = cells.iter().flat_map(|cell| &cell.checks);
    let labels: IndexSet<_> = tallies.map(|tally| &tally.name).collect();
    for label in labels {
        let mut remarks = results.check_remarks(label);
        if results.separates_arms(label, harness) {
            remarks.push("tells the arms apart".to_owned());
        }
        let mut row = vec![plain(label)];
        row.extend(cells.iter().map(|cell| check_tally(cell, label)));
        row.push(span(remarks.join(", "), Tone::Faint));
        table.rows.push(row);
    }
    table
}

fn check_tally(cell: &Cell, label: &str) -> Span {
    let Some(tally) = cell.checks.iter().find(|tally| tally.name == label) else {
        return span("-", Tone::Faint);
    };
    let graded = tally.passed + tally.failed;
    if graded > 0 {
        let tone = if tally.failed == 0 {
            Tone::Good
        } else {
            Tone::Bad
        };
        span(format!("{}/{graded}", tally.passed), tone)
    } else if tally.errors > 0 {
        span("error", Tone::Unsure)
    } else {
        span("skipped", Tone::Faint)
    }
}
