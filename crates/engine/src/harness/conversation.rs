//! One agent in one sandbox, from its first prompt to its last.

use anyhow::{Context as _, Result};
use evalctl_base::template::render;
use evalctl_base::text::cut_middle;
use evalctl_record::ToolUse;
use evalctl_sandbox::{Command, Ending, Role, Sandbox};
use evalctl_spec::{Solution, Turn};
use tokio_util::sync::CancellationToken;

use super::acp::AcpAgent;
use super::agent::Kind;
use super::chosen::Harness;
use super::collector::Collector;
use super::context::{Context, render_words};
use super::file::Protocol;
use super::filter::Signal;
use super::oneshot::OneShot;
use super::setup::Setup;
use super::tools::{Given, Tally};
use super::turn::{Halt, LONGEST_REASON, Ran, Stop, TurnOutput, last_words};
use super::{mcp, solution};

/// Where a command's own files go, from the agent's home.
const COMMAND_FILES: &str = ".evalctl/command";

pub struct Conversation {
    driver: Driver,
    given: Given,
    tally: Tally,
    turns: u32,
    keep_servers: bool,
}

/// What runs the turns.
struct Driver {
    harness: Harness,
    sandbox: Sandbox,
    context: Context,
    rehearse: bool,
    acp: Option<AcpAgent>,
}

impl Harness {
    /// Furnishes the agent's home, and makes sure that each MCP server starts.
    pub async fn start(&self, sandbox: &Sandbox, setup: Setup<'_>) -> Result<Conversation> {
        let mut context = Context::new(self, sandbox, &setup);
        let mut given = Given::default();
        if matches!(self.kind(), Kind::Command | Kind::File) {
            given.skills = setup
                .environment
                .skills
                .iter()
                .map(|skill| skill.name.clone())
                .collect();
            given.mcp_tools = mcp::prepare(sandbox, &setup, &mut context).await?;
            let mut home = context.home_tree(&self.agent.file.home, setup.environment)?;
            if self.kind() == Kind::Command {
                home.mount(COMMAND_FILES, self.uploads());
            }
            if !home.is_empty() {
                sandbox
                    .put(&sandbox.paths().home, &home, Role::Agent)
                    .await?;
            }
        }
        let (harness, sandbox) = (self.clone(), sandbox.clone());
        let driver = Driver {
            harness,
            sandbox,
            context,
            rehearse: setup.rehearse,
            acp: None,
        };
        Ok(Conversation {
            driver,
            tally: Tally::new(&given),
            given,
            turns: 0,
            keep_servers: setup.keep_servers,
        })
    }
}

impl Conversation {
    /// Runs the next turn. However it ends, what the agent did so far is returned.
    pub async fn turn(&mut self, turn: &Turn, cancel: &CancellationToken) -> TurnOutput {
        let halt = Halt {
            cancel,
            keep_servers: self.keep_servers,
        };
        if turn.new_conversation {
            self.end().await;
            self.driver.context.forget();
        }
        self.turns += 1;
        self.driver.context.turn += 1;
        let mut collector = Collector::new(self.turns, turn.prompt.as_deref(), &self.given);
        let ran = self.driver.run(turn, &halt, &mut collector).await;
        let ran =
            ran.unwrap_or_else(|error| Ran::without_process(Stop::Broken(format!("{error:#}"))));
        let stop = self.driver.judge_stop(&ran, &collector);

        if let Some(session) = collector.session.take() {
            self.driver.context.session = session;
        }
        collector
            .calls
            .drain(..)
            .for_each(|(_, call)| self.tally.add(call));
        TurnOutput {
            reply: collector.reply(),
            stop,
            exit_code: ran.ending.as_ref().and_then(Ending::code),
            tool_calls: self.reports_calls().then_some(collector.call_count),
            usage: collector.usage,
            events: collector.into_events(),
            stdout: ran.stdout,
            stderr: ran.stderr,
        }
    }

    /// Each tool's use so far, with the MCP tools that were never called. `None` where the agent
    /// does not report calls.
    pub fn tools(&self) -> Option<Vec<ToolUse>> {
        self.reports_calls().then(|| self.tally.tools())
    }

    /// Ends an agent whose process outlasts its turns.
    pub async fn end(&mut self) {
        if let Some(agent) = self.driver.acp.take() {
            agent.close().await;
        }
    }

    fn reports_calls(&self) -> bool {
        self.driver.harness.agent.abilities().tool_calls
    }
}

impl Driver {
    async fn run(
        &mut self,
        turn: &Turn,
        halt: &Halt<'_>,
        collector: &mut Collector<'_>,
    ) -> Result<Ran> {
        let (kind, prompt) = (
            self.harness.kind(),
            turn.prompt.as_deref().unwrap_or_default(),
        );
        let nothing = Solution::default();
        let solution = match kind {
            Kind::Solution => turn.solution.as_ref(),
            _ if self.rehearse && self.harness.agent.abilities().rehearsal => {
                turn.solution.as_ref().or(Some(&nothing))
            }
            _ => None,
        };
        let apply = match solution {
            Some(solution) => Some((solution::stage(&self.sandbox, solution).await?, solution)),
            None => None,
        };
        let filter = self.harness.agent.filter()?;
        let one_shot = OneShot {
            sandbox: &self.sandbox,
            filter,
            halt,
        };
        match (kind, apply) {
            (Kind::None, _) | (Kind::Solution, None) => Ok(Ran::without_process(Stop::Finished)),
            (Kind::Solution, Some((command, solution))) => {
                let ran = one_shot
                    .run(command.envs(self.context.env.clone()), "", collector)
                    .await?;
                collector.apply(Signal::Done {
                    text: solution.reply.clone(),
                });
                Ok(ran)
            }
            _ if self.harness.agent.file.run.protocol == Protocol::Acp => {
                let agent = match self.acp.take() {
                    Some(agent) => agent,
                    None => {
                        AcpAgent::spawn(
                            &self.sandbox,
                            self.command()?,
                            &self.harness,
                            &self.context,
                        )
                        .await?
                    }
                };
                let filter = filter.context("an ACP agent has a filter")?;
                self.acp
                    .insert(agent)
                    .turn(prompt, filter, halt, collector)
                    .await
            }
            _ => one_shot.run(self.command()?, prompt, collector).await,
        }
    }

    fn command(&self) -> Result<Command> {
        let (agent, values) = (&self.harness.agent, self.context.values());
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
    fn judge_stop(&self, ran: &Ran, collector: &Collector) -> Stop {
        let name = self.harness.agent.name();
        let detail = collector
            .failure
            .clone()
            .or_else(|| last_words(&ran.stderr));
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
