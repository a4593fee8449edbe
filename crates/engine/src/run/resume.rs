//! Takes up a run that stopped, provided that today's files would give the same one.

use std::io::Write;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::stats::Slots;
use evalctl_record::store::{RunWriter, StoredRun};
use evalctl_record::{
    self as record, Attempt, BudgetInfo, Cause, EvalInfo, Fingerprints, Outcome, Record, RunState,
    Usage,
};
use indexmap::IndexSet;

use super::regrade::was_cut_short;
use super::{ActiveRun, StoredWork, regrade};
use crate::harness::Kind;
use crate::plan::PlannedAttempt;

/// It holds paths of this machine, so it stays out of the record.
const REQUEST_FILE: &str = "request.json";

pub fn save_request(writer: &RunWriter, request: &str) -> Result<()> {
    // The file is replaced in one step, so that a full disk cannot leave a run with half of it.
    let mut file = tempfile::NamedTempFile::new_in(writer.folder())?;
    file.write_all(request.as_bytes())?;
    file.persist(writer.folder().join(REQUEST_FILE))?;
    Ok(())
}

pub fn read_request(run: &StoredRun) -> Option<Vec<u8>> {
    run.folders()
        .find_map(|folder| std::fs::read(folder.join(REQUEST_FILE)).ok())
}

/// `planned` as the continuation of `earlier`: the same run, with its finished work kept.
pub fn continued(earlier: &Record, mut planned: Record) -> Result<Record, Error> {
    // Images are known only once they are prepared again. Until then the earlier ones stand.
    keep_images(earlier, &mut planned);
    let changes = changes(earlier, &planned);
    if !changes.is_empty() {
        return Err(changed_since(&changes.join("; ")));
    }

    let (kept, unscored): (Vec<_>, Vec<_>) = earlier
        .attempts
        .iter()
        .cloned()
        .partition(|attempt| attempt.outcome.is_scored() || awaits_grading(attempt, earlier));
    let tried = unscored
        .into_iter()
        .filter(|attempt| attempt.started.is_some());
    let mut retried: Vec<_> = earlier.retried.iter().cloned().chain(tried).collect();
    retried.sort_by_key(|attempt| (attempt.id, attempt.retries));
    let mut record = Record {
        run_id: earlier.run_id.clone(),
        timestamp: earlier.timestamp,
        git: earlier.git.clone(),
        confirm_command: earlier.confirm_command.clone(),
        duration_seconds: earlier.duration_seconds,
        probe_usage: earlier.probe_usage,
        state: RunState::Running,
        attempts: kept,
        retried,
        ..planned
    };
    record.tally();
    Ok(record)
}

/// Whether the agent did all its work, and only a check broke. To run it again would roll it until
/// some work comes along that the check does not break on.
fn awaits_grading(attempt: &Attempt, record: &Record) -> bool {
    let case = record
        .eval(&attempt.eval)
        .and_then(|eval| eval.cases.iter().find(|case| case.name == attempt.case));
    let had_every_turn = case.is_some_and(|case| attempt.turns.len() >= case.prompts.len());
    // Where no agent works, as in a plain test suite, there is nothing to roll.
    let has_agent = case.is_some_and(|case| !case.prompts.is_empty());
    attempt.cause == Some(Cause::Check)
        && has_agent
        && !attempt.checks.is_empty()
        && (had_every_turn || was_cut_short(attempt))
}

/// Grades again the work that was kept for that. What still cannot be graded stays an error.
pub async fn grade_kept_work(run: &ActiveRun, record: &mut Record) {
    let slots = Slots::of(record);
    for attempt in &mut record.attempts {
        let (Some(Cause::Check), Some(slot)) = (attempt.cause, slots.with_id(attempt.id)) else {
            continue;
        };
        let planned = PlannedAttempt::of(&run.plan, slot);
        let stored = StoredWork {
            run: run.archive.writer.run(),
            attempt,
            had_no_agent: planned.harness().kind() == Kind::None,
        };
        match Box::pin(regrade(run, planned, stored)).await {
            Ok(graded) => {
                let judge_usage = Usage::total([attempt.judge_usage, graded.judge_usage]);
                if graded.outcome != Outcome::Skipped {
                    *attempt = graded;
                }
                attempt.judge_usage = judge_usage;
            }
            Err(error) => log::info!("attempt {} was not graded again: {error:#}", attempt.id),
        }
        if !attempt.outcome.is_scored() {
            run.warn(
                "a check is still broken on work that is done, and such work is not run again; \
                 mend the check and use `evalctl rescore`, or start a new run",
            );
        }
    }
}

