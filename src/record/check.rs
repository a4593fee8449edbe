//! What each check found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Usage, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub name: String,
    /// The key that says its kind, such as `run` or `frozen`.
    pub kind: String,
    /// The turn that it graded, from 1.
    pub turn: u32,
    pub outcome: Outcome,
    /// What was expected and what was found, in a line or two.
    pub message: String,
    /// It is reported, and decides nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
    /// It names what only a variant installs, so it stays out of the compared outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant_only: bool,
    /// The head and tail of what its command printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestCounts>,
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
        let coverage: Vec<f64> = parts.iter().filter_map(|part| part.coverage_percent).collect();
        (!parts.is_empty()).then(|| TestCounts {
            total: sum(|part| part.total),
            passed: sum(|part| part.passed),
            failed: sum(|part| part.failed),
            skipped: sum(|part| part.skipped),
            coverage_percent: (!coverage.is_empty()).then(|| coverage.iter().sum::<f64>() / coverage.len() as f64),
        })
    }
}

/// The judge's answers to one of an eval's `questions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuestionResult {
    pub eval: String,
    pub question: String,
    pub usage: Option<Usage>,
}
