//! What flags change in the evals themselves: `--base`, `--against`, and arguments for the test
//! runner.

use std::path::Path;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::git::Mode;
use evalctl_base::tree::{Entry, Tree, sha256};

use super::import::WITH_SKILL;
use super::read::folders::Skip;
use super::read::git::{Commit, LFS_POINTER};
use super::read::paths::{file_name, with_folders};
use super::read::{Depth, Reader};
use super::{
    CheckKind, Environment, Eval, EvalFormat, GitOrigin, Loaded, Skill, Turn, WorkingChange,
};

fn usage(message: String, hint: &str) -> anyhow::Error {
    Error::new(Code::Usage, message).hint(hint).into()
}

/// A commit of the repository that holds `folder`, and the folder's path in it.
fn commit_of(folder: &Path, reference: &str, flag: &str) -> Result<(Commit, String)> {
    let commit = Commit::local(folder, reference).map_err(|error| {
        let message = format!(
            "{flag} {reference} does not work for {}: {error}",
            folder.display()
        );
        Error::new(Code::NotFound, message)
            .hint("name a commit, tag or branch; a shallow clone may need `git fetch` first")
    })?;
    let below = commit.path_of(folder)?;
    Ok((commit, below))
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

    /// Gives each control the version at `reference` of the skills that its variants add.
    pub fn compare_skills_with(&mut self, reference: &str) -> Result<()> {
        let reader = Reader::new(self.project.root.clone(), None, Depth::Full);
        for eval in &mut self.evals {
            give_older_skills(&reader, eval, reference)?;
        }
        // The older version cannot be mended, so its warnings are dropped.
        reader.finish()?;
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

fn has_skill(environment: &Environment, name: &str) -> bool {
    environment.skills.iter().any(|skill| skill.name == name)
}

fn give_older_skills(reader: &Reader, eval: &mut Eval, reference: &str) -> Result<()> {
    let tests_activation = eval.format == EvalFormat::TriggerSet
        || eval.format == EvalFormat::PluginEval && eval.variants.is_empty();
    if tests_activation {
        // Such an eval has the skill in its control, so today's version first becomes a variant.
        eval.variants = vec![Environment {
            name: WITH_SKILL.into(),
            ..eval.control.clone()
        }];
        eval.control.skills.clear();
    }
    let mut added = indexmap::IndexMap::new();
    for skill in eval.variants.iter().flat_map(|variant| &variant.skills) {
        if let Some(folder) = &skill.source_dir
            && !has_skill(&eval.control, &skill.name)
        {
            added.insert(folder.clone(), skill.clone());
        }
    }
    if added.is_empty() {
        let message = format!(
            "--against needs a variant with a skill from a folder, and `{}` has none",
            eval.name
        );
        return Err(usage(
            message,
            "choose other evals by path, --filter or --tag",
        ));
    }
    let mut differs = false;
    for (folder, current) in added {
        let (commit, below) = commit_of(&folder, reference, "--against")?;
        let label = format!("{reference}:{below}");
        let tree = reader.checkout_at(&commit, &below, &current.at, &Skip::nothing());
        let Some(mut older) = tree.and_then(|tree| reader.skill(tree, file_name(&folder), &label))
        else {
            // The reader has the problem, and the caller reports it.
            return Ok(());
        };
        // What is on disk and yet not in the current version was left out for a reason, such as
        // holding answers.
        older
            .files
            .retain(|path, _| current.files.get(path).is_some() || !folder.join(path).is_file());
        differs |= older.files != current.files;
        let origin = GitOrigin {
            url: ".".into(),
            reference: reference.into(),
            commit: commit.id.clone(),
            path: Some(below),
        };
        let older = Skill {
            name: current.name,
            origin: Some(origin),
            ..older
        };
        for environment in std::iter::once(&mut eval.control).chain(&mut eval.variants) {
            if !has_skill(environment, &older.name) {
                environment.skills.push(older.clone());
            }
        }
    }
    if !differs {
        let message = format!(
            "the skill of `{}` is the same at {reference}, so there is nothing to compare",
            eval.name
        );
        return Err(usage(
            message,
            "name an earlier commit, or change the skill first",
        ));
    }
    Ok(())
}
