//! Waits until a service passes its health check.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use evalctl_gateway::model::is_loopback_host;
use evalctl_sandbox::{Command, Role, Sandbox, Stream};
use evalctl_spec::Ready;
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::compose::Stack;
use crate::score::Services as _;

pub(super) const PAUSE: Duration = Duration::from_millis(150);
/// Even the try at the deadline gets this long, so that its failure says something about the
/// service.
const SHORTEST_TRY: Duration = Duration::from_secs(2);
const LONGEST_TRY: Duration = Duration::from_secs(30);

/// Passed, or what was wrong.
type Verdict = Result<(), String>;

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    pub allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Deadline {
        Deadline {
            at: Instant::now() + allowed,
            allowed,
        }
    }

    pub(crate) fn has_passed(self) -> bool {
        Instant::now() >= self.at
    }
}

/// Tries `check` until it passes or the deadline does. The outer error means that the sandbox
/// broke.
pub(super) async fn wait(
    check: &Ready,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
    deadline: Deadline,
) -> Result<Verdict> {
    loop {
        let time_left = deadline.at.saturating_duration_since(Instant::now());
        let timeout = time_left.clamp(SHORTEST_TRY, LONGEST_TRY);
        let Err(problem) = try_once(check, sandbox, stack, timeout).await? else {
            return Ok(Ok(()));
        };
        if deadline.has_passed() {
            return Ok(Err(format!("after {:?}, {problem}", deadline.allowed)));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn try_once(
    check: &Ready,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
    timeout: Duration,
) -> Result<Verdict> {
    match check {
        Ready::Port { host, port } => {
            let stream = dial(host.as_deref(), *port, sandbox, stack).await?;
            Ok(stream.map(drop))
        }
        Ready::Url(url) => try_url(&Url::parse(url)?, sandbox, stack, timeout).await,
        Ready::Run { command, service } => {
            let output = if let Some(service) = service
                && let Some(stack) = stack
            {
                let shell = Command::new(Role::Service, ["sh", "-c", command]);
                stack.exec(service, shell.timeout(timeout)).await?
            } else {
                let shell = Command::shell(Role::Service, command);
                sandbox.exec(shell.timeout(timeout)).await?
            };
            if output.success() {
                return Ok(Ok(()));
            }
            let printed = super::tail(&output.text());
            Ok(Err(format!("`{command}` {}{printed}", output.ending)))
        }
    }
}

/// Connects to a Compose service, or to the sandbox itself. The inner error says that nothing
/// listens.
async fn dial(
    host: Option<&str>,
    port: u16,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
) -> Result<Result<Stream, String>> {
    let host = host.unwrap_or("localhost");
    let stream = if is_loopback_host(host) || host == "0.0.0.0" {
        sandbox.dial(port).await?
    } else if let Some(stack) = stack {
        stack.dial(host, port).await?
    } else {
        anyhow::bail!("`ready` names {host}, and there is no Compose project");
    };
    Ok(stream.map_err(|_| format!("nothing listens on {host}:{port}")))
}

async fn try_url(
    url: &Url,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
    timeout: Duration,
) -> Result<Verdict> {
    let port = url.port_or_known_default().unwrap_or(80);
    let stream = match dial(url.host_str(), port, sandbox, stack).await? {
        Ok(stream) => stream,
        Err(problem) => return Ok(Err(problem)),
    };
    // A test server's certificate proves nothing, so an open port has to do.
    if url.scheme() == "https" {
        return Ok(Ok(()));
    }
    let status = tokio::time::timeout(timeout, status_of(url, stream)).await;
    Ok(match status {
        Ok(Ok(status)) if status < 400 => Ok(()),
        Ok(Ok(status)) => Err(format!("{url} answers {status}")),
        _ => Err(format!("{url} gives no HTTP reply")),
    })
}

async fn status_of(url: &Url, stream: Stream) -> Result<u16> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = http::Request::get(&url[Position::BeforePath..Position::AfterQuery]).header(
        http::header::HOST,
        &url[Position::BeforeHost..Position::AfterPort],
    );
    let request = request.body(Empty::<Bytes>::new())?;
    Ok(sender.send_request(request).await?.status().as_u16())
}
