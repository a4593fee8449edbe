//! Remotes, fetched into a cache by the `git` command, which knows the user's logins.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use evalctl_base::git::{self, Repository};
use evalctl_base::host;
use evalctl_base::tree::sha256;
use evalctl_base::trust::Ask;

use super::git::{Commit, without_credentials};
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
        if !folder.join("HEAD").exists() {
            Repository::bare(&folder).run(&[
                "init",
                "--quiet",
                "--bare",
                "--object-format=sha1",
            ])?;
        }
        Ok(Self {
            url,
            folder,
            _lock: lock,
        })
    }

    fn cached(&self, reference: &str) -> Option<Commit> {
        let repository = Repository::bare(&self.folder);
        Some(Commit {
            id: repository.commit(reference)?,
            repository,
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
        let asks = Vec::from_iter(self.ask(reader));
        reader.asks.borrow_mut().extend(asks.clone());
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
        // A fetch reaches that place at once, so it cannot wait for the plan to ask.
        if let Err(refusal) = reader.trust.require(&reader.root, &asks) {
            bail!("{refusal}\n{}", refusal.hint.as_deref().unwrap_or_default());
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
                    &format!("pin it with ref = \"{}\"", commit.id),
                );
                Ok(Some(commit))
            }
            (None, None, Ok(())) => bail!("it has no such commit"),
            (None, None, Err(error)) => Err(error),
        }
    }

    /// What the user must agree to, if the remote is on this machine or its private network.
    fn ask(&self, reader: &Reader) -> Option<Ask> {
        // Git also takes `user@host:path`, which is short for an `ssh://` address.
        let spelt_out = match self.url.split_once(':') {
            Some((login, path)) if !path.starts_with("//") => format!("ssh://{login}/{path}"),
            _ => self.url.to_owned(),
        };
        let Ok(url) = url::Url::parse(&spelt_out) else {
            return Some(Ask::new(format!("fetch {}", self.url)));
        };
        if url.scheme() == "file" {
            reader.note_read(&url.to_file_path().unwrap_or_else(|()| url.path().into()));
            return None;
        }
        let host = host::Target::parse(url.host_str()?, 1)?.host;
        let is_private = if reader.trust.is_given() {
            host::is_private_as_written(&host)
        } else {
            host::is_private(&host)
        };
        is_private.then(|| Ask::to_reach(&host))
    }

    fn fetch(&self, options: &[&str], refspecs: &[&str]) -> Result<()> {
        log::info!("fetching {}", without_credentials(self.url));
        let fetched = self.fetch_once(options, refspecs);
        // A repository has one kind of hash, and only the remote's answer says which.
        let repository = Repository::bare(&self.folder);
        let is_mismatch =
            |error: &anyhow::Error| error.to_string().contains("mismatched algorithms");
        if fetched.as_ref().is_err_and(is_mismatch) && repository.run(&["for-each-ref"])?.is_empty()
        {
            repository.run(&["config", "core.repositoryFormatVersion", "1"])?;
            repository.run(&["config", "extensions.objectFormat", "sha256"])?;
            return self.fetch_once(options, refspecs);
        }
        fetched
    }

    fn fetch_once(&self, options: &[&str], refspecs: &[&str]) -> Result<()> {
        let mut command = Repository::bare(&self.folder).command();
        for setting in ["gc.auto=0", "http.lowSpeedLimit=1", "http.lowSpeedTime=120"] {
            command.args(["-c", setting]);
        }
        command
            .args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
            .args(options)
            .args(["--", self.url])
            .args(refspecs);
        // Other transports, such as `ext::`, would let an eval file run a command on the host.
        command.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        git::output_of(command).map(drop)
    }
}
