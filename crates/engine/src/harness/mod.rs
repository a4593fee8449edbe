//! Drives agents. Each is described by a harness file, so no code here names one.
//!
//! The [`Catalog`] knows the agents. It resolves what a user chose into a [`Harness`], which
//! installs its agent and starts a [`Conversation`] in a sandbox.

mod acp;
mod agent;
mod catalog;
mod chosen;
mod collector;
mod context;
mod conversation;
mod event_log;
mod file;
mod filter;
mod home;
mod install;
mod lines;
mod load;
mod model;
mod oneshot;
mod own_log;
mod peer;
mod plugins;
mod rule_files;
mod setup;
mod solution;
#[cfg(test)]
mod tests;
mod tools;
mod turn;
mod version;

pub use agent::{Abilities, Agent, Kind};
pub use catalog::Catalog;
pub use chosen::Harness;
pub use conversation::Conversation;
pub use file::json_schema;
pub(crate) use lines::parse_json;
pub use rule_files::Loading;
pub use setup::{Setup, Variables};
pub use turn::{Stop, TurnOutput};
