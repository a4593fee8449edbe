//! The history, for a terminal.

use evalctl_base::text::{plural, some_of};
use evalctl_record::store::short_id;
use evalctl_record::{ArmId, ComparisonVerdict, LiftMeasure};
use indexmap::IndexSet;

use super::{CellRun, EvalHistory, EvalRun, History, comparisons_of};
use crate::page::{Column, Page, Span, Table, Tone, View, plain, span};
use crate::terminal::commit;
use crate::text::percent;
use crate::wording::{self, ArmNames};

pub(super) const TIME_FORMAT: &str = "%Y-%m-%d %H:%M";
const MOST_FLAKY_CASES: usize = 5;
const MOST_UNRUN_CELLS: usize = 4;

impl History {
    pub fn render(&self, view: View) -> String {
        if self.evals.is_empty() {
            return "There are no results yet. `evalctl run` makes one; a rehearsal is none."
                .into();
        }
        let mut page = Page::new(view);
        for eval in &self.evals {
            write_eval(&mut page, eval);
        }
        page.gap();
        let stale = self.stale_count();
        let flaky = self.evals.iter().filter(|eval| eval.flaky).count();
        let mut total = format!(
            "{}: {stale} stale, {flaky} flaky",
            plural(self.evals.len(), "eval")
        );
        match self
            .evals
            .iter()
            .filter(|eval| !eval.declines().is_empty())
            .count()
        {
            0 => {}
            count => total += &format!(", {count} in decline"),
        }
        if !self.removed.is_empty() {
            let names = Vec::from_iter(self.removed.iter().map(|eval| &eval.eval));
            let text = format!(
                "No longer in the files, and shown by --filter: {}",
                some_of(&names, MOST_UNRUN_CELLS)
            );
            page.say(0, &[span(text, Tone::Faint)]);
        }
        if stale > 0 {
            page.say(0, &[span(total, Tone::Bad)]);
            page.command("evalctl run && evalctl record", "measure today's files");
        } else {
            page.say(0, &[span(total, Tone::Strong)]);
        }
        page.finish()
    }
}

fn write_eval(page: &mut Page, eval: &EvalHistory) {
    let cells = eval.runs.iter().flat_map(|run| &run.cells);
    let arms: IndexSet<_> = cells.map(CellRun::arm).collect();
    let harnesses: IndexSet<_> = arms.iter().map(|arm| &arm.harness).collect();
    // With one harness, the heading names it in place of every column.
    let mut heading = vec![
        span(&eval.eval, Tone::Strong),
        span(format!("({})", eval.file), Tone::Faint),
    ];
    if harnesses.len() == 1 {
        heading.push(span(format!("on {}", harnesses[0]), Tone::Faint));
    }
    let name = |harness: &str, environment: &str| {
        if harnesses.len() == 1 {
            environment.to_owned()
        } else {
            format!("{environment} on {harness}")
        }
    };
    page.gap();
    page.say(0, &heading);

    let mut titles = ["run", "started (UTC)", "commit", "verdict"]
        .map(str::to_owned)
        .to_vec();
    titles.extend(arms.iter().map(|arm| name(&arm.harness, &arm.environment)));
    titles.extend(["suite", "changed", "note"].map(str::to_owned));
    let table = Table {
        columns: titles
            .into_iter()
            .map(|title| (title, Column::Text))
            .collect(),
        rows: eval
            .runs
            .iter()
            .map(|run| row(&eval.eval, run, &arms))
            .collect(),
    };
    page.table(2, &table);
    write_rest(page, eval.run_count - eval.runs.len(), "earlier run");

    for (cell, decline) in eval.declines() {
        let text = format!(
            "{}: {}",
            name(&cell.harness, &cell.environment),
            wording::decline(decline)
        );
        page.say(2, &[span("decline", Tone::Bad), plain(text)]);
    }
    for cell in &eval.stale_cells {
        let text = format!(
            "{}: changed since run {}: {}",
            name(&cell.harness, &cell.environment),
            short_id(&cell.run_id),
            cell.changed.join("; ")
        );
        page.say(2, &[span("stale", Tone::Bad), plain(text)]);
    }
    for case in eval.flaky_cases.iter().take(MOST_FLAKY_CASES) {
        let text = format!(
            "{}: case {} passed {} of {} with the same inputs",
            name(&case.harness, &case.environment),
            case.case,
            case.passed,
            case.passed + case.failed
        );
        page.say(2, &[span("flaky", Tone::Unsure), plain(text)]);
    }
    write_rest(
        page,
        eval.flaky_cases.len().saturating_sub(MOST_FLAKY_CASES),
        "more flaky case",
    );

    if eval.runs.is_empty() {
        let text = if eval.has_results {
            "no result in this period"
        } else {
            "no result yet"
        };
        page.say(2, &[span(text, Tone::Faint)]);
    } else if !eval.never_run.is_empty() {
        let cells = some_of(&eval.never_run, MOST_UNRUN_CELLS);
        page.say(
            2,
            &[span(format!("no result yet for {cells}"), Tone::Faint)],
        );
    }
}

