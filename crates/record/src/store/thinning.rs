//! Keeps less of a recorded run's evidence. The record itself, with every figure, always stays.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::text::decode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StoredRun, files};
use crate::{Blob, Outcome, Record};

/// In a recorded run's folder, it says how much was kept, if not all.
pub(super) const THINNED: &str = "thinned.txt";

/// How much of a run goes into `.history/`, from the least to the most.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Keep {
    /// The record, and each test's result.
    Results,
    /// Those, and the evidence of each attempt that did not pass.
    Failures,
    #[default]
    All,
}

impl Keep {
    pub const WORDS: [&str; 3] = ["results", "failures", "all"];

    pub fn named(word: &str) -> Option<Keep> {
        let all = [Keep::Results, Keep::Failures, Keep::All];
        all.into_iter().find(|keep| keep.as_str() == word)
    }

    pub fn as_str(self) -> &'static str {
        Self::WORDS[self as usize]
    }

    /// What a copy that keeps this much does not have.
    pub fn lacks(self) -> &'static str {
        match self {
            Keep::Results => "transcripts, diffs, changed files and logs",
            Keep::Failures => {
                "the transcripts, diffs, changed files and logs of attempts that passed"
            }
            Keep::All => "nothing",
        }
    }
}

impl StoredRun {
    /// How much its copy in `.history/` kept, if not all.
    pub fn thinned_to(&self) -> Option<Keep> {
        let marker = files::read(&self.committed.as_ref()?.join(THINNED)).ok()?;
        Keep::named(decode(&marker).trim())
    }

    /// Thins its copy in `.history/`, and gives the number of bytes that this frees.
    pub fn thin(&self, keep: Keep) -> Result<u64> {
        let copy = Self {
            local: None,
            ..self.clone()
        };
        let folder = self.committed.as_ref().context("the run is not recorded")?;
        files::create_folder(folder)?;
        leave_only(folder, &copy.blobs_to_keep(&copy.load()?, keep)?, keep)
    }

    pub(super) fn blobs_to_keep(&self, record: &Record, keep: Keep) -> Result<BTreeSet<Blob>> {
        if keep == Keep::All {
            return self.blobs_named_in(record);
        }
        let tries = || record.attempts.iter().chain(&record.retried);
        let checks = tries().flat_map(|attempt| &attempt.checks);
        let tests = Vec::from_iter(checks.filter_map(|check| check.test_results.as_ref()));
        let failures = tries().filter(|it| keep == Keep::Failures && it.outcome != Outcome::Pass);
        self.blobs_named_in(&(tests, Vec::from_iter(failures)))
    }
}

/// Removes every other stored file from a recorded run's folder, and says so there. It gives their
/// size.
pub(super) fn leave_only(run_folder: &Path, kept: &BTreeSet<Blob>, keep: Keep) -> Result<u64> {
    // A link comes from whoever committed it, and may lead anywhere.
    let folder = run_folder.join(files::BLOBS);
    let is_linked = run_folder.is_symlink() || folder.is_symlink();
    anyhow::ensure!(!is_linked, "{} is a link, or lies in one", folder.display());
    let remove = |path: &Path| {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
    };
    let marker = run_folder.join(THINNED);
    if keep == Keep::All {
        if marker.exists() {
            remove(&marker)?;
        }
        return Ok(0);
    }
    // First, so that no file is ever missing with nothing to say why.
    files::write(&marker, format!("{}\n", keep.as_str()).as_bytes())?;
    let mut freed = 0;
    for blob in files::names(&folder)?.into_iter().map(Blob) {
        if blob.is_valid() && !kept.contains(&blob) {
            let path = folder.join(&blob.0);
            freed += path.symlink_metadata().map_or(0, |metadata| metadata.len());
            remove(&path)?;
        }
    }
    // This fails, as it should, unless the folder is empty.
    fs::remove_dir(folder).ok();
    Ok(freed)
}
