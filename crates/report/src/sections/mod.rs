//! The titled sections of a result block, which follow its tables.

mod exposure;
mod problems;
pub mod server;

use evalctl_record::store::short_id;
use evalctl_record::{Attempt, Cell, Finding, Label, Standing, Stop};
pub use exposure::{Sighting, shows_exposure};
use indexmap::{IndexMap, IndexSet};
pub use problems::failed_checks;

use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::Tone;
use crate::text::{json_name, percent};
use crate::wording;

pub const FAILURES: &str = "Why attempts failed";
pub const ERRORS: &str = "Errors, which are not scored";
pub const REFUSED_HOSTS: &str = "Refused hosts";
pub const DIAGNOSTICS: &str = "Diagnostics";
pub const JUDGE_AND_LABELS: &str = "The judge against the labels";
pub const REMARKS: &str = "Also worth knowing";

pub struct Section {
    pub title: &'static str,
    pub notes: Vec<Note>,
}

/// The sections that have something to say.
pub fn of(results: &EvalResults) -> Vec<Section> {
    let by_cell = |notes_of: fn(&EvalResults, &Cell) -> Vec<Note>| {
        let cells = results.cells.iter();
        cells.flat_map(|cell| notes_of(results, cell)).collect()
    };
    let sections = [
        (FAILURES, by_cell(problems::failures)),
        (ERRORS, by_cell(problems::errors)),
        ("What reached the model", by_cell(exposure::notes)),
        (REFUSED_HOSTS, problems::refused_hosts(results)),
        (
            "Requests that no mock answered",
            problems::unmatched_requests(results),
        ),
        (JUDGE_AND_LABELS, agreement(results)),
        (DIAGNOSTICS, diagnostics(results)),
        ("Lift by case", case_lifts(results)),
        ("Effort for each attempt", effort(results)),
        ("Over several tries", by_cell(tries)),
        ("Questions", questions(results)),
        (REMARKS, by_cell(remarks)),
    ];
    sections
        .into_iter()
        .map(|(title, notes)| Section { title, notes })
        .filter(|section| !section.notes.is_empty())
        .collect()
}

/// Each note leads to the attempts on which the two disagree.
pub fn agreement(results: &EvalResults) -> Vec<Note> {
    let record = results.record;
    let mut notes = Vec::new();
    for arm in record
        .agreement
        .iter()
        .filter(|it| it.eval == results.eval.name)
    {
        let id = evalctl_record::ArmId::new(&arm.harness, &arm.environment);
        let disagreeing = results.attempts.iter().copied().filter(|attempt| {
            let mut checks = attempt.checks.iter();
            attempt.arm() == id
                && checks.any(|it| Label::agrees(&record.labels, attempt, it) == Some(false))
        });
        let name = results.names.arm(&arm.harness, &arm.environment);
        notes.push(
            Note::new(name, wording::agreement(arm), Tone::Plain)
                .shown_by(Vec::from_iter(disagreeing)),
        );
    }
    if let Some(compared) = record
        .judges_compared
        .as_ref()
        .filter(|_| !notes.is_empty())
    {
        notes.push(Note::new(
            "the whole run",
            wording::judges_compared(compared),
            Tone::Plain,
        ));
    }
    notes
}

fn diagnostics(results: &EvalResults) -> Vec<Note> {
    let record = results.record;
    let mut notes = Vec::new();
    for diagnosis in &record.diagnoses {
        if diagnosis.eval != results.eval.name || record.rehearsal {
            continue;
        }
        let tone = if diagnosis.finding == Finding::Works {
            Tone::Good
        } else {
            Tone::Unsure
        };
        let arm = results.names.arm(&diagnosis.harness, &diagnosis.variant);
        notes.push(Note::new(arm, &diagnosis.message, tone));
    }
    for comparison in &results.comparisons {
        if comparison.diagnostic.is_some() {
            notes.push(wording::comparison_note(record, comparison));
        }
    }
    notes
}

