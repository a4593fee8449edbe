//! Narrows a workspace down to the paths that may have changed, without reading a file.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Baseline, Capture, Change, scan_request, unread_content};
use crate::files::Root;
use crate::link::unexpected;
use crate::names;
use crate::relay::message::{Entry, FileKind, RelayReply, Stat};

/// Bounds the host's memory when paths are long as well as many.
const MAX_PATH_BYTES: usize = 64 << 20;

/// The paths that may have changed, none of them read yet.
pub struct Suspects {
    pub changes: Vec<Change>,
    /// The mtime of each that is a plain file.
    pub modified: HashMap<String, u64>,
    pub is_cut: bool,
    pub unreadable: Option<String>,
}

pub async fn suspects(
    workspace: Root<'_>,
    baseline: &Baseline,
    capture: &Capture,
) -> Result<Suspects> {
    let mut listing = Listing::scan(workspace, baseline, capture, true).await?;
    // The relay stayed out of a folder that the baseline does not know, so all must be listed.
    if listing.pruned_wrongly {
        listing = Listing::scan(workspace, baseline, capture, false).await?;
    }
    Ok(listing.finish())
}

struct Listing<'a> {
    baseline: &'a Baseline,
    capture: &'a Capture,
    suspects: Vec<Change>,
    modified: HashMap<String, u64>,
    /// Files of the baseline that are still there, or may be.
    seen: HashSet<String>,
    /// Folders whose content is not listed.
    unlisted: HashSet<String>,
    /// Folders that are not the ones that the image has there. Renaming a folder touches nothing in
    /// it.
    moved: HashSet<String>,
    pruned_wrongly: bool,
    unknown_entries: usize,
    unknown_bytes: usize,
    cut: bool,
    /// The path that cut the listing, unless the number of entries did.
    unreadable: Option<String>,
}

impl<'a> Listing<'a> {
    async fn scan(
        workspace: Root<'_>,
        baseline: &'a Baseline,
        capture: &'a Capture,
        prune: bool,
    ) -> Result<Self> {
        let mut listing = Self {
            baseline,
            capture,
            suspects: Vec::new(),
            modified: HashMap::new(),
            seen: HashSet::new(),
            unlisted: HashSet::new(),
            moved: HashSet::new(),
            pruned_wrongly: false,
            unknown_entries: 0,
            unknown_bytes: 0,
            cut: false,
            unreadable: None,
        };
        let mut stream = workspace.link.open(&scan_request(workspace.path, prune))?;
        while listing.unknown_entries <= capture.max_entries
            && listing.unknown_bytes <= MAX_PATH_BYTES
        {
            match stream.reply().await? {
                RelayReply::Entry(entry) => {
                    let path = names::relative(entry.path.0.clone())?;
                    listing.add(names::to_text(&path.0), &entry);
                }
                RelayReply::Unreadable(path) => listing.pass_over(names::to_text(&path.0)),
                RelayReply::Done => return Ok(listing),
                other => return Err(unexpected(other)),
            }
        }
        // The empty path is the workspace itself. With that unlisted, no file counts as deleted.
        listing.pass_over(String::new());
        Ok(listing)
    }

    fn is_ignored(&self, path: &str) -> bool {
        let ignore = &self.capture.ignore;
        !ignore.is_empty()
            && names::ancestors(path)
                .chain([path])
                .any(|path| ignore.is_match(path))
    }

    fn count_unknown(&mut self, path: &str) {
        self.unknown_entries += 1;
        self.unknown_bytes += path.len();
    }

    /// Notes that what is at `path`, or below it, could not be looked at.
    fn pass_over(&mut self, path: String) {
        if path.is_empty() || !self.is_ignored(&path) {
            self.cut = true;
            self.unreadable = Some(path.clone()).filter(|path| !path.is_empty());
            self.count_unknown(&path);
            self.seen.insert(path.clone());
            self.unlisted.insert(path);
        }
    }

    fn add(&mut self, path: String, entry: &Entry) {
        let pristine = self.baseline.pristine(&path);
        let in_moved = self.moved.contains(names::parent(&path));
        let new = unread_content(entry.stat);
        let same = pristine.is_some_and(|old| is_untouched(old, entry));
        if same && !in_moved {
            if new.is_some() {
                self.seen.insert(path);
            } else if entry.pruned {
                self.unlisted.insert(path);
            }
            return;
        }
        if self.is_ignored(&path) {
            return;
        }
        let old = self.baseline.describe(&path);
        if pristine.is_none() && old.is_none() {
            self.count_unknown(&path);
        }
        // Only a folder has no content.
        if new.is_none() {
            self.pruned_wrongly |= entry.pruned;
            self.moved.insert(path);
        } else if old.is_none() || self.seen.insert(path.clone()) {
            if entry.stat.kind == FileKind::File {
                self.modified.insert(path.clone(), entry.modified);
            }
            self.suspects.push(Change { path, old, new });
        }
    }

    /// Adds the deletions.
    fn finish(mut self) -> Suspects {
        if !self.unlisted.contains("") {
            let is_unlisted = |folder: &str| self.unlisted.contains(folder);
            for path in self.baseline.paths_outside(is_unlisted) {
                if !self.seen.contains(path) && !self.is_ignored(path) {
                    self.suspects.push(Change {
                        path: path.to_owned(),
                        old: self.baseline.describe(path),
                        new: None,
                    });
                }
            }
        }
        Suspects {
            changes: self.suspects,
            modified: self.modified,
            is_cut: self.cut,
            unreadable: self.unreadable,
        }
    }
}

/// Whether `entry` is still the file or folder that the image has as `old`.
fn is_untouched(old: Stat, entry: &Entry) -> bool {
    let new = entry.stat;
    if old.kind != new.kind {
        return false;
    }
    if new.kind == FileKind::Folder {
        // Adding a file touches its folder, which is the same one as long as its inode is.
        return !entry.touched || old.inode == new.inode;
    }
    !entry.touched && old.size == new.size && old.mode == new.mode
}
