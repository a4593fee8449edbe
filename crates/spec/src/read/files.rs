//! Host paths that files name, and the trees read from them, less all that an agent must never find.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use evalctl_base::tree::{self, Entry, Tree};

use super::{Item, Reader};
use crate::{Location, keys, nearest, syntax};

pub const MAX_TREE_BYTES: u64 = 1 << 30;
pub const MAX_TREE_FILES: u64 = 200_000;

/// Left out so that a folder's hash is the same on every machine.
const LITTER: [&str; 5] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".DS_Store",
];

pub fn is_eval_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".eval.toml", ".eval.yaml", ".eval.yml"]
        .iter()
        .any(|ending| name.ends_with(ending))
}

fn holds_keys(name: &str) -> bool {
    name == ".env" || name.starts_with(".env.") && name.ends_with(".local")
}

/// Whether a file or folder of this name stays on the host, wherever it is.
pub fn is_never_uploaded(name: &str) -> bool {
    [".git", ".evalctl", ".history"].contains(&name)
        || LITTER.contains(&name)
        || holds_keys(name)
        || is_eval_file(name)
}

pub fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// `path` from `base`, with forward slashes, if it is below it.
pub fn relative(path: &Path, base: &Path) -> Option<String> {
    let parts: Vec<_> = path
        .strip_prefix(base)
        .ok()?
        .iter()
        .map(|part| part.to_string_lossy())
        .collect();
    Some(parts.join("/"))
}

/// Whether the relative `path` is `folder` or is below it.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path
            .strip_prefix(folder)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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

fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(clean.pop()),
            Component::CurDir => {}
            _ => clean.push(part),
        }
    }
    clean
}

