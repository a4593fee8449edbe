//! File operations that an agent's links cannot lead astray.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use super::message::{FileKind, Stat};
use super::users::User;
use super::wire::Blob;

pub fn path(blob: &Blob) -> &Path {
    Path::new(OsStr::from_bytes(&blob.0))
}

pub fn blob(path: &Path) -> Blob {
    Blob(path.as_os_str().as_bytes().to_vec())
}

/// Names the path in an error.
pub fn at(path: impl AsRef<Path>) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(
            error.kind(),
            format!("{}: {error}", path.as_ref().display()),
        )
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

pub fn stat(metadata: &Metadata) -> Stat {
    let permissions = metadata.mode() & 0o7777;
    let (kind, mode, size) = match metadata.file_type() {
        kind if kind.is_file() => (FileKind::File, permissions, metadata.len()),
        kind if kind.is_dir() => (FileKind::Folder, permissions, 0),
        kind if kind.is_symlink() => (FileKind::Link, 0o777, metadata.len()),
        _ => (FileKind::Special, permissions, 0),
    };
    Stat {
        kind,
        mode,
        size,
        inode: metadata.ino(),
    }
}

pub fn give(path: &Path, owner: Option<&User>) -> io::Result<()> {
    match owner {
        Some(owner) => lchown(path, Some(owner.uid), Some(owner.gid)),
        None => Ok(()),
    }
}

/// Deletes a file, link or whole folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // A relay that is not root cannot empty a read-only folder, such as those of Go's
            // module cache.
            walk(path, unlock)?;
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    match removed {
        Err(error) if !is_absent(&error) => Err(at(path)(error)),
        _ => Ok(()),
    }
}

fn unlock(path: &Path, found: &Metadata) -> io::Result<()> {
    if found.is_dir() && found.mode() & 0o700 != 0o700 {
        fs::set_permissions(path, Permissions::from_mode(found.mode() | 0o700))?;
    }
    Ok(())
}

/// The image's own links, such as `/bin`, are followed. Below any other root they may be the
/// agent's.
fn inspect(root: &Path, path: &Path) -> io::Result<Metadata> {
    if root == Path::new("/") {
        fs::metadata(path)
    } else {
        fs::symlink_metadata(path)
    }
}

/// Deletes `relative`, unless it lies behind a link.
pub fn remove_below(root: &Path, relative: &Path) -> io::Result<()> {
    let mut folder = root.to_path_buf();
    for part in relative.parent().unwrap_or(Path::new("")) {
        folder.push(part);
        match inspect(root, &folder) {
            Ok(found) if found.is_dir() => unlock(&folder, &found)?,
            _ => return Ok(()),
        }
    }
    remove(&root.join(relative))
}

/// Makes each part of `relative` a real folder, replacing whatever else is there.
pub fn make_below(root: &Path, relative: &Path, owner: Option<&User>) -> io::Result<PathBuf> {
    let mut folder = root.to_path_buf();
    for part in relative {
        folder.push(part);
        match inspect(root, &folder) {
            Ok(found) if found.is_dir() => unlock(&folder, &found)?,
            _ => renew(&folder, owner)?,
        }
    }
    Ok(folder)
}

/// Puts an empty folder at `path`.
pub fn renew(path: &Path, owner: Option<&User>) -> io::Result<()> {
    remove(path)?;
    fs::create_dir_all(path)
        .and_then(|()| give(path, owner))
        .map_err(at(path))
}

pub fn hand_over(folder: &Path, owner: &User) -> io::Result<()> {
    let visit = |path: &Path, found: &Metadata| {
        if found.uid() == owner.uid {
            Ok(())
        } else {
            give(path, Some(owner))
        }
    };
    fs::canonicalize(folder)
        .and_then(|real| walk(&real, visit))
        .map_err(at(folder))
}

/// The space taken by the files below `roots` that have changed `since` a time. The walk stays on
/// each root's own file system, and passes over what it cannot read.
pub fn bytes_written(roots: &[String], since: u64) -> u64 {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for root in roots {
        let device = fs::metadata(root).map_or(0, |found| found.dev());
        let mut queue = vec![PathBuf::from(root)];
        while let Some(path) = queue.pop() {
            let Ok(found) = fs::symlink_metadata(&path) else {
                continue;
            };
            let is_new = found.ctime() >= since as i64;
            // One root may lie in another, and a file may have several names.
            let is_elsewhere = found.is_dir() && found.dev() != device;
            if is_elsewhere
                || ((found.is_dir() || is_new) && !seen.insert((found.dev(), found.ino())))
            {
                continue;
            }
            if is_new {
                bytes += found.blocks() * 512;
            }
            if found.is_dir() {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                queue.extend(entries.map(|entry| entry.path()));
            }
        }
    }
    bytes
}

/// Visits a folder before its content, and follows no link.
fn walk(root: &Path, visit: impl Fn(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut queue = vec![root.to_path_buf()];
    while let Some(path) = queue.pop() {
        let found = fs::symlink_metadata(&path)?;
        visit(&path, &found)?;
        if found.is_dir() {
            for entry in fs::read_dir(&path)? {
                queue.push(entry?.path());
            }
        }
    }
    Ok(())
}
