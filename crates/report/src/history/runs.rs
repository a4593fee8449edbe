//! The list of runs themselves, rehearsals included.

use anyhow::Result;
use evalctl_record::store::{Keep, Store, Warn, short_id};
use evalctl_record::{Record, RunState};
use serde_json::{Value, json};

use super::Window;
use super::render::TIME_FORMAT;
use crate::page::{Column, Page, Span, Table, Tone, View, plain, span};
use crate::terminal::{commit, cost_cell};
use crate::wording::{is_provisional, run_tags};

/// Newest first.
pub struct RunList {
    runs: Vec<ListedRun>,
}

struct ListedRun {
    /// Without its attempts.
    record: Record,
    /// It is in `.history`.
    recorded: bool,
    has_older_copy: bool,
    thinned_to: Option<Keep>,
}

impl RunList {
    pub fn read(store: &Store, window: Window, warn: Warn) -> Result<Self> {
        let wanted = store
            .runs()?
            .into_iter()
            .filter(|run| (run.is_recorded() || !window.recorded) && window.period.holds_run(run))
            .filter_map(|run| {
                Some((
                    run.load().inspect_err(|it| warn(&format!("{it:#}"))).ok()?,
                    run,
                ))
            })
            .take(window.limit);
        let runs = wanted.map(|(record, run)| ListedRun {
            has_older_copy: run.has_older_copy(&record),
            thinned_to: run.thinned_to(),
            record: record.without_attempts(),
            recorded: run.is_recorded(),
        });
        Ok(Self {
            runs: runs.collect(),
        })
    }

    pub fn to_json(&self) -> Value {
        let runs: Vec<_> = self.runs.iter().map(ListedRun::to_json).collect();
        json!({ "runs": runs })
    }

    /// A line for each run.
    pub fn render(&self, view: View) -> String {
        use Column::{Number, Text};
        if self.runs.is_empty() {
            return "There are no runs yet. `evalctl run` makes one.".into();
        }
        let mut table = Table::new(&[
            ("run", Text),
            ("started (UTC)", Text),
            ("commit", Text),
            ("verdict", Text),
            ("passed", Number),
            ("errors", Number),
            ("cost", Number),
            ("", Text),
            ("note", Text),
        ]);
        table.rows = self.runs.iter().map(ListedRun::row).collect();
        let mut page = Page::new(view);
        page.table(0, &table);
        page.finish()
    }
}

impl ListedRun {
    fn to_json(&self) -> Value {
        let record = &self.record;
        json!({
            "run_id": record.run_id,
            "timestamp": record.timestamp,
            "git": record.git,
            "verdict": record.verdict,
            "state": record.state,
            "recorded": self.recorded,
            "recorded_copy_is_older": self.has_older_copy,
            "thinned_to": self.thinned_to,
            "rehearsal": record.rehearsal,
            "rescored_from": record.rescored_from,
            "provisional": is_provisional(record),
            "note": record.note,
            "total": record.total,
            "passed": record.passed,
            "failed": record.failed,
            "errors": record.errors,
            "usage": record.usage,
        })
    }

    fn row(&self) -> Vec<Span> {
        let record = &self.record;
        let errors = if record.errors > 0 {
            record.errors.to_string()
        } else {
            String::new()
        };
        vec![
            span(short_id(&record.run_id), Tone::Accent),
            plain(record.timestamp.strftime(TIME_FORMAT).to_string()),
            span(
                record.git.as_ref().map(commit).unwrap_or_default(),
                Tone::Faint,
            ),
            span(record.verdict.as_str(), record.verdict),
            plain(format!(
                "{}/{}",
                record.passed,
                record.passed + record.failed
            )),
            plain(errors),
            plain(cost_cell(record.usage)),
            span(self.remarks().join(", "), Tone::Faint),
            plain(record.note.clone().unwrap_or_default()),
        ]
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.has_older_copy {
            remarks.push("the recorded copy is older".to_owned());
        } else if self.recorded {
            remarks.push("recorded".to_owned());
        }
        remarks.extend(
            self.thinned_to
                .map(|keep| format!("thinned to {}", keep.as_str())),
        );
        remarks.extend(run_tags(&self.record));
        if self.record.state == RunState::Running {
            remarks.push("running".to_owned());
        }
        remarks
    }
}
