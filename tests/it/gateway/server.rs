//! A server on loopback that answers as a test says, and remembers what it was asked.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use evalctl_gateway::Authority;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = Response<Body>;
type Handler = Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Reply> + Send + Sync>;

pub struct Server {
    pub port: u16,
    /// The CA that signs it, if it speaks TLS.
    pub ca_pem: String,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Server {
    /// Plain HTTP. `answer` gets each whole request, and how many came before it.
    pub async fn http(
        answer: impl Fn(&Request<Bytes>, usize) -> Reply + Send + Sync + 'static,
    ) -> Server {
        Server::recording("127.0.0.1", None, Arc::new(answer)).await
    }

    /// HTTPS at the loopback `address`, with a certificate for `name`.
    pub async fn https(
        address: &str,
        name: &str,
        answer: impl Fn(&Request<Bytes>, usize) -> Reply + Send + Sync + 'static,
    ) -> Server {
        Server::recording(address, Some(name), Arc::new(answer)).await
    }

    /// Hands requests over before their bodies have come, and remembers none.
    pub async fn streaming(
        tls_name: Option<&str>,
        answer: impl Fn(Request<Incoming>) -> Reply + Send + Sync + 'static,
    ) -> Server {
        let handler: Handler = Arc::new(move |request| std::future::ready(answer(request)).boxed());
        Server::start("127.0.0.1", tls_name, handler).await
    }

    async fn recording(address: &str, tls_name: Option<&str>, answer: Arc<Answer>) -> Server {
        let seen = Arc::<Mutex<Vec<Request<Bytes>>>>::default();
        let log = seen.clone();
        let handler: Handler = Arc::new(move |request| {
            let log = log.clone();
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await.unwrap().to_bytes());
                let mut log = log.lock().unwrap();
                let reply = answer(&request, log.len());
                log.push(request);
                reply
            }
            .boxed()
        });
        Server {
            seen,
            ..Server::start(address, tls_name, handler).await
        }
    }

    async fn start(address: &str, tls_name: Option<&str>, handler: Handler) -> Server {
        let authority = Authority::new().unwrap();
        let tls = tls_name.map(|name| TlsAcceptor::from(authority.server(name).unwrap()));
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let tls = tls.clone();
                let handler = handler.clone();
                tokio::spawn(async move {
                    let socket: Box<dyn Socket> = match tls {
                        Some(tls) => Box::new(tls.accept(socket).await.ok()?),
                        None => Box::new(socket),
                    };
                    let service = hyper::service::service_fn(move |request| {
                        handler(request).map(Ok::<_, Infallible>)
                    });
                    let server = auto::Builder::new(TokioExecutor::new());
                    server
                        .serve_connection_with_upgrades(TokioIo::new(socket), service)
                        .await
                        .ok()
                });
            }
        });
        Server {
            port,
            ca_pem: authority.pem(),
            seen: Arc::default(),
        }
    }

    pub fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().unwrap().clone()
    }
}

type Answer = dyn Fn(&Request<Bytes>, usize) -> Reply + Send + Sync;

trait Socket: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Socket for T {}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Reply {
    let head = headers.iter().fold(
        Response::builder().status(status),
        |head, &(name, value)| head.header(name, value),
    );
    head.body(
        Full::new(body.into())
            .map_err(|never| match never {})
            .boxed_unsync(),
    )
    .unwrap()
}

/// A stream of these events.
pub fn events(events: &[serde_json::Value]) -> Reply {
    let lines = events.iter().map(|event| format!("data: {event}\n\n"));
    let body: String = lines.collect();
    reply(200, &[("content-type", "text/event-stream")], body)
}

pub type Feed = mpsc::UnboundedSender<io::Result<Bytes>>;

/// A reply whose chunks the test sends one by one. It ends when the feed is dropped, and is reset
/// by an error.
pub fn fed() -> (Feed, Reply) {
    let (feed, mut chunks) = mpsc::unbounded_channel::<io::Result<Bytes>>();
    let frames = stream::poll_fn(move |context| {
        chunks
            .poll_recv(context)
            .map(|chunk| Some(chunk?.map(Frame::data)))
    });
    (feed, Response::new(StreamBody::new(frames).boxed_unsync()))
}

/// A plain server that answers its one request with a fed reply.
pub async fn fed_server() -> (Feed, Server) {
    let (feed, reply) = fed();
    let reply = Mutex::new(Some(reply));
    (
        feed,
        Server::http(move |_, _| reply.lock().unwrap().take().unwrap()).await,
    )
}
