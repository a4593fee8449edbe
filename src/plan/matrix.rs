//! Expands evals × harnesses × environments × runs. A flag beats the profile, then the eval, then the project.

use std::time::Duration;

use anyhow::Result;

use super::{Arm, EvalPlan, Plan, Request, Slot, diagnostics, review};
use crate::error::{Code, Error};
use crate::harness::{Catalog, Harness};
use crate::model::{Prices, Providers};
use crate::spec::{Eval, Filter, HarnessChoice, Loaded, Profile, Project, RunSettings};

const DEFAULT_JOBS: usize = 4;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RETRIES: u32 = 1;
const DEFAULT_CAP: u32 = 100;
const MAX_ATTEMPTS: usize = 100_000;

impl Request {
    /// The profile that applies, by name.
    fn find_profile(&self, project: &Project) -> Result<(Option<String>, Profile)> {
        let ci = std::env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"));
        let found = project.profile(self.profile.as_deref(), ci)?;
        Ok(found.map(|(name, profile)| (Some(name.to_owned()), profile.clone())).unwrap_or_default())
    }

    /// Loads the evals that the flags, or else the profile, select.
    pub fn load(&self, config: Option<&std::path::Path>) -> Result<Loaded> {
        let (_, profile) = self.find_profile(&crate::spec::load_project(&self.paths, config)?)?;
        let asked = self.filter();
        let filter = Filter {
            names: or_else(asked.names, &profile.filter.names),
            tags: or_else(asked.tags, &profile.filter.tags),
        };
        self.adjust(crate::spec::load(&self.paths, config, &filter)?)
    }
}

fn or_else(first: Vec<String>, fallback: &[String]) -> Vec<String> {
    if first.is_empty() { fallback.to_vec() } else { first }
}

impl Plan {
    pub fn new(loaded: Loaded, request: &Request) -> Result<Self> {
        let Loaded { project, evals, warnings } = loaded;
        let (profile_name, profile) = request.find_profile(&project)?;
        let (providers, prices) = (Providers::of(&project)?, Prices::of(&project));
        let wanted = or_else(request.env.clone(), &profile.env);
        refuse_unknown_environments(&wanted, &evals)?;

        let catalog = Catalog::load(&project)?;
        let planner = Planner { project: &project, providers: &providers, catalog, request, profile: &profile, wanted };
        let mut planned = Vec::new();
        for eval in evals {
            planned.extend(planner.plan(eval)?);
        }
        refuse_idle_flags(request, &planned)?;

        let mut plan = Self {
            slots: slots(&planned)?,
            evals: planned,
            profile: profile_name,
            sandbox: request.sandbox.or(profile.sandbox).or(project.sandbox).unwrap_or_default(),
            jobs: request.jobs.map(|jobs| jobs as usize).or(profile.jobs).or(project.jobs).unwrap_or(DEFAULT_JOBS),
            budget: request.budget().or(profile.budget).or(project.budget),
            fail_fast: request.fail_fast || (profile.fail_fast == Some(true) && !request.until_clear),
            rehearse: request.rehearse,
            attach: request.attach,
            keep_running: request.keep_running,
            skip_judge: request.rehearse,
            record: profile.record == Some(true) && !request.rehearse,
            warnings: warnings.iter().map(ToString::to_string).collect(),
            project,
            providers,
            prices,
        };
        plan.choose_judge(request)?;
        review::refuse_unsound(&plan)?;
        super::services::refuse_unfit(&plan)?;
        plan.warnings.extend(review::warnings(&plan));
        Ok(plan)
    }
}

struct Planner<'a> {
    project: &'a Project,
    providers: &'a Providers,
    catalog: Catalog,
    request: &'a Request,
    profile: &'a Profile,
    /// The environments that were asked for; all when empty.
    wanted: Vec<String>,
}

