//! A run's results, for a terminal.

use std::ops::Range;

use evalctl_base::text::plural;
use evalctl_record::store::{StoredRun, short_id};
use evalctl_record::{
    Analysis, Attempt, Claim, GitState, Outcome, ReasonKind, Record, RunState, Usage,
};
use jiff::Timestamp;

use super::block::Block;
use super::note::Note;
use super::page::{Column, Page, Span, Table, Tone, View, plain, span};
use super::text::{duration, percent, usd};
use super::{suite, wording};

/// A section of a block ends after this many notes; `summary.md` has the rest.
const MOST_NOTES: usize = 8;

/// Each eval's result block, then the run's verdict, its totals and what to try next.
pub fn results(record: &Record, view: View) -> String {
    let mut page = Page::new(view);
    write_results(&mut page, record, None);
    write_next_steps(&mut page, record, None);
    page.finish()
}

/// Like [`results`], with an analysis's sentences under each eval's answer, and advice that works
/// from any folder.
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
    let analysis = run.analyses().pop();
    let is_outdated = analysis.as_ref().is_some_and(|it| it.is_outdated(record));
    write_results(
        &mut page,
        record,
        analysis.as_ref().filter(|_| !is_outdated),
    );
    if is_outdated {
        let text = "The saved analysis is older than these results, so it is left out; `evalctl analyze --save` writes a new one.";
        page.say(2, &[span(text, Tone::Faint)]);
    }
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
    /// The columns from `eval` to `environment`.
    const PLACE_COLUMNS: Range<usize> = 2..6;
    let mut table = Table::new(&[
        ("attempt", Number),
        ("outcome", Text),
        ("eval", Text),
        ("case", Text),
        ("harness", Text),
        ("environment", Text),
        ("run", Number),
        ("score", Number),
        ("cost", Number),
        ("time", Number),
        ("reused from", Text),
        ("reason", Text),
    ]);
    let shows_scores = record
        .evals
        .iter()
        .any(|eval| wording::shows_scores(record, eval));
    table.rows = record
        .attempts
        .iter()
        .map(|it| attempt_row(it, shows_scores))
        .collect();
    for column in PLACE_COLUMNS {
        let rows = &mut table.rows;
        if rows.len() > 1
            && rows
                .iter()
                .all(|row| row[column].text == rows[0][column].text)
        {
            for row in rows {
                row[column].text.clear();
            }
        }
    }
    let mut page = Page::new(view);
    page.table(0, &table);
    write_totals(&mut page, record);
    page.finish()
}

fn attempt_row(attempt: &Attempt, shows_scores: bool) -> Vec<Span> {
    let score = match attempt.score {
        Some(score) if shows_scores => percent(score),
        _ => String::new(),
    };
    let source = match &attempt.reused_from {
        Some(source) => format!("{} #{}", short_id(&source.run_id), source.attempt),
        None => String::new(),
    };
    let reason = if attempt.outcome == Outcome::Pass {
        ""
    } else {
        &attempt.reason
    };
    vec![
        plain(attempt.id.to_string()),
        span(attempt.outcome.as_str(), attempt.outcome),
        plain(&attempt.eval),
        plain(&attempt.case),
        plain(attempt.harness.as_str()),
        plain(&attempt.environment),
        plain(attempt.run.to_string()),
        plain(score),
        plain(cost_cell(attempt.usage)),
        plain(duration(attempt.duration_seconds())),
        plain(source),
        plain(reason),
    ]
}

/// A cost for a table, which is empty where no model was called.
pub fn cost_cell(usage: Option<Usage>) -> String {
    match usage {
        Some(usage) if usage.tokens() > 0 => usage.usd.map_or("unknown".into(), usd),
        _ => String::new(),
    }
}

fn write_results(page: &mut Page, record: &Record, analysis: Option<&Analysis>) {
    if let Some(words) = wording::StudyWords::of(record) {
        return write_study(page, record, &words);
    }
    let claims = analysis.map_or(&[][..], |analysis| &analysis.claims);
    let claims_on = |eval: Option<&String>| -> Vec<&Claim> {
        claims
            .iter()
            .filter(|claim| claim.eval.as_ref() == eval)
            .collect()
    };
    // One eval's block opens with the run's answer by itself.
    let has_several_evals = record.evals.len() > 1;
    if has_several_evals {
        write_opening(page, record);
    }
    if suite::is_large(record) {
        page.gap();
        page.table(2, &suite::table(record));
        page.gap();
        for note in suite::exposure(record).iter().take(MOST_NOTES) {
            write_note(page, 2, note);
        }
        let rest =
            "`evalctl studio` and the run's summary.md have each eval's checks and failures.";
        page.say(2, &[span(rest, Tone::Faint)]);
    }
    for block in Block::all(record) {
        let claims = claims_on(Some(&block.eval.name));
        if !suite::covers(record, block.eval) || !claims.is_empty() {
            write_block(page, &block, &claims);
        }
    }
    write_totals(page, record);
    if has_several_evals && !wording::leading(record).is_empty() && !page.is_compact() {
        // Many blocks scroll the opening out of sight.
        write_note(page, 2, &wording::run_headline(record));
    }
    for claim in claims_on(None) {
        write_claim(page, 2, claim);
    }
    if let Some(analysis) = analysis {
        page.say(2, &[span(analysis_credit(analysis), Tone::Faint)]);
    }
}

