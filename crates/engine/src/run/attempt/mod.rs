//! One try of one attempt, phase by phase: start, then agent, capture and checks for each turn,
//! then the judge.

mod artifacts;
mod clock;
mod conversation;
mod delivered;
mod exposure;
mod notes;
mod phases;
mod prelude;
mod servers;
mod spending;
mod turn;
mod unscored;
mod user;

pub use exposure::mismatches_of_stored;
pub use phases::run_try;
