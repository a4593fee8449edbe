//! Reads tokens, the served model and errors from a model's reply, as it streams.

mod content;
mod reading;
#[cfg(test)]
mod tests;
mod tokens;

use std::num::NonZeroUsize;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
pub use reading::{Reading, SidePass};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
pub use tokens::Tokens;

use super::{Fault, ProviderError, Wire};

/// The largest event or unstreamed reply that is read. A larger one passes unread.
const MAX_DOCUMENT_BYTES: NonZeroUsize = NonZeroUsize::new(32 << 20).unwrap();
/// An event that is longer than this is no ping.
const MAX_PING_BYTES: usize = 64;
/// Usual for English and for code.
const BYTES_IN_A_TOKEN: usize = 4;

/// Reads one reply, be it server-sent events or one JSON document, from chunks split anywhere.
#[derive(Debug)]
pub struct Meter {
    wire: Option<Wire>,
    /// Set if the reply may be a stream of events.
    events: Option<SseDecoder>,
    /// The reply so far, if it may be one JSON document.
    document: Option<Vec<u8>>,
    is_stream: bool,
    reading: Reading,
    progress: u64,
    output_bytes: usize,
}

impl Meter {
    pub fn new(wire: Option<Wire>, content_type: Option<&str>) -> Meter {
        let media_type = content_type
            .and_then(|text| text.split(';').next())
            .unwrap_or_default()
            .trim();
        let is_stream = media_type.eq_ignore_ascii_case("text/event-stream");
        let is_json = media_type.eq_ignore_ascii_case("application/json");
        // Agents accept a reply that is labelled wrongly or not at all, so it must be counted too.
        // Only one reader will find anything.
        let is_known = wire.is_some();
        Meter {
            wire,
            events: (is_stream || is_known).then(|| SseDecoder::with_limit(MAX_DOCUMENT_BYTES)),
            document: (is_json || is_known).then(Vec::new),
            is_stream,
            reading: Reading::default(),
            progress: 0,
            output_bytes: 0,
        }
    }

    /// The meter for a reply that has these headers.
    pub(crate) fn of_reply(wire: Option<Wire>, headers: &HeaderMap) -> Meter {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let mut meter = Meter::new(wire, header(CONTENT_TYPE.as_str()));
        // LiteLLM says zero when it does not know, as it cannot before a stream.
        meter.reading.usd = header("x-litellm-response-cost")
            .and_then(|cost| cost.parse().ok())
            .filter(|usd: &f64| usd.is_normal() && *usd > 0.0);
        meter
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Grows whenever the reply shows a model at work, which an opening event or a ping does not.
    pub(crate) fn progress(&self) -> u64 {
        self.progress
    }

    /// A guess at the tokens of a call, from the size of its request and of its output.
    pub(crate) fn estimate(&self, request_bytes: usize) -> Tokens {
        Tokens {
            input: request_bytes.div_ceil(BYTES_IN_A_TOKEN) as u64,
            output: self.output_bytes.div_ceil(BYTES_IN_A_TOKEN) as u64,
            ..Tokens::default()
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if let Some(document) = &mut self.document {
            let room = MAX_DOCUMENT_BYTES.get() - document.len();
            document.extend_from_slice(&chunk[..chunk.len().min(room)]);
        } else if self.events.is_none() && !chunk.is_empty() {
            // In a reply that cannot be read, any byte may be the model's.
            self.progress += 1;
        }
        self.read_events(chunk);
    }

    /// Reads what is left when the reply has ended in good order.
    pub fn finish(&mut self) {
        // The last event often holds the usage, so it counts even without the blank line that
        // should end it.
        self.read_events(b"\n\n");
        if let Some(document) = self.document.take() {
            self.read_document(&document);
        }
        // An unknown format has no closing event to miss.
        if self.wire.is_none() {
            self.reading.finished = true;
        } else if self.reading.error.is_none() {
            self.reading.error = self.what_is_missing();
        }
    }

    fn what_is_missing(&self) -> Option<ProviderError> {
        if self.is_stream && !self.reading.finished {
            let message = "the reply ended before its closing event";
            return Some(ProviderError::new(Fault::Broken, message));
        }
        // A web page or `{}` comes from a wrong address more often than from an outage.
        let is_answer = self.progress > 0 || self.reading.tokens.is_some();
        (!is_answer).then(|| ProviderError::new(Fault::Unavailable, "the reply holds no answer"))
    }

    fn read_document(&mut self, document: &[u8]) {
        // A document that was cut at the limit cannot be parsed, but it did arrive whole.
        if document.len() == MAX_DOCUMENT_BYTES.get() {
            self.progress += 1;
            self.reading.finished = true;
            return;
        }
        let parts = match serde_json::from_slice(document) {
            Ok(Value::Array(parts)) => parts,
            Ok(reply) => vec![reply],
            Err(_) => return,
        };
        for part in &parts {
            self.read(part);
        }
        if self.reading.error.is_none() && parts.iter().any(content::is_answer) {
            self.progress += 1;
        }
        self.reading.finished = true;
    }

    fn read_events(&mut self, mut chunk: &[u8]) {
        while let Some(event) = self.events.as_mut().and_then(|it| it.next(&mut chunk)) {
            // The decoder gives an error for an event that is too large, and goes on with the next.
            let Ok(SseEvent::Message(message)) = event else {
                continue;
            };
            // One event shows that the reply is no JSON document.
            self.document = None;
            self.is_stream = true;
            if message.data.trim() == "[DONE]" {
                self.reading.finished |= self.wire == Some(Wire::Chat);
            } else if self.is_only_more_output(&message.data) {
                self.progress += 1;
            } else if let Ok(event) = serde_json::from_str(&message.data) {
                self.read(&event);
            }
        }
    }

    fn read(&mut self, event: &Value) {
        let was_finished = self.reading.finished;
        self.reading.read(self.wire, event);
        let has_just_finished = self.reading.finished && !was_finished;
        if self.reading.error.is_none()
            && (has_just_finished || content::shows_work(self.wire, event))
        {
            self.progress += 1;
            self.output_bytes += content::output_bytes(event);
        }
    }

    /// Most events carry only text. Once output and usage have begun, they are not worth parsing.
    fn is_only_more_output(&self, data: &str) -> bool {
        let words = [
            "\"usage",
            "\"model",
            "\"error\"",
            "\"finish",
            "\"choices\"",
            "\"message_stop\"",
            "\"response\"",
        ];
        self.progress > 0
            && self.reading.tokens.is_some()
            && data.len() > MAX_PING_BYTES
            && !words.iter().any(|word| data.contains(word))
    }
}
