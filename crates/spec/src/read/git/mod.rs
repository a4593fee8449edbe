//! Trees from git commits, on this host or from a remote.

mod submodules;
mod walk;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::git::Repository;
use evalctl_base::tree::Tree;
pub(super) use submodules::is_never_updated;
pub(super) use walk::as_entry;
use walk::{Reach, TreeWalk};

use super::remote::Remote;
use super::{Depth, Fields, Item, Reader};
use super::{folders, paths};
use crate::{GitOrigin, Location};

/// How the text starts that stands in a commit for a file in Git LFS.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.";

/// A commit, and the repository on this host that has it.
#[derive(Clone)]
pub struct Commit {
    pub repository: Repository,
    /// The full hash.
    pub id: String,
    /// Where it was fetched from, if the repository is the cache's.
    pub(super) url: Option<String>,
}

impl Commit {
    /// What `reference` names in the repository that holds `folder`.
    pub fn local(folder: &Path, reference: &str) -> Result<Self> {
        let repository = Repository::open(folder)?;
        let id = repository
            .commit(reference)
            .with_context(|| format!("it has no commit `{reference}`"))?;
        Ok(Self {
            repository,
            id,
            url: None,
        })
    }

    /// The path of `folder` from the top of the working tree.
    pub fn path_of(&self, folder: &Path) -> Result<String> {
        let top = self
            .repository
            .top()
            .context("the repository has no working tree")?;
        Ok(paths::relative(folder, top).unwrap_or_default())
    }
}

/// The files that `git`, `ref` and `path` name. They hold no history.
pub fn checkout(fields: Fields, skip: &folders::Skip) -> Option<(Tree, GitOrigin)> {
    checkout_of(fields, "ref", skip)
}

/// The same, with the commit under another key.
pub fn checkout_of(fields: Fields, key: &str, skip: &folders::Skip) -> Option<(Tree, GitOrigin)> {
    let git = fields.get("git")?;
    let reader = git.reader;
    let written = git.word()?;
    let reference = fields.require(
        key,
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
    let mut tree = reader.checkout_at(
        &commit,
        &path,
        &fields.get("path").unwrap_or(git).at(),
        skip,
    )?;
    if let GitSource::Local(folder) = &place {
        // The repository may be the project itself, and so hold the eval's answers.
        let on_host = commit.repository.top().unwrap_or(folder).join(&path);
        reader.note_reach(&on_host);
        tree = reader.without_hidden(tree, &on_host);
    }
    let origin = GitOrigin {
        url,
        reference: name,
        commit: commit.id,
        path: if path.is_empty() { None } else { Some(path) },
    };
    Some((tree, origin))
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
                Remote::open(url).and_then(|remote| remote.resolve(reference, self, &git.at()))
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

    /// The folder `path` of a commit, less what is never uploaded. It has only what the commit
    /// itself holds, which is enough to compare it with another.
    pub fn tree_at(
        &self,
        commit: &Commit,
        path: &str,
        at: &Location,
        skip: &folders::Skip,
    ) -> Option<Tree> {
        self.read_commit(commit, path, at, skip, Reach::Commit)
    }

    /// The same with its submodules and its files in Git LFS, as an agent must find it.
    pub fn checkout_at(
        &self,
        commit: &Commit,
        path: &str,
        at: &Location,
        skip: &folders::Skip,
    ) -> Option<Tree> {
        self.read_commit(commit, path, at, skip, Reach::Checkout)
    }

    fn read_commit(
        &self,
        commit: &Commit,
        path: &str,
        at: &Location,
        skip: &folders::Skip,
        reach: Reach,
    ) -> Option<Tree> {
        let key = format!("git {reach:?} {} {path} {}", commit.id, skip.key);
        self.cached_tree(key, || {
            let mut walk = TreeWalk {
                reader: self,
                at,
                skip,
                reach,
                tree: Tree::new(),
                bytes: 0,
            };
            let problem = match walk.commit(commit, path, "") {
                Ok(true) => return Some(walk.tree),
                Ok(false) => folders::too_large("the checkout", at),
                Err(error) => at.problem(format!("{error:#}")).hint(
                    "name a clone on this host that has it, or leave it out with `path` or `exclude`",
                ),
            };
            self.report(problem);
            None
        })
    }
}

/// The hash of the file that `content` stands for, if it is a pointer of Git LFS.
fn lfs_object_id(content: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(content.strip_prefix(LFS_POINTER)?).ok()?;
    let id = text
        .lines()
        .find_map(|line| line.strip_prefix("oid sha256:"))?;
    (id.len() == 64 && id.chars().all(|c| c.is_ascii_hexdigit())).then_some(id)
}

/// Refuses a workspace, read from `folder`, that lacks what its clone has yet to fetch.
pub fn refuse_unfetched(
    item: Item,
    folder: &Path,
    workspace: &Tree,
    skip: &folders::Skip,
) -> Option<()> {
    for path in item.reader.empty_submodules(folder) {
        if !paths::with_folders(&path).any(skip.test) {
            item.error(
                format!("the submodule `{path}` is empty"),
                "run `git submodule update --init --recursive`, or `exclude` it",
            );
        }
    }
    evalctl_base::git::nearest_top(folder)?;
    let mut files = workspace.files();
    let (path, _) = files.find(|(_, content)| lfs_object_id(content).is_some())?;
    item.refuse(
        format!("`{path}` is kept in Git LFS, and has not been fetched"),
        "run `git lfs pull`, or `exclude` it",
    )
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
