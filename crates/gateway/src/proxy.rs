//! The HTTP proxy that a sandbox talks to. A request is judged by where its connection really goes.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use evalctl_base::host::{Reach, Target};
use http::header::HOST;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;

use super::body::{self, Body, refusal};
use super::network::{Protocol, Stream};
use super::phase::PhaseContext;
use super::pool::Route;
use super::{headers, mock, provider, reply};
use crate::model::Redactor;

/// Followed by a provider's name, this path stands for that provider's origin.
pub(super) const PROVIDER_ROUTE: &str = "/providers/";
const TLS_HANDSHAKE: u8 = 0x16;
const COPY_BUFFER_BYTES: usize = 64 << 10;

/// Held for as long as a connection, or a tunnel that it became, is open.
type ConnectionPermit = Arc<OwnedSemaphorePermit>;

pub(super) fn serve(context: PhaseContext, connection: Stream) {
    context.clone().spawn(async move {
        let Ok(permit) = context
            .state
            .connection_permits
            .clone()
            .acquire_owned()
            .await
        else {
            return;
        };
        let permit = Arc::new(permit);
        let service = service_fn(|request| {
            let context = context.clone();
            let permit = permit.clone();
            async move { Ok::<_, Infallible>(answer(&context, request, permit).await) }
        });
        let server = hyper::server::conn::http1::Builder::new();
        if let Err(error) = server
            .serve_connection(TokioIo::new(connection), service)
            .with_upgrades()
            .await
        {
            log::trace!("a connection from the sandbox ended: {error}");
        }
    });
}

async fn answer(
    context: &PhaseContext,
    request: Request<Incoming>,
    permit: ConnectionPermit,
) -> Response<Body> {
    let Some(authority) = request.uri().authority() else {
        return answer_by_base_url(context, request).await;
    };
    let is_plain = request.uri().scheme_str() == Some("http");
    let Some(target) = Target::parse(authority.as_str(), if is_plain { 80 } else { 443 }) else {
        return refusal(StatusCode::BAD_REQUEST, "the request names no valid host");
    };
    if request.method() == Method::CONNECT {
        connect(context, target, request, permit).await
    } else if is_plain && context.is_mocked(&target) {
        mock::answer(context, &target, Protocol::Http, request).await
    } else if is_plain {
        let Some(reach) = context.reach(&target) else {
            return context.refuse_unlisted(&target);
        };
        let route = Route {
            target,
            reach,
            protocol: Protocol::Http,
        };
        forward(context, route, request, None, permit).await
    } else {
        // Some clients leave TLS to their proxy, and send it the whole https URL.
        answer_https(context, &target, request, permit).await
    }
}

/// Answers an agent that ignores proxies, and was given the gateway as its provider's base URL.
async fn answer_by_base_url(context: &PhaseContext, request: Request<Incoming>) -> Response<Body> {
    let path = path_of(&request);
    let found = path.strip_prefix(PROVIDER_ROUTE).and_then(|rest| {
        let (name, path) = rest.split_at(rest.find('/')?);
        Some((context.state.grant(name)?, path))
    });
    match found {
        Some((grant, path)) => {
            provider::handle(context, grant, &grant.provider.hosts[0], path, request).await
        }
        None => refusal(
            StatusCode::NOT_FOUND,
            "this is a proxy, and the path names none of this attempt's providers",
        ),
    }
}

pub(super) fn path_of<B>(request: &Request<B>) -> String {
    let uri = request.uri();
    match uri.query() {
        Some(query) => format!("{}?{query}", uri.path()),
        None => uri.path().to_owned(),
    }
}

/// Only hosts that get a key or are mocked have their TLS opened. All others are tunnels.
async fn connect(
    context: &PhaseContext,
    target: Target,
    request: Request<Incoming>,
    permit: ConnectionPermit,
) -> Response<Body> {
    let client = hyper::upgrade::on(request);
    let gets_key =
        context.grant_for(&target).is_some() || context.secrets_for(&target).next().is_some();
    if gets_key || context.is_mocked(&target) {
        let context = context.clone();
        context.clone().spawn(async move {
            if let Err(error) = open_tls(&context, &target, client, permit).await {
                log::debug!("{target}: {error:#}");
            }
        });
    } else {
        let Some(reach) = context.reach(&target) else {
            return context.refuse_unlisted(&target);
        };
        let mut server = match dial_tunnel(context, &target, reach).await {
            Ok(server) => server,
            Err(refusal) => return *refusal,
        };
        context.spawn(async move {
            let _permit = permit;
            let mut client: Stream = Box::new(TokioIo::new(client.await?));
            splice(&mut client, &mut server).await
        });
    }
    Response::new(body::full(""))
}

async fn dial_tunnel(
    context: &PhaseContext,
    target: &Target,
    reach: Reach,
) -> Result<Stream, Box<Response<Body>>> {
    let network = &context.state.shared.network;
    let dialled = network.dial(target, reach, Protocol::Tunnel).await;
    context.reached(target, dialled.map(|connection| connection.stream))
}

async fn splice(client: &mut Stream, server: &mut Stream) -> Result<()> {
    tokio::io::copy_bidirectional_with_sizes(client, server, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES)
        .await?;
    Ok(())
}

