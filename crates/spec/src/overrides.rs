//! What flags change in the evals themselves: `--base`, and arguments for the test
//! runner.

use std::path::Path;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::git::{Mode, Repository};
use evalctl_base::tree::{Entry, Tree, sha256};

use super::read::folders::Skip;
use super::read::git::{Commit, LFS_POINTER};
use super::read::paths::with_folders;
use super::read::{Depth, Reader};
use super::{CheckKind, Environment, EvalFormat, GitOrigin, Loaded, Turn, WorkingChange};

fn usage(message: String, hint: &str) -> anyhow::Error {
    Error::new(Code::Usage, message).hint(hint).into()
}

/// A commit of the repository that holds `folder`, and the folder's path in it.
pub(crate) fn commit_of(folder: &Path, reference: &str, flag: &str) -> Result<(Commit, String)> {
    let commit = Commit::local(folder, reference).map_err(|error| {
        let message = format!(
            "{flag} {reference} does not work for {}: {error}",
            folder.display()
        );
        Error::new(Code::NotFound, message).hint(how_to_get(folder, reference))
    })?;
    let below = commit.path_of(folder)?;
    Ok((commit, below))
}

fn how_to_get(folder: &Path, reference: &str) -> String {
    let repository = Repository::open(folder).ok();
    let answer = repository.and_then(|it| it.line(&["rev-parse", "--is-shallow-repository"]));
    if answer.as_deref() != Some("true") {
        return "name a commit, tag or branch; another clone's branch is `origin/NAME`".into();
    }
    let branch = reference.trim_start_matches("origin/");
    format!(
        "this clone is shallow: run `git fetch --depth=1 origin {branch}:refs/remotes/origin/{branch}` \
         and name `origin/{branch}`, or give actions/checkout `fetch-depth: 0`"
    )
}

impl Loaded {
    /// Adds `args` to every `tests` check.
    pub fn pass_to_runners(&mut self, args: &[String]) -> Result<()> {
        let turns = self
            .evals
            .iter_mut()
            .flat_map(|eval| &mut eval.cases)
            .flat_map(|case| &mut case.turns);
        let mut reached = args.is_empty();
        for check in turns.flat_map(|turn| &mut turn.checks) {
            if let CheckKind::Tests(tests) = &mut check.kind {
                tests.args.extend_from_slice(args);
                reached = true;
            }
        }
        let hint = "they go to the runner of each `tests` check";
        if !reached {
            let message = "the words after `--` would have no effect";
            return Err(usage(message.into(), hint));
        }
        Ok(())
    }

    /// Another tool's task cannot say where a secret may go. Consent that names a host, as in
    /// `KEY=api.example.com`, says it, and so keeps the real value out of every container.
    pub fn broker_imported_secrets(&mut self, consent: &[String]) {
        let mut pairs: Vec<_> = consent.iter().filter_map(|it| it.split_once('=')).collect();
        pairs.retain(|(_, place)| *place != "sandbox");
        for eval in self
            .evals
            .iter_mut()
            .filter(|eval| eval.format == EvalFormat::Harbor)
        {
            let environments = std::iter::once(&mut eval.control).chain(&mut eval.variants);
            let secrets = environments.flat_map(|environment| &mut environment.secrets);
            for secret in secrets.filter(|secret| secret.hosts.is_empty()) {
                let own = pairs
                    .iter()
                    .filter(|(variable, _)| *variable == secret.from_env);
                secret.hosts = own.map(|(_, host)| (*host).to_owned()).collect();
            }
        }
    }

    /// Makes each eval a plain test run that starts from `reference`, with the working tree's
    /// difference as its change.
    pub fn test_change_since(&mut self, reference: &str) -> Result<()> {
        let reader = Reader::new(self.project.root.clone(), None, Depth::Full);
        for eval in &mut self.evals {
            let folder = eval.control.workspace_dir.clone().ok_or_else(|| {
                let message = format!(
                    "--base needs a workspace that is a folder of this repository, \
                     and `{}` has none",
                    eval.name
                );
                usage(message, "choose other evals by path, --filter or --tag")
            })?;
            let (commit, below) = commit_of(&folder, reference, "--base")?;
            let before = workspace_at(&reader, &commit, &folder, &below, &eval.control)?;
            let change = WorkingChange::between(&before, &eval.control.workspace);
            let origin = GitOrigin {
                url: ".".into(),
                reference: reference.into(),
                commit: commit.id.clone(),
                path: if below.is_empty() { None } else { Some(below) },
            };
            if !eval.control.setup.is_empty() {
                eval.control.changed_workspace = eval.control.workspace.clone();
            }
            eval.control.workspace = before;
            eval.control.workspace_origin = Some(origin);
            // No agent runs, so there is nothing to compare.
            eval.variants.clear();
            eval.variant_settings.clear();
            eval.questions.clear();
            eval.gate = eval.gate.without_comparisons();
            for case in &mut eval.cases {
                // The working tree is the state after the last turn, so only that turn's checks
                // speak of it.
                let last = case.turns.pop().unwrap_or_default();
                case.turns = vec![Turn {
                    checks: last.checks,
                    change: Some(change.clone()),
                    at: last.at,
                    ..Turn::default()
                }];
            }
        }
        self.warnings.extend(reader.finish()?);
        Ok(())
    }
}

/// The workspace as it was in a commit. Files are compared here and not by git, so that no index
/// flag or ignore rule can hide an edit.
fn workspace_at(
    reader: &Reader,
    commit: &Commit,
    folder: &Path,
    below: &str,
    control: &Environment,
) -> Result<Tree> {
    let repository = &commit.repository;
    let mut before = Tree::new();
    let mut submodules = Vec::new();
    if below.is_empty() || repository.entry(&commit.id, below)?.is_some() {
        submodules = repository.entries_below(&commit.id, below)?;
        submodules.retain(|entry| entry.mode == Mode::Submodule);
        before = reader
            .tree_at(commit, below, &control.at, &Skip::nothing())
            .unwrap_or_default();
    }
    let is_on_disk = |path: &str| {
        folder
            .join(path)
            .symlink_metadata()
            .is_ok_and(|found| !found.is_dir())
    };
    // A file that is on disk and not in the workspace was left out on purpose, and not deleted.
    before.retain(|path, _| control.workspace.get(path).is_some() || !is_on_disk(path));

    let is_submodule = |path: &str| submodules.iter().any(|entry| entry.path == path);
    for (path, entry) in control.workspace.iter() {
        let is_unchanged = match (before.get(path), entry) {
            (Some(committed), _) => is_checkout_of(entry, committed),
            (None, Entry::Folder) => true,
            // A commit holds none of a submodule's files, so they would all look new.
            (None, _) => with_folders(path).any(is_submodule),
        };
        if is_unchanged {
            before.insert(path, entry.clone());
        }
    }
    Ok(before)
}

/// Whether a file differs from the committed one only as a checkout makes it differ: by line ends,
/// or by Git LFS.
fn is_checkout_of(working: &Entry, committed: &Entry) -> bool {
    let Entry::File {
        content: working,
        executable,
    } = working
    else {
        return false;
    };
    let Entry::File {
        content: committed,
        executable: was_executable,
    } = committed
    else {
        return false;
    };
    if executable != was_executable {
        return false;
    }
    if working == committed {
        return true;
    }
    let Ok(committed_text) = std::str::from_utf8(committed) else {
        return false;
    };
    if committed.starts_with(LFS_POINTER) {
        return committed_text.contains(&sha256(working));
    }
    std::str::from_utf8(working).is_ok_and(|text| text.replace("\r\n", "\n") == committed_text)
}
