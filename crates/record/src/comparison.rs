//! What the statistics made of a run's attempts, as it is stored. Rates and lifts are fractions.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HarnessId;
use super::{ArmId, CONTROL, Verdict, is_default};

/// What one harness did in one environment of an eval, over all cases and runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cell {
    /// The eval's name.
    pub eval: String,
    /// The agent and its model.
    pub harness: HarnessId,
    /// `control`, or a variant's name.
    pub environment: String,
    /// Attempts that passed.
    pub passed: u32,
    /// Attempts that failed.
    pub failed: u32,
    /// Attempts that had no fair try.
    pub errors: u32,
    /// Attempts that were skipped or cancelled.
    pub skipped: u32,
    /// Passed over passed and failed; null when none was scored.
    pub pass_rate: Option<f64>,
    /// The 95% Wilson interval of the pass rate.
    pub interval: Option<[f64; 2]>,
    /// The mean score of the attempts that have one.
    pub score: Option<f64>,
    /// The chances over several tries at one case.
    pub tries: Vec<Tries>,
    /// The mean share of an attempt's deciding checks that passed.
    pub checks_passed: Option<f64>,
    /// Each check's outcomes.
    pub checks: Vec<CheckTally>,
    /// What a scored attempt took, on average over the cases that the arms beside it scored too.
    pub mean: Effort,
}

/// The chances of passing when a case is tried `k` times, averaged over cases.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tries {
    /// The number of tries.
    pub k: u32,
    /// pass@k: at least one try passes.
    pub pass_at_k: f64,
    /// pass^k: every try passes.
    pub pass_all_k: f64,
}

/// How often one check ended each way in a cell.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckTally {
    /// The check's name.
    pub name: String,
    /// Attempts in which it passed.
    pub passed: u32,
    /// Attempts in which it failed.
    pub failed: u32,
    /// Attempts in which it could not run.
    pub errors: u32,
    /// Attempts in which it was not tried.
    pub skipped: u32,
}

/// The means of what attempts took. Each is null unless it is known for every one of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Effort {
    /// Tokens of all four kinds.
    pub tokens: Option<f64>,
    /// The agent's cost in US dollars.
    pub usd: Option<f64>,
    /// The agent's working time.
    pub agent_seconds: Option<f64>,
    /// Tool calls.
    pub tool_calls: Option<f64>,
}

