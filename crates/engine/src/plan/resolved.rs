//! A plan: evals with every option, profile and project setting applied.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use evalctl_base::trust::{Ask, Trust};
use evalctl_gateway::model::{Prices, Providers};

use evalctl_sandbox::{Capacity, Limits};
use evalctl_spec::{
    Budget, Environment, Eval, EvalFormat, ImageSource, LeftOut, Project, SandboxKind,
};
use indexmap::IndexMap;

use super::{Arm, Grants, Mode, Reuse};
use crate::harness::Harness;
use crate::score::Judge;

/// The unit of work. Its attempts are prepared together, share one record, and are judged by one
/// verdict.
pub struct Plan {
    pub project: Project,
    pub providers: Providers,
    pub prices: Prices,
    pub evals: Vec<EvalPlan>,
    pub mode: Mode,
    pub profile: Option<String>,
    pub sandbox: SandboxKind,
    /// Unless it was set, it is chosen once the engine's size is known.
    pub(super) jobs: OnceLock<usize>,
    /// How old cached `setup` or a moving image tag may be. Unset, they never expire.
    pub max_image_age: Option<Duration>,
    pub trust: Trust,
    /// What the project wants beyond its sandbox, but for the user's variables.
    pub(super) asks: Vec<Ask>,
    pub(crate) user_chose_sandbox: bool,
    pub(super) user_chose_attach: bool,
    pub budget: Budget,
    pub fail_fast: bool,
    /// The evals that share a variant give one verdict.
    pub suite: bool,
    pub reuse: Option<Reuse>,
    pub note: Option<String>,
    pub study: Option<evalctl_record::Study>,
    /// Use the user's own running Compose projects.
    pub attach: bool,
    /// Leave each attempt's Compose project up.
    pub keep_running: bool,
    /// Copy the run to `.history/` when it ends.
    pub record: Option<evalctl_record::store::Keep>,
    /// What was asked for, and could not be loaded.
    pub left_out: Vec<LeftOut>,
    /// The run may pass all the same.
    pub allow_partial: bool,
    pub warnings: Vec<String>,
    /// The parts of the fingerprints that an option or the profile set in place of the files.
    pub(super) overridden: Vec<String>,
    pub(super) grants: OnceLock<Grants>,
}

/// One eval of a plan.
pub struct EvalPlan {
    pub eval: Eval,
    /// The eval's own harnesses. A variant may run on others.
    pub own_harnesses: Vec<Harness>,
    /// Harness by harness, and for each the control first. It is the order of `EvalInfo::arms`.
    pub arms: Vec<Arm>,
    pub runs: u32,
    /// The agent's time for one attempt.
    pub timeout: Duration,
    pub attempt_budget: Budget,
    pub retries: u32,
    pub until_clear: bool,
    /// Each case runs on only while the variant does worse in it, with `runs` as the cap.
    pub regression_gate: bool,
}

impl Plan {
    /// Which of the host's keys and secrets go where. It is worked out once, since it searches
    /// every file for them.
    pub fn grants(&self) -> Result<&Grants> {
        if let Some(grants) = self.grants.get() {
            return Ok(grants);
        }
        let grants = Grants::of(self)?;
        Ok(self.grants.get_or_init(|| grants))
    }

    /// All that the project wants beyond its sandbox. A variable that `consent` covers is no part of it.
    pub fn asks(&self, consent: &[String]) -> Result<Vec<Ask>> {
        Ok([self.asks.clone(), self.grants()?.asks(consent)].concat())
    }

    /// Fails unless the user trusts the project with all that it asks, and each variable is set and
    /// may go where the plan sends it. Nothing of a plan leaves this process before that.
    pub fn require_permission(&self, consent: &[String]) -> Result<()> {
        self.grants()?.require(consent)?;
        Ok(self
            .trust
            .require(&self.project.root, &self.asks(consent)?)?)
    }

    /// How many attempts run at once.
    pub fn jobs(&self) -> usize {
        const BEFORE_THE_ENGINE_IS_KNOWN: usize = 4;
        self.jobs
            .get()
            .copied()
            .unwrap_or(BEFORE_THE_ENGINE_IS_KNOWN)
    }

    /// Chooses as many jobs as the engine has memory for, unless a number was set.
    pub(crate) fn fit_jobs_to(&self, capacity: Capacity) {
        let memory = |environment: &Environment| {
            environment
                .limits
                .memory
                .unwrap_or(Limits::default().memory)
        };
        let most = self.environments().map(memory).max().unwrap_or_default();
        self.jobs.get_or_init(|| capacity.jobs(most));
    }

    /// Whether a run would pay a provider.
    pub(super) fn is_paid(&self) -> bool {
        let calls_model = self.arms().any(|arm| !arm.harness.providers().is_empty());
        (self.mode == Mode::Live && calls_model) || !self.host_models().is_empty()
    }

