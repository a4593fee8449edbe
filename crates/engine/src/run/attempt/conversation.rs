//! The turns of a try: the agent works, its work is captured, and the checks that are due run.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use evalctl_gateway::{Failure, Phase};
use evalctl_record::transcript::EventKind;
use evalctl_record::{Cause, PhaseName, Stop};
use evalctl_sandbox::{Change, Changes, Role};
use evalctl_spec::Turn;

use super::notes::Notes;
use super::phases::Try;
use super::unscored::Unscored;
use super::user::User;
use super::{artifacts, delivered, exposure, prelude, turn};
use crate::harness::{Conversation, Setup};
use crate::mcp::{Place, Servers};
use crate::run::sandboxes::OpenSandbox;
use crate::run::survey::runs_servers;
use crate::score::{EvidenceStore, Grader, ServerWork, TurnWork};

impl Try<'_> {
    pub async fn converse(
        &self,
        open: &OpenSandbox,
        mut user: Option<User<'_>>,
        grader: &mut Grader<'_>,
        notes: &mut Notes<'_>,
    ) -> Result<(), Unscored> {
        let turn_count = self.planned.case.turns.len();
        if let Some(failure) = self.prepare_turn(0, open, notes).await? {
            return Err(Unscored::new(Cause::Setup, failure));
        }
        let servers = self
            .step(
                notes,
                Cause::Agent,
                Box::pin(self.start_servers(open, notes)),
            )
            .await?;
        notes.watch(servers.clone());
        let mut conversation = self
            .step(
                notes,
                Cause::Agent,
                Box::pin(self.start_agent(open, servers)),
            )
            .await?;

        let mut answer: Option<String> = None;
        for index in 0.. {
            // Once the agent has worked, a prelude that fails may be its doing. So the attempt
            // fails, and is no error.
            if index > 0
                && let Some(failure) = self.prepare_turn(index, open, notes).await?
            {
                notes.add_problem(failure);
                break;
            }
            let turn = match answer.take() {
                Some(message) => Cow::Owned(Turn {
                    prompt: Some(message.into()),
                    ..Turn::default()
                }),
                None => self.planned.turn(index),
            };
            let mut work = self
                .take_turn(index, &turn, open, &mut conversation, notes)
                .await;
            if let (Ok(done), Some(user)) = (&work, &mut user) {
                self.let_hear(user, index, &turn, done);
                if index + 1 >= turn_count && !done.unfinished {
                    match self.ask_user(user, notes).await {
                        Ok(message) => answer = message,
                        Err(unscored) => work = Err(unscored),
                    }
                }
            }
            let has_more = index + 1 < turn_count || answer.is_some();
            let is_last = !has_more || work.is_err() || notes.was_cut_short();
            // What a broken or cancelled try changed is worth keeping too, but its own error comes
            // first.
            let reply = work.as_ref().ok().and_then(|work| work.reply.as_deref());
            let captured = self
                .capture(open, &mut conversation, is_last, reply, notes)
                .await;
            let mut work = work?;
            (work.changes, work.delivered) = captured?;

            notes.clock.enter(PhaseName::Checks);
            let goes_on = self
                .step(
                    notes,
                    Cause::Sandbox,
                    Box::pin(self.grade(open, grader, work, is_last)),
                )
                .await?;
            if is_last || !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// The user hears the case's own prompt and not a variant's, so that it is the same in every arm.
    fn let_hear(&self, user: &mut User, index: usize, turn: &Turn, work: &TurnWork) {
        let prompt = &self.planned.case.turns.get(index).unwrap_or(turn).prompt;
        let prompt = prompt.as_ref().map(ToString::to_string).unwrap_or_default();
        let reply = work.reply.as_deref().unwrap_or_default();
        user.hear(&prompt, &self.run.archive.redact(reply));
    }

    async fn ask_user(
        &self,
        user: &mut User<'_>,
        notes: &mut Notes<'_>,
    ) -> Result<Option<String>, Unscored> {
        // The user's time is not the agent's.
        notes.clock.enter(PhaseName::Capture);
        let message = self
            .step(notes, Cause::StandIn, Box::pin(user.next_message()))
            .await?;
        refuse_stand_in_fault(notes, "the simulated user")?;
        if message.is_some() {
            notes.mark_answered();
        }
        Ok(message)
    }

    /// Runs the turn's prelude, and says how a command of it failed, if one did.
    async fn prepare_turn(
        &self,
        index: usize,
        open: &OpenSandbox,
        notes: &Notes<'_>,
    ) -> Result<Option<String>, Unscored> {
        open.uplink.session.enter(Phase::Agent);
        open.mocks.begin_turn(index as u32 + 1);
        let Some(turn) = self.planned.case.turns.get(index) else {
            return Ok(None);
        };
        let failed = self
            .step(notes, Cause::Sandbox, Box::pin(prelude::run(turn, open)))
            .await?;
        Ok(failed.map(|output| prelude::describe_failure(index, &output, notes)))
    }

    async fn start_servers(&self, open: &OpenSandbox, notes: &Notes<'_>) -> Result<Arc<Servers>> {
        let planned = self.planned;
        if !runs_servers(planned) {
            return Ok(Arc::default());
        }
        let left_out = self.sandboxes.survey(planned, self.image).await?.left_out;
        let mut usable = planned.environment().mcp.clone();
        usable.retain(|server| !left_out.contains_key(&server.name));
        let variables = open.agent_variables(planned.environment());
        let model = planned.plan.project.judge.model.as_ref();
        let player = self.run.stand_ins.get(model, &notes.bill);
        let place = Place {
            player: player.as_ref(),
            ..open.place(&variables, planned.eval())
        };
        Ok(Arc::new(Servers::start(&usable, place).await?))
    }

    async fn start_agent(&self, open: &OpenSandbox, servers: Arc<Servers>) -> Result<Conversation> {
        let planned = self.planned;
        let setup = Setup {
            environment: planned.environment(),
            history: planned.case.history.clone(),
            servers,
            variables: open.agent_variables(planned.environment()),
            session: &open.uplink.session,
            proxy_port: open.uplink.port,
            rehearse: planned.plan.is_rehearsal(),
            keep_servers: planned.eval().keep_servers,
        };
        planned.harness().start(&open.sandbox, setup).await
    }

    /// Runs the agent on one prompt. The work that it returns has no changes yet.
    async fn take_turn(
        &self,
        index: usize,
        turn: &Turn,
        open: &OpenSandbox,
        conversation: &mut Conversation,
        notes: &mut Notes<'_>,
    ) -> Result<TurnWork, Unscored> {
        let session = &open.uplink.session;
        notes.clock.enter(PhaseName::Agent);
        let mut taken = turn::take(
            self.run,
            self.planned,
            index,
            turn,
            session,
            conversation,
            notes.clock.agent_time(),
        )
        .await;
        if let (Ok(ending), Some(problem)) = (&mut taken.ending, self.host.over_allowance()) {
            ending.stop = Stop::OutOfDisk;
            ending.problem = Some(problem);
        }
        for event in &mut taken.output.events {
            if let EventKind::Prompt { simulated, .. } = &mut event.kind {
                *simulated = index >= self.planned.case.turns.len();
            }
        }
        let tools = conversation.tools();
        let servers = notes.seen_servers();
        let mut exposure = exposure::observe(self.planned, session, &servers);
        let (harness, environment) = (self.planned.harness(), self.planned.environment());
        exposure.extend(harness.hook_exposure(&open.sandbox, environment).await);
        notes.add_turn(&taken, tools, exposure.clone());

        let ending = taken.ending?;
        refuse_stand_in_fault(notes, "the model that plays a mocked tool")?;
        if let Some(unscored) = turn::provider_failure(self.planned, index, &ending, session) {
            return Err(unscored);
        }
        if let Some(reason) = exposure::not_offered(self.planned, &exposure) {
            return Err(Unscored::new(Cause::NotOffered, reason));
        }
        Ok(TurnWork {
            events: taken.output.events,
            reply: taken.output.reply,
            tool_calls: taken.output.tool_calls,
            servers: servers
                .iter()
                .map(|seen| ServerWork::of(&seen.server, &seen.calls, index as u32 + 1))
                .collect(),
            mocks: (open.mocks.seen().into_iter())
                .map(|seen| ServerWork::of_host(seen.host, seen.gap, &seen.calls, index as u32 + 1))
                .collect(),
            usage: taken.usage,
            time: taken.time,
            exposure,
            unfinished: ending.stop != Stop::Finished,
            ..TurnWork::default()
        })
    }

    /// Finds what differs from the baseline, and what was delivered elsewhere. After the last turn the agent is ended first, so that
    /// it changes no more.
    async fn capture(
        &self,
        open: &OpenSandbox,
        conversation: &mut Conversation,
        is_last: bool,
        reply: Option<&str>,
        notes: &mut Notes<'_>,
    ) -> Result<(Changes, Vec<Change>), Unscored> {
        notes.clock.enter(PhaseName::Capture);
        let capturing = async {
            if is_last {
                conversation.end().await;
                if !self.planned.eval().keep_servers {
                    open.sandbox.end_processes(Role::Agent).await?;
                }
            }
            let changes = open.sandbox.changes(&open.baseline, &open.capture).await?;
            let delivered = delivered::find(self.planned, reply.unwrap_or_default(), &open.sandbox);
            Ok((changes, delivered.await?))
        };
        let (changes, delivered) = self
            .step(notes, Cause::Sandbox, Box::pin(capturing))
            .await?;
        tokio::task::block_in_place(|| notes.add_changes(&changes, &delivered));
        Ok((changes, delivered))
    }

    /// Grades a turn in the agent's own sandbox or, with `fresh_grading`, in a new one that gets
    /// only its changes. It says whether the agent may go on.
    async fn grade(
        &self,
        open: &OpenSandbox,
        grader: &mut Grader<'_>,
        work: TurnWork,
        is_last: bool,
    ) -> Result<bool> {
        if let Some(verifier) = &self.planned.environment().verifier {
            let apart = Box::pin(self.sandboxes.open_verifier(self.planned, verifier)).await?;
            let grading = async {
                artifacts::carry_over(verifier, &open.sandbox, &apart.sandbox).await?;
                grader.grade(work, Some(apart.live()), is_last).await
            };
            let goes_on = Box::pin(grading).await;
            apart.stop().await;
            return goes_on;
        }
        if !self.planned.eval().fresh_grading {
            return grader.grade(work, Some(open.live()), is_last).await;
        }
        let fresh = Box::pin(self.sandboxes.open_for_checks(self.planned, self.image)).await?;
        let grading = async {
            // Without all of the work, only the checks that need no sandbox can run.
            let is_whole = open.copy_work_to(&fresh, &work.changes).await?;
            let live = is_whole.then(|| fresh.live());
            grader.grade(work, live, is_last).await
        };
        let goes_on = Box::pin(grading).await;
        fresh.stop().await;
        goes_on
    }
}

/// An agent that got no answer through no doing of its own has had no fair try.
fn refuse_stand_in_fault(notes: &Notes, who: &str) -> Result<(), Unscored> {
    match notes.bill.fault() {
        None => Ok(()),
        Some(Failure::Budget(why)) => Err(Unscored::new(Cause::RunBudget, why)),
        Some(why) => Err(Unscored::new(
            Cause::StandIn,
            format!("{who} gave no answer: {why}"),
        )),
    }
}
