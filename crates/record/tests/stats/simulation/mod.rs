//! Seeded simulations of the promises in docs/statistics.md. Each prints the figures that are
//! quoted there.

mod agent;
mod exact;
mod world;

use agent::{Agent, TwoValues};
use evalctl_record::ComparisonVerdict::Helped;
use evalctl_record::{Comparison, EffortMeasure, ReasonKind, Record};
use fastrand::Rng;
use world::{Faults, World};

/// How much is played.
struct Grid {
    /// Cases and runs.
    sizes: &'static [(usize, u32)],
    /// Plays of each world at first, and at most.
    plays: (u32, u32),
    /// Plays of each world that has a true effect to find.
    power_plays: u32,
    /// The caps for which `--until-clear` is counted exactly. Every fixed number of runs up to the
    /// last is too.
    exact_caps: &'static [u32],
    /// The chances with which a fault loses a try that it is drawn to.
    fault_chances: &'static [f64],
}

const QUICK: Grid = Grid {
    sizes: &[(1, 5), (5, 2)],
    plays: (30, 3_840),
    power_plays: 200,
    exact_caps: &[2, 3, 4, 5, 8, 20],
    fault_chances: &[0.2, 0.8],
};

const FULL: Grid = Grid {
    sizes: &[(1, 10), (3, 2), (5, 2), (20, 1), (10, 4), (5, 12)],
    plays: (600, 9_600),
    power_plays: 2_000,
    exact_caps: &[1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 50, 100],
    fault_chances: &[0.05, 0.1, 0.2, 0.4, 0.8],
};

const LIMIT: f64 = 0.05;

impl Grid {
    /// Each agent at each size.
    fn worlds(&self, agents: &[Agent]) -> Vec<World> {
        let at_each_size = |&agent| {
            self.sizes
                .iter()
                .map(move |&(cases, runs)| World::new(agent, cases, runs))
        };
        agents.iter().flat_map(at_each_size).collect()
    }

    /// The share of plays that are wrong. It plays on while that is within two standard errors of
    /// the limit, so that luck decides little.
    fn share_wrong(&self, world: &World, limit: f64, is_wrong: fn(&World, &Record) -> bool) -> f64 {
        let mut random = Rng::with_seed(1);
        let mut plays = 0;
        let mut wrong = 0;
        loop {
            let more = plays.max(self.plays.0);
            wrong += (0..more)
                .filter(|_| is_wrong(world, &world.play(&mut random)))
                .count();
            plays += more;
            let share = wrong as f64 / f64::from(plays);
            let error = (share * (1.0 - share) / f64::from(plays)).sqrt();
            if share + 2.0 * error < limit || plays >= self.plays.1 {
                return share;
            }
        }
    }

    /// Holds every world to `limit`, with fixed runs and under `--until-clear`.
    #[track_caller]
    fn assert_rare(
        &self,
        what: &str,
        limit: f64,
        worlds: &[World],
        is_wrong: fn(&World, &Record) -> bool,
    ) {
        for until_clear in [false, true] {
            let worlds = worlds.iter().map(|world| World {
                until_clear,
                ..*world
            });
            let shares = worlds.map(|world| (self.share_wrong(&world, limit, is_wrong), world));
            let (worst, world) = shares.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{what}: at worst {:.1}%, in {world:?}", 100.0 * worst);
            assert!(worst <= limit, "{what}: {worst} in {world:?}");
        }
    }

    fn check_exactly(&self) {
        let passes = [0.05, 0.1, 0.2, 0.3, 0.4, 0.45, 0.5].map(|chance| {
            [TwoValues {
                usual: 0.0,
                rare: 1.0,
                chance,
            }; 2]
        });
        for (what, arms) in [("passes", passes.as_slice()), ("scores", &equal_scores())] {
            for until_clear in [false, true] {
                let runs = match self.exact_caps {
                    [.., last] if !until_clear => (1..=*last).collect(),
                    caps => caps.to_vec(),
                };
                let settings = arms
                    .iter()
                    .flat_map(|&arms| runs.iter().map(move |&runs| (arms, runs)));
                let chances = settings.map(|(arms, runs)| {
                    (
                        exact::chance_of_a_verdict(arms, runs, until_clear),
                        arms,
                        runs,
                    )
                });
                let (worst, arms, runs) = chances.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                println!(
                    "{what}, exactly, until_clear {until_clear}: at worst {:.1}%, at {runs} runs of {arms:?}",
                    100.0 * worst
                );
                assert!(0.005 < worst && worst <= LIMIT);
            }
        }
    }

