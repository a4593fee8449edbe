//! Keeps a person's labels beside a run's record, one on each line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::decode;

use super::{StoredRun, files};
use crate::{Label, Record, RunState, stats};

pub(super) const LABELS: &str = "labels.jsonl";

impl StoredRun {
    /// The labels in each of its folders. A later one replaces an earlier one for the same check.
    pub(super) fn labels(&self) -> Result<Vec<Label>> {
        let mut labels = Vec::new();
        // The committed ones come last, since a colleague may have added to them.
        for folder in self.folders() {
            let mut content = Vec::new();
            if let Ok(mut file) = files::open_below(folder, &[LABELS]) {
                file.read_to_end(&mut content)?;
            }
            for (line, number) in decode(&content).lines().zip(1..) {
                if line.trim().is_empty() {
                    continue;
                }
                let label = serde_json::from_str(line).map_err(|_| {
                    let place = folder.join(LABELS);
                    let message = format!("{}:{number}: this is no label", place.display());
                    Error::new(Code::Record, message).hint("mend the line, or delete it")
                })?;
                put(&mut labels, label);
            }
        }
        Ok(labels)
    }

    /// Adds labels beside each copy of the record, and gives the files.
    pub fn add_labels(&self, new: &[Label]) -> Result<Vec<PathBuf>> {
        let mut labels = self.labels()?;
        for label in new {
            put(&mut labels, label.clone());
        }
        let folders = self.folders();
        folders.map(|folder| write(folder, &labels)).collect()
    }

    /// Gives `record` the labels that were made since it was written, and all that follows from them.
    pub(super) fn apply_labels(&self, record: &mut Record) -> Result<()> {
        let stored = record.labels.clone();
        for label in self.labels()? {
            put(&mut record.labels, label);
        }
        let has_ended = matches!(record.state, RunState::Finished | RunState::Interrupted);
        if record.labels != stored && has_ended {
            stats::conclude(record);
        }
        Ok(())
    }
}

fn put(labels: &mut Vec<Label>, label: Label) {
    let is_same = |known: &&mut Label| known.attempt == label.attempt && known.check == label.check;
    match labels.iter_mut().find(is_same) {
        Some(known) => *known = label,
        None => labels.push(label),
    }
}

pub(super) fn write(run_folder: &Path, labels: &[Label]) -> Result<PathBuf> {
    let mut text = String::new();
    for label in labels {
        text += &(serde_json::to_string(label)? + "\n");
    }
    files::create_folder(run_folder)?;
    let path = run_folder.join(LABELS);
    files::write(&path, text.as_bytes())?;
    Ok(path)
}
