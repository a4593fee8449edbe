//! Tries an MCP server over HTTP, by the route that the agent will take: the sandbox's loopback, or
//! its proxy.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use evalctl_base::text::{cut_middle, decode};
use evalctl_gateway::model::is_loopback_host;
use evalctl_sandbox::{Found, Sandbox, Stream};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::connection::{Connection, STATELESS_VERSION, list_tools, notification};
use crate::harness::peer::{answer_to, request};
use crate::harness::setup::Variables;

const SESSION_HEADER: &str = "mcp-session-id";
const LARGEST_BUNDLE: u64 = 8 << 20;
const LARGEST_ANSWER: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();

/// The network as a process in the sandbox sees it.
#[derive(Clone, Copy)]
pub(super) struct SandboxNetwork<'a> {
    pub sandbox: &'a Sandbox,
    pub proxy_port: u16,
    pub variables: &'a Variables,
}

pub(super) async fn list(
    network: SandboxNetwork<'_>,
    url: &str,
    headers: &Variables,
    sse: bool,
) -> Result<Vec<String>> {
    let mut client = Client {
        network,
        url: Url::parse(url)?,
        headers: headers.clone(),
        events: None,
        last_id: 0,
    };
    if sse {
        let mut events = Events::of(client.send(Method::GET, None).await?).await?;
        let endpoint = client.url.join(&events.endpoint().await?)?;
        ensure!(
            endpoint.origin() == client.url.origin(),
            "it named an endpoint on another host"
        );
        client.url = endpoint;
        client.events = Some(events);
    }
    let names = list_tools(&mut client).await?;
    if client.headers.contains_key(SESSION_HEADER) {
        // Ending the session is a courtesy, which a server may refuse.
        client.send(Method::DELETE, None).await.ok();
    }
    Ok(names)
}

struct Client<'a> {
    network: SandboxNetwork<'a>,
    url: Url,
    headers: Variables,
    /// In the older transport, all answers come on one stream.
    events: Option<Events>,
    last_id: u64,
}

#[async_trait]
impl Connection for Client<'_> {
    async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>> {
        self.last_id += 1;
        // The stateless revision repeats the version and the method in headers.
        if params.get("_meta").is_some() {
            self.headers
                .insert("mcp-protocol-version".into(), STATELESS_VERSION.into());
            self.headers.insert("mcp-method".into(), method.into());
        }
        let response = self
            .send(Method::POST, Some(request(self.last_id, method, params)))
            .await?;
        if let Some(session) = response
            .headers()
            .get(SESSION_HEADER)
            .and_then(|value| value.to_str().ok())
        {
            self.headers.insert(SESSION_HEADER.into(), session.into());
        }
        let answer = match &mut self.events {
            _ if !response.status().is_success() => Err(refusal(response).await),
            Some(events) => events.answer(self.last_id).await?,
            None if is_event_stream(&response) => {
                Events::of(response).await?.answer(self.last_id).await?
            }
            None => {
                let message =
                    serde_json::from_str(&decode(&read_body(response).await)).unwrap_or_default();
                answer_to(self.last_id, &message).context("its answer is not JSON-RPC")?
            }
        };
        if let Ok(result) = &answer
            && let Some(version) = result["protocolVersion"].as_str()
        {
            self.headers
                .insert("mcp-protocol-version".into(), version.into());
        }
        Ok(answer)
    }

    async fn notify(&mut self, method: &str) -> Result<()> {
        self.send(Method::POST, Some(notification(method)))
            .await
            .map(drop)
    }
}

impl Client<'_> {
    async fn send(&self, method: Method, message: Option<Value>) -> Result<Response<Incoming>> {
        let url = &self.url;
        let host = url.host_str().context("its URL has no host")?;
        let port = url.port_or_known_default().context("its URL has no port")?;
        let direct = self.network.dial_directly(host, port).await?;
        // A proxy needs the whole URL of a plain request, and a server only its path.
        let is_plain_through_proxy = direct.is_none() && url.scheme() == "http";
        let start = if is_plain_through_proxy {
            Position::BeforeScheme
        } else {
            Position::BeforePath
        };
        let mut request = Request::builder()
            .method(method)
            .uri(&url[start..Position::AfterQuery])
            .header(
                header::HOST,
                &url[Position::BeforeHost..Position::AfterPort],
            )
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let request = request.body(Full::from(
            message
                .map(|message| message.to_string())
                .unwrap_or_default(),
        ))?;
        match (direct, url.scheme()) {
            (Some(stream), "http") => exchange(stream, request).await,
            (Some(stream), _) => self.network.exchange_securely(stream, host, request).await,
            (None, "http") => exchange(self.network.dial_proxy().await?, request).await,
            (None, _) => {
                self.network
                    .exchange_securely(self.network.tunnel(host, port).await?, host, request)
                    .await
            }
        }
    }
}

type Outgoing = Request<Full<Bytes>>;

