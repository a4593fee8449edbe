//! A difference of pass rates, paired by case, and its interval.

use super::{ALPHA, normal};

/// Pairing narrows an interval only as far as the data bear it out: this many outcomes' worth of doubt pull the
/// narrowing back towards none.
const PAIRING_DOUBT: f64 = 3.0;

/// The share of the narrowing that is never taken, which keeps large designs clear of their error budget.
const PAIRING_RESERVE: f64 = 0.05;

/// Passes among scored attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub passed: u32,
    pub scored: u32,
}

impl Count {
    pub fn add(&mut self, passed: bool) {
        self.passed += u32::from(passed);
        self.scored += 1;
    }

    fn rate(self) -> f64 {
        f64::from(self.passed) / f64::from(self.scored)
    }
}

/// Both arms' counts for one case on one harness.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pair {
    pub control: Count,
    pub variant: Count,
}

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

/// An arm's mean pass rate over cases, and the number of attempts that it is worth.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Rate {
    mean: f64,
    attempts: f64,
}

impl Rate {
    /// Wilson's bounds, each found from a count moved outwards by `correction`.
    fn bounds(self, z: f64, correction: f64) -> Interval {
        let weight = z * z / self.attempts;
        let bound = |side: f64| {
            let rate = (self.mean + side * correction / self.attempts).clamp(0.0, 1.0);
            let reach = (weight * rate * (1.0 - rate) + weight * weight / 4.0).sqrt();
            ((rate + weight / 2.0 + side * reach) / (1.0 + weight)).clamp(0.0, 1.0)
        };
        Interval {
            low: if self.mean <= 0.0 { 0.0 } else { bound(-1.0) },
            high: if self.mean >= 1.0 { 1.0 } else { bound(1.0) },
        }
    }
}

/// The 95% Wilson interval of one pass rate.
pub fn wilson(count: Count) -> Option<Interval> {
    let rate = Rate {
        mean: count.rate(),
        attempts: count.scored.into(),
    };
    (count.scored > 0).then(|| rate.bounds(normal::critical(ALPHA), 0.0))
}

/// What the counts say of a lift. Every case weighs the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    control: Rate,
    variant: Rate,
    /// The share of the outcomes' variance that is left once each case's own difficulty is set aside.
    unexplained: f64,
}

impl Estimate {
    /// `None` when no case was scored in both arms. Cases scored in only one are left out.
    pub fn of(pairs: impl IntoIterator<Item = Pair>) -> Option<Self> {
        let mut cases = 0.0;
        let (mut control, mut variant) = ([0.0; 2], [0.0; 2]);
        let (mut within, mut all) = (0.0, Count::default());
        for pair in pairs
            .into_iter()
            .filter(|pair| pair.control.scored > 0 && pair.variant.scored > 0)
        {
            let shares = [pair.control, pair.variant].map(|count| 1.0 / f64::from(count.scored));
            let both = Count {
                passed: pair.control.passed + pair.variant.passed,
                scored: pair.control.scored + pair.variant.scored,
            };
            cases += 1.0;
            control = [control[0] + pair.control.rate(), control[1] + shares[0]];
            variant = [variant[0] + pair.variant.rate(), variant[1] + shares[1]];
            within += (shares[0] + shares[1]) * variance(both);
            all = Count {
                passed: all.passed + both.passed,
                scored: all.scored + both.scored,
            };
        }
        let rate = |[rates, shares]: [f64; 2]| Rate {
            mean: rates / cases,
            attempts: cases * cases / shares,
        };
        (cases > 0.0).then(|| Self {
            control: rate(control),
            variant: rate(variant),
            unexplained: unexplained(within / (control[1] + variant[1]), all),
        })
    }

    pub fn lift(&self) -> f64 {
        self.variant.mean - self.control.mean
    }

    /// The same rates, from `factor` times as many attempts.
    pub fn scaled(self, factor: f64) -> Self {
        let scale = |rate: Rate| Rate {
            attempts: rate.attempts * factor,
            ..rate
        };
        Self {
            control: scale(self.control),
            variant: scale(self.variant),
            ..self
        }
    }

    /// Newcombe's hybrid score interval. A `correction` of one half is the usual one for continuity.
    pub fn interval(&self, z: f64, correction: f64) -> Interval {
        let z = z * self.unexplained.sqrt();
        let (control, variant) = (
            self.control.bounds(z, correction),
            self.variant.bounds(z, correction),
        );
        let reach = |a: f64, b: f64| (a * a + b * b).sqrt();
        Interval {
            low: (self.lift()
                - reach(
                    self.variant.mean - variant.low,
                    control.high - self.control.mean,
                ))
            .max(-1.0),
            high: (self.lift()
                + reach(
                    variant.high - self.variant.mean,
                    self.control.mean - control.low,
                ))
            .min(1.0),
        }
    }
}

/// The unbiased variance of one outcome, from at least two.
fn variance(count: Count) -> f64 {
    f64::from(count.passed) * (1.0 - count.rate()) / f64::from(count.scored - 1)
}

/// The Cochran-Mantel-Haenszel variance over the unpaired one. It is 1 for a single case, and never more.
fn unexplained(within: f64, all: Count) -> f64 {
    let overall = variance(all);
    if overall <= 0.0 {
        return 1.0;
    }
    let evidence = overall * f64::from(all.scored);
    let explained = (1.0 - within / overall).max(0.0);
    1.0 - explained * (1.0 - PAIRING_RESERVE) * evidence / (evidence + PAIRING_DOUBT)
}
