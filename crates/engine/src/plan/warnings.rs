//! What a user should know of a plan that can run, but may mislead.

use evalctl_record::{DiagnosticArm, Role};
use evalctl_spec::{Environment, Eval, EvalFormat, WITH_SKILLS};
use indexmap::IndexSet;

use super::{Arm, EvalPlan, Mode, Plan, refusals};
use crate::harness::Loading;

pub(super) fn of(plan: &Plan) -> IndexSet<String> {
    let mut warnings = IndexSet::from_iter(super::origins::warnings(plan));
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
    let stops_early = plan.evals.iter().any(EvalPlan::stops_early);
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
            warnings.extend(gaps_in_delivery(arm));
            if let Some(concern) = concern_about(arm, planned) {
                warnings.insert(format!("`{}` of `{}` {concern}", arm.name(), eval.name));
            }
        }
    }
    warnings
}

/// What the arm's agent will not get, or will get only if it looks.
fn gaps_in_delivery(arm: &Arm) -> Vec<String> {
    let (harness, environment) = (&arm.harness, &arm.environment);
    let agent = harness.agent().name();
    let mut gaps = Vec::new();
    let parts = harness.not_taken(environment);
    if !parts.is_empty() {
        gaps.push(format!(
            "`{agent}` cannot take {}, and runs without",
            parts.join(", ")
        ));
    }
    for rule in &environment.rules {
        if harness.loading_of(rule, environment) == Loading::OnDemand {
            gaps.push(format!(
                "`{agent}` does not load `{}` at the start, so it counts only where the agent comes to it",
                rule.name
            ));
        }
    }
    gaps
}

fn concern_about(arm: &Arm, planned: &EvalPlan) -> Option<&'static str> {
    let eval = &planned.eval;
    match arm.role() {
        Role::Variant if is_the_control_again(arm, planned) => Some("is the same as the control"),
        // Its image differs only by the skills that the task copies in.
        Role::Variant if eval.format == EvalFormat::Harbor && arm.name() == WITH_SKILLS => None,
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
