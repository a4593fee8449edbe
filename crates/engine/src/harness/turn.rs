//! How a turn ends and what it leaves, whichever protocol the agent speaks.

use anyhow::Result;
use evalctl_base::text::{cut_middle, last_lines};
use evalctl_record::Usage;
use evalctl_record::transcript::Event;
use evalctl_sandbox::{Ending, Process};
use tokio_util::sync::CancellationToken;

pub(super) const KEPT_STDERR: usize = 64 << 10;
pub(super) const LONGEST_REASON: usize = 600;

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    /// The agent finished, and reported no failure.
    Finished,
    /// The agent exited non-zero or reported a failure, told here. It had its try, so the checks
    /// still run.
    Failed(String),
    /// The kernel ended it at this limit, in bytes.
    OutOfMemory { limit: u64 },
    /// The caller ended it: for a timeout, a budget or an interrupt.
    Cancelled,
    /// There was no fair try: the agent did not start, an MCP server failed, or the sandbox was
    /// lost.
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
    /// Counts every call, also those past a cut in `events`. `None` where the agent does not report
    /// calls.
    pub tool_calls: Option<u64>,
    /// The agent's own count, only from harnesses whose traffic the gateway cannot read.
    pub usage: Option<Usage>,
    /// Head and tail of standard output and standard error, for debug traces.
    pub stdout: String,
    pub stderr: String,
}

/// How a turn's process did.
pub(super) struct ProcessResult {
    /// `Finished`, unless it was interrupted.
    pub stop: Stop,
    /// Set when it ended by itself.
    pub ending: Option<Ending>,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessResult {
    pub fn without_process(stop: Stop) -> ProcessResult {
        ProcessResult {
            stop,
            ending: None,
            stdout: String::new(),
            stderr: String::new(),
        }
    }
}

/// What ends a turn from outside.
pub(super) struct Interruption<'a> {
    pub cancel: &'a CancellationToken,
    pub keep_servers: bool,
}

impl Interruption<'_> {
    pub async fn reached(&self) -> Stop {
        self.cancel.cancelled().await;
        Stop::Cancelled
    }

    /// What an agent started survives it if it finished, or if the eval keeps its servers.
    pub async fn end(&self, process: &mut Process, stop: &Stop) -> Result<()> {
        if *stop == Stop::Finished || self.keep_servers {
            process.kill().await?;
        } else {
            process.end().await?;
        }
        Ok(())
    }
}

/// The end of what a process printed, on one line.
pub(super) fn last_lines_joined(printed: &str) -> Option<String> {
    let lines: Vec<_> = printed
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    if lines.is_empty() {
        return None;
    }
    let one_line = last_lines(&lines.join("\n"), 3).replace('\n', " / ");
    Some(cut_middle(&one_line, LONGEST_REASON))
}
