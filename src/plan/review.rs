//! Reads a plan for what would waste money or mislead: some of it is refused, and the rest draws a warning.

use anyhow::Result;
use indexmap::IndexSet;

use super::{EvalPlan, Plan};
use crate::error::{Code, Error};
use crate::harness::{Harness, Kind};
use crate::record::DiagnosticArm;
use crate::score;
use crate::spec::{CheckKind, Environment, Eval, Format, ImageSource, Problem, Problems, SandboxKind};

impl Plan {
    /// The evals whose judge checks and questions are asked.
    pub fn judged_evals(&self) -> impl Iterator<Item = &Eval> {
        self.evals.iter().map(|plan| &plan.eval).filter(|_| !self.skip_judge)
    }

    /// Each model that the judge will ask, as `provider/model`.
    pub fn judge_models(&self) -> Vec<String> {
        // A plan that needs a judge and names none has been refused.
        score::Judge::models(&self.project.judge, self.judged_evals()).unwrap_or_default()
    }

    /// Why `auto` may not settle for the local sandbox.
    pub fn needs_isolation(&self) -> Option<String> {
        let with_provider = self.harnesses().into_iter().find(|harness| !harness.providers().is_empty());
        let foreign = self.evals.iter().find(|plan| plan.eval.format != Format::Evalctl);
        self.needs_image()
            .or(with_provider.map(|harness| format!("{} calls a provider", harness.name())))
            .or(foreign.map(|plan| format!("`{}` is written for another tool", plan.eval.name)))
    }

    fn needs_image(&self) -> Option<String> {
        let has_image =
            |plan: &&EvalPlan| plan.arms.iter().any(|arm| !matches!(arm.environment.image, ImageSource::Stock));
        self.evals.iter().find(has_image).map(|plan| format!("`{}` has its own image", plan.eval.name))
    }
}

pub fn refuse_unsound(plan: &Plan) -> Result<()> {
    if let Some(reason) = plan.needs_image().filter(|_| plan.sandbox == SandboxKind::Local) {
        let error = Error::new(Code::Usage, format!("{reason}, which the local sandbox cannot run"));
        return Err(error.hint("use --sandbox docker").into());
    }
    let mut problems = Vec::new();
    for eval in &plan.evals {
        for harness in &eval.harnesses {
            eval.arms.iter().try_for_each(|arm| harness.check_environment(&arm.environment))?;
            refuse_unfit(plan, eval, harness)?;
            problems.extend(unreportable(plan, eval, harness));
        }
        if !plan.skip_judge && plan.project.judge.model.is_none() {
            let hint = "add `[judge]` with `model = \"PROVIDER/MODEL\"` to evalctl.toml, or pass --judge";
            let unjudged = eval
                .eval
                .checks()
                .find(|check| matches!(&check.kind, CheckKind::Judge(judge) if judge.model.is_none()));
            let at = unjudged.map(|check| &check.at).or((!eval.eval.questions.is_empty()).then_some(&eval.eval.at));
            problems.extend(at.map(|at| at.problem("this needs a judge, and none is set").hint(hint)));
        }
    }
    if !problems.is_empty() {
        return Err(Problems(problems).into_error().into());
    }
    for model in plan.judge_models().iter().filter(|_| plan.budget.usd.is_some()) {
        require_price(plan, model.split_once('/').map_or(model, |(_, name)| name))?;
    }
    Ok(())
}

fn unreportable(plan: &Plan, eval: &EvalPlan, harness: &Harness) -> Option<Problem> {
    let reports_tool_calls = harness.agent().abilities().tool_calls;
    let has_price = plan.rehearse || harness.model().is_none_or(|model| plan.prices.get(model).is_some());
    let (check, why) = eval.eval.checks().find_map(|check| {
        let unmeasurable = score::unmeasurable(check, !harness.providers().is_empty(), has_price);
        Some((check, score::unreportable(check, reports_tool_calls).or(unmeasurable)?))
    })?;
    Some(
        check
            .at
            .problem(format!("{} cannot be graded by this check: {why}", harness.name()))
            .hint("choose another harness, or remove the check"),
    )
}

