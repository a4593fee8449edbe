//! Providers and their wire formats.

pub mod client;
pub mod scripted;
