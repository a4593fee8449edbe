//! Budgets in tokens and dollars.

use std::sync::Mutex;

use evalctl_record::Usage;
use evalctl_spec::Budget;

use super::halt::{Halt, Limit, Scope};
use super::lock::lock;

/// A budget, and what has been spent of it.
#[derive(Debug)]
pub struct Ledger {
    scope: Scope,
    budget: Budget,
    spent: Mutex<Spent>,
}

/// Both are whole numbers, which makes a sum exact in any order.
#[derive(Debug, Default, Clone, Copy)]
struct Spent {
    tokens: u64,
    nanodollars: u64,
}

impl Ledger {
    pub(super) fn new(scope: Scope, budget: Budget) -> Ledger {
        Ledger {
            scope,
            budget,
            spent: Mutex::default(),
        }
    }

    /// Fails once the budget is spent.
    pub fn check(&self) -> Result<(), Halt> {
        let Spent {
            tokens,
            nanodollars,
        } = *lock(&self.spent);
        if let Some(most) = self.budget.usd
            && nanodollars >= to_nanodollars(most)
        {
            return Err(Halt::Budget {
                scope: self.scope,
                limit: Limit::Usd(most),
            });
        }
        if let Some(most) = self.budget.tokens
            && tokens >= most
        {
            return Err(Halt::Budget {
                scope: self.scope,
                limit: Limit::Tokens(most),
            });
        }
        Ok(())
    }

    /// Adds what was spent outside this gateway, such as before a resume. Its own calls are charged
    /// as they stream.
    pub fn charge(&self, usage: &Usage) {
        self.revise(&Usage::ZERO, usage);
    }

    /// Replaces an earlier charge, as a reply's running totals grow.
    pub(super) fn revise(&self, before: &Usage, now: &Usage) {
        let cost = |usage: &Usage| usage.usd.map_or(0, to_nanodollars);
        let mut spent = lock(&self.spent);
        let other_tokens = spent.tokens.saturating_sub(before.tokens());
        let other_cost = spent.nanodollars.saturating_sub(cost(before));
        spent.tokens = other_tokens.saturating_add(now.tokens());
        spent.nanodollars = other_cost.saturating_add(cost(now));
    }

    /// Whether it has a limit in dollars, which only a model with a price can be held to. A default
    /// budget turns no model away, and holds the others by their tokens.
    pub(crate) fn caps_cost(&self) -> bool {
        self.budget.usd.is_some() && !self.budget.is_default
    }

    /// The tokens, and the dollars, that are known to have been spent.
    pub fn spent(&self) -> (u64, f64) {
        let Spent {
            tokens,
            nanodollars,
        } = *lock(&self.spent);
        (tokens, nanodollars as f64 / 1e9)
    }
}

fn to_nanodollars(usd: f64) -> u64 {
    (usd * 1e9).round() as u64
}
