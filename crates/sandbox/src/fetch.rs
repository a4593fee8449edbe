//! Reads many files from a sandbox, one after another, without a round trip for each.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::files::{BATCH, Root};
use super::link::{Stream, unexpected};
use crate::relay::message::{FileKind, Read, RelayReply, RelayRequest, Stat};
use crate::relay::wire::Blob;

const MAX_LINK_TARGET: u64 = 4096;

pub struct WantedFile {
    pub path: Blob,
    /// How many bytes to read.
    pub limit: u64,
    /// Keeps the bytes, rather than only their hash.
    pub keep: bool,
}

pub enum Fetched {
    Missing,
    Unreadable,
    /// `sha256` is unset when less than the whole was read.
    Found {
        stat: Stat,
        sha256: Option<[u8; 32]>,
        bytes: Vec<u8>,
    },
}

pub struct Fetch<'a> {
    root: Root<'a>,
    follow: bool,
    wanted: VecDeque<WantedFile>,
    /// The current batch, and how many of its files are still to come.
    batch: Option<(Stream, usize)>,
}

impl<'a> Fetch<'a> {
    /// Reads each link as a link.
    pub fn new(root: Root<'a>, wanted: Vec<WantedFile>) -> Self {
        Self {
            root,
            follow: false,
            wanted: wanted.into(),
            batch: None,
        }
    }

    /// Follows the links that stay below `root`.
    pub fn following_links(root: Root<'a>, wanted: Vec<WantedFile>) -> Self {
        Self {
            follow: true,
            ..Self::new(root, wanted)
        }
    }

    /// Asks for the next files, and returns their stream and their number.
    fn open_batch(&self) -> Result<(Stream, usize)> {
        let files = self.wanted.iter().take(BATCH);
        let paths: Vec<_> = files.map(|file| (file.path.clone(), file.limit)).collect();
        let count = paths.len();
        let read = Read {
            root: self.root.path.to_owned(),
            paths,
            follow: self.follow,
        };
        Ok((self.root.link.open(&RelayRequest::Read(read))?, count))
    }

    /// The next file, in the order in which they were wanted.
    pub async fn next(&mut self) -> Result<Fetched> {
        let (stream, left) = match self.batch.take().filter(|(_, left)| *left > 0) {
            Some(batch) => batch,
            None => self.open_batch()?,
        };
        let wanted = self.wanted.pop_front().context("no file is left to read")?;
        let (stream, _) = self.batch.insert((stream, left - 1));
        match stream.reply().await? {
            RelayReply::Missing => Ok(Fetched::Missing),
            RelayReply::Unreadable(_) => Ok(Fetched::Unreadable),
            RelayReply::Found(stat) => content(stream, stat, &wanted).await,
            other => Err(unexpected(other)),
        }
    }
}

async fn content(stream: &mut Stream, stat: Stat, wanted: &WantedFile) -> Result<Fetched> {
    let limit = if stat.kind == FileKind::Link {
        MAX_LINK_TARGET
    } else {
        wanted.limit
    };
    let mut hash = Sha256::new();
    let mut bytes = Vec::new();
    let mut length = 0;
    loop {
        match stream.reply().await? {
            RelayReply::Data(Blob(chunk)) => {
                length += chunk.len() as u64;
                ensure!(
                    length <= limit,
                    "the sandbox sent more of a file than was asked for"
                );
                hash.update(&chunk);
                if wanted.keep {
                    bytes.extend_from_slice(&chunk);
                }
            }
            RelayReply::Done => {
                let sha256 = if length == stat.size {
                    Some(hash.finalize().into())
                } else {
                    None
                };
                return Ok(Fetched::Found {
                    stat,
                    sha256,
                    bytes,
                });
            }
            other => return Err(unexpected(other)),
        }
    }
}
