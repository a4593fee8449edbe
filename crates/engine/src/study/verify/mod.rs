//! Proves an eval with no model call: doing nothing must fail, the solution must pass, and each
//! cheat must fail.
//!
//! The trials are a real run of the `solution` harness, so they are graded exactly as an agent's
//! work would be.

mod cheat_settings;
mod findings;
mod remark;
mod remedy;
mod results;
mod trials;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_base::trust::Trust;
use evalctl_record::store::Store;
use evalctl_record::{CONTROL, Verdict};
use evalctl_spec::{Budget, Eval, EvalFormat, HarnessChoice, LeftOut, Loaded, SandboxKind};
pub use findings::{Tried, Verified};
pub use remark::Remark;
use results::TrialResult;
use serde::Serialize;
pub use trials::Trial;

use crate::plan::{self, Plan, PlanOptions};
use crate::run::{Event, FinishedRun, Runtime, RuntimeOptions};
use crate::score;

const NOTHING_TO_TRY: &str = "nothing was tried, since each check that decides this eval needs a \
    real agent or a model; add one that does not, or choose the other evals with --filter";

pub struct VerifyOptions {
    /// How often each solution runs.
    pub repeats: u32,
    /// The environment to try things in; the control when unset.
    pub environment: Option<String>,
    /// Fail on a note too.
    pub strict: bool,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
    pub trust: Trust,
}

/// What `verify` found.
#[derive(Serialize)]
pub struct Summary {
    pub verdict: Verdict,
    pub exit_code: u8,
    pub findings: usize,
    pub notes: usize,
    pub cases: Vec<Verified>,
    /// What could not be loaded, and so was not tried.
    pub left_out: Vec<LeftOut>,
}

/// The trials of some evals, planned.
pub struct Verification {
    evals: Vec<EvalTrials>,
    left_out: Vec<LeftOut>,
    /// `None` when no eval has anything to try.
    pub plan: Option<Arc<Plan>>,
    strict: bool,
}

/// An eval as it was written, and its trials. In the plan, each trial is a case of its own.
struct EvalTrials {
    eval: Eval,
    /// By the name of the trial's case in the plan.
    trials: HashMap<String, TrialOrigin>,
}

struct TrialOrigin {
    /// The name of the eval's own case.
    case: String,
    trial: Trial,
    turn: usize,
}

impl Verification {
    pub fn plan(loaded: Loaded, options: &VerifyOptions) -> Result<Self> {
        let Loaded {
            mut project,
            mut evals,
            warnings,
            left_out,
        } = loaded;
        // Budgets are for runs that cost something.
        project.budget = Budget::default();
        let environment = options.environment.as_deref().unwrap_or(CONTROL);
        // If no eval has the environment, they all stay, and the planner says which ones there are.
        let has_environment =
            |eval: &Eval| eval.environments().any(|found| found.name == environment);
        if evals.iter().any(has_environment) {
            evals.retain(has_environment);
        }

        let is_local = options.sandbox.or(project.sandbox) == Some(SandboxKind::Local);
        let mut all_trials = Vec::new();
        let mut trial_evals = Vec::new();
        for eval in evals {
            let (trials, trial_eval) = EvalTrials::of(eval, options.repeats, is_local);
            all_trials.push(trials);
            if !trial_eval.cases.is_empty() {
                trial_evals.push(trial_eval);
            }
        }
        if trial_evals.is_empty() {
            return Ok(Self {
                evals: all_trials,
                left_out,
                plan: None,
                strict: options.strict,
            });
        }

        let mut plan_options = PlanOptions {
            environments: vec![environment.to_owned()],
            runs: Some(1),
            retries: Some(0),
            sandbox: options.sandbox,
            jobs: options.jobs,
            trust: options.trust.clone(),
            ..PlanOptions::default()
        };
        if trial_evals.iter().any(Eval::has_prompt) {
            plan_options.harnesses.push(HarnessChoice {
                agent: "solution".into(),
                ..HarnessChoice::default()
            });
        }
        let plan = plan::make_plan(
            Loaded {
                project,
                evals: trial_evals,
                warnings,
                ..Loaded::default()
            },
            &plan_options,
        )?;
        Ok(Self {
            evals: all_trials,
            left_out,
            plan: Some(Arc::new(plan)),
            strict: options.strict,
        })
    }

