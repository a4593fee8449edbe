//! The one door to the store. Whatever passes it has lost its secrets and this machine's paths.

use std::borrow::Cow;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use evalctl_gateway::model::Redactor;
use evalctl_record::store::RunWriter;
use evalctl_record::{self as record, Attempt, Blob, FileState};
use evalctl_sandbox::{self as sandbox, Changes, Content, ContentKind, Sandbox};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Archive {
    pub writer: RunWriter,
    redactor: Redactor,
    host_paths: Aliases,
    /// The first thing that could not be written.
    failure: OnceLock<String>,
}

/// Paths that mean nothing elsewhere, each with what is stored in its place.
#[derive(Clone, Default)]
pub struct Aliases(Vec<(String, &'static str)>);

impl Aliases {
    fn of_host(project_root: &Path) -> Self {
        let mut aliases = Vec::new();
        for (path, alias) in [
            (Some(project_root.to_owned()), "."),
            (std::env::home_dir(), "~"),
        ] {
            // A path as short as `/root` or `/workspace` exists in sandboxes too, and says nothing
            // of this machine.
            if let Some(path) = path
                && path.components().count() > 2
            {
                aliases.push((path.to_string_lossy().into_owned(), alias));
            }
        }
        Self(aliases)
    }

    /// The local sandbox's folders are temporary ones on this machine.
    pub fn of_sandbox(sandbox: &Sandbox) -> Self {
        if sandbox.kind() != sandbox::Kind::Local {
            return Self::default();
        }
        let paths = sandbox.paths().clone();
        Self(vec![
            (paths.workspace, "/workspace"),
            (paths.checks_home, "~"),
            (paths.home, "~"),
            (paths.scratch, "/scratch"),
            (paths.agent, "/agent"),
        ])
    }

    fn apply(&self, text: &mut String) {
        for (path, alias) in &self.0 {
            if text.contains(path) {
                *text = text.replace(path, alias);
            }
        }
    }

    fn apply_to_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.apply(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_to_json(item)),
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|field| self.apply_to_json(field)),
            _ => {}
        }
    }
}

impl Archive {
    pub fn new(writer: RunWriter, redactor: Redactor, project_root: &Path) -> Self {
        Self {
            writer,
            redactor,
            host_paths: Aliases::of_host(project_root),
            failure: OnceLock::new(),
        }
    }

    /// Set once a write has failed. Starting more attempts would then pay for results that cannot
    /// be kept.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// A failed write must not lose the attempt in hand, so it is noted and the work goes on.
    pub fn note_failure<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.failure.get_or_init(|| format!("{error:#}"));
        }
        result.ok()
    }

    fn clean_json(&self, value: &impl Serialize, aliases: &Aliases) -> Result<Value> {
        let mut json = serde_json::to_value(value)?;
        self.redactor.redact_json(&mut json);
        aliases.apply_to_json(&mut json);
        self.host_paths.apply_to_json(&mut json);
        Ok(json)
    }

    /// A part of the record, as it may be stored and shown.
    pub fn clean<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        aliases: &Aliases,
    ) -> Result<T> {
        Ok(serde_json::from_value(self.clean_json(value, aliases)?)?)
    }

    pub fn clean_text(&self, text: &str, aliases: &Aliases) -> String {
        let mut text = self.redactor.redact(text).into_owned();
        aliases.apply(&mut text);
        self.host_paths.apply(&mut text);
        text
    }

    pub fn put_text(&self, text: &str, aliases: &Aliases) -> Option<Blob> {
        self.note_failure(self.writer.put(self.clean_text(text, aliases)))
    }

    /// Stores content in which only secrets may be altered.
    fn put_exact(&self, content: &[u8]) -> Option<Blob> {
        self.note_failure(self.writer.put(self.redactor.redact_bytes(content)))
    }

    /// Stores each item as a line of JSON.
    pub fn put_lines(&self, items: &[impl Serialize], aliases: &Aliases) -> Option<Blob> {
        // The second pass reaches the names of fields, which an agent chooses in its tool calls.
        let lines = items
            .iter()
            .map(|item| Ok(format!("{}\n", self.clean_json(item, aliases)?)));
        self.put_exact(
            self.note_failure(lines.collect::<Result<String>>())?
                .as_bytes(),
        )
    }

    /// Stores both sides of each change, so that the run can be graded again.
    pub fn put_changes(&self, changes: &[sandbox::Change]) -> Vec<record::Change> {
        let store = |change: &sandbox::Change| record::Change {
            path: change.path.clone(),
            change: match change.kind() {
                sandbox::ChangeKind::Added => record::ChangeKind::Added,
                sandbox::ChangeKind::Modified => record::ChangeKind::Modified,
                sandbox::ChangeKind::Deleted => record::ChangeKind::Deleted,
            },
            before: change.old.as_ref().map(|content| self.put_file(content)),
            after: change.new.as_ref().map(|content| self.put_file(content)),
        };
        changes.iter().map(store).collect()
    }

    fn put_file(&self, content: &Content) -> FileState {
        let type_bits = match content.kind {
            ContentKind::File => 0o100_000,
            ContentKind::Link => 0o120_000,
            ContentKind::Special => 0o010_000,
        };
        let stored = content
            .bytes
            .as_ref()
            .map(|bytes| self.redactor.redact_bytes(bytes));
        let redacted = matches!(stored, Some(Cow::Owned(_)));
        FileState {
            mode: format!("{:06o}", type_bits | content.mode),
            bytes: content.size,
            // The hash of a file that is little more than a secret would let anyone test guesses at
            // it.
            sha256: if redacted {
                None
            } else {
                content.sha256.clone()
            },
            content: stored.and_then(|bytes| self.note_failure(self.writer.put(bytes))),
            redacted,
        }
    }

    /// Adds to a debug trace, which is not worth stopping a run for.
    pub fn trace(&self, attempt: u32, name: &str, text: &str) {
        if !text.is_empty()
            && let Err(error) =
                self.writer
                    .trace(attempt, name, self.redactor.redact(text).as_bytes())
        {
            log::debug!("no trace {name}: {error:#}");
        }
    }

    pub fn save(&self, attempt: &Attempt) {
        self.note_failure(self.writer.save_attempt(attempt));
    }
}

impl crate::score::EvidenceStore for Archive {
    fn redact(&self, text: &str) -> String {
        self.redactor.redact(text).into_owned()
    }

    fn keep(&self, content: &[u8]) -> Result<Blob> {
        self.writer.put(self.redactor.redact_bytes(content))
    }
}

/// What a limit left out of `changes`, in words.
pub fn describe_cut(changes: &Changes) -> Option<String> {
    let folder = |dir: &str| {
        if dir.is_empty() {
            "the workspace".to_owned()
        } else {
            format!("{dir}/")
        }
    };
    let mut parts: Vec<_> = changes
        .bulk
        .iter()
        .map(|bulk| {
            format!(
                "{} changes in {} are not listed",
                bulk.files.len(),
                folder(&bulk.dir)
            )
        })
        .collect();
    let large = changes
        .files
        .iter()
        .filter(|change| change.new.as_ref().is_some_and(Content::is_cut))
        .count();
    if large > 0 {
        parts.push(format!("the content of {large} large files is not kept"));
    }
    if changes.listing_cut {
        parts.push("part of the workspace was not looked at".into());
    }
    if parts.is_empty() {
        None
    } else {
        Some(parts.join("; "))
    }
}
