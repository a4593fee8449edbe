//! What a check found, before `not` and the rules for outcomes are applied.

use evalctl_record::{CheckResult, Outcome};

/// A claim is shown true, shown false, or not shown. `not` swaps only the first two. The others are
/// the ways of not being shown, and none of them ever passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// The work falls short of the claim without showing its opposite, as when the file whose text
    /// is in question is missing.
    Short,
    /// It could not run to its end, or could not read what it found, and the agent may be why: a
    /// timeout, or a missing runner or report.
    Broken,
    /// The evidence that would tell is not there: the agent's work passed a limit, or a record
    /// lacks it.
    Cut,
    /// The judge's answer may lie in what it could not be shown. The attempt leaves the rate, and
    /// counts as a lost try, so an arm that hides its work gets no verdict.
    Undecided,
    /// It could not run, through no doing of the agent. The attempt leaves the rate, so nothing
    /// that an agent can bring about may lead to it.
    Error,
}

#[derive(Clone, Debug)]
pub struct CheckFinding {
    pub answer: Answer,
    /// The message and any details. The grader fills in the rest.
    pub result: CheckResult,
}

impl CheckFinding {
    pub fn new(answer: Answer, message: impl Into<String>) -> Self {
        Self {
            answer,
            result: CheckResult {
                message: message.into(),
                ..CheckResult::default()
            },
        }
    }

    pub fn yes(message: impl Into<String>) -> Self {
        Self::new(Answer::Yes, message)
    }

    pub fn no(message: impl Into<String>) -> Self {
        Self::new(Answer::No, message)
    }

    pub fn short(message: impl Into<String>) -> Self {
        Self::new(Answer::Short, message)
    }

    pub fn broken(message: impl Into<String>) -> Self {
        Self::new(Answer::Broken, message)
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self::new(Answer::Error, message)
    }

    pub fn needs_sandbox() -> Self {
        Self::new(
            Answer::Cut,
            "it needs the workspace, which could not be rebuilt from the captured changes",
        )
    }

    /// For evidence that has a gap, described by `gap`: what it lacks may still have happened.
    pub fn doubting_absence(mut self, gap: &str) -> Self {
        if self.answer == Answer::No {
            self.answer = Answer::Short;
            self.result.message += &format!(" ({gap})");
        }
        self
    }

    pub fn with_output(mut self, output: impl Into<String>) -> Self {
        self.result.output = output.into();
        self
    }

    pub fn with_findings(mut self, findings: Vec<String>) -> Self {
        self.result.findings = findings;
        self
    }

    /// `stored` is for work that was read back from a record, whose gaps are not the agent's doing.
    pub fn into_result(self, not: bool, no_agent: bool, stored: bool) -> CheckResult {
        let mut result = self.result;
        result.outcome = match self.answer {
            Answer::Yes if not => {
                result.message = format!("this must not hold, but it does: {}", result.message);
                Outcome::Fail
            }
            Answer::No if not => {
                result.message = format!("as wanted, this does not hold: {}", result.message);
                Outcome::Pass
            }
            Answer::Yes => Outcome::Pass,
            Answer::Cut if stored => {
                result.not_redone = true;
                Outcome::Skipped
            }
            Answer::Broken if no_agent => Outcome::Error,
            Answer::No => Outcome::Fail,
            Answer::Short if !not => Outcome::Fail,
            Answer::Short | Answer::Broken | Answer::Cut => {
                result.not_shown = true;
                result.message = format!("not shown: {}", result.message);
                Outcome::Fail
            }
            Answer::Undecided => {
                result.not_shown = true;
                Outcome::Error
            }
            Answer::Error => Outcome::Error,
        };
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_could_not_run_never_passes() {
        for answer in [
            Answer::Short,
            Answer::Broken,
            Answer::Cut,
            Answer::Undecided,
            Answer::Error,
        ] {
            for flags in 0..8 {
                let result = CheckFinding::new(answer, "").into_result(
                    flags & 1 > 0,
                    flags & 2 > 0,
                    flags & 4 > 0,
                );
                assert_ne!(result.outcome, Outcome::Pass, "{answer:?} {flags}");
            }
        }
    }
}
