//! The state that changes are measured against: an image's workspace, and what one attempt adds to it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use evalctl_base::tree::Tree;

use super::snapshot::Snapshot;
use super::{CACHES, Changes, Content, ContentKind};
use crate::files::Node;
use crate::relay::message::{FileKind, Stat};
use crate::{Sandbox, names};

/// Cheap to clone. The default is an empty workspace.
#[derive(Clone, Default)]
pub struct Baseline {
    image: Arc<Snapshot>,
    /// Stands over the image. `None` takes a file away.
    amended: Arc<BTreeMap<String, Option<Content>>>,
}

impl Baseline {
    pub(crate) fn load(file: &Path) -> Result<Self> {
        Ok(Self {
            image: Arc::new(Snapshot::load(file)?),
            ..Self::default()
        })
    }

    pub(crate) async fn take(sandbox: &Sandbox, file: &Path) -> Result<Self> {
        Ok(Self {
            image: Arc::new(Snapshot::take(sandbox, file).await?),
            ..Self::default()
        })
    }

    /// The baseline once `tree` has been put in `dir`, which is relative to the workspace.
    pub fn with(&self, dir: &str, tree: &Tree) -> Self {
        let mut next = self.clone();
        let dir = names::absolute("/", dir);
        for (path, entry) in tree.iter() {
            let path = names::to_text(names::join(&dir[1..], path).as_bytes());
            let content = match Node::from(entry) {
                Node::Folder => None,
                Node::File(bytes, mode) => Some(Content::new(ContentKind::File, mode, bytes)),
                Node::Link(target) => Some(Content::new(ContentKind::Link, 0o777, target.into())),
            };
            // A file in the way of a folder is replaced, and so is a folder in the way of a file.
            let mut replaced: Vec<String> = names::ancestors(&path).map(Into::into).collect();
            replaced.retain(|folder| next.describe(folder).is_some());
            replaced.extend(
                content
                    .iter()
                    .flat_map(|_| next.paths_from(&format!("{path}/"))),
            );
            let amended = Arc::make_mut(&mut next.amended);
            amended.extend(replaced.into_iter().map(|path| (path, None)));
            if !path
                .split('/')
                .any(|part| part == ".git" || CACHES.contains(&part))
            {
                amended.insert(path, content);
            }
        }
        next
    }

    /// The baseline against which `changes` are none.
    pub fn after(&self, changes: &Changes) -> Self {
        let mut next = self.clone();
        Arc::make_mut(&mut next.amended).extend(
            changes
                .all()
                .map(|change| (change.path.clone(), change.new.clone())),
        );
        next
    }

    /// Every file and link, sorted.
    pub fn paths(&self) -> Vec<String> {
        self.paths_from("")
    }

    pub fn content(&self, path: &str) -> Result<Option<Content>> {
        let Some(mut content) = self.describe(path) else {
            return Ok(None);
        };
        if let Some(stored) = self
            .image
            .entries
            .get(path)
            .filter(|_| !self.amended.contains_key(path))
        {
            content.bytes = self.image.bytes(stored)?;
        }
        Ok(Some(content))
    }

    /// With these files in place of the image's own.
    pub(super) fn adapted(&self, files: &[(String, Content)]) -> Self {
        let mut next = self.clone();
        for (path, content) in files
            .iter()
            .filter(|(path, _)| self.pristine(path).is_some())
        {
            Arc::make_mut(&mut next.amended).insert(path.clone(), Some(content.clone()));
        }
        next
    }

    /// Like `content`, but the bytes may be left out.
    pub(super) fn describe(&self, path: &str) -> Option<Content> {
        self.amended
            .get(path)
            .cloned()
            .unwrap_or_else(|| self.image.entries.get(path)?.content())
    }

    /// The entry as the image has it, unless the baseline has been amended there.
    pub(super) fn pristine(&self, path: &str) -> Option<Stat> {
        self.image
            .entries
            .get(path)
            .filter(|_| !self.amended.contains_key(path))
            .map(|stored| stored.stat)
    }

    /// The files and links that are not below a folder for which `skip` holds. Skipping costs nothing per file.
    pub(super) fn paths_outside(&self, skip: impl Fn(&str) -> bool) -> Vec<&str> {
        let (mut found, mut from) = (Vec::new(), Bound::Unbounded);
        while let Some((path, stored)) = self
            .image
            .entries
            .range::<String, _>((from, Bound::Unbounded))
            .next()
        {
            if let Some(folder) = names::ancestors(path).find(|folder| skip(folder)) {
                // `0` comes straight after `/`.
                from = Bound::Included(format!("{folder}0"));
                continue;
            }
            if stored.stat.kind != FileKind::Folder && !self.amended.contains_key(path) {
                found.push(path.as_str());
            }
            from = Bound::Excluded(path.clone());
        }
        let amended = self
            .amended
            .iter()
            .filter(|(_, content)| content.is_some())
            .map(|(path, _)| path.as_str());
        found.extend(amended.filter(|path| !names::ancestors(path).any(&skip)));
        found
    }

    fn paths_from(&self, prefix: &str) -> Vec<String> {
        let range = (Bound::Included(prefix), Bound::Unbounded);
        let image = self
            .image
            .entries
            .range::<str, _>(range)
            .take_while(|(path, _)| path.starts_with(prefix));
        let image = image.filter(|(path, stored)| {
            stored.stat.kind != FileKind::Folder && !self.amended.contains_key(*path)
        });
        let amended = self
            .amended
            .range::<str, _>(range)
            .take_while(|(path, _)| path.starts_with(prefix));
        let amended = amended
            .filter(|(_, content)| content.is_some())
            .map(|(path, _)| path.clone());
        let mut paths: Vec<String> = image.map(|(path, _)| path.clone()).chain(amended).collect();
        paths.sort();
        paths
    }
}
