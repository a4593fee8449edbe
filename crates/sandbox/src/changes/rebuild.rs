//! Makes the workspace of a fresh sandbox as an agent left its own.

use anyhow::Result;

use super::{Change, Changes, Content, write_order};
use crate::Sandbox;
use crate::fetch::{Fetch, Fetched, WantedFile};
use crate::names;

/// Content that was not kept passes through the host in batches of about this size.
const BATCH_BYTES: u64 = 64 << 20;
const MAX_FILE_BYTES: u64 = 1 << 30;

impl Sandbox {
    /// `changes` must not be cut.
    pub async fn rebuild(&self, changes: &Changes) -> Result<()> {
        self.apply(&changes.files).await?;
        write_order::apply(self.workspace(), &changes.write_order).await
    }

    /// Like [`Self::rebuild`], but what `changes` lack is read from `source`, where they were
    /// captured. It says whether all could be copied.
    pub async fn rebuild_from(&self, source: &Sandbox, changes: &Changes) -> Result<bool> {
        let (lacking, kept): (Vec<_>, Vec<_>) = changes
            .all()
            .cloned()
            .partition(|change| change.new.as_ref().is_some_and(Content::is_cut));
        if changes.listing_cut || lacking.iter().any(|change| size(change) > MAX_FILE_BYTES) {
            return Ok(false);
        }
        self.apply(&kept).await?;

        let mut lacking = lacking.into_iter().peekable();
        while lacking.peek().is_some() {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while let Some(change) = lacking.next_if(|_| bytes < BATCH_BYTES) {
                bytes += size(&change);
                batch.push(change);
            }
            if !source.fill_in(&mut batch).await? {
                return Ok(false);
            }
            self.apply(&batch).await?;
        }
        write_order::apply(self.workspace(), &changes.write_order).await?;
        Ok(true)
    }

    /// Reads the new content of each change, and says whether all could be read whole.
    async fn fill_in(&self, changes: &mut [Change]) -> Result<bool> {
        let mut wanted = Vec::new();
        for change in changes.iter() {
            wanted.push(WantedFile {
                path: names::to_blob(&change.path)?,
                limit: size(change),
                keep: true,
            });
        }
        let mut fetch = Fetch::new(self.workspace(), wanted);
        for change in changes {
            match (fetch.next().await?, &mut change.new) {
                (
                    Fetched::Found {
                        sha256: Some(_),
                        bytes,
                        ..
                    },
                    Some(new),
                ) => {
                    new.bytes = Some(bytes.into());
                }
                // A process that is still running has deleted it since the capture.
                (Fetched::Missing, new) => *new = None,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn size(change: &Change) -> u64 {
    change.new.as_ref().map_or(0, |new| new.size)
}
