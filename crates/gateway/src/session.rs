//! One attempt's use of the gateway.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use evalctl_record::{Exposure, NetworkPhase as Phase, Traffic, Usage};
use futures_util::future::select_all;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::broker::BrokeredSecret;
use super::budget::Ledger;
use super::halt::Halt;
use super::lock::lock;
use super::phase::PhaseContext;
use super::proxy;
use super::state::SessionState;
use crate::model::CredentialKind;

const SILENCE_POLL: Duration = Duration::from_millis(10);

const PROXY_VARIABLES: [&str; 10] = [
    "HTTP_PROXY",
    "http_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

const BUNDLE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "npm_config_cafile",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// One attempt's placeholders, policy and meter. Clones share them; dropping the last one closes
/// all connections.
#[derive(Clone)]
pub struct Session {
    state: Arc<SessionState>,
    /// The context that a new connection is served in.
    current: Arc<Mutex<PhaseContext>>,
    closed: CancellationToken,
    _close_on_drop: Arc<DropGuard>,
}

impl Session {
    pub(super) fn new(state: SessionState) -> Session {
        let state = Arc::new(state);
        let closed = CancellationToken::new();
        let setup = PhaseContext {
            state: state.clone(),
            phase: Phase::Setup,
            ended: closed.child_token(),
        };
        Session {
            state,
            current: Arc::new(Mutex::new(setup)),
            closed: closed.clone(),
            _close_on_drop: Arc::new(closed.drop_guard()),
        }
    }

    /// Serves one connection from the sandbox, in a task of its own.
    pub fn serve(&self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let context = lock(&self.current).clone();
        proxy::serve(context, Box::new(connection));
    }

    /// Moves to `phase`, and closes the connections of the one before. Provider placeholders work
    /// only in [`Phase::Agent`], and each entry to it starts a turn.
    pub fn enter(&self, phase: Phase) {
        let mut current = lock(&self.current);
        // The journal goes first, so that it does not take the open calls for ones that hung up.
        lock(&self.state.journal).enter(phase);
        current.ended.cancel();
        *current = PhaseContext {
            state: self.state.clone(),
            phase,
            ended: self.closed.child_token(),
        };
    }

    /// Lets `mock` answer for one of the hosts that the session was opened with as mocked.
    pub fn mock(&self, host: &str, mock: Arc<dyn crate::MockedHost>) {
        if let Some(place) = self.state.mocks.get(host) {
            place.get_or_init(|| mock);
        }
    }

    /// What the sandbox gets in place of this provider's key.
    pub fn placeholder(&self, provider: &str) -> Option<&str> {
        Some(&self.state.grant(provider)?.placeholder)
    }

    /// What the placeholder stands for. None for a provider that takes no key.
    pub fn credential_kind(&self, provider: &str) -> Option<CredentialKind> {
        Some(self.state.grant(provider)?.credential.as_ref()?.kind)
    }

    /// The variables that lead a sandbox's programs to the proxy on its loopback `port` and to the
    /// CA bundle at `bundle_path`, with the secrets of `phase`. They must be set last, over the
    /// eval's and the image's. `direct_hosts` are names that the sandbox reaches by itself.
    pub fn variables(
        &self,
        phase: Phase,
        port: u16,
        bundle_path: &str,
        direct_hosts: &[String],
    ) -> BTreeMap<String, String> {
        let secrets = self
            .state
            .secrets
            .iter()
            .filter(|secret| secret.is_set_in(phase));
        let mut variables: BTreeMap<_, _> = secrets.map(BrokeredSecret::variable).collect();
        let proxy = (std::net::Ipv4Addr::LOCALHOST, port).into();
        variables.extend(Self::proxy_variables(proxy, bundle_path, direct_hosts));
        variables
    }

    /// What stands for the secret of this name in a container.
    pub fn secret(&self, name: &str) -> Option<String> {
        let mut variables = self.state.secrets.iter().map(BrokeredSecret::variable);
        variables
            .find(|(own, _)| own == name)
            .map(|(_, value)| value)
    }

    /// The variables that send a container's traffic to a session that is served at `proxy`.
    pub fn proxy_variables(
        proxy: std::net::SocketAddr,
        bundle_path: &str,
        direct_hosts: &[String],
    ) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        let mut set = |names: &[&str], value: &str| {
            for &name in names {
                variables.insert(name.to_owned(), value.to_owned());
            }
        };
        let mut direct = vec!["localhost", "127.0.0.1", "::1", "0.0.0.0"];
        direct.extend(direct_hosts.iter().map(String::as_str));
        set(&PROXY_VARIABLES, &format!("http://{proxy}"));
        set(&["NO_PROXY", "no_proxy"], &direct.join(","));
        set(&BUNDLE_VARIABLES, bundle_path);
        set(&["NODE_USE_ENV_PROXY"], "1");
        variables
    }

    /// What stands for the provider's origin, for an agent that ignores proxies. It leads to the
    /// same `port`.
    pub fn base_url(port: u16, provider: &str) -> String {
        format!("http://127.0.0.1:{port}{}{provider}", proxy::PROVIDER_ROUTE)
    }

    /// Resolves once the agent can get no further reply, so that it can be stopped at once.
    pub async fn halted(&self) -> Halt {
        // Subscribing comes before the first look, so that no halt in between is missed.
        let accounts = self
            .state
            .grants
            .iter()
            .map(|grant| &grant.account.rejection);
        let mut sources: Vec<_> = accounts
            .chain([&self.state.first_halt])
            .map(watch::Sender::subscribe)
            .collect();
        loop {
            if let Some(halt) = self.halt() {
                return halt;
            }
            let _ = select_all(sources.iter_mut().map(|source| Box::pin(source.changed()))).await;
        }
    }

    /// Why the session has halted, if it has. Ask after each turn too: a refused agent may exit by
    /// itself first.
    pub fn halt(&self) -> Option<Halt> {
        self.state.halt_reason()
    }

    /// The attempt's own budget.
    pub fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    /// Charges what an agent says that it used, where its traffic cannot be read. Returns that,
    /// with a cost if `model` has a price.
    pub fn charge_reported(&self, model: Option<&str>, usage: Usage) -> Usage {
        let shared = &self.state.shared;
        let listed = || shared.prices.usd_of_many_calls(model?, &usage);
        let usage = Usage {
            usd: usage.usd.or_else(listed),
            ..usage
        };
        shared.ledger.charge(&usage);
        self.state.ledger.charge(&usage);
        usage
    }

    /// For an agent whose time is up. If its model is silent, this resolves once the model goes on
    /// or has stalled, which shows whose fault the delay was.
    pub async fn until_silence_is_explained(&self) {
        let since = Instant::now();
        while lock(&self.state.journal).is_in_doubt(since) {
            tokio::time::sleep(SILENCE_POLL).await;
        }
    }

    /// How long the provider's rate limits and faults have held the agent up, up to this moment.
    pub fn waited(&self) -> Duration {
        lock(&self.state.journal).waited()
    }

    /// The calls and hosts so far. Leave [`Phase::Agent`] first, which settles the calls that are
    /// still open.
    pub fn traffic(&self) -> Traffic {
        lock(&self.state.journal).traffic()
    }

    /// What the requests have shown so far.
    pub fn watcher(&self) -> &crate::exposure::Watcher {
        &self.state.watcher
    }

    /// What requests showed of each marker, in their order. `installed`, and `used` for MCP
    /// servers, are left unknown.
    pub fn exposure(&self) -> Vec<Exposure> {
        self.state.watcher.report()
    }
}
