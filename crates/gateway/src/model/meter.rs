//! Reads tokens, the served model and errors from a model's reply, as it streams.

use std::num::NonZeroUsize;

use evalctl_base::text::shorten;
use evalctl_record::Usage;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::provider::Wire;
use crate::json::list;

/// The largest event or unstreamed reply that is read. A larger one passes unread.
const MAX_DOCUMENT_BYTES: NonZeroUsize = NonZeroUsize::new(32 << 20).unwrap();
const MAX_MODEL_CHARS: usize = 200;
/// The types and codes of errors that blame the request.
const REQUEST_FAULTS: [&str; 3] = [
    "invalid_request_error",
    "context_length_exceeded",
    "invalid_prompt",
];

/// One call's tokens. The four main counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour, and costs more.
    pub cache_write_1h: u64,
    pub output: u64,
}

impl Tokens {
    pub fn prompt(&self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }

    pub fn with_cost(&self, usd: Option<f64>) -> Usage {
        let Tokens {
            input,
            cache_read,
            cache_write,
            output,
            ..
        } = *self;
        Usage {
            input,
            cache_read,
            cache_write,
            output,
            usd: usd.map(|usd| (usd * 1e9).round() / 1e9),
        }
    }

    /// From a provider that counts cached tokens inside the prompt's total.
    fn inclusive(prompt: u64, cache_read: u64, cache_write: u64, output: u64) -> Tokens {
        let input = prompt
            .saturating_sub(cache_read)
            .saturating_sub(cache_write);
        Tokens {
            input,
            cache_read,
            cache_write,
            cache_write_1h: 0,
            output,
        }
    }
}

/// What a reply has said about itself so far.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    pub tokens: Option<Tokens>,
    /// The cost, where the provider states it.
    pub usd: Option<f64>,
    pub model: Option<String>,
    /// An error inside a reply whose status was a success.
    pub error: Option<String>,
    /// The error is about the request, such as its length, and no fault of the provider's.
    pub request_at_fault: bool,
    /// The reply's closing event has come.
    pub finished: bool,
}

impl Reading {
    /// Usage is repeated as a reply goes on, always as a running total, so later figures replace
    /// earlier ones.
    fn read(&mut self, wire: Option<Wire>, event: &Value) {
        if let Value::Array(events) = event {
            for event in events {
                self.read(wire, event);
            }
            return;
        }
        let kind = event["type"].as_str().unwrap_or_default();
        // Anthropic wraps the reply in `message`, and Responses in `response`. The others send it
        // bare.
        let body = [&event["message"], &event["response"]]
            .into_iter()
            .find(|inner| inner.is_object())
            .unwrap_or(event);
        if let Some(model) = ["model", "modelVersion", "modelId"]
            .iter()
            .find_map(|field| text(&body[field]))
        {
            self.model = Some(shorten(model, MAX_MODEL_CHARS));
        }
        let usage = &body["usage"];
        let any = |items: &str, field: &str| {
            list(&body[items])
                .iter()
                .any(|item| text(&item[field]).is_some())
        };
        let (tokens, finished) = match wire {
            Some(Wire::Anthropic) => (
                anthropic(usage, self.tokens.unwrap_or_default()),
                kind == "message_stop",
            ),
            Some(Wire::Responses) => (
                openai(usage, "input_tokens", "output_tokens"),
                matches!(
                    kind,
                    "response.completed" | "response.incomplete" | "response.done"
                ),
            ),
            Some(Wire::Chat) => (
                openai(usage, "prompt_tokens", "completion_tokens"),
                any("choices", "finish_reason"),
            ),
            Some(Wire::Gemini) => (
                gemini(&body["usageMetadata"]),
                any("candidates", "finishReason")
                    || text(&body["promptFeedback"]["blockReason"]).is_some(),
            ),
            None => (ai_sdk(usage), kind == "finish"),
        };
        self.tokens = tokens.or(self.tokens);
        self.finished |= finished;
        // With the user's own key, a router states only its fee, and not what the call cost.
        if usage["is_byok"] != true
            && let Some(usd) = usage["cost"].as_f64()
            && usd >= 0.0
        {
            self.usd = Some(usd);
        }
        if matches!(kind, "error" | "response.failed")
            || body["error"].is_object()
            || text(&body["error"]).is_some()
        {
            self.read_error(body);
        }
    }

