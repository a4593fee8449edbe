//! Reads one run, whether it is finished, running or was killed, and whether it is local or
//! committed.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode, decode_strictly};
use jiff::Timestamp;
use serde::Deserialize;

use super::{files, journal};
use crate::transcript::{Event, EventKind};
use crate::{
    Analysis, Attempt, Blob, FORMAT, Outcome, Reason, ReasonKind, Record, RunState, Verdict,
};

/// Where a run is on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRun {
    pub id: String,
    /// Its folder under `.evalctl/runs`.
    pub(super) local: Option<PathBuf>,
    /// Its folder under `.history`, with the record beside it.
    pub(super) committed: Option<PathBuf>,
}

impl StoredRun {
    /// Whether it is under `.evalctl/runs`.
    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// Its folder under `.evalctl/runs`.
    pub fn local_folder(&self) -> Option<&Path> {
        self.local.as_deref()
    }

    /// Whether it is under `.history`.
    pub fn is_recorded(&self) -> bool {
        self.committed.is_some()
    }

    /// Its folders, the local one first.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.local
            .iter()
            .chain(&self.committed)
            .map(PathBuf::as_path)
    }

    /// The root of the project that holds it.
    pub fn project_root(&self) -> Option<&Path> {
        let from_local = self
            .local
            .as_ref()
            .and_then(|folder| folder.ancestors().nth(3));
        from_local.or_else(|| self.committed.as_ref()?.ancestors().nth(2))
    }

    /// Whether a live process is writing it.
    pub fn is_running(&self) -> bool {
        let lock = self
            .local
            .as_ref()
            .and_then(|folder| File::open(folder.join(files::LOCK)).ok());
        lock.is_some_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Changes whenever [`Self::load`] would give something else. It reads no content.
    pub fn stamp(&self) -> String {
        let mut local = String::new();
        if let Some(folder) = &self.local {
            local = file_stamp(&folder.join(files::RECORD)).unwrap_or_else(|| {
                let header = file_stamp(&folder.join(files::HEADER)).unwrap_or_default();
                let journal = file_stamp(&folder.join(files::JOURNAL)).unwrap_or_default();
                // A kill changes no file, but turns a running record into a killed one.
                format!("{header} {journal} {}", self.is_running())
            });
        }
        let committed = self
            .committed_record()
            .and_then(|path| file_stamp(&path))
            .unwrap_or_default();
        let beside = |name| file_stamp(&self.committed.as_ref()?.join(name));
        let marks = [super::history::ACCEPTED, super::thinning::THINNED].map(beside);
        let labels = self
            .folders()
            .map(|it| file_stamp(&it.join(super::labels::LABELS)));
        format!("{local};{committed};{marks:?};{:?}", Vec::from_iter(labels))
    }

    /// The record. That of a running or killed run holds the attempts that have finished, and what
    /// they support.
    pub fn load(&self) -> Result<Record> {
        // Asked first: a run writes its final record before it lets go of the lock.
        self.load_as(self.is_running())
    }

    pub(super) fn load_as(&self, running: bool) -> Result<Record> {
        let mut record = self.load_either_copy(running)?;
        self.apply_labels(&mut record)?;
        Ok(record)
    }

    fn load_either_copy(&self, running: bool) -> Result<Record> {
        let committed = || {
            let thinned_to = self.thinned_to();
            let record = self.read(&self.committed_record()?);
            Some(record.map(|record| Record {
                thinned_to,
                ..record
            }))
        };
        match self
            .local
            .as_ref()
            .map(|folder| self.load_local(folder, running))
        {
            Some(Ok(record)) => Ok(record),
            // A damaged local copy does no harm while the committed one reads. If neither does, the
            // local error is told.
            Some(Err(error)) => committed().and_then(Result::ok).ok_or(error),
            None => committed().unwrap_or_else(|| Err(anyhow!("run {} is gone", self.id))),
        }
    }

    fn load_local(&self, folder: &Path, running: bool) -> Result<Record> {
        let finished = folder.join(files::RECORD);
        if finished.exists() {
            return self.read(&finished);
        }
        let mut record = self.read(&folder.join(files::HEADER))?;
        let path = folder.join(files::JOURNAL);
        let cut_short = if running {
            Vec::new()
        } else {
            journal::in_flight(&folder.join(files::IN_FLIGHT))
        };
        journal::replay(&path, cut_short, &mut record)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // The journal is in the same format as its header.
        record.migrate();
        conclude_unfinished(
            &mut record,
            if running {
                RunState::Running
            } else {
                RunState::Killed
            },
        );
        Ok(record)
    }

    fn committed_record(&self) -> Option<PathBuf> {
        self.committed
            .as_ref()
            .map(|folder| folder.with_added_extension("json"))
    }

    fn read(&self, path: &Path) -> Result<Record> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        // The file's name and the parser's words can both quote whoever committed it.
        let refuse = |why: String| {
            Error::new(
                Code::Record,
                format!("the record {} {why}", path.display()).replace(char::is_control, " "),
            )
        };
        let damaged = |why: String| {
            refuse(format!("is damaged: {why}")).hint("restore it from git, or delete it")
        };
        let bytes =
            files::read(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        let json = decode_strictly(&bytes)
            .map_err(|error| damaged(format!("line {} is not UTF-8 text", error.line)))?;

        let parsed = serde_json::from_str::<Record>(&json);
        let format = match &parsed {
            Ok(record) => record.format.into(),
            Err(_) => serde_json::from_str::<Version>(&json).map_or(0, |version| version.format),
        };
        let error = match parsed {
            _ if format > FORMAT.into() => refuse(format!(
                "has format {format}, and this evalctl reads up to {FORMAT}"
            ))
            .hint("upgrade evalctl to read it"),
            Ok(mut record) if record.run_id == self.id => {
                record.migrate();
                return Ok(record);
            }
            Ok(_) => refuse("is not named after its `run_id`".into()).hint("give it back its name"),
            Err(error) => damaged(error.to_string()),
        };
        Err(error.into())
    }

    /// The exact start. A local run's is read from its header, which is far smaller than its
    /// record.
    pub(super) fn peek_timestamp(&self) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct Start {
            timestamp: Timestamp,
        }
        let local = self
            .local
            .iter()
            .flat_map(|folder| [folder.join(files::HEADER), folder.join(files::RECORD)]);
        let bytes = local
            .chain(self.committed_record())
            .find_map(|path| files::read(&path).ok())?;
        let start: Start = serde_json::from_str(&decode(&bytes)).ok()?;
        Some(start.timestamp)
    }

    /// Opens stored content, which may be large.
    pub fn open(&self, blob: &Blob) -> Result<File> {
        // The name comes from a record that anyone may have committed, so it is checked before it
        // becomes a path.
        if blob.is_valid() {
            for folder in self.folders() {
                if let Ok(file) = files::open_below(folder, &[files::BLOBS, &blob.0]) {
                    return Ok(file);
                }
            }
        }
        if let Some(keep) = self.thinned_to() {
            let message = format!(
                "run {} was thinned, and lacks {}",
                super::short_id(&self.id),
                keep.lacks()
            );
            return Err(Error::new(Code::Record, message)
                .hint("an earlier commit of .history/ may have them")
                .into());
        }
        let error = Error::new(
            Code::Record,
            format!("run {} lacks its stored file {:?}", self.id, blob.0),
        );
        Err(error
            .hint(format!(
                "check that .history/{}/ was committed with its record",
                self.id
            ))
            .into())
    }

    /// Reads stored content whole, and checks it against its name.
    pub fn bytes(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open(blob)?
            .read_to_end(&mut content)
            .with_context(|| format!("cannot read the stored file {}", blob.0))?;
        if Blob::of(&content) != *blob {
            let error = Error::new(
                Code::Record,
                format!("the stored file {} of run {} was altered", blob.0, self.id),
            );
            return Err(error.hint("restore it from git").into());
        }
        Ok(content)
    }

    /// An attempt's transcript, one event at a time. A line that this build cannot read comes as
    /// `Raw`.
    pub fn events(&self, attempt: &Attempt) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
        let file = attempt
            .transcript
            .as_ref()
            .map(|blob| self.open(blob))
            .transpose()?;
        // A raw line has no turn or time of its own, so it takes those of the event before it.
        let mut turn = 1;
        let mut at_ms = 0;
        Ok(file
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'))
            .map(move |line| {
                let line = line.context("cannot read a transcript")?;
                let raw = || Event {
                    turn,
                    at_ms,
                    kind: EventKind::Raw {
                        text: decode(&line).into_owned(),
                    },
                };
                let event = serde_json::from_slice(&line).unwrap_or_else(|_| raw());
                turn = event.turn;
                at_ms = event.at_ms;
                Ok(event)
            }))
    }

    /// Each test's result. Where that list is gone, the failures that the record itself has.
    pub fn tests(&self, check: &crate::CheckResult) -> Vec<crate::TestCase> {
        let stored = check
            .test_results
            .as_ref()
            .and_then(|blob| self.bytes(blob).ok());
        let listed = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        listed.unwrap_or_else(|| check.failed_tests.clone())
    }

    /// The calls that an MCP server or a mocked host saw, in order.
    pub fn calls(&self, calls: &Option<Blob>) -> Result<Vec<crate::ServerCall>> {
        let Some(blob) = calls else {
            return Ok(Vec::new());
        };
        let content = self.bytes(blob)?;
        let calls = serde_json::Deserializer::from_slice(&content).into_iter();
        calls
            .collect::<Result<_, _>>()
            .with_context(|| format!("cannot read the calls in the stored file {}", blob.0))
    }

    /// The stored blobs that `record` names, in any field.
    pub(super) fn blobs_named_in(&self, record: &impl serde::Serialize) -> Result<BTreeSet<Blob>> {
        // Searching the JSON finds the names in fields that are added later too.
        let json = serde_json::to_string(record)?;
        let names = json
            .split('"')
            .filter(|text| text.len() == Blob::NAME_LENGTH);
        let names: BTreeSet<_> = names.map(|name| Blob(name.to_owned())).collect();
        Ok(names
            .into_iter()
            .filter(|blob| self.open(blob).is_ok())
            .collect())
    }

    pub(super) fn copy_blobs(&self, blobs: &BTreeSet<Blob>, to_run_folder: &Path) -> Result<()> {
        let folder = to_run_folder.join(files::BLOBS);
        for blob in blobs.iter().filter(|blob| !folder.join(&blob.0).exists()) {
            files::create_folder(&folder)?;
            let mut source = self.open(blob)?;
            files::write_with(&folder.join(&blob.0), &mut |file| {
                io::copy(&mut source, file).map(drop)
            })?;
        }
        Ok(())
    }

    /// The names of an attempt's debug traces, which only a local run has. Attempt 0 is the run
    /// itself.
    pub fn traces(&self, attempt: u32) -> Vec<String> {
        let folder = self
            .local
            .as_ref()
            .map(|folder| folder.join(files::DEBUG).join(attempt.to_string()));
        folder
            .and_then(|folder| files::names(&folder).ok())
            .unwrap_or_default()
    }

    /// Opens one of the traces that [`Self::traces`] names.
    pub fn open_trace(&self, attempt: u32, name: &str) -> Result<File> {
        let is_listed = self.traces(attempt).iter().any(|trace| trace == name);
        if is_listed
            && let Some(folder) = &self.local
            && let Ok(file) = files::open_below(folder, &[files::DEBUG, &attempt.to_string(), name])
        {
            return Ok(file);
        }
        Err(Error::new(
            Code::NotFound,
            format!("attempt {attempt} has no trace {name:?}"),
        )
        .into())
    }

    /// The saved analyses, oldest first. One that cannot be read is left out.
    pub fn analyses(&self) -> Vec<Analysis> {
        let mut found: Vec<Analysis> = Vec::new();
        for folder in self.folders() {
            for name in files::names(&folder.join(files::ANALYSES)).unwrap_or_default() {
                if let Ok(file) = files::open_below(folder, &[files::ANALYSES, &name])
                    && let Ok(analysis) =
                        serde_json::from_reader::<_, Analysis>(BufReader::new(file))
                    && !found.contains(&analysis)
                {
                    found.push(analysis);
                }
            }
        }
        found.sort_by_key(|analysis| analysis.timestamp);
        found
    }

    /// Saves an analysis beside each copy of the record, and returns the files.
    pub fn save_analysis(&self, analysis: &Analysis) -> Result<Vec<PathBuf>> {
        self.folders()
            .map(|folder| write_analysis(folder, analysis))
            .collect()
    }
}

