//! The comparisons that an eval's plan fixes before any result is seen, and how far each runs.

use std::collections::HashMap;

use super::lift::{Estimate, Pair, Rule, Sequence, Standing};
use super::sample::{Sample, compared_outcome};
use super::{cell, comparison};
use crate::{ArmId, Attempt, Cell, Comparison, Contrast, EvalInfo, Outcome, StopCause, Stopping};

pub struct Design<'a> {
    pub eval: &'a EvalInfo,
    pub until_clear: bool,
    contrasts: Vec<Contrast>,
}

impl<'a> Design<'a> {
    pub fn new(eval: &'a EvalInfo, until_clear: bool) -> Self {
        Self {
            eval,
            until_clear,
            contrasts: eval.contrasts(),
        }
    }

    pub fn compares(&self) -> bool {
        !self.contrasts.is_empty()
    }

    pub fn cases(&self) -> u32 {
        self.eval.cases.len().max(1) as u32
    }

    /// How many attempts were planned.
    pub fn attempts(&self) -> usize {
        self.eval
            .arms()
            .len()
            .saturating_mul(self.cases() as usize)
            .saturating_mul(self.eval.runs as usize)
    }

    pub fn cap(&self) -> Option<u32> {
        self.until_clear.then_some(self.eval.runs)
    }

    pub fn rule(&self) -> Rule {
        Rule::new(self.contrasts.len() as u32, self.eval.margin, self.cap())
    }

    pub fn cells(&self, attempts: &[&Attempt]) -> Vec<Cell> {
        let summarise = |arm: ArmId| {
            let own: Vec<_> = attempts
                .iter()
                .copied()
                .filter(|attempt| arm.holds(attempt))
                .collect();
            Cell {
                eval: self.eval.name.clone(),
                harness: arm.harness,
                environment: arm.environment,
                ..cell::summarise(&own)
            }
        };
        self.eval.arms().into_iter().map(summarise).collect()
    }

    pub fn comparisons(&self, attempts: &[&Attempt]) -> Vec<Comparison> {
        let rule = self.rule();
        let compare = |contrast: &Contrast| {
            let mut sample = sample(contrast, attempts);
            let mut rounds = sample.runs();
            let mut stopping = None;
            if self.until_clear {
                let stopped = self.replay(contrast, &sample, rule);
                sample.keep_rounds(stopped.rounds);
                rounds = stopped.rounds;
                stopping = Some(stopped);
            }
            Comparison {
                eval: self.eval.name.clone(),
                harness: contrast
                    .harness
                    .as_deref()
                    .unwrap_or(Comparison::POOLED)
                    .to_owned(),
                variant: contrast.candidate.clone(),
                pooled: contrast.harness.is_none(),
                diagnostic: contrast.diagnostic,
                stopping,
                checks: comparison::by_check(&sample, &rule, rounds),
                ..comparison::compare(&sample, &rule, rounds, comparison::ARMS)
            }
        };
        self.contrasts.iter().map(compare).collect()
    }

    /// The arms that need another round.
    pub fn open_arms(&self, attempts: &[&Attempt]) -> Vec<ArmId> {
        // With nothing to compare, there is no reason to stop before the cap.
        if !self.compares() && attempts.iter().all(|attempt| attempt.run < self.eval.runs) {
            return self.eval.arms();
        }
        let rule = self.rule();
        let mut open = Vec::new();
        for contrast in &self.contrasts {
            if self
                .replay(contrast, &sample(contrast, attempts), rule)
                .reason
                == StopCause::Unfinished
            {
                open.extend(contrast.arms());
            }
        }
        self.eval
            .arms()
            .into_iter()
            .filter(|arm| open.contains(&arm))
            .collect()
    }

    /// Goes through the whole rounds in order, to the first that settles the comparison. So the answer depends on the
    /// attempts alone: not on which finished first, how far the dispatcher ran ahead, or a resume.
    fn replay(&self, contrast: &Contrast, sample: &Sample, mut rule: Rule) -> Stopping {
        if contrast.diagnostic.is_none() {
            rule = rule.with_gate(self.eval.gate.min_lift);
        }
        let mut rounds: HashMap<u32, Vec<(usize, usize, Outcome)>> = HashMap::new();
        for (stratum, arms) in sample.strata.values().enumerate() {
            for (side, attempt) in arms
                .iter()
                .enumerate()
                .flat_map(|(side, arm)| arm.iter().map(move |it| (side, it)))
            {
                let outcome = compared_outcome(attempt);
                // One that is skipped with no cause did run, but had no check to decide it.
                let ran = outcome != Outcome::Cancelled
                    && (outcome != Outcome::Skipped || attempt.cause.is_none());
                if ran {
                    rounds
                        .entry(attempt.run)
                        .or_default()
                        .push((stratum, side, outcome));
                }
            }
        }
        let whole = 2 * contrast.pairs.len() * self.cases() as usize;
        let mut pairs = vec![Pair::default(); sample.strata.len()];
        let mut sequence = Sequence::new(rule, self.eval.runs);
        while !sequence.is_final() {
            let round = sequence.rounds + 1;
            let Some(outcomes) = rounds
                .get(&round)
                .filter(|outcomes| outcomes.len() >= whole)
            else {
                break;
            };
            for &(stratum, side, outcome) in outcomes
                .iter()
                .filter(|(_, _, outcome)| outcome.is_scored())
            {
                let arm = if side == 0 {
                    &mut pairs[stratum].control
                } else {
                    &mut pairs[stratum].variant
                };
                arm.add(outcome == Outcome::Pass);
            }
            sequence.add_round(Estimate::of(pairs.iter().copied()));
        }
        let reason = match sequence.standing {
            Standing::Open => StopCause::Unfinished,
            Standing::Clear => StopCause::Clear,
            Standing::Unlikely => StopCause::Unlikely,
            Standing::Capped => StopCause::Cap,
        };
        Stopping {
            rounds: sequence.rounds,
            cap: self.eval.runs,
            reason,
        }
    }
}

fn sample<'a>(contrast: &Contrast, attempts: &[&'a Attempt]) -> Sample<'a> {
    let is_baseline = |attempt: &&Attempt| {
        contrast
            .pairs
            .iter()
            .any(|pair| pair.baseline.holds(attempt))
    };
    let is_candidate = |attempt: &&Attempt| {
        contrast
            .pairs
            .iter()
            .any(|pair| pair.candidate.holds(attempt))
    };
    let all = attempts.iter().copied();
    Sample::new(
        all.clone().filter(is_baseline),
        all.filter(is_candidate),
        compared_outcome,
    )
}
