//! Requests to a provider: the placeholder is checked, the budget asked, and the real key attached.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use serde_json::Value;

use super::body::{self, Body, MAX_SILENCE, refusal};
use super::call::{Call, one_line};
use super::grant::{Grant, Presented};
use super::network::Protocol;
use super::policy::{Reach, Target};
use super::proxy::Context;
use super::request::ModelRequest;
use super::session::State;
use super::upstream::{self, Route};
use super::{Halt, Phase, lock, throttle};
use crate::model::meter::error_message;
use crate::model::{PathKind, Wire};
use crate::record::{CallEnd, ModelCall};

/// With a status from 400 to 429, these words mean that the key is of no use until its owner acts.
const DEAD_KEY_SIGNS: [&str; 7] = [
    "api_key_invalid",
    "incorrect api key",
    "insufficient_quota",
    "credit balance is too low",
    "reached your specified api usage limits",
    "api key was reported as leaked",
    "organization has been disabled",
];

/// Answers a request that the agent sent to `host` for `path`, which includes the query.
pub(super) async fn handle(
    context: &Context,
    grant: &Grant,
    host: &str,
    path: &str,
    request: Request<Incoming>,
) -> Response<Body> {
    let provider = &grant.access.provider;
    let (mut head, body) = request.into_parts();
    let (bare_path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
    log::debug!("{}: {} {}", provider.name, head.method, one_line(bare_path));
    if context.phase != Phase::Agent {
        let reason = "a provider can be reached only while the agent runs";
        return context.refuse(&Target { host: host.to_owned(), port: 443 }, reason, None);
    }
    if upstream::is_websocket(&head.headers) {
        return refusal(StatusCode::UPGRADE_REQUIRED, "models are called over HTTP here, so that calls can be metered");
    }
    let Some(kind) = provider.classify(head.method.as_str(), bare_path) else {
        return refusal(StatusCode::NOT_FOUND, &format!("this is not one of the paths of provider {}", provider.name));
    };
    if kind == PathKind::Search && !context.state.web_search {
        lock(&context.state.journal).removed_tool(one_line(bare_path));
        return refusal(StatusCode::NOT_FOUND, "web search is off; set web_search = true on the harness");
    }
    upstream::remove_hop_headers(&mut head.headers);
    let Some(presented) = grant.authorize(&mut head.headers) else {
        return refusal(StatusCode::UNAUTHORIZED, "the request does not carry this attempt's key in its auth header");
    };
    body::ask_uncompressed(&mut head.headers);

    let (origin, real_path) = provider.upstream_of(host, bare_path);
    let Some(route) = route_to(&origin, head.version == Version::HTTP_2) else {
        return refusal(StatusCode::BAD_GATEWAY, "the provider's base_url names no host that can be dialled");
    };
    let forward = Forward { context, grant, route, path: format!("{real_path}{query}"), presented };
    let result = match kind {
        PathKind::Call(wire) if wire.is_some() || is_json(&head.headers) => forward.call(head, body, wire).await,
        _ => forward.stream(Request::from_parts(head, body::unchanged(body)), kind).await,
    };
    lock(&context.state.journal).contact(&Target { host: host.to_owned(), port: 443 }, context.phase, true, None, None);
    result.unwrap_or_else(|halt| {
        context.state.halt(&halt);
        let status = match halt {
            Halt::KeyRejected { .. } => StatusCode::UNAUTHORIZED,
            Halt::RateLimited { .. } => StatusCode::TOO_MANY_REQUESTS,
            Halt::Budget { .. } | Halt::Unpriced { .. } => StatusCode::PAYMENT_REQUIRED,
        };
        refusal(status, &halt.to_string())
    })
}

fn route_to(origin: &str, offer_h2: bool) -> Option<Route> {
    let (protocol, target) = match origin.split_once("://")? {
        ("http", authority) => (Protocol::Http, Target::parse(authority, 80)?),
        (_, authority) => (Protocol::Https { offer_h2 }, Target::parse(authority, 443)?),
    };
    Some(Route { target, reach: Reach::Any, protocol })
}

fn is_json(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
}

/// The model of a request that names it outside its body.
fn model_in_head(head: &Parts) -> Option<String> {
    let in_path = || Some(head.uri.path().split_once("/models/")?.1.split_once(':')?.0);
    head.headers.get("ai-language-model-id").and_then(|model| model.to_str().ok()).or_else(in_path).map(one_line)
}

/// A request that has been let in.
struct Forward<'a> {
    context: &'a Context,
    grant: &'a Grant,
    route: Route,
    path: String,
    presented: Presented,
}

