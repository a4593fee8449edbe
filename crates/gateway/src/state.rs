//! What a session is opened with, and what it keeps while it lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use evalctl_base::error::Error;
use evalctl_base::host::{Reach, Target};
use evalctl_record::NetworkPhase as Phase;
use evalctl_spec::{Budget, Secret};
use secrecy::SecretString;
use tokio::sync::{Semaphore, watch};

use super::broker::BrokeredSecret;
use super::budget::Ledger;
use super::exposure::{Marker, Watcher};
use super::grant::Grant;
use super::halt::{Halt, Scope};
use super::journal::Journal;
use super::policy::Policy;
use super::pool::Pool;
use super::shared::GatewayState;
use super::upstream::Access;

/// Further connections wait, so that one sandbox cannot use up the host's sockets.
const MAX_CONNECTIONS: usize = 320;

/// What one session may reach, and what it looks out for.
#[derive(Clone, Default)]
pub struct SessionSpec {
    pub providers: Vec<Access>,
    /// The environment's `allow`.
    pub allow: Vec<String>,
    /// What replaces `allow` while checks run.
    pub checks_allow: Option<Vec<String>>,
    /// The environment's secrets, each with its value.
    pub secrets: Vec<(Secret, SecretString)>,
    /// The hosts that [`crate::Session::mock`] will be given an answer for. Until then, they are
    /// refused.
    pub mocked: Vec<String>,
    /// Leave the provider's own search and fetch tools on.
    pub web_search: bool,
    /// The attempt's own budget.
    pub budget: Budget,
    /// One for each skill, rule and MCP server.
    pub markers: Vec<Marker>,
    /// The prompts of all turns. What they say is no sign that anything was offered.
    pub prompts: Vec<String>,
}

/// What a session's connections share.
pub(super) struct SessionState {
    pub shared: Arc<GatewayState>,
    allow: Policy,
    checks_allow: Policy,
    pub grants: Vec<Grant>,
    pub secrets: Vec<BrokeredSecret>,
    pub mocks: HashMap<String, OnceLock<Arc<dyn crate::MockedHost>>>,
    pub web_search: bool,
    pub ledger: Ledger,
    pub watcher: Watcher,
    pub journal: Mutex<Journal>,
    pub pool: Pool,
    pub connection_permits: Arc<Semaphore>,
    pub first_halt: watch::Sender<Option<Halt>>,
}

impl SessionState {
    pub fn new(shared: Arc<GatewayState>, spec: SessionSpec) -> Result<SessionState, Error> {
        let grants = spec
            .providers
            .into_iter()
            .map(|access| Grant::new(access, &shared.accounts));
        Ok(SessionState {
            allow: Policy::new(&spec.allow)?,
            checks_allow: Policy::new(spec.checks_allow.as_ref().unwrap_or(&spec.allow))?,
            grants: grants.collect::<Result<_, _>>()?,
            secrets: spec
                .secrets
                .into_iter()
                .map(BrokeredSecret::new)
                .collect::<Result<_, _>>()?,
            mocks: spec
                .mocked
                .into_iter()
                .map(|host| (host, OnceLock::new()))
                .collect(),
            web_search: spec.web_search,
            ledger: Ledger::new(Scope::Attempt, spec.budget),
            watcher: Watcher::new(spec.markers, &spec.prompts),
            journal: Mutex::new(Journal::new(spec.web_search)),
            pool: Pool::default(),
            connection_permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            first_halt: watch::Sender::default(),
            shared,
        })
    }

    pub fn grant(&self, provider: &str) -> Option<&Grant> {
        self.grants
            .iter()
            .find(|grant| grant.provider.name == provider)
    }

    /// How far `allow` opens `target` in `phase`.
    pub fn reach(&self, phase: Phase, target: &Target) -> Option<Reach> {
        match phase {
            // `setup` installs things, so it may reach any public host.
            Phase::Setup => self.allow.reach(target).or(Some(Reach::Public)),
            Phase::Agent => self.allow.reach(target),
            Phase::Checks => self.checks_allow.reach(target),
        }
    }

    /// Keeps the first reason.
    pub fn note_halt(&self, halt: &Halt) {
        self.first_halt.send_modify(|first| {
            if first.is_none() {
                *first = Some(halt.clone());
            }
        });
    }

    pub fn halt_reason(&self) -> Option<Halt> {
        let rejection = || {
            self.grants
                .iter()
                .find_map(|grant| grant.account.rejection.borrow().clone())
        };
        self.first_halt.borrow().clone().or_else(rejection)
    }

    /// Fails once no further model call may leave.
    pub fn admit_call(&self) -> Result<(), Halt> {
        if let Some(halt) = self.halt_reason() {
            return Err(halt);
        }
        // The run's budget is asked last, because an attempt that spent its own has had its fair
        // try.
        self.ledger.check()?;
        self.shared.ledger.check()
    }
}