impl SandboxNetwork<'_> {
    /// A connection to a host that the sandbox reaches without its proxy. One that is still
    /// starting is waited for.
    async fn dial_directly(&self, host: &str, port: u16) -> Result<Option<Stream>> {
        let is_listed = |hosts: &String| {
            hosts
                .split(',')
                .any(|own| own == host.trim_matches(['[', ']']))
        };
        if !self.variables.get("NO_PROXY").is_some_and(is_listed) {
            return Ok(None);
        }
        let address = self.address_of(host).await?;
        loop {
            let dialled = match address {
                Some(address) => self.sandbox.dial_at((address, port).into()).await?,
                None => self.sandbox.dial(port).await?,
            };
            match dialled {
                Ok(stream) => return Ok(Some(stream)),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
            }
        }
    }

    /// Services have their names in the sandbox's hosts file.
    async fn address_of(&self, host: &str) -> Result<Option<IpAddr>> {
        if is_loopback_host(host) {
            return Ok(host.trim_matches(['[', ']']).parse().ok());
        }
        let hosts = decode(&self.read("/etc/hosts").await?).into_owned();
        let line = hosts
            .lines()
            .find(|line| line.split_whitespace().skip(1).any(|name| name == host));
        Ok(line.and_then(|line| line.split_whitespace().next()?.parse().ok()))
    }

    async fn read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(match self.sandbox.read(path, LARGEST_BUNDLE).await? {
            Found::File { bytes, .. } => bytes,
            _ => Vec::new(),
        })
    }

    async fn dial_proxy(&self) -> Result<Stream> {
        Ok(self.sandbox.dial(self.proxy_port).await??)
    }

    async fn tunnel(
        &self,
        host: &str,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + 'static> {
        let target = format!("{host}:{port}");
        let connect = Request::connect(&target)
            .header(header::HOST, &target)
            .body(Full::default())?;
        let response = exchange(self.dial_proxy().await?, connect).await?;
        if !response.status().is_success() {
            bail!(
                "the gateway did not let it be reached: {}",
                refusal(response).await
            );
        }
        Ok(TokioIo::new(hyper::upgrade::on(response).await?))
    }

    async fn exchange_securely<S>(
        &self,
        stream: S,
        host: &str,
        request: Outgoing,
    ) -> Result<Response<Incoming>>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let bundle_path = self
            .variables
            .get("SSL_CERT_FILE")
            .context("the sandbox has no CA bundle")?;
        let bundle = self.read(bundle_path).await?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
        let config = rustls::ClientConfig::builder_with_provider(evalctl_base::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        exchange(connector.connect(name, stream).await?, request).await
    }
}

async fn exchange<S>(stream: S, request: Outgoing) -> Result<Response<Incoming>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

async fn read_body(response: Response<Incoming>) -> Bytes {
    Limited::new(response.into_body(), LARGEST_ANSWER.get())
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default()
}

async fn refusal(response: Response<Incoming>) -> String {
    let status = response.status();
    let text = decode(&read_body(response).await)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    format!("HTTP {status} {}", cut_middle(&text, 400))
        .trim_end()
        .to_owned()
}

fn is_event_stream(response: &Response<Incoming>) -> bool {
    let content_type = response
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let media_type = content_type
        .and_then(|value| value.split(';').next())
        .unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case("text/event-stream")
}

/// A stream of server-sent events.
struct Events<B = Incoming> {
    body: B,
    decoder: SseDecoder,
    /// What the decoder has not yet taken of the last frame.
    unread: Bytes,
}

impl Events {
    async fn of(response: Response<Incoming>) -> Result<Events> {
        if !response.status().is_success() {
            bail!("it answered {}", refusal(response).await);
        }
        ensure!(
            is_event_stream(&response),
            "its answer's content type is not text/event-stream"
        );
        Ok(Events::new(response.into_body()))
    }
}

impl<B> Events<B>
where
    B: Body<Data = Bytes> + Unpin,
    B::Error: std::error::Error + Send + Sync + 'static,
{
    fn new(body: B) -> Self {
        Events {
            body,
            decoder: SseDecoder::with_limit(LARGEST_ANSWER),
            unread: Bytes::new(),
        }
    }

    async fn next(&mut self) -> Result<MessageEvent> {
        loop {
            match self.decoder.next(&mut self.unread).transpose()? {
                Some(SseEvent::Message(event)) => return Ok(event),
                Some(SseEvent::Retry(_)) => {}
                None => {
                    let frame = self
                        .body
                        .frame()
                        .await
                        .context("its stream ended without an answer")??;
                    self.unread = frame.into_data().unwrap_or_default();
                }
            }
        }
    }

    /// Where the older transport takes requests.
    async fn endpoint(&mut self) -> Result<String> {
        loop {
            let event = self.next().await?;
            if event.event == "endpoint" {
                return Ok(event.data);
            }
        }
    }

    async fn answer(&mut self, id: u64) -> Result<Result<Value, String>> {
        loop {
            let message = serde_json::from_str(&self.next().await?.data).unwrap_or_default();
            if let Some(answer) = answer_to(id, &message) {
                return Ok(answer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_event_may_span_lines_and_follow_others() {
        let stream = ": hello\r\rretry: 5\ndata: ping\n\nevent: endpoint\ndata: /messages\n\n\
            data: {\"id\": 1,\r\ndata: \"result\": 7}\r\n\r\n";
        let mut events = Events::new(Full::new(Bytes::from(stream)));
        assert_eq!(events.endpoint().await.unwrap(), "/messages");
        assert_eq!(events.answer(1).await.unwrap(), Ok(7.into()));
        assert!(events.answer(2).await.is_err());
    }
}
