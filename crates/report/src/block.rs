//! What there is to say about one eval's result, in order of importance. The terminal, Markdown and the digest for
//! `analyze` all lay out the same [`Block`], so they cannot disagree.

use evalctl_base::text::plural;
use evalctl_record::{Attempt, Cell, Comparison, EvalInfo, Outcome, Record, RunState, TestCounts};
use indexmap::IndexSet;

use super::notes::{self, Note, Section};
use super::page::{Column, Span, Table, Tone, plain, span};
use super::text::{duration, percent, quantity, usd};

pub struct Block<'a> {
    pub eval: &'a EvalInfo,
    /// Its verdict, or that it has none yet.
    pub status: &'static str,
    /// The answer: a verdict for each variant, or else the pass count.
    pub answers: Vec<Note>,
    pub cells: Table,
    /// Each check by arm, in a table for each harness when there are several of both.
    pub checks: Vec<Table>,
    pub sections: Vec<Section>,
}

/// One eval's part of a record.
pub struct Scope<'a> {
    pub record: &'a Record,
    pub eval: &'a EvalInfo,
    pub attempts: Vec<&'a Attempt>,
    pub cells: Vec<&'a Cell>,
    pub comparisons: Vec<&'a Comparison>,
}

impl<'a> Scope<'a> {
    fn new(record: &'a Record, eval: &'a EvalInfo) -> Self {
        Self {
            record,
            eval,
            attempts: record
                .attempts
                .iter()
                .filter(|attempt| attempt.eval == eval.name)
                .collect(),
            cells: record
                .cells
                .iter()
                .filter(|cell| cell.eval == eval.name)
                .collect(),
            // A scripted model does the same in every arm, so a rehearsal's lifts say nothing.
            comparisons: record
                .comparisons
                .iter()
                .filter(|c| c.eval == eval.name && !record.rehearsal)
                .collect(),
        }
    }

    /// Names a cell by as little as tells it from the others.
    pub fn arm(&self, harness: &str, environment: &str) -> String {
        match harness {
            _ if self.eval.harnesses.len() <= 1 => environment.to_owned(),
            Comparison::POOLED => format!("{environment} on all harnesses"),
            _ if self.eval.environments.len() <= 1 => harness.to_owned(),
            _ => format!("{environment} on {harness}"),
        }
    }

    pub fn attempts_in(&self, cell: &'a Cell) -> impl Iterator<Item = &'a Attempt> {
        self.attempts
            .iter()
            .copied()
            .filter(|a| a.harness == cell.harness && a.environment == cell.environment)
    }
}

impl<'a> Block<'a> {
    pub fn all(record: &'a Record) -> impl Iterator<Item = Self> {
        record.evals.iter().map(move |eval| {
            let scope = Scope::new(record, eval);
            Self {
                eval,
                status: if record.state == RunState::Running {
                    "RUNNING"
                } else {
                    eval.verdict.as_str()
                },
                answers: answers(&scope),
                cells: cell_table(&scope),
                checks: check_tables(&scope),
                sections: notes::sections(&scope),
            }
        })
    }

