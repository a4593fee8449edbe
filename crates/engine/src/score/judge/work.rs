//! Chooses which of the files that an attempt made are shown to the judge, and in what order.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::text::plural;
use evalctl_sandbox::{Change, Content, ContentKind};
use regex::Regex;

use super::documents::{self, Opened};
use super::evidence::{Evidence, MAX_FILES, SHARE_BYTES, fair_share};
use super::naming::Naming;
use crate::score::checks::CheckInput;
use crate::score::checks::file::PathState;
use crate::score::patch::lacks_content;
use crate::score::text::list;
use crate::score::{Patch, TurnWork};

pub const WORK_BYTES: usize = 160_000;
const MAX_IMAGES: usize = 12;

/// What tools fetch, cache or derive.
static BULK: LazyLock<Regex> = LazyLock::new(|| {
    let folders = r"(^|/)(node_modules|site-packages|\.?venv|\.next|target|vendor|__pycache__|\.[\w-]*cache)/";
    let files = r"(\.lock|-lock\.(json|yaml)|go\.sum|\.min\.(js|css)|\.(js|css)\.map|\.pyc|\.coverage|\.DS_Store)$";
    Regex::new(&format!("{folders}|{files}")).expect("the pattern is valid")
});

/// An earlier one has first claim on the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A question names it.
    Asked,
    /// The task or the agent's final message names it, or a question names its folder.
    Named,
    Written,
    /// It is in the folder of a build's output.
    Built,
    Bulk,
}

/// A turn's files, in the order of their claims.
pub struct Files(Vec<(Rank, Change)>);

impl Files {
    pub fn of(work: &TurnWork, questions: &Naming, task: &Naming) -> Self {
        let changes = work.redacted_changes.as_ref().unwrap_or(&work.changes);
        let reply = Naming::new(&work.reply);
        let rank = |path: &str| {
            if BULK.is_match(path) {
                // A dependency has files of every common name, so only a whole path means one of them.
                let is_meant = questions.names_path(path);
                if is_meant { Rank::Asked } else { Rank::Bulk }
            } else if questions.names_file(path) {
                Rank::Asked
            } else if questions.names_folder_of(path)
                || task.names_file(path)
                || reply.names_file(path)
            {
                Rank::Named
            } else if path.split('/').rev().skip(1).any(|folder| folder == "dist") {
                Rank::Built
            } else {
                Rank::Written
            }
        };
        let all = changes.all().chain(&work.delivered);
        let mut files = Vec::from_iter(all.map(|change| (rank(&change.path), change.clone())));

        // Hundreds of files in one folder are a program's output, so lone ones go before them.
        let folder = |change: &Change| {
            change
                .path
                .rsplit_once('/')
                .map_or("", |it| it.0)
                .to_owned()
        };
        let mut crowds: HashMap<String, usize> = HashMap::new();
        for (_, change) in &files {
            *crowds.entry(folder(change)).or_default() += 1;
        }
        files.sort_by_cached_key(|(rank, change)| {
            let is_document = documents::has_document_name(&change.path);
            (
                *rank,
                crowds[&folder(change)].max(MAX_FILES / 4),
                !is_document,
            )
        });
        Self(files)
    }

    /// Reads from the sandbox the files that were too large to capture.
    pub async fn fill_in(&mut self, input: &CheckInput<'_>) -> Result<()> {
        let wanted = self.0.iter_mut().filter(|(rank, _)| *rank != Rank::Bulk);
        for (_, change) in wanted.take(MAX_FILES) {
            if input.live.is_some()
                && change.new.as_ref().is_some_and(Content::is_cut)
                && let PathState::File {
                    bytes, cut: false, ..
                } = input.read(&change.path).await?
            {
                change.new = Some(Content::new(ContentKind::File, 0o644, bytes));
            }
        }
        Ok(())
    }

    /// Leaves out the documents and images that are shown already.
    pub fn without_documents(&mut self, shown: &[String]) {
        self.0.retain(|(_, change)| {
            !shown.contains(&change.path) || !documents::has_document_name(&change.path)
        });
    }
}

/// One file, as the judge would read it.
struct Part<'a> {
    rank: Rank,
    path: &'a str,
    text: String,
    is_diff: bool,
}

