//! Gives every planned attempt its place and its id.

use crate::{ArmId, Attempt, EvalInfo, Record};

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

/// All the slots of a run, worked out on demand. Ids count through evals, then runs, then cases,
/// then arms.
pub struct Slots {
    evals: Vec<EvalSlots>,
}

struct EvalSlots {
    name: String,
    cases: Vec<String>,
    arms: Vec<ArmId>,
    /// How many of the arms belong to each of the eval's harnesses.
    arms_per_harness: Vec<usize>,
    runs: u32,
    first_id: u32,
}

impl Slots {
    pub fn of(header: &Record) -> Self {
        let mut evals = Vec::new();
        let mut first_id = 1;
        for eval in &header.evals {
            let slots = EvalSlots::new(eval, first_id);
            first_id += slots.round_size() * eval.runs;
            evals.push(slots);
        }
        Self { evals }
    }

    /// The slot at these positions.
    pub fn at(&self, eval: usize, case: usize, arm: usize, run: u32) -> Slot {
        let slots = &self.evals[eval];
        let id = slots.first_id
            + (run - 1) * slots.round_size()
            + (case * slots.arms.len() + arm) as u32;
        Slot {
            id,
            eval,
            case,
            arm,
            run,
        }
    }

    /// The slot with this id, if the plan has one.
    pub fn with_id(&self, id: u32) -> Option<Slot> {
        let eval = self
            .evals
            .partition_point(|slots| slots.first_id <= id)
            .checked_sub(1)?;
        let slots = &self.evals[eval];
        let offset = id - slots.first_id;
        let run = offset.checked_div(slots.round_size())? + 1;
        if run > slots.runs {
            return None;
        }
        let in_round = (offset % slots.round_size()) as usize;
        Some(Slot {
            id,
            eval,
            case: in_round / slots.arms.len(),
            arm: in_round % slots.arms.len(),
            run,
        })
    }

    /// One round of an eval, in the order in which its attempts start. Past the eval's `runs`, it
    /// is empty.
    pub fn round(&self, eval: usize, run: u32) -> Vec<Slot> {
        let slots = &self.evals[eval];
        let mut round = Vec::new();
        if run > slots.runs {
            return round;
        }
        for case in 0..slots.cases.len() {
            let mut first_arm = 0;
            for &count in &slots.arms_per_harness {
                // The environments take turns to go first, so that none always meets a cold cache.
                let turn = run as usize - 1 + case;
                round.extend(
                    (0..count)
                        .map(|nth| self.at(eval, case, first_arm + (turn + nth) % count, run)),
                );
                first_arm += count;
            }
        }
        round
    }

    /// The slots of the same case and arm in the rounds after `round`.
    pub(super) fn later_runs(&self, slot: Slot, round: u32) -> impl Iterator<Item = Slot> {
        (round + 1..=self.evals[slot.eval].runs)
            .map(move |run| self.at(slot.eval, slot.case, slot.arm, run))
    }

    /// The attempt's entry in the record, before anything has happened.
    pub fn blank(&self, slot: Slot) -> Attempt {
        let slots = &self.evals[slot.eval];
        Attempt {
            id: slot.id,
            eval: slots.name.clone(),
            case: slots.cases[slot.case].clone(),
            harness: slots.arms[slot.arm].harness.clone(),
            environment: slots.arms[slot.arm].environment.clone(),
            run: slot.run,
            ..Attempt::default()
        }
    }
}

impl EvalSlots {
    fn new(eval: &EvalInfo, first_id: u32) -> Self {
        Self {
            name: eval.name.clone(),
            cases: eval.cases.iter().map(|case| case.name.clone()).collect(),
            arms: eval.arms(),
            arms_per_harness: eval.arms_by_harness().iter().map(Vec::len).collect(),
            runs: eval.runs,
            first_id,
        }
    }

    fn round_size(&self) -> u32 {
        (self.cases.len() * self.arms.len()) as u32
    }
}
