//! Our own client, which asks a server for its tools and makes a solution's calls. It speaks to the
//! server's tap as an agent would, so the journal sees all of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use evalctl_base::text::decode;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::answer::{error_of, is_answer, is_request};
use super::handshake::line_of;
use super::http::{Body, HttpTap, SESSION_HEADER, decoder, is_event_stream};
use super::journal::PROTOCOL_VERSION;
use super::network::{NotListening, refusal};
use crate::harness::{Variables, parse_json};

const HANDSHAKE_VERSION: &str = "2025-11-25";
/// The revision without a handshake.
const STATELESS_VERSION: &str = "2026-07-28";
const MOST_PAGES: usize = 1000;
const PIPE_BYTES: usize = 64 << 10;
const METHOD_NOT_FOUND: i32 = -32601;
const RETRY: Duration = Duration::from_millis(200);

/// The server wants a login that the settings do not give.
#[derive(Debug)]
pub(super) struct NeedsLogin;

impl std::fmt::Display for NeedsLogin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("it needs a login, such as OAuth")
    }
}

impl std::error::Error for NeedsLogin {}

/// The server's own `result`, or its error in words.
type Answered = Result<Value, String>;

pub(super) struct Client {
    wire: Wire,
    last_id: u64,
    /// What each request carries in the stateless revision.
    meta: Option<Value>,
    /// The server's answer to `initialize`.
    greeting: Answered,
}

enum Wire {
    Lines(BufReader<DuplexStream>),
    Http(Box<HttpWire>),
}

impl Client {
    /// `serve` gives the other end of the pipe to a tap.
    pub async fn over_lines(serve: impl FnOnce(DuplexStream)) -> Result<Client> {
        let (own, taps) = tokio::io::duplex(PIPE_BYTES);
        serve(taps);
        Client::greet(Wire::Lines(BufReader::new(own))).await
    }

    pub async fn over_http(tap: &Arc<HttpTap>, headers: &Variables) -> Result<Client> {
        let mut wire = HttpWire {
            tap: tap.clone(),
            path: tap.path().to_owned(),
            has_own_headers: !headers.is_empty(),
            headers: headers.clone(),
            events: None,
        };
        if tap.sse {
            let mut events = Events::of(wire.send(Method::GET, &Value::Null).await?).await?;
            wire.path = events.endpoint().await?;
            wire.events = Some(events);
        }
        Client::greet(Wire::Http(Box::new(wire))).await
    }

    async fn greet(wire: Wire) -> Result<Client> {
        let mut client = Client {
            wire,
            last_id: 0,
            meta: None,
            greeting: Ok(Value::Null),
        };
        let info = json!({ "name": "evalctl", "version": env!("CARGO_PKG_VERSION") });
        let hello =
            json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": info });
        // The handshake comes first, since an older server may never answer anything else.
        client.greeting = client.ask("initialize", hello).await?;
        if client.greeting.is_ok() {
            let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
            client.wire.exchange(&ready).await?.ok();
            return Ok(client);
        }
        client.meta = Some(json!({
            PROTOCOL_VERSION: STATELESS_VERSION,
            "io.modelcontextprotocol/clientInfo": info,
            "io.modelcontextprotocol/clientCapabilities": {},
        }));
        let discovered = client.ask("server/discover", json!({})).await;
        if let Ok(Ok(discovered)) = discovered {
            client.greeting = Ok(discovered);
        }
        Ok(client)
    }

    /// An `Err` means that there was no answer.
    pub async fn ask(&mut self, method: &str, mut params: Value) -> Result<Answered> {
        self.last_id += 1;
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        let request =
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.wire.exchange(&request).await
    }

    /// Goes through every page. It is the journal that keeps the tools.
    pub async fn list_tools(&mut self) -> Result<()> {
        let mut params = json!({});
        for _ in 0..MOST_PAGES {
            let page = match (self.ask("tools/list", params.clone()).await, &self.greeting) {
                (Ok(Ok(page)), _) => page,
                (_, Err(refusal)) => bail!("it refused `initialize`: {refusal}"),
                // A server may offer only resources or prompts.
                (Ok(Err(_)), Ok(greeting)) if greeting["capabilities"]["tools"].is_null() => {
                    return Ok(());
                }
                (Ok(Err(refusal)), _) => bail!("it refused `tools/list`: {refusal}"),
                (Err(error), _) => return Err(error),
            };
            match page["nextCursor"].as_str() {
                Some(cursor) if !cursor.is_empty() => params["cursor"] = cursor.into(),
                _ => return Ok(()),
            }
        }
        bail!("its list of tools has more than {MOST_PAGES} pages")
    }

    pub async fn close(self) {
        match self.wire {
            Wire::Lines(mut lines) => {
                // The tap closes its side once the process is free for the next client.
                lines.shutdown().await.ok();
                tokio::io::copy(&mut lines, &mut tokio::io::sink())
                    .await
                    .ok();
            }
            Wire::Http(wire) if wire.headers.contains_key(SESSION_HEADER) => {
                // Ending the session is a courtesy, which a server may refuse.
                wire.send(Method::DELETE, &Value::Null).await.ok();
            }
            Wire::Http(_) => {}
        }
    }
}

