//! Made-up agents, whose true pass rates, scores and costs are known.

use evalctl_record::{Attempt, CheckResult, Outcome, Phase, PhaseName, ToolUse, Usage};
use fastrand::Rng;

#[derive(Debug, Clone, Copy)]
pub enum Agent {
    /// It passes at `rate` in the control, and `lift` more in each variant. With a `spread` of 0
    /// all tasks are alike, and with 1 they are as far apart as the mean allows.
    Passes { rate: f64, lift: f64, spread: f64 },
    /// It passes half the time in the control. A variant helps or hurts on each task by up to
    /// `most`, at random.
    Uneven { most: f64 },
    Scores {
        control: TwoValues,
        variant: TwoValues,
    },
    /// Six checks, each passed with the chance logistic(ease + task + check + luck + effect).
    Checks { ease: f64, effect: f64 },
    /// It passes half the time, and a failure costs twice as much as a pass.
    Costs {
        control: TwoValues,
        variant: TwoValues,
    },
}

/// `usual`, except that with some `chance` it is `rare`.
#[derive(Debug, Clone, Copy)]
pub struct TwoValues {
    pub usual: f64,
    pub rare: f64,
    pub chance: f64,
}

impl TwoValues {
    pub const fn constant(value: f64) -> Self {
        Self {
            usual: value,
            rare: value,
            chance: 0.0,
        }
    }

    pub const fn mean(self) -> f64 {
        self.usual + self.chance * (self.rare - self.usual)
    }

    fn draw(self, random: &mut Rng) -> f64 {
        if random.f64() < self.chance {
            self.rare
        } else {
            self.usual
        }
    }
}

/// What is fixed about one task for a whole play.
#[derive(Default)]
pub struct Task {
    /// The chance of a pass in the control, and in a variant.
    rates: [f64; 2],
    /// How easy each check is.
    checks: [f64; 6],
}

impl Agent {
    /// The variants' true lift, for the agents where it is the same in every play.
    pub fn lift(self) -> Option<f64> {
        match self {
            Self::Passes { lift, .. } => Some(lift),
            Self::Scores { control, variant } => Some(variant.mean() - control.mean()),
            Self::Uneven { .. } | Self::Checks { .. } | Self::Costs { .. } => None,
        }
    }

    pub fn tasks(self, count: usize, random: &mut Rng) -> Vec<Task> {
        (0..count)
            .map(|position| self.task(position, count, random))
            .collect()
    }

    fn task(self, position: usize, count: usize, random: &mut Rng) -> Task {
        match self {
            Self::Passes { rate, lift, spread } => {
                // At full spread, all tasks but one always pass or always fail.
                let extreme = |mean: f64| (mean * count as f64 - position as f64).clamp(0.0, 1.0);
                let rates = [rate, rate + lift].map(|mean| mean + spread * (extreme(mean) - mean));
                Task {
                    rates,
                    ..Task::default()
                }
            }
            Self::Uneven { most } => Task {
                rates: [0.5, 0.5 + most * (2.0 * random.f64() - 1.0)],
                ..Task::default()
            },
            Self::Checks { ease, .. } => {
                let task = ease + normal(random);
                Task {
                    checks: std::array::from_fn(|_| task + 1.5 * normal(random)),
                    ..Task::default()
                }
            }
            Self::Scores { .. } | Self::Costs { .. } => Task {
                rates: [0.5, 0.5],
                ..Task::default()
            },
        }
    }

    pub fn work(self, task: &Task, is_variant: bool, random: &mut Rng, attempt: &mut Attempt) {
        let mut passed = random.f64() < task.rates[usize::from(is_variant)];
        match self {
            Self::Passes { .. } | Self::Uneven { .. } => {}
            Self::Scores { control, variant } => {
                let score = if is_variant {
                    variant.draw(random)
                } else {
                    control.draw(random)
                };
                attempt.checks = vec![CheckResult {
                    credit: Some(score),
                    ..check(score == 1.0)
                }];
                passed = score == 1.0;
            }
            Self::Checks { effect, .. } => {
                let luck = normal(random) + if is_variant { effect } else { 0.0 };
                let passes = task
                    .checks
                    .map(|ease| random.f64() < 1.0 / (1.0 + (-ease - luck).exp()));
                attempt.checks = passes.map(check).into();
                passed = !passes.contains(&false);
            }
            Self::Costs { control, variant } => {
                let size = if is_variant {
                    variant.draw(random)
                } else {
                    control.draw(random)
                };
                spend(if passed { size } else { 2.0 * size }, random, attempt);
            }
        }
        attempt.outcome = outcome(passed);
    }
}

fn outcome(passed: bool) -> Outcome {
    if passed { Outcome::Pass } else { Outcome::Fail }
}

fn check(passed: bool) -> CheckResult {
    CheckResult {
        outcome: outcome(passed),
        ..CheckResult::default()
    }
}

/// All four measures follow `size`, each with noise of its own.
fn spend(size: f64, random: &mut Rng, attempt: &mut Attempt) {
    let [tokens, usd, seconds, calls] =
        [1e5, 0.2, 60.0, 30.0].map(|unit| unit * size * (0.3 * normal(random)).exp());
    attempt.usage = Some(Usage {
        input: tokens as u64,
        usd: Some(usd),
        ..Usage::ZERO
    });
    attempt.phases = vec![Phase {
        name: PhaseName::Agent,
        seconds,
    }];
    attempt.tools = Some(vec![ToolUse {
        calls: calls.round() as u32,
        ..ToolUse::default()
    }]);
}

/// A standard normal value, by the Box-Muller transform.
fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}