    pub async fn run(&self, options: RuntimeOptions) -> Result<Summary> {
        // Trials are no results, so their record stays out of the project.
        let scratch = tempfile::tempdir()?;
        let mut finished = None;
        if let Some(plan) = &self.plan {
            let observer = options.observer.clone();
            let run_trials = async |runtime: &Runtime| {
                let place = runtime.connect(plan).await?.describe();
                let trials = plural(plan.attempt_count(), "trial");
                observer(Event::Preparing(&format!(
                    "Running {trials} ({place}), with no model call"
                )));
                runtime
                    .run(plan.clone(), &Store::new(scratch.path()), None)
                    .await
            };
            finished = Some(Runtime::with(plan, options.clone(), run_trials).await?);
        }

        let mut cases = Vec::new();
        for eval in &self.evals {
            cases.extend(eval.read(finished.as_ref())?);
        }
        let findings = cases.iter().map(|case| case.findings.len()).sum();
        let notes = cases.iter().map(|case| case.notes.len()).sum();
        let has_errors = cases.iter().any(|case| !case.errors.is_empty());
        let verdict = if has_errors || !self.left_out.is_empty() {
            Verdict::Error
        } else if findings > 0 || (self.strict && notes > 0) {
            Verdict::Fail
        } else {
            Verdict::Pass
        };
        let exit_code = options.interrupt.exit_code().unwrap_or(verdict.exit_code());
        Ok(Summary {
            verdict,
            exit_code,
            findings,
            notes,
            cases,
            left_out: self.left_out.clone(),
        })
    }
}

impl EvalTrials {
    /// It also gives the eval to plan, whose cases are the trials.
    fn of(eval: Eval, repeats: u32, is_local: bool) -> (Self, Eval) {
        let may_write_outside_workspace = eval.format == EvalFormat::Harbor && !is_local;
        let mut trials = HashMap::new();
        let mut trial_cases = Vec::new();
        for case in eval.cases.iter().filter(|case| trials::can_be_tried(case)) {
            for mut planned in trials::plan(case, repeats, may_write_outside_workspace) {
                planned.case.name = format!("{} ({})", case.name, trial_cases.len() + 1);
                let origin = TrialOrigin {
                    case: case.name.clone(),
                    trial: planned.trial,
                    turn: planned.turn,
                };
                trials.insert(planned.case.name.clone(), origin);
                trial_cases.push(planned.case);
            }
        }
        let trial_eval = Eval {
            cases: trial_cases,
            questions: Vec::new(),
            ..eval.clone()
        };
        (Self { eval, trials }, trial_eval)
    }

    /// What the run of the trials shows, case by case.
    fn read(&self, finished: Option<&FinishedRun>) -> Result<Vec<Verified>> {
        let mut by_case: HashMap<&str, Vec<TrialResult>> = HashMap::new();
        if let Some(finished) = finished {
            for attempt in finished
                .record
                .attempts
                .iter()
                .filter(|attempt| attempt.eval == self.eval.name)
            {
                let Some(origin) = self.trials.get(&attempt.case) else {
                    continue;
                };
                let turns = score::stored::turns(attempt, &finished.stored)?;
                let changes = turns.into_iter().map(|work| work.changes).collect();
                let result = TrialResult {
                    trial: origin.trial,
                    turn: origin.turn,
                    attempt,
                    changes,
                };
                by_case.entry(&origin.case).or_default().push(result);
            }
        }
        let verify_case = |case: &evalctl_spec::Case| {
            let results = by_case
                .get(case.name.as_str())
                .map(Vec::as_slice)
                .unwrap_or_default();
            Verified::of(&self.eval, case, results)
        };
        let mut cases: Vec<_> = self.eval.cases.iter().map(verify_case).collect();
        // A pass would be taken for proof of checks that never ran.
        if self.trials.is_empty()
            && let Some(first) = cases.first_mut()
        {
            first.errors.push(NOTHING_TO_TRY.to_owned());
        }
        Ok(cases)
    }
}
