//! Images of the local sandbox, which are cached folders.
//!
//! Each sandbox gets its own copy, at another path. Scripts, links and editable installs hold the
//! path at which they were made, so copying rewrites it. The agent's folder is large, and is used
//! where it is instead.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::cache::{Cache, Cached, folder_size};
use crate::{Cleaned, Content, ContentKind, Image, Sweep, names};

const IMAGES: &str = "local/images";
const AGENTS: &str = "local/agents";
const MANIFEST: &str = "image.json";
const SAVED: [&str; 3] = ["workspace", "home", "tools"];
const MAX_REWRITTEN_BYTES: u64 = 1 << 20;
/// An agent's folder that no image names may still be in the making.
const UNCLAIMED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
struct Manifest {
    /// The image's name, a dot, and what tells it from an earlier image of that name.
    id: String,
    /// Where the sandbox was.
    root: String,
    /// Text files and links that mention `root`.
    mentions: Vec<PathBuf>,
    agent: Option<PathBuf>,
}

impl Manifest {
    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()
    }

    fn image(self) -> Image {
        Image {
            id: self.id,
            digest: "local".into(),
            arch: std::env::consts::ARCH.into(),
            ..Image::default()
        }
    }
}

#[derive(Clone)]
pub struct Images(Cache);

impl Images {
    pub fn new(cache: Cache) -> Self {
        Self(cache)
    }

    pub fn find(&self, name: &str) -> Option<Image> {
        let folder = self.0.folder(IMAGES).ok()?.join(name);
        let manifest = Manifest::read(&folder)?;
        self.0.mark_used(name);
        Some(Image {
            created: fs::metadata(folder.join(MANIFEST))
                .and_then(|found| found.modified())
                .ok(),
            ..manifest.image()
        })
    }

    /// If this fails, the image that is there stands.
    pub fn discard(&self, name: &str) {
        if let Ok(images) = self.0.folder(IMAGES) {
            let _ = crate::relay::program::remove(&images.join(name));
        }
    }

    fn open(&self, image: &Image) -> Result<(PathBuf, Manifest)> {
        let folder = self
            .0
            .folder(IMAGES)?
            .join(image.id.split('.').next().unwrap_or_default());
        let manifest = Manifest::read(&folder).filter(|manifest| manifest.id == image.id);
        Ok((
            folder,
            manifest.context("the cached image has been removed")?,
        ))
    }

    /// Copies an image to `root`. Returns the agent's folder, and the workspace's files that had to
    /// be rewritten.
    pub fn unpack(
        &self,
        image: &Image,
        root: &Path,
        to_save: bool,
    ) -> Result<(PathBuf, Vec<(String, Content)>)> {
        let (folder, manifest) = self.open(image)?;
        copy(&folder, root)?;
        let mut adapted = Vec::new();
        for path in &manifest.mentions {
            let content = rewrite(&root.join(path), &manifest.root, &root.to_string_lossy())?;
            if let Ok(path) = path.strip_prefix("workspace") {
                adapted.push((names::to_text(path.as_os_str().as_bytes()), content));
            }
        }
        let agent = match manifest.agent {
            Some(agent) => agent,
            None if to_save => self
                .0
                .folder(AGENTS)?
                .join(uuid::Uuid::new_v4().simple().to_string()),
            None => root.join("agent"),
        };
        Ok((agent, adapted))
    }

    pub fn save(&self, root: &Path, agent: Option<&Path>, name: &str) -> Result<Image> {
        // Removing a folder works only if it is empty, in which case no agent was installed.
        let agent = agent
            .filter(|agent| fs::remove_dir(agent).is_err())
            .map(Path::to_owned);
        let text = root.to_string_lossy().into_owned();
        let mut mentions = Vec::new();
        for entry in walk(root).flatten() {
            if mentions_path(&entry, &text)
                && let Some(path) = entry.path().strip_prefix(root)?.to_str()
            {
                mentions.push(PathBuf::from(path));
            }
        }
        self.store(
            root,
            Manifest {
                id: String::new(),
                root: text,
                mentions,
                agent,
            },
            name,
        )
    }

    pub fn graft(&self, agent: &Image, onto: &Image, name: &str) -> Result<Image> {
        let (folder, manifest) = self.open(onto)?;
        self.store(
            &folder,
            Manifest {
                agent: self.open(agent)?.1.agent,
                ..manifest
            },
            name,
        )
    }

