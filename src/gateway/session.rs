//! One attempt's use of the gateway.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::broker::BrokeredSecret;
use super::exposure::Watcher;
use super::grant::Grant;
use super::journal::Journal;
use super::policy::{Policy, Reach, Target};
use super::upstream::Pool;
use super::{Gateway, Halt, Ledger, Phase, Scope, SessionSpec, lock, proxy};
use crate::error::Error;
use crate::model::CredentialKind;
use crate::record::{Exposure, Traffic};

/// Further connections wait, so that one sandbox cannot use up the host's sockets.
const MAX_CONNECTIONS: usize = 320;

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

/// One attempt's placeholders, policy and meter. Clones share them; dropping the last one closes all connections.
#[derive(Clone)]
pub struct Session {
    state: Arc<State>,
    _close_on_drop: Arc<DropGuard>,
}

/// What a session's connections share.
pub(super) struct State {
    pub gateway: Gateway,
    allow: Policy,
    checks_allow: Policy,
    pub grants: Vec<Grant>,
    pub secrets: Vec<BrokeredSecret>,
    pub web_search: bool,
    pub ledger: Ledger,
    pub watcher: Watcher,
    pub journal: Mutex<Journal>,
    pub pool: Pool,
    pub slots: Arc<Semaphore>,
    halt: watch::Sender<Option<Halt>>,
    closed: CancellationToken,
    /// The phase, and the token that ends its connections.
    phase: Mutex<(Phase, CancellationToken)>,
}

impl State {
    pub fn grant(&self, provider: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.access.provider.name == provider)
    }

    /// How far `allow` opens `target` in `phase`.
    pub fn reach(&self, phase: Phase, target: &Target) -> Option<Reach> {
        match phase {
            Phase::Setup => self.allow.reach(target).or(Some(Reach::Public)),
            Phase::Agent => self.allow.reach(target),
            Phase::Checks => self.checks_allow.reach(target),
        }
    }

    /// Keeps the first reason.
    pub fn halt(&self, halt: &Halt) {
        self.halt.send_modify(|first| *first = first.take().or_else(|| Some(halt.clone())));
    }

    pub fn halted(&self) -> Option<Halt> {
        let rejection = || self.grants.iter().find_map(|grant| grant.account.rejection.borrow().clone());
        self.halt.borrow().clone().or_else(rejection)
    }
}

impl Session {
    pub(super) fn open(gateway: Gateway, spec: SessionSpec) -> Result<Session, Error> {
        let closed = CancellationToken::new();
        let grant = |access| Grant::new(gateway.account(&access), access);
        let state = State {
            allow: Policy::new(&spec.allow)?,
            checks_allow: Policy::new(spec.checks_allow.as_ref().unwrap_or(&spec.allow))?,
            grants: spec.providers.into_iter().map(grant).collect(),
            secrets: spec.secrets.into_iter().map(BrokeredSecret::new).collect::<Result<_, _>>()?,
            web_search: spec.web_search,
            ledger: Ledger::new(Scope::Attempt, spec.budget),
            watcher: Watcher::new(spec.markers, &spec.prompts),
            journal: Mutex::new(Journal::new(spec.web_search)),
            pool: Pool::default(),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            halt: watch::Sender::default(),
            phase: Mutex::new((Phase::Setup, closed.child_token())),
            closed: closed.clone(),
            gateway,
        };
        Ok(Session { state: Arc::new(state), _close_on_drop: Arc::new(closed.drop_guard()) })
    }

    /// Serves one connection from the sandbox, in a task of its own.
    pub fn serve(&self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let (phase, ended) = lock(&self.state.phase).clone();
        proxy::serve(proxy::Context { state: self.state.clone(), phase, ended }, Box::new(connection));
    }

    /// Moves to `phase`, and closes the connections of the one before. Provider placeholders work only in
    /// [`Phase::Agent`], and each entry to it starts a turn.
    pub fn enter(&self, phase: Phase) {
        let mut current = lock(&self.state.phase);
        current.1.cancel();
        *current = (phase, self.state.closed.child_token());
        lock(&self.state.journal).enter(phase);
    }

    /// What the sandbox gets in place of this provider's key.
    pub fn placeholder(&self, provider: &str) -> Option<&str> {
        Some(&self.state.grant(provider)?.placeholder)
    }

    /// What the placeholder stands for. None for a provider that takes no key.
    pub fn credential_kind(&self, provider: &str) -> Option<CredentialKind> {
        Some(self.state.grant(provider)?.access.credential.as_ref()?.kind)
    }

    /// The variables that lead a sandbox's programs to the proxy on its loopback `port` and to the CA bundle at
    /// `bundle_path`, with the secrets of `phase`. They must be set last, over the eval's and the image's.
    /// `direct_hosts` are names that the sandbox reaches by itself.
    pub fn variables(
        &self,
        phase: Phase,
        port: u16,
        bundle_path: &str,
        direct_hosts: &[String],
    ) -> BTreeMap<String, String> {
        let secrets = self.state.secrets.iter().filter(|secret| secret.is_set_in(phase));
        let mut variables: BTreeMap<_, _> = secrets.map(BrokeredSecret::variable).collect();
        let mut set = |names: &[&str], value: &str| {
            variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())));
        };
        let direct =
            ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().chain(direct_hosts.iter().map(String::as_str));
        set(&PROXY_VARIABLES, &format!("http://127.0.0.1:{port}"));
        set(&["NO_PROXY", "no_proxy"], &direct.collect::<Vec<_>>().join(","));
        set(&BUNDLE_VARIABLES, bundle_path);
        set(&["NODE_USE_ENV_PROXY"], "1");
        variables
    }

    /// What stands for the provider's origin, for an agent that ignores proxies. It leads to the same `port`.
    pub fn base_url(port: u16, provider: &str) -> String {
        format!("http://127.0.0.1:{port}{}{provider}", proxy::PROVIDER_ROUTE)
    }

    /// Resolves once the agent can get no further reply, so that it can be stopped at once.
    pub async fn halted(&self) -> Halt {
        let accounts = self.state.grants.iter().map(|grant| &grant.account.rejection);
        let mut sources: Vec<_> = accounts.chain([&self.state.halt]).map(watch::Sender::subscribe).collect();
        loop {
            if let Some(halt) = self.halt() {
                return halt;
            }
            let _ = select_all(sources.iter_mut().map(|source| Box::pin(source.changed()))).await;
        }
    }

    /// Why the session has halted, if it has. Ask after each turn too: a refused agent may exit by itself first.
    pub fn halt(&self) -> Option<Halt> {
        self.state.halted()
    }

    /// The attempt's own budget.
    pub fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    /// How long calls have been held back for a provider's rate limit, up to this moment.
    pub fn waited(&self) -> Duration {
        lock(&self.state.journal).waited()
    }

    /// The calls and hosts so far. Leave [`Phase::Agent`] first, which settles the calls that are still open.
    pub fn traffic(&self) -> Traffic {
        lock(&self.state.journal).traffic()
    }

    /// What requests showed of each marker, in their order. `installed`, and `used` for MCP servers, are left unknown.
    pub fn exposure(&self) -> Vec<Exposure> {
        self.state.watcher.report()
    }
}
