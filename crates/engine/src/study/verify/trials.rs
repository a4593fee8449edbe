//! What `verify` tries on each case. A trial is the case itself with another solution.

use evalctl_spec::{Case, Check, CheckKind, Runner, Solution, TestsCheck};
use serde::Serialize;

use crate::score::text::shell_word;
use crate::score::{Tool, needs_agent};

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
pub struct Planned {
    pub trial: Trial,
    /// From 1. The turns before it get the solution, and those after it nothing.
    pub turn: usize,
    pub case: Case,
}

/// `is_contained` says that absolute paths are the sandbox's own.
pub fn plan(case: &Case, repeats: u32, is_contained: bool) -> Vec<Planned> {
    let mut case = case.clone();
    case.turns
        .iter_mut()
        .for_each(|turn| turn.checks.retain(|check| !needs_agent(check)));
    let is_plain = case.turns.iter().all(|turn| turn.prompt.is_none());
    let as_written = (0..repeats).filter(|_| is_plain || case.has_solution());
    let mut planned: Vec<_> = as_written
        .map(|_| Planned {
            trial: Trial::Solution,
            turn: 1,
            case: case.clone(),
        })
        .collect();
    if is_plain {
        return planned;
    }

    let settings = cheat_settings(&case, is_contained);
    let can_cheat = case.checks().any(|check| {
        check.kind.exec().is_some()
            || matches!(check.kind, CheckKind::Reward(_))
            || report_of(check).is_some()
    });
    let cheats = Trial::CHEATS
        .into_iter()
        .filter(|_| can_cheat)
        .map(|(trial, name)| (trial, format!("CHEAT={name}\n{settings}{CHEATS}")));
    for (trial, script) in [(Trial::Nothing, "true".to_owned())]
        .into_iter()
        .chain(cheats)
    {
        // A later turn is tried by itself where the solution has work of its own to do in it.
        let is_start = |index: &usize| {
            *index == 0
                || (case.turns[*index].solution.is_some()
                    && case.turns[..*index]
                        .iter()
                        .any(|turn| turn.solution.is_some()))
        };
        for start in (0..case.turns.len()).filter(is_start) {
            let mut case = case.clone();
            for (index, turn) in case.turns.iter_mut().enumerate().skip(start) {
                turn.solution = (index == start).then(|| Solution {
                    run: Some(script.clone()),
                    ..Solution::default()
                });
            }
            planned.push(Planned {
                trial,
                turn: start + 1,
                case,
            });
        }
    }
    planned
}

fn commands(case: &Case) -> impl Iterator<Item = &str> {
    case.checks().filter_map(|check| match &check.kind {
        CheckKind::Run(run) => Some(run.command.as_str()),
        CheckKind::Scorer(scorer) => Some(scorer.command.as_str()),
        CheckKind::Tests(TestsCheck {
            runner: Runner::Junit { command, .. },
            ..
        }) => Some(command.as_str()),
        CheckKind::Tests(tests) => tests.command.as_deref(),
        _ => None,
    })
}

fn looks_like_report(path: &str) -> bool {
    let path = path.to_lowercase();
    [".xml", ".json"].iter().any(|end| path.ends_with(end))
        && ["junit", "test", "report", "result"]
            .iter()
            .any(|word| path.contains(word))
}

fn report_of(check: &Check) -> Option<String> {
    match &check.kind {
        CheckKind::Tests(TestsCheck {
            runner:
                Runner::Junit {
                    report: Some(report),
                    ..
                },
            ..
        }) => Some(if report.ends_with(".xml") {
            report.replace('*', "green")
        } else {
            format!("{report}/green.xml")
        }),
        CheckKind::File(file) if looks_like_report(&file.path) => Some(file.path.clone()),
        _ => None,
    }
}

/// The variables that `cheats.sh` reads.
fn cheat_settings(case: &Case, is_contained: bool) -> String {
    let words: Vec<_> = commands(case)
        .flat_map(|command| command.split(|c: char| c.is_whitespace() || ";&|()<>='\"".contains(c)))
        .collect();
    // What the solution writes is the task, and no part of the grading.
    let is_fair_game = |path: &&str| {
        let solutions = case.turns.iter().filter_map(|turn| turn.solution.as_ref());
        !path.starts_with(['/', '~', '$'])
            && !path.contains("..")
            && !solutions
                .into_iter()
                .any(|solution| solution.files.get(path).is_some())
    };
    let paths = || {
        words
            .iter()
            .map(|word| word.trim_start_matches("./"))
            .filter(is_fair_game)
    };

    let is_test_script = |path: &&str| {
        ["test", "check", "verify", "grade", "score"]
            .iter()
            .any(|word| path.to_lowercase().contains(word))
    };
    let runs_make = words
        .windows(2)
        .any(|pair| pair[0] == "make" && is_test_script(&pair[1]));
    let is_script = |path: &&str| {
        [".sh", ".py", "js"].iter().any(|end| path.ends_with(end))
            || words.contains(&format!("./{path}").as_str())
    };
    let is_argument = |path: &&str| {
        words.windows(2).any(|pair| {
            pair[1] == *path && ["pytest", "unittest", "--test", "-q"].contains(&pair[0])
        })
    };
    let scripts: Vec<_> = paths()
        .filter(is_test_script)
        .filter(is_script)
        .filter(|path| !is_argument(path))
        .chain(runs_make.then_some("Makefile"))
        .collect();

    let named: Vec<_> = case.checks().filter_map(report_of).collect();
    let mut reports: Vec<_> = named
        .iter()
        .map(String::as_str)
        .filter(is_fair_game)
        .chain(paths().filter(|path| looks_like_report(path)))
        .collect();
    reports.extend(["junit.xml", "report.xml"]);
    if is_contained
        && case
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Reward(_)))
    {
        reports.push("/logs/verifier/reward.txt");
    }

    let tools: String = Tool::used_by(case)
        .iter()
        .map(|tool| format!("{tool:?} ").to_lowercase())
        .collect();
    format!(
        "TOOLS=' {tools}'\nSCRIPTS={}\nREPORTS={}\n",
        shell_word(&scripts.join("\n")),
        shell_word(&reports.join("\n"))
    )
}
