//! What runs beside an agent: plain commands inside its sandbox, and a Compose project outside it.

mod commands;
pub mod compose;
mod ready;

use std::time::Duration;

use anyhow::Result;
use commands::CommandService;
use compose::Stack;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{last_lines, shorten};
use evalctl_sandbox::{Baseline, Sandbox};
use evalctl_spec::Environment;
pub use ready::Deadline;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How much of each service's log is kept.
const LOG_BYTES: usize = 64 << 10;
const LINES_IN_AN_ERROR: usize = 15;
const LONGEST_LINE_IN_AN_ERROR: usize = 300;

/// How a Harbor task's sidecars reach the gateway.
pub struct WayOut {
    /// Their own, with the agent's `allow` from start to end, and with no provider.
    pub session: evalctl_gateway::Session,
    /// The certificates that they must trust.
    pub bundle: String,
}

/// The services of one sandbox.
#[derive(Default)]
pub struct Services {
    pub stack: Option<Stack>,
    commands: Vec<CommandService>,
}

impl Services {
    pub fn new(stack: Option<Stack>) -> Services {
        Services {
            stack,
            commands: Vec::new(),
        }
    }

    /// Brings the Compose project up and then starts the commands, in order, waiting until each is
    /// ready.
    pub async fn start(
        &mut self,
        environment: &Environment,
        sandbox: &Sandbox,
        baseline: &Baseline,
        way_out: Option<&WayOut>,
    ) -> Result<()> {
        if let Some(stack) = &mut self.stack
            && let Some(compose) = &environment.compose
        {
            let deadline = Deadline::after(compose.timeout.unwrap_or(DEFAULT_TIMEOUT));
            stack
                .start(sandbox, baseline, compose, way_out, deadline)
                .await?;
        }
        for service in &environment.services {
            let started = CommandService::start(service, sandbox, self.stack.as_ref()).await?;
            self.commands.push(started);
        }
        Ok(())
    }

    /// Whether anything was started that could have written to the workspace.
    pub fn are_running(&self) -> bool {
        self.stack.is_some() || !self.commands.is_empty()
    }

    /// The name and the end of the output of each service that has printed anything.
    pub async fn logs(&self) -> Vec<(String, String)> {
        let mut logs: Vec<_> = self.commands.iter().map(CommandService::log).collect();
        if let Some(stack) = &self.stack {
            logs.extend(stack.logs().await);
        }
        logs.retain(|(_, log)| !log.trim().is_empty());
        logs
    }

    /// Call it once the sandbox has stopped, which ends the commands and frees the workspace's
    /// volume.
    pub async fn stop(&self) {
        if let Some(stack) = &self.stack {
            stack.stop().await;
        }
    }
}

fn not_ready(what: &str, problem: &str, log: &str) -> Error {
    Error::new(Code::Setup, format!("{what} is not ready: {problem}{log}"))
        .hint("mend the service or its `ready`, or raise its `timeout`")
}

/// The last lines of `log`, each on a new, indented line.
fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = last_lines(&lines.join("\n"), LINES_IN_AN_ERROR);
    last.lines()
        .map(|line| format!("\n  {}", shorten(line, LONGEST_LINE_IN_AN_ERROR)))
        .collect()
}
