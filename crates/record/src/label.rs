//! What a person answered to the judge's questions, and how well the judge agrees.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, CheckResult, HarnessId, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LabelAnswer {
    Yes,
    No,
    /// The person could not tell.
    Skip,
}

/// A person's answer to the question of one judge check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    /// An attempt's `id`.
    pub attempt: u32,
    /// The check's name.
    pub check: String,
    /// The question as it stood. The label does not hold for another.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub question: String,
    pub label: LabelAnswer,
}

impl Label {
    pub fn is_for(&self, attempt: &Attempt, check: &CheckResult) -> bool {
        let Some(judgement) = &check.judge else {
            return false;
        };
        // Format 1 did not keep the question by itself.
        let is_same_question = self.question.is_empty() || self.question == judgement.question;
        self.attempt == attempt.id && self.check == check.name && is_same_question
    }

    /// The label of a check, if it has one.
    pub fn of(labels: &[Label], attempt: &Attempt, check: &CheckResult) -> Option<LabelAnswer> {
        let found = labels.iter().rfind(|label| label.is_for(attempt, check));
        found.map(|label| label.label)
    }

    /// Whether the judge answered a check as the person did. `None` unless both said yes or no.
    pub fn agrees(labels: &[Label], attempt: &Attempt, check: &CheckResult) -> Option<bool> {
        let by_person = match Self::of(labels, attempt, check)? {
            LabelAnswer::Yes => true,
            LabelAnswer::No => false,
            LabelAnswer::Skip => return None,
        };
        Some(check.judge_said_yes()? == by_person)
    }
}

impl CheckResult {
    /// The judge's answer to the question, before any `not`. `None` unless it decided the check.
    pub fn judge_said_yes(&self) -> Option<bool> {
        let threshold = self.judge.as_ref()?.threshold;
        let score = self.score.filter(|_| self.outcome.is_scored())?;
        Some(score >= threshold)
    }
}

impl Record {
    /// Every check that the judge decided, in the attempts that were scored.
    pub fn judged_checks(&self) -> impl Iterator<Item = (&Attempt, &CheckResult)> {
        let scored = self.attempts.iter().filter(|it| it.outcome.is_scored());
        scored
            .flat_map(|attempt| attempt.checks.iter().map(move |check| (attempt, check)))
            .filter(|(_, check)| check.judge_said_yes().is_some())
    }
}

/// How often the judge answered as a person did, in one arm of one eval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agreement {
    pub eval: String,
    pub harness: HarnessId,
    pub environment: String,
    /// The checks to which the person said yes or no.
    pub labelled: u32,
    pub agreed: u32,
    /// The 95% interval of the share that agree.
    pub interval: [f64; 2],
    /// The checks that the judge passed, and the person would not have.
    pub too_kind: u32,
    /// The checks that the judge failed, and the person would not have.
    pub too_harsh: u32,
}

/// Two judges on the same labels: that of a `rescore`, and that of the run which it graded again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JudgesCompared {
    pub earlier_judge: String,
    pub judge: String,
    /// The labelled checks that both judges decided.
    pub labelled: u32,
    pub earlier_agreed: u32,
    pub agreed: u32,
    /// The difference is larger than chance would make it one time in twenty.
    pub is_clear: bool,
}