/// A file's size and the time of its last change; `None` when there is no such file.
fn file_stamp(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let changed = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{}@{}", metadata.len(), changed.as_nanos()))
}

/// Each has a file of its own, so that analyses made on two branches merge.
pub(super) fn write_analysis(run_folder: &Path, analysis: &Analysis) -> Result<PathBuf> {
    let folder = run_folder.join(files::ANALYSES);
    files::create_folder(&folder)?;
    let hash = Blob::of(&serde_json::to_vec(analysis)?).0;
    let path = folder.join(format!(
        "{}_{}.json",
        analysis.timestamp.strftime("%Y%m%dT%H%M%SZ"),
        &hash[..8]
    ));
    files::write_json(&path, analysis)?;
    Ok(path)
}

/// Derives what the run itself would have, had it lived to write its record.
fn conclude_unfinished(record: &mut Record, state: RunState) {
    record.state = state;
    record.tally();
    crate::stats::conclude(record);

    let ends = record.attempts.iter().filter_map(|attempt| {
        Some(
            attempt
                .started?
                .duration_since(record.timestamp)
                .as_secs_f64()
                + attempt.duration_seconds(),
        )
    });
    record.duration_seconds = ends.fold(record.duration_seconds, f64::max);

    let what = if state == RunState::Running {
        "the run is in progress"
    } else {
        "the run was killed"
    };
    let done = record
        .attempts
        .iter()
        .filter(|attempt| attempt.outcome != Outcome::Cancelled)
        .count();
    let message = format!("{what}, with {done} of {} attempts done", record.total);
    record
        .reasons
        .retain(|reason| !matches!(reason.kind, ReasonKind::Unfinished | ReasonKind::NothingRan));
    record.reasons.insert(
        0,
        Reason {
            kind: ReasonKind::Unfinished,
            eval: None,
            message,
        },
    );
    record.verdict = Verdict::Error;
    record.exit_code = Verdict::Error.exit_code();
}
