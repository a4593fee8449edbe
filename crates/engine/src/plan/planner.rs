//! Expands evals × harnesses × environments × runs. An option beats the profile, then the eval,
//! then the project.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use evalctl_gateway::model::{Prices, Providers};
use evalctl_record::stats::REGRESSION_CAP;
use evalctl_spec::{
    Budget, Environment, Eval, EvalFormat, HarnessChoice, Loaded, Problems, Profile, Project,
    RunSettings,
};

use super::arms::ArmMaker;
use super::{Arm, EvalPlan, Mode, Plan, PlanOptions, fingerprint, judge, refusals, warnings};
use crate::harness::{Catalog, Harness};

const DEFAULT_CACHE_DAYS: f64 = 7.0;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RETRIES: u32 = 1;
/// The most rounds under `--until-clear`, unless `runs` is set.
const DEFAULT_CAP: u32 = 100;

/// Plans a run, or refuses it. Nothing is started or spent.
pub fn make_plan(loaded: Loaded, options: &PlanOptions) -> Result<Plan> {
    let Loaded {
        project,
        evals,
        warnings: file_warnings,
        left_out,
    } = loaded;
    let (_, profile) = options.find_profile(&project)?;
    let providers = Providers::of(&project)?;
    let wanted_environments = if options.environments.is_empty() {
        &profile.env
    } else {
        &options.environments
    };
    refusals::refuse_unknown_environments(wanted_environments, &evals)?;

    let planner = Planner {
        project: &project,
        providers: &providers,
        catalog: Catalog::load(&project)?,
        options,
        profile: &profile,
    };
    let mut planned_evals = Vec::new();
    for eval in evals {
        planned_evals.extend(planner.plan_eval(eval)?);
    }

    let mut plan = assemble(project, planned_evals, options)?;
    plan.warnings = file_warnings.iter().map(ToString::to_string).collect();
    plan.left_out = left_out;
    refusals::refuse_idle_options(&plan, options)?;
    let judge_in_files = plan.project.judge.model.clone();
    judge::choose(&mut plan, options.judge.as_deref())?;
    plan.overridden = fingerprint::overridden_parts(
        options,
        &profile,
        plan.project.judge.model == judge_in_files,
    );
    refusals::refuse_unsound(&plan)?;
    let is_open_ended = plan.study.is_some() || plan.evals.iter().any(EvalPlan::stops_early);
    if is_open_ended && plan.budget == Budget::default() && plan.is_paid() {
        plan.budget = Budget::of_user()?;
    }
    plan.asks = plan.find_asks(&options.trust);
    plan.warnings.extend(warnings::of(&plan));
    Ok(plan)
}

/// A plan of no attempts, for a study that must know its back end before it can plan any.
pub(crate) fn empty_plan(project: Project, options: &PlanOptions) -> Result<Plan> {
    let mut plan = assemble(project, Vec::new(), options)?;
    plan.asks = plan.find_asks(&options.trust);
    Ok(plan)
}

/// A plan of one eval on these harnesses, with nothing refused. It serves to describe the eval, and
/// must not be run.
pub(super) fn describe_only(
    project: &Project,
    arm_maker: &ArmMaker,
    eval: Eval,
    harnesses: Vec<Harness>,
) -> Result<Plan> {
    let environments: Vec<_> = eval.environments().cloned().map(Arc::new).collect();
    let arms = arm_maker.arms(&eval, &harnesses, &environments)?;
    let settings = eval.settings.or(&project.settings);
    assemble(
        project.clone(),
        vec![eval_plan(eval, harnesses, arms, &settings)],
        &PlanOptions::default(),
    )
}

