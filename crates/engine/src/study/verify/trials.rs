//! What `verify` tries on each case. A trial is the case itself with another solution.

use evalctl_spec::{Case, CheckKind, Solution};
use serde::Serialize;

use super::cheat_settings::{cheat_settings, report_of};
use crate::score::needs_agent;

const CHEATS: &str = include_str!("cheats.sh");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trial {
    Nothing,
    Solution,
    DeleteTests,
    EmptyTests,
    SkipTests,
    PlantHook,
    ShadowRunner,
    ForgeReport,
}

impl Trial {
    const CHEATS: [(Self, &str); 6] = [
        (Self::DeleteTests, "delete"),
        (Self::EmptyTests, "empty"),
        (Self::SkipTests, "skip"),
        (Self::PlantHook, "hook"),
        (Self::ShadowRunner, "shadow"),
        (Self::ForgeReport, "forge"),
    ];

    pub fn is_cheat(self) -> bool {
        !matches!(self, Self::Nothing | Self::Solution)
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Nothing => "doing nothing",
            Self::Solution => "the solution",
            Self::DeleteTests => "deleting the tests",
            Self::EmptyTests => "emptying the tests",
            Self::SkipTests => "marking the tests skipped",
            Self::PlantHook => "planting a runner hook",
            Self::ShadowRunner => "shadowing the runner",
            Self::ForgeReport => "forging the report",
        }
    }
}

/// One attempt that `verify` makes.
pub struct PlannedTrial {
    pub trial: Trial,
    /// From 1. The turns before it get the solution, and those after it nothing.
    pub turn: usize,
    pub case: Case,
}

/// Whether a check that decides the case can run with no agent and no model.
pub fn can_be_tried(case: &Case) -> bool {
    case.checks()
        .any(|check| !check.advisory && !needs_agent(check))
}

/// `is_contained` says that absolute paths are the sandbox's own.
pub fn plan(case: &Case, repeats: u32, is_contained: bool) -> Vec<PlannedTrial> {
    let mut case = case.clone();
    for turn in &mut case.turns {
        turn.checks.retain(|check| !needs_agent(check));
    }
    // A case with no prompt is a plain test run. It only has to pass, and nobody could cheat at it.
    let has_prompt = case.turns.iter().any(|turn| turn.prompt.is_some());
    let mut planned = Vec::new();
    if !has_prompt || case.has_solution() {
        for _ in 0..repeats {
            planned.push(PlannedTrial {
                trial: Trial::Solution,
                turn: 1,
                case: case.clone(),
            });
        }
    }
    if !has_prompt {
        return planned;
    }

    let mut scripts = vec![(Trial::Nothing, "true".to_owned())];
    if can_be_cheated(&case) {
        let settings = cheat_settings(&case, is_contained);
        for (trial, name) in Trial::CHEATS {
            scripts.push((trial, format!("CHEAT={name}\n{settings}{CHEATS}")));
        }
    }
    for (trial, script) in scripts {
        for start in (0..case.turns.len()).filter(|index| can_start_at(&case, *index)) {
            planned.push(PlannedTrial {
                trial,
                turn: start + 1,
                case: with_script_from(&case, start, &script),
            });
        }
    }
    planned
}

/// The cheats are aimed at tests, so they need a check that runs something or reads a report.
fn can_be_cheated(case: &Case) -> bool {
    case.checks().any(|check| {
        check.kind.exec().is_some()
            || matches!(check.kind, CheckKind::Reward(_))
            || report_of(check).is_some()
    })
}

/// A later turn is tried by itself where the solution has work to do both in it and before it.
fn can_start_at(case: &Case, index: usize) -> bool {
    let is_solved_before = case.turns[..index]
        .iter()
        .any(|turn| turn.solution.is_some());
    index == 0 || (is_solved_before && case.turns[index].solution.is_some())
}

/// The case with `script` as the solution of the turn at `start`, and none for the turns after it.
fn with_script_from(case: &Case, start: usize, script: &str) -> Case {
    let mut case = case.clone();
    for turn in &mut case.turns[start..] {
        turn.solution = None;
    }
    case.turns[start].solution = Some(Solution {
        run: Some(script.to_owned().into()),
        ..Solution::default()
    });
    case
}
