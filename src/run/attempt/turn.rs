//! The agent's part of one turn: what stops it, and whether it had a fair try.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Trial, Unscored, exposure};
use crate::gateway::{Halt, Phase, Scope, Session};
use crate::harness::{self, Conversation, TurnOutput};
use crate::record::{self, Cause, PhaseName, Stop};
use crate::run::lab::Bench;
use crate::score::Work;

const REPLY_CHARACTERS: usize = 300;

/// What ended a turn from outside.
enum Intervention {
    Timeout(Duration),
    Halt(Halt),
    Run(Cause, String),
}

impl Trial<'_> {
    /// Runs the agent on one prompt. The work that it returns has no changes yet.
    pub(super) async fn take_turn(
        &mut self,
        index: usize,
        bench: &Bench,
        conversation: &mut Conversation,
    ) -> Result<Work, Unscored> {
        let session = &bench.uplink.session;
        self.clock.enter(PhaseName::Agent);
        let (turn, number) = (self.task.turn(index), index as u32 + 1);
        let (began, waited_before) = (Instant::now(), session.waited());
        let (limit, used) = (self.task.plan.timeout, self.clock.agent_time().saturating_sub(waited_before));
        let (limit, used) = match turn.timeout {
            Some(own) if own < limit.saturating_sub(used) => (own, Duration::ZERO),
            _ => (limit, used),
        };
        let worked = || began.elapsed().saturating_sub(session.waited().saturating_sub(waited_before));

        let cancel = CancellationToken::new();
        let (output, intervention) = {
            let mut working = Box::pin(conversation.turn(&turn, &cancel));
            tokio::select! {
                output = &mut working => (output, session.halt().map(Intervention::Halt)),
                intervention = self.intervention(session, limit, || used + worked()) => {
                    // Model calls stop at once; the agent itself may take a moment.
                    session.enter(Phase::Checks);
                    cancel.cancel();
                    (working.await, Some(intervention))
                }
            }
        };
        let time = worked();
        session.enter(Phase::Checks);

        let traffic = session.traffic();
        let has_model = !self.task.harness.providers().is_empty();
        let usage = traffic.usage_of_turn(number).or(output.usage).filter(|_| has_model);
        let ending = self.ending(&output, intervention);
        self.note(&output, *ending.as_ref().unwrap_or(&Stop::Cancelled), usage);
        self.attempt.tools = conversation.tools();
        self.attempt.exposure = exposure::observe(self.task, session, self.attempt.tools.as_deref());

        // An agent whose own budget or time ran out before it could call again has had its try.
        let stop = ending?;
        let could_not_call = stop == Stop::Budget
            || (stop != Stop::Finished
                && stop != Stop::Failed
                && index > 0
                && !traffic.calls.iter().any(|call| call.turn == number));
        if let Some(failure) = traffic.provider_failure(number).filter(|_| has_model && !could_not_call) {
            let cause = if traffic.calls.is_empty() { Cause::Agent } else { Cause::Provider };
            return Err(Unscored::new(
                cause,
                self.mishap.iter().fold(failure, |failure, mishap| format!("{failure}; {mishap}")),
            ));
        }
        if let Some(reason) = exposure::not_offered(self.task, &self.attempt.exposure) {
            return Err(Unscored::new(Cause::NotOffered, reason));
        }
        let TurnOutput { events, reply, tool_calls, .. } = output;
        Ok(Work { events, reply, tool_calls, usage, time, exposure: self.attempt.exposure.clone(), ..Work::default() })
    }

    async fn intervention(&self, session: &Session, limit: Duration, used: impl Fn() -> Duration) -> Intervention {
        // Waiting on a rate limit is not the agent's time, so the deadline can move while we sleep.
        let deadline = async {
            while let Some(left) = limit.checked_sub(used()).filter(|left| !left.is_zero()) {
                tokio::time::sleep(left).await;
            }
        };
        tokio::select! {
            () = deadline => Intervention::Timeout(limit),
            halt = session.halted() => Intervention::Halt(halt),
            (cause, reason) = self.runner.until_agents_stop() => Intervention::Run(cause, reason),
        }
    }

    /// How the turn stopped, if it was a fair try.
    fn ending(&mut self, output: &TurnOutput, intervention: Option<Intervention>) -> Result<Stop, Unscored> {
        let (stop, mishap) = match (intervention, &output.stop) {
            (Some(Intervention::Run(cause, reason)), _) => return Err(Unscored::new(cause, reason)),
            (Some(Intervention::Halt(halt)), _) => {
                let cause = match halt {
                    Halt::Budget { scope: Scope::Attempt, .. } => None,
                    Halt::Budget { scope: Scope::Run, .. } => Some(Cause::RunBudget),
                    Halt::KeyRejected { .. } => Some(Cause::KeyRejected),
                    Halt::RateLimited { .. } => Some(Cause::Provider),
                    Halt::Unpriced { .. } => Some(Cause::Setup),
                };
                cause.map_or(Ok(()), |cause| Err(Unscored::new(cause, halt.to_string())))?;
                (Stop::Budget, Some(halt.to_string()))
            }
            (_, harness::Stop::Broken(reason)) => return Err(Unscored::new(Cause::Agent, reason)),
            (Some(Intervention::Timeout(limit)), _) => {
                (Stop::Timeout, Some(format!("the agent timed out after {}s", limit.as_secs_f64())))
            }
            (None, harness::Stop::Finished) => (Stop::Finished, None),
            (None, harness::Stop::Failed(how)) => (Stop::Failed, Some(how.clone())),
            (None, harness::Stop::OutOfMemory { limit }) => {
                (Stop::OutOfMemory, Some(format!("the agent ran out of memory (the limit is {} MiB)", limit >> 20)))
            }
            (None, harness::Stop::Cancelled) => return Err(Unscored::new(Cause::Agent, "the agent was stopped")),
        };
        self.mishap = mishap;
        Ok(stop)
    }

    fn note(&mut self, output: &TurnOutput, stop: Stop, usage: Option<record::Usage>) {
        let archive = &self.runner.archive;
        archive.trace(self.attempt.id, "agent.stdout", &output.stdout);
        archive.trace(self.attempt.id, "agent.stderr", &output.stderr);
        // Cleaned before it is cut, since half a secret would no longer be found.
        let reply = archive.clean_text(output.reply.as_deref().unwrap_or_default(), &self.aliases);
        let reply = record::excerpt(&reply, REPLY_CHARACTERS);
        self.attempt.turns.push(record::Turn {
            stop,
            exit_code: output.exit_code,
            reply,
            usage,
            ..record::Turn::default()
        });
        self.attempt.stop = Some(stop);
        self.events.extend_from_slice(&output.events);
        self.stderr.push_str(&output.stderr);
    }
}
