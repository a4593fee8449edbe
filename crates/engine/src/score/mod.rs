//! Grades what an agent left: checks, test reports and the judge. It never starts or stops a
//! sandbox.
//!
//! [`Probe`] looks at a sandbox that no agent has touched. A [`Grader`] then takes an attempt turn
//! by turn, with or without a live sandbox, and gives its checks' results and its outcome.

mod checks;
mod finding;
mod grader;
mod guard;
mod judge;
mod matching;
mod patch;
mod probe;
pub mod reports;
mod runners;
pub mod stored;
#[cfg(test)]
mod tests;
pub mod text;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
pub(crate) use checks::tests::{is_named_by, leaf, stem};
pub use checks::{needs_agent, unmeasurable, unreportable};
use evalctl_record::transcript::Event;
use evalctl_record::{Blob, Exposure, ServerCall, ServerUse, Usage};
use evalctl_sandbox::{Baseline, Capture, Changes, Command, Output, Sandbox};
use evalctl_spec::{Case, Environment, Eval};
pub use grader::{Graded, Grader, Regrading};
pub use guard::{Tool, empty_verifier_folders};
pub use judge::{DEFAULT_THRESHOLD, Judge};
pub(crate) use judge::{paths_in, total_usage};
pub(crate) use matching::unfenced;
pub use patch::Patch;
pub use probe::Probe;

/// What stays the same while one attempt is graded.
#[derive(Clone, Copy)]
pub struct GradingSetup<'a> {
    pub eval: &'a Eval,
    pub case: &'a Case,
    pub environment: &'a Environment,
    pub probe: &'a Probe,
    pub evidence_store: &'a dyn EvidenceStore,
    /// The harness is `none`. With no agent to blame, a test run in which nothing ran is an
    /// `error`.
    pub no_agent: bool,
}

/// What one turn left.
#[derive(Clone, Debug, Default)]
pub struct TurnWork {
    /// Against the workspace after `setup`, captured before any check of this turn ran.
    pub changes: Changes,
    /// For stored work: `changes` with the text that is left of redacted files, which is all that a
    /// judge ever sees.
    pub redacted_changes: Option<Changes>,
    /// Files for the judge that `changes` does not cover.
    pub delivered: Vec<evalctl_sandbox::Change>,
    /// This turn's part of the transcript.
    pub events: Vec<Event>,
    /// The final message.
    pub reply: Option<String>,
    /// `reply` was read back from a record that lacks part of it.
    pub reply_cut: bool,
    /// The agent was stopped or it crashed, so what it had yet to say or do is unknown.
    pub unfinished: bool,
    /// `None` where the harness does not report tool calls.
    pub tool_calls: Option<u64>,
    /// What each MCP server saw in this turn. Empty in older records.
    pub servers: Vec<ServerWork>,
    /// What each mocked host was asked in this turn.
    pub mocks: Vec<ServerWork>,
    /// This turn's model calls; `None` when unknown.
    pub usage: Option<Usage>,
    /// How long the agent worked on this turn, without waiting on rate limits.
    pub time: Duration,
    /// What the gateway had seen by the end of this turn. Empty where it is not known.
    pub exposure: Vec<Exposure>,
}

/// One MCP server's or mocked host's part of a turn.
#[derive(Clone, Debug, Default)]
pub struct ServerWork {
    pub name: String,
    /// The tools that it offered.
    pub tools: Vec<String>,
    pub calls: Vec<ServerCall>,
    /// Why `calls` may lack some.
    pub gap: Option<String>,
}

impl ServerWork {
    /// `calls` are those of all turns.
    pub fn of(server: &ServerUse, calls: &[ServerCall], turn: u32) -> Self {
        let listed = server.tools.iter().filter(|tool| tool.definition.is_some());
        Self {
            tools: listed.map(|tool| tool.name.clone()).collect(),
            ..Self::of_host(server.name.clone(), server.gap.clone(), calls, turn)
        }
    }

    pub fn of_host(name: String, gap: Option<String>, calls: &[ServerCall], turn: u32) -> Self {
        Self {
            name,
            tools: Vec::new(),
            calls: calls.iter().filter(|it| it.turn == turn).cloned().collect(),
            gap,
        }
    }
}

/// A running sandbox that holds the work.
#[derive(Clone, Copy)]
pub struct LiveSandbox<'a> {
    pub sandbox: &'a Sandbox,
    pub baseline: &'a Baseline,
    pub capture: &'a Capture,
    pub services: Option<&'a dyn Services>,
}

/// Runs a check's command in a Compose service.
#[async_trait]
pub trait Services: Send + Sync {
    /// The service must see the sandbox's workspace as it is now. `command.cwd` is relative to the
    /// service's own working folder; `argv`, `env`, `stdin`, `timeout` and `output_limit` hold as
    /// in a sandbox.
    async fn exec(&self, service: &str, command: Command) -> Result<Output>;
}

/// Keeps secrets out of what grading stores and sends.
pub trait EvidenceStore: Send + Sync {
    /// `text` without any loaded key or secret.
    fn redact(&self, text: &str) -> String;

    /// Stores content beside the record, redacted.
    fn keep(&self, content: &[u8]) -> Result<Blob>;
}
