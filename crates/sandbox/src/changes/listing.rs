//! Narrows a workspace down to the paths that may have changed, without reading a file.

use std::collections::HashSet;

use anyhow::Result;

use super::{Baseline, Capture, Change, scan_request, unread};
use crate::link::unexpected;
use crate::relay::message::{Entry, FileKind, Reply};
use crate::{Sandbox, names};

/// Bounds the host's memory when paths are long as well as many.
const MAX_PATH_BYTES: usize = 64 << 20;

/// The suspects, none of them read yet, and whether the listing was cut.
pub async fn suspects(
    sandbox: &Sandbox,
    baseline: &Baseline,
    capture: &Capture,
) -> Result<(Vec<Change>, bool)> {
    let mut listing = Listing::scan(sandbox, baseline, capture, true).await?;
    if listing.pruned_wrongly {
        listing = Listing::scan(sandbox, baseline, capture, false).await?;
    }
    Ok(listing.finish())
}

struct Listing<'a> {
    baseline: &'a Baseline,
    capture: &'a Capture,
    suspects: Vec<Change>,
    /// Files of the baseline that are still there, or may be.
    seen: HashSet<String>,
    /// Folders whose content is not listed.
    unlisted: HashSet<String>,
    /// Folders that are not the ones that the image has there. Renaming a folder touches nothing in it.
    moved: HashSet<String>,
    pruned_wrongly: bool,
    unknown_entries: usize,
    unknown_bytes: usize,
    cut: bool,
}

impl<'a> Listing<'a> {
    async fn scan(
        sandbox: &Sandbox,
        baseline: &'a Baseline,
        capture: &'a Capture,
        prune: bool,
    ) -> Result<Self> {
        let (suspects, seen, unlisted, moved) = Default::default();
        let (pruned_wrongly, unknown_entries, unknown_bytes, cut) = Default::default();
        let mut listing = Self {
            baseline,
            capture,
            suspects,
            seen,
            unlisted,
            moved,
            pruned_wrongly,
            unknown_entries,
            unknown_bytes,
            cut,
        };
        let mut stream = sandbox
            .0
            .link
            .open(&scan_request(&sandbox.paths().workspace, prune))?;
        while listing.unknown_entries <= capture.max_entries
            && listing.unknown_bytes <= MAX_PATH_BYTES
        {
            match stream.reply().await? {
                Reply::Entry(entry) => listing.add(
                    names::to_text(&names::relative(entry.path.0.clone())?.0),
                    &entry,
                ),
                Reply::Unreadable(path) => listing.pass_over(names::to_text(&path.0)),
                Reply::Done => return Ok(listing),
                other => return Err(unexpected(other)),
            }
        }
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

    fn pass_over(&mut self, path: String) {
        if path.is_empty() || !self.is_ignored(&path) {
            self.cut = true;
            self.count_unknown(&path);
            self.seen.insert(path.clone());
            self.unlisted.insert(path);
        }
    }

    fn add(&mut self, path: String, entry: &Entry) {
        let pristine = self.baseline.pristine(&path);
        let in_moved = self.moved.contains(names::parent(&path));
        let new = unread(entry.stat);
        let same = pristine.is_some_and(|old| match entry.stat.kind {
            FileKind::Folder => {
                old.kind == FileKind::Folder && (!entry.touched || old.inode == entry.stat.inode)
            }
            kind => {
                !entry.touched
                    && (old.kind, old.size, old.mode) == (kind, entry.stat.size, entry.stat.mode)
            }
        });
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
        if new.is_none() {
            self.pruned_wrongly |= entry.pruned;
            self.moved.insert(path);
        } else if old.is_none() || self.seen.insert(path.clone()) {
            self.suspects.push(Change { path, old, new });
        }
    }

    /// Adds the deletions.
    fn finish(mut self) -> (Vec<Change>, bool) {
        if !self.unlisted.contains("") {
            for path in self
                .baseline
                .paths_outside(|folder| self.unlisted.contains(folder))
            {
                if !self.seen.contains(path) && !self.is_ignored(path) {
                    self.suspects.push(Change {
                        path: path.to_owned(),
                        old: self.baseline.describe(path),
                        new: None,
                    });
                }
            }
        }
        (self.suspects, self.cut)
    }
}
