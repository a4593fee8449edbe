//! The events of one turn, in bounded memory: past a limit, the two ends are kept.

use std::collections::VecDeque;

use evalctl_record::transcript::{Event, EventKind};

const HEAD_BYTES: usize = 12 << 20;
const TAIL_BYTES: usize = 4 << 20;
/// What an event weighs besides its text.
const EVENT_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct EventLog {
    head: Vec<Event>,
    head_bytes: usize,
    /// The newest events, each with the bytes that it counts for.
    tail: VecDeque<(Event, usize)>,
    tail_bytes: usize,
    dropped: u64,
}

impl EventLog {
    pub fn push(&mut self, event: Event) {
        let bytes = EVENT_BYTES + weight(&event.kind);
        if self.head_bytes < HEAD_BYTES {
            self.head.push(event);
        } else {
            self.tail.push_back((event, 0));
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

    pub fn newest_first(&mut self) -> impl Iterator<Item = &mut EventKind> {
        let tail = self.tail.iter_mut().map(|(event, _)| event);
        self.head
            .iter_mut()
            .chain(tail)
            .rev()
            .map(|event| &mut event.kind)
    }

    pub fn into_events(self) -> Vec<Event> {
        let mut events = self.head;
        if self.dropped > 0
            && let Some((next, _)) = self.tail.front()
        {
            events.push(Event {
                turn: next.turn,
                at_ms: next.at_ms,
                kind: EventKind::Cut {
                    events: self.dropped,
                },
            });
        }
        events.extend(self.tail.into_iter().map(|(event, _)| event));
        events
    }
}

fn weight(kind: &EventKind) -> usize {
    match kind {
        EventKind::Prompt { text }
        | EventKind::Message { text }
        | EventKind::Thinking { text }
        | EventKind::Error { text }
        | EventKind::Raw { text } => text.len(),
        EventKind::ToolCall(call) => call.id.len(),
        EventKind::ToolResult(result) => result.id.len() + result.output.len(),
        EventKind::Cut { .. } => 0,
    }
}
