//! A prepared workspace in one file on the host: the bytes of its files, then an index, then where
//! that starts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use super::artefacts::HEAD_BYTES;
use super::{Content, scan_request, unread_content};
use crate::fetch::{Fetch, Fetched, WantedFile};
use crate::files::{Found, Root};
use crate::link::unexpected;
use crate::names;
use crate::relay::message::{FileKind, RelayReply, Stat};
use crate::relay::wire::{Blob, Wire, wire_struct};

/// Past these, only a file's hash is kept, and a change to it has no diff. Shallow files come
/// first.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_BYTES: u64 = 512 << 20;

pub struct Stored {
    pub stat: Stat,
    sha256: Option<Blob>,
    /// Where its bytes are, or only the first of them if it is over [`MAX_FILE_BYTES`].
    offset: Option<u64>,
}
wire_struct!(Stored: stat, sha256, offset);

impl Stored {
    /// Without its bytes.
    pub fn content(&self) -> Option<Content> {
        Some(Content {
            sha256: self.sha256.as_ref().map(|hash| hex::encode(&hash.0)),
            ..unread_content(self.stat)?
        })
    }
}

#[derive(Default)]
pub struct Snapshot {
    /// Folders too, by path.
    pub entries: BTreeMap<String, Stored>,
    file: Option<Mutex<File>>,
}

impl Snapshot {
    pub fn load(path: &Path) -> Result<Self> {
        let mut file = File::options().read(true).write(true).open(path)?;
        // The last eight bytes say where the index starts.
        let end = file.seek(SeekFrom::End(-8))?;
        let mut start = [0; 8];
        file.read_exact(&mut start)?;
        let start = file.seek(SeekFrom::Start(u64::from_le_bytes(start)))?;
        let mut index = Vec::new();
        (&file)
            .take(end.saturating_sub(start))
            .read_to_end(&mut index)?;
        let entries = Vec::<(String, Stored)>::from_bytes(&index)?
            .into_iter()
            .collect();
        // `clean` takes this time for that of the last use.
        file.set_modified(SystemTime::now())?;
        Ok(Self {
            entries,
            file: Some(Mutex::new(file)),
        })
    }

    /// Reads the whole workspace of a fresh sandbox into `path`.
    pub async fn take(workspace: Root<'_>, path: &Path) -> Result<Self> {
        let (mut entries, wanted) = list(workspace).await?;
        let temporary =
            tempfile::NamedTempFile::new_in(path.parent().context("a baseline needs a folder")?)?;
        let mut out = BufWriter::new(temporary.as_file());
        let mut length = 0u64;
        let kept: Vec<bool> = wanted.iter().map(|file| file.keep).collect();
        let mut fetch = Fetch::new(workspace, wanted);
        let files = entries
            .iter_mut()
            .filter(|(_, stored)| stored.stat.kind != FileKind::Folder);
        for ((name, stored), kept) in files.zip(kept) {
            let Fetched::Found {
                sha256: Some(sha256),
                bytes,
                ..
            } = fetch.next().await?
            else {
                bail!("cannot read {name} in the workspace");
            };
            stored.sha256 = Some(Blob(sha256.into()));
            if kept {
                stored.offset = Some(length);
            }
            out.write_all(&bytes)?;
            length += bytes.len() as u64;
        }
        for (name, stored) in &mut entries {
            if stored.stat.kind == FileKind::File
                && stored.stat.size > MAX_FILE_BYTES
                && let Found::File { bytes, .. } = workspace.read(name.clone(), HEAD_BYTES).await?
                && bytes.len() as u64 == HEAD_BYTES
            {
                stored.offset = Some(length);
                out.write_all(&bytes)?;
                length += HEAD_BYTES;
            }
        }
        out.write_all(&entries.to_bytes())?;
        out.write_all(&length.to_le_bytes())?;
        out.into_inner()
            .map_err(|error| error.into_error())?
            .sync_data()?;
        Ok(Self {
            entries: entries.into_iter().collect(),
            file: Some(Mutex::new(temporary.persist(path)?)),
        })
    }

    pub fn bytes(&self, stored: &Stored) -> Result<Option<Bytes>> {
        if stored.stat.size > MAX_FILE_BYTES {
            return Ok(None);
        }
        self.read(stored, stored.stat.size)
    }

    pub fn head(&self, stored: &Stored) -> Result<Option<Bytes>> {
        self.read(stored, stored.stat.size.min(HEAD_BYTES))
    }

    fn read(&self, stored: &Stored, length: u64) -> Result<Option<Bytes>> {
        let (Some(file), Some(offset)) = (&self.file, stored.offset) else {
            return Ok(None);
        };
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = vec![0; length as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)
            .context("the cached baseline is damaged; run `evalctl clean --all`")?;
        Ok(Some(bytes.into()))
    }
}

/// Every entry, and what to read of those that are not folders.
async fn list(workspace: Root<'_>) -> Result<(Vec<(String, Stored)>, Vec<WantedFile>)> {
    let mut stream = workspace.link.open(&scan_request(workspace.path, false))?;
    let mut entries = Vec::new();
    let mut wanted = Vec::new();
    let mut room = MAX_TOTAL_BYTES;
    loop {
        let entry = match stream.reply().await? {
            RelayReply::Entry(entry) => entry,
            RelayReply::Done => return Ok((entries, wanted)),
            RelayReply::Unreadable(path) => {
                bail!("cannot read {} in the workspace", names::to_text(&path.0))
            }
            other => return Err(unexpected(other)),
        };
        let path = names::relative(entry.path.0)?;
        let stat = entry.stat;
        entries.push((
            names::to_text(&path.0),
            Stored {
                stat,
                sha256: None,
                offset: None,
            },
        ));
        if stat.kind != FileKind::Folder {
            let keep = stat.size <= MAX_FILE_BYTES.min(room);
            if keep {
                room -= stat.size;
            }
            wanted.push(WantedFile {
                path,
                limit: stat.size,
                keep,
            });
        }
    }
}
