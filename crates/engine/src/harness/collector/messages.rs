//! Puts an agent's messages and thoughts together from the pieces in which it prints them.

use evalctl_base::text::{cut_marker, cut_middle};
use evalctl_record::transcript::EventKind;

use super::{Collector, LONGEST_MESSAGE};

/// What is known of the last message besides its text.
#[derive(Default)]
pub(super) struct LastMessage {
    /// Nothing has ended it, so more may be added.
    is_open: bool,
    id: Option<String>,
    /// It was broken off, and its rest is yet to come.
    awaits_rest: bool,
    was_continued: bool,
    /// The size of the unreadable lines since it began, which may hold more of it or a later one.
    unread_bytes: usize,
}

impl LastMessage {
    pub fn end(&mut self) {
        self.is_open = false;
    }

    pub fn goes_on(&mut self) {
        self.awaits_rest = true;
    }

    pub fn may_lack(&mut self, bytes: usize) {
        self.unread_bytes += bytes;
    }
}

impl Collector<'_> {
    /// The last message, with a marker if some of it may be missing.
    pub fn reply(&mut self) -> Option<String> {
        let text = self.last_text().cloned();
        match self.last_message.unread_bytes {
            0 => text,
            bytes => Some(text.unwrap_or_default() + &cut_marker(bytes as u64)),
        }
    }

    pub(super) fn add_message(&mut self, id: Option<String>, text: &str, delta: bool) {
        let follows = matches!(self.newest_event(), Some(EventKind::Message { .. }));
        let last = &self.last_message;
        let continues = last.is_open
            && match &id {
                _ if last.awaits_rest => true,
                Some(_) => id == last.id,
                None => delta && follows,
            };
        if continues && let Some(before) = self.last_text() {
            append(before, text);
            self.log.grew(text.len());
            let last = &mut self.last_message;
            last.was_continued |= last.awaits_rest;
            last.awaits_rest = false;
            last.id = id.or(last.id.take());
        } else if !text.trim().is_empty() {
            self.last_message = LastMessage {
                is_open: true,
                id,
                ..LastMessage::default()
            };
            self.push(EventKind::Message {
                text: cut_middle(text, LONGEST_MESSAGE),
            });
        } else if !delta {
            self.last_message.end();
        }
    }

    /// Many agents repeat their last message when they finish, or only the rest of a broken one.
    pub(super) fn add_final_message(&mut self, text: &str) {
        let was_continued = self.last_message.was_continued;
        let is_repeated = self.last_text().is_some_and(|last| {
            last.trim() == text.trim() || was_continued && last.trim().ends_with(text.trim())
        });
        if is_repeated {
            self.last_message.unread_bytes = 0;
        } else {
            self.last_message.end();
            self.add_message(None, text, false);
        }
    }

    pub(super) fn add_thought(&mut self, text: &str, delta: bool) {
        if delta && let Some(EventKind::Thinking { text: before }) = self.newest_event() {
            append(before, text);
            self.log.grew(text.len());
        } else if !text.trim().is_empty() {
            self.push(EventKind::Thinking {
                text: cut_middle(text, LONGEST_MESSAGE),
            });
        }
    }

    fn newest_event(&mut self) -> Option<&mut EventKind> {
        self.log
            .newest_first()
            .find(|kind| !matches!(kind, EventKind::Raw { .. }))
    }

    fn last_text(&mut self) -> Option<&mut String> {
        self.log.newest_first().find_map(|kind| match kind {
            EventKind::Message { text } => Some(text),
            _ => None,
        })
    }
}

/// A text that outgrows the limit stays one text. It is cut only now and then, since that copies it.
fn append(text: &mut String, more: &str) {
    text.push_str(more);
    if text.len() > LONGEST_MESSAGE + LONGEST_MESSAGE / 4 {
        *text = cut_middle(text, LONGEST_MESSAGE);
    }
}