    fn read_error(&mut self, body: &Value) {
        let message = error_message(body).unwrap_or("an error with no message");
        self.error = Some(message.to_owned());
        let labels = [
            &body["error"]["type"],
            &body["error"]["code"],
            &body["code"],
        ];
        self.request_at_fault = labels
            .into_iter()
            .filter_map(text)
            .any(|label| REQUEST_FAULTS.contains(&label));
    }
}

/// The message of an error reply, in any provider's shape.
pub(crate) fn error_message(body: &Value) -> Option<&str> {
    let body = body.get(0).unwrap_or(body);
    [
        &body["error"]["message"],
        &body["error"],
        &body["message"],
        &body["detail"],
    ]
    .into_iter()
    .find_map(text)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn anthropic(usage: &Value, before: Tokens) -> Option<Tokens> {
    if !usage["input_tokens"].is_u64() && !usage["output_tokens"].is_u64() {
        return None;
    }
    // The closing event may leave out, or zero, what the opening one said.
    let newer = |value: &Value, old| value.as_u64().filter(|new| *new > 0).unwrap_or(old);
    Some(Tokens {
        input: newer(&usage["input_tokens"], before.input),
        cache_read: newer(&usage["cache_read_input_tokens"], before.cache_read),
        cache_write: newer(&usage["cache_creation_input_tokens"], before.cache_write),
        cache_write_1h: newer(
            &usage["cache_creation"]["ephemeral_1h_input_tokens"],
            before.cache_write_1h,
        ),
        output: newer(&usage["output_tokens"], before.output),
    })
}

fn openai(usage: &Value, prompt_field: &str, output_field: &str) -> Option<Tokens> {
    let prompt = usage[prompt_field].as_u64()?;
    let details = &usage[format!("{prompt_field}_details")];
    // Some compatible servers leave reasoning out of the output, and show it only in the total.
    let output = count(&usage[output_field]);
    let reasoning = count(&usage[format!("{output_field}_details")]["reasoning_tokens"]);
    let beside = count(&usage["total_tokens"])
        .saturating_sub(prompt)
        .saturating_sub(output)
        .min(reasoning);
    let cache_read = count(&details["cached_tokens"]);
    let cache_write = count(&details["cache_write_tokens"]);
    Some(Tokens::inclusive(
        prompt,
        cache_read,
        cache_write,
        output.saturating_add(beside),
    ))
}

fn gemini(usage: &Value) -> Option<Tokens> {
    let prompt = usage["promptTokenCount"]
        .as_u64()?
        .saturating_add(count(&usage["toolUsePromptTokenCount"]));
    let output =
        count(&usage["candidatesTokenCount"]).saturating_add(count(&usage["thoughtsTokenCount"]));
    Some(Tokens::inclusive(
        prompt,
        count(&usage["cachedContentTokenCount"]),
        0,
        output,
    ))
}

/// The AI SDK's own format, which Vercel's gateway speaks.
fn ai_sdk(usage: &Value) -> Option<Tokens> {
    let input = &usage["inputTokens"];
    let output = count(&usage["outputTokens"]["total"]);
    Some(Tokens::inclusive(
        input["total"].as_u64()?,
        count(&input["cacheRead"]),
        count(&input["cacheWrite"]),
        output,
    ))
}

/// Reads one reply, be it server-sent events or one JSON document, from chunks split anywhere.
#[derive(Debug)]
pub struct Meter {
    wire: Option<Wire>,
    /// Set if the reply may be a stream of events.
    events: Option<SseDecoder>,
    /// The reply so far, if it may be one JSON document.
    document: Option<Vec<u8>>,
    reading: Reading,
}

impl Meter {
    pub fn new(wire: Option<Wire>, content_type: Option<&str>) -> Meter {
        let media_type = content_type
            .and_then(|text| text.split(';').next())
            .unwrap_or_default();
        let events = || Some(SseDecoder::with_limit(MAX_DOCUMENT_BYTES));
        let (events, document) = match media_type.trim().to_ascii_lowercase().as_str() {
            "text/event-stream" => (events(), None),
            "application/json" => (None, Some(Vec::new())),
            // Agents accept a reply that is not labelled, so it must be counted too. Only one
            // reader will find anything.
            _ if wire.is_some() => (events(), Some(Vec::new())),
            _ => (None, None),
        };
        Meter {
            wire,
            events,
            document,
            reading: Reading::default(),
        }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if let Some(document) = &mut self.document {
            let room = MAX_DOCUMENT_BYTES.get() - document.len();
            document.extend_from_slice(&chunk[..chunk.len().min(room)]);
        }
        self.read_events(chunk);
    }

    /// Reads what is left when the reply has ended in good order.
    pub fn finish(&mut self) {
        // The last event often holds the usage, so it counts even without the blank line that
        // should end it.
        self.read_events(b"\n\n");
        if let Some(document) = self.document.take() {
            // A document that was cut at the limit cannot be parsed, but it did arrive whole.
            if document.len() == MAX_DOCUMENT_BYTES.get() {
                self.reading.finished = true;
            } else if let Ok(reply) = serde_json::from_slice(&document) {
                self.reading.read(self.wire, &reply);
                self.reading.finished = true;
            }
        }
        // An unknown format has no closing event to miss.
        self.reading.finished |= self.wire.is_none();
    }

    fn read_events(&mut self, mut chunk: &[u8]) {
        let Some(events) = &mut self.events else {
            return;
        };
        while let Some(event) = events.next(&mut chunk) {
            // The decoder gives an error for an event that is too large, and goes on with the next.
            let Ok(SseEvent::Message(message)) = event else {
                continue;
            };
            // One event shows that the reply is no JSON document.
            self.document = None;
            if message.data.trim() == "[DONE]" {
                self.reading.finished |= self.wire == Some(Wire::Chat);
            } else if may_matter(&message.data)
                && let Ok(event) = serde_json::from_str(&message.data)
            {
                self.reading.read(self.wire, &event);
            }
        }
    }
}

/// Most events carry only text, and are not worth parsing.
fn may_matter(data: &str) -> bool {
    let words = [
        "\"usage",
        "\"model",
        "\"error\"",
        "\"finish",
        "\"message_stop\"",
        "\"response\"",
    ];
    words.iter().any(|word| data.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPECTED: Tokens = Tokens {
        input: 100,
        cache_read: 40,
        cache_write: 0,
        cache_write_1h: 0,
        output: 20,
    };
    const REPLIES: [(Option<Wire>, &str); 7] = [
        (
            Some(Wire::Anthropic),
            "event: message_start\r\ndata: {\"type\":\"message_start\",\
             \"message\":{\"model\":\"m\",\"usage\":\
             {\"input_tokens\":100,\"cache_read_input_tokens\":40,\"output_tokens\":1}}}\r\n\r\n\
             data: {\"type\":\"content_block_delta\",\
             \"delta\":{\"text\":\"\\\"usage\\\" \u{e9}\"}}\n\n\
             data: {\"type\":\"message_delta\",\ndata: \"usage\":{\"output_tokens\":20}}\n\n\
             data: {\"type\":\"message_stop\"}\n\n",
        ),
        (
            Some(Wire::Anthropic),
            concat!(
                r#" {"model":"m","usage":{"input_tokens":100,"#,
                r#""cache_read_input_tokens":40,"output_tokens":20}}"#
            ),
        ),
        (
            Some(Wire::Responses),
            "data: {\"type\":\"response.created\",\"response\":{\"model\":\"m\",\"usage\":null,\
             \"error\":null}}\n\n\
             data: {\"type\":\"response.completed\",\
             \"response\":{\"usage\":{\"input_tokens\":140,\"total_tokens\":160,\
             \"input_tokens_details\":{\"cached_tokens\":40},\"output_tokens\":20,\
             \"output_tokens_details\":{\"reasoning_tokens\":5}}}}",
        ),
        (
            Some(Wire::Chat),
            ": ping\n\ndata: {\"model\":\"m\",\"choices\":[],\"usage\":{\"prompt_tokens\":140,\
             \"total_tokens\":160,\
             \"prompt_tokens_details\":{\"cached_tokens\":40},\"completion_tokens\":15,\
             \"completion_tokens_details\":{\"reasoning_tokens\":5}}}\n\ndata: [DONE]\n\n",
        ),
        (
            Some(Wire::Gemini),
            "data: {\"usageMetadata\":{\"promptTokenCount\":140}}\n\n\
             data: {\"modelVersion\":\"m\",\"candidates\":[{\"finishReason\":\"STOP\"}],\
             \"usageMetadata\":{\
             \"promptTokenCount\":140,\"cachedContentTokenCount\":40,\
             \"candidatesTokenCount\":15,\"thoughtsTokenCount\":5}}\n\n",
        ),
        (
            Some(Wire::Gemini),
            concat!(
                r#"[{"modelVersion":"m"},{"usageMetadata":{"promptTokenCount":140,"#,
                r#""cachedContentTokenCount":40,"candidatesTokenCount":20}}]"#
            ),
        ),
        (
            None,
            "data: {\"type\":\"response-metadata\",\
             \"modelId\":\"m\"}\n\ndata: {\"type\":\"finish\",\"usage\":\
             {\"inputTokens\":{\"total\":140,\"cacheRead\":40},\
             \"outputTokens\":{\"total\":20}}}\n\n",
        ),
    ];

    fn read(wire: Option<Wire>, reply: &[u8], chunk_size: usize) -> Reading {
        let is_json = reply.trim_ascii_start().starts_with(b"{") || reply.starts_with(b"[");
        let content_type = if is_json {
            "application/json"
        } else {
            "Text/Event-Stream; charset=utf-8"
        };
        read_as(wire, Some(content_type), reply, chunk_size)
    }

    fn read_as(
        wire: Option<Wire>,
        content_type: Option<&str>,
        reply: &[u8],
        chunk_size: usize,
    ) -> Reading {
        let mut meter = Meter::new(wire, content_type);
        for chunk in reply.chunks(chunk_size) {
            meter.push(chunk);
        }
        meter.finish();
        meter.reading
    }

    #[test]
    fn every_format_gives_the_same_buckets_however_it_is_split() {
        let expected = Reading {
            tokens: Some(EXPECTED),
            model: Some("m".into()),
            finished: true,
            ..Reading::default()
        };
        for (wire, reply) in REPLIES {
            for chunk_size in [1, 2, 7, 64, 4096] {
                assert_eq!(
                    read(wire, reply.as_bytes(), chunk_size),
                    expected,
                    "{reply}"
                );
                if wire.is_some() {
                    assert_eq!(
                        read_as(wire, None, reply.as_bytes(), chunk_size),
                        expected,
                        "unlabelled: {reply}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_cut_reply_keeps_what_it_reported_and_is_not_finished() {
        let reading = read(REPLIES[0].0, &REPLIES[0].1.as_bytes()[..200], 64);
        assert_eq!(
            (reading.tokens, reading.finished),
            (
                Some(Tokens {
                    output: 1,
                    ..EXPECTED
                }),
                false
            )
        );
    }

    #[test]
    fn an_event_that_is_too_large_is_passed_over() {
        let (wire, rest) = REPLIES[0];
        let reply = format!(
            "data: {}\n\n{rest}",
            "x".repeat(MAX_DOCUMENT_BYTES.get() + 1)
        );
        assert_eq!(read(wire, reply.as_bytes(), 1 << 20).tokens, Some(EXPECTED));
    }

    #[test]
    fn text_inside_an_opaque_reply_is_not_taken_for_events() {
        let reply = b"\0\0\n\ndata: {\"error\":\"quoted by the model\"}\n\n";
        let reading = read_as(None, Some("application/connect+proto"), reply, 9);
        assert_eq!(
            reading,
            Reading {
                finished: true,
                ..Reading::default()
            }
        );
    }

    #[test]
    fn errors_inside_a_stream_are_read() {
        let overloaded = read(
            Some(Wire::Anthropic),
            br#"data: {"type":"error","error":{"message":"Overloaded"}}"#,
            9,
        );
        assert_eq!(
            (overloaded.error.as_deref(), overloaded.request_at_fault),
            (Some("Overloaded"), false)
        );
        let long = concat!(
            r#"data: {"type":"response.failed","#,
            r#""response":{"error":{"code":"context_length_exceeded"}}}"#
        );
        assert!(read(Some(Wire::Responses), long.as_bytes(), 9).request_at_fault);
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_reply_reads_the_same_in_any_chunks(
            which in 0..7_usize,
            at in 0..80_usize,
            byte: u8,
            size in 1..50_usize,
        ) {
            let (wire, reply) = REPLIES[which];
            let mut reply = reply.as_bytes().to_vec();
            reply[at + 2] = byte;
            proptest::prop_assert_eq!(read(wire, &reply, size), read(wire, &reply, 4096));
        }
    }
}