/// Counts what a list left out.
fn write_rest(page: &mut Page, count: usize, noun: &str) {
    if count > 0 {
        page.say(
            2,
            &[span(format!("and {}", plural(count, noun)), Tone::Faint)],
        );
    }
}

fn row(eval: &str, run: &EvalRun, arms: &IndexSet<ArmId>) -> Vec<Span> {
    let mut row = vec![
        span(short_id(&run.run_id), Tone::Accent),
        plain(run.timestamp.strftime(TIME_FORMAT).to_string()),
        span(
            run.git.as_ref().map(commit).unwrap_or_default(),
            Tone::Faint,
        ),
        span(run.verdict.as_str(), run.verdict),
    ];
    for arm in arms {
        row.push(match run.cells.iter().find(|cell| cell.arm() == *arm) {
            Some(cell) => result(eval, run, cell),
            None => span("-", Tone::Faint),
        });
    }
    row.push(plain(suite_verdicts(run)));
    row.push(span(run.events().join("; "), Tone::Unsure));
    row.push(span(run.note.clone().unwrap_or_default(), Tone::Faint));
    row
}

/// `9/10 helped`, with the score where that decides.
pub(super) fn result(eval: &str, run: &EvalRun, cell: &CellRun) -> Span {
    let record = &run.record;
    let mut result = plain(format!("{}/{}", cell.passed, cell.passed + cell.failed));
    if let Some(score) = cell.score
        && record
            .eval(eval)
            .is_some_and(|eval| eval.measure == LiftMeasure::Score)
    {
        result.text += &format!(" (score {})", percent(score));
    }

    let arm = cell.arm();
    let mut verdicts = Vec::new();
    // The verdict of a suite has a column of its own.
    for comparison in comparisons_of(record, eval, &arm).filter(|it| !it.in_suite) {
        let against = ArmNames::of(record, comparison).against(comparison);
        verdicts.push(wording::verdict_label(comparison) + &against);
        if result.tone != Tone::Bad && comparison.verdict != ComparisonVerdict::CantTell {
            result.tone = comparison.verdict.into();
        }
    }
    if !verdicts.is_empty() {
        result.text += &format!(" {}", verdicts.join(", "));
    }
    if cell.decline.is_some() {
        result.text += ", decline";
        result.tone = Tone::Bad;
    }
    if cell.errors > 0 {
        result.text += &format!(", {}", plural(cell.errors as usize, "error"));
    }
    result
}

fn suite_verdicts(run: &EvalRun) -> String {
    let record = &run.record;
    let mut verdicts = Vec::new();
    for comparison in &record.overall {
        let is_its = run
            .cells
            .iter()
            .any(|cell| cell.environment == comparison.variant);
        if record.settings.suite && is_its {
            let pair = ArmNames::of(record, comparison).pair(comparison);
            verdicts.push(format!("{pair}: {}", wording::verdict_label(comparison)));
        }
    }
    verdicts.join("; ")
}
