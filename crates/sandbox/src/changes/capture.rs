//! Turns the paths that may have changed into changes, by reading as much of them as the limits
//! allow.

use anyhow::Result;

use super::{
    Baseline, Capture, Change, ChangeKind, Changes, Content, bulk, listing, unread_content,
};
use crate::fetch::{Fetch, Fetched, WantedFile};
use crate::files::Root;
use crate::names;

/// How much is read, in all, only to hash changed files that are too large to keep.
const MAX_HASHED_BYTES: u64 = 512 << 20;

/// What is wanted of one file.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Hash,
    Bytes,
}

/// Finds how `workspace` differs from `baseline`.
pub async fn compare(
    workspace: Root<'_>,
    baseline: &Baseline,
    capture: &Capture,
) -> Result<Changes> {
    let (mut files, listing_cut) = listing::suspects(workspace, baseline, capture).await?;

    // Only a file that has kept its size has to be read to tell whether it changed.
    read_new_sides(workspace, &mut files, |old, new| match old {
        Some(old) if old.size == new.size => Need::Hash,
        _ => Need::Nothing,
    })
    .await?;
    files.retain(is_change);
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let bulk = bulk::fold(&mut files, capture.max_files);

    // The room for bytes goes to modified files first, and then to the smallest.
    files.sort_by_key(|change| {
        let is_added = change.kind() == ChangeKind::Added;
        (is_added, change.new.as_ref().map(|new| new.size))
    });
    let mut room = capture.max_total_bytes;
    let mut room_to_hash = MAX_HASHED_BYTES;
    read_new_sides(workspace, &mut files, |_, new| {
        if new.size <= capture.max_file_bytes && spend(&mut room, new.size) {
            Need::Bytes
        } else if new.sha256.is_none() && spend(&mut room_to_hash, new.size) {
            Need::Hash
        } else {
            Need::Nothing
        }
    })
    .await?;
    files.retain(is_change);

    // The old sides come from the host, and have as much room again.
    let mut room = capture.max_total_bytes;
    for change in &mut files {
        if let Some(old) = &change.old
            && spend(&mut room, old.size)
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

/// Reads what `need_of` asks for, given a change's old and new sides.
async fn read_new_sides(
    workspace: Root<'_>,
    changes: &mut [Change],
    mut need_of: impl FnMut(Option<&Content>, &Content) -> Need,
) -> Result<()> {
    let mut chosen = Vec::new();
    let mut wanted = Vec::new();
    for change in changes {
        let Some(new) = &change.new else { continue };
        let need = need_of(change.old.as_ref(), new);
        if need == Need::Nothing {
            continue;
        }
        let keep = need == Need::Bytes;
        wanted.push(WantedFile {
            path: names::to_blob(&change.path)?,
            limit: new.size,
            keep,
        });
        chosen.push((change, keep));
    }
    let mut fetch = Fetch::new(workspace, wanted);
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
                // A file without a hash was not read whole, and a part must not pass for it.
                let bytes = if keep && sha256.is_some() {
                    Some(bytes.into())
                } else {
                    None
                };
                change.new = unread_content(stat).map(|new| Content {
                    sha256: sha256.map(hex::encode),
                    bytes,
                    ..new
                });
            }
        }
    }
    Ok(())
}

/// Takes `amount` out of `budget` if it fits, and says whether it did.
fn spend(budget: &mut u64, amount: u64) -> bool {
    if amount > *budget {
        return false;
    }
    *budget -= amount;
    true
}

/// What could not be read counts as changed.
fn is_change(change: &Change) -> bool {
    match (&change.old, &change.new) {
        (Some(old), Some(new)) => {
            new.sha256.is_none()
                || old.sha256 != new.sha256
                || old.kind != new.kind
                || old.mode != new.mode
        }
        (old, new) => old.is_some() || new.is_some(),
    }
}
