//! A record's attempts, sorted into the arms of its design.

use std::collections::HashMap;

use super::design::{ArmAt, Design, Planned};
use super::grade::unproven_scorer;
use super::sample::Sample;
use super::stopping::{ComparisonAt, Stopper};
use crate::{Attempt, Regression, Stopping};

pub struct Results<'a> {
    pub design: &'a Design<'a>,
    /// For each eval, its arms' attempts.
    arms: Vec<Vec<Vec<&'a Attempt>>>,
    /// For each eval, how many attempts it still needs that have no entry.
    pub missing: Vec<usize>,
    /// For each eval, why its checks cannot be trusted, if they cannot.
    pub broken_checks: Vec<Option<String>>,
    /// Where `--until-clear` left each comparison that it followed.
    stoppings: HashMap<ComparisonAt, Stopping>,
    /// What a regression gate found in each comparison that it watched.
    pub regressions: HashMap<ComparisonAt, Regression>,
    /// The last round that `--until-clear` asked of each arm.
    last_needed: HashMap<ArmAt, u32>,
}

impl<'a> Results<'a> {
    pub fn new(design: &'a Design<'a>, attempts: &'a [Attempt]) -> Self {
        let evals: HashMap<&str, usize> = design
            .evals
            .iter()
            .map(|eval| eval.name.as_str())
            .zip(0..)
            .collect();
        let mut arms: Vec<_> = design
            .arms
            .iter()
            .map(|arms| vec![Vec::new(); arms.len()])
            .collect();
        for attempt in attempts {
            let Some(&eval) = evals.get(attempt.eval.as_str()) else {
                continue;
            };
            if let Some(arm) = design.arms[eval].iter().position(|arm| arm.holds(attempt)) {
                arms[eval][arm].push(attempt);
            }
        }
        let lacking = |(eval, arms): (usize, &Vec<Vec<&Attempt>>)| {
            let planned = design
                .round_size(eval)
                .saturating_mul(design.evals[eval].runs as usize);
            planned.saturating_sub(arms.iter().map(Vec::len).sum())
        };
        let missing = arms.iter().enumerate().map(lacking).collect();
        let broken_checks = arms
            .iter()
            .map(|arms| unproven_scorer(arms.iter().flatten().copied()))
            .collect();
        Self {
            design,
            broken_checks,
            arms,
            missing,
            stoppings: HashMap::new(),
            regressions: HashMap::new(),
            last_needed: HashMap::new(),
        }
    }

    /// Goes through the rounds as the schedule did, to find where each comparison stopped.
    pub fn replay_stopping(&mut self) {
        for batch in self
            .design
            .batches()
            .iter()
            .filter(|batch| self.design.stops_early(batch.evals[0]))
        {
            let mut stopper = Stopper::new(self.design, batch);
            for &eval in &batch.evals {
                self.feed(&mut stopper, eval);
            }
            while stopper.goes_on() {
                stopper.look();
            }

            self.stoppings.extend(stopper.stoppings());
            self.note_regressions(&stopper, batch.evals[0]);
            for &eval in &batch.evals {
                self.missing[eval] = 0;
                let arms = (0..self.arms[eval].len()).map(|arm| ArmAt { eval, arm });
                self.last_needed
                    .extend(arms.map(|arm| (arm, stopper.last_needed(arm))));
            }
            for eval in stopper.missing() {
                self.missing[eval] += 1;
            }
        }
    }

    fn note_regressions(&mut self, stopper: &Stopper, eval: usize) {
        let watched_in_run = self.design.watched_cases();
        for watched in stopper.watched() {
            let found = self.regressions.entry(watched.at).or_default();
            let name = self.design.evals[eval].cases[watched.case].name.clone();
            if watched.streak.is_broken(watched_in_run) {
                found.broken.push(name);
            } else if watched.streak.looks_worse() {
                found.unsettled.push(name);
            }
        }
    }

    fn feed(&self, stopper: &mut Stopper, eval: usize) {
        let names = self.design.evals[eval]
            .cases
            .iter()
            .map(|case| case.name.as_str());
        let cases: HashMap<&str, usize> = names.zip(0..).collect();
        for (arm, attempts) in self.arms[eval].iter().enumerate() {
            for attempt in attempts {
                if let Some(&case) = cases.get(attempt.case.as_str()) {
                    stopper.add(ArmAt { eval, arm }, case, attempt.run, attempt);
                }
            }
        }
    }

    /// Every attempt of an arm.
    pub fn all(&self, at: ArmAt) -> &[&'a Attempt] {
        &self.arms[at.eval][at.arm]
    }

    /// Every attempt of an eval.
    pub fn all_of_eval(&self, eval: usize) -> impl Iterator<Item = &'a Attempt> {
        self.arms[eval].iter().flatten().copied()
    }

    /// The attempts of an arm that count towards the verdict, which leaves out those that ran ahead
    /// in vain.
    pub fn needed(&self, at: ArmAt) -> impl Iterator<Item = &'a Attempt> {
        let last = self.last_needed.get(&at).copied().unwrap_or(u32::MAX);
        self.all(at)
            .iter()
            .copied()
            .filter(move |attempt| attempt.run <= last)
    }

    /// The same for all arms of an eval.
    pub fn needed_of_eval(&self, eval: usize) -> impl Iterator<Item = &'a Attempt> {
        (0..self.arms[eval].len()).flat_map(move |arm| self.needed(ArmAt { eval, arm }))
    }

    /// Under `--until-clear`, where a comparison stopped. One that is part of a suite's stops with
    /// that.
    pub fn stopping(&self, at: ComparisonAt, planned: &Planned) -> Option<Stopping> {
        let followed = planned.in_suite.map(ComparisonAt::Overall).unwrap_or(at);
        let stopping = self.stoppings.get(&followed)?;
        let cap = planned.rule.cap()?;
        Some(Stopping {
            rounds: stopping.rounds.min(cap),
            cap,
            reason: stopping.reason,
        })
    }

    /// The last round that both arms reached, in the eval where they got furthest.
    pub fn rounds_in_common(&self, planned: &Planned) -> u32 {
        let reached = |arm| {
            let scored = self
                .all(arm)
                .iter()
                .filter(|attempt| attempt.outcome.is_scored());
            scored.map(|attempt| attempt.run).max().unwrap_or(0)
        };
        let in_common = planned.parts.iter().map(|part| part.arms().map(reached));
        in_common
            .map(|[baseline, candidate]| baseline.min(candidate))
            .max()
            .unwrap_or(0)
    }

    /// A comparison's attempts, up to and including `last_round`.
    pub fn sample(&self, planned: &Planned, last_round: u32) -> Sample<'a> {
        let mut sample = Sample::default();
        for part in &planned.parts {
            let [baseline, candidate] = part.arms().map(|arm| {
                self.all(arm)
                    .iter()
                    .copied()
                    .filter(|attempt| attempt.run <= last_round)
            });
            sample.add(baseline, candidate, self.design.evals[part.eval].measure);
        }
        sample
    }
}
