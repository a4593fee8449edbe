//! One case in one cell, once.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HarnessId;
use super::{ArmId, Blob, CheckResult, Exposure, Mismatch, ServerUse, Traffic, Usage, is_default};

/// How an attempt or a check ended. Only `pass` and `fail` enter a rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    /// There was no fair try.
    Error,
    /// It was not needed, or does not apply.
    #[default]
    Skipped,
    /// An interrupt or the run's budget came first.
    Cancelled,
}

impl Outcome {
    pub fn is_scored(self) -> bool {
        matches!(self, Self::Pass | Self::Fail)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Error => "error",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Why an attempt was not scored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The image, the agent's install, `setup` or a service failed.
    Setup,
    /// The sandbox could not start, or died.
    Sandbox,
    /// The agent could not start, or never reached a model.
    Agent,
    /// The provider gave errors instead of replies.
    Provider,
    /// The provider rejected the key.
    KeyRejected,
    /// A skill, rule or MCP server is known not to have reached the model.
    NotOffered,
    /// A check or the judge could not run.
    Check,
    /// The simulated user, or a model that plays a mocked tool, gave no answer.
    StandIn,
    /// The machine let it down: a disk was full, or evalctl was suspended.
    Host,
    /// Its arm could get no verdict, so it was not paid for.
    Withheld,
    /// The run's budget was spent.
    RunBudget,
    /// The run was interrupted.
    Interrupted,
    /// `--fail-fast` made it needless.
    FailFast,
    /// `--until-clear` made it needless. Only records of format 1 hold such attempts.
    Settled,
}

/// Why the agent stopped working. It is a separate fact from the outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// It ended by itself, and reported no error.
    #[default]
    Finished,
    /// It ended by itself, with an error or a status other than 0.
    Failed,
    Timeout,
    OutOfMemory,
    /// It wrote more than its disk allowance.
    OutOfDisk,
    /// The attempt's own budget was spent.
    Budget,
    /// evalctl ended it; the attempt's `cause` says why.
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Its number in the run, from 1. Every try of one attempt has the same.
    pub id: u32,
    pub eval: String,
    pub case: String,
    /// The `id` of one of the record's `harnesses`.
    pub harness: HarnessId,
    /// `control`, or a variant's name.
    pub environment: String,
    /// Which repeat this is, from 1.
    pub run: u32,
    /// A hash of all that shaped what the agent did. Attempts with the same one are repeats of each
    /// other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// How many earlier tries went unscored. They are in the record's `retried`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    pub outcome: Outcome,
    /// The weighted share of its deciding checks that it earned, from 0 to 1; null when that is
    /// unknown.
    #[serde(default)]
    pub score: Option<f64>,
    /// Why it ended so, in one line.
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// How the last turn stopped; absent when the agent never started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// The model replied, but the agent called no tool and changed nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub started: Option<Timestamp>,
    /// Set when the agent's work was taken from an earlier run. Its `usage` was spent there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<ReusedFrom>,
    /// The checks of all turns, in order.
    pub checks: Vec<CheckResult>,
    /// What differs from the workspace after `setup`, when the last turn ended.
    pub changes: Vec<Change>,
    /// What the agent's model calls used; null when that is unknown.
    pub usage: Option<Usage>,
    /// What the judge used for this attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge_usage: Option<Usage>,
    /// What the models used that played the user, or a mocked tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in_usage: Option<Usage>,
    /// The models that the provider said it served.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served_models: Vec<String>,
    /// Each tool's calls; absent when the harness cannot report them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<ToolUse>>,
    /// What each MCP server saw, whatever the harness reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<ServerUse>,
    /// What each mocked host was asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mocks: Vec<crate::MockUse>,
    /// Whether each skill, rule and MCP server reached the model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exposure: Vec<Exposure>,
    /// How the traffic differed from what the arm says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mismatches: Vec<Mismatch>,
    /// The turns that ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<Turn>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traffic: Traffic,
    /// The phases, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<Phase>,
    /// Time spent waiting on a provider's rate limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_seconds: f64,
    /// The transcript of all turns, one JSON event a line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<Blob>,
    /// `changes` as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Blob>,
    /// What MCP servers logged, and output that is worth keeping when something failed, such as
    /// the agent's standard error or a service's log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Log>,
}

