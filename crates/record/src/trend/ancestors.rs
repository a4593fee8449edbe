//! Chooses the run that `compare` judges, and finds the runs that lead to it in git.

use std::path::Path;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use indexmap::IndexSet;

use super::{Baselines, Digest, Lineage, PastEval};
use crate::index::Index;
use crate::store::{Ancestry, LATEST, Store, Warn, git_state};
use crate::{GitState, Record, Today};

/// Loads the runs of these names. Without a name, `after` is this branch's latest result, and each
/// of its cells has the nearest ancestor that measured it. `today` describes the evals' files, if
/// they can be read.
pub fn choose(
    store: &Store,
    [before_name, after_name]: [Option<&str>; 2],
    margin: f64,
    today: impl FnOnce(&[PastEval]) -> Option<Vec<Today>>,
    warn: Warn,
) -> Result<Baselines> {
    let mut digests = Index::read(store, warn, |index| index.digests())?;
    let after = load(store, &digests, after_name.unwrap_or(LATEST))?;
    let mut named = before_name
        .map(|name| load(store, &digests, name))
        .transpose()?;
    if named.as_ref().is_some_and(|it| it.run_id == after.run_id) {
        if after_name.is_some() {
            let error = Error::new(Code::Usage, "both names mean the same run");
            return Err(error.hint("name two runs").into());
        }
        // The only run that was named is the latest, so the user wants that one set against its
        // ancestors.
        named = None;
    }
    let today = today(&Digest::past_evals(&digests)).map(|today| Digest::of_files(&today));
    for record in named.iter().chain([&after]) {
        match digests.iter_mut().find(|it| it.run_id == record.run_id) {
            // A run that the user names is compared, even if it has been graded again since.
            Some(digest) => digest.superseded = false,
            None => digests.push(Digest::of(record)),
        }
    }
    Lineage::apply(&mut digests, today.as_ref());
    let digest_of =
        |record: &Record| Vec::from_iter(digests.iter().filter(|it| it.run_id == record.run_id));
    let own = digest_of(&after)[0];

    if let Some(before) = named {
        let mut baselines =
            Baselines::find(after, own, &digest_of(&before), today.as_ref(), margin);
        baselines.before.push(before);
        return Ok(baselines);
    }
    let commit = after.git.as_ref().map(|git| git.commit.as_str());
    let ancestry = commit.and_then(|it| {
        Ancestry::of(store.root(), it).or_else(|| Ancestry::of(store.root(), "HEAD"))
    });
    let ancestors = ancestors(ancestry.as_ref(), own, &digests);
    let mut baselines = Baselines::find(after, own, &ancestors, today.as_ref(), margin);

    let of_cells = baselines
        .cells
        .iter()
        .filter_map(|cell| cell.baseline.as_ref());
    let mut used: IndexSet<_> = of_cells.map(|it| it.run_id.clone()).collect();
    if used.is_empty() {
        used.extend(baselines.lost.iter().map(|lost| lost.run_id.clone()));
    }
    for digest in ancestors.iter().filter(|it| used.contains(&it.run_id)) {
        baselines
            .why
            .get_or_insert_with(|| how_chosen(digest, ancestry.as_ref()));
        baselines.before.push(store.named(&digest.run_id)?.load()?);
    }
    if baselines.before.is_empty() {
        let message = format!(
            "no ancestor of run {} has a result for its evals",
            own.run_id
        );
        let hint = "run `evalctl record` on the base branch and commit .history/, or name two runs";
        return Err(Error::new(Code::NotFound, message).hint(hint).into());
    }
    Ok(baselines)
}

fn load(store: &Store, digests: &[Digest], name: &str) -> Result<Record> {
    let no_results = || {
        Error::new(Code::NotFound, "there are no results to compare")
            .hint("`evalctl run` makes one; a rehearsal is none")
    };
    let name = if name == LATEST {
        &latest_here(store.root(), digests)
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
/// so the newest of all may be another branch's.
fn latest_here<'a>(root: &Path, digests: &'a [Digest]) -> Option<&'a Digest> {
    let head = git_state(root);
    let belongs = |digest: &&Digest| match (&head, &digest.git) {
        (Some(head), Some(git)) => {
            digest.recorded
                || same_branch(head, git)
                || (git.branch.is_none() && git.commit == head.commit)
        }
        _ => true,
    };
    digests.iter().rev().find(belongs).or(digests.last())
}

fn same_branch(a: &GitState, b: &GitState) -> bool {
    a.branch.is_some() && a.branch == b.branch
}

/// The runs that lead to `after`, the nearest first. With no git history, they go by time.
fn ancestors<'a>(
    ancestry: Option<&Ancestry>,
    after: &Digest,
    digests: &'a [Digest],
) -> Vec<&'a Digest> {
    let others = digests.iter().rev().filter(|it| it.run_id != after.run_id);
    let is_earlier = |digest: &Digest| digest.timestamp < after.timestamp;
    let (Some(ancestry), Some(tip)) = (ancestry, &after.git) else {
        return others.filter(|it| is_earlier(it)).collect();
    };
    let leads_here = |digest: &&Digest| match &digest.git {
        // Uncommitted work on another branch is a sibling of the tip, unless its record has been
        // merged.
        Some(git) if ancestry.includes(&git.commit) => {
            (!git.dirty || git.branch == tip.branch || ancestry.holds_record(&digest.run_id))
                && (git.commit != tip.commit || is_earlier(digest))
        }
        // A squash, a rebase or a shallow clone loses a run's commit, but its record is still among
        // the tip's files.
        _ => is_earlier(digest) && ancestry.holds_record(&digest.run_id),
    };
    let mut found = Vec::from_iter(others.filter(leads_here));
    let commit_of = |digest: &'a Digest| digest.git.as_ref().map_or("", |git| git.commit.as_str());
    let places = ancestry.places(found.iter().map(|it| (commit_of(it), it.timestamp)));
    found.sort_by_key(|digest| {
        // A run of an old commit is no nearer than those of later commits, however new it is.
        let (depth, no_later_than) = places.get(commit_of(digest)).copied().unwrap_or_default();
        let time = no_later_than.map_or(digest.timestamp, |bound| bound.min(digest.timestamp));
        (std::cmp::Reverse(time), depth)
    });
    found
}

fn how_chosen(digest: &Digest, ancestry: Option<&Ancestry>) -> String {
    let Some(ancestry) = ancestry else {
        return "There is no git history, so `before` is chosen by time.".into();
    };
    let distance = match digest
        .git
        .as_ref()
        .and_then(|git| ancestry.distance(&git.commit))
    {
        None => "found by its committed record".to_owned(),
        Some(0) => "at the same commit".to_owned(),
        Some(distance) => format!("{} back", plural(distance, "commit")),
    };
    if digest.recorded {
        format!("`before` is the nearest recorded ancestor, {distance}.")
    } else {
        format!("No ancestor is in .history/, so `before` is the nearest local run, {distance}.")
    }
}
