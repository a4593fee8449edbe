//! Partial credit: the share of its weight that a check earns when it is not all or nothing.

use evalctl_record::{CheckResult, Outcome};
use evalctl_spec::{Check, CheckKind};

use crate::score::checks::reward;

/// `None` leaves the check with what its outcome gives: 1 for a pass, and 0 for a failure.
pub(super) fn credit_of(check: &Check, result: &CheckResult) -> Option<f64> {
    // A share says how nearly a claim holds, which is no measure of how far it is from holding.
    if check.not {
        return None;
    }
    let share = match check.kind {
        CheckKind::Scorer(_) => result.score?,
        CheckKind::Reward(_) => reward::share(&result.rewards)?,
        CheckKind::Tests(_) => result.credit?,
        _ => return None,
    };
    // A number on another scale, such as a percentage, is not a share, and neither is full marks
    // for a failure. Clamping such a number would give a failure full credit.
    let is_share = match result.outcome {
        Outcome::Pass => (0.0..=1.0).contains(&share),
        Outcome::Fail => (0.0..1.0).contains(&share),
        Outcome::Error | Outcome::Skipped | Outcome::Cancelled => false,
    };
    if is_share { Some(share) } else { None }
}
