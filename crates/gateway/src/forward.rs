//! Sends a request to its upstream, once. Every model call takes this road, be it an agent's or the
//! host's own: a rejected key is noted, and the reply is scrubbed and metered.

use std::io;
use std::time::Duration;

use evalctl_base::host::{Reach, Target};
use evalctl_base::text::decode;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::body::{self, Body, MAX_SILENCE, refusal};
use super::call::{Call, Outgoing, Setback};
use super::grant::{Grant, Presented};
use super::halt::Halt;
use super::headers::scrub_headers;
use super::message::one_line;
use super::network::Protocol;
use super::pause::asked_pause;
use super::phase::PhaseContext;
use super::pool::Route;
use super::reply::{self, Hold};
use crate::model::{Fault, PathKind, ProviderError};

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
    /// An error, read whole and scrubbed.
    Error {
        response: Response<Body>,
        error: ProviderError,
        asked_pause: Option<Duration>,
    },
    /// The provider said nothing for as long as it may.
    Silence,
}

impl Forward<'_> {
    /// Sends a model call. The setback is one that came before any of the reply was passed on.
    pub async fn send_call(
        &self,
        request: Request<Body>,
        mut call: Call,
        hold: Hold,
    ) -> Result<(Response<Body>, Option<Setback>), Halt> {
        let (response, setback) = match self.send(request, Some(&mut call)).await {
            Sent::Success(response) => {
                reply::metered(response, &self.grant.redactor(), call, hold).await
            }
            Sent::Error {
                response,
                error,
                asked_pause,
            } => {
                call.fail(error, asked_pause);
                (response, call.setback().cloned())
            }
            Sent::Silence => {
                call.broke_off(&silence());
                (no_reply(&silence()), None)
            }
        };
        if setback
            .as_ref()
            .is_some_and(|it| it.fault == Fault::Account)
            && let Some(halt) = self.context.state.halt_reason()
        {
            return Err(halt);
        }
        Ok((response, setback))
    }

    /// A request whose body is passed on as it comes, since it may be one half of a two-way stream.
    /// It cannot be sent again.
    pub async fn stream(
        &self,
        request: Request<Body>,
        kind: PathKind,
    ) -> Result<Response<Body>, Halt> {
        let state = &self.context.state;
        match kind {
            PathKind::Call(_) => {
                state.admit_call()?;
                // The body passes unread, so nothing can show that a skill was absent from it.
                state.watcher.observe(None);
                let call = Call::begin(state, self.grant, self.presented, Outgoing::default());
                let (response, _) = self
                    .send_call(request, call, Hold::UntilOutput(Duration::ZERO))
                    .await?;
                return Ok(response);
            }
            PathKind::Search => state.admit_call()?,
            // These cost nothing, so a spent budget alone does not stop them.
            PathKind::Exchange | PathKind::Other => {
                if let Some(halt) = state.halt_reason() {
                    return Err(halt);
                }
            }
        }
        match self.send(request, None).await {
            Sent::Success(response) if kind == PathKind::Exchange => {
                Ok(self.grant.keep_tokens(response).await)
            }
            Sent::Success(response) => Ok(reply::scrubbed(response, &self.grant.redactor())),
            Sent::Error {
                response, error, ..
            } if self.rejects_key(&error) => {
                // Parsing undoes escapes, which may bring a key to light.
                let message = one_line(&self.grant.redactor().redact(&error.message));
                Err(self.grant.reject(response.status().as_u16(), message))
            }
            Sent::Error { response, .. } => Ok(response),
            Sent::Silence => Ok(no_reply(&silence())),
        }
    }

    /// For a request that is no model call. A key may be good for calls, and still lack the right
    /// to list models.
    fn rejects_key(&self, error: &ProviderError) -> bool {
        let message = error.message.to_lowercase();
        error.fault == Fault::Account
            && self.presented == Presented::Key
            && !(message.contains("scope") || message.contains("permission"))
    }

    async fn send(&self, request: Request<Body>, call: Option<&mut Call>) -> Sent {
        let sending = self.context.send(&self.route, &self.path, request);
        let response = match tokio::time::timeout(MAX_SILENCE, sending).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return self.unreached(&error),
            Err(_) => return Sent::Silence,
        };
        if let Some(call) = call {
            call.answered(&response);
        }
        if response.status().is_success() {
            return Sent::Success(response);
        }
        self.read_error(response).await
    }

    fn unreached(&self, error: &anyhow::Error) -> Sent {
        // No wait mends a certificate that is not trusted.
        let is_tls_refusal = error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
            .is_some_and(|cause| cause.is::<rustls::Error>());
        let fault = if is_tls_refusal {
            Fault::Unavailable
        } else {
            Fault::Broken
        };
        let problem = format!("{}: {error:#}", self.route.target);
        Sent::Error {
            response: no_reply(&problem),
            error: ProviderError::new(fault, problem),
            asked_pause: None,
        }
    }

    async fn read_error(&self, response: Response<Incoming>) -> Sent {
        let (mut head, body) = response.into_parts();
        let redactor = self.grant.redactor();
        let bytes = body::collect(&mut head.headers, body)
            .await
            .unwrap_or_default();
        let bytes = redactor.redact_bytes(&bytes).into_owned();
        // The extensions may hold the server's own reason phrase, and so a key.
        head.extensions.clear();
        head.headers.remove(http::header::CONTENT_LENGTH);
        scrub_headers(&mut head.headers, &redactor);

        let text = decode(&bytes).into_owned();
        let json = serde_json::from_str(&text).unwrap_or_default();
        Sent::Error {
            error: ProviderError::of_status(head.status, &text),
            asked_pause: asked_pause(head.status, &head.headers, &json),
            response: Response::from_parts(head, body::full(bytes)),
        }
    }
}

fn silence() -> io::Error {
    let message = format!("silent for {} s", MAX_SILENCE.as_secs());
    io::Error::new(io::ErrorKind::TimedOut, message)
}

fn no_reply(problem: &impl ToString) -> Response<Body> {
    refusal(StatusCode::BAD_GATEWAY, &problem.to_string())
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
