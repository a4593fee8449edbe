//! Made-up tasks, agents and proposers, as a bench for the product's own searches.

use anyhow::Result;
use evalctl_engine::study::parts::bench::{Bench, EditBench};
use evalctl_engine::study::parts::improve::{self, Improved};
use evalctl_record::stats::lift::{Estimate, Rule, TallyPair};
use evalctl_record::stats::parts::Trial;
use evalctl_record::{Comparison, Draw};
use fastrand::Rng;
use futures_util::FutureExt;

pub const TASKS: usize = 40;
/// Rules below this are needed by a quarter of the tasks each. The next six harm, and the rest are idle.
const USEFUL: usize = 4;
const RULES: usize = 30;

/// What a set of rules adds to the logit of a task that needs the given one.
pub type Law = fn(need: usize, rules: &[usize]) -> f64;

pub fn real(need: usize, rules: &[usize]) -> f64 {
    let harmful = rules
        .iter()
        .filter(|rule| (USEFUL..USEFUL + 6).contains(rule));
    1.5 * f64::from(rules.contains(&need)) - 0.4 * harmful.count() as f64
}

pub fn crowded(need: usize, rules: &[usize]) -> f64 {
    real(need, rules) - 0.08 * rules.len() as f64
}

pub fn inert(_: usize, _: &[usize]) -> f64 {
    0.0
}

/// Rules 0 and 1 each help, and together ruin every task.
pub fn conflicting(need: usize, rules: &[usize]) -> f64 {
    real(need, rules) - 2.5 * f64::from(rules.contains(&0) && rules.contains(&1))
}

/// All four useful rules say the same, so one of them serves every task.
pub fn repeating(_: usize, rules: &[usize]) -> f64 {
    real(
        rules
            .iter()
            .copied()
            .find(|rule| *rule < USEFUL)
            .unwrap_or(RULES),
        rules,
    )
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn chance(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

pub struct World {
    rng: Rng,
    law: Law,
    /// Each task's ease, and the rule that it needs.
    tasks: Vec<(f64, usize)>,
    /// The rule that each part is.
    pub parts: Vec<usize>,
    /// The parts of the file as it is.
    whole: Vec<usize>,
    pub attempts_left: usize,
    /// The task of each trial.
    pub tried: Vec<usize>,
    /// Into how many ways a claim splits the 5%.
    pub family: u32,
}

impl World {
    pub fn new(seed: u64, law: Law, tasks: usize, ease: f64, attempts: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let task = |_| (ease + 1.2 * normal(&mut rng), rng.usize(..USEFUL));
        Self {
            tasks: (0..tasks).map(task).collect(),
            rng,
            law,
            parts: Vec::new(),
            whole: Vec::new(),
            attempts_left: attempts,
            tried: Vec::new(),
            family: 1,
        }
    }

    pub fn to_improve(seed: u64, law: Law, attempts: usize) -> Self {
        Self::new(seed, law, TASKS, -0.4, attempts)
    }

    pub fn with_sections(mut self, count: usize) -> Self {
        self.parts = (0..count).collect();
        self.whole = self.parts.clone();
        self
    }

    pub fn attempt(&mut self, task: usize, rules: &[usize]) -> f64 {
        let (ease, need) = self.tasks[task];
        f64::from(self.rng.f64() < chance(ease + (self.law)(need, rules)))
    }

    /// Half the time it is a rule that one of these failed tasks needs.
    pub fn propose_rule(&mut self, failed: &[usize]) -> usize {
        match self.rng.bool() {
            true => self.tasks[failed[self.rng.usize(..failed.len())]].1,
            false => self.rng.usize(USEFUL..RULES),
        }
    }

    /// The gain on tasks that nobody has seen.
    pub fn true_gain(&self, rules: &[usize]) -> f64 {
        let unseen = Self::new(u64::MAX, self.law, 4000, -0.4, 0).tasks;
        let gain =
            |(ease, need): &(f64, usize)| chance(ease + (self.law)(*need, rules)) - chance(*ease);
        unseen.iter().map(gain).sum::<f64>() / unseen.len() as f64
    }

    pub fn rules_of(&self, parts: &[usize]) -> Vec<usize> {
        parts.iter().map(|part| self.parts[*part]).collect()
    }

    /// The first third of the tasks is sealed.
    pub fn improve(&mut self, seed: u64) -> Improved {
        let tasks = Vec::from_iter(0..self.tasks.len());
        let (sealed, open) = tasks.split_at(tasks.len().div_ceil(improve::SEALED_ONE_IN));
        let search = improve::improve(self, open, sealed, !seed);
        search.now_or_never().unwrap().unwrap()
    }

    fn spend(&mut self, task: usize, parts: &[usize]) -> f64 {
        self.attempts_left = self.attempts_left.checked_sub(1).expect("the budget holds");
        self.attempt(task, &self.rules_of(parts))
    }
}

impl Bench for World {
    fn attempts_left(&self) -> usize {
        self.attempts_left
    }

    async fn try_out(&mut self, draws: Vec<Draw>) -> Result<Vec<Trial>> {
        self.tried.extend(draws.iter().map(|draw| draw.case));
        let trial = |draw: Draw| Trial {
            value: Some(self.spend(draw.case, &draw.kept)),
            draw,
        };
        Ok(draws.into_iter().map(trial).collect())
    }

    async fn compare(&mut self, kept: &[usize], cases: &[usize], runs: u32) -> Result<Comparison> {
        let mut pairs = Vec::new();
        for case in cases {
            let mut pair = TallyPair::default();
            for _ in 0..runs {
                pair.baseline.add(self.spend(*case, &self.whole.clone()));
                pair.candidate.add(self.spend(*case, kept));
            }
            pairs.push(pair);
        }
        let look = Rule::new(self.family, 0.1, None).look(Estimate::of(&pairs).unwrap(), runs);
        Ok(Comparison {
            lift: Some(look.estimate.lift()),
            interval: Some([look.interval.low, look.interval.high]),
            verdict: look.verdict,
            ..Comparison::default()
        })
    }
}

impl EditBench for World {
    async fn propose(&mut self, failures: &[usize], want: usize) -> Result<()> {
        let failed = Vec::from_iter(failures.iter().map(|at| self.tried[*at]));
        for _ in 0..want {
            let rule = self.propose_rule(&failed);
            if !self.parts.contains(&rule) {
                self.parts.push(rule);
            }
        }
        Ok(())
    }

    fn growth(&self) -> Vec<i64> {
        vec![80; self.parts.len()]
    }

    fn can_combine(&self, _: &[usize]) -> bool {
        true
    }
}
