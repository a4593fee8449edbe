//! Drives agents. Each is described by a harness file, so no code here names one.
//!
//! The [`Catalog`] knows the agents. It resolves what a user chose into a [`Harness`], which installs its agent and
//! starts a [`Conversation`] in a sandbox.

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
mod install;
mod lines;
mod load;
mod mcp;
mod oneshot;
mod peer;
mod replay;
mod solution;
pub mod template;
mod tools;

pub use agent::Agent;
pub use catalog::Catalog;
pub use chosen::Harness;
pub use conversation::Conversation;
pub use file::json_schema;

use std::collections::BTreeMap;

use crate::gateway::Session;
use crate::record::Usage;
use crate::record::transcript::Event;
use crate::spec::Environment;

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// What sort of thing an agent is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Does nothing, so that the eval is a plain test run.
    None,
    /// Applies the eval's solution.
    Solution,
    /// A command of `evalctl.toml`.
    Command,
    /// An agent with a harness file.
    File,
}

/// What an agent can be given, and what it lets us see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Abilities {
    pub effort: bool,
    /// It keeps one conversation over several turns.
    pub turns: bool,
    pub rules: bool,
    pub skills: bool,
    pub mcp: bool,
    /// Its transcript has tool calls, so `ran`, `tool`, `skill`, `mcp` and `within.tool_calls` can be checked.
    pub tool_calls: bool,
    /// The scripted model can drive it.
    pub rehearsal: bool,
}

/// What one conversation starts with.
pub struct Setup<'a> {
    /// Gives the rules, skills and MCP servers.
    pub environment: &'a Environment,
    /// The environment's `env`, with the session's secrets, proxy and CA.
    pub variables: Variables,
    /// Gives the placeholder keys.
    pub session: &'a Session,
    /// Where the session is served, on the sandbox's loopback.
    pub proxy_port: u16,
    /// Stage each turn's solution, for the scripted model to apply.
    pub rehearse: bool,
    /// When a turn is cancelled, end only the agent's own process, and spare the servers that it started.
    pub keep_servers: bool,
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    /// The agent finished, and reported no failure.
    Finished,
    /// The agent exited non-zero or reported a failure, told here. It had its try, so the checks still run.
    Failed(String),
    /// The kernel ended it at this limit, in bytes.
    OutOfMemory { limit: u64 },
    /// The caller ended it: for a timeout, a budget or an interrupt.
    Cancelled,
    /// There was no fair try: the agent did not start, an MCP server failed, or the sandbox was lost.
    Broken(String),
}

/// What a turn left.
#[derive(Debug, Clone)]
pub struct TurnOutput {
    /// Starts with the prompt. Not yet redacted.
    pub events: Vec<Event>,
    /// The final message.
    pub reply: Option<String>,
    pub stop: Stop,
    pub exit_code: Option<i32>,
    /// Counts every call, also those past a cut in `events`. `None` where the agent does not report calls.
    pub tool_calls: Option<u64>,
    /// The agent's own count, only from harnesses whose traffic the gateway cannot read.
    pub usage: Option<Usage>,
    /// Head and tail of standard output and standard error, for debug traces.
    pub stdout: String,
    pub stderr: String,
}

#[cfg(test)]
mod tests;
