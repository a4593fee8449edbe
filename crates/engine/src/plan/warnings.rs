//! What a user should know of a plan that can run, but may mislead.

use evalctl_record::{DiagnosticArm, Role};
use evalctl_spec::{Environment, Eval};
use indexmap::IndexSet;

use super::{Arm, EvalPlan, Mode, Plan, refusals};

pub(super) fn of(plan: &Plan) -> IndexSet<String> {
    let mut warnings = IndexSet::new();
    if let Err(error) = evalctl_base::git::Repository::holding(&plan.project.root) {
        warnings.insert(format!("the run will name no commit, since {error:#}"));
    }
    for harness in plan.harnesses() {
        if plan.mode == Mode::Live
            && !harness.providers().is_empty()
            && let Some(model) = refusals::unpriced_model(plan, harness)
        {
            warnings.insert(format!(
                "{model} has no known price, so its cost will be unknown; add [prices.{model:?}] to evalctl.toml"
            ));
        }
    }

    // A run that stops early plans more attempts than it expects to need.
    let stops_early = plan.evals.iter().any(|planned| planned.until_clear);
    if let Some(most) = plan.budget.attempts
        && most < plan.attempt_count() as u64
        && !stops_early
    {
        warnings.insert(format!(
            "the budget allows {most} of the {} planned attempts",
            plan.attempt_count()
        ));
    }

    for secret in plan
        .environments()
        .flat_map(|environment| &environment.secrets)
    {
        if secret.hosts.is_empty() {
            warnings.insert(format!(
                "secret {} has no `hosts`, so its real value enters the sandbox",
                secret.name
            ));
        }
    }

    for planned in &plan.evals {
        let eval = &planned.eval;
        if plan.is_rehearsal()
            && eval.has_prompt()
            && !eval.cases.iter().all(|case| case.has_solution())
        {
            warnings.insert(format!(
                "`{}` has no `solution`, so the scripted model will change nothing",
                eval.name
            ));
        }
        for arm in &planned.arms {
            if let Some(concern) = concern_about(arm, planned) {
                warnings.insert(format!("`{}` of `{}` {concern}", arm.name(), eval.name));
            }
        }
    }
    warnings
}

fn concern_about(arm: &Arm, planned: &EvalPlan) -> Option<&'static str> {
    let eval = &planned.eval;
    match arm.role() {
        Role::Variant if is_the_control_again(arm, planned) => Some("is the same as the control"),
        Role::Variant => unfair_difference(&eval.control, &arm.environment),
        Role::Diagnostic
            if arm.diagnostic == Some(DiagnosticArm::AsRule)
                && loses_files_as_a_rule(arm, eval) =>
        {
            Some("gets only the text of SKILL.md, and none of the skill's other files")
        }
        Role::Control | Role::Diagnostic => None,
    }
}

fn is_the_control_again(arm: &Arm, planned: &EvalPlan) -> bool {
    arm.stands_for.contains(&arm.harness.id())
        && arm.prompt.template.is_none()
        && arm.environment.hash() == planned.eval.control.hash()
}

fn unfair_difference(control: &Environment, variant: &Environment) -> Option<&'static str> {
    if variant.image.hash() != control.image.hash() {
        Some("has another image than the control, so any lift may come from that")
    } else if variant.limits != control.limits {
        Some("has other limits than the control, so any lift may come from those")
    } else {
        None
    }
}

fn loses_files_as_a_rule(arm: &Arm, eval: &Eval) -> bool {
    let explained = eval
        .variants
        .iter()
        .filter(|variant| arm.explains.as_ref() == Some(&variant.name));
    let mut added_skills =
        explained.flat_map(|variant| variant.skills.iter().skip(eval.control.skills.len()));
    added_skills.any(|skill| skill.files.len() > 1)
}
