//! Carries out a plan: prepares the cells, dispatches the attempts, and concludes the record.

mod archive;
mod attempt;
mod backend;
mod control;
mod dispatch;
mod events;
mod images;
mod interrupt;
mod lab;
mod memo;
mod prepare;
mod rescore;
mod resume;
mod schedule;
mod services;
mod uplink;
pub mod verify;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use backend::connect;
pub use events::{Event, Observer};
pub use interrupt::Interrupt;
pub use rescore::Rescore;
pub use resume::resumed_request;

use crate::gateway::Access;
use crate::harness::Harness;
use crate::plan::{Grants, Plan, Request};
use crate::record::store::{RunWriter, Store, StoredRun};
use crate::record::{Cause, Record, RunState, Usage, Verdict};
use crate::sandbox::{Backend, Sweep};
use crate::score::Judge;
use crate::{report, stats};
use archive::{Aliases, Archive};
use lab::Lab;

const INTERRUPTED: &str = "the run was interrupted";

/// All that a run needs, checked and ready.
pub struct Run {
    pub plan: Plan,
    pub grants: Grants,
    pub backend: Backend,
    pub observer: Observer,
    pub interrupt: Interrupt,
}

/// A run that has ended, in whatever way.
pub struct Ended {
    pub record: Record,
    pub stored: StoredRun,
}

/// What the dispatcher and the attempts share.
struct Runner {
    plan: Plan,
    lab: Lab,
    archive: Archive,
    judge: Option<Judge>,
    observer: Observer,
    interrupt: Interrupt,
    /// Cancelled by an interrupt, and when the run's time is spent. Checks of finished work outlast the latter.
    stop_agents: CancellationToken,
}

impl Run {
    /// Runs the plan as a new run in `store`. With its `request`, the run can be resumed.
    pub async fn start(self, store: &Store, request: Option<&Request>) -> Result<Ended> {
        let (header, equipment) = (self.header(), self.equip()?);
        let writer = store.create(&header)?;
        request.map_or(Ok(()), |request| resume::save_request(&writer, request))?;
        self.execute(equipment, writer, header).await
    }

    /// Runs those of an earlier run's attempts that were not scored.
    pub async fn resume(self, store: &Store, run: &StoredRun, request: &Request) -> Result<Ended> {
        let (writer, earlier) = store.reopen(run)?;
        let header = resume::continued(&earlier, self.header())?;
        let equipment = self.equip()?;
        resume::save_request(&writer, request)?;
        // A kill leaves Compose projects, and containers that had not started.
        if let Err(error) = self.backend.clean(Sweep::default()).await {
            log::warn!("what the run left was not removed, which `evalctl clean` does: {error:#}");
        }
        self.execute(equipment, writer, header).await
    }

    /// It comes before anything is stored, so that a bad setting leaves no empty run.
    fn equip(&self) -> Result<(Lab, Option<Judge>)> {
        let plan = &self.plan;
        let lab = Lab::new(plan, self.grants.keys.clone(), self.backend.clone(), self.observer.clone())?;
        let judge = Judge::new(&plan.project.judge, plan.judged_evals(), &plan.providers, &lab.keys, &lab.gateway)?;
        Ok((lab, judge))
    }

    fn header(&self) -> Record {
        let mut header = Record { sandbox: backend::sandbox_info(&self.backend), ..self.plan.header() };
        // A prompt or a warning may quote the project's path.
        let root = self.plan.project.root.to_string_lossy();
        header.warnings.iter_mut().for_each(|warning| *warning = warning.replace(&format!("{root}/"), ""));
        header
    }

    async fn execute(self, (lab, judge): (Lab, Option<Judge>), writer: RunWriter, mut record: Record) -> Result<Ended> {
        let began = Instant::now();
        let Self { plan, grants, observer, interrupt, .. } = self;
        let runner = Arc::new(Runner {
            judge,
            lab,
            archive: Archive::new(writer, grants.redactor, &plan.project.root),
            stop_agents: interrupt.token.child_token(),
            plan,
            observer,
            interrupt,
        });
        let attempted = Box::pin(runner.attempt_all(&mut record)).await;
        runner.lab.shutdown().await;
        (runner.observer)(Event::Done);
        attempted?;

        record.duration_seconds = ((record.duration_seconds + began.elapsed().as_secs_f64()) * 1000.0).round() / 1000.0;
        runner.conclude(&mut record);
        Ok(Ended { record, stored: runner.archive.writer.run().clone() })
    }
}

