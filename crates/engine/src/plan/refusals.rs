//! Refuses a plan that would waste money, could not work, or would ignore something that was asked
//! for.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_gateway::model::Providers;
use evalctl_record::DiagnosticArm;
use evalctl_spec::{Check, CheckKind, Eval, Loaded, Location, Problem, Problems, SandboxKind};
use indexmap::{IndexMap, IndexSet};

use super::arms::ArmMaker;
use super::{Arm, EvalPlan, Mode, Plan, PlanOptions, diagnostics, held};
use crate::harness::{Catalog, Harness, Kind};
use crate::score;

const MAX_ATTEMPTS: usize = 100_000;

pub(super) fn refuse_unknown_environments(wanted: &[String], evals: &[Eval]) -> Result<(), Error> {
    let known: IndexSet<_> = evals
        .iter()
        .flat_map(Eval::environments)
        .map(|found| found.name.as_str())
        .collect();
    if let Some(name) = wanted.iter().find(|name| !known.contains(name.as_str())) {
        let error = Error::new(
            Code::NotFound,
            format!("no selected eval has an environment named `{name}`"),
        );
        return Err(error.hint(format!("they have: {}", Vec::from_iter(known).join(", "))));
    }
    Ok(())
}

/// An option that changes nothing means that the user expects another run than this one.
pub(super) fn refuse_idle_options(plan: &Plan, options: &PlanOptions) -> Result<(), Error> {
    if plan.evals.is_empty() {
        return Err(
            Error::new(Code::NotFound, "the profile leaves no environment to run")
                .hint("name one with --env"),
        );
    }
    if options.until_clear && !plan.evals.iter().any(|planned| planned.until_clear) {
        return Err(idle("--until-clear", "no variant runs beside a control"));
    }
    if options.suite && !plan.evals.iter().any(EvalPlan::is_compared) {
        return Err(idle("--suite", "no variant runs beside a control"));
    }
    let names_an_agent = options
        .harnesses
        .iter()
        .any(|choice| choice.agent != "none");
    if names_an_agent && !plan.evals.iter().any(|planned| planned.eval.has_prompt()) {
        return Err(idle(
            "--harness",
            "an eval with no prompt always runs with `none`",
        ));
    }
    for &kind in &options.diagnostics {
        if !plan.arms().any(|arm| arm.diagnostic == Some(kind)) {
            let why = match kind {
                DiagnosticArm::Control => "no control runs",
                _ => "no variant that adds a skill runs beside its control",
            };
            return Err(idle(&format!("--{}", diagnostics::word(kind)), why));
        }
    }
    let mut recordings = plan.environments().flat_map(|it| it.recordings());
    if options.record_mocks && !recordings.any(|recording| recording.is_being_made) {
        let why = "no mock has `replay`, and no real MCP server has a .jsonl file as its `mock`";
        return Err(idle("--record-mocks", why));
    }
    if (plan.attach || plan.keep_running)
        && plan
            .environments()
            .all(|environment| environment.compose.is_none())
    {
        let flag = if plan.attach {
            "--attach"
        } else {
            "--keep-running"
        };
        return Err(idle(flag, "no eval has `compose`"));
    }
    Ok(())
}

fn idle(flag: &str, why: &str) -> Error {
    Error::new(Code::Usage, format!("{flag} would have no effect: {why}"))
        .hint(format!("leave {flag} out"))
}