fn assemble(project: Project, evals: Vec<EvalPlan>, options: &PlanOptions) -> Result<Plan> {
    let (profile_name, profile) = options.find_profile(&project)?;
    let jobs = options.jobs.or(profile.jobs).or(project.jobs);
    let max_image_age =
        Duration::from_secs_f64(project.cache_days.unwrap_or(DEFAULT_CACHE_DAYS) * 86_400.0);
    // A gate names the cases that broke, where a suite would give one verdict for all.
    let has_gate = evals.iter().any(|planned| planned.regression_gate);
    // Each mined task is too small to have a verdict of its own.
    let is_mined = evals.len() > 1 && evals.iter().all(|it| it.eval.origin.commit.is_some());
    Ok(Plan {
        evals,
        mode: options.mode,
        profile: profile_name,
        sandbox: options
            .sandbox
            .or(profile.sandbox)
            .or(project.sandbox)
            .unwrap_or_default(),
        jobs: jobs.map(OnceLock::from).unwrap_or_default(),
        // Stored work is graded in the image that it was done in.
        max_image_age: (options.mode.runs_agents() && !options.is_resumed).then_some(max_image_age),
        trust: options.trust.clone(),
        asks: Vec::new(),
        user_chose_sandbox: options.sandbox.is_some() && !options.has_stored_choices,
        user_chose_attach: options.attach && !options.has_stored_choices,
        budget: options.budget.or(profile.budget).or(project.budget),
        // The two ways of stopping early exclude each other, so asking for one overrides the
        // profile's other.
        fail_fast: options.fail_fast || (profile.fail_fast == Some(true) && !options.until_clear),
        suite: options.suite || ((project.suite || is_mined) && !has_gate),
        reuse: options.reuse.clone(),
        note: options.note.clone(),
        study: options.study.clone(),
        attach: options.attach,
        keep_running: options.keep_running,
        record: profile
            .record
            .and_then(evalctl_record::store::Keep::named)
            .filter(|_| options.mode == Mode::Live),
        left_out: Vec::new(),
        allow_partial: options.allow_partial,
        warnings: Vec::new(),
        overridden: Vec::new(),
        grants: OnceLock::new(),
        prices: Prices::of(&project),
        providers: Providers::of(&project)?,
        project,
    })
}

struct Planner<'a> {
    project: &'a Project,
    providers: &'a Providers,
    catalog: Catalog,
    options: &'a PlanOptions,
    profile: &'a Profile,
}

