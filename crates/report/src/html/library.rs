//! The store, with what has been read from it kept until it changes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::store::{Period, Store, StoredRun, short_id};
use evalctl_record::{Attempt, Record};

/// Enough for two runs compared, and one more in another tab.
const WHOLE_RUNS_KEPT: usize = 3;

pub struct LoadedRun {
    pub stored: StoredRun,
    pub record: Record,
    /// What the store said just before the record was read.
    pub stamp: String,
}

/// All runs, newest first.
#[derive(Default)]
pub struct Outlines {
    /// Outlines: their `attempts` only say which models were served.
    pub runs: Vec<Arc<LoadedRun>>,
    /// Why each of the other records could not be read.
    pub unreadable: Vec<String>,
}

impl Outlines {
    /// The results older than `record` that share an eval with it, the nearest first.
    pub fn before<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a LoadedRun> {
        // A rehearsal is no result, so it is compared with nothing.
        let older = self
            .runs
            .iter()
            .skip_while(|run| run.record.run_id != record.run_id)
            .skip(1)
            .map(|run| &**run);
        let shares_an_eval = |run: &&LoadedRun| {
            run.record
                .evals
                .iter()
                .any(|eval| record.eval(&eval.name).is_some())
        };
        older
            .filter(|run| run.record.is_result() && record.is_result())
            .filter(shares_an_eval)
    }
}

pub struct Library {
    store: Store,
    /// Leaves out the runs that are not under `.history`.
    only_recorded: bool,
    period: Period,
    outlines: Mutex<HashMap<String, Arc<LoadedRun>>>,
    whole: Mutex<VecDeque<Arc<LoadedRun>>>,
}

impl Library {
    pub fn new(store: Store, only_recorded: bool) -> Self {
        Self {
            store,
            only_recorded,
            period: Period::default(),
            outlines: Mutex::default(),
            whole: Mutex::default(),
        }
    }

    /// Leaves out the runs of other times.
    pub fn during(self, period: Period) -> Self {
        Self { period, ..self }
    }

    pub fn stored(&self) -> Result<Vec<StoredRun>> {
        Ok(self
            .store
            .runs()?
            .into_iter()
            .filter(|run| (run.is_recorded() || !self.only_recorded) && self.period.holds_run(run))
            .collect())
    }

    /// By its id, or by the short one that all output shows.
    pub fn find(&self, id: &str) -> Result<StoredRun> {
        let mut all = self.stored()?.into_iter();
        let found = all.find(|run| run.id == id || short_id(&run.id) == id);
        Ok(found.ok_or_else(|| Error::new(Code::NotFound, "There is no such run."))?)
    }

    pub fn open(&self, stored: &StoredRun) -> Result<Arc<LoadedRun>> {
        let stamp = stored.stamp();
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        // The run moves to the front, so that the one unused for longest is dropped.
        let kept = whole
            .iter()
            .position(|run| run.stored.id == stored.id)
            .and_then(|at| whole.remove(at));
        let run = match kept.filter(|run| run.stamp == stamp) {
            Some(run) => run,
            None => Arc::new(LoadedRun {
                record: stored.load()?,
                stored: stored.clone(),
                stamp,
            }),
        };
        whole.push_front(run.clone());
        whole.truncate(WHOLE_RUNS_KEPT);
        Ok(run)
    }

    pub fn outlines(&self) -> Result<Outlines> {
        let all = self.stored()?;
        let mut outlines = self.outlines.lock().unwrap_or_else(PoisonError::into_inner);
        // Runs that were deleted are forgotten, since only those still stored are put back.
        let mut known = std::mem::take(&mut *outlines);
        let mut listed = Outlines::default();
        for stored in all {
            let stamp = stored.stamp();
            if let Some(kept) = known.remove(&stored.id)
                && kept.stamp == stamp
            {
                listed.runs.push(kept);
                continue;
            }
            match stored.load() {
                Ok(record) => {
                    let record = outline(record);
                    listed.runs.push(Arc::new(LoadedRun {
                        stored,
                        record,
                        stamp,
                    }));
                }
                Err(error) => listed.unreadable.push(self.explain(&error)),
            }
        }
        outlines.extend(
            listed
                .runs
                .iter()
                .map(|run| (run.stored.id.clone(), run.clone())),
        );
        Ok(listed)
    }

    /// An error's words, without the project's place on this machine: pages get published.
    pub fn explain(&self, error: &anyhow::Error) -> String {
        format!("{error:#}").replace(
            &format!(
                "{}{}",
                self.store.root().display(),
                std::path::MAIN_SEPARATOR
            ),
            "",
        )
    }
}

/// Changes whenever any of the runs does.
pub fn joint_stamp(stamps: impl Iterator<Item = String>) -> String {
    evalctl_base::tree::sha256(stamps.collect::<Vec<_>>().join("\n").as_bytes())[..16].to_owned()
}

/// The record with just enough of its attempts to say which models were served.
fn outline(mut record: Record) -> Record {
    let mut seen = HashSet::new();
    for attempt in std::mem::take(&mut record.attempts) {
        let Attempt {
            eval,
            harness,
            served_models,
            ..
        } = attempt;
        if seen.insert((eval.clone(), harness.clone(), served_models.clone())) {
            record.attempts.push(Attempt {
                eval,
                harness,
                served_models,
                ..Attempt::default()
            });
        }
    }
    record.retried = Vec::new();
    record.questions = Vec::new();
    record
}