impl Planner<'_> {
    /// `None` when the eval has none of the wanted environments.
    fn plan(&self, eval: Eval) -> Result<Option<EvalPlan>> {
        let mut arms = self.arms(&eval);
        if arms.is_empty() {
            return Ok(None);
        }
        arms.extend(diagnostics::arms(self.request, &arms));

        let in_files = self.profile.settings.or(&eval.settings).or(&self.project.settings);
        let settings = self.request.settings().or(&in_files);
        let mut plan = EvalPlan {
            harnesses: self.harnesses(&eval, &settings, &in_files)?,
            arms,
            runs: 1,
            timeout: settings.timeout.into_iter().chain(settings.attempt_budget.time).min().unwrap_or(DEFAULT_TIMEOUT),
            attempt_budget: settings.attempt_budget,
            retries: settings.retries.unwrap_or(DEFAULT_RETRIES),
            until_clear: false,
            eval,
        };
        let by_profile = self.profile.until_clear == Some(true) && !self.request.fail_fast;
        plan.until_clear = plan.is_compared() && (self.request.until_clear || by_profile);
        plan.runs = settings.runs.unwrap_or(if plan.until_clear { DEFAULT_CAP } else { 1 });
        Ok(Some(plan))
    }

    fn arms(&self, eval: &Eval) -> Vec<Arm> {
        let variants_run = self.profile.variants != Some(false);
        let control_runs = self.profile.compare != Some(false) || !variants_run || eval.variants.is_empty();
        let runs = |environment: &&crate::spec::Environment| {
            let by_profile = if environment.is_control() { control_runs } else { variants_run };
            let named = self.wanted.contains(&environment.name);
            if self.request.env.is_empty() { by_profile && (named || self.wanted.is_empty()) } else { named }
        };
        eval.environments().filter(runs).map(Arm::plain).collect()
    }

    fn harnesses(&self, eval: &Eval, settings: &RunSettings, in_files: &RunSettings) -> Result<Vec<Harness>> {
        if !eval.has_prompt() {
            let none = HarnessChoice { agent: "none".into(), ..HarnessChoice::default() };
            return Ok(vec![self.catalog.resolve(&none, self.providers)?]);
        }
        if settings.harness.is_empty() {
            let problem = eval.at.problem(format!("`{}` has a prompt, but no harness to give it to", eval.name));
            let hint = "add `harness = [\"AGENT:MODEL\"]` here or to evalctl.toml, or pass --harness; `evalctl list` shows the agents";
            return Err(crate::spec::Problems(vec![problem.hint(hint)]).into_error().into());
        }
        let mut harnesses: Vec<Harness> = Vec::new();
        for choice in settings.harness.iter().flat_map(|choice| with_configured_models(choice, in_files)) {
            let harness = self.catalog.resolve(choice, self.providers)?;
            if !harnesses.iter().any(|known| known.name() == harness.name()) {
                harnesses.push(harness);
            }
        }
        Ok(harnesses)
    }
}

/// `--harness AGENT` means that agent as the files configure it, where they do.
fn with_configured_models<'a>(choice: &'a HarnessChoice, in_files: &'a RunSettings) -> Vec<&'a HarnessChoice> {
    let is_meant = |known: &&HarnessChoice| {
        known.agent == choice.agent
            && (choice.model.is_none() || known.model == choice.model)
            && (choice.effort.is_none() || known.effort == choice.effort)
    };
    let meant: Vec<_> = in_files.harness.iter().filter(is_meant).collect();
    match meant.iter().find(|known| known.to_string() == choice.to_string()) {
        Some(exact) => vec![exact],
        None if meant.is_empty() || choice.model.is_some() => vec![choice],
        None => meant,
    }
}

/// Eval by eval, and round by round. The arms take turns to go first, so that none always meets a cold cache.
fn slots(evals: &[EvalPlan]) -> Result<Vec<Slot>, Error> {
    let total = evals.iter().map(EvalPlan::attempts).fold(0, usize::saturating_add);
    if total > MAX_ATTEMPTS {
        let error = Error::new(Code::Limit, format!("the plan has {total} attempts, and the limit is {MAX_ATTEMPTS}"));
        return Err(error.hint("lower `runs`, or split the run with --filter, --tag or --harness"));
    }
    let mut slots = Vec::with_capacity(total);
    for (eval, plan) in evals.iter().enumerate() {
        for run in 1..=plan.runs {
            for case in 0..plan.eval.cases.len() {
                for harness in 0..plan.harnesses.len() {
                    let first = slots.len();
                    let slot = |arm| Slot { id: (first + arm + 1) as u32, eval, case, harness, arm, run };
                    slots.extend((0..plan.arms.len()).map(slot));
                    slots[first..].rotate_left((run as usize - 1 + case) % plan.arms.len());
                }
            }
        }
    }
    Ok(slots)
}

fn refuse_unknown_environments(wanted: &[String], evals: &[Eval]) -> Result<(), Error> {
    let known: indexmap::IndexSet<_> =
        evals.iter().flat_map(Eval::environments).map(|found| found.name.as_str()).collect();
    match wanted.iter().find(|name| !known.contains(name.as_str())) {
        Some(name) => Err(Error::new(Code::NotFound, format!("no selected eval has an environment named `{name}`"))
            .hint(format!("they have: {}", Vec::from_iter(known).join(", ")))),
        None => Ok(()),
    }
}

fn refuse_idle_flags(request: &Request, evals: &[EvalPlan]) -> Result<(), Error> {
    let idle = |flag: &str, why: &str| {
        Err(Error::new(Code::Usage, format!("{flag} would have no effect: {why}")).hint(format!("leave {flag} out")))
    };
    if evals.is_empty() {
        return Err(Error::new(Code::NotFound, "the profile leaves no environment to run").hint("name one with --env"));
    }
    if request.until_clear && !evals.iter().any(|eval| eval.until_clear) {
        return idle("--until-clear", "no variant runs beside a control");
    }
    if !request.harness.is_empty() && request.harness != ["none"] && !evals.iter().any(|plan| plan.eval.has_prompt()) {
        return idle("--harness", "an eval with no prompt always runs with `none`");
    }
    let has = |kind| evals.iter().flat_map(|eval| &eval.arms).any(|arm| arm.diagnostic == Some(kind));
    match diagnostics::asked(request).find(|(kind, _)| !has(*kind)) {
        Some((crate::record::DiagnosticArm::Control, flag)) => idle(flag, "no control runs"),
        Some((_, flag)) => idle(flag, "no variant that adds a skill runs beside its control"),
        None => Ok(()),
    }
}