fn keep_images(earlier: &Record, planned: &mut Record) {
    for eval in &mut planned.evals {
        for environment in &mut eval.environments {
            if let Some(before) = earlier
                .eval(&eval.name)
                .and_then(|eval| eval.environment(&environment.name))
            {
                environment.image_digest = before.image_digest.clone();
                environment.limits = before.limits;
            }
        }
    }
}

/// All that keeps `planned` from being the same run as `earlier`, in words.
fn changes(earlier: &Record, planned: &Record) -> Vec<String> {
    let mut changes = IndexSet::new();
    for eval in &planned.evals {
        let then = earlier
            .eval(&eval.name)
            .and_then(|eval| eval.fingerprints.as_ref());
        if let (Some(then), Some(now)) = (then, &eval.fingerprints) {
            changes.extend(changed_parts(eval, then, now));
        }
    }
    // The headers hold the design too, such as the arms, runs and gates. They are also all that
    // there is to compare for a run of the first release.
    if changes.is_empty() {
        changes.extend(changes_of_design(earlier, planned));
    }
    Vec::from_iter(changes)
}

fn changed_parts(eval: &EvalInfo, then: &Fingerprints, now: &Fingerprints) -> Vec<String> {
    let name = &eval.name;
    let mut changes = Vec::new();
    for part in then.grading.differing_parts(&now.grading) {
        changes.push(format!("the {part} of `{name}`"));
    }
    for work in &now.work {
        let Some(before) = then.work_of(&work.arm()) else {
            continue;
        };
        for part in before.differing_parts(&work.parts) {
            changes.push(format!(
                "the {part} of environment `{}` in `{name}`",
                work.environment
            ));
        }
    }
    changes
}

/// Whatever differs between the headers counts, but for the few things that are named here as free
/// to change.
fn changes_of_design(earlier: &Record, planned: &Record) -> Vec<String> {
    let fixed_parts = |record: &Record| {
        let mut header = record.clone().without_attempts();
        header.git = None;
        header.evalctl_version.clear();
        header.sandbox.engine = None;
        header.settings.jobs = 0;
        header.settings.budget = BudgetInfo::default();
        header.settings.fail_fast = false;
        header.settings.allow_partial = false;
        // A ref may move to a commit with the same content.
        for environment in header
            .evals
            .iter_mut()
            .flat_map(|eval| &mut eval.environments)
        {
            for content in environment
                .skills
                .iter_mut()
                .chain([&mut environment.workspace])
            {
                content.commit = None;
            }
        }
        header
    };
    let differences = record::differences(&fixed_parts(earlier), &fixed_parts(planned));
    let mut changes: Vec<_> = differences
        .into_iter()
        .map(|difference| difference.what)
        .collect();

    // An attempt's id is its place in the plan, so the order matters too.
    let order = |record: &Record| -> Vec<_> {
        record
            .evals
            .iter()
            .map(|eval| (eval.name.clone(), eval.arms()))
            .collect()
    };
    if changes.is_empty() && order(earlier) != order(planned) {
        changes.push("the list or order of the evals, harnesses or variants".to_owned());
    }
    for (then, now) in earlier.evals.iter().zip(&planned.evals) {
        if changes.is_empty() && then.contrasts() != now.contrasts() {
            changes.push(format!("the baselines of `{}`", now.name));
        }
    }
    changes
}

pub fn changed_since(what: &str) -> Error {
    Error::new(
        Code::Record,
        format!("the run cannot be resumed, because this has changed since it began: {what}"),
    )
    .hint("undo the change, or start a new run")
}
