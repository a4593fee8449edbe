//! What git knows about a project: its state, its ancestors, and what it ignores.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use git2::{Oid, Repository, StatusOptions};

use crate::GitState;

/// The commit that the project is at; `None` outside a repository, or before its first commit.
pub fn git_state(project_root: &Path) -> Option<GitState> {
    let repository = Repository::discover(project_root).ok()?;
    let head = repository.head().ok()?;
    let commit = head.peel_to_commit().ok()?.id().to_string();
    let branch = if head.is_branch() {
        Some(String::from_utf8_lossy(head.shorthand_bytes()).into_owned())
    } else {
        None
    };
    Some(GitState {
        commit,
        branch,
        dirty: is_dirty(&repository),
    })
}

/// Records that await their commit change no result, so they do not count. What cannot be read is
/// not called clean.
fn is_dirty(repository: &Repository) -> bool {
    let mut options = StatusOptions::new();
    options.include_untracked(true).include_ignored(false);
    let is_ours = |path: &[u8]| {
        path.split(|byte| *byte == b'/')
            .any(|part| part == b".history" || part == b".evalctl")
    };
    let Ok(changes) = repository.statuses(Some(&mut options)) else {
        return true;
    };
    changes.iter().any(|entry| !is_ours(entry.path_bytes()))
}

/// Whether git would leave `path` out of a commit.
pub(super) fn is_ignored(path: &Path) -> bool {
    let Some(folder) = path.parent() else {
        return false;
    };
    // libgit2 overlooks a `!` line that lifts a global rule, so git itself is asked where it is
    // installed.
    let mut git = Command::new("git");
    git.args([
        "-c",
        "core.fsmonitor=false",
        "check-ignore",
        "--quiet",
        "--",
    ])
    .args(path.file_name())
    .current_dir(folder);
    git.output()
        .map(|output| output.status.success())
        .unwrap_or_else(|_| {
            let ask = |repository: Repository| {
                repository.is_path_ignored(within(&repository, path)?).ok()
            };
            Repository::discover(folder)
                .ok()
                .and_then(ask)
                .unwrap_or(false)
        })
}

/// `path`, from the top of the repository.
fn within(repository: &Repository, path: &Path) -> Option<PathBuf> {
    let top = repository.workdir()?.canonicalize().ok()?;
    Some(path.canonicalize().ok()?.strip_prefix(top).ok()?.to_owned())
}

/// The commits that lead to one commit.
pub struct Ancestry {
    repository: Repository,
    tip: Oid,
    /// The project's root, from the repository's.
    project: PathBuf,
}

impl Ancestry {
    /// `None` when the project has no repository, or that lacks the commit.
    pub fn of(project_root: &Path, commit: &str) -> Option<Self> {
        let repository = Repository::discover(project_root).ok()?;
        let tip = repository
            .revparse_single(commit)
            .ok()?
            .peel_to_commit()
            .ok()?
            .id();
        Some(Self {
            project: within(&repository, project_root)?,
            repository,
            tip,
        })
    }

    /// Those of `commits` that lead to the tip with none of the others in between: one, or after a
    /// merge, one on each side. With each comes how many commits the tip has that it lacks.
    pub fn nearest<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a str>,
    ) -> HashMap<&'a str, usize> {
        let wanted: HashMap<Oid, &str> = commits
            .into_iter()
            .filter_map(|commit| Some((commit.parse().ok()?, commit)))
            .collect();
        let next = |found: &[Oid]| {
            let mut walk = self.repository.revwalk().ok()?;
            // Children come before their parents.
            walk.set_sorting(git2::Sort::TOPOLOGICAL).ok()?;
            walk.push(self.tip).ok()?;
            found
                .iter()
                .try_for_each(|commit| walk.hide(*commit))
                .ok()?;
            walk.map_while(Result::ok)
                .find(|commit| wanted.contains_key(commit))
        };
        let mut found = Vec::new();
        while let Some(commit) = next(&found) {
            found.push(commit);
        }
        let measured = |commit: Oid| {
            Some((
                wanted[&commit],
                self.repository.graph_ahead_behind(self.tip, commit).ok()?.0,
            ))
        };
        found.into_iter().filter_map(measured).collect()
    }

    /// Whether `commit` is the tip or an ancestor of it.
    pub fn includes(&self, commit: &str) -> bool {
        let is_below = |commit: Oid| {
            self.repository
                .graph_descendant_of(self.tip, commit)
                .unwrap_or(false)
        };
        commit
            .parse()
            .is_ok_and(|commit: Oid| commit == self.tip || is_below(commit))
    }

    /// Whether the tip's files hold the record of this run.
    pub fn holds_record(&self, run_id: &str) -> bool {
        let path = self.project.join(".history").join(format!("{run_id}.json"));
        self.repository
            .find_commit(self.tip)
            .and_then(|commit| commit.tree()?.get_path(&path))
            .is_ok()
    }
}
