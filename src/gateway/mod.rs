//! The only way out of a sandbox: a proxy on the host that applies the network policy, holds the real keys, and
//! witnesses every model call. It serves any byte stream, and knows nothing of sandboxes.

mod body;
mod broker;
mod budget;
mod call;
mod certificates;
mod exposure;
mod grant;
mod journal;
mod network;
mod policy;
mod provider;
mod proxy;
mod request;
mod session;
mod throttle;
mod upstream;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use secrecy::SecretString;
use tokio::sync::watch;

pub use budget::{Ledger, Limit, Scope};
pub use certificates::Authority;
pub use exposure::Marker;
pub use network::Network;
pub use policy::HostRule;
pub use session::Session;

use crate::error::Error;
use crate::model::{Credential, CredentialKind, Prices, Provider};
pub use crate::record::NetworkPhase as Phase;
use crate::spec::{Budget, Secret};

/// What all attempts of one run share: the CA, the budget, and what is known about each key. Clones share it too.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    authority: Authority,
    network: Network,
    prices: Prices,
    ledger: Ledger,
    accounts: Mutex<HashMap<AccountName, Arc<Account>>>,
}

/// A provider, and the variable that holds its key.
type AccountName = (String, Option<String>);

/// What the run has learnt about one key at one provider.
#[derive(Default)]
struct Account {
    rejection: watch::Sender<Option<Halt>>,
    throttle: throttle::Throttle,
}

impl Gateway {
    /// `budget` is the run's; only its tokens and dollars count here. Real runs pass [`Network::of_host`].
    pub fn new(network: Network, prices: Prices, budget: Budget) -> anyhow::Result<Gateway> {
        let (authority, ledger) = (Authority::new()?, Ledger::new(Scope::Run, budget));
        Ok(Gateway(Arc::new(Shared { authority, network, prices, ledger, accounts: Mutex::default() })))
    }

    /// The certificates that a sandbox should trust, as PEM: the host's roots and this run's CA.
    pub fn ca_bundle(&self) -> String {
        format!("{}{}", self.0.authority.pem(), self.0.network.roots_pem())
    }

    pub fn prices(&self) -> &Prices {
        &self.0.prices
    }

    /// The run's budget. Sessions charge it themselves; the judge checks it before each call, and charges it after.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Why `access` is of no further use, once its key has been rejected.
    pub fn rejection(&self, access: &Access) -> Option<Halt> {
        self.account(access).rejection.borrow().clone()
    }

    /// Starts one attempt's, or one `setup`'s, use of the gateway. It begins in [`Phase::Setup`].
    pub fn open(&self, spec: SessionSpec) -> Result<Session, Error> {
        Session::open(self.clone(), spec)
    }

    fn account(&self, access: &Access) -> Arc<Account> {
        let variable = access.credential.as_ref().map(|credential| credential.variable.clone());
        lock(&self.0.accounts).entry((access.provider.name.clone(), variable)).or_default().clone()
    }
}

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
    /// Leave the provider's own search and fetch tools on.
    pub web_search: bool,
    /// The attempt's own budget.
    pub budget: Budget,
    /// One for each skill, rule and MCP server.
    pub markers: Vec<Marker>,
    /// The prompts of all turns. What they say is no sign that anything was offered.
    pub prompts: Vec<String>,
}

/// A provider, and the credential that pays for it.
#[derive(Debug, Clone)]
pub struct Access {
    pub provider: Provider,
    pub credential: Option<Credential>,
    /// Its calls cost nothing, whatever the model.
    pub free: bool,
}

impl Access {
    pub fn new(provider: Provider, credential: Option<Credential>) -> Access {
        Access { provider, credential, free: false }
    }

    /// `provider` as played by a scripted model at `origin`, with a made-up key and at no cost.
    pub fn rehearsal(provider: Provider, origin: &str) -> Result<Access, Error> {
        let credential =
            Credential { kind: CredentialKind::ApiKey, variable: "rehearsal".into(), value: token("rehearsal").into() };
        Ok(Access { provider: provider.with_base_url(origin)?, credential: Some(credential), free: true })
    }
}

/// Why a session lets no further model call leave.
#[derive(Debug, Clone, PartialEq)]
pub enum Halt {
    /// The provider will not take the key. It holds for every attempt of the run that uses it.
    KeyRejected { provider: String, variable: Option<String>, status: u16, message: String },
    /// The provider went on rate-limiting, however long the gateway waited.
    RateLimited { provider: String, message: String },
    /// A request was refused because this budget is spent.
    Budget { scope: Scope, limit: Limit },
    /// A budget in dollars is set, and the agent asked for a model that has no price.
    Unpriced { model: String },
}

impl fmt::Display for Halt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Halt::KeyRejected { provider, variable: Some(variable), status, message } => {
                write!(out, "provider {provider} rejected {variable} with {status}: {message}")
            }
            Halt::KeyRejected { provider, variable: None, status, message } => {
                write!(out, "provider {provider} answered {status}: {message}; name its key's variable in key_env")
            }
            Halt::RateLimited { provider, message } => write!(out, "provider {provider} kept answering 429: {message}"),
            Halt::Budget { scope, limit } => write!(out, "the {scope}'s budget of {limit} is spent"),
            Halt::Unpriced { model } => {
                write!(out, "{model} has no known price, so no budget in dollars can hold; add [prices.{model:?}]")
            }
        }
    }
}

/// An unguessable word that says what it is.
fn token(purpose: &str) -> String {
    format!("evalctl-{purpose}-{}", uuid::Uuid::new_v4().simple())
}

/// The state behind these locks is whole after every statement, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
