//! What the checks find before any agent has worked: their runners, and the tests that run.
//! What is missing then is the eval's fault; what goes missing later is the agent's.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::{TestCase, TestOutcome};
use evalctl_sandbox::{Command, Kind, Role};
use evalctl_spec::{Case, Check, CheckKind, Runner, TestsCheck};
use serde::{Deserialize, Serialize};

use super::LiveSandbox;
use super::checks::command::CheckShell;
use super::runners::{candidates, execute, install_hint};
use super::text::shell_word;

const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

/// What was found for each check, by the check's name, which is unique in a case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    programs: HashMap<String, String>,
    /// Why an advisory check cannot run. Any other check that cannot run stops the attempt before
    /// it starts.
    problems: HashMap<String, String>,
    frozen_tests: HashMap<String, Vec<TestCase>>,
}

impl Probe {
    pub fn is_needed(case: &Case) -> bool {
        case.checks().any(|check| {
            built_in(check).is_some() || shell_command(check).and_then(presence_test).is_some()
        })
    }

    /// Finds each check's runner, and changes nothing in the sandbox.
    pub async fn runners(live: LiveSandbox<'_>, case: &Case) -> Result<Self> {
        let mut probe = Self::default();
        for check in case.checks() {
            let Some(exec) = check.kind.exec() else {
                continue;
            };
            if exec.service.is_some() && live.services.is_none() {
                continue;
            }
            let shell = CheckShell { live, exec };
            let Some(missing) = probe.find(check, shell).await? else {
                continue;
            };
            if !check.advisory {
                return Err(missing.into());
            }
            probe.problems.insert(check.name.clone(), missing.message);
        }
        Ok(probe)
    }

    /// Notes where the runner of `check` is, or gives the error that says what is missing.
    async fn find(&mut self, check: &Check, shell: CheckShell<'_>) -> Result<Option<Error>> {
        let missing = |program: &str| {
            Error::new(
                Code::Setup,
                format!(
                    "the check `{}` needs {program}, which is missing after `setup`",
                    check.name
                ),
            )
        };

        if let Some(tests) = built_in(check) {
            for candidate in candidates(tests) {
                if succeeds(shell, &candidate.test).await? {
                    self.programs.insert(check.name.clone(), candidate.program);
                    return Ok(None);
                }
            }
            return Ok(Some(
                missing(tests.runner.name()).hint(install_hint(&tests.runner)),
            ));
        }
        let Some((program, test)) = shell_command(check).and_then(presence_test) else {
            return Ok(None);
        };
        if agent_can_install(shell) || succeeds(shell, &test).await? {
            return Ok(None);
        }
        Ok(Some(missing(&format!("`{program}`")).hint(
            "install it in `setup`, or use an image that has it",
        )))
    }

    /// Whether the case freezes tests, so that it matters which of them ran before the agent came.
    pub fn lists_tests(case: &Case) -> bool {
        case.checks()
            .any(|check| matches!(check.kind, CheckKind::Tests(_)))
            && case.checks().any(|check| {
                matches!(check.kind, CheckKind::Frozen(_)) && !check.not && !check.advisory
            })
    }

    /// Runs the tests on the untouched workspace, hidden ones too, so no agent may use this sandbox
    /// afterwards.
    pub async fn list_tests(&mut self, live: LiveSandbox<'_>, case: &Case) -> Result<()> {
        for check in case.checks() {
            let CheckKind::Tests(tests) = &check.kind else {
                continue;
            };
            if self.problem(check).is_some()
                || (tests.exec.service.is_some() && live.services.is_none())
            {
                continue;
            }
            let run = execute(
                tests,
                self.program(check),
                CheckShell {
                    live,
                    exec: &tests.exec,
                },
            )
            .await?;
            let mut ran = run.report.map(|report| report.tests).unwrap_or_default();
            let (frozen, free) = frozen_and_free(tests, case, live.baseline.paths());
            ran.retain(|test| test.outcome != TestOutcome::Skipped);
            // Thousands of tests may share a file, so each file is looked up once.
            let mut by_file = HashMap::new();
            ran.retain(|test| {
                let known = by_file.entry(test.file.clone());
                *known.or_insert_with(|| is_frozen(test.file.as_deref(), &frozen, &free))
            });
            self.frozen_tests.insert(check.name.clone(), ran);
        }
        Ok(())
    }

    /// Whether it may be cached. Where runners are stays true for an image, but a missing runner
    /// may be a transient fault, and other tests may run another day.
    pub fn is_lasting(&self) -> bool {
        self.problems.is_empty() && self.frozen_tests.is_empty()
    }

    pub(super) fn program(&self, check: &Check) -> Option<&str> {
        self.programs.get(&check.name).map(String::as_str)
    }

    pub(super) fn problem(&self, check: &Check) -> Option<&str> {
        self.problems.get(&check.name).map(String::as_str)
    }

    pub(super) fn frozen_tests(&self, check: &Check) -> &[TestCase] {
        self.frozen_tests
            .get(&check.name)
            .map_or(&[], Vec::as_slice)
    }
}

