//! A Dockerfile and its build context.

use std::path::Path;

use super::files::{file_name, relative};
use super::{Depth, Item, Reader};
use crate::{Dockerfile, Globs, Location, keys};

pub fn dockerfile(item: Item) -> Option<Dockerfile> {
    let fields = if item.is_table() {
        Some(item.table(&keys::DOCKERFILE)?)
    } else {
        None
    };
    let written = fields.map_or(Some(item), |fields| {
        fields.require("path", "name the Dockerfile")
    })?;
    let mut file = written.host_path()?;
    if file.is_dir() {
        file = item
            .reader
            .resolve(&format!("{}/Dockerfile", written.word()?), &written.at())?;
    }
    let context = match fields.and_then(|fields| fields.get("context")) {
        Some(context) => context.host_folder()?,
        None => file.parent()?.to_owned(),
    };
    let args = fields
        .map(|fields| fields.variables("args"))
        .unwrap_or_default();
    Some(Dockerfile {
        args,
        ..item.reader.build(&file, &context, &item.at())?
    })
}

impl Reader {
    /// The context holds the Dockerfile, even where that lies outside it or is ignored.
    pub fn build(&self, file: &Path, context: &Path, at: &Location) -> Option<Dockerfile> {
        let name = relative(file, context).unwrap_or_else(|| ".evalctl.Dockerfile".into());
        let mut tree = self.cached_tree(
            format!("context {} {}", file.display(), context.display()),
            || {
                let rules = Rules::read(self, file, context)?;
                let may_return = rules.0.iter().any(|(_, keeps)| *keeps);
                let is_outline = self.depth.get() == Depth::Outline;
                let skip = |path: &str| {
                    is_outline || rules.ignore(path) && !(may_return && context.join(path).is_dir())
                };
                let mut tree = self.read_folder(context, at, &skip)?;
                tree.retain(|path, _| !rules.ignore(path));
                Some(tree)
            },
        )?;
        tree = self.without_hidden(tree, context);
        tree.mount("", &self.copy(file, &name, at)?);
        // The build decodes the file again, so one that is not text is refused now, before anything is spent.
        self.source(file)?;
        Some(Dockerfile {
            context: tree,
            file: name,
            ..Dockerfile::default()
        })
    }
}

/// `.dockerignore`: each pattern starts at the context's top, `!` keeps, and the last that matches decides.
struct Rules(Vec<(Globs, bool)>);

impl Rules {
    fn read(reader: &Reader, file: &Path, context: &Path) -> Option<Self> {
        let own = file.with_file_name(format!("{}.dockerignore", file_name(file)));
        let found = [own, context.join(".dockerignore")]
            .into_iter()
            .find(|path| path.is_file() && !path.is_symlink());
        let Some(path) = found else {
            return Some(Self(Vec::new()));
        };
        let rule = |line: &str| {
            let (pattern, keeps) = line
                .strip_prefix('!')
                .map_or((line, false), |rest| (rest.trim(), true));
            Some((Globs::new([pattern]).ok()?, keeps))
        };
        let source = reader.source(&path)?;
        let lines = source.text.lines().map(str::trim);
        Some(Self(
            lines
                .filter(|line| !["", "."].contains(line) && !line.starts_with('#'))
                .filter_map(rule)
                .collect(),
        ))
    }

    fn ignore(&self, path: &str) -> bool {
        self.0
            .iter()
            .rev()
            .find(|(globs, _)| globs.is_match(path))
            .is_some_and(|(_, keeps)| !keeps)
    }
}
