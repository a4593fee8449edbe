//! `run` and `scorer`, and how any check's command is started.

mod dry_run;
mod own_fault;

use std::time::Duration;

use anyhow::{Context, Result};
pub use dry_run::DryRuns;
use evalctl_sandbox::{Command, Ending, Output, Role};
use evalctl_spec::{Check, Exec, RunCheck, ScorerCheck};
use serde_json::{Value, json};

use super::CheckInput;
use crate::score::finding::CheckFinding;
use crate::score::matching::CheckedText;
use crate::score::text::{line, list, quote};
use crate::score::{EvidenceStore, LiveSandbox};
use crate::shell::{strict, strict_check};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const OUTPUT_BYTES: usize = 8 << 20;

/// Where a check's commands run: the sandbox, or a Compose service.
#[derive(Clone, Copy)]
pub struct CheckShell<'a> {
    pub live: LiveSandbox<'a>,
    pub exec: &'a Exec,
}

impl CheckShell<'_> {
    pub async fn add_hidden_files(self) -> Result<()> {
        let sandbox = self.live.sandbox;
        if self.exec.files.is_empty() {
            return Ok(());
        }
        sandbox
            .put(&sandbox.paths().workspace, &self.exec.files, Role::Check)
            .await
    }

    /// A shell command with the check's folder, variables and timeout.
    pub fn command(self, script: impl Into<String>) -> Command {
        let command = match self.exec.service {
            Some(_) => Command::new(
                Role::Check,
                ["sh".to_owned(), "-c".to_owned(), script.into()],
            ),
            None => Command::shell(Role::Check, script),
        };
        let command = Command {
            cwd: self.exec.dir.clone(),
            ..command
        };
        command
            .envs(&self.exec.env)
            .timeout(self.timeout())
            .output_limit(OUTPUT_BYTES)
    }

    pub async fn exec(self, command: Command) -> Result<Output> {
        let Some(service) = &self.exec.service else {
            return self.live.sandbox.exec(command).await;
        };
        self.live
            .services
            .with_context(|| format!("the service `{service}` is not running"))?
            .exec(service, command)
            .await
    }

    fn timeout(self) -> Duration {
        self.exec.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// How the command ended, in words that can follow its name.
    pub fn ending(self, output: &Output) -> String {
        match &output.ending {
            Ending::TimedOut => format!("timed out after {:?}", self.timeout()),
            ending => ending.to_string(),
        }
    }
}

/// The last line that says anything, which is where tools sum up. Empty, or with a colon in front.
pub fn last_line_after_colon(output: &str) -> String {
    let last = output
        .lines()
        .rfind(|line| line.contains(char::is_alphanumeric));
    last.map(|last| format!(": {}", line(last, 200)))
        .unwrap_or_default()
}

pub async fn run(
    check: &RunCheck,
    live: LiveSandbox<'_>,
    evidence_store: &dyn EvidenceStore,
) -> Result<CheckFinding> {
    let shell = CheckShell {
        live,
        exec: &check.exec,
    };
    shell.add_hidden_files().await?;
    let output = shell
        .exec(shell.command(strict_check(&check.command)))
        .await?;
    let printed = evidence_store.redact(&output.text());
    let unexpected = || {
        format!(
            "expected exit {}, but it {}{}",
            check.exit,
            shell.ending(&output),
            last_line_after_colon(&printed)
        )
    };
    let finding = match output.ending.code() {
        Some(code) if code == check.exit && check.matcher.is_empty() => {
            CheckFinding::yes(format!("it exited with {code}"))
        }
        Some(code) if code == check.exit => {
            let cut = output.stdout.omitted + output.stderr.omitted > 0;
            CheckedText::new("the output", &output.stdout.text())
                .searched(&output.text())
                .cut(cut)
                .against(&check.matcher, evidence_store)
        }
        // With these, the shell says that it could not run the program, or that a signal ended it.
        None | Some(126 | 127 | 129..=159) => CheckFinding::broken(unexpected()),
        // What a command prints when it goes wrong is not the output that the check is about.
        Some(_) if !check.matcher.is_empty() => CheckFinding::short(unexpected()),
        Some(_) => CheckFinding::no(unexpected()),
    };
    Ok(finding.with_output(printed))
}

pub async fn scorer(
    scorer: &ScorerCheck,
    input: &CheckInput<'_>,
    check: &Check,
    live: LiveSandbox<'_>,
) -> Result<CheckFinding> {
    let shell = CheckShell {
        live,
        exec: &scorer.exec,
    };
    shell.add_hidden_files().await?;
    let changed: Vec<_> = input
        .work
        .changes
        .all()
        .map(|change| &change.path)
        .collect();
    let turns = input.turns(check);
    let transcript: Vec<_> = turns.iter().flat_map(|work| &work.events).collect();
    let evidence = json!({
        "reply": input.work.reply,
        "changed": changed,
        "diff": input.patch().text,
        "transcript": transcript,
    });
    let output = shell
        .exec(
            shell
                .command(strict(&scorer.command))
                .stdin(evidence.to_string()),
        )
        .await?;
    let evidence_store = input.task.evidence_store;
    let printed = evidence_store.redact(&output.text());
    let stdout = evidence_store.redact(&output.stdout.text());
    // A scorer may exit with any code to say no, but one that crashed after saying ok is not
    // believed.
    let mut finding = match (read_score(&stdout), output.ending.code()) {
        (Some((false, verdict)), Some(_)) => scored(false, &verdict),
        (Some((true, verdict)), Some(0)) => scored(true, &verdict),
        (None, Some(0)) => CheckFinding::broken(format!(
            "expected JSON with `ok`, found {}",
            quote(stdout.trim())
        )),
        _ => CheckFinding::broken(format!(
            "the scorer {}{}",
            shell.ending(&output),
            last_line_after_colon(&printed)
        )),
    };
    // An agent that changed nothing left the scorer just what it crashed on before.
    if !changed.is_empty()
        && input
            .task
            .probe
            .dry_runs
            .is_same_crash(check, &output, live.sandbox)
    {
        finding.result.crashed_as_before = true;
        finding.result.message += " (as it does before any work)";
    }
    Ok(finding.with_output(printed))
}

/// The whole output, or else its last line: what comes before may be from the agent's code.
fn read_score(stdout: &str) -> Option<(bool, Value)> {
    let stdout = stdout.trim();
    let verdict: Value = serde_json::from_str(stdout)
        .ok()
        .or_else(|| serde_json::from_str(stdout.lines().last()?).ok())?;
    Some((verdict["ok"].as_bool()?, verdict))
}

fn scored(ok: bool, verdict: &Value) -> CheckFinding {
    let findings = match &verdict["findings"] {
        Value::Array(items) => items.iter().collect(),
        Value::Null => Vec::new(),
        one => vec![one],
    };
    let findings: Vec<_> = findings
        .into_iter()
        .map(|item| match item {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        })
        .collect();
    let score = verdict["score"].as_f64();
    let mut details = score
        .map(|score| format!(" (score {score})"))
        .unwrap_or_default();
    if !findings.is_empty() {
        details += &format!(": {}", list(&findings));
    }
    let mut finding = if ok {
        CheckFinding::yes(format!("the scorer said ok{details}"))
    } else {
        CheckFinding::no(format!("expected ok, but the scorer said no{details}"))
    };
    finding.result.score = score;
    finding.with_findings(findings)
}