    fn check_passes(&self) {
        let mut worlds = self.worlds(&[passing(0.5, 0.0), passing(0.2, 0.3), passing(0.5, 0.9)]);
        let wide = self.worlds(&[passing(0.5, 0.3)]);
        worlds.extend(wide.iter().map(|world| World {
            harnesses: 2,
            variants: 2,
            ..*world
        }));
        self.assert_rare("pass rates", LIMIT, &worlds, says_helped_or_hurt);
    }

    fn check_scores(&self) {
        let rarely_vetoed = TwoValues {
            usual: 0.9,
            rare: 0.0,
            chance: 0.1,
        };
        let agents = [
            COIN,
            Agent::Scores {
                control: rarely_vetoed,
                variant: rarely_vetoed,
            },
            Agent::Scores {
                control: TwoValues::constant(rarely_vetoed.mean()),
                variant: rarely_vetoed,
            },
            Agent::Checks {
                ease: 0.5,
                effect: 0.0,
            },
        ];
        self.assert_rare("scores", LIMIT, &self.worlds(&agents), says_helped_or_hurt);
    }

    /// The arms are equal, but one loses its failures, or its passes.
    fn check_faults_in_one_arm(&self) {
        let checks = Agent::Checks {
            ease: 2.0,
            effect: 0.0,
        };
        let mut worlds = Vec::new();
        for &chance in self.fault_chances {
            for (control, variant, retries) in [
                ([0.0; 2], [chance, 0.0], 0),
                ([0.0; 2], [chance, 0.0], 50),
                ([0.0, chance], [0.0; 2], 1),
                ([0.0; 2], [0.0, chance], 50),
            ] {
                let faults = Faults {
                    control,
                    variant,
                    retries,
                };
                let mut sized = self.worlds(&[passing(0.5, 0.3), checks]);
                sized.push(World::new(passing(0.5, 0.0), 1, 30));
                worlds.extend(sized.into_iter().map(|world| World { faults, ..world }));
            }
        }
        self.assert_rare("faults in one arm", LIMIT, &worlds, says_helped_or_hurt);
    }

    /// Faults that strike by chance must not cost a true verdict.
    fn check_faults_by_chance(&self) {
        let agent = Agent::Passes {
            rate: 0.3,
            lift: 0.5,
            spread: 0.0,
        };
        let faults = Faults {
            control: [0.05; 2],
            variant: [0.05; 2],
            retries: 3,
        };
        let world = World {
            faults,
            ..World::new(agent, 1, 20)
        };
        self.assert_rare("withheld by chance", 0.1, &[world], |_, record| {
            record.comparisons[0].withheld.is_some()
        });
    }

    fn check_several_baselines(&self) {
        let mut worlds = self.worlds(&[passing(0.5, 0.3), COIN]);
        for world in &mut worlds {
            world.variants = 2;
            world.several_baselines = true;
        }
        self.assert_rare("several baselines", LIMIT, &worlds, says_helped_or_hurt);
    }

    /// The same worlds, with an eval for each case.
    fn many_evals(&self, agents: &[Agent], suite: bool) -> Vec<World> {
        let worlds = self
            .worlds(agents)
            .into_iter()
            .filter(|world| world.cases > 1);
        worlds
            .map(|world| World {
                evals: world.cases,
                cases: 1,
                suite,
                ..world
            })
            .collect()
    }

    fn check_suites(&self) {
        let suites = self.many_evals(&[passing(0.5, 0.3), passing(0.5, 0.9), COIN], true);
        self.assert_rare("suites", LIMIT, &suites, says_helped_or_hurt);
        self.assert_rare(
            "tasks like these",
            LIMIT,
            &self.many_evals(&[Agent::Uneven { most: 0.5 }], true),
            |_, record| {
                record.overall[0]
                    .across_tasks
                    .unwrap()
                    .verdict
                    .has_direction()
            },
        );
        let apart: Vec<_> = self
            .many_evals(&[passing(0.5, 0.0)], false)
            .iter()
            .map(|it| World { runs: 10, ..*it })
            .collect();
        self.assert_rare(
            "runs that fail for a \"hurt\"",
            LIMIT,
            &apart,
            |_, record| {
                record
                    .reasons
                    .iter()
                    .any(|reason| reason.kind == ReasonKind::Hurt)
            },
        );
    }

