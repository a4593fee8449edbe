//! Files of the project that travel with an MCP server or a command harness.

use std::path::{Path, PathBuf};

use evalctl_base::tree::Tree;

use super::folders::Skip;
use super::{Item, Reader, paths};
use crate::{FILES_DIR, Location};

/// Files of the project that travel with a program, laid out as they are in the project.
#[derive(Default)]
pub struct ShippedFiles {
    pub tree: Tree,
    /// Each file or folder that was added, by its path in `tree`.
    pub copied: Vec<(String, PathBuf)>,
}

impl ShippedFiles {
    /// Adds a file or folder, and gives its path below [`FILES_DIR`].
    pub fn add(&mut self, reader: &Reader, path: &Path, at: &Location) -> Option<String> {
        let below = shipped_path(path, &reader.root);
        if path.is_dir() {
            self.tree
                .mount(&below, &reader.visible_folder(path, at, &Skip::nothing())?);
        } else if paths::is_never_uploaded(paths::file_name(path)) {
            let problem = at.problem(format!("`{below}` is never uploaded"));
            reader.report(problem.hint("pass a variable with `env` or `secrets`"));
        } else {
            self.tree.mount("", &reader.copy(path, &below, at)?);
        }
        self.copied.push((below.clone(), path.to_owned()));
        Some(below)
    }

    pub fn add_listed(&mut self, item: Item) {
        if let Some(path) = item.host_path() {
            self.add(item.reader, &path, &item.at());
        }
    }

    /// A script usually imports its neighbours, so its folder goes too, unless that also holds the
    /// file that names it.
    pub fn add_with_folder(
        &mut self,
        reader: &Reader,
        written: &str,
        at: &Location,
    ) -> Option<String> {
        let path = reader.resolve(written, at)?;
        if path.is_file()
            && let Some(folder) = path.parent()
            && !at.dir().starts_with(folder)
        {
            self.add(reader, folder, at);
        }
        Some(format!("{FILES_DIR}/{}", self.add(reader, &path, at)?))
    }
}

/// Where a host path goes below [`FILES_DIR`].
fn shipped_path(path: &Path, root: &Path) -> String {
    if let Some(below) = paths::relative(path, root) {
        return below;
    }
    // From outside the project, a folder keeps its own name, and a file its folder's too.
    let kept = if path.is_dir() { 1 } else { 2 };
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    let last_parts = parts[parts.len().saturating_sub(kept)..].join("/");
    last_parts.trim_start_matches('/').to_owned()
}
