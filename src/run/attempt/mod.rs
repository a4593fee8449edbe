//! One try of one attempt, phase by phase: start, then agent, capture and checks for each turn, then the judge.

mod clock;
mod exposure;
mod fresh;
mod prelude;
mod services;
mod spending;
mod turn;

use anyhow::Result;
use jiff::Timestamp;

use super::archive::{Aliases, describe_cut};
use super::lab::Bench;
use super::uplink::session_for;
use super::{Event, Runner};
use crate::gateway::{Access, Phase, SessionSpec};
use crate::harness::{Conversation, Kind, Setup};
use crate::model::scripted::ScriptedModel;
use crate::plan::{Slot, Task};
use crate::record::{Attempt, Cause, Log, Outcome, PhaseName, Stop, Usage, transcript};
use crate::sandbox::{Changes, Image, Role};
use crate::score::{self, Graded, Grader, Patch, Probe};
use clock::Clock;

/// Why a try ended without being graded.
struct Unscored {
    cause: Cause,
    reason: String,
}

impl Unscored {
    fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self { cause, reason: reason.into() }
    }

    fn from_error(cause: Cause, error: &anyhow::Error) -> Self {
        let error = crate::error::Error::from_any(error);
        Self::new(cause, error.hint.iter().fold(error.message, |message, hint| format!("{message} ({hint})")))
    }
}

/// A try in progress. What it has learnt stays here, so that it is recorded however the try ends.
struct Trial<'a> {
    runner: &'a Runner,
    task: Task<'a>,
    attempt: Attempt,
    clock: Clock<'a>,
    events: Vec<transcript::Event>,
    /// Those of the latest turn.
    changes: Changes,
    /// How the agent's latest turn was cut short or went wrong, in words.
    mishap: Option<String>,
    stderr: String,
    /// Each service's name and output.
    service_logs: Vec<(String, String)>,
    aliases: Aliases,
}

/// Runs one try, and saves it.
pub async fn run(runner: &Runner, slot: Slot, image: &Image, retries: u32) -> Attempt {
    let task = runner.plan.task(slot);
    let attempt = Attempt { retries, started: Some(Timestamp::now()), ..task.blank() };
    (runner.observer)(Event::Started(&attempt));
    let mut trial = Trial {
        runner,
        task,
        attempt,
        clock: Clock::start(slot.id, &runner.observer),
        events: Vec::new(),
        changes: Changes::default(),
        mishap: None,
        stderr: String::new(),
        service_logs: Vec::new(),
        aliases: Aliases::default(),
    };
    let graded = Box::pin(trial.drive(image)).await;
    tokio::task::block_in_place(|| trial.save(graded))
}

impl<'a> Trial<'a> {
    async fn drive(&mut self, image: &Image) -> Result<Graded, Unscored> {
        let (runner, task) = (self.runner, self.task);
        let probe = self.unless_interrupted(Cause::Setup, runner.lab.probe(task, image)).await?;
        let rehearsal = self.unless_interrupted(Cause::Provider, self.rehearsal()).await?;
        let session = self.session(rehearsal.as_ref()).map_err(|error| Unscored::from_error(Cause::Setup, &error))?;
        let mut bench =
            self.unless_interrupted(Cause::Sandbox, Box::pin(runner.lab.open(task, image, session))).await?;
        self.aliases = Aliases::of_sandbox(&bench.sandbox);

        let mut grader = self.grader(&probe);
        let conversed = match Box::pin(self.start_services(&mut bench)).await {
            Ok(()) => {
                let noting = spending::keep_noting(&runner.archive, &bench.uplink.session, self.attempt.clone());
                tokio::select! {
                    conversed = Box::pin(self.converse(&bench, &mut grader)) => conversed,
                    never = noting => match never {},
                }
            }
            Err(unscored) => Err(unscored),
        };
        // What was running when the sandbox died is not to blame, and a new sandbox may do better.
        let conversed = conversed.map_err(|unscored| match unscored.cause {
            Cause::Agent | Cause::Setup if bench.sandbox.is_closed() => Unscored { cause: Cause::Sandbox, ..unscored },
            _ => unscored,
        });
        self.clock.enter(PhaseName::Cleanup);
        self.read_meter(&bench);
        self.service_logs = bench.services.logs().await;
        runner.lab.composer.announce(task, &bench.services);
        bench.stop().await;
        drop(bench);
        conversed?;

        if grader.needs_judge() && runner.judge.is_some() {
            self.clock.enter(PhaseName::Judge);
        }
        self.unless_interrupted(Cause::Check, async { Ok(grader.finish(runner.judge.as_ref()).await) }).await
    }