enum Answer {
    Success(Response<Incoming>, Option<Box<Call>>),
    /// An error, read whole and scrubbed, with its body as JSON if it is that.
    Error(Response<Body>, Value),
}

impl Forward<'_> {
    /// A model call that can be read, and so can be sent again after a rate limit.
    async fn call(&self, mut head: Parts, body: Incoming, wire: Option<Wire>) -> Result<Response<Body>, Halt> {
        let (state, arrived) = (&self.context.state, Instant::now());
        let mut request = match read_request(state, &mut head.headers, body, wire).await {
            Ok(request) => request,
            Err(error) => return Ok(refusal(StatusCode::BAD_REQUEST, &format!("cannot read the request: {error}"))),
        };
        let model = model_in_head(&head).or(request.model.take());
        self.admit(model.as_deref())?;
        let body = request.body.clone();
        let observer = state.clone();
        let _ = tokio::task::spawn_blocking(move || {
            observer.watcher.observe(request.json.as_ref());
            request.removed_tools.into_iter().for_each(|tool| lock(&observer.journal).removed_tool(tool));
        })
        .await;
        loop {
            self.wait_for_turn().await;
            self.admit(model.as_deref())?;
            let (call, sent) = (self.begin(model.clone(), body.len(), wire), Instant::now());
            match self.send(Request::from_parts(head.clone(), body::full(body.clone())), Some(call)).await? {
                Answer::Success(response, call) => {
                    self.grant.account.throttle.succeeded();
                    return Ok(body::scrubbed(response, &self.grant.redactor(), call.map(|call| *call)));
                }
                Answer::Error(response, error) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                    if !self.grant.account.throttle.refused(
                        arrived,
                        sent,
                        throttle::asked_pause(response.headers(), &error),
                    ) {
                        let message = one_line(error_message(&error).unwrap_or("rate limit"));
                        return Err(Halt::RateLimited { provider: self.grant.access.provider.name.clone(), message });
                    }
                }
                Answer::Error(response, _) => return Ok(response),
            }
        }
    }

    /// Any other request. Its body is passed on as it comes, since it may be one half of a two-way stream.
    async fn stream(&self, request: Request<Body>, kind: PathKind) -> Result<Response<Body>, Halt> {
        let state = &self.context.state;
        match kind {
            PathKind::Call(_) | PathKind::Search => self.admit(None)?,
            PathKind::Exchange | PathKind::Other => state.halted().map_or(Ok(()), Err)?,
        }
        let call = matches!(kind, PathKind::Call(_)).then(|| {
            state.watcher.observe(None);
            self.begin(None, 0, None)
        });
        Ok(match self.send(request, call).await? {
            Answer::Success(response, _) if kind == PathKind::Exchange => self.grant.keep_tokens(response).await,
            Answer::Success(response, call) => body::scrubbed(response, &self.grant.redactor(), call.map(|call| *call)),
            Answer::Error(response, _) => response,
        })
    }

    /// The run's budget is asked last: an attempt that spent its own has had its fair try.
    fn admit(&self, model: Option<&str>) -> Result<(), Halt> {
        let state = &self.context.state;
        state.halted().map_or(Ok(()), Err)?;
        let ledgers = [&state.ledger, state.gateway.ledger()];
        ledgers.iter().try_for_each(|ledger| ledger.check())?;
        let needs_price = !self.grant.access.free && ledgers.iter().any(|ledger| ledger.caps_cost());
        match model.filter(|model| needs_price && state.gateway.prices().get(model).is_none()) {
            Some(model) => Err(Halt::Unpriced { model: model.to_owned() }),
            None => Ok(()),
        }
    }

    async fn wait_for_turn(&self) {
        let mut waiting = None;
        while let Some(delay) = self.grant.account.throttle.delay() {
            waiting.get_or_insert_with(|| Waiting::start(&self.context.state));
            tokio::time::sleep(delay).await;
        }
    }

    fn begin(&self, requested_model: Option<String>, request_bytes: usize, wire: Option<Wire>) -> Call {
        let provider = self.grant.access.provider.name.clone();
        let call = ModelCall { provider, requested_model, request_bytes: request_bytes as u64, ..ModelCall::default() };
        Call::begin(&self.context.state, call, wire, self.grant.access.free)
    }

    async fn send(&self, request: Request<Body>, call: Option<Call>) -> Result<Answer, Halt> {
        let sent =
            tokio::time::timeout(MAX_SILENCE, upstream::send(self.context, &self.route, &self.path, request)).await;
        let (end, problem) = match sent {
            Ok(Ok(response)) => {
                call.iter().for_each(|call| call.answered(response.status()));
                if response.status().is_success() {
                    return Ok(Answer::Success(response, call.map(Box::new)));
                }
                return self.read_error(response, call).await;
            }
            Ok(Err(error)) => (CallEnd::Failed, format!("{}: {error:#}", self.route.target)),
            Err(_) => (CallEnd::Stalled, format!("silent for {} s", MAX_SILENCE.as_secs())),
        };
        call.into_iter().for_each(|call| call.end(end, Some(&problem)));
        Ok(Answer::Error(refusal(StatusCode::BAD_GATEWAY, &problem), Value::Null))
    }

    async fn read_error(&self, response: Response<Incoming>, call: Option<Call>) -> Result<Answer, Halt> {
        let (mut head, body) = response.into_parts();
        let redactor = self.grant.redactor();
        let bytes = body::collect(&mut head.headers, body).await.unwrap_or_default();
        let bytes = Bytes::from(redactor.redact_bytes(&bytes).into_owned());
        head.extensions.clear();
        head.headers.remove(http::header::CONTENT_LENGTH);
        body::scrub_headers(&mut head.headers, &redactor);

        let (text, status) = (String::from_utf8_lossy(&bytes), head.status.as_u16());
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = one_line(&redactor.redact(error_message(&json).unwrap_or(&text)));
        let rejected = self.presented == Presented::Key && is_dead_key(status, &text, call.is_some());
        let by_provider = rejected || !matches!(status, 400 | 404 | 413 | 422);
        call.into_iter()
            .for_each(|call| call.end(if by_provider { CallEnd::Failed } else { CallEnd::Refused }, Some(&message)));
        if rejected {
            return Err(self.grant.reject(status, message));
        }
        Ok(Answer::Error(Response::from_parts(head, body::full(bytes.clone())), json))
    }
}

fn is_dead_key(status: u16, body: &str, is_call: bool) -> bool {
    let body = body.to_ascii_lowercase();
    match status {
        // A key may be good for calls, and still lack the right to list models.
        401 => is_call || !(body.contains("scope") || body.contains("permission")),
        402 => true,
        400 | 403 | 429 => DEAD_KEY_SIGNS.iter().any(|sign| body.contains(sign)),
        _ => false,
    }
}

/// Parsing megabytes would hold up other attempts' streams, so it happens on another thread.
async fn read_request(
    state: &State,
    headers: &mut HeaderMap,
    body: Incoming,
    wire: Option<Wire>,
) -> io::Result<ModelRequest> {
    let (bytes, web_search) = (body::collect(headers, body).await?, state.web_search);
    Ok(tokio::task::spawn_blocking(move || ModelRequest::read(bytes, wire, web_search)).await?)
}

/// Counts as waiting until it is dropped, which an agent that hangs up does too.
struct Waiting(Arc<State>);

impl Waiting {
    fn start(state: &Arc<State>) -> Waiting {
        lock(&state.journal).start_waiting();
        Waiting(state.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.journal).stop_waiting();
    }
}
