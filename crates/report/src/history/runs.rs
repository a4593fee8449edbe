//! The list of runs themselves, rehearsals included.

use anyhow::Result;
use evalctl_record::store::{Store, Warn, short_id};
use evalctl_record::{Record, RunState};
use serde_json::{Value, json};

use super::Window;
use super::render::WHEN;
use crate::page::{Column, Page, Table, Tone, View, plain, span};
use crate::terminal::commit;
use crate::text::{json_name, usd};

/// Newest first.
pub struct RunList {
    runs: Vec<ListedRun>,
}

struct ListedRun {
    /// Without its attempts.
    record: Record,
    /// It is in `.history`.
    recorded: bool,
}

impl RunList {
    pub fn read(store: &Store, window: Window, warn: Warn) -> Result<Self> {
        let wanted = store
            .records(warn)?
            .filter(|(run, _)| run.is_recorded() || !window.recorded)
            .take(window.limit);
        let runs = wanted.map(|(run, record)| ListedRun {
            record: record.without_attempts(),
            recorded: run.is_recorded(),
        });
        Ok(Self {
            runs: runs.collect(),
        })
    }

    pub fn to_json(&self) -> Value {
        let describe = |ListedRun { record, recorded }: &ListedRun| {
            json!({
                "run_id": record.run_id, "timestamp": record.timestamp, "git": record.git, "verdict": record.verdict,
                "state": record.state, "recorded": recorded, "rehearsal": record.rehearsal,
                "rescored_from": record.rescored_from, "total": record.total, "passed": record.passed,
                "failed": record.failed, "errors": record.errors, "usage": record.usage,
            })
        };
        json!({ "runs": self.runs.iter().map(describe).collect::<Vec<_>>() })
    }

    /// A line for each run.
    pub fn render(&self, view: View) -> String {
        if self.runs.is_empty() {
            return "There are no runs yet. `evalctl run` makes one.".into();
        }
        use Column::{Number, Text};
        let columns = [
            ("run", Text),
            ("started (UTC)", Text),
            ("commit", Text),
            ("verdict", Text),
            ("passed", Number),
        ];
        let mut table = Table::new(
            &[
                &columns[..],
                &[("errors", Number), ("cost", Number), ("", Text)],
            ]
            .concat(),
        );
        for ListedRun { record, recorded } in &self.runs {
            let state = json_name(&record.state);
            let remarks = [
                (*recorded, "recorded"),
                (record.rehearsal, "rehearsal"),
                (record.rescored_from.is_some(), "rescored"),
                (record.state != RunState::Finished, &state),
            ];
            let remarks: Vec<_> = remarks
                .iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, remark)| *remark)
                .collect();
            let cost = record
                .usage
                .filter(|usage| usage.tokens() > 0)
                .map(|usage| usage.usd.map_or("unknown".into(), usd));
            table.rows.push(vec![
                span(short_id(&record.run_id), Tone::Accent),
                plain(record.timestamp.strftime(WHEN).to_string()),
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
                plain(if record.errors > 0 {
                    record.errors.to_string()
                } else {
                    String::new()
                }),
                plain(cost.unwrap_or_default()),
                span(remarks.join(", "), Tone::Faint),
            ]);
        }
        let mut page = Page::new(view);
        page.table(0, &table);
        page.finish()
    }
}
