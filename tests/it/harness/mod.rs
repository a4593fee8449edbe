//! Agents, driven through the built binary.

pub mod provider;
