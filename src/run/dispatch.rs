//! Keeps `jobs` attempts going, retries those that broke, and stops when told to or when money or time runs out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{Id, JoinSet};

use super::prepare::Cells;
use super::schedule::Schedule;
use super::{Event, Runner, attempt};
use crate::plan::Slot;
use crate::record::{Attempt, Cause, Outcome, Record};

/// A fault that is over in a moment should not use up every try.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long an engine may take to come back.
const ENGINE_PATIENCE: Duration = Duration::from_secs(90);
const ENGINE_POLL: Duration = Duration::from_millis(500);

struct Dispatcher<'a> {
    runner: &'a Arc<Runner>,
    cells: &'a Cells,
    schedule: Schedule<'a>,
    tasks: JoinSet<Attempt>,
    /// Each running try's slot, and how often this process has retried it.
    running: HashMap<Id, (Slot, u32)>,
    retried: Vec<Attempt>,
    /// How many tries of each attempt are in `retried`.
    earlier_tries: HashMap<u32, u32>,
    /// Tries that have started, before a resume too.
    started: u64,
    engine_is_lost: bool,
}

/// Runs every attempt that `record` does not hold yet, and puts them all in it.
pub async fn run_attempts(runner: &Arc<Runner>, cells: &Cells, record: &mut Record) {
    let (kept, retried) = (std::mem::take(&mut record.attempts), std::mem::take(&mut record.retried));
    (runner.observer)(Event::Ready { total: runner.plan.slots.len(), done: kept.len() });
    let mut dispatcher = Dispatcher {
        runner,
        cells,
        started: (kept.len() + retried.len()) as u64,
        engine_is_lost: false,
        schedule: Schedule::new(&runner.plan, &record.evals, kept),
        tasks: JoinSet::new(),
        running: HashMap::new(),
        earlier_tries: retried.iter().map(|attempt| (attempt.id, attempt.retries + 1)).collect(),
        retried,
    };
    dispatcher.run().await;
    (record.attempts, record.retried) = (dispatcher.schedule.into_attempts(), dispatcher.retried);
    // Else an attempt that never restarted would not count as later than its own earlier tries.
    for attempt in record.attempts.iter_mut().filter(|attempt| attempt.started.is_none()) {
        attempt.retries = dispatcher.earlier_tries.get(&attempt.id).copied().unwrap_or(0);
    }
}

