//! Hosts that something else answers for. Their requests leave the machine only to be recorded.

use bytes::Bytes;
use evalctl_base::host::Target;
use evalctl_record::NetworkPhase as Phase;
use futures_util::future::BoxFuture;
use http::header::CONTENT_LENGTH;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::body::{self, Body, refusal};
use super::network::Protocol;
use super::phase::PhaseContext;
use super::pool::Route;
use super::{headers, proxy};
use crate::model::Redactor;

/// What answers for one mocked host.
pub trait MockedHost: Send + Sync {
    /// `None` asks for the real host's reply.
    fn answer<'a>(&'a self, request: &'a Request<Bytes>) -> BoxFuture<'a, Option<Response<Bytes>>>;

    /// Hears of each request with its reply, whoever gave that. Neither holds a brokered secret.
    fn note(&self, phase: Phase, request: &Request<Bytes>, reply: &Response<Bytes>);
}

/// `protocol` is how the client meant to reach the host.
pub(super) async fn answer(
    context: &PhaseContext,
    target: &Target,
    protocol: Protocol,
    request: Request<Incoming>,
) -> Response<Body> {
    let Some(mock) = context
        .state
        .mocks
        .get(&target.host)
        .and_then(|it| it.get())
    else {
        return context.refuse(
            target,
            "it is mocked, and no mock answers during `setup`",
            None,
        );
    };
    let (mut head, content) = request.into_parts();
    headers::remove_hop_headers(&mut head.headers);
    let request = match body::collect(&mut head.headers, content).await {
        Ok(content) => Request::from_parts(head, content),
        Err(error) => return refusal(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    let reply = match mock.answer(&request).await {
        Some(reply) => reply,
        None => match ask_real_host(context, target, protocol, request.clone()).await {
            Ok(reply) => reply,
            Err(refusal) => return *refusal,
        },
    };
    mock.note(context.phase, &request, &reply);
    let (mut head, content) = reply.into_parts();
    headers::remove_hop_headers(&mut head.headers);
    head.headers.remove(CONTENT_LENGTH);
    head.version = http::Version::HTTP_11;
    Response::from_parts(head, body::full(content))
}

async fn ask_real_host(
    context: &PhaseContext,
    target: &Target,
    protocol: Protocol,
    mut request: Request<Bytes>,
) -> Result<Response<Bytes>, Box<Response<Body>>> {
    let Some(reach) = context.reach(target) else {
        return Err(Box::new(context.refuse_unlisted(target)));
    };
    let secrets = Vec::from_iter(context.secrets_for(target));
    if protocol != Protocol::Http {
        for secret in &secrets {
            secret.swap(request.headers_mut());
        }
    }
    headers::ask_uncompressed(request.headers_mut());
    let route = Route {
        target: target.clone(),
        reach,
        protocol,
    };
    let path = proxy::path_of(&request);
    let exchange = async {
        let reply = context.send(&route, &path, request.map(body::full)).await?;
        let (mut head, content) = reply.into_parts();
        let content = body::collect(&mut head.headers, content).await?;
        Ok((head, content))
    };
    let (mut head, content) = context.reached(target, exchange.await)?;
    let redactor = Redactor::new(secrets.iter().map(|secret| secret.value()));
    for value in head.headers.values_mut() {
        if redactor.holds_secret(value.as_bytes()) {
            *value = http::HeaderValue::from_static(Redactor::MARK);
        }
    }
    let content = Bytes::from(redactor.redact_bytes(&content).into_owned());
    Ok(Response::from_parts(head, content))
}
