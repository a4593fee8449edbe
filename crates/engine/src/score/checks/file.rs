//! `file`, and reading the workspace with or without a sandbox.

use std::collections::BTreeSet;

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_base::tree::{Entry, Tree, sha256};
use evalctl_sandbox::{Content, ContentKind, Found};
use evalctl_spec::{FileCheck, ImageSource};

use super::CheckInput;
use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::CheckedText;
use crate::score::stored;

const MAX_BYTES: u64 = 64 << 20;

/// What is at a path.
pub enum PathState {
    Missing,
    Folder,
    /// A link that leads nowhere or outside, a FIFO or the like.
    Odd,
    /// `bytes` may be only its start, or nothing.
    File {
        bytes: Bytes,
        cut: bool,
        sha256: Option<String>,
    },
    /// Only a sandbox could tell.
    Unknown,
}

impl PathState {
    fn whole(bytes: Bytes) -> Self {
        Self::File {
            sha256: Some(sha256(&bytes)),
            bytes,
            cut: false,
        }
    }

    fn of(content: &Content) -> Self {
        match (content.kind, &content.bytes) {
            (ContentKind::File, Some(bytes)) => Self::whole(bytes.clone()),
            (ContentKind::File, None) => Self::File {
                bytes: Bytes::new(),
                cut: true,
                sha256: content.sha256.clone(),
            },
            (ContentKind::Link, _) => Self::Unknown,
            (ContentKind::Special, _) => Self::Odd,
        }
    }
}

impl CheckInput<'_> {
    pub async fn read(&self, path: &str) -> Result<PathState> {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        let never_captured = path.starts_with('/')
            || path.split('/').any(|part| [".git", ".."].contains(&part))
            || self.task.eval.ignore.is_match(path);
        // A rebuilt sandbox lacks such paths, unless a check's command has made them.
        let is_only_rebuilt = self.replay.is_some() && !self.commands_ran;
        if never_captured && (self.live.is_none() || is_only_rebuilt) {
            return Ok(PathState::Unknown);
        }
        let Some(live) = self.live else {
            return Ok(self.recall(path));
        };
        Ok(match live.sandbox.read(path, MAX_BYTES).await? {
            Found::Missing => PathState::Missing,
            Found::Dir => PathState::Folder,
            Found::Link(_) | Found::Special => PathState::Odd,
            Found::File { bytes, size, .. } if size > bytes.len() as u64 => PathState::File {
                bytes: bytes.into(),
                cut: true,
                sha256: None,
            },
            Found::File { bytes, .. } => PathState::whole(bytes.into()),
        })
    }

    /// The workspace's files. Without a sandbox, those that `setup` and checks made are not among
    /// them.
    pub async fn paths(&self) -> Result<Vec<String>> {
        if let Some(live) = self.live {
            return live.sandbox.list(&live.sandbox.paths().workspace).await;
        }
        let mut paths: BTreeSet<_> = self
            .trees()
            .into_iter()
            .flat_map(Tree::files)
            .map(|(path, _)| path)
            .collect();
        for change in self.work.changes.all() {
            if change.new.is_some() {
                paths.insert(&change.path);
            } else {
                paths.remove(change.path.as_str());
            }
        }
        Ok(paths.into_iter().map(str::to_owned).collect())
    }

    /// What the eval puts in the workspace, the uppermost first.
    fn trees(&self) -> [&Tree; 3] {
        [
            &self.task.case.files,
            &self.task.environment.files,
            &self.task.environment.workspace,
        ]
    }

    /// What the changes and the eval's own files show to be at `path`.
    fn recall(&self, path: &str) -> PathState {
        let changes = &self.work.changes;
        let is_below = |path: &str, folder: &str| {
            path.strip_prefix(folder)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        let own_change = changes.all().find(|change| change.path == path);
        if let Some(change) = own_change
            && let Some(content) = &change.new
        {
            return PathState::of(content);
        }
        if changes
            .all()
            .any(|change| change.new.is_some() && is_below(&change.path, path))
        {
            return PathState::Folder;
        }
        // A change to a folder of the path means that the folder is, or was, a link.
        let behind_link = changes.all().any(|change| is_below(path, &change.path));
        if behind_link || self.commands_ran || changes.listing_cut {
            return PathState::Unknown;
        }
        if own_change.is_some() {
            return PathState::Missing;
        }
        let environment = self.task.environment;
        // The agent left the path alone. The files of the eval show what is there, unless something
        // else may have written to the workspace.
        let only_trees = environment.setup.is_empty()
            && environment.services.is_empty()
            && environment.compose.is_none()
            && matches!(environment.image, ImageSource::Stock)
            && !stored::has_prelude(self.task.case);
        let mut entries = self.trees().into_iter().flat_map(Tree::iter);
        match self.trees().into_iter().find_map(|tree| tree.get(path)) {
            Some(Entry::File { content, .. })
                if only_trees || self.task.case.files.get(path).is_some() =>
            {
                PathState::whole(content.clone())
            }
            None if only_trees
                && !entries.any(|(other, _)| is_below(other, path) || is_below(path, other)) =>
            {
                PathState::Missing
            }
            _ => PathState::Unknown,
        }
    }
}

pub async fn file(check: &FileCheck, input: &CheckInput<'_>) -> Result<CheckFinding> {
    let path = &check.path;
    let is_about_content = !check.matcher.is_empty() || check.sha256.is_some();
    let (bytes, cut, found_hash) = match input.read(path).await? {
        PathState::Unknown => return Ok(CheckFinding::needs_sandbox()),
        PathState::Missing => {
            let message = format!("expected {path} to exist, found nothing");
            // A file that is not there shows nothing of what it would have held.
            let answer = if is_about_content {
                Answer::Short
            } else {
                Answer::No
            };
            return Ok(CheckFinding::new(answer, message));
        }
        PathState::Odd => {
            return Ok(CheckFinding::broken(format!(
                "expected {path} to be a file, found a special file \
                 or a link to no file of the workspace"
            )));
        }
        PathState::Folder if !is_about_content => {
            return Ok(CheckFinding::yes(format!("{path} exists")));
        }
        PathState::Folder => {
            return Ok(CheckFinding::short(format!(
                "expected {path} to be a file, found a folder"
            )));
        }
        PathState::File { bytes, cut, sha256 } => (bytes, cut, sha256),
    };
    Ok(match (&check.sha256, found_hash) {
        (Some(_), None) => CheckFinding::new(Answer::Cut, format!("{path} is too large to hash")),
        (Some(expected), Some(found)) if *expected != found => CheckFinding::no(format!(
            "expected the SHA-256 of {path} to be {expected}, found {found}"
        )),
        _ => CheckedText::new(path, &decode(&bytes))
            .cut(cut)
            .against(&check.matcher, input.task.evidence_store),
    })
}
