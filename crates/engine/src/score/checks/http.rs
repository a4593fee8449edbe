//! `http`: one request to a server in the sandbox, through the relay.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_sandbox::{Found, Sandbox, Stream};
use evalctl_spec::HttpCheck;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use crate::score::Keeper;
use crate::score::finding::{Answer, Finding};
use crate::score::matching::Subject;
use crate::score::text::quote;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES: usize = 8 << 20;

struct Reply {
    status: u16,
    body: Vec<u8>,
    cut: bool,
}

pub async fn http(check: &HttpCheck, sandbox: &Sandbox, keeper: &dyn Keeper) -> Result<Finding> {
    let url = Url::parse(&check.url)?;
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or(80),
    );
    let is_local = ["localhost", "0.0.0.0"].contains(&host);
    let address = if is_local {
        None
    } else {
        resolve(host, sandbox).await?
    };
    if !is_local && address.is_none() {
        return Ok(Finding::error(format!(
            "{host} is neither the sandbox nor one of its services"
        )));
    }
    let request = match request(check, &url) {
        Ok(request) => request,
        Err(error) => return Ok(Finding::error(format!("the request is not valid: {error}"))),
    };
    let patience = check.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let deadline = Instant::now() + patience;
    let stream = loop {
        let dialled = match address {
            Some(address) => sandbox.dial_at(SocketAddr::new(address, port)).await?,
            None => sandbox.dial(port).await?,
        };
        match dialled {
            Ok(stream) => break stream,
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            Err(_) => {
                let hint = "servers that the agent starts need `keep_servers = true`";
                return Ok(Finding::broken(format!(
                    "expected a server on port {port}, found none in {patience:?}; {hint}"
                )));
            }
        }
    };
    Ok(
        match timeout_at(Instant::now() + patience, exchange(stream, request)).await {
            Ok(Ok(reply)) => compare(check, &reply, keeper),
            Ok(Err(error)) => Finding::broken(format!("expected an HTTP reply, found: {error}")),
            Err(_) => Finding::broken(format!("expected a reply within {patience:?}, found none")),
        },
    )
}

/// A loopback address, given as one or by a name that the sandbox knows, as it knows its services.
async fn resolve(host: &str, sandbox: &Sandbox) -> Result<Option<IpAddr>> {
    let mut address = host.trim_matches(['[', ']']).parse().ok();
    if address.is_none()
        && let Found::File { bytes, .. } = sandbox.read("/etc/hosts", 1 << 20).await?
    {
        address = decode(&bytes).lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words
                .next()?
                .parse()
                .ok()
                .filter(|_| words.any(|name| name.eq_ignore_ascii_case(host)))
        });
    }
    Ok(address.filter(IpAddr::is_loopback))
}

fn request(check: &HttpCheck, url: &Url) -> http::Result<http::Request<Full<Bytes>>> {
    let mut request = http::Request::builder()
        .method(check.method.as_str())
        .uri(&url[Position::BeforePath..Position::AfterQuery]);
    let is_json = check
        .body
        .as_ref()
        .is_some_and(|body| body.trim_start().starts_with(['{', '[']));
    let defaults = [
        ("host", &url[Position::BeforeHost..Position::AfterPort]),
        ("accept", "*/*"),
    ];
    for (name, value) in defaults
        .into_iter()
        .chain(is_json.then_some(("content-type", "application/json")))
    {
        if !check
            .headers
            .keys()
            .any(|given| given.eq_ignore_ascii_case(name))
        {
            request = request.header(name, value);
        }
    }
    let request = check
        .headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.header(name, value)
        });
    request.body(Full::new(check.body.clone().unwrap_or_default().into()))
}

async fn exchange(stream: Stream, request: http::Request<Full<Bytes>>) -> hyper::Result<Reply> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let mut response = sender.send_request(request).await?;
    let mut reply = Reply {
        status: response.status().as_u16(),
        body: Vec::new(),
        cut: false,
    };
    while !reply.cut
        && let Some(frame) = response.frame().await
    {
        reply
            .body
            .extend_from_slice(&frame?.into_data().unwrap_or_default());
        reply.cut = reply.body.len() > BODY_BYTES;
    }
    Ok(reply)
}

fn compare(check: &HttpCheck, reply: &Reply, keeper: &dyn Keeper) -> Finding {
    let body = decode(&reply.body);
    let mut finding = if reply.status == check.status {
        Subject::new("the body", &body)
            .cut(reply.cut)
            .against(&check.matcher, keeper)
    } else {
        Finding::no(format!(
            "expected status {}, found {} with {}",
            check.status,
            reply.status,
            quote(&keeper.redact(&body))
        ))
    };
    if finding.answer == Answer::Yes && check.matcher.is_empty() {
        finding.result.message = format!("it answered with status {}", reply.status);
    }
    finding.with_output(body)
}
