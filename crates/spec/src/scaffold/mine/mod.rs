//! Reads a commit as a task: its parent is the workspace, its tests are hidden checks, and the rest
//! is the solution. Whether it really is one, only running the tests can show.

mod fairness;
mod package;
mod prompt;
mod recipe;
mod render;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::git::Repository;
use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
pub use fairness::Fairness;
use package::{Package, is_code, is_test_material};
pub use recipe::{OWN_ENVIRONMENT, Recipe};
pub use render::Proof;

use crate::read::folders::Skip;
use crate::read::git::Commit;
use crate::read::{Depth, Reader};
use crate::{WorkingChange, split_rust_tests};

/// A larger change is no task that one prompt can state.
const MOST_FILES: usize = 50;
const MOST_MERGED_COMMITS: usize = 20;

/// Why a commit is no task.
pub type Rejection = String;

/// The repository around a project.
pub struct History {
    repository: Repository,
    /// The project's folder.
    root: PathBuf,
    /// The same from the top of the repository. Commits that change nothing in it are passed over.
    below: String,
}

/// A commit that may be a task.
pub struct Candidate {
    pub commit: String,
    pub subject: String,
    pub fairness: Fairness,
    parent: String,
    date: String,
    message: String,
    package: Package,
    /// The last commit, up to the parent, that changed what must be installed.
    setup_ref: String,
    before: Tree,
    after: Tree,
    /// All that it changes but tests.
    fix: WorkingChange,
}

impl History {
    pub fn open(root: &Path) -> Result<Self> {
        let root = root
            .canonicalize()
            .with_context(|| format!("cannot read {}", root.display()))?;
        let head = Commit::local(&root, "HEAD").map_err(|error| {
            Error::new(
                Code::NotFound,
                format!("cannot use {}: {error}", root.display()),
            )
            .hint("tasks are mined in a git repository that has commits")
        })?;
        Ok(Self {
            below: head.path_of(&root)?,
            repository: head.repository,
            root,
        })
    }