impl Reader {
    /// The real path of what `written` names, from the folder of the file that `at` is in. A link on the way is
    /// refused unless it ends inside the project.
    pub fn resolve(&self, written: &str, at: &Location) -> Option<PathBuf> {
        let slashed = written.replace('\\', "/");
        let path = match (slashed.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => without_dots(&at.dir().join(&slashed)),
        };
        let problem = match path.canonicalize() {
            Ok(real) if real == path || real.starts_with(&self.root) => return Some(real),
            // An absolute path often passes through a link of the system's own, such as /tmp on macOS.
            Ok(real) if !path.starts_with(&self.root) && !path.is_symlink() => return Some(real),
            Ok(_) => at
                .problem(format!("`{written}` is a link that leads out of the project"))
                .hint("such links are never followed; copy what it points at into the project, or write its real path"),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                at.problem(format!("`{written}` does not exist")).hint(self.where_instead(&slashed, &path, at))
            }
            Err(error) => at.problem(format!("cannot read `{written}`: {error}")).hint("check the path"),
        };
        self.report(problem);
        None
    }

    fn where_instead(&self, written: &str, missing: &Path, at: &Location) -> String {
        let depth = at
            .dir()
            .strip_prefix(&self.root)
            .map_or(0, |below| below.iter().count());
        if depth > 0 && self.root.join(written).exists() {
            return format!(
                "paths are relative to this file; did you mean `{}{written}`?",
                "../".repeat(depth)
            );
        }
        let siblings = missing
            .parent()
            .and_then(|parent| parent.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let names: Vec<_> = siblings
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        match nearest(file_name(missing), names.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!(
                "paths are relative to this file, so it would be at {}",
                self.display(missing)
            ),
        }
    }

    /// Marks a path as one that no workspace, skill or build context of this eval file may hold.
    pub fn hide(&self, path: &Path) {
        self.hidden.borrow_mut().insert(path.to_owned());
    }

    /// A folder as an agent may find it. Where the folder is the project itself, or a repository, what its own
    /// `.gitignore` files name is left out too.
    pub fn visible_folder(&self, folder: &Path, at: &Location, skip: &Skip) -> Option<Tree> {
        let is_checkout = self.root.starts_with(folder) || folder.join(".git").exists();
        let tree = self.cached_tree(format!("visible {} {}", skip.key, folder.display()), || {
            let kept = is_checkout.then(|| not_ignored(folder));
            self.read_folder(folder, at, &|path| {
                (skip.test)(path) || kept.as_ref().is_some_and(|kept| !kept.contains(path))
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

    /// `tree`, read from `folder`, less the settings file and the answers that lie inside it.
    pub fn without_hidden(&self, mut tree: Tree, folder: &Path) -> Tree {
        let hidden = self.hidden.borrow();
        let inside = hidden
            .iter()
            .chain(&self.config)
            .filter_map(|path| relative(path, folder));
        let inside: HashSet<_> = inside.filter(|path| !path.is_empty()).collect();
        if !inside.is_empty() {
            let is_hidden = |path: &str| {
                inside.contains(path)
                    || path
                        .match_indices('/')
                        .any(|(end, _)| inside.contains(&path[..end]))
            };
            tree.retain(|path, _| !is_hidden(path));
        }
        tree
    }

    pub fn read_folder(
        &self,
        folder: &Path,
        at: &Location,
        skip: &dyn Fn(&str) -> bool,
    ) -> Option<Tree> {
        let (files, bytes) = (Cell::new(0), Cell::new(0));
        let is_over = || files.get() > MAX_TREE_FILES || bytes.get() > MAX_TREE_BYTES;
        let tree = Tree::read(folder, &|path| {
            if is_over() || is_never_uploaded(path.rsplit('/').next().unwrap_or(path)) || skip(path)
            {
                return true;
            }
            files.set(files.get() + 1);
            bytes.set(
                bytes.get()
                    + folder
                        .join(path)
                        .symlink_metadata()
                        .map_or(0, |metadata| metadata.len()),
            );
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
            read_file(path)
                .map_err(|cause| self.report(at.problem(format!("cannot read `{name}`: {cause}"))))
                .ok()
        })?;
        tree.insert(
            if destination.is_empty() {
                name
            } else {
                destination
            },
            read.get(name)?.clone(),
        );
        Some(tree)
    }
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

/// The paths below `folder` that git tracks or does not ignore. No setting of this machine plays a part.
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
    let repository = git2::Repository::discover(folder).ok();
    if let Some((index, top)) = repository
        .as_ref()
        .and_then(|repo| repo.index().ok().zip(repo.workdir()))
    {
        for entry in index.iter() {
            let path = top.join(&*String::from_utf8_lossy(&entry.path));
            kept.extend(path.ancestors().map_while(|path| relative(path, folder)));
        }
    }
    kept
}

/// Whether files hold answers, which must stay out of what the agent finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    Visible,
    Hidden,
}

/// A `files` table, split by where its paths start.
#[derive(Default)]
pub struct Files {
    pub relative: Tree,
    /// Without the leading slash.
    pub absolute: Tree,
}

impl Item<'_> {
    /// The file or folder on the host that this names.
    pub fn host_path(self) -> Option<PathBuf> {
        self.upload_named(&self.word()?)
    }

    /// The file or folder that `written` names from this item's file, unless it is never uploaded.
    pub fn upload_named(self, written: &str) -> Option<PathBuf> {
        let path = self.reader.resolve(written, &self.at())?;
        let below = relative(&path, &self.reader.root).unwrap_or_default();
        let is_ours = below
            .split('/')
            .any(|name| [".evalctl", ".history"].contains(&name));
        if is_ours || holds_keys(file_name(&path)) || is_eval_file(file_name(&path)) {
            let hint = "keys, records and eval files stay on the host; pass a variable with `env` or `secrets`";
            return self.refuse(format!("`{written}` is never uploaded"), hint);
        }
        Some(path)
    }

    pub fn host_folder(self) -> Option<PathBuf> {
        let path = self.host_path()?;
        if path.is_dir() {
            Some(path)
        } else {
            self.expected("a folder", "name the folder that holds the file")
        }
    }

    /// Text given in place, or as `{ from = "file" }`. With the latter comes the file's name.
    pub fn text_or_file(self, secrecy: Secrecy) -> Option<(String, Option<String>)> {
        if !self.is_table() {
            return Some((self.prose()?, None));
        }
        if self.node.get("from").is_none() {
            return self.expected(
                "text, or `{ from = \"file\" }`",
                "in YAML, put text that holds `: ` in quotes",
            );
        }
        let from = self.table(&keys::FROM)?.get("from")?;
        let path = from.host_path()?;
        if secrecy == Secrecy::Hidden {
            self.reader.hide(&path);
        }
        let text = match syntax::read_bounded(&path) {
            Ok(bytes) => self
                .reader
                .source_of(self.reader.display(&path), &path, &bytes)?
                .text
                .clone(),
            Err(cause) => {
                return from.refuse(format!("cannot read the file: {cause}"), "name a text file");
            }
        };
        if text.trim().is_empty() {
            return from.refuse("the file is empty", "write the text in it");
        }
        Some((from.fill_text(&text), Some(file_name(&path).to_owned())))
    }

    /// `written` as a clean path in the sandbox. It is empty for the workspace's top, and keeps a leading slash.
    pub fn sandbox_path(self, written: &str) -> Option<String> {
        let written = written.trim().replace('\\', "/");
        let parts: Vec<_> = written
            .split('/')
            .filter(|part| !["", "."].contains(part))
            .collect();
        if parts.contains(&"..")
            || parts.first() == Some(&"~")
            || written.contains(char::is_control)
        {
            let hint = "write it from the workspace's top, without `..` or `~`";
            return self.refuse(
                format!("`{written}` is not a path inside the workspace"),
                hint,
            );
        }
        Some(format!(
            "{}{}",
            if written.starts_with('/') { "/" } else { "" },
            parts.join("/")
        ))
    }

    /// A path that must be inside the workspace.
    pub fn workspace_path(self) -> Option<String> {
        let path = self.sandbox_path(&self.word()?)?;
        if path.starts_with('/') {
            self.expected("a relative path", "write it from the workspace's top")
        } else {
            Some(path)
        }
    }

    /// Files by path, or the name of a folder that holds them.
    pub fn files(self, secrecy: Secrecy) -> Files {
        let mut files = Files::default();
        if self.node.scalar().is_some() {
            files.relative = self.copied("", secrecy).unwrap_or_default();
            return files;
        }
        if self.is_list() {
            self.expected::<()>(
                "a table",
                r#"write { "path/in/workspace" = { from = "file" } }, or name a folder"#,
            );
            return files;
        }
        for item in self.entries() {
            let Some(path) = item.sandbox_path(&item.fill_text(item.key)) else {
                continue;
            };
            let into = if path.starts_with('/') {
                &mut files.absolute
            } else {
                &mut files.relative
            };
            into.mount(
                "",
                &item
                    .file(path.trim_start_matches('/'), secrecy)
                    .unwrap_or_default(),
            );
        }
        for tree in [&files.relative, &files.absolute] {
            if let Some(path) = file_used_as_folder(tree) {
                self.error(
                    format!("`{path}` is both a file and a folder"),
                    "rename one of the two",
                );
            }
        }
        files
    }

    /// Files that all go in the workspace.
    pub fn workspace_files(self, secrecy: Secrecy) -> Tree {
        let files = self.files(secrecy);
        if let Some((path, _)) = files.absolute.iter().next() {
            let hint = "write it from the workspace's top; only an environment's `files` take absolute paths";
            self.error(format!("`/{path}` is outside the workspace"), hint);
        }
        files.relative
    }

    fn copied(self, destination: &str, secrecy: Secrecy) -> Option<Tree> {
        let path = self.host_path()?;
        if secrecy == Secrecy::Hidden {
            self.reader.hide(&path);
        } else if path.is_dir() {
            let mut tree = Tree::new();
            tree.mount(
                destination,
                &self
                    .reader
                    .visible_folder(&path, &self.at(), &Skip::nothing())?,
            );
            return Some(tree);
        }
        self.reader.copy(&path, destination, &self.at())
    }

    fn file(self, path: &str, secrecy: Secrecy) -> Option<Tree> {
        if self.key == "from" && self.node.scalar().is_some() {
            return self.refuse(
                "this would make a file named `from`",
                "to copy a folder, write files = \"folder\"",
            );
        }
        if !self.is_table() {
            return self.written_file(path, self.text()?, None);
        }
        if let Some(part) = self.entries().first().filter(|_| {
            !keys::FILE
                .names()
                .any(|key| self.open_table().is_some_and(|f| f.has_or_misspells(key)))
        }) {
            let hint = format!(
                "in TOML, a name with a dot needs quotes: \"{}.{}\"",
                self.key, part.key
            );
            return part.refuse(format!("`{}` needs `from` or `text`", self.key), hint);
        }
        let fields = self.table(&keys::FILE)?;
        let executable = fields.get("executable").and_then(Item::bool);
        match (fields.get("from"), fields.get("text")) {
            (None, Some(text)) => self.written_file(path, text.text()?, executable),
            (Some(from), None) => {
                let mut tree = from.copied(path, secrecy)?;
                if let Some(executable) = executable {
                    for (path, content) in tree.clone().files() {
                        tree.insert(
                            path,
                            Entry::File {
                                content: content.clone(),
                                executable,
                            },
                        );
                    }
                }
                Some(tree)
            }
            _ => self.refuse(
                format!("`{}` needs either `from` or `text`", self.key),
                "give one of the two",
            ),
        }
    }

    fn written_file(self, path: &str, text: String, executable: Option<bool>) -> Option<Tree> {
        if path.is_empty() {
            return self.refuse("this file has no name", "give its path as the key");
        }
        let mut tree = Tree::new();
        let executable = executable.unwrap_or(text.starts_with("#!"));
        tree.insert(
            path,
            Entry::File {
                content: text.into(),
                executable,
            },
        );
        Some(tree)
    }
}

fn file_used_as_folder(tree: &Tree) -> Option<&str> {
    let mut folders = tree
        .iter()
        .flat_map(|(path, _)| path.match_indices('/').map(|(end, _)| &path[..end]));
    folders.find(|folder| tree.file(folder).is_some())
}
