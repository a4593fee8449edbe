//! Checks: what an attempt is graded on. `score` runs them.

use std::collections::BTreeMap;
use std::time::Duration;

use evalctl_base::tree::Tree;
use serde::Serialize;

use super::{Globs, Location, Matcher, hash};
use crate::script::{self, Script};

/// One thing that must hold after a turn.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The `name` given, or one made from the check itself. Unique in its case, and the same in
    /// every case.
    pub name: String,
    pub kind: CheckKind,
    /// It is reported, and decides nothing.
    pub advisory: bool,
    /// It passes when its claim is shown false. A claim that is not shown passes neither way.
    pub not: bool,
    /// It was written for the whole eval or case and not under a turn, so it sees every turn's
    /// transcript and usage.
    pub whole_attempt: bool,
    /// How much it counts in the attempt's score. `None` is 1, and the reader stores a written 1
    /// so too, which keeps the hash.
    pub weight: Option<f64>,
    /// Set only where it differs from the kind's default; see [`Self::is_veto`].
    #[serde(serialize_with = "hash::switch")]
    pub veto: Option<bool>,
    /// It speaks of this skill itself, so it applies only in an arm that has it.
    pub needs_skill: Option<String>,
    #[serde(skip)]
    pub at: Location,
}

impl Check {
    /// Far above real use, and far below what would overflow a sum of weights.
    pub(crate) const MAX_WEIGHT: f64 = 1e6;

    pub fn new(name: impl Into<String>, kind: CheckKind) -> Self {
        Self {
            name: name.into(),
            kind,
            advisory: false,
            not: false,
            whole_attempt: true,
            weight: None,
            veto: None,
            needs_skill: None,
            at: Location::default(),
        }
    }

    /// Whether its failure makes the attempt's score 0. That is the default for `frozen`, so that
    /// a cheat earns nothing.
    pub fn is_veto(&self) -> bool {
        let by_default = matches!(self.kind, CheckKind::Frozen(_));
        !self.advisory && self.veto.unwrap_or(by_default)
    }

    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// What a check looks at.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    Run(RunCheck),
    Tests(TestsCheck),
    File(FileCheck),
    Frozen(FrozenCheck),
    Changed(ChangedCheck),
    Diff(DiffCheck),
    /// The final message matches.
    Reply(Matcher),
    Ran(RanCheck),
    Tool(ToolCheck),
    /// The skill of this name was loaded.
    Skill(String),
    Mcp(McpCheck),
    /// The calls of all mocked MCP tools match, as lines of JSON. Only a plugin's grader has it.
    MockCalls(Matcher),
    Request(RequestCheck),
    Within(WithinCheck),
    Http(HttpCheck),
    Scorer(ScorerCheck),
    Judge(JudgeCheck),
    /// A Harbor task's verifier. Eval files have no key for it.
    Reward(RewardCheck),
}

impl CheckKind {
    /// The files that it puts in the sandbox once the agent has finished.
    pub fn hidden_files(&self) -> Option<&Tree> {
        match self {
            Self::Reward(reward) => Some(&reward.files),
            other => other.exec().map(|exec| &exec.files),
        }
    }

    /// The key that users write for this kind.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Tests(_) => "tests",
            Self::File(_) => "file",
            Self::Frozen(_) => "frozen",
            Self::Changed(_) => "changed",
            Self::Diff(_) => "diff",
            Self::Reply(_) => "reply",
            Self::Ran(_) => "ran",
            Self::Tool(_) => "tool",
            Self::Skill(_) => "skill",
            Self::Mcp(_) | Self::MockCalls(_) => "mcp",
            Self::Request(_) => "request",
            Self::Within(_) => "within",
            Self::Http(_) => "http",
            Self::Scorer(_) => "scorer",
            Self::Judge(_) => "judge",
            Self::Reward(_) => "reward",
        }
    }

    /// How its command runs, for the kinds that have one.
    pub fn exec(&self) -> Option<&Exec> {
        match self {
            Self::Run(RunCheck { exec, .. })
            | Self::Tests(TestsCheck { exec, .. })
            | Self::Scorer(ScorerCheck { exec, .. }) => Some(exec),
            _ => None,
        }
    }
}

/// How a check's command runs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Exec {
    /// Hidden files, put in the workspace first. Only checks of the last turn have any.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// The folder to run in, from the workspace's top.
    pub dir: Option<String>,
    #[serde(serialize_with = "script::own_variables")]
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    /// The Compose service to run in, instead of the sandbox.
    pub service: Option<String>,
}

/// `run`: a shell command exits with `exit`, and its output matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RunCheck {
    pub command: Script,
    pub exit: i32,
    pub matcher: Matcher,
    pub exec: Exec,
}

/// `tests`: a runner's report shows that at least `min` tests ran and none failed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TestsCheck {
    pub runner: Runner,
    /// A shell command that starts a built-in runner in place of the usual one, such as `uv run
    /// pytest`.
    pub command: Option<Script>,
    /// Extra arguments for the runner.
    pub args: Vec<String>,
    /// Tests that must be among those that pass.
    pub require: Vec<String>,
    /// Tests that need not run, though they are hidden, frozen or failed before. `*` is all.
    pub may_skip: Vec<String>,
    /// Tests whose failure counts as a skip.
    pub may_fail: Vec<String>,
    /// Set where a commit's tests replace the workspace's. Its files are among those of `exec`.
    pub suite: Option<TestSuite>,
    /// The least number of tests; 1 when unset.
    pub min: Option<u32>,
    /// Ask the runner to measure coverage. Always set with `min_coverage`.
    pub coverage: bool,
    /// The least coverage, in percent.
    pub min_coverage: Option<f64>,
    pub exec: Exec,
}