/// A variant against one of its baselines.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparison {
    /// The eval's name.
    pub eval: String,
    /// The agent and its model; `all` when pooled.
    pub harness: HarnessId,
    /// The variant's name.
    pub variant: String,
    /// The name of the environment that the variant is set against.
    #[serde(default = "control")]
    pub baseline: String,
    /// The harness that the variant ran on, where that is not `harness`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant_harness: Option<HarnessId>,
    /// The harness that the baseline ran on, where that is not `harness`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_harness: Option<HarnessId>,
    /// The figure that `lift`, `interval` and `verdict` are about.
    pub measure: LiftMeasure,
    /// The variant's figure minus the baseline's, paired by case; null when no case was scored in
    /// both.
    pub lift: Option<f64>,
    /// Where the true lift lies. All of an eval's intervals hold together with 95% confidence.
    pub interval: Option<[f64; 2]>,
    /// What the interval says.
    pub verdict: ComparisonVerdict,
    /// Why the attempts support no verdict, and the fix. The comparison then has no lifts.
    pub withheld: Option<String>,
    /// The lift in the share of attempts that passed.
    pub pass_lift: Option<Lift>,
    /// The lift in the mean score.
    pub score_lift: Option<Lift>,
    /// One of the two lifts is clear, and the other shows no effect or does not point the same way.
    pub lifts_disagree: bool,
    /// The lift on other tasks like these, where `interval` is for these very tasks; null with only
    /// one case.
    pub across_tasks: Option<Lift>,
    /// The most by which the variant could be worse: 0 when the whole interval is above zero.
    pub no_worse: Option<f64>,
    /// Set when the verdict rests on attempts that were reused from earlier runs.
    pub provisional: Option<Provisional>,
    /// It says "hurt", but among this many evals that is likely chance, so it fails no run.
    #[serde(skip_serializing_if = "is_default")]
    pub likely_chance: bool,
    /// It is part of a suite's comparison, which decides in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub in_suite: bool,
    /// The arms were chosen after the run, so the 5% holds only if their results played no part in
    /// the choice.
    #[serde(skip_serializing_if = "is_default")]
    pub after_the_fact: bool,
    /// Whether this comparison pools all the eval's harnesses.
    pub pooled: bool,
    /// Set when the variant is a diagnostic arm, which decides no verdict and no gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnostic: Option<DiagnosticArm>,
    /// The baseline's attempts that were compared.
    pub control_arm: ArmTally,
    /// The variant's attempts that were compared.
    pub variant_arm: ArmTally,
    /// A lift within this much of zero counts as no effect.
    pub margin: f64,
    /// For `cant-tell`: about how many more runs would tell, if the rates stay as they are.
    pub more_runs: Option<u32>,
    /// For `cant-tell`: what those runs would take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_tell: Option<ToTell>,
    /// Under `--until-clear`: when and why the comparison stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Stopping>,
    /// What a regression gate found. The other figures then rest on the first two runs of each case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regression: Option<Regression>,
    /// Each case's own lift, when there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseLift>,
    /// The cases that cannot tell the arms apart, because every attempt in both earned full marks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub always_pass: Vec<String>,
    /// The cases that cannot tell the arms apart, because no attempt in either earned anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub always_fail: Vec<String>,
    /// Each check that was graded in both arms.
    pub checks: Vec<CheckLift>,
    /// The change in each measure that is known for both arms.
    pub effort: Vec<EffortChange>,
    /// Reasons to read the verdict with care.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Comparison {
    /// What `harness` holds in a pooled comparison, and `eval` in an overall one.
    pub const POOLED: &str = "all";

    /// Takes back every figure that sets one arm against the other. Each arm's own counts stay.
    pub fn withhold(&mut self, reason: String) {
        let own = std::mem::take(self);
        *self = Self {
            withheld: Some(reason),
            eval: own.eval,
            harness: own.harness,
            variant: own.variant,
            baseline: own.baseline,
            variant_harness: own.variant_harness,
            baseline_harness: own.baseline_harness,
            measure: own.measure,
            in_suite: own.in_suite,
            pooled: own.pooled,
            diagnostic: own.diagnostic,
            control_arm: own.control_arm,
            variant_arm: own.variant_arm,
            margin: own.margin,
            stopping: own.stopping,
            ..Self::default()
        };
    }

    pub fn is_against_control(&self) -> bool {
        self.baseline == CONTROL
    }

    /// The baseline's cell. Its harness is `all` when the comparison is pooled.
    pub fn baseline_cell(&self) -> ArmId {
        ArmId::new(
            self.baseline_harness.as_ref().unwrap_or(&self.harness),
            &self.baseline,
        )
    }

    /// The variant's cell. Its harness is `all` when the comparison is pooled.
    pub fn variant_cell(&self) -> ArmId {
        ArmId::new(
            self.variant_harness.as_ref().unwrap_or(&self.harness),
            &self.variant,
        )
    }
}

/// Format 1 knew no other baseline.
fn control() -> String {
    CONTROL.to_owned()
}

/// The figure by which arms are compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LiftMeasure {
    /// The share of attempts that passed.
    #[default]
    Pass,
    /// The mean of the attempts' scores.
    Score,
}

/// One figure in both arms, and what its difference says. Every case weighs the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lift {
    /// The baseline's figure.
    pub baseline: f64,
    /// The variant's figure.
    pub variant: f64,
    /// The variant's figure minus the baseline's.
    pub lift: f64,
    /// Where the true lift lies.
    pub interval: [f64; 2],
    /// What the interval says.
    pub verdict: ComparisonVerdict,
}