async fn open_tls(
    context: &PhaseContext,
    target: &Target,
    client: OnUpgrade,
    permit: ConnectionPermit,
) -> Result<()> {
    let mut client = BufReader::new(TokioIo::new(client.await?));
    if client.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
        // Node sends plain HTTP through a tunnel too. It gets no key.
        if context.is_mocked(target) {
            let service = service_fn(|request| async {
                Ok::<_, Infallible>(mock::answer(context, target, Protocol::Http, request).await)
            });
            let server = hyper::server::conn::http1::Builder::new();
            server
                .serve_connection(TokioIo::new(client), service)
                .await?;
        } else if context.grant_for(target).is_none()
            && let Some(reach) = context.reach(target)
            && let Ok(mut server) = dial_tunnel(context, target, reach).await
        {
            splice(&mut (Box::new(client) as Stream), &mut server).await?;
        }
        return Ok(());
    }
    let acceptor = TlsAcceptor::from(context.state.shared.authority.server(&target.host)?);
    let client = acceptor.accept(client).await.inspect_err(|error| {
        let reason = format!(
            "the client ended the TLS handshake, and may not trust the gateway's CA: {error}"
        );
        context.note_contact(target, Some(reason));
    })?;
    let service = service_fn(|request| {
        let context = context.clone();
        let target = target.clone();
        let permit = permit.clone();
        async move { Ok::<_, Infallible>(answer_https(&context, &target, request, permit).await) }
    });
    let server = auto::Builder::new(context.clone());
    server
        .serve_connection_with_upgrades(TokioIo::new(client), service)
        .await
        .map_err(|error| anyhow::anyhow!(error))
}

/// A request that will travel to `target` over TLS, and so may be given a key.
async fn answer_https(
    context: &PhaseContext,
    target: &Target,
    mut request: Request<Incoming>,
    permit: ConnectionPermit,
) -> Response<Body> {
    // Hosts that share a server are told apart by name, so another name could carry a key to a
    // stranger.
    if request.method() == Method::CONNECT || names_another_host(&request, target) {
        context.refuse(target, "a request named another host than its tunnel", None);
        return refusal(
            StatusCode::MISDIRECTED_REQUEST,
            "the request names another host than its tunnel",
        );
    }
    if context.is_mocked(target) {
        return mock::answer(
            context,
            target,
            Protocol::Https { offer_h2: false },
            request,
        )
        .await;
    }
    let secrets: Vec<_> = context.secrets_for(target).collect();
    let mut carries_secret = false;
    for secret in &secrets {
        carries_secret |= secret.swap(request.headers_mut());
    }
    // A secret may be meant for a provider's host. A request with it is the eval's own, and no call
    // of the agent's.
    if !carries_secret && let Some(grant) = context.grant_for(target) {
        return provider::handle(context, grant, &target.host, &path_of(&request), request).await;
    }
    let Some(reach) = context.reach(target) else {
        return context.refuse_unlisted(target);
    };
    let protocol = Protocol::Https {
        offer_h2: request.version() == Version::HTTP_2,
    };
    let redactor = Redactor::new(secrets.iter().map(|secret| secret.value()));
    let route = Route {
        target: target.clone(),
        reach,
        protocol,
    };
    forward(context, route, request, Some(redactor), permit).await
}

/// Whether the URL or any `Host` header of `request` names something other than `target`.
fn names_another_host(request: &Request<Incoming>, target: &Target) -> bool {
    let is_another = |name: &str| Target::parse(name, target.port).as_ref() != Some(target);
    if let Some(authority) = request.uri().authority()
        && is_another(authority.as_str())
    {
        return true;
    }
    let mut hosts = request.headers().get_all(HOST).iter();
    hosts.any(|host| is_another(host.to_str().unwrap_or_default()))
}

/// Passes a request and its reply on, scrubbing the reply if there is a `redactor`.
async fn forward(
    context: &PhaseContext,
    route: Route,
    mut request: Request<Incoming>,
    redactor: Option<Redactor>,
    permit: ConnectionPermit,
) -> Response<Body> {
    let path = path_of(&request);
    let client = if headers::is_websocket(request.headers()) {
        Some(hyper::upgrade::on(&mut request))
    } else {
        None
    };
    headers::remove_hop_headers(request.headers_mut());
    if redactor.is_some() {
        headers::ask_uncompressed(request.headers_mut());
    }
    let sent = context
        .send(&route, &path, request.map(body::unchanged))
        .await;
    let mut response = match context.reached(&route.target, sent) {
        Ok(response) => response,
        Err(refusal) => return *refusal,
    };
    if let Some(client) = client
        && response.status() == StatusCode::SWITCHING_PROTOCOLS
    {
        context.spawn(relay_websocket(
            client,
            hyper::upgrade::on(&mut response),
            redactor.clone().unwrap_or_default(),
            permit,
        ));
    }
    *response.version_mut() = Version::HTTP_11;
    match redactor {
        Some(redactor) => reply::scrubbed(response, &redactor),
        None => {
            headers::remove_hop_headers(response.headers_mut());
            response.map(body::unchanged)
        }
    }
}

/// A server's frames are not masked, and compression was not offered, so they can be scrubbed as
/// they are.
async fn relay_websocket(
    client: OnUpgrade,
    server: OnUpgrade,
    redactor: Redactor,
    _permit: ConnectionPermit,
) -> Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client.await?));
    let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server.await?));
    let up = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let down = async {
        let mut scrubber = redactor.scrubber();
        let mut buffer = vec![0; COPY_BUFFER_BYTES];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            to_client
                .write_all(&scrubber.push(&buffer[..length]))
                .await?;
            to_client.flush().await?;
        }
        to_client.write_all(&scrubber.finish()).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(up, down)?;
    Ok(())
}