    fn check_effort(&self) {
        let steady = TwoValues::constant(1.0);
        let one_in_ten = TwoValues {
            usual: 0.5,
            rare: 5.5,
            chance: 0.1,
        };
        let one_in_thirty = TwoValues {
            usual: 0.75,
            rare: 8.25,
            chance: 1.0 / 30.0,
        };
        let costs = |[control, variant]: [TwoValues; 2]| Agent::Costs { control, variant };
        let alike = [[steady, steady], [one_in_ten, one_in_ten]].map(costs);
        let unlike = [[steady, one_in_ten], [steady, one_in_thirty]].map(costs);
        let mut worlds = self.worlds(&[alike, unlike].concat());
        // Here runaways have mostly shown up, and it is their lopsided spread that misleads.
        let (cases, runs) = self.sizes[self.sizes.len() - 1];
        worlds.extend(unlike.map(|agent| World::new(agent, cases, 3 * runs)));
        self.assert_rare("mean effort", LIMIT, &worlds, |_, record| {
            record.comparisons[0]
                .effort
                .iter()
                .any(|change| change.clear)
        });
        self.assert_rare(
            "effort pair by pair",
            LIMIT,
            &self.worlds(&alike),
            |_, record| {
                record.comparisons[0]
                    .effort
                    .iter()
                    .any(|change| change.pairs.unwrap().clear)
            },
        );
    }

    fn check_power(&self) {
        check_early_stopping(self.power_plays);
        check_small_lift_in_scores(self.power_plays);
        check_half_the_cost(self.power_plays / 4);
    }

    /// This also bounds a false "no effect" and a false `no_worse`, which are read off the
    /// interval.
    fn check_coverage(&self) {
        let lifted = [(0.5, -0.3), (0.2, 0.1), (0.35, 0.5), (0.05, 0.9)];
        let agents = lifted.map(|(rate, lift)| Agent::Passes {
            rate,
            lift,
            spread: 0.3,
        });
        let mut worlds = self.worlds(&agents);
        worlds.retain(|world| world.runs >= 4);
        self.assert_rare("pass intervals that miss", 0.08, &worlds, misses_the_lift);
        let vetoed = TwoValues {
            usual: 0.9,
            rare: 0.0,
            chance: 0.15,
        };
        let scores = [
            [TwoValues::constant(0.9), vetoed],
            [
                TwoValues {
                    usual: 0.1,
                    rare: 0.6,
                    chance: 0.3,
                },
                vetoed,
            ],
        ];
        let agents = scores.map(|[control, variant]| Agent::Scores { control, variant });
        self.assert_rare(
            "score intervals that miss",
            LIMIT,
            &self.worlds(&agents),
            misses_the_lift,
        );
    }
}

/// A score of 0.1 or 0.9, evenly, in both arms.
const COIN: Agent = {
    let coin = TwoValues {
        usual: 0.1,
        rare: 0.9,
        chance: 0.5,
    };
    Agent::Scores {
        control: coin,
        variant: coin,
    }
};

fn passing(rate: f64, spread: f64) -> Agent {
    Agent::Passes {
        rate,
        lift: 0.0,
        spread,
    }
}

/// Arms with the same mean score: alike, or unlike in ways that mislead a t interval.
fn equal_scores() -> Vec<[TwoValues; 2]> {
    let two = |usual, rare, chance| TwoValues {
        usual,
        rare,
        chance,
    };
    let alike = [
        two(0.0, 0.99, 0.5),
        two(0.0, 0.99, 0.3),
        two(0.1, 0.9, 0.5),
        two(0.4, 0.6, 0.5),
        two(0.9, 0.0, 0.1),
    ];
    let mut pairs = Vec::from(alike.map(|arm| [arm, arm]));
    for variant in [
        two(0.9, 0.0, 0.03),
        two(0.9, 0.0, 0.1),
        two(1.0, 0.0, 0.25),
        two(1.0, 0.0, 0.5),
        two(0.5, 1.0, 0.1),
    ] {
        pairs.push([TwoValues::constant(variant.mean()), variant]);
    }
    pairs.push([two(0.4, 1.0, 1.0 / 6.0), two(0.6, 0.0, 1.0 / 6.0)]);
    pairs
}

