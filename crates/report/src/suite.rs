//! A suite of many evals in a few lines. Each is too small to say anything by itself.

use evalctl_base::text::plural;
use evalctl_record::{ArmId, Cell, EvalInfo, Fact, LiftMeasure, Record};
use indexmap::{IndexMap, IndexSet};

use crate::note::Note;
use crate::page::{Column, Span, Table, Tone, plain};
use crate::sections::shows_exposure;
use crate::text::percent;
use crate::wording::ArmNames;

/// A suite with more evals than this would scroll its answer out of sight.
const MOST_BLOCKS: usize = 6;

pub fn is_large(record: &Record) -> bool {
    record.settings.suite && record.evals.len() > MOST_BLOCKS
}

/// Whether the table says all that matters of this eval: nothing broke, and the suite decides for it.
pub fn covers(record: &Record, eval: &EvalInfo) -> bool {
    let mut own = record.comparisons.iter().filter(|it| it.eval == eval.name);
    let has_reason = record
        .reasons
        .iter()
        .any(|it| it.eval.as_ref() == Some(&eval.name));
    is_large(record) && !has_reason && own.all(|it| it.in_suite && it.withheld.is_none())
}

fn arms(record: &Record) -> Vec<ArmId> {
    Vec::from_iter(IndexSet::<_>::from_iter(
        record.evals.iter().flat_map(EvalInfo::arms),
    ))
}

pub fn table(record: &Record) -> Table {
    let arms = arms(record);
    let names = ArmNames::among(&arms);
    let mut table = Table::new(&[("eval", Column::Text)]);
    table.columns.extend(
        arms.iter()
            .map(|arm| (names.arm(&arm.harness, &arm.environment), Column::Number)),
    );
    for eval in &record.evals {
        let figure = |arm: &ArmId| {
            let is_its = |it: &&Cell| {
                it.eval == eval.name
                    && it.harness == arm.harness
                    && it.environment == arm.environment
            };
            let cell = record.cells.iter().find(is_its)?;
            let mut text = match (eval.measure, cell.score) {
                (LiftMeasure::Score, Some(score)) => percent(score),
                _ => format!("{}/{}", cell.passed, cell.passed + cell.failed),
            };
            if cell.errors > 0 {
                text += &format!(", {}", plural(cell.errors as usize, "error"));
            }
            Some(plain(text))
        };
        let figures = arms
            .iter()
            .map(|arm| figure(arm).unwrap_or_else(Span::default));
        table
            .rows
            .push([plain(&eval.name)].into_iter().chain(figures).collect());
    }
    table
}

/// How often each skill, rule and server was offered and used, over all the evals.
pub fn exposure(record: &Record) -> Vec<Note> {
    let names = ArmNames::among(&arms(record));
    let mut seen: IndexMap<_, Vec<_>> = IndexMap::new();
    for attempt in record.attempts.iter().filter(|it| shows_exposure(it)) {
        for item in &attempt.exposure {
            let key = (
                names.arm(&attempt.harness, &attempt.environment),
                item.kind.in_words(),
                &item.name,
            );
            seen.entry(key).or_default().push([item.offered, item.used]);
        }
    }
    let note = |((arm, kind, name), facts): ((String, &str, &String), Vec<[Fact; 2]>)| {
        let share = |at: usize| {
            let count = |fact| facts.iter().filter(|it| it[at] == fact).count();
            match facts.len() - count(Fact::Unknown) {
                0 => "unknown".to_owned(),
                known => format!("{} of {known}", count(Fact::Yes)),
            }
        };
        Note::new(
            arm,
            format!("{kind} {name}: offered {}, used {}", share(0), share(1)),
            Tone::Plain,
        )
    };
    seen.into_iter().map(note).collect()
}
