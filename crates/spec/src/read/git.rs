//! Trees from git. Remotes are fetched by the `git` command, which knows the user's logins, into a cache.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use evalctl_base::tree::{Entry, Tree, sha256};
use git2::{Oid, Repository};

use super::files::{self, MAX_TREE_BYTES, MAX_TREE_FILES};
use super::{Depth, Fields, Item, Reader};
use crate::{GitOrigin, Location};

pub const LFS_POINTER: &[u8] = b"version https://git-lfs.";

/// A commit, and the repository on this host that has it.
#[derive(Clone)]
pub struct Commit {
    repository: PathBuf,
    id: Oid,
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

fn find(repository: &Repository, reference: &str) -> Option<Oid> {
    Some(
        repository
            .revparse_single(reference)
            .ok()?
            .peel_to_commit()
            .ok()?
            .id(),
    )
}

/// The files that `git`, `ref` and `path` name. They hold no history.
pub fn checkout(fields: Fields, skip: &files::Skip) -> Option<(Tree, GitOrigin)> {
    let (git, reader) = (fields.get("git")?, fields.item.reader);
    let written = git.word()?;
    let reference = fields.require(
        "ref",
        "pin it to a commit or a tag, so that every run sees the same files",
    )?;
    let name = reference.word()?;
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
        Some(url) => (Place::Remote(url), without_credentials(&written)),
        None => {
            let folder = git.host_folder()?;
            (Place::Local(folder.clone()), reader.project_path(&folder))
        }
    };
    if reader.depth.get() == Depth::Outline {
        return None;
    }
    let commit = reader.commit(&place, &name, git)?;
    let tree = reader.tree_at(
        &commit,
        &path,
        &fields.get("path").unwrap_or(git).at(),
        skip,
    )?;
    let path = Some(path).filter(|path| !path.is_empty());
    let tree = match &place {
        Place::Local(folder) => {
            let top = Repository::discover(folder)
                .ok()
                .and_then(|found| Some(found.workdir()?.to_owned()));
            reader.without_hidden(
                tree,
                &top.unwrap_or(folder.clone())
                    .join(path.as_deref().unwrap_or_default()),
            )
        }
        Place::Remote(_) => tree,
    };
    Some((
        tree,
        GitOrigin {
            url,
            reference: name,
            commit: commit.id(),
            path,
        },
    ))
}

enum Place {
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
    let host = written.split_once(':').map(|(host, _)| host);
    host.filter(|host| host.len() > 1 && !host.contains('/'))
        .map(|_| written.to_owned())
}

fn without_credentials(written: &str) -> String {
    match url::Url::parse(written) {
        Ok(url) if url.scheme() == "file" => files::file_name(Path::new(url.path())).to_owned(),
        Ok(mut url) if url.has_host() => {
            let _ = (url.set_username(""), url.set_password(None));
            url.to_string()
        }
        _ => written.to_owned(),
    }
}

