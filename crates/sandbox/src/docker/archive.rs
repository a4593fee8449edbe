//! Tar archives for the engine: build contexts and uploads.

use std::fs::File;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result};
use bytes::Bytes;
use evalctl_base::tree::{Entry, Tree};
use futures_util::Stream;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// A tar archive in a temporary file. The same files always give the same bytes.
pub struct Archive(tar::Builder<File>);

/// A finished [`Archive`].
pub struct Packed {
    pub file: File,
    pub hash: String,
}

impl Archive {
    pub fn new() -> Result<Self> {
        Ok(Self(tar::Builder::new(
            tempfile::tempfile().context("cannot make a temporary file")?,
        )))
    }

    pub fn of(tree: &Tree) -> Result<Packed> {
        let mut archive = Self::new()?;
        for (path, entry) in tree.iter() {
            let added = archive.add_entry(path, entry);
            added.with_context(|| format!("cannot add {path} to the build context"))?;
        }
        archive.finish()
    }

    fn add_entry(&mut self, path: &str, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::File {
                content,
                executable,
            } => {
                let mode = if *executable { 0o755 } else { 0o644 };
                self.add(path, mode, content)
            }
            Entry::Link { target } => {
                let mut header = header(EntryType::Symlink, 0o777, 0);
                self.0.append_link(&mut header, path, target)
            }
            Entry::Folder => {
                let mut header = header(EntryType::Directory, 0o755, 0);
                self.0.append_data(&mut header, path, io::empty())
            }
        }
    }

    /// Adds to an archive that was finished.
    pub fn reopen(mut packed: Packed) -> Result<Self> {
        // A finished archive ends with two empty blocks, which the next entry must overwrite.
        packed.file.seek(io::SeekFrom::End(-1024))?;
        Ok(Self(tar::Builder::new(packed.file)))
    }

    pub fn add(&mut self, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
        self.0.append_data(
            &mut header(EntryType::Regular, mode, content.len() as u64),
            path,
            content,
        )
    }

    pub fn finish(self) -> Result<Packed> {
        let mut file = self.0.into_inner()?;
        let mut hash = Sha256::new();
        file.rewind()?;
        let mut chunk = vec![0; 1 << 20];
        while let count @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..count]);
        }
        file.rewind()?;
        Ok(Packed {
            file,
            hash: hex::encode(hash.finalize()),
        })
    }
}

impl Packed {
    pub fn stream(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(self.file), 256 << 10)
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    // The time is fixed for the hash's sake. It is not zero, because zip, and so Python's
    // packaging, cannot hold a time before 1980.
    header.set_mtime(1_000_000_000);
    header
}
