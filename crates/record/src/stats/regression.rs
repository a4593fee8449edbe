//! The regression gate: every case runs twice in both arms, and a case runs on only while the
//! variant does worse in it.
//!
//! Each round of a case is a bet that the variant will do worse. Between equal arms the bet is fair,
//! so by Ville's inequality its winnings ever reach `k` times the stake with a chance of at most
//! `1/k`, whenever the betting stops.

use std::cmp::Ordering;

/// Every case runs this often. One round would miss a broken case whenever the baseline slipped too.
pub const SCREENING_ROUNDS: u32 = 2;
/// The most rounds of one case.
pub const REGRESSION_CAP: u32 = 24;
/// The chance that equal arms get any case called broken. An interval's "hurt" has the other 2.5%.
const FALSE_ALARMS: f64 = 0.025;
/// The share of the winnings that is staked on each round.
const STAKE: f64 = 0.9;
/// A case is let go once the variant's net losses are fewer than one in this many rounds.
const ROUNDS_FOR_EACH_LOSS: i32 = 3;

/// How the variant has done in one case, round by round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    rounds: u32,
    worse: i32,
    better: i32,
}

impl Streak {
    /// A round in which either arm has no value says nothing.
    pub fn add(&mut self, baseline: Option<f64>, variant: Option<f64>) {
        self.rounds += 1;
        match variant
            .zip(baseline)
            .and_then(|(own, other)| own.partial_cmp(&other))
        {
            Some(Ordering::Less) => self.worse += 1,
            Some(Ordering::Greater) => self.better += 1,
            Some(Ordering::Equal) | None => {}
        }
    }

    /// `cases` counts all that the run's gates watch.
    pub fn is_broken(self, cases: usize) -> bool {
        let winnings = (1.0 + STAKE).powi(self.worse) * (1.0 - STAKE).powi(self.better);
        winnings >= cases as f64 / FALSE_ALARMS
    }

    pub fn looks_worse(self) -> bool {
        let net_losses = self.worse - self.better;
        net_losses > 0 && net_losses * ROUNDS_FOR_EACH_LOSS >= self.rounds as i32
    }

    pub fn needs_another_round(self, cases: usize, cap: u32) -> bool {
        let is_open =
            self.rounds < SCREENING_ROUNDS || (self.looks_worse() && !self.is_broken(cases));
        is_open && self.rounds < cap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 4,000 gates of six cases that find one broken, and their mean attempts.
    /// `changed` cases pass at the second rate in the variant.
    fn play(rates: [f64; 2], changed: usize) -> (f64, f64) {
        const GATES: u32 = 4000;
        let mut random = fastrand::Rng::with_seed(16);
        let (mut alarms, mut attempts) = (0, 0);
        for _ in 0..GATES {
            let mut is_broken = false;
            for case in 0..6 {
                let rate = if case < changed { rates[1] } else { rates[0] };
                let mut streak = Streak::default();
                while streak.needs_another_round(6, REGRESSION_CAP) {
                    let mut value = |rate| Some(f64::from(random.f64() < rate));
                    streak.add(value(rates[0]), value(rate));
                    attempts += 2;
                }
                is_broken |= streak.is_broken(6);
            }
            alarms += u32::from(is_broken);
        }
        let figures = (
            f64::from(alarms) / f64::from(GATES),
            f64::from(attempts) / f64::from(GATES),
        );
        println!("{rates:?} in {changed} cases: {figures:?}");
        figures
    }

    #[test]
    fn equal_arms_raise_few_alarms_and_steady_ones_cost_two_rounds() {
        assert_eq!(play([1.0, 1.0], 0), (0.0, 24.0));
        for rate in [0.9, 0.7, 0.5] {
            let (alarms, attempts) = play([rate, rate], 0);
            assert!(alarms < FALSE_ALARMS && attempts < 45.0, "{rate}");
        }
    }

    #[test]
    fn broken_cases_are_found() {
        assert_eq!(play([1.0, 0.0], 1).0, 1.0);
        assert!(play([0.9, 0.0], 1).0 > 0.95);
        assert!(play([0.9, 0.1], 3).0 > 0.99);
        assert!(play([0.7, 0.0], 1).0 > 0.8);
        assert!(play([0.9, 0.5], 3).0 > 0.3);
    }
}
