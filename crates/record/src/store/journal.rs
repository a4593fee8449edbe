//! The attempts of a run in progress: one JSON line each, appended as they finish.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use super::files;
use crate::{Attempt, Record};

#[derive(Debug)]
pub struct Journal {
    file: File,
    /// The file may end in part of a line, left by a kill or a full disk.
    torn: bool,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(path)?;
        Ok(Self {
            torn: file.metadata()?.len() > 0,
            file,
        })
    }

    pub fn append(&mut self, attempt: &Attempt) -> io::Result<()> {
        let mut line = if self.torn { vec![b'\n'] } else { Vec::new() };
        serde_json::to_writer(&mut line, attempt)?;
        line.push(b'\n');
        // This stays set if the write fails halfway, so that the next attempt starts on a line of
        // its own.
        self.torn = true;
        self.file.write_all(&line)?;
        self.torn = false;
        self.file.sync_data()
    }
}

/// The tries that a kill cut short, as they were last noted.
pub fn in_flight(folder: &Path) -> Vec<Attempt> {
    let names = files::names(folder)
        .unwrap_or_default()
        .into_iter()
        .filter(|name| name.ends_with(".json"));
    names
        .filter_map(|name| serde_json::from_slice(&std::fs::read(folder.join(name)).ok()?).ok())
        .collect()
}

/// Adds the journal's tries to those in `record`, and those of `cut_short` that neither holds.
/// Replaying a try that is already there changes nothing.
pub fn replay(path: &Path, cut_short: Vec<Attempt>, record: &mut Record) -> io::Result<()> {
    // The key puts each attempt's tries in order, and lets a later copy of a try replace an earlier
    // one.
    let mut tries = BTreeMap::new();
    let mut add =
        |attempt: Attempt| tries.insert((attempt.id, attempt.retries, attempt.started), attempt);
    for attempt in cut_short {
        add(attempt);
    }
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => {
            for line in BufReader::new(file?).split(b'\n') {
                // A line that does not parse was torn, so its attempt was never reported as saved.
                if let Ok(attempt) = serde_json::from_slice(&line?) {
                    add(attempt);
                }
            }
        }
    }
    // The header's copy of a try wins. If the run was resumed after an upgrade, only that one is in
    // today's format.
    for attempt in record.retried.drain(..).chain(record.attempts.drain(..)) {
        add(attempt);
    }
    for attempt in tries.into_values() {
        if let Some(earlier) = record.attempts.pop_if(|earlier| earlier.id == attempt.id) {
            // An entry that never started, and has the same count of retries, only held this try's
            // place.
            let was_a_try = earlier.started.is_some() || earlier.retries < attempt.retries;
            if was_a_try {
                record.retried.push(earlier);
            }
        }
        record.attempts.push(attempt);
    }
    Ok(())
}