    /// If another run has stored the same name meanwhile, its image stands.
    fn store(&self, source: &Path, manifest: Manifest, name: &str) -> Result<Image> {
        let images = self.0.folder(IMAGES)?;
        let staged = tempfile::tempdir_in(&images)?;
        copy(source, staged.path())?;
        let manifest = Manifest {
            id: format!("{name}.{}", uuid::Uuid::new_v4().simple()),
            ..manifest
        };
        fs::write(staged.path().join(MANIFEST), serde_json::to_vec(&manifest)?)?;
        let renamed = fs::rename(staged.path(), images.join(name));
        self.find(name).with_context(|| {
            format!(
                "cannot store the image in {}: {renamed:?}",
                images.display()
            )
        })
    }

    pub fn sweep(&self, sweep: Sweep) -> Result<Vec<Cleaned>> {
        let name = |folder: &Path| {
            folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let cached = |item: PathBuf| {
            let modified = fs::metadata(&item)
                .and_then(|found| found.modified())
                .unwrap_or(SystemTime::UNIX_EPOCH);
            Cached {
                used: self.0.last_used(&name(&item)).unwrap_or(modified),
                bytes: folder_size(&item),
                item,
            }
        };
        if !sweep.is_bounded() {
            return Ok(Vec::new());
        }
        let images = self.0.list(IMAGES);
        let mut stale = sweep.select(images.iter().cloned().map(cached).collect());
        // Several images may share one agent's folder, which stays for as long as one of them does.
        let mut released = Vec::new();
        let mut needed = Vec::new();
        for image in &images {
            let Some(agent) = Manifest::read(image).and_then(|manifest| manifest.agent) else {
                continue;
            };
            if stale.iter().any(|cached| cached.item == *image) {
                released.push(agent);
            } else {
                needed.push(agent);
            }
        }
        for folder in self.0.list(AGENTS) {
            if needed.contains(&folder) {
                continue;
            }
            let agent = cached(folder);
            let is_old = agent.used.elapsed().is_ok_and(|age| age > UNCLAIMED_FOR);
            if is_old || released.contains(&agent.item) {
                stale.push(agent);
            }
        }
        if !sweep.dry_run {
            for cached in &stale {
                // The manifest goes first, so that half an image is never found.
                let _ = fs::remove_file(cached.item.join(MANIFEST));
                remove(&cached.item)?;
                self.0.forget(&name(&cached.item));
            }
        }
        Ok(stale.iter().map(|cached| cached.cleaned("image")).collect())
    }
}

/// Deletes a folder if it is there, read-only parts too.
pub fn remove(folder: &Path) -> Result<()> {
    crate::relay::program::remove(folder).context("cannot remove a folder")
}

fn walk(root: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> {
    let tops = SAVED
        .map(|name| root.join(name))
        .into_iter()
        .filter(|top| top.is_dir());
    tops.flat_map(|top| WalkDir::new(top).follow_root_links(false))
}

/// Keeps modes, times and links. Sockets and the like are left out.
fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in walk(from) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        let copied = match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir(&target),
            kind if kind.is_symlink() => {
                fs::read_link(entry.path()).and_then(|link| symlink(link, &target))
            }
            kind if kind.is_file() => fs::copy(entry.path(), &target)
                .and_then(|_| fs::File::open(&target)?.set_modified(entry.metadata()?.modified()?)),
            _ => Ok(()),
        };
        copied.with_context(|| format!("cannot copy {}", entry.path().display()))?;
    }
    Ok(())
}

fn mentions_path(entry: &walkdir::DirEntry, path: &str) -> bool {
    if entry.file_type().is_symlink() {
        return fs::read_link(entry.path()).is_ok_and(|target| target.starts_with(path));
    }
    let is_small_file = entry
        .metadata()
        .is_ok_and(|found| found.is_file() && found.len() <= MAX_REWRITTEN_BYTES);
    if !is_small_file {
        return false;
    }
    // A path of another length would break a binary file.
    fs::read_to_string(entry.path()).is_ok_and(|text| text.contains(path) && !text.contains('\0'))
}

fn rewrite(path: &Path, old: &str, new: &str) -> Result<Content> {
    let found = fs::symlink_metadata(path)?;
    if found.is_symlink() {
        let target = fs::read_link(path)?.to_string_lossy().replace(old, new);
        fs::remove_file(path)?;
        symlink(&target, path)?;
        return Ok(Content::new(ContentKind::Link, 0o777, target.into()));
    }
    let text = fs::read_to_string(path)?.replace(old, new);
    // The file may be read-only, so it is made anew.
    fs::remove_file(path)?;
    fs::write(path, &text)?;
    fs::set_permissions(path, found.permissions())?;
    Ok(Content::new(
        ContentKind::File,
        found.permissions().mode() & 0o7777,
        text.into(),
    ))
}
