//! Turns nodes into validated types. Reading never stops at a problem: it notes it, and goes on
//! with what is left.

mod case_file;
pub mod cases;
pub mod check;
pub mod dockerfile;
pub mod environment;
pub mod eval;
mod fields;
pub mod files;
pub mod folders;
pub mod front_matter;
pub mod git;
mod harness;
mod item;
pub mod matcher;
pub mod mcp;
pub mod mocks;
mod mounts;
pub mod outside;
pub mod paths;
pub mod plugin;
pub mod project;
mod prompts;
mod remote;
pub mod services;
mod shell;
mod shipped;
mod simulated_user;
pub mod skill;
mod test_runner;
mod turns;
pub mod variant;
pub mod vars;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use evalctl_base::text::{self, NotUnicode};
use evalctl_base::tree::Tree;
use evalctl_base::trust::{Ask, Trust};
pub use fields::Fields;
use indexmap::IndexMap;
pub use item::Item;
pub use vars::Vars;

use super::problem::{Location, Problem, Problems, Source};
use super::syntax::{self, Node, Syntax};
use super::{LeftOut, Measure};

/// How much of what the files name is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Full,
    /// Git sources that are not in the cache are skipped, with a warning. The evals are not fit to
    /// run.
    Offline,
    /// No workspace, build context or git source is read. The evals are not fit to run.
    Outline,
}

/// What makes two problems the same one.
#[derive(PartialEq, Eq, Hash)]
struct ProblemIdentity {
    file: Option<String>,
    offset: usize,
    message: String,
}

/// The state of one load: the project, the problems so far, and what has been read already.
#[derive(Default)]
pub struct Reader {
    /// The project's root, with no link in it.
    pub root: PathBuf,
    pub config: Option<PathBuf>,
    pub depth: Cell<Depth>,
    /// `[environments]` of `evalctl.toml`. Each is read when an eval names it.
    pub named: IndexMap<String, Node>,
    /// `[variants]` of `evalctl.toml`.
    pub shared_variants: Option<Node>,
    /// `measure` of `evalctl.toml`.
    pub shared_measure: Option<Measure>,
    /// Host paths that give away the answers of the file that is being read, and that no agent may
    /// find.
    pub hidden: RefCell<HashSet<PathBuf>>,
    /// The answers of the other eval files.
    neighbours: folders::Neighbours,
    /// Folders and git checkouts already read, so that evals which share one share its memory.
    trees: RefCell<HashMap<String, Tree>>,
    /// By repository and ref. `None` is one that could not be had.
    commits: RefCell<HashMap<(String, String), Option<git::Commit>>>,
    /// What git knows of each folder that it was asked about. `None` is one outside a repository.
    work_trees: RefCell<HashMap<PathBuf, Option<Rc<folders::WorkTree>>>>,
    /// The paths that were left out of folders because git ignores them.
    pub ignored: RefCell<BTreeSet<String>>,
    pub trust: Trust,
    /// The folders that may be read with no question: the project, and those that the user named.
    pub own_folders: Vec<PathBuf>,
    /// The files and folders that were read for the evals at hand.
    pub inputs: RefCell<BTreeSet<PathBuf>>,
    /// The paths that were read from elsewhere.
    outside: RefCell<BTreeSet<PathBuf>>,
    /// All else that the files ask for beyond the sandbox, as far as reading them shows.
    asks: RefCell<BTreeSet<Ask>>,
    /// What was asked for and will not run.
    pub left_out: RefCell<Vec<LeftOut>>,
    problems: RefCell<Vec<Problem>>,
    /// Set during [`Self::apart`], whose errors go here.
    errors_apart: RefCell<Option<Vec<Problem>>>,
    failed: Cell<bool>,
    reported: RefCell<HashSet<ProblemIdentity>>,
}

impl Reader {
    pub fn new(root: PathBuf, config: Option<PathBuf>, depth: Depth) -> Self {
        Self {
            own_folders: vec![root.clone()],
            root,
            config,
            depth: Cell::new(depth),
            ..Self::default()
        }
    }

    /// Keeps a problem once, although shared keys are read again for each eval and case.
    pub fn report(&self, problem: Problem) {
        if problem.is_error()
            && let Some(errors) = &mut *self.errors_apart.borrow_mut()
        {
            self.failed.set(true);
            return errors.push(problem);
        }
        let identity = ProblemIdentity {
            file: problem.at.file().map(str::to_owned),
            offset: problem.at.offset(),
            message: problem.message.clone(),
        };
        if self.reported.borrow_mut().insert(identity) {
            if problem.is_error() {
                self.failed.set(true);
            }
            self.problems.borrow_mut().push(problem);
        }
    }

    /// Keeps a problem only where it is first found.
    pub fn report_once(&self, problem: Problem) {
        let identity = ProblemIdentity {
            file: None,
            offset: 0,
            message: problem.message.clone(),
        };
        if self.reported.borrow_mut().insert(identity) {
            self.report(problem);
        }
    }

