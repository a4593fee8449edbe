//! Keeps `jobs` attempts going, retries those that broke, and stops when told to or when money or
//! time runs out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evalctl_record::stats::{Schedule, Slot};
use evalctl_record::{Attempt, Cause, Outcome, Record};
use tokio::task::{self, JoinSet};

use super::prepare::PreparedArms;
use super::sandboxes::Sandboxes;
use super::spoilt::Spoilt;
use super::{ActiveRun, Event, attempt, reuse};
use crate::plan::PlannedAttempt;

/// The wait before a retry, times its number. Without it, a fault that is over in a moment would
/// use up every try.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How often an attempt is tried again after the machine voided its try, whatever `retries` says.
const FREE_RETRIES: u32 = 2;
/// How long an engine may take to come back.
const LONGEST_ENGINE_WAIT: Duration = Duration::from_secs(90);
const ENGINE_POLL: Duration = Duration::from_millis(500);

/// Runs every attempt that `record` does not hold yet, and puts them all in it.
pub async fn run_attempts(
    run: &Arc<ActiveRun>,
    sandboxes: &Arc<Sandboxes>,
    arms: &PreparedArms,
    record: &mut Record,
) {
    let kept = std::mem::take(&mut record.attempts);
    let retried = std::mem::take(&mut record.retried);
    run.tell(Event::Ready {
        total: run.plan.attempt_count(),
        done: kept.len(),
    });

    let mismatched: Vec<_> = kept
        .iter()
        .filter(|it| !it.mismatches.is_empty())
        .cloned()
        .collect();

    let mut dispatcher = Dispatcher {
        run,
        sandboxes,
        arms,
        header: record,
        schedule: Schedule::new(record, kept),
        tasks: JoinSet::new(),
        running: HashMap::new(),
        earlier_tries: retried
            .iter()
            .filter(|attempt| reuse::was_lost(attempt))
            .map(|attempt| (attempt.id, attempt.retries + 1))
            .collect(),
        retried,
        engine_is_lost: false,
        spoilt: Spoilt::default(),
    };
    for attempt in &mismatched {
        dispatcher.drop_spoilt_arms(attempt);
    }
    dispatcher.dispatch().await;
    let Dispatcher {
        schedule,
        retried,
        earlier_tries,
        ..
    } = dispatcher;
    record.cut_short = schedule.cut_short();
    record.attempts = schedule.into_attempts();
    record.retried = retried;

    // Tries of one attempt are ordered by `retries`. An attempt that was tried before a resume and
    // then dropped has an entry that never started, and that entry must still sort after the tries.
    for attempt in record
        .attempts
        .iter_mut()
        .filter(|attempt| attempt.started.is_none())
    {
        attempt.retries = earlier_tries.get(&attempt.id).copied().unwrap_or(0);
    }
}

struct Dispatcher<'a> {
    run: &'a Arc<ActiveRun>,
    sandboxes: &'a Arc<Sandboxes>,
    arms: &'a PreparedArms,
    header: &'a Record,
    schedule: Schedule,
    tasks: JoinSet<Attempt>,
    running: HashMap<task::Id, RunningTry>,
    /// The tries that went unscored and were followed by another, before a resume too.
    retried: Vec<Attempt>,
    /// By attempt: how many of its tries were lost.
    earlier_tries: HashMap<u32, u32>,
    engine_is_lost: bool,
    spoilt: Spoilt,
}

#[derive(Clone, Copy)]
struct RunningTry {
    slot: Slot,
    /// How often this process has retried the attempt. A resume gives each attempt its retries
    /// anew.
    retries: u32,
    /// How many further tries it had that were not counted as retries.
    free_retries: u32,
}

