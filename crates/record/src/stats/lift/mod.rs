//! The arithmetic of a lift: its interval, what the interval says, and when to stop looking.

mod boundary;
mod estimate;
mod means;
mod normal;
mod passes;
mod power;
mod recount;
mod rule;
mod sequence;
mod tally;

pub use estimate::{Estimate, Interval};
pub use means::{Allowance, MeanEstimate};
pub use passes::wilson;
pub use recount::{LostPair, Recount};
pub use rule::{Look, Rule};
pub use sequence::Sequence;
pub use tally::{Tally, TallyPair};

/// The chance that any of an eval's intervals misses its true lift.
pub const ALPHA: f64 = 0.05;

/// The least value in a range for which `holds`, by bisection. It must hold for all greater values.
fn least(mut low: f64, mut high: f64, steps: u32, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..steps {
        let middle = (low + high) / 2.0;
        if holds(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    high
}