impl Reader {
    /// Each ref is resolved once in a load, so that all arms see the same commit.
    fn commit(&self, place: &Place, reference: &str, git: Item) -> Option<Commit> {
        let address = match place {
            Place::Remote(url) => url.clone(),
            Place::Local(folder) => folder.display().to_string(),
        };
        let key = (address.clone(), reference.to_owned());
        if let Some(known) = self.commits.borrow().get(&key) {
            return known.clone();
        }
        let found = match place {
            Place::Local(folder) => Commit::local(folder, reference).map(Some),
            Place::Remote(url) => {
                Remote::open(url).and_then(|remote| remote.resolve(reference, git))
            }
        };
        let commit = found.unwrap_or_else(|error| {
            let cause = format!("{error:#}").replace(&address, &without_credentials(&address));
            let hint = "check the address and the ref; git runs with your own logins, and cannot ask for a password";
            git.refuse(format!("cannot get `{reference}` from this repository: {cause}"), hint)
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
        skip: &files::Skip,
    ) -> Option<Tree> {
        self.cached_tree(format!("git {} {path} {}", commit.id, skip.key), || {
            let read = || -> Result<Option<Tree>> {
                let repository = Repository::open(&commit.repository)?;
                let mut top = repository.find_commit(commit.id)?.tree()?;
                if !path.is_empty() {
                    let found = top
                        .get_path(Path::new(path))
                        .and_then(|entry| repository.find_tree(entry.id()));
                    top = found.map_err(|_| {
                        anyhow!("commit {:.12} has no folder `{path}`", commit.id())
                    })?;
                }
                let mut walk = Walk {
                    repository: &repository,
                    reader: self,
                    at,
                    skip,
                    tree: Tree::new(),
                    bytes: 0,
                };
                Ok(walk.folder(&top, "")?.then_some(walk.tree))
            };
            let problem = match read() {
                Ok(Some(tree)) => return Some(tree),
                Ok(None) => files::too_large("the checkout", at),
                Err(error) => at
                    .problem(format!("{error:#}"))
                    .hint("`path` starts at the repository's top"),
            };
            self.report(problem);
            None
        })
    }
}

struct Walk<'a> {
    repository: &'a Repository,
    reader: &'a Reader,
    at: &'a Location,
    skip: &'a files::Skip<'a>,
    tree: Tree,
    bytes: u64,
}

impl Walk<'_> {
    /// False once a limit is passed.
    fn folder(&mut self, folder: &git2::Tree, prefix: &str) -> Result<bool> {
        for entry in folder {
            let name = String::from_utf8_lossy(entry.name_bytes());
            ensure!(
                ![".", ".."].contains(&&*name) && !name.contains('/'),
                "the repository holds the path `{name}`"
            );
            let path = format!("{prefix}{name}");
            if files::is_never_uploaded(&name) || (self.skip.test)(&path) {
                continue;
            }
            match entry.kind() {
                Some(git2::ObjectType::Tree) => {
                    if path.len() > 4096
                        || !self
                            .folder(&self.repository.find_tree(entry.id())?, &format!("{path}/"))?
                    {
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

/// A remote's bare copy in the user's cache, locked against other runs.
struct Remote<'a> {
    url: &'a str,
    folder: PathBuf,
    _lock: std::fs::File,
}

impl<'a> Remote<'a> {
    fn open(url: &'a str) -> Result<Self> {
        let folder = evalctl_base::folders::cache_dir()
            .join("git")
            .join(&sha256(url)[..32]);
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let lock = std::fs::File::create(folder.join("evalctl.lock"))?;
        lock.lock()?;
        Repository::open_bare(&folder).or_else(|_| Repository::init_bare(&folder))?;
        Ok(Self {
            url,
            folder,
            _lock: lock,
        })
    }

    fn cached(&self, reference: &str) -> Option<Commit> {
        let id = find(&Repository::open_bare(&self.folder).ok()?, reference)?;
        Some(Commit {
            repository: self.folder.clone(),
            id,
        })
    }

    /// Commits and tags are fetched once. A branch is fetched in every run, since it moves.
    fn resolve(&self, reference: &str, git: Item) -> Result<Option<Commit>> {
        let is_hash = reference.len() >= 7 && reference.chars().all(|c| c.is_ascii_hexdigit());
        let tag = format!("refs/tags/{}", reference.trim_start_matches("refs/tags/"));
        let pinned = || {
            self.cached(&tag)
                .or_else(|| self.cached(reference).filter(|_| is_hash))
        };
        let last_seen = format!("refs/seen/{}", sha256(reference));
        if let Some(commit) = pinned() {
            return Ok(Some(commit));
        }
        if git.reader.depth.get() == Depth::Offline {
            git.warn(
                "this repository was not fetched, so its files were not checked",
                "run without --offline",
            );
            return Ok(None);
        }
        if !(is_hash && reference.len() >= 40)
            && self
                .fetch(&["--depth=1"], &[&format!("+{tag}:{tag}")])
                .is_ok()
        {
            return Ok(pinned());
        }
        let mut fetched = self.fetch(&["--depth=1"], &[&format!("+{reference}:{last_seen}")]);
        if is_hash && fetched.is_err() {
            // Servers do not know short hashes, and some refuse long ones, so only the whole history has it.
            let deepen: &[&str] = if self.folder.join("shallow").exists() {
                &["--unshallow"]
            } else {
                &[]
            };
            fetched = self.fetch(
                deepen,
                &["+refs/heads/*:refs/branches/*", "+refs/tags/*:refs/tags/*"],
            );
        }
        match (pinned(), self.cached(&last_seen), fetched) {
            (Some(commit), ..) => Ok(Some(commit)),
            (None, Some(commit), fetched) => {
                let stale = if fetched.is_ok() {
                    ""
                } else {
                    ", and could not be fetched, so the cached copy is used"
                };
                git.warn(
                    format!("`{reference}` can move{stale}"),
                    format!("pin it with ref = \"{}\"", commit.id()),
                );
                Ok(Some(commit))
            }
            (None, None, Ok(())) => bail!("it has no such commit"),
            (None, None, Err(error)) => Err(error),
        }
    }

    fn fetch(&self, options: &[&str], refspecs: &[&str]) -> Result<()> {
        log::info!("fetching {}", without_credentials(self.url));
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(&self.folder);
        git.args([
            "-c",
            "gc.auto=0",
            "-c",
            "http.lowSpeedLimit=1",
            "-c",
            "http.lowSpeedTime=120",
        ]);
        git.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
            .args(options);
        git.arg("--")
            .arg(self.url)
            .args(refspecs)
            .stdin(Stdio::null());
        // Other transports, such as `ext::`, would let an eval file run a command on the host.
        git.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
            .env("GIT_TERMINAL_PROMPT", "0");
        let output = git.output().context("cannot run git; install it")?;
        let said = evalctl_base::text::decode(&output.stderr);
        let cause = said
            .lines()
            .find_map(|line| line.strip_prefix("fatal: "))
            .unwrap_or(said.trim());
        ensure!(output.status.success(), "{cause}");
        Ok(())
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
