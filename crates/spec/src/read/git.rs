//! Trees from git commits, on this host or from a remote.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use evalctl_base::tree::{Entry, Tree};
use git2::{Oid, Repository};

use super::folders::{MAX_TREE_BYTES, MAX_TREE_FILES};
use super::remote::Remote;
use super::{Depth, Fields, Item, Reader};
use super::{folders, paths};
use crate::{GitOrigin, Location};

/// This bounds how deep the walk recurses.
const LONGEST_PATH: usize = 4096;

/// How the text starts that stands in a commit for a file in Git LFS.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.";

/// A commit, and the repository on this host that has it.
#[derive(Clone)]
pub struct Commit {
    pub(super) repository: PathBuf,
    pub(super) id: Oid,
}

impl Commit {
    /// What `reference` names in the repository that holds `folder`.
    pub fn local(folder: &Path, reference: &str) -> Result<Self> {
        let repository =
            Repository::discover(folder).map_err(|_| anyhow!("it is not in a git repository"))?;
        let id = find(&repository, reference)
            .with_context(|| format!("it has no commit `{reference}`"))?;
        Ok(Self {
            repository: repository.path().to_owned(),
            id,
        })
    }

    pub fn id(&self) -> String {
        self.id.to_string()
    }
}

pub(super) fn find(repository: &Repository, reference: &str) -> Option<Oid> {
    let object = repository.revparse_single(reference).ok()?;
    let commit = object.peel_to_commit().ok()?;
    Some(commit.id())
}

/// The files that `git`, `ref` and `path` name. They hold no history.
pub fn checkout(fields: Fields, skip: &folders::Skip) -> Option<(Tree, GitOrigin)> {
    let git = fields.get("git")?;
    let reader = git.reader;
    let written = git.word()?;
    let reference = fields.require(
        "ref",
        "pin it to a commit or a tag, so that every run sees the same files",
    )?;
    let name = reference.word()?;
    // Git would read these as an option or as a refspec.
    if name.starts_with(['-', '+']) || name.contains([':', '*', ' ']) {
        return reference.expected(
            "a commit, a tag or a branch",
            "write one such as v1.2 or 052108c",
        );
    }
    let path = match fields.get("path") {
        Some(path) => path
            .sandbox_path(&path.word()?)?
            .trim_start_matches('/')
            .to_owned(),
        None => String::new(),
    };
    let (place, url) = match remote_url(&written) {
        Some(url) => (GitSource::Remote(url), without_credentials(&written)),
        None => {
            let folder = git.host_folder()?;
            (
                GitSource::Local(folder.clone()),
                reader.project_path(&folder),
            )
        }
    };
    if reader.depth.get() == Depth::Outline {
        return None;
    }
    let commit = reader.commit(&place, &name, git)?;
    let mut tree = reader.tree_at(
        &commit,
        &path,
        &fields.get("path").unwrap_or(git).at(),
        skip,
    )?;
    if let GitSource::Local(folder) = &place {
        // The repository may be the project itself, and so hold the eval's answers.
        let top = working_tree(folder).unwrap_or_else(|| folder.clone());
        tree = reader.without_hidden(tree, &top.join(&path));
    }
    let origin = GitOrigin {
        url,
        reference: name,
        commit: commit.id(),
        path: if path.is_empty() { None } else { Some(path) },
    };
    Some((tree, origin))
}

fn working_tree(folder: &Path) -> Option<PathBuf> {
    let repository = Repository::discover(folder).ok()?;
    repository.workdir().map(Path::to_owned)
}

enum GitSource {
    Remote(String),
    Local(PathBuf),
}

/// `None` for a path on this host.
fn remote_url(written: &str) -> Option<String> {
    if let Some(repository) = written.strip_prefix("github:") {
        return Some(format!(
            "https://github.com/{}.git",
            repository.trim_matches('/').trim_end_matches(".git")
        ));
    }
    let (host, _) = written.split_once(':')?;
    // One letter is a Windows drive, and a slash before the colon makes it a path.
    if host.len() <= 1 || host.contains('/') {
        return None;
    }
    Some(written.to_owned())
}

pub(super) fn without_credentials(written: &str) -> String {
    match url::Url::parse(written) {
        Ok(url) if url.scheme() == "file" => paths::file_name(Path::new(url.path())).to_owned(),
        Ok(mut url) if url.has_host() => {
            // These fail only for a URL that cannot hold a login.
            let _ = url.set_username("");
            let _ = url.set_password(None);
            url.to_string()
        }
        _ => written.to_owned(),
    }
}

impl Reader {
    /// Each ref is resolved once in a load, so that all arms see the same commit.
    fn commit(&self, place: &GitSource, reference: &str, git: Item) -> Option<Commit> {
        let address = match place {
            GitSource::Remote(url) => url.clone(),
            GitSource::Local(folder) => folder.display().to_string(),
        };
        let key = (address.clone(), reference.to_owned());
        if let Some(known) = self.commits.borrow().get(&key) {
            return known.clone();
        }
        let found = match place {
            GitSource::Local(folder) => Commit::local(folder, reference).map(Some),
            GitSource::Remote(url) => {
                Remote::open(url).and_then(|remote| remote.resolve(reference, git))
            }
        };
        let commit = found.unwrap_or_else(|error| {
            let cause = format!("{error:#}").replace(&address, &without_credentials(&address));
            let hint = "check the address and the ref; git runs with your own logins, \
                and cannot ask for a password";
            git.refuse(
                format!("cannot get `{reference}` from this repository: {cause}"),
                hint,
            )
        });
        self.commits.borrow_mut().insert(key, commit.clone());
        commit
    }

