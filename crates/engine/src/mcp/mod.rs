//! Stands between an agent and its MCP servers, as the gateway does for models.
//!
//! The agent is given an address on the sandbox's loopback for each server. A tap behind it passes
//! every message on, and shows it to a [`journal`]. Agents go on without a server that fails, most
//! of them silently, so each is first asked for its tools by our own [`client`].

mod answer;
mod client;
pub mod fetch;
mod handshake;
mod http;
mod journal;
mod mocked;
mod network;
mod servers;
mod stdio;
mod summary;

pub use mocked::VIOLATION;
pub use network::SandboxNetwork;
pub use servers::{Place, Servers, Survey};
pub use summary::SeenServer;
