//! The host's own way to the network: its CAs and its proxy. Addresses are checked here, as they
//! are dialled.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evalctl_base::host::{Reach, Target, is_public};
use futures_util::future::select_ok;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Uri};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::model::is_loopback_host;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a proxy, outside names often do not resolve at all.
const LOOKUP_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(2);
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub(super) type Stream = Box<dyn Duplex>;

/// A wildcard matched the host, and all its addresses are inner ones.
#[derive(Debug, thiserror::Error)]
#[error("a wildcard never opens loopback, private or link-local addresses")]
pub(super) struct NotPublic;

/// What is spoken on a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Protocol {
    /// Whatever the sandbox sends.
    Tunnel,
    Http,
    Https {
        offer_h2: bool,
    },
}

/// An open connection out of this machine.
pub(super) struct Connection {
    pub stream: Stream,
    pub h2: bool,
    pub peer: Peer,
}

/// Who reads the requests that are written to a connection.
pub(super) enum Peer {
    Origin,
    /// The host's proxy, which takes whole URLs.
    Proxy {
        login: Option<HeaderValue>,
    },
}

/// Says whether a sandbox may reach a host at an address that is not public.
type MayBePrivate = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct Network {
    proxies: Matcher,
    may_be_private: MayBePrivate,
    /// Loaded on first use, since many runs never leave the machine.
    roots: OnceLock<Vec<CertificateDer<'static>>>,
    store: OnceLock<Arc<RootCertStore>>,
    roots_pem: OnceLock<String>,
}

impl Network {
    /// This machine's CAs, and the proxy that its `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`
    /// describe.
    pub fn of_host() -> Network {
        Network {
            proxies: Matcher::from_env(),
            may_be_private: Box::new(|_| true),
            roots: OnceLock::new(),
            store: OnceLock::new(),
            roots_pem: OnceLock::new(),
        }
    }

    /// Only the CAs in `roots_pem`, and `proxy` for all hosts but those in `no_proxy`. An empty
    /// `proxy` is none.
    pub fn new(roots_pem: &str, proxy: &str, no_proxy: &str) -> Network {
        let roots: Vec<_> = CertificateDer::pem_slice_iter(roots_pem.as_bytes())
            .flatten()
            .collect();
        let proxies = Matcher::builder()
            .all(proxy.to_owned())
            .no(no_proxy.to_owned())
            .build();
        Network {
            proxies,
            may_be_private: Box::new(|_| true),
            roots: roots.into(),
            store: OnceLock::new(),
            roots_pem: OnceLock::new(),
        }
    }

    /// Lets only some hosts have private addresses. A name may resolve in one way for the plan, and
    /// in another when it is dialled.
    pub fn private_only_if(self, may: impl Fn(&str) -> bool + Send + Sync + 'static) -> Network {
        Network {
            may_be_private: Box::new(may),
            ..self
        }
    }

    fn roots(&self) -> &[CertificateDer<'static>] {
        self.roots.get_or_init(|| {
            let found = rustls_native_certs::load_native_certs();
            for error in &found.errors {
                log::debug!("reading this machine's CAs: {error}");
            }
            let mut roots = found.certs;
            // People who use coding agents tend to name their company's CA in Node's variable.
            let extra =
                std::env::var_os("NODE_EXTRA_CA_CERTS").and_then(|path| std::fs::read(path).ok());
            roots.extend(CertificateDer::pem_slice_iter(&extra.unwrap_or_default()).flatten());
            roots.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
            roots.dedup();
            roots
        })
    }

    /// The trusted CAs, as PEM.
    pub fn roots_pem(&self) -> &str {
        self.roots_pem.get_or_init(|| {
            let block = |root: &CertificateDer| {
                let lines: String = root
                    .chunks(48)
                    .map(|line| STANDARD.encode(line) + "\n")
                    .collect();
                format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
            };
            self.roots().iter().map(block).collect()
        })
    }

    pub(super) async fn dial(
        &self,
        target: &Target,
        reach: Reach,
        protocol: Protocol,
    ) -> Result<Connection> {
        // Where the gateway itself speaks TLS, the certificate shows whose address it is.
        let is_verified = matches!(protocol, Protocol::Https { .. });
        let reach = if is_verified || (self.may_be_private)(&target.host) {
            reach
        } else {
            Reach::Public
        };
        timeout(CONNECT_TIMEOUT, self.connect(target, reach, protocol))
            .await
            .map_err(|_| anyhow!("no connection within {CONNECT_TIMEOUT:?}"))?
    }

