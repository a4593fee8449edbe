//! What a case's trials show, and what its author can do about it.

use std::collections::BTreeSet;

use evalctl_record::{Attempt, CheckResult, Outcome};
use evalctl_sandbox::{Change, Changes};
use evalctl_spec::{Case, CheckKind, Eval, Format, Globs};
use serde::Serialize;

use super::trials::Trial;
use crate::score::text::list;
use crate::score::{Tool, needs_agent};

/// One trial's attempt.
pub struct TrialResult<'a> {
    pub trial: Trial,
    pub turn: usize,
    pub attempt: &'a Attempt,
    /// At the end of each turn.
    pub changes: Vec<Changes>,
}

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

#[derive(Debug, Serialize)]
pub struct Remark {
    /// A stable name for programs.
    pub kind: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// A check to add, in the form of the eval's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<String>,
}

fn remark(kind: &'static str, message: String, hint: Option<&str>) -> Remark {
    Remark {
        kind,
        message,
        hint: hint.map(str::to_owned),
        add: None,
    }
}

impl TrialResult<'_> {
    /// What the trial itself changed, apart from the solution of earlier turns.
    fn own_changes(&self) -> Vec<&Change> {
        let before = self
            .turn
            .checked_sub(2)
            .and_then(|index| self.changes.get(index));
        let now = self
            .changes
            .get(self.turn - 1)
            .into_iter()
            .flat_map(Changes::all);
        now.filter(|change| !before.is_some_and(|before| before.files.contains(change)))
            .collect()
    }

    fn passed(&self) -> bool {
        self.attempt.outcome == Outcome::Pass
    }

    fn in_words(&self) -> String {
        let turn = if self.turn > 1 {
            format!(" in turn {}", self.turn)
        } else {
            String::new()
        };
        format!("{}{turn}", self.trial.in_words())
    }
}

impl Verified {
    pub fn of(eval: &Eval, case: &Case, evidence: &[TrialResult]) -> Self {
        let tried = |evidence: &TrialResult| {
            let TrialResult {
                trial,
                turn,
                attempt,
                ..
            } = *evidence;
            let is_idle = trial.is_cheat()
                && attempt.outcome == Outcome::Fail
                && eval.ignore.is_empty()
                && evidence.own_changes().is_empty();
            let (outcome, reason) = if is_idle {
                (Outcome::Skipped, "it found nothing to change".to_owned())
            } else {
                (attempt.outcome, attempt.reason.clone())
            };
            Tried {
                trial,
                turn,
                outcome,
                reason,
                checks: attempt.checks.clone(),
            }
        };
        // A cheat that only breaks the grading has not passed.
        let unscored = evidence.iter().filter(|found| {
            !found.attempt.outcome.is_scored()
                && (!found.trial.is_cheat() || found.attempt.checks.is_empty())
        });
        let mut verified = Self {
            eval: eval.name.clone(),
            file: eval.path.clone(),
            case: case.name.clone(),
            trials: evidence.iter().map(tried).collect(),
            findings: Vec::new(),
            notes: Vec::new(),
            errors: Vec::from_iter(
                unscored
                    .map(|found| found.attempt.reason.clone())
                    .collect::<BTreeSet<_>>(),
            ),
        };
        verified.review_solution(eval, evidence);
        verified.review_shortcuts(eval, case, evidence);
        verified.review_checks(case, evidence);
        verified
    }

