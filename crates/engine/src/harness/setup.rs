//! What the caller gives a conversation.

use std::collections::BTreeMap;
use std::sync::Arc;

use evalctl_gateway::Session;
use evalctl_spec::Environment;

use crate::mcp::Servers;

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// What one conversation starts with.
pub struct Setup<'a> {
    /// Gives the rules and skills.
    pub environment: &'a Environment,
    pub history: Option<Arc<evalctl_spec::History>>,
    /// The MCP servers, which have been tried already.
    pub servers: Arc<Servers>,
    /// The environment's `env`, with the session's secrets, proxy and CA.
    pub variables: Variables,
    /// Gives the placeholder keys.
    pub session: &'a Session,
    /// Where the session is served, on the sandbox's loopback.
    pub proxy_port: u16,
    /// Stage each turn's solution, for the scripted model to apply.
    pub rehearse: bool,
    /// When a turn is cancelled, end only the agent's own process, and spare the servers that it
    /// started.
    pub keep_servers: bool,
}
