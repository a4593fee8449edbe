//! A whole run.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, Cause, Cell, Comparison, Diagnosis, EvalInfo, GitState, HarnessInfo, Outcome,
    QuestionResult, Reason, SandboxInfo, Settings, TestCounts, Usage, is_default,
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

/// Why a run started no more attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CutShort {
    pub cause: Cause,
    /// The cause, in one line.
    pub reason: String,
}

/// Work that a run was asked for, and could not do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// The case, eval or skill.
    pub name: String,
    /// How many cases it stands for; 1 where that is unknown.
    pub cases: u32,
    /// Why, in one line.
    pub reason: String,
}

/// The record of one `evalctl run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// The version of the format in which it was written.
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
    /// Under `--until-clear`, why attempts were left unstarted. Such a run has no entries for them.
    /// For a rescore, why not all the work was graded again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<CutShort>,
    /// What was asked for and is not in `evals`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// The label that `--note` gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// For a run that reused attempts: the command that asks the same question on fresh ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirm_command: Option<String>,
    /// A scripted model played the provider. Such a record never counts as a result.
    #[serde(default)]
    pub rehearsal: bool,
    /// Set when it is read from a copy that holds less than all of its evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinned_to: Option<crate::store::Keep>,
    /// The run whose stored work this one graded again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rescored_from: Option<String>,
    /// Set in a step of `ablate` or `improve`. Its arms are not the evals' own, so it counts in no
    /// history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub study: Option<Box<crate::Study>>,
    /// How many attempts were planned. Once a run under `--until-clear` has ended, it counts only
    /// those that ran or were due. The next five counts are of attempts too.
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
    /// All that this run is known to have spent: agents, retries and the judge. Null when nothing
    /// is known.
    pub usage: Option<Usage>,
    /// What the trivial calls used that tested whether the judge or a provider answers. It is part
    /// of `usage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe_usage: Option<Usage>,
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
    /// For a variant that several evals share: one comparison over all their cases, with `all` as
    /// its `eval`. It decides the verdict and the gates only with `settings.suite`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overall: Vec<Comparison>,
    /// What the diagnostic arms say, where any ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnoses: Vec<Diagnosis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<QuestionResult>,
    /// A person's answers to the judge's questions. Those given after the run are kept beside its
    /// record, and join it when it is read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<crate::Label>,
    /// How well the judge agrees with `labels`, in each arm that has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agreement: Vec<crate::Agreement>,
    /// For a rescore of a labelled run: which of the two judges agrees better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judges_compared: Option<crate::JudgesCompared>,
    /// The last try of each attempt, in order of `id`.
    pub attempts: Vec<Attempt>,
    /// Earlier tries that went unscored. They count towards `usage`, and enter no rate.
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

        self.passed = self.count(Outcome::Pass);
        self.failed = self.count(Outcome::Fail);
        self.errors = self.count(Outcome::Error);
        self.skipped = self.count(Outcome::Skipped);
        self.cancelled = self.count(Outcome::Cancelled);
        self.total = self.total.max(self.attempts.len() as u32);

        let checks = self.attempts.iter().flat_map(|attempt| &attempt.checks);
        self.tests = TestCounts::total(checks.filter_map(|check| check.tests.as_ref()));
        self.usage = self.spending();
        // An empty `sum` of floats is -0.0, which would be stored with its sign.
        self.waiting_seconds = self
            .fresh_tries()
            .fold(0.0, |sum, attempt| sum + attempt.waiting_seconds);
    }

    fn count(&self, outcome: Outcome) -> u32 {
        self.attempts
            .iter()
            .filter(|attempt| attempt.outcome == outcome)
            .count() as u32
    }

    /// The tries in which an agent worked for this run, and not for an earlier one.
    fn fresh_tries(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts
            .iter()
            .chain(&self.retried)
            .filter(|attempt| attempt.reused_from.is_none())
    }

    fn spending(&self) -> Option<Usage> {
        let by_agents = self
            .fresh_tries()
            .flat_map(|attempt| [attempt.usage, attempt.stand_in_usage]);
        // Reused work is graded again, so its judge is paid by this run.
        let by_judge = self
            .attempts
            .iter()
            .chain(&self.retried)
            .map(|attempt| attempt.judge_usage);
        let by_questions = self.questions.iter().map(|question| question.usage);
        let mut usage = Usage::total(
            by_agents
                .chain(by_judge)
                .chain(by_questions)
                .chain([self.probe_usage]),
        )?;
        // An agent that worked at an unknown cost makes the whole cost unknown, not smaller.
        if self
            .fresh_tries()
            .any(|attempt| self.went_unmetered(attempt))
        {
            usage.usd = None;
        }
        Some(usage)
    }

    fn went_unmetered(&self, attempt: &Attempt) -> bool {
        let calls_a_model =
            |harness: &HarnessInfo| harness.id == attempt.harness && harness.provider.is_some();
        attempt.stop.is_some()
            && attempt.usage.is_none()
            && self.harnesses.iter().any(calls_a_model)
    }

    /// Whether it counts in history, comparisons and SQL. A rescore that stopped short would
    /// otherwise take the place of the whole run that it came from.
    pub fn is_result(&self) -> bool {
        let stopped_short = self.cut_short.is_some() || self.state != RunState::Finished;
        let is_partial_rescore = self.rescored_from.is_some() && stopped_short;
        !self.rehearsal && !is_partial_rescore && self.study.is_none()
    }

    /// `3 of 4 ran`, in cases, when work was left out.
    pub fn share_that_ran(&self) -> Option<String> {
        if self.left_out.is_empty() {
            return None;
        }
        let ran: usize = self.evals.iter().map(|eval| eval.cases.len()).sum();
        let left_out: usize = self.left_out.iter().map(|it| it.cases as usize).sum();
        Some(format!("{ran} of {} ran", ran + left_out))
    }

    pub fn eval(&self, name: &str) -> Option<&EvalInfo> {
        self.evals.iter().find(|eval| eval.name == name)
    }
}
