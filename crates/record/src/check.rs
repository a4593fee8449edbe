//! What each check found.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Blob, Outcome, Usage, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub name: String,
    /// The key that says its kind, such as `run` or `frozen`.
    pub kind: CheckType,
    /// Changes whenever the check's definition does.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hash: String,
    /// The turn that it graded, from 1.
    pub turn: u32,
    pub outcome: Outcome,
    /// What was expected and what was found, in a line or two.
    pub message: String,
    /// Nothing shows whether its claim holds: the evidence was cut, unreadable or missing, or the
    /// check did not run to its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_shown: bool,
    /// Its scorer crashed just as it does on the untouched workspace, and named nothing that the
    /// agent left undone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashed_as_before: bool,
    /// It is reported, and decides nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
    /// It names what only a variant installs, so it stays out of the compared outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant_only: bool,
    /// How much it counts in the attempt's score; 1 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// If it fails, the attempt's score is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub veto: bool,
    /// The share of its weight that it earned, from 0 to 1. When absent, a pass earns 1 and a
    /// failure 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credit: Option<f64>,
    /// The head and tail of what its command printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestCounts>,
    /// The first few tests that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_tests: Vec<TestCase>,
    /// The files of tests that the runner could not load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unloaded: Vec<String>,
    /// Every test's result, as a JSON list with the fields of `failed_tests`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_results: Option<Blob>,
    /// The folder that the tests ran in, from the eval's own, where the workspace was a folder of
    /// the project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests_folder: Option<String>,
    /// What a judge, a scorer or a verifier gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// A scorer's findings, or the paths that broke a `frozen` or `changed` check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// A Harbor verifier's rewards, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<Judgement>,
    /// `rescore` could not grade it again. It keeps its earlier outcome, or is skipped if it had
    /// none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_redone: bool,
}

impl CheckResult {
    /// How much it counts in the attempt's score.
    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    /// The share of its weight that it earned; `None` unless it passed or failed.
    pub fn earned(&self) -> Option<f64> {
        let by_outcome = match self.outcome {
            Outcome::Pass => 1.0,
            Outcome::Fail => 0.0,
            Outcome::Error | Outcome::Skipped | Outcome::Cancelled => return None,
        };
        Some(self.credit.unwrap_or(by_outcome).clamp(0.0, 1.0))
    }
}

/// The kind of a check, named by its key in an eval file. `reward` is a Harbor task's verifier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckType {
    #[default]
    Run,
    Tests,
    File,
    Frozen,
    Changed,
    Diff,
    Reply,
    Ran,
    Tool,
    Skill,
    Mcp,
    Within,
    Http,
    Request,
    Scorer,
    Judge,
    Reward,
}

impl CheckType {
    /// As it is stored.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Tests => "tests",
            Self::File => "file",
            Self::Frozen => "frozen",
            Self::Changed => "changed",
            Self::Diff => "diff",
            Self::Reply => "reply",
            Self::Ran => "ran",
            Self::Tool => "tool",
            Self::Skill => "skill",
            Self::Mcp => "mcp",
            Self::Within => "within",
            Self::Http => "http",
            Self::Request => "request",
            Self::Scorer => "scorer",
            Self::Judge => "judge",
            Self::Reward => "reward",
        }
    }
}

impl fmt::Display for CheckType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

/// How one test ended. One that is expected to fail counts as skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TestOutcome {
    Pass,
    Fail,
    Skipped,
}

/// One test of a `tests` check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TestCase {
    /// As its runner names it, with its file or class in front.
    pub name: String,
    /// From the folder that the runner ran in, where the report says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line of `file` at which it failed, where the report says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub outcome: TestOutcome,
    /// Why it failed or was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What the judge was shown for one check, and what it said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    /// As `provider/model`.
    pub model: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub question: String,
    /// The least score that passes.
    pub threshold: f64,
    /// The whole text that it was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Blob>,
    /// The images that it was sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<JudgedImage>,
    /// What was left out of the evidence. The judge is told the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<String>,
    /// Every reply, those without a valid verdict too.
    pub votes: Vec<Vote>,
    /// What all of them used; null when that is unknown. A call that several checks shared counts
    /// under the first.
    pub usage: Option<Usage>,
}

/// An image that the judge saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JudgedImage {
    pub path: String,
    pub content: Blob,
}

/// One reply of the judge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    /// From 0 to 1. Absent without a valid verdict, and for a question about a pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasons: String,
    /// The words of the evidence that it rests on. Only those that are really there are kept.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub quote: String,
    /// Why the reply does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The reply as it came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Blob>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestCounts {
    pub total: u32,
    pub passed: u32,
    pub failed: u32,
    pub skipped: u32,
    /// Null when the runner reported none.
    pub coverage_percent: Option<f64>,
}

impl TestCounts {
    /// Adds up the counts, and takes the mean of the coverage figures.
    pub fn total<'a>(parts: impl Iterator<Item = &'a TestCounts>) -> Option<TestCounts> {
        let parts: Vec<_> = parts.collect();
        let sum = |count: fn(&TestCounts) -> u32| parts.iter().map(|part| count(part)).sum();
        let coverage: Vec<f64> = parts
            .iter()
            .filter_map(|part| part.coverage_percent)
            .collect();
        if parts.is_empty() {
            return None;
        }
        let mut coverage_percent = None;
        if !coverage.is_empty() {
            coverage_percent = Some(coverage.iter().sum::<f64>() / coverage.len() as f64);
        }
        Some(TestCounts {
            total: sum(|part| part.total),
            passed: sum(|part| part.passed),
            failed: sum(|part| part.failed),
            skipped: sum(|part| part.skipped),
            coverage_percent,
        })
    }
}

/// The judge's answers to one of an eval's `questions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuestionResult {
    pub eval: String,
    pub question: String,
    /// The judge, as `provider/model`.
    #[serde(default)]
    pub model: String,
    /// Results of the pairs that share a harness and differ in their environment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_environment: Vec<Standing>,
    /// Results of the pairs that share an environment and differ in their harness.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_harness: Vec<Standing>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<Pair>,
    pub usage: Option<Usage>,
}

/// How one environment or harness did in its pairs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Standing {
    pub name: String,
    pub wins: u32,
    pub losses: u32,
    pub ties: u32,
    /// Pairs for which the judge gave no valid answer.
    pub errors: u32,
}

/// Two attempts at one case, which the judge compared in both orders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    /// An attempt's `id`.
    pub first: u32,
    /// The other attempt's `id`.
    pub second: u32,
    pub winner: Winner,
    /// What the judge was sent, in each order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Blob>,
    /// What it replied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub votes: Vec<Vote>,
}

/// Which attempt of a pair did better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Winner {
    First,
    Second,
    /// The judge called it a tie, or its answers in the two orders disagree.
    Tie,
    /// The judge gave no valid answer.
    #[default]
    Error,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_that_a_record_can_hold_is_read_and_written_by_its_name() {
        let names = "run tests file frozen changed diff reply ran tool skill mcp within http scorer judge reward";
        for name in names.split(' ') {
            let kind: CheckType = serde_json::from_value(json!(name)).unwrap();
            assert_eq!(json!(kind), name);
            assert_eq!(kind.to_string(), name);
        }
    }
}
