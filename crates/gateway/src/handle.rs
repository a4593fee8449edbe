//! The gateway as its owner holds it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use evalctl_base::error::Error;
use evalctl_record::Usage;
use evalctl_spec::Budget;

use super::account::Accounts;
use super::budget::Ledger;
use super::certificates::Authority;
use super::halt::{Halt, Scope};
use super::lock::lock;
use super::network::Network;
use super::session::Session;
use super::shared::GatewayState;
use super::state::{SessionSpec, SessionState};
use super::throttle::PATIENCE;
use super::upstream::Access;
use crate::model::Prices;

/// One CA, one budget, and what is known about each key. It serves any number of plans, and clones
/// share it.
#[derive(Clone)]
pub struct Gateway {
    pub(super) shared: Arc<GatewayState>,
}

impl Gateway {
    /// `budget` covers the gateway's whole life; only its tokens and dollars count here. Real runs
    /// pass [`Network::of_host`].
    pub fn new(network: Network, prices: Prices, budget: Budget) -> anyhow::Result<Gateway> {
        Gateway::with_patience(network, prices, budget, PATIENCE)
    }

    /// A gateway that waits for an outage for as long as `patience`.
    pub fn with_patience(
        network: Network,
        prices: Prices,
        budget: Budget,
        patience: Duration,
    ) -> anyhow::Result<Gateway> {
        let shared = GatewayState {
            authority: Authority::new()?,
            network,
            prices,
            ledger: Ledger::new(Scope::Run, budget),
            accounts: Accounts::default(),
            patience,
            probe_usage: Mutex::default(),
        };
        Ok(Gateway {
            shared: Arc::new(shared),
        })
    }

    /// The certificates that a sandbox should trust, as PEM: the host's roots and this gateway's
    /// CA.
    pub fn ca_bundle(&self) -> String {
        format!(
            "{}{}",
            self.shared.authority.pem(),
            self.shared.network.roots_pem()
        )
    }

    /// The whole budget, which every model call is checked against and charged to.
    pub fn ledger(&self) -> &Ledger {
        &self.shared.ledger
    }

    /// What the calls that only tested a model have used, since this was last asked.
    pub fn take_probe_usage(&self) -> Option<Usage> {
        lock(&self.shared.probe_usage).take()
    }

    /// Why `access` is of no further use, once its key has been rejected.
    pub fn rejection(&self, access: &Access) -> Option<Halt> {
        self.shared.accounts.of(access).rejection.borrow().clone()
    }

    /// Starts one attempt's, or one `setup`'s, use of the gateway. It begins in the setup phase.
    pub fn open(&self, spec: SessionSpec) -> Result<Session, Error> {
        Ok(Session::new(SessionState::new(self.shared.clone(), spec)?))
    }
}
