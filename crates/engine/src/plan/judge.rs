//! Chooses the model that judges or stands in, and refuses one that the host could not call.

use evalctl_base::error::{Code, Error};
use evalctl_gateway::Client;
use evalctl_gateway::model::{Keys, Providers};
use evalctl_spec::{CheckKind, Eval, EvalFormat, Location, Problems, Project};
use indexmap::IndexMap;

use super::{EvalPlan, Mode, Plan};

pub(super) fn needs_judge(eval: &Eval) -> bool {
    !eval.questions.is_empty()
        || eval
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Judge(_)))
}

/// Each simulated user or mocked tool that a model plays, with the model that it names. Those that
/// name none get the judge's.
pub(super) fn stand_in_parts(eval: &Eval) -> Vec<(Option<&String>, &Location)> {
    let users = eval
        .cases
        .iter()
        .filter_map(|case| case.simulated_user.as_ref());
    let users = users.filter(|user| user.command.is_none());
    let with_tools = eval.environments().filter(|it| it.has_played_tool());
    users
        .map(|user| (user.model.as_ref(), &user.at))
        .chain(with_tools.map(|environment| (None, &environment.at)))
        .collect()
}

/// Settles `plan.project.judge.model`: the one that was `asked` for, else the project's, else a
/// borrowed one.
pub(super) fn choose(plan: &mut Plan, asked: Option<&str>) -> Result<(), Error> {
    let is_judged = |planned: &&EvalPlan| plan.mode.asks_judge() && needs_judge(&planned.eval);
    let judged: Vec<_> = plan.evals.iter().filter(is_judged).collect();
    let live = plan.evals.iter().filter(|_| plan.mode == Mode::Live);
    let mut parts = live.flat_map(|planned| stand_in_parts(&planned.eval));
    let unnamed_part = parts.find(|(model, _)| model.is_none()).map(|(_, at)| at);
    let is_needed = !judged.is_empty() || unnamed_part.is_some();
    if let Some(model) = asked {
        if !is_needed {
            let error = Error::new(
                Code::Usage,
                "--judge would have no effect: nothing in this run is judged",
            );
            return Err(error.hint("leave --judge out"));
        }
        Client::resolve(model, &plan.providers)?;
        plan.project.judge.model = Some(model.to_owned());
    }
    if is_needed || !plan.stand_in_models().is_empty() {
        let evals = plan.evals.iter().map(|planned| &planned.eval);
        refuse_uncallable(&plan.project, evals, &plan.providers)?;
    }

    // Another tool's evals have no place to name a judge, so they borrow a model.
    let all_are_imported = judged
        .iter()
        .all(|planned| planned.eval.format != EvalFormat::Evalctl);
    if plan.project.judge.model.is_some() || !is_needed || !all_are_imported {
        return Ok(());
    }
    match (callable_model(plan)?, unnamed_part) {
        (Some(model), _) => {
            let part = if judged.is_empty() {
                "plays the user or tool"
            } else {
                "judges"
            };
            plan.warnings.push(format!(
                "no judge is set, so {model} {part}; --judge names another"
            ));
            plan.project.judge.model = Some(model);
        }
        (None, Some(at)) => {
            let problem = at.problem("a model must play this part, and none is named");
            let hint = "add to evalctl.toml:\n[judge]\nmodel = \"provider/model\"";
            return Err(Problems(vec![problem.hint(hint)]).into_error());
        }
        (None, None) => {}
    }
    Ok(())
}

/// Each judge that the project or a check names must be at a provider that the host can call.
pub(super) fn refuse_uncallable<'a>(
    project: &'a Project,
    evals: impl IntoIterator<Item = &'a Eval>,
    providers: &Providers,
) -> Result<(), Error> {
    let mut named: IndexMap<&String, &Location> = IndexMap::new();
    if let Some(model) = &project.judge.model {
        named.insert(model, &project.judge_at);
    }
    for eval in evals {
        for check in eval.checks() {
            if let CheckKind::Judge(judged) = &check.kind
                && let Some(model) = &judged.model
            {
                named.entry(model).or_insert(&check.at);
            }
        }
        for (model, at) in stand_in_parts(eval) {
            named.extend(model.map(|model| (model, at)));
        }
    }

    let mut problems = Vec::new();
    for (model, at) in named {
        if let Err(error) = Client::resolve(model, providers) {
            let problem = at.problem(error.message);
            problems.push(problem.hint(error.hint.unwrap_or_default()));
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(Problems(problems).into_error())
}

/// A model that the host can call by itself, as `provider/model`: that of a harness if it can be,
/// and else the usual judge of a provider whose key is set.
fn callable_model(plan: &Plan) -> Result<Option<String>, Error> {
    let mut of_harnesses = Vec::new();
    for harness in plan.harnesses() {
        let provider = harness
            .providers()
            .first()
            .map(|name| plan.providers.get(name));
        let Some(provider) = provider.transpose()?.filter(|it| it.wire.is_some()) else {
            continue;
        };
        // Only the agent knows what an alias such as `sonnet` stands for. A real name has a version.
        let is_real =
            |model: &&str| model.contains(|c: char| c.is_ascii_digit()) && !model.contains('[');
        let usual = provider.usual_judge.as_deref();
        let model = harness
            .model()
            .filter(is_real)
            .or(usual)
            .or(harness.model());
        of_harnesses.extend(model.map(|model| (provider, model)));
    }
    let others = plan.providers.iter();
    let others = others.filter_map(|provider| Some((provider, provider.usual_judge.as_deref()?)));
    let keys = Keys::load(&plan.project.root)?;
    // A subscription's token serves only its own agent.
    let mut all = of_harnesses.iter().copied().chain(others);
    let with_key = all.find(|(provider, _)| keys.credential(provider, false).is_ok());
    // With no key at all, the plan goes on to say which one is missing.
    let chosen = with_key.or(of_harnesses.first().copied());
    Ok(chosen.map(|(provider, model)| format!("{}/{model}", provider.name)))
}
