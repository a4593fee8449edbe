//! Runs candidates' tests on the parent's code and on the commit's. The runs are attempts of the
//! `solution` harness at the very eval that would be written.

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::error::Error;
use evalctl_record::store::Store;
use evalctl_record::{Attempt, CONTROL, Cause, Outcome};
use evalctl_spec::scaffold::Scaffold;
use evalctl_spec::scaffold::mine::{Candidate, Proof, Recipe, Rejection};
use evalctl_spec::{self as spec, Budget, Case, Filter, HarnessChoice, Loaded, Project, Solution};

use super::Mining;
use super::proof::TestRun;
use crate::plan::{self, PlanOptions};
use crate::run::{FinishedRun, Runtime};

const CASES: [&str; 2] = ["before", "after"];

/// What came of one candidate's pair of runs.
pub enum Trial {
    Ran {
        before: TestRun,
        after: TestRun,
    },
    /// Its environment could not be built, for this reason.
    NoEnvironment(String),
    Unfit(Rejection),
    /// Something that is no fault of the commit's came in between.
    Lost(String),
}

impl Mining {
    /// One trial for each candidate, in their order.
    pub(super) async fn try_out(
        &self,
        runtime: &Runtime,
        batch: &[(&Candidate, Recipe)],
    ) -> Result<Vec<Trial>> {
        let scratch = Store::new(&self.project.root).scratch()?;
        let mut loaded = Loaded {
            project: self.unbudgeted_project(),
            ..Loaded::default()
        };
        let mut names = Vec::new();
        for (candidate, recipe) in batch {
            let scaffold = Scaffold {
                files: candidate.files(recipe, "Mend it.", &Proof::default(), "../.."),
                ..Scaffold::default()
            };
            scaffold.write(scratch.path())?;
            let file = scratch
                .path()
                .join(format!("{}.eval.toml", candidate.slug()));
            let config = self.project.config.as_deref();
            names.push(
                match spec::load(&[file], config, &Filter::default(), &self.trust) {
                    Ok(mut own) => {
                        let mut eval = own.evals.remove(0);
                        eval.cases = Vec::from(both_cases(&eval.cases[0]));
                        loaded.project.asks = own.project.asks;
                        loaded.evals.push(eval.clone());
                        Ok(eval.name)
                    }
                    Err(error) => Err(first_problem(&error)),
                },
            );
        }
        if loaded.evals.is_empty() {
            return Ok(names
                .into_iter()
                .filter_map(Result::err)
                .map(Trial::Unfit)
                .collect());
        }
        // The runs are no results, so their record stays out of the project.
        let store = Store::new(scratch.path());
        let finished = runtime
            .run(
                Arc::new(plan::make_plan(loaded, &self.plan_options())?),
                &store,
                None,
            )
            .await?;
        Ok(names
            .into_iter()
            .map(|name| name.map_or_else(Trial::Unfit, |it| trial(&finished, &it)))
            .collect())
    }

    /// Budgets are for runs that cost something.
    pub(super) fn unbudgeted_project(&self) -> Project {
        Project {
            budget: Budget::default(),
            ..self.project.clone()
        }
    }

    pub(super) fn plan_options(&self) -> PlanOptions {
        PlanOptions {
            environments: vec![CONTROL.to_owned()],
            harnesses: vec![HarnessChoice {
                agent: "solution".into(),
                ..HarnessChoice::default()
            }],
            runs: Some(1),
            sandbox: self.sandbox,
            jobs: self.jobs,
            trust: self.trust.clone(),
            ..PlanOptions::default()
        }
    }
}

fn both_cases(case: &Case) -> [Case; 2] {
    let mut cases = CASES.map(|name| Case {
        name: name.to_owned(),
        ..case.clone()
    });
    cases[0].turns[0].solution = Some(Solution::default());
    cases
}

fn first_problem(error: &anyhow::Error) -> Rejection {
    let message = Error::from_any(error).message;
    format!(
        "it makes no valid eval: {}",
        message
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ")
    )
}

fn trial(finished: &FinishedRun, eval: &str) -> Trial {
    let attempts = || finished.record.attempts.iter().filter(|it| it.eval == eval);
    if let Some(unscored) = attempts().find(|attempt| !attempt.outcome.is_scored()) {
        return match unscored.cause {
            Some(Cause::Setup) => Trial::NoEnvironment(unscored.reason.clone()),
            _ => Trial::Lost(unscored.reason.clone()),
        };
    }
    let test_run = |attempt: &Attempt| {
        let check = attempt.checks.first()?;
        Some(TestRun {
            tests: finished.stored.tests(check),
            unloaded: check.unloaded.clone(),
            message: check.message.clone(),
            has_passed: check.outcome == Outcome::Pass,
        })
    };
    let is_guarded = |attempt: &&Attempt| {
        attempt
            .checks
            .iter()
            .skip(1)
            .any(|it| it.outcome == Outcome::Fail)
    };
    match CASES.map(|case| attempts().find(|it| it.case == case).and_then(test_run)) {
        _ if attempts().any(|it| is_guarded(&it)) => {
            Trial::Unfit("it changes how its tests are run".into())
        }
        [Some(before), Some(after)] => Trial::Ran { before, after },
        _ => Trial::Lost("its tests were not run".into()),
    }
}
