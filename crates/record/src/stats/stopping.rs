//! Decides how far a batch runs under `--until-clear`, or as a regression gate.
//!
//! It looks at whole rounds only, and in order. So its answer depends on the attempts alone: not on
//! which finished first, how far the schedule ran ahead, or a resume. The schedule and the final
//! verdict both ask it, and so agree.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::design::{ArmAt, Batch, Design, Part, Planned};
use super::grade::compared_value;
use super::lift::{LostPair, Sequence, Tally, TallyPair};
use super::regression::{SCREENING_ROUNDS, Streak};
use super::withheld::lost_tries;
use crate::{Attempt, LiftMeasure, Outcome, Stopping};

pub struct Stopper {
    /// The rounds that have been looked at.
    rounds: u32,
    evals: BTreeMap<usize, EvalShape>,
    followed: Vec<Followed>,
    /// Only a regression gate has any, and it follows no whole comparison.
    watched: Vec<WatchedCase>,
    /// How many cases all the gates of the run watch.
    watched_in_run: usize,
    /// What each attempt brought, and how many of its tries were lost.
    entries: HashMap<Place, (Entry, u32)>,
    /// For each arm, the last round that some comparison has asked for.
    last_needed: BTreeMap<ArmAt, u32>,
    /// The attempts that a comparison needed, and that are not there at all.
    missing: HashSet<Place>,
}

/// Where a comparison is in the design.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ComparisonAt {
    Own { eval: usize, position: usize },
    Overall(usize),
}

#[derive(Clone, Copy)]
struct EvalShape {
    cases: usize,
    runs: u32,
    measure: LiftMeasure,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    arm: ArmAt,
    case: usize,
    run: u32,
}

#[derive(Clone, Copy)]
enum Entry {
    Value(f64),
    /// It had its turn, but gave no value, as after an error. That leaves no gap in its round.
    NoValue,
    /// It was cancelled or dropped, so its round is not whole.
    CutOff,
}

/// One comparison, round by round.
struct Followed {
    at: ComparisonAt,
    parts: Vec<Part>,
    /// One for each case of each part.
    tallies: Vec<TallyPair>,
    lost: Vec<LostPair>,
    sequence: Sequence,
    /// A round was not whole for it, so no later one counts.
    has_gap: bool,
}

/// One case of one comparison in a regression gate.
pub struct WatchedCase {
    pub at: ComparisonAt,
    pub case: usize,
    pub streak: Streak,
    part: Part,
    needs_another_round: bool,
}

impl Stopper {
    pub fn new(design: &Design, batch: &Batch) -> Self {
        let mut stopper = Self {
            rounds: 0,
            evals: BTreeMap::new(),
            followed: Vec::new(),
            watched: Vec::new(),
            watched_in_run: design.watched_cases(),
            entries: HashMap::new(),
            last_needed: BTreeMap::new(),
            missing: HashSet::new(),
        };
        for &eval in &batch.evals {
            let info = &design.evals[eval];
            stopper.evals.insert(
                eval,
                EvalShape {
                    cases: info.cases.len(),
                    runs: info.runs,
                    measure: info.measure,
                },
            );
            // Every arm runs once, even one that no comparison reads.
            stopper
                .last_needed
                .extend((0..design.arms[eval].len()).map(|arm| (ArmAt { eval, arm }, 1)));
            for (position, planned) in design.own[eval].iter().enumerate() {
                let at = ComparisonAt::Own { eval, position };
                if info.regression_gate {
                    stopper.watch(at, planned);
                } else if planned.in_suite.is_none() {
                    stopper.follow(at, planned);
                }
            }
        }
        if batch.is_suite {
            for (position, planned) in design.overall.iter().enumerate() {
                stopper.follow(ComparisonAt::Overall(position), planned);
            }
        }
        stopper
    }

    fn watch(&mut self, at: ComparisonAt, planned: &Planned) {
        for &part in &planned.parts {
            let EvalShape { cases, runs, .. } = self.evals[&part.eval];
            let screening = SCREENING_ROUNDS.min(runs);
            self.last_needed
                .extend(part.arms().map(|arm| (arm, screening)));
            if planned.is_watched() {
                self.watched.extend((0..cases).map(|case| WatchedCase {
                    at,
                    case,
                    streak: Streak::default(),
                    part,
                    needs_another_round: true,
                }));
            }
        }
    }

    fn follow(&mut self, at: ComparisonAt, planned: &Planned) {
        let cases = planned
            .parts
            .iter()
            .map(|part| self.evals[&part.eval].cases)
            .sum();
        self.followed.push(Followed {
            at,
            parts: planned.parts.clone(),
            tallies: vec![TallyPair::default(); cases],
            lost: vec![LostPair::default(); cases],
            sequence: Sequence::new(planned.rule, planned.rule.cap().unwrap_or(1)),
            has_gap: false,
        });
    }

    /// Takes the last try of an attempt, of any round and in any order.
    pub fn add(&mut self, arm: ArmAt, case: usize, run: u32, attempt: &Attempt) {
        // One that is skipped with no cause did run, but had no check to decide it.
        let was_dropped = attempt.outcome == Outcome::Skipped && attempt.cause.is_some();
        let value = compared_value(attempt, self.evals[&arm.eval].measure);
        let entry = match value {
            Some(value) => Entry::Value(value),
            None if was_dropped || attempt.outcome == Outcome::Cancelled => Entry::CutOff,
            None => Entry::NoValue,
        };
        let lost = lost_tries(attempt, value);
        self.entries.insert(Place { arm, case, run }, (entry, lost));
    }

    /// The round that is looked at next.
    pub fn due_round(&self) -> u32 {
        self.rounds + 1
    }

