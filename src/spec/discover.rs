//! Finds the project's root, and the evals below a folder.

use std::path::{Path, PathBuf};

use super::CONFIG_FILE;
use super::read::Reader;
use super::read::files::{file_name, is_eval_file};

/// Folders of dependencies and build output, which are large and hold no evals of the project's own.
const NOT_SEARCHED: [&str; 5] = ["node_modules", "target", "venv", "__pycache__", "site-packages"];

/// The nearest `evalctl.toml` at or above `start`.
pub fn config_above(start: &Path) -> Option<PathBuf> {
    let start = start.canonicalize().ok()?;
    start.ancestors().map(|folder| folder.join(CONFIG_FILE)).find(|file| file.is_file())
}

/// The folder of the nearest `evalctl.toml`, else the git root, else the current folder. No file is read.
pub fn project_root(start: &Path) -> PathBuf {
    let start = if start.as_os_str().is_empty() { Path::new(".") } else { start };
    let git_root =
        || Some(start.canonicalize().ok()?.ancestors().find(|folder| folder.join(".git").exists())?.to_owned());
    let root = config_above(start).and_then(|config| Some(config.parent()?.to_owned())).or_else(git_root);
    root.or_else(|| Path::new(".").canonicalize().ok()).unwrap_or_else(|| ".".into())
}

/// The evals below `folder`, in order of path. Hidden folders, links and other projects are not entered.
pub fn evals_in(reader: &Reader, folder: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> = match folder.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) => {
            reader.report(reader.place(folder).warning(format!("cannot look for evals here: {error}")));
            return Vec::new();
        }
    };
    children.sort();
    let mut found = Vec::new();
    for path in children {
        let name = file_name(&path);
        if name.starts_with('.') || NOT_SEARCHED.contains(&name) {
            continue;
        }
        if path.is_symlink() {
            if is_eval_file(name) {
                reader.report(
                    reader.place(&path).warning("this is a link, and is not followed").hint("`include` its real path"),
                );
            }
        } else if path.is_dir() && !path.join(CONFIG_FILE).exists() {
            found.extend(evals_in(reader, &path));
        } else if is_eval_file(name) {
            found.push(path);
        }
    }
    found
}
