//! Reads files and folders from the disk, as git sees them and within the limits.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use evalctl_base::git::nearest_top;
use evalctl_base::tree::{self, Entry, Tree};

use super::{MAX_TREE_BYTES, MAX_TREE_FILES, Skip, WorkTree, too_large};
use crate::Location;
use crate::read::Reader;
use crate::read::paths::{file_name, is_never_uploaded, relative};

impl Reader {
    pub fn read_folder(&self, folder: &Path, at: &Location, skip: &Skip) -> Option<Tree> {
        let problem = match self.read_within_limits(folder, skip) {
            Ok(Some(tree)) => return Some(tree),
            Ok(None) => too_large(&self.display(folder), at),
            Err(error) => {
                let error = evalctl_base::error::Error::from_any(&error);
                let hint = error
                    .hint
                    .unwrap_or("check its permissions, or leave it out".into());
                at.problem(error.message).hint(hint)
            }
        };
        self.report(problem);
        None
    }

    /// `None` for a folder that is too large.
    fn read_within_limits(&self, folder: &Path, skip: &Skip) -> Result<Option<Tree>> {
        // To name a folder that git ignores is to ask for it all the same.
        let own = self.work_tree(folder)?.filter(|own| !own.ignores(folder));
        // A project that was unpacked from an archive has no repository, but still has its rules.
        let kept = (own.is_none() && skip.gitignore && self.root.starts_with(folder))
            .then(|| not_ignored(folder));
        // Each submodule or nested clone joins these as the walk comes to it.
        let work_trees = RefCell::new(Vec::from_iter(own));
        let failure = RefCell::new(None);

        let is_ignored = |path: &Path| {
            let by_git = work_trees
                .borrow()
                .iter()
                .any(|work_tree| work_tree.ignores(path));
            skip.gitignore && (by_git || kept.as_ref().is_some_and(|kept| !kept.contains(path)))
        };
        // Files are counted before they are read, so that a folder over the limit never fills
        // memory.
        let (files, bytes) = (Cell::new(0), Cell::new(0));
        let is_over = || files.get() > MAX_TREE_FILES || bytes.get() > MAX_TREE_BYTES;
        let mut tree = Tree::read(folder, &|path| {
            let on_host = folder.join(path);
            if is_over() || is_never_uploaded(file_name(&on_host)) || (skip.test)(path) {
                return true;
            }
            if is_ignored(&on_host) {
                self.ignored.borrow_mut().insert(self.display(&on_host));
                return true;
            }
            files.set(files.get() + 1);
            let metadata = on_host.symlink_metadata();
            bytes.set(bytes.get() + metadata.as_ref().map_or(0, |found| found.len()));
            if metadata.is_ok_and(|found| found.is_dir()) && on_host.join(".git").exists() {
                match self.work_tree(&on_host) {
                    Ok(nested) => work_trees.borrow_mut().extend(nested),
                    Err(error) => *failure.borrow_mut() = Some(error),
                }
            }
            is_over()
        })?;
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        if is_over() {
            return Ok(None);
        }

        let work_trees = work_trees.into_inner();
        let mut committed = Tree::new();
        for work_tree in &work_trees {
            work_tree.add_sparse_files(folder, skip, &mut tree)?;
        }
        for (path, entry) in tree.iter() {
            let on_host = folder.join(path);
            let mut entry = entry.clone();
            if let Some(work_tree) = work_trees
                .iter()
                .rfind(|known| on_host.starts_with(&known.scope))
            {
                // Git keeps no empty folder, so no clone has one.
                if entry == Entry::Folder {
                    continue;
                }
                work_tree.as_committed(&on_host, &mut entry);
            }
            committed.insert(path, entry);
        }
        Ok(Some(committed))
    }

    /// A tree of the one file at `path`, under its name.
    pub(super) fn read_file(&self, path: &Path) -> Result<Tree> {
        self.note_read(path);
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(
            metadata.len() <= MAX_TREE_BYTES,
            "it is over the limit of {} GiB",
            MAX_TREE_BYTES >> 30
        );
        let mut entry = Entry::File {
            content: std::fs::read(path)?.into(),
            executable: tree::is_executable(&metadata),
        };
        if let Some(work_tree) = self.work_tree(path)? {
            work_tree.as_committed(path, &mut entry);
        }
        let mut tree = Tree::new();
        tree.insert(file_name(path), entry);
        Ok(tree)
    }

    /// What git knows of `path`. It is asked once for the whole project, however many folders its
    /// evals name.
    fn work_tree(&self, path: &Path) -> Result<Option<Rc<WorkTree>>> {
        let Some(top) = nearest_top(path) else {
            return Ok(None);
        };
        let scope = if top.starts_with(&self.root) {
            top
        } else if path.starts_with(&self.root) {
            &self.root
        } else {
            path
        };
        if let Some(known) = self.work_trees.borrow().get(scope) {
            return Ok(known.clone());
        }
        let work_tree = WorkTree::read(scope)?.map(Rc::new);
        self.work_trees
            .borrow_mut()
            .insert(scope.to_owned(), work_tree.clone());
        Ok(work_tree)
    }

    /// The submodules below `folder` that have yet to be fetched, with paths from it.
    pub fn empty_submodules(&self, folder: &Path) -> Vec<String> {
        let work_tree = self.work_tree(folder).ok().flatten();
        work_tree.map_or(Vec::new(), |work_tree| work_tree.empty_submodules(folder))
    }

    /// How to get `path`, if it is missing only because the checkout is sparse.
    pub fn sparse_hint(&self, path: &Path) -> Option<String> {
        let work_tree = self.work_tree(path).ok()??;
        let from_top = relative(path, nearest_top(path)?)?;
        let hint =
            format!("this checkout is sparse; run `git sparse-checkout add {from_top}` at its top");
        work_tree.is_sparse_at(path).then_some(hint)
    }
}

/// The paths below `folder` that its own `.gitignore` files do not name.
fn not_ignored(folder: &Path) -> HashSet<PathBuf> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .git_ignore(true)
        .require_git(false);
    walk.filter_entry(|entry| !is_never_uploaded(file_name(entry.path())));
    let found = walk.build().flatten().take(MAX_TREE_FILES as usize * 10);
    found.map(ignore::DirEntry::into_path).collect()
}
