//! Decides when a check of stored work keeps its earlier result.

use evalctl_record::{CheckResult, Outcome};
use evalctl_spec::{Check, CheckKind};

use crate::score::GradingSetup;
use crate::score::checks::changes;

/// What is known of work that was read back from a record.
#[derive(Clone, Copy)]
pub struct Regrading<'a> {
    /// What the checks found the first time.
    pub earlier: &'a [CheckResult],
    /// The judge is not to be asked again.
    pub keep_judge: bool,
}

impl Regrading<'_> {
    /// The earlier result of the check with this `hash` where the record is too poor to grade it
    /// again, or else `found`.
    pub(super) fn reconcile(
        self,
        check: &Check,
        hash: &str,
        found: CheckResult,
        task: GradingSetup,
    ) -> CheckResult {
        let is_same_check =
            |earlier: &&CheckResult| earlier.hash == hash && earlier.outcome.is_scored();
        let Some(earlier) = self.earlier.iter().find(is_same_check) else {
            return found;
        };
        let fails_only_now = earlier.outcome == Outcome::Pass && found.outcome == Outcome::Fail;
        let fails_for_a_gap = fails_only_now && may_lack_evidence(check);
        // No record holds changes below `ignore`, so a guard that caught one would now miss it.
        let passes_for_a_gap =
            changes::guarded_paths(earlier).any(|path| task.eval.ignore.is_match(path));
        if found.not_redone || fails_for_a_gap || passes_for_a_gap {
            CheckResult {
                not_redone: true,
                ..earlier.clone()
            }
        } else {
            found
        }
    }
}

/// A record holds nothing that the agent did in `.git`, below `ignore`, outside the workspace or to
/// a service. A command's text does not tell whether it reads those, since it may run any script.
fn may_lack_evidence(check: &Check) -> bool {
    check.kind.exec().is_some() || matches!(check.kind, CheckKind::Http(_))
}
