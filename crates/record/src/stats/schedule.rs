//! Which attempt starts next. It does no I/O, and knows results only through `finish`.
//!
//! Attempts start round by round. Under `--until-clear`, only the round that is due is known to be
//! needed. When that leaves a job idle, an attempt of a later round runs ahead.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::design::{ArmAt, Batch, Design};
use super::slots::{Slot, Slots};
use super::stopping::Stopper;
use crate::{Attempt, Cause, CutShort, Outcome, Record};

/// How many attempts for each job may be past the round that is due. Without a limit, one stalled
/// attempt would let the others spend the whole cap.
const AHEAD_PER_JOB: usize = 4;

pub struct Schedule {
    jobs: usize,
    running: usize,
    /// One for each batch.
    queues: Vec<Queue>,
    /// For each eval, the position of its queue.
    queue_of: Vec<usize>,
    /// The positions of the queues that may still have something to start.
    live: BTreeSet<usize>,
    /// How many attempts were dropped since the last call of `take_dropped`, and why.
    dropped: Vec<(usize, String)>,
    cut_short: Option<CutShort>,
}

impl Schedule {
    /// `kept` holds attempts that need not run, because they were scored before a resume or are
    /// reused. Each fills the slot that has its `id`.
    pub fn new(header: &Record, kept: Vec<Attempt>) -> Self {
        let design = Design::of(header);
        let slots = Arc::new(Slots::of(header));
        let mut queues = Vec::new();
        let mut queue_of = vec![0; header.evals.len()];
        for batch in design.batches() {
            for &eval in &batch.evals {
                queue_of[eval] = queues.len();
            }
            queues.push(Queue::new(&design, batch, slots.clone()));
        }
        for attempt in kept {
            if let Some(slot) = slots.with_id(attempt.id) {
                queues[queue_of[slot.eval]].end(slot, attempt);
            }
        }
        let live = (0..queues.len()).collect();
        let jobs = header.settings.jobs as usize;
        Self {
            jobs,
            running: 0,
            queues,
            queue_of,
            live,
            dropped: Vec::new(),
            cut_short: None,
        }
    }

    /// The next attempt that may start now. The caller owes a `finish` or a `put_back` for it.
    #[allow(
        clippy::should_implement_trait,
        reason = "unlike an iterator, it may give more after `None`"
    )]
    pub fn next(&mut self) -> Option<Slot> {
        let slot = self.start_due().or_else(|| self.start_ahead())?;
        self.running += 1;
        Some(slot)
    }

    /// Every queue that this passes over is either done or waiting for a running attempt, so it
    /// passes over few.
    fn start_due(&mut self) -> Option<Slot> {
        let mut from = 0;
        while let Some(&position) = self.live.range(from..).next() {
            let queue = &mut self.queues[position];
            queue.pass_ended_rounds(&mut self.dropped);
            if let Some(slot) = queue.start(queue.last_due_round()) {
                return Some(slot);
            }
            if !queue.awaits_a_look() {
                self.live.remove(&position);
            }
            from = position + 1;
        }
        None
    }

    fn start_ahead(&mut self) -> Option<Slot> {
        if self.running >= self.jobs {
            return None;
        }
        // The nearer a round is to being due, the likelier it is to be needed.
        let mut positions: Vec<_> = self.live.iter().copied().collect();
        positions.sort_by_key(|&position| self.queues[position].ahead.len());
        for position in positions {
            let queue = &mut self.queues[position];
            if queue.ahead.len() < AHEAD_PER_JOB * self.jobs
                && let Some(slot) = queue.start(queue.last_round_ahead())
            {
                queue.ahead.push(slot);
                return Some(slot);
            }
        }
        None
    }

    /// Takes the last try of an attempt that `next` gave out.
    pub fn finish(&mut self, slot: Slot, attempt: Attempt) {
        self.running -= 1;
        let queue = &mut self.queues[self.queue_of[slot.eval]];
        queue.running.retain(|running| *running != slot);
        queue.end(slot, attempt);
    }

    /// Takes back the attempt that `next` has just given out, and that did not start after all.
    pub fn put_back(&mut self, slot: Slot) {
        self.running -= 1;
        let position = self.queue_of[slot.eval];
        self.live.insert(position);
        let queue = &mut self.queues[position];
        queue.running.retain(|running| *running != slot);
        queue.ahead.retain(|ahead| *ahead != slot);
        queue.waiting.push_front(slot);
    }

    /// Ends each attempt that has not started and that `chosen` picks.
    ///
    /// Under `--until-clear`, to pick an attempt is to pick all later runs of its case in its arm.
    /// None of them gets an entry, except that an error is entered in each round that comes due.
    pub fn drop_waiting(
        &mut self,
        chosen: impl Fn(Slot) -> bool,
        outcome: Outcome,
        cause: Cause,
        reason: &str,
    ) {
        let ending = Arc::new(Ending {
            outcome,
            cause,
            reason: reason.to_owned(),
        });
        let mut count = 0;
        for &position in &self.live {
            let queue = &mut self.queues[position];
            if queue.stopper.is_none() {
                count += queue.drop_with_entries(&chosen, &ending);
                continue;
            }
            let closed = queue.close(&chosen, &ending);
            if closed > 0 && outcome != Outcome::Error && self.cut_short.is_none() {
                self.cut_short = Some(CutShort {
                    cause,
                    reason: reason.to_owned(),
                });
            }
            count += closed;
        }
        if count > 0 {
            self.dropped.push((count, reason.to_owned()));
        }
    }

    /// How many attempts were dropped since the last call, and why.
    pub fn take_dropped(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.dropped)
    }

    /// Why attempts were dropped without an entry. It belongs in the record's `cut_short`.
    pub fn cut_short(&self) -> Option<CutShort> {
        self.cut_short.clone()
    }

    /// Every attempt that has an entry.
    pub fn into_attempts(self) -> Vec<Attempt> {
        self.queues
            .into_iter()
            .flat_map(|queue| queue.ended.into_values())
            .map(|attempt| *attempt)
            .collect()
    }
}

