//! A Dockerfile and its build context.

use std::path::{Path, PathBuf};

use evalctl_base::tree::Tree;

use super::environment::follows_gitignore;
use super::folders::Skip;
use super::paths::{file_name, relative};
use super::{Depth, Item, Reader};
use crate::{Dockerfile, Globs, Location, keys};

/// The `dockerfile` key: a path, or a table with one.
pub fn dockerfile(item: Item) -> Option<Dockerfile> {
    if !item.is_table() {
        let file = host_file(item)?;
        return item.reader.build(&file, file.parent()?, true, &item.at());
    }
    let fields = item.table(&keys::DOCKERFILE)?;
    let file = host_file(fields.require("path", "name the Dockerfile")?)?;
    let context = match fields.get("context") {
        Some(context) => context.host_folder()?,
        None => file.parent()?.to_owned(),
    };
    Some(Dockerfile {
        args: fields.variables("args"),
        ..item
            .reader
            .build(&file, &context, follows_gitignore(fields), &item.at())?
    })
}

/// A folder stands for the `Dockerfile` in it.
fn host_file(item: Item) -> Option<PathBuf> {
    let path = item.host_path()?;
    if !path.is_dir() {
        return Some(path);
    }
    item.reader
        .resolve(&format!("{}/Dockerfile", item.word()?), &item.at())
}

impl Reader {
    /// The context holds the Dockerfile, even where that lies outside it or is ignored.
    pub fn build(
        &self,
        file: &Path,
        context: &Path,
        gitignore: bool,
        at: &Location,
    ) -> Option<Dockerfile> {
        let name = relative(file, context).unwrap_or_else(|| ".evalctl.Dockerfile".into());
        let key = format!(
            "context {gitignore} {} {}",
            file.display(),
            context.display()
        );
        let whole = self.cached_tree(key, || self.read_context(file, context, gitignore, at))?;
        let mut tree = self.without_hidden(whole, context);
        tree.mount("", &self.copy(file, &name, at)?);
        // The build decodes the file again, so one that is not text is refused now, before anything
        // is spent.
        self.source(file)?;
        Some(Dockerfile {
            context: tree,
            file: name,
            ..Dockerfile::default()
        })
    }

    fn read_context(
        &self,
        file: &Path,
        context: &Path,
        gitignore: bool,
        at: &Location,
    ) -> Option<Tree> {
        let rules = DockerIgnore::read(self, file, context)?;
        if self.depth.get() == Depth::Outline {
            return Some(Tree::new());
        }
        // A `!` rule can keep a file inside an ignored folder, so such folders must be entered.
        let has_exceptions = rules.0.iter().any(|rule| rule.keeps);
        let must_enter = |path: &str| has_exceptions && context.join(path).is_dir();
        let skip = Skip {
            key: String::new(),
            test: &|path| rules.ignores(path) && !must_enter(path),
            gitignore,
        };
        let mut tree = self.read_folder(context, at, &skip)?;
        tree.retain(|path, _| !rules.ignores(path));
        Some(tree)
    }
}

/// `.dockerignore`: each pattern starts at the context's top, and the last that matches decides.
struct DockerIgnore(Vec<IgnoreRule>);

struct IgnoreRule {
    globs: Globs,
    /// It was written with `!`.
    keeps: bool,
}

impl DockerIgnore {
    fn read(reader: &Reader, file: &Path, context: &Path) -> Option<Self> {
        // As in Docker, a file named after the Dockerfile wins over the context's.
        let own = file.with_file_name(format!("{}.dockerignore", file_name(file)));
        let found = [own, context.join(".dockerignore")]
            .into_iter()
            .find(|path| path.is_file() && !path.is_symlink());
        let Some(path) = found else {
            return Some(Self(Vec::new()));
        };
        let source = reader.source(&path)?;
        let mut rules = Vec::new();
        for line in source.text.lines().map(str::trim) {
            if ["", "."].contains(&line) || line.starts_with('#') {
                continue;
            }
            let pattern = line.strip_prefix('!').unwrap_or(line).trim();
            if let Ok(globs) = Globs::new([pattern]) {
                rules.push(IgnoreRule {
                    globs,
                    keeps: line.starts_with('!'),
                });
            }
        }
        Some(Self(rules))
    }

    fn ignores(&self, path: &str) -> bool {
        let deciding = self.0.iter().rfind(|rule| rule.globs.is_match(path));
        deciding.is_some_and(|rule| !rule.keeps)
    }
}