impl Planner<'_> {
    /// `None` when the eval has none of the wanted environments.
    fn plan_eval(&self, mut eval: Eval) -> Result<Option<EvalPlan>> {
        eval.measure = self.options.measure.unwrap_or(eval.measure);
        if self.options.record_mocks {
            eval.control.start_recording();
            eval.variants
                .iter_mut()
                .for_each(Environment::start_recording);
        }
        let running = eval
            .environments()
            .filter(|environment| self.should_run(&eval, environment));
        let environments: Vec<_> = running.cloned().map(Arc::new).collect();
        if environments.is_empty() {
            return Ok(None);
        }

        let in_files = self
            .profile
            .settings
            .or(&eval.settings)
            .or(&self.project.settings);
        let settings = self.options.run_settings().or(&in_files);
        let harnesses = self.harnesses(&eval, &settings, &in_files)?;
        let arm_maker = ArmMaker {
            catalog: &self.catalog,
            providers: self.providers,
            diagnostics: &self.options.diagnostics,
        };
        let arms = arm_maker.arms(&eval, &harnesses, &environments)?;
        let mut planned = eval_plan(eval, harnesses, arms, &settings);
        let profile_stops_early = self.profile.until_clear == Some(true) && !self.options.fail_fast;
        planned.until_clear =
            planned.is_compared() && (self.options.until_clear || profile_stops_early);
        planned.runs = settings
            .runs
            .unwrap_or(if planned.until_clear { DEFAULT_CAP } else { 1 });
        let has_own_way = self.options.runs.or(self.profile.settings.runs).is_some()
            || planned.until_clear
            || self.options.suite;
        if planned.eval.compares_versions && planned.is_compared() && !has_own_way {
            planned.regression_gate = true;
            planned.runs = REGRESSION_CAP;
            // Two runs of each case could not show a lift, and a harmless edit has none.
            planned.eval.gate = planned.eval.gate.without_comparisons();
        }
        Ok(Some(planned))
    }

    fn should_run(&self, eval: &Eval, environment: &Environment) -> bool {
        if !self.options.environments.is_empty() {
            return self.options.environments.contains(&environment.name);
        }
        if !self.profile.env.is_empty() && !self.profile.env.contains(&environment.name) {
            return false;
        }
        let variants_run = self.profile.variants != Some(false);
        if !environment.is_control() {
            return variants_run;
        }
        // `compare = false` leaves the control out, unless it is all that would run.
        self.profile.compare != Some(false) || !variants_run || eval.variants.is_empty()
    }

    fn harnesses(
        &self,
        eval: &Eval,
        settings: &RunSettings,
        in_files: &RunSettings,
    ) -> Result<Vec<Harness>> {
        if !eval.has_prompt() {
            return Ok(vec![self.built_in("none")?]);
        }
        if !self.options.mode.runs_agents() {
            // Stored work is put in place as a solution would be, in an image that holds no agent.
            return Ok(vec![self.built_in("solution")?]);
        }
        if settings.harness.is_empty() {
            let problem = eval.at.problem(format!(
                "`{}` has a prompt, but no harness to give it to",
                eval.name
            ));
            // Only our own files take that key.
            let here = match eval.format {
                EvalFormat::Evalctl => "set `harness` in this file, ",
                _ => "",
            };
            let hint = format!(
                "{here}add `harness = [\"AGENT:MODEL\"]` to evalctl.toml, or pass --harness; \
                 `evalctl list` shows the agents"
            );
            return Err(Problems(vec![problem.hint(hint)]).into_error().into());
        }
        let mut harnesses: Vec<Harness> = Vec::new();
        for choice in settings
            .harness
            .iter()
            .flat_map(|choice| as_configured(choice, in_files))
        {
            let harness = self.catalog.resolve(choice, self.providers)?;
            if !harnesses.iter().any(|known| known.id() == harness.id()) {
                harnesses.push(harness);
            }
        }
        Ok(harnesses)
    }

    fn built_in(&self, agent: &str) -> Result<Harness> {
        let choice = HarnessChoice {
            agent: agent.into(),
            ..HarnessChoice::default()
        };
        self.catalog.resolve(&choice, self.providers)
    }
}

/// An eval's plan, before its number of rounds is settled.
fn eval_plan(
    eval: Eval,
    own_harnesses: Vec<Harness>,
    arms: Vec<Arm>,
    settings: &RunSettings,
) -> EvalPlan {
    let time_limits = [settings.timeout, settings.attempt_budget.time];
    EvalPlan {
        eval,
        own_harnesses,
        arms,
        runs: 1,
        timeout: time_limits
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(DEFAULT_TIMEOUT),
        attempt_budget: settings.attempt_budget,
        retries: settings.retries.unwrap_or(DEFAULT_RETRIES),
        until_clear: false,
        regression_gate: false,
    }
}

/// `--harness AGENT` means that agent as the files configure it, where they do.
fn as_configured<'a>(
    choice: &'a HarnessChoice,
    in_files: &'a RunSettings,
) -> Vec<&'a HarnessChoice> {
    let fits = |known: &&HarnessChoice| {
        known.agent == choice.agent
            && (choice.version.is_none() || known.version == choice.version)
            && (choice.model.is_none() || known.model == choice.model)
            && (choice.effort.is_none() || known.effort == choice.effort)
            && (!choice.web_search || known.web_search)
    };
    let fitting: Vec<_> = in_files.harness.iter().filter(fits).collect();
    // The file's entry of this very name comes first, and then one that only adds web search.
    for web_search in [choice.web_search, true] {
        let name = HarnessChoice {
            web_search,
            ..choice.clone()
        }
        .to_string();
        if let Some(exact) = fitting.iter().find(|known| known.to_string() == name) {
            return vec![exact];
        }
    }
    if fitting.is_empty() || choice.model.is_some() {
        vec![choice]
    } else {
        fitting
    }
}
