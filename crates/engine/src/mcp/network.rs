//! Sends an HTTP request by the route that the agent would take: the sandbox's loopback, or its
//! proxy. So the gateway's rules and secrets hold for it too.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use evalctl_base::text::{cut_middle, decode};
use evalctl_gateway::model::is_loopback_host;
use evalctl_sandbox::{Found, Sandbox, Stream};
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use crate::harness::Variables;

const LARGEST_BUNDLE: u64 = 8 << 20;
const LARGEST_REFUSAL: usize = 1 << 20;
const QUOTED_BYTES: usize = 2000;

/// The network as a process in the sandbox sees it.
#[derive(Clone)]
pub struct SandboxNetwork {
    pub sandbox: Sandbox,
    pub proxy_port: u16,
    pub variables: Variables,
}

type Outgoing = Request<Full<Bytes>>;

/// Nothing listens at that address of the sandbox, or not yet.
#[derive(Debug)]
pub(super) struct NotListening(pub String);

impl std::fmt::Display for NotListening {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "nothing listens at {}", self.0)
    }
}

impl std::error::Error for NotListening {}

impl SandboxNetwork {
    /// One that reaches only this host, which is the sandbox itself or one of its services.
    pub fn direct_to(sandbox: &Sandbox, host: String) -> Self {
        Self {
            sandbox: sandbox.clone(),
            proxy_port: 0,
            variables: Variables::from([("NO_PROXY".to_owned(), host)]),
        }
    }

    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let host = url.host_str().context("its URL has no host")?;
        let port = url.port_or_known_default().context("its URL has no port")?;
        let direct = self.dial_directly(host, port).await?;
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
            .body(Full::from(body))?;
        *request.headers_mut() = headers;
        let authority = url[Position::BeforeHost..Position::AfterPort].try_into()?;
        request.headers_mut().insert(header::HOST, authority);
        match (direct, url.scheme()) {
            (Some(stream), "http") => exchange(stream, request).await,
            (Some(stream), _) => self.exchange_securely(stream, host, request).await,
            (None, "http") => exchange(self.dial_proxy().await?, request).await,
            (None, _) => {
                let tunnel = self.tunnel(host, port).await?;
                self.exchange_securely(tunnel, host, request).await
            }
        }
    }

    /// A connection to a host that the sandbox reaches without its proxy.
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
        let dialled = match address {
            Some(address) => self.sandbox.dial_at((address, port).into()).await?,
            None => self.sandbox.dial(port).await?,
        };
        Ok(Some(
            dialled.map_err(|_| NotListening(format!("{host}:{port}")))?,
        ))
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
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
        let target = format!("{host}:{port}");
        let connect = Request::connect(&target)
            .header(header::HOST, &target)
            .body(Full::default())?;
        let response = exchange(self.dial_proxy().await?, connect).await?;
        if !response.status().is_success() {
            let status = response.status();
            let body = Limited::new(response.into_body(), LARGEST_REFUSAL)
                .collect()
                .await;
            let body = body.map(|body| body.to_bytes()).unwrap_or_default();
            bail!(
                "the gateway did not let it be reached: {}",
                refusal(status, &body)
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

/// An answer that is no success, in one line.
pub(super) fn refusal(status: StatusCode, body: &[u8]) -> String {
    let text = decode(body);
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    format!("HTTP {status} {}", cut_middle(&text, QUOTED_BYTES))
        .trim_end()
        .to_owned()
}
