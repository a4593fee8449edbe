//! A run's results, for a terminal.

use evalctl_base::text::plural;
use evalctl_record::store::{StoredRun, short_id};
use evalctl_record::{Analysis, Claim, GitState, Outcome, ReasonKind, Record, RunState};
use jiff::Timestamp;

use super::block::{Block, caveats, overall, totals};
use super::notes::Note;
use super::page::{Column, Page, Table, Tone, View, plain, span};
use super::text::{duration, usd};

/// A section of a block ends after this many notes; `summary.md` has the rest.
const MOST_NOTES: usize = 8;

/// Each eval's result block, then the run's verdict, its totals and what to try next.
pub fn results(record: &Record, view: View) -> String {
    let mut page = Page::new(view);
    write_results(&mut page, record, None);
    write_next_steps(&mut page, record, None);
    page.finish()
}

/// Like [`results`], with an analysis's sentences under each eval's answer, and advice that works from any folder.
pub fn results_with(
    run: &StoredRun,
    record: &Record,
    analysis: Option<&Analysis>,
    view: View,
) -> String {
    let mut page = Page::new(view);
    write_results(&mut page, record, analysis);
    write_next_steps(&mut page, record, way_to_project(run));
    page.finish()
}

/// The project's folder, quoted for a shell, when the current folder is outside it.
fn way_to_project(run: &StoredRun) -> Option<String> {
    let root = run.project_root()?.canonicalize().ok()?;
    let here = std::env::current_dir().ok()?.canonicalize().ok()?;
    if here.starts_with(&root) {
        return None;
    }
    let way = root.strip_prefix(&here).unwrap_or(&root).to_str()?;
    Some(shlex::try_quote(way).ok()?.into_owned())
}

/// The results of an earlier run, under when and where it ran, with its newest saved analysis.
pub fn stored_results(run: &StoredRun, record: &Record, view: View) -> String {
    let mut page = Page::new(view);
    page.say(
        0,
        &[span(
            format!(
                "Run {}",
                provenance(&record.run_id, record.timestamp, record.git.as_ref())
            ),
            Tone::Faint,
        )],
    );
    for warning in &record.warnings {
        page.say(0, &[span("warning:", Tone::Unsure), plain(warning)]);
    }
    write_results(&mut page, record, run.analyses().last());
    write_next_steps(&mut page, record, way_to_project(run));
    page.finish()
}

/// `3fa85f64, 2026-12-25 10:15 UTC, main at 0123456789`.
pub fn provenance(run_id: &str, timestamp: Timestamp, git: Option<&GitState>) -> String {
    let commit = git
        .map(|git| format!(", {}", commit(git)))
        .unwrap_or_default();
    format!(
        "{}, {}{commit}",
        short_id(run_id),
        timestamp.strftime("%Y-%m-%d %H:%M UTC")
    )
}

pub fn commit(git: &GitState) -> String {
    let branch = git
        .branch
        .as_ref()
        .map(|branch| format!("{branch} at "))
        .unwrap_or_default();
    format!(
        "{branch}{}{}",
        git.commit.chars().take(10).collect::<String>(),
        if git.dirty { " (dirty)" } else { "" }
    )
}

/// A line for each attempt. A column that is the same for all of them is left out.
pub fn attempt_list(record: &Record, view: View) -> String {
    use Column::{Number, Text};
    let names = ["eval", "case", "harness", "environment"].map(|name| (name, Text));
    let rest = [
        ("run", Number),
        ("cost", Number),
        ("time", Number),
        ("reason", Text),
    ];
    let mut table =
        Table::new(&[&[("attempt", Number), ("outcome", Text)][..], &names, &rest].concat());
    for attempt in &record.attempts {
        let mut row = vec![
            plain(attempt.id.to_string()),
            span(attempt.outcome.as_str(), attempt.outcome),
        ];
        row.extend(
            [
                &attempt.eval,
                &attempt.case,
                &attempt.harness,
                &attempt.environment,
            ]
            .map(plain),
        );
        let cost = attempt
            .usage
            .filter(|usage| usage.tokens() > 0)
            .map(|usage| usage.usd.map_or("unknown".into(), usd));
        let reason = if attempt.outcome == Outcome::Pass {
            String::new()
        } else {
            attempt.reason.clone()
        };
        row.extend(
            [
                attempt.run.to_string(),
                cost.unwrap_or_default(),
                duration(attempt.duration_seconds()),
                reason,
            ]
            .map(plain),
        );
        table.rows.push(row);
    }
    for column in 2..2 + names.len() {
        if table.rows.len() > 1
            && table
                .rows
                .iter()
                .all(|row| row[column].text == table.rows[0][column].text)
        {
            table
                .rows
                .iter_mut()
                .for_each(|row| row[column].text.clear());
        }
    }
    let mut page = Page::new(view);
    page.table(0, &table);
    write_verdict(&mut page, record);
    page.finish()
}

