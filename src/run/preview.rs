//! The facts of a plan that a user sees before it runs. `--dry-run --json` prints them as they are.

use anyhow::Result;
use evalctl_base::trust::Ask;
use evalctl_engine::plan::reuse::{self, ImageKnowledge, Reusable};
use evalctl_engine::plan::{self, Estimate, Plan, Route};
use evalctl_record::HarnessId;
use evalctl_record::store::Store;
use evalctl_record::{BudgetInfo, Record, stats};
use evalctl_spec::{LeftOut, SandboxKind};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Serialize)]
pub struct Preview {
    /// How many attempts are planned, reused ones included; under `--until-clear`, the most.
    pub total: usize,
    pub sandbox: SandboxKind,
    pub jobs: usize,
    pub profile: Option<String>,
    pub rehearsal: bool,
    pub until_clear: bool,
    pub budget: BudgetInfo,
    /// The budget is the one for an open-ended run that has none.
    pub budget_is_default: bool,
    /// Set when the evals that share a variant give one verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<SuitePreview>,
    /// Set under `--reuse`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<ReusePreview>,
    pub evals: Vec<EvalPreview>,
    pub cells: Vec<CellPreview>,
    pub keys: Vec<Route>,
    /// What the project wants to do beyond its sandbox.
    pub asks: Vec<Ask>,
    /// The paths that are left out of what is uploaded, because git ignores them.
    pub ignored: Vec<String>,
    pub estimate: Option<Estimate>,
    /// What was asked for, and will not run.
    pub left_out: Vec<LeftOut>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct EvalPreview {
    pub name: String,
    pub file: String,
    pub cases: usize,
    pub runs: u32,
    pub attempts: usize,
    pub timeout_seconds: f64,
    pub compared: bool,
    /// Each case runs twice, and on only while the variant does worse; `runs` is the cap.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub regression_gate: bool,
    /// The smallest lift that this many runs find four times in five; null when they can find none.
    pub detectable_lift: Option<f64>,
}

#[derive(Serialize)]
pub struct CellPreview {
    pub eval: String,
    pub harness: HarnessId,
    pub environment: String,
    pub attempts: usize,
    /// How many of them are stored already. Set under `--reuse`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<usize>,
}

#[derive(Serialize)]
pub struct SuitePreview {
    pub detectable_lift: Option<f64>,
}

/// The stored attempts that match, provided that their images turn out to be unchanged.
#[derive(Serialize)]
pub struct ReusePreview {
    pub attempts: usize,
    /// What they cost when they ran; null when that is unknown.
    pub usd: Option<f64>,
    /// The time that they took, added up.
    pub seconds: f64,
    /// When the oldest of them ran.
    pub oldest: Option<Timestamp>,
}

impl Preview {
    pub fn of(plan: &Plan, store: &Store, consent: &[String]) -> Result<Self> {
        let header = plan::header(plan);
        let mut reusable = None;
        if plan.reuse.is_some() {
            reusable = Some(reuse::find(
                plan,
                &header,
                store,
                ImageKnowledge::AssumedUnchanged,
            )?);
        }
        let mut estimate = None;
        if !plan.is_rehearsal() {
            let earlier = store.results(&|_| {})?.map(|(_, record)| record);
            estimate = Estimate::of(plan, earlier, reusable.as_deref().unwrap_or_default());
        }
        let evals = evals(plan, &header);
        let mut suite = None;
        if plan.suite && evals.iter().filter(|eval| eval.compared).count() > 1 {
            suite = Some(SuitePreview {
                detectable_lift: stats::detectable_suite_lift(&header),
            });
        }
        Ok(Self {
            total: plan.attempt_count(),
            sandbox: plan.sandbox,
            jobs: plan.jobs(),
            profile: plan.profile.clone(),
            rehearsal: plan.is_rehearsal(),
            until_clear: header.settings.until_clear,
            budget: header.settings.budget,
            suite,
            reuse: reusable.as_deref().map(ReusePreview::of),
            evals,
            cells: cells(plan, reusable.as_deref()),
            keys: plan.grants()?.routes.clone(),
            asks: plan.asks(consent)?,
            ignored: plan.project.ignored.clone(),
            budget_is_default: plan.budget.is_default,
            estimate,
            left_out: plan.left_out.clone(),
            warnings: plan.warnings.clone(),
        })
    }
}

impl ReusePreview {
    fn of(reusable: &[Reusable]) -> Self {
        let stored = || reusable.iter().map(|reusable| &reusable.stored);
        let usd: Option<f64> = stored().map(|stored| stored.usd).sum();
        let seconds: f64 = stored()
            .map(|stored| stored.attempt.duration_seconds())
            .sum();
        // An empty sum of floats is -0.0, and adding zero drops that sign.
        Self {
            attempts: reusable.len(),
            usd: usd.map(|usd| usd + 0.0),
            seconds: seconds + 0.0,
            oldest: stored().map(|stored| stored.origin.started).min(),
        }
    }
}

fn evals(plan: &Plan, header: &Record) -> Vec<EvalPreview> {
    let mut evals = Vec::new();
    for (planned, info) in plan.evals.iter().zip(&header.evals) {
        evals.push(EvalPreview {
            name: info.name.clone(),
            file: info.file.clone(),
            cases: info.cases.len(),
            runs: info.runs,
            attempts: planned.attempt_count(),
            timeout_seconds: info.timeout_seconds,
            compared: info.compared,
            regression_gate: info.regression_gate,
            detectable_lift: stats::detectable_lift(info, planned.until_clear)
                .filter(|_| !info.regression_gate),
        });
    }
    evals
}

fn cells(plan: &Plan, reusable: Option<&[Reusable]>) -> Vec<CellPreview> {
    let mut cells = Vec::new();
    for (eval_position, planned) in plan.evals.iter().enumerate() {
        for (arm_position, arm) in planned.arms.iter().enumerate() {
            let is_here = |found: &&Reusable| {
                found.slot.eval == eval_position && found.slot.arm == arm_position
            };
            cells.push(CellPreview {
                eval: planned.eval.name.clone(),
                harness: arm.harness.id(),
                environment: arm.name().to_owned(),
                attempts: planned.attempts_per_arm(),
                reused: reusable.map(|all| all.iter().filter(is_here).count()),
            });
        }
    }
    cells
}
