//! Fills in all that a record's attempts support.

use std::cmp::Reverse;

use super::comparisons::Comparisons;
use super::design::Design;
use super::grade::score_of;
use super::results::Results;
use super::{audit, cell, diagnosis, verdict};
use crate::{FORMAT, Reason, Record, RunState, Verdict};

/// Fills in scores, cells, comparisons, diagnoses, verdicts, their reasons and the exit code. It
/// works for a run in progress too, whose verdict is `ERROR` until every planned attempt is there.
pub fn conclude(record: &mut Record) {
    for attempt in &mut record.attempts {
        attempt.score = score_of(attempt);
    }
    let design = Design::of(record);
    let mut results = Results::new(&design, &record.attempts);
    results.replay_stopping();
    let mut compared = Comparisons::of(&results, record);
    compared.mark_likely_chance();

    let cells = cell::all(&results);
    let mut diagnoses = Vec::new();
    for own in &compared.own {
        diagnoses.extend(diagnosis::diagnose(&results, own));
    }
    diagnoses.extend(diagnosis::diagnose(&results, &compared.overall));
    let Judgement {
        total,
        mut reasons,
        eval_verdicts,
    } = judge(record, &results, &compared);
    let (comparisons, overall) = compared.into_stored();

    reasons.sort_by_key(|reason| Reverse(reason.kind.verdict()));
    for (eval, verdict) in record.evals.iter_mut().zip(eval_verdicts) {
        eval.verdict = verdict;
    }
    record.agreement = audit::agreement(record);
    record.format = FORMAT;
    record.total = total;
    record.cells = cells;
    record.comparisons = comparisons;
    record.overall = overall;
    record.diagnoses = diagnoses;
    record.verdict = verdict::gravest(&reasons);
    record.exit_code = record.verdict.exit_code();
    record.reasons = reasons;
}

struct Judgement {
    /// The record's `total`.
    total: u32,
    reasons: Vec<Reason>,
    eval_verdicts: Vec<Verdict>,
}

fn judge(record: &Record, results: &Results, compared: &Comparisons) -> Judgement {
    let design = results.design;
    // Until a run under `--until-clear` has ended, its total is the cap. One that is graded again
    // keeps the total of its original, since rounds that its new results would ask for were never
    // due.
    let has_ended = matches!(record.state, RunState::Finished | RunState::Interrupted);
    let has_gate = record.evals.iter().any(|eval| eval.regression_gate);
    let counts_what_was_due =
        (record.settings.until_clear || has_gate) && has_ended && record.rescored_from.is_none();
    let mut total = record.total as usize;
    if counts_what_was_due {
        total = record.attempts.len() + results.missing.iter().sum::<usize>();
    }
    let mut unexplained = total.saturating_sub(record.attempts.len());

    let mut of_suite = Vec::new();
    if record.settings.suite {
        of_suite = verdict::suite_reasons(results, &compared.overall);
    }
    of_suite.retain(|reason| counts_in(record, reason));
    let mut of_evals = Vec::new();
    let mut eval_verdicts = Vec::new();
    for (eval, info) in record.evals.iter().enumerate() {
        let mut own = verdict::eval_reasons(results, eval, &compared.own[eval]);
        if counts_what_was_due && design.stops_early(eval) && results.missing[eval] > 0 {
            own.push(verdict::stopped_too_soon(info, record.cut_short.as_ref()));
            unexplained -= results.missing[eval];
        }
        own.retain(|reason| counts_in(record, reason));
        let mut verdict = verdict::gravest(&own);
        if design.is_in_suite(eval) {
            verdict = verdict.max(verdict::gravest(&of_suite));
        }
        // An eval in which nothing was scored has not passed, even where that is no error of the
        // run's.
        if !results
            .all_of_eval(eval)
            .any(|attempt| attempt.outcome.is_scored())
        {
            verdict = Verdict::Error;
        }
        eval_verdicts.push(verdict);
        of_evals.extend(own);
    }
    let reasons = [
        verdict::run_reasons(record, unexplained),
        of_suite,
        of_evals,
    ]
    .concat();
    Judgement {
        total: total as u32,
        reasons,
        eval_verdicts,
    }
}

/// In a study, an arm that does badly is a measurement, and no failure.
fn counts_in(record: &Record, reason: &Reason) -> bool {
    record.study.is_none() || reason.kind.verdict() == Verdict::Error
}
