//! The history, for a terminal.

use evalctl_base::text::{plural, some_of};
use evalctl_record::store::short_id;
use indexmap::IndexSet;

use super::{CellRun, EvalHistory, History};
use crate::page::{Column, Page, Span, Table, Tone, View, plain, span};
use crate::terminal::commit;

pub(super) const WHEN: &str = "%Y-%m-%d %H:%M";
const MOST_CASES: usize = 5;

impl History {
    pub fn render(&self, view: View) -> String {
        if self.evals.is_empty() {
            return "There are no results yet. `evalctl run` makes one; a rehearsal is none."
                .into();
        }
        let mut page = Page::new(view);
        self.evals
            .iter()
            .for_each(|eval| write_eval(&mut page, eval));
        page.gap();
        let stale = self.stale_count();
        let flaky = self.evals.iter().filter(|eval| eval.flaky).count();
        let total = format!(
            "{}: {stale} stale, {flaky} flaky",
            plural(self.evals.len(), "eval")
        );
        page.say(
            0,
            &[span(
                total,
                if stale > 0 { Tone::Bad } else { Tone::Strong },
            )],
        );
        if stale > 0 {
            page.command("evalctl run && evalctl record", "measure today's files");
        }
        page.finish()
    }
}

fn write_eval(page: &mut Page, eval: &EvalHistory) {
    let cells: IndexSet<_> = eval
        .runs
        .iter()
        .flat_map(|run| &run.cells)
        .map(|cell| (&cell.harness, &cell.environment))
        .collect();
    let only_harness = cells
        .first()
        .map(|(harness, _)| *harness)
        .filter(|first| cells.iter().all(|(harness, _)| harness == first));
    let arm = |harness: &str, environment: &str| match only_harness {
        Some(_) => environment.to_owned(),
        None => format!("{environment} on {harness}"),
    };
    page.gap();
    let harness = only_harness
        .map(|harness| format!("on {harness}"))
        .unwrap_or_default();
    page.say(
        0,
        &[
            span(&eval.eval, Tone::Strong),
            span(format!("({})", eval.file), Tone::Faint),
            span(harness, Tone::Faint),
        ],
    );

    let mut table = Table::new(
        &["run", "started (UTC)", "commit", "verdict"].map(|title| (title, Column::Text)),
    );
    table.columns.extend(
        cells
            .iter()
            .map(|(harness, environment)| (arm(harness, environment), Column::Text)),
    );
    for run in &eval.runs {
        let tone = if run.verdict == "PASS" {
            Tone::Good
        } else {
            Tone::Bad
        };
        let mut row = vec![
            span(short_id(&run.run_id), Tone::Accent),
            plain(run.timestamp.strftime(WHEN).to_string()),
            span(
                run.git.as_ref().map(commit).unwrap_or_default(),
                Tone::Faint,
            ),
            span(&run.verdict, tone),
        ];
        let in_run = |key: &(&String, &String)| {
            run.cells
                .iter()
                .find(|cell| (&cell.harness, &cell.environment) == *key)
        };
        row.extend(
            cells
                .iter()
                .map(|key| in_run(key).map_or(span("-", Tone::Faint), result)),
        );
        table.rows.push(row);
    }
    page.table(2, &table);
    if eval.run_count > eval.runs.len() {
        page.say(
            2,
            &[span(
                format!(
                    "and {}",
                    plural(eval.run_count - eval.runs.len(), "earlier run")
                ),
                Tone::Faint,
            )],
        );
    }

    for cell in &eval.stale_cells {
        let arm = arm(&cell.harness, &cell.environment);
        let run = short_id(&cell.run_id);
        page.say(
            2,
            &[
                span("stale", Tone::Bad),
                plain(format!(
                    "{arm}: changed since run {run}: {}",
                    cell.changed.join("; ")
                )),
            ],
        );
    }
    for case in eval.flaky_cases.iter().take(MOST_CASES) {
        let arm = arm(&case.harness, &case.environment);
        let scored = case.passed + case.failed;
        let text = format!(
            "{arm}: case {} passed {} of {scored} with the same inputs",
            case.case, case.passed
        );
        page.say(2, &[span("flaky", Tone::Unsure), plain(text)]);
    }
    if eval.flaky_cases.len() > MOST_CASES {
        page.say(
            2,
            &[span(
                format!(
                    "and {}",
                    plural(eval.flaky_cases.len() - MOST_CASES, "more flaky case")
                ),
                Tone::Faint,
            )],
        );
    }
    if eval.runs.is_empty() {
        page.say(2, &[span("no result yet", Tone::Faint)]);
    } else if !eval.never_run.is_empty() {
        page.say(
            2,
            &[span(
                format!("no result yet for {}", some_of(&eval.never_run, 4)),
                Tone::Faint,
            )],
        );
    }
}

fn result(cell: &CellRun) -> Span {
    let errors = if cell.errors > 0 {
        format!(", {}", plural(cell.errors as usize, "error"))
    } else {
        String::new()
    };
    let (word, tone) = match cell.verdict.as_deref() {
        Some("helped") => (" helped", Tone::Good),
        Some("hurt") => (" hurt", Tone::Bad),
        Some("no-effect") => (" no effect", Tone::Plain),
        _ => ("", Tone::Plain),
    };
    span(
        format!(
            "{}/{}{word}{errors}",
            cell.passed,
            cell.passed + cell.failed
        ),
        tone,
    )
}
