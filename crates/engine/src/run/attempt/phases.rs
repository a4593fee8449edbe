//! The order of a try's phases, and whose fault it is when one breaks.
//!
//! Futures are boxed here and there because they are large, and a debug build would overflow its
//! stack with them.

use std::sync::Arc;

use anyhow::Result;
use evalctl_gateway::model::scripted::ScriptedModel;
use evalctl_gateway::{Access, Phase, SessionSpec, Upstream};
use evalctl_record::stats::Slot;
use evalctl_record::{Attempt, Cause, PhaseName};
use evalctl_sandbox::{Changes, Image, Role};

use super::notes::Notes;
use super::unscored::Unscored;
use super::{artifacts, exposure, prelude, spending, turn};
use crate::harness::{Conversation, Kind, Setup};
use crate::mcp::Servers;
use crate::plan::PlannedAttempt;
use crate::run::archive::Aliases;
use crate::run::host::HostWatch;
use crate::run::sandboxes::{OpenSandbox, Sandboxes};
use crate::run::survey::runs_servers;
use crate::run::{ActiveRun, Event, INTERRUPTED};
use crate::score::{self, Graded, Grader, ServerWork, TurnWork};

/// Runs one try, and saves it. `entry` is its entry in the record, with only its names filled in.
pub async fn run_try(
    run: &ActiveRun,
    sandboxes: &Sandboxes,
    slot: Slot,
    image: &Image,
    entry: Attempt,
) -> Attempt {
    let planned = PlannedAttempt::of(&run.plan, slot);
    let mut notes = Notes::begin(run, planned, entry);
    run.tell(Event::Started(notes.entry()));
    let host = HostWatch::begin(planned.eval_plan.timeout, planned.environment().limits.disk);
    let graded = Box::pin(
        Try {
            run,
            sandboxes,
            planned,
            image,
            host: &host,
        }
        .go_through_phases(&mut notes),
    )
    .await;
    tokio::task::block_in_place(|| notes.save(graded, host.fault()))
}

/// What stays the same throughout a try. All that it learns goes into its [`Notes`].
struct Try<'a> {
    run: &'a ActiveRun,
    sandboxes: &'a Sandboxes,
    planned: PlannedAttempt<'a>,
    image: &'a Image,
    host: &'a HostWatch,
}

