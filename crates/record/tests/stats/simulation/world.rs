//! Plays whole evals with known pass rates through the product's own rule.

use super::lift::{Count, Estimate, Look, Pair, Reading, Rule, Sequence, Standing};

/// SplitMix64. The full simulation is compiled without crates.
pub struct Random(pub u64);

impl Random {
    fn chance(&mut self, rate: f64) -> bool {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((bits ^ (bits >> 31)) >> 11) as i64 as f64) < rate * (1u64 << 53) as f64
    }
}

/// An eval whose truth is known.
#[derive(Debug, Clone, Copy)]
pub struct World {
    /// The control's mean pass rate.
    pub rate: f64,
    /// Every variant's mean lift.
    pub lift: f64,
    /// How unequal the cases are: 0 is alike, and 1 as far apart as the mean allows.
    pub spread: f64,
    pub runs: u32,
    pub cases: usize,
    pub harnesses: usize,
    pub variants: usize,
    pub until_clear: bool,
}

/// Sums over many plays of one world.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub plays: u32,
    /// Plays with any "helped" or "hurt".
    pub claims: u32,
    pub intervals: u32,
    pub covered: u32,
    pub helped: u32,
    pub contradictions: u32,
    pub rounds: u64,
}

impl Tally {
    pub fn claim_rate(&self) -> f64 {
        f64::from(self.claims) / f64::from(self.plays)
    }

    pub fn coverage(&self) -> f64 {
        f64::from(self.covered) / f64::from(self.intervals)
    }

    pub fn helped_rate(&self) -> f64 {
        f64::from(self.helped) / f64::from(self.intervals)
    }

    pub fn mean_rounds(&self) -> f64 {
        self.rounds as f64 / f64::from(self.intervals)
    }
}

const MARGIN: f64 = 0.1;

/// A variant, and the range of harness × case strata that it is compared over.
type Planned = (usize, std::ops::Range<usize>);

impl World {
    /// One case and one comparison, stopping early with a cap of 100 pairs.
    pub fn single(control: f64, variant: f64) -> Self {
        let lift = variant - control;
        Self {
            rate: control,
            lift,
            spread: 0.0,
            runs: 100,
            cases: 1,
            harnesses: 1,
            variants: 1,
            until_clear: true,
        }
    }

    /// Adds `plays` more to `tally`.
    pub fn play(&self, plays: u32, random: &mut Random, tally: &mut Tally) {
        let planned = self.comparisons();
        let rule = Rule::new(
            planned.len() as u32,
            MARGIN,
            self.until_clear.then_some(self.runs),
        );
        let rates = [
            self.case_rates(self.rate),
            self.case_rates(self.rate + self.lift),
        ];
        for _ in 0..plays {
            let looks = self.play_once(&rule, &planned, &rates, random);
            tally.plays += 1;
            tally.claims += u32::from(
                looks
                    .iter()
                    .any(|look| matches!(look.reading, Reading::Helped | Reading::Hurt)),
            );
            for look in looks {
                tally.intervals += 1;
                tally.covered +=
                    u32::from(look.interval.low <= self.lift && self.lift <= look.interval.high);
                tally.helped += u32::from(look.reading == Reading::Helped);
                tally.contradictions += u32::from(contradicts(&look));
                tally.rounds += u64::from(look.rounds);
            }
        }
    }

    fn comparisons(&self) -> Vec<Planned> {
        let each =
            (0..self.harnesses).map(|harness| harness * self.cases..(harness + 1) * self.cases);
        let pooled = (self.harnesses > 1).then_some(0..self.harnesses * self.cases);
        each.chain(pooled)
            .flat_map(|strata| (1..=self.variants).map(move |arm| (arm, strata.clone())))
            .collect()
    }

    /// A rate for each stratum, with exactly this mean. At full spread, all cases but one always pass or always fail.
    fn case_rates(&self, mean: f64) -> Vec<f64> {
        let extreme = |case: usize| (mean * self.cases as f64 - case as f64).clamp(0.0, 1.0);
        (0..self.harnesses * self.cases)
            .map(|at| mean + self.spread * (extreme(at % self.cases) - mean))
            .collect()
    }

    /// An arm runs while any comparison needs it. The product's `Sequence` decides which do.
    fn play_once(
        &self,
        rule: &Rule,
        planned: &[Planned],
        rates: &[Vec<f64>; 2],
        random: &mut Random,
    ) -> Vec<Look> {
        let strata = rates[0].len();
        let mut counts = vec![Count::default(); (self.variants + 1) * strata];
        let mut sequences = vec![Sequence::new(*rule, self.runs); planned.len()];
        let mut open = vec![true; counts.len()];
        let estimate = |counts: &[Count], (arm, range): &Planned| {
            Estimate::of(range.clone().map(|at| Pair {
                control: counts[at],
                variant: counts[arm * strata + at],
            }))
        };
        for round in 1..=self.runs {
            for (arm, (counts, open)) in counts
                .chunks_mut(strata)
                .zip(open.chunks(strata))
                .enumerate()
            {
                let cells = counts
                    .iter_mut()
                    .zip(&rates[arm.min(1)])
                    .zip(open)
                    .filter(|(_, open)| **open);
                cells.for_each(|((count, rate), _)| count.add(random.chance(*rate)));
            }
            if !self.until_clear {
                continue;
            }
            open.fill(false);
            for (comparison, sequence) in planned.iter().zip(&mut sequences) {
                let (arm, range) = comparison;
                let is_whole = range
                    .clone()
                    .all(|at| counts[arm * strata + at].scored == round);
                if sequence.is_final() || !is_whole {
                    continue;
                }
                sequence.add_round(estimate(&counts, comparison));
                if sequence.standing == Standing::Open {
                    open[range.clone()].fill(true);
                    open[arm * strata..][range.clone()].fill(true);
                }
            }
            if !open.contains(&true) {
                break;
            }
        }
        if self.until_clear {
            return sequences
                .iter()
                .filter_map(|sequence| sequence.look)
                .collect();
        }
        let estimates = planned
            .iter()
            .filter_map(|comparison| estimate(&counts, comparison));
        estimates
            .map(|estimate| rule.look(estimate, self.runs))
            .collect()
    }
}

fn contradicts(look: &Look) -> bool {
    let (low, high, lift) = (look.interval.low, look.interval.high, look.estimate.lift());
    let (holds_zero, within) = (low <= 0.0 && 0.0 <= high, -MARGIN <= low && high <= MARGIN);
    let agrees = match look.reading {
        Reading::Helped => low > 0.0,
        Reading::Hurt => high < 0.0,
        Reading::NoEffect => holds_zero && within,
        Reading::CantTell => holds_zero && !within,
    };
    !agrees || lift < low || lift > high
}