fn case_lifts(results: &EvalResults) -> Vec<Note> {
    let mut notes = Vec::new();
    for comparison in results.variant_comparisons() {
        if let Some(lifts) = wording::case_lifts(comparison) {
            notes.push(Note::new(
                results.names.pair(comparison),
                lifts,
                Tone::Plain,
            ));
        }
    }
    notes
}

fn effort(results: &EvalResults) -> Vec<Note> {
    results
        .variant_comparisons()
        .filter_map(|comparison| wording::effort_note(results.names.pair(comparison), comparison))
        .collect()
}

fn tries(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    // A cell that always or never passes needs no more figures than its pass count.
    if cell.passed == 0 || cell.failed == 0 {
        return Vec::new();
    }
    let mut parts = chances_over_tries(cell);
    if cell.checks.len() > 1
        && let Some(share) = cell.checks_passed
    {
        parts.push(format!("{} of checks passed", percent(share)));
    }
    if parts.is_empty() {
        return Vec::new();
    }
    vec![Note::new(
        results.name_of(cell),
        parts.join(", "),
        Tone::Plain,
    )]
}

/// pass@k and pass^k for three tries, or for two where a case had no more.
pub fn chances_over_tries(cell: &Cell) -> Vec<String> {
    let Some(tries) = cell.tries.iter().rfind(|tries| (2..=3).contains(&tries.k)) else {
        return Vec::new();
    };
    vec![
        format!("pass@{} {}", tries.k, percent(tries.pass_at_k)),
        format!("pass^{} {}", tries.k, percent(tries.pass_all_k)),
    ]
}

fn questions(results: &EvalResults) -> Vec<Note> {
    let mut notes = Vec::new();
    for question in results.questions() {
        let standings = question.by_environment.iter().chain(&question.by_harness);
        let mut note = Note::new(&question.question, "", Tone::Plain);
        note.details = standings.map(standing_line).collect();
        if note.details.is_empty() {
            note.text = "no pair was judged".to_owned();
        }
        notes.push(note);
    }
    notes
}

fn standing_line(standing: &Standing) -> String {
    let mut line = format!(
        "{}: won {}, lost {}, tied {}",
        standing.name, standing.wins, standing.losses, standing.ties
    );
    if standing.errors > 0 {
        line += &format!(", {} without a valid answer", standing.errors);
    }
    line
}

/// Facts that change no outcome, but change what it means.
fn remarks(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    let mut by_fact: IndexMap<String, Vec<&Attempt>> = IndexMap::new();
    for attempt in results.attempts_in(cell) {
        if !attempt.outcome.is_scored() {
            continue;
        }
        for fact in facts_about(attempt) {
            by_fact.entry(fact).or_default().push(attempt);
        }
    }
    let arm = results.name_of(cell);
    by_fact
        .into_iter()
        .map(|(fact, attempts)| Note::new(&arm, fact, Tone::Plain).shown_by(attempts))
        .collect()
}

fn facts_about(attempt: &Attempt) -> IndexSet<String> {
    let mut facts = IndexSet::new();
    if let Some(source) = &attempt.reused_from {
        facts.insert(format!("reused from run {}", short_id(&source.run_id)));
    }
    facts.extend(attempt.stop.and_then(stop_note));
    if attempt.idle {
        facts.insert("the agent replied, but called no tool and changed nothing".to_owned());
    }
    if attempt.turns.iter().any(|turn| turn.cut.is_some()) {
        facts.insert("a limit cut the captured changes".to_owned());
    }
    for check in attempt.checks.iter().filter(|check| check.not_redone) {
        facts.insert(format!("{} was not graded again", check.name));
    }
    facts
}

/// How the agent stopped, unless it simply finished.
pub fn stop_note(stop: Stop) -> Option<String> {
    let how = match stop {
        Stop::Finished => return None,
        Stop::Failed => "ended with an error".into(),
        Stop::Timeout => "timed out".into(),
        Stop::OutOfMemory => "ran out of memory".into(),
        Stop::OutOfDisk => "wrote more than its disk allowance".into(),
        Stop::Budget => "spent the attempt's budget".into(),
        other => format!("was {}", json_name(&other)),
    };
    Some(format!("the agent {how}"))
}
