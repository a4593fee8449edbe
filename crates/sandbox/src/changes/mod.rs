//! Finds what changed in a workspace, against a baseline that is kept on the host.
//!
//! The relay lists what has been touched since the sandbox started. Only that is read, and compared
//! by hash.

mod artefacts;
mod baseline;
mod bulk;
mod capture;
mod listing;
mod rebuild;
mod restore;
mod snapshot;
mod types;
mod write_order;

pub use baseline::Baseline;
pub(crate) use capture::compare;
pub(crate) use restore::{apply, restore};
pub use types::{Bulk, CACHES, Capture, Change, ChangeKind, Changes, Content, ContentKind};

use crate::relay::message::{FileKind, RelayRequest, Scan, Stat};

fn scan_request(workspace: &str, prune: bool) -> RelayRequest {
    let delete = CACHES.iter().map(ToString::to_string).collect();
    RelayRequest::Scan(Scan {
        root: workspace.to_owned(),
        skip: vec![".git".into()],
        delete,
        prune,
    })
}

/// What a listing tells of a file. A folder has no content.
fn unread_content(stat: Stat) -> Option<Content> {
    let kind = match stat.kind {
        FileKind::File => ContentKind::File,
        FileKind::Link => ContentKind::Link,
        FileKind::Special => ContentKind::Special,
        FileKind::Folder => return None,
    };
    Some(Content {
        kind,
        mode: stat.mode,
        size: stat.size,
        sha256: None,
        bytes: None,
    })
}
