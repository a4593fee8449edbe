//! One check of an attempt, from before it has run until its result is ready for the record.

use evalctl_base::text::cut_middle;
use evalctl_record::{CheckResult, CheckType, Outcome};
use evalctl_spec::{Check, CheckKind, Environment, Eval, Measure};

use super::Regrading;
use super::credit::credit_of;
use crate::score::checks::reward;
use crate::score::finding::CheckFinding;
use crate::score::judge::JudgeInput;
use crate::score::{EvidenceStore, GradingSetup};

/// How much of a command's output the record keeps, when its check passed.
const PASSED_OUTPUT_BYTES: usize = 600;
const FAILED_OUTPUT_BYTES: usize = 6000;
const MAX_FINDINGS: usize = 50;
const FINDING_BYTES: usize = 1500;
const HASH_DIGITS: usize = 12;

pub(super) struct CheckState<'a> {
    pub check: &'a Check,
    /// It is `skipped` until the check has run.
    pub result: CheckResult,
    /// What the judge is to be shown, once that is gathered.
    pub judge_input: Option<JudgeInput>,
}

impl<'a> CheckState<'a> {
    pub fn new(check: &'a Check, turn: u32, eval: &Eval) -> Self {
        let is_in_a_variant = eval.variants.iter().any(|variant| installs(variant, check));
        let result = CheckResult {
            name: check.name.clone(),
            kind: type_of(&check.kind),
            hash: hash_of_claim(check),
            turn,
            message: "its turn did not run".to_owned(),
            advisory: check.advisory,
            weight: check.weight,
            veto: check.is_veto(),
            variant_only: is_in_a_variant && !installs(&eval.control, check),
            ..CheckResult::default()
        };
        Self {
            check,
            result,
            judge_input: None,
        }
    }

    pub fn is_judged(&self) -> bool {
        self.result.kind == CheckType::Judge
    }

    pub fn is_frozen(&self) -> bool {
        self.result.kind == CheckType::Frozen
    }

    /// It is part of the outcome by which arms are compared.
    pub fn is_compared(&self) -> bool {
        !self.result.advisory && !self.result.variant_only
    }

    /// A check on a skill or a server that only some variants install runs only in those.
    pub fn applies_in(&self, environment: &Environment) -> bool {
        !self.result.variant_only || installs(environment, self.check)
    }

    /// Whether its result leaves no reason to give the agent another turn.
    pub fn ends_attempt(&self, measure: Measure) -> bool {
        match (&self.check.kind, self.result.outcome) {
            (_, Outcome::Skipped) => false,
            // A Harbor task has its own rule for going on.
            (CheckKind::Reward(check), Outcome::Pass | Outcome::Fail) => {
                !reward::allows_next_step(check, &self.result)
            }
            // Later turns can still earn credit.
            (_, Outcome::Fail) if measure == Measure::Score => false,
            (_, outcome) => self.is_compared() && outcome != Outcome::Pass,
        }
    }

    /// Turns what the check found into its result.
    pub fn settle(&mut self, finding: CheckFinding, task: GradingSetup, replay: Option<Regrading>) {
        // A mined task's tests were proved to run with its fix, and need not even build without it.
        let is_evals_fault = task.no_agent && task.eval.origin.commit.is_none();
        let mut found = finding.into_result(self.check.not, is_evals_fault, replay.is_some());
        make_storable(&mut found, task.evidence_store);
        if let Some(replay) = replay {
            found = replay.reconcile(self.check, &self.result.hash, found, task);
        }
        // These fields describe the check as it is today, even where an earlier result is kept.
        let described = std::mem::take(&mut self.result);
        self.result = CheckResult {
            name: described.name,
            kind: described.kind,
            hash: described.hash,
            turn: described.turn,
            advisory: described.advisory,
            weight: described.weight,
            veto: described.veto,
            credit: credit_of(self.check, &found),
            variant_only: described.variant_only,
            ..found
        };
    }
}

/// The weight and the veto are left out, since they do not change what a check finds. So `rescore`
/// still knows its earlier result after an edit to them.
fn hash_of_claim(check: &Check) -> String {
    let unweighted = Check {
        weight: None,
        veto: None,
        ..check.clone()
    };
    unweighted.hash().chars().take(HASH_DIGITS).collect()
}

/// Redacts before it shortens, since a cut could leave half a secret.
fn make_storable(result: &mut CheckResult, evidence_store: &dyn EvidenceStore) {
    let output_bytes = if result.outcome == Outcome::Pass {
        PASSED_OUTPUT_BYTES
    } else {
        FAILED_OUTPUT_BYTES
    };
    result.output = cut_middle(&evidence_store.redact(&result.output), output_bytes);
    result.message = evidence_store.redact(&result.message);
    if result.findings.len() > MAX_FINDINGS {
        let more = result.findings.split_off(MAX_FINDINGS).len();
        result.findings.push(format!("and {more} more"));
    }
    for finding in &mut result.findings {
        *finding = cut_middle(&evidence_store.redact(finding), FINDING_BYTES);
    }
}

fn type_of(kind: &CheckKind) -> CheckType {
    match kind {
        CheckKind::Run(_) => CheckType::Run,
        CheckKind::Tests(_) => CheckType::Tests,
        CheckKind::File(_) => CheckType::File,
        CheckKind::Frozen(_) => CheckType::Frozen,
        CheckKind::Changed(_) => CheckType::Changed,
        CheckKind::Diff(_) => CheckType::Diff,
        CheckKind::Reply(_) => CheckType::Reply,
        CheckKind::Ran(_) => CheckType::Ran,
        CheckKind::Tool(_) => CheckType::Tool,
        CheckKind::Skill(_) => CheckType::Skill,
        CheckKind::Mcp(_) | CheckKind::MockCalls(_) => CheckType::Mcp,
        CheckKind::Request(_) => CheckType::Request,
        CheckKind::Within(_) => CheckType::Within,
        CheckKind::Http(_) => CheckType::Http,
        CheckKind::Scorer(_) => CheckType::Scorer,
        CheckKind::Judge(_) => CheckType::Judge,
        CheckKind::Reward(_) => CheckType::Reward,
    }
}

/// Whether `check` names a skill or an MCP server that `environment` installs.
fn installs(environment: &Environment, check: &Check) -> bool {
    if let Some(name) = &check.needs_skill {
        return environment.skills.iter().any(|skill| skill.name == *name);
    }
    match &check.kind {
        CheckKind::Skill(name) => environment.skills.iter().any(|skill| skill.name == *name),
        CheckKind::Mcp(mcp) => environment
            .mcp
            .iter()
            .any(|server| server.name == mcp.server),
        _ => false,
    }
}
