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
fn an_error_inside_a_reply_is_read_in_every_format() {
    use Wire::*;
    let error = r#"{"code":429,"message":"No."}"#;
    for (wire, reply) in [
        (Some(Anthropic), r#"data: {"type":"error","error":ERROR}"#),
        (
            Some(Responses),
            r#"data: {"type":"response.failed","response":{"error":ERROR}}"#,
        ),
        (
            Some(Responses),
            r#"data: {"type":"error","code":"rate_limit_exceeded","message":"No."}"#,
        ),
        (
            Some(Responses),
            r#"{"status":"failed","output":[],"error":ERROR}"#,
        ),
        (
            Some(Chat),
            r#"data: {"error":ERROR,"choices":[{"finish_reason":"error"}]}"#,
        ),
        (Some(Chat), r#"{"choices":[{"error":ERROR}]}"#),
        (Some(Gemini), r#"[{"error":ERROR}]"#),
        (None, r#"data: {"type":"error","error":ERROR}"#),
    ] {
        let reading = read(wire, reply.replace("ERROR", error).as_bytes(), 9);
        let expected = ProviderError::new(Fault::Busy, "No.");
        assert_eq!(reading.error, Some(expected), "{reply}");
    }
}

#[test]
fn a_reply_that_is_no_answer_is_an_error_and_a_blocked_one_is_not() {
    let fault = |wire, reply: &str| {
        let reading = read_as(Some(wire), None, reply.as_bytes(), 9);
        reading.error.map(|error| error.fault)
    };
    for reply in ["{}", "", "<html>", "data: [DONE]\n\n"] {
        assert_eq!(
            fault(Wire::Chat, reply),
            Some(Fault::Unavailable),
            "{reply}"
        );
    }
    let blocked = r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#;
    assert_eq!(fault(Wire::Gemini, blocked), None);
    assert_eq!(fault(Wire::Gemini, &format!("data: {blocked}")), None);
}

#[test]
fn only_a_models_output_is_progress() {
    use Wire::*;
    for (wire, idle, output) in [
        (
            Some(Anthropic),
            r#"{"type":"ping"}"#,
            r#"{"type":"content_block_start"}"#,
        ),
        (
            Some(Responses),
            r#"{"type":"response.in_progress"}"#,
            r#"{"type":"response.output_text.delta"}"#,
        ),
        (
            Some(Chat),
            r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#,
            r#"{"choices":[{"delta":{"reasoning":"Hm"}}]}"#,
        ),
        (
            Some(Gemini),
            r#"{"candidates":[{"content":{"role":"model"}}]}"#,
            r#"{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}]}"#,
        ),
        (
            None,
            r#"{"type":"stream-start"}"#,
            r#"{"type":"text-delta"}"#,
        ),
    ] {
        let mut meter = Meter::new(wire, Some("text/event-stream"));
        let progress = [idle, output, idle].map(|event| {
            meter.push(format!(": keep-alive\n\ndata: {event}\n\n").as_bytes());
            meter.progress()
        });
        assert_eq!(progress, [0, 1, 1], "{output}");
    }
}

#[test]
fn the_effort_that_a_reply_names_is_read() {
    let reply = br#"{"output":[],"reasoning":{"effort":"low"}}"#;
    let reading = read(Some(Wire::Responses), reply, 9);
    assert_eq!(reading.effort.as_deref(), Some("low"));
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
