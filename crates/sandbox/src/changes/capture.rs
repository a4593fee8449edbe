//! Turns suspects into changes, by reading as much of them as the limits allow.

use anyhow::{Context, Result};

use super::{Baseline, Capture, Change, ChangeKind, Changes, Content, bulk, listing, unread};
use crate::fetch::{Fetch, Fetched, Wanted};
use crate::{Sandbox, names};

/// How much is read, in all, only to hash changed files that are too large to keep.
const MAX_HASHED_BYTES: u64 = 512 << 20;

impl Sandbox {
    /// Deletes the [`super::CACHES`], and compares the workspace with `baseline`.
    pub async fn changes(&self, baseline: &Baseline, capture: &Capture) -> Result<Changes> {
        self.distrust_checks_home();
        self.compare(baseline, capture)
            .await
            .context("cannot capture the changes")
    }

    pub(super) async fn compare(&self, baseline: &Baseline, capture: &Capture) -> Result<Changes> {
        let baseline = baseline.adapted(self.0.guard.instance.adapted_files());
        let (mut files, listing_cut) = listing::suspects(self, &baseline, capture).await?;

        // Only a file that has kept its size has to be read to tell whether it changed.
        self.read_new(&mut files, |old, new| {
            old.is_some_and(|old| old.size == new.size).then_some(false)
        })
        .await?;
        files.retain(is_change);
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let bulk = bulk::fold(&mut files, capture.max_files);

        files.sort_by_key(|change| {
            (
                change.kind() == ChangeKind::Added,
                change.new.as_ref().map(|new| new.size),
            )
        });
        let (mut room, mut hashing) = (capture.max_total_bytes, MAX_HASHED_BYTES);
        self.read_new(&mut files, |_, new| {
            let keep = new.size <= capture.max_file_bytes && spend(&mut room, new.size);
            (keep || (new.sha256.is_none() && spend(&mut hashing, new.size))).then_some(keep)
        })
        .await?;
        files.retain(is_change);

        let mut room = capture.max_total_bytes;
        for change in &mut files {
            if change
                .old
                .as_ref()
                .is_some_and(|old| spend(&mut room, old.size))
            {
                change.old = baseline.content(&change.path)?;
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Changes {
            files,
            bulk,
            listing_cut,
        })
    }

    /// Reads the new side of each change for which `choose` gives an answer, which is whether to keep the bytes.
    async fn read_new(
        &self,
        changes: &mut [Change],
        mut choose: impl FnMut(Option<&Content>, &Content) -> Option<bool>,
    ) -> Result<()> {
        let (mut chosen, mut wanted) = (Vec::new(), Vec::new());
        for change in changes {
            let Some(new) = &change.new else { continue };
            if let Some(keep) = choose(change.old.as_ref(), new) {
                wanted.push(Wanted {
                    path: names::to_blob(&change.path)?,
                    limit: new.size,
                    keep,
                });
                chosen.push((change, keep));
            }
        }
        let mut fetch = Fetch::new(&self.0.link, &self.paths().workspace, wanted, false);
        for (change, keep) in chosen {
            match fetch.next().await? {
                // A process that is still running has deleted it since the listing.
                Fetched::Missing => change.new = None,
                Fetched::Unreadable => {}
                Fetched::Found {
                    stat,
                    sha256,
                    bytes,
                } => {
                    let bytes = (keep && sha256.is_some()).then(|| bytes.into());
                    change.new = unread(stat).map(|new| Content {
                        sha256: sha256.map(hex::encode),
                        bytes,
                        ..new
                    });
                }
            }
        }
        Ok(())
    }
}

fn spend(budget: &mut u64, amount: u64) -> bool {
    budget
        .checked_sub(amount)
        .map(|left| *budget = left)
        .is_some()
}

/// What could not be read counts as changed.
fn is_change(change: &Change) -> bool {
    match (&change.old, &change.new) {
        (Some(old), Some(new)) => {
            new.sha256.is_none()
                || (old.kind, old.mode, &old.sha256) != (new.kind, new.mode, &new.sha256)
        }
        (old, new) => old.is_some() || new.is_some(),
    }
}
