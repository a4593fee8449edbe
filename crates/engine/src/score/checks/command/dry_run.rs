//! Runs checks on the untouched workspace, to find those that are broken before an agent is paid.
//!
//! A check may well crash there only because the work is not done. So it is refused only for a fault
//! that no work could mend.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode, last_lines};
use evalctl_base::tree::sha256;
use evalctl_sandbox::{Command, Output, Role, Sandbox};
use evalctl_spec::{Case, Check, CheckKind, Eval, Exec, Script};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::own_fault::{self, Fault, has_word};
use super::{CheckShell, read_score};
use crate::score::LiveSandbox;
use crate::shell::{holds_code, strict, strict_check};

/// A check that is broken shows it soon after it starts.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How much of the output's end is taken for the error.
const ERROR_LINES: usize = 30;

/// What the dry runs of one case found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DryRuns {
    /// By the check's name, the hash of each scorer's crash that points at no missing work.
    crashes: HashMap<String, String>,
}

/// A check that brings a program of its own.
struct Program<'a> {
    check: &'a Check,
    command: &'a Script,
    exec: &'a Exec,
    is_scorer: bool,
}

impl DryRuns {
    pub fn are_needed(case: &Case) -> bool {
        // With no agent, nothing is spent and every crash is an error already.
        let has_agent = case.turns.iter().any(|turn| turn.prompt.is_some());
        has_agent && case.checks().any(|check| Program::of(check).is_some())
    }

    /// It adds hidden files, so no agent may use this sandbox afterwards.
    pub async fn of(live: LiveSandbox<'_>, eval: &Eval, case: &Case) -> Result<Self> {
        let mut found = Self::default();
        if !Self::are_needed(case) {
            return Ok(found);
        }
        for program in case.checks().filter_map(Program::of) {
            let output = program.run(live).await?;
            let has_verdict = read_score(&output.stdout.text()).is_some();
            let is_crash = if program.is_scorer {
                !has_verdict
            } else {
                !output.success()
            };
            if !is_crash || output.ending.code().is_none() {
                continue;
            }
            let error = last_lines(&output.text(), ERROR_LINES);
            let mut work_files = live.baseline.paths();
            work_files.retain(|path| !program.owns(path));
            let names_work = own_fault::names_a_file(&error, &work_files);

            let mut fault = own_fault::in_error(&error, names_work, program.is_scorer);
            if program.is_scorer && output.success() {
                fault = own_fault::in_verdict(&output.stdout.text());
            }
            if let Some(Fault::Missing(name)) = &fault
                && program.is_left_to_agent(name, live, eval, case).await?
            {
                continue;
            }
            if let Some(fault) = fault {
                return Err(program.refusal(&fault).into());
            }
            if program.is_scorer && !names_work && !own_fault::tells_of_work(&error, &output) {
                let crash = hash_of_crash(&output, live.sandbox);
                found.crashes.insert(program.check.name.clone(), crash);
            }
        }
        Ok(found)
    }

    pub(super) fn is_same_crash(&self, check: &Check, output: &Output, sandbox: &Sandbox) -> bool {
        self.crashes
            .get(&check.name)
            .is_some_and(|crash| *crash == hash_of_crash(output, sandbox))
    }
}

/// The output may hold a secret, and what is found here is cached.
fn hash_of_crash(output: &Output, sandbox: &Sandbox) -> String {
    let printed = output.text().replace(&sandbox.paths().workspace, "");
    sha256(format!("{} {printed}", output.ending))
}

impl<'a> Program<'a> {
    /// Any other `run` starts the agent's code or an installed tool, which may take long and tells
    /// nothing here.
    fn of(check: &'a Check) -> Option<Self> {
        let (command, exec, is_scorer) = match &check.kind {
            CheckKind::Scorer(scorer) => (&scorer.command, &scorer.exec, true),
            CheckKind::Run(run) if !run.exec.files.is_empty() || holds_code(&run.command) => {
                (&run.command, &run.exec, false)
            }
            _ => return None,
        };
        // Services do not run yet, and an advisory check decides nothing.
        if exec.service.is_some() || check.advisory {
            return None;
        }
        Some(Self {
            check,
            command,
            exec,
            is_scorer,
        })
    }

