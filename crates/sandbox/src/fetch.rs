//! Reads many files from a sandbox, one after another, without a round trip for each.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::files::BATCH;
use super::link::{Link, Stream, unexpected};
use crate::relay::message::{FileKind, Read, Reply, Request, Stat};
use crate::relay::wire::Blob;

const MAX_LINK_TARGET: u64 = 4096;

pub struct Wanted {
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
    link: &'a Link,
    root: &'a str,
    follow: bool,
    wanted: VecDeque<Wanted>,
    /// The current batch, and how many of its files are still to come.
    batch: Option<(Stream, usize)>,
}

impl<'a> Fetch<'a> {
    pub fn new(link: &'a Link, root: &'a str, wanted: Vec<Wanted>, follow: bool) -> Self {
        Self {
            link,
            root,
            follow,
            wanted: wanted.into(),
            batch: None,
        }
    }

    /// The next file, in the order in which they were wanted.
    pub async fn next(&mut self) -> Result<Fetched> {
        let (stream, left) = match self.batch.take().filter(|(_, left)| *left > 0) {
            Some(batch) => batch,
            None => {
                let paths: Vec<_> = self
                    .wanted
                    .iter()
                    .take(BATCH)
                    .map(|file| (file.path.clone(), file.limit))
                    .collect();
                let count = paths.len();
                let read = Read {
                    root: self.root.to_owned(),
                    paths,
                    follow: self.follow,
                };
                (self.link.open(&Request::Read(read))?, count)
            }
        };
        let wanted = self.wanted.pop_front().context("no file is left to read")?;
        let (stream, _) = self.batch.insert((stream, left - 1));
        match stream.reply().await? {
            Reply::Missing => Ok(Fetched::Missing),
            Reply::Unreadable(_) => Ok(Fetched::Unreadable),
            Reply::Found(stat) => content(stream, stat, &wanted).await,
            other => Err(unexpected(other)),
        }
    }
}

async fn content(stream: &mut Stream, stat: Stat, wanted: &Wanted) -> Result<Fetched> {
    let limit = if stat.kind == FileKind::Link {
        MAX_LINK_TARGET
    } else {
        wanted.limit
    };
    let (mut hash, mut bytes, mut length) = (Sha256::new(), Vec::new(), 0);
    loop {
        match stream.reply().await? {
            Reply::Data(Blob(chunk)) => {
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
            Reply::Done => {
                let sha256 = (length == stat.size).then(|| hash.finalize().into());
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