/// How an attempt ends that never starts.
struct Ending {
    outcome: Outcome,
    cause: Cause,
    reason: String,
}

/// The attempts of one batch.
struct Queue {
    slots: Arc<Slots>,
    evals: Vec<usize>,
    /// The most runs that any of its evals has.
    cap: u32,
    /// `None` when every round runs.
    stopper: Option<Stopper>,
    /// How many rounds have been put in `waiting`.
    opened: u32,
    /// In the order in which they start.
    waiting: VecDeque<Slot>,
    running: Vec<Slot>,
    /// The attempts that have started, and whose round is not due yet.
    ahead: Vec<Slot>,
    /// The last try of each attempt that has ended, by its id.
    ended: BTreeMap<u32, Box<Attempt>>,
    /// Each arm and case that starts no more attempts, and why.
    closed: HashMap<(ArmAt, usize), Arc<Ending>>,
}

impl Queue {
    fn new(design: &Design, batch: Batch, slots: Arc<Slots>) -> Self {
        let mut stopper = None;
        if design.stops_early(batch.evals[0]) {
            stopper = Some(Stopper::new(design, &batch));
        }
        Self {
            slots,
            cap: batch
                .evals
                .iter()
                .map(|&eval| design.evals[eval].runs)
                .max()
                .unwrap_or(0),
            evals: batch.evals,
            stopper,
            opened: 0,
            waiting: VecDeque::new(),
            running: Vec::new(),
            ahead: Vec::new(),
            ended: BTreeMap::new(),
            closed: HashMap::new(),
        }
    }

    /// The last round that is known to be needed.
    fn last_due_round(&self) -> u32 {
        match &self.stopper {
            Some(stopper) => stopper.due_round().min(self.cap),
            None => self.cap,
        }
    }

    fn last_round_ahead(&self) -> u32 {
        let limit = self.stopper.as_ref().map(Stopper::last_round_ahead);
        limit.unwrap_or(u32::MAX).min(self.cap)
    }

    fn awaits_a_look(&self) -> bool {
        self.stopper.as_ref().is_some_and(Stopper::goes_on)
    }

    /// The slots of one round that have no entry yet.
    fn unfilled(&self, run: u32) -> Vec<Slot> {
        let slots = self
            .evals
            .iter()
            .flat_map(|&eval| self.slots.round(eval, run));
        slots
            .filter(|slot| !self.ended.contains_key(&slot.id))
            .collect()
    }

    fn open_round(&mut self) {
        self.opened += 1;
        let slots = self.unfilled(self.opened);
        self.waiting.extend(
            slots
                .into_iter()
                .filter(|slot| !self.closed.contains_key(&arm_and_case(*slot))),
        );
    }

    /// The first waiting slot, unless it is after `last_round`.
    fn peek(&mut self, last_round: u32) -> Option<Slot> {
        while self.waiting.is_empty() && self.opened < last_round {
            self.open_round();
        }
        self.waiting
            .front()
            .copied()
            .filter(|slot| slot.run <= last_round)
    }

