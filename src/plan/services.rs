//! Refuses uses of Compose that could not work, or would let attempts share state.

use super::Plan;
use crate::error::{Code, Error};
use crate::harness::Kind;
use crate::spec::{Problems, SandboxKind};

impl Plan {
    /// The name of an eval that runs with a Compose project.
    fn composed_eval(&self) -> Option<&str> {
        let found = self.evals.iter().find(|plan| plan.arms.iter().any(|arm| arm.environment.compose.is_some()));
        found.map(|plan| plan.eval.name.as_str())
    }
}

pub(super) fn refuse_unfit(plan: &Plan) -> Result<(), Error> {
    let usage = |message: String, hint: &str| Err(Error::new(Code::Usage, message).hint(hint));
    match plan.composed_eval() {
        None if plan.attach || plan.keep_running => {
            let flag = if plan.attach { "--attach" } else { "--keep-running" };
            return usage(format!("{flag} would have no effect: no eval has `compose`"), "leave it out");
        }
        Some(name) if matches!(plan.sandbox, SandboxKind::Local | SandboxKind::Kubernetes) => {
            return usage(format!("`{name}` has a Compose project, which only Docker can run"), "use --sandbox docker");
        }
        _ => {}
    }
    for eval in &plan.evals {
        let mut projects = eval.arms.iter().filter_map(|arm| arm.environment.compose.as_ref());
        let Some(attached) = projects.find(|compose| plan.attach || compose.attach) else { continue };
        let with_files = eval
            .eval
            .checks()
            .find(|check| check.kind.exec().is_some_and(|exec| exec.service.is_some() && !exec.files.is_empty()));
        let problem = if let Some(harness) = eval.harnesses.iter().find(|harness| harness.kind() != Kind::None) {
            let message = format!("{} cannot use services that are already running", harness.name());
            attached.at.problem(message).hint("attaching works only with the `none` harness; let evalctl start them")
        } else if let Some(check) = with_files {
            check.at.problem("`files` cannot reach a service that evalctl did not start").hint("run without attaching")
        } else {
            continue;
        };
        return Err(Problems(vec![problem]).into_error());
    }
    Ok(())
}
