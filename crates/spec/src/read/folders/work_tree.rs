//! A working tree as git sees it, so that a folder's files and their hash are the same in every
//! clone, on any system.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::git::{Mode, Repository};
use evalctl_base::tree::{Entry, Tree};

use super::{MAX_TREE_BYTES, Skip};
use crate::read::git::{as_entry, is_never_updated};
use crate::read::paths::{children, relative};

/// What git knows of all that is below one folder. Paths are absolute.
pub struct WorkTree {
    repository: Repository,
    top: PathBuf,
    pub scope: PathBuf,
    /// An ignored folder stands for all that it holds.
    ignored: HashSet<PathBuf>,
    tracked: BTreeMap<PathBuf, Tracked>,
    /// The execute bits on disk mean something.
    has_modes: bool,
    /// The files whose CRLF line ends git would commit as LF. Finding them reads every file, so it
    /// waits until one has such line ends.
    converted: OnceCell<HashSet<PathBuf>>,
}

struct Tracked {
    mode: Mode,
    id: String,
    /// A sparse checkout need not have it on disk.
    is_sparse: bool,
}

impl WorkTree {
    /// `None` outside a repository.
    pub fn read(scope: &Path) -> Result<Option<Self>> {
        let Some(repository) = Repository::holding(scope)? else {
            return Ok(None);
        };
        let mut work_tree = Self {
            top: repository.top().unwrap_or(scope).to_owned(),
            scope: scope.to_owned(),
            has_modes: cfg!(unix)
                && repository.setting("core.fileMode").as_deref() != Some("false"),
            repository,
            ignored: HashSet::new(),
            tracked: BTreeMap::new(),
            converted: OnceCell::new(),
        };
        let status = "status --porcelain --no-renames --ignored=matching --untracked-files=all --ignore-submodules=all";
        for record in work_tree.list(status)?.split('\0') {
            if let Some(path) = record.strip_prefix("!! ") {
                work_tree.ignored.insert(work_tree.top.join(path));
            }
        }
        for record in work_tree.list("ls-files --stage -t")?.split('\0') {
            if let Some((facts, path)) = record.split_once('\t')
                && let [tag, mode, id, _stage] = facts.split(' ').collect::<Vec<_>>()[..]
            {
                let tracked = Tracked {
                    mode: Mode::parse(mode),
                    id: id.to_owned(),
                    is_sparse: tag == "S",
                };
                work_tree.tracked.insert(work_tree.top.join(path), tracked);
            }
        }
        Ok(Some(work_tree))
    }

    /// What a command prints of the scope, with a NUL after each record.
    fn list(&self, command: &str) -> Result<String> {
        let scope = format!("./{}", relative(&self.scope, &self.top).unwrap_or_default());
        let args: Vec<_> = command.split(' ').chain(["-z", "--", &scope]).collect();
        self.repository
            .run(&args)
            .context("git cannot list the files")
    }

    pub fn ignores(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.ignored.contains(path))
    }

    /// Turns a file that was read from `path` into what git would commit.
    pub fn as_committed(&self, path: &Path, entry: &mut Entry) {
        let Entry::File {
            content,
            executable,
        } = entry
        else {
            return;
        };
        match self.tracked.get(path).map(|tracked| tracked.mode) {
            // Where links cannot be made, git writes a file that holds the target.
            Some(Mode::Link)
                if self.repository.setting("core.symlinks").as_deref() == Some("false") =>
            {
                *entry = as_entry(Mode::Link, content.clone());
                return;
            }
            Some(mode) if !self.has_modes => *executable = mode == Mode::Executable,
            _ => {}
        }
        let has_crlf = memchr::memmem::find(content, b"\r\n").is_some();
        if has_crlf && !content.contains(&0) && self.converted().contains(path) {
            let before_lf = |at: usize| content.get(at + 1) == Some(&b'\n');
            let kept = content
                .iter()
                .enumerate()
                .filter(|(at, byte)| **byte != b'\r' || !before_lf(*at));
            *content = kept.map(|(_, byte)| *byte).collect();
        }
    }

    fn converted(&self) -> &HashSet<PathBuf> {
        self.converted.get_or_init(|| {
            let setting = self.repository.setting("core.autocrlf");
            let is_automatic = setting.is_some_and(|setting| setting != "false");
            let listed = self.list("ls-files --eol --cached --others --exclude-standard");
            let listed = listed.unwrap_or_default();
            let records = listed
                .split('\0')
                .filter_map(|record| record.split_once('\t'));
            records
                .filter(|(facts, _)| is_converted(facts, is_automatic))
                .map(|(_, path)| self.top.join(path))
                .collect()
        })
    }

    fn tracked_below<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (String, &'a Tracked)> {
        let from_here = self.tracked.range(folder.to_owned()..);
        from_here.map_while(move |(path, tracked)| Some((relative(path, folder)?, tracked)))
    }

    /// Adds to `tree`, read from `folder`, the files that a sparse checkout left off the disk.
    pub fn add_sparse_files(&self, folder: &Path, skip: &Skip, tree: &mut Tree) -> Result<()> {
        let is_absent = |(path, tracked): &(String, &Tracked)| {
            tracked.is_sparse
                && tracked.mode != Mode::Submodule
                && tree.get(path).is_none()
                && !skip.leaves_out(path)
        };
        let absent: Vec<_> = self.tracked_below(folder).filter(is_absent).collect();
        let ids: Vec<_> = absent
            .iter()
            .map(|(_, tracked)| tracked.id.as_str())
            .collect();
        let contents = self.repository.blobs(&ids, MAX_TREE_BYTES);
        let contents = contents.context("cannot get the files that this sparse checkout lacks")?;
        let contents =
            contents.context("the files that this sparse checkout lacks are too large")?;
        for ((path, tracked), content) in absent.into_iter().zip(contents) {
            tree.insert(path, as_entry(tracked.mode, content.into()));
        }
        Ok(())
    }

    /// Whether a sparse checkout has left `path`, or something below it, off the disk.
    pub fn is_sparse_at(&self, path: &Path) -> bool {
        self.tracked_below(path)
            .any(|(_, tracked)| tracked.is_sparse)
    }

    /// The submodules below `folder` that have yet to be fetched, with paths from it.
    pub fn empty_submodules(&self, folder: &Path) -> Vec<String> {
        let mut empty = Vec::new();
        for (path, tracked) in self.tracked_below(folder) {
            let place = folder.join(&path);
            if tracked.mode == Mode::Submodule
                && children(&place).is_empty()
                && !is_never_updated(
                    &self.repository,
                    &relative(&place, &self.top).unwrap_or_default(),
                )
            {
                empty.push(path);
            }
        }
        empty
    }
}

/// `facts` are the line ends in the index and on disk, and the attributes, as in
/// `i/lf w/crlf attr/text=auto`.
fn is_converted(facts: &str, is_automatic: bool) -> bool {
    let has = |word: &str| facts.split([' ', '\t']).any(|fact| fact == word);
    // A file with `eol=crlf` has those line ends in every clone, and may need them.
    if has("attr/-text") || has("eol=crlf") {
        return false;
    }
    if has("attr/text") {
        return true;
    }
    if has("i/crlf") || has("i/mixed") || has("w/-text") {
        return false;
    }
    // The git that made the checkout may have had other settings, as with Windows and WSL.
    is_automatic || has("attr/text=auto") || (has("i/lf") && has("w/crlf"))
}
