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

use crate::score::EvidenceStore;
use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::CheckedText;
use crate::score::text::quote;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES: usize = 8 << 20;

struct Received {
    status: u16,
    body: Vec<u8>,
    cut: bool,
}

pub async fn http(
    check: &HttpCheck,
    sandbox: &Sandbox,
    keeps_servers: bool,
    evidence_store: &dyn EvidenceStore,
) -> Result<CheckFinding> {
    let url = Url::parse(&check.url)?;
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or(80);
    let is_local = ["localhost", "0.0.0.0"].contains(&host);
    let address = if is_local {
        None
    } else {
        resolve(host, sandbox).await?
    };
    if !is_local && address.is_none() {
        return Ok(CheckFinding::error(format!(
            "{host} is neither the sandbox nor one of its services"
        )));
    }
    let request = match request(check, &url) {
        Ok(request) => request,
        Err(error) => {
            return Ok(CheckFinding::error(format!(
                "the request is not valid: {error}"
            )));
        }
    };
    let timeout = check.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let deadline = Instant::now() + timeout;
    // The server may still be starting, so a refused connection is tried again.
    let stream = loop {
        let dialled = match address {
            Some(address) => sandbox.dial_at(SocketAddr::new(address, port)).await?,
            None => sandbox.dial(port).await?,
        };
        match dialled {
            Ok(stream) => break stream,
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            Err(_) => {
                let hint = if keeps_servers {
                    "it never started or it has ended, and some agents end a foreground command when they exit"
                } else {
                    "servers that the agent starts need `keep_servers = true`"
                };
                return Ok(CheckFinding::broken(format!(
                    "expected a server on port {port}, found none in {timeout:?}; {hint}"
                )));
            }
        }
    };
    Ok(
        match timeout_at(Instant::now() + timeout, exchange(stream, request)).await {
            Ok(Ok(reply)) => compare(check, &reply, evidence_store),
            Ok(Err(error)) => {
                CheckFinding::broken(format!("expected an HTTP reply, found: {error}"))
            }
            Err(_) => {
                CheckFinding::broken(format!("expected a reply within {timeout:?}, found none"))
            }
        },
    )
}

/// A loopback address, given as one or by a name that the sandbox knows, as it knows its services.
async fn resolve(host: &str, sandbox: &Sandbox) -> Result<Option<IpAddr>> {
    let mut address = host.trim_matches(['[', ']']).parse().ok();
    if address.is_none()
        && let Found::File { bytes, .. } = sandbox.read("/etc/hosts", 1 << 20).await?
    {
        address = address_in_hosts(&decode(&bytes), host);
    }
    Ok(address.filter(IpAddr::is_loopback))
}

fn address_in_hosts(hosts_file: &str, host: &str) -> Option<IpAddr> {
    for line in hosts_file.lines() {
        let mut words = line.split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse)
            && words.any(|name| name.eq_ignore_ascii_case(host))
        {
            return Some(address);
        }
    }
    None
}

fn request(check: &HttpCheck, url: &Url) -> http::Result<http::Request<Full<Bytes>>> {
    let mut request = http::Request::builder()
        .method(check.method.as_str())
        .uri(&url[Position::BeforePath..Position::AfterQuery]);
    let is_json = check
        .body
        .as_ref()
        .is_some_and(|body| body.trim_start().starts_with(['{', '[']));
    let mut defaults = vec![
        ("host", &url[Position::BeforeHost..Position::AfterPort]),
        ("accept", "*/*"),
    ];
    if is_json {
        defaults.push(("content-type", "application/json"));
    }
    for (name, value) in defaults {
        if !check
            .headers
            .keys()
            .any(|given| given.eq_ignore_ascii_case(name))
        {
            request = request.header(name, value);
        }
    }
    for (name, value) in &check.headers {
        request = request.header(name, value);
    }
    request.body(Full::new(check.body.clone().unwrap_or_default().into()))
}

async fn exchange(stream: Stream, request: http::Request<Full<Bytes>>) -> hyper::Result<Received> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let mut response = sender.send_request(request).await?;
    let mut reply = Received {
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

fn compare(
    check: &HttpCheck,
    reply: &Received,
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let body = decode(&reply.body);
    let mut finding = if reply.status == check.status {
        CheckedText::new("the body", &body)
            .cut(reply.cut)
            .against(&check.matcher, evidence_store)
    } else {
        // The body of a reply with another status is not the one that the check is about.
        let answer = if check.matcher.is_empty() {
            Answer::No
        } else {
            Answer::Short
        };
        CheckFinding::new(
            answer,
            format!(
                "expected status {}, found {} with {}",
                check.status,
                reply.status,
                quote(&evidence_store.redact(&body))
            ),
        )
    };
    if finding.answer == Answer::Yes && check.matcher.is_empty() {
        finding.result.message = format!("it answered with status {}", reply.status);
    }
    finding.with_output(body)
}
