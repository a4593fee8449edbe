//! What all sessions of one gateway share. Nothing here belongs to a single plan.

use std::sync::Mutex;
use std::time::Duration;

use evalctl_record::Usage;

use super::account::Accounts;
use super::budget::Ledger;
use super::certificates::Authority;
use super::lock::lock;
use super::network::Network;
use crate::model::Prices;

pub(super) struct GatewayState {
    pub authority: Authority,
    pub network: Network,
    pub prices: Prices,
    pub ledger: Ledger,
    pub accounts: Accounts,
    /// How long an outage is waited for.
    pub patience: Duration,
    /// What the calls used that only tested whether a model answers.
    pub probe_usage: Mutex<Option<Usage>>,
}

impl GatewayState {
    pub fn note_probe(&self, usage: Usage) {
        let mut total = lock(&self.probe_usage);
        *total = Usage::total([*total, Some(usage)]);
    }
}
