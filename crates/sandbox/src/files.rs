//! Putting, reading and removing files in a sandbox.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use evalctl_base::tree::{Entry, Tree};
use tokio::io::AsyncWriteExt;

use super::fetch::{Fetch, Fetched, WantedFile};
use super::link::{Link, Stream, unexpected};
use super::{Paths, names};
use crate::relay::message::{CHUNK, FileKind, Item, RelayReply, RelayRequest, Scan};
use crate::relay::wire::{Blob, Wire};

/// The most paths that [`Root::list`] gives.
const MAX_LISTED: usize = 100_000;
/// Paths in one request, so that even the longest fit.
pub(super) const BATCH: usize = 1000;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Missing,
    /// With fewer `bytes` than its `size` when the limit cut it.
    File {
        bytes: Vec<u8>,
        size: u64,
        mode: u32,
    },
    Dir,
    /// A link that dangles or leads outside, with its target.
    Link(String),
    /// A FIFO, socket or device, or something that cannot be opened.
    Special,
}

/// Something to create.
pub(super) enum Node {
    Folder,
    File(Bytes, u32),
    Link(Vec<u8>),
    /// Only a new time for a file that is there, in microseconds from now.
    Modified(u64),
}

impl From<&Entry> for Node {
    fn from(entry: &Entry) -> Self {
        match entry {
            Entry::Folder => Self::Folder,
            Entry::File {
                content,
                executable,
            } => Self::File(content.clone(), if *executable { 0o755 } else { 0o644 }),
            Entry::Link { target } => Self::Link(target.clone().into_bytes()),
        }
    }
}

/// A folder of a sandbox, such as its workspace. Paths are relative to it, and no link leads out of
/// it.
#[derive(Clone, Copy)]
pub(super) struct Root<'a> {
    pub link: &'a Link,
    pub path: &'a str,
}

impl Root<'_> {
    /// Makes `dir` and adds `tree` to it.
    pub async fn put(self, dir: &str, tree: &Tree, owner: Option<String>) -> Result<()> {
        let mut nodes = vec![(Blob(dir.as_bytes().to_vec()), Node::Folder)];
        for (path, entry) in tree.iter() {
            let path = names::relative(names::join(dir, path).into_bytes())?;
            nodes.push((path, entry.into()));
        }
        self.create(nodes, owner).await
    }

    pub async fn read(self, path: String, limit: u64) -> Result<Found> {
        let wanted = WantedFile {
            path: Blob(path.into_bytes()),
            limit,
            keep: true,
        };
        let fetched = Fetch::following_links(self, vec![wanted]).next().await?;
        Ok(match fetched {
            Fetched::Missing => Found::Missing,
            Fetched::Unreadable => Found::Special,
            Fetched::Found { stat, bytes, .. } => match stat.kind {
                FileKind::File => Found::File {
                    bytes,
                    size: stat.size,
                    mode: stat.mode,
                },
                FileKind::Folder => Found::Dir,
                FileKind::Link => Found::Link(names::to_text(&bytes)),
                FileKind::Special => Found::Special,
            },
        })
    }

    pub async fn list(self, dir: &str) -> Result<Vec<String>> {
        let scan = Scan {
            root: names::absolute(self.path, dir),
            skip: Vec::new(),
            delete: Vec::new(),
            prune: false,
        };
        let mut stream = self.link.open(&RelayRequest::Scan(scan))?;
        let mut paths = Vec::new();
        while paths.len() < MAX_LISTED {
            match stream.reply().await? {
                RelayReply::Entry(entry) if entry.stat.kind != FileKind::Folder => {
                    let Blob(path) = names::relative(entry.path.0)?;
                    paths.push(String::from_utf8_lossy(&path).into_owned());
                }
                RelayReply::Entry(_) | RelayReply::Unreadable(_) => {}
                RelayReply::Done => break,
                other => return Err(unexpected(other)),
            }
        }
        paths.sort();
        Ok(paths)
    }

    pub async fn delete(self, paths: Vec<Blob>) -> Result<()> {
        for batch in paths.chunks(BATCH) {
            let request = RelayRequest::Remove(self.path.to_owned(), batch.to_vec());
            self.link.call(&request).await?;
        }
        Ok(())
    }

    pub async fn create(self, nodes: Vec<(Blob, Node)>, owner: Option<String>) -> Result<()> {
        let mut stream = self
            .link
            .open(&RelayRequest::Put(self.path.to_owned(), owner))?;
        // If the relay stops taking files, its answer says why.
        let _ = send_nodes(&mut stream, nodes).await;
        stream.done().await.context("cannot write to the sandbox")
    }
}

async fn send_nodes(stream: &mut Stream, nodes: Vec<(Blob, Node)>) -> std::io::Result<()> {
    let mut out = Vec::new();
    for (path, node) in nodes {
        let (item, content) = match node {
            Node::Folder => (Item::Folder(path), Bytes::new()),
            Node::Link(target) => (Item::Link(path, Blob(target)), Bytes::new()),
            Node::Modified(after) => (Item::Modified(path, after), Bytes::new()),
            Node::File(content, mode) => (Item::File(path, mode), content),
        };
        item.put_sized(&mut out);
        for chunk in content.chunks(CHUNK) {
            Item::Data(Blob(chunk.to_vec())).put_sized(&mut out);
            if out.len() >= CHUNK {
                stream.write_all(&std::mem::take(&mut out)).await?;
            }
        }
    }
    stream.write_all(&out).await?;
    stream.shutdown().await
}

/// Splits a path into the sandbox's folder that holds it, or else `/`, and the rest.
pub(super) fn split_at_root<'a>(paths: &'a Paths, path: &str) -> Result<(&'a str, String)> {
    ensure!(!path.contains('\0'), "{path:?} is not a path");
    let path = names::absolute(&paths.workspace, path);
    let roots = [
        &paths.workspace,
        &paths.home,
        &paths.checks_home,
        &paths.agent,
        &paths.scratch,
    ];
    let holders = roots
        .into_iter()
        .filter_map(|root| Some((root.as_str(), names::below(root, &path)?)));
    // The workspace may lie inside the home, so the innermost folder wins.
    let (root, rest) = holders
        .max_by_key(|(root, _)| root.len())
        .unwrap_or(("/", &path[1..]));
    Ok((root, rest.to_owned()))
}
