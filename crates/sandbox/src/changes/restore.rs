//! Writes captured changes back: into a fresh sandbox, or over what has happened since.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{Baseline, Capture, Change, Changes, Content, ContentKind};
use crate::files::Node;
use crate::{Role, Sandbox, names};

impl Sandbox {
    /// Makes each path as its change's `new` side has it. A FIFO or the like is left out.
    pub async fn apply(&self, changes: &[Change]) -> Result<()> {
        let (mut deleted, mut nodes) = (Vec::new(), Vec::new());
        for change in changes {
            let path = names::to_blob(&change.path)?;
            let Some(new) = change
                .new
                .as_ref()
                .filter(|new| new.kind != ContentKind::Special)
            else {
                deleted.push(path);
                continue;
            };
            let bytes = new
                .bytes
                .clone()
                .with_context(|| format!("the content of {} was not kept", change.path))?;
            let is_link = new.kind == ContentKind::Link;
            nodes.push((
                path,
                if is_link {
                    Node::Link(bytes.into())
                } else {
                    Node::File(bytes, new.mode)
                },
            ));
        }
        self.delete(&self.paths().workspace, deleted).await?;
        self.create(&self.paths().workspace, nodes, Role::Agent)
            .await
    }

    /// Undoes what has happened to the workspace since `to` was captured. Returns the paths that it could not undo.
    pub async fn restore(
        &self,
        baseline: &Baseline,
        capture: &Capture,
        to: &Changes,
    ) -> Result<Vec<String>> {
        // Hashes are all that is needed of the present.
        let listing = Capture {
            max_total_bytes: 0,
            ..capture.clone()
        };
        let now = self.compare(baseline, &listing).await?;
        let baseline = baseline.adapted(self.0.guard.instance.adapted_files());
        let mut sides: BTreeMap<&str, [Option<&Change>; 2]> = BTreeMap::new();
        for (side, changes) in [to, &now].into_iter().enumerate() {
            changes
                .all()
                .for_each(|change| sides.entry(&change.path).or_default()[side] = Some(change));
        }
        let (mut undo, mut lost) = (Vec::new(), Vec::new());
        for (path, sides) in sides {
            let wanted = match sides {
                [Some(then), Some(now)] if alike(then.new.as_ref(), now.new.as_ref()) => continue,
                [Some(then), _] => then.new.clone(),
                // It may be the agent's own, from the part that was not listed.
                [None, _] if to.listing_cut => continue,
                [None, _] => baseline.content(path)?,
            };
            if wanted.as_ref().is_some_and(Content::is_cut) {
                lost.push(path.to_owned());
            } else {
                undo.push(Change {
                    path: path.to_owned(),
                    old: None,
                    new: wanted,
                });
            }
        }
        self.apply(&undo).await.map(|()| lost)
    }
}

/// The same, as far as is known: bulk has no hashes.
fn alike(a: Option<&Content>, b: Option<&Content>) -> bool {
    let outline = |content: &Content| (content.kind, content.mode, content.size);
    let hashes = a
        .zip(b)
        .and_then(|(a, b)| a.sha256.as_ref().zip(b.sha256.as_ref()));
    a.map(outline) == b.map(outline) && hashes.is_none_or(|(a, b)| a == b)
}
