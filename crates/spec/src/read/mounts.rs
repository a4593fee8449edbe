//! What a Compose file takes from the host. Only Compose can say what that is, so it is read after
//! the eval.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::{Entry, Tree};

use super::paths::{file_name, is_never_uploaded};
use super::{Depth, Reader};
use crate::{Compose, Dockerfile};

impl Compose {
    /// A service's build context, less all that an agent must never find.
    pub fn read_build(&self, file: &Path, context: &Path) -> Result<Dockerfile> {
        let file = self.inside(file)?;
        let context = self.inside(context)?;
        self.read(|reader| reader.build(&file, &context, true, &self.at))
    }

    /// A file or folder that a service mounts, placed at `destination`. As with Docker, a missing
    /// one is an empty folder.
    pub fn read_mount(&self, path: &Path, destination: &str) -> Result<Tree> {
        let mut tree = Tree::new();
        if !path.exists() && self.holds(path) {
            tree.insert(destination, Entry::Folder);
            return Ok(tree);
        }
        let path = self.inside(path)?;
        if is_never_uploaded(file_name(&path))
            || self.hidden.iter().any(|hidden| path.starts_with(hidden))
        {
            let error = Error::new(
                Code::InvalidInput,
                format!("it mounts {}, which is never uploaded", file_name(&path)),
            );
            return Err(error
                .hint("remove the mount; pass variables with `environment`")
                .into());
        }
        if !path.is_dir() {
            return self.read(|reader| reader.copy(&path, destination, &self.at));
        }
        let files = self.read(|reader| {
            Some(reader.without_hidden(reader.whole_folder(&path, &self.at)?, &path))
        })?;
        tree.mount(destination, &files);
        Ok(tree)
    }

    fn holds(&self, path: &Path) -> bool {
        let is_below = |top: &Path| path.starts_with(top);
        self.root.as_deref().is_some_and(is_below) || self.file.parent().is_some_and(is_below)
    }

    /// The real path, which must be in the project or beside the Compose file.
    fn inside(&self, path: &Path) -> Result<PathBuf, Error> {
        let problem = match path.canonicalize() {
            Ok(real) if self.holds(&real) => return Ok(real),
            Err(error) if self.holds(path) => format!("cannot read {}: {error}", path.display()),
            _ => format!("it uses {}, which is outside the project", path.display()),
        };
        Err(Error::new(Code::InvalidInput, problem).hint(
            "keep what it needs in the project, \
             leave the service out with `compose.services`, or use --attach",
        ))
    }

    fn read<T>(&self, read: impl FnOnce(&Reader) -> Option<T>) -> Result<T> {
        let reader = Reader::new(self.root.clone().unwrap_or_default(), None, Depth::Full);
        for path in &self.hidden {
            reader.hide(path);
        }
        let found = read(&reader);
        reader.finish()?;
        found.context("its files cannot be read")
    }
}
