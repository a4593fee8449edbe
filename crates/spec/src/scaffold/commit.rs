//! Turns a real fix into an eval: its parent is the workspace, its tests are hidden checks, and the
//! rest is the solution.

use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::{Entry, Tree};

use super::detect::suites;
use super::suite::Suite;
use super::{PLAIN_CONFIG, Scaffold, quoted, quoted_list};
use crate::read::folders::Skip;
use crate::read::git::Commit;
use crate::read::{Depth, Reader};
use crate::{CONFIG_FILE, Runner, WorkingChange};

const TEST_FOLDERS: [&str; 6] = [
    "test",
    "tests",
    "__tests__",
    "__snapshots__",
    "testdata",
    "e2e",
];
const MOST_SLUG_WORDS: usize = 6;
const LONGEST_SLUG_WORD: usize = 29;

/// The eval for `revision` of the repository that holds `folder`, as files below `folder`.
pub fn from_commit(folder: &Path, revision: &str) -> Result<Scaffold> {
    let refuse = |message: String, hint: &str| Error::new(Code::Usage, message).hint(hint);
    let folder = folder
        .canonicalize()
        .with_context(|| format!("cannot read {}", folder.display()))?;
    let commit = Commit::local(&folder, revision).map_err(|error| {
        Error::new(
            Code::NotFound,
            format!("cannot use {}: {error}", folder.display()),
        )
        .hint("`git log` shows the commits")
    })?;
    let parent = Commit::local(&folder, &format!("{}^", commit.id)).map_err(|_| {
        refuse(
            format!("`{revision}` has no parent to start from"),
            "choose a later commit, or fetch more history",
        )
    })?;
    let below = commit.path_of(&folder)?;
    let message = [
        "log",
        "-1",
        "--no-show-signature",
        "--format=%B",
        &commit.id,
        "--",
    ];
    let message = commit.repository.run(&message)?;

    let reader = Reader::new(folder.clone(), None, Depth::Full);
    let [before, after] = [&parent, &commit].map(|at| {
        reader
            .tree_at(at, &below, &reader.place(&folder), &Skip::nothing())
            .unwrap_or_default()
    });
    reader.finish()?;
    let change = WorkingChange::between(&before, &after);
    let found = suites(&after)
        .into_iter()
        .find(|suite| !changed_tests(suite, &change).is_empty());
    let Some(suite) = found else {
        let message =
            format!("`{revision}` adds or changes no test file, so nothing could grade the fix");
        let hint = "choose a fix that came with a test file for pytest, jest, vitest, \
            node --test, cargo or go";
        return Err(refuse(message, hint).into());
    };
    let writes_only_tests = change.files.iter().all(|(path, _)| is_test_material(path));
    if writes_only_tests && change.deleted.iter().all(|path| is_test_material(path)) {
        return Err(refuse(
            format!("`{revision}` changes only tests, so there is nothing to fix"),
            "choose the commit with the fix",
        )
        .into());
    }

    let mut draft = CommitEval {
        slug: slug(&message, &commit.id),
        scaffold: Scaffold::default(),
    };
    let place = if below.is_empty() {
        String::new()
    } else {
        format!(", path = {}", quoted(&below))
    };
    let subject = message.lines().next().unwrap_or_default().trim();
    let eval = [
        format!(
            "name = {}\n\n",
            quoted(&format!("{subject} ({:.7})", commit.id))
        ),
        "# A draft, from the commit's message. \
         Say what is wrong and what the tests will call, but not how to fix it.\n"
            .into(),
        format!("prompt = {}\n\n", quoted(&without_trailers(&message))),
        format!(
            "[environment]\nworkspace = {{ git = \"..\", ref = \"{}\"{place} }}\n{}",
            parent.id,
            suite.environment()
        ),
        draft.solution(&change),
        draft.checks(&change, &suite),
    ];
    let path = format!("evals/{}.eval.toml", draft.slug);
    let mut scaffold = draft.scaffold;
    scaffold.next = vec![
        format!("rewrite the prompt in {path}"),
        format!("run `evalctl verify {path}`"),
    ];
    scaffold.detected = vec![suite.kind.to_owned()];
    scaffold.files.add_file(path, eval.concat());
    scaffold.files.add_file(CONFIG_FILE, PLAIN_CONFIG);
    Ok(scaffold)
}

/// The eval that is being written, with the copies of files that it names.
struct CommitEval {
    slug: String,
    scaffold: Scaffold,
}

