//! Walks a grid of worlds, and holds the results against what docs/statistics.md promises.

use super::world::{Random, Tally, World};

pub struct Grid {
    pub rates: &'static [f64],
    pub lifts: &'static [f64],
    pub runs: &'static [u32],
    /// Cases, and how unequal they are.
    pub cases: &'static [(usize, f64)],
    /// Harnesses and variants.
    pub shapes: &'static [(usize, usize)],
    /// Plays of each world at first, and at most.
    pub plays: (u32, u32),
}

impl Grid {
    fn worlds(&self, lift: f64, until_clear: bool) -> Vec<World> {
        let mut worlds = Vec::new();
        for &rate in self
            .rates
            .iter()
            .filter(|&rate| (0.01..0.99).contains(&(rate + lift)))
        {
            for &runs in self.runs {
                for &(cases, spread) in self.cases {
                    let world = |&(harnesses, variants): &(usize, usize)| World {
                        rate,
                        lift,
                        spread,
                        runs,
                        cases,
                        harnesses,
                        variants,
                        until_clear,
                    };
                    worlds.extend(self.shapes.iter().map(world));
                }
            }
        }
        worlds
    }

    /// Plays on while `misses` is within three standard errors of `limit`, so that luck decides nothing.
    fn settle(
        &self,
        world: &World,
        random: &mut Random,
        limit: f64,
        misses: impl Fn(&Tally) -> f64,
    ) -> Tally {
        let mut tally = Tally::default();
        loop {
            world.play(tally.plays.max(self.plays.0), random, &mut tally);
            let error = (limit * (1.0 - limit) / f64::from(tally.plays)).sqrt();
            if misses(&tally) < limit - 3.0 * error || tally.plays >= self.plays.1 {
                return tally;
            }
        }
    }

    pub fn check_false_verdicts(&self, until_clear: bool) {
        let mut random = Random(1);
        let settle = |world| {
            (
                world,
                self.settle(&world, &mut random, 0.05, Tally::claim_rate),
            )
        };
        let results: Vec<_> = self
            .worlds(0.0, until_clear)
            .into_iter()
            .map(settle)
            .collect();
        let mean = results
            .iter()
            .map(|(_, tally)| tally.claim_rate())
            .sum::<f64>()
            / results.len() as f64;
        let (world, worst) = results
            .iter()
            .max_by(|a, b| a.1.claim_rate().total_cmp(&b.1.claim_rate()))
            .unwrap();
        let (worlds, most) = (results.len(), worst.claim_rate());
        println!(
            "false verdicts in {worlds} worlds: mean {mean:.4}, most {most:.4} of {} in {world:?}",
            worst.plays
        );
        assert!(most <= 0.05, "{world:?}");
        assert!(results.iter().all(|(_, tally)| tally.contradictions == 0));
    }

    pub fn check_coverage(&self, until_clear: bool) {
        let mut random = Random(2);
        let settle = |world| {
            (
                world,
                self.settle(&world, &mut random, 0.08, |tally| 1.0 - tally.coverage()),
            )
        };
        let results: Vec<_> = self
            .lifts
            .iter()
            .flat_map(|&lift| self.worlds(lift, until_clear))
            .map(settle)
            .collect();
        let mean = results
            .iter()
            .map(|(_, tally)| tally.coverage())
            .sum::<f64>()
            / results.len() as f64;
        let from_four = results.iter().filter(|(world, _)| world.runs >= 4);
        let (world, worst) = from_four
            .min_by(|a, b| a.1.coverage().total_cmp(&b.1.coverage()))
            .unwrap();
        let (worlds, least) = (results.len(), worst.coverage());
        println!(
            "coverage in {worlds} worlds: mean {mean:.4}, least {least:.4} of {} in {world:?}",
            worst.plays
        );
        assert!(mean >= 0.95 && least >= 0.92, "{world:?}");
        assert!(results.iter().all(|(_, tally)| tally.contradictions == 0));
    }
}

pub fn check_early_stopping(plays: u32) {
    let [_, large, middling, small] =
        [(0.5, 0.5), (0.1, 0.9), (0.3, 0.8), (0.4, 0.6)].map(|(control, variant)| {
            let mut tally = Tally::default();
            World::single(control, variant).play(plays, &mut Random(3), &mut tally);
            println!(
                "{control} to {variant}: verdicts {:.4}, mean pairs {:.1}",
                tally.claim_rate(),
                tally.mean_rounds()
            );
            tally
        });
    assert!(
        large.mean_rounds() <= 11.0 && large.helped_rate() > 0.99,
        "{large:?}"
    );
    assert!(
        middling.mean_rounds() <= 21.0 && middling.helped_rate() > 0.99,
        "{middling:?}"
    );
    assert!(small.helped_rate() >= 0.65, "{small:?}");
}