impl Evidence<'_> {
    /// `whose` is a possessive, such as "the agent's".
    pub fn add_files(
        &mut self,
        whose: &str,
        Files(files): &Files,
        work: &TurnWork,
        mut room: usize,
    ) {
        let title = format!("{whose} changes");
        let mut parts = Vec::new();
        let (mut bulk, mut past_limit) = (Vec::new(), Vec::new());
        for (position, (rank, change)) in files.iter().enumerate() {
            match rank {
                Rank::Bulk => bulk.push(&change.path),
                _ if position >= MAX_FILES => past_limit.push(&change.path),
                _ => parts.extend(self.part(*rank, change)),
            }
        }

        let mut diff = String::new();
        let mut documents = Vec::new();
        for same_rank in parts.chunk_by(|one, other| one.rank == other.rank) {
            // Each later file keeps a little room, however large the earlier ones are.
            let later = parts.iter().filter(|it| it.rank > same_rank[0].rank);
            let kept: usize = later.map(|it| it.text.len().min(SHARE_BYTES)).sum();
            let sizes = same_rank.iter().map(|part| part.text.len()).collect();
            let share = fair_share(sizes, room.saturating_sub(kept.min(room / 2)));
            for part in same_rank {
                if part.text.len() > share {
                    self.shown.cut_files.push(part.path.to_owned());
                }
                let text = self.fit(&format!("{title} to {:?}", part.path), &part.text, share);
                room = room.saturating_sub(text.len());
                if part.is_diff {
                    diff += &text;
                } else {
                    documents.push((part.path, text));
                }
            }
        }
        for (path, text) in documents {
            self.add(&format!("{whose} file {path:?}"), &text, usize::MAX);
        }
        self.add(&format!("{title}, as a diff"), &diff, usize::MAX);

        let left_out = |paths: &[&String], why: &str| {
            format!(
                "{} of {title}, {why}: {}",
                plural(paths.len(), "file"),
                list(paths)
            )
        };
        if !bulk.is_empty() {
            self.note_routine(left_out(&bulk, "generated"));
        }
        if !past_limit.is_empty() {
            self.note(left_out(&past_limit, "past the limit on files"));
            self.shown.cut_files.extend(past_limit.into_iter().cloned());
        }
        if work.changes.listing_cut {
            self.note(format!(
                "any of {title} that lie past the limit on a workspace's files"
            ));
        }
    }

    fn part<'c>(&mut self, rank: Rank, change: &'c Change) -> Option<Part<'c>> {
        let path = change.path.as_str();
        let file = change
            .new
            .as_ref()
            .filter(|it| it.kind == ContentKind::File);
        let (text, is_diff) = match file
            .and_then(|file| file.bytes.as_ref())
            .map(documents::open)
        {
            Some(Opened::Text(_)) | None if !lacks_content(change) => {
                (Patch::of_file(change).text, true)
            }
            Some(opened) => (self.take(path, opened)?, false),
            None if file.is_none() => (format!("{path} was deleted.\n"), true),
            None => {
                self.note_file(path, "which is too large");
                return None;
            }
        };
        Some(Part {
            rank,
            path,
            text,
            is_diff,
        })
    }

    /// The text that stands for a file in the evidence. Its images are attached.
    pub fn take(&mut self, path: &str, opened: Opened) -> Option<String> {
        match opened {
            Opened::Text(text) => return Some(text),
            Opened::Image(bytes) => return self.attach(path, path.to_owned(), bytes),
            Opened::Document(document) => {
                let mut text = document.text;
                for (name, bytes) in document.images {
                    let attached = self.attach(path, format!("{path}, {name}"), bytes);
                    text.extend(attached.map(|words| format!("\n[{name}] {words}")));
                }
                if let Some(gap) = document.gap {
                    self.note_file(path, &format!("in part: {gap}"));
                }
                self.note_routine(format!("how {path:?} looks when it is opened"));
                return Some(text);
            }
            Opened::Program => {
                self.note_routine(format!("the file {path:?}, which is a compiled program"))
            }
            Opened::Unreadable(why) => self.note_file(path, &format!("which {why}")),
        }
        None
    }

    fn attach(&mut self, path: &str, name: String, bytes: Bytes) -> Option<String> {
        if self.shown.images.len() == MAX_IMAGES {
            self.note_file(path, "or an image in it, past the limit on images");
            return None;
        }
        let Some(image) = documents::fitted_image(self.evidence_store.redact(&name), bytes) else {
            self.note_file(path, "or an image in it, which cannot be read");
            return None;
        };
        self.shown.images.push(image);
        Some(format!(
            "It is attached as image {}.",
            self.shown.images.len()
        ))
    }
}
