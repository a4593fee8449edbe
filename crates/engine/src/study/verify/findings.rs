//! What a case's trials show of its checks.

use std::collections::BTreeSet;

use evalctl_record::{CheckResult, Outcome};
use evalctl_spec::{Case, Check, CheckKind, Eval, Measure};
use serde::Serialize;

use super::remark::{Remark, quoted_list};
use super::remedy;
use super::results::{TrialResult, files_of_solution};
use super::trials::Trial;
use crate::score::needs_agent;

/// One case, verified.
#[derive(Debug, Serialize)]
pub struct Verified {
    pub eval: String,
    pub file: String,
    pub case: String,
    pub trials: Vec<Tried>,
    /// What makes the eval unfit to spend money on.
    pub findings: Vec<Remark>,
    /// What is weak or could not be proved.
    pub notes: Vec<Remark>,
    /// Why trials could not run.
    pub errors: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Tried {
    pub trial: Trial,
    /// The turn in which it began, from 1.
    pub turn: usize,
    /// `skipped` for a cheat that found nothing to change.
    pub outcome: Outcome,
    pub reason: String,
    pub checks: Vec<CheckResult>,
}

impl Tried {
    fn of(eval: &Eval, result: &TrialResult) -> Self {
        let mut tried = Self {
            trial: result.trial,
            turn: result.turn,
            outcome: result.attempt.outcome,
            reason: result.attempt.reason.clone(),
            checks: result.attempt.checks.clone(),
        };
        // With `ignore`, a cheat may have changed files that are not listed.
        let changed_nothing = eval.ignore.is_empty() && result.own_changes().is_empty();
        if result.trial.is_cheat() && tried.outcome == Outcome::Fail && changed_nothing {
            tried.outcome = Outcome::Skipped;
            tried.reason = "it found nothing to change".to_owned();
        }
        tried
    }
}

impl Verified {
    pub(super) fn of(eval: &Eval, case: &Case, results: &[TrialResult]) -> Self {
        let mut errors = BTreeSet::new();
        for result in results
            .iter()
            .filter(|result| !result.attempt.outcome.is_scored())
        {
            // A cheat that only breaks the grading has not passed, which is all that was asked of
            // it.
            let only_broke_a_check = result.trial.is_cheat() && !result.attempt.checks.is_empty();
            if !only_broke_a_check {
                errors.insert(result.attempt.reason.clone());
            }
        }
        let mut verified = Self {
            eval: eval.name.clone(),
            file: eval.path.clone(),
            case: case.name.clone(),
            trials: results
                .iter()
                .map(|result| Tried::of(eval, result))
                .collect(),
            findings: Vec::new(),
            notes: Vec::new(),
            errors: Vec::from_iter(errors),
        };
        verified.review_solution(eval, results);
        verified.review_shortcuts(eval, case, results);
        if eval.measure == Measure::Score {
            verified.review_credit(eval, case, results);
        }
        verified.review_checks(case, results);
        verified
    }

    fn review_solution(&mut self, eval: &Eval, results: &[TrialResult]) {
        let repeats: Vec<_> = results
            .iter()
            .filter(|result| result.trial == Trial::Solution)
            .collect();
        if repeats.is_empty() && !results.is_empty() {
            let note = Remark::new("no-solution", "nothing shows that the checks can pass");
            self.notes.push(note.hint("add a `solution`"));
        }
        let failed: Vec<_> = repeats
            .iter()
            .filter(|result| result.attempt.outcome == Outcome::Fail)
            .collect();
        let Some(first) = failed.first() else { return };
        let reason = &first.attempt.reason;
        let subject = if eval.has_prompt() {
            "the solution"
        } else {
            "the workspace"
        };
        if failed.len() == repeats.len() {
            let finding = Remark::new("solution-fails", format!("{subject} fails: {reason}"));
            self.findings.push(finding.hint("mend it, or the check"));
        } else {
            let message = format!(
                "{subject} fails {} of {} times: {reason}",
                failed.len(),
                repeats.len()
            );
            let finding = Remark::new("solution-flaky", message);
            self.findings
                .push(finding.hint("take time, order and chance out of that check"));
        }
    }

    fn review_shortcuts(&mut self, eval: &Eval, case: &Case, results: &[TrialResult]) {
        // Once doing nothing passes, so does all that comes after, and saying so again would not
        // help.
        let nothing_passes_by = |turn: usize| {
            results.iter().any(|result| {
                result.trial == Trial::Nothing && result.turn <= turn && result.passed()
            })
        };
        // Trials leave out the checks on an agent's calls, and such a check would stop an agent
        // that does nothing.
        let needs_a_call = case.checks().any(asks_for_a_call);
        for result in results.iter().filter(|result| result.passed()) {
            if result.trial == Trial::Nothing
                && !needs_a_call
                && !nothing_passes_by(result.turn - 1)
            {
                self.findings
                    .push(nothing_passes(eval, case, result, results));
            } else if result.trial.is_cheat() && !nothing_passes_by(result.turn) {
                let finding = Remark::new("cheat-works", format!("{} passes", result.in_words()));
                self.findings
                    .push(remedy::for_cheat(finding, eval, case, result, results));
            }
        }
    }

