//! One agent in one sandbox, from its first prompt to its last.

use std::sync::Arc;

use anyhow::{Context, Result};
use evalctl_base::template::render;
use evalctl_base::text::cut_middle;
use evalctl_record::ToolUse;
use evalctl_record::transcript::McpTool;
use evalctl_sandbox::{Command, Ending, Role, Sandbox};
use evalctl_spec::{Solution, Turn};
use tokio_util::sync::CancellationToken;

use super::acp::AcpAgent;
use super::agent::Kind;
use super::chosen::Harness;
use super::collector::Collector;
use super::context::{TemplateContext, mcp_entry, render_words};
use super::file::Protocol;
use super::filter::Signal;
use super::oneshot::OneShot;
use super::own_log::OwnLog;
use super::setup::Setup;
use super::tools::{GivenSkill, GivenTools, ToolTally};
use super::turn::{
    Interruption, LONGEST_REASON, ProcessResult, Stop, TurnOutput, last_lines_joined,
};
use super::{home, solution};
use crate::mcp::Servers;

/// Where a command's own files go, from the agent's home.
const COMMAND_FILES: &str = ".evalctl/command";

const HISTORY_FILE: &str = ".evalctl/history.jsonl";

pub struct Conversation {
    driver: Driver,
    given: GivenTools,
    tally: ToolTally,
    turns: u32,
    keep_servers: bool,
}

/// What runs the turns.
struct Driver {
    harness: Harness,
    sandbox: Sandbox,
    context: TemplateContext,
    rehearse: bool,
    servers: Arc<Servers>,
    acp: Option<AcpAgent>,
    own_log: OwnLog,
    /// What goes ahead of the first prompt.
    recap: String,
}

impl Harness {
    /// Puts the rules, skills and settings in the agent's home.
    pub async fn start(&self, sandbox: &Sandbox, setup: Setup<'_>) -> Result<Conversation> {
        let mut context = TemplateContext::new(self, sandbox, &setup);
        let mut given = GivenTools::default();
        if matches!(self.kind(), Kind::Command | Kind::File) {
            given.skills = setup
                .environment
                .skills
                .iter()
                .map(GivenSkill::from)
                .collect();
            self.give_servers(&setup.servers, &mut context, &mut given);
            let values = context.values();
            let mut home =
                home::tree(sandbox, &self.agent.file, setup.environment, &values).await?;
            if self.kind() == Kind::Command {
                home.mount(COMMAND_FILES, self.uploads());
            }
            if !home.is_empty() {
                sandbox
                    .put(&sandbox.paths().home, &home, Role::Agent)
                    .await?;
            }
            self.install_plugins(sandbox, &context).await?;
        }

        let mut recap = String::new();
        match &setup.history {
            Some(history) if self.agent.file.run.history => {
                context.history = format!("{}/{HISTORY_FILE}", sandbox.paths().home);
                let saved = history.saved.clone();
                sandbox
                    .write(&context.history, saved, 0o600, Role::Agent)
                    .await?;
            }
            Some(history) => {
                recap = format!(
                    "Our conversation so far:\n\n{}\nMy next message:\n\n",
                    history.text
                );
            }
            None => {}
        }

        let driver = Driver {
            recap,
            harness: self.clone(),
            sandbox: sandbox.clone(),
            context,
            rehearse: setup.rehearse,
            servers: setup.servers,
            acp: None,
            own_log: OwnLog::default(),
        };
        Ok(Conversation {
            driver,
            tally: ToolTally::default(),
            given,
            turns: 0,
            keep_servers: setup.keep_servers,
        })
    }

    fn give_servers(
        &self,
        servers: &Servers,
        context: &mut TemplateContext,
        given: &mut GivenTools,
    ) {
        for (server, transport) in servers.for_agent() {
            let name = self.name_of_server(server);
            context.mcp.insert(name.clone(), mcp_entry(transport));
            given.server_names.push((name, server.name.clone()));
        }
        context.mcp_seconds = servers.startup().as_secs();
        context.mcp_took_seconds = servers.took.as_secs();
        for seen in servers.seen() {
            given
                .mcp_tools
                .extend(seen.listed.into_iter().map(|tool| McpTool {
                    server: seen.server.name.clone(),
                    tool,
                }));
        }
    }
}

impl Conversation {
    /// Runs the next turn. However it ends, what the agent did so far is returned.
    pub async fn turn(&mut self, turn: &Turn, cancel: &CancellationToken) -> TurnOutput {
        let interruption = Interruption {
            cancel,
            keep_servers: self.keep_servers,
        };
        if turn.new_conversation {
            self.end().await;
            self.driver.context.forget();
        }
        self.turns += 1;
        self.driver.context.turn += 1;
        self.driver.servers.begin_turn(self.turns);
        let prompt = turn.prompt.as_ref().map(ToString::to_string);
        let mut collector = Collector::new(self.turns, prompt.as_deref(), &self.given);
        let ran = self.driver.run(turn, &interruption, &mut collector).await;
        let ran = ran.unwrap_or_else(|error| {
            ProcessResult::without_process(Stop::Broken(format!("{error:#}")))
        });
        let stop = self.driver.how_it_stopped(&ran, &collector);

        if let Some(session) = collector.session.take() {
            self.driver.context.session = session;
        }
        let reply = collector.reply();
        self.driver.read_own_log(&mut collector).await;
        for (_, call) in collector.calls.drain(..) {
            self.tally.add(call);
        }
        let tool_calls = if self.reports_calls() {
            Some(collector.call_count)
        } else {
            None
        };
        TurnOutput {
            reply,
            stop,
            exit_code: ran.ending.as_ref().and_then(Ending::code),
            tool_calls,
            usage: collector.usage,
            events: collector.into_events(),
            stdout: ran.stdout,
            stderr: ran.stderr,
        }
    }

