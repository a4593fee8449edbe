//! Sends a request to its upstream. Every model call takes this road, be it an agent's or the
//! host's own: the budget is asked, rate limits are waited out, a rejected key is noted, and the
//! reply is metered.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use evalctl_base::host::{Reach, Target};
use evalctl_base::text::decode;
use evalctl_record::CallEnd;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::Value;

use super::body::{self, Body, MAX_SILENCE, refusal};
use super::call::{Call, Outgoing};
use super::grant::{Grant, Presented};
use super::halt::Halt;
use super::headers::scrub_headers;
use super::lock::lock;
use super::message::one_line;
use super::network::Protocol;
use super::phase::PhaseContext;
use super::pool::Route;
use super::reply;
use super::state::SessionState;
use super::throttle::{self, WaitLimits};
use crate::model::PathKind;
use crate::model::meter::error_message;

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

/// A request that has been let in, and carries the real key.
pub(super) struct Forward<'a> {
    pub context: &'a PhaseContext,
    pub grant: &'a Grant,
    pub route: Route,
    /// The path and the query.
    pub path: String,
    pub presented: Presented,
}

/// What one try came to.
enum Sent {
    Success(Response<Incoming>),
    /// An error, read whole and scrubbed, with its body as JSON if it is that.
    Error(Response<Body>, Value),
}

impl Forward<'_> {
    pub async fn call_for_agent(
        &self,
        head: Parts,
        body: Bytes,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, Halt> {
        self.call(head, body, outgoing, WaitLimits::AGENT).await
    }

    /// A model call whose body is at hand, and so can be sent again after a rate limit.
    pub async fn call(
        &self,
        head: Parts,
        body: Bytes,
        outgoing: Outgoing,
        limits: WaitLimits,
    ) -> Result<Response<Body>, Halt> {
        let throttle = &self.grant.account.throttle;
        let arrived = Instant::now();
        loop {
            // A call that cannot leave must not wait first, and much can change while it waits.
            self.context.state.admit_call()?;
            self.wait_for_turn().await;
            self.context.state.admit_call()?;

            let mut call = Some(Call::begin(
                &self.context.state,
                self.grant,
                outgoing.clone(),
            ));
            let request = Request::from_parts(head.clone(), body::full(body.clone()));
            let left = Instant::now();
            match self.send(request, &mut call).await? {
                Sent::Success(response) => {
                    throttle.succeeded();
                    return Ok(reply::scrubbed(response, &self.grant.redactor(), call));
                }
                Sent::Error(response, error)
                    if response.status() == StatusCode::TOO_MANY_REQUESTS =>
                {
                    let asked =
                        throttle::asked_pause(response.status(), response.headers(), &error);
                    if !throttle.refused(arrived, left, asked, limits) {
                        let message = one_line(error_message(&error).unwrap_or("rate limit"));
                        return Err(Halt::RateLimited {
                            provider: self.grant.provider.name.clone(),
                            message,
                        });
                    }
                }
                Sent::Error(response, _) => return Ok(response),
            }
        }
    }

    /// Any other request. Its body is passed on as it comes, since it may be one half of a two-way
    /// stream.
    pub async fn stream(
        &self,
        request: Request<Body>,
        kind: PathKind,
    ) -> Result<Response<Body>, Halt> {
        let state = &self.context.state;
        let mut call = None;
        match kind {
            PathKind::Call(_) => {
                state.admit_call()?;
                // The body passes unread, so nothing can show that a skill was absent from it.
                state.watcher.observe(None);
                call = Some(Call::begin(state, self.grant, Outgoing::default()));
            }
            PathKind::Search => state.admit_call()?,
            // These cost nothing, so a spent budget alone does not stop them.
            PathKind::Exchange | PathKind::Other => {
                if let Some(halt) = state.halt_reason() {
                    return Err(halt);
                }
            }
        }
        Ok(match self.send(request, &mut call).await? {
            Sent::Success(response) if kind == PathKind::Exchange => {
                self.grant.keep_tokens(response).await
            }
            Sent::Success(response) => reply::scrubbed(response, &self.grant.redactor(), call),
            Sent::Error(response, _) => response,
        })
    }

    async fn wait_for_turn(&self) {
        let mut waiting = None;
        while let Some(delay) = self.grant.account.throttle.delay() {
            waiting.get_or_insert_with(|| Waiting::start(&self.context.state));
            tokio::time::sleep(delay).await;
        }
    }

    /// Sends the request once. Unless that succeeds, `call` is taken and ended.
    async fn send(&self, request: Request<Body>, call: &mut Option<Call>) -> Result<Sent, Halt> {
        let sent = tokio::time::timeout(
            MAX_SILENCE,
            self.context.send(&self.route, &self.path, request),
        )
        .await;
        let (end, problem) = match sent {
            Ok(Ok(response)) => {
                if let Some(call) = call {
                    call.answered(&response);
                }
                if response.status().is_success() {
                    return Ok(Sent::Success(response));
                }
                return self.read_error(response, call.take()).await;
            }
            Ok(Err(error)) => (CallEnd::Failed, format!("{}: {error:#}", self.route.target)),
            Err(_) => (
                CallEnd::Stalled,
                format!("silent for {} s", MAX_SILENCE.as_secs()),
            ),
        };
        if let Some(call) = call.take() {
            call.end(end, &problem);
        }
        Ok(Sent::Error(
            refusal(StatusCode::BAD_GATEWAY, &problem),
            Value::Null,
        ))
    }

    async fn read_error(
        &self,
        response: Response<Incoming>,
        call: Option<Call>,
    ) -> Result<Sent, Halt> {
        let (mut head, body) = response.into_parts();
        let redactor = self.grant.redactor();
        let bytes = body::collect(&mut head.headers, body)
            .await
            .unwrap_or_default();
        let bytes = Bytes::from(redactor.redact_bytes(&bytes).into_owned());
        // The extensions may hold the server's own reason phrase, and so a key.
        head.extensions.clear();
        head.headers.remove(http::header::CONTENT_LENGTH);
        scrub_headers(&mut head.headers, &redactor);

        let status = head.status.as_u16();
        let text = decode(&bytes);
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        // Decoding and parsing undo escapes, which may bring a key to light.
        let message = one_line(&redactor.redact(error_message(&json).unwrap_or(&text)));
        let rejected =
            self.presented == Presented::Key && is_dead_key(status, &text, call.is_some());
        if let Some(call) = call {
            let request_at_fault = !rejected && matches!(status, 400 | 404 | 413 | 422);
            let end = if request_at_fault {
                CallEnd::Refused
            } else {
                CallEnd::Failed
            };
            call.end(end, &message);
        }
        if rejected {
            return Err(self.grant.reject(status, message));
        }
        Ok(Sent::Error(
            Response::from_parts(head, body::full(bytes.clone())),
            json,
        ))
    }
}

/// The route to an upstream's `origin`. The user named it, so it may have any address.
pub(super) fn route_to(origin: &str, offer_h2: bool) -> Option<Route> {
    let (protocol, target) = match origin.split_once("://")? {
        ("http", authority) => (Protocol::Http, Target::parse(authority, 80)?),
        (_, authority) => (Protocol::Https { offer_h2 }, Target::parse(authority, 443)?),
    };
    Some(Route {
        target,
        reach: Reach::Any,
        protocol,
    })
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

/// A call counts as waiting until this is dropped, which also happens when the agent hangs up.
struct Waiting(Arc<SessionState>);

impl Waiting {
    fn start(state: &Arc<SessionState>) -> Waiting {
        lock(&state.journal).start_waiting();
        Waiting(state.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.journal).stop_waiting();
    }
}
