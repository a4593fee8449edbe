//! What git knows about a project: its state, its ancestors, and what it ignores.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use evalctl_base::git::{self, Repository};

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
    /// The tip and all its ancestors.
    commits: HashSet<String>,
    /// The names of the files in the tip's `.history`.
    recorded: HashSet<String>,
}

impl Ancestry {
    /// `None` when the project has no repository, or that lacks the commit.
    pub fn of(project_root: &Path, commit: &str) -> Option<Self> {
        let repository = Repository::holding(project_root).ok()??;
        let tip = repository.commit(commit)?;
        let commits = repository.run(&["rev-list", &tip, "--"]).ok()?;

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
            commits: commits.lines().map(str::to_owned).collect(),
            recorded: String::from_utf8_lossy(&recorded)
                .split('\0')
                .map(str::to_owned)
                .collect(),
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
        let wanted: HashSet<&str> = commits.into_iter().collect();
        let mut found = HashMap::new();
        loop {
            // Children come before their parents.
            let mut args = vec!["rev-list", "--topo-order", &self.tip, "--not"];
            args.extend(found.keys());
            args.push("--");
            let rest = self.repository.run(&args).unwrap_or_default();
            let Some(&commit) = rest.lines().find_map(|commit| wanted.get(commit)) else {
                return found;
            };
            let count = ["rev-list", "--count", &self.tip, "--not", commit, "--"];
            let distance = self
                .repository
                .line(&count)
                .and_then(|count| count.parse().ok());
            found.insert(commit, distance.unwrap_or(0));
        }
    }

    /// Whether `commit` is the tip or an ancestor of it.
    pub fn includes(&self, commit: &str) -> bool {
        self.commits.contains(commit)
    }

    /// Whether the tip's files hold the record of this run.
    pub fn holds_record(&self, run_id: &str) -> bool {
        self.recorded.contains(&format!(".history/{run_id}.json"))
    }
}
