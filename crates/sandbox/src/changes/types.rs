//! What a capture of changes holds.

use std::collections::BTreeSet;

use bytes::Bytes;
use globset::GlobSet;
use sha2::{Digest, Sha256};

/// Folders and files with these names are deleted by every capture, at any depth, and are never a
/// change.
pub const CACHES: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".eslintcache",
];

/// How to capture changes.
#[derive(Clone, Debug)]
pub struct Capture {
    /// Left out, along with `.git`. A glob that matches a folder covers all that is in it.
    pub ignore: GlobSet,
    /// With more changes than this, the fullest folders become [`Bulk`].
    pub max_files: usize,
    /// The bytes of a larger file are not kept.
    pub max_file_bytes: u64,
    /// The bytes kept for all files together. What git ignores comes last; before that, modified
    /// files come first, then the smallest.
    pub max_total_bytes: u64,
    /// The listing stops after this many entries that are not in the baseline.
    pub max_entries: usize,
}

impl Default for Capture {
    fn default() -> Self {
        Self {
            ignore: GlobSet::empty(),
            max_files: 1000,
            max_file_bytes: 8 << 20,
            max_total_bytes: 64 << 20,
            max_entries: 500_000,
        }
    }
}

/// How the workspace differs from its baseline. Empty folders do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Sorted by path.
    pub files: Vec<Change>,
    pub bulk: Vec<Bulk>,
    /// Part of the workspace was not looked at, so nothing shows that there are no other changes.
    pub listing_cut: bool,
    /// The path that cut the listing, unless the number of entries did.
    pub unreadable: Option<String>,
    /// The paths whose content was not kept, and has no place in a diff either: binary files, and
    /// those that git ignored in the untouched workspace.
    pub artefacts: BTreeSet<String>,
    /// The files that were written, from the oldest to the newest. Those in one list are of the
    /// same age. It is empty where no order matters, and beside bulk.
    pub write_order: Vec<Vec<String>>,
}

impl Changes {
    /// What keeps a cut listing from showing every change, as a clause.
    pub fn why_listing_is_cut(&self) -> String {
        match &self.unreadable {
            Some(path) => format!(
                "`{}` is too long a path, or cannot be opened",
                evalctl_base::text::shorten(path, 60)
            ),
            None => "the workspace has too many files".into(),
        }
    }

    /// Every known change, bulk included.
    pub fn all(&self) -> impl Iterator<Item = &Change> {
        self.files
            .iter()
            .chain(self.bulk.iter().flat_map(|bulk| &bulk.files))
    }

    /// A limit left something out, so these changes cannot rebuild the workspace.
    pub fn is_cut(&self) -> bool {
        self.listing_cut
            || self
                .all()
                .any(|change| change.new.as_ref().is_some_and(Content::is_cut))
    }
}

/// Many changes in one folder. Their paths are known, but their new bytes are not kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bulk {
    /// Relative to the workspace; empty for the workspace itself.
    pub dir: String,
    pub files: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Relative to the workspace. Bytes that are not UTF-8 are written as `\xNN`.
    pub path: String,
    /// Unset for an added file.
    pub old: Option<Content>,
    /// Unset for a deleted file.
    pub new: Option<Content>,
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// One side of a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub kind: ContentKind,
    /// Permission bits, such as `0o644`.
    pub mode: u32,
    pub size: u64,
    /// In hex. Unset for a file that was not read.
    pub sha256: Option<String>,
    /// A file's bytes or a link's target. Unset past a limit.
    pub bytes: Option<Bytes>,
}

impl Content {
    pub fn new(kind: ContentKind, mode: u32, bytes: Bytes) -> Self {
        let sha256 = Some(hex::encode(Sha256::digest(&bytes)));
        Self {
            kind,
            mode,
            size: bytes.len() as u64,
            sha256,
            bytes: Some(bytes),
        }
    }

    pub fn is_cut(&self) -> bool {
        self.bytes.is_none() && self.kind != ContentKind::Special
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentKind {
    File,
    Link,
    /// A FIFO, socket or device. It is never opened.
    Special,
}