    /// Whether any comparison needs the due round.
    pub fn goes_on(&self) -> bool {
        self.followed.iter().any(Followed::needs_another_round)
            || self.watched.iter().any(|case| case.needs_another_round)
    }

    /// The last round that may run before it is known to be needed. A gate is meant to be cheap.
    pub fn last_round_ahead(&self) -> u32 {
        if self.watched.is_empty() {
            u32::MAX
        } else {
            SCREENING_ROUNDS
        }
    }

    /// Whether the arm must run in the due round.
    pub fn needs(&self, arm: ArmAt) -> bool {
        self.last_needed(arm) >= self.due_round()
    }

    /// The last round that has been asked of the arm. Its attempts of later rounds ran ahead, and
    /// decide nothing.
    pub fn last_needed(&self, arm: ArmAt) -> u32 {
        self.last_needed[&arm]
    }

    /// Looks at the due round, with whatever attempts it has by now. Returns each arm and case for
    /// which it was the last.
    pub fn look(&mut self) -> HashSet<(ArmAt, usize)> {
        let round = self.due_round();
        let mut followed = std::mem::take(&mut self.followed);
        for comparison in followed
            .iter_mut()
            .filter(|it| !it.has_gap && !it.sequence.is_final())
        {
            // An arm that only ran ahead does not count, since that depends on timing.
            let parts = comparison
                .parts
                .iter()
                .filter(|part| self.has_round(part, round));
            let arms_were_needed = parts.flat_map(Part::arms).all(|arm| self.needs(arm));
            if arms_were_needed && self.add_round(comparison, round) {
                comparison
                    .sequence
                    .add_round(&comparison.tallies, &comparison.lost);
            } else {
                comparison.has_gap = true;
            }
        }
        for comparison in followed.iter().filter(|it| it.needs_another_round()) {
            for part in &comparison.parts {
                if self.has_round(part, round + 1) {
                    self.last_needed
                        .extend(part.arms().map(|arm| (arm, round + 1)));
                }
            }
        }
        self.followed = followed;
        let mut settled = self.look_at_watched(round);
        self.rounds = round;
        for (&arm, _) in self.last_needed.iter().filter(|(_, last)| **last == round) {
            settled.extend((0..self.evals[&arm.eval].cases).map(|case| (arm, case)));
        }
        settled
    }

    /// Returns each arm and case that no gate needs after this round.
    fn look_at_watched(&mut self, run: u32) -> HashSet<(ArmAt, usize)> {
        let (mut settled, mut needed) = (HashSet::new(), HashSet::new());
        for watched in self.watched.iter_mut().filter(|it| it.needs_another_round) {
            let (arms, case) = (watched.part.arms(), watched.case);
            let mut is_whole = true;
            let [baseline, variant] = arms.map(|arm| {
                let place = Place { arm, case, run };
                match self.entries.get(&place) {
                    Some((Entry::Value(value), _)) => return Some(*value),
                    Some((Entry::NoValue, _)) => return None,
                    Some((Entry::CutOff, _)) => {}
                    None => _ = self.missing.insert(place),
                }
                is_whole = false;
                None
            });
            watched.streak.add(baseline, variant);
            let cap = self.evals[&watched.part.eval].runs;
            watched.needs_another_round =
                is_whole && watched.streak.needs_another_round(self.watched_in_run, cap);
            let fate = if watched.needs_another_round {
                &mut needed
            } else {
                &mut settled
            };
            fate.extend(arms.map(|arm| (arm, case)));
        }
        for (arm, _) in &needed {
            self.last_needed.insert(*arm, run + 1);
        }
        &settled - &needed
    }

    pub fn watched(&self) -> &[WatchedCase] {
        &self.watched
    }

    /// The evals of a suite may have different caps.
    fn has_round(&self, part: &Part, round: u32) -> bool {
        round <= self.evals[&part.eval].runs
    }

    /// Adds a round's values to the comparison's tallies, and says whether the round was whole.
    fn add_round(&mut self, comparison: &mut Followed, run: u32) -> bool {
        let mut is_whole = true;
        let mut first_tally = 0;
        for part in &comparison.parts {
            let cases = self.evals[&part.eval].cases;
            if self.has_round(part, run) {
                for case in 0..cases {
                    let tally = &mut comparison.tallies[first_tally + case];
                    let lost = &mut comparison.lost[first_tally + case];
                    let [baseline, candidate] = part.arms().map(|arm| Place { arm, case, run });
                    is_whole &= self.add_entry(baseline, &mut tally.baseline, &mut lost.baseline);
                    is_whole &=
                        self.add_entry(candidate, &mut tally.candidate, &mut lost.candidate);
                }
            }
            first_tally += cases;
        }
        is_whole
    }

    /// Says whether the attempt has had its turn.
    fn add_entry(&mut self, place: Place, tally: &mut Tally, lost: &mut u32) -> bool {
        let Some(&(entry, lost_tries)) = self.entries.get(&place) else {
            self.missing.insert(place);
            return false;
        };
        *lost = lost.saturating_add(lost_tries);
        if let Entry::Value(value) = entry {
            tally.add(value);
        }
        !matches!(entry, Entry::CutOff)
    }

    /// Where each comparison stands.
    pub fn stoppings(&self) -> impl Iterator<Item = (ComparisonAt, Stopping)> {
        self.followed
            .iter()
            .map(|comparison| (comparison.at, comparison.sequence.stopping))
    }

    /// The eval of each attempt that a round lacked.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        self.missing.iter().map(|place| place.arm.eval)
    }
}

impl Followed {
    fn needs_another_round(&self) -> bool {
        !self.has_gap && self.sequence.needs_another_round()
    }
}
