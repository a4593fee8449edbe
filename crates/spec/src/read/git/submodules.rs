//! Finds the commits that a repository's submodules stand at.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use evalctl_base::git::Repository;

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
        id: &str,
        at: &Location,
    ) -> Result<Option<Commit>> {
        let repository = &parent.repository;
        let declared = Declared::read(
            repository,
            &["--blob", &format!("{}:.gitmodules", parent.id)],
            path,
        );
        let url = declared.url.map(|url| absolute(&url, parent));
        if declared.is_never_updated {
            return Ok(None);
        }
        let mut places = Vec::new();
        if parent.url.is_none() {
            for folder in [repository.git_dir(), repository.common_dir()] {
                places.extend(
                    declared
                        .name
                        .iter()
                        .map(|name| folder.join("modules").join(name)),
                );
            }
            places.extend(repository.top().map(|top| top.join(path)));
            places.extend(
                url.iter()
                    .filter(|url| remote_url(url).is_none())
                    .map(PathBuf::from),
            );
        }
        if let Some(commit) = places.iter().find_map(|place| held_at(place, id)) {
            // The project wrote the address, which may name any repository on this host.
            let found_in = commit.repository.git_dir();
            if !found_in.starts_with(repository.common_dir()) {
                self.note_read(found_in);
            }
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
            .and_then(|remote| remote.resolve(id, self, at))
            .map_err(|error| {
                anyhow::anyhow!(format!("{error:#}").replace(&url, &without_credentials(&url)))
            })
    }
}

fn held_at(place: &Path, id: &str) -> Option<Commit> {
    Commit::local(&place.canonicalize().ok()?, id).ok()
}

/// Whether the working tree's `.gitmodules` tells git to leave the submodule at `path` empty.
pub fn is_never_updated(repository: &Repository, path: &str) -> bool {
    Declared::read(repository, &["--file", ".gitmodules"], path).is_never_updated
}

/// A relative address starts at the parent's own, or with none, at its folder.
fn absolute(url: &str, parent: &Commit) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let repository = &parent.repository;
    let folder = repository.top().unwrap_or(repository.git_dir());
    let base = parent
        .url
        .clone()
        .or_else(|| repository.line(&["config", "remote.origin.url"]));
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
    /// `source` tells `git config` which file to read. One that is missing declares nothing.
    fn read(repository: &Repository, source: &[&str], path: &str) -> Self {
        let list = [&["config", "--null", "--list", "--no-includes"], source].concat();
        let listed = repository.run(&list).unwrap_or_default();
        let settings: Vec<_> = listed
            .split('\0')
            .filter_map(|line| line.split_once('\n'))
            .collect();
        let name = settings.iter().find_map(|(key, value)| {
            let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
            (value.trim_end_matches('/') == path).then_some(name)
        });
        let Some(name) = name else {
            return Self::default();
        };
        let setting = |key: &str| {
            let key = format!("submodule.{name}.{key}");
            let found = settings.iter().rfind(|(own, _)| *own == key);
            found.map(|(_, value)| (*value).to_owned())
        };
        Self {
            name: Some(name.to_owned()),
            url: setting("url"),
            is_never_updated: setting("update").as_deref() == Some("none"),
        }
    }
}
