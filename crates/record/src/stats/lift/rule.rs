//! How one eval's comparisons are read: the interval at each look, its meaning, and whether to go on.

use super::{ALPHA, Estimate, Interval, boundary, normal};

/// A comparison stops once its chance of a verdict by the cap is under this.
const UNLIKELY: f64 = 0.03;

/// Beyond this many runs, "how many more" is no advice.
const MOST_RUNS: u32 = 10_000;

/// The continuity correction of the fixed interval, in attempts.
const CONTINUITY: f64 = 0.5;

/// Many looks smooth out the steps between counts, so the boundary needs less of a correction.
const CONTINUITY_AT_BOUNDARY: f64 = 0.2;

/// What an interval says of a lift.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Helped,
    Hurt,
    NoEffect,
    CantTell,
}

/// A comparison after some number of rounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Look {
    pub rounds: u32,
    pub estimate: Estimate,
    pub interval: Interval,
    pub reading: Reading,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Boundary {
    cap: u32,
    last: f64,
}

/// The rule that all of one eval's comparisons share.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rule {
    pub family: u32,
    pub margin: f64,
    critical: f64,
    boundary: Option<Boundary>,
    min_lift: Option<f64>,
}

impl Rule {
    /// For `family` comparisons, which split the error budget evenly. With a `cap`, they may be looked at after every
    /// round up to it; without, only once.
    pub fn new(family: u32, margin: f64, cap: Option<u32>) -> Self {
        let family = family.max(1);
        let boundary = cap.map(|cap| cap.max(1)).map(|cap| Boundary {
            cap,
            last: boundary::last_critical(cap, family),
        });
        Self {
            family,
            margin,
            critical: normal::critical(ALPHA / f64::from(family)),
            boundary,
            min_lift: None,
        }
    }

    /// Makes a comparison go on past its verdict while it may yet clear a gate.
    pub fn with_gate(self, min_lift: Option<f64>) -> Self {
        Self { min_lift, ..self }
    }

    pub fn look(&self, estimate: Estimate, rounds: u32) -> Look {
        let mut interval = estimate.interval(self.critical, CONTINUITY);
        if let Some(Boundary { cap, last }) = self.boundary {
            // The hull means that stopping early never claims what a fixed design would not, from the same counts.
            let critical = last * boundary::strictness(rounds.max(1).into(), cap);
            interval = interval.hull(estimate.interval(critical, CONTINUITY_AT_BOUNDARY));
        }
        Look {
            rounds,
            estimate,
            interval,
            reading: self.read(interval),
        }
    }

    fn read(&self, interval: Interval) -> Reading {
        if interval.low > 0.0 {
            Reading::Helped
        } else if interval.high < 0.0 {
            Reading::Hurt
        } else if interval.low >= -self.margin && interval.high <= self.margin {
            Reading::NoEffect
        } else {
            Reading::CantTell
        }
    }

    /// Whether the look is final, whatever later rounds show.
    pub fn settles(&self, look: &Look) -> bool {
        let gate_open = self
            .min_lift
            .is_some_and(|min| look.interval.low < min && min <= look.interval.high);
        look.reading == Reading::Hurt || (look.reading != Reading::CantTell && !gate_open)
    }

    /// Whether another round is worth its cost: nothing is settled yet, and that may well change by the cap.
    pub fn goes_on(&self, look: &Look) -> bool {
        let Some(boundary) = self.boundary else {
            return false;
        };
        !self.settles(look) && look.rounds < boundary.cap && self.hope(look, boundary) >= UNLIKELY
    }

    /// The chance of a verdict, or of clearing the gate, at the cap, given all the lifts that the data so far allow.
    fn hope(&self, look: &Look, Boundary { cap, last }: Boundary) -> f64 {
        let end = self.projected(look, cap).interval;
        let reach = (end.high - end.low) / 2.0;
        let drift = reach / last * (f64::from(cap) / f64::from(look.rounds.max(1)) - 1.0).sqrt();
        let moves_under = |distance: f64| normal::below(distance / drift);
        let gate = self.min_lift.map_or(0.0, |min| moves_under(end.low - min));
        if look.reading != Reading::CantTell {
            return gate;
        }
        let clear = moves_under(end.low) + moves_under(-end.high);
        let no_effect = moves_under(self.margin - end.high) - moves_under(-self.margin - end.low);
        gate.max(clear + no_effect.max(0.0))
    }

    fn projected(&self, look: &Look, rounds: u32) -> Look {
        self.look(
            look.estimate
                .scaled(f64::from(rounds) / f64::from(look.rounds.max(1))),
            rounds,
        )
    }

    /// How many more rounds would give a verdict if the rates stayed as they are.
    pub fn more_rounds(&self, look: &Look) -> Option<u32> {
        let tells = |more: f64| {
            self.projected(look, look.rounds.saturating_add(more as u32))
                .reading
                != Reading::CantTell
        };
        let most = f64::from(MOST_RUNS);
        (look.reading == Reading::CantTell && tells(most))
            .then(|| normal::least(0.0, most, 16, tells) as u32)
    }
}
