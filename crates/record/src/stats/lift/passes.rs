//! A difference of pass rates, paired by case, and its interval.

use super::tally::ArmMean;
use super::{ALPHA, Interval, TallyPair, normal};

/// Pairing narrows an interval only as far as the data bear it out: this many outcomes' worth of
/// doubt pull the narrowing back towards none.
const PAIRING_DOUBT: f64 = 3.0;

/// The share of the narrowing that is never taken, which keeps large designs clear of their error
/// budget.
const PAIRING_RESERVE: f64 = 0.05;

/// What the counts say of a lift. Every case weighs the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PassEstimate {
    baseline: ArmMean,
    candidate: ArmMean,
    /// The share of the outcomes' variance that is left once each case's own difficulty is set
    /// aside.
    unexplained: f64,
}

impl PassEstimate {
    /// `None` when no case was scored in both arms.
    pub fn of(cases: &[TallyPair]) -> Option<Self> {
        let paired = || cases.iter().filter(|case| case.is_paired());
        let mut all_passed = 0;
        let mut all_scored = 0;
        let mut weighted_variances = 0.0;
        let mut weights = 0.0;
        for TallyPair {
            baseline,
            candidate,
        } in paired()
        {
            let passed = baseline.ones() + candidate.ones();
            let scored = baseline.count() + candidate.count();
            let weight = 1.0 / f64::from(baseline.count()) + 1.0 / f64::from(candidate.count());
            all_passed += passed;
            all_scored += scored;
            weighted_variances += weight * variance(passed, scored);
            weights += weight;
        }
        if all_scored == 0 {
            return None;
        }
        Some(Self {
            baseline: ArmMean::of(paired().map(|case| &case.baseline)),
            candidate: ArmMean::of(paired().map(|case| &case.candidate)),
            unexplained: unexplained(weighted_variances / weights, all_passed, all_scored),
        })
    }

    pub fn means(&self) -> [f64; 2] {
        [self.baseline.mean, self.candidate.mean]
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self {
            baseline: self.baseline.scaled(factor),
            candidate: self.candidate.scaled(factor),
            ..self
        }
    }

    /// Newcombe's hybrid score interval, which combines each arm's Wilson bounds.
    pub fn interval(&self, critical: f64, correction: f64) -> Interval {
        let critical = critical * self.unexplained.sqrt();
        let baseline = wilson_bounds(self.baseline, critical, correction);
        let candidate = wilson_bounds(self.candidate, critical, correction);
        let lift = self.candidate.mean - self.baseline.mean;
        let down = (self.candidate.mean - candidate.low).hypot(baseline.high - self.baseline.mean);
        let up = (candidate.high - self.candidate.mean).hypot(self.baseline.mean - baseline.low);
        Interval {
            low: (lift - down).max(-1.0),
            high: (lift + up).min(1.0),
        }
    }
}

/// The 95% Wilson interval of one pass rate; `None` when nothing was scored.
pub fn wilson(passed: u32, scored: u32) -> Option<Interval> {
    if scored == 0 {
        return None;
    }
    let rate = ArmMean {
        mean: f64::from(passed) / f64::from(scored),
        attempts: scored.into(),
    };
    Some(wilson_bounds(rate, normal::critical(ALPHA), 0.0))
}

/// Each bound is found from a count that is moved outwards by `correction`.
fn wilson_bounds(rate: ArmMean, critical: f64, correction: f64) -> Interval {
    let weight = critical * critical / rate.attempts;
    let bound = |side: f64| {
        let moved = (rate.mean + side * correction / rate.attempts).clamp(0.0, 1.0);
        let reach = (weight * moved * (1.0 - moved) + weight * weight / 4.0).sqrt();
        ((moved + weight / 2.0 + side * reach) / (1.0 + weight)).clamp(0.0, 1.0)
    };
    Interval {
        low: if rate.mean <= 0.0 { 0.0 } else { bound(-1.0) },
        high: if rate.mean >= 1.0 { 1.0 } else { bound(1.0) },
    }
}

/// The unbiased variance of one outcome, from at least two.
fn variance(passed: u32, scored: u32) -> f64 {
    f64::from(passed) * f64::from(scored - passed) / f64::from(scored) / f64::from(scored - 1)
}

/// The Cochran-Mantel-Haenszel variance over the unpaired one. It is 1 for a single case, and never
/// more.
fn unexplained(within_cases: f64, passed: u32, scored: u32) -> f64 {
    let overall = variance(passed, scored);
    if overall <= 0.0 {
        return 1.0;
    }
    let evidence = overall * f64::from(scored);
    let explained = (1.0 - within_cases / overall).max(0.0);
    1.0 - explained * (1.0 - PAIRING_RESERVE) * evidence / (evidence + PAIRING_DOUBT)
}
