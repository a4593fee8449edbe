//! Finds stored attempts that can stand in for planned ones, because all that shaped their agents'
//! work was the same.
//!
//! The choice never looks at how an attempt was graded, or the reused sample would be biased.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use evalctl_record::stats::{Slot, Slots};
use evalctl_record::store::{Store, StoredRun};
use evalctl_record::{Attempt, Cause, Fingerprint, Provisional, Record, ReusedFrom};
use jiff::Timestamp;

use super::fingerprint::Machine;
use super::{Plan, PlannedAttempt, estimate};

/// A stored attempt, and the slot that it is to fill.
pub struct Reusable {
    pub slot: Slot,
    pub stored: StoredAttempt,
}

pub struct StoredAttempt {
    pub run: Arc<StoredRun>,
    pub attempt: Attempt,
    /// The attempt in which the agent did the work. It is an earlier one if this attempt was reused
    /// itself.
    pub origin: ReusedFrom,
    /// The fingerprint of the grading that it had.
    pub grading: Fingerprint,
    /// What its agent and judge cost; `None` when that is unknown.
    pub usd: Option<f64>,
}

/// Whether the plan's images are known yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImageKnowledge {
    /// The header has its sandbox and the digests of its images, and a stored attempt must have had
    /// the same.
    Known,
    /// Nothing is prepared yet, so each stored attempt's image is taken to be today's. This serves
    /// the preview.
    AssumedUnchanged,
}

/// The stored attempts for the slots that `header` leaves empty. Each is taken once, the newest
/// runs' first.
pub fn find(
    plan: &Plan,
    header: &Record,
    store: &Store,
    images: ImageKnowledge,
) -> Result<Vec<Reusable>> {
    let mut search = Search::new(plan, header, images);
    let oldest_allowed = header.timestamp - Provisional::LIFETIME;
    for (run, record) in store.records(&|warning| log::info!("{warning}"))? {
        if record.timestamp < oldest_allowed {
            break;
        }
        // A thinned run has lost work, and what it kept depends on the outcome.
        if record.thinned_to.is_some() {
            continue;
        }
        match (&record.study, &plan.study) {
            // An earlier step of this study has counted these already.
            (Some(then), Some(now)) if then.id == now.id => {
                search
                    .taken
                    .extend(record.attempts.iter().filter_map(identity));
                continue;
            }
            // They chose the file that this run is to judge.
            (Some(then), None) if then.is_search() => continue,
            _ => {}
        }
        if record.rehearsal == plan.is_rehearsal() && record.run_id != header.run_id {
            search.look_in(Arc::new(run), &record, oldest_allowed);
        }
    }
    Ok(search.allot())
}

/// The planned attempts that are repeats of each other. Several arms may share them, as a twin and
/// its control do.
#[derive(Default)]
struct Group {
    /// The slot of the first run, for each arm and case in the group.
    first_slots: Vec<Slot>,
    /// How many attempts are planned in all.
    size: usize,
    found: VecDeque<StoredAttempt>,
}

struct Search<'a> {
    plan: &'a Plan,
    header: &'a Record,
    images: ImageKnowledge,
    slots: Slots,
    groups: Vec<Group>,
    /// For each machine that a stored attempt ran on: the group that each fingerprint would belong
    /// to.
    by_machine: HashMap<Machine, HashMap<String, usize>>,
    /// The work that is already taken. A rescored or reusing run holds copies, which have the same
    /// start.
    taken: HashSet<(String, Timestamp)>,
}

impl<'a> Search<'a> {
    fn new(plan: &'a Plan, header: &'a Record, images: ImageKnowledge) -> Self {
        let slots = Slots::of(header);
        let mut groups: indexmap::IndexMap<Option<String>, Group> = indexmap::IndexMap::new();
        for (position, planned) in plan.evals.iter().enumerate() {
            for slot in slots.round(position, 1) {
                let group = groups
                    .entry(PlannedAttempt::of(plan, slot).fingerprint(header))
                    .or_default();
                group.first_slots.push(slot);
                group.size += planned.runs as usize;
            }
        }
        Self {
            plan,
            header,
            images,
            slots,
            groups: groups.into_values().collect(),
            by_machine: HashMap::new(),
            taken: header.attempts.iter().filter_map(identity).collect(),
        }
    }

