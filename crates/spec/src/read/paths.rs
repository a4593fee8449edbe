//! Paths that files name, on the host and in the sandbox, and the names that never leave the host.

use std::path::{Component, Path, PathBuf};

use evalctl_base::tree::{Entry, Tree};

use super::{Item, Reader};
use crate::{Location, nearest};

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

/// Each folder on the way to the relative `path`, from the top down, and then the path itself.
pub fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
    folders.chain([path])
}

/// The path and the target of each link that points outside its tree.
pub fn links_out_of(tree: &Tree) -> impl Iterator<Item = (&str, &str)> {
    let step = |depth: usize, part: &str| match part {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    tree.iter().filter_map(move |(path, entry)| {
        let Entry::Link { target } = entry else {
            return None;
        };
        let depth = target.split('/').try_fold(path.matches('/').count(), step);
        (target.starts_with('/') || depth.is_none()).then_some((path, target.as_str()))
    })
}

pub fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => {
                clean.pop();
            }
            Component::CurDir => {}
            _ => clean.push(part),
        }
    }
    clean
}

/// The paths in a folder, in no order. A folder that cannot be read has none.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    match folder.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

impl Reader {
    /// The real path of what `written` names, from the folder of the file that `at` is in. A link
    /// on the way is refused unless it ends inside the project.
    pub fn resolve(&self, written: &str, at: &Location) -> Option<PathBuf> {
        let slashed = written.replace('\\', "/");
        let path = match (slashed.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => without_dots(&at.dir().join(&slashed)),
        };
        let problem = match path.canonicalize() {
            Ok(real) if real == path || real.starts_with(&self.root) => return Some(real),
            // An absolute path often passes through a link of the system's own, such as /tmp on
            // macOS.
            Ok(real) if !path.starts_with(&self.root) && !path.is_symlink() => return Some(real),
            Ok(_) => at
                .problem(format!(
                    "`{written}` is a link that leads out of the project"
                ))
                .hint(
                    "such links are never followed; \
                     copy what it points at into the project, or write its real path",
                ),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => at
                .problem(format!("`{written}` does not exist"))
                .hint(self.where_instead(&slashed, &path, at)),
            Err(error) => at
                .problem(format!("cannot read `{written}`: {error}"))
                .hint("check the path"),
        };
        self.report(problem);
        None
    }

    fn where_instead(&self, written: &str, missing: &Path, at: &Location) -> String {
        if let Some(hint) = self.sparse_hint(missing) {
            return hint;
        }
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
        let siblings = missing.parent().map(children).unwrap_or_default();
        let names: Vec<_> = siblings.iter().map(|path| file_name(path)).collect();
        match nearest(file_name(missing), names) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!(
                "paths are relative to this file, so it would be at {}",
                self.display(missing)
            ),
        }
    }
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
        // A study tries out the evals that it writes in a scratch folder, which holds no record.
        let is_ours = below
            .strip_prefix(".evalctl/scratch-")
            .unwrap_or(&below)
            .split('/')
            .any(|name| [".evalctl", ".history"].contains(&name));
        if is_ours || holds_keys(file_name(&path)) || is_eval_file(file_name(&path)) {
            let hint = "keys, records and eval files stay on the host; \
                pass a variable with `env` or `secrets`";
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

    /// `written` as a clean path in the sandbox. It is empty for the workspace's top, and keeps a
    /// leading slash.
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
        let start = if written.starts_with('/') { "/" } else { "" };
        Some(format!("{start}{}", parts.join("/")))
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
}