impl Try<'_> {
    async fn go_through_phases(&self, notes: &mut Notes<'_>) -> Result<Graded, Unscored> {
        let Self {
            run,
            sandboxes,
            planned,
            image,
            ..
        } = *self;
        let probe = self
            .step(notes, Cause::Setup, sandboxes.probe(planned, image))
            .await?;
        let scripted_model = self
            .step(notes, Cause::Provider, self.start_scripted_model())
            .await?;
        let session = self
            .session(scripted_model.as_ref())
            .map_err(|error| Unscored::from_error(Cause::Setup, &error))?;
        let mut open = self
            .step(
                notes,
                Cause::Sandbox,
                Box::pin(sandboxes.open(planned, image, session)),
            )
            .await?;
        notes.use_aliases(Aliases::of_sandbox(&open.sandbox));

        let mut grader = Grader::new(score::GradingSetup {
            eval: planned.eval(),
            case: planned.case,
            environment: planned.environment(),
            probe: &probe,
            evidence_store: &run.archive,
            no_agent: planned.harness().kind() == Kind::None,
        });
        let mut worked = Box::pin(self.work_in(&mut open, &mut grader, notes)).await;
        // What was running when the sandbox died is not to blame, and a new sandbox may do better.
        if let Err(unscored) = &mut worked
            && matches!(unscored.cause, Cause::Agent | Cause::Setup)
            && open.sandbox.is_closed()
        {
            unscored.cause = Cause::Sandbox;
        }

        // The sandbox goes before the judge is asked, which may take long and has no use for it.
        notes.clock.enter(PhaseName::Cleanup);
        open.uplink.session.enter(Phase::Checks);
        notes.add_traffic(&open.uplink.session);
        if let Some(way_out) = &open.way_out {
            notes.add_sidecar_traffic(&way_out.session);
        }
        let had_a_reply = match &worked {
            Ok(()) => true,
            Err(unscored) => unscored.cause == Cause::NotOffered,
        };
        tokio::task::block_in_place(|| notes.add_mismatches(&open.uplink.session, had_a_reply));
        notes.add_service_logs(open.services.logs().await);
        sandboxes
            .compose
            .announce_if_kept(planned.slot.id, &open.services);
        open.stop().await;
        drop(open);
        worked?;

        if grader.needs_judge() && run.judge.is_some() {
            notes.clock.enter(PhaseName::Judge);
        }
        self.step(notes, Cause::Check, async {
            Ok(grader.finish(run.judge.as_ref()).await)
        })
        .await
    }

    /// Runs a step of the current phase, unless a signal comes first. Its error has `cause`, and
    /// names the phase.
    async fn step<T>(
        &self,
        notes: &Notes<'_>,
        cause: Cause,
        step: impl Future<Output = Result<T>>,
    ) -> Result<T, Unscored> {
        match self.run.runtime.interrupt().unless_interrupted(step).await {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) => {
                let error = error.context(format!("in the {} phase", notes.clock.phase().as_str()));
                Err(Unscored::from_error(cause, &error))
            }
            None => Err(Unscored::new(Cause::Interrupted, INTERRUPTED)),
        }
    }

    /// `None` unless this is a rehearsal of an agent that calls a model.
    async fn start_scripted_model(&self) -> Result<Option<ScriptedModel>> {
        let planned = self.planned;
        if !planned.plan.is_rehearsal() || !planned.calls_model() {
            return Ok(None);
        }
        let script = planned
            .harness()
            .rehearsal(planned.case, planned.environment());
        Ok(Some(ScriptedModel::start(script).await?))
    }

    /// What the gateway lets this try reach, and what it looks out for.
    fn session(&self, scripted_model: Option<&ScriptedModel>) -> Result<SessionSpec> {
        let planned = self.planned;
        let harness = planned.harness();
        let mut providers = Vec::new();
        for name in harness.providers() {
            providers.push(match scripted_model {
                Some(model) => Access {
                    provider: planned.plan.providers.get(name)?.clone(),
                    upstream: Upstream::Scripted(model.address()),
                },
                None => self.run.live_access(harness, name)?,
            });
        }
        Ok(SessionSpec {
            providers,
            web_search: harness.web_search(),
            budget: planned.eval_plan.attempt_budget,
            markers: exposure::markers(planned),
            prompts: exposure::prompts(planned),
            ..self.sandboxes.session_for(planned)?
        })
    }

    /// All that happens while the sandbox runs.
    async fn work_in(
        &self,
        open: &mut OpenSandbox,
        grader: &mut Grader<'_>,
        notes: &mut Notes<'_>,
    ) -> Result<(), Unscored> {
        let environment = self.planned.environment();
        if environment.compose.is_some() || !environment.services.is_empty() {
            notes.clock.enter(PhaseName::Services);
            self.step(
                notes,
                Cause::Setup,
                Box::pin(open.start_services(environment)),
            )
            .await?;
        }
        let noting = spending::keep_noting(
            &self.run.archive,
            &open.uplink.session,
            notes.entry().clone(),
        );
        tokio::select! {
            conversed = Box::pin(self.host.during(&open.sandbox, self.converse(open, grader, notes))) => conversed,
            never = noting => match never {},
        }
    }

    async fn converse(
        &self,
        open: &OpenSandbox,
        grader: &mut Grader<'_>,
        notes: &mut Notes<'_>,
    ) -> Result<(), Unscored> {
        let turn_count = self.planned.case.turns.len();
        if let Some(failure) = self.prepare_turn(0, open, notes).await? {
            return Err(Unscored::new(Cause::Setup, failure));
        }
        let servers = self
            .step(notes, Cause::Agent, Box::pin(self.start_servers(open)))
            .await?;
        notes.watch(servers.clone());
        let mut conversation = self
            .step(
                notes,
                Cause::Agent,
                Box::pin(self.start_agent(open, servers)),
            )
            .await?;

        for index in 0..turn_count {
            // Once the agent has worked, a prelude that fails may be its doing. So the attempt
            // fails, and is no error.
            if index > 0
                && let Some(failure) = self.prepare_turn(index, open, notes).await?
            {
                notes.add_problem(failure);
                break;
            }
            let work = self.take_turn(index, open, &mut conversation, notes).await;
            let is_last = index + 1 == turn_count || work.is_err() || notes.was_cut_short();
            // What a broken or cancelled try changed is worth keeping too, but its own error comes
            // first.
            let changes = self.capture(open, &mut conversation, is_last, notes).await;
            let mut work = work?;
            work.changes = changes?;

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

    /// Runs the turn's prelude, and says how a command of it failed, if one did.
    async fn prepare_turn(
        &self,
        index: usize,
        open: &OpenSandbox,
        notes: &Notes<'_>,
    ) -> Result<Option<String>, Unscored> {
        open.uplink.session.enter(Phase::Agent);
        let turn = &self.planned.case.turns[index];
        let failed = self
            .step(notes, Cause::Sandbox, Box::pin(prelude::run(turn, open)))
            .await?;
        Ok(failed.map(|output| prelude::describe_failure(index, &output, notes)))
    }

    async fn start_servers(&self, open: &OpenSandbox) -> Result<Arc<Servers>> {
        let planned = self.planned;
        if !runs_servers(planned) {
            return Ok(Arc::default());
        }
        let left_out = self.sandboxes.survey(planned, self.image).await?.left_out;
        let mut usable = planned.environment().mcp.clone();
        usable.retain(|server| !left_out.contains_key(&server.name));
        let variables = open.agent_variables(planned.environment());
        let place = open.place(&variables, planned.eval());
        Ok(Arc::new(Servers::start(&usable, place).await?))
    }

    async fn start_agent(&self, open: &OpenSandbox, servers: Arc<Servers>) -> Result<Conversation> {
        let planned = self.planned;
        let setup = Setup {
            environment: planned.environment(),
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
            session,
            conversation,
            notes.clock.agent_time(),
        )
        .await;
        if let (Ok(ending), Some(problem)) = (&mut taken.ending, self.host.over_allowance()) {
            ending.stop = evalctl_record::Stop::OutOfDisk;
            ending.problem = Some(problem);
        }
        let tools = conversation.tools();
        let servers = notes.seen_servers();
        let mut exposure = exposure::observe(self.planned, session, &servers);
        let (harness, environment) = (self.planned.harness(), self.planned.environment());
        exposure.extend(harness.hook_exposure(&open.sandbox, environment).await);
        notes.add_turn(&taken, tools, exposure.clone());

        let ending = taken.ending?;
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
            usage: taken.usage,
            time: taken.time,
            exposure,
            unfinished: ending.stop != evalctl_record::Stop::Finished,
            ..TurnWork::default()
        })
    }

    /// Finds what differs from the baseline. After the last turn the agent is ended first, so that
    /// it changes no more.
    async fn capture(
        &self,
        open: &OpenSandbox,
        conversation: &mut Conversation,
        is_last: bool,
        notes: &mut Notes<'_>,
    ) -> Result<Changes, Unscored> {
        notes.clock.enter(PhaseName::Capture);
        let capturing = async {
            if is_last {
                conversation.end().await;
                if !self.planned.eval().keep_servers {
                    open.sandbox.end_processes(Role::Agent).await?;
                }
            }
            open.sandbox.changes(&open.baseline, &open.capture).await
        };
        let changes = self
            .step(notes, Cause::Sandbox, Box::pin(capturing))
            .await?;
        tokio::task::block_in_place(|| notes.add_changes(&changes));
        Ok(changes)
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