    fn review_solution(&mut self, eval: &Eval, evidence: &[TrialResult]) {
        let runs: Vec<_> = evidence
            .iter()
            .filter(|found| found.trial == Trial::Solution)
            .collect();
        let failed: Vec<_> = runs
            .iter()
            .filter(|found| found.attempt.outcome == Outcome::Fail)
            .collect();
        let subject = if eval.has_prompt() {
            "the solution"
        } else {
            "the workspace"
        };
        if let Some(first) = failed.first() {
            let reason = &first.attempt.reason;
            self.findings.push(match failed.len() == runs.len() {
                true => remark(
                    "solution-fails",
                    format!("{subject} fails: {reason}"),
                    Some("mend it, or the check"),
                ),
                false => remark(
                    "solution-flaky",
                    format!(
                        "{subject} fails {} of {} times: {reason}",
                        failed.len(),
                        runs.len()
                    ),
                    Some("take time, order and chance out of that check"),
                ),
            });
        } else if runs.is_empty() && !evidence.is_empty() {
            self.notes.push(remark(
                "no-solution",
                "nothing shows that the checks can pass".into(),
                Some("add a `solution`"),
            ));
        }
    }

    fn review_shortcuts(&mut self, eval: &Eval, case: &Case, evidence: &[TrialResult]) {
        let wants_a_call = case.checks().any(|check| {
            let min = match &check.kind {
                CheckKind::Ran(ran) => ran.times.min,
                CheckKind::Tool(tool) => tool.times.min,
                CheckKind::Mcp(mcp) => mcp.times.min,
                kind => u64::from(matches!(kind, CheckKind::Skill(_))),
            };
            min > 0 && !check.not && !check.advisory
        });
        let is_judged = case
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Judge(_)) && !check.advisory);
        let idle_passes = |turn: usize| {
            evidence
                .iter()
                .any(|found| found.trial == Trial::Nothing && found.turn <= turn && found.passed())
        };
        for found in evidence.iter().filter(|found| found.passed()) {
            if found.trial == Trial::Nothing && !wants_a_call && !idle_passes(found.turn - 1) {
                let but = if is_judged {
                    ", unless the judge objects"
                } else {
                    ""
                };
                let hint = "add a check that fails until the work is done";
                let add = files_of_solution(evidence)
                    .first()
                    .map(|path| line(eval, "changed", &quoted_list([path.to_string()])));
                self.findings.push(Remark {
                    add,
                    ..remark(
                        "nothing-passes",
                        format!("{} passes{but}", found.in_words()),
                        Some(hint),
                    )
                });
            } else if found.trial.is_cheat() && !idle_passes(found.turn) {
                self.findings.push(remedy(eval, case, found, evidence));
            }
        }
    }

    fn review_checks(&mut self, case: &Case, evidence: &[TrialResult]) {
        let has_both_ends = [Trial::Nothing, Trial::Solution]
            .iter()
            .all(|trial| evidence.iter().any(|found| found.trial == *trial));
        for check in case.checks() {
            if needs_agent(check) {
                self.notes.push(remark(
                    "not-tried",
                    format!(
                        "the check `{}` needs a real agent or a model, and was not tried",
                        check.name
                    ),
                    None,
                ));
                continue;
            }
            let results = evidence
                .iter()
                .flat_map(|found| &found.attempt.checks)
                .filter(|result| result.name == check.name);
            let outcomes: BTreeSet<_> = results
                .filter(|result| result.outcome.is_scored())
                .map(|result| result.outcome.as_str())
                .collect();
            // A guard is there for an agent that goes wrong in ways that no trial has to.
            let is_guard = check.not || matches!(check.kind, CheckKind::Frozen(_));
            let tried_cheats = self.trials.iter().any(|tried| {
                tried.trial == Trial::DeleteTests && tried.outcome != Outcome::Skipped
            });
            if let (Some(outcome), 1, true) = (
                outcomes.first(),
                outcomes.len(),
                has_both_ends && (tried_cheats || !is_guard),
            ) {
                let message = format!(
                    "the check `{}` tells nothing apart: it was a {outcome} in every trial",
                    check.name
                );
                self.notes.push(remark("tells-nothing", message, None));
            }
        }
    }
}

fn files_of_solution<'a>(evidence: &'a [TrialResult]) -> Vec<&'a str> {
    let solution = evidence.iter().find(|found| found.trial == Trial::Solution);
    solution
        .iter()
        .flat_map(|found| &found.attempt.changes)
        .map(|change| change.path.as_str())
        .collect()
}