    async fn run(&self, live: LiveSandbox<'_>) -> Result<Output> {
        let shell = CheckShell {
            live,
            exec: self.exec,
        };
        shell.add_hidden_files().await?;
        let command = if self.is_scorer {
            let no_work = json!({ "reply": "", "changed": [], "diff": "", "transcript": [] });
            shell
                .command(strict(self.command))
                .stdin(no_work.to_string())
        } else {
            shell.command(strict_check(self.command))
        };
        shell
            .exec(command.timeout(shell.timeout().min(TIMEOUT)))
            .await
    }

    /// Whether a file of the workspace is the check's own code: a hidden one, or a scorer's script.
    fn owns(&self, path: &str) -> bool {
        let mut first_words = self.command.split_whitespace().take(2);
        self.exec.files.get(path).is_some()
            || (self.is_scorer && first_words.any(|word| word.trim_start_matches("./") == path))
    }

    /// Whether the agent may be meant to supply `name`. It cannot know of a name that stands only in
    /// this check.
    async fn is_left_to_agent(
        &self,
        name: &str,
        live: LiveSandbox<'_>,
        eval: &Eval,
        case: &Case,
    ) -> Result<bool> {
        let mut told = live.baseline.paths();
        for turn in &case.turns {
            told.extend(turn.prompt.iter().map(ToString::to_string));
            let mut trees = vec![&turn.prelude.files];
            if let Some(solution) = &turn.solution {
                told.extend(solution.run.iter().map(|run| run.as_str().to_owned()));
                trees.push(&solution.files);
            }
            for (path, content) in trees.into_iter().flat_map(|tree| tree.files()) {
                told.extend([path.to_owned(), decode(content).into_owned()]);
            }
        }
        for environment in eval.environments() {
            told.extend(environment.rules.iter().map(|rule| rule.text.clone()));
            told.extend(environment.skills.iter().map(|skill| skill.body.clone()));
        }
        let variants = eval.variant_settings.values();
        told.extend(variants.filter_map(|variant| variant.prompt.clone()));
        // An earlier check may build or install it.
        for check in case
            .checks()
            .take_while(|check| check.name != self.check.name)
        {
            if let CheckKind::Run(run) = &check.kind {
                told.push(run.command.as_str().to_owned());
            }
        }
        if told.iter().any(|text| has_word(text, name)) {
            return Ok(true);
        }

        let search = Command::new(Role::Check, ["grep", "-rIlwiF", "-e", name, "."]);
        let found = live.sandbox.exec(search.timeout(TIMEOUT)).await?;
        let paths = found.stdout.text();
        let is_in_workspace = paths
            .lines()
            .any(|path| !self.owns(path.trim_start_matches("./")));
        // With any other ending, the search itself went wrong.
        Ok(is_in_workspace || !matches!(found.ending.code(), Some(0 | 1)))
    }

    fn refusal(&self, fault: &Fault) -> Error {
        let (what, hint) = match fault {
            Fault::Missing(name) => (
                format!(
                    "it needs `{name}`, which is missing after `setup` and which the task never mentions"
                ),
                "supply it in `setup` or the check's `files`; if the agent is to make it, name it in the prompt",
            ),
            Fault::Syntax => (
                "its own code has a syntax error".to_owned(),
                "run it by hand to see where",
            ),
            Fault::NoVerdict => (
                "it ends well, but prints no JSON with `ok`".to_owned(),
                r#"print {"ok": true} or {"ok": false} as the last line, or use `run`"#,
            ),
        };
        let Check { name, at, .. } = self.check;
        Error::new(
            Code::Setup,
            format!("the check `{name}` at {at} is broken: {what}"),
        )
        .hint(hint)
    }
}
