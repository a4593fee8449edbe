//! A difference of means, paired by case, and its interval. It serves scores and effort.
//!
//! A t interval trusts the spread that it has seen. That fails when values are nearly constant and
//! a rare one is extreme, as when a veto strikes or an attempt runs away. So this interval allows
//! for two kinds of bad luck: in the values that were seen, and in extreme ones that have not shown
//! up yet.

use super::tally::ArmMean;
use super::{Interval, TallyPair, normal};

/// The bad luck that an interval allows for is shared out in this many parts.
const PARTS: usize = 10;

/// How much a small sample of scores raises the critical value. It is tuned on scores that take
/// only two values, which move in the coarsest steps.
const SMALL_SAMPLE: f64 = 1.0;

/// What the values say of a difference of means. Every case weighs the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MeanEstimate {
    baseline: ArmMean,
    candidate: ArmMean,
    /// The variance of the difference, if the true difference is the one that was seen.
    variance: f64,
    /// How that variance changes for each unit by which the true difference is greater. Lopsided
    /// values, such as mostly cheap with a few dear, spread more as their mean moves towards the
    /// rare ones.
    slope: f64,
    /// How the variance grows with the square of that distance, as it does when attempts are
    /// shuffled between the arms. This plays the part of a t distribution's degrees of freedom.
    curve: f64,
}

/// How much bad luck an interval allows for.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    /// The critical value for the values that were seen.
    pub seen: f64,
    /// The critical value for extreme values that were not.
    pub unseen: f64,
    /// The greatest value that an attempt of the baseline, and of the candidate, is taken to have.
    /// The least is 0.
    pub ceilings: [f64; 2],
}

impl MeanEstimate {
    /// `None` when no case has a value in both arms.
    pub fn of(cases: &[TallyPair]) -> Option<Self> {
        let paired = || cases.iter().filter(|case| case.is_paired());
        let count = paired().count() as f64;
        if count == 0.0 {
            return None;
        }
        let baseline = ArmMean::of(paired().map(|case| &case.baseline));
        let candidate = ArmMean::of(paired().map(|case| &case.candidate));

        let mut variance = 0.0;
        let mut skew = 0.0;
        let mut curve = 0.0;
        for case in paired() {
            // A case's spread shows in its repeats, and in how far its difference is from that of
            // all cases. Shuffling its attempts gives the latter this weight, which is all of it
            // when the case ran only once.
            let repeats = case.baseline.count().min(case.candidate.count());
            let weight = 1.0 / f64::from(2 * repeats - 1);
            let distance = case.difference() - (candidate.mean - baseline.mean);
            curve += weight;
            variance += weight * distance.powi(2);
            if repeats >= 2 {
                variance += (1.0 - weight)
                    * (case.baseline.variance_of_mean() + case.candidate.variance_of_mean());
            }
            if repeats >= 3 {
                skew += case.candidate.skew_of_mean() - case.baseline.skew_of_mean();
            } else {
                skew += distance.powi(3);
            }
        }
        let slope = if variance > 0.0 {
            skew / variance / count
        } else {
            0.0
        };
        Some(Self {
            baseline,
            candidate,
            variance: variance / count.powi(2),
            slope,
            curve: curve / count.powi(2),
        })
    }

    /// The baseline's mean, and the candidate's.
    pub fn means(&self) -> [f64; 2] {
        [self.baseline.mean, self.candidate.mean]
    }

    pub(super) fn scaled(self, factor: f64) -> Self {
        Self {
            baseline: self.baseline.scaled(factor),
            candidate: self.candidate.scaled(factor),
            variance: self.variance / factor,
            slope: self.slope / factor,
            curve: self.curve / factor,
        }
    }

    pub(super) fn interval_of_scores(&self, critical: f64, correction: f64) -> Interval {
        let attempts = self.baseline.attempts.min(self.candidate.attempts);
        let critical = critical + SMALL_SAMPLE * correction / attempts.sqrt();
        let allowance = Allowance {
            seen: critical,
            unseen: critical,
            ceilings: [1.0, 1.0],
        };
        self.interval(allowance).unwrap_or(Interval {
            low: -1.0,
            high: 1.0,
        })
    }

    /// `None` when there are too few attempts to rule anything out.
    pub fn interval(&self, allowance: Allowance) -> Option<Interval> {
        if allowance.seen.powi(2) * self.curve >= 1.0 {
            return None;
        }
        let Self {
            baseline,
            candidate,
            ..
        } = *self;
        let [baseline_ceiling, candidate_ceiling] = allowance.ceilings;
        // An extreme value that is due this many times stays away as rarely as the critical value
        // is exceeded.
        let due = -normal::below(-allowance.unseen).ln();

        let down = farthest(
            |share| self.reach_of_seen(share * allowance.seen.powi(2), -self.slope),
            |share| reach_of_unseen(share * due, candidate, 0.0),
            |share| reach_of_unseen(share * due, baseline, baseline_ceiling),
        );
        let up = farthest(
            |share| self.reach_of_seen(share * allowance.seen.powi(2), self.slope),
            |share| reach_of_unseen(share * due, candidate, candidate_ceiling),
            |share| reach_of_unseen(share * due, baseline, 0.0),
        );
        let difference = candidate.mean - baseline.mean;
        Some(Interval {
            low: (difference - down).max(-baseline_ceiling),
            high: (difference + up).min(candidate_ceiling),
        })
    }

    /// Solves `reach² = critical² × (variance + slope × reach + curve × reach²)`.
    fn reach_of_seen(&self, critical_squared: f64, slope: f64) -> f64 {
        // The slope is too noisy to be trusted with narrowing an interval.
        let linear = critical_squared * slope.max(0.0);
        let quadratic = 1.0 - critical_squared * self.curve;
        let constant = critical_squared * self.variance;
        (linear + (linear * linear + 4.0 * quadratic * constant).sqrt()) / (2.0 * quadratic)
    }
}

/// How far an arm's true mean is from the one seen, if `extreme` was due this many times and never
/// came.
fn reach_of_unseen(due: f64, arm: ArmMean, extreme: f64) -> f64 {
    let share_of_attempts = 1.0 - (-due / arm.attempts).exp();
    share_of_attempts * (extreme - arm.mean).abs()
}

/// The greatest sum of three reaches, over all ways to share the bad luck among them.
fn farthest(
    first: impl Fn(f64) -> f64,
    second: impl Fn(f64) -> f64,
    third: impl Fn(f64) -> f64,
) -> f64 {
    let shares: [f64; PARTS + 1] = std::array::from_fn(|parts| parts as f64 / PARTS as f64);
    let firsts = shares.map(first);
    let seconds = shares.map(second);
    let thirds = shares.map(third);
    let mut farthest: f64 = 0.0;
    for to_first in 0..=PARTS {
        for to_second in 0..=PARTS - to_first {
            farthest = farthest
                .max(firsts[to_first] + seconds[to_second] + thirds[PARTS - to_first - to_second]);
        }
    }
    farthest
}
