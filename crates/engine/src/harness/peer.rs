//! A process in a sandbox that speaks JSON-RPC in lines, as an ACP agent does.

use std::collections::VecDeque;

use anyhow::Result;
use evalctl_sandbox::{Captured, Command, Pipe, Process, Sandbox};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::lines::{Line, Lines};
use super::turn::KEPT_STDERR;

/// Answers that wait for a peer which has stopped reading. Further ones are dropped.
const MOST_QUEUED: usize = 256;
/// The error code that JSON-RPC defines.
const METHOD_NOT_FOUND: i32 = -32601;

pub(super) struct Peer {
    pub process: Process,
    outbox: mpsc::Sender<String>,
    stdout: Pipe,
    lines: Lines,
    inbox: VecDeque<Line>,
    stderr: Option<AbortOnDropHandle<Captured>>,
    last_id: u64,
    _writer: AbortOnDropHandle<()>,
}

impl Peer {
    pub async fn spawn(sandbox: &Sandbox, command: Command) -> Result<Peer> {
        let mut process = sandbox.spawn(command).await?;
        let pipes = (
            process.stdin.take(),
            process.stdout.take(),
            process.stderr.take(),
        );
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            anyhow::bail!("the process has no pipes")
        };
        // Writing has a task of its own, since a peer may not read a long message until its own
        // output is read.
        let (outbox, mut queued) = mpsc::channel::<String>(MOST_QUEUED);
        let writer = tokio::spawn(async move {
            while let Some(line) = queued.recv().await {
                stdin.write_all(line.as_bytes()).await.ok();
            }
        });
        Ok(Peer {
            process,
            outbox,
            stdout,
            lines: Lines::default(),
            inbox: VecDeque::new(),
            stderr: Some(AbortOnDropHandle::new(tokio::spawn(Captured::read(
                stderr,
                KEPT_STDERR,
            )))),
            last_id: 0,
            _writer: AbortOnDropHandle::new(writer),
        })
    }

    pub fn send(&self, message: &Value) {
        self.outbox.try_send(format!("{message}\n")).ok();
    }

    /// Sends a request, and returns its id.
    pub fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(&request(self.last_id, method, params));
        self.last_id
    }

    /// Answers the peer's own request: with `result`, or without one as a method that we lack.
    pub fn answer(&self, request: &Value, result: Option<Value>) {
        let (key, value) = match result {
            Some(result) => ("result", result),
            None => (
                "error",
                json!({ "code": METHOD_NOT_FOUND, "message": "method not found" }),
            ),
        };
        self.send(&json!({ "jsonrpc": "2.0", "id": request["id"], key: value }));
    }

    /// The next line, or `None` once its output has ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Line> {
        let mut chunk = vec![0; 32 << 10];
        while self.inbox.is_empty() {
            match self.stdout.read(&mut chunk).await {
                Ok(count @ 1..) => self.inbox.extend(self.lines.push(&chunk[..count])),
                _ => return self.lines.finish(),
            }
        }
        self.inbox.pop_front()
    }

    /// Stops reading its output, which could otherwise hold up its end.
    pub fn stop_listening(&mut self) {
        // Putting a closed pipe in its place drops the real one.
        self.stdout = tokio::io::duplex(1).0;
    }

    /// All of its standard error. Only for a process that has ended.
    pub async fn stderr(&mut self) -> String {
        let Some(reader) = self.stderr.take() else {
            return String::new();
        };
        reader
            .await
            .map(|captured| captured.text())
            .unwrap_or_default()
    }
}

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// The result or the error, if the message answers the request `id`.
pub(super) fn answer_to(id: u64, message: &Value) -> Option<Result<Value, String>> {
    if message["id"] != id || message.get("method").is_some() {
        return None;
    }
    let error = &message["error"];
    if error.is_null() {
        return Some(Ok(message["result"].clone()));
    }
    let described = match (error["message"].as_str(), &error["data"]) {
        (Some(text), Value::Null) => text.to_owned(),
        (Some(text), data) => format!("{text} ({data})"),
        (None, _) => error.to_string(),
    };
    Some(Err(described))
}

/// The items of a JSON list. Anything else has none.
pub(super) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    match list {
        Value::Array(items) => items.iter(),
        _ => [].iter(),
    }
}

pub(super) fn is_request(message: &Value) -> bool {
    message.get("method").is_some() && !message["id"].is_null()
}
