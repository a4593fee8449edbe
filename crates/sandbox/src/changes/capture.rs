//! Turns the paths that may have changed into changes, by reading as much of them as the limits
//! allow.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    Baseline, Capture, Change, ChangeKind, Changes, Content, artefacts, bulk, listing,
    unread_content, write_order,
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
    let suspects = listing::suspects(workspace, baseline, capture).await?;
    let mut files = suspects.changes;

    // Only a file that has kept its size has to be read to tell whether it changed.
    read_new_sides(workspace, &mut files, |old, new| match old {
        Some(old) if old.size == new.size => Need::Hash,
        _ => Need::Nothing,
    })
    .await?;
    files.retain(is_change);
    files.sort_by(|a, b| a.path.cmp(&b.path));

    // What git ignores is the first to give way to a limit.
    let git_ignored = artefacts::git_ignored(&files, baseline)?;
    let mut ignored: Vec<_> = files
        .extract_if(.., |change| git_ignored.contains(&change.path))
        .collect();
    let mut bulk = bulk::fold(&mut files, capture.max_files);
    bulk.extend(bulk::fold(&mut ignored, capture.max_files - files.len()));
    files.append(&mut ignored);

    // The room for bytes goes to modified files first, and then to the smallest.
    files.sort_by_key(|change| {
        let is_added = change.kind() == ChangeKind::Added;
        (
            git_ignored.contains(&change.path),
            is_added,
            change.new.as_ref().map(|new| new.size),
        )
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
    let mut changes = Changes {
        files,
        bulk,
        listing_cut: suspects.is_cut,
        unreadable: suspects.unreadable,
        ..Changes::default()
    };
    changes.artefacts = artefacts_among(&changes, &git_ignored, workspace, baseline).await?;
    if changes.bulk.is_empty() {
        changes.write_order = write_order::of(&changes.files, suspects.modified, capture.max_files);
    }
    Ok(changes)
}

async fn artefacts_among(
    changes: &Changes,
    git_ignored: &BTreeSet<String>,
    workspace: Root<'_>,
    baseline: &Baseline,
) -> Result<BTreeSet<String>> {
    let bulk = changes.bulk.iter().flat_map(|bulk| &bulk.files);
    let mut found: BTreeSet<_> = bulk
        .filter_map(|change| git_ignored.get(&change.path).cloned())
        .collect();
    for change in &changes.files {
        let is_cut = [&change.old, &change.new]
            .into_iter()
            .flatten()
            .any(Content::is_cut);
        if is_cut
            && (git_ignored.contains(&change.path)
                || artefacts::is_binary(change, workspace, baseline).await?)
        {
            found.insert(change.path.clone());
        }
    }
    Ok(found)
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
