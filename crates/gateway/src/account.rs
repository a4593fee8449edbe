//! What the gateway has learnt about each key. Attempts, the judge and later plans all act on it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::halt::Halt;
use super::lock::lock;
use super::throttle::Throttle;
use super::upstream::{Access, Upstream};

/// One key at one endpoint.
#[derive(Default)]
pub(super) struct Account {
    pub rejection: watch::Sender<Option<Halt>>,
    /// By model, since providers limit and lose each of theirs apart.
    throttles: Mutex<HashMap<Option<String>, Arc<Throttle>>>,
    was_reached: AtomicBool,
}

impl Account {
    pub fn throttle(&self, model: Option<&str>) -> Arc<Throttle> {
        let model = model.map(str::to_owned);
        lock(&self.throttles).entry(model).or_default().clone()
    }

    pub fn note_reached(&self) {
        self.was_reached.store(true, Ordering::Relaxed);
    }

    /// Whether the endpoint has ever answered a call, in any way.
    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::Relaxed)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct AccountName {
    provider: String,
    /// Two plans may give one provider different endpoints, and a key that one refuses may be good
    /// at the other.
    api_url: String,
    key_variable: Option<String>,
}

#[derive(Default)]
pub(super) struct Accounts(Mutex<HashMap<AccountName, Arc<Account>>>);

impl Accounts {
    pub fn of(&self, access: &Access) -> Arc<Account> {
        match &access.upstream {
            Upstream::Live(credential) => {
                let name = AccountName {
                    provider: access.provider.name.clone(),
                    api_url: access.provider.api_url(),
                    key_variable: credential
                        .as_ref()
                        .map(|credential| credential.variable.clone()),
                };
                lock(&self.0).entry(name).or_default().clone()
            }
            // A scripted model serves one session, so its faults say nothing about any other.
            Upstream::Scripted(_) => Arc::default(),
        }
    }
}
