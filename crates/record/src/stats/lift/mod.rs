//! The arithmetic of a lift: its interval, what the interval says, and when to stop looking.
//!
//! This folder uses only `std`, so that the full simulation can compile it alone, optimised, in seconds.

mod boundary;
mod estimate;
mod normal;
mod power;
mod rule;
mod sequence;

pub use estimate::{Count, Estimate, Interval, Pair, wilson};
pub use rule::{Look, Reading, Rule};
pub use sequence::{Sequence, Standing};

/// The chance that any of an eval's intervals misses its true lift.
pub const ALPHA: f64 = 0.05;