impl Runner {
    async fn attempt_all(self: &Arc<Self>, record: &mut Record) -> Result<()> {
        // A budget is for the whole run, so what was spent before a resume counts.
        record.tally();
        self.lab.gateway.ledger().charge(&record.usage.unwrap_or(Usage::ZERO));
        let _timer = self.plan.budget.time.map(|budget| {
            let (left, stop) =
                (budget.saturating_sub(Duration::from_secs_f64(record.duration_seconds)), self.stop_agents.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(left).await;
                stop.cancel();
            }))
        });

        let preparing = async { tokio::join!(prepare::prepare(self), self.lab.warm_up()).0 };
        let cells = self.stop_agents.run_until_cancelled(preparing).await.unwrap_or_default();
        cells.describe(self, record).await?;
        self.archive.writer.save_header(record)?;
        dispatch::run_attempts(self, &cells, record).await;
        self.stop_agents.run_until_cancelled(self.ask_questions(record)).await;
        Ok(())
    }

    /// The attempts are paid for by now, so a question that cannot be asked is only a warning.
    async fn ask_questions(&self, record: &mut Record) {
        let Some(judge) = &self.judge else { return };
        for eval in self.plan.judged_evals().filter(|eval| !eval.questions.is_empty()) {
            match judge.compare(eval, &record.attempts, self.archive.writer.run(), &self.archive).await {
                Ok(answers) => record.questions.extend(answers),
                Err(error) => {
                    self.warn(record, &format!("the questions of `{}` went unanswered: {error:#}", eval.name))
                }
            }
        }
    }

    fn warn(&self, record: &mut Record, warning: &str) {
        let warning = self.archive.clean_text(warning, &Aliases::default());
        (self.observer)(Event::Warning(&warning));
        record.warnings.push(warning);
    }

    fn conclude(&self, record: &mut Record) {
        let unmetered: usize = record.attempts.iter().map(|attempt| attempt.traffic.unmetered_calls()).sum();
        if unmetered > 0 {
            self.warn(record, &format!("{unmetered} model replies reported no usage, so their cost is unknown and no budget could count them"));
        }
        record.state = if self.interrupt.exit_code().is_some() { RunState::Interrupted } else { RunState::Finished };
        record.tally();
        stats::conclude(record);
        record.exit_code = self.interrupt.exit_code().unwrap_or(record.exit_code);

        self.archive.noting(self.archive.writer.finish(record, &report::summary_markdown(record)));
        if let Some(failure) = self.archive.failure() {
            self.warn(record, &format!("not all of this run could be saved: {failure}"));
            (record.verdict, record.exit_code) = (Verdict::Error, record.exit_code.max(Verdict::Error.exit_code()));
            self.archive.noting(self.archive.writer.finish(record, &report::summary_markdown(record)));
        }
    }

    fn access(&self, harness: &Harness, provider: &str) -> Result<Access> {
        let provider = self.plan.providers.get(provider)?;
        Ok(Access::new(provider.clone(), self.lab.keys.credential(provider, harness.takes_token())?))
    }

    /// Why no attempt of `harness` can work, once a provider has rejected its key.
    fn rejected_key(&self, harness: &Harness) -> Option<String> {
        let rejection = |provider: &String| self.lab.gateway.rejection(&self.access(harness, provider).ok()?);
        let halt = harness.providers().iter().filter(|_| !self.plan.rehearse).find_map(rejection)?;
        Some(self.archive.clean_text(&halt.to_string(), &Aliases::default()))
    }

    /// Why agents may not go on, if they may not.
    fn agents_stopped(&self) -> Option<(Cause, String)> {
        self.stop_agents.is_cancelled().then(|| self.why_agents_stopped())
    }

    async fn until_agents_stop(&self) -> (Cause, String) {
        self.stop_agents.cancelled().await;
        self.why_agents_stopped()
    }

    fn why_agents_stopped(&self) -> (Cause, String) {
        match self.plan.budget.time.filter(|_| self.interrupt.exit_code().is_none()) {
            Some(time) => (
                Cause::RunBudget,
                format!("the run's budget of {} is spent", report::text::duration(time.as_secs_f64())),
            ),
            None => (Cause::Interrupted, INTERRUPTED.to_owned()),
        }
    }
}
