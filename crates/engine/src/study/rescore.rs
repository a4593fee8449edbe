//! Grades a stored run again with today's checks and judge, as a new run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use evalctl_base::error::{Code, Error};
use evalctl_record::stats::Slot;
use evalctl_record::store::{Store, StoredRun};
use evalctl_record::{
    Attempt, Cause, EnvironmentInfo, EvalInfo, Fingerprints, Outcome, Record, Role, RunState,
};
use evalctl_spec::{self as spec, Budget, Filter, Loaded, SandboxKind};
use futures_util::{FutureExt, StreamExt, stream};
use indexmap::IndexSet;

use crate::plan::{self, Mode, Plan, PlanOptions, PlannedAttempt, fingerprint};
use crate::run::{
    ActiveRun, FinishedRun, INTERRUPTED, Runtime, RuntimeOptions, StoredWork, regrade,
};
use crate::score::text::list;

/// A stored run, and how to grade it.
pub struct Rescore {
    pub stored: StoredRun,
    pub earlier: Record,
    /// Where its evals are today; where they were, when empty.
    pub paths: Vec<PathBuf>,
    pub config: Option<PathBuf>,
    /// Call no model: judge checks and questions keep their earlier answers.
    pub keep_judge: bool,
    pub budget: Budget,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
}

impl Rescore {
    /// Plans today's version of each eval that ran.
    pub fn plan(&self, store: &Store) -> Result<Plan> {
        if self.stored.is_running() {
            return Err(Error::new(Code::Record, "that run is still in progress")
                .hint("wait for it to end")
                .into());
        }
        let loaded = self.load_evals(store.root())?;
        let options = PlanOptions {
            mode: Mode::Regrade {
                ask_judge: !self.keep_judge && !self.earlier.rehearsal,
            },
            sandbox: self
                .sandbox
                .or(self.sandbox_as_before(loaded.project.sandbox)),
            jobs: self.jobs,
            budget: self.budget,
            runs: Some(1),
            ..PlanOptions::default()
        };
        plan::make_plan(loaded, &options)
    }

    pub async fn run(
        &self,
        plan: Plan,
        store: &Store,
        options: RuntimeOptions,
    ) -> Result<FinishedRun> {
        let plan = Arc::new(plan);
        Runtime::with(&plan, options, async |runtime| {
            let mut record = self.header(&plan);
            let run = ActiveRun::begin(runtime, plan.clone(), || store.create(&record))?;
            if let Err(error) = run.archive.writer.copy_blobs(&self.stored, &self.earlier) {
                run.warn(&format!(
                    "not all of the earlier run's files could be copied: {error:#}"
                ));
            }
            runtime
                .interrupt()
                .unless_interrupted(self.regrade_all(&run, &mut record))
                .await;
            self.cancel_unreached(&mut record);
            warn_of_checks_not_redone(&run, &record);
            Ok(run.conclude(record))
        })
        .await
    }

    fn load_evals(&self, root: &Path) -> Result<Loaded> {
        let paths = if self.paths.is_empty() {
            self.earlier_paths(root)
        } else {
            self.paths.clone()
        };
        let mut loaded = spec::load(&paths, self.config.as_deref(), &Filter::default())?;
        loaded
            .evals
            .retain(|eval| self.earlier.eval(&eval.name).is_some());
        if loaded.evals.is_empty() {
            let names: Vec<_> = self
                .earlier
                .evals
                .iter()
                .map(|eval| format!("`{}` ({})", eval.name, eval.file))
                .collect();
            let message = format!("none of the run's evals is here today: {}", list(&names));
            let hint = "evals are matched by name; if their files have moved, give the paths after the run";
            return Err(Error::new(Code::NotFound, message).hint(hint).into());
        }
        Ok(loaded)
    }

    /// The files that the run's evals came from. If one has moved there are none, so that the whole
    /// project is searched.
    fn earlier_paths(&self, root: &Path) -> Vec<PathBuf> {
        let paths: IndexSet<_> = self
            .earlier
            .evals
            .iter()
            .map(|eval| root.join(&eval.file))
            .collect();
        if paths
            .iter()
            .all(|path| path.starts_with(root) && path.exists())
        {
            Vec::from_iter(paths)
        } else {
            Vec::new()
        }
    }