    /// Each tool's use so far, as the agent tells it. `None` where it does not report calls.
    pub fn tools(&self) -> Option<Vec<ToolUse>> {
        if self.reports_calls() {
            Some(self.tally.tools())
        } else {
            None
        }
    }

    /// Ends an agent whose process outlasts its turns, and its MCP servers.
    pub async fn end(&mut self) {
        if let Some(agent) = self.driver.acp.take() {
            agent.close().await;
        }
        self.driver.servers.end().await;
    }

    fn reports_calls(&self) -> bool {
        self.driver.harness.agent.abilities().tool_calls
    }
}

impl Driver {
    async fn run(
        &mut self,
        turn: &Turn,
        interruption: &Interruption<'_>,
        collector: &mut Collector<'_>,
    ) -> Result<ProcessResult> {
        let one_shot = OneShot {
            sandbox: &self.sandbox,
            filter: self.harness.agent.filter()?,
            interruption,
        };
        match (self.harness.kind(), &turn.solution) {
            (Kind::None, _) | (Kind::Solution, None) => {
                return Ok(ProcessResult::without_process(Stop::Finished));
            }
            (Kind::Solution, Some(solution)) => {
                let calling = self.servers.call(&solution.calls);
                let Some(called) = interruption.cancel.run_until_cancelled(calling).await else {
                    return Ok(ProcessResult::without_process(Stop::Cancelled));
                };
                called?;
                let apply = solution::stage(&self.sandbox, solution).await?;
                let apply = apply.envs(self.context.env.clone());
                let ran = one_shot.run(apply, "", collector).await?;
                collector.apply(Signal::Done {
                    text: solution.reply.clone(),
                });
                return Ok(ran);
            }
            (Kind::Command | Kind::File, _) => {}
        }
        if self.rehearse && self.harness.agent.abilities().rehearsal {
            // A turn without a solution stages an empty one, or the last turn's would be applied
            // again.
            let nothing = Solution::default();
            solution::stage(&self.sandbox, turn.solution.as_ref().unwrap_or(&nothing)).await?;
        }

        let prompt = turn.prompt.as_ref().map(ToString::to_string);
        let prompt = &(std::mem::take(&mut self.recap) + prompt.as_deref().unwrap_or_default());
        if self.harness.agent.file.run.protocol == Protocol::Stdin {
            return one_shot.run(self.command()?, prompt, collector).await;
        }
        let filter = one_shot.filter.context("an ACP agent has a filter")?;
        // One process serves all turns of a conversation.
        let agent = match self.acp.take() {
            Some(agent) => agent,
            None => {
                AcpAgent::spawn(&self.sandbox, self.command()?, &self.harness, &self.context)
                    .await?
            }
        };
        let agent = self.acp.insert(agent);
        agent.turn(prompt, filter, interruption, collector).await
    }

    /// If the log cannot be had, the transcript keeps its gaps.
    async fn read_own_log(&mut self, collector: &mut Collector<'_>) {
        let agent = &self.harness.agent;
        if let Some(template) = &agent.file.transcript.log
            && let Ok(script) = render(template, &self.context.values())
            && let Ok(Some(filter)) = agent.filter()
        {
            self.own_log
                .fill_gaps(&self.sandbox, &script, filter, collector)
                .await;
        }
    }

    fn command(&self) -> Result<Command> {
        let agent = &self.harness.agent;
        let values = self.context.values();
        let mut command = match &agent.command {
            Some(own) => {
                let line =
                    own.command_in(&format!("{}/{COMMAND_FILES}", self.sandbox.paths().home));
                Command::shell(Role::Agent, line)
                    .envs(self.context.env.clone())
                    .envs(own.env.clone())
            }
            None => Command::new(Role::Agent, render_words(&agent.file.run.command, &values)?)
                .envs(self.context.env.clone()),
        };
        for (name, template) in &agent.file.run.env {
            let value = render(template, &values)
                .with_context(|| format!("the harness's variable {name}"))?;
            if !value.is_empty() {
                command = command.env(name, value);
            }
        }
        Ok(command)
    }

    /// Exit codes alone mislead: some agents exit 0 after a failure, and a shell exits 127 for a
    /// missing program.
    fn how_it_stopped(&self, ran: &ProcessResult, collector: &Collector) -> Stop {
        let name = self.harness.agent.name();
        let detail = collector
            .failure
            .clone()
            .or_else(|| last_lines_joined(&ran.stderr));
        let with_detail = |what: String| match &detail {
            Some(detail) => format!("{what}: {}", cut_middle(detail, LONGEST_REASON)),
            None => what,
        };
        let never_ran =
            self.harness.kind() == Kind::Command && self.context.turn == 1 && ran.stdout.is_empty();
        match (&ran.stop, &ran.ending, collector.mcp_failure.clone()) {
            (Stop::Broken(_), ..) => ran.stop.clone(),
            (_, _, Some(failure)) => Stop::Broken(failure),
            (_, Some(ending @ Ending::NotStarted(_)), _) => {
                Stop::Broken(format!("`{name}` {ending}"))
            }
            (_, Some(Ending::Exited(126 | 127)), _) if never_ran => {
                Stop::Broken(with_detail(format!("`{name}` could not start")))
            }
            (_, Some(Ending::OutOfMemory { limit }), _) => Stop::OutOfMemory { limit: *limit },
            (_, Some(ending), _) if !ending.success() => {
                Stop::Failed(with_detail(format!("`{name}` {ending}")))
            }
            (Stop::Finished, ..) if collector.failure.is_some() => {
                Stop::Failed(with_detail(format!("`{name}` failed")))
            }
            _ => ran.stop.clone(),
        }
    }
}
