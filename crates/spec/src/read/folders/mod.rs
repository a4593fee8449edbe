//! Trees read from the host's folders, less all that an agent must never find.

mod graders;
mod neighbours;
mod reading;
mod work_tree;

use std::collections::HashSet;
use std::path::Path;

use evalctl_base::tree::Tree;
pub use graders::drop_graders;
pub use neighbours::Neighbours;
pub use work_tree::WorkTree;

use super::Reader;
use super::paths::{file_name, is_never_uploaded, is_within, relative, with_folders};
use crate::Location;

pub const MAX_TREE_BYTES: u64 = 1 << 30;
pub const MAX_TREE_FILES: u64 = 200_000;

impl Reader {
    /// Marks a path as one that no workspace, skill or build context of this eval file may hold.
    pub fn hide(&self, path: &Path) {
        self.hidden.borrow_mut().insert(path.to_owned());
    }

    /// A folder as an agent may find it.
    pub fn visible_folder(&self, folder: &Path, at: &Location, skip: &Skip) -> Option<Tree> {
        let key = format!(
            "folder {} {} {}",
            skip.key,
            skip.gitignore,
            folder.display()
        );
        self.note_read(folder);
        let tree = self.cached_tree(key, || self.read_folder(folder, at, skip))?;
        Some(self.without_hidden(tree, folder))
    }

    /// A folder with its answers still in it.
    pub fn whole_folder(&self, folder: &Path, at: &Location) -> Option<Tree> {
        self.note_read(folder);
        self.cached_tree(format!("whole {}", folder.display()), || {
            self.read_folder(folder, at, &Skip::nothing())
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

    /// A file, or all that a folder holds, placed at `destination`.
    pub fn copy(&self, path: &Path, destination: &str, at: &Location) -> Option<Tree> {
        let mut tree = Tree::new();
        if path.is_dir() {
            tree.mount(destination, &self.whole_folder(path, at)?);
            return Some(tree);
        }
        let name = file_name(path);
        let read = self.cached_tree(format!("file {}", path.display()), || {
            match self.read_file(path) {
                Ok(read) => Some(read),
                Err(cause) => {
                    self.report(at.problem(format!("cannot read `{name}`: {cause:#}")));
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
    tree.retain(|path, _| !with_folders(path).any(|path| paths.contains(path)));
}

/// Paths to leave out of a folder, and a key that tells this choice from others.
pub struct Skip<'a> {
    pub key: String,
    pub test: &'a dyn Fn(&str) -> bool,
    /// What git ignores is left out too.
    pub gitignore: bool,
}

impl Skip<'_> {
    pub fn nothing() -> Self {
        Self {
            key: String::new(),
            test: &|_| false,
            gitignore: true,
        }
    }

    /// For a path whose folders have not been tested on the way to it.
    pub fn leaves_out(&self, path: &str) -> bool {
        path.split('/').any(is_never_uploaded) || with_folders(path).any(self.test)
    }
}

pub fn too_large(name: &str, at: &Location) -> crate::Problem {
    at.problem(format!(
        "`{name}` is over the limit of {MAX_TREE_FILES} files and {} GiB",
        MAX_TREE_BYTES >> 30
    ))
    .hint("name a smaller folder, or `exclude` dependencies and install them in `setup`")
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