fn deciding(record: &Record) -> &[Comparison] {
    if record.settings.suite {
        &record.overall
    } else {
        &record.comparisons
    }
}

fn says_helped_or_hurt(_: &World, record: &Record) -> bool {
    deciding(record)
        .iter()
        .any(|comparison| comparison.verdict.has_direction())
}

fn misses_the_lift(world: &World, record: &Record) -> bool {
    let [low, high] = record.comparisons[0].interval.unwrap();
    !(low..=high).contains(&world.agent.lift().unwrap())
}

/// The share of plays in which `is_found`, and the mean number of pairs that their comparison rests
/// on.
fn power(world: World, plays: u32, is_found: impl Fn(&Comparison) -> bool) -> (f64, f64) {
    let mut random = Rng::with_seed(2);
    let mut found = 0;
    let mut pairs = 0;
    for _ in 0..plays {
        let comparison = world.play(&mut random).comparisons.remove(0);
        found += u32::from(is_found(&comparison));
        pairs += comparison.variant_arm.scored;
    }
    let [share, pairs] = [found, pairs].map(|sum| f64::from(sum) / f64::from(plays));
    println!(
        "found in {:.1}% with {pairs:.1} pairs, in {world:?}",
        100.0 * share
    );
    (share, pairs)
}

fn helped(comparison: &Comparison) -> bool {
    comparison.verdict == Helped
}

fn check_early_stopping(plays: u32) {
    let [_, large, middling, small] =
        [(0.5, 0.0), (0.1, 0.8), (0.3, 0.5), (0.4, 0.2)].map(|(rate, lift)| {
            let world = World::new(
                Agent::Passes {
                    rate,
                    lift,
                    spread: 0.0,
                },
                1,
                100,
            );
            power(
                World {
                    until_clear: true,
                    ..world
                },
                plays,
                helped,
            )
        });
    assert!(large.0 > 0.99 && large.1 <= 11.0, "{large:?}");
    assert!(middling.0 > 0.99 && middling.1 <= 21.0, "{middling:?}");
    assert!(small.0 >= 0.65, "{small:?}");
}

/// In this world the share of checks that pass goes from 58% to 69%.
fn check_small_lift_in_scores(plays: u32) {
    let world = World::new(
        Agent::Checks {
            ease: 0.5,
            effect: 0.8,
        },
        10,
        7,
    );
    let (found, _) = power(world, plays, helped);
    assert!(found >= 0.8);
    let (found, pairs) = power(
        World {
            until_clear: true,
            runs: 15,
            ..world
        },
        plays / 2,
        helped,
    );
    assert!(found >= 0.8 && pairs <= 70.0);
}

fn check_half_the_cost(plays: u32) {
    let agent = Agent::Costs {
        control: TwoValues::constant(1.0),
        variant: TwoValues::constant(0.5),
    };
    let cost = |comparison: &Comparison| {
        *comparison
            .effort
            .iter()
            .find(|it| it.measure == EffortMeasure::Usd)
            .unwrap()
    };
    assert!(power(World::new(agent, 10, 6), plays, |it| cost(it).clear).0 >= 0.8);
    assert!(
        power(World::new(agent, 10, 3), plays, |it| cost(it)
            .pairs
            .unwrap()
            .clear)
        .0 >= 0.8
    );
}

/// Each test runs on the quick grid with the ordinary tests, and on the full one in the slow tier.
macro_rules! on_both_grids {
    ($($name:ident: $check:ident),* $(,)?) => {
        $(
            #[test]
            fn $name() {
                QUICK.$check();
            }
        )*

        mod full_grid {
            $(
                #[test]
                #[ignore = "slow tier: scripts/test --all"]
                fn $name() {
                    super::FULL.$check();
                }
            )*
        }
    };
}

on_both_grids! {
    one_case_rarely_gets_a_false_verdict: check_exactly,
    equal_pass_rates_rarely_get_a_verdict: check_passes,
    equal_scores_rarely_get_a_verdict: check_scores,
    several_baselines_share_one_five_percent: check_several_baselines,
    faults_in_one_arm_rarely_make_a_verdict: check_faults_in_one_arm,
    faults_by_chance_rarely_cost_a_verdict: check_faults_by_chance,
    many_evals_rarely_get_a_false_verdict: check_suites,
    equal_effort_is_rarely_called_different: check_effort,
    intervals_cover_the_true_lift: check_coverage,
    true_effects_are_found: check_power,
}
