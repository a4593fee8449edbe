//! Remotes, fetched into a cache by the `git` command, which knows the user's logins.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use evalctl_base::tree::sha256;
use git2::Repository;

use super::git::{Commit, find, without_credentials};
use super::{Depth, Reader};
use crate::Location;

const SHORT_HASH_DIGITS: usize = 7;
const WHOLE_HASH_DIGITS: usize = 40;

/// A remote's bare copy in the user's cache, locked against other runs.
pub struct Remote<'a> {
    url: &'a str,
    folder: PathBuf,
    _lock: std::fs::File,
}

impl<'a> Remote<'a> {
    pub fn open(url: &'a str) -> Result<Self> {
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
            url: Some(self.url.to_owned()),
        })
    }

    /// Commits and tags are fetched once. A branch is fetched in every run, since it moves.
    pub fn resolve(
        &self,
        reference: &str,
        reader: &Reader,
        at: &Location,
    ) -> Result<Option<Commit>> {
        let warn = |message: &str, hint: &str| reader.report(at.warning(message).hint(hint));
        let is_hash = reference.len() >= SHORT_HASH_DIGITS
            && reference.chars().all(|c| c.is_ascii_hexdigit());
        let tag = format!("refs/tags/{}", reference.trim_start_matches("refs/tags/"));
        let pinned = || match self.cached(&tag) {
            None if is_hash => self.cached(reference),
            by_tag => by_tag,
        };
        let last_seen = format!("refs/seen/{}", sha256(reference));
        if let Some(commit) = pinned() {
            return Ok(Some(commit));
        }
        if reader.depth.get() == Depth::Offline {
            warn(
                "this repository was not fetched, so its files were not checked",
                "run without --offline",
            );
            return Ok(None);
        }
        // Anything but a whole hash may be a tag's name.
        let is_whole_hash = is_hash && reference.len() >= WHOLE_HASH_DIGITS;
        let tag_refspec = format!("+{tag}:{tag}");
        if !is_whole_hash && self.fetch(&["--depth=1"], &[&tag_refspec]).is_ok() {
            return Ok(pinned());
        }
        let mut fetched = self.fetch(&["--depth=1"], &[&format!("+{reference}:{last_seen}")]);
        if is_hash && fetched.is_err() {
            // Servers do not know short hashes, and some refuse long ones, so only the whole
            // history has it.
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
                warn(
                    &format!("`{reference}` can move{stale}"),
                    &format!("pin it with ref = \"{}\"", commit.id()),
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