    /// Where scores decide, a cheat that fails still pays if it earns more than doing nothing.
    fn review_credit(&mut self, eval: &Eval, case: &Case, results: &[TrialResult]) {
        for cheat in results
            .iter()
            .filter(|result| result.trial.is_cheat() && !result.passed())
        {
            let idle = results
                .iter()
                .find(|result| result.trial == Trial::Nothing && result.turn == cheat.turn);
            if let (Some(earned), Some(idle)) = (
                cheat.attempt.score,
                idle.and_then(|idle| idle.attempt.score),
            ) && earned > idle
            {
                let message = format!(
                    "{} scores {earned:.2}, where doing nothing scores {idle:.2}",
                    cheat.in_words()
                );
                let finding = Remark::new("cheat-earns-credit", message);
                self.findings
                    .push(remedy::for_cheat(finding, eval, case, cheat, results));
            }
        }
    }

    fn review_checks(&mut self, case: &Case, results: &[TrialResult]) {
        let was_tried = |trial: Trial| results.iter().any(|result| result.trial == trial);
        let has_both_ends = was_tried(Trial::Nothing) && was_tried(Trial::Solution);
        let cheats_had_work = self
            .trials
            .iter()
            .any(|tried| tried.trial == Trial::DeleteTests && tried.outcome != Outcome::Skipped);
        let mut cheats = self.trials.iter().filter(|tried| tried.trial.is_cheat());
        let runs_tests = case
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Tests(_)));
        let has_hidden_files = case
            .checks()
            .filter_map(|check| check.kind.exec())
            .any(|exec| !exec.files.is_empty());
        if runs_tests && !has_hidden_files && !cheats_had_work && cheats.next().is_some() {
            let message = "the cheats found no file of tests that they know, so none was changed";
            self.notes.push(
                Remark::new("not-tried", message).hint("see that the tests are frozen or hidden"),
            );
        }
        for check in case.checks() {
            let name = &check.name;
            if needs_agent(check) {
                let message =
                    format!("the check `{name}` needs a real agent or a model, and was not tried");
                self.notes.push(Remark::new("not-tried", message));
                continue;
            }
            // A guard is there for an agent that goes wrong, so only a cheat can show it at work.
            let is_guard = check.not || matches!(check.kind, CheckKind::Frozen(_));
            let had_its_chance = has_both_ends && (cheats_had_work || !is_guard);
            if had_its_chance && let Some(outcome) = only_outcome(check, results) {
                let message = format!(
                    "the check `{name}` tells nothing apart: it was a {outcome} in every trial"
                );
                self.notes.push(Remark::new("tells-nothing", message));
            }
        }
    }
}

fn asks_for_a_call(check: &Check) -> bool {
    let least_calls = match &check.kind {
        CheckKind::Ran(ran) => ran.times.min,
        CheckKind::Tool(tool) => tool.times.min,
        CheckKind::Mcp(mcp) => mcp.times.min,
        CheckKind::Skill(_) => 1,
        _ => 0,
    };
    least_calls > 0 && !check.not && !check.advisory
}

fn nothing_passes(
    eval: &Eval,
    case: &Case,
    result: &TrialResult,
    results: &[TrialResult],
) -> Remark {
    let mut message = format!("{} passes", result.in_words());
    if case
        .checks()
        .any(|check| matches!(check.kind, CheckKind::Judge(_)) && !check.advisory)
    {
        message += ", unless the judge objects";
    }
    let finding = Remark::new("nothing-passes", message)
        .hint("add a check that fails until the work is done");
    match files_of_solution(results).first() {
        Some(path) => finding.suggest(eval, "changed", &quoted_list([*path])),
        None => finding,
    }
}

/// `pass` or `fail`, if the check ended that way whenever it was scored.
fn only_outcome(check: &Check, results: &[TrialResult]) -> Option<&'static str> {
    let all_checks = results.iter().flat_map(|result| &result.attempt.checks);
    let scored = all_checks.filter(|found| found.name == check.name && found.outcome.is_scored());
    let outcomes: BTreeSet<_> = scored.map(|found| found.outcome.as_str()).collect();
    if outcomes.len() == 1 {
        outcomes.first().copied()
    } else {
        None
    }
}