impl Wire {
    /// Sends a message, and for a request waits for its answer.
    async fn exchange(&mut self, message: &Value) -> Result<Answered> {
        let lines = match self {
            Wire::Http(wire) => return wire.exchange(message).await,
            Wire::Lines(lines) => lines,
        };
        lines.write_all(&line_of(message)).await.ok();
        if !is_request(message) {
            return Ok(Ok(Value::Null));
        }
        loop {
            let mut line = Vec::new();
            ensure!(lines.read_until(b'\n', &mut line).await? > 0, "it ended");
            let received = parse_json(&decode(&line)).unwrap_or_default();
            if let Some(answer) = answer_to(message, &received) {
                return Ok(answer);
            }
            if is_request(&received) {
                lines.write_all(&line_of(&own_answer(&received))).await.ok();
            }
        }
    }
}

fn answer_to(request: &Value, message: &Value) -> Option<Answered> {
    if !is_answer(message) || message["id"] != request["id"] {
        return None;
    }
    Some(error_of(message).map_or(Ok(message["result"].clone()), Err))
}

/// We offer a server nothing but signs of life.
fn own_answer(request: &Value) -> Value {
    let id = &request["id"];
    if request["method"] == "ping" {
        return json!({ "jsonrpc": "2.0", "id": id, "result": {} });
    }
    let error = json!({ "code": METHOD_NOT_FOUND, "message": "method not found" });
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}

struct HttpWire {
    tap: Arc<HttpTap>,
    path: String,
    headers: Variables,
    has_own_headers: bool,
    /// In the older transport, all answers come on one stream.
    events: Option<Events>,
}

impl HttpWire {
    async fn exchange(&mut self, message: &Value) -> Result<Answered> {
        let response = self.send(Method::POST, message).await?;
        if let Some(session) = response.headers().get(SESSION_HEADER) {
            let session = decode(session.as_bytes()).into_owned();
            self.headers.insert(SESSION_HEADER.into(), session);
        }
        let status = response.status();
        let answer = match &mut self.events {
            _ if !status.is_success() => Err(refusal(status, &bytes_of(response).await)),
            _ if !is_request(message) => Ok(Value::Null),
            Some(events) => events.answer(message).await?,
            None if is_event_stream(response.headers()) => {
                Events::of(response).await?.answer(message).await?
            }
            None => {
                let received = parse_json(&decode(&bytes_of(response).await)).unwrap_or_default();
                answer_to(message, &received).context("its answer is not JSON-RPC")?
            }
        };
        if let Ok(result) = &answer
            && let Some(version) = result["protocolVersion"].as_str()
        {
            self.headers
                .insert("mcp-protocol-version".into(), version.into());
        }
        Ok(answer)
    }

    /// A server that is still starting is waited for.
    async fn send(&self, method: Method, message: &Value) -> Result<Response<Body>> {
        loop {
            match self
                .tap
                .forward(self.request(method.clone(), message)?)
                .await
            {
                Err(error) if error.is::<NotListening>() => tokio::time::sleep(RETRY).await,
                Ok(response)
                    if response.status() == StatusCode::UNAUTHORIZED && !self.has_own_headers =>
                {
                    return Err(NeedsLogin.into());
                }
                answered => return answered,
            }
        }
    }

    fn request(&self, method: Method, message: &Value) -> Result<Request<Bytes>> {
        let mut request = Request::builder()
            .method(method)
            .uri(&self.path)
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        // The stateless revision repeats part of the body in headers.
        let params = &message["params"];
        if let Some(version) = params["_meta"][PROTOCOL_VERSION].as_str() {
            request = request.header("mcp-protocol-version", version);
            for (name, value) in [
                ("mcp-method", &message["method"]),
                ("mcp-name", &params["name"]),
            ] {
                if let Some(value) = value.as_str() {
                    request = request.header(name, value);
                }
            }
        }
        let body = if message.is_null() {
            String::new()
        } else {
            message.to_string()
        };
        Ok(request.body(body.into())?)
    }
}

async fn bytes_of(response: Response<Body>) -> Bytes {
    let collected = response.into_body().collect().await;
    collected.map(|body| body.to_bytes()).unwrap_or_default()
}

/// A stream of server-sent events.
struct Events {
    // A client is shared between threads, and a body is only ever polled by one.
    body: tokio::sync::Mutex<Body>,
    decoder: SseDecoder,
    /// What the decoder has not yet taken of the last frame.
    unread: Bytes,
}

impl Events {
    async fn of(response: Response<Body>) -> Result<Events> {
        let status = response.status();
        if !status.is_success() {
            bail!("it answered {}", refusal(status, &bytes_of(response).await));
        }
        ensure!(
            is_event_stream(response.headers()),
            "its answer's content type is not text/event-stream"
        );
        Ok(Events {
            body: response.into_body().into(),
            decoder: decoder(),
            unread: Bytes::new(),
        })
    }

    async fn next(&mut self) -> Result<MessageEvent> {
        loop {
            match self.decoder.next(&mut self.unread).transpose()? {
                Some(SseEvent::Message(event)) => return Ok(event),
                Some(SseEvent::Retry(_)) => {}
                None => {
                    let frame = self.body.get_mut().frame().await;
                    let frame = frame.context("its stream ended without an answer")??;
                    self.unread = frame.into_data().unwrap_or_default();
                }
            }
        }
    }

    /// The path at which the older transport takes requests.
    async fn endpoint(&mut self) -> Result<String> {
        loop {
            let event = self.next().await?;
            if event.event == "endpoint" {
                ensure!(
                    event.data.starts_with('/'),
                    "it named an endpoint on another host"
                );
                return Ok(event.data);
            }
        }
    }

    async fn answer(&mut self, request: &Value) -> Result<Answered> {
        loop {
            let message = parse_json(&self.next().await?.data).unwrap_or_default();
            if let Some(answer) = answer_to(request, &message) {
                return Ok(answer);
            }
        }
    }
}
