//! What `evalctl compare` shows: two runs against each other, or two arms of one run.

mod arms;
mod runs;

pub(crate) use arms::AFTER_THE_FACT;
pub use arms::ArmComparison;
use evalctl_record::{GitState, Record};
use jiff::Timestamp;
pub use runs::RunComparison;
use serde::Serialize;

use crate::terminal::provenance;

/// Which run it was, and when and where it ran.
#[derive(Debug, Serialize)]
pub struct RunName {
    pub run_id: String,
    pub timestamp: Timestamp,
    pub git: Option<GitState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl RunName {
    fn of(record: &Record) -> Self {
        Self {
            run_id: record.run_id.clone(),
            timestamp: record.timestamp,
            git: record.git.clone(),
            note: record.note.clone(),
        }
    }

    fn describe(&self) -> String {
        let provenance = provenance(&self.run_id, self.timestamp, self.git.as_ref());
        match &self.note {
            Some(note) => format!("{provenance} ({note})"),
            None => provenance,
        }
    }
}
