//! Grades work that an earlier run stored, with today's checks and judge. No agent runs.

use anyhow::Result;
use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, Outcome, Stop, stats};
use evalctl_spec::EvalFormat;

use super::ActiveRun;
use super::archive::Aliases;
use super::sandboxes::OpenSandbox;
use crate::plan::PlannedAttempt;
use crate::score::{self, Graded, Grader, Probe, Regrading, TurnWork};

/// An attempt of an earlier run, whose task is known to be today's.
#[derive(Clone, Copy)]
pub struct StoredWork<'a> {
    pub run: &'a StoredRun,
    pub attempt: &'a Attempt,
    /// Its harness was `none`.
    pub had_no_agent: bool,
}

/// The stored attempt with today's grades, ready to be saved. `planned` is its case and environment
/// as they are today.
pub async fn regrade(
    run: &ActiveRun,
    planned: PlannedAttempt<'_>,
    stored: StoredWork<'_>,
) -> Result<Attempt> {
    let turns = stored_turns(planned, stored)?;
    let replay = Regrading {
        earlier: &stored.attempt.checks,
        keep_judge: !run.plan.mode.asks_judge(),
    };
    let no_probe = Probe::default();
    let task = score::GradingSetup {
        eval: planned.eval(),
        case: planned.case,
        environment: planned.environment(),
        probe: &no_probe,
        evidence_store: &run.archive,
        no_agent: stored.had_no_agent,
    };

    // The record alone answers many checks, and needs no engine. A sandbox is rebuilt only if some
    // are left.
    let mut grader = Grader::of_stored(task, replay);
    replay_turns(&mut grader, planned, stored, &turns, None).await?;
    let mut aliases = Aliases::default();
    let probe;
    // A record does not hold the artifacts that a separate verifier would need.
    let is_verified_apart = planned.environment().verifier.is_some();
    if grader.has_gaps() && !is_verified_apart && can_rebuild(run, planned, &turns) {
        match run.runtime.sandboxes(&run.plan).await {
            Ok(sandboxes) => {
                let image = sandboxes.image(planned).await?;
                probe = sandboxes.probe(planned, &image).await?;
                grader = Grader::of_stored(
                    score::GradingSetup {
                        probe: &probe,
                        ..task
                    },
                    replay,
                );
                let open = Box::pin(sandboxes.open_for_checks(planned, &image)).await?;
                aliases = Aliases::of_sandbox(&open.sandbox);
                let replayed =
                    replay_turns(&mut grader, planned, stored, &turns, Some(&open)).await;
                open.stop().await;
                replayed?;
            }
            Err(error) => run.warn(&format!("no check could run a command: {error:#}")),
        }
    }

    let graded = grader.finish(run.judge.as_ref()).await;
    run.archive
        .clean(&with_grades(stored.attempt, graded), &aliases)
}

/// Whether a limit of the attempt's own ended its agent.
pub(super) fn was_cut_short(attempt: &Attempt) -> bool {
    matches!(
        attempt.stop,
        Some(Stop::Timeout | Stop::Budget | Stop::OutOfMemory | Stop::OutOfDisk)
    )
}

/// The work of each turn, without the paths that the eval ignores today.
fn stored_turns(planned: PlannedAttempt, stored: StoredWork) -> Result<Vec<TurnWork>> {
    let mut turns = score::stored::turns(stored.attempt, stored.run)?;
    for work in &mut turns {
        for changes in work.redacted_changes.iter_mut().chain([&mut work.changes]) {
            changes
                .files
                .retain(|change| !planned.eval().ignore.is_match(&change.path));
        }
    }
    Ok(turns)
}

fn with_grades(attempt: &Attempt, graded: Graded) -> Attempt {
    let mut attempt = Attempt {
        checks: graded.checks,
        outcome: graded.outcome,
        reason: graded.reason,
        cause: graded.cause,
        judge_usage: graded.judge_usage,
        ..attempt.clone()
    };
    // It would fail only for turns that it was never given, which says nothing of the agent.
    let failed_a_check = attempt
        .checks
        .iter()
        .any(|check| check.outcome == Outcome::Fail && !check.advisory);
    if attempt.outcome == Outcome::Fail && !failed_a_check && !was_cut_short(&attempt) {
        attempt.outcome = Outcome::Skipped;
        attempt.reason = "its later turns never ran, since a check failed the first time".into();
    }
    attempt.score = stats::score_of(&attempt);
    attempt
}

/// Whether the stored changes are all that the checks would need. It warns where they are not.
fn can_rebuild(run: &ActiveRun, planned: PlannedAttempt, turns: &[TurnWork]) -> bool {
    let eval = &planned.eval().name;
    if let Some(obstacle) = obstacle_to_rebuilding(planned, turns) {
        run.warn(&format!("no sandbox was rebuilt for `{eval}`: {obstacle}"));
        return false;
    }
    true
}

fn obstacle_to_rebuilding(planned: PlannedAttempt, turns: &[TurnWork]) -> Option<&'static str> {
    let eval = planned.eval();
    let ran_as_root = matches!(
        planned.environment().user.as_deref(),
        Some("root" | "0" | "0:0")
    );
    if turns.iter().any(|work| work.changes.is_cut()) {
        Some("the captured changes of some attempts were cut or redacted")
    } else if score::stored::has_prelude(planned.case) {
        Some("its turns begin with steps whose work is not stored")
    } else if eval.keep_servers {
        Some("its checks need the agent's own servers")
    } else if !eval.fresh_grading && (eval.format == EvalFormat::Harbor || ran_as_root) {
        Some("its agent could work outside the workspace")
    } else {
        None
    }
}

async fn replay_turns(
    grader: &mut Grader<'_>,
    planned: PlannedAttempt<'_>,
    stored: StoredWork<'_>,
    turns: &[TurnWork],
    open: Option<&OpenSandbox>,
) -> Result<()> {
    for (index, work) in turns.iter().enumerate() {
        if let Some(open) = open {
            // Each turn's changes are against the workspace after `setup`, and not against the turn
            // before.
            if index > 0 {
                open.sandbox
                    .restore(&open.baseline, &open.capture, &Default::default())
                    .await?;
            }
            open.sandbox.rebuild(&work.changes).await?;
        }
        let ended_the_attempt = index + 1 == turns.len() && was_cut_short(stored.attempt);
        let had_more = index + 1 < planned.case.turns.len() || stored.attempt.turns[index].answered;
        let is_last = !had_more || ended_the_attempt;
        let goes_on =
            Box::pin(grader.grade(work.clone(), open.map(OpenSandbox::live), is_last)).await?;
        if !goes_on {
            break;
        }
    }
    Ok(())
}
