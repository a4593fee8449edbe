//! Grades a stored run again with today's checks and judge. No agent runs.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::OnceCell;

use super::archive::{Aliases, Archive};
use super::lab::{Bench, Lab};
use super::{Ended, Interrupt, Observer};
use crate::error::{Code, Error};
use crate::gateway::{Gateway, Network};
use crate::plan::{self, Grants, Plan, Request, Slot};
use crate::record::store::{Store, StoredRun};
use crate::record::{self, Attempt, Cause, CheckResult, Outcome, Record, RunState, Stop};
use crate::score::{self, Graded, Grader, Judge, Probe, Replay, Work};
use crate::spec::{Case, CheckKind, Environment, Eval, Format, Loaded, SandboxKind};
use crate::{report, stats};

/// A stored run, and what to grade it with.
pub struct Rescore {
    pub run: StoredRun,
    pub record: Record,
    pub loaded: Loaded,
    /// Gives the sandbox, the pace and the budget.
    pub request: Request,
    pub keep_judge: bool,
    pub consent: Vec<String>,
    pub observer: Observer,
    pub interrupt: Interrupt,
}

/// What all attempts share.
struct Regrader<'a> {
    run: &'a StoredRun,
    earlier: &'a Record,
    evals: &'a [Eval],
    /// The same evals with the `solution` harness, which only lends them its images.
    plan: &'a Plan,
    grants: &'a Grants,
    consent: &'a [String],
    observer: &'a Observer,
    archive: &'a Archive,
    judge: Option<&'a Judge>,
    keep_judge: bool,
    /// Made for the first check that needs it, so that the others need no engine.
    lab: OnceCell<Option<Lab>>,
    warnings: Mutex<BTreeSet<String>>,
}

/// An attempt's eval, case and environment as they are today.
#[derive(Clone, Copy)]
struct Today<'a> {
    eval: &'a Eval,
    case: &'a Case,
    environment: &'a Environment,
    slot: Slot,
    same_workspace: bool,
    same_environment: bool,
}

