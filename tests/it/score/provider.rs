//! A judge's provider on loopback, which answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub const KEY: &str = "made-up-judge-key-0123456789";

#[derive(Clone)]
pub struct Call {
    /// The request line and headers, in lower case.
    pub head: String,
    pub body: String,
}

impl Call {
    /// All the text of the request, with no escapes.
    pub fn text(&self) -> String {
        fn gather(value: &Value) -> String {
            match value {
                Value::String(text) => format!("{text}\n"),
                Value::Array(items) => items.iter().map(gather).collect(),
                Value::Object(fields) => fields.values().map(gather).collect(),
                _ => String::new(),
            }
        }
        gather(&self.body.parse().unwrap())
    }
}

pub fn yes_if(holds: bool) -> Answer {
    if holds {
        score("yes", 1.0)
    } else {
        score("no", 0.0)
    }
}

pub enum Answer {
    Text(String),
    /// The text, stopped by a token limit.
    Cut(String),
    /// A status, with `retry-after: 0`.
    Status(u16),
}

pub fn score(verdict: &str, score: f64) -> Answer {
    Answer::Text(json!({ "reasons": "Because.", "verdict": verdict, "score": score }).to_string())
}

pub fn winner(winner: &str) -> Answer {
    Answer::Text(json!({ "reasons": "Because.", "winner": winner }).to_string())
}

pub struct Provider {
    port: u16,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Provider {
    /// `answer` gets each call with its number, from 0. The trivial one that tests the judge is
    /// answered for nothing, and is not counted.
    pub fn start(answer: impl Fn(usize, &Call) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self {
            port: listener.local_addr().unwrap().port(),
            calls: Arc::default(),
        };
        let calls = provider.calls.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let call = read_call(&stream);
                if call.body.contains("Say OK.") {
                    let mut body = reply(&call, "OK", false);
                    body["usage"]["cost"] = json!(0);
                    write!(stream, "HTTP/1.1 200 X\r\nconnection: close\r\n\r\n{body}").unwrap();
                    continue;
                }
                let mut calls = calls.lock().unwrap();
                let (status, body) = match answer(calls.len(), &call) {
                    Answer::Text(text) => (200, reply(&call, &text, false)),
                    Answer::Cut(text) => (200, reply(&call, &text, true)),
                    Answer::Status(status) => (
                        status,
                        json!({ "error": { "message": format!("no, {KEY}") } }),
                    ),
                };
                calls.push(call);
                write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nretry-after: 0\r\nconnection: close\r\n\r\n{body}"
                )
                .unwrap();
            }
        });
        provider
    }

    /// Settings that make this the judge. Each call then costs 0.12 USD.
    pub fn settings(&self, provider: &str) -> String {
        let judge =
            format!("[judge]\nmodel = '{provider}/m'\n[prices.m]\ninput = 1000\noutput = 1000");
        format!(
            "{judge}\n[providers.{provider}]\nkey_env = 'JUDGE_KEY'\nbase_url = 'http://127.0.0.1:{}'",
            self.port
        )
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

fn read_call(stream: &TcpStream) -> Call {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head).unwrap() > 2 {}
    let head = head.to_lowercase();
    let mut body = vec![
        0;
        head.lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .unwrap()
            .parse()
            .unwrap()
    ];
    reader.read_exact(&mut body).unwrap();
    Call {
        head,
        body: String::from_utf8(body).unwrap(),
    }
}

fn reply(call: &Call, text: &str, cut: bool) -> Value {
    let ending = |whole, cut_short| if cut { cut_short } else { whole };
    let usage = json!({ "input_tokens": 100, "output_tokens": 20 });
    match call.head.split(' ').nth(1).unwrap() {
        "/v1/messages" => json!({
            "type": "message", "model": "m", "usage": usage, "stop_reason": ending("end_turn", "max_tokens"),
            "content": [{ "type": "thinking", "thinking": "Hmm." }, { "type": "text", "text": text }],
        }),
        "/v1/responses" => json!({
            "object": "response", "model": "m", "usage": usage, "status": ending("completed", "incomplete"),
            "output": [{ "type": "reasoning" }, { "type": "message", "content": [{ "type": "output_text", "text": text }] }],
        }),
        "/v1/chat/completions" => json!({
            "model": "m", "usage": { "prompt_tokens": 100, "completion_tokens": 20 },
            "choices": [{ "message": { "content": text }, "finish_reason": ending("stop", "length") }],
        }),
        "/v1beta/models/m:generatecontent" => json!({
            "modelVersion": "m", "usageMetadata": { "promptTokenCount": 100, "candidatesTokenCount": 20 },
            "candidates": [{
                "content": { "parts": [{ "text": "Hmm.", "thought": true }, { "text": text }] },
                "finishReason": ending("STOP", "MAX_TOKENS"),
            }],
        }),
        path => panic!("no such path: {path}"),
    }
}