fn write_study(page: &mut Page, record: &Record, words: &wording::StudyWords) {
    page.gap();
    write_note(page, 0, &wording::run_headline(record));
    page.gap();
    for line in words.diff.iter().flat_map(|diff| diff.lines()) {
        let tone = match line.chars().next() {
            Some('+') => Tone::Good,
            Some('-') => Tone::Bad,
            _ => Tone::Faint,
        };
        page.verbatim(2, line, tone);
    }
    page.gap();
    page.table(2, &words.table);
    page.gap();
    for note in &words.notes {
        write_note(page, 2, note);
    }
    if words.notes.is_empty() {
        write_totals(page, record);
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
    for answer in &block.answers {
        write_note(page, 2, answer);
    }
    for claim in claims {
        write_claim(page, 2, claim);
    }
    page.gap();
    page.table(2, &block.cells);
    for table in &block.checks {
        let mut table = table.clone();
        if page.is_compact() {
            // A coding agent needs only the checks that went wrong.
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
        for note in section.notes.iter().take(MOST_NOTES) {
            write_note(page, 4, note);
        }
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

/// The run's verdict and headline, and then its answers over all evals.
pub fn write_opening(page: &mut Page, record: &Record) {
    let status = wording::status(record, record.verdict);
    let headline = wording::run_headline(record);
    page.gap();
    page.say(
        0,
        &[
            span(status, record.verdict),
            span(&headline.text, headline.tone),
        ],
    );
    for detail in &headline.details {
        page.say(2, &[plain(detail)]);
    }
    for note in wording::overall_notes(record) {
        write_note(page, 2, &note);
    }
}

/// The run's verdict and totals, with the reasons for it and the caveats.
pub fn write_totals(page: &mut Page, record: &Record) {
    let status = wording::status(record, record.verdict);
    page.gap();
    page.say(
        0,
        &[
            span(status, record.verdict),
            span(wording::totals(record), Tone::Strong),
        ],
    );
    for reason in &record.reasons {
        page.say(2, &[span(&reason.message, record.verdict)]);
    }
    let tone = if record.rehearsal {
        Tone::Unsure
    } else {
        Tone::Faint
    };
    for caveat in wording::caveats(record) {
        page.say(2, &[span(caveat, tone)]);
    }
}

/// `project` is the way to the project's folder, when the user is outside it.
fn write_next_steps(page: &mut Page, record: &Record, project: Option<String>) {
    let run = short_id(&record.run_id);
    page.gap();
    let mut suggest = |command: String, purpose: &str| match &project {
        Some(folder) => page.command(&format!("(cd {folder} && {command})"), purpose),
        None => page.command(&command, purpose),
    };

    // The attempt most worth a look is one that broke, and then one that failed.
    let looks = [
        (Outcome::Error, "see what broke"),
        (Outcome::Fail, "see why an attempt failed"),
        (Outcome::Pass, "see what an attempt did"),
    ];
    for (outcome, purpose) in looks {
        if let Some(attempt) = record.attempts.iter().find(|it| it.outcome == outcome) {
            suggest(format!("evalctl show {run} {}", attempt.id), purpose);
            break;
        }
    }
    let is_unfinished = record.reasons.iter().any(|reason| {
        matches!(
            reason.kind,
            ReasonKind::Unfinished | ReasonKind::AttemptError
        )
    });
    let has_finding = record.study.as_ref().is_some_and(|it| it.finding.is_some());
    if is_unfinished
        && !has_finding
        && record.state != RunState::Running
        && record.rescored_from.is_none()
    {
        let command = record.study.as_ref().map_or("run", |it| it.kind.command());
        suggest(
            format!("evalctl {command} --resume {run}"),
            "redo only what was not scored",
        );
    }
}
