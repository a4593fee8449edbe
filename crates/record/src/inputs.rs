//! What went into a run: enough to trust it, repeat it, and name what differs from another.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HarnessId;
use super::{DiagnosticArm, Fingerprints, LiftMeasure, Verdict, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GitState {
    pub commit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The working tree differed from the commit.
    pub dirty: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxInfo {
    /// `docker`, `local` or `kubernetes`.
    pub kind: String,
    /// Whether the agent was kept from the host and the network.
    pub isolated: bool,
    /// The engine and its version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    /// How many attempts ran at once.
    pub jobs: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Comparisons could stop early, and each eval's `runs` was the cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until_clear: bool,
    /// The evals that share a variant gave one verdict, which is in the record's `overall`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suite: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fail_fast: bool,
    /// The user let the run pass though some of its work is in `left_out`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_partial: bool,
    /// The run's budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: BudgetInfo,
    /// The judge, where any check or question used one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<JudgeInfo>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetInfo {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JudgeInfo {
    /// As `provider/model`.
    pub model: String,
    pub threshold: f64,
    pub votes: u32,
}

/// An agent with a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HarnessInfo {
    /// The name that attempts use, such as `agent:model`.
    pub id: HarnessId,
    pub agent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The model that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// Whether the provider's own web search was allowed.
    #[serde(default)]
    pub web_search: bool,
    /// A hash of the harness's definition.
    pub hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EvalInfo {
    pub name: String,
    /// The names under which earlier runs may have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    /// Relative to the project's root.
    pub file: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub verdict: Verdict,
    /// A hash of its prompts, cases and checks. Each environment has its own.
    pub hash: String,
    /// The repeats planned for each case and cell.
    pub runs: u32,
    pub timeout_seconds: f64,
    /// Each attempt's own budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: BudgetInfo,
    /// Whether any variant ran beside one of its baselines.
    pub compared: bool,
    /// The path that `--try` named, from the top of the repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tried: Option<String>,
    /// Its control was the variant's older version, as `--against` makes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compares_versions: bool,
    /// It was a regression gate: each case ran twice, and on only while the variant did worse.
    /// `runs` was the cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regression_gate: bool,
    /// The figure that decides its comparisons.
    #[serde(default)]
    pub measure: LiftMeasure,
    /// An interval within this distance of 0 means "no effect".
    pub margin: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gate: GateInfo,
    /// The `id` of each harness that it ran with, but for those that only a variant's `runs_on`
    /// names.
    pub harnesses: Vec<HarnessId>,
    pub cases: Vec<CaseInfo>,
    /// The environments that ran, the control first.
    pub environments: Vec<EnvironmentInfo>,
    /// Absent in the records of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprints: Option<Fingerprints>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateInfo {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_pass_rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_lift: Option<f64>,
    /// The most by which a variant may be worse than its baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_loss: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseInfo {
    pub name: String,
    /// The names under which earlier runs may have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    /// The start of each turn's prompt. Transcripts have all of it.
    pub prompts: Vec<String>,
    /// A hash of what the agent is asked and given, without any check. Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Set where the case passes or fails as a whole, by most of its runs, as a trigger query does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub majority: Option<Majority>,
}

/// How many of a case's runs must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Majority {
    AtLeastHalf,
    MoreThanHalf,
}

impl Majority {
    pub fn is_met(self, passed: u32, failed: u32) -> bool {
        match self {
            Self::AtLeastHalf => passed >= failed,
            Self::MoreThanHalf => passed > failed,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvironmentInfo {
    pub name: String,
    /// The names under which earlier runs may have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    /// Set on a diagnostic arm. Such an arm never decides the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnostic: Option<DiagnosticArm>,
    /// The variant that a diagnostic arm explains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explains: Option<String>,
    /// The environments that it is compared with; the control when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baselines: Option<Vec<String>>,
    /// What the agent is asked, where `{prompt}` stands for the case's own prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// For each of the eval's harnesses that it replaces, the `id` of the one that it runs on
    /// instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runs_on: BTreeMap<HarnessId, HarnessId>,
    /// A hash of all that the agent finds.
    pub hash: String,
    /// The base image's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The base image's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    pub workspace: Content,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<Content>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Content>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp: Vec<Content>,
    /// The MCP servers that it lists and that cannot run in a sandbox, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub servers_left_out: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<Content>,
    /// For each harness, what it could not be given of the plugins, or of a case's limits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub not_taken: BTreeMap<HarnessId, Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// Absent where the sandbox enforces none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<LimitsInfo>,
}

/// A workspace, skill, rule or MCP server, by content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    pub name: String,
    pub hash: String,
    /// The commit that its git ref resolved to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// A rule's text, or a skill's Markdown files one after another. Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<crate::Blob>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LimitsInfo {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub pids: u64,
}
