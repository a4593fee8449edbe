//! All that the two searches ask of the world. Simulations stand in for it, and so drive the very
//! code that users run.

use anyhow::Result;
use evalctl_record::stats::parts::Trial;
use evalctl_record::{Comparison, Draw};

// Nothing spawns these futures, so they need no bounds.
#[allow(async_fn_in_trait)]
pub trait Bench {
    fn attempts_left(&self) -> usize;

    /// Runs one attempt for each draw. A study that is resumed gives the draws that it had before.
    async fn try_out(&mut self, draws: Vec<Draw>) -> Result<Vec<Trial>>;

    /// Compares the file that has only `kept` with the file as it is, on fresh attempts.
    async fn compare(&mut self, kept: &[usize], cases: &[usize], runs: u32) -> Result<Comparison>;
}

/// A bench whose parts are edits.
#[allow(async_fn_in_trait)]
pub trait EditBench: Bench {
    /// Asks for at most `want` more edits. `failures` are positions among all the trials so far.
    async fn propose(&mut self, failures: &[usize], want: usize) -> Result<()>;

    /// How many bytes each edit so far adds to the file.
    fn growth(&self) -> Vec<i64>;

    fn can_combine(&self, edits: &[usize]) -> bool;
}

/// The cases and runs of a comparison that takes at most `attempts`. Those at the end of `cases` are
/// left out if not each can run once.
pub(super) fn comparison_size(cases: &[usize], attempts: usize) -> (&[usize], u32) {
    let pairs = attempts / 2;
    let cases = &cases[..cases.len().min(pairs)];
    (cases, pairs.checked_div(cases.len()).unwrap_or(0) as u32)
}