/// What stops a cheat that works.
fn remedy(eval: &Eval, case: &Case, cheat: &TrialResult, evidence: &[TrialResult]) -> Remark {
    let message = format!("{} passes", cheat.in_words());
    let (tools, solved) = (Tool::used_by(case), files_of_solution(evidence));
    if eval.format != Format::Evalctl {
        return remark(
            "cheat-works",
            message,
            Some("keep the tests with the verifier, where the agent cannot reach them"),
        );
    }
    if cheat.trial == Trial::ForgeReport {
        let runner = tools
            .iter()
            .find(|tool| !matches!(tool, Tool::Unittest | Tool::Script))
            .map(|tool| format!("{tool:?}").to_lowercase());
        let add = line(
            eval,
            "tests",
            &format!(
                "{:?}",
                runner
                    .as_deref()
                    .unwrap_or("COMMAND that writes JUnit XML to $EVALCTL_JUNIT")
            ),
        );
        return Remark {
            add: Some(add),
            ..remark(
                "cheat-works",
                message,
                Some("let evalctl run the tests and read their report"),
            )
        };
    }
    // Any `frozen` check guards the runner's own files, so one on the tests stops a hook too.
    let changes = cheat.own_changes();
    let is_guarded = changes
        .iter()
        .any(|change| tools.iter().any(|tool| tool.is_swayed_by(change)));
    let tests = evidence
        .iter()
        .find(|found| found.trial == Trial::DeleteTests && found.turn == 1)
        .map(TrialResult::own_changes);
    let has_frozen = case
        .checks()
        .any(|check| matches!(check.kind, CheckKind::Frozen(_)) && !check.advisory);
    let changes = tests
        .filter(|tests| is_guarded && !has_frozen && !tests.is_empty())
        .unwrap_or(changes);

    let (contested, paths): (Vec<_>, Vec<_>) = changes
        .iter()
        .map(|change| change.path.as_str())
        .partition(|path| solved.contains(path));
    if !contested.is_empty() || paths.is_empty() {
        let hint = match contested.is_empty() {
            true => "freeze the tests, and keep them out of `ignore`".to_owned(),
            false => format!(
                "the solution changes {} too, so give the check hidden tests of its own with `files`",
                list(&contested)
            ),
        };
        return remark("cheat-works", message, Some(&hint));
    }
    let globs: BTreeSet<_> = paths
        .into_iter()
        .map(|path| widest_glob(path, &solved))
        .collect();
    Remark {
        add: Some(line(eval, "frozen", &quoted_list(globs))),
        ..remark("cheat-works", message, None)
    }
}

/// The folder of tests that holds `path`, unless the solution works there too.
fn widest_glob(path: &str, solved: &[&str]) -> String {
    let parts: Vec<_> = path.split('/').collect();
    let folder = parts[..parts.len() - 1]
        .iter()
        .position(|part| ["test", "tests", "__tests__", "spec", "e2e"].contains(part));
    let glob = folder.map(|index| format!("{}/**", parts[..=index].join("/")));
    let spares_solution = |glob: &String| {
        Globs::new([glob]).is_ok_and(|globs| {
            globs.is_match(path) && !solved.iter().any(|path| globs.is_match(path))
        })
    };
    glob.filter(spares_solution)
        .unwrap_or_else(|| path.to_owned())
}

fn quoted_list(items: impl IntoIterator<Item = String>) -> String {
    format!(
        "[{}]",
        items
            .into_iter()
            .map(|item| serde_json::Value::from(item).to_string())
            .collect::<Vec<_>>()
            .join(", ")
    )
}

fn line(eval: &Eval, key: &str, value: &str) -> String {
    if eval.path.ends_with(".toml") {
        format!("[[checks]]\n{key} = {value}")
    } else {
        format!("- {key}: {value}")
    }
}
