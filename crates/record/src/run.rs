//! A whole run.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, Cell, Comparison, Diagnosis, EvalInfo, GitState, HarnessInfo, Outcome, QuestionResult,
    Reason, SandboxInfo, Settings, TestCounts, Usage, is_default,
};

/// The answer for a run, or for one eval in it. A later one beats an earlier one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    Fail,
    #[default]
    Error,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Error => 2,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::Error => "ERROR",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    #[default]
    Running,
    Finished,
    /// A signal stopped it, and it saved what it had.
    Interrupted,
    /// Its process died. The attempts that had finished are here.
    Killed,
}

/// The record of one `evalctl run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// The version of this format.
    pub format: u32,
    /// The start time and a random part, so that ids sort by time.
    pub run_id: String,
    /// When the run started.
    #[schemars(with = "String")]
    pub timestamp: Timestamp,
    pub verdict: Verdict,
    pub exit_code: u8,
    /// Why the verdict is not `PASS`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    pub state: RunState,
    /// A scripted model played the provider. Such a record never counts as a result.
    #[serde(default)]
    pub rehearsal: bool,
    /// The run whose stored work this one graded again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rescored_from: Option<String>,
    /// How many attempts were planned. The next five counts are of attempts too.
    pub total: u32,
    pub passed: u32,
    pub failed: u32,
    pub errors: u32,
    pub skipped: u32,
    pub cancelled: u32,
    /// The tests of all `tests` checks, where any ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestCounts>,
    pub duration_seconds: f64,
    /// Time that attempts spent waiting on rate limits, added up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_seconds: f64,
    /// All that is known to have been spent: agents, retries and the judge. Null when nothing is known.
    pub usage: Option<Usage>,
    /// The version of evalctl that wrote this.
    pub evalctl_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<GitState>,
    pub sandbox: SandboxInfo,
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub harnesses: Vec<HarnessInfo>,
    pub evals: Vec<EvalInfo>,
    pub cells: Vec<Cell>,
    pub comparisons: Vec<Comparison>,
    /// For a variant that several evals share: one comparison over all their cases, with `all` as its `eval`. It
    /// decides no verdict and no gate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overall: Vec<Comparison>,
    /// What the diagnostic arms say, where any ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnoses: Vec<Diagnosis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<QuestionResult>,
    /// The last try of each attempt, in order of `id`.
    pub attempts: Vec<Attempt>,
    /// Earlier tries that went unscored. They count towards `usage` and nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retried: Vec<Attempt>,
}

impl Record {
    /// A new run's id.
    pub fn new_id(timestamp: Timestamp) -> String {
        format!(
            "{}_{}",
            timestamp.strftime("%Y%m%dT%H%M%SZ"),
            uuid::Uuid::new_v4()
        )
    }

    /// Puts the attempts in order, and derives the counts and totals from them.
    pub fn tally(&mut self) {
        self.attempts.sort_by_key(|attempt| attempt.id);
        self.retried
            .sort_by_key(|attempt| (attempt.id, attempt.retries));

        let count = |outcome| {
            self.attempts
                .iter()
                .filter(|attempt| attempt.outcome == outcome)
                .count() as u32
        };
        (self.passed, self.failed, self.errors) = (
            count(Outcome::Pass),
            count(Outcome::Fail),
            count(Outcome::Error),
        );
        (self.skipped, self.cancelled) = (count(Outcome::Skipped), count(Outcome::Cancelled));
        self.total = self.total.max(self.attempts.len() as u32);

        let checks = self.attempts.iter().flat_map(|attempt| &attempt.checks);
        self.tests = TestCounts::total(checks.filter_map(|check| check.tests.as_ref()));

        let tries = || self.attempts.iter().chain(&self.retried);
        let by_attempts = tries().flat_map(|attempt| [attempt.usage, attempt.judge_usage]);
        self.usage =
            Usage::total(by_attempts.chain(self.questions.iter().map(|question| question.usage)));
        // An agent that worked at an unknown cost makes the whole cost unknown, not smaller.
        if let Some(usage) = &mut self.usage
            && tries().any(|attempt| {
                attempt.stop.is_some()
                    && attempt.usage.is_none()
                    && self
                        .harnesses
                        .iter()
                        .any(|harness| harness.id == attempt.harness && harness.provider.is_some())
            })
        {
            usage.usd = None;
        }
        self.waiting_seconds = tries().fold(0.0, |sum, attempt| sum + attempt.waiting_seconds);
    }

    pub fn eval(&self, name: &str) -> Option<&EvalInfo> {
        self.evals.iter().find(|eval| eval.name == name)
    }
}
