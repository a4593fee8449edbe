//! Where runs are kept, and how they are named. All calls block; none needs the network.
//!
//! ```text
//! .evalctl/runs/<id>/  lock  header.json  attempts.jsonl  record.json  summary.md  blobs/  analyses/  labels.jsonl  debug/
//! .history/<id>.json   .history/<id>/  summary.md  blobs/  analyses/  labels.jsonl  accepted.txt  thinned.txt
//! ```

mod credentials;
mod files;
mod git;
mod history;
mod journal;
mod labels;
mod period;
mod publishing;
mod stored;
#[cfg(test)]
mod tests;
mod thinning;
mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use credentials::mask as mask_credentials;
use evalctl_base::error::{Code, Error};
pub use git::{Ancestry, git_state};
pub use history::Recorded;
pub use period::Period;
pub use stored::StoredRun;
pub use thinning::Keep;
pub use writer::RunWriter;

use super::Record;

/// The name of the newest run.
pub const LATEST: &str = "latest";

/// How many of the newest local runs are kept in any case, unless the user gives a number.
const RECENT_RUNS: usize = 50;

/// Hears of each record that could not be read and was passed over.
pub type Warn<'a> = &'a (dyn Fn(&str) + Sync);

/// The runs of one project.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Touches nothing on disk.
    pub fn new(project_root: impl Into<PathBuf>) -> Self {
        Self {
            root: project_root.into(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Makes `.evalctl/`, which ignores itself in git.
    pub fn private_folder(&self) -> Result<PathBuf> {
        let folder = self.root.join(".evalctl");
        files::create_folder(&folder)?;
        let ignore = folder.join(".gitignore");
        if !ignore.exists() {
            files::write(&ignore, b"*\n")?;
        }
        Ok(folder)
    }

    /// A folder two below the project's root that git ignores, and that is removed when dropped.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        let folder = self.private_folder()?;
        Ok(tempfile::TempDir::with_prefix_in("scratch-", folder)?)
    }

    fn runs_folder(&self) -> PathBuf {
        self.root.join(".evalctl").join("runs")
    }

    fn history_folder(&self) -> PathBuf {
        self.root.join(".history")
    }

    /// Every run, newest first, rehearsals and damaged ones included. It loads no record.
    pub fn runs(&self) -> Result<Vec<StoredRun>> {
        let mut by_id = BTreeMap::new();
        for name in files::names(&self.history_folder())? {
            if let Some(id) = name
                .strip_suffix(".json")
                .filter(|id| !id.is_empty() && !id.starts_with('.'))
            {
                let committed = Some(self.history_folder().join(id));
                by_id.insert(
                    id.to_owned(),
                    StoredRun {
                        id: id.to_owned(),
                        local: None,
                        committed,
                    },
                );
            }
        }
        for id in files::names(&self.runs_folder())? {
            let folder = self.runs_folder().join(&id);
            // A folder without either file belongs to a run that has saved nothing.
            if folder.join(files::HEADER).exists() || folder.join(files::RECORD).exists() {
                by_id
                    .entry(id.clone())
                    .or_insert(StoredRun {
                        id,
                        local: None,
                        committed: None,
                    })
                    .local = Some(folder);
            }
        }
        let mut runs: Vec<_> = by_id.into_values().collect();
        // An id gives the start only to the second.
        for tied in runs.chunk_by_mut(|a, b| a.id.split('_').next() == b.id.split('_').next()) {
            if tied.len() > 1 {
                tied.sort_by_cached_key(StoredRun::peek_timestamp);
            }
        }
        runs.reverse();
        Ok(runs)
    }

    /// Loads the runs one at a time, newest first, rehearsals included.
    pub fn records<'a>(
        &self,
        warn: Warn<'a>,
    ) -> Result<impl Iterator<Item = (StoredRun, Record)> + use<'a>> {
        Ok(self
            .runs()?
            .into_iter()
            .filter_map(move |run| match run.load() {
                Ok(record) => Some((run, record)),
                Err(error) => {
                    warn(&format!("{error:#}"));
                    None
                }
            }))
    }

    /// Like [`Self::records`], without rehearsals, which never count as results.
    pub fn results<'a>(
        &self,
        warn: Warn<'a>,
    ) -> Result<impl Iterator<Item = (StoredRun, Record)> + use<'a>> {
        Ok(self.records(warn)?.filter(|(_, record)| record.is_result()))
    }

    /// Loads the run that `name` means: an id, a unique start of an id or of its random part, or
    /// `latest`.
    pub fn find(&self, name: &str, warn: Warn) -> Result<(StoredRun, Record)> {
        if name == LATEST {
            let none = || {
                Error::new(
                    Code::NotFound,
                    format!("there are no runs under {}", self.root.display()),
                )
            };
            return Ok(self
                .records(warn)?
                .next()
                .ok_or_else(|| none().hint("`evalctl run` makes one"))?);
        }
        let run = self.named(name)?;
        let record = run.load()?;
        Ok((run, record))
    }

    /// The run that an id, or a unique start of an id or of its random part, means. It loads no
    /// record.
    pub fn named(&self, name: &str) -> Result<StoredRun> {
        let mut runs = self.runs()?;
        if let Some(exact) = runs.iter().position(|run| run.id == name) {
            return Ok(runs.swap_remove(exact));
        }
        runs.retain(|run| {
            !name.is_empty() && (run.id.starts_with(name) || random_part(&run.id).starts_with(name))
        });
        if runs.len() > 1 {
            let some: Vec<_> = runs.iter().take(3).map(|run| run.id.as_str()).collect();
            let error = Error::new(
                Code::Usage,
                format!("`{name}` is the start of {} runs' ids", runs.len()),
            );
            return Err(error
                .hint(format!("give more of it, as in {}", some.join(", ")))
                .into());
        }
        let missing = || Error::new(Code::NotFound, format!("no run is named `{name}`"));
        Ok(runs.pop().ok_or_else(|| {
            missing().hint("`evalctl history --runs` lists them; `latest` names the newest")
        })?)
    }

    /// The local runs that cleaning removes: those past the newest `keep`. Without a number, a run
    /// that was paid for and is kept nowhere else always stays. So does a run in progress, in
    /// either case.
    pub fn removable_runs(&self, keep: Option<usize>) -> Result<Vec<StoredRun>> {
        let local = self.runs()?.into_iter().filter(StoredRun::is_local);
        let mut runs: Vec<_> = local
            .skip(keep.unwrap_or(RECENT_RUNS))
            .filter(|run| !run.is_running())
            .collect();
        if keep.is_none() {
            runs.retain(|run| {
                run.is_wholly_recorded() || run.load().is_ok_and(|record| record.rehearsal)
            });
        }
        Ok(runs)
    }

    /// Deletes a run's local folder, unless the run is in progress. Returns whether it did.
    /// `.history` is not touched.
    pub fn remove_local(&self, run: &StoredRun) -> Result<bool> {
        match &run.local {
            Some(folder) if !run.is_running() => {
                fs::remove_dir_all(folder)
                    .with_context(|| format!("cannot remove {}", folder.display()))?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}

fn random_part(id: &str) -> &str {
    id.split_once('_').map_or(id, |(_, random)| random)
}

/// The eight characters that name a run in output. Every command takes them.
pub fn short_id(id: &str) -> &str {
    let random = random_part(id);
    random.get(..8).unwrap_or(random)
}