fn write_results(page: &mut Page, record: &Record, analysis: Option<&Analysis>) {
    let claims_on = |eval: Option<&String>| -> Vec<&Claim> {
        analysis
            .iter()
            .flat_map(|analysis| &analysis.claims)
            .filter(|claim| claim.eval.as_ref() == eval)
            .collect()
    };
    for block in Block::all(record) {
        write_block(page, &block, &claims_on(Some(&block.eval.name)));
    }
    write_verdict(page, record);
    claims_on(None)
        .iter()
        .for_each(|claim| write_claim(page, 2, claim));
    if let Some(analysis) = analysis {
        page.say(2, &[span(analysis_credit(analysis), Tone::Faint)]);
    }
}

pub fn write_claim(page: &mut Page, indent: usize, claim: &Claim) {
    page.say(indent, &[span("»", Tone::Accent), plain(&claim.text)]);
    if let Some(command) = &claim.command {
        page.say(indent + 2, &[span(command, Tone::Accent)]);
    }
}

pub fn analysis_credit(analysis: &Analysis) -> String {
    let kept = analysis.claims.len();
    let dropped = analysis.dropped.len();
    let claims = plural(kept + dropped, "claim");
    format!(
        "Lines marked » are by {}. Of its {claims}, {kept} matched the record; {dropped} dropped.",
        analysis.model
    )
}

fn write_block(page: &mut Page, block: &Block, claims: &[&Claim]) {
    let eval = block.eval;
    page.gap();
    page.say(
        0,
        &[
            span(block.status, eval.verdict),
            span(&eval.name, Tone::Strong),
            span(format!("({})", eval.file), Tone::Faint),
        ],
    );
    page.gap();
    block
        .answers
        .iter()
        .for_each(|note| write_note(page, 2, note));
    claims.iter().for_each(|claim| write_claim(page, 2, claim));
    page.gap();
    page.table(2, &block.cells);
    for table in &block.checks {
        let mut table = table.clone();
        if page.is_compact() {
            table.rows.retain(|row| {
                row.iter()
                    .any(|cell| matches!(cell.tone, Tone::Bad | Tone::Unsure))
            });
        }
        page.gap();
        page.table(2, &table);
    }
    for section in &block.sections {
        page.gap();
        page.say(2, &[span(section.title, Tone::Faint)]);
        section
            .notes
            .iter()
            .take(MOST_NOTES)
            .for_each(|note| write_note(page, 4, note));
        if section.notes.len() > MOST_NOTES {
            let more = format!(
                "and {} more, in the run's summary.md",
                section.notes.len() - MOST_NOTES
            );
            page.say(4, &[span(more, Tone::Faint)]);
        }
    }
}

pub fn write_note(page: &mut Page, indent: usize, note: &Note) {
    let attempts = note
        .attempt_list()
        .map(|list| format!("({list})"))
        .unwrap_or_default();
    page.say(
        indent,
        &[
            span(note.lead(), Tone::Strong),
            span(&note.text, note.tone),
            span(attempts, Tone::Faint),
        ],
    );
    for detail in &note.details {
        page.say(indent + 2, &[plain(detail)]);
    }
}

pub fn write_verdict(page: &mut Page, record: &Record) {
    if !record.overall.is_empty() {
        page.gap();
        overall(record)
            .iter()
            .for_each(|note| write_note(page, 0, note));
    }
    page.gap();
    let verdict = if record.state == RunState::Running {
        "RUNNING"
    } else {
        record.verdict.as_str()
    };
    page.say(
        0,
        &[
            span(verdict, record.verdict),
            span(totals(record), Tone::Strong),
        ],
    );
    for reason in &record.reasons {
        page.say(2, &[span(&reason.message, record.verdict)]);
    }
    for caveat in caveats(record) {
        page.say(
            2,
            &[span(
                caveat,
                if record.rehearsal {
                    Tone::Unsure
                } else {
                    Tone::Faint
                },
            )],
        );
    }
}

fn write_next_steps(page: &mut Page, record: &Record, project: Option<String>) {
    let id = short_id(&record.run_id);
    let first = |outcome| {
        record
            .attempts
            .iter()
            .find(|attempt| attempt.outcome == outcome)
    };
    let mut steps = Vec::new();
    match (
        first(Outcome::Error),
        first(Outcome::Fail),
        first(Outcome::Pass),
    ) {
        (Some(broken), ..) => steps.push((format!("show {id} {}", broken.id), "see what broke")),
        (_, Some(failed), _) => steps.push((
            format!("show {id} {}", failed.id),
            "see why an attempt failed",
        )),
        (.., Some(passed)) => steps.push((
            format!("show {id} {}", passed.id),
            "see what an attempt did",
        )),
        _ => {}
    }
    let unfinished = record
        .reasons
        .iter()
        .any(|r| matches!(r.kind, ReasonKind::Unfinished | ReasonKind::AttemptError));
    if unfinished && record.state != RunState::Running && record.rescored_from.is_none() {
        steps.push((
            format!("run --resume {id}"),
            "redo only what was not scored",
        ));
    }
    page.gap();
    for (command, purpose) in steps {
        let command = match &project {
            Some(folder) => format!("(cd {folder} && evalctl {command})"),
            None => format!("evalctl {command}"),
        };
        page.command(&command, purpose);
    }
}