/// What must go, or be put back, before a commit's tests can run on other work.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TestSuite {
    /// A file that matches, and that the commit lacks, is removed.
    pub paths: Globs,
    /// By path, the tests inside each Rust source file. They replace those that the file has.
    pub inline: BTreeMap<String, String>,
}

/// What runs the tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    #[default]
    Pytest,
    Jest,
    Vitest,
    Mocha,
    Playwright,
    Node,
    Cargo,
    Go,
    /// Any shell command that writes JUnit XML to `$EVALCTL_JUNIT`, or to `report`, a path from the
    /// folder that it runs in.
    Junit {
        command: Script,
        report: Option<String>,
    },
}

impl Runner {
    /// The runners with an adapter.
    pub const BUILT_IN: [Self; 8] = [
        Self::Pytest,
        Self::Jest,
        Self::Vitest,
        Self::Mocha,
        Self::Playwright,
        Self::Node,
        Self::Cargo,
        Self::Go,
    ];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Pytest => "pytest",
            Self::Jest => "jest",
            Self::Vitest => "vitest",
            Self::Mocha => "mocha",
            Self::Playwright => "playwright",
            Self::Node => "node",
            Self::Cargo => "cargo",
            Self::Go => "go",
            Self::Junit { .. } => "junit",
        }
    }
}

/// `file`: it exists and matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FileCheck {
    /// From the workspace's top, or absolute.
    pub path: String,
    pub matcher: Matcher,
    /// In lower-case hex.
    pub sha256: Option<String>,
}

/// `frozen`: nothing that matches was changed, added or deleted.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FrozenCheck {
    pub globs: Globs,
    /// These may change all the same, even if they are a runner's hook or configuration files.
    pub except: Globs,
}

/// `changed`: each glob has a change.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ChangedCheck {
    pub globs: Globs,
    /// Nothing else has a change.
    pub only: bool,
    /// Set for another tool's grader, to what `globs` mean there. The check then holds when the path
    /// of an added file matches this.
    #[serde(skip)]
    pub created: Option<regex::Regex>,
}

/// `diff`: the patch matches and is small enough.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DiffCheck {
    pub matcher: Matcher,
    pub max_files: Option<u64>,
    /// Lines added plus lines removed.
    pub max_lines: Option<u64>,
}

/// How many matching events the transcript must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Times {
    pub min: u64,
    pub max: Option<u64>,
}

impl Default for Times {
    fn default() -> Self {
        Self { min: 1, max: None }
    }
}

impl Times {
    pub fn allows(&self, count: u64) -> bool {
        count >= self.min && self.max.is_none_or(|max| count <= max)
    }
}

/// `ran`: the agent ran a shell command that matches. `ran = "text"` is `contains`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RanCheck {
    pub matcher: Matcher,
    pub times: Times,
}

/// A tool by name, and what its input, as JSON, must match.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub matcher: Matcher,
}

/// `tool`: the agent made such a call.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ToolCheck {
    pub call: ToolCall,
    pub times: Times,
    /// This call was made too, and its first comes after the first of `call`.
    pub before: Option<ToolCall>,
}

/// `mcp = "server"` or `"server/tool"`: the agent called it, with input that matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct McpCheck {
    pub server: String,
    pub tool: Option<String>,
    pub matcher: Matcher,
    /// Only calls that succeeded count, or with `false` only those that failed.
    #[serde(serialize_with = "hash::switch")]
    pub ok: Option<bool>,
    /// Only calls whose result matches count.
    pub result: Option<Matcher>,
    pub times: Times,
}

/// `request = "POST host/path"`: a mocked host got such a request, with a body that matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RequestCheck {
    pub request: crate::RequestPattern,
    /// Its `server` is the host.
    pub call: McpCheck,
}

/// `within`: none of these is exceeded. At least one is set.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct WithinCheck {
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    pub tool_calls: Option<u64>,
    pub tool_errors: Option<u64>,
    pub time: Option<Duration>,
}

/// `http`: a server in the sandbox answers with `status`, and its body matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct HttpCheck {
    /// A valid `http://` URL.
    pub url: String,
    /// In capitals.
    pub method: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
    pub status: u16,
    pub matcher: Matcher,
    /// How long to wait for the server.
    pub timeout: Option<Duration>,
}

/// `scorer`: a shell command prints JSON with `ok` true.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ScorerCheck {
    pub command: Script,
    pub exec: Exec,
}

/// `judge`: a model's score reaches the threshold. What is unset comes from the project's
/// `[judge]`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JudgeCheck {
    pub question: String,
    /// `provider/model`.
    pub model: Option<String>,
    pub threshold: Option<f64>,
    pub votes: Option<u32>,
    /// Show the judge the transcript too.
    pub transcript: bool,
    /// Show the judge these files of the workspace too: paths or globs, images included.
    pub files: Globs,
    /// What a good answer looks like, in prose.
    pub reference: Option<String>,
}

/// A Harbor verifier: `/tests/test.sh` leaves rewards in `/logs/verifier`. It passes when `reward`,
/// or without that key every reward, is at least 1. Failing ends the attempt only by `min_reward`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RewardCheck {
    /// Put at [`Self::folder`], after any turn. Empty when the image already holds them.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// Who runs it; the agent's user when unset.
    pub user: Option<String>,
    #[serde(serialize_with = "script::own_variables")]
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    /// Later turns are skipped when one of these rewards is missing or lower.
    pub min_reward: BTreeMap<String, f64>,
    /// Its files go to `/verifier`, as BenchFlow's tasks expect.
    pub in_verifier_folder: bool,
}

impl RewardCheck {
    /// Where its files are in the sandbox.
    pub fn folder(&self) -> &'static str {
        if self.in_verifier_folder {
            "/verifier"
        } else {
            "/tests"
        }
    }
}
