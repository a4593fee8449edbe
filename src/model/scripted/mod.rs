//! A model that follows a script, served on loopback: the provider of a rehearsal, and of the tests.
//!
//! It answers by the content of a request, never by counting requests, so retries, side requests and parallel
//! conversations do not disturb it. It speaks Anthropic Messages, OpenAI Responses, Chat Completions and Gemini.

mod dialect;
mod reply;
mod request;
mod script;
mod server;

pub use dialect::{CallTemplate, Dialect, ToolCalls};
pub use script::{Fault, OUTPUT_FENCE, Script, Step};
pub use server::{ScriptedModel, SeenRequest};

/// Token counts that do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub output: u64,
}

impl Tokens {
    /// What each reply reports, unless the script says otherwise.
    pub const EACH_REPLY: Tokens = Tokens { input: 100, cache_read: 40, output: 20 };
}

#[cfg(test)]
mod tests;
