//! Writes captured changes back: into a fresh sandbox, or over what has happened since.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{Baseline, Capture, Change, Changes, Content, ContentKind, compare, write_order};
use crate::files::{Node, Root};
use crate::names;

/// Makes each path as its change's `new` side has it.
pub async fn apply(workspace: Root<'_>, changes: &[Change], owner: Option<String>) -> Result<()> {
    let mut deleted = Vec::new();
    let mut nodes = Vec::new();
    for change in changes {
        let path = names::to_blob(&change.path)?;
        let new = match &change.new {
            Some(new) if new.kind != ContentKind::Special => new,
            _ => {
                deleted.push(path);
                continue;
            }
        };
        let bytes = new
            .bytes
            .clone()
            .with_context(|| format!("the content of {} was not kept", change.path))?;
        let node = if new.kind == ContentKind::Link {
            Node::Link(bytes.into())
        } else {
            Node::File(bytes, new.mode)
        };
        nodes.push((path, node));
    }
    workspace.delete(deleted).await?;
    workspace.create(nodes, owner).await
}

/// How one path differed from the baseline at the capture, and how it does now.
#[derive(Default)]
struct PathHistory<'a> {
    then: Option<&'a Change>,
    now: Option<&'a Change>,
}

/// Takes `workspace` back to the capture `to`. Returns the paths whose content was not kept.
pub async fn restore(
    workspace: Root<'_>,
    baseline: &Baseline,
    capture: &Capture,
    to: &Changes,
    owner: Option<String>,
) -> Result<Vec<String>> {
    // Hashes are all that is needed of the present.
    let hashes_only = Capture {
        max_total_bytes: 0,
        ..capture.clone()
    };
    let present = compare(workspace, baseline, &hashes_only).await?;
    let mut histories: BTreeMap<&str, PathHistory> = BTreeMap::new();
    for change in to.all() {
        histories.entry(&change.path).or_default().then = Some(change);
    }
    for change in present.all() {
        histories.entry(&change.path).or_default().now = Some(change);
    }

    let mut undo = Vec::new();
    let mut lost = Vec::new();
    for (path, history) in histories {
        let wanted = match (history.then, history.now) {
            (Some(then), Some(now)) if alike(then.new.as_ref(), now.new.as_ref()) => continue,
            (Some(then), _) => then.new.clone(),
            // It may be the agent's own, from the part that was not listed.
            (None, _) if to.listing_cut => continue,
            (None, _) => baseline.content(path)?,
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
    apply(workspace, &undo, owner).await?;
    if !undo.is_empty() {
        write_order::apply(workspace, &to.write_order).await?;
    }
    Ok(lost)
}

/// The same, as far as is known: bulk has no hashes.
fn alike(a: Option<&Content>, b: Option<&Content>) -> bool {
    let (Some(a), Some(b)) = (a, b) else {
        return a.is_none() && b.is_none();
    };
    let hashes_differ = a.sha256.is_some() && b.sha256.is_some() && a.sha256 != b.sha256;
    a.kind == b.kind && a.mode == b.mode && a.size == b.size && !hashes_differ
}