impl Dispatcher<'_> {
    async fn run(&mut self) {
        if let Some((cause, reason)) = self.runner.agents_stopped() {
            self.schedule.drop_waiting(|_| true, Outcome::Cancelled, cause, &reason);
        }
        for (eval, harness, reason) in self.cells.failures() {
            let is_affected = |slot: Slot| (slot.eval, slot.harness) == (eval, harness);
            self.schedule.drop_waiting(is_affected, Outcome::Error, Cause::Setup, reason);
        }
        loop {
            self.fill();
            for (count, reason) in self.schedule.take_dropped() {
                (self.runner.observer)(Event::Dropped { count, reason: &reason });
            }
            let Some(joined) = self.tasks.join_next_with_id().await else { return };
            let (id, ended) = joined.map_or_else(|panic| (panic.id(), Err(panic)), |(id, attempt)| (id, Ok(attempt)));
            let Some((slot, retries)) = self.running.remove(&id) else { continue };
            // A bug of ours costs one attempt, and not the run.
            let attempt = ended.unwrap_or_else(|panic| {
                self.runner.plan.task(slot).unrun(Outcome::Error, Cause::Sandbox, format!("evalctl failed: {panic}"))
            });
            if matches!(attempt.cause, Some(Cause::Sandbox | Cause::Agent)) && !self.engine_is_lost {
                self.wait_for_engine().await;
            }
            self.settle(slot, retries, attempt);
        }
    }

    /// Holds back every start while the engine restarts, or else each waiting attempt would break in turn.
    async fn wait_for_engine(&mut self) {
        let runner = self.runner;
        let answers = async {
            let mut has_warned = false;
            while runner.lab.backend.find("any image").await.is_err() {
                if !std::mem::replace(&mut has_warned, true) {
                    (runner.observer)(Event::Warning("the engine does not answer; waiting for it to come back"));
                }
                tokio::time::sleep(ENGINE_POLL).await;
            }
        };
        let waited = runner.stop_agents.run_until_cancelled(tokio::time::timeout(ENGINE_PATIENCE, answers)).await;
        self.engine_is_lost = matches!(waited, Some(Err(_)));
    }

    fn fill(&mut self) {
        while self.tasks.len() < self.runner.plan.jobs
            && let Some(slot) = self.schedule.next()
        {
            let task = self.runner.plan.task(slot);
            if let Some((cause, reason)) = self.stop_reason() {
                self.end_unrun(slot, |_| true, Outcome::Cancelled, cause, &reason);
            } else if let Some(rejection) = self.runner.rejected_key(task.harness) {
                let plan = &self.runner.plan;
                let uses_key = |other: Slot| plan.task(other).harness.providers() == task.harness.providers();
                self.end_unrun(slot, uses_key, Outcome::Error, Cause::KeyRejected, &rejection);
            } else {
                self.start(slot, 0);
            }
        }
    }

    /// Ends `slot`, which was about to start, and the waiting attempts that share its fate.
    fn end_unrun(&mut self, slot: Slot, alike: impl Fn(Slot) -> bool, outcome: Outcome, cause: Cause, reason: &str) {
        self.schedule.put_back(slot);
        self.schedule.drop_waiting(|other| other == slot || alike(other), outcome, cause, reason);
    }

    /// Why no further try may start.
    fn stop_reason(&self) -> Option<(Cause, String)> {
        let runner = self.runner;
        if let Some(reason) = runner.agents_stopped() {
            return Some(reason);
        }
        if self.engine_is_lost {
            return Some((Cause::Sandbox, "the engine stopped answering; once it is back, use --resume".into()));
        }
        if let Some(failure) = runner.archive.failure() {
            return Some((Cause::Interrupted, format!("results can no longer be saved: {failure}")));
        }
        let by_count = runner.plan.budget.attempts.filter(|most| self.started >= *most);
        let by_count = by_count.map(|most| format!("the run's budget of {most} attempts is spent"));
        let by_spend = runner.lab.gateway.ledger().check().err().map(|halt| halt.to_string());
        by_count.or(by_spend).map(|reason| (Cause::RunBudget, reason))
    }

    fn start(&mut self, slot: Slot, retries: u32) {
        self.started += 1;
        let image = self.cells.get(slot).cloned().expect("the attempts of unprepared cells were dropped");
        let runner = self.runner.clone();
        let earlier_tries = self.earlier_tries.get(&slot.id).copied().unwrap_or(0);
        let handle = self.tasks.spawn(async move {
            if retries > 0 {
                runner.stop_agents.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE * retries)).await;
            }
            attempt::run(&runner, slot, &image, earlier_tries).await
        });
        self.running.insert(handle.id(), (slot, retries));
    }

    fn settle(&mut self, slot: Slot, retries: u32, attempt: Attempt) {
        let runner = self.runner;
        let task = runner.plan.task(slot);
        // Another try cannot mend a rejected key, a broken check or a skill that the agent does not offer.
        let may_pass = matches!(attempt.cause, Some(Cause::Sandbox | Cause::Agent | Cause::Provider));
        let will_retry = may_pass && retries < task.plan.retries && self.stop_reason().is_none();
        (runner.observer)(Event::Finished { attempt: &attempt, run: runner.archive.writer.run(), will_retry });

        if will_retry {
            self.earlier_tries.insert(slot.id, attempt.retries + 1);
            self.retried.push(attempt);
            return self.start(slot, retries + 1);
        }
        let went_wrong = attempt.outcome == Outcome::Error || (attempt.outcome == Outcome::Fail && !task.may_fail());
        self.schedule.finish(slot, attempt);
        if went_wrong && runner.plan.fail_fast {
            let reason = format!("--fail-fast stopped the run at attempt {}", slot.id);
            self.schedule.drop_waiting(|_| true, Outcome::Skipped, Cause::FailFast, &reason);
        }
    }
}
