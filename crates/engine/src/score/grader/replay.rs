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
    /// The eval gives the agent the same files today as it did then.
    pub same_workspace: bool,
    /// Its whole environment is the same too.
    pub same_environment: bool,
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
        let fails_for_a_gap = fails_only_now && self.may_lack_evidence(check, task);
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

    /// Whether `check` could fail only because it reads something that was not stored.
    fn may_lack_evidence(self, check: &Check, task: GradingSetup) -> bool {
        // A record holds nothing that the agent did in `.git`, below `ignore`, outside the
        // workspace or to a service. A command's text does not tell whether it reads those, since
        // it may run any script.
        let reads_sandbox = check.kind.exec().is_some() || matches!(check.kind, CheckKind::Http(_));
        // A changed environment explains a new failure by itself, unless the record is known to
        // lack something.
        let has_services =
            task.environment.compose.is_some() || !task.environment.services.is_empty();
        let is_known_to_lack = has_services || !task.eval.ignore.is_empty();
        reads_sandbox && (self.same_environment || is_known_to_lack)
    }
}
