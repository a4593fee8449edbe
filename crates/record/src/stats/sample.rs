//! Two arms' attempts, paired by harness and case.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;

use super::lift::{Count, Estimate, Pair};
use crate::{Arm, Attempt, CheckResult, CheckType, Outcome};

/// Reads one outcome off an attempt.
pub type Grade = fn(&Attempt) -> Outcome;

pub fn own_outcome(attempt: &Attempt) -> Outcome {
    attempt.outcome
}

/// An attempt's outcome without the checks that only a variant can pass.
pub fn compared_outcome(attempt: &Attempt) -> Outcome {
    let deciding = || attempt.checks.iter().filter(|check| !check.advisory);
    let excused = deciding().any(|check| check.variant_only && check.outcome == Outcome::Fail);
    if attempt.outcome != Outcome::Fail || !excused {
        return attempt.outcome;
    }
    let shared = || deciding().filter(|check| !check.variant_only);
    if shared().any(|check| check.outcome == Outcome::Fail) {
        Outcome::Fail
    } else if shared().any(|check| check.outcome == Outcome::Error) {
        Outcome::Error
    } else if shared().any(|check| check.outcome != Outcome::Pass && check.kind != CheckType::Judge)
    {
        // A check that never ran has not passed. Only a judge is left out on purpose, as in a rehearsal.
        Outcome::Fail
    } else {
        Outcome::Pass
    }
}

/// An attempt's checks, each under a name of its own: a second check of one name is "name (2)".
pub fn labelled_checks(attempt: &Attempt) -> impl Iterator<Item = (Cow<'_, str>, &CheckResult)> {
    let mut seen: HashMap<&str, u32> = HashMap::new();
    attempt.checks.iter().map(move |check| {
        match *seen.entry(&check.name).and_modify(|n| *n += 1).or_insert(1) {
            1 => (Cow::Borrowed(check.name.as_str()), check),
            nth => (Cow::Owned(format!("{} ({nth})", check.name)), check),
        }
    })
}

/// The attempts at one case on one harness: the control's, then the variant's.
pub type Stratum<'a> = [Vec<&'a Attempt>; 2];

/// A harness, an eval and a case.
pub type Place<'a> = (&'a str, &'a str, &'a str);

pub struct Sample<'a> {
    pub strata: IndexMap<Place<'a>, Stratum<'a>>,
    pub grade: Grade,
}

impl<'a> Sample<'a> {
    pub fn new(
        control: impl Iterator<Item = &'a Attempt>,
        variant: impl Iterator<Item = &'a Attempt>,
        grade: Grade,
    ) -> Self {
        let mut strata: IndexMap<_, Stratum> = IndexMap::new();
        for (side, attempt) in control
            .map(|attempt| (0, attempt))
            .chain(variant.map(|attempt| (1, attempt)))
        {
            strata
                .entry((&*attempt.harness, &*attempt.eval, &*attempt.case))
                .or_default()[side]
                .push(attempt);
        }
        Self { strata, grade }
    }

    /// Drops the attempts of later rounds.
    pub fn keep_rounds(&mut self, rounds: u32) {
        self.strata
            .values_mut()
            .flatten()
            .for_each(|arm| arm.retain(|attempt| attempt.run <= rounds));
    }

    /// About how many runs were scored: the mean for one case in one arm.
    pub fn runs(&self) -> u32 {
        let scored: u32 = self.arms(self.grade).iter().map(|arm| arm.scored).sum();
        scored.div_ceil(2 * self.strata.len().max(1) as u32)
    }

    pub fn arms(&self, grade: impl Fn(&Attempt) -> Outcome) -> [Arm; 2] {
        arms(self.strata.values(), grade)
    }

    pub fn estimate(&self, grade: impl Fn(&Attempt) -> Outcome) -> Option<Estimate> {
        estimate(self.strata.values(), grade)
    }
}

pub fn arms<'s, 'a: 's>(
    strata: impl Iterator<Item = &'s Stratum<'a>>,
    grade: impl Fn(&Attempt) -> Outcome,
) -> [Arm; 2] {
    let mut arms = [Arm::default(); 2];
    for (arm, attempts) in strata.flat_map(|stratum| stratum.iter().enumerate()) {
        for outcome in attempts.iter().map(|attempt| grade(attempt)) {
            arms[arm].passed += u32::from(outcome == Outcome::Pass);
            arms[arm].scored += u32::from(outcome.is_scored());
            arms[arm].errors += u32::from(outcome == Outcome::Error);
        }
    }
    arms
}

pub fn estimate<'s, 'a: 's>(
    strata: impl Iterator<Item = &'s Stratum<'a>>,
    grade: impl Fn(&Attempt) -> Outcome,
) -> Option<Estimate> {
    Estimate::of(strata.map(|stratum| {
        let counts = arms(std::iter::once(stratum), &grade).map(|arm| Count {
            passed: arm.passed,
            scored: arm.scored,
        });
        Pair {
            control: counts[0],
            variant: counts[1],
        }
    }))
}
