//! Follows each cell through many runs: under its former names, back to its baseline, and against
//! the level that it had.

mod ancestors;
mod baselines;
mod digest;
mod lineage;
mod track;

pub use ancestors::choose;
pub use baselines::{Baseline, Baselines, CellBaseline, LostCell, Replaced, replaced};
pub use digest::{CellDigest, Digest, EvalDigest, PastEval};
pub use lineage::Lineage;
pub use track::{Decline, Point, Track};
