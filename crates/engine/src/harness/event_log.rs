//! The events of one turn, in bounded memory: past a limit, the two ends are kept.

use std::collections::VecDeque;

use evalctl_record::transcript::{Event, EventKind};

const HEAD_BYTES: usize = 12 << 20;
const TAIL_BYTES: usize = 4 << 20;
/// What an event weighs besides its text.
const EVENT_BYTES: usize = 256;

/// Where an event belongs in its turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub at_ms: u64,
    /// Orders the events of one millisecond.
    pub serial: u64,
}

struct Entry {
    place: Place,
    kind: EventKind,
}

#[derive(Default)]
pub(super) struct EventLog {
    head: Vec<Entry>,
    head_bytes: usize,
    /// The newest events, each with the bytes that it counts for.
    tail: VecDeque<(Entry, usize)>,
    tail_bytes: usize,
    dropped: u64,
}

impl EventLog {
    pub fn push(&mut self, place: Place, kind: EventKind) {
        let bytes = EVENT_BYTES + weight(&kind);
        let entry = Entry { place, kind };
        if self.head_bytes < HEAD_BYTES {
            self.head.push(entry);
        } else {
            self.tail.push_back((entry, 0));
        }
        self.grew(bytes);
    }

    /// Accounts for text that was added to an event in place.
    pub fn grew(&mut self, bytes: usize) {
        match self.tail.back_mut() {
            Some((_, weight)) => {
                *weight += bytes;
                self.tail_bytes += bytes;
            }
            None => self.head_bytes += bytes,
        }
        // The newest event always stays, since it may be the final message.
        while self.tail_bytes > TAIL_BYTES && self.tail.len() > 1 {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |(_, weight)| weight);
            self.dropped += 1;
        }
    }

    /// In the order in which they were pushed.
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut EventKind> {
        let tail = self.tail.iter_mut().map(|(entry, _)| entry);
        self.head
            .iter_mut()
            .chain(tail)
            .map(|entry| &mut entry.kind)
    }

    pub fn newest_first(&mut self) -> impl Iterator<Item = &mut EventKind> {
        self.iter_mut().rev()
    }

    /// In the order of their places, with `more` among them.
    pub fn into_events(
        self,
        turn: u32,
        more: impl Iterator<Item = (Place, EventKind)>,
    ) -> Vec<Event> {
        let mut entries = self.head;
        if self.dropped > 0
            && let Some((next, _)) = self.tail.front()
        {
            entries.push(Entry {
                place: next.place,
                kind: EventKind::Cut {
                    events: self.dropped,
                },
            });
        }
        entries.extend(self.tail.into_iter().map(|(entry, _)| entry));
        entries.extend(more.map(|(place, kind)| Entry { place, kind }));
        entries.sort_by_key(|entry| entry.place);
        let event = |Entry { place, kind }| Event {
            turn,
            at_ms: place.at_ms,
            kind,
        };
        entries.into_iter().map(event).collect()
    }
}

fn weight(kind: &EventKind) -> usize {
    match kind {
        EventKind::Prompt { text, .. }
        | EventKind::Message { text }
        | EventKind::Subagent { text }
        | EventKind::Gap { text }
        | EventKind::Thinking { text }
        | EventKind::Error { text }
        | EventKind::Raw { text } => text.len(),
        EventKind::ToolCall(call) => call.id.len(),
        EventKind::ToolResult(result) => result.id.len() + result.output.len(),
        EventKind::Cut { .. } => 0,
    }
}