impl Rescore {
    pub async fn start(self, store: &Store) -> Result<Ended> {
        let began = std::time::Instant::now();
        let keep_judge = self.keep_judge || self.record.rehearsal;
        let (evals, plan) = self.plan(keep_judge)?;
        let grants = Grants::of(&plan)?;
        let gateway = Gateway::new(Network::of_host(), plan.prices.clone(), plan.budget)?;
        let mut judge = None;
        if !plan.judge_models().is_empty() {
            grants.require(&self.consent)?;
            judge = Judge::new(&plan.project.judge, plan.judged_evals(), &plan.providers, &grants.keys, &gateway)?;
        }

        let mut record = self.header(&plan, &evals, keep_judge);
        let archive = Archive::new(store.create(&record)?, grants.redactor.clone(), &plan.project.root);
        let regrader = Regrader {
            run: &self.run,
            earlier: &self.record,
            evals: &evals,
            plan: &plan,
            grants: &grants,
            consent: &self.consent,
            observer: &self.observer,
            archive: &archive,
            judge: judge.as_ref(),
            keep_judge,
            lab: OnceCell::new(),
            warnings: Mutex::default(),
        };
        let regraded = self.interrupt.token.run_until_cancelled(regrader.fill(&mut record)).await;
        if let Some(Some(lab)) = regrader.lab.get() {
            lab.shutdown().await;
        }
        regraded.transpose()?;

        let saved: BTreeSet<_> = record.attempts.iter().map(|attempt| attempt.id).collect();
        let unreached = self.record.attempts.iter().filter(|attempt| !saved.contains(&attempt.id));
        record.attempts.extend(unreached.map(|attempt| Attempt {
            outcome: Outcome::Cancelled,
            cause: Some(Cause::Interrupted),
            reason: super::INTERRUPTED.into(),
            ..attempt.clone()
        }));
        record.warnings = regrader.into_warnings(&record);
        record.duration_seconds = (began.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
        record.state = if self.interrupt.exit_code().is_some() { RunState::Interrupted } else { RunState::Finished };
        record.tally();
        stats::conclude(&mut record);
        record.exit_code = self.interrupt.exit_code().unwrap_or(record.exit_code);
        archive.writer.finish(&record, &report::summary_markdown(&record))?;
        Ok(Ended { record, stored: archive.writer.run().clone() })
    }

    /// Today's version of each eval that ran, and a plan that can start its sandboxes.
    fn plan(&self, keep_judge: bool) -> Result<(Vec<Eval>, Plan)> {
        let mut project = self.loaded.project.clone();
        project.ci_profile = None;
        let evals: Vec<_> =
            self.loaded.evals.iter().filter(|eval| self.record.eval(&eval.name).is_some()).cloned().collect();
        if evals.is_empty() {
            let names: Vec<_> =
                self.record.evals.iter().map(|eval| format!("`{}` ({})", eval.name, eval.file)).collect();
            let error = Error::new(
                Code::NotFound,
                format!("none of the run's evals is here today: {}", score::text::list(&names)),
            );
            return Err(error
                .hint("evals are matched by name; if their files have moved, give the paths after the run")
                .into());
        }
        let mut stand_ins = evals.clone();
        for eval in &mut stand_ins {
            eval.questions.retain(|_| !keep_judge);
            for turn in eval.cases.iter_mut().flat_map(|case| &mut case.turns) {
                turn.checks.retain(|check| match check.kind {
                    CheckKind::Judge(_) => !keep_judge,
                    _ => !score::needs_agent(check),
                });
                turn.solution.get_or_insert_default();
            }
        }
        // What an agent wrote in a container runs on the host only if the user says so.
        let as_before = match (self.record.sandbox.kind.as_str(), project.sandbox) {
            ("local", _) if self.run.is_local() => Some(SandboxKind::Local),
            ("local", kind) | (_, kind @ Some(SandboxKind::Kubernetes)) => kind,
            _ => Some(SandboxKind::Docker),
        };
        let harness = evals.iter().any(Eval::has_prompt).then(|| "solution".to_owned()).into_iter().collect();
        let request =
            Request { harness, runs: Some(1), sandbox: self.request.sandbox.or(as_before), ..self.request.clone() };
        Ok((evals, Plan::new(Loaded { project, evals: stand_ins, warnings: Vec::new() }, &request)?))
    }

    /// The earlier record without its attempts, under a new id, with today's gates.
    fn header(&self, plan: &Plan, evals: &[Eval], keep_judge: bool) -> Record {
        let today = plan.header();
        let mut record = Record {
            run_id: today.run_id.clone(),
            timestamp: today.timestamp,
            evalctl_version: today.evalctl_version.clone(),
            rescored_from: Some(self.record.run_id.clone()),
            state: RunState::Running,
            attempts: Vec::new(),
            ..self.record.clone()
        };
        if !keep_judge {
            (record.settings.judge, record.questions) = (today.settings.judge.clone(), Vec::new());
        }
        for info in &mut record.evals {
            let (Some(now), Some(eval)) = (today.eval(&info.name), evals.iter().find(|eval| eval.name == info.name))
            else {
                continue;
            };
            (info.gate, info.margin) = (now.gate, now.margin);
            if info.cases == now.cases {
                info.hash = plan::eval_hash(eval);
            }
        }
        record
    }
}

impl<'a> Regrader<'a> {
    async fn fill(&self, record: &mut Record) -> Result<()> {
        let work: Vec<_> = self.earlier.attempts.iter().map(|attempt| self.regrade(attempt).boxed()).collect();
        let mut regraded = stream::iter(work).buffer_unordered(self.plan.jobs);
        self.copy_blobs();
        while let Some(attempt) = regraded.next().await {
            self.archive.writer.save_attempt(&attempt)?;
            record.attempts.push(attempt);
        }
        for eval in self.evals {
            let Some(judge) = self.judge else { break };
            record.questions.extend(judge.compare(eval, &record.attempts, self.run, self.archive).await?);
        }
        Ok(())
    }

    fn copy_blobs(&self) {
        if let Err(error) = self.archive.writer.copy_blobs(self.run, self.earlier) {
            self.warn(format!("not all of the earlier run's files could be copied: {error:#}"));
        }
    }

