//! The standard normal distribution.

use statrs::distribution::{Continuous, ContinuousCDF, Normal};

pub fn density(x: f64) -> f64 {
    Normal::standard().pdf(x)
}

/// The chance of a value under `x`.
pub fn below(x: f64) -> f64 {
    Normal::standard().cdf(x)
}

/// The distance from zero that a value exceeds, on either side, with chance `alpha`.
pub fn critical(alpha: f64) -> f64 {
    -Normal::standard().inverse_cdf(alpha / 2.0)
}
