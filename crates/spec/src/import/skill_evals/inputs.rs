//! A case's input files.

use std::path::Path;

use evalctl_base::tree::Tree;

use super::EvalsFile;
use crate::Location;
use crate::read::paths::{file_name, relative};
use crate::read::{Fields, Item};

impl EvalsFile<'_> {
    /// One dialect names files from the skill's top, and they keep that path. The other, known by
    /// its `question`, names them from `evals/`, takes all of `evals/files/` by default, and puts
    /// them in `input/`. Either may give a file's text in place.
    pub(super) fn inputs(&self, case: Fields) -> Option<Tree> {
        let at = case.item.at();
        let mut inputs = Inputs {
            file: self,
            beside: at.dir(),
            is_staged: case.get("question").is_some(),
            tree: Tree::new(),
        };
        if inputs.is_staged
            && case.item.node.get("files").is_none()
            && let Some(all) = self.import.child(at.dir(), "files")
        {
            inputs.copy(&all, "", &at);
        }
        for item in case.list("files") {
            if item.is_table() {
                inputs.add_written(item)?;
            } else {
                inputs.add_named(item)?;
            }
        }
        Some(inputs.tree)
    }
}

struct Inputs<'a> {
    file: &'a EvalsFile<'a>,
    /// The folder of the evals file.
    beside: &'a Path,
    /// They go in `input/`.
    is_staged: bool,
    tree: Tree,
}

impl Inputs<'_> {
    /// `{"path": .., "content": ..}`, or a table of name to text.
    fn add_written(&mut self, item: Item) -> Option<()> {
        let fields = item.open_table()?.lenient();
        let files = match (fields.any(&["path", "name"]), fields.get("content")) {
            (Some(path), Some(content)) => vec![(path.word()?, content)],
            (Some(path), None) if path.key == "path" => return self.add_named(path),
            _ => Vec::from_iter(
                fields
                    .items()
                    .into_iter()
                    .map(|text| (text.key.to_owned(), text)),
            ),
        };
        for (name, content) in files {
            let path = content.sandbox_path(&name)?;
            if path.is_empty() || path.starts_with('/') {
                let message = format!("`{name}` is not a path inside the workspace");
                return content.refuse(message, "write it from the workspace's top");
            }
            let folder = if self.is_staged { "input/" } else { "" };
            self.tree
                .add_file(format!("{folder}{path}"), content.text()?);
        }
        Some(())
    }

    fn add_named(&mut self, item: Item) -> Option<()> {
        let written = item.workspace_path()?;
        let exists = |path: &str| self.beside.join(path).symlink_metadata().is_ok();
        // Where both places have the file, the dialect decides.
        let mut places = [format!("../{written}"), written.clone()];
        if self.is_staged || file_name(self.beside) != "evals" {
            places.reverse();
        }
        let Some(found) = places.iter().find(|path| exists(path)) else {
            let problem = item.at().problem(format!("`{written}` does not exist"));
            return self
                .file
                .import
                .cannot_run(problem.hint("paths start at the skill's folder"));
        };
        self.copy(&item.upload_named(found)?, &written, &item.at());
        Some(())
    }

    fn copy(&mut self, path: &Path, written: &str, at: &Location) {
        let reader = self.file.import.reader;
        let below = relative(path, &self.beside.join("files"));
        let destination = if self.is_staged {
            format!("input/{}", below.as_deref().unwrap_or(file_name(path)))
        } else {
            written.to_owned()
        };
        let skill = self.file.folder.as_ref();
        if skill.is_some_and(|skill| path == skill.join("SKILL.md"))
            || self.file.path.starts_with(path)
        {
            let problem = at.problem("this input holds the skill or its answers");
            reader.report(problem.hint("name the input files alone"));
        } else if let Some(copy) = reader.copy(path, destination.trim_end_matches('/'), at) {
            self.tree.mount("", &copy);
        }
    }
}
