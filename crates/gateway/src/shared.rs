//! What all sessions of one gateway share. Nothing here belongs to a single plan.

use super::account::Accounts;
use super::budget::Ledger;
use super::certificates::Authority;
use super::network::Network;
use crate::model::Prices;

pub(super) struct GatewayState {
    pub authority: Authority,
    pub network: Network,
    pub prices: Prices,
    pub ledger: Ledger,
    pub accounts: Accounts,
}