pub(super) fn refuse_unsound(plan: &Plan) -> Result<()> {
    refuse_oversized(plan)?;
    refuse_unfit_sandbox(plan)?;

    let mut problems = Vec::new();
    for planned in &plan.evals {
        refuse_unsafe_attaching(plan, planned)?;
        if plan.mode.runs_agents() {
            for arm in &planned.arms {
                arm.harness.check_environment(&arm.environment)?;
            }
            for harness in planned.harnesses() {
                refuse_unfit_harness(plan, planned, harness)?;
                problems.extend(ungradable_check(plan, &planned.eval, harness));
            }
            problems.extend(held_by_both_arms(planned));
            problems.extend(unusable_mock(plan, planned));
        }
        if plan.mode.asks_judge() && plan.project.judge.model.is_none() {
            problems.extend(missing_judge(&planned.eval));
        }
    }
    if !problems.is_empty() {
        return Err(Problems(problems).into_error().into());
    }

    if plan.budget.usd.is_some() {
        for model in plan.host_models() {
            let (provider, name) = model.split_once('/').unwrap_or(("", &model));
            if !plan.prices.is_stated_by(provider) && !plan.prices.covers(name) {
                return Err(unpriced(name).into());
            }
        }
    }
    Ok(())
}

fn unusable_mock(plan: &Plan, planned: &EvalPlan) -> Option<Problem> {
    planned.arms.iter().find_map(|arm| {
        let mut recordings = arm.environment.recordings();
        if let Some(missing) = recordings.find(|it| it.exchanges.is_none() && !it.is_being_made) {
            return Some(missing.at.problem("this recording does not exist yet").hint(
                "`evalctl run --record-mocks` makes it from the real host, or from the `command` \
                 or `url` beside an MCP server's `mock`",
            ));
        }
        let providers = arm.harness.providers().iter();
        let mut hosts = providers
            .flat_map(|name| plan.providers.get(name))
            .flat_map(|it| &it.hosts);
        let mock =
            hosts.find_map(|host| arm.environment.mocks.iter().find(|it| it.host == *host))?;
        let message = format!("{} needs the real {}", arm.harness.id(), mock.host);
        Some(
            mock.at
                .problem(message)
                .hint("use an agent of another provider, or remove this mock"),
        )
    })
}

/// A diagnostic arm holds only what its variant does, so it needs no look of its own.
fn held_by_both_arms(planned: &EvalPlan) -> Vec<Problem> {
    let has_agent = |arm: &&Arm| !matches!(arm.harness.kind(), Kind::None | Kind::Solution);
    let mut pairs = IndexMap::new();
    for variant in planned.arms.iter().filter(has_agent) {
        for baseline in &planned.arms {
            if variant.diagnostic.is_none() && variant.is_set_against(baseline) {
                pairs.insert((baseline.name(), variant.name()), (baseline, variant));
            }
        }
    }
    let of_pair = |(baseline, variant): (&Arm, &Arm)| {
        held::problems(&planned.eval, &baseline.environment, &variant.environment)
    };
    pairs.into_values().flat_map(of_pair).collect()
}

fn refuse_oversized(plan: &Plan) -> Result<(), Error> {
    let total = plan.attempt_count();
    if total > MAX_ATTEMPTS {
        let error = Error::new(
            Code::Limit,
            format!("the plan has {total} attempts, and the limit is {MAX_ATTEMPTS}"),
        );
        return Err(error.hint("lower `runs`, or split the run with --filter, --tag or --harness"));
    }
    Ok(())
}

fn refuse_unfit_sandbox(plan: &Plan) -> Result<(), Error> {
    let use_docker =
        |message: String| Error::new(Code::Usage, message).hint("use --sandbox docker");
    if plan.sandbox == SandboxKind::Local
        && let Some(reason) = plan.needs_image()
    {
        return Err(use_docker(format!(
            "{reason}, which the local sandbox cannot run"
        )));
    }
    let has_compose = |arm: &Arm| arm.environment.compose.is_some();
    if matches!(plan.sandbox, SandboxKind::Local | SandboxKind::Kubernetes)
        && let Some(planned) = plan
            .evals
            .iter()
            .find(|planned| planned.arms.iter().any(has_compose))
    {
        return Err(use_docker(format!(
            "`{}` has a Compose project, which only Docker can run",
            planned.eval.name
        )));
    }
    Ok(())
}

