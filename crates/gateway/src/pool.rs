//! Sends requests on. Connections are kept for one session only, so no attempt can disturb
//! another's.

use std::sync::Mutex;

use anyhow::Result;
use evalctl_base::host::{Reach, Target};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::sync::CancellationToken;

use super::body::Body;
use super::lock::lock;
use super::network::{Network, Peer, Protocol};
use super::task::spawn_until;

const MAX_KEPT_CONNECTIONS: usize = 32;

/// Where a request goes, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Route {
    pub target: Target,
    pub reach: Reach,
    pub protocol: Protocol,
}

enum Sender {
    Http1 {
        sender: http1::SendRequest<Body>,
        peer: Peer,
    },
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    fn is_closed(&self) -> bool {
        match self {
            Sender::Http1 { sender, .. } => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// HTTP/1 carries one request at a time, and HTTP/2 any number.
    fn is_free(&self) -> bool {
        match self {
            Sender::Http1 { sender, .. } => sender.is_ready(),
            Sender::Http2(_) => true,
        }
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<(Route, Sender)>>);

impl Pool {
    fn take(&self, route: &Route) -> Option<Sender> {
        let mut kept = lock(&self.0);
        kept.retain(|(_, sender)| !sender.is_closed());
        let at = kept
            .iter()
            .position(|(kept, sender)| kept == route && sender.is_free())?;
        Some(kept.remove(at).1)
    }

    /// A sender is kept while its request is under way, and becomes ready again when that ends.
    fn keep(&self, route: &Route, sender: Sender) {
        let mut kept = lock(&self.0);
        if kept.len() >= MAX_KEPT_CONNECTIONS {
            kept.remove(0);
        }
        kept.push((route.clone(), sender));
    }

    /// Sends `request` to `route` with `path`, which includes the query. A new connection lasts
    /// until `ended`.
    pub async fn send(
        &self,
        network: &Network,
        ended: &CancellationToken,
        route: &Route,
        path: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        loop {
            let kept = self.take(route);
            let was_kept = kept.is_some();
            let mut sender = match kept {
                Some(sender) => sender,
                None => connect(network, ended, route).await?,
            };
            address(&mut request, route, path, &sender)?;
            let reply: futures_util::future::BoxFuture<_> = match &mut sender {
                Sender::Http1 { sender, .. } => Box::pin(sender.try_send_request(request)),
                Sender::Http2(sender) => Box::pin(sender.try_send_request(request)),
            };
            self.keep(route, sender);
            match reply.await {
                Ok(response) => return Ok(response),
                // Only a request that never left is sent again.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_kept => request = unsent,
                    _ => return Err(error.into_error().into()),
                },
            }
        }
    }
}

async fn connect(network: &Network, ended: &CancellationToken, route: &Route) -> Result<Sender> {
    let dialled = network
        .dial(&route.target, route.reach, route.protocol)
        .await?;
    let stream = TokioIo::new(dialled.stream);
    if dialled.h2 {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        spawn_until(ended, connection);
        Ok(Sender::Http2(sender))
    } else {
        let (sender, connection) = http1::handshake(stream).await?;
        spawn_until(ended, connection.with_upgrades());
        Ok(Sender::Http1 {
            sender,
            peer: dialled.peer,
        })
    }
}

/// Names the route's own host in the request, whatever the sandbox wrote there.
fn address(request: &mut Request<Body>, route: &Route, path: &str, sender: &Sender) -> Result<()> {
    let (scheme, default_port) = if route.protocol == Protocol::Http {
        ("http", 80)
    } else {
        ("https", 443)
    };
    let authority = route.target.authority(default_port);
    let url = format!("{scheme}://{authority}{path}");
    match sender {
        Sender::Http1 { peer, .. } => {
            *request.version_mut() = Version::HTTP_11;
            *request.uri_mut() = match peer {
                Peer::Origin => path.parse()?,
                Peer::Proxy { .. } => url.parse()?,
            };
            request.headers_mut().insert(HOST, authority.parse()?);
            if let Peer::Proxy { login: Some(login) } = peer {
                request
                    .headers_mut()
                    .insert(PROXY_AUTHORIZATION, login.clone());
            }
        }
        Sender::Http2(_) => {
            *request.version_mut() = Version::HTTP_2;
            *request.uri_mut() = url.parse()?;
            request.headers_mut().remove(HOST);
        }
    }
    Ok(())
}