    /// What an agent wrote in a container runs on the host only if the user says so. A record from
    /// `.history/` may be anyone's, so its word that it ran locally is not enough.
    fn sandbox_as_before(&self, of_project: Option<SandboxKind>) -> Option<SandboxKind> {
        let ran_locally = self.earlier.sandbox.kind == evalctl_sandbox::Kind::Local.to_string();
        if ran_locally && self.stored.is_local() {
            Some(SandboxKind::Local)
        } else if ran_locally || of_project == Some(SandboxKind::Kubernetes) {
            of_project
        } else {
            Some(SandboxKind::Docker)
        }
    }

    /// The earlier record without its attempts, under a new id, with today's gates.
    fn header(&self, plan: &Plan) -> Record {
        let today = plan::header(plan);
        let mut record = Record {
            format: today.format,
            run_id: today.run_id.clone(),
            timestamp: today.timestamp,
            evalctl_version: today.evalctl_version.clone(),
            rescored_from: Some(self.earlier.run_id.clone()),
            state: RunState::Running,
            duration_seconds: 0.0,
            warnings: Vec::new(),
            attempts: Vec::new(),
            ..self.earlier.clone()
        };
        if plan.mode.asks_judge() {
            record.settings.judge = today.settings.judge.clone();
            record.questions.clear();
        }
        for info in &mut record.evals {
            let Some(now) = today.eval(&info.name) else {
                continue;
            };
            info.gate = now.gate;
            info.margin = now.margin;
            info.measure = now.measure;
            // Results for other prompts than today's stay stale, whatever grades them.
            if info.cases == now.cases {
                info.hash = now.hash.clone();
            }
            if let (Some(fingerprints), Some(today)) = (&mut info.fingerprints, &now.fingerprints) {
                take_grading(fingerprints, today, plan.mode);
            }
        }
        record
    }

    async fn regrade_all(&self, run: &ActiveRun, record: &mut Record) {
        let work: Vec<_> = self
            .earlier
            .attempts
            .iter()
            .map(|attempt| self.regrade_or_keep(run, attempt).boxed())
            .collect();
        let mut regraded = stream::iter(work).buffer_unordered(run.plan.jobs);
        while let Some(attempt) = regraded.next().await {
            run.archive.save(&attempt);
            record.attempts.push(attempt);
            // Going on would pay a judge for answers that cannot be kept.
            if run.archive.failure().is_some() {
                return;
            }
        }
        run.ask_questions(record).await;
    }

    async fn regrade_or_keep(&self, run: &ActiveRun, attempt: &Attempt) -> Attempt {
        let was_graded = !attempt.turns.is_empty() && !attempt.checks.is_empty();
        if !was_graded {
            return attempt.clone();
        }
        self.regrade(run, attempt).await.unwrap_or_else(|error| {
            run.warn(&format!(
                "attempts of `{}` are kept as they were: {error:#}",
                attempt.eval
            ));
            let mut kept = attempt.clone();
            kept.checks
                .iter_mut()
                .for_each(|check| check.not_redone = true);
            kept
        })
    }

    async fn regrade(&self, run: &ActiveRun, attempt: &Attempt) -> Result<Attempt> {
        let eval_then = self
            .earlier
            .eval(&attempt.eval)
            .context("their eval is no longer there")?;
        let environment_then = eval_then
            .environment(&attempt.environment)
            .context("their environment is no longer there")?;
        let planned = find_in_plan(&run.plan, attempt, environment_then)?;
        compare_prompts(run, planned, eval_then)?;

        let environment_now = plan::environment_info(planned.environment());
        let harness = self
            .earlier
            .harnesses
            .iter()
            .find(|harness| harness.id == attempt.harness);
        let stored = StoredWork {
            run: &self.stored,
            attempt,
            had_no_agent: harness.is_some_and(|harness| harness.agent == "none"),
            has_same_workspace: environment_now.workspace.hash == environment_then.workspace.hash,
            has_same_environment: environment_now.hash == environment_then.hash,
        };
        regrade(run, planned, stored).await
    }