    /// How many attempts are planned; under `--until-clear`, the most that may run.
    pub fn attempt_count(&self) -> usize {
        self.evals
            .iter()
            .map(EvalPlan::attempt_count)
            .fold(0, usize::saturating_add)
    }

    pub fn is_rehearsal(&self) -> bool {
        self.mode == Mode::Rehearsal
    }

    pub fn arms(&self) -> impl Iterator<Item = &Arm> {
        self.evals.iter().flat_map(|eval| &eval.arms)
    }

    /// Each harness once, however many arms use it.
    pub fn harnesses(&self) -> Vec<&Harness> {
        distinct_harnesses(self.arms())
    }

    pub fn environments(&self) -> impl Iterator<Item = &Environment> {
        self.evals
            .iter()
            .flat_map(EvalPlan::distinct_arms)
            .map(|arm| arm.environment.as_ref())
    }

    /// The evals whose judge checks and questions are asked.
    pub fn judged_evals(&self) -> impl Iterator<Item = &Eval> {
        let judged = if self.mode.asks_judge() {
            self.evals.as_slice()
        } else {
            &[]
        };
        judged.iter().map(|planned| &planned.eval)
    }

    /// Each model that the judge will ask, as `provider/model`.
    pub fn judge_models(&self) -> Vec<String> {
        // The only error is a judge that is needed and not named, and the planner refuses such a
        // plan.
        Judge::models(&self.project.judge, self.judged_evals()).unwrap_or_default()
    }

    /// The models that play the user or a mocked tool in `eval`, as `provider/model`.
    pub fn stand_ins_of(&self, eval: &Eval) -> Vec<String> {
        if self.mode != Mode::Live {
            return Vec::new();
        }
        let named = super::judge::stand_in_parts(eval).into_iter();
        let models = named.filter_map(|(model, _)| model.or(self.project.judge.model.as_ref()));
        Vec::from_iter(std::collections::BTreeSet::from_iter(models.cloned()))
    }

    /// The same for all its evals.
    pub fn stand_in_models(&self) -> Vec<String> {
        let models = self.evals.iter().flat_map(|it| self.stand_ins_of(&it.eval));
        Vec::from_iter(std::collections::BTreeSet::from_iter(models))
    }

    /// Each model that the host calls by itself.
    pub fn host_models(&self) -> Vec<String> {
        [self.judge_models(), self.stand_in_models()].concat()
    }

    /// Why `auto` may not settle for the local sandbox, if it may not.
    pub fn needs_isolation(&self) -> Option<String> {
        if let Some(reason) = self.needs_image() {
            return Some(reason);
        }
        if let Some(arm) = self.arms().find(|arm| !arm.harness.providers().is_empty()) {
            return Some(format!("{} calls a provider", arm.harness.id()));
        }
        let imported = self
            .evals
            .iter()
            .find(|planned| planned.eval.format != EvalFormat::Evalctl)?;
        Some(format!(
            "`{}` is written for another tool",
            imported.eval.name
        ))
    }

    /// Why the local sandbox, which has no images, cannot run this plan.
    pub(super) fn needs_image(&self) -> Option<String> {
        let has_own_image = |arm: &Arm| !matches!(arm.environment.image, ImageSource::Stock);
        let planned = self
            .evals
            .iter()
            .find(|planned| planned.arms.iter().any(has_own_image))?;
        Some(format!("`{}` has its own image", planned.eval.name))
    }
}

impl EvalPlan {
    /// Whether `runs` is only a cap.
    pub fn stops_early(&self) -> bool {
        self.until_clear || self.regression_gate
    }

    /// Whether any arm runs beside one of its baselines.
    pub fn is_compared(&self) -> bool {
        self.arms.iter().any(|arm| self.has_baseline(arm))
    }

    pub fn has_baseline(&self, arm: &Arm) -> bool {
        self.arms.iter().any(|other| arm.is_set_against(other))
    }

    pub fn is_baseline(&self, arm: &Arm) -> bool {
        self.arms.iter().any(|other| other.is_set_against(arm))
    }

    pub fn attempts_per_arm(&self) -> usize {
        self.eval.cases.len().saturating_mul(self.runs as usize)
    }

    pub fn attempt_count(&self) -> usize {
        self.attempts_per_arm().saturating_mul(self.arms.len())
    }

    pub fn harnesses(&self) -> Vec<&Harness> {
        distinct_harnesses(&self.arms)
    }

    /// The first arm of each name, for all that does not depend on the harness.
    pub fn distinct_arms(&self) -> Vec<&Arm> {
        let mut by_name = IndexMap::new();
        for arm in &self.arms {
            by_name.entry(arm.name()).or_insert(arm);
        }
        by_name.into_values().collect()
    }
}

fn distinct_harnesses<'a>(arms: impl IntoIterator<Item = &'a Arm>) -> Vec<&'a Harness> {
    let mut by_name = IndexMap::new();
    for arm in arms {
        by_name.entry(arm.harness.id()).or_insert(&arm.harness);
    }
    by_name.into_values().collect()
}
