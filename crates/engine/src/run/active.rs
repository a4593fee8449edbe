//! One plan while it runs: its store, its judge, and the end of its record.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use evalctl_base::text::duration;
use evalctl_gateway::Access;
use evalctl_record::store::{RunWriter, StoredRun};
use evalctl_record::{Cause, Outcome, Record, RunState, Usage, Verdict, stats};
use indexmap::IndexSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::archive::{Aliases, Archive};
use super::prepare::PreparedArms;
use super::sandboxes::Sandboxes;
use super::{Event, INTERRUPTED, Runtime, dispatch, resume, reuse};
use crate::harness::Harness;
use crate::mock::Recorder;
use crate::plan::{Plan, PlannedAttempt};
use crate::score::Judge;
use crate::stand_in::StandIns;

/// A run that has ended, in whatever way.
pub struct FinishedRun {
    pub record: Record,
    pub stored: StoredRun,
}

/// What a run's attempts share.
pub struct ActiveRun {
    pub runtime: Runtime,
    pub plan: Arc<Plan>,
    pub archive: Archive,
    pub(super) judge: Option<Judge>,
    pub(super) stand_ins: StandIns,
    recorder: Recorder,
    /// Cancelled by an interrupt, and when the run's time is spent. Checks of finished work outlast
    /// the latter.
    pub(super) stop_agents: CancellationToken,
    began: Instant,
    warnings: Mutex<IndexSet<String>>,
}

impl ActiveRun {
    /// The store is opened last, so that a bad setting or a missing key leaves no empty run in it.
    pub fn begin(
        runtime: &Runtime,
        plan: Arc<Plan>,
        open_store: impl FnOnce() -> Result<RunWriter>,
    ) -> Result<Self> {
        let grants = plan.grants()?;
        if !plan.host_models().is_empty() {
            plan.require_permission(&runtime.options().consent)?;
        }
        let judge = Judge::new(
            &plan.project.judge,
            plan.judged_evals(),
            &plan.providers,
            &grants.keys,
            runtime.gateway(),
        )?;
        let stand_ins = StandIns::new(&plan, &grants.keys, runtime.gateway())?;
        let archive = Archive::new(open_store()?, grants.redactor.clone(), &plan.project.root);
        Ok(Self {
            runtime: runtime.clone(),
            plan,
            archive,
            judge,
            stand_ins,
            recorder: Recorder::default(),
            stop_agents: runtime.interrupt().token.child_token(),
            began: Instant::now(),
            warnings: Mutex::default(),
        })
    }

    /// Prepares every arm, runs the attempts that `record` does not hold yet, and concludes it.
    pub(super) async fn attempt_all(
        self,
        sandboxes: Arc<Sandboxes>,
        mut record: Record,
    ) -> Result<FinishedRun> {
        let run = Arc::new(self);
        let _timer = run.start_timer();
        let attempted = Box::pin(run.prepare_and_dispatch(&sandboxes, &mut record)).await;
        run.runtime.forget_failures();
        run.tell(Event::Done);
        attempted?;
        run.stop_agents
            .run_until_cancelled(run.ask_questions(&mut record))
            .await;

        let unmetered: usize = record
            .attempts
            .iter()
            .map(|attempt| attempt.traffic.unmetered_calls())
            .sum();
        if unmetered > 0 {
            run.warn(&format!(
                "{unmetered} model replies reported no usage, so their cost is unknown; budgets counted an estimate from their size"
            ));
        }
        Ok(run.conclude(record))
    }

