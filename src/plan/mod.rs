//! Decides every attempt of a run before any starts, and refuses what could not give a sound answer.
//!
//! It knows nothing of Docker or HTTP.

mod diagnostics;
mod estimate;
mod grants;
mod header;
mod matrix;
mod overrides;
mod request;
mod review;
mod services;

use std::borrow::Cow;
use std::time::Duration;

pub use estimate::Estimate;
pub use grants::{Grants, Route};
pub use header::{environment_info, eval_hash};
pub use request::Request;

use crate::harness::Harness;
use crate::model::{Prices, Providers};
use crate::record::{self, Attempt, DiagnosticArm};
use crate::spec::{Budget, Case, Environment, Eval, Project, SandboxKind, Turn};

pub struct Plan {
    pub project: Project,
    pub providers: Providers,
    pub prices: Prices,
    pub evals: Vec<EvalPlan>,
    /// Every attempt, in the order in which they start.
    pub slots: Vec<Slot>,
    pub profile: Option<String>,
    pub sandbox: SandboxKind,
    pub jobs: usize,
    pub budget: Budget,
    pub fail_fast: bool,
    pub rehearse: bool,
    /// Use the user's own running Compose projects.
    pub attach: bool,
    /// Leave each attempt's Compose project up.
    pub keep_running: bool,
    /// Judge checks are skipped, and decide nothing.
    pub skip_judge: bool,
    /// Copy the run to `.history/` when it ends.
    pub record: bool,
    pub warnings: Vec<String>,
}

/// One eval, with flags, profile and project settings applied.
pub struct EvalPlan {
    pub eval: Eval,
    pub harnesses: Vec<Harness>,
    /// The control first, if it runs.
    pub arms: Vec<Arm>,
    pub runs: u32,
    pub timeout: Duration,
    pub attempt_budget: Budget,
    pub retries: u32,
    pub until_clear: bool,
}

/// An environment that runs.
#[derive(Clone)]
pub struct Arm {
    pub environment: Environment,
    pub diagnostic: Option<DiagnosticArm>,
    /// The variant that a diagnostic arm explains.
    pub explains: Option<String>,
    /// Added to the first prompt.
    pub nudge: Option<String>,
}

/// One attempt's place in the plan. All but `id` and `run` are positions in the plan's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub id: u32,
    pub eval: usize,
    pub case: usize,
    pub harness: usize,
    pub arm: usize,
    pub run: u32,
}

/// A slot with its positions looked up.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub slot: Slot,
    pub plan: &'a EvalPlan,
    pub case: &'a Case,
    pub harness: &'a Harness,
    pub arm: &'a Arm,
}

impl Plan {
    pub fn task(&self, slot: Slot) -> Task<'_> {
        let plan = &self.evals[slot.eval];
        let (case, harness) = (&plan.eval.cases[slot.case], &plan.harnesses[slot.harness]);
        Task { slot, plan, case, harness, arm: &plan.arms[slot.arm] }
    }

    /// Each harness once, however many evals use it.
    pub fn harnesses(&self) -> Vec<&Harness> {
        let all = self.evals.iter().flat_map(|eval| &eval.harnesses);
        all.map(|harness| (harness.name(), harness)).collect::<indexmap::IndexMap<_, _>>().into_values().collect()
    }

    pub fn environments(&self) -> impl Iterator<Item = &Environment> {
        self.evals.iter().flat_map(|eval| &eval.arms).map(|arm| &arm.environment)
    }
}

impl EvalPlan {
    /// Whether a control runs beside anything else.
    pub fn is_compared(&self) -> bool {
        self.arms.len() > 1 && self.arms[0].environment.is_control()
    }

    pub fn cells(&self) -> usize {
        self.harnesses.len() * self.arms.len()
    }

    pub fn attempts(&self) -> usize {
        (self.cells() * self.eval.cases.len()).saturating_mul(self.runs as usize)
    }
}

impl Arm {
    fn plain(environment: &Environment) -> Self {
        Self { environment: environment.clone(), diagnostic: None, explains: None, nudge: None }
    }
}

impl<'a> Task<'a> {
    pub fn environment(&self) -> &'a Environment {
        &self.arm.environment
    }

    /// A turn as the agent gets it.
    pub fn turn(&self, index: usize) -> Cow<'a, Turn> {
        let turn = &self.case.turns[index];
        match (&self.arm.nudge, &turn.prompt) {
            (Some(nudge), Some(prompt)) if index == 0 => {
                Cow::Owned(Turn { prompt: Some(format!("{}\n\n{nudge}", prompt.trim_end())), ..turn.clone() })
            }
            _ => Cow::Borrowed(turn),
        }
    }

    /// Whether a failure here is the measurement itself, and no cause for alarm.
    pub fn may_fail(&self) -> bool {
        self.arm.diagnostic.is_some() || (self.plan.is_compared() && self.environment().is_control())
    }

    /// The attempt's entry in the record, before anything has happened.
    pub fn blank(&self) -> Attempt {
        Attempt {
            id: self.slot.id,
            eval: self.plan.eval.name.clone(),
            case: self.case.name.clone(),
            harness: self.harness.name(),
            environment: self.environment().name.clone(),
            run: self.slot.run,
            ..Attempt::default()
        }
    }

    /// The entry of an attempt that never started.
    pub fn unrun(&self, outcome: record::Outcome, cause: record::Cause, reason: impl Into<String>) -> Attempt {
        Attempt { outcome, cause: Some(cause), reason: reason.into(), ..self.blank() }
    }
}
