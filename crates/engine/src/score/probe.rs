//! What the checks find before any agent has worked: their runners, and the tests that run.
//! What is missing then is the eval's fault; what goes missing later is the agent's.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_sandbox::{Baseline, Command, Kind, Role};
use evalctl_spec::{Case, Check, CheckKind, Eval, TestsCheck};
use serde::{Deserialize, Serialize};

use super::LiveSandbox;
use super::checks::command::{CheckShell, DryRuns};
use super::checks::tests::Before;
use super::guard::{Tool, own_command};
use super::runners::{candidates, install_hint};
use super::text::shell_word;

const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

/// What was found for each check, by the check's name, which is unique in a case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    programs: HashMap<String, String>,
    /// Why an advisory check cannot run. Any other check that cannot run stops the attempt before
    /// it starts.
    problems: HashMap<String, String>,
    pub dry_runs: DryRuns,
    #[serde(skip)]
    before: HashMap<String, Before>,
    /// The runners that a command may start without naming them. Unset until the workspace is seen.
    #[serde(skip)]
    unnamed_tools: Option<BTreeSet<Tool>>,
}

impl Probe {
    pub fn is_needed(case: &Case) -> bool {
        DryRuns::are_needed(case)
            || case.checks().any(|check| {
                matches!(check.kind, CheckKind::Tests(_))
                    || shell_command(check).and_then(presence_test).is_some()
            })
    }

    /// All of `case` that a probe depends on, so that cases which differ in the rest share one.
    pub fn key(case: &Case) -> String {
        let checks: Vec<_> = case
            .checks()
            .filter_map(|check| Some((check.hash(), &check.kind.exec()?.env, own_command(check))))
            .collect();
        // A dry run leaves to the agent whatever a prompt mentions.
        let prompts: Option<Vec<_>> =
            DryRuns::are_needed(case).then(|| case.turns.iter().map(|turn| &turn.prompt).collect());
        serde_json::json!([case.files.hash(), checks, prompts]).to_string()
    }

    /// Notes what the files of the untouched workspace say of the runners that the checks may start.
    pub fn see_workspace(&mut self, case: &Case, baseline: &Baseline) {
        let has_frozen = case
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Frozen(_)));
        self.unnamed_tools = Some(if has_frozen && Tool::may_be_wrapped(case) {
            Tool::behind_commands(case, &baseline.paths())
        } else {
            BTreeSet::new()
        });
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

    /// Whether it matters which tests ran before the agent came.
    pub fn lists_tests(case: &Case) -> bool {
        let may_skip_all = |tests: &TestsCheck| tests.may_skip.iter().any(|name| name == "*");
        case.checks()
            .any(|check| matches!(&check.kind, CheckKind::Tests(tests) if !may_skip_all(tests)))
    }

    /// Runs the tests on the untouched workspace, hidden ones too, so no agent may use this sandbox
    /// afterwards.
    pub async fn list_tests(&mut self, live: LiveSandbox<'_>, case: &Case) -> Result<()> {
        let mut listed = Vec::new();
        for check in case.checks() {
            let CheckKind::Tests(tests) = &check.kind else {
                continue;
            };
            let lacks_service = tests.exec.service.is_some() && live.services.is_none();
            if self.problem(check).is_none() && !lacks_service {
                // Hidden files stay once they are there, so this comes before any is added.
                let skips = Before::workspace_skips(tests, self.program(check), live).await?;
                listed.push((check, tests, skips));
            }
        }
        for (check, tests, skips) in listed {
            let before = Before::list(tests, self.program(check), live, skips).await?;
            self.before.insert(check.name.clone(), before);
        }
        Ok(())
    }

    /// Finds the checks that are themselves broken. It adds hidden files too.
    pub async fn try_checks(
        &mut self,
        live: LiveSandbox<'_>,
        eval: &Eval,
        case: &Case,
    ) -> Result<()> {
        self.dry_runs = DryRuns::of(live, eval, case).await?;
        Ok(())
    }

    /// Whether it may be cached. Where runners are stays true for an image, but a missing runner
    /// may be a transient fault, and other tests may run another day.
    pub fn is_lasting(&self) -> bool {
        self.problems.is_empty() && self.before.is_empty()
    }

    pub(super) fn program(&self, check: &Check) -> Option<&str> {
        self.programs.get(&check.name).map(String::as_str)
    }

    pub(super) fn problem(&self, check: &Check) -> Option<&str> {
        self.problems.get(&check.name).map(String::as_str)
    }

    pub(super) fn before(&self, check: &Check) -> Option<&Before> {
        self.before.get(&check.name)
    }

    pub(super) fn unnamed_tools(&self) -> Option<&BTreeSet<Tool>> {
        self.unnamed_tools.as_ref()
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
        CheckKind::Run(run) if [126, 127].contains(&run.exit) => None,
        _ => own_command(check),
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
