//! Copies the part of a run that is worth committing to `.history/`.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::decode;
use serde::Serialize;

use super::{Keep, Store, StoredRun, files, git, stored};
use crate::{Blob, Record, RunState};

/// In a recorded run's folder, it lists the evals whose level that run's results are.
pub(super) const ACCEPTED: &str = "accepted.txt";

/// Stored files are named by their bytes, so git must not convert their line ends. Reviews fold
/// them away. Two people's labels merge.
const ATTRIBUTES: &str = "blobs/* -text linguist-generated\nlabels.jsonl merge=union\n";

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
    /// The size of the record alone.
    pub record_bytes: u64,
    /// How many stored files it has.
    pub files: usize,
    pub keep: Keep,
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
        keep: Keep,
        allow_credentials: bool,
    ) -> Result<Recorded> {
        if record.state == RunState::Running {
            let error = Error::new(Code::Record, format!("run {} is still running", run.id));
            return Err(error.hint("record it when it has ended").into());
        }
        // What an earlier thinning took cannot come back, unless this machine still has it.
        let keep = record.thinned_to.map_or(keep, |thinned| thinned.min(keep));
        let blobs = run.blobs_to_keep(record, keep)?;
        let analyses = run.analyses();
        if !allow_credentials {
            run.refuse_credentials_among(record, &blobs)?;
        }

        let folder = self.history_folder().join(&run.id);
        files::create_folder(&folder)?;
        files::write(&folder.join(".gitattributes"), ATTRIBUTES.as_bytes())?;
        files::write(&folder.join(files::SUMMARY), summary.as_bytes())?;
        run.copy_blobs(&blobs, &folder)?;
        for analysis in &analyses {
            stored::write_analysis(&folder, analysis)?;
        }
        if !record.labels.is_empty() {
            super::labels::write(&folder, &record.labels)?;
        }
        super::thinning::leave_only(&folder, &blobs, keep)?;
        // Last, so that a record never appears without its files.
        let file = folder.with_added_extension("json");
        if run.is_local() {
            files::write_json(&file, record)?;
        }
        let record_bytes = file.metadata().map_or(0, |metadata| metadata.len());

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
            record_bytes,
            files: blobs.len(),
            keep,
            warnings: warnings(record, &written),
        })
    }

    /// Makes a recorded run's results the level of these evals. It gives the file that says so.
    pub fn accept(&self, run: &StoredRun, evals: &[String]) -> Result<String> {
        let mut all = run.accepted();
        all.extend(evals.iter().cloned());
        all.sort();
        all.dedup();
        let path = self.history_folder().join(&run.id).join(ACCEPTED);
        files::write(&path, (all.join("\n") + "\n").as_bytes())?;
        Ok(format!(".history/{}/{ACCEPTED}", run.id))
    }
}

impl StoredRun {
    /// The evals whose level its results are.
    pub fn accepted(&self) -> Vec<String> {
        let file = self
            .committed
            .as_ref()
            .and_then(|it| files::read(&it.join(ACCEPTED)).ok());
        let text = decode(file.as_deref().unwrap_or_default());
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.map(str::to_owned).collect()
    }

    /// Whether it was resumed after it was recorded, so that `.history/` has less than `record`.
    pub fn has_older_copy(&self, record: &Record) -> bool {
        let copy = Self {
            local: None,
            ..self.clone()
        };
        self.is_local()
            && self.is_recorded()
            && copy.load().is_ok_and(|it| it.attempts != record.attempts)
    }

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
    if record.study.as_ref().is_some_and(|it| it.finding.is_none()) {
        warnings
            .push("this run is only a step of a study; its last run has the finding".to_owned());
    }
    if record.rehearsal {
        warnings.push(
            "this run is a rehearsal, so history, compare and query will not count it".to_owned(),
        );
    }
    warnings
}
