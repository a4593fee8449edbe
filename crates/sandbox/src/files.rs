//! Putting, reading and removing files in a sandbox.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use evalctl_base::tree::{Entry, Tree};
use tokio::io::AsyncWriteExt;

use super::fetch::{Fetch, Fetched, Wanted};
use super::link::unexpected;
use super::{Kind, Role, Sandbox, names};
use crate::relay::message::{CHUNK, FileKind, Item, Reply, Request, Scan};
use crate::relay::wire::{Blob, Wire};

/// The most paths that [`Sandbox::list`] gives.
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

impl Sandbox {
    /// Makes `dir` and adds `tree` to it. Whatever is in the way is replaced, and no link of the agent's is followed.
    pub async fn put(&self, dir: &str, tree: &Tree, owner: Role) -> Result<()> {
        let (root, dir) = self.locate_to_change(dir).await?;
        let mut nodes = vec![(Blob(dir.clone().into_bytes()), Node::Folder)];
        for (path, entry) in tree.iter() {
            nodes.push((
                names::relative(names::join(&dir, path).into_bytes())?,
                entry.into(),
            ));
        }
        self.create(root, nodes, owner).await
    }

    pub async fn write(
        &self,
        path: &str,
        bytes: impl Into<Bytes>,
        mode: u32,
        owner: Role,
    ) -> Result<()> {
        let node = Node::File(bytes.into(), mode);
        let (root, path) = self.locate_to_change(path).await?;
        self.create(
            root,
            vec![(names::relative(path.into_bytes())?, node)],
            owner,
        )
        .await
    }

    /// Reads up to `limit` bytes. Links are followed while they stay in the workspace, or the like, that holds `path`.
    pub async fn read(&self, path: &str, limit: u64) -> Result<Found> {
        let (root, path) = self.locate(path).await?;
        let wanted = Wanted {
            path: Blob(path.into_bytes()),
            limit,
            keep: true,
        };
        Ok(
            match Fetch::new(&self.0.link, root, vec![wanted], true)
                .next()
                .await?
            {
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
            },
        )
    }

    /// The first 100,000 files and links below `dir`, relative to it and sorted.
    pub async fn list(&self, dir: &str) -> Result<Vec<String>> {
        let (root, dir) = self.locate(dir).await?;
        let scan = Scan {
            root: names::absolute(root, &dir),
            skip: Vec::new(),
            delete: Vec::new(),
            prune: false,
        };
        let (mut stream, mut paths) = (self.0.link.open(&Request::Scan(scan))?, Vec::new());
        while paths.len() < MAX_LISTED {
            match stream.reply().await? {
                Reply::Entry(entry) if entry.stat.kind != FileKind::Folder => {
                    paths.push(
                        String::from_utf8_lossy(&names::relative(entry.path.0)?.0).into_owned(),
                    );
                }
                Reply::Entry(_) | Reply::Unreadable(_) => {}
                Reply::Done => break,
                other => return Err(unexpected(other)),
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Deletes files, links and whole folders. One that is missing, or lies behind a link, is passed over.
    pub async fn remove(&self, paths: &[String]) -> Result<()> {
        let mut located = Vec::new();
        for path in paths {
            let (root, path) = self.locate_to_change(path).await?;
            located.push((root, names::relative(path.into_bytes())?));
        }
        for group in located.chunk_by(|a, b| a.0 == b.0) {
            self.delete(
                group[0].0,
                group.iter().map(|(_, path)| path.clone()).collect(),
            )
            .await?;
        }
        Ok(())
    }

    pub(super) async fn delete(&self, root: &str, paths: Vec<Blob>) -> Result<()> {
        for batch in paths.chunks(BATCH) {
            self.0
                .link
                .call(&Request::Remove(root.to_owned(), batch.to_vec()))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn create(
        &self,
        root: &str,
        nodes: Vec<(Blob, Node)>,
        owner: Role,
    ) -> Result<()> {
        let mut stream = self
            .0
            .link
            .open(&Request::Put(root.to_owned(), self.user_of(owner)))?;
        let send = async {
            let mut out = Vec::new();
            for (path, node) in nodes {
                let (item, content) = match node {
                    Node::Folder => (Item::Folder(path), Bytes::new()),
                    Node::Link(target) => (Item::Link(path, Blob(target)), Bytes::new()),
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
        };
        // If the relay stops taking files, its answer says why.
        let _ = send.await;
        stream.done().await.context("cannot write to the sandbox")
    }

    /// Splits a path into the sandbox's folder that holds it, or else `/`, and the rest.
    async fn locate(&self, path: &str) -> Result<(&str, String)> {
        let paths = &self.0.paths;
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
        let (root, rest) = holders
            .max_by_key(|(root, _)| root.len())
            .unwrap_or(("/", &path[1..]));
        if root == paths.checks_home {
            self.prepare_checks_home().await?;
        }
        Ok((root, rest.to_owned()))
    }

    async fn locate_to_change(&self, path: &str) -> Result<(&str, String)> {
        match self.locate(path).await? {
            ("/", _) if self.0.kind == Kind::Local => {
                bail!(
                    "{path} is outside the local sandbox; use a path in the workspace, or the Docker sandbox"
                )
            }
            located => Ok(located),
        }
    }
}
