//! Finds stored work's task among today's, by what it asks and gives, and not by its name alone.

use std::collections::HashMap;

use evalctl_base::error::{Code, Error};
use evalctl_record::stats::Slot;
use evalctl_record::{ArmId, Attempt, CaseInfo, EnvironmentInfo, EvalInfo, Record, Role};

use crate::plan::{self, Arm, EvalPlan, Plan, fingerprint};

/// Today's slot for each attempt that has work to grade, by the attempt's id. Attempts of an eval
/// that is not in the plan have none.
///
/// One attempt whose task has changed refuses them all, since a rate of the rest would mislead.
pub fn slots(plan: &Plan, earlier: &Record) -> Result<HashMap<u32, Slot>, Error> {
    let today = plan::header(plan);
    let mut slots = HashMap::new();
    for (eval, (planned, now)) in plan.evals.iter().zip(&today.evals).enumerate() {
        let Some(then) = earlier.eval(&now.name) else {
            continue;
        };
        let mut cases = HashMap::new();
        let mut arms = HashMap::new();
        for attempt in &earlier.attempts {
            if attempt.eval != then.name || !has_work(attempt) {
                continue;
            }
            if !cases.contains_key(&attempt.case) {
                cases.insert(&attempt.case, find_case(&attempt.case, then, now)?);
            }
            let arm = match arms.get(&attempt.arm()) {
                Some(&arm) => arm,
                None => find_arm(&attempt.arm(), then, planned)?,
            };
            arms.insert(attempt.arm(), arm);
            let slot = Slot {
                id: attempt.id,
                eval,
                case: cases[&attempt.case],
                arm,
                run: attempt.run,
            };
            slots.insert(attempt.id, slot);
        }
    }
    Ok(slots)
}

/// The evals whose cases may have changed in a way that their record, of format 1, cannot show.
pub fn unsure(plan: &Plan, earlier: &Record) -> Vec<String> {
    let mut unsure = Vec::new();
    for (planned, now) in plan.evals.iter().zip(plan::header(plan).evals) {
        let Some(then) = earlier.eval(&now.name) else {
            continue;
        };
        let has_files = planned.eval.cases.iter().any(|case| !case.files.is_empty());
        let mut prompts = then.cases.iter().flat_map(|case| &case.prompts);
        let has_more = has_files || prompts.any(|prompt| prompt.ends_with('…'));
        if has_more && then.hash != now.hash && then.cases.iter().any(|case| case.task.is_none()) {
            unsure.push(now.name);
        }
    }
    unsure
}

pub fn has_work(attempt: &Attempt) -> bool {
    !attempt.turns.is_empty() && !attempt.checks.is_empty()
}

fn find_case(name: &str, then: &EvalInfo, now: &EvalInfo) -> Result<usize, Error> {
    let case = then.cases.iter().find(|case| case.name == name);
    let same: Vec<_> = (0..now.cases.len())
        .filter(|&at| case.is_some_and(|case| is_same_task(case, &now.cases[at])))
        .collect();
    // Cases without names are numbered, so adding one renames all that follow it.
    match (
        same.iter().find(|&&at| now.cases[at].name == name),
        &same[..],
    ) {
        (Some(&at), _) | (None, &[at]) => Ok(at),
        _ => Err(changed(
            then,
            &format!("the prompts or files of case `{name}`"),
        )),
    }
}

fn is_same_task(then: &CaseInfo, now: &CaseInfo) -> bool {
    match &then.task {
        Some(_) => then.task == now.task,
        // A record of format 1 holds only the start of each prompt.
        None => then.prompts == now.prompts,
    }
}

fn find_arm(id: &ArmId, then: &EvalInfo, planned: &EvalPlan) -> Result<usize, Error> {
    let name = &id.environment;
    let gone = || changed(then, &format!("the variants, of which `{name}` is gone"));
    let environment = then.environment(name).ok_or_else(gone)?;
    // A diagnostic arm is in no file, so its checks run in the environment that it was made from.
    let is_its = |arm: &Arm| match (environment.role(), &environment.explains) {
        (Role::Diagnostic, Some(variant)) => arm.name() == variant,
        (Role::Diagnostic, None) => arm.role() == Role::Control,
        (Role::Control | Role::Variant, _) => arm.name() == name,
    };
    let position = planned.arms.iter().position(is_its).ok_or_else(gone)?;
    let arm = &planned.arms[position];

    let mut parts = match then.fingerprints.as_ref().and_then(|all| all.work_of(id)) {
        Some(work) => fingerprint::changes_of_scene(work, &arm.environment),
        None => changes_by_hashes(environment, &plan::environment_info(&arm.environment)),
    };
    if environment.role() != Role::Diagnostic && environment.prompt != arm.prompt.template {
        parts.push("prompt");
    }
    if parts.is_empty() {
        return Ok(position);
    }
    Err(changed(
        then,
        &format!("the {} of `{name}`", parts.join(", ")),
    ))
}

/// A record of format 1 has one hash for the whole environment. A new skill, rule or server may
/// explain a change of it, and leaves the task as it was.
fn changes_by_hashes(then: &EnvironmentInfo, now: &EnvironmentInfo) -> Vec<&'static str> {
    let has_same_help = then.skills == now.skills && then.rules == now.rules && then.mcp == now.mcp;
    if then.workspace.hash != now.workspace.hash {
        vec!["workspace"]
    } else if then.hash != now.hash && has_same_help {
        vec!["environment"]
    } else {
        Vec::new()
    }
}

fn changed(eval: &EvalInfo, what: &str) -> Error {
    let message = format!(
        "{}: `{}` is another task today than the one that the agents worked on. This has changed: {what}",
        eval.file, eval.name
    );
    Error::new(Code::Record, message).hint(
        "undo that change, and give new tests to a check with `files`; or name only the other \
         evals after the run; or start a new run",
    )
}
