//! Copies the part of a run that is worth committing to `.history/`.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use serde::Serialize;

use super::{Store, StoredRun, files, git, stored};
use crate::{Blob, Record, RunState};

/// Stored files are named by their bytes, so git must not convert their line ends. Reviews fold
/// them away.
const ATTRIBUTES: &str = "blobs/* -text linguist-generated\n";

/// What [`Store::record`] wrote.
#[derive(Clone, Debug, Serialize)]
pub struct Recorded {
    pub run_id: String,
    /// The record, from the project's root.
    pub record: String,
    /// The folder with its other files.
    pub folder: String,
    /// The size of the record and its stored files.
    pub bytes: u64,
    /// For the caller to print.
    pub warnings: Vec<String>,
}

impl Store {
    /// Writes `.history/<id>.json` and `.history/<id>/`. Unless `allow_credentials`, nothing is
    /// written when anything looks like a credential.
    pub fn record(
        &self,
        run: &StoredRun,
        record: &Record,
        summary: &str,
        allow_credentials: bool,
    ) -> Result<Recorded> {
        if record.state == RunState::Running {
            let error = Error::new(Code::Record, format!("run {} is still running", run.id));
            return Err(error.hint("record it when it has ended").into());
        }
        let blobs = run.blobs_named_in(record)?;
        let analyses = run.analyses();
        if !allow_credentials {
            run.refuse_credentials(record)?;
        }

        let folder = self.history_folder().join(&run.id);
        files::create_folder(&folder)?;
        files::write(&folder.join(".gitattributes"), ATTRIBUTES.as_bytes())?;
        files::write(&folder.join(files::SUMMARY), summary.as_bytes())?;
        run.copy_blobs(&blobs, &folder)?;
        for analysis in &analyses {
            stored::write_analysis(&folder, analysis)?;
        }
        // Last, so that a record never appears without its files.
        let file = folder.with_added_extension("json");
        files::write_json(&file, record)?;

        let blob_files = blobs
            .iter()
            .map(|blob| folder.join(files::BLOBS).join(&blob.0));
        let written: Vec<PathBuf> = std::iter::once(file).chain(blob_files).collect();
        Ok(Recorded {
            run_id: run.id.clone(),
            record: format!(".history/{}.json", run.id),
            folder: format!(".history/{}/", run.id),
            bytes: written
                .iter()
                .filter_map(|path| path.metadata().ok())
                .map(|metadata| metadata.len())
                .sum(),
            warnings: warnings(record, &written),
        })
    }
}

impl StoredRun {
    /// Whether `.history/` has all that the local folder does. A run that was resumed or analysed
    /// after it was recorded has more.
    pub fn is_wholly_recorded(&self) -> bool {
        let copy = Self {
            local: None,
            ..self.clone()
        };
        let (Some(folder), Ok(own), Ok(copied)) = (&self.committed, self.load(), copy.load())
        else {
            return false;
        };
        let is_copied = |blob: &Blob| folder.join(files::BLOBS).join(&blob.0).is_file();
        let has_files = self
            .blobs_named_in(&own)
            .is_ok_and(|blobs| blobs.iter().all(is_copied));
        own == copied && has_files && self.analyses().len() == copy.analyses().len()
    }
}

fn warnings(record: &Record, written: &[PathBuf]) -> Vec<String> {
    let mut warnings = Vec::new();
    // The record and one stored file stand for all, since each question to git starts a process.
    if written.iter().take(2).any(|path| git::is_ignored(path)) {
        warnings.push(
            "git ignores .history/, as many global ignore files make it do, so this run would not be committed; \
             add the line `!.history/` to the project's .gitignore"
                .to_owned(),
        );
    }
    if record.rehearsal {
        warnings.push(
            "this run is a rehearsal, so history, compare and query will not count it".to_owned(),
        );
    }
    warnings
}
