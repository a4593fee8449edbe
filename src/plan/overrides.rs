//! The flags that change the evals themselves, and the choice of a judge.

use anyhow::Result;

use super::{Plan, Request};
use crate::error::{Code, Error};
use crate::spec::{CheckKind, Eval, Format, Loaded};

impl Request {
    pub(super) fn adjust(&self, mut loaded: Loaded) -> Result<Loaded> {
        if let Some(reference) = &self.base {
            loaded.test_change_since(reference)?;
        }
        if let Some(reference) = &self.against {
            loaded.compare_skills_with(reference)?;
        }
        loaded.pass_to_runners(&self.runner_args)?;
        Ok(loaded)
    }
}

fn is_judged(eval: &Eval) -> bool {
    !eval.questions.is_empty() || eval.checks().any(|check| matches!(check.kind, CheckKind::Judge(_)))
}

impl Plan {
    /// Another tool's evals have no place to name a judge, so without one they get the first harness's model.
    pub(super) fn choose_judge(&mut self, request: &Request) -> Result<(), Error> {
        let judged: Vec<_> = self.evals.iter().filter(|plan| !self.skip_judge && is_judged(&plan.eval)).collect();
        if request.judge.is_some() && judged.is_empty() {
            let error = Error::new(Code::Usage, "--judge would have no effect: nothing in this run is judged");
            return Err(error.hint("leave --judge out"));
        }
        let named = request.judge.clone().or(self.project.judge.model.take());
        let is_foreign = judged.iter().all(|plan| plan.eval.format != Format::Evalctl);
        let mut harnesses = judged.iter().flat_map(|plan| &plan.harnesses).filter(|_| named.is_none() && is_foreign);
        let borrowed = harnesses.find_map(|harness| {
            let provider =
                self.providers.get(harness.providers().first()?).ok().filter(|provider| provider.wire.is_some())?;
            Some(format!("{}/{}", provider.name, harness.model()?))
        });
        self.warnings
            .extend(borrowed.iter().map(|model| format!("no judge is set, so {model} judges; --judge names another")));
        self.project.judge.model = named.or(borrowed);
        Ok(())
    }
}