/// Whether the shell command `test` exits with 0 where the check would run.
async fn succeeds(shell: CheckShell<'_>, test: &str) -> Result<bool> {
    // The check's folder may be one that the agent has yet to make.
    let enter = match &shell.exec.dir {
        Some(dir) => format!("cd {} 2>/dev/null", shell_word(dir)),
        None => "true".to_owned(),
    };
    let command = Command {
        cwd: None,
        ..shell.command(format!("{enter}; {test}"))
    };
    let output = shell.exec(command.timeout(PROBE_TIMEOUT)).await?;
    Ok(output.success())
}

/// The files of `check`'s tests that the agent may not change, and those that it may.
fn frozen_and_free(
    check: &TestsCheck,
    case: &Case,
    workspace: Vec<String>,
) -> (Vec<String>, Vec<String>) {
    let freezes = |path: &str, other: &Check| match &other.kind {
        CheckKind::Frozen(frozen) => {
            !other.not
                && !other.advisory
                && frozen.globs.is_match(path)
                && !frozen.except.is_match(path)
        }
        _ => false,
    };
    let paths = workspace
        .into_iter()
        .chain(check.exec.files.files().map(|(path, _)| path.to_owned()));
    paths.partition(|path| {
        check.exec.files.get(path).is_some() || case.checks().any(|other| freezes(path, other))
    })
}

/// Reports give a file from the runner's own idea of the root, so it is known by its ending. A test
/// whose file is not known is frozen if any file of tests is.
fn is_frozen(file: Option<&str>, frozen: &[String], free: &[String]) -> bool {
    if let Some(file) = file {
        let ending = format!("/{file}");
        let is_the_file = |path: &String| path == file || path.ends_with(&ending);
        if frozen.iter().any(is_the_file) {
            return true;
        }
        if free.iter().any(is_the_file) {
            return false;
        }
    }
    frozen.iter().any(|path| {
        let path = path.to_lowercase();
        path.contains("test") || path.contains("spec")
    })
}

/// A `tests` check whose runner evalctl starts itself.
fn built_in(check: &Check) -> Option<&TestsCheck> {
    match &check.kind {
        CheckKind::Tests(tests) if shell_command(check).is_none() => Some(tests),
        _ => None,
    }
}

fn shell_command(check: &Check) -> Option<&str> {
    match &check.kind {
        // A check that expects "cannot run" or "not found" wants its program to be missing.
        CheckKind::Run(run) if ![126, 127].contains(&run.exit) => Some(&run.command),
        CheckKind::Scorer(scorer) => Some(&scorer.command),
        CheckKind::Tests(TestsCheck {
            runner: Runner::Junit { command, .. },
            ..
        }) => Some(command),
        CheckKind::Tests(tests) => tests.command.as_deref(),
        _ => None,
    }
}

/// The program that `command` starts with, and a command that succeeds if it is installed.
/// `None` where that cannot be told, or where the agent could be meant to supply it.
fn presence_test(command: &str) -> Option<(String, String)> {
    const IN_EVERY_SHELL: [&str; 12] = [
        "test", "true", "false", "cd", "echo", "printf", "exit", "set", "if", "for", "export", "sh",
    ];
    let words = shlex::split(command.trim_start().lines().next()?)?;
    let first = words.first()?;
    let is_name = first.starts_with(char::is_alphabetic)
        && first
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c));
    // With `||` the program may be optional, and with `(` the word defines a function.
    if !is_name
        || IN_EVERY_SHELL.contains(&first.as_str())
        || command.contains("||")
        || words.get(1).is_some_and(|word| word.starts_with('('))
    {
        return None;
    }
    if first.starts_with("python")
        && words
            .get(1..3)
            .is_some_and(|module| module == ["-m", "pytest"])
    {
        return Some((
            format!("{first} -m pytest"),
            format!("{first} -B -c 'import pytest'"),
        ));
    }
    Some((first.clone(), format!("command -v {first}")))
}

/// Whether the agent could put a program on the `PATH`. Installing it may then be the task itself.
fn agent_can_install(shell: CheckShell<'_>) -> bool {
    let sandbox = shell.live.sandbox;
    let path = shell
        .exec
        .env
        .get("PATH")
        .cloned()
        .or(sandbox.var(Role::Check, "PATH"))
        .unwrap_or_default();
    let is_agents =
        |dir: &str| !dir.starts_with('/') || dir.starts_with(&sandbox.paths().workspace);
    (sandbox.kind() != Kind::Local && sandbox.is_root())
        || path.split(':').filter(|dir| !dir.is_empty()).any(is_agents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_frozen_by_its_file_from_whichever_root_the_report_names_it() {
        let frozen = ["app/tests/test_a.py".to_owned()];
        let free = ["app/src/lib.rs".to_owned()];
        assert!(is_frozen(Some("test_a.py"), &frozen, &free) && is_frozen(None, &frozen, &free));
        assert!(
            !is_frozen(Some("src/lib.rs"), &frozen, &free)
                && !is_frozen(None, &["go.mod".to_owned()], &free)
        );
    }

    #[test]
    fn only_a_plain_program_at_the_start_is_probed() {
        let program = |command| presence_test(command).map(|(program, _)| program);
        assert_eq!(program("ruff check .").as_deref(), Some("ruff"));
        assert_eq!(
            program("python3 -m pytest -q").as_deref(),
            Some("python3 -m pytest")
        );
        for command in [
            "./run.sh",
            "A=1 make",
            "nope || true",
            "f () { :; }; f",
            "$(x)",
            "test -f a",
            "",
        ] {
            assert_eq!(program(command), None, "{command}");
        }
    }
}
