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
const ONE_TRY: Duration = Duration::from_secs(30);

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

    pub fn has_passed(self) -> bool {
        Instant::now() >= self.at
    }
}

/// Tries `check` until it passes or the deadline does. The outer error means that the sandbox broke.
pub(super) async fn wait(
    check: &Ready,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
    deadline: Deadline,
) -> Result<Verdict> {
    loop {
        let patience = deadline
            .at
            .saturating_duration_since(Instant::now())
            .clamp(Duration::from_secs(2), ONE_TRY);
        match try_once(check, sandbox, stack, patience).await? {
            Err(_) if !deadline.has_passed() => tokio::time::sleep(PAUSE).await,
            verdict => {
                return Ok(
                    verdict.map_err(|problem| format!("after {:?}, {problem}", deadline.allowed))
                );
            }
        }
    }
}

async fn try_once(
    check: &Ready,
    sandbox: &Sandbox,
    stack: Option<&Stack>,
    patience: Duration,
) -> Result<Verdict> {
    let dial =
        async |host: Option<&str>, port: u16| {
            let stream = match (
                host.filter(|host| !is_loopback_host(host) && *host != "0.0.0.0"),
                stack,
            ) {
                (None, _) => sandbox.dial(port).await?,
                (Some(host), Some(stack)) => stack.dial(host, port).await?,
                (Some(host), None) => {
                    return Err(anyhow::anyhow!(
                        "`ready` names {host}, and there is no Compose project"
                    ));
                }
            };
            Ok(stream
                .map_err(|_| format!("nothing listens on {}:{port}", host.unwrap_or("localhost"))))
        };
    match check {
        Ready::Port { host, port } => Ok(dial(host.as_deref(), *port).await?.map(drop)),
        Ready::Url(url) => {
            let url = Url::parse(url)?;
            let status =
                match dial(url.host_str(), url.port_or_known_default().unwrap_or(80)).await? {
                    Err(problem) => return Ok(Err(problem)),
                    // A test server's certificate proves nothing, so an open port has to do.
                    Ok(_) if url.scheme() == "https" => return Ok(Ok(())),
                    Ok(stream) => tokio::time::timeout(patience, status_of(&url, stream)).await,
                };
            Ok(match status {
                Ok(Ok(status)) if status < 400 => Ok(()),
                Ok(Ok(status)) => Err(format!("{url} answers {status}")),
                _ => Err(format!("{url} gives no HTTP reply")),
            })
        }
        Ready::Run { command, service } => {
            let output = match service.as_deref().zip(stack) {
                Some((service, stack)) => {
                    stack
                        .exec(
                            service,
                            Command::new(Role::Service, ["sh", "-c", command]).timeout(patience),
                        )
                        .await?
                }
                None => {
                    sandbox
                        .exec(Command::shell(Role::Service, command).timeout(patience))
                        .await?
                }
            };
            let problem = || {
                format!(
                    "`{command}` {}{}",
                    output.ending,
                    super::tail(&output.text())
                )
            };
            Ok(if output.success() {
                Ok(())
            } else {
                Err(problem())
            })
        }
    }
}

async fn status_of(url: &Url, stream: Stream) -> Result<u16> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = http::Request::get(&url[Position::BeforePath..Position::AfterQuery]).header(
        http::header::HOST,
        &url[Position::BeforeHost..Position::AfterPort],
    );
    Ok(sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?
        .status()
        .as_u16())
}
