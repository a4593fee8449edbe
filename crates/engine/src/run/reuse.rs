//! Fills a run's slots with stored attempts, graded with today's checks.

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_record::store::Store;
use evalctl_record::{Attempt, CheckResult, Outcome, Record, stats};
use futures_util::{FutureExt, StreamExt, stream};

use super::attempt::mismatches_of_stored;
use super::prepare::PreparedArms;
use super::{ActiveRun, Event, StoredWork, regrade};
use crate::harness::Kind;
use crate::plan::reuse::{self, ImageKnowledge, Reusable};
use crate::plan::{PlannedAttempt, fingerprint};
use crate::score::{self, Grader, Probe};

/// Adds to `record` each stored attempt that can stand in for a planned one. All other slots run as
/// usual.
pub async fn fill(run: &ActiveRun, arms: &PreparedArms, record: &mut Record) -> Result<()> {
    let store = Store::new(&run.plan.project.root);
    let promised = reuse::find(&run.plan, record, &store, ImageKnowledge::AssumedUnchanged)?.len();
    let mut found = reuse::find(&run.plan, record, &store, ImageKnowledge::Known)?;
    // An arm that will be dropped keeps no attempts, and its image is unknown.
    let failures: Vec<_> = arms.failures(&run.plan).collect();
    found.retain(|reusable| {
        !failures
            .iter()
            .any(|failure| failure.rules_out(reusable.slot))
    });
    if failures.is_empty() && found.len() < promised {
        let count = plural(promised - found.len(), "stored attempt");
        run.warn(&format!(
            "{count} ran in another image or sandbox than today's, and cannot be reused"
        ));
    }

    let header = record.clone();
    let work: Vec<_> = found
        .iter()
        .map(|reusable| take(run, &header, reusable).boxed())
        .collect();
    let mut results = stream::iter(work).buffered(run.plan.jobs());
    let mut reused = 0;
    let mut unusable = 0;
    while let Some(result) = results.next().await {
        match result {
            Ok(attempt) if is_fully_graded(&attempt) => {
                run.archive.save(&attempt);
                record.attempts.push(attempt);
                reused += 1;
            }
            // It may have cost a judge's call, so it stays on record as a try that went unscored.
            Ok(attempt) => {
                let discarded = discard(attempt);
                run.archive.save(&discarded);
                record.retried.push(discarded);
                unusable += 1;
            }
            Err(error) => {
                log::info!("a stored attempt could not be graded: {error:#}");
                unusable += 1;
            }
        }
    }
    if unusable > 0 {
        let count = plural(unusable, "stored attempt");
        run.warn(&format!(
            "{count} could not be graded with today's checks, and fresh ones run in their place"
        ));
    }
    run.tell(Event::Reused { count: reused });
    Ok(())
}

/// The stored attempt as an entry of this run.
async fn take(run: &ActiveRun, header: &Record, reusable: &Reusable) -> Result<Attempt> {
    let planned = PlannedAttempt::of(&run.plan, reusable.slot);
    let stored = &reusable.stored;
    let only_attempt = Record {
        attempts: vec![stored.attempt.clone()],
        ..Record::default()
    };
    run.archive.writer.copy_blobs(&stored.run, &only_attempt)?;

    let mut graded = if is_graded_as_today(run, header, planned, reusable).await {
        // The judge's earlier answers stand, and were paid for by the earlier run.
        Attempt {
            judge_usage: None,
            ..stored.attempt.clone()
        }
    } else {
        let work = StoredWork {
            run: &stored.run,
            attempt: &stored.attempt,
            had_no_agent: planned.harness().kind() == Kind::None,
        };
        regrade(run, planned, work).await?
    };

    let names = planned.blank_entry();
    graded.id = names.id;
    graded.eval = names.eval;
    graded.case = names.case;
    graded.environment = names.environment;
    graded.run = names.run;
    graded.retries = header
        .retried
        .iter()
        .filter(|earlier| earlier.id == names.id && was_lost(earlier))
        .count() as u32;
    graded.reused_from = Some(stored.origin.clone());
    graded.mismatches = mismatches_of_stored(planned, &stored.run, &stored.attempt)?;
    graded.score = stats::score_of(&graded);
    Ok(graded)
}

/// Whether grading it again could only repeat what was done, at a cost.
async fn is_graded_as_today(
    run: &ActiveRun,
    header: &Record,
    planned: PlannedAttempt<'_>,
    reusable: &Reusable,
) -> bool {
    let stored = &reusable.stored;
    let Some(today) = &header.evals[planned.slot.eval].fingerprints else {
        return false;
    };
    // The part for the checks covers every case, so this case's own are compared one by one below.
    let differing = stored.grading.differing_parts(&today.grading);
    if !is_fully_graded(&stored.attempt)
        || differing
            .iter()
            .any(|part| !fingerprint::is_about_other_attempts(part))
    {
        return false;
    }

    let ungraded = Grader::new(score::GradingSetup {
        eval: planned.eval(),
        case: planned.case,
        environment: planned.environment(),
        probe: &Probe::default(),
        evidence_store: &run.archive,
        no_agent: false,
    })
    .finish(None)
    .await;
    // Another variant can change which checks only a variant can pass.
    let definition = |check: &CheckResult| {
        (
            check.hash.clone(),
            check.variant_only,
            check.weight,
            check.veto,
        )
    };
    ungraded
        .checks
        .iter()
        .map(definition)
        .eq(stored.attempt.checks.iter().map(definition))
}

/// An attempt with an unanswered check is left out whether it passed or failed. Leaving out only
/// those that the answer could change would keep the failures.
fn is_fully_graded(attempt: &Attempt) -> bool {
    let is_unanswered = |check: &CheckResult| {
        check.outcome == Outcome::Error || (check.outcome == Outcome::Skipped && check.not_redone)
    };
    attempt.cause.is_none()
        && !attempt
            .checks
            .iter()
            .any(|check| !check.advisory && is_unanswered(check))
}

/// Whether a try in `retried` counts against its arm. Stored work that was only too poor for
/// today's checks does not, since it was set aside whatever its outcome.
pub fn was_lost(earlier: &Attempt) -> bool {
    earlier.reused_from.is_none() || earlier.cause.is_some()
}

fn discard(attempt: Attempt) -> Attempt {
    Attempt {
        outcome: Outcome::Skipped,
        score: None,
        reason: "the stored work could not be graded with today's checks".into(),
        ..attempt
    }
}
