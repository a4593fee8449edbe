//! The state that changes are measured against: an image's workspace, and what one attempt adds to
//! it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::tree::Tree;

use super::snapshot::{Snapshot, Stored};
use super::{CACHES, Changes, Content, ContentKind};
use crate::files::{Node, Root};
use crate::names;
use crate::relay::message::{FileKind, Stat};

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

    pub(crate) async fn take(workspace: Root<'_>, file: &Path) -> Result<Self> {
        Ok(Self {
            image: Arc::new(Snapshot::take(workspace, file).await?),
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
                Node::Folder | Node::Modified(_) => None,
                Node::File(bytes, mode) => Some(Content::new(ContentKind::File, mode, bytes)),
                Node::Link(target) => Some(Content::new(ContentKind::Link, 0o777, target.into())),
            };
            // A file in the way of a folder is replaced, and so is a folder in the way of a file.
            let mut replaced: Vec<String> = names::ancestors(&path).map(Into::into).collect();
            replaced.retain(|folder| next.describe(folder).is_some());
            if content.is_some() {
                replaced.extend(next.paths_from(&format!("{path}/")));
            }
            let amended = Arc::make_mut(&mut next.amended);
            amended.extend(replaced.into_iter().map(|path| (path, None)));
            // A capture never lists these, so in the baseline they would look deleted.
            let is_never_listed = path
                .split('/')
                .any(|part| part == ".git" || CACHES.contains(&part));
            if !is_never_listed {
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
        if let Some(stored) = self.unamended(path) {
            content.bytes = self.image.bytes(stored)?;
        }
        Ok(Some(content))
    }

    /// The start of a file of the image that is too large to be kept whole.
    pub(super) fn head(&self, path: &str) -> Result<Option<Bytes>> {
        self.unamended(path)
            .map_or(Ok(None), |stored| self.image.head(stored))
    }

    /// With these files in place of the image's own.
    pub(crate) fn adapted(&self, files: &[(String, Content)]) -> Self {
        let mut next = self.clone();
        for (path, content) in files {
            if self.unamended(path).is_some() {
                Arc::make_mut(&mut next.amended).insert(path.clone(), Some(content.clone()));
            }
        }
        next
    }

    /// Like `content`, but the bytes may be left out.
    pub(super) fn describe(&self, path: &str) -> Option<Content> {
        match self.amended.get(path) {
            Some(amended) => amended.clone(),
            None => self.image.entries.get(path)?.content(),
        }
    }

    /// The entry as the image has it, unless the baseline has been amended there.
    pub(super) fn pristine(&self, path: &str) -> Option<Stat> {
        Some(self.unamended(path)?.stat)
    }

    fn unamended(&self, path: &str) -> Option<&Stored> {
        if self.amended.contains_key(path) {
            return None;
        }
        self.image.entries.get(path)
    }

    /// The files and links that are not below a folder for which `skip` holds. Skipping costs
    /// nothing per file.
    pub(super) fn paths_outside(&self, skip: impl Fn(&str) -> bool) -> Vec<&str> {
        let mut found = Vec::new();
        let mut from = Bound::Unbounded;
        let entries = &self.image.entries;
        while let Some((path, stored)) = entries.range::<String, _>((from, Bound::Unbounded)).next()
        {
            if let Some(folder) = names::ancestors(path).find(|folder| skip(folder)) {
                // `0` sorts straight after `/`, so this jumps past all that is in the folder.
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

    /// The files and links whose paths start with `prefix`, sorted.
    fn paths_from(&self, prefix: &str) -> Vec<String> {
        let range = (Bound::Included(prefix), Bound::Unbounded);
        let mut paths = Vec::new();
        for (path, stored) in self.image.entries.range::<str, _>(range) {
            if !path.starts_with(prefix) {
                break;
            }
            if stored.stat.kind != FileKind::Folder && !self.amended.contains_key(path) {
                paths.push(path.clone());
            }
        }
        for (path, content) in self.amended.range::<str, _>(range) {
            if !path.starts_with(prefix) {
                break;
            }
            if content.is_some() {
                paths.push(path.clone());
            }
        }
        paths.sort();
        paths
    }
}