/// What a comparison reused. Providers drift, so its verdict needs fresh attempts to be final.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provisional {
    /// How many of the compared attempts were reused.
    pub attempts: u32,
    /// When the oldest of them ran.
    #[schemars(with = "String")]
    pub oldest: Timestamp,
    /// How old that one was when this run started.
    pub age_seconds: f64,
    /// When the verdict is no longer to be trusted.
    #[schemars(with = "String")]
    pub expires: Timestamp,
}

impl Provisional {
    /// How long an attempt may stand in for a fresh one.
    pub const LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.expires
    }
}

/// About what it would take to get a verdict, if the figures stay as they are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToTell {
    /// The value to give to `--runs`.
    pub runs: u32,
    /// How many further attempts that adds, over all arms of the evals concerned.
    pub attempts: u64,
    /// What those would cost in US dollars, the judge included; null when that is unknown.
    pub usd: Option<f64>,
}

/// What an interval says of a lift.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ComparisonVerdict {
    /// The whole interval is above zero.
    Helped,
    /// The whole interval is below zero.
    Hurt,
    /// The interval holds zero, and lies within the margin.
    NoEffect,
    /// The interval holds zero, and lifts that would matter.
    #[default]
    CantTell,
}

impl ComparisonVerdict {
    /// Whether it is "helped" or "hurt".
    pub fn has_direction(self) -> bool {
        matches!(self, Self::Helped | Self::Hurt)
    }

    /// The name in JSON and SQL.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Helped => "helped",
            Self::Hurt => "hurt",
            Self::NoEffect => "no-effect",
            Self::CantTell => "cant-tell",
        }
    }
}

impl fmt::Display for ComparisonVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoEffect => "no effect",
            Self::CantTell => "can't tell yet",
            other => other.as_str(),
        })
    }
}

/// One side of a comparison.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ArmTally {
    /// Attempts that passed every check that both arms have.
    pub passed: u32,
    /// Attempts that passed or failed.
    pub scored: u32,
    /// Attempts that had no fair try.
    pub errors: u32,
    /// The mean score of the attempts that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
}

impl ArmTally {
    /// Passed over scored.
    pub fn rate(self) -> Option<f64> {
        if self.scored == 0 {
            return None;
        }
        Some(f64::from(self.passed) / f64::from(self.scored))
    }
}

/// The cases in which a variant did worse than its baseline, and that therefore ran on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Regression {
    /// It did worse more often than chance allows. Any of these fails the run.
    pub broken: Vec<String>,
    /// It still did worse when the cap was reached or the run ended, but chance could explain that.
    pub unsettled: Vec<String>,
}

/// Where `--until-clear` left a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stopping {
    /// The whole rounds that the comparison rests on.
    pub rounds: u32,
    /// The most rounds that were allowed.
    pub cap: u32,
    /// Why it went no further.
    pub reason: StopCause,
}

/// Why a comparison went no further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StopCause {
    /// It reached a verdict, or settled `gate.max_loss`.
    Clear,
    /// A verdict by the cap had become unlikely.
    Unlikely,
    /// It reached the cap.
    Cap,
    /// The run ended first.
    Unfinished,
}

/// One case's part in a comparison.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseLift {
    /// The case's name.
    pub case: String,
    /// The baseline's attempts at it.
    pub control_arm: ArmTally,
    /// The variant's attempts at it.
    pub variant_arm: ArmTally,
    /// The difference in the comparison's `measure`; null unless both arms were scored.
    pub lift: Option<f64>,
}

/// One check's part in a comparison.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckLift {
    /// The check's name.
    pub name: String,
    /// Its outcomes in the baseline.
    pub control_arm: ArmTally,
    /// Its outcomes in the variant.
    pub variant_arm: ArmTally,
    /// The difference in its pass rates, paired by case.
    pub lift: f64,
    /// Where that difference lies, at the comparison's confidence.
    pub interval: [f64; 2],
    /// Whether the interval leaves out zero: this check tells the arms apart.
    pub separates: bool,
}

/// A number that each attempt has, beside its outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EffortMeasure {
    /// Tokens of all four kinds.
    Tokens,
    /// The agent's cost in US dollars.
    Usd,
    /// The agent's working time.
    AgentSeconds,
    /// Tool calls.
    ToolCalls,
}

