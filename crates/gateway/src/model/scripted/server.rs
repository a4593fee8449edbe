//! Serves a script over HTTP on loopback, and keeps count of what it sent.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::reply::{ReplyContent, ScriptedReply, error_body};
use super::request::{Conversation, continued_reply, text_of};
use super::script::{Fault, Move, Script};
use super::tokens::Tokens;
use crate::body::{Body, full};
use crate::lock::lock;
use crate::model::Wire;

const MAX_REQUEST_BYTES: usize = 64 << 20;
const MOST_REMEMBERED: usize = 32;

/// A running scripted model. It stops when dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    responder: Arc<Responder>,
    _server: AbortOnDropHandle<()>,
}

/// A request as it arrived.
#[derive(Debug, Clone)]
pub struct SeenRequest {
    pub method: String,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    /// `Null` when it was no JSON.
    pub body: Value,
}

impl SeenRequest {
    /// The key, from whichever header carried it.
    pub fn key(&self) -> Option<&str> {
        let value = ["x-api-key", "x-goog-api-key", "authorization"]
            .iter()
            .find_map(|name| self.headers.get(*name))?;
        value
            .to_str()
            .ok()
            .map(|key| key.trim_start_matches("Bearer "))
    }

    /// Every string in the body, a line each.
    pub fn text(&self) -> String {
        text_of(&self.body)
    }
}

struct Responder {
    script: Script,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    model_requests: usize,
    sent: Tokens,
    requests: Vec<SeenRequest>,
    /// Where each of the latest replies left its conversation, by the reply's number.
    places: BTreeMap<usize, Conversation>,
}

impl ScriptedModel {
    /// Starts serving on a free port, on the current runtime.
    pub async fn start(script: Script) -> Result<ScriptedModel> {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .context("starting the scripted model")?;
        let address = listener.local_addr()?;
        let responder = Arc::new(Responder {
            script,
            tally: Mutex::default(),
        });
        let server = AbortOnDropHandle::new(tokio::spawn(serve(listener, responder.clone())));
        Ok(ScriptedModel {
            address,
            responder,
            _server: server,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its origin, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests so far, if the script keeps them.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.responder.tally().requests.clone()
    }

    /// The sum of the counts in all whole replies so far.
    pub fn tokens_sent(&self) -> Tokens {
        self.responder.tally().sent
    }
}

async fn serve(listener: TcpListener, responder: Arc<Responder>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        // Finished connections are collected here, or the set would grow for ever.
        while connections.try_join_next().is_some() {}
        stream.set_nodelay(true).ok();
        let responder = responder.clone();
        let service = hyper::service::service_fn(move |request| {
            let responder = responder.clone();
            async move { Ok::<_, Infallible>(responder.answer(request).await) }
        });
        connections.spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

impl Responder {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }

    async fn answer(&self, request: http::Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, MAX_REQUEST_BYTES).collect().await else {
            return refusal(413);
        };
        let body: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        let path = head.uri.path();
        let response = match Wire::of_path(path) {
            _ if head.headers.contains_key(header::UPGRADE) => refusal(426),
            // A script has nothing to say to a request to shorten its conversation.
            _ if path.ends_with("/compact") => refusal(404),
            Some(wire) if body.is_object() => self.answer_call(wire, path, &body),
            Some(_) => refusal(400),
            None => refusal(404),
        };
        if self.script.keeps_requests {
            let method = head.method.to_string();
            let target = head.uri.to_string();
            self.tally().requests.push(SeenRequest {
                method,
                target,
                headers: head.headers,
                body,
            });
        }
        response
    }

    fn answer_call(&self, wire: Wire, path: &str, body: &Value) -> Response<Body> {
        let conversation = Conversation::read(wire, path, body);
        let Some(number) = continued_reply(body) else {
            return self.answer_model(&conversation);
        };
        let earlier = self.tally().places.get(&number).cloned();
        match earlier {
            Some(earlier) => self.answer_model(&conversation.continuing(&earlier)),
            None => refusal(404),
        }
    }

    fn answer_model(&self, request: &Conversation) -> Response<Body> {
        let number = {
            let mut tally = self.tally();
            tally.model_requests += 1;
            tally.model_requests
        };
        let tokens = self.script.tokens;
        let next = match self.script.fault {
            Some((fault, count)) if number <= count => Move::Fail(fault),
            _ => self.script.next_move(request),
        };
        let early_stop = match next {
            Move::Stop(_, why) => Some(why),
            _ => None,
        };
        let reply = |content| ScriptedReply {
            number,
            model: request.model.clone(),
            content,
            early_stop,
            tokens,
        };
        let content = match next {
            Move::Say(text) | Move::Stop(text, _) => ReplyContent::Text(text),
            Move::Call(call) => ReplyContent::Call(call),
            Move::Fail(fault) => {
                return broken(
                    fault,
                    &reply(ReplyContent::Text("A reply that never ends".into())),
                    request,
                );
            }
        };
        let mut tally = self.tally();
        let mut place = request.clone();
        match content {
            ReplyContent::Text(_) => place.end_turn(),
            ReplyContent::Call(_) => place.calls_made += 1,
        }
        tally.places.insert(number, place);
        if tally.places.len() > MOST_REMEMBERED {
            tally.places.pop_first();
        }
        let sent = &mut tally.sent;
        sent.input += tokens.input;
        sent.cache_read += tokens.cache_read;
        sent.output += tokens.output;
        let (content_type, text) = encode(&reply(content), request);
        respond(200, content_type, full(text))
    }
}

fn encode(reply: &ScriptedReply, request: &Conversation) -> (&'static str, String) {
    if request.streams {
        ("text/event-stream", reply.events(request.wire).concat())
    } else {
        ("application/json", reply.whole(request.wire).to_string())
    }
}

fn broken(fault: Fault, reply: &ScriptedReply, request: &Conversation) -> Response<Body> {
    match fault {
        Fault::Status(status) => refusal(status),
        Fault::RateLimit { retry_after } => {
            let mut response = refusal(429);
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, retry_after.as_secs().into());
            response
        }
        Fault::CutStream | Fault::Stall => {
            let (content_type, text) = encode(reply, request);
            let half = Bytes::copy_from_slice(&text.as_bytes()[..text.len() / 2]);
            let rest = stream::once(async move {
                if fault == Fault::Stall {
                    std::future::pending::<()>().await;
                }
                // The pause lets the first half leave before the connection drops.
                tokio::time::sleep(Duration::from_millis(20)).await;
                Err(io::Error::other("the script cuts this stream"))
            });
            respond(
                200,
                content_type,
                StreamBody::new(stream::iter([Ok(Frame::data(half))]).chain(rest)).boxed_unsync(),
            )
        }
    }
}

fn refusal(status: u16) -> Response<Body> {
    respond(
        status,
        "application/json",
        full(error_body(status).to_string()),
    )
}

fn respond(status: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