    /// Stops the agents when the budget's time is spent. Dropping the handle ends the timer.
    fn start_timer(&self) -> Option<AbortOnDropHandle<()>> {
        let time_left = self.runtime.time_left()?;
        let stop_agents = self.stop_agents.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(time_left).await;
            stop_agents.cancel();
        })))
    }

    async fn prepare_and_dispatch(
        self: &Arc<Self>,
        sandboxes: &Arc<Sandboxes>,
        record: &mut Record,
    ) -> Result<()> {
        if let Some(judge) = &self.judge {
            self.stop_agents
                .run_until_cancelled(Box::pin(judge.try_out()))
                .await;
        }
        let trying = Box::pin(self.stand_ins.try_out());
        self.stop_agents.run_until_cancelled(trying).await;
        let preparing = async {
            let (prepared, ()) =
                tokio::join!(PreparedArms::of(self, sandboxes), sandboxes.warm_up());
            prepared
        };
        // When the run is stopped meanwhile, no arm is ready, and the dispatcher cancels every
        // attempt.
        let prepared = self
            .stop_agents
            .run_until_cancelled(preparing)
            .await
            .unwrap_or_default();
        prepared
            .describe_in(record, &self.plan, &sandboxes.backend)
            .await?;
        let grading = Box::pin(resume::grade_kept_work(self, record));
        self.stop_agents.run_until_cancelled(grading).await;
        super::texts::keep(self, record);
        self.archive.writer.save_header(record)?;
        if self.plan.reuse.is_some() {
            let reusing = Box::pin(reuse::fill(self, &prepared, record));
            self.stop_agents
                .run_until_cancelled(reusing)
                .await
                .transpose()?;
        }
        dispatch::run_attempts(self, sandboxes, &prepared, record).await;
        Ok(())
    }

    /// The attempts are paid for by now, so a question that cannot be asked is only a warning.
    pub async fn ask_questions(&self, record: &mut Record) {
        let Some(judge) = &self.judge else { return };
        for eval in self
            .plan
            .judged_evals()
            .filter(|eval| !eval.questions.is_empty())
        {
            match judge
                .compare(
                    eval,
                    &record.attempts,
                    self.archive.writer.run(),
                    &self.archive,
                )
                .await
            {
                Ok(answers) => record.questions.extend(answers),
                Err(error) => self.warn(&format!(
                    "the questions of `{}` went unanswered: {error:#}",
                    eval.name
                )),
            }
        }
    }

    /// Gives the record its totals, statistics and verdict, and saves it.
    pub fn conclude(&self, mut record: Record) -> FinishedRun {
        self.runtime.charge_time(self.began.elapsed());
        let seconds = record.duration_seconds + self.began.elapsed().as_secs_f64();
        record.duration_seconds = (seconds * 1000.0).round() / 1000.0;

        let signal_exit_code = self.runtime.interrupt().exit_code();
        record.state = if signal_exit_code.is_some() {
            RunState::Interrupted
        } else {
            RunState::Finished
        };
        let probes = self.runtime.gateway().take_probe_usage();
        record.probe_usage = Usage::total([record.probe_usage, probes]);
        record.tally();
        stats::conclude(&mut record);
        record.exit_code = signal_exit_code.unwrap_or(record.exit_code);
        self.save(&mut record);

        // A run with a gap in what was saved must not look whole. The second save may fail too, but
        // is worth a try.
        if let Some(failure) = self.archive.failure() {
            self.warn(&format!("not all of this run could be saved: {failure}"));
            record.verdict = Verdict::Error;
            record.exit_code = record.exit_code.max(Verdict::Error.exit_code());
            self.save(&mut record);
        }
        FinishedRun {
            record,
            stored: self.archive.writer.run().clone(),
        }
    }

    fn save(&self, record: &mut Record) {
        let warnings = self
            .warnings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        for warning in warnings {
            if !record.warnings.contains(&warning) {
                record.warnings.push(warning);
            }
        }
        let summary = (self.runtime.options().summarize)(record);
        self.archive
            .note_failure(self.archive.writer.finish(record, &summary));
    }

    /// It blocks.
    pub(super) fn add_to_recording(
        &self,
        path: &std::path::Path,
        seen: Vec<evalctl_spec::Exchange>,
    ) {
        let added = self
            .plan
            .grants()
            .and_then(|it| self.recorder.add(path, seen, &it.redactor));
        self.archive.note_failure(added);
    }

    pub(super) fn tell(&self, event: Event) {
        (self.runtime.observer())(event);
    }

    /// Tells the user, and keeps the warning for the record. A warning that was given before is not
    /// repeated.
    pub fn warn(&self, warning: &str) {
        let warning = self.archive.clean_text(warning, &Aliases::default());
        let is_new = self
            .warnings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(warning.clone());
        if is_new {
            self.tell(Event::Warning(&warning));
        }
    }

    /// The live provider of this name, with the key that `harness` uses for it.
    pub(super) fn live_access(&self, harness: &Harness, provider: &str) -> Result<Access> {
        let provider = self.plan.providers.get(provider)?;
        let credential = self
            .plan
            .grants()?
            .keys
            .credential(provider, harness.takes_token())?;
        Ok(Access::new(provider.clone(), credential))
    }

    /// How an attempt ends that cannot work, if that is known before it starts.
    pub(super) fn obstacle(&self, planned: PlannedAttempt) -> Option<(Outcome, Cause, String)> {
        let harness = planned.harness();
        let (outcome, cause, reason) = if let Some(reason) = self.rejected_key(harness) {
            (Outcome::Error, Cause::KeyRejected, reason)
        } else if let Some(reason) = self.runtime.outage(harness) {
            (Outcome::Cancelled, Cause::Provider, reason)
        } else if let Some(reason) = self
            .stand_ins
            .obstacle(&self.plan.stand_ins_of(planned.eval()))
        {
            (Outcome::Error, Cause::StandIn, reason)
        } else {
            let reason = self.judge.as_ref()?.obstacle(planned.eval())?;
            (Outcome::Error, Cause::Check, reason)
        };
        Some((
            outcome,
            cause,
            self.archive.clean_text(&reason, &Aliases::default()),
        ))
    }

    /// Why no attempt of `harness` can work, once a provider has rejected its key.
    fn rejected_key(&self, harness: &Harness) -> Option<String> {
        if self.plan.is_rehearsal() {
            return None;
        }
        let mut accesses = harness
            .providers()
            .iter()
            .filter_map(|name| self.live_access(harness, name).ok());
        let halt = accesses.find_map(|access| self.runtime.gateway().rejection(&access))?;
        Some(halt.to_string())
    }

    /// Why agents may not go on, if they may not.
    pub(super) fn agents_stopped(&self) -> Option<(Cause, String)> {
        if self.stop_agents.is_cancelled() {
            Some(self.why_agents_stopped())
        } else {
            None
        }
    }

    pub(super) async fn until_agents_stop(&self) -> (Cause, String) {
        self.stop_agents.cancelled().await;
        self.why_agents_stopped()
    }

    fn why_agents_stopped(&self) -> (Cause, String) {
        let was_interrupted = self.runtime.interrupt().exit_code().is_some();
        match self.runtime.time_budget() {
            Some(time) if !was_interrupted => (
                Cause::RunBudget,
                format!(
                    "the run's budget of {} is spent",
                    duration(time.as_secs_f64())
                ),
            ),
            _ => (Cause::Interrupted, INTERRUPTED.to_owned()),
        }
    }
}
