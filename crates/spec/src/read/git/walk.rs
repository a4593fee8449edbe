//! Copies a folder of a commit into memory, and counts it against the limits.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use evalctl_base::tree::{Entry, Tree};
use git2::{ObjectType, Repository};

use super::{Commit, lfs_object_id};
use crate::Location;
use crate::read::folders::{MAX_TREE_BYTES, MAX_TREE_FILES, Skip};
use crate::read::{Reader, paths};

/// This bounds how deep the walk recurses.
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

/// The repository that a walk is in.
struct Source<'a> {
    commit: &'a Commit,
    repository: Repository,
}

impl TreeWalk<'_> {
    /// Adds the folder `path` of `commit` under `prefix`. False once a limit is passed.
    pub fn commit(&mut self, commit: &Commit, path: &str, prefix: &str) -> Result<bool> {
        let source = Source {
            commit,
            repository: Repository::open(&commit.repository)?,
        };
        let mut folder = source.repository.find_commit(commit.id)?.tree()?;
        let mut inside = String::new();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let missing = || {
                anyhow!(
                    "commit {:.12} has no folder `{path}`; `path` starts at its top",
                    commit.id()
                )
            };
            let entry = folder.get_path(Path::new(name)).map_err(|_| missing())?;
            inside += name;
            if entry.kind() == Some(ObjectType::Commit) {
                let below = path[inside.len()..].trim_start_matches('/');
                return self.submodule(&source, &inside, entry.id(), below, prefix);
            }
            inside.push('/');
            folder = source
                .repository
                .find_tree(entry.id())
                .map_err(|_| missing())?;
        }
        self.folder(&source, &folder, &inside, prefix)
    }

    /// `inside` is the folder's path in its repository, and `prefix` that in the tree.
    fn folder(
        &mut self,
        source: &Source,
        folder: &git2::Tree,
        inside: &str,
        prefix: &str,
    ) -> Result<bool> {
        for entry in folder {
            let name = String::from_utf8_lossy(entry.name_bytes());
            // A crafted repository can hold names that would lead out of the workspace.
            ensure!(
                ![".", ".."].contains(&&*name) && !name.contains('/'),
                "the repository holds the path `{name}`"
            );
            let path = format!("{prefix}{name}");
            if paths::is_never_uploaded(&name) || (self.skip.test)(&path) {
                continue;
            }
            let (own_path, below) = (format!("{inside}{name}"), format!("{path}/"));
            let fits = match entry.kind() {
                Some(ObjectType::Blob) => self.file(source, path, &entry).map(|()| true)?,
                _ if path.len() > LONGEST_PATH => false,
                Some(ObjectType::Tree) => {
                    let inner = source.repository.find_tree(entry.id())?;
                    self.folder(source, &inner, &format!("{own_path}/"), &below)?
                }
                _ => self.submodule(source, &own_path, entry.id(), "", &below)?,
            };
            if !fits || self.bytes > MAX_TREE_BYTES || self.tree.len() as u64 > MAX_TREE_FILES {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds the folder `below` of the submodule at `path`.
    fn submodule(
        &mut self,
        source: &Source,
        path: &str,
        id: git2::Oid,
        below: &str,
        prefix: &str,
    ) -> Result<bool> {
        if self.reach == Reach::Commit {
            return Ok(true);
        }
        let found = self.reader.submodule(source.commit, path, id, self.at);
        match found.with_context(|| format!("cannot get the submodule `{path}`"))? {
            Some(commit) => self.commit(&commit, below, prefix),
            None => Ok(true),
        }
    }

    fn file(&mut self, source: &Source, path: String, entry: &git2::TreeEntry) -> Result<()> {
        let mut content = source.repository.find_blob(entry.id())?.content().to_vec();
        if self.reach == Reach::Checkout
            && let Some(id) = lfs_object_id(&content)
        {
            let objects = source.repository.commondir().join("lfs/objects");
            let object = objects.join(&id[..2]).join(&id[2..4]).join(id);
            let size = object.metadata().map_or(0, |metadata| metadata.len());
            ensure!(size <= MAX_TREE_BYTES, "`{path}` is too large");
            content = std::fs::read(object)
                .map_err(|_| anyhow!("`{path}` is kept in Git LFS, and has not been fetched"))?;
        }
        self.bytes += content.len() as u64;
        let entry = if entry.filemode() == i32::from(git2::FileMode::Link) {
            Entry::Link {
                target: String::from_utf8_lossy(&content).into_owned(),
            }
        } else {
            Entry::File {
                content: content.into(),
                executable: entry.filemode() & 0o100 != 0,
            }
        };
        self.tree.insert(path, entry);
        Ok(())
    }
}
