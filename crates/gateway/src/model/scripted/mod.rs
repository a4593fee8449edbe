//! A model that follows a script, served on loopback: the provider of a rehearsal, and of the
//! tests.
//!
//! It answers by the content of a request, never by counting requests, so retries, side requests
//! and parallel conversations do not disturb it. It speaks Anthropic Messages, OpenAI Responses,
//! Chat Completions and Gemini.

mod dialect;
mod reply;
mod request;
mod script;
mod server;
mod tokens;

pub use dialect::{CallTemplate, Dialect, ToolCalls};
pub use script::{Fault, OUTPUT_FENCE, Script, Step};
pub use server::{ScriptedModel, SeenRequest};
pub use tokens::Tokens;

#[cfg(test)]
mod tests;