    /// Reads something whose errors need not fail the load, and gives them with it.
    pub fn apart<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<Problem>) {
        let failed = self.failed.replace(false);
        let outer = self.errors_apart.replace(Some(Vec::new()));
        let value = read();
        self.failed.set(failed);
        let errors = self.errors_apart.replace(outer).unwrap_or_default();
        (value, errors)
    }

    /// Notes that the file or folder at `path` will not run, where that is all that is known of it.
    pub fn leave_out(&self, path: &Path, problem: Problem) {
        let path = self.project_path(path);
        let left_out = LeftOut::new(path.clone(), path, 1, vec![problem]);
        self.left_out.borrow_mut().push(left_out);
    }

    pub fn has_errors(&self) -> bool {
        self.failed.get()
    }

    /// The warnings, or if there was an error, all problems, by file and line.
    pub fn finish(self) -> anyhow::Result<Vec<Problem>> {
        let failed = self.has_errors();
        let mut problems = self.problems.into_inner();
        problems.sort_by(|a, b| (a.at.file(), a.at.offset()).cmp(&(b.at.file(), b.at.offset())));
        if failed {
            Err(Problems(problems).into_error().into())
        } else {
            Ok(problems)
        }
    }

    pub fn item<'a>(&'a self, node: &'a Node, key: &'a str) -> Item<'a> {
        Item {
            node,
            key,
            reader: self,
            vars: None,
        }
    }

    /// How messages name a host path: from the current folder or the project's root, where it is
    /// below one.
    pub fn display(&self, path: &Path) -> String {
        let current = std::env::current_dir()
            .and_then(|dir| dir.canonicalize())
            .unwrap_or_else(|_| self.root.clone());
        let short = path
            .strip_prefix(current)
            .or_else(|_| path.strip_prefix(&self.root))
            .unwrap_or(path);
        if short.as_os_str().is_empty() {
            ".".into()
        } else {
            short.display().to_string()
        }
    }

    /// How records name a host path: from the project's root, or by its last part alone.
    pub fn project_path(&self, path: &Path) -> String {
        match paths::relative(path, &self.root) {
            Some(path) if path.is_empty() => ".".into(),
            Some(path) => path,
            None => paths::file_name(path).to_owned(),
        }
    }

    /// A whole file or folder as a place for problems.
    pub fn place(&self, path: &Path) -> Location {
        let folder = if path.is_dir() {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        Location::of_path(self.display(path), folder)
    }

    pub fn source(&self, path: &Path) -> Option<Arc<Source>> {
        self.note_read(path);
        match syntax::read_bounded(path) {
            Ok(bytes) => self.source_of(self.display(path), path.parent().unwrap_or(path), &bytes),
            Err(cause) => {
                self.report(
                    self.place(path)
                        .problem(format!("cannot read the file: {cause}")),
                );
                None
            }
        }
    }

    /// A file that is not prose, so that a Markdown fence around it is no part of it.
    pub fn data_source(&self, path: &Path) -> Option<Arc<Source>> {
        let source = self.source(path)?;
        let Some(text) = syntax::unfenced(&source.text) else {
            return Some(source);
        };
        Some(Source::new(source.name.clone(), &source.dir, text))
    }

    /// The text of a file that the user wrote. Bytes that are not Unicode are reported, and never
    /// guessed at.
    pub fn source_of(&self, name: String, dir: &Path, bytes: &[u8]) -> Option<Arc<Source>> {
        let fault = match text::decode_strictly(bytes) {
            Ok(text) => return Some(Source::new(name, dir, syntax::with_unix_line_ends(&text))),
            Err(fault) => fault,
        };
        let garbled = text::decode(bytes);
        // Each Windows line end before the fault loses a byte.
        let start = fault.offset - garbled[..fault.offset].matches("\r\n").count();
        let source = Source::new(name, dir, syntax::with_unix_line_ends(&garbled));
        self.report(
            Location::new(&source, start..start + 1)
                .problem(fault.to_string())
                .hint(NotUnicode::HINT),
        );
        None
    }

    pub fn parse(&self, source: &Arc<Source>, syntax: Syntax) -> Option<Node> {
        self.collecting(|problems| syntax.parse(source, 0..source.text.len(), problems))
    }

    pub fn parse_file(&self, path: &Path, syntax: Syntax) -> Option<Node> {
        self.parse(&self.data_source(path)?, syntax)
    }

    /// Runs a parser, and keeps its problems.
    pub fn collecting<T>(&self, parse: impl FnOnce(&mut Vec<Problem>) -> T) -> T {
        let mut problems = Vec::new();
        let parsed = parse(&mut problems);
        for problem in problems {
            self.report(problem);
        }
        parsed
    }

    fn cached_tree(&self, key: String, read: impl FnOnce() -> Option<Tree>) -> Option<Tree> {
        if let Some(tree) = self.trees.borrow().get(&key) {
            return Some(tree.clone());
        }
        let tree = read()?;
        self.trees.borrow_mut().insert(key, tree.clone());
        Some(tree)
    }
}

/// The first line of `text`, cut to about `most` characters.
///
/// Checks and rules are named with this, and their names are hashed, so where it cuts must never
/// change.
pub fn abridged(text: &str, most: usize) -> String {
    let text = text.trim();
    let line: String = text
        .chars()
        .take_while(|c| *c != '\n')
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    match line.char_indices().nth(most) {
        Some((cut, _)) => format!("{}…", line[..cut].trim_end()),
        None if text.contains('\n') => format!("{line}…"),
        None => line,
    }
}

/// `name`, or else the first of `name #2`, `name #3` and so on that is not taken.
pub fn untaken(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.to_owned();
    let mut number = 1;
    while is_taken(&candidate) {
        number += 1;
        candidate = format!("{name} #{number}");
    }
    candidate
}
