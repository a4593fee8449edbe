//! What earlier mining found, so that a second run looks only at new commits.

use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use serde::{Deserialize, Serialize};

const FILE: &str = "mined.jsonl";

/// A commit that was proved to be a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub commit: String,
    /// Its eval, from the project's root.
    pub path: String,
    /// The tests that fail on the parent and pass with the commit.
    pub fail_to_pass: Vec<String>,
    /// The tests that pass with both.
    pub pass_to_pass: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejected {
    pub commit: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Task(Task),
    Rejected(Rejected),
}

impl Entry {
    pub fn commit(&self) -> &str {
        match self {
            Self::Task(Task { commit, .. }) | Self::Rejected(Rejected { commit, .. }) => commit,
        }
    }
}

/// The ledger in `folder`. A last line that a kill cut short is passed over.
pub fn read(folder: &Path) -> Result<Vec<Entry>> {
    let path = folder.join(FILE);
    let text = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut entries = Vec::new();
    for (line, number) in evalctl_base::text::decode(&text)
        .split_inclusive('\n')
        .zip(1..)
    {
        match serde_json::from_str(line) {
            Ok(entry) => entries.push(entry),
            Err(_) if !line.ends_with('\n') || line.trim().is_empty() => {}
            Err(_) => {
                let error = Error::new(
                    Code::InvalidInput,
                    format!("{}:{number}: this line is damaged", path.display()),
                );
                return Err(error
                    .hint("delete it, and its commit is looked at again")
                    .into());
            }
        }
    }
    Ok(entries)
}

pub fn write(folder: &Path, entries: &[Entry]) -> Result<()> {
    let mut text = String::new();
    for entry in entries {
        text += &(serde_json::to_string(entry)? + "\n");
    }
    let draft = folder.join(format!(".{FILE}.tmp"));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&draft, text))
        .and_then(|()| std::fs::rename(&draft, folder.join(FILE)))
        .with_context(|| format!("cannot write {}", folder.join(FILE).display()))
}
