//! The order of a try's phases, and whose fault it is when one breaks.
//!
//! Futures are boxed here and there because they are large, and a debug build would overflow its
//! stack with them.

use anyhow::Result;
use evalctl_gateway::model::scripted::ScriptedModel;
use evalctl_gateway::{Access, Phase, SessionSpec, Upstream};
use evalctl_record::stats::Slot;
use evalctl_record::{Attempt, Cause, PhaseName};
use evalctl_sandbox::Image;

use super::notes::Notes;
use super::unscored::Unscored;
use super::user::{Player, User};
use super::{exposure, spending};
use crate::harness::Kind;
use crate::plan::PlannedAttempt;
use crate::run::archive::Aliases;
use crate::run::host::HostWatch;
use crate::run::sandboxes::{OpenSandbox, Sandboxes};
use crate::run::{ActiveRun, Event, INTERRUPTED};
use crate::score::{self, Graded, Grader};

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
pub(super) struct Try<'a> {
    pub run: &'a ActiveRun,
    pub sandboxes: &'a Sandboxes,
    pub planned: PlannedAttempt<'a>,
    pub image: &'a Image,
    pub host: &'a HostWatch,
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
        notes.watch_mocks(open.mocks.clone());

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
    pub async fn step<T>(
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
        let player = self
            .step(notes, Cause::StandIn, Box::pin(self.user_player(notes)))
            .await?;
        let user = self
            .planned
            .case
            .simulated_user
            .as_ref()
            .zip(player.as_ref());
        let user = user.map(|(spec, player)| User::new(spec, player));
        if user.is_none() || self.planned.plan.is_rehearsal() {
            grader.expect_no_question();
        }
        let conversing = self.converse(open, user, grader, notes);
        let conversed = tokio::select! {
            conversed = Box::pin(self.host.during(&open.sandbox, conversing)) => conversed,
            never = noting => match never {},
        };
        if let Some(Player::Command(own)) = &player {
            own.stop().await;
        }
        conversed
    }

    /// `None` where the case has no simulated user, or nobody would play it in this kind of run.
    async fn user_player(&self, notes: &Notes<'_>) -> Result<Option<Player>> {
        let has_agent = !matches!(self.planned.harness().kind(), Kind::None | Kind::Solution);
        let Some(user) = self
            .planned
            .case
            .simulated_user
            .as_ref()
            .filter(|_| has_agent)
        else {
            return Ok(None);
        };
        if user.command.is_some() {
            let own = self
                .sandboxes
                .open_for_user(self.planned, self.image)
                .await?;
            return Ok(Some(Player::Command(Box::new(own))));
        }
        let model = user
            .model
            .as_ref()
            .or(self.run.plan.project.judge.model.as_ref());
        Ok(self
            .run
            .stand_ins
            .get(model, &notes.bill)
            .map(Player::Model))
    }
}