impl CommitEval {
    /// Copies the changed tests, or else the other files, and gives the lines of the table that
    /// names them.
    fn copies(&mut self, files: &Tree, are_tests: bool) -> String {
        let folder = if are_tests { "hidden" } else { "solution" };
        let mut lines = String::new();
        for (path, entry) in files.iter() {
            if is_test_material(path) != are_tests || !matches!(entry, Entry::File { .. }) {
                continue;
            }
            // The ending keeps the project's own test runner, compiler and linter from finding the
            // copy.
            let copy = format!("{}/{folder}/{path}.txt", self.slug);
            lines += &format!("{} = {{ from = {} }}\n", quoted(path), quoted(&copy));
            self.scaffold
                .files
                .insert(format!("evals/{copy}"), entry.clone());
        }
        lines
    }

    fn solution(&mut self, change: &WorkingChange) -> String {
        // A solution's `files` can neither delete nor link, so its command does.
        let removals = change
            .deleted
            .iter()
            .filter(|path| change.files.get(path).is_none())
            .map(|path| vec!["rm", "-f", "--", path]);
        let links = change.files.iter().filter_map(|(path, entry)| match entry {
            Entry::Link { target } => Some(vec!["ln", "-sfn", "--", target, path]),
            _ => None,
        });
        let commands: Vec<_> = removals
            .chain(links)
            .filter_map(|words| shlex::try_join(words).ok())
            .collect();
        let run = if commands.is_empty() {
            String::new()
        } else {
            format!("\n[solution]\nrun = {}\n", quoted(&commands.join(" && ")))
        };
        format!(
            "{run}\n[solution.files]\n{}",
            self.copies(&change.files, false)
        )
    }

    fn checks(&mut self, change: &WorkingChange, suite: &Suite) -> String {
        let mut args = suite.args.clone();
        args.extend(suite.selecting(&changed_tests(suite, change)));
        // Through these files, an agent could make the runner report a pass.
        let hooks = match suite.runner {
            Runner::Pytest => "**/conftest.py",
            Runner::Cargo => ".cargo",
            Runner::Go => "go.work",
            _ => "*.config.*",
        };
        // The real fix changed these, so an agent may too.
        let fixed: Vec<_> = change
            .files
            .files()
            .map(|(path, _)| path)
            .filter(|path| !is_test_material(path))
            .collect();
        format!(
            "\n[[checks]]\nname = \"the commit's tests\"\ntests = \"{}\"\nargs = {}\n\n\
             [checks.files]\n{}\n\
             [[checks]]\nname = \"leaves the runner alone\"\nfrozen = [\"{hooks}\"]\nexcept = {}\n",
            suite.runner.name(),
            quoted_list(&args),
            self.copies(&change.files, true),
            quoted_list(&fixed),
        )
    }
}

/// A test, or a file that only tests use.
fn is_test_material(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_in_test_folder = folders
        .split('/')
        .any(|folder| TEST_FOLDERS.contains(&folder));
    let has_test_name = ["conftest.py", "tests.py"].contains(&name)
        || name.starts_with("test_")
        || [".test.", ".spec.", "_test."]
            .iter()
            .any(|mark| name.contains(mark));
    is_in_test_folder || has_test_name
}

fn changed_tests<'a>(suite: &'a Suite, change: &WorkingChange) -> Vec<&'a str> {
    let tests = suite.tests.iter().map(String::as_str);
    tests
        .filter(|path| is_test_material(path) && change.files.get(path).is_some())
        .collect()
}

/// A file name from the first words of the commit's subject, and its short hash.
fn slug(message: &str, commit: &str) -> String {
    let subject = message.lines().next().unwrap_or_default().to_lowercase();
    let mut words: Vec<_> = subject
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| (1..=LONGEST_SLUG_WORD).contains(&word.len()))
        .take(MOST_SLUG_WORDS)
        .collect();
    words.push(&commit[..7]);
    words.join("-")
}

/// The message without lines such as `Signed-off-by:`, which name people and say nothing of the
/// task.
fn without_trailers(message: &str) -> String {
    let is_trailer = |line: &str| {
        line.split_once(": ")
            .is_some_and(|(key, _)| key.to_lowercase().ends_with("-by") || key == "Change-Id")
    };
    message
        .lines()
        .filter(|line| !is_trailer(line))
        .collect::<Vec<_>>()
        .join("\n")
        .trim()
        .to_owned()
}