impl Attempt {
    pub fn arm(&self) -> ArmId {
        ArmId::new(&self.harness, &self.environment)
    }

    /// How many tries were lost before this one, in this run or in the one that it was reused from.
    pub fn earlier_lost_tries(&self) -> u32 {
        let elsewhere = self.reused_from.as_ref().map_or(0, |it| it.lost_tries);
        self.retries.saturating_add(elsewhere)
    }

    pub fn duration_seconds(&self) -> f64 {
        self.phases.iter().map(|phase| phase.seconds).sum()
    }

    /// How long the agent worked, without waiting on rate limits; `None` when it never started.
    pub fn agent_seconds(&self) -> Option<f64> {
        let turns = self
            .phases
            .iter()
            .filter(|phase| phase.name == PhaseName::Agent)
            .map(|phase| phase.seconds);
        turns
            .reduce(|a, b| a + b)
            .map(|seconds| (seconds - self.waiting_seconds).max(0.0))
    }

    pub fn server(&self, name: &str) -> Option<&ServerUse> {
        self.servers.iter().find(|server| server.name == name)
    }

    /// All that is known of its tools: what the harness reported, or else what the servers saw.
    pub fn known_tools(&self) -> Vec<ToolUse> {
        match &self.tools {
            Some(tools) => tools.clone(),
            None => self.servers.iter().flat_map(ToolUse::all_of).collect(),
        }
    }

    pub fn tool_calls(&self) -> Option<u32> {
        self.tools
            .as_ref()
            .map(|tools| tools.iter().map(|tool| tool.calls).sum())
    }
}

/// The attempt in which the agent did the work that a later run reused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReusedFrom {
    pub run_id: String,
    /// The attempt's `id` in that run.
    pub attempt: u32,
    /// When it started.
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// The tries that were lost in that run for this one to be had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_tries: u32,
}

/// One prompt and the agent's work on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    pub stop: Stop,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The start of the final message. The transcript has all of it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reply: String,
    /// What this turn's model calls used; absent when that is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The changes when this turn ended. The last turn's are the attempt's, and are not repeated
    /// here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The files that were written, from the oldest to the newest. Those in one list are of the
    /// same age. Empty where no order matters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_order: Vec<Vec<String>>,
    /// What a limit left out of this turn's changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<String>,
    /// The files that were made for the judge to see, and that `changes` does not cover: those
    /// outside the workspace, or below `ignore`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delivered: Vec<Change>,
    /// The simulated user had an answer to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// One path that differs from the workspace after `setup`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Relative to the workspace.
    pub path: String,
    pub change: ChangeKind,
    /// What was there after `setup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<FileState>,
    /// What was there when the turn ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<FileState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileState {
    /// The type and permission bits in octal: `100644` for a plain file, `120777` for a link.
    pub mode: String,
    pub bytes: u64,
    /// The hash of the real content, or of a link's target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The content; absent when a limit left it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Blob>,
    /// A secret was removed from the stored content, which therefore differs from the real one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redacted: bool,
}

/// The calls of one tool in an attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolUse {
    pub name: String,
    /// The MCP server that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// 0 for a server's tool that was never called.
    pub calls: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: u32,
    /// The size of all its results.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result_bytes: u64,
}

impl ToolUse {
    pub fn all_of(server: &ServerUse) -> impl Iterator<Item = ToolUse> {
        server.tools.iter().map(|tool| ToolUse {
            name: tool.name.clone(),
            server: Some(server.name.clone()),
            calls: tool.calls,
            errors: tool.errors,
            result_bytes: tool.result_bytes,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PhaseName {
    Start,
    Services,
    Agent,
    Capture,
    Checks,
    Judge,
    Cleanup,
}

impl PhaseName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Services => "services",
            Self::Agent => "agent",
            Self::Capture => "capture",
            Self::Checks => "checks",
            Self::Judge => "judge",
            Self::Cleanup => "cleanup",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Phase {
    pub name: PhaseName,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Log {
    pub name: String,
    pub content: Blob,
}
