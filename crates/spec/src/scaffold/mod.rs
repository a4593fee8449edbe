//! The files that `init` and `skill` write. Nothing that exists is ever overwritten.

mod compose;
mod detect;
mod install;
mod markers;
pub mod mine;
mod suite;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
pub use detect::detected;
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::{Entry, Tree};

use super::{CONFIG_FILE, Project};

const PLAIN_CONFIG: &str = "include = [\"evals\"]\n";

/// Files to write, and what to tell the user about them.
#[derive(Debug, Default)]
pub struct Scaffold {
    pub files: Tree,
    /// The kinds of project that were found.
    pub detected: Vec<String>,
    /// What to do next, in order.
    pub next: Vec<String>,
}

/// Makes `root` a project whose evals are in `folder`. `more` is the rest of its settings file.
pub fn new_project(root: &Path, folder: &str, more: &str) -> Result<Project> {
    let settings = format!(
        "include = [{}]\nharness = \"claude-code\"\n{more}",
        quoted(folder)
    );
    let mut scaffold = Scaffold::default();
    scaffold.files.add_file(CONFIG_FILE, settings);
    scaffold.write(root)?;
    std::fs::create_dir_all(root.join(folder))?;
    crate::load_project(&[], Some(&root.join(CONFIG_FILE)))
}

/// A small project that passes with no key and no engine.
pub fn starter() -> Scaffold {
    let mut files = Tree::new();
    files.add_file(CONFIG_FILE, include_str!("starter/config.toml"));
    files.add_file(
        "evals/greeting.eval.toml",
        include_str!("starter/eval.toml"),
    );
    files.add_file(
        "evals/fixtures/greeting/greet.sh",
        "#!/bin/sh\necho \"Hello.\"\n",
    );
    files.add_file(
        "skills/house-greeting/SKILL.md",
        include_str!("starter/skill.md"),
    );
    let next = [
        "run `evalctl run`, which needs no key; with no Docker, add --sandbox local",
        "name a real agent under `harness` in evalctl.toml",
    ];
    Scaffold {
        files,
        detected: Vec::new(),
        next: next.map(String::from).to_vec(),
    }
}

impl Scaffold {
    /// Writes all the files below `folder`, or none, and gives their paths. Settings that are there
    /// already are kept.
    pub fn write(&self, folder: &Path) -> Result<Vec<String>> {
        let exists = |path: &str| folder.join(path).symlink_metadata().is_ok();
        let new: Vec<_> = self
            .files
            .iter()
            .filter(|(path, _)| *path != CONFIG_FILE || !exists(path))
            .collect();
        if let Some((path, _)) = new.iter().find(|(path, _)| exists(path)) {
            let error = Error::new(
                Code::Usage,
                format!("{path} exists already, so nothing was written"),
            );
            return Err(error.hint("edit it, or move it away first").into());
        }
        for (path, entry) in &new {
            if let Entry::File {
                content,
                executable,
            } = entry
            {
                create(&folder.join(path), content, *executable)
                    .with_context(|| format!("cannot write {path}"))?;
            }
        }
        Ok(new.into_iter().map(|(path, _)| path.to_owned()).collect())
    }
}

fn create(path: &Path, content: &[u8], executable: bool) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if executable { 0o777 } else { 0o666 });
    #[cfg(not(unix))]
    let _ = executable;
    options
        .write(true)
        .create_new(true)
        .open(path)?
        .write_all(content)
}

/// `text` as a TOML string.
pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A file's name from the first words of `text`.
pub fn slug(text: &str) -> String {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| (1..30).contains(&word.len())).take(6)).join("-")
}

pub fn quoted_list(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(|item| quoted(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}