impl Dispatcher<'_> {
    async fn dispatch(&mut self) {
        if let Some((cause, reason)) = self.run.agents_stopped() {
            self.schedule
                .drop_waiting(|_| true, Outcome::Cancelled, cause, &reason);
        }
        for failure in self.arms.failures(&self.run.plan) {
            self.schedule.drop_waiting(
                |slot| failure.rules_out(slot),
                Outcome::Error,
                Cause::Setup,
                failure.reason,
            );
        }
        loop {
            self.fill_jobs();
            for (count, reason) in self.schedule.take_dropped() {
                self.run.tell(Event::Dropped {
                    count,
                    reason: &reason,
                });
            }
            let Some((running, attempt)) = self.next_ended().await else {
                return;
            };
            if matches!(attempt.cause, Some(Cause::Sandbox | Cause::Agent)) && !self.engine_is_lost
            {
                self.wait_for_engine().await;
            }
            self.retry_or_finish(running, attempt);
        }
    }

    /// Waits for a try to end. `None` when none is running.
    async fn next_ended(&mut self) -> Option<(RunningTry, Attempt)> {
        match self.tasks.join_next_with_id().await? {
            Ok((id, attempt)) => Some((self.take_running(id), attempt)),
            // A bug of ours costs one attempt, and not the run.
            Err(panic) => {
                let running = self.take_running(panic.id());
                let planned = PlannedAttempt::of(&self.run.plan, running.slot);
                Some((
                    running,
                    planned.error_entry(Cause::Sandbox, format!("evalctl failed: {panic}")),
                ))
            }
        }
    }

    fn take_running(&mut self, id: task::Id) -> RunningTry {
        self.running
            .remove(&id)
            .expect("every task is noted when it is spawned")
    }

    /// Holds back every start while the engine restarts, or else each waiting attempt would break
    /// in turn.
    async fn wait_for_engine(&mut self) {
        let engine_answers = async || self.sandboxes.backend.answers().await;
        let until_it_answers = async {
            if engine_answers().await {
                return;
            }
            self.run.tell(Event::Warning(
                "the engine does not answer; waiting for it to come back",
            ));
            while !engine_answers().await {
                tokio::time::sleep(ENGINE_POLL).await;
            }
        };
        let waiting = tokio::time::timeout(LONGEST_ENGINE_WAIT, until_it_answers);
        let waited = self.run.stop_agents.run_until_cancelled(waiting).await;
        self.engine_is_lost = matches!(waited, Some(Err(_timed_out)));
    }

    fn fill_jobs(&mut self) {
        let run = self.run;
        let plan = &run.plan;
        while self.tasks.len() < plan.jobs()
            && let Some(slot) = self.schedule.next()
        {
            let obstacle_to = |slot| run.obstacle(PlannedAttempt::of(plan, slot));
            if let Some((cause, reason)) = self.stop_reason() {
                self.schedule.put_back(slot);
                self.schedule
                    .drop_waiting(|_| true, Outcome::Cancelled, cause, &reason);
            } else if let Some(obstacle) = obstacle_to(slot) {
                let meets_it = |other| obstacle_to(other).as_ref() == Some(&obstacle);
                let (outcome, cause, reason) = &obstacle;
                self.schedule.put_back(slot);
                self.schedule
                    .drop_waiting(meets_it, *outcome, *cause, reason);
            } else {
                self.start(RunningTry {
                    slot,
                    retries: 0,
                    free_retries: 0,
                });
            }
        }
    }

    /// Why no further try may start, if none may.
    fn stop_reason(&self) -> Option<(Cause, String)> {
        if let Some(stop) = self.run.agents_stopped() {
            return Some(stop);
        }
        if self.engine_is_lost {
            return Some((
                Cause::Sandbox,
                "the engine stopped answering; once it is back, use --resume".into(),
            ));
        }
        if let Some(failure) = self.run.archive.failure() {
            return Some((
                Cause::Interrupted,
                format!("results can no longer be saved: {failure}"),
            ));
        }
        self.run
            .runtime
            .spent_budget()
            .map(|reason| (Cause::RunBudget, reason))
    }

    fn start(&mut self, running: RunningTry) {
        let RunningTry { slot, retries, .. } = running;
        self.run.runtime.charge_try();
        let image = self
            .arms
            .image(slot)
            .cloned()
            .expect("the attempts of unprepared arms were dropped");
        let planned = PlannedAttempt::of(&self.run.plan, slot);
        let entry = Attempt {
            retries: self.earlier_tries.get(&slot.id).copied().unwrap_or(0),
            fingerprint: planned.fingerprint(self.header),
            ..planned.blank_entry()
        };
        let run = self.run.clone();
        let sandboxes = self.sandboxes.clone();
        let handle = self.tasks.spawn(async move {
            if retries > 0 {
                run.stop_agents
                    .run_until_cancelled(tokio::time::sleep(RETRY_PAUSE * retries))
                    .await;
            }
            attempt::run_try(&run, &sandboxes, slot, &image, entry).await
        });
        self.running.insert(handle.id(), running);
    }

    /// The try that follows one that has ended, if another could do better.
    fn next_try(&self, mut running: RunningTry, attempt: &Attempt) -> Option<RunningTry> {
        let cause = attempt.cause?;
        let planned = PlannedAttempt::of(&self.run.plan, running.slot);
        if self.stop_reason().is_some() || self.run.obstacle(planned).is_some() {
            return None;
        }
        // A try that showed its arm to be another than was named must stay in view.
        if !attempt.mismatches.is_empty() {
            return None;
        }
        let retries = planned.eval_plan.retries;
        match cause {
            Cause::Host if running.free_retries < FREE_RETRIES => running.free_retries += 1,
            Cause::Sandbox | Cause::Agent | Cause::Provider if running.retries < retries => {
                running.retries += 1;
            }
            // Another try cannot mend a rejected key, a broken check or a skill that the agent does
            // not offer.
            _ => return None,
        }
        Some(running)
    }

    fn drop_spoilt_arms(&mut self, attempt: &Attempt) {
        let useless = self.spoilt.add(attempt, self.header);
        if useless.is_empty() {
            return;
        }
        let plan = &self.run.plan;
        let is_useless = |slot: Slot| {
            let entry = PlannedAttempt::of(plan, slot).blank_entry();
            entry.eval == attempt.eval && useless.contains(&entry.arm())
        };
        let reason = format!("there can be no verdict, after attempt {}", attempt.id);
        self.schedule
            .drop_waiting(is_useless, Outcome::Skipped, Cause::Withheld, &reason);
    }

    fn retry_or_finish(&mut self, running: RunningTry, attempt: Attempt) {
        let slot = running.slot;
        let run = self.run;
        let planned = PlannedAttempt::of(&run.plan, slot);
        let next_try = self.next_try(running, &attempt);
        let will_retry = next_try.is_some();
        run.tell(Event::Finished {
            attempt: &attempt,
            run: run.archive.writer.run(),
            will_retry,
        });

        if let Some(next_try) = next_try {
            self.earlier_tries.insert(slot.id, attempt.retries + 1);
            self.retried.push(attempt);
            self.start(next_try);
            return;
        }
        self.drop_spoilt_arms(&attempt);
        let went_wrong = match attempt.outcome {
            Outcome::Error => true,
            Outcome::Fail => !planned.is_expected_to_fail(),
            Outcome::Pass | Outcome::Skipped | Outcome::Cancelled => false,
        };
        self.schedule.finish(slot, attempt);
        if went_wrong && run.plan.fail_fast {
            let reason = format!("--fail-fast stopped the run at attempt {}", slot.id);
            self.schedule
                .drop_waiting(|_| true, Outcome::Skipped, Cause::FailFast, &reason);
        }
    }
}
