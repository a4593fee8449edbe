//! Chooses the runs that `compare` sets against each other.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;

use super::index::Index;
use super::store::{Ancestry, LATEST, Store, Warn, git_state};
use super::{GitState, Record};

/// Two results to compare.
pub struct ChosenRuns {
    pub before: Record,
    pub after: Record,
    /// How `before` was chosen, when the user did not name it.
    pub why: Option<String>,
}

/// Loads the runs of these names. Without a name, `after` is this branch's latest result, and
/// `before` is the result of its nearest ancestor.
pub fn choose(
    store: &Store,
    before_name: Option<&str>,
    after_name: Option<&str>,
    warn: Warn,
) -> Result<ChosenRuns> {
    let candidates = candidates(store, warn)?;
    let after = load(store, &candidates, after_name.unwrap_or(LATEST))?;
    if let Some(name) = before_name {
        let before = load(store, &candidates, name)?;
        if before.run_id != after.run_id {
            return Ok(ChosenRuns {
                before,
                after,
                why: None,
            });
        }
        if after_name.is_some() {
            return Err(Error::new(Code::Usage, "both names mean the same run")
                .hint("name two runs")
                .into());
        }
        // The only run that was named is the latest, so the user wants that one set against its
        // ancestor.
    }
    let Some((ancestor, why)) = baseline(store.root(), &after, &candidates) else {
        let error = Error::new(
            Code::NotFound,
            format!(
                "no ancestor of run {} has a result for its evals",
                after.run_id
            ),
        );
        return Err(error
            .hint("run `evalctl record` on the base branch and commit .history/, or name two runs")
            .into());
    };
    let before = load(store, &candidates, &ancestor.run_id)?;
    Ok(ChosenRuns {
        before,
        after,
        why: Some(why),
    })
}

/// A run that could be chosen. Its record has no attempts.
struct Candidate {
    record: Record,
    /// It is in this checkout's `.history`.
    recorded: bool,
}

/// Every result, newest first.
fn candidates(store: &Store, warn: Warn) -> Result<Vec<Candidate>> {
    let recorded: HashSet<_> = store
        .runs()?
        .into_iter()
        .filter(|run| run.is_recorded())
        .map(|run| run.id)
        .collect();
    let summaries = Index::read(store, warn, |index| index.summaries())?;
    let results = summaries.into_iter().filter(Record::is_result);
    Ok(results
        .map(|record| Candidate {
            recorded: recorded.contains(&record.run_id),
            record,
        })
        .collect())
}

fn load(store: &Store, candidates: &[Candidate], name: &str) -> Result<Record> {
    let no_results = || {
        Error::new(Code::NotFound, "there are no results to compare")
            .hint("`evalctl run` makes one; a rehearsal is none")
    };
    let name = if name == LATEST {
        &latest_here(store.root(), candidates)
            .ok_or_else(no_results)?
            .run_id
    } else {
        name
    };
    let record = store.named(name)?.load()?;
    if record.rehearsal {
        let error = Error::new(
            Code::Usage,
            format!("run {} is a rehearsal, which is no result", record.run_id),
        );
        return Err(error
            .hint("`evalctl history --runs` lists the results")
            .into());
    }
    Ok(record)
}

/// The newest result that belongs to the checked-out branch. `.evalctl/runs` outlives a checkout,
/// so the newest of all may be another branch's. `candidates` are newest first.
fn latest_here<'a>(root: &Path, candidates: &'a [Candidate]) -> Option<&'a Record> {
    let head = git_state(root);
    let belongs = |candidate: &&Candidate| match (&head, &candidate.record.git) {
        (Some(head), Some(git)) => {
            candidate.recorded
                || same_branch(head, git)
                || (git.branch.is_none() && git.commit == head.commit)
        }
        _ => true,
    };
    candidates
        .iter()
        .find(belongs)
        .or(candidates.first())
        .map(|candidate| &candidate.record)
}

fn same_branch(a: &GitState, b: &GitState) -> bool {
    a.branch.is_some() && a.branch == b.branch
}

/// The run to set `after` against, and a sentence on why it was chosen. Recorded runs are preferred
/// to local ones.
fn baseline<'a>(
    root: &Path,
    after: &Record,
    candidates: &'a [Candidate],
) -> Option<(&'a Record, String)> {
    let shares_an_eval = |record: &Record| {
        record
            .cells
            .iter()
            .any(|cell| cell.pass_rate.is_some() && after.eval(&cell.eval).is_some())
    };
    let others = |recorded: bool| -> Vec<&Record> {
        let records = candidates
            .iter()
            .filter(|candidate| candidate.recorded == recorded)
            .map(|candidate| &candidate.record);
        records
            .filter(|record| record.run_id != after.run_id && shares_an_eval(record))
            .collect()
    };
    let ancestry = after.git.as_ref().and_then(|git| {
        Some((
            git,
            Ancestry::of(root, &git.commit).or_else(|| Ancestry::of(root, "HEAD"))?,
        ))
    });
    let Some((git, ancestry)) = ancestry else {
        let earlier = |recorded| {
            others(recorded)
                .into_iter()
                .find(|record| record.timestamp < after.timestamp)
        };
        return Some((
            earlier(true).or_else(|| earlier(false))?,
            "There is no git history, so `before` is chosen by time.".into(),
        ));
    };
    if let Some((record, distance)) = nearest(&ancestry, git, after, &others(true)) {
        return Some((
            record,
            format!("`before` is the nearest recorded ancestor, {distance}."),
        ));
    }
    let (record, distance) = nearest(&ancestry, git, after, &others(false))?;
    Some((
        record,
        format!("No ancestor is in .history/, so `before` is the nearest local run, {distance}."),
    ))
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
        // Uncommitted work on another branch is a sibling of the tip, unless its record has been
        // merged.
        .filter(|(record, git)| {
            !git.dirty || git.branch == tip.branch || ancestry.holds_record(&record.run_id)
        })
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
    // A squash, a rebase or a shallow clone loses a run's commit, but its record is still among the
    // tip's files.
    let by_file = records
        .iter()
        .copied()
        .take_while(|record| {
            by_commit
                .as_ref()
                .is_none_or(|(found, _)| record.timestamp > found.timestamp)
        })
        .find(|record| {
            is_earlier(record)
                && ancestry.holds_record(&record.run_id)
                && !record
                    .git
                    .as_ref()
                    .is_some_and(|git| ancestry.includes(&git.commit))
        });
    by_file
        .map(|record| (record, "found by its committed record".to_owned()))
        .or(by_commit)
}
