//! Lets an agent's request to a provider in: its path and placeholder are checked, and the real key
//! is attached.

use std::io;

use evalctl_base::host::Target;
use evalctl_record::NetworkPhase as Phase;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode, Version};
use hyper::body::Incoming;

use super::body::{self, Body, refusal};
use super::call::Outgoing;
use super::exposure::Envelope;
use super::forward::{Forward, route_to};
use super::grant::Grant;
use super::halt::Halt;
use super::headers;
use super::lock::lock;
use super::message::one_line;
use super::phase::PhaseContext;
use super::request::ModelRequest;
use super::state::SessionState;
use crate::model::{PathKind, Wire};

/// Answers a request that the agent sent to `host` for `path`, which includes the query.
pub(super) async fn handle(
    context: &PhaseContext,
    grant: &Grant,
    host: &str,
    path: &str,
    request: Request<Incoming>,
) -> Response<Body> {
    let provider = &grant.provider;
    let (mut head, body) = request.into_parts();
    let (bare_path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
    log::debug!("{}: {} {}", provider.name, head.method, one_line(bare_path));
    let target = Target {
        host: host.to_owned(),
        port: 443,
    };
    // Otherwise `setup` or a check could spend the user's money, and pass for the agent.
    if context.phase != Phase::Agent {
        let reason = "a provider can be reached only while the agent runs";
        return context.refuse(&target, reason, None);
    }
    if headers::is_websocket(&head.headers) {
        return refusal(
            StatusCode::UPGRADE_REQUIRED,
            "models are called over HTTP here, so that calls can be metered",
        );
    }
    let Some(kind) = provider.classify(head.method.as_str(), bare_path) else {
        return refusal(
            StatusCode::NOT_FOUND,
            &format!("this is not one of the paths of provider {}", provider.name),
        );
    };
    if kind == PathKind::Search && !context.state.web_search {
        lock(&context.state.journal).removed_tool(one_line(bare_path));
        return refusal(
            StatusCode::NOT_FOUND,
            "web search is off; set web_search = true on the harness",
        );
    }
    headers::remove_hop_headers(&mut head.headers);
    let Some(presented) = grant.authorize(&mut head.headers) else {
        return refusal(
            StatusCode::UNAUTHORIZED,
            "the request does not carry this attempt's key in its auth header",
        );
    };
    headers::ask_uncompressed(&mut head.headers);

    let (origin, real_path) = provider.upstream_of(host, bare_path);
    let Some(route) = route_to(&origin, head.version == Version::HTTP_2) else {
        return refusal(
            StatusCode::BAD_GATEWAY,
            "the provider's base_url names no host that can be dialled",
        );
    };
    let forward = Forward {
        context,
        grant,
        route,
        path: format!("{real_path}{query}"),
        presented,
    };
    let result = match kind {
        PathKind::Call(wire) if wire.is_some() || is_json(&head.headers) => {
            call(&forward, head, body, wire).await
        }
        _ => {
            let request = Request::from_parts(head, body::unchanged(body));
            forward.stream(request, kind).await
        }
    };
    context.note_contact(&target, None);
    result.unwrap_or_else(|halt| {
        context.state.note_halt(&halt);
        refusal(halt.status(), &halt.to_string())
    })
}

fn is_json(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
}

/// Agents that label their subagents' requests do so in a header such as `x-openai-subagent`.
fn is_from_subagent(headers: &HeaderMap) -> bool {
    let mut names = headers.keys().map(|name| name.as_str());
    names.any(|name| name.ends_with("-subagent") || name.ends_with("-agent-id"))
}

/// The model of a request that names it outside its body.
fn model_in_head(head: &Parts) -> Option<String> {
    if let Some(header) = head.headers.get("ai-language-model-id")
        && let Ok(model) = header.to_str()
    {
        return Some(one_line(model));
    }
    // Gemini's paths end like `/models/NAME:generateContent`.
    let (_, rest) = head.uri.path().split_once("/models/")?;
    let (model, _) = rest.split_once(':')?;
    Some(one_line(model))
}

/// Reads an agent's model call, notes what it shows, and sends it on.
async fn call(
    forward: &Forward<'_>,
    mut head: Parts,
    body: Incoming,
    wire: Option<Wire>,
) -> Result<Response<Body>, Halt> {
    let state = &forward.context.state;
    let mut request = match read_request(state, &mut head.headers, body, wire).await {
        Ok(request) => request,
        Err(error) => {
            return Ok(refusal(
                StatusCode::BAD_REQUEST,
                &format!("cannot read the request: {error}"),
            ));
        }
    };
    let model = model_in_head(&head).or(request.model.take());
    // A request that is refused shows the model nothing, so it is admitted before it is observed.
    state.admit_call()?;
    if forward.grant.is_billed()
        && !state
            .shared
            .prices
            .is_stated_by(&forward.grant.provider.name)
        && let Some(model) = &model
    {
        require_price(state, model)?;
    }

    let body = request.body.clone();
    let observer = state.clone();
    let envelope = Envelope {
        model: model.clone(),
        has_known_format: wire.is_some(),
        is_from_subagent: is_from_subagent(&head.headers),
    };
    let _ = tokio::task::spawn_blocking(move || {
        observer
            .watcher
            .observe(request.json.as_ref().zip(Some(envelope)));
        for tool in request.removed_tools {
            lock(&observer.journal).removed_tool(tool);
        }
    })
    .await;
    let outgoing = Outgoing {
        model,
        wire,
        bytes: body.len(),
    };
    forward.call_for_agent(head, body, outgoing).await
}

/// A budget in dollars cannot hold for a model that has no price.
fn require_price(state: &SessionState, model: &str) -> Result<(), Halt> {
    let caps_cost = state.ledger.caps_cost() || state.shared.ledger.caps_cost();
    if caps_cost && state.shared.prices.get(model).is_none() {
        return Err(Halt::Unpriced {
            model: model.to_owned(),
        });
    }
    Ok(())
}

/// Parsing megabytes would hold up other attempts' streams, so it happens on another thread.
async fn read_request(
    state: &SessionState,
    headers: &mut HeaderMap,
    body: Incoming,
    wire: Option<Wire>,
) -> io::Result<ModelRequest> {
    let bytes = body::collect(headers, body).await?;
    let web_search = state.web_search;
    Ok(tokio::task::spawn_blocking(move || ModelRequest::read(bytes, wire, web_search)).await?)
}
