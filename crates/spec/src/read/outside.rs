//! Keeps track of all that a project's files take from outside the project, for the user to agree to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use evalctl_base::tree::Tree;
use evalctl_base::trust::Ask;

use super::paths::{file_name, without_dots};
use super::{Depth, Reader};
use crate::syntax::{Node, Syntax, Value};

/// The folders that may be read with no question. `named` are the paths on the command line.
pub fn own_folders(root: &Path, has_config: bool, named: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for path in named {
        let mut folder = path.clone();
        if folder.is_file() {
            folder.pop();
        }
        // What evals test usually lies beside them.
        if file_name(&folder) == "evals" {
            folder.pop();
        }
        folders.push(folder);
    }
    // With no settings file, the root is only where evalctl happened to be started.
    folders.push(root.to_owned());
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    folders.retain(|folder| {
        (has_config && folder == root)
            || !home.as_ref().is_some_and(|home| home.starts_with(folder))
    });
    folders.extend(named.iter().cloned());
    folders
}

/// A file or folder of the project at `root`, placed at `destination`, as any other input is read.
pub fn read_in_project(root: &Path, path: &Path, destination: &str) -> Result<Tree> {
    let root = root.canonicalize()?;
    let path = path.canonicalize()?;
    ensure!(path.starts_with(&root), "a link leads out of the project");
    let reader = Reader::new(root, None, Depth::Full);
    let tree = reader.copy(&path, destination, &reader.place(&path));
    reader.finish()?;
    tree.context("it cannot be read")
}

impl Reader {
    /// Call this for each file or folder whose content is taken, wherever its name came from.
    pub fn note_read(&self, path: &Path) {
        self.inputs.borrow_mut().insert(without_dots(path));
        self.note_reach(path);
    }

    /// For a repository, whose files as they are today are no input.
    pub fn note_reach(&self, path: &Path) {
        let real = path.canonicalize().unwrap_or_else(|_| without_dots(path));
        if !self
            .own_folders
            .iter()
            .any(|folder| real.starts_with(folder))
        {
            self.outside.borrow_mut().insert(real);
        }
    }

    /// All that has been asked for so far. A folder stands for what it holds.
    pub fn asks(&self) -> Vec<Ask> {
        let outside = self.outside.borrow();
        let is_covered = |path: &Path| {
            path.ancestors()
                .skip(1)
                .any(|folder| outside.contains(folder))
        };
        let reads = outside.iter().filter(|path| !is_covered(path));
        let reads = reads.map(|path| Ask::to_read(path));
        reads.chain(self.asks.borrow().iter().cloned()).collect()
    }

    /// Notes the files that Compose will read by itself, on the word of the Compose file at `file`.
    pub fn note_compose_reads(&self, file: &Path) {
        let mut waiting = vec![file.to_owned()];
        let mut seen = HashSet::new();
        while let Some(file) = waiting.pop() {
            if !file.is_file() || !seen.insert(file.canonicalize().unwrap_or_default()) {
                continue;
            }
            // Compose has the last word on whether the file is valid.
            let (node, _) = self.apart(|| self.parse_file(&file, Syntax::Yaml));
            let folder = file.parent().unwrap_or(&file);
            let mut named = NamedFiles::default();
            match &node {
                Some(node) => named.collect(node),
                None => named.others.push("$"),
            }
            if folder.join(".env").is_symlink() {
                named.others.push(".env");
            }
            for written in named.compose_files.iter().chain(&named.others) {
                // A variable, a home folder or a URL leads where only Compose knows.
                if written.contains(['$', '~', ':']) {
                    let ask = format!(
                        "let Compose read any file that {} names",
                        self.project_path(&file)
                    );
                    self.asks.borrow_mut().insert(Ask::new(ask));
                } else {
                    self.note_read(&folder.join(written));
                }
            }
            waiting.extend(
                named
                    .compose_files
                    .iter()
                    .map(|written| folder.join(written)),
            );
        }
    }
}

/// The paths in a Compose file that Compose reads as it resolves the file.
#[derive(Default)]
struct NamedFiles<'a> {
    compose_files: Vec<&'a str>,
    others: Vec<&'a str>,
}

impl<'a> NamedFiles<'a> {
    fn collect(&mut self, file: &'a Node) {
        for include in items(file.get("include")) {
            self.compose_files.extend(paths(Some(include)));
            self.compose_files.extend(paths(include.get("path")));
            self.others.extend(paths(include.get("env_file")));
            // The included file's own paths would then start elsewhere.
            self.others
                .extend(include.get("project_directory").map(|_| "$"));
        }
        let Some(Value::Table(services)) = file.get("services").map(|node| &node.value) else {
            return;
        };
        for service in services.iter().map(|entry| &entry.node) {
            self.others.extend(paths(service.get("env_file")));
            self.others.extend(paths(service.get("label_file")));
            let extended = service
                .get("extends")
                .and_then(|extends| extends.get("file"));
            self.compose_files.extend(paths(extended));
        }
    }
}

/// The items of a list, or the one that stands in its place.
fn items(node: Option<&Node>) -> &[Node] {
    match node {
        Some(Node {
            value: Value::List(items),
            ..
        }) => items,
        Some(node) => std::slice::from_ref(node),
        None => &[],
    }
}

/// Each item is a path, or a table with one.
fn paths(node: Option<&Node>) -> impl Iterator<Item = &str> {
    let items = items(node).iter();
    items.filter_map(|item| item.get("path").unwrap_or(item).scalar())
}
