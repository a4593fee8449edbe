//! Tokens and what they cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tokens, in four counts that do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Input tokens that were neither read from nor written to the provider's cache.
    pub input: u64,
    /// Input tokens read from the cache.
    pub cache_read: u64,
    /// Input tokens written to the cache.
    pub cache_write: u64,
    /// Output tokens, reasoning included.
    pub output: u64,
    /// The cost in US dollars; null when any part of it has no known price.
    pub usd: Option<f64>,
}

impl Usage {
    /// No model call at all, which is known to cost nothing.
    pub const ZERO: Self = Self {
        input: 0,
        cache_read: 0,
        cache_write: 0,
        output: 0,
        usd: Some(0.0),
    };

    pub fn tokens(&self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
            .saturating_add(self.output)
    }

    /// The same tokens, at no cost if theirs is unknown. It keeps the known costs in a sum.
    pub fn or_free(self) -> Usage {
        Usage {
            usd: self.usd.or(Some(0.0)),
            ..self
        }
    }

    /// The sum of the parts that are known, or `None` when none is.
    pub fn total(parts: impl IntoIterator<Item = Option<Usage>>) -> Option<Usage> {
        parts.into_iter().flatten().reduce(|sum, part| sum + part)
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            // Rounded to a billionth of a dollar, so that sums do not depend on their order.
            usd: self
                .usd
                .zip(other.usd)
                .map(|(a, b)| ((a + b) * 1e9).round() / 1e9),
        }
    }
}
