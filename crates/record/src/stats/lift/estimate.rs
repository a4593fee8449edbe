//! What values from 0 to 1 say of a lift, by the method that fits them.

use super::TallyPair;
use super::means::MeanEstimate;
use super::passes::PassEstimate;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The least interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Estimate {
    /// Every value is 0 or 1. Scores that are all or nothing thus get the same interval as their
    /// pass rate.
    Passes(PassEstimate),
    Scores(MeanEstimate),
}

impl Estimate {
    /// `None` when no case has a value in both arms.
    pub fn of(cases: &[TallyPair]) -> Option<Self> {
        if cases
            .iter()
            .filter(|case| case.is_paired())
            .all(TallyPair::is_all_or_nothing)
        {
            PassEstimate::of(cases).map(Self::Passes)
        } else {
            MeanEstimate::of(cases).map(Self::Scores)
        }
    }

    /// The baseline's mean, and the candidate's.
    pub fn means(&self) -> [f64; 2] {
        match self {
            Self::Passes(estimate) => estimate.means(),
            Self::Scores(estimate) => estimate.means(),
        }
    }

    pub fn lift(&self) -> f64 {
        let [baseline, candidate] = self.means();
        candidate - baseline
    }

    /// The same figures, from `factor` times as many attempts.
    pub(super) fn scaled(self, factor: f64) -> Self {
        match self {
            Self::Passes(estimate) => Self::Passes(estimate.scaled(factor)),
            Self::Scores(estimate) => Self::Scores(estimate.scaled(factor)),
        }
    }

    /// `correction` allows for values that move in steps. One half is the usual correction for
    /// continuity.
    pub(super) fn interval(&self, critical: f64, correction: f64) -> Interval {
        match self {
            Self::Passes(estimate) => estimate.interval(critical, correction),
            Self::Scores(estimate) => estimate.interval_of_scores(critical, correction),
        }
    }
}
