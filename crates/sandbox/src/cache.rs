//! The user's cache folder, and the rule by which caches are bounded.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use evalctl_base::tree::PartsHasher;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Cleaned, Fact, Sweep, relay_binary};

const NOTES: &str = "notes";

/// A name for a file or tag. It changes with the relay, which every image holds.
pub fn name(parts: &[&str]) -> String {
    let mut hash = PartsHasher::default().with(relay_binary::version());
    for part in parts {
        hash = hash.with(part);
    }
    hash.finish()[..32].to_owned()
}

#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self(root)
    }

    /// Makes the folder if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }

    /// What is in a folder, which need not exist.
    pub fn list(&self, name: &str) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(self.0.join(name)) else {
            return Vec::new();
        };
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// Notes the use of an image, which an engine does not. A failure only makes the image look
    /// older.
    pub fn mark_used(&self, image: &str) {
        if let Ok(folder) = self.folder("used") {
            let _ = fs::write(folder.join(image), ".");
        }
    }

    pub fn last_used(&self, image: &str) -> Option<SystemTime> {
        fs::metadata(self.0.join("used").join(image))
            .and_then(|found| found.modified())
            .ok()
    }

    pub fn forget(&self, image: &str) {
        let _ = fs::remove_file(self.0.join("used").join(image));
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(NOTES).join(name)).ok()?).ok()
    }

    pub fn save_note(&self, name: &str, note: &impl Serialize) -> Result<()> {
        let folder = self.folder(NOTES)?;
        let draft = tempfile::NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&draft, note)?;
        draft.persist(folder.join(name))?;
        Ok(())
    }

    pub fn fact(&self) -> Fact {
        let written = self
            .folder("used")
            .and_then(|folder| Ok(tempfile::tempfile_in(folder)?));
        match written {
            Ok(_) => Fact::fine("cache", self.0.display().to_string()),
            Err(error) => Fact::fatal(
                "cache",
                format!("{error:#}"),
                "set EVALCTL_CACHE_DIR to a folder you can write",
            ),
        }
    }

    fn lock_file(&self) -> Option<File> {
        File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(self.folder("").ok()?.join("in-use"))
            .ok()
    }

    /// Marks the cache as in use, for as long as the file is open.
    pub fn claim(&self) -> Option<File> {
        self.lock_file().filter(|file| file.lock_shared().is_ok())
    }

    pub fn is_claimed(&self) -> bool {
        self.lock_file()
            .is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Bounds what is cached besides images.
    pub fn sweep(&self, sweep: Sweep) -> Vec<Cleaned> {
        if !sweep.is_bounded() {
            return Vec::new();
        }
        let cached = |item: PathBuf| {
            // A repository's lock file is made anew with each use.
            let stamp = if item.is_dir() {
                item.join("evalctl.lock")
            } else {
                item.clone()
            };
            Some(Cached {
                used: fs::metadata(stamp).ok()?.modified().ok()?,
                bytes: folder_size(&item),
                item,
            })
        };
        let remove = |item: &Path| {
            fs::remove_file(item)
                .or_else(|_| fs::remove_dir_all(item))
                .is_ok()
        };
        let mut cleaned = Vec::new();
        for (folder, kind) in [
            ("baselines", "baseline"),
            ("git", "repository"),
            ("relay", "relay"),
            (NOTES, "note"),
        ] {
            let stale = sweep.select(self.list(folder).into_iter().filter_map(cached).collect());
            for cached in stale {
                if sweep.dry_run || remove(&cached.item) {
                    cleaned.push(cached.cleaned(kind));
                }
            }
        }
        cleaned
    }
}

/// Something in a cache.
pub struct Cached<T> {
    pub item: T,
    pub used: SystemTime,
    pub bytes: u64,
}

impl Cached<PathBuf> {
    pub fn cleaned(&self, kind: &'static str) -> Cleaned {
        let name = self
            .item
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Cleaned {
            kind,
            name,
            bytes: Some(self.bytes),
        }
    }
}

impl Sweep {
    pub(super) fn is_bounded(&self) -> bool {
        self.unused_for.is_some() || self.max_bytes.is_some()
    }

    /// Those that are too old, or do not fit beside the more recently used.
    pub(super) fn select<T>(&self, mut cached: Vec<Cached<T>>) -> Vec<Cached<T>> {
        cached.sort_by_key(|cached| std::cmp::Reverse(cached.used));
        let mut total = 0;
        cached.retain(|cached| {
            total += cached.bytes;
            let age = cached.used.elapsed().unwrap_or(Duration::ZERO);
            self.unused_for.is_some_and(|limit| age >= limit)
                || self.max_bytes.is_some_and(|limit| total > limit)
        });
        cached
    }
}

/// The bytes of a file, or of all files below a folder.
pub fn folder_size(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|file| file.metadata().ok())
        .map(|found| found.len())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_go_first() {
        let day = Duration::from_secs(86_400);
        let stale = |sweep: Sweep| {
            let cached = [3, 1, 9].map(|days| Cached {
                item: days,
                used: SystemTime::now() - day * days,
                bytes: 10,
            });
            sweep
                .select(cached.into())
                .iter()
                .map(|cached| cached.item)
                .collect::<Vec<_>>()
        };
        assert!(stale(Sweep::default()).is_empty());
        assert_eq!(
            stale(Sweep {
                unused_for: Some(day * 5),
                ..Default::default()
            }),
            [9]
        );
        assert_eq!(
            stale(Sweep {
                max_bytes: Some(19),
                ..Default::default()
            }),
            [3, 9]
        );
    }
}
