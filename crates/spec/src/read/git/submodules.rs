//! Finds the commits that a repository's submodules stand at.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use git2::{Oid, Repository};

use super::{Commit, remote_url, without_credentials};
use crate::Location;
use crate::read::Reader;
use crate::read::remote::Remote;

impl Reader {
    /// The commit `id` of the submodule at `path` of `parent`. `None` for one that git leaves empty
    /// too, and for one that is not fetched because the load is offline.
    pub(super) fn submodule(
        &self,
        parent: &Commit,
        path: &str,
        id: Oid,
        at: &Location,
    ) -> Result<Option<Commit>> {
        let declared = Declared::read(parent, path)?;
        let repository = Repository::open(&parent.repository)?;
        let url = declared.url.map(|url| absolute(&url, parent, &repository));
        if declared.is_never_updated {
            return Ok(None);
        }
        let mut places = Vec::new();
        if parent.url.is_none() {
            for folder in [repository.path(), repository.commondir()] {
                places.extend(
                    declared
                        .name
                        .iter()
                        .map(|name| folder.join("modules").join(name)),
                );
            }
            places.extend(repository.workdir().map(|top| top.join(path)));
            places.extend(
                url.iter()
                    .filter(|url| remote_url(url).is_none())
                    .map(PathBuf::from),
            );
        }
        if let Some(commit) = places.iter().find_map(|place| held_at(place, id)) {
            return Ok(Some(commit));
        }
        let url = url.context("it has no address in .gitmodules")?;
        ensure!(
            remote_url(&url).is_some(),
            "no repository on this host has its commit"
        );
        // A remote may not choose which of this host's repositories is read.
        let is_on_host = |url: &str| url.to_lowercase().starts_with("file:");
        ensure!(
            !is_on_host(&url) || parent.url.as_deref().is_none_or(is_on_host),
            "its address is on this host"
        );
        Remote::open(&url)
            .and_then(|remote| remote.resolve(&id.to_string(), self, at))
            .map_err(|error| {
                anyhow::anyhow!(format!("{error:#}").replace(&url, &without_credentials(&url)))
            })
    }
}

fn held_at(place: &Path, id: Oid) -> Option<Commit> {
    let repository = Repository::open(place).ok()?;
    repository.find_commit(id).ok()?;
    Some(Commit {
        repository: repository.path().to_owned(),
        id,
        url: None,
    })
}

/// A relative address starts at the parent's own, or with none, at its folder.
fn absolute(url: &str, parent: &Commit, repository: &Repository) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let origin = repository
        .config()
        .and_then(|config| config.get_string("remote.origin.url"));
    let folder = repository.workdir().unwrap_or(repository.path());
    let base = parent.url.clone().or(origin.ok());
    let mut address = base.unwrap_or_else(|| folder.display().to_string());
    if !address.ends_with('/') {
        address.push('/');
    }
    let mut rest = url.trim_start_matches("./");
    while let Some(below) = rest.strip_prefix("../") {
        let end = address.trim_end_matches('/').rfind(['/', ':']);
        address.truncate(end.map_or(0, |end| end + 1));
        rest = below;
    }
    address + rest
}

/// What a commit's `.gitmodules` says of one submodule.
#[derive(Default)]
struct Declared {
    name: Option<String>,
    url: Option<String>,
    is_never_updated: bool,
}

impl Declared {
    /// The library reads only the working tree's file, so the `git` command reads the commit's.
    fn read(parent: &Commit, path: &str) -> Result<Self> {
        let output = Command::new("git")
            .arg("--git-dir")
            .arg(&parent.repository)
            .args(["config", "--null", "--list", "--no-includes", "--blob"])
            .arg(format!("{}:.gitmodules", parent.id))
            .stdin(Stdio::null())
            .output()
            .context("cannot run git; install it")?;
        let listed = String::from_utf8_lossy(&output.stdout);
        let settings: Vec<_> = listed
            .split('\0')
            .filter_map(|line| line.split_once('\n'))
            .collect();
        let name = settings.iter().find_map(|(key, value)| {
            let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
            (value.trim_end_matches('/') == path).then_some(name)
        });
        let Some(name) = name else {
            return Ok(Self::default());
        };
        let setting = |key: &str| {
            let key = format!("submodule.{name}.{key}");
            let found = settings.iter().rfind(|(own, _)| *own == key);
            found.map(|(_, value)| (*value).to_owned())
        };
        Ok(Self {
            name: Some(name.to_owned()),
            url: setting("url"),
            is_never_updated: setting("update").as_deref() == Some("none"),
        })
    }
}
