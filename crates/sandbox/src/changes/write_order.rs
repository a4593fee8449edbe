//! Keeps which file was newer than which, since that is how `make` and its like tell what is stale.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::Change;
use crate::files::{Node, Root};
use crate::names;

/// Files are a millisecond apart, or less where that would take longer than this in all.
const LONGEST_SPAN_MICROS: u64 = 1_000_000;
/// A file system's clock may lag the system's by one tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// `modified` has the mtime of each file that was touched. One that was written back as it was is
/// no change, but it is newer than what was built from it meanwhile. So the newest `most_unchanged`
/// of those are listed too.
pub fn of(
    changes: &[Change],
    modified: HashMap<String, u64>,
    most_unchanged: usize,
) -> Vec<Vec<String>> {
    let changed: HashSet<_> = changes.iter().map(|change| change.path.as_str()).collect();
    let (mut written, mut unchanged): (Vec<_>, Vec<_>) = modified
        .into_iter()
        .map(|(path, time)| (time, path))
        .partition(|(_, path)| changed.contains(path.as_str()));
    let Some(oldest) = written.iter().map(|(time, _)| *time).min() else {
        return Vec::new();
    };
    unchanged.retain(|(time, _)| *time > oldest);
    unchanged.sort();
    written.extend(unchanged.into_iter().rev().take(most_unchanged));
    if written.len() < 2 {
        return Vec::new();
    }
    written.sort();
    let mut by_age: BTreeMap<u64, Vec<String>> = BTreeMap::new();
    for (time, path) in written {
        by_age.entry(time).or_default().push(path);
    }
    by_age.into_values().collect()
}

/// Makes these files newer than all others, in this order.
pub async fn apply(workspace: Root<'_>, order: &[Vec<String>]) -> Result<()> {
    if order.is_empty() {
        return Ok(());
    }
    let step = (LONGEST_SPAN_MICROS / order.len() as u64).clamp(1, 1000);
    let mut nodes = Vec::new();
    let mut after = 0;
    for paths in order {
        after += step;
        for path in paths {
            nodes.push((names::to_blob(path)?, Node::Modified(after)));
        }
    }
    workspace.create(nodes, None).await?;
    // Whatever is written next must be newer still.
    tokio::time::sleep(Duration::from_micros(after) + CLOCK_TICK).await;
    Ok(())
}
