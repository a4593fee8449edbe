//! Keeps what looks like a credential from leaving the machine, in a commit, a report or a site.

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use serde_json::Value;

use super::{StoredRun, credentials};
use crate::{Blob, Record};

const MOST_PLACES_SHOWN: usize = 10;

impl StoredRun {
    /// Fails if the record, a file that it names or an analysis holds what looks like a credential.
    pub fn refuse_credentials(&self, record: &Record) -> Result<()> {
        self.refuse_credentials_among(record, &self.blobs_named_in(record)?)
    }

    /// The same, with only these of its files.
    pub(super) fn refuse_credentials_among(
        &self,
        record: &Record,
        blobs: &std::collections::BTreeSet<Blob>,
    ) -> Result<()> {
        let mut places = Vec::new();
        let mut visit = |path: &str, text: &str| -> Result<()> {
            let blob = Blob(text.to_owned());
            if !blobs.contains(&blob) {
                let found = credentials::find(text.as_bytes());
                places.extend(found.map(|found| format!("{} in {path}", found.kind)));
            } else if let Ok(content) = self.open(&blob) {
                // A file that is gone cannot be published either.
                let found = credentials::find_in_stream(content)
                    .with_context(|| format!("cannot read {path}"))?;
                if let Some(credentials::Match { kind, line }) = found {
                    places.push(format!("{kind} in {path}, line {line} of blobs/{text}"));
                }
            }
            Ok(())
        };
        each_text("", &serde_json::to_value(record)?, &mut visit)?;
        each_text(
            "analyses",
            &serde_json::to_value(self.analyses())?,
            &mut visit,
        )?;
        self.refuse_places(&places)
    }

    /// Fails if `report`, a text about this run, holds what looks like a credential.
    pub fn refuse_credentials_in(&self, report: &str) -> Result<()> {
        let found = credentials::find(report.as_bytes());
        let place =
            found.map(|found| format!("{} on line {} of the report", found.kind, found.line));
        self.refuse_places(place.as_slice())
    }

    fn refuse_places(&self, places: &[String]) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let mut message = format!(
            "nothing was written, because run {} holds what looks like a credential:",
            self.id
        );
        for place in places.iter().take(MOST_PLACES_SHOWN) {
            message += &format!("\n  {place}");
        }
        if places.len() > MOST_PLACES_SHOWN {
            message += &format!("\n  and {} more", places.len() - MOST_PLACES_SHOWN);
        }
        let hint = "if it is real, revoke it, and take it out of the eval's files or declare it under `secrets`; \
            if it is made up, give --allow-credentials to `record`, `report` or `studio build`";
        Err(Error::new(Code::SecretExposed, message).hint(hint).into())
    }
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
