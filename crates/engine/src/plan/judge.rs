//! Chooses the model that judges, and refuses one that the host could not call.

use evalctl_base::error::{Code, Error};
use evalctl_gateway::Client;
use evalctl_gateway::model::Providers;
use evalctl_spec::{CheckKind, Eval, EvalFormat, Location, Problems, Project};
use indexmap::IndexMap;

use super::{EvalPlan, Plan};

pub(super) fn needs_judge(eval: &Eval) -> bool {
    !eval.questions.is_empty()
        || eval
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Judge(_)))
}

/// Settles `plan.project.judge.model`: the one that was `asked` for, else the project's, else a
/// borrowed one.
pub(super) fn choose(plan: &mut Plan, asked: Option<&str>) -> Result<(), Error> {
    let is_judged = |planned: &&EvalPlan| plan.mode.asks_judge() && needs_judge(&planned.eval);
    let judged: Vec<_> = plan.evals.iter().filter(is_judged).collect();
    if let Some(model) = asked {
        if judged.is_empty() {
            let error = Error::new(
                Code::Usage,
                "--judge would have no effect: nothing in this run is judged",
            );
            return Err(error.hint("leave --judge out"));
        }
        Client::resolve(model, &plan.providers)?;
        plan.project.judge.model = Some(model.to_owned());
    }
    if !judged.is_empty() {
        let evals = judged.iter().map(|planned| &planned.eval);
        refuse_uncallable(&plan.project, evals, &plan.providers)?;
    }

    // Another tool's evals have no place to name a judge, so they borrow the first harness's model.
    let all_are_imported = judged
        .iter()
        .all(|planned| planned.eval.format != EvalFormat::Evalctl);
    if plan.project.judge.model.is_none()
        && all_are_imported
        && let Some(model) = first_callable_model(plan, &judged)
    {
        plan.warnings.push(format!(
            "no judge is set, so {model} judges; --judge names another"
        ));
        plan.project.judge.model = Some(model);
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
    for check in evals.into_iter().flat_map(Eval::checks) {
        if let CheckKind::Judge(judged) = &check.kind
            && let Some(model) = &judged.model
        {
            named.entry(model).or_insert(&check.at);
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

/// The first model of these evals' harnesses that the host can call by itself, as `provider/model`.
fn first_callable_model(plan: &Plan, evals: &[&EvalPlan]) -> Option<String> {
    for arm in evals.iter().flat_map(|planned| &planned.arms) {
        if let Some(name) = arm.harness.providers().first()
            && let Ok(provider) = plan.providers.get(name)
            && provider.wire.is_some()
            && let Some(model) = arm.harness.model()
        {
            return Some(format!("{}/{model}", provider.name));
        }
    }
    None
}
