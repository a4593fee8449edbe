//! One sandbox's mocked hosts. Each has its own state, and notes what it is asked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::anyhow;
use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_gateway::model::Redactor;
use evalctl_gateway::{MockedHost, Phase, Session};
use evalctl_record::ServerCall;
use evalctl_sandbox::Sandbox;
use evalctl_spec::{Exchange, HostAnswers, HostMock, Route};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};

use super::{Replay, http as wire};
use crate::mcp::SandboxNetwork;

const MOST_CALLS: usize = 20_000;
/// Of all the bodies that are kept for one host, and of one reply of a service.
const MOST_BYTES: usize = 64 << 20;
/// Clients take this status for final, and no API means "no such thing" by it.
const NOT_IMPLEMENTED: u16 = 501;

#[derive(Clone, Default)]
pub struct Mocks(Vec<Arc<Host>>);

/// What one host has been asked so far.
#[derive(Clone, Default)]
pub struct SeenHost {
    pub host: String,
    /// Those that were made while the agent worked.
    pub calls: Vec<ServerCall>,
    /// Those that nothing answered, in any phase.
    pub unmatched: Vec<String>,
    pub gap: Option<String>,
}

struct Host {
    spec: HostMock,
    network: SandboxNetwork,
    redactor: Redactor,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seen: SeenHost,
    turn: u32,
    bytes: usize,
    /// How often each route has answered, by its position.
    uses: BTreeMap<usize, u32>,
    replay: Option<Replay>,
    recorded: Vec<Exchange>,
}

impl Mocks {
    pub fn start(
        specs: &[HostMock],
        sandbox: &Sandbox,
        session: &Session,
        redactor: &Redactor,
    ) -> Self {
        let start = |spec: &HostMock| {
            let mut state = State::default();
            state.seen.host.clone_from(&spec.host);
            let mut direct = String::new();
            match &spec.answers {
                HostAnswers::Replay(recording) => {
                    state.replay = Some(Replay::new(recording, redactor))
                }
                HostAnswers::Service { host, .. } => direct.clone_from(host),
                HostAnswers::Routes(_) => {}
            }
            let host = Arc::new(Host {
                spec: spec.clone(),
                network: SandboxNetwork::direct_to(sandbox, direct),
                redactor: redactor.clone(),
                state: Mutex::new(state),
            });
            session.mock(&spec.host, host.clone());
            host
        };
        Self(specs.iter().map(start).collect())
    }

    pub fn begin_turn(&self, turn: u32) {
        for host in &self.0 {
            host.state().turn = turn;
        }
    }

    pub fn seen(&self) -> Vec<SeenHost> {
        self.0
            .iter()
            .map(|host| host.state().seen.clone())
            .collect()
    }

    /// What the real hosts answered, by the file that it is for.
    pub fn take_recorded(&self) -> Vec<(PathBuf, Vec<Exchange>)> {
        let of_host = |host: &Arc<Host>| {
            Some((
                host.records_to()?.clone(),
                std::mem::take(&mut host.state().recorded),
            ))
        };
        self.0.iter().filter_map(of_host).collect()
    }
}

impl Host {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn records_to(&self) -> Option<&PathBuf> {
        match &self.spec.answers {
            HostAnswers::Replay(recording) if recording.is_being_made => Some(&recording.path),
            _ => None,
        }
    }

    fn by_routes(&self, routes: &[Route], request: &Request<Bytes>) -> Option<Response<Bytes>> {
        let body = decode(request.body());
        let uses = &mut self.state().uses;
        let (position, route) = routes.iter().enumerate().find(|(position, route)| {
            let is_used_up = route
                .times
                .is_some_and(|times| uses.get(position) >= Some(&times));
            !is_used_up
                && route
                    .request
                    .matches(request.method().as_str(), wire::target(request))
                && route.contains.iter().all(|text| body.contains(text))
        })?;
        *uses.entry(position).or_default() += 1;
        Some(wire::reply(
            route.status,
            &route.headers,
            route.body.clone(),
        ))
    }

    async fn by_service(
        &self,
        origin: String,
        request: &Request<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        let url = format!("{origin}{}", wire::target(request)).parse()?;
        let (method, mut headers) = (request.method().clone(), request.headers().clone());
        headers.remove(http::header::ACCEPT_ENCODING);
        headers.insert("x-forwarded-host", self.spec.host.parse()?);
        let reply = self
            .network
            .send(method, &url, headers, request.body().clone());
        let (head, body) = reply.await?.into_parts();
        let body = Limited::new(body, MOST_BYTES).collect().await;
        Ok(Response::from_parts(
            head,
            body.map_err(|error| anyhow!(error))?.to_bytes(),
        ))
    }

    fn refuse(&self, request: &Request<Bytes>, why: &str) -> Response<Bytes> {
        let asked = wire::asked(request).request;
        let message = format!("evalctl: {} is mocked, and {why} {asked}", self.spec.host);
        let unmatched = &mut self.state().seen.unmatched;
        if unmatched.len() < MOST_CALLS {
            unmatched.push(asked);
        }
        let headers = BTreeMap::from([("content-type".into(), "application/json".into())]);
        let body = serde_json::json!({ "error": { "message": message } });
        wire::reply(NOT_IMPLEMENTED, &headers, format!("{body}\n"))
    }
}

impl MockedHost for Host {
    fn answer<'a>(&'a self, request: &'a Request<Bytes>) -> BoxFuture<'a, Option<Response<Bytes>>> {
        Box::pin(async move {
            let (reply, why_not) = match &self.spec.answers {
                HostAnswers::Replay(recording) if recording.is_being_made => return None,
                HostAnswers::Replay(_) => {
                    let replay = &mut self.state().replay;
                    let found = replay
                        .as_mut()
                        .and_then(|it| it.answer(&wire::asked(request)));
                    (
                        found.map(wire::replayed),
                        "its recording has no such request as".to_owned(),
                    )
                }
                HostAnswers::Routes(routes) => (
                    self.by_routes(routes, request),
                    "none of its routes matches".to_owned(),
                ),
                HostAnswers::Service { host, port } => {
                    match self
                        .by_service(format!("http://{host}:{port}"), request)
                        .await
                    {
                        Ok(reply) => return Some(reply),
                        Err(error) => (None, format!("its service gave no answer ({error:#}) to")),
                    }
                }
            };
            Some(reply.unwrap_or_else(|| self.refuse(request, &why_not)))
        })
    }

    fn note(&self, phase: Phase, request: &Request<Bytes>, reply: &Response<Bytes>) {
        let state = &mut *self.state();
        state.bytes += request.body().len() + reply.body().len();
        if state.bytes > MOST_BYTES || state.seen.calls.len() >= MOST_CALLS {
            state.seen.gap = Some("the host's requests passed the limit of what is kept".into());
            return;
        }
        if self.records_to().is_some() {
            state
                .recorded
                .push(wire::recorded(request, reply, &self.redactor));
        }
        // What a check asks of the host is not the agent's doing.
        if phase != Phase::Agent {
            return;
        }
        let Exchange { request, body, .. } = wire::asked(request);
        let result = decode(reply.body()).into_owned();
        let status = reply.status().as_u16();
        state.seen.calls.push(ServerCall {
            turn: state.turn,
            name: request,
            arguments: body,
            error: (status >= 400).then(|| format!("{status} {result}")),
            bytes: reply.body().len() as u64,
            result,
            ..ServerCall::default()
        });
    }
}