    fn start(&mut self, last_round: u32) -> Option<Slot> {
        let slot = self.peek(last_round)?;
        self.waiting.pop_front();
        self.running.push(slot);
        Some(slot)
    }

    fn end(&mut self, slot: Slot, attempt: Attempt) {
        if let Some(stopper) = &mut self.stopper {
            stopper.add(arm_of(slot), slot.case, slot.run, &attempt);
        }
        self.ended.insert(slot.id, Box::new(attempt));
    }

    fn end_unstarted(&mut self, slot: Slot, ending: &Ending) {
        let Ending {
            outcome,
            cause,
            reason,
        } = ending;
        let blank = self.slots.blank(slot);
        self.end(
            slot,
            Attempt {
                outcome: *outcome,
                cause: Some(*cause),
                reason: reason.clone(),
                ..blank
            },
        );
    }

    /// Lets the stopper look at each due round that has ended, and closes the arms that it needs no
    /// more.
    fn pass_ended_rounds(&mut self, dropped: &mut Vec<(usize, String)>) {
        while self.awaits_a_look() {
            let round = self.last_due_round();
            if self.peek(round).is_some()
                || self
                    .running
                    .iter()
                    .any(|slot| slot.run == round && self.needs(*slot))
            {
                return;
            }
            self.enter_errors(round);
            let Some(stopper) = &mut self.stopper else {
                return;
            };
            let settled = stopper.look();
            self.ahead.retain(|slot| slot.run > round + 1);
            if settled.is_empty() {
                continue;
            }
            let reason = if stopper.watched().is_empty() {
                format!("--until-clear stopped after round {round}")
            } else {
                format!("their cases were settled after round {round}")
            };
            let ending = Arc::new(Ending {
                outcome: Outcome::Skipped,
                cause: Cause::Settled,
                reason,
            });
            let count = self.close(|slot| settled.contains(&arm_and_case(slot)), &ending);
            if count > 0 {
                dropped.push((count, ending.reason.clone()));
            }
        }
    }

    fn needs(&self, slot: Slot) -> bool {
        self.stopper
            .as_ref()
            .is_none_or(|stopper| stopper.needs(arm_of(slot)))
    }

    /// An arm that cannot run, as when its image is broken, has an error in each round that asks
    /// for it. So its rounds stay whole, and the rest of a suite goes on.
    fn enter_errors(&mut self, round: u32) {
        if self.closed.is_empty() {
            return;
        }
        for slot in self.unfilled(round) {
            if let Some(ending) = self.closed.get(&arm_and_case(slot)).cloned()
                && ending.outcome == Outcome::Error
                && self.needs(slot)
            {
                self.end_unstarted(slot, &ending);
            }
        }
    }

    /// Starts no more runs of each arm and case that `chosen` picks, and returns how many that
    /// leaves out.
    fn close(&mut self, chosen: impl Fn(Slot) -> bool, ending: &Arc<Ending>) -> usize {
        let mut count = 0;
        let next_round = self
            .evals
            .iter()
            .flat_map(|&eval| self.slots.round(eval, self.opened + 1));
        for slot in self.waiting.iter().copied().chain(next_round) {
            if self.closed.contains_key(&arm_and_case(slot)) || !chosen(slot) {
                continue;
            }
            self.closed.insert(arm_and_case(slot), ending.clone());
            let later = self.slots.later_runs(slot, self.opened);
            count += later
                .filter(|later| !self.ended.contains_key(&later.id))
                .count();
        }
        let were_waiting = self.waiting.len();
        self.waiting
            .retain(|slot| !self.closed.contains_key(&arm_and_case(*slot)));
        count + were_waiting - self.waiting.len()
    }

    /// With a fixed number of runs, every planned attempt gets an entry. Returns how many it
    /// dropped.
    fn drop_with_entries(&mut self, chosen: impl Fn(Slot) -> bool, ending: &Ending) -> usize {
        while self.opened < self.cap {
            self.open_round();
        }
        let (dropped, waiting): (VecDeque<_>, _) =
            self.waiting.drain(..).partition(|slot| chosen(*slot));
        self.waiting = waiting;
        for &slot in &dropped {
            self.end_unstarted(slot, ending);
        }
        dropped.len()
    }
}

fn arm_of(slot: Slot) -> ArmAt {
    ArmAt {
        eval: slot.eval,
        arm: slot.arm,
    }
}

fn arm_and_case(slot: Slot) -> (ArmAt, usize) {
    (arm_of(slot), slot.case)
}
