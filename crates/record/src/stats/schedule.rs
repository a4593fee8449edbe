//! Which attempt starts next. It does no I/O, and knows results only through `finish`.

use std::collections::{HashMap, VecDeque};

use super::design::Design;
use crate::{ArmId, Attempt, Cause, EvalInfo, Outcome, Record};

/// One attempt's place in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The attempt's `id`.
    pub id: u32,
    /// A position in the record's `evals`.
    pub eval: usize,
    /// A position in the eval's `cases`.
    pub case: usize,
    /// A position in `EvalInfo::arms()`.
    pub arm: usize,
    /// Which repeat this is, from 1.
    pub run: u32,
}

pub struct Schedule {
    queues: Vec<EvalQueue>,
    /// How many attempts were dropped since the last call of `take_dropped`, and why.
    dropped: Vec<(usize, String)>,
}

/// One eval's attempts.
struct EvalQueue {
    eval: EvalInfo,
    arms: Vec<ArmId>,
    waiting: VecDeque<Slot>,
    running: usize,
    /// The last try of each attempt that has ended.
    ended: Vec<Attempt>,
    /// Under `--until-clear`, the round that may run. The next waits for all of it.
    round: Option<u32>,
}

impl Schedule {
    /// `kept` holds attempts that were scored before a resume. Each fills the slot that has its `id`.
    pub fn new(header: &Record, kept: Vec<Attempt>) -> Self {
        let mut kept: HashMap<_, _> = kept
            .into_iter()
            .map(|attempt| (attempt.id, attempt))
            .collect();
        let mut queues = Vec::new();
        let mut first_id = 1;
        for (position, eval) in header.evals.iter().enumerate() {
            let mut queue = EvalQueue::new(eval, header.settings.until_clear && eval.compared);
            let slots = slots(eval, position, first_id);
            first_id += slots.len() as u32;
            for slot in slots {
                match kept.remove(&slot.id) {
                    Some(attempt) => queue.ended.push(attempt),
                    None => queue.waiting.push_back(slot),
                }
            }
            queues.push(queue);
        }
        Self {
            queues,
            dropped: Vec::new(),
        }
    }

    /// The next attempt that may start now. The caller owes a `finish` or a `put_back` for it.
    #[allow(
        clippy::should_implement_trait,
        reason = "unlike an iterator, it may give more after `None`"
    )]
    pub fn next(&mut self) -> Option<Slot> {
        for queue in &mut self.queues {
            queue.pass_whole_rounds(&mut self.dropped);
            if let Some(slot) = queue.start_next() {
                return Some(slot);
            }
        }
        None
    }

    /// Takes the last try of an attempt that `next` gave out.
    pub fn finish(&mut self, slot: Slot, attempt: Attempt) {
        let queue = &mut self.queues[slot.eval];
        queue.running -= 1;
        queue.ended.push(attempt);
    }

    /// Takes back an attempt that `next` gave out, and that did not start after all.
    pub fn put_back(&mut self, slot: Slot) {
        let queue = &mut self.queues[slot.eval];
        queue.running -= 1;
        queue.waiting.push_front(slot);
    }

    /// Ends each attempt that has not started and that `chosen` picks.
    pub fn drop_waiting(
        &mut self,
        chosen: impl Fn(Slot) -> bool,
        outcome: Outcome,
        cause: Cause,
        reason: &str,
    ) {
        let mut count = 0;
        for queue in &mut self.queues {
            count += queue.drop_waiting(&chosen, outcome, cause, reason);
        }
        if count > 0 {
            self.dropped.push((count, reason.to_owned()));
        }
    }

    /// How many attempts were dropped since the last call, and why.
    pub fn take_dropped(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.dropped)
    }

    /// Every attempt that was kept, finished or dropped.
    pub fn into_attempts(self) -> Vec<Attempt> {
        self.queues
            .into_iter()
            .flat_map(|queue| queue.ended)
            .collect()
    }
}

/// An eval's slots in the order in which they start: round by round, then by case and by harness.
fn slots(eval: &EvalInfo, position: usize, first_id: u32) -> Vec<Slot> {
    let environments = eval.environments.len();
    let mut slots = Vec::new();
    for run in 1..=eval.runs {
        for case in 0..eval.cases.len() {
            for harness in 0..eval.harnesses.len() {
                let start = slots.len();
                for environment in 0..environments {
                    let id = first_id + slots.len() as u32;
                    slots.push(Slot {
                        id,
                        eval: position,
                        case,
                        arm: harness * environments + environment,
                        run,
                    });
                }
                // The environments take turns to go first, so that none always meets a cold cache.
                slots[start..].rotate_left((run as usize - 1 + case) % environments.max(1));
            }
        }
    }
    slots
}

impl EvalQueue {
    fn new(eval: &EvalInfo, until_clear: bool) -> Self {
        Self {
            eval: eval.clone(),
            arms: eval.arms(),
            waiting: VecDeque::new(),
            running: 0,
            ended: Vec::new(),
            round: if until_clear { Some(1) } else { None },
        }
    }

    fn start_next(&mut self) -> Option<Slot> {
        let last_round = self.round.unwrap_or(self.eval.runs);
        let slot = self.waiting.pop_front_if(|slot| slot.run <= last_round)?;
        self.running += 1;
        Some(slot)
    }

    /// Moves past each round that has ended, and drops the arms that need no more.
    fn pass_whole_rounds(&mut self, dropped: &mut Vec<(usize, String)>) {
        while let Some(round) = self.round
            && self.running == 0
            && self.waiting.front().is_some_and(|slot| slot.run > round)
        {
            let so_far: Vec<_> = self
                .ended
                .iter()
                .filter(|attempt| attempt.run <= round)
                .collect();
            let open = Design::new(&self.eval, true).open_arms(&so_far);
            let is_open: Vec<_> = self.arms.iter().map(|arm| open.contains(arm)).collect();
            let reason = format!("--until-clear stopped after round {round}");
            let count = self.drop_waiting(
                |slot| !is_open[slot.arm],
                Outcome::Skipped,
                Cause::Settled,
                &reason,
            );
            if count > 0 {
                dropped.push((count, reason));
            }
            self.round = Some(round + 1);
        }
    }

    /// Returns how many it dropped.
    fn drop_waiting(
        &mut self,
        chosen: impl Fn(Slot) -> bool,
        outcome: Outcome,
        cause: Cause,
        reason: &str,
    ) -> usize {
        let (dropped, waiting): (VecDeque<_>, _) =
            self.waiting.drain(..).partition(|slot| chosen(*slot));
        self.waiting = waiting;
        for slot in &dropped {
            self.ended.push(Attempt {
                id: slot.id,
                eval: self.eval.name.clone(),
                case: self.eval.cases[slot.case].name.clone(),
                harness: self.arms[slot.arm].harness.clone(),
                environment: self.arms[slot.arm].environment.clone(),
                run: slot.run,
                outcome,
                cause: Some(cause),
                reason: reason.to_owned(),
                ..Attempt::default()
            });
        }
        dropped.len()
    }
}
