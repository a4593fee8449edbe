//! A session behind a loopback port, with a client that uses it as a sandbox's programs would.

use std::time::Duration;

use evalctl_gateway::model::{Credential, CredentialKind, Prices, Providers};
use evalctl_gateway::{Access, Gateway, Network, Phase, Session, SessionSpec};
use evalctl_spec::Budget;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::server::{Reply, reply};

pub const KEY: &str = "made-up-key-5f1c9a7e20b4";
pub const MODEL: &str = "claude-sonnet-5";
pub const MESSAGES: &str = "https://api.anthropic.com/v1/messages?beta=true";

/// With [`CLOSING`], a reply of 160 tokens that costs $0.000408.
pub const OPENING: &str = "data: {\"type\":\"message_start\",\"message\":{\"model\":\"claude-sonnet-5-served\",\
    \"usage\":{\"input_tokens\":100,\"cache_read_input_tokens\":40,\"output_tokens\":1}}}\n\n";
pub const OUTPUT: &str = "data: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"Hi\"}}\n\n";
pub const CLOSING: &str = "data: {\"type\":\"message_delta\",\"usage\":{\"output_tokens\":20}}\n\ndata: {\"type\":\"message_stop\"}\n\n";

pub fn model_reply() -> Reply {
    reply(
        200,
        &[("content-type", "text/event-stream")],
        [OPENING, CLOSING].concat(),
    )
}

pub fn gateway(roots_pem: &str, budget: Budget) -> Gateway {
    Gateway::new(Network::new(roots_pem, "", ""), Prices::builtin(), budget).unwrap()
}

/// One that gives up on an outage at once.
pub fn impatient_gateway() -> Gateway {
    let network = Network::new("", "", "");
    Gateway::with_patience(
        network,
        Prices::builtin(),
        Budget::default(),
        Duration::ZERO,
    )
    .unwrap()
}

/// Whether this is the trivial call with which the gateway tests a model.
pub fn is_probe(request: &http::Request<bytes::Bytes>) -> bool {
    String::from_utf8_lossy(request.body()).contains("Say OK.")
}

pub fn access(provider: &str, origin: &str) -> Access {
    let provider = Providers::builtin()
        .get(provider)
        .unwrap()
        .clone()
        .with_base_url(origin)
        .unwrap();
    let credential = Credential {
        kind: CredentialKind::ApiKey,
        variable: "TEST_KEY".into(),
        value: KEY.into(),
    };
    Access::new(provider, Some(credential))
}

pub fn spec(origin: &str) -> SessionSpec {
    SessionSpec {
        providers: vec![access("anthropic", origin)],
        ..SessionSpec::default()
    }
}

pub struct Rig {
    pub session: Session,
    pub port: u16,
    pub client: reqwest::Client,
    bundle: String,
}

impl Rig {
    /// Opens a session, in the agent's phase.
    pub async fn open(gateway: &Gateway, spec: SessionSpec) -> Rig {
        let session = gateway.open(spec).unwrap();
        session.enter(Phase::Agent);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let served = session.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                served.serve(socket);
            }
        });
        let bundle = gateway.ca_bundle();
        Rig {
            session,
            port,
            client: client(port, &bundle).http1_only().build().unwrap(),
            bundle,
        }
    }

    /// A session of its own run, with Anthropic played by the server at `origin`.
    pub async fn anthropic(origin: &str) -> Rig {
        Rig::open(&gateway("", Budget::default()), spec(origin)).await
    }

    pub fn http2_client(&self) -> reqwest::Client {
        client(self.port, &self.bundle).build().unwrap()
    }

    /// Changes the phase, and takes a client that keeps no connection of the last one.
    pub fn enter(&mut self, phase: Phase) {
        self.session.enter(phase);
        self.client = client(self.port, &self.bundle)
            .http1_only()
            .build()
            .unwrap();
    }

    pub fn placeholder(&self) -> &str {
        self.session.placeholder("anthropic").unwrap()
    }

    pub async fn ask(&self, request: &Value) -> reqwest::Response {
        self.client
            .post(MESSAGES)
            .header("x-api-key", self.placeholder())
            .json(request)
            .send()
            .await
            .unwrap()
    }

    pub async fn begin_call(&self) -> reqwest::Response {
        self.ask(&json!({ "model": MODEL })).await
    }

    /// Makes a whole model call, and returns its status.
    pub async fn call(&self) -> u16 {
        let response = self.begin_call().await;
        let status = response.status().as_u16();
        response.bytes().await.unwrap();
        status
    }
}

pub fn client(proxy_port: u16, roots_pem: &str) -> reqwest::ClientBuilder {
    // This installs the process's cryptography, which reqwest needs.
    evalctl_base::tls::provider();
    reqwest::Client::builder()
        .proxy(reqwest::Proxy::all(format!("http://127.0.0.1:{proxy_port}")).unwrap())
        .tls_certs_only(reqwest::Certificate::from_pem_bundle(roots_pem.as_bytes()).unwrap())
        .timeout(Duration::from_secs(120))
}