/// Services that are already running are the user's own, so no agent may touch them and no file is
/// put in them.
fn refuse_unsafe_attaching(plan: &Plan, planned: &EvalPlan) -> Result<(), Error> {
    let mut projects = planned
        .arms
        .iter()
        .filter_map(|arm| arm.environment.compose.as_ref());
    let Some(attached) = projects.find(|compose| plan.attach || compose.attach) else {
        return Ok(());
    };

    if let Some(arm) = planned
        .arms
        .iter()
        .find(|arm| arm.harness.kind() != Kind::None)
    {
        let message = format!(
            "{} cannot use services that are already running",
            arm.harness.id()
        );
        let hint = "attaching works only with the `none` harness; let evalctl start them";
        return Err(error_at(&attached.at, message, hint));
    }
    let sends_files = |check: &&Check| match check.kind.exec() {
        Some(exec) => exec.service.is_some() && !exec.files.is_empty(),
        None => false,
    };
    if let Some(check) = planned.eval.checks().find(sends_files) {
        let message = "`files` cannot reach a service that evalctl did not start";
        return Err(error_at(&check.at, message, "run without attaching"));
    }
    Ok(())
}

fn refuse_unfit_harness(plan: &Plan, planned: &EvalPlan, harness: &Harness) -> Result<(), Error> {
    let eval = &planned.eval;
    let name = harness.id();
    let abilities = harness.agent().abilities();

    if harness.kind() == Kind::Solution && !eval.cases.iter().all(|case| case.has_solution()) {
        let message = format!(
            "`{}` has no `solution` for the solution harness to apply",
            eval.name
        );
        return Err(error_at(
            &eval.at,
            message,
            "add one, or choose another harness",
        ));
    }
    let mut later_turns = eval.cases.iter().flat_map(|case| case.turns.iter().skip(1));
    let has_user = eval.cases.iter().any(|case| case.simulated_user.is_some());
    if !abilities.turns && (has_user || later_turns.any(|turn| !turn.new_conversation)) {
        let message = format!("{name} cannot hold a conversation of several turns");
        return Err(error_at(&eval.at, message, "choose another harness"));
    }
    if harness.providers().is_empty() {
        return Ok(());
    }
    if plan.is_rehearsal() && !abilities.rehearsal {
        let message = format!("the scripted model cannot drive {name}");
        return Err(error_at(
            &eval.at,
            message,
            "leave --rehearse out, or choose another harness",
        ));
    }
    let has_dollar_budget = plan.budget.usd.is_some() || planned.attempt_budget.usd.is_some();
    if plan.mode == Mode::Live
        && has_dollar_budget
        && let Some(model) = unpriced_model(plan, harness)
    {
        return Err(unpriced(model));
    }
    Ok(())
}

/// The first check that needs a fact which this harness cannot give.
fn ungradable_check(plan: &Plan, eval: &Eval, harness: &Harness) -> Option<Problem> {
    let reports_tool_calls = harness.agent().abilities().tool_calls;
    let calls_model = !harness.providers().is_empty();
    let has_price = plan.is_rehearsal() || unpriced_model(plan, harness).is_none();
    eval.checks().find_map(|check| {
        let unreportable = score::unreportable(check, eval, reports_tool_calls);
        let why = unreportable.or(score::unmeasurable(check, calls_model, has_price))?;
        Some(cannot_grade(check, harness, why))
    })
}

fn cannot_grade(check: &Check, harness: &Harness, why: impl std::fmt::Display) -> Problem {
    let message = format!("{} cannot be graded by this check: {why}", harness.id());
    check
        .at
        .problem(message)
        .hint("choose another harness, or remove the check")
}

/// For a project that names no judge: the place in `eval` that needs one.
fn missing_judge(eval: &Eval) -> Option<Problem> {
    let names_no_model =
        |check: &&Check| matches!(&check.kind, CheckKind::Judge(judge) if judge.model.is_none());
    let at = match eval.checks().find(names_no_model) {
        Some(check) => &check.at,
        None if eval.questions.is_empty() => return None,
        None => &eval.at,
    };
    let hint = "add `[judge]` with `model = \"PROVIDER/MODEL\"` to evalctl.toml, or pass --judge";
    Some(at.problem("this needs a judge, and none is set").hint(hint))
}

