//! The comparisons that an eval's plan fixes before any result is seen, and how far each runs.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::lift::{Estimate, Pair, Rule};
use super::sample::{Sample, compared_outcome};
use super::{cell, comparison};
use crate::record::{Attempt, CONTROL, Cell, Comparison, EnvironmentInfo, EvalInfo, Outcome, StopCause, Stopping};

/// A comparison with no case scored in both arms after this many rounds is broken, and gets no more.
const BARREN_ROUNDS: u32 = 3;

pub struct Design<'a> {
    pub eval: &'a EvalInfo,
    pub until_clear: bool,
}

/// One variant against the control, on one harness or pooled over all.
struct Planned<'a> {
    variant: &'a EnvironmentInfo,
    harnesses: &'a [String],
}

impl<'a> Design<'a> {
    pub fn new(eval: &'a EvalInfo, until_clear: bool) -> Self {
        Self { eval, until_clear }
    }

    pub fn compares(&self) -> bool {
        let controls = self.eval.environments.iter().filter(|environment| environment.name == CONTROL).count();
        self.eval.compared && controls > 0 && self.eval.environments.len() > controls
    }

    pub fn cases(&self) -> u32 {
        self.eval.cases.len().max(1) as u32
    }

    /// How many attempts were planned.
    pub fn attempts(&self) -> usize {
        self.cell_names().count().saturating_mul(self.cases() as usize).saturating_mul(self.eval.runs as usize)
    }

    pub fn cap(&self) -> Option<u32> {
        self.until_clear.then_some(self.eval.runs)
    }

    pub fn rule(&self) -> Rule {
        Rule::new(self.planned().len() as u32, self.eval.margin, self.cap())
    }

    fn planned(&self) -> Vec<Planned<'a>> {
        let all = self.eval.harnesses.as_slice();
        let scopes = all.chunks(1).chain((all.len() > 1).then_some(all));
        let variants = self.eval.environments.iter().filter(|variant| self.compares() && variant.name != CONTROL);
        variants.flat_map(|variant| scopes.clone().map(move |harnesses| Planned { variant, harnesses })).collect()
    }

    fn cell_names(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let eval = self.eval;
        eval.harnesses
            .iter()
            .flat_map(|harness| eval.environments.iter().map(|it| (harness.as_str(), it.name.as_str())))
    }

    pub fn cells(&self, attempts: &[&Attempt]) -> Vec<Cell> {
        let summarise = |(harness, environment): (&str, &str)| {
            let own = attempts.iter().filter(|it| it.harness == harness && it.environment == environment);
            Cell {
                eval: self.eval.name.clone(),
                harness: harness.to_owned(),
                environment: environment.to_owned(),
                ..cell::summarise(&own.copied().collect::<Vec<_>>())
            }
        };
        self.cell_names().map(summarise).collect()
    }

    pub fn comparisons(&self, attempts: &[&Attempt]) -> Vec<Comparison> {
        let rule = self.rule();
        let compare = |planned: Planned| {
            let mut sample = planned.sample(attempts);
            let stopping = self.until_clear.then(|| self.replay(&planned, &sample, rule));
            if let Some(stopping) = stopping {
                sample.keep_rounds(stopping.rounds);
            }
            let rounds = stopping.map_or_else(|| sample.runs(), |stopping| stopping.rounds);
            Comparison {
                eval: self.eval.name.clone(),
                harness: match planned.harnesses {
                    [harness] => harness.clone(),
                    _ => Comparison::POOLED.to_owned(),
                },
                variant: planned.variant.name.clone(),
                pooled: planned.harnesses.len() > 1,
                diagnostic: planned.variant.diagnostic,
                stopping,
                checks: comparison::by_check(&sample, &rule, rounds),
                ..comparison::compare(&sample, &rule, rounds, comparison::ARMS)
            }
        };
        self.planned().into_iter().map(compare).collect()
    }

    pub fn open_cells(&self, attempts: &[&Attempt]) -> Vec<(String, String)> {
        let rule = self.rule();
        let mut open = IndexSet::new();
        for planned in self.planned() {
            if self.replay(&planned, &planned.sample(attempts), rule).reason == StopCause::Unfinished {
                let arms = [CONTROL, planned.variant.name.as_str()];
                open.extend(planned.harnesses.iter().flat_map(|harness| arms.map(|arm| (harness.as_str(), arm))));
            }
        }
        // With nothing to compare, there is no reason to stop before the cap.
        let plain = !self.compares() && attempts.iter().all(|attempt| attempt.run < self.eval.runs);
        let open = self.cell_names().filter(|cell| plain || open.contains(cell));
        open.map(|(harness, environment)| (harness.to_owned(), environment.to_owned())).collect()
    }

    /// Goes through the whole rounds in order, to the first that settles the comparison. So the answer depends on the
    /// attempts alone: not on which finished first, how far the dispatcher ran ahead, or a resume.
    fn replay(&self, planned: &Planned, sample: &Sample, rule: Rule) -> Stopping {
        let rule = rule.with_gate(self.eval.gate.min_lift.filter(|_| planned.variant.diagnostic.is_none()));
        let mut rounds: HashMap<u32, Vec<(usize, usize, Outcome)>> = HashMap::new();
        for (stratum, arms) in sample.strata.values().enumerate() {
            for (side, attempt) in arms.iter().enumerate().flat_map(|(side, arm)| arm.iter().map(move |it| (side, it)))
            {
                let outcome = compared_outcome(attempt);
                // One that is skipped with no cause did run, but had no check to decide it.
                let ran = outcome != Outcome::Cancelled && (outcome != Outcome::Skipped || attempt.cause.is_none());
                if ran {
                    rounds.entry(attempt.run).or_default().push((stratum, side, outcome));
                }
            }
        }
        let whole = 2 * planned.harnesses.len() * self.cases() as usize;
        let mut pairs = vec![Pair::default(); sample.strata.len()];
        let mut stopping = Stopping { rounds: 0, cap: self.eval.runs, reason: StopCause::Unfinished };
        for round in 1..=stopping.cap {
            let Some(outcomes) = rounds.get(&round).filter(|outcomes| outcomes.len() >= whole) else { break };
            for &(stratum, side, outcome) in outcomes.iter().filter(|(_, _, outcome)| outcome.is_scored()) {
                let arm = if side == 0 { &mut pairs[stratum].control } else { &mut pairs[stratum].variant };
                arm.add(outcome == Outcome::Pass);
            }
            let look = Estimate::of(pairs.iter().copied()).map(|estimate| rule.look(estimate, round));
            stopping.rounds = round;
            stopping.reason = match look {
                Some(look) if rule.settles(&look) => return Stopping { reason: StopCause::Clear, ..stopping },
                _ if round == stopping.cap => StopCause::Cap,
                Some(look) if rule.goes_on(&look) => StopCause::Unfinished,
                None if round < BARREN_ROUNDS => StopCause::Unfinished,
                _ => StopCause::Unlikely,
            };
        }
        stopping
    }
}

impl Planned<'_> {
    fn sample<'a>(&self, attempts: &[&'a Attempt]) -> Sample<'a> {
        let scope = || attempts.iter().copied().filter(|attempt| self.harnesses.contains(&attempt.harness));
        let control = scope().filter(|attempt| attempt.environment == CONTROL);
        Sample::new(control, scope().filter(|attempt| attempt.environment == self.variant.name), compared_outcome)
    }
}
