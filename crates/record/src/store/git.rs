//! What git knows about a project: its state, its ancestors, and what it ignores.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use evalctl_base::git::{self, Repository};
use indexmap::IndexMap;
use jiff::Timestamp;

use crate::GitState;

/// The commit that the project is at; `None` outside a repository, or before its first commit.
pub fn git_state(project_root: &Path) -> Option<GitState> {
    let repository = Repository::holding(project_root).ok()??;
    Some(GitState {
        commit: repository.commit("HEAD")?,
        branch: repository
            .line(&["symbolic-ref", "--quiet", "HEAD"])
            .map(|name| name.trim_start_matches("refs/heads/").to_owned()),
        dirty: is_dirty(&repository),
    })
}

/// Records that await their commit change no result, so they do not count. What cannot be read is
/// not called clean.
fn is_dirty(repository: &Repository) -> bool {
    let status = [
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=normal",
    ];
    let Ok(changes) = repository.run(&status) else {
        return true;
    };
    let is_ours = |path: &str| {
        path.split('/')
            .any(|part| part == ".history" || part == ".evalctl")
    };
    // Two letters and a space stand before each path.
    let mut paths = changes.split('\0').filter_map(|change| change.get(3..));
    paths.any(|path| !is_ours(path))
}

/// Whether git would leave `path` out of a commit.
pub(super) fn is_ignored(path: &Path) -> bool {
    let (Ok(Some(repository)), Some(folder)) = (Repository::holding(path), path.parent()) else {
        return false;
    };
    let mut command = repository.command();
    // This command takes its paths literally as it is, and refuses to be told so.
    command
        .env_remove("GIT_LITERAL_PATHSPECS")
        .current_dir(folder)
        .args(["check-ignore", "--quiet", "--"])
        .args(path.file_name());
    git::output_of(command).is_ok()
}

/// The commits that lead to one commit.
pub struct Ancestry {
    repository: Repository,
    tip: String,
    /// The tip and all its ancestors, each with its parents. Children come before their parents.
    commits: IndexMap<String, Vec<String>>,
    /// The names of the files in the tip's `.history`.
    recorded: HashSet<String>,
}

impl Ancestry {
    /// `None` when the project has no repository, or that lacks the commit.
    pub fn of(project_root: &Path, commit: &str) -> Option<Self> {
        let repository = Repository::holding(project_root).ok()??;
        let tip = repository.commit(commit)?;
        let lines = repository
            .run(&["rev-list", "--topo-order", "--parents", &tip, "--"])
            .ok()?;
        let commits = lines.lines().filter_map(|line| {
            let mut ids = line.split(' ').map(str::to_owned);
            Some((ids.next()?, ids.collect()))
        });

        let mut listing = repository.command();
        listing.current_dir(project_root).args([
            "ls-tree",
            "-z",
            "--name-only",
            &tip,
            "--",
            ".history/",
        ]);
        let recorded = git::output_of(listing).ok()?;
        Some(Self {
            commits: commits.collect(),
            recorded: String::from_utf8_lossy(&recorded)
                .split('\0')
                .map(str::to_owned)
                .collect(),
            repository,
            tip,
        })
    }

    /// For the commit of each of these runs: how far down the history it is, and when the first of
    /// them was made on a commit that comes after it.
    pub fn places<'a>(
        &self,
        runs: impl Iterator<Item = (&'a str, Timestamp)>,
    ) -> HashMap<&'a str, (usize, Option<Timestamp>)> {
        let mut first_runs: HashMap<&str, Timestamp> = HashMap::new();
        for (commit, time) in runs {
            let first = first_runs.entry(commit).or_insert(time);
            *first = time.min(*first);
        }
        let mut bounds: HashMap<&str, Timestamp> = HashMap::new();
        let mut places = HashMap::new();
        for (depth, (commit, parents)) in self.commits.iter().enumerate() {
            let mut bound = bounds.remove(commit.as_str());
            if let Some((&commit, &time)) = first_runs.get_key_value(commit.as_str()) {
                places.insert(commit, (depth, bound));
                bound = Some(bound.map_or(time, |bound| bound.min(time)));
            }
            for (parent, bound) in parents.iter().filter_map(|it| Some((it, bound?))) {
                let known = bounds.entry(parent).or_insert(bound);
                *known = bound.min(*known);
            }
        }
        places
    }

    /// How many commits the tip has that `commit` lacks; `None` unless it is an ancestor.
    pub fn distance(&self, commit: &str) -> Option<usize> {
        self.commits.get(commit)?;
        let count = ["rev-list", "--count", &self.tip, "--not", commit, "--"];
        self.repository.line(&count)?.parse().ok()
    }

    /// Whether `commit` is the tip or an ancestor of it.
    pub fn includes(&self, commit: &str) -> bool {
        self.commits.contains_key(commit)
    }

    /// Whether the tip's files hold the record of this run.
    pub fn holds_record(&self, run_id: &str) -> bool {
        self.recorded.contains(&format!(".history/{run_id}.json"))
    }
}
