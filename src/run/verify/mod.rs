//! Proves an eval with no model call: doing nothing must fail, the solution must pass, and each cheat must fail.
//!
//! The trials are a real run of the `solution` harness, so they are graded exactly as an agent's work would be.

mod findings;
mod trials;

use std::collections::HashMap;

use anyhow::Result;

pub use findings::{Remark, Tried, Verified};

use super::Ended;
use crate::plan::{Plan, Request};
use crate::record::CONTROL;
use crate::spec::{Eval, Format, Loaded, SandboxKind};
use trials::{Planned, Trial};

/// The evals as they were written, and the trials that stand in for their cases.
pub struct Verification {
    evals: Vec<Eval>,
    /// By eval, then by the name of the case that stands in: the case that it tries, the trial and its turn.
    trials: Vec<HashMap<String, (String, Trial, usize)>>,
}

impl Verification {
    /// The plan is `None` when no eval has anything to try. `repeats` is how often each solution runs.
    pub fn plan(loaded: Loaded, request: Request, repeats: u32) -> Result<(Self, Option<Plan>)> {
        let Loaded { mut project, mut evals, warnings } = loaded;
        // Budgets and profiles are for runs that cost something.
        (project.budget, project.ci_profile) = Default::default();
        let environment = request.env.first().map_or(CONTROL, String::as_str).to_owned();
        if evals.iter().any(|eval| eval.environments().any(|found| found.name == environment)) {
            evals.retain(|eval| eval.environments().any(|found| found.name == environment));
        }
        let is_local = request.sandbox.or(project.sandbox) == Some(SandboxKind::Local);

        let (mut stand_ins, mut all_trials) = (Vec::new(), Vec::new());
        for eval in &evals {
            let (mut cases, mut trials) = (Vec::new(), HashMap::new());
            for case in eval.cases.iter().filter(|case| !case.checks().all(crate::score::needs_agent)) {
                for Planned { trial, turn, case: mut stand_in } in
                    trials::plan(case, repeats, eval.format == Format::Harbor && !is_local)
                {
                    stand_in.name = format!("{} ({})", case.name, cases.len() + 1);
                    trials.insert(stand_in.name.clone(), (case.name.clone(), trial, turn));
                    cases.push(stand_in);
                }
            }
            stand_ins.extend((!cases.is_empty()).then(|| Eval { cases, questions: Vec::new(), ..eval.clone() }));
            all_trials.push(trials);
        }
        let harness = stand_ins.iter().any(Eval::has_prompt).then(|| "solution".to_owned()).into_iter().collect();
        let request = Request { harness, env: vec![environment], runs: Some(1), retries: Some(0), ..request };
        let plan = (!stand_ins.is_empty())
            .then(|| Plan::new(Loaded { project, evals: stand_ins, warnings }, &request))
            .transpose()?;
        Ok((Self { evals, trials: all_trials }, plan))
    }

    /// What the plan's run shows, case by case.
    pub fn read(&self, ended: Option<&Ended>) -> Result<Vec<Verified>> {
        let mut verified = Vec::new();
        for (eval, trials) in self.evals.iter().zip(&self.trials) {
            let mut by_case: HashMap<&str, Vec<findings::Evidence>> = HashMap::new();
            for (ended, attempt) in
                ended.iter().flat_map(|ended| ended.record.attempts.iter().map(move |attempt| (ended, attempt)))
            {
                let Some((case, trial, turn)) = trials.get(&attempt.case).filter(|_| attempt.eval == eval.name) else {
                    continue;
                };
                let changes =
                    crate::score::stored::turns(attempt, &ended.stored)?.into_iter().map(|work| work.changes).collect();
                by_case.entry(case).or_default().push(findings::Evidence {
                    trial: *trial,
                    turn: *turn,
                    attempt,
                    changes,
                });
            }
            let evidence = |name: &str| by_case.get(name).map_or(&[][..], Vec::as_slice);
            verified.extend(eval.cases.iter().map(|case| Verified::of(eval, case, evidence(&case.name))));
        }
        Ok(verified)
    }
}
