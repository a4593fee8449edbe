//! Copies the part of a run that is worth committing to `.history/`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use serde::Serialize;
use serde_json::Value;

use super::{Store, StoredRun, credentials, files, git, stored};
use crate::{Analysis, Blob, Record, RunState};

/// Stored files are named by their bytes, so git must not convert their line ends. Reviews fold
/// them away.
const ATTRIBUTES: &str = "blobs/* -text linguist-generated\n";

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
        allow_credentials: bool,
    ) -> Result<Recorded> {
        if record.state == RunState::Running {
            let error = Error::new(Code::Record, format!("run {} is still running", run.id));
            return Err(error.hint("record it when it has ended").into());
        }
        let blobs = run.blobs_named_in(record)?;
        let analyses = run.analyses();
        if !allow_credentials {
            refuse_credentials(run, record, &blobs, &analyses)?;
        }

        let folder = self.history_folder().join(&run.id);
        files::create_folder(&folder)?;
        files::write(&folder.join(".gitattributes"), ATTRIBUTES.as_bytes())?;
        files::write(&folder.join(files::SUMMARY), summary.as_bytes())?;
        run.copy_blobs(&blobs, &folder)?;
        for analysis in &analyses {
            stored::write_analysis(&folder, analysis)?;
        }
        // Last, so that a record never appears without its files.
        let file = folder.with_added_extension("json");
        files::write_json(&file, record)?;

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
            warnings: warnings(record, &written),
        })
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
    if record.rehearsal {
        warnings.push(
            "this run is a rehearsal, so history, compare and query will not count it".to_owned(),
        );
    }
    warnings
}

fn refuse_credentials(
    run: &StoredRun,
    record: &Record,
    blobs: &BTreeSet<Blob>,
    analyses: &[Analysis],
) -> Result<()> {
    let mut places = Vec::new();
    let mut visit = |path: &str, text: &str| -> Result<()> {
        let blob = Blob(text.to_owned());
        if blobs.contains(&blob) {
            let found = credentials::find_in_stream(run.open(&blob)?)
                .with_context(|| format!("cannot read {path}"))?;
            places.extend(found.map(|found| {
                format!(
                    "{} in {path}, line {} of blobs/{text}",
                    found.kind, found.line
                )
            }));
        } else {
            places.extend(
                credentials::find(text.as_bytes()).map(|found| format!("{} in {path}", found.kind)),
            );
        }
        Ok(())
    };
    each_text("", &serde_json::to_value(record)?, &mut visit)?;
    each_text("analyses", &serde_json::to_value(analyses)?, &mut visit)?;
    if places.is_empty() {
        return Ok(());
    }
    let mut message = format!(
        "run {} was not recorded, because it holds what looks like a credential:",
        run.id
    );
    message.extend(places.iter().take(10).map(|place| format!("\n  {place}")));
    if places.len() > 10 {
        message += &format!("\n  and {} more", places.len() - 10);
    }
    let hint = "if it is real, revoke it, and take it out of the eval's files or declare it under `secrets`; \
                if it is made up, use `evalctl record --allow-credentials`";
    Err(Error::new(Code::SecretExposed, message).hint(hint).into())
}

/// Visits every string with its place, such as `attempt 3 checks[0].output`.
fn each_text(
    path: &str,
    value: &Value,
    visit: &mut dyn FnMut(&str, &str) -> Result<()>,
) -> Result<()> {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            let path = if path == "attempts" {
                format!("attempt {} ", item["id"])
            } else {
                format!("{path}[{index}]")
            };
            each_text(&path, item, visit)
        }),
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            let dot = if path.is_empty() || path.ends_with(' ') {
                ""
            } else {
                "."
            };
            // A key that is itself a credential must not be repeated in the message.
            let shown = if credentials::find(key.as_bytes()).is_some() {
                "*"
            } else {
                key
            };
            visit(path, key)?;
            each_text(&format!("{path}{dot}{shown}"), field, visit)
        }),
        _ => Ok(()),
    }
}
