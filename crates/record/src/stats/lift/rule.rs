//! How a comparison is read: the interval at each look, its meaning, and whether to go on.

use super::{ALPHA, Estimate, Interval, boundary, least, normal};
use crate::{ComparisonVerdict, GateInfo};

/// A comparison stops once its chance of a verdict by the cap is under this.
const UNLIKELY: f64 = 0.03;

/// Beyond this many runs, "how many more" is no advice.
const MOST_RUNS: u32 = 10_000;

/// The continuity correction of the fixed interval, in attempts.
const CONTINUITY: f64 = 0.5;

/// Many looks smooth out the steps between counts, so a long boundary needs only this much of a
/// correction.
const CONTINUITY_OF_MANY_LOOKS: f64 = 0.2;

/// A comparison after some number of rounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Look {
    pub rounds: u32,
    pub estimate: Estimate,
    pub interval: Interval,
    pub verdict: ComparisonVerdict,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Boundary {
    cap: u32,
    /// The critical value at the cap.
    last: f64,
}

impl Boundary {
    fn critical(self, rounds: u32) -> f64 {
        self.last * boundary::strictness(rounds.max(1).into(), self.cap)
    }

    /// With a cap of two or three, the steps between counts are nearly as coarse as for a single
    /// look.
    fn continuity(self) -> f64 {
        CONTINUITY_OF_MANY_LOOKS + (CONTINUITY - CONTINUITY_OF_MANY_LOOKS) / f64::from(self.cap)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rule {
    /// How many comparisons split the 5% evenly.
    family: u32,
    pub margin: f64,
    /// The critical value of a single look.
    critical: f64,
    boundary: Option<Boundary>,
    gate: GateInfo,
    /// How many evals of the run could each say "hurt" by chance.
    evals: u32,
}

impl Rule {
    /// For one of `family` comparisons. With a `cap`, it may be looked at after every round up to
    /// that; without, only once.
    pub fn new(family: u32, margin: f64, cap: Option<u32>) -> Self {
        let family = family.max(1);
        let boundary = cap.map(|cap| cap.max(1)).map(|cap| Boundary {
            cap,
            last: boundary::last_critical(cap, family),
        });
        let critical = normal::critical(ALPHA / f64::from(family));
        Self {
            family,
            margin,
            critical,
            boundary,
            gate: GateInfo::default(),
            evals: 1,
        }
    }

    /// Makes a comparison go on until its gate is settled.
    pub fn with_gate(self, gate: GateInfo) -> Self {
        Self { gate, ..self }
    }

    /// Makes a comparison go on past "hurt" until chance among this many evals cannot explain it.
    pub fn among_evals(self, evals: u32) -> Self {
        Self { evals, ..self }
    }

    /// The rule for `ways` claims that split this one's share of the 5%.
    pub fn split(&self, ways: u32) -> Self {
        Self::new(self.family.saturating_mul(ways), self.margin, self.cap())
    }

    pub fn cap(&self) -> Option<u32> {
        self.boundary.map(|boundary| boundary.cap)
    }

    /// How many standard errors a difference must reach after this many rounds.
    pub fn critical(&self, rounds: u32) -> f64 {
        match self.boundary {
            Some(boundary) => boundary.critical(rounds).max(self.critical),
            None => self.critical,
        }
    }

    pub fn look(&self, estimate: Estimate, rounds: u32) -> Look {
        let mut interval = estimate.interval(self.critical, CONTINUITY);
        if let Some(boundary) = self.boundary {
            // The hull means that stopping early never claims what a fixed design would not, from
            // the same counts.
            interval =
                interval.hull(estimate.interval(boundary.critical(rounds), boundary.continuity()));
        }
        Look {
            rounds,
            estimate,
            interval,
            verdict: self.read(interval),
        }
    }

    pub fn read(&self, interval: Interval) -> ComparisonVerdict {
        if interval.low > 0.0 {
            ComparisonVerdict::Helped
        } else if interval.high < 0.0 {
            ComparisonVerdict::Hurt
        } else if interval.low >= -self.margin && interval.high <= self.margin {
            ComparisonVerdict::NoEffect
        } else {
            ComparisonVerdict::CantTell
        }
    }

    /// Whether a look still says "hurt" once all the run's evals are allowed for, given that
    /// `hurt_evals` of them do. This is the step of Benjamini and Hochberg's procedure.
    pub fn hurts_beyond_chance(&self, look: &Look, hurt_evals: u32) -> bool {
        // "Hurt" uses one end of an interval, and so only half of an eval's 5%.
        let ways = self.evals.div_ceil(2 * hurt_evals);
        self.split(ways).look(look.estimate, look.rounds).verdict == ComparisonVerdict::Hurt
    }

    /// The least lift that the gate accepts.
    fn floor(&self) -> Option<f64> {
        let by_loss = self.gate.max_loss.map(|loss| -loss);
        self.gate
            .min_lift
            .into_iter()
            .chain(by_loss)
            .reduce(f64::max)
    }

    /// Whether the lift clears its gate. With none, it does.
    pub(super) fn meets_gate(&self, look: &Look) -> bool {
        self.floor().is_none_or(|floor| look.interval.low >= floor)
    }

    /// Whether the look is final, whatever later rounds show.
    pub(super) fn settles(&self, look: &Look) -> bool {
        let gate_is_open = self
            .floor()
            .is_some_and(|floor| look.interval.low < floor && floor <= look.interval.high);
        // Whoever asks only for "no worse" has their answer once the gate is settled, with or
        // without a verdict.
        if self.gate.max_loss.is_some() && self.gate.min_lift.is_none() {
            return !gate_is_open;
        }
        match look.verdict {
            ComparisonVerdict::Helped | ComparisonVerdict::NoEffect => !gate_is_open,
            // With a gate, the run's verdict does not hang on whether this is chance.
            ComparisonVerdict::Hurt => self.floor().is_some() || self.hurts_beyond_chance(look, 1),
            ComparisonVerdict::CantTell => false,
        }
    }

    /// Whether a look that settles nothing may well be followed by one that does, by the cap.
    pub(super) fn is_promising(&self, look: &Look) -> bool {
        let Some(boundary) = self.boundary else {
            return false;
        };
        look.verdict == ComparisonVerdict::Hurt || self.chance_to_settle(look, boundary) >= UNLIKELY
    }

    /// The chance of a verdict, or of clearing the gate, at the cap, given all the lifts that the
    /// data so far allow.
    fn chance_to_settle(&self, look: &Look, Boundary { cap, last }: Boundary) -> f64 {
        let end = self.projected(look, cap).interval;
        let error_at_cap = (end.high - end.low) / 2.0 / last;
        // This is the standard deviation of how far the lift moves between now and the cap.
        let drift = error_at_cap * (f64::from(cap) / f64::from(look.rounds.max(1)) - 1.0).sqrt();
        let moves_under = |distance: f64| normal::below(distance / drift);
        let clears_gate = match self.floor() {
            Some(floor) => moves_under(end.low - floor),
            None => 0.0,
        };
        if look.verdict != ComparisonVerdict::CantTell {
            return clears_gate;
        }
        let helped_or_hurt = moves_under(end.low) + moves_under(-end.high);
        let no_effect = moves_under(self.margin - end.high) - moves_under(-self.margin - end.low);
        clears_gate.max(helped_or_hurt + no_effect.max(0.0))
    }

    /// The look after `rounds`, if the figures stay as they are.
    fn projected(&self, look: &Look, rounds: u32) -> Look {
        self.look(
            look.estimate
                .scaled(f64::from(rounds) / f64::from(look.rounds.max(1))),
            rounds,
        )
    }

    /// How many more rounds would give a verdict if the figures stayed as they are.
    pub fn more_rounds(&self, look: &Look) -> Option<u32> {
        let tells = |more: f64| {
            self.projected(look, look.rounds.saturating_add(more as u32))
                .verdict
                != ComparisonVerdict::CantTell
        };
        let most = f64::from(MOST_RUNS);
        if look.verdict != ComparisonVerdict::CantTell || !tells(most) {
            return None;
        }
        Some(least(0.0, most, 16, tells) as u32)
    }
}