    fn look_in(&mut self, run: Arc<StoredRun>, record: &Record, oldest_allowed: Timestamp) {
        // Taking only what was scored would forget the tries that were lost, and so roll them again
        // unseen. Each is charged to the next repeat of it that is taken.
        let mut lost_tries: HashMap<String, u32> = HashMap::new();
        for attempt in record.attempts.iter().filter(|it| !had_a_fair_try(it)) {
            if let Some((fingerprint, _)) = identity(attempt) {
                *lost_tries.entry(fingerprint).or_default() += attempt.earlier_lost_tries() + 1;
            }
        }
        for attempt in record
            .attempts
            .iter()
            .filter(|attempt| had_a_fair_try(attempt) && attempt.mismatches.is_empty())
        {
            let Some((fingerprint, started)) = identity(attempt) else {
                continue;
            };
            let Some(fingerprints) = record
                .eval(&attempt.eval)
                .and_then(|eval| eval.fingerprints.as_ref())
            else {
                continue;
            };
            let Some(group) = self.group_of(&fingerprint, Machine::of(record, attempt)) else {
                continue;
            };
            let group = &mut self.groups[group];
            if started < oldest_allowed
                || group.found.len() >= group.size
                || !self.taken.insert((fingerprint.clone(), started))
            {
                continue;
            }
            // A rescored run holds copies under the same ids, and no agent worked in it.
            let worked_in = record.rescored_from.as_ref().unwrap_or(&record.run_id);
            let own_origin = || ReusedFrom {
                run_id: worked_in.clone(),
                attempt: attempt.id,
                started,
                lost_tries: 0,
            };
            let mut origin = attempt.reused_from.clone().unwrap_or_else(own_origin);
            origin.lost_tries += attempt.retries + lost_tries.remove(&fingerprint).unwrap_or(0);
            group.found.push_back(StoredAttempt {
                run: run.clone(),
                attempt: attempt.clone(),
                origin,
                grading: fingerprints.grading.clone(),
                usd: estimate::cost(attempt, record),
            });
        }
    }

    /// The group that an attempt with this fingerprint is a repeat of, if it ran on `machine`.
    fn group_of(&mut self, fingerprint: &str, machine: Machine) -> Option<usize> {
        let Self {
            plan,
            header,
            images,
            groups,
            ..
        } = self;
        let fingerprints = self
            .by_machine
            .entry(machine)
            .or_insert_with_key(|machine| {
                let mut fingerprints = HashMap::new();
                for (position, group) in groups.iter().enumerate() {
                    let planned = PlannedAttempt::of(plan, group.first_slots[0]);
                    let fingerprint = match images {
                        ImageKnowledge::Known => planned.fingerprint(header),
                        ImageKnowledge::AssumedUnchanged if machine.could_run(plan) => {
                            planned.fingerprint_on(header, machine)
                        }
                        ImageKnowledge::AssumedUnchanged => None,
                    };
                    if let Some(fingerprint) = fingerprint {
                        fingerprints.insert(fingerprint, position);
                    }
                }
                fingerprints
            });
        fingerprints.get(fingerprint).copied()
    }

    /// Hands out each group's attempts round by round, so that its arms get even shares.
    fn allot(self) -> Vec<Reusable> {
        let filled: HashSet<_> = self
            .header
            .attempts
            .iter()
            .map(|attempt| attempt.id)
            .collect();
        let mut reusable = Vec::new();
        for mut group in self.groups {
            let runs_of = |slot: &Slot| self.plan.evals[slot.eval].runs;
            let most_runs = group.first_slots.iter().map(runs_of).max().unwrap_or(0);
            for run in 1..=most_runs {
                for first in group
                    .first_slots
                    .iter()
                    .filter(|first| run <= runs_of(first))
                {
                    let slot = self.slots.at(first.eval, first.case, first.arm, run);
                    if !filled.contains(&slot.id)
                        && let Some(stored) = group.found.pop_front()
                    {
                        reusable.push(Reusable { slot, stored });
                    }
                }
            }
        }
        reusable
    }
}

/// The agent did its work. That a check broke afterwards does not spoil it, since it is graded
/// again.
fn had_a_fair_try(attempt: &Attempt) -> bool {
    let was_graded = !attempt.turns.is_empty() && !attempt.checks.is_empty();
    was_graded && matches!(attempt.cause, None | Some(Cause::Check))
}

/// What tells one piece of an agent's work from all others. The attempts of the first release have
/// no fingerprint.
fn identity(attempt: &Attempt) -> Option<(String, Timestamp)> {
    Some((attempt.fingerprint.clone()?, attempt.started?))
}