    /// An interrupt leaves attempts with their old grades, which must not be mixed with the new.
    fn cancel_unreached(&self, record: &mut Record) {
        let reached: BTreeSet<_> = record.attempts.iter().map(|attempt| attempt.id).collect();
        for attempt in self
            .earlier
            .attempts
            .iter()
            .filter(|attempt| !reached.contains(&attempt.id))
        {
            record.attempts.push(Attempt {
                outcome: Outcome::Cancelled,
                cause: Some(Cause::Interrupted),
                reason: INTERRUPTED.into(),
                ..attempt.clone()
            });
        }
    }
}

/// The work is still the earlier run's, and the grading is today's, but for a judge that was not
/// asked again.
fn take_grading(fingerprints: &mut Fingerprints, today: &Fingerprints, mode: Mode) {
    let mut earlier = std::mem::replace(&mut fingerprints.grading, today.grading.clone());
    if !mode.asks_judge() {
        fingerprints
            .grading
            .0
            .extend(earlier.0.remove_entry(fingerprint::JUDGE));
    }
}

/// The attempt's eval, case and environment as they are today, by their names.
fn find_in_plan<'a>(
    plan: &'a Plan,
    attempt: &Attempt,
    environment: &EnvironmentInfo,
) -> Result<PlannedAttempt<'a>> {
    let eval = plan
        .evals
        .iter()
        .position(|planned| planned.eval.name == attempt.eval);
    let eval = eval.context("their eval is no longer there")?;
    let planned = &plan.evals[eval];
    let case = planned
        .eval
        .cases
        .iter()
        .position(|case| case.name == attempt.case);
    // A diagnostic arm is in no file, so its checks run in the environment that it was made from.
    let arm =
        planned
            .arms
            .iter()
            .position(|arm| match (environment.role(), &environment.explains) {
                (Role::Diagnostic, Some(variant)) => arm.name() == variant,
                (Role::Diagnostic, None) => arm.role() == Role::Control,
                (Role::Control | Role::Variant, _) => arm.name() == environment.name,
            });
    let slot = Slot {
        id: attempt.id,
        eval,
        case: case.context("their case is no longer there")?,
        arm: arm.context("their environment is no longer there")?,
        run: attempt.run,
    };
    Ok(PlannedAttempt::of(plan, slot))
}

fn compare_prompts(run: &ActiveRun, planned: PlannedAttempt, eval_then: &EvalInfo) -> Result<()> {
    let now: Vec<_> = planned
        .case
        .turns
        .iter()
        .flat_map(|turn| &turn.prompt)
        .collect();
    let case_then = eval_then
        .cases
        .iter()
        .find(|case| case.name == planned.case.name);
    let then = case_then
        .map(|case| case.prompts.as_slice())
        .unwrap_or_default();
    ensure!(
        now.len() == then.len(),
        "their case has another number of turns today"
    );
    // The record holds only the start of a long prompt.
    if !now
        .iter()
        .zip(then)
        .all(|(now, then)| now.starts_with(then.trim_end_matches('…')))
    {
        run.warn(&format!(
            "a prompt of `{}` has changed, and the agents worked from the old one",
            eval_then.name
        ));
    }
    Ok(())
}

fn warn_of_checks_not_redone(run: &ActiveRun, record: &Record) {
    let checks = record.attempts.iter().flat_map(|attempt| &attempt.checks);
    let names: BTreeSet<_> = checks
        .filter(|check| check.not_redone)
        .map(|check| format!("`{}`", check.name))
        .collect();
    if !names.is_empty() {
        run.warn(&format!(
            "not redone in every attempt: {}; such a check keeps its earlier outcome, or is skipped if it is new",
            list(&Vec::from_iter(names))
        ));
    }
}
