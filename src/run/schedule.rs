//! Which attempt starts next. It does no I/O, and knows results only through `finish`.

use std::collections::{BTreeMap, VecDeque};

use crate::plan::{Plan, Slot};
use crate::record::{Attempt, Cause, EvalInfo, Outcome};
use crate::stats;

pub struct Schedule<'a> {
    plan: &'a Plan,
    infos: &'a [EvalInfo],
    lanes: Vec<Lane>,
    /// Attempts that were dropped since the last call of `take_dropped`, counted by reason.
    dropped: Vec<(usize, String)>,
}

/// One eval's attempts.
#[derive(Default)]
struct Lane {
    waiting: VecDeque<Slot>,
    running: usize,
    /// The last try of each attempt that has ended.
    ended: Vec<Attempt>,
    /// Under `--until-clear`, the round that may run. The next waits for all of it.
    round: Option<u32>,
}

impl<'a> Schedule<'a> {
    /// `kept` holds attempts that were scored before a resume.
    pub fn new(plan: &'a Plan, infos: &'a [EvalInfo], kept: Vec<Attempt>) -> Self {
        let mut kept: BTreeMap<_, _> = kept.into_iter().map(|attempt| (attempt.id, attempt)).collect();
        let lane = |eval: &crate::plan::EvalPlan| Lane { round: eval.until_clear.then_some(1), ..Lane::default() };
        let mut lanes: Vec<_> = plan.evals.iter().map(lane).collect();
        for slot in &plan.slots {
            match kept.remove(&slot.id) {
                Some(attempt) => lanes[slot.eval].ended.push(attempt),
                None => lanes[slot.eval].waiting.push_back(*slot),
            }
        }
        Self { plan, infos, lanes, dropped: Vec::new() }
    }

    /// The next attempt that may start now. The caller owes a `finish` or a `put_back` for it.
    pub fn next(&mut self) -> Option<Slot> {
        (0..self.lanes.len()).find_map(|eval| {
            self.advance(eval);
            let lane = &mut self.lanes[eval];
            let round = lane.round;
            let slot = lane.waiting.pop_front_if(|slot| round.is_none_or(|round| slot.run <= round))?;
            lane.running += 1;
            Some(slot)
        })
    }

    /// Moves past each whole round, dropping the cells that need no more.
    fn advance(&mut self, eval: usize) {
        loop {
            let lane = &self.lanes[eval];
            let is_whole =
                |round: &u32| lane.running == 0 && lane.waiting.front().is_some_and(|slot| slot.run > *round);
            let Some(round) = lane.round.filter(is_whole) else { return };
            let so_far: Vec<_> = lane.ended.iter().filter(|attempt| attempt.run <= round).cloned().collect();
            let open = stats::open_cells(&self.infos[eval], &so_far);
            let plan = self.plan;
            let is_settled = |slot: Slot| {
                let task = plan.task(slot);
                slot.eval == eval && !open.contains(&(task.harness.name(), task.environment().name.clone()))
            };
            self.drop_waiting(
                is_settled,
                Outcome::Skipped,
                Cause::Settled,
                &format!("--until-clear stopped after round {round}"),
            );
            self.lanes[eval].round = Some(round + 1);
        }
    }

    pub fn finish(&mut self, slot: Slot, attempt: Attempt) {
        let lane = &mut self.lanes[slot.eval];
        lane.running -= 1;
        lane.ended.push(attempt);
    }

    pub fn put_back(&mut self, slot: Slot) {
        let lane = &mut self.lanes[slot.eval];
        lane.running -= 1;
        lane.waiting.push_front(slot);
    }

    /// Ends each attempt that has not started and that `chosen` picks.
    pub fn drop_waiting(&mut self, chosen: impl Fn(Slot) -> bool, outcome: Outcome, cause: Cause, reason: &str) {
        let mut count = 0;
        for lane in &mut self.lanes {
            let (dropped, waiting): (VecDeque<_>, _) = lane.waiting.drain(..).partition(|slot| chosen(*slot));
            lane.waiting = waiting;
            count += dropped.len();
            lane.ended.extend(dropped.into_iter().map(|slot| self.plan.task(slot).unrun(outcome, cause, reason)));
        }
        if count > 0 {
            self.dropped.push((count, reason.to_owned()));
        }
    }

    pub fn take_dropped(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.dropped)
    }

    pub fn into_attempts(self) -> Vec<Attempt> {
        self.lanes.into_iter().flat_map(|lane| lane.ended).collect()
    }
}
