//! What the judge is shown: quoted, bounded, and with every cut stated.

use evalctl_base::text::cut_middle;
use evalctl_base::tree::PartsHasher;
use evalctl_gateway::model::Image;
use evalctl_spec::Case;

use crate::score::EvidenceStore;

pub const MESSAGE_BYTES: usize = 30_000;
pub const MAX_FILES: usize = 60;
/// The least that one file gets of the bytes that several share.
pub const SHARE_BYTES: usize = 2_000;

/// Evidence as it is put together.
pub struct Evidence<'a> {
    pub evidence_store: &'a dyn EvidenceStore,
    exhibits: Vec<Exhibit>,
    pub shown: Shown,
}

/// Evidence that is ready to send.
#[derive(Default)]
pub struct Shown {
    pub text: String,
    pub images: Vec<Image>,
    pub cuts: Vec<String>,
    /// Some of the agent's work is not in it, so what the judge does not find may still be there.
    pub lacks_work: bool,
    /// The files that are not in it whole.
    pub cut_files: Vec<String>,
    /// The agent left something undone or untold, so a no shows only that the work falls short.
    pub falls_short: bool,
}

/// One titled part of the evidence.
struct Exhibit {
    title: String,
    text: String,
}

impl<'a> Evidence<'a> {
    pub fn new(evidence_store: &'a dyn EvidenceStore) -> Self {
        Self {
            evidence_store,
            exhibits: Vec::new(),
            shown: Shown::default(),
        }
    }

    /// States a cut that may hide what the question is about.
    pub fn note(&mut self, left_out: String) {
        self.shown.lacks_work = true;
        self.note_routine(left_out);
    }

    /// States a cut that almost every attempt has, and that hides nothing which the agent wrote.
    pub fn note_routine(&mut self, left_out: String) {
        let left_out = self.evidence_store.redact(&left_out);
        if !self.shown.cuts.contains(&left_out) {
            self.shown.cuts.push(left_out);
        }
    }

    /// States that a file is not shown, or not whole.
    pub fn note_file(&mut self, path: &str, why: &str) {
        self.shown.cut_files.push(path.to_owned());
        self.note(format!("the file {path:?}, {why}"));
    }

    /// Redacts first, since a cut could leave half a secret.
    pub fn fit(&mut self, title: &str, text: &str, limit: usize) -> String {
        let text = self.evidence_store.redact(text);
        if text.len() > limit {
            self.note(format!(
                "the middle of {title} ({} of {} bytes)",
                text.len() - limit,
                text.len()
            ));
        }
        cut_middle(&text, limit)
    }

    pub fn add(&mut self, title: &str, text: &str, limit: usize) {
        let text = self.fit(title, text, limit);
        self.exhibits.push(Exhibit {
            title: self.evidence_store.redact(title),
            text,
        });
    }

    /// Call it before any of the agent's work is added.
    pub fn add_task(&mut self, case: &Case, turns: usize, reference: Option<&str>) {
        if let Some(history) = &case.history {
            self.add(
                "the conversation before the task",
                &history.text,
                MESSAGE_BYTES,
            );
        }
        let turns = turns.min(case.turns.len());
        for (turn, number) in case.turns.iter().take(turns).zip(1..) {
            let title = if turns == 1 {
                "the task".to_owned()
            } else {
                format!("the task, part {number}")
            };
            if let Some(prompt) = &turn.prompt {
                self.add(&title, &prompt.to_string(), MESSAGE_BYTES);
            }
        }
        if let Some(reference) = reference {
            let title = "what a good answer looks like, by the task's author";
            self.add(title, reference, MESSAGE_BYTES);
        }
        // These are not the agent's work, so their cuts hide none of it.
        self.shown.lacks_work = false;
    }

    pub fn finish(mut self) -> Shown {
        if !self.shown.cuts.is_empty() {
            self.exhibits.push(Exhibit {
                title: "what was left out of this evidence".to_owned(),
                text: self.shown.cuts.join("\n"),
            });
        }
        // No text can hold its own hash, so none can close its quotation early.
        let mut hasher = PartsHasher::default();
        for exhibit in &self.exhibits {
            hasher = hasher.with(&exhibit.title).with(&exhibit.text);
        }
        let tag = format!("evidence-{}", &hasher.finish()[..16]);

        self.shown.text = format!("The evidence stands between <{tag}> tags.\n\n");
        for Exhibit { title, text } in &self.exhibits {
            let text = text.trim_end_matches('\n');
            self.shown.text += &format!("<{tag}>\n[{title}]\n{text}\n</{tag}>\n\n");
        }
        self.shown
    }
}

/// The most that any one text may keep, so that all fit in `total` and only the longest are cut.
pub fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let even = total / (sizes.len() - index);
        if *size > even {
            return even.max(SHARE_BYTES);
        }
        total -= size;
    }
    usize::MAX
}