    fn warn(&self, warning: String) {
        let warning = self.archive.clean_text(&warning, &Aliases::default());
        self.warnings.lock().unwrap_or_else(std::sync::PoisonError::into_inner).insert(warning);
    }

    fn into_warnings(self, record: &Record) -> Vec<String> {
        let not_redone = record.attempts.iter().flat_map(|attempt| &attempt.checks).filter(|check| check.not_redone);
        let names = Vec::from_iter(not_redone.map(|check| format!("`{}`", check.name)).collect::<BTreeSet<_>>());
        if !names.is_empty() {
            self.warn(format!(
                "not redone in every attempt: {}; such a check keeps its earlier outcome, or is skipped if it is new",
                score::text::list(&names)
            ));
        }
        self.warnings.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner).into_iter().collect()
    }

    async fn regrade(&self, attempt: &'a Attempt) -> Attempt {
        if attempt.turns.is_empty() || attempt.checks.is_empty() {
            return attempt.clone();
        }
        let regraded = async {
            let (graded, aliases) = self.grade(attempt).await?;
            let Graded { checks, outcome, reason, cause, judge_usage, .. } = graded;
            self.archive.clean(&Attempt { checks, outcome, reason, cause, judge_usage, ..attempt.clone() }, &aliases)
        };
        regraded.await.unwrap_or_else(|error| {
            self.warn(format!("attempts of `{}` are kept as they were: {error:#}", attempt.eval));
            let checks = attempt.checks.iter().map(|check| CheckResult { not_redone: true, ..check.clone() }).collect();
            Attempt { checks, ..attempt.clone() }
        })
    }

    fn today(&self, attempt: &Attempt) -> Result<Today<'a>> {
        let gone = |what: &str| anyhow::anyhow!("their {what} is no longer there");
        let index = self.evals.iter().position(|eval| eval.name == attempt.eval).ok_or_else(|| gone("eval"))?;
        let (eval, then) = (&self.evals[index], self.earlier.eval(&attempt.eval).ok_or_else(|| gone("eval"))?);
        let case = eval.cases.iter().position(|case| case.name == attempt.case).ok_or_else(|| gone("case"))?;
        let info = then
            .environments
            .iter()
            .find(|info| info.name == attempt.environment)
            .ok_or_else(|| gone("environment"))?;
        let name =
            if info.diagnostic.is_some() { info.explains.as_deref().unwrap_or(record::CONTROL) } else { &info.name };
        let (arm, environment) =
            eval.environments().enumerate().find(|(_, found)| found.name == name).ok_or_else(|| gone("environment"))?;

