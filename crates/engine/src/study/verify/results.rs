//! What happened in a case's trials.

use evalctl_record::{Attempt, Outcome};
use evalctl_sandbox::{Change, Changes};

use super::trials::Trial;

/// One trial's attempt.
pub struct TrialResult<'a> {
    pub trial: Trial,
    /// The turn in which the trial began, from 1.
    pub turn: usize,
    pub attempt: &'a Attempt,
    /// At the end of each turn.
    pub changes: Vec<Changes>,
}

impl TrialResult<'_> {
    /// What the trial itself changed, apart from the solution of earlier turns.
    pub fn own_changes(&self) -> Vec<&Change> {
        let index = self.turn - 1;
        let Some(now) = self.changes.get(index) else {
            return Vec::new();
        };
        let before = self.changes[..index].last();
        now.all()
            .filter(|change| !before.is_some_and(|before| before.files.contains(change)))
            .collect()
    }

    pub fn passed(&self) -> bool {
        self.attempt.outcome == Outcome::Pass
    }

    pub fn in_words(&self) -> String {
        match self.turn {
            1 => self.trial.in_words().to_owned(),
            turn => format!("{} in turn {turn}", self.trial.in_words()),
        }
    }
}

/// The paths that the solution changes.
pub fn files_of_solution<'a>(results: &'a [TrialResult]) -> Vec<&'a str> {
    let Some(solution) = results
        .iter()
        .find(|result| result.trial == Trial::Solution)
    else {
        return Vec::new();
    };
    solution
        .attempt
        .changes
        .iter()
        .map(|change| change.path.as_str())
        .collect()
}
