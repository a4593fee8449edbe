//! Two arms' attempts, paired by harness and case.

use indexmap::IndexMap;

use super::grade::{compared_outcome, pass_value, score_of};
use super::lift::{LostPair, Tally, TallyPair};
use super::tidy;
use super::withheld::lost_tries;
use crate::{ArmTally, Attempt, LiftMeasure, Outcome};

#[derive(Default)]
pub struct Sample<'a> {
    pub cases: Vec<PairedCase<'a>>,
}

/// The attempts at one case on one harness.
pub struct PairedCase<'a> {
    pub eval: &'a str,
    pub case: &'a str,
    /// What its eval compares by.
    pub measure: LiftMeasure,
    pub baseline: Vec<Graded<'a>>,
    pub candidate: Vec<Graded<'a>>,
}

/// An attempt, with the outcome and the score by which it is compared.
#[derive(Clone, Copy)]
pub struct Graded<'a> {
    pub attempt: &'a Attempt,
    pub outcome: Outcome,
    pub score: Option<f64>,
}

impl Graded<'_> {
    pub fn value(&self, measure: LiftMeasure) -> Option<f64> {
        match measure {
            LiftMeasure::Pass => pass_value(self.outcome),
            LiftMeasure::Score => self.score,
        }
    }
}

impl<'a> Sample<'a> {
    /// Adds two arms of one eval.
    pub fn add(
        &mut self,
        baseline: impl Iterator<Item = &'a Attempt>,
        candidate: impl Iterator<Item = &'a Attempt>,
        measure: LiftMeasure,
    ) {
        let graded = |attempt| Graded {
            attempt,
            outcome: compared_outcome(attempt),
            score: score_of(attempt),
        };
        let empty = |attempt: &'a Attempt| PairedCase {
            eval: &attempt.eval,
            case: &attempt.case,
            measure,
            baseline: Vec::new(),
            candidate: Vec::new(),
        };
        let mut cases: IndexMap<&str, PairedCase> = IndexMap::new();
        for attempt in baseline {
            cases
                .entry(&attempt.case)
                .or_insert_with(|| empty(attempt))
                .baseline
                .push(graded(attempt));
        }
        for attempt in candidate {
            cases
                .entry(&attempt.case)
                .or_insert_with(|| empty(attempt))
                .candidate
                .push(graded(attempt));
        }
        self.cases.extend(cases.into_values());
    }

    /// Counts the checks that only a variant can pass too, for an arm that is compared with itself.
    pub fn use_own_outcomes(&mut self) {
        for case in &mut self.cases {
            for graded in case.baseline.iter_mut().chain(&mut case.candidate) {
                graded.outcome = graded.attempt.outcome;
            }
        }
    }

    /// The attempts of both arms.
    pub fn attempts(&self) -> impl Iterator<Item = &Graded<'a>> {
        self.cases
            .iter()
            .flat_map(|case| case.baseline.iter().chain(&case.candidate))
    }

    /// About how many runs were scored: the mean for one case in one arm.
    pub fn runs(&self) -> u32 {
        let scored = self
            .attempts()
            .filter(|graded| graded.outcome.is_scored())
            .count();
        scored.div_ceil(2 * self.cases.len().max(1)) as u32
    }

    /// Each case's sums of a value that is read off its attempts.
    pub fn tallies(&self, value: impl Fn(&Graded) -> Option<f64>) -> Vec<TallyPair> {
        self.cases.iter().map(|case| case.tally(&value)).collect()
    }

    /// Each case's sums of the value that its own eval compares by.
    pub fn deciding_tallies(&self) -> Vec<TallyPair> {
        self.cases.iter().map(PairedCase::deciding_tally).collect()
    }

    /// Each case's tries that gave no such value.
    pub fn lost(&self) -> Vec<LostPair> {
        let of_case = |case: &PairedCase| {
            let of_arm = |arm: &[Graded]| {
                arm.iter()
                    .map(|graded| lost_tries(graded.attempt, graded.value(case.measure)))
                    .fold(0, u32::saturating_add)
            };
            LostPair {
                baseline: of_arm(&case.baseline),
                candidate: of_arm(&case.candidate),
            }
        };
        self.cases.iter().map(of_case).collect()
    }

    /// The baseline's counts, and the candidate's.
    pub fn arms(&self) -> [ArmTally; 2] {
        arms(self.cases.iter())
    }
}

impl PairedCase<'_> {
    pub fn tally(&self, value: impl Fn(&Graded) -> Option<f64>) -> TallyPair {
        TallyPair {
            baseline: self.baseline.iter().filter_map(&value).collect(),
            candidate: self.candidate.iter().filter_map(&value).collect(),
        }
    }

    pub fn deciding_tally(&self) -> TallyPair {
        self.tally(|graded| graded.value(self.measure))
    }
}

/// The baseline's counts over some cases, and the candidate's.
pub fn arms<'s, 'a: 's>(cases: impl Iterator<Item = &'s PairedCase<'a>> + Clone) -> [ArmTally; 2] {
    let baseline = cases.clone().flat_map(|case| &case.baseline);
    let candidate = cases.flat_map(|case| &case.candidate);
    [count(baseline.copied()), count(candidate.copied())]
}

pub fn count<'a>(attempts: impl Iterator<Item = Graded<'a>>) -> ArmTally {
    let mut arm = ArmTally::default();
    let mut scores = Tally::default();
    for graded in attempts {
        arm.passed += u32::from(graded.outcome == Outcome::Pass);
        arm.scored += u32::from(graded.outcome.is_scored());
        arm.errors += u32::from(graded.outcome == Outcome::Error);
        if let Some(score) = graded.score {
            scores.add(score);
        }
    }
    arm.score = scores.mean().map(tidy);
    arm
}