/// The harness's model, if neither a price nor its provider will say what its calls cost.
pub(super) fn unpriced_model<'a>(plan: &Plan, harness: &'a Harness) -> Option<&'a str> {
    let is_stated = |provider: &String| plan.prices.is_stated_by(provider);
    let model = harness.model()?;
    (!plan.prices.covers(model) && !harness.providers().iter().any(is_stated)).then_some(model)
}

fn unpriced(model: &str) -> Error {
    let message = format!("{model} has no known price, so a budget in dollars could not hold");
    let hint = format!(
        "add [prices.{model:?}] with `input`, `output` and `cache_read` to evalctl.toml, or set the budget in tokens"
    );
    Error::new(Code::InvalidInput, message).hint(hint)
}

fn error_at(at: &Location, message: impl Into<String>, hint: &str) -> Error {
    Problems(vec![at.problem(message).hint(hint)]).into_error()
}

/// For `validate`, which plans nothing: each harness that the files choose, in any profile, must
/// exist and must be able to take the evals that it would be given, and no arm may hold what another
/// adds. All problems are reported together.
pub fn refuse_unfit_harnesses(loaded: &Loaded) -> Result<()> {
    let project = &loaded.project;
    let catalog = Catalog::load(project)?;
    let providers = Providers::of(project)?;

    let arm_maker = ArmMaker {
        catalog: &catalog,
        providers: &providers,
        diagnostics: &[],
    };

    let mut errors = Vec::new();
    let in_profiles = project
        .profiles
        .values()
        .flat_map(|profile| &profile.settings.harness);
    for choice in project.settings.harness.iter().chain(in_profiles) {
        errors.extend(catalog.resolve(choice, &providers).err());
    }
    for eval in loaded.evals.iter().filter(|eval| eval.has_prompt()) {
        for choice in &eval.settings.or(&project.settings).harness {
            let fits = catalog
                .resolve(choice, &providers)
                .and_then(|harness| check_fit(&arm_maker, harness, eval));
            errors.extend(fits.err());
        }
        for problem in held::problems_of_eval(eval) {
            errors.push(Problems(vec![problem]).into_error().into());
        }
    }
    let judges = super::judge::refuse_uncallable(project, &loaded.evals, &providers);
    errors.extend(judges.err().map(anyhow::Error::from));
    match merged(&errors) {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

/// Looks at each arm that the eval would have with `harness`.
fn check_fit(arm_maker: &ArmMaker, harness: Harness, eval: &Eval) -> Result<()> {
    for environment in eval.environments() {
        let harness = match eval.settings_of(&environment.name) {
            Some(settings) => arm_maker.changed_harness(&harness, settings)?,
            None => harness.clone(),
        };
        harness.check_environment(environment)?;
        for check in eval.checks() {
            if let Some(why) =
                score::unreportable(check, eval, harness.agent().abilities().tool_calls)
            {
                return Err(Problems(vec![cannot_grade(check, &harness, why)])
                    .into_error()
                    .into());
            }
        }
    }
    Ok(())
}

/// One error that holds each of these once.
fn merged(errors: &[anyhow::Error]) -> Option<Error> {
    let by_message: IndexMap<_, _> = errors
        .iter()
        .map(Error::from_any)
        .map(|error| (error.message.clone(), error))
        .collect();
    if by_message.len() < 2 {
        return by_message.into_values().next();
    }
    // Each message ends with a count of its own, which gives way to the count of all.
    let messages: Vec<_> = by_message
        .keys()
        .map(|message| message.trim_end_matches("\n\nfound 1 problem"))
        .collect();
    let message = format!(
        "{}\n\nfound {}",
        messages.join("\n\n"),
        plural(messages.len(), "problem")
    );
    let problems = by_message
        .into_values()
        .flat_map(|error| error.problems)
        .collect();
    Some(Error::new(Code::InvalidInput, message).problems(problems))
}
