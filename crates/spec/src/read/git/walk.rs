//! Copies a folder of a commit into memory, and counts it against the limits.

use anyhow::{Context, Result, anyhow, bail, ensure};
use evalctl_base::git::{GitEntry, Mode};
use evalctl_base::tree::{Entry, Tree};

use super::{Commit, lfs_object_id};
use crate::Location;
use crate::read::folders::{MAX_TREE_BYTES, MAX_TREE_FILES, Skip};
use crate::read::{Reader, paths};

/// This bounds how deep submodules nest.
const LONGEST_PATH: usize = 4096;

/// How much of what a commit only points at is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Submodules are left out, and a file in Git LFS is its pointer.
    Commit,
    /// All that a checkout has.
    Checkout,
}

pub struct TreeWalk<'a> {
    pub reader: &'a Reader,
    pub at: &'a Location,
    pub skip: &'a Skip<'a>,
    pub reach: Reach,
    pub tree: Tree,
    pub bytes: u64,
}

impl TreeWalk<'_> {
    /// Adds the folder `path` of `commit` under `prefix`. False once a limit is passed.
    pub fn commit(&mut self, commit: &Commit, path: &str, prefix: &str) -> Result<bool> {
        for folder in paths::with_folders(path).filter(|folder| !folder.is_empty()) {
            match commit.repository.entry(&commit.id, folder)? {
                Some(entry) if entry.mode == Mode::Folder => {}
                Some(entry) if entry.mode == Mode::Submodule => {
                    let below = path[folder.len()..].trim_start_matches('/');
                    return self.submodule(commit, folder, &entry.id, below, prefix);
                }
                _ => bail!(
                    "commit {:.12} has no folder `{path}`; `path` starts at its top",
                    commit.id
                ),
            }
        }

        let mut files = Vec::new();
        for entry in commit.repository.entries_below(&commit.id, path)? {
            // A crafted repository can hold names that would lead out of the workspace.
            ensure!(
                !entry
                    .path
                    .split('/')
                    .any(|name| ["", ".", ".."].contains(&name)),
                "the repository holds the path `{}`",
                entry.path
            );
            let in_tree = format!("{prefix}{}", entry.path);
            if self.skip.leaves_out(&in_tree) {
                continue;
            }
            if in_tree.len() > LONGEST_PATH
                || (self.tree.len() + files.len()) as u64 >= MAX_TREE_FILES
            {
                return Ok(false);
            }
            if entry.mode != Mode::Submodule {
                files.push(GitEntry {
                    path: in_tree,
                    ..entry
                });
                continue;
            }
            let own_path = format!("{path}/{}", entry.path);
            let own_path = own_path.trim_start_matches('/');
            if !self.submodule(commit, own_path, &entry.id, "", &format!("{in_tree}/"))? {
                return Ok(false);
            }
        }
        self.files(commit, files)
    }

    /// Adds the folder `below` of the submodule at `path`.
    fn submodule(
        &mut self,
        parent: &Commit,
        path: &str,
        id: &str,
        below: &str,
        prefix: &str,
    ) -> Result<bool> {
        if self.reach == Reach::Commit {
            return Ok(true);
        }
        let found = self.reader.submodule(parent, path, id, self.at);
        match found.with_context(|| format!("cannot get the submodule `{path}`"))? {
            Some(commit) => self.commit(&commit, below, prefix),
            None => Ok(true),
        }
    }

    fn files(&mut self, commit: &Commit, files: Vec<GitEntry>) -> Result<bool> {
        let ids: Vec<_> = files.iter().map(|file| file.id.as_str()).collect();
        let Some(contents) = commit.repository.blobs(&ids, MAX_TREE_BYTES - self.bytes)? else {
            return Ok(false);
        };
        for (GitEntry { path, mode, .. }, mut content) in files.into_iter().zip(contents) {
            if self.reach == Reach::Checkout
                && let Some(id) = lfs_object_id(&content)
            {
                let objects = commit.repository.common_dir().join("lfs/objects");
                let object = objects.join(&id[..2]).join(&id[2..4]).join(id);
                let size = object.metadata().map_or(0, |metadata| metadata.len());
                ensure!(size <= MAX_TREE_BYTES, "`{path}` is too large");
                ensure!(!object.is_symlink(), "`{path}` is a link in Git LFS");
                content = std::fs::read(object).map_err(|_| {
                    anyhow!("`{path}` is kept in Git LFS, and has not been fetched")
                })?;
            }
            self.bytes += content.len() as u64;
            if self.bytes > MAX_TREE_BYTES {
                return Ok(false);
            }
            self.tree.insert(path, as_entry(mode, content.into()));
        }
        Ok(true)
    }
}

/// What a checkout makes of a blob with this mode.
pub fn as_entry(mode: Mode, content: bytes::Bytes) -> Entry {
    if mode == Mode::Link {
        let target = String::from_utf8_lossy(&content).into_owned();
        return Entry::Link { target };
    }
    Entry::File {
        content,
        executable: mode == Mode::Executable,
    }
}
