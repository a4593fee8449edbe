//! The stored form of a run. Reports, the studio and SQL read nothing else.
//!
//! These types are a published format: add fields with a default, and never rename or remove one.

mod analysis;
mod arm;
mod attempt;
mod blob;
mod check;
mod comparison;
mod difference;
mod exposure;
mod fingerprint;
mod harness_id;
pub mod index;
mod inputs;
mod label;
mod mcp;
mod migration;
mod mock;
mod run;
pub mod stats;
pub mod store;
mod study;
mod traffic;
pub mod transcript;
pub mod trend;
mod usage;

pub use analysis::{Analysis, Claim};
pub use arm::{ArmId, ArmPair, Contrast, Role};
pub use attempt::{
    Attempt, Cause, Change, ChangeKind, FileState, Log, Outcome, Phase, PhaseName, ReusedFrom,
    Stop, ToolUse, Turn,
};
pub use blob::Blob;
pub use check::{
    CheckResult, CheckType, JudgedImage, Judgement, Pair, QuestionResult, Standing, TestCase,
    TestCounts, TestOutcome, Vote, Winner,
};
pub use comparison::{
    ArmTally, CaseLift, Cell, CheckLift, CheckTally, Comparison, ComparisonVerdict, Diagnosis,
    DiagnosticArm, Effort, EffortChange, EffortMeasure, EffortPairs, Finding, Lift, LiftMeasure,
    Provisional, Reason, ReasonKind, Regression, StopCause, Stopping, ToTell, Tries,
};
pub use difference::{Difference, differences, eval_differences};
pub use exposure::{Exposure, ExposureKind, Fact, Mismatch};
pub use fingerprint::{ArmFingerprint, Fingerprint, Fingerprints, Today};
pub use harness_id::HarnessId;
pub use inputs::{
    BudgetInfo, CaseInfo, Content, EnvironmentInfo, EvalInfo, GateInfo, GitState, HarnessInfo,
    JudgeInfo, LimitsInfo, Majority, SandboxInfo, Settings,
};
pub use label::{Agreement, JudgesCompared, Label, LabelAnswer};
pub use mcp::{CallKind, Counted, ServerCall, ServerTool, ServerUse};
pub use mock::MockUse;
pub use run::{CutShort, LeftOut, Record, RunState, Verdict};
pub use study::{
    Ablation, Draw, Edit, Improvement, ImprovementVerdict, RefusedEdit, Section, Study,
    StudyFinding, StudyKind, StudyResult, TriedEdit, Trimmed,
};
pub use traffic::{CallEnd, HostContact, ModelCall, NetworkPhase, Traffic};
pub use usage::Usage;

/// The version of the format that this build writes.
pub const FORMAT: u32 = 2;

/// The name of an eval's own environment.
pub const CONTROL: &str = "control";

/// Keeps fields that say nothing out of the stored JSON.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
