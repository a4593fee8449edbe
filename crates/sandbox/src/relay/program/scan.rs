//! Lists a folder, and tells what has been touched since the sandbox started.
//!
//! "Touched" rests on ctime, which every change to a file moves and no process in a sandbox can
//! set.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::channel::Channel;
use super::message::{Entry, RelayReply, Scan};
use super::{NextStep, RelayState, StreamTask, disk, sys};

fn ctime(metadata: &Metadata) -> i128 {
    i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec())
}

fn mtime(metadata: &Metadata) -> u64 {
    let nanoseconds =
        i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    nanoseconds.clamp(0, u64::MAX.into()) as u64
}

/// When the sandbox started, by the file system's own clock, which is coarser than the system's.
pub struct Started {
    ctime: i128,
    wall: SystemTime,
    steady: Instant,
}

impl Started {
    pub fn mark(folder: &Path) -> io::Result<Self> {
        let marker = folder.join(".started");
        let file = fs::File::create(&marker).map_err(disk::at(&marker))?;
        let ctime = ctime(&file.metadata()?);
        drop(file);
        fs::remove_file(&marker)?;
        Ok(Self {
            ctime,
            wall: SystemTime::now(),
            steady: Instant::now(),
        })
    }

    /// The earliest ctime that a later change can have. If the clock has been set back, there is
    /// none.
    fn threshold(&self) -> i128 {
        let steady = self.steady.elapsed();
        let on_time = self
            .wall
            .elapsed()
            .is_ok_and(|wall| wall + Duration::from_millis(50) >= steady);
        if on_time { self.ctime } else { i128::MIN }
    }
}

/// On an overlay file system, the first change below a folder copies that folder to the top layer,
/// which gives it a new ctime. So an untouched folder holds no change at any depth, and need not be
/// entered.
pub struct Scanning {
    request: Scan,
    threshold: i128,
    folders: VecDeque<PathBuf>,
    current: Option<(PathBuf, ReadDir)>,
}

impl Scanning {
    pub fn new(mut request: Scan, started: Option<&Started>) -> Self {
        request.prune =
            request.prune && sys::is_init() && is_plain_overlay(Path::new(&request.root));
        let threshold = started.map_or(i128::MIN, Started::threshold);
        Self {
            request,
            threshold,
            folders: VecDeque::from([PathBuf::new()]),
            current: None,
        }
    }

    fn visit(&mut self, entry: &DirEntry, path: &Path) -> io::Result<Option<Entry>> {
        let named = |names: &[String]| {
            names
                .iter()
                .any(|name| Some(OsStr::new(name)) == path.file_name())
        };
        if named(&self.request.delete) {
            disk::remove(&entry.path())?;
            return Ok(None);
        }
        if named(&self.request.skip) {
            return Ok(None);
        }
        let found = entry.metadata()?;
        let touched = ctime(&found) >= self.threshold;
        let pruned = found.is_dir() && self.request.prune && !touched;
        if found.is_dir() && !pruned {
            self.folders.push_back(path.to_path_buf());
        }
        Ok(Some(Entry {
            path: disk::blob(path),
            stat: disk::stat(&found),
            touched,
            pruned,
            modified: mtime(&found),
        }))
    }

    /// Does one entry's work. False when none is left.
    fn advance(&mut self, channel: &mut Channel) -> bool {
        let next = self
            .current
            .as_mut()
            .and_then(|(folder, entries)| Some((folder, entries.next()?)));
        let (path, result) = match next {
            Some((folder, Ok(entry))) => {
                let path = folder.join(entry.file_name());
                let result = self.visit(&entry, &path);
                (path, result)
            }
            Some((folder, Err(error))) => (folder.clone(), Err(error)),
            None => {
                self.current = None;
                let Some(folder) = self.folders.pop_front() else {
                    return false;
                };
                match fs::read_dir(Path::new(&self.request.root).join(&folder)) {
                    Ok(entries) => {
                        self.current = Some((folder, entries));
                        return true;
                    }
                    Err(error) => (folder, Err(error)),
                }
            }
        };
        match result {
            Ok(Some(entry)) => channel.reply(&RelayReply::Entry(entry)),
            Err(error) if !disk::is_absent(&error) => {
                channel.reply(&RelayReply::Unreadable(disk::blob(&path)))
            }
            _ => {}
        }
        true
    }
}

impl StreamTask for Scanning {
    fn step(&mut self, channel: &mut Channel, _: &mut RelayState) -> io::Result<NextStep> {
        if !channel.has_room() {
            return Ok(NextStep::Wait);
        }
        while channel.has_room() {
            if channel.closed || !self.advance(channel) {
                channel.reply(&RelayReply::Done);
                return Ok(NextStep::Done);
            }
        }
        Ok(NextStep::After(Duration::ZERO))
    }
}

fn is_plain_overlay(folder: &Path) -> bool {
    let (Ok(folder), Ok(mounts)) = (
        fs::canonicalize(folder),
        fs::read_to_string("/proc/self/mountinfo"),
    ) else {
        return false;
    };
    lies_on_plain_overlay(&folder, &mounts)
}

/// The root is an overlay on which hard links are broken by a write, and nothing is mounted above
/// or below `folder`.
fn lies_on_plain_overlay(folder: &Path, mountinfo: &str) -> bool {
    let mut related = Vec::new();
    for line in mountinfo.lines() {
        // The fifth field is the mount point, with each space written in octal.
        let Some(point) = line.split(' ').nth(4) else {
            continue;
        };
        let point = PathBuf::from(point.replace("\\040", " "));
        if folder.starts_with(&point) || point.starts_with(folder) {
            related.push((point, line));
        }
    }
    let [(point, line)] = related.as_slice() else {
        return false;
    };
    point == Path::new("/") && line.contains(" - overlay ") && !line.contains("index=on")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_overlay_is_pruned() {
        let root =
            "1 0 0:1 / / rw - overlay overlay rw,lowerdir=/a\n2 1 0:2 / /proc rw - proc proc rw\n";
        let plain = |mounts: &str| lies_on_plain_overlay(Path::new("/app"), mounts);
        assert!(plain(root));
        assert!(!plain(&format!(
            "{root}3 1 8:1 /v /app/data rw - ext4 /dev/sda rw\n"
        )));
        assert!(!plain(&root.replace("lowerdir", "index=on,lowerdir")));
        assert!(!plain(&root.replace("- overlay", "- btrfs")));
    }
}
