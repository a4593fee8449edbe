//! Trees read from the host's folders, less all that an agent must never find.

mod graders;
mod neighbours;

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use evalctl_base::tree::{self, Entry, Tree};
pub use graders::drop_graders;
pub use neighbours::Neighbours;

use super::Reader;
use super::paths::{file_name, is_never_uploaded, is_within, relative};
use crate::Location;

pub const MAX_TREE_BYTES: u64 = 1 << 30;
pub const MAX_TREE_FILES: u64 = 200_000;

impl Reader {
    /// Marks a path as one that no workspace, skill or build context of this eval file may hold.
    pub fn hide(&self, path: &Path) {
        self.hidden.borrow_mut().insert(path.to_owned());
    }

    /// A folder as an agent may find it. Where the folder is the project itself, or a repository,
    /// what its own `.gitignore` files name is left out too.
    pub fn visible_folder(&self, folder: &Path, at: &Location, skip: &Skip) -> Option<Tree> {
        let is_checkout = self.root.starts_with(folder) || folder.join(".git").exists();
        let tree = self.cached_tree(format!("visible {} {}", skip.key, folder.display()), || {
            if !is_checkout {
                return self.read_folder(folder, at, skip.test);
            }
            let kept = not_ignored(folder);
            self.read_folder(folder, at, &|path| {
                (skip.test)(path) || !kept.contains(path)
            })
        });
        tree.map(|tree| self.without_hidden(tree, folder))
    }

    /// A folder with nothing left out but what is never uploaded.
    pub fn whole_folder(&self, folder: &Path, at: &Location) -> Option<Tree> {
        self.cached_tree(format!("whole {}", folder.display()), || {
            self.read_folder(folder, at, &|_| false)
        })
    }

    /// `tree`, read from `folder`, less the settings file and the answers of every eval that lie
    /// inside it.
    pub fn without_hidden(&self, mut tree: Tree, folder: &Path) -> Tree {
        if tree.is_empty() {
            return tree;
        }
        // Another tool's files in a fixture are there to be worked on.
        if !self.is_fixture(folder) {
            drop_graders(&mut tree);
        }
        let of_neighbours = self.answers_of_neighbours(folder);
        let hidden = self.hidden.borrow();
        let inside = hidden
            .iter()
            .chain(&of_neighbours)
            .chain(&self.config)
            .filter_map(|path| relative(path, folder));
        let inside: HashSet<_> = inside.filter(|path| !path.is_empty()).collect();
        drop_paths(&mut tree, &inside);
        tree
    }

    /// Whether `folder` is kept with evals: below a folder named `evals`, or in a Harbor task.
    fn is_fixture(&self, folder: &Path) -> bool {
        let Some(parent) = folder.parent() else {
            return false;
        };
        let in_project = relative(parent, &self.root).unwrap_or_default();
        in_project.split('/').any(|name| name == "evals")
            || parent.join(graders::HARBOR_TASK).is_file()
    }

    pub fn read_folder(
        &self,
        folder: &Path,
        at: &Location,
        skip: &dyn Fn(&str) -> bool,
    ) -> Option<Tree> {
        // Files are counted before they are read, so that a folder over the limit never fills
        // memory.
        let files = Cell::new(0);
        let bytes = Cell::new(0);
        let is_over = || files.get() > MAX_TREE_FILES || bytes.get() > MAX_TREE_BYTES;
        let tree = Tree::read(folder, &|path| {
            if is_over() || is_never_uploaded(path.rsplit('/').next().unwrap_or(path)) || skip(path)
            {
                return true;
            }
            files.set(files.get() + 1);
            if let Ok(metadata) = folder.join(path).symlink_metadata() {
                bytes.set(bytes.get() + metadata.len());
            }
            is_over()
        });
        let problem = match tree {
            Ok(tree) if !is_over() => return Some(tree),
            Ok(_) => too_large(&self.display(folder), at),
            Err(error) => at
                .problem(format!("{error:#}"))
                .hint("check its permissions, or leave it out"),
        };
        self.report(problem);
        None
    }

    /// A file, or all that a folder holds, placed at `destination`.
    pub fn copy(&self, path: &Path, destination: &str, at: &Location) -> Option<Tree> {
        let mut tree = Tree::new();
        if path.is_dir() {
            tree.mount(destination, &self.whole_folder(path, at)?);
            return Some(tree);
        }
        let name = file_name(path);
        let read = self.cached_tree(format!("file {}", path.display()), || {
            match read_file(path) {
                Ok(read) => Some(read),
                Err(cause) => {
                    self.report(at.problem(format!("cannot read `{name}`: {cause}")));
                    None
                }
            }
        })?;
        let destination = if destination.is_empty() {
            name
        } else {
            destination
        };
        tree.insert(destination, read.get(name)?.clone());
        Some(tree)
    }
}

/// Takes each of `paths` out of `tree`, with all that is below it.
fn drop_paths(tree: &mut Tree, paths: &HashSet<String>) {
    if paths.is_empty() {
        return;
    }
    tree.retain(|path, _| {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        !paths.contains(path) && !folders.any(|folder| paths.contains(folder))
    });
}

/// Paths to leave out of a folder, and a key that tells this choice from others.
pub struct Skip<'a> {
    pub key: String,
    pub test: &'a dyn Fn(&str) -> bool,
}

impl Skip<'_> {
    pub fn nothing() -> Self {
        Self {
            key: String::new(),
            test: &|_| false,
        }
    }
}

pub fn too_large(name: &str, at: &Location) -> crate::Problem {
    at.problem(format!(
        "`{name}` is over the limit of {MAX_TREE_FILES} files and {} GiB",
        MAX_TREE_BYTES >> 30
    ))
    .hint("name a smaller folder, or `exclude` dependencies and install them in `setup`")
}

fn read_file(path: &Path) -> anyhow::Result<Tree> {
    let metadata = path.metadata()?;
    anyhow::ensure!(metadata.is_file(), "it is not a regular file");
    anyhow::ensure!(
        metadata.len() <= MAX_TREE_BYTES,
        "it is over the limit of {} GiB",
        MAX_TREE_BYTES >> 30
    );
    let entry = Entry::File {
        content: std::fs::read(path)?.into(),
        executable: tree::is_executable(&metadata),
    };
    let mut tree = Tree::new();
    tree.insert(file_name(path), entry);
    Ok(tree)
}

/// The paths below `folder` that git tracks or does not ignore. No setting of this machine plays a
/// part.
fn not_ignored(folder: &Path) -> HashSet<String> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .git_ignore(true)
        .require_git(false);
    walk.filter_entry(|entry| !is_never_uploaded(file_name(entry.path())));
    let found = walk.build().flatten().take(MAX_TREE_FILES as usize * 10);
    let mut kept: HashSet<_> = found
        .filter_map(|entry| relative(entry.path(), folder))
        .collect();
    // A tracked file stays even when a rule names it, and so must each folder above it.
    if let Ok(repository) = git2::Repository::discover(folder)
        && let Ok(index) = repository.index()
        && let Some(top) = repository.workdir()
    {
        for entry in index.iter() {
            let path = top.join(&*String::from_utf8_lossy(&entry.path));
            kept.extend(path.ancestors().map_while(|path| relative(path, folder)));
        }
    }
    kept
}

/// What is below `folder` in `tree`.
pub fn subtree(tree: &Tree, folder: &str) -> Tree {
    let mut below = Tree::new();
    for (path, entry) in tree
        .iter()
        .filter(|(path, _)| *path != folder && is_within(path, folder))
    {
        below.insert(path[folder.len()..].trim_start_matches('/'), entry.clone());
    }
    below
}