    async fn connect(
        &self,
        target: &Target,
        reach: Reach,
        protocol: Protocol,
    ) -> Result<Connection> {
        let stream = match self.proxy_for(target, protocol) {
            None => direct(target, reach).await?,
            Some(proxy) => {
                check_before_proxy(target, reach).await?;
                let stream = self
                    .dial_proxy(&proxy)
                    .await
                    .context("cannot reach this machine's proxy")?;
                // A proxy takes plain HTTP as it is, and all else through a tunnel.
                if protocol == Protocol::Http {
                    let login = proxy.basic_auth().cloned();
                    return Ok(Connection {
                        stream,
                        h2: false,
                        peer: Peer::Proxy { login },
                    });
                }
                tunnel(stream, &proxy, target).await?
            }
        };
        match protocol {
            Protocol::Https { offer_h2 } => self.secure(stream, &target.host, offer_h2).await,
            Protocol::Tunnel | Protocol::Http => Ok(Connection {
                stream,
                h2: false,
                peer: Peer::Origin,
            }),
        }
    }

    fn proxy_for(&self, target: &Target, protocol: Protocol) -> Option<Intercept> {
        if is_loopback_host(&target.host) {
            return None;
        }
        let scheme = if protocol == Protocol::Http {
            "http"
        } else {
            "https"
        };
        let uri: Uri = format!("{scheme}://{target}").parse().ok()?;
        self.proxies.intercept(&uri)
    }

    async fn dial_proxy(&self, proxy: &Intercept) -> Result<Stream> {
        let secure = match proxy.uri().scheme_str() {
            Some("https") => true,
            Some("http") | None => false,
            Some(other) => {
                bail!("{other} proxies are not supported; set HTTPS_PROXY to an http or https one")
            }
        };
        let authority = proxy
            .uri()
            .authority()
            .map(|authority| authority.as_str())
            .unwrap_or_default();
        let target = Target::parse(authority, if secure { 443 } else { 80 })
            .context("its URL names no host")?;
        let stream = direct(&target, Reach::Any).await?;
        if secure {
            Ok(self.secure(stream, &target.host, false).await?.stream)
        } else {
            Ok(stream)
        }
    }

    async fn secure(&self, stream: Stream, host: &str, offer_h2: bool) -> Result<Connection> {
        let store = self.store.get_or_init(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(self.roots().iter().cloned());
            Arc::new(store)
        });
        let mut config = ClientConfig::builder_with_provider(evalctl_base::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store.clone())
            .with_no_client_auth();
        if offer_h2 {
            config.alpn_protocols.push(b"h2".to_vec());
        }
        config.alpn_protocols.push(b"http/1.1".to_vec());
        let name = ServerName::try_from(host.to_owned())?;
        let stream = TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await;
        let stream = stream
            .context("TLS failed; if a company's CA signs this host, name it in SSL_CERT_FILE")?;
        let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Connection {
            stream: Box::new(stream),
            h2,
            peer: Peer::Origin,
        })
    }
}

/// Connects to the very addresses that were checked, so a name cannot change its answer in between.
async fn direct(target: &Target, reach: Reach) -> Result<Stream> {
    let mut addresses: Vec<SocketAddr> = lookup_host((target.host.as_str(), target.port))
        .await?
        .collect();
    addresses.retain(|address| reach == Reach::Any || is_public(address.ip()));
    if addresses.is_empty() {
        bail!(NotPublic);
    }
    // IPv4 goes first. Each further address is tried a little later, and the first that answers
    // wins.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let tries = addresses
        .into_iter()
        .zip(0_u32..)
        .map(|(address, position)| {
            Box::pin(async move {
                if position > 0 {
                    tokio::time::sleep(NEXT_ADDRESS_DELAY * position).await;
                }
                TcpStream::connect(address).await
            })
        });
    let (stream, _) = select_ok(tries).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// The proxy resolves the name again, so this can refuse only what is known here.
async fn check_before_proxy(target: &Target, reach: Reach) -> Result<()> {
    if reach == Reach::Any {
        return Ok(());
    }
    let lookup = lookup_host((target.host.as_str(), 0));
    let known: Vec<IpAddr> = match timeout(LOOKUP_TIMEOUT_BEHIND_PROXY, lookup).await {
        Ok(Ok(addresses)) => addresses.map(|address| address.ip()).collect(),
        _ => Vec::new(),
    };
    if target.host.ends_with(".localhost") || !known.into_iter().all(is_public) {
        bail!(NotPublic);
    }
    Ok(())
}

async fn tunnel(stream: Stream, proxy: &Intercept, target: &Target) -> Result<Stream> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
    if let Some(login) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let response = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?;
    if !response.status().is_success() {
        bail!("this machine's proxy answered {}", response.status());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}
