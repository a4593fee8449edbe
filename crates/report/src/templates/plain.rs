//! The templates that are plain text.

use evalctl_record::{Cell, Comparison, Outcome, Record};

use crate::block::Block;
use crate::eval_results::EvalResults;
use crate::page::{Column, Page, Span, Table, View, plain};
use crate::terminal::{write_note, write_opening, write_totals};
use crate::text::{for_log, one_line, percent, points, usd};
use crate::wording::{self, ArmNames};

pub fn summary(record: &Record) -> String {
    let mut page = Page::new(View::PLAIN);
    write_opening(&mut page, record);
    page.gap();
    for block in Block::under_run_headline(record) {
        page.say(0, &[plain(block.status), plain(&block.eval.name)]);
        for answer in &block.answers {
            write_note(&mut page, 2, answer);
        }
    }
    write_totals(&mut page, record);
    page.finish()
}

pub fn table(record: &Record) -> String {
    use Column::{Number, Text};
    let mut table = Table::new(&[
        ("eval", Text),
        ("harness", Text),
        ("environment", Text),
        ("passed", Number),
        ("rate", Number),
        ("score", Number),
        ("errors", Number),
        ("cost", Number),
        ("lift", Number),
        ("95% interval", Text),
        ("verdict", Text),
    ]);
    for eval in &record.evals {
        let results = EvalResults::new(record, eval);
        for cell in &results.cells {
            let place = [&cell.eval, cell.harness.as_str(), &cell.environment].map(plain);
            let start = [&place[..], &counts(&results, cell)].concat();
            let is_variant = |comparison: &&&Comparison| {
                comparison.variant == cell.environment
                    && comparison.variant_cell().harness == cell.harness
            };
            // A variant has a row for each of its baselines, and any other cell has one.
            let own: Vec<_> = results.comparisons.iter().filter(is_variant).collect();
            if own.is_empty() {
                table
                    .rows
                    .push([&start[..], &<[Span; 3]>::default()].concat());
            }
            for comparison in own {
                table
                    .rows
                    .push([&start[..], &lift(results.names, comparison)].concat());
            }
        }
        for pooled in results
            .comparisons
            .iter()
            .filter(|comparison| comparison.pooled)
        {
            let place = [&pooled.eval, pooled.harness.as_str(), &pooled.variant].map(plain);
            let no_counts = <[Span; 5]>::default();
            table
                .rows
                .push([&place[..], &no_counts, &lift(results.names, pooled)].concat());
        }
    }
    let mut page = Page::new(View::PLAIN);
    write_opening(&mut page, record);
    page.gap();
    page.table(0, &table);
    write_totals(&mut page, record);
    page.finish()
}

fn counts(results: &EvalResults, cell: &Cell) -> [Span; 5] {
    let score = match cell.score {
        Some(score) if results.shows_scores => percent(score),
        _ => String::new(),
    };
    [
        plain(format!("{}/{}", cell.passed, cell.passed + cell.failed)),
        plain(cell.pass_rate.map_or("-".into(), percent)),
        plain(score),
        plain(cell.errors.to_string()),
        plain(cell.mean.usd.map(usd).unwrap_or_default()),
    ]
}

fn lift(names: ArmNames, comparison: &Comparison) -> [Span; 3] {
    [
        plain(comparison.lift.map(points).unwrap_or_default()),
        plain(
            comparison
                .interval
                .map(wording::interval_range)
                .unwrap_or_default(),
        ),
        plain(wording::verdict_label(comparison) + &wording::terms(names, comparison)),
    ]
}

/// Each line starts with a word of ours, so that it can be searched for and none can be forged.
pub fn ci(record: &Record) -> String {
    let mut lines = Vec::new();
    let mut opening = vec![wording::run_headline(record)];
    opening.extend(wording::overall_notes(record));
    for note in opening {
        lines.push(format!("result {}", note.in_one_line()));
    }
    for block in Block::under_run_headline(record) {
        let name = &block.eval.name;
        lines.push(format!("eval {} {name}", block.eval.verdict.as_str()));
        for answer in &block.answers {
            lines.push(format!("answer {name}: {}", answer.in_one_line()));
        }
    }
    for attempt in &record.attempts {
        if matches!(attempt.outcome, Outcome::Fail | Outcome::Error) {
            let place = format!(
                "{} / {} / {} / {}",
                attempt.eval, attempt.case, attempt.harness, attempt.environment
            );
            let outcome = attempt.outcome.as_str();
            lines.push(format!(
                "attempt {} {outcome} {place}: {}",
                attempt.id, attempt.reason
            ));
        }
    }
    for reason in &record.reasons {
        lines.push(format!("reason {}", reason.message));
    }
    for caveat in wording::caveats(record) {
        lines.push(format!("note {caveat}"));
    }
    let totals = wording::totals(record).replace(" · ", "; ");
    lines.push(format!(
        "run {} {} {totals}",
        record.verdict.as_str(),
        record.run_id
    ));
    lines
        .iter()
        .map(|line| for_log(&one_line(line)) + "\n")
        .collect()
}
