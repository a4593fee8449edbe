//! A run's results, for a terminal.

use super::block::{Block, caveats, totals};
use super::notes::Note;
use super::page::{Page, Tone, View, plain, span};
use crate::record::store::short_id;
use crate::record::{Outcome, ReasonKind, Record, RunState};

/// A section of a block ends after this many notes; `evalctl show --attempts` has the rest.
const MOST_NOTES: usize = 8;

/// Each eval's result block, then the run's verdict, its totals and what to try next.
pub fn results(record: &Record, view: View) -> String {
    let mut page = Page::new(view);
    for block in Block::all(record) {
        write_block(&mut page, &block);
    }
    write_verdict(&mut page, record);
    write_next_steps(&mut page, record);
    page.finish()
}

fn write_block(page: &mut Page, block: &Block) {
    let eval = block.eval;
    page.gap();
    page.say(0, &[span(eval.verdict.as_str(), eval.verdict), span(&eval.name, Tone::Strong), span(&eval.file, Tone::Faint)]);
    page.gap();
    block.answers.iter().for_each(|note| write_note(page, 2, note));
    page.gap();
    page.table(2, &block.cells);
    for table in &block.checks {
        let mut table = table.clone();
        if page.is_compact() {
            table.rows.retain(|row| row.iter().any(|cell| matches!(cell.tone, Tone::Bad | Tone::Unsure)));
        }
        page.gap();
        page.table(2, &table);
    }
    for section in &block.sections {
        page.gap();
        page.say(2, &[span(section.title, Tone::Faint)]);
        section.notes.iter().take(MOST_NOTES).for_each(|note| write_note(page, 4, note));
        if section.notes.len() > MOST_NOTES {
            let more = format!("and {} more, in the run's summary.md", section.notes.len() - MOST_NOTES);
            page.say(4, &[span(more, Tone::Faint)]);
        }
    }
}

pub fn write_note(page: &mut Page, indent: usize, note: &Note) {
    let attempts = note.attempt_list().map(|list| format!("({list})")).unwrap_or_default();
    page.say(indent, &[span(note.lead(), Tone::Strong), span(&note.text, note.tone), span(attempts, Tone::Faint)]);
    for detail in &note.details {
        page.say(indent + 2, &[plain(detail)]);
    }
}

pub fn write_verdict(page: &mut Page, record: &Record) {
    page.gap();
    let verdict = if record.state == RunState::Running { "RUNNING" } else { record.verdict.as_str() };
    page.say(0, &[span(verdict, record.verdict), span(totals(record), Tone::Strong)]);
    for reason in &record.reasons {
        page.say(2, &[span(&reason.message, record.verdict)]);
    }
    for caveat in caveats(record) {
        page.say(2, &[span(caveat, if record.rehearsal { Tone::Unsure } else { Tone::Faint })]);
    }
}

fn write_next_steps(page: &mut Page, record: &Record) {
    let id = short_id(&record.run_id);
    let first = |outcome| record.attempts.iter().find(|attempt| attempt.outcome == outcome);
    let mut steps = Vec::new();
    match (first(Outcome::Error), first(Outcome::Fail), first(Outcome::Pass)) {
        (Some(broken), ..) => steps.push((format!("show {id} {}", broken.id), "see what broke")),
        (_, Some(failed), _) => steps.push((format!("show {id} {}", failed.id), "see why an attempt failed")),
        (.., Some(passed)) => steps.push((format!("show {id} {}", passed.id), "see what an attempt did")),
        _ => {}
    }
    let unfinished = record.reasons.iter().any(|r| matches!(r.kind, ReasonKind::Unfinished | ReasonKind::AttemptError));
    if unfinished && record.state != RunState::Running && record.rescored_from.is_none() {
        steps.push((format!("run --resume {id}"), "redo only what was not scored"));
    }
    page.gap();
    for (command, purpose) in steps {
        page.say(0, &[span(format!("evalctl {command}"), Tone::Accent), span(format!("# {purpose}"), Tone::Faint)]);
    }
}
