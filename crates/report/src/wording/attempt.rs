//! An attempt's score, what each check brought to it, and where its work came from.

use evalctl_record::store::short_id;
use evalctl_record::{Attempt, CheckResult, EvalInfo, LiftMeasure, Outcome, Record};

use crate::text::percent;

/// Whether an eval's scores say more than its pass rates. A plain one is shown without them.
pub fn shows_scores(record: &Record, eval: &EvalInfo) -> bool {
    let lifts_disagree = record
        .comparisons
        .iter()
        .any(|comparison| comparison.eval == eval.name && comparison.lifts_disagree);
    let own = record
        .attempts
        .iter()
        .filter(|attempt| attempt.eval == eval.name);
    let is_graded = own
        .flat_map(|attempt| &attempt.checks)
        .any(|check| check.weight() != 1.0 || partial_credit(check).is_some());
    eval.measure == LiftMeasure::Score || lifts_disagree || is_graded
}

/// `score 75%`, unless the attempt's outcome says as much.
pub fn score_remark(attempt: &Attempt) -> Option<String> {
    let Some(score) = attempt.score else {
        return match attempt.outcome {
            Outcome::Pass | Outcome::Fail => Some("score unknown".to_owned()),
            _ => None,
        };
    };
    if score == 0.0
        && let Some(veto) = attempt.checks.iter().find(|check| has_vetoed(check))
    {
        return Some(format!("score 0%, vetoed by {}", veto.name));
    }
    let implied = if attempt.outcome == Outcome::Pass {
        1.0
    } else {
        0.0
    };
    if score == implied {
        return None;
    }
    Some(format!("score {}", percent(score)))
}

/// `reused from run 3fa85f64, attempt 7, of 2026-12-25`.
pub fn reuse_remark(attempt: &Attempt) -> Option<String> {
    let source = attempt.reused_from.as_ref()?;
    Some(format!(
        "reused from run {}, attempt {}, of {}",
        short_id(&source.run_id),
        source.attempt,
        source.started.strftime("%Y-%m-%d")
    ))
}

/// How a check counts in the score, where that is not the usual way.
pub fn check_scoring(check: &CheckResult) -> Vec<String> {
    let mut remarks = Vec::new();
    if check.advisory {
        return remarks;
    }
    if check.weight() != 1.0 {
        remarks.push(format!("weight {}", check.weight()));
    }
    if check.veto {
        remarks.push("veto".to_owned());
    }
    remarks
}

/// What there is to know of one check's result, beside its outcome.
pub fn check_remarks(check: &CheckResult) -> Vec<String> {
    let mut remarks = check_scoring(check);
    if check.advisory {
        remarks.push("advisory".to_owned());
    }
    if check.variant_only {
        remarks.push("not compared".to_owned());
    }
    if check.not_redone {
        remarks.push("not graded again".to_owned());
    }
    if let Some(score) = check.score {
        remarks.push(format!("score {}", crate::text::score(score)));
    }
    if let Some(credit) = partial_credit(check) {
        remarks.push(format!("earned {}", percent(credit)));
    }
    remarks
}

fn has_vetoed(check: &CheckResult) -> bool {
    check.veto && !check.advisory && check.outcome == Outcome::Fail
}

fn partial_credit(check: &CheckResult) -> Option<f64> {
    check.earned().filter(|&share| share > 0.0 && share < 1.0)
}
