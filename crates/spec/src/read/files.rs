//! The `files` key, and text that is given in place or taken from a file.

use evalctl_base::tree::{Entry, Tree};

use super::Item;
use super::folders::Skip;
use super::paths::file_name;
use crate::{keys, syntax};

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
    /// Text given in place, or as `{ from = "file" }`. With the latter comes the file's name.
    pub fn text_or_file(self, secrecy: Secrecy) -> Option<(String, Option<String>)> {
        let (text, file) = self.unfilled_text_or_file(secrecy)?;
        Some((self.not_blank(self.fill_text(&text))?, file))
    }

    /// The same, with no variable filled in.
    pub fn unfilled_text_or_file(self, secrecy: Secrecy) -> Option<(String, Option<String>)> {
        if !self.is_table() {
            return Some((self.with_vars(None).prose()?, None));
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
        self.reader.note_read(&path);
        let bytes = match syntax::read_bounded(&path) {
            Ok(bytes) => bytes,
            Err(cause) => {
                return from.refuse(format!("cannot read the file: {cause}"), "name a text file");
            }
        };
        let source = self
            .reader
            .source_of(self.reader.display(&path), &path, &bytes)?;
        let text = &source.text;
        if text.trim().is_empty() {
            return from.refuse("the file is empty", "write the text in it");
        }
        Some((text.clone(), Some(file_name(&path).to_owned())))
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
            if let Some(tree) = item.file(path.trim_start_matches('/'), secrecy) {
                into.mount("", &tree);
            }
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
            let hint = "write it from the workspace's top; \
                only an environment's `files` take absolute paths";
            self.error(format!("`/{path}` is outside the workspace"), hint);
        }
        files.relative
    }

    fn copied(self, destination: &str, secrecy: Secrecy) -> Option<Tree> {
        let path = self.host_path()?;
        if secrecy == Secrecy::Hidden {
            self.reader.hide(&path);
        } else if path.is_dir() {
            let visible = self
                .reader
                .visible_folder(&path, &self.at(), &Skip::nothing())?;
            let mut tree = Tree::new();
            tree.mount(destination, &visible);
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
            return self.written_file(path, self.contents()?, None);
        }
        // TOML reads an unquoted `main.py = ".."` as a table `main` with the key `py`.
        let written = self.open_table()?;
        let has_file_key = keys::FILE.names().any(|key| written.has_or_misspells(key));
        if !has_file_key && let Some(part) = self.entries().first() {
            let hint = format!(
                "in TOML, a name with a dot needs quotes: \"{}.{}\"",
                self.key, part.key
            );
            return part.refuse(format!("`{}` needs `from` or `text`", self.key), hint);
        }
        let fields = self.table(&keys::FILE)?;
        let executable = fields.get("executable").and_then(Item::bool);
        match (fields.get("from"), fields.get("text")) {
            (None, Some(text)) => self.written_file(path, text.contents()?, executable),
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