    /// Runs a step of the current phase. Its error has `cause`, and names the phase.
    async fn unless_interrupted<T>(&self, cause: Cause, step: impl Future<Output = Result<T>>) -> Result<T, Unscored> {
        match self.runner.interrupt.token.run_until_cancelled(step).await {
            Some(result) => result.map_err(|error| {
                Unscored::from_error(cause, &error.context(format!("in the {} phase", self.clock.phase().as_str())))
            }),
            None => Err(Unscored::new(Cause::Interrupted, super::INTERRUPTED)),
        }
    }

    async fn rehearsal(&self) -> Result<Option<ScriptedModel>> {
        let harness = self.task.harness;
        if !self.runner.plan.rehearse || harness.providers().is_empty() {
            return Ok(None);
        }
        Ok(Some(ScriptedModel::start(harness.rehearsal(self.task.case, self.task.environment())).await?))
    }

    fn session(&self, rehearsal: Option<&ScriptedModel>) -> Result<SessionSpec> {
        let Task { plan, case, harness, .. } = self.task;
        let mut providers = Vec::new();
        for name in harness.providers() {
            providers.push(match rehearsal {
                Some(model) => Access::rehearsal(self.runner.plan.providers.get(name)?.clone(), &model.url())?,
                None => self.runner.access(harness, name)?,
            });
        }
        Ok(SessionSpec {
            providers,
            web_search: harness.web_search(),
            budget: plan.attempt_budget,
            markers: harness.markers(self.task.environment()),
            prompts: (0..case.turns.len()).filter_map(|index| self.task.turn(index).prompt.clone()).collect(),
            ..session_for(self.task.environment(), &self.runner.lab.keys)?
        })
    }

