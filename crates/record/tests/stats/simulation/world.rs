//! Plays whole runs whose truth is known, through the product's own `Schedule` and `conclude`.

use evalctl_record::stats::{self, Schedule, Slot, Slots};
use evalctl_record::{
    Attempt, CONTROL, CaseInfo, EnvironmentInfo, EvalInfo, LiftMeasure, Outcome, Record, RunState,
    Settings,
};
use fastrand::Rng;

use super::agent::{Agent, Task};

#[derive(Debug, Clone, Copy)]
pub struct World {
    pub agent: Agent,
    pub evals: usize,
    pub cases: usize,
    pub runs: u32,
    pub harnesses: usize,
    pub variants: usize,
    /// Each variant is set against all those before it, beside the control.
    pub several_baselines: bool,
    pub suite: bool,
    pub until_clear: bool,
    pub faults: Faults,
}

/// How tries are lost: by arm, the chance for one that would have failed, and for one that would
/// have passed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Faults {
    pub control: [f64; 2],
    pub variant: [f64; 2],
    /// How often a lost try is redone. A large number stands for a user who resumes until all is well.
    pub retries: u32,
}

impl Faults {
    fn strike(&self, attempt: &Attempt, random: &mut Rng) -> bool {
        let chances = if attempt.environment == CONTROL {
            self.control
        } else {
            self.variant
        };
        let chance = chances[usize::from(attempt.outcome == Outcome::Pass)];
        chance > 0.0 && random.f64() < chance
    }
}

/// Enough jobs that most worlds run ahead under `--until-clear`.
const JOBS: usize = 6;

impl World {
    /// One variant on one harness.
    pub fn new(agent: Agent, cases: usize, runs: u32) -> Self {
        Self {
            agent,
            evals: 1,
            cases,
            runs,
            harnesses: 1,
            variants: 1,
            several_baselines: false,
            suite: false,
            until_clear: false,
            faults: Faults::default(),
        }
    }

    fn header(&self) -> Record {
        let mut environments = vec![EnvironmentInfo {
            name: CONTROL.into(),
            ..Default::default()
        }];
        for variant in 0..self.variants {
            let mut environment = EnvironmentInfo {
                name: format!("variant {variant}"),
                ..Default::default()
            };
            if self.several_baselines {
                environment.baselines = Some(
                    environments
                        .iter()
                        .map(|earlier| earlier.name.clone())
                        .collect(),
                );
            }
            environments.push(environment);
        }
        let eval = |number| EvalInfo {
            name: format!("eval {number}"),
            runs: self.runs,
            compared: true,
            margin: stats::DEFAULT_MARGIN,
            measure: if matches!(self.agent, Agent::Scores { .. } | Agent::Checks { .. }) {
                LiftMeasure::Score
            } else {
                LiftMeasure::Pass
            },
            harnesses: (0..self.harnesses)
                .map(|harness| format!("harness {harness}").as_str().into())
                .collect(),
            cases: (0..self.cases)
                .map(|case| CaseInfo {
                    name: case.to_string(),
                    ..Default::default()
                })
                .collect(),
            environments: environments.clone(),
            ..Default::default()
        };
        Record {
            state: RunState::Finished,
            settings: Settings {
                jobs: JOBS as u32,
                until_clear: self.until_clear,
                suite: self.suite,
                ..Default::default()
            },
            evals: (0..self.evals).map(eval).collect(),
            ..Default::default()
        }
    }

    fn last_try(&self, mut blank: Attempt, task: &Task, random: &mut Rng) -> Attempt {
        loop {
            let mut attempt = blank.clone();
            self.agent
                .work(task, attempt.environment != CONTROL, random, &mut attempt);
            if !self.faults.strike(&attempt, random) {
                return attempt;
            }
            if blank.retries == self.faults.retries {
                blank.outcome = Outcome::Error;
                return blank;
            }
            blank.retries += 1;
        }
    }

    /// Failures take longer than passes, so a verdict that favoured quick attempts would show.
    pub fn play(&self, random: &mut Rng) -> Record {
        let mut record = self.header();
        let tasks = self.agent.tasks(self.evals * self.cases, random);
        let slots = Slots::of(&record);
        let mut schedule = Schedule::new(&record, Vec::new());
        let mut running: Vec<(f64, Slot, Box<Attempt>)> = Vec::new();
        let mut now = 0.0;
        loop {
            while running.len() < JOBS
                && let Some(slot) = schedule.next()
            {
                let task = &tasks[slot.eval * self.cases + slot.case];
                let attempt = Box::new(self.last_try(slots.blank(slot), task, random));
                let seconds = if attempt.outcome == Outcome::Pass {
                    1.0
                } else {
                    3.0
                };
                running.push((now + seconds + random.f64(), slot, attempt));
            }
            let Some(first) =
                (0..running.len()).min_by(|&a, &b| running[a].0.total_cmp(&running[b].0))
            else {
                break;
            };
            let (ends, slot, attempt) = running.swap_remove(first);
            now = ends;
            schedule.finish(slot, *attempt);
        }
        record.attempts = schedule.into_attempts();
        stats::conclude(&mut record);
        record
    }
}
