//! All of a project's records as SQL. It is a cache under `.evalctl/`, which is rebuilt whenever it
//! does not fit.

mod fill;
mod query;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
pub use query::{Rows, ViewInfo, views};
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};

use super::Record;
use super::store::{Store, StoredRun, Warn};
use super::trend::Digest;

const TABLES: &str = include_str!("tables.sql");
const VIEWS: &str = include_str!("views.sql");

impl Record {
    /// All that the record says of the run as a whole, which is small enough to keep for many runs
    /// at once.
    pub fn without_attempts(mut self) -> Self {
        self.questions
            .iter_mut()
            .for_each(|question| question.pairs = Vec::new());
        Self {
            attempts: Vec::new(),
            retried: Vec::new(),
            ..self
        }
    }
}

pub struct Index {
    connection: Connection,
    /// Keeps other processes from deleting the cache while it is read.
    _shared_lock: Option<File>,
}

impl Index {
    /// Opens the cache, and reads into it each record that is new or has changed.
    pub fn open(store: &Store, warn: Warn) -> Result<Self> {
        let runs = store.runs()?;
        if let Some(path) = cache_path(store)
            && !runs.is_empty()
        {
            let mut opened = Self::synced(&path, &runs, warn);
            // A busy cache is in another process's hands. After any other failure it is made again.
            if opened
                .as_ref()
                .is_err_and(|error| error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy))
            {
                Self::discard(store);
                opened = Self::synced(&path, &runs, warn);
            }
            match opened {
                Ok(index) => return Ok(index),
                Err(error) => log::debug!("cannot use the cache {}: {error}", path.display()),
            }
        }
        // Where nothing can be written, as in a read-only checkout, SQLite keeps a temporary
        // database.
        Self::synced(Path::new(""), &runs, warn).context("cannot index the records")
    }

    /// Deletes the cache once nobody reads it. The caller must hold no index of this store.
    pub fn discard(store: &Store) {
        if let Some(path) = cache_path(store) {
            let _lock = lock_file(&path).filter(|file| file.lock().is_ok());
            let _ = std::fs::remove_file(path);
        }
    }

    /// Reads from the index, and starts afresh from the records if the cache proves damaged on the
    /// way.
    pub fn read<T>(
        store: &Store,
        warn: Warn,
        reader: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let is_damage = |error: &anyhow::Error| {
            let code = error
                .downcast_ref::<rusqlite::Error>()
                .and_then(rusqlite::Error::sqlite_error_code);
            matches!(
                code,
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            )
        };
        let first = reader(&mut Self::open(store, warn)?);
        if !first.as_ref().is_err_and(is_damage) {
            return first;
        }
        Self::discard(store);
        // The first pass has given the warnings.
        reader(&mut Self::open(store, &|_| ())?)
    }

    fn synced(path: &Path, runs: &[StoredRun], warn: Warn) -> rusqlite::Result<Self> {
        let shared_lock = lock_file(path).filter(|file| file.lock_shared().is_ok());
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.set_prepared_statement_cache_capacity(32);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if transaction.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| {
            row.get(0)
        })? {
            transaction.execute_batch(TABLES)?;
            transaction.execute_batch(VIEWS)?;
        }
        let mut stamps: HashMap<String, String> = transaction
            .prepare("SELECT run_id, stamp FROM run_rows")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<rusqlite::Result<_>>()?;
        let forget = |id: &str| {
            transaction
                .prepare_cached("DELETE FROM run_rows WHERE run_id = ?")?
                .execute([id])
        };
        let changes_before = transaction.total_changes();
        for run in runs.iter().rev() {
            // Taken before the record is read, so that a change in between shows next time.
            let stamp = run.stamp();
            if stamps.remove(&run.id).is_none_or(|cached| cached != stamp) {
                forget(&run.id)?;
                match run.load() {
                    Ok(record) => fill::insert(&transaction, run, &stamp, record)?,
                    Err(error) => warn(&format!("{error:#}")),
                }
            }
        }
        for deleted_run in stamps.keys() {
            forget(deleted_run)?;
        }
        if transaction.total_changes() > changes_before {
            fill::refresh_names(&transaction, &read_digests(&transaction)?)?;
        }
        transaction.commit()?;
        Ok(Self {
            connection,
            _shared_lock: shared_lock,
        })
    }

    /// For the crate's own queries, which may use the tables behind the views.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// That of every result, oldest first.
    pub fn digests(&self) -> Result<Vec<Digest>> {
        Ok(read_digests(&self.connection)?)
    }

    /// One run's record without its attempts, and without figures for single checks or for effort.
    pub fn summary(&self, run_id: &str) -> Result<Option<Record>> {
        let sql = "SELECT json FROM run_rows JOIN summary_rows USING (key) WHERE run_id = ?";
        let json: Option<String> = self
            .connection
            .query_row(sql, [run_id], |row| row.get(0))
            .optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub fn rehearsals(&self) -> Result<u32> {
        Ok(self.connection.query_row(
            "SELECT count(*) FROM run_rows WHERE rehearsal",
            [],
            |row| row.get(0),
        )?)
    }
}

fn read_digests(connection: &Connection) -> rusqlite::Result<Vec<Digest>> {
    let sql = "SELECT json, superseded FROM runs JOIN run_rows r USING (run_id) JOIN digest_rows USING (key)
               ORDER BY r.timestamp, run_id";
    let read = |row: &rusqlite::Row| {
        let digest = serde_json::from_str(row.get_ref(0)?.as_str()?)
            .map_err(|error| rusqlite::types::FromSqlError::Other(error.into()))?;
        Ok(Digest {
            superseded: row.get(1)?,
            ..digest
        })
    };
    connection.prepare(sql)?.query_map([], read)?.collect()
}

/// The temporary database has no path, and needs no lock.
fn lock_file(cache: &Path) -> Option<File> {
    let path = cache.parent()?.join("lock");
    File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(path)
        .ok()
}

/// Named after what shapes its content, so that two versions of evalctl never read each other's.
fn cache_path(store: &Store) -> Option<PathBuf> {
    let shape = evalctl_base::tree::sha256([TABLES, VIEWS, env!("CARGO_PKG_VERSION")].concat());
    let has_runs = [".evalctl", ".history"]
        .iter()
        .any(|folder| store.root().join(folder).exists());
    // Asking about a folder that has no runs must leave nothing in it.
    if !has_runs {
        return None;
    }
    let folder = store.private_folder().ok()?.join("cache");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join(format!("records-{}.sqlite", &shape[..12])))
}
