//! Moves files into and out of the sandbox.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Take, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::channel::{Channel, read_chunk};
use super::disk::{self, at};
use super::message::{Item, Read, RelayReply};
use super::users::User;
use super::wire::{Blob, Wire, invalid};
use super::{NextStep, RelayState, StreamTask, sys};

pub struct Putting {
    root: PathBuf,
    owner: Option<User>,
    /// The file that `Data` goes to.
    file: Option<(File, PathBuf)>,
    /// The folder of the previous item, which is known to be real.
    last_folder: Option<PathBuf>,
    /// When the first `Modified` came.
    first_modified: Option<SystemTime>,
}

impl Putting {
    pub fn new(root: PathBuf, owner: Option<User>) -> io::Result<Self> {
        if !root.is_dir() {
            disk::renew(&root, owner.as_ref())?;
        }
        Ok(Self {
            root,
            owner,
            file: None,
            last_folder: None,
            first_modified: None,
        })
    }

    /// Makes way for a new file or link.
    fn clear(&mut self, relative: &Path) -> io::Result<PathBuf> {
        let folder = relative
            .parent()
            .ok_or_else(|| invalid("a file needs a name"))?;
        if self.last_folder.as_deref() != Some(folder) {
            disk::make_below(&self.root, folder, self.owner.as_ref())?;
            self.last_folder = Some(folder.to_path_buf());
        }
        let path = self.root.join(relative);
        disk::remove(&path)?;
        Ok(path)
    }

    fn set_modified(&mut self, relative: &Path, after: Duration) -> io::Result<()> {
        let time = *self.first_modified.get_or_insert_with(SystemTime::now) + after;
        let path = fs::canonicalize(&self.root)?.join(relative);
        // No link is followed, and a FIFO is not opened.
        if fs::canonicalize(&path)? == path && path.is_file() {
            File::open(&path)?.set_modified(time)?;
        }
        Ok(())
    }

    fn put(&mut self, item: Item) -> io::Result<()> {
        match item {
            Item::Folder(path) => {
                disk::make_below(&self.root, disk::path(&path), self.owner.as_ref()).map(drop)
            }
            Item::Link(path, target) => {
                let path = self.clear(disk::path(&path))?;
                symlink(disk::path(&target), &path)
                    .and_then(|()| disk::give(&path, self.owner.as_ref()))
                    .map_err(at(&path))
            }
            Item::File(path, mode) => {
                let path = self.clear(disk::path(&path))?;
                let file = File::create_new(&path).map_err(at(&path))?;
                disk::give(&path, self.owner.as_ref())?;
                file.set_permissions(Permissions::from_mode(mode))?;
                self.file = Some((file, path));
                Ok(())
            }
            Item::Modified(path, microseconds) => {
                // A file that is gone, or that nobody may open, has no age that could matter.
                let _ = self.set_modified(disk::path(&path), Duration::from_micros(microseconds));
                Ok(())
            }
            Item::Data(bytes) => {
                let (file, path) = self
                    .file
                    .as_mut()
                    .ok_or_else(|| invalid("content without a file"))?;
                file.write_all(&bytes.0).map_err(at(path))
            }
        }
    }
}

impl StreamTask for Putting {
    fn step(&mut self, channel: &mut Channel, _: &mut RelayState) -> io::Result<NextStep> {
        let mut used = 0;
        while let Some((item, size)) = Item::take_sized(&channel.input()[used..])? {
            self.put(item)?;
            used += size;
        }
        channel.consume(used);
        if !channel.is_drained() && !channel.closed {
            return Ok(NextStep::Wait);
        }
        channel.reply(&RelayReply::Done);
        Ok(NextStep::Done)
    }
}

pub struct Reading {
    root: PathBuf,
    paths: std::vec::IntoIter<(Blob, u64)>,
    follow: bool,
    file: Option<Take<File>>,
}

impl Reading {
    pub fn new(read: Read) -> Self {
        let root = fs::canonicalize(&read.root).unwrap_or_else(|_| read.root.into());
        Self {
            root,
            paths: read.paths.into_iter(),
            follow: read.follow,
            file: None,
        }
    }

    /// Where `relative` leads, or else the first link on the way, if it would dangle or lead
    /// outside the root.
    fn resolve(&self, relative: &Path) -> PathBuf {
        if !self.follow {
            return self.root.join(relative);
        }
        let mut path = self.root.clone();
        for part in relative {
            path.push(part);
            match fs::canonicalize(&path) {
                Ok(real) if real.starts_with(&self.root) => path = real,
                _ => break,
            }
        }
        path
    }

    fn begin(&mut self, relative: &Path, limit: u64, channel: &mut Channel) -> io::Result<()> {
        let path = self.resolve(relative);
        let mut found = fs::symlink_metadata(&path)?;
        let target = if found.is_symlink() {
            Some(fs::read_link(&path)?)
        } else {
            None
        };
        if found.is_file() {
            // It may have become a FIFO since, whose opening would block.
            let file = File::options()
                .read(true)
                .custom_flags(sys::O_NONBLOCK)
                .open(&path)?;
            found = file.metadata()?;
            if found.is_file() {
                self.file = Some(file.take(limit.min(found.len())));
            }
        }
        channel.reply(&RelayReply::Found(disk::stat(&found)));
        if let Some(target) = target {
            channel.reply(&RelayReply::Data(disk::blob(&target)));
        }
        if self.file.is_none() {
            channel.reply(&RelayReply::Done);
        }
        Ok(())
    }
}

impl StreamTask for Reading {
    fn step(&mut self, channel: &mut Channel, _: &mut RelayState) -> io::Result<NextStep> {
        if !channel.has_room() {
            return Ok(NextStep::Wait);
        }
        while channel.has_room() && !channel.closed {
            if let Some(file) = &mut self.file {
                match read_chunk(file) {
                    Some(chunk) => channel.reply(&RelayReply::Data(Blob(chunk))),
                    None => {
                        self.file = None;
                        channel.reply(&RelayReply::Done);
                    }
                }
                continue;
            }
            let Some((path, limit)) = self.paths.next() else {
                return Ok(NextStep::Done);
            };
            if let Err(error) = self.begin(disk::path(&path), limit, channel) {
                let reply = if disk::is_absent(&error) {
                    RelayReply::Missing
                } else {
                    RelayReply::Unreadable(path)
                };
                channel.reply(&reply);
            }
        }
        Ok(if channel.closed {
            NextStep::Done
        } else {
            NextStep::After(Duration::ZERO)
        })
    }
}
