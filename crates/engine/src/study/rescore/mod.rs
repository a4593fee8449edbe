//! Grades a stored run again with today's checks and judge, as a new run.

mod same_task;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
use evalctl_record::stats::Slot;
use evalctl_record::store::{Store, StoredRun};
use evalctl_record::{
    Attempt, CaseInfo, Cause, CutShort, Fingerprints, LiftMeasure, Outcome, Record, RunState,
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
    /// Another judge than the project's, as `provider/model`.
    pub judge: Option<String>,
    pub budget: Budget,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
    pub trust: Trust,
}

impl Rescore {
    /// Plans today's version of each eval that ran.
    pub fn plan(&self, store: &Store) -> Result<Plan> {
        if let Some(keep) = self.earlier.thinned_to {
            let message = format!(
                "run {} was thinned, and lacks {}",
                self.earlier.run_id,
                keep.lacks()
            );
            let hint = "check out a commit from before that, or start a new run";
            return Err(Error::new(Code::Record, message).hint(hint).into());
        }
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
            trust: self.trust.clone(),
            has_stored_choices: self.sandbox.is_none(),
            budget: self.budget,
            judge: self.judge.clone(),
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
        let slots = same_task::slots(&plan, &self.earlier)?;
        let plan = Arc::new(plan);
        Runtime::with(&plan, options, async |runtime| {
            let mut record = self.header(&plan);
            let run = ActiveRun::begin(runtime, plan.clone(), || store.create(&record))?;
            if let Err(error) = run.archive.writer.copy_blobs(&self.stored, &self.earlier) {
                run.warn(&format!(
                    "not all of the earlier run's files could be copied: {error:#}"
                ));
            }
            for eval in same_task::unsure(&plan, &self.earlier) {
                run.warn(&format!(
                    "the record is too old to show whether the case files of `{eval}`, or the \
                     ends of its long prompts, are still those that the agents had"
                ));
            }
            runtime
                .interrupt()
                .unless_interrupted(self.regrade_all(&run, &slots, &mut record))
                .await;
            self.cancel_unreached(&mut record);
            warn_of_checks_not_redone(&run, &record);
            self.void_evals_with_gaps(&mut record);
            record.judges_compared = evalctl_record::stats::compare_judges(&self.earlier, &record);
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
        let mut loaded = spec::load(
            &paths,
            self.config.as_deref(),
            &Filter::default(),
            &self.trust,
        )?;
        loaded
            .evals
            .retain(|eval| self.earlier.eval(&eval.name).is_some());
        for eval in &mut loaded.evals {
            if let Some(path) = self
                .earlier
                .eval(&eval.name)
                .and_then(|it| it.tried.as_ref())
            {
                eval.try_again(path, &loaded.project);
            }
        }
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
            cut_short: None,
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
            if info.regression_gate {
                // As in the run itself, two rounds are held to no lift.
                (info.gate.min_lift, info.gate.max_loss) = (None, None);
            }
            info.margin = now.margin;
            info.measure = now.measure;
            let majorities: HashMap<_, _> = now
                .cases
                .iter()
                .map(|case| (&case.prompts, case.majority))
                .collect();
            for case in &mut info.cases {
                case.majority = majorities.get(&case.prompts).copied().flatten();
            }
            // Results for other cases than today's stay stale, whatever grades them.
            let is_same = |(then, now): (&CaseInfo, &CaseInfo)| {
                then.name == now.name && then.prompts == now.prompts
            };
            if info.cases.len() == now.cases.len() && info.cases.iter().zip(&now.cases).all(is_same)
            {
                info.hash = now.hash.clone();
            }
            if let (Some(fingerprints), Some(today)) = (&mut info.fingerprints, &now.fingerprints) {
                take_grading(fingerprints, today, plan.mode);
            }
        }
        record
    }

    async fn regrade_all(&self, run: &ActiveRun, slots: &HashMap<u32, Slot>, record: &mut Record) {
        let work: Vec<_> = self
            .earlier
            .attempts
            .iter()
            .map(|attempt| self.regrade(run, slots.get(&attempt.id), attempt).boxed())
            .collect();
        let mut regraded = stream::iter(work).buffer_unordered(run.plan.jobs());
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

    /// An attempt with no `slot` has no work, or its eval was not asked for. It stays as it was.
    async fn regrade(&self, run: &ActiveRun, slot: Option<&Slot>, attempt: &Attempt) -> Attempt {
        let Some(&slot) = slot else {
            let mut kept = attempt.clone();
            if same_task::has_work(attempt) {
                run.warn(&format!(
                    "attempts of `{}` are kept as they were: their eval is not among today's",
                    attempt.eval
                ));
                for check in &mut kept.checks {
                    check.not_redone = true;
                }
            }
            return kept;
        };
        let harnesses = &self.earlier.harnesses;
        let harness = harnesses
            .iter()
            .find(|harness| harness.id == attempt.harness);
        let stored = StoredWork {
            run: &self.stored,
            attempt,
            had_no_agent: harness.is_some_and(|harness| harness.agent == "none"),
        };
        let graded = regrade(run, PlannedAttempt::of(&run.plan, slot), stored).await;
        graded.unwrap_or_else(|error| Attempt {
            outcome: Outcome::Error,
            cause: Some(Cause::Check),
            reason: format!("{error:#}"),
            ..attempt.clone()
        })
    }

    /// The attempts that can be graded without their missing checks are those that fail another. So
    /// an eval with any such gap gives no rate at all.
    fn void_evals_with_gaps(&self, record: &mut Record) {
        let earlier: HashMap<_, _> = self.earlier.attempts.iter().map(|it| (it.id, it)).collect();
        for eval in &record.evals {
            let is_gap = |attempt: &&Attempt| {
                let has_value = attempt.outcome.is_scored()
                    && (eval.measure == LiftMeasure::Pass || attempt.score.is_some());
                attempt.eval == eval.name && earlier[&attempt.id].outcome.is_scored() && !has_value
            };
            let Some(gap) = record.attempts.iter().filter(is_gap).min_by_key(|it| it.id) else {
                continue;
            };
            let reason = format!(
                "attempt {} of `{}` could not be graded again ({})",
                gap.id, eval.name, gap.reason
            );
            for attempt in &mut record.attempts {
                if attempt.eval == eval.name && attempt.outcome.is_scored() {
                    attempt.outcome = Outcome::Error;
                    attempt.cause = Some(Cause::Check);
                    attempt.reason = format!("it enters no rate, since {reason}");
                }
            }
            record.cut_short.get_or_insert(CutShort {
                cause: Cause::Check,
                reason,
            });
        }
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
