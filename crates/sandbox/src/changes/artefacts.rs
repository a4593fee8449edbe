//! Tells what a build or an install left from the work itself, so that its size costs the work
//! nothing.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use evalctl_base::text::decode;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Baseline, Change, Content};
use crate::files::{Found, Root};
use crate::names;

/// As much of a file as git reads to tell whether it is binary.
pub const HEAD_BYTES: u64 = 8000;

/// The changed paths that the baseline's `.gitignore` files name. Rules that the agent wrote do not
/// count.
pub fn git_ignored(changes: &[Change], baseline: &Baseline) -> Result<BTreeSet<String>> {
    let mut rules = HashMap::new();
    let mut ignored = BTreeSet::new();
    for Change { path, .. } in changes {
        // A deeper folder's rules stand over those above it.
        let mut is_ignored = false;
        for folder in std::iter::once("").chain(names::ancestors(path)) {
            if !rules.contains_key(folder) {
                rules.insert(folder, rules_in(folder, baseline)?);
            }
            let below = path[folder.len()..].trim_start_matches('/');
            let found = rules[folder].matched_path_or_any_parents(below, false);
            if !found.is_none() {
                is_ignored = found.is_ignore();
            }
        }
        if is_ignored {
            ignored.insert(path.clone());
        }
    }
    Ok(ignored)
}

fn rules_in(folder: &str, baseline: &Baseline) -> Result<Gitignore> {
    let file = baseline.content(&names::join(folder, ".gitignore"))?;
    let Some(bytes) = file.and_then(|file| file.bytes) else {
        return Ok(Gitignore::empty());
    };
    let mut rules = GitignoreBuilder::new("");
    for line in decode(&bytes).lines() {
        // Git skips a pattern that it cannot read, too.
        let _ = rules.add_line(None, line);
    }
    Ok(rules.build().unwrap_or_else(|_| Gitignore::empty()))
}

/// Whether a diff would only say that the two sides differ, as it does if either is binary.
pub async fn is_binary(change: &Change, workspace: Root<'_>, baseline: &Baseline) -> Result<bool> {
    let holds_nul = |bytes: &[u8]| decode(bytes).contains('\0');
    let mut kept = [&change.old, &change.new].into_iter().flatten();
    if kept.any(|side| side.bytes.as_deref().is_some_and(holds_nul)) {
        return Ok(true);
    }
    if change.old.is_some()
        && baseline
            .head(&change.path)?
            .as_deref()
            .is_some_and(holds_nul)
    {
        return Ok(true);
    }
    if !change.new.as_ref().is_some_and(Content::is_cut) {
        return Ok(false);
    }
    let head = workspace.read(change.path.clone(), HEAD_BYTES).await?;
    Ok(matches!(head, Found::File { bytes, .. } if holds_nul(&bytes)))
}