    /// The folder `path` of a commit, less what is never uploaded.
    pub fn tree_at(
        &self,
        commit: &Commit,
        path: &str,
        at: &Location,
        skip: &folders::Skip,
    ) -> Option<Tree> {
        self.cached_tree(format!("git {} {path} {}", commit.id, skip.key), || {
            let problem = match self.read_commit(commit, path, at, skip) {
                Ok(Some(tree)) => return Some(tree),
                Ok(None) => folders::too_large("the checkout", at),
                Err(error) => at
                    .problem(format!("{error:#}"))
                    .hint("`path` starts at the repository's top"),
            };
            self.report(problem);
            None
        })
    }

    /// `None` when the folder is over the limits.
    fn read_commit(
        &self,
        commit: &Commit,
        path: &str,
        at: &Location,
        skip: &folders::Skip,
    ) -> Result<Option<Tree>> {
        let repository = Repository::open(&commit.repository)?;
        let mut top = repository.find_commit(commit.id)?.tree()?;
        if !path.is_empty() {
            let found = top
                .get_path(Path::new(path))
                .and_then(|entry| repository.find_tree(entry.id()));
            top =
                found.map_err(|_| anyhow!("commit {:.12} has no folder `{path}`", commit.id()))?;
        }
        let mut walk = TreeWalk {
            repository: &repository,
            reader: self,
            at,
            skip,
            tree: Tree::new(),
            bytes: 0,
        };
        if !walk.folder(&top, "")? {
            return Ok(None);
        }
        Ok(Some(walk.tree))
    }
}

/// Copies a git tree into memory, and counts it against the limits.
struct TreeWalk<'a> {
    repository: &'a Repository,
    reader: &'a Reader,
    at: &'a Location,
    skip: &'a folders::Skip<'a>,
    tree: Tree,
    bytes: u64,
}

impl TreeWalk<'_> {
    /// False once a limit is passed.
    fn folder(&mut self, folder: &git2::Tree, prefix: &str) -> Result<bool> {
        for entry in folder {
            let name = String::from_utf8_lossy(entry.name_bytes());
            // A crafted repository can hold names that would lead out of the workspace.
            ensure!(
                ![".", ".."].contains(&&*name) && !name.contains('/'),
                "the repository holds the path `{name}`"
            );
            let path = format!("{prefix}{name}");
            if paths::is_never_uploaded(&name) || (self.skip.test)(&path) {
                continue;
            }
            match entry.kind() {
                Some(git2::ObjectType::Tree) => {
                    if path.len() > LONGEST_PATH {
                        return Ok(false);
                    }
                    let inner = self.repository.find_tree(entry.id())?;
                    if !self.folder(&inner, &format!("{path}/"))? {
                        return Ok(false);
                    }
                }
                Some(git2::ObjectType::Blob) => self.file(path, &entry)?,
                _ => self.warn(format!("the submodule `{path}` is left out")),
            }
            if self.bytes > MAX_TREE_BYTES || self.tree.len() as u64 > MAX_TREE_FILES {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn file(&mut self, path: String, entry: &git2::TreeEntry) -> Result<()> {
        let content = self.repository.find_blob(entry.id())?.content().to_vec();
        self.bytes += content.len() as u64;
        if content.starts_with(LFS_POINTER) {
            self.warn("files kept in Git LFS arrive as pointers".into());
        }
        let entry = if entry.filemode() == i32::from(git2::FileMode::Link) {
            Entry::Link {
                target: String::from_utf8_lossy(&content).into_owned(),
            }
        } else {
            Entry::File {
                content: content.into(),
                executable: entry.filemode() & 0o100 != 0,
            }
        };
        self.tree.insert(path, entry);
        Ok(())
    }

    fn warn(&self, message: String) {
        self.reader.report(
            self.at
                .warning(message)
                .hint("if the task needs that, check it out and name the folder"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_told_from_paths() {
        assert_eq!(
            remote_url("github:a/b").as_deref(),
            Some("https://github.com/a/b.git")
        );
        assert!(
            remote_url("git@example.com:a/b.git").is_some() && remote_url("file:///a").is_some()
        );
        assert!(
            remote_url("../a:b").is_none()
                && remote_url(r"C:\repo").is_none()
                && remote_url(".").is_none()
        );
    }

    #[test]
    fn an_origin_holds_no_login_and_no_host_path() {
        assert_eq!(
            without_credentials("https://me:token@example.com/a.git"),
            "https://example.com/a.git"
        );
        assert_eq!(without_credentials("file:///home/me/repo"), "repo");
        assert_eq!(without_credentials("github:a/b"), "github:a/b");
    }
}