        let prompts = eval.cases[case].turns.iter().flat_map(|turn| &turn.prompt);
        let asked = then.cases.iter().find(|info| info.name == attempt.case).map_or(&[][..], |info| &info.prompts);
        anyhow::ensure!(prompts.clone().count() == asked.len(), "their case has another number of turns today");
        if !prompts.zip(asked).all(|(now, then)| now.starts_with(then.trim_end_matches('…'))) {
            self.warn(format!("a prompt of `{}` has changed, and the agents worked from the old one", eval.name));
        }
        let now = plan::environment_info(environment);
        let (same_workspace, same_environment) = (now.workspace.hash == info.workspace.hash, now.hash == info.hash);
        let slot = Slot { id: attempt.id, eval: index, case, harness: 0, arm, run: attempt.run };
        Ok(Today { eval, case: &eval.cases[case], environment, slot, same_workspace, same_environment })
    }

    async fn grade(&self, attempt: &'a Attempt) -> Result<(Graded, Aliases)> {
        let today = self.today(attempt)?;
        let mut turns = score::stored::turns(attempt, self.run)?;
        for changes in turns.iter_mut().flat_map(|work| work.redacted_changes.iter_mut().chain([&mut work.changes])) {
            changes.files.retain(|change| !today.eval.ignore.is_match(&change.path));
        }
        let replay =
            Replay { earlier: &attempt.checks, same_workspace: today.same_workspace, keep_judge: self.keep_judge };
        let no_agent =
            self.earlier.harnesses.iter().any(|harness| harness.id == attempt.harness && harness.agent == "none");
        let (unprobed, mut aliases) = (Probe::default(), Aliases::default());
        let task = score::Task {
            eval: today.eval,
            case: today.case,
            environment: today.environment,
            probe: &unprobed,
            keeper: self.archive,
            no_agent,
        };

        let mut grader = Grader::of_stored(task, replay);
        replay_turns(&mut grader, attempt, today, &turns, None).await?;
        let probe;
        if grader.has_gaps()
            && self.can_rebuild(today, &turns)
            && let Some(lab) = self.lab().await
        {
            let planned = self.plan.task(today.slot);
            let image = lab.image(planned).await?;
            probe = lab.probe(planned, &image).await?;
            grader = Grader::of_stored(score::Task { probe: &probe, ..task }, replay);
            let bench = Box::pin(lab.open_for_checks(planned, &image)).await?;
            aliases = Aliases::of_sandbox(&bench.sandbox);
            let replayed = replay_turns(&mut grader, attempt, today, &turns, Some(&bench)).await;
            bench.stop().await;
            replayed?;
        }
        let mut graded = grader.finish(self.judge).await;
        let failed_a_check = graded.checks.iter().any(|check| check.outcome == Outcome::Fail && !check.advisory);
        if graded.outcome == Outcome::Fail && !failed_a_check && !was_cut_short(attempt) {
            (graded.outcome, graded.reason) =
                (Outcome::Skipped, "its later turns never ran, since a check failed the first time".into());
        }
        Ok((graded, aliases))
    }

    /// Whether the stored changes are all that the checks would need.
    fn can_rebuild(&self, today: Today, turns: &[Work]) -> bool {
        let Today { eval, environment, .. } = today;
        let obstacle = if !today.same_workspace {
            "its workspace has changed since the run; give new tests to a check with `files` instead"
        } else if turns.iter().any(|work| work.changes.is_cut()) {
            "the captured changes of some attempts were cut or redacted"
        } else if score::stored::has_prelude(today.case) {
            "its turns begin with steps whose work is not stored"
        } else if eval.keep_servers {
            "its checks need the agent's own servers"
        } else if !eval.fresh_grading
            && (eval.format == Format::Harbor
                || environment.user.as_deref().is_some_and(|user| ["root", "0", "0:0"].contains(&user)))
        {
            "its agent could work outside the workspace"
        } else {
            if !today.same_environment {
                let (name, eval) = (&environment.name, &eval.name);
                self.warn(format!("environment `{name}` of `{eval}` has changed, and its checks ran in today's"));
            }
            return true;
        };
        self.warn(format!("no sandbox was rebuilt for `{}`: {obstacle}", eval.name));
        false
    }

    async fn lab(&self) -> Option<&Lab> {
        let open = async || {
            self.grants.require(self.consent)?;
            Lab::new(self.plan, self.grants.keys.clone(), super::connect(self.plan).await?, self.observer.clone())
        };
        let opened = self.lab.get_or_init(async || {
            open().await.map_err(|error| self.warn(format!("no check could run a command: {error:#}"))).ok()
        });
        opened.await.as_ref()
    }
}

fn was_cut_short(attempt: &Attempt) -> bool {
    matches!(attempt.stop, Some(Stop::Timeout | Stop::Budget | Stop::OutOfMemory))
}

async fn replay_turns(
    grader: &mut Grader<'_>,
    attempt: &Attempt,
    today: Today<'_>,
    turns: &[Work],
    bench: Option<&Bench>,
) -> Result<()> {
    for (index, work) in turns.iter().enumerate() {
        let is_last = index + 1 == today.case.turns.len() || (index + 1 == turns.len() && was_cut_short(attempt));
        if let Some(bench) = bench {
            // Each turn's changes are against the workspace after `setup`, and not against the turn before.
            if index > 0 {
                bench.sandbox.restore(&bench.baseline, &bench.capture, &Default::default()).await?;
            }
            bench.sandbox.apply(&work.changes.files).await?;
        }
        if !Box::pin(grader.grade(work.clone(), bench.map(Bench::live), is_last)).await? {
            break;
        }
    }
    Ok(())
}