    fn grader<'p>(&self, probe: &'p Probe) -> Grader<'p>
    where
        'a: 'p,
    {
        let Task { plan, case, harness, .. } = self.task;
        Grader::new(score::Task {
            eval: &plan.eval,
            case,
            environment: self.task.environment(),
            probe,
            keeper: &self.runner.archive,
            no_agent: harness.kind() == Kind::None,
        })
    }

    async fn converse(&mut self, bench: &Bench, grader: &mut Grader<'_>) -> Result<(), Unscored> {
        let (task, uplink) = (self.task, &bench.uplink);
        let mut variables = task.environment().env.clone();
        variables.extend(uplink.variables(Phase::Agent));
        let setup = Setup {
            environment: task.environment(),
            variables,
            session: &uplink.session,
            proxy_port: uplink.port,
            rehearse: self.runner.plan.rehearse,
            keep_servers: task.plan.eval.keep_servers,
        };
        uplink.session.enter(Phase::Agent);
        self.prepare_turn(0, bench).await?;
        let mut conversation =
            self.unless_interrupted(Cause::Agent, Box::pin(task.harness.start(&bench.sandbox, setup))).await?;

        for index in 0..task.case.turns.len() {
            if index > 0 {
                uplink.session.enter(Phase::Agent);
                if !self.prepare_turn(index, bench).await? {
                    break;
                }
            }
            let mut work = self.take_turn(index, bench, &mut conversation).await;
            let is_last = index + 1 == task.case.turns.len() || work.is_err() || self.was_cut_short();
            // What a broken or cancelled attempt changed is worth keeping too, but not worth masking why it ended.
            let captured = self.capture(bench, &mut conversation, is_last).await;
            if let Ok(work) = &mut work {
                work.changes = captured?;
            }
            let work = work?;
            self.clock.enter(PhaseName::Checks);
            let goes_on =
                self.unless_interrupted(Cause::Sandbox, Box::pin(self.grade(bench, grader, work, is_last))).await?;
            if is_last || !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// Whether a limit of the attempt's own ended the agent, so that it gets no further turn.
    fn was_cut_short(&self) -> bool {
        matches!(self.attempt.stop, Some(Stop::Timeout | Stop::Budget | Stop::OutOfMemory))
    }

    async fn capture(
        &mut self,
        bench: &Bench,
        conversation: &mut Conversation,
        is_last: bool,
    ) -> Result<Changes, Unscored> {
        self.clock.enter(PhaseName::Capture);
        let keep_servers = self.task.plan.eval.keep_servers;
        let capture = async {
            if is_last {
                conversation.end().await;
                if !keep_servers {
                    bench.sandbox.end_processes(Role::Agent).await?;
                }
            }
            bench.sandbox.changes(&bench.baseline, &bench.capture).await
        };
        self.changes = self.unless_interrupted(Cause::Sandbox, Box::pin(capture)).await?;
        let stored = tokio::task::block_in_place(|| self.runner.archive.put_changes(&self.changes));
        if let Some(turn) = self.attempt.turns.last_mut() {
            (turn.changes, turn.cut) = (stored, describe_cut(&self.changes));
        }
        Ok(self.changes.clone())
    }

    fn read_meter(&mut self, bench: &Bench) {
        let (session, attempt) = (&bench.uplink.session, &mut self.attempt);
        session.enter(Phase::Checks);
        attempt.traffic = session.traffic();
        attempt.served_models = attempt.traffic.served_models();
        attempt.waiting_seconds = clock::seconds(session.waited());
        if !self.task.harness.providers().is_empty() {
            attempt.usage =
                attempt.traffic.usage().or_else(|| Usage::total(attempt.turns.iter().map(|turn| turn.usage)));
        }
    }

    fn conclude(&mut self, graded: Result<Graded, Unscored>) {
        let attempt = &mut self.attempt;
        let graded = match graded {
            Ok(graded) => graded,
            Err(Unscored { cause, reason }) => {
                let was_stopped = matches!(cause, Cause::Interrupted | Cause::RunBudget);
                attempt.outcome = if was_stopped { Outcome::Cancelled } else { Outcome::Error };
                (attempt.cause, attempt.reason) = (Some(cause), reason);
                return;
            }
        };
        (attempt.outcome, attempt.cause, attempt.reason) = (graded.outcome, graded.cause, graded.reason);
        (attempt.checks, attempt.judge_usage) = (graded.checks, graded.judge_usage);

        if let Some(mishap) = &self.mishap {
            attempt.reason = format!("{}; {mishap}", attempt.reason);
        }
        let has_model = !self.task.harness.providers().is_empty();
        attempt.idle = has_model
            && attempt.outcome == Outcome::Fail
            && attempt.tool_calls().unwrap_or(0) == 0
            && self.changes.all().next().is_none();
    }

    fn save(mut self, graded: Result<Graded, Unscored>) -> Attempt {
        self.conclude(graded);
        self.keep_service_logs();
        let (archive, aliases, mut attempt) = (&self.runner.archive, &self.aliases, self.attempt);
        attempt.phases = self.clock.finish();
        if let Some(last) = attempt.turns.last_mut() {
            attempt.changes = std::mem::take(&mut last.changes);
        }
        if !self.events.is_empty() {
            attempt.transcript = archive.put_transcript(&self.events, aliases);
        }
        if self.changes.all().next().is_some() {
            attempt.diff = archive.put_text(&Patch::of(&self.changes).text, aliases);
        }
        if attempt.stop != Some(Stop::Finished) || attempt.outcome == Outcome::Error {
            let content = Some(&self.stderr)
                .filter(|text| !text.trim().is_empty())
                .and_then(|text| archive.put_text(text, aliases));
            attempt.logs.extend(content.map(|content| Log { name: "agent stderr".into(), content }));
        }
        let attempt = archive.clean(&attempt, aliases).unwrap_or_else(|error| {
            // Only a secret that spells one of the record's own words, such as `pass`, can cause this.
            let reason = format!("the attempt could not be stored without revealing a secret: {error}");
            Attempt {
                usage: attempt.usage,
                ..self.task.unrun(Outcome::Error, Cause::Setup, archive.clean_text(&reason, aliases))
            }
        });
        archive.save(&attempt);
        attempt
    }
}
