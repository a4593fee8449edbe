//! The stored form of a run. Reports, the studio and SQL read nothing else.
//!
//! These types are a published format: add fields with a default, and never rename or remove one.

mod analysis;
mod arm;
mod attempt;
pub mod baseline;
mod blob;
mod check;
mod comparison;
mod difference;
mod fingerprint;
mod harness_id;
pub mod index;
mod inputs;
mod migration;
mod run;
pub mod stats;
pub mod store;
mod traffic;
pub mod transcript;
mod usage;

pub use analysis::*;
pub use arm::*;
pub use attempt::*;
pub use blob::*;
pub use check::*;
pub use comparison::*;
pub use difference::*;
pub use fingerprint::*;
pub use harness_id::HarnessId;
pub use inputs::*;
pub use run::*;
pub use traffic::*;
pub use usage::*;

/// The version of the format that this build writes.
pub const FORMAT: u32 = 2;

/// The name of an eval's own environment.
pub const CONTROL: &str = "control";

/// Keeps fields that say nothing out of the stored JSON.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
