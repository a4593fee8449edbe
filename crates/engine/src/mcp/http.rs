//! The tap of a server over HTTP: a reverse proxy for the streamable transport, and for the older
//! one with its single stream of events.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use evalctl_base::text::decode;
use futures_util::TryStreamExt;
use http::{HeaderMap, Method, Request, Response, StatusCode, header, request};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::journal::Journal;
use super::network::{SandboxNetwork, refusal};
use super::stdio::LONGEST_MESSAGE;
use crate::harness::parse_json;

pub(super) const SESSION_HEADER: &str = "mcp-session-id";
const MOST_REDIRECTS: usize = 10;
/// They speak of one connection or one encoding of the body, and not of the message.
const OWN_HEADERS: [&str; 5] = [
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "accept-encoding",
];

pub(super) type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(super) struct HttpTap {
    network: SandboxNetwork,
    url: Url,
    /// The older transport.
    pub sse: bool,
    journal: Arc<Journal>,
    requests: AtomicUsize,
}

impl HttpTap {
    pub fn new(network: SandboxNetwork, url: Url, sse: bool, journal: Arc<Journal>) -> Self {
        Self {
            network,
            url,
            sse,
            journal,
            requests: AtomicUsize::new(0),
        }
    }

    /// The server's path and query.
    pub fn path(&self) -> &str {
        path_of(&self.url)
    }

    /// Serves one connection of the agent. Where the server cannot be reached, it is dropped.
    pub async fn serve(
        self: Arc<Self>,
        connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            let tap = self.clone();
            async move {
                let (head, body) = request.into_parts();
                tap.forward(Request::from_parts(head, whole(body).await?))
                    .await
            }
        });
        let serving = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(connection), service);
        if let Err(error) = serving.await {
            log::debug!("MCP server `{}`: {error}", self.journal.name);
        }
    }

    pub async fn forward(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let link = self.link_of(&head);
        let sent = parse_json(&decode(&body)).unwrap_or_default();
        if let Some(answer) = self.journal.sent(&link, &sent) {
            let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
            return Ok(response.body(full(answer.to_string().into()))?);
        }
        let answered = async {
            let (mut head, body) = self.send(head, body).await?.into_parts();
            remove_own_headers(&mut head.headers);
            let body = if is_event_stream(&head.headers) && head.status.is_success() {
                self.pass_events(body, link.clone())
            } else {
                full(self.pass_whole(whole(body).await?, head.status, &link, &sent))
            };
            Ok(Response::from_parts(head, body))
        };
        answered.await.inspect_err(|error: &anyhow::Error| {
            self.journal.failed(&link, &sent, &format!("{error:#}"));
        })
    }

    /// What an answer shares with its request, besides its id.
    fn link_of(&self, head: &request::Parts) -> String {
        if self.sse {
            return head.uri.to_string();
        }
        match head.headers.get(SESSION_HEADER) {
            Some(session) => format!("session {}", decode(session.as_bytes())),
            None => format!("request {}", self.requests.fetch_add(1, Ordering::Relaxed)),
        }
    }

    /// Redirects are followed here, since they would lead the agent past the tap.
    async fn send(&self, mut head: request::Parts, body: Bytes) -> Result<Response<Incoming>> {
        let mut url = self.url.clone();
        url.set_path(head.uri.path());
        url.set_query(head.uri.query());
        remove_own_headers(&mut head.headers);
        for _ in 0..=MOST_REDIRECTS {
            let sending = self.network.send(
                head.method.clone(),
                &url,
                head.headers.clone(),
                body.clone(),
            );
            let response = sending.await?;
            // The other redirects turn a POST into a GET, which no client can use.
            let is_followed = match response.status() {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
                status => status.is_redirection() && head.method == Method::GET,
            };
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| is_followed) else {
                return Ok(response);
            };
            let next = url.join(&decode(location.as_bytes()))?;
            if next.origin() != url.origin() {
                head.headers.remove(header::AUTHORIZATION);
                head.headers.remove(header::COOKIE);
            }
            url = next;
        }
        bail!("it redirected more than {MOST_REDIRECTS} times")
    }

    fn pass_whole(&self, mut body: Bytes, status: StatusCode, link: &str, sent: &Value) -> Bytes {
        if let Some(mut message) = parse_json(&decode(&body))
            && self.journal.received(link, &mut message)
        {
            body = message.to_string().into();
        }
        if !status.is_success() {
            self.journal.failed(link, sent, &refusal(status, &body));
        }
        body
    }

    fn pass_events(&self, body: Incoming, link: String) -> Body {
        let mut events = EventTap {
            decoder: decoder(),
            rewrites: self.sse || self.journal.edits_tools(),
            journal: self.journal.clone(),
            url: self.url.clone(),
            link,
        };
        let chunks = body.into_data_stream().map_err(anyhow::Error::from);
        StreamBody::new(chunks.map_ok(move |chunk| Frame::data(events.pass(chunk)))).boxed_unsync()
    }
}

/// Reads a stream of server-sent events on its way.
struct EventTap {
    decoder: SseDecoder,
    /// Some event may have to be changed, so each is written anew.
    rewrites: bool,
    journal: Arc<Journal>,
    url: Url,
    link: String,
}

impl EventTap {
    fn pass(&mut self, chunk: Bytes) -> Bytes {
        let mut unread = chunk.clone();
        // A comment keeps the connection alive, as the server's own would have.
        let mut written = String::from(":\n");
        while let Some(event) = self.decoder.next(&mut unread) {
            match event {
                Ok(SseEvent::Message(mut event)) => {
                    self.read(&mut event);
                    written += &encode(&event);
                }
                Ok(SseEvent::Retry(delay)) => written += &format!("retry: {delay}\n"),
                Err(_) => {
                    self.journal.notes().gap =
                        Some("a message from the server was too long to read".into());
                }
            }
        }
        if self.rewrites { written.into() } else { chunk }
    }

    fn read(&mut self, event: &mut MessageEvent) {
        if event.event == "endpoint" {
            // Clients refuse an endpoint on another host than the one that they called.
            if let Ok(endpoint) = self.url.join(&event.data)
                && endpoint.origin() == self.url.origin()
            {
                event.data = path_of(&endpoint).to_owned();
                self.link = event.data.clone();
            }
        } else if let Some(mut message) = parse_json(&event.data)
            && self.journal.received(&self.link, &mut message)
        {
            event.data = message.to_string();
        }
    }
}

fn encode(event: &MessageEvent) -> String {
    let mut text = format!("event: {}\n", event.event);
    if let Some(id) = &event.last_event_id {
        text += &format!("id: {id}\n");
    }
    for line in event.data.split('\n') {
        text += &format!("data: {line}\n");
    }
    text + "\n"
}

pub(super) fn decoder() -> SseDecoder {
    SseDecoder::with_limit(const { NonZeroUsize::new(LONGEST_MESSAGE).unwrap() })
}

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("text/event-stream"))
}

fn remove_own_headers(headers: &mut HeaderMap) {
    for name in OWN_HEADERS {
        headers.remove(name);
    }
}

fn path_of(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

fn full(bytes: Bytes) -> Body {
    Full::new(bytes)
        .map_err(|never| match never {})
        .boxed_unsync()
}

async fn whole(body: Incoming) -> Result<Bytes> {
    let collected = Limited::new(body, LONGEST_MESSAGE).collect().await;
    Ok(collected.map_err(|error| anyhow!(error))?.to_bytes())
}
