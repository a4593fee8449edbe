//! Readies an environment's MCP servers. Agents go on without a server that fails, most of them
//! silently, so each server is first started once here, from where the agent will stand, and asked
//! for its tools.

mod connection;
mod http;
mod prepare;
mod stdio;

pub(super) use prepare::prepare;
