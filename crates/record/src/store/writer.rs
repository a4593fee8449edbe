//! Writes one run. Whenever the process dies or the disk fills, all that was saved before stays
//! readable.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};

use super::journal::Journal;
use super::{Store, StoredRun, files};
use crate::{Attempt, Blob, Record};

/// Share it between tasks in an `Arc`. The run counts as running until this is dropped.
#[derive(Debug)]
pub struct RunWriter {
    run: StoredRun,
    folder: PathBuf,
    journal: Mutex<Journal>,
    _lock: File,
}

impl Store {
    /// Starts a run's folder with its plan: a record that has no attempts yet.
    pub fn create(&self, header: &Record) -> Result<RunWriter> {
        let writer = self.writer(&header.run_id)?;
        writer.save_header(header)?;
        Ok(writer)
    }

    /// Takes a stopped run over, for `--resume`, and gives its record as it stands.
    /// The run reads as before until [`RunWriter::save_header`] is called.
    pub fn reopen(&self, run: &StoredRun) -> Result<(RunWriter, Record)> {
        let writer = self.writer(&run.id)?;
        let record = run.load_as(false)?;
        if run.local.is_none() {
            writer.copy_blobs(run, &record)?;
        }
        Ok((writer, record))
    }

    fn writer(&self, id: &str) -> Result<RunWriter> {
        self.private_folder()?;
        let folder = self.runs_folder().join(id);
        files::create_folder(&folder.join(files::BLOBS))?;
        let lock = lock(&folder.join(files::LOCK), id)?;
        let path = folder.join(files::JOURNAL);
        let journal =
            Journal::open(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let run = StoredRun {
            id: id.to_owned(),
            local: Some(folder.clone()),
            committed: None,
        };
        Ok(RunWriter {
            run,
            folder,
            journal: Mutex::new(journal),
            _lock: lock,
        })
    }
}

fn lock(path: &Path, id: &str) -> Result<File> {
    let failed = || format!("cannot lock {}", path.display());
    let file = File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(path)
        .with_context(failed)?;
    // A reader holds the lock for a moment, to see whether the run lives.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            // Some network file systems have no locks. The run then reads as killed until it ends.
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {
                return Ok(file);
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        }
    }
    Err(
        Error::new(Code::Record, format!("run {id} is still running"))
            .hint("wait for it, or stop it first")
            .into(),
    )
}

impl RunWriter {
    /// The run, for reading back what has been saved.
    pub fn run(&self) -> &StoredRun {
        &self.run
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Replaces the plan, as when images have been built or a run resumes. Attempts in `header` are
    /// kept.
    pub fn save_header(&self, header: &Record) -> Result<()> {
        files::write_json(&self.folder.join(files::HEADER), header)?;
        // A resumed run's header holds these tries, so a note that stays adds nothing.
        let _ = fs::remove_dir_all(self.folder.join(files::IN_FLIGHT));
        let finished = self.folder.join(files::RECORD);
        match fs::remove_file(&finished) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot replace {}", finished.display())),
        }
    }

    /// Stores content, once however often it is given. The caller has redacted it.
    pub fn put(&self, content: impl AsRef<[u8]>) -> Result<Blob> {
        let blob = Blob::of(content.as_ref());
        let path = self.folder.join(files::BLOBS).join(&blob.0);
        if !path.exists() {
            files::write(&path, content.as_ref())?;
        }
        Ok(blob)
    }

    /// Copies from another run each blob that `record` names, as when a run is graded again.
    pub fn copy_blobs(&self, from: &StoredRun, record: &Record) -> Result<()> {
        from.copy_blobs(&from.blobs_named_in(record)?, &self.folder)
    }

    /// Saves one try durably. A later try with the same `id` and more `retries` moves this one to
    /// `retried`.
    pub fn save_attempt(&self, attempt: &Attempt) -> Result<()> {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        journal.append(attempt).with_context(|| {
            format!(
                "cannot save attempt {} in {}",
                attempt.id,
                self.folder.display()
            )
        })?;
        let _ = fs::remove_file(self.in_flight(attempt));
        Ok(())
    }

    /// Notes what stands for a try if the run is killed before [`Self::save_attempt`].
    pub fn save_in_flight(&self, attempt: &Attempt) -> Result<()> {
        files::create_folder(&self.folder.join(files::IN_FLIGHT))?;
        files::write_json(&self.in_flight(attempt), attempt)
    }

    fn in_flight(&self, attempt: &Attempt) -> PathBuf {
        self.folder
            .join(files::IN_FLIGHT)
            .join(format!("{}.json", attempt.id))
    }

    /// Adds to one of an attempt's debug traces, which stay on this machine. Attempt 0 is the run
    /// itself.
    pub fn trace(&self, attempt: u32, name: &str, content: &[u8]) -> Result<()> {
        let folder = self.folder.join(files::DEBUG).join(attempt.to_string());
        files::create_folder(&folder)?;
        let path = folder.join(name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c),
            "-",
        ));
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(content))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes the final record, and `summary` as `summary.md`.
    pub fn finish(&self, record: &Record, summary: &str) -> Result<()> {
        files::write_json(&self.folder.join(files::RECORD), record)?;
        files::write(&self.folder.join(files::SUMMARY), summary.as_bytes())
    }
}