    /// At most `count`, newest first. `range` is a revision or a range, as `git log` takes it.
    pub fn commits(&self, range: &str, count: usize) -> Result<Vec<String>> {
        let count = format!("--max-count={count}");
        let mut words = vec![
            "rev-list",
            "--topo-order",
            &count,
            "--end-of-options",
            range,
            "--",
        ];
        words.extend((!self.below.is_empty()).then_some(self.below.as_str()));
        let listed = self.repository.run(&words).map_err(|_| {
            Error::new(
                Code::NotFound,
                format!("git knows no commit or range `{range}`"),
            )
            .hint("write one such as main or v1.0..HEAD; `git log` shows the commits")
        })?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    pub fn examine(&self, commit: &str) -> Result<Result<Candidate, Rejection>> {
        let facts = self.show(commit, "%P%n%cI%n%B")?;
        let mut facts = facts.splitn(3, '\n').map(str::to_owned);
        let [parents, date, mut message] = [(); 3].map(|()| facts.next().unwrap_or_default());
        let Some(parent) = parents.split_whitespace().next() else {
            return Ok(Err("it has no parent in this clone".into()));
        };
        let paths = self.changed(parent, commit)?;
        if let Some(why) = unfit(&paths) {
            return Ok(Err(why.into()));
        }
        if parents.contains(' ') {
            match self.message_of_merge(parent, commit)? {
                Ok(merged) => message = merged,
                Err(why) => return Ok(Err(why)),
            }
        }

        let reader = Reader::new(self.root.clone(), None, Depth::Full);
        let [before, after] = [parent, commit].map(|id| {
            let commit = Commit::local(&self.root, id).ok()?;
            reader.tree_at(&commit, "", &reader.place(&self.root), &Skip::nothing())
        });
        let (Some(before), Some(after)) = (before, after) else {
            return Ok(Err("its files cannot be read, or are too large".into()));
        };
        let [old, new] = [&before, &after].map(|tree| Sides::of(tree, &paths));
        if old.tests == new.tests {
            return Ok(Err(NO_TESTS.into()));
        }
        if old.code == new.code {
            return Ok(Err(NO_CODE.into()));
        }
        let tested = new
            .tests
            .iter()
            .filter(|(path, it)| old.tests.get(path) != Some(it));
        let Some(package) = tested
            .filter_map(|(path, _)| Package::of(&after, path))
            .next()
        else {
            return Ok(Err(
                "it adds no test for pytest, jest, vitest, mocha, node --test, cargo or go".into(),
            ));
        };
        let fairness = match Fairness::of(&before, &old, &new) {
            Ok(fairness) => fairness,
            Err(why) => return Ok(Err(why)),
        };
        let mut fix = WorkingChange::between(&before, &after);
        fix.files.retain(|path, _| !is_test_material(path));
        fix.deleted
            .retain(|path| !is_test_material(path) && after.get(path).is_none());
        Ok(Ok(Candidate {
            commit: commit.to_owned(),
            subject: message.lines().next().unwrap_or_default().trim().to_owned(),
            setup_ref: self.last_change(parent, &package.declarations(&before))?,
            parent: parent.to_owned(),
            fairness,
            date,
            message,
            package,
            before,
            after,
            fix,
        }))
    }

    fn show(&self, commit: &str, format: &str) -> Result<String> {
        let format = format!("--format={format}");
        self.repository
            .run(&["log", "-1", "--no-show-signature", &format, commit, "--"])
    }

    fn changed(&self, parent: &str, commit: &str) -> Result<Vec<String>> {
        let words = [
            "diff-tree",
            "-r",
            "--name-only",
            "--no-renames",
            "-z",
            parent,
            commit,
        ];
        let listed = self.repository.run(&words)?;
        Ok(listed.split_terminator('\0').map(str::to_owned).collect())
    }

    /// A merge is a task of its own only where its tests and its fix came in separate commits.
    fn message_of_merge(&self, parent: &str, commit: &str) -> Result<Result<String, Rejection>> {
        let range = format!("{parent}..{commit}");
        let merged = self
            .repository
            .run(&["rev-list", "--no-merges", "--reverse", &range])?;
        if merged.lines().count() > MOST_MERGED_COMMITS {
            return Ok(Err("it merges too many commits to be one task".into()));
        }
        let mut message = String::new();
        for own in merged.lines() {
            let paths = self.changed(&format!("{own}^"), own).unwrap_or_default();
            if unfit(&paths).is_none() {
                return Ok(Err("it is a merge, whose own commits are tried".into()));
            }
            message += &self.show(own, "%B")?;
        }
        Ok(Ok(message))
    }

    fn last_change(&self, up_to: &str, paths: &[String]) -> Result<String> {
        let mut words = vec!["--literal-pathspecs", "rev-list", "-1", up_to, "--"];
        words.extend(paths.iter().map(String::as_str));
        let found = self.repository.run(&words)?;
        Ok(found.lines().next().unwrap_or(up_to).to_owned())
    }
}

const NO_TESTS: &str = "it changes no test";
const NO_CODE: &str = "it changes no code but tests";

/// What the paths alone say against a commit. Any Rust file may hold tests.
fn unfit(paths: &[String]) -> Option<&'static str> {
    if !paths
        .iter()
        .any(|path| is_test_material(path) || path.ends_with(".rs"))
    {
        Some(NO_TESTS)
    } else if !paths
        .iter()
        .any(|path| is_code(path) && !is_test_material(path))
    {
        Some(NO_CODE)
    } else if paths.len() > MOST_FILES {
        Some("it changes too many files to be one task")
    } else {
        None
    }
}

/// One version of the files that a commit changes, with the tests taken apart from the code.
#[derive(Default)]
struct Sides {
    code: Tree,
    tests: Tree,
    /// Its lists of changes for users, which say in their words what was wrong.
    changelogs: Tree,
}

impl Sides {
    fn of(tree: &Tree, paths: &[String]) -> Self {
        let mut sides = Self::default();
        for (path, content) in paths
            .iter()
            .filter_map(|path| Some((path, tree.file(path)?)))
        {
            let name = path.to_lowercase();
            if is_test_material(path) {
                sides.tests.add_file(path, content.clone());
            } else if path.ends_with(".rs") {
                let (code, tests) = split_rust_tests(&decode(content));
                sides.code.add_file(path, code);
                if !tests.is_empty() {
                    sides.tests.add_file(path, tests);
                }
            } else if is_code(path) {
                sides.code.add_file(path, content.clone());
            } else if ["change", "history", "news"]
                .iter()
                .any(|it| name.contains(it))
            {
                sides.changelogs.add_file(path, content.clone());
            }
        }
        sides
    }
}