    /// Why attempts broke or failed.
    pub fn problems(&self) -> impl Iterator<Item = &Note> {
        let titled = |title| {
            self.sections
                .iter()
                .filter(move |section| section.title == title)
        };
        titled(notes::ERRORS)
            .chain(titled(notes::FAILURES))
            .flat_map(|section| &section.notes)
    }
}

fn answers(scope: &Scope) -> Vec<Note> {
    let mut compared: Vec<_> = scope
        .comparisons
        .iter()
        .filter(|comparison| comparison.diagnostic.is_none())
        .collect();
    compared.sort_by_key(|comparison| !comparison.pooled);
    let mut answers: Vec<_> = compared
        .into_iter()
        .map(|comparison| notes::verdict(scope, comparison))
        .collect();
    if answers.is_empty() {
        let count = |outcome| {
            scope
                .attempts
                .iter()
                .filter(|attempt| attempt.outcome == outcome)
                .count()
        };
        let passed = count(Outcome::Pass);
        let scored = passed + count(Outcome::Fail);
        let mut text = match scored {
            0 => "no attempt was scored".to_owned(),
            _ => format!("{passed} of {} passed", plural(scored, "attempt")),
        };
        let checks = scope.attempts.iter().flat_map(|attempt| &attempt.checks);
        if let Some(tests) = TestCounts::total(checks.filter_map(|check| check.tests.as_ref())) {
            text += &format!("; {}", test_counts(&tests));
        }
        answers.push(Note::new("", text, scope.eval.verdict));
    }
    answers
}

fn cell_table(scope: &Scope) -> Table {
    use Column::{Bar, Number, Text};
    let harnesses = &scope.eval.harnesses;
    let mut table = Table::new(&[
        (
            if let [only] = &harnesses[..] {
                only
            } else {
                ""
            },
            Text,
        ),
        ("", Bar),
        ("passed", Number),
        ("rate", Number),
        ("errors", Number),
        ("not run", Number),
        ("cost", Number),
        ("tokens", Number),
        ("time", Number),
    ]);
    // An agent that calls no model has no cost to show, where one that does may have an unknown cost.
    let calls_model = |cell: &Cell| {
        let has_provider = scope
            .record
            .harnesses
            .iter()
            .any(|h| h.id == cell.harness && h.provider.is_some());
        cell.pass_rate.is_some()
            && (has_provider || cell.mean.tokens.is_some_and(|tokens| tokens > 0.0))
    };
    let count = |count: u32, tone| {
        span(
            if count == 0 {
                String::new()
            } else {
                count.to_string()
            },
            tone,
        )
    };
    for cell in &scope.cells {
        let spent = |value: Option<f64>, show: fn(f64) -> String| {
            if calls_model(cell) {
                span(value.map_or("unknown".into(), show), Tone::Faint)
            } else {
                Span::default()
            }
        };
        let time = cell.mean.agent_seconds.filter(|seconds| *seconds >= 0.005);
        table.rows.push(vec![
            plain(scope.arm(&cell.harness, &cell.environment)),
            span(cell.pass_rate.map(bar).unwrap_or_default(), Tone::Accent),
            span(
                format!("{}/{}", cell.passed, cell.passed + cell.failed),
                Tone::Strong,
            ),
            plain(cell.pass_rate.map_or("-".into(), percent)),
            count(cell.errors, Tone::Unsure),
            count(cell.skipped, Tone::Faint),
            spent(cell.mean.usd, usd),
            spent(cell.mean.tokens, quantity),
            span(time.map(duration).unwrap_or_default(), Tone::Faint),
        ]);
    }
    table
}

pub fn bar(rate: f64) -> String {
    let tenths = (rate.clamp(0.0, 1.0) * 10.0).round() as usize;
    // Only a rate of exactly none or all gets an empty or a full bar.
    let full = if rate > 0.0 && rate < 1.0 {
        tenths.clamp(1, 9)
    } else {
        tenths
    };
    "█".repeat(full) + &"░".repeat(10 - full)
}

fn check_tables(scope: &Scope) -> Vec<Table> {
    let eval = scope.eval;
    if eval.harnesses.len() <= 1 || eval.environments.len() <= 1 {
        return check_table(scope, None).into_iter().collect();
    }
    eval.harnesses
        .iter()
        .filter_map(|harness| check_table(scope, Some(harness)))
        .collect()
}

/// The table of one harness, or with `None`, of all cells.
fn check_table(scope: &Scope, only: Option<&str>) -> Option<Table> {
    let is_shown = |harness: &str| only.is_none_or(|only| only == harness);
    let cells: Vec<_> = scope
        .cells
        .iter()
        .filter(|cell| is_shown(&cell.harness))
        .collect();
    let title = only.map_or("checks".into(), |harness| format!("checks on {harness}"));
    let heading = |cell: &Cell| {
        if only.is_some() {
            cell.environment.clone()
        } else {
            scope.arm(&cell.harness, &cell.environment)
        }
    };
    let mut table = Table::new(&[(&title, Column::Text)]);
    table
        .columns
        .extend(cells.iter().map(|cell| (heading(cell), Column::Number)));
    table.columns.push((String::new(), Column::Text));

    let results = || {
        scope
            .attempts
            .iter()
            .flat_map(|attempt| evalctl_record::stats::labelled_checks(attempt))
    };
    let advisory: IndexSet<_> = results()
        .filter(|(_, check)| check.advisory)
        .map(|(label, _)| label.into_owned())
        .collect();
    let compared = scope
        .comparisons
        .iter()
        .filter(|c| is_shown(&c.harness) && c.diagnostic.is_none());
    let separating: IndexSet<_> = compared
        .flat_map(|c| &c.checks)
        .filter(|c| c.separates)
        .map(|c| c.name.clone())
        .collect();
    let names: IndexSet<_> = cells
        .iter()
        .flat_map(|cell| &cell.checks)
        .map(|check| &check.name)
        .collect();
    for name in names {
        let mut row = vec![plain(name)];
        row.extend(cells.iter().map(|cell| {
            match cell.checks.iter().find(|check| check.name == *name) {
                Some(check) if check.passed + check.failed > 0 => span(
                    format!("{}/{}", check.passed, check.passed + check.failed),
                    if check.failed == 0 {
                        Tone::Good
                    } else {
                        Tone::Bad
                    },
                ),
                Some(check) if check.errors > 0 => span("error", Tone::Unsure),
                Some(_) => span("skipped", Tone::Faint),
                None => span("-", Tone::Faint),
            }
        }));
        let remarks = [
            (&advisory, "advisory"),
            (&separating, "tells the arms apart"),
        ];
        let remarks: Vec<_> = remarks
            .iter()
            .filter(|(names, _)| names.contains(name))
            .map(|(_, text)| *text)
            .collect();
        row.push(span(remarks.join(", "), Tone::Faint));
        table.rows.push(row);
    }
    if table.rows.is_empty() {
        None
    } else {
        Some(table)
    }
}

/// `12 tests: 11 passed, 1 failed, 85.0% coverage`.
pub fn test_counts(tests: &TestCounts) -> String {
    let mut parts = vec![format!("{} passed", tests.passed)];
    parts.extend(counted(&[
        (tests.failed, "failed"),
        (tests.skipped, "skipped"),
    ]));
    parts.extend(
        tests
            .coverage_percent
            .map(|coverage| format!("{coverage:.1}% coverage")),
    );
    format!(
        "{}: {}",
        plural(tests.total as usize, "test"),
        parts.join(", ")
    )
}

fn counted(counts: &[(u32, &str)]) -> Vec<String> {
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect()
}

/// The run in one line: `10 attempts: 6 passed, 4 failed · 12.3s · 1.6k tokens · $0.0060`.
pub fn totals(record: &Record) -> String {
    let mut counts = vec![format!("{} passed", record.passed)];
    counts.extend(counted(&[
        (record.failed, "failed"),
        (
            record.errors,
            if record.errors == 1 {
                "error"
            } else {
                "errors"
            },
        ),
        (record.skipped, "skipped"),
        (record.cancelled, "cancelled"),
        (
            record.total.saturating_sub(record.attempts.len() as u32),
            "not run",
        ),
    ]));
    let mut parts = vec![format!(
        "{}: {}",
        plural(record.total as usize, "attempt"),
        counts.join(", ")
    )];
    parts.extend(record.tests.as_ref().map(test_counts));
    parts.push(duration(record.duration_seconds));
    match record.usage {
        Some(usage) if usage.tokens() > 0 => {
            parts.push(format!("{} tokens", quantity(usage.tokens() as f64)));
            parts.push(if record.rehearsal {
                "no cost".into()
            } else {
                usage.usd.map_or("cost unknown".into(), usd)
            });
        }
        _ if record.usage.is_none_or(|usage| usage.usd.is_none())
            && record.passed + record.failed > 0
            && record
                .harnesses
                .iter()
                .any(|harness| harness.provider.is_some()) =>
        {
            parts.push("cost unknown".into());
        }
        _ => {}
    }
    parts.join(" · ")
}

/// The answer for each variant that several evals share.
pub fn overall(record: &Record) -> Vec<Note> {
    let answer = |comparison: &Comparison| {
        let harness = if comparison.pooled {
            "all harnesses"
        } else {
            &comparison.harness
        };
        let subject = format!("{} over all evals, on {harness}", comparison.variant);
        let note = Note::new(
            subject,
            evalctl_record::stats::describe(comparison),
            comparison.verdict,
        );
        Note {
            details: comparison.warnings.clone(),
            ..note
        }
    };
    record.overall.iter().map(answer).collect()
}

/// What a reader must know about the run as a whole before trusting it.
pub fn caveats(record: &Record) -> Vec<String> {
    let mut caveats = Vec::new();
    if record.rehearsal {
        caveats
            .push("This was a rehearsal with a scripted model. It shows that the eval runs, and is no result.".into());
    }
    if record.state == RunState::Interrupted {
        caveats.push("The run was interrupted.".into());
    }
    if let Some(original) = &record.rescored_from {
        caveats.push(format!(
            "The work of run {original} was graded again; no agent ran."
        ));
    }
    if !record.sandbox.isolated && !record.sandbox.kind.is_empty() {
        caveats.push(format!(
            "The {} sandbox did not isolate the attempts.",
            record.sandbox.kind
        ));
    }
    if record.waiting_seconds >= 1.0 {
        let waited = duration(record.waiting_seconds);
        caveats.push(format!(
            "Attempts waited {waited} on rate limits, which their times leave out."
        ));
    }
    if !record.retried.is_empty() {
        let tries = if record.retried.len() == 1 {
            "try was"
        } else {
            "tries were"
        };
        caveats.push(format!(
            "{} unscored {tries} redone, and count towards the cost only.",
            record.retried.len()
        ));
    }
    caveats
}
