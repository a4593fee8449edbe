//! A set of files and links held in memory: a workspace, a skill, hidden tests, an agent's home.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use sha2::{Digest, Sha256};

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Hashes a list of parts so that no two lists give the same bytes.
#[derive(Clone, Default)]
pub struct PartsHasher(Sha256);

impl PartsHasher {
    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }
}

/// What a tree holds at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File {
        content: Bytes,
        executable: bool,
    },
    /// A symbolic link, which is never followed on the host.
    Link {
        target: String,
    },
    /// A folder. Only an empty one needs an entry.
    Folder,
}

/// Entries by relative path, with `/` between the parts. Cloning shares the files' contents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(BTreeMap<String, Entry>);

impl Tree {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a folder, leaving out each relative path (and all below it) for which `skip` is true.
    /// Sockets, FIFOs and devices are left out too.
    pub fn read(root: &Path, skip: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut tree = Self::new();
        tree.read_folder(root, "", skip)?;
        Ok(tree)
    }

    fn read_folder(
        &mut self,
        folder: &Path,
        prefix: &str,
        skip: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        for child in fs::read_dir(folder).with_context(|| unreadable(folder))? {
            let child = child.with_context(|| unreadable(folder))?;
            let on_host = child.path();
            let Ok(name) = child.file_name().into_string() else {
                bail!("the name of {} is not UTF-8; rename it", on_host.display());
            };
            let path = format!("{prefix}{name}");
            if skip(&path) {
                continue;
            }
            let metadata = child.metadata().with_context(|| unreadable(&on_host))?;
            if metadata.is_dir() {
                let before = self.len();
                self.read_folder(&on_host, &format!("{path}/"), skip)?;
                // A folder that holds something is implied by what it holds.
                if self.len() == before {
                    self.insert(path, Entry::Folder);
                }
            } else if metadata.is_symlink() {
                let target = fs::read_link(&on_host).with_context(|| unreadable(&on_host))?;
                let target = target.to_string_lossy().into_owned();
                self.insert(path, Entry::Link { target });
            } else if metadata.is_file() {
                let content = fs::read(&on_host)
                    .with_context(|| unreadable(&on_host))?
                    .into();
                self.insert(
                    path,
                    Entry::File {
                        content,
                        executable: is_executable(&metadata),
                    },
                );
            }
        }
        Ok(())
    }

    pub fn insert(&mut self, path: impl Into<String>, entry: Entry) {
        self.0.insert(path.into(), entry);
    }

    pub fn add_file(&mut self, path: impl Into<String>, content: impl Into<Bytes>) {
        self.insert(
            path,
            Entry::File {
                content: content.into(),
                executable: false,
            },
        );
    }

    pub fn add_script(&mut self, path: impl Into<String>, content: impl Into<Bytes>) {
        self.insert(
            path,
            Entry::File {
                content: content.into(),
                executable: true,
            },
        );
    }

    /// Adds all of `other` below the folder `under` (or at the top, if that is empty), replacing
    /// what is there.
    pub fn mount(&mut self, under: &str, other: &Tree) {
        let mut prefix = under.trim_end_matches('/').to_owned();
        if !prefix.is_empty() {
            prefix.push('/');
        }
        for (path, entry) in other.iter() {
            self.insert(format!("{prefix}{path}"), entry.clone());
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Entry) -> bool) {
        self.0.retain(|path, entry| keep(path, entry));
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    /// The content at `path`, if that is a file.
    pub fn file(&self, path: &str) -> Option<&Bytes> {
        match self.get(path)? {
            Entry::File { content, .. } => Some(content),
            _ => None,
        }
    }

    /// Every entry, in order of path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(path, entry)| (path.as_str(), entry))
    }

    /// Every file's path and content, in order of path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.iter().filter_map(|(path, entry)| match entry {
            Entry::File { content, .. } => Some((path, content)),
            _ => None,
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A hash of paths, contents and execute bits, which is the same on every machine.
    pub fn hash(&self) -> String {
        let mut hash = PartsHasher::default();
        for (path, entry) in self.iter() {
            hash = hash.with(path);
            // The letter tells the kinds apart. Records store this hash, so no letter may change.
            hash = match entry {
                Entry::File {
                    content,
                    executable,
                } => {
                    let letter = if *executable { "x" } else { "f" };
                    hash.with(letter).with(content)
                }
                Entry::Link { target } => hash.with("l").with(target),
                Entry::Folder => hash.with("d"),
            };
        }
        hash.finish()
    }
}

#[cfg(unix)]
pub fn is_executable(metadata: &fs::Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o111 != 0
}

#[cfg(not(unix))]
pub fn is_executable(_: &fs::Metadata) -> bool {
    false
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn reading_keeps_links_as_links_and_skips_whole_folders() {
        let root = tempfile::tempdir().unwrap();
        for folder in ["src", "empty", "secret"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join("src/a.txt"), "a").unwrap();
        fs::write(root.path().join("secret/b.txt"), "b").unwrap();
        std::os::unix::fs::symlink("secret", root.path().join("out")).unwrap();

        let tree = Tree::read(root.path(), &|path| path == "secret").unwrap();

        assert_eq!(
            tree.iter().map(|(path, _)| path).collect::<Vec<_>>(),
            ["empty", "out", "src/a.txt"]
        );
        assert_eq!(
            tree.get("out"),
            Some(&Entry::Link {
                target: "secret".into()
            })
        );
    }

    #[test]
    fn the_hash_sees_paths_contents_and_modes() {
        let hash = |path: &str, content: &'static str, executable| {
            let mut tree = Tree::new();
            tree.insert(
                path,
                Entry::File {
                    content: content.into(),
                    executable,
                },
            );
            tree.hash()
        };
        assert_eq!(hash("a", "b", false), hash("a", "b", false));
        assert_ne!(hash("a", "b", false), hash("a", "b", true));
        assert_ne!(hash("a", "bc", false), hash("ab", "c", false));
    }
}
