//! Budgets in tokens and dollars.

use std::fmt;
use std::sync::Mutex;

use super::{Halt, lock};
use crate::record::Usage;
use crate::spec::Budget;

/// Whose budget it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Attempt,
    Run,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Tokens(u64),
    Usd(f64),
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Scope::Run { "run" } else { "attempt" })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Limit::Tokens(tokens) => write!(out, "{tokens} tokens"),
            Limit::Usd(usd) => write!(out, "${usd}"),
        }
    }
}

/// A budget, and what has been spent of it.
#[derive(Debug)]
pub struct Ledger {
    scope: Scope,
    budget: Budget,
    /// Tokens, and billionths of a dollar: whole numbers make the sum exact in any order.
    spent: Mutex<(u64, u64)>,
}

impl Ledger {
    pub(super) fn new(scope: Scope, budget: Budget) -> Ledger {
        Ledger { scope, budget, spent: Mutex::default() }
    }

    /// Fails once the budget is spent.
    pub fn check(&self) -> Result<(), Halt> {
        let (tokens, nanodollars) = *lock(&self.spent);
        let by_tokens = self.budget.tokens.filter(|limit| tokens >= *limit).map(Limit::Tokens);
        let by_cost = self.budget.usd.filter(|limit| nanodollars >= to_nanodollars(*limit)).map(Limit::Usd);
        by_cost.or(by_tokens).map_or(Ok(()), |limit| Err(Halt::Budget { scope: self.scope, limit }))
    }

    pub fn charge(&self, usage: &Usage) {
        self.revise(&Usage::ZERO, usage);
    }

    /// Replaces an earlier charge, as a reply's running totals grow.
    pub(super) fn revise(&self, before: &Usage, now: &Usage) {
        let cost = |usage: &Usage| usage.usd.map_or(0, to_nanodollars);
        let mut spent = lock(&self.spent);
        spent.0 = spent.0.saturating_sub(before.tokens()).saturating_add(now.tokens());
        spent.1 = spent.1.saturating_sub(cost(before)).saturating_add(cost(now));
    }

    /// Whether it has a limit in dollars, which only a model with a price can be held to.
    pub fn caps_cost(&self) -> bool {
        self.budget.usd.is_some()
    }

    /// The tokens, and the dollars, that are known to have been spent.
    pub fn spent(&self) -> (u64, f64) {
        let (tokens, nanodollars) = *lock(&self.spent);
        (tokens, nanodollars as f64 / 1e9)
    }
}

fn to_nanodollars(usd: f64) -> u64 {
    (usd * 1e9).round() as u64
}
