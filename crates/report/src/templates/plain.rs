//! The templates that are plain text.

use evalctl_record::{Comparison, Outcome, Record};

use crate::block::{Block, caveats, totals};
use crate::page::{Column, Page, Table, View, plain};
use crate::terminal::{write_note, write_verdict};
use crate::text::{for_log, one_line, percent, points, usd};

pub fn summary(record: &Record) -> String {
    let mut page = Page::new(View::PLAIN);
    write_verdict(&mut page, record);
    page.gap();
    for block in Block::all(record) {
        page.say(0, &[plain(block.status), plain(&block.eval.name)]);
        block
            .answers
            .iter()
            .for_each(|note| write_note(&mut page, 2, note));
    }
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
        ("errors", Number),
        ("cost", Number),
        ("lift", Number),
        ("95% interval", Text),
        ("verdict", Text),
    ]);
    let comparisons = if record.rehearsal {
        &[]
    } else {
        &record.comparisons[..]
    };
    let lift = |comparison: Option<&Comparison>| {
        let interval = comparison
            .and_then(|c| c.interval)
            .map(|[low, high]| format!("{} to {}", points(low), points(high)));
        [
            comparison.and_then(|c| c.lift).map(points),
            interval,
            comparison.map(|c| c.verdict.to_string()),
        ]
        .map(Option::unwrap_or_default)
    };
    for cell in &record.cells {
        let is_its = |c: &&Comparison| {
            (&c.eval, &c.harness, &c.variant) == (&cell.eval, &cell.harness, &cell.environment)
        };
        let counts = [
            format!("{}/{}", cell.passed, cell.passed + cell.failed),
            cell.pass_rate.map_or("-".into(), percent),
            cell.errors.to_string(),
            cell.mean.usd.map(usd).unwrap_or_default(),
        ];
        let row = [&cell.eval, &cell.harness, &cell.environment]
            .into_iter()
            .cloned()
            .chain(counts);
        table.rows.push(
            row.chain(lift(comparisons.iter().find(is_its)))
                .map(plain)
                .collect(),
        );
    }
    for pooled in comparisons.iter().filter(|comparison| comparison.pooled) {
        let row = [
            &pooled.eval,
            &pooled.harness,
            &pooled.variant,
            "",
            "",
            "",
            "",
        ]
        .map(str::to_owned);
        table.rows.push(
            row.into_iter()
                .chain(lift(Some(pooled)))
                .map(plain)
                .collect(),
        );
    }
    let mut page = Page::new(View::PLAIN);
    page.table(0, &table);
    write_verdict(&mut page, record);
    page.finish()
}

/// Each line starts with a word of ours, so that it can be searched for and none can be forged.
pub fn ci(record: &Record) -> String {
    let mut lines = Vec::new();
    for block in Block::all(record) {
        let name = &block.eval.name;
        lines.push(format!("eval {} {name}", block.eval.verdict.as_str()));
        lines.extend(
            block
                .answers
                .iter()
                .map(|note| format!("answer {name}: {}", note.sentence())),
        );
    }
    for attempt in record
        .attempts
        .iter()
        .filter(|attempt| matches!(attempt.outcome, Outcome::Fail | Outcome::Error))
    {
        let place = format!(
            "{} / {} / {} / {}",
            attempt.eval, attempt.case, attempt.harness, attempt.environment
        );
        lines.push(format!(
            "attempt {} {} {place}: {}",
            attempt.id,
            attempt.outcome.as_str(),
            attempt.reason
        ));
    }
    lines.extend(
        record
            .reasons
            .iter()
            .map(|reason| format!("reason {}", reason.message)),
    );
    lines.extend(
        caveats(record)
            .iter()
            .map(|caveat| format!("note {caveat}")),
    );
    lines.push(format!(
        "run {} {} {}",
        record.verdict.as_str(),
        record.run_id,
        totals(record).replace(" · ", "; ")
    ));
    lines
        .iter()
        .map(|line| for_log(&one_line(line)) + "\n")
        .collect()
}