impl fmt::Display for EffortMeasure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tokens => "tokens",
            Self::Usd => "cost",
            Self::AgentSeconds => "agent time",
            Self::ToolCalls => "tool calls",
        })
    }
}

/// How a measure's mean for one attempt differs between the arms, paired by case.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EffortChange {
    /// What was measured.
    pub measure: EffortMeasure,
    /// The baseline's mean.
    pub control: f64,
    /// The variant's mean.
    pub variant: f64,
    /// The variant's mean minus the baseline's, in the measure's unit.
    pub change: f64,
    /// Where the true change in the mean lies, allowing for runaway attempts that have not shown up
    /// yet; null when there are too few attempts to say.
    pub interval: Option<[f64; 2]>,
    /// The change as a share of the baseline's mean: -0.5 is half as much.
    pub relative: Option<f64>,
    /// Whether the interval leaves out zero.
    pub clear: bool,
    /// How the variant's attempts compare with the baseline's one by one. It says nothing of the
    /// mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairs: Option<EffortPairs>,
}

/// Each of the variant's attempts, set against one of the baseline's at the same case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EffortPairs {
    /// Pairs in which the variant took less.
    pub less: u32,
    /// Pairs in which it took more.
    pub more: u32,
    /// Pairs in which both took the same.
    pub same: u32,
    /// Whether `less` and `more` differ by more than chance would explain.
    pub clear: bool,
}

/// An arm that explains a variant's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DiagnosticArm {
    /// The control against itself.
    Control,
    /// A skill of the same length that says nothing of use.
    Placebo,
    /// The skill, with the prompt telling the agent to use it.
    Prompted,
    /// The skill's text as an always-on rule.
    AsRule,
}

/// What the diagnostic arms say about a variant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The eval's name.
    pub eval: String,
    /// The agent and its model; `all` when pooled.
    pub harness: HarnessId,
    /// The variant that the arms explain.
    pub variant: String,
    /// The reading.
    pub finding: Finding,
    /// The reading as a sentence or two, with what to do next.
    pub message: String,
}

/// A reading of the diagnostic arms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    /// The variant helps as it is.
    Works,
    /// The body helps when the agent is made to read it, and the agent does not reach for it.
    BadDescription,
    /// The body helps when the agent is made to read it, and the agent sent the model only the
    /// skill's name.
    Undescribed,
    /// The body does not help even when the agent is made to read it.
    BadBody,
    /// A placebo helps about as much.
    Placebo,
    /// The control differs from itself.
    Noisy,
    /// The arms do not tell yet.
    Unclear,
}

/// One cause of a run's verdict being `FAIL` or `ERROR`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    /// The rule that applied.
    pub kind: ReasonKind,
    /// The eval that it concerns, if one.
    pub eval: Option<String>,
    /// The cause as a sentence.
    pub message: String,
}

/// The rules that keep a run from passing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReasonKind {
    /// No attempt was scored.
    NothingRan,
    /// An attempt ended in `error`.
    AttemptError,
    /// A budget or an interruption left planned attempts unrun.
    Unfinished,
    /// An arm was not what it says, or lost tries could have made a verdict.
    Withheld,
    /// Work that was asked for could not be loaded, or could not be graded again.
    LeftOut,
    /// A variant hurt.
    Hurt,
    /// A cell is under `gate.min_pass_rate`.
    MinPassRate,
    /// An interval reaches under `gate.min_lift`.
    MinLift,
    /// A variant could be worse by more than `gate.max_loss`.
    MaxLoss,
    /// A variant never passed, in an eval with no gate.
    NeverPassed,
    /// An attempt failed, in an eval with no gate and no control to compare.
    AttemptFailed,
    /// `--fail-fast` stopped the run at a failure.
    FailFast,
}

impl ReasonKind {
    /// The verdict that the rule gives.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::NothingRan
            | Self::AttemptError
            | Self::Unfinished
            | Self::Withheld
            | Self::LeftOut => Verdict::Error,
            _ => Verdict::Fail,
        }
    }
}
