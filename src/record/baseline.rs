//! Chooses the runs that `compare` sets against each other when the user names none.

use std::path::Path;

use super::store::{Ancestry, git_state};
use super::{GitState, Record};
use crate::text::plural;

/// A run that could be chosen. Its record needs no attempts.
pub struct Candidate {
    pub record: Record,
    /// It is in this checkout's `.history`.
    pub recorded: bool,
}

/// The newest result that belongs to the checked-out branch. `.evalctl/runs` outlives a checkout, so the newest of all
/// may be another branch's. `candidates` are newest first.
pub fn latest_here<'a>(root: &Path, candidates: &'a [Candidate]) -> Option<&'a Record> {
    let head = git_state(root);
    let belongs = |candidate: &&Candidate| match (&head, &candidate.record.git) {
        (Some(head), Some(git)) => {
            candidate.recorded || same_branch(head, git) || (git.branch.is_none() && git.commit == head.commit)
        }
        _ => true,
    };
    candidates.iter().find(belongs).or(candidates.first()).map(|candidate| &candidate.record)
}

fn same_branch(a: &GitState, b: &GitState) -> bool {
    a.branch.is_some() && a.branch == b.branch
}

/// The run to set `after` against, and a sentence on why it was chosen. Recorded runs are preferred to local ones.
pub fn baseline<'a>(root: &Path, after: &Record, candidates: &'a [Candidate]) -> Option<(&'a Record, String)> {
    let shares_an_eval =
        |record: &Record| record.cells.iter().any(|cell| cell.pass_rate.is_some() && after.eval(&cell.eval).is_some());
    let others = |recorded: bool| -> Vec<&Record> {
        let records =
            candidates.iter().filter(|candidate| candidate.recorded == recorded).map(|candidate| &candidate.record);
        records.filter(|record| record.run_id != after.run_id && shares_an_eval(record)).collect()
    };
    let ancestry = after
        .git
        .as_ref()
        .and_then(|git| Some((git, Ancestry::of(root, &git.commit).or_else(|| Ancestry::of(root, "HEAD"))?)));
    let Some((git, ancestry)) = ancestry else {
        let earlier = |recorded| others(recorded).into_iter().find(|record| record.timestamp < after.timestamp);
        return Some((
            earlier(true).or_else(|| earlier(false))?,
            "There is no git history, so `before` is chosen by time.".into(),
        ));
    };
    if let Some((record, distance)) = nearest(&ancestry, git, after, &others(true)) {
        return Some((record, format!("`before` is the nearest recorded ancestor, {distance}.")));
    }
    let (record, distance) = nearest(&ancestry, git, after, &others(false))?;
    Some((record, format!("No ancestor is in .history/, so `before` is the nearest local run, {distance}.")))
}

fn nearest<'a>(
    ancestry: &Ancestry,
    tip: &GitState,
    after: &Record,
    records: &[&'a Record],
) -> Option<(&'a Record, String)> {
    let is_earlier = |record: &Record| record.timestamp < after.timestamp;
    let placed: Vec<_> = records
        .iter()
        .filter_map(|record| Some((*record, record.git.as_ref()?)))
        // Uncommitted work on another branch is a sibling of the tip, unless its record has been merged.
        .filter(|(record, git)| !git.dirty || git.branch == tip.branch || ancestry.holds_record(&record.run_id))
        .filter(|(record, git)| git.commit != tip.commit || is_earlier(record))
        .collect();
    let distances = ancestry.nearest(placed.iter().map(|(_, git)| git.commit.as_str()));
    let by_commit = placed.iter().find_map(|(record, git)| {
        let distance = match distances.get(git.commit.as_str())? {
            0 => "at the same commit".to_owned(),
            distance => format!("{} back", plural(*distance, "commit")),
        };
        Some((*record, distance))
    });
    // A squash, a rebase or a shallow clone loses a run's commit, but its record is still among the tip's files.
    let by_file = records
        .iter()
        .copied()
        .take_while(|record| by_commit.as_ref().is_none_or(|(found, _)| record.timestamp > found.timestamp))
        .find(|record| {
            is_earlier(record)
                && ancestry.holds_record(&record.run_id)
                && !record.git.as_ref().is_some_and(|git| ancestry.includes(&git.commit))
        });
    by_file.map(|record| (record, "found by its committed record".to_owned())).or(by_commit)
}