fn refuse_unfit(plan: &Plan, eval: &EvalPlan, harness: &Harness) -> Result<(), Error> {
    let (name, abilities, cases) = (harness.name(), harness.agent().abilities(), &eval.eval.cases);
    let refuse =
        |message: String, hint: &str| Err(Problems(vec![eval.eval.at.problem(message).hint(hint)]).into_error());
    if harness.kind() == Kind::Solution && !cases.iter().all(|case| case.has_solution()) {
        return refuse(
            format!("`{}` has no `solution` for the solution harness to apply", eval.eval.name),
            "add one, or choose another harness",
        );
    }
    if !abilities.turns && cases.iter().flat_map(|case| case.turns.iter().skip(1)).any(|turn| !turn.new_conversation) {
        return refuse(format!("{name} cannot hold a conversation of several turns"), "choose another harness");
    }
    if harness.providers().is_empty() {
        return Ok(());
    }
    if plan.rehearse && !abilities.rehearsal {
        return refuse(
            format!("the scripted model cannot drive {name}"),
            "leave --rehearse out, or choose another harness",
        );
    }
    match harness.model() {
        Some(model) if !plan.rehearse && (plan.budget.usd.is_some() || eval.attempt_budget.usd.is_some()) => {
            require_price(plan, model)
        }
        _ => Ok(()),
    }
}

fn require_price(plan: &Plan, model: &str) -> Result<(), Error> {
    plan.prices.get(model).map(drop).ok_or_else(|| {
        Error::new(Code::InvalidInput, format!("{model} has no known price, so a budget in dollars could not hold"))
            .hint(format!(
                "add [prices.{model:?}] with `input` and `output` to evalctl.toml, or set the budget in tokens"
            ))
    })
}

pub fn warnings(plan: &Plan) -> IndexSet<String> {
    let mut warnings = IndexSet::new();
    for harness in plan.harnesses().into_iter().filter(|harness| !plan.rehearse && !harness.providers().is_empty()) {
        if let Some(model) = harness.model().filter(|model| plan.prices.get(model).is_none()) {
            warnings.insert(format!(
                "{model} has no known price, so its cost will be unknown; add [prices.{model:?}] to evalctl.toml"
            ));
        }
    }
    if let Some(most) = plan.budget.attempts.filter(|most| *most < plan.slots.len() as u64)
        && !plan.evals.iter().any(|eval| eval.until_clear)
    {
        warnings.insert(format!("the budget allows {most} of the {} planned attempts", plan.slots.len()));
    }
    for secret in plan.environments().flat_map(|found| &found.secrets).filter(|secret| secret.hosts.is_empty()) {
        warnings.insert(format!("secret {} has no `hosts`, so its real value enters the sandbox", secret.name));
    }
    for eval in &plan.evals {
        let name = &eval.eval.name;
        if plan.rehearse && eval.eval.has_prompt() && !eval.eval.cases.iter().all(|case| case.has_solution()) {
            warnings.insert(format!("`{name}` has no `solution`, so the scripted model will change nothing"));
        }
        for arm in eval.arms.iter().filter(|arm| !arm.environment.is_control()) {
            let concern = match arm.diagnostic {
                None => unfair_difference(&eval.eval.control, &arm.environment),
                Some(DiagnosticArm::AsRule) => lost_files(eval, arm.explains.as_deref()),
                Some(_) => None,
            };
            warnings.extend(concern.map(|concern| format!("`{}` of `{name}` {concern}", arm.environment.name)));
        }
    }
    warnings
}

fn unfair_difference(control: &Environment, variant: &Environment) -> Option<&'static str> {
    if variant.image.hash() != control.image.hash() {
        Some("has another image than the control, so any lift may come from that")
    } else if variant.limits != control.limits {
        Some("has other limits than the control, so any lift may come from those")
    } else {
        (variant.hash() == control.hash()).then_some("is the same as the control")
    }
}

fn lost_files(eval: &EvalPlan, variant: Option<&str>) -> Option<&'static str> {
    let variant = eval.eval.variants.iter().find(|found| Some(found.name.as_str()) == variant)?;
    let mut added = variant.skills.iter().skip(eval.eval.control.skills.len());
    added
        .any(|skill| skill.files.len() > 1)
        .then_some("gets only the text of SKILL.md, and none of the skill's other files")
}
