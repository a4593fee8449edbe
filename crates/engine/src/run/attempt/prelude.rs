//! What happens before a turn's prompt: a Harbor step's files and commands, and the change that
//! `--base` tests.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::text::{last_lines, shorten};
use evalctl_gateway::Phase;
use evalctl_sandbox::{Command, Output, Role};
use evalctl_spec::{CheckKind, Turn};

use super::notes::Notes;
use crate::run::sandboxes::OpenSandbox;
use crate::score::empty_verifier_folders;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_CHARACTERS: usize = 300;

/// Gives the output of the command that failed, if one did. An `Err` means that the sandbox broke.
pub async fn run(turn: &Turn, open: &OpenSandbox) -> Result<Option<Output>> {
    let sandbox = &open.sandbox;
    let workspace = &sandbox.paths().workspace;
    if let Some(change) = &turn.change {
        let deleted: Vec<_> = change
            .deleted
            .iter()
            .map(|path| format!("{workspace}/{path}"))
            .collect();
        sandbox.remove(&deleted).await?;
        sandbox.put(workspace, &change.files, Role::Agent).await?;
    }
    if !turn.prelude.files.is_empty() {
        sandbox
            .put(workspace, &turn.prelude.files, Role::Agent)
            .await?;
    }
    for script in &turn.prelude.commands {
        let command = Command::shell(Role::Agent, crate::shell::strict(script))
            .envs(open.uplink.variables(Phase::Agent));
        let output = sandbox.exec(command.timeout(COMMAND_TIMEOUT)).await?;
        if !output.success() {
            return Ok(Some(output));
        }
    }
    // The image may hold the verifier's tests, or a reward from when it was built.
    for check in &turn.checks {
        if let CheckKind::Reward(reward) = &check.kind {
            empty_verifier_folders(reward, sandbox).await?;
        }
    }
    Ok(None)
}

pub fn describe_failure(turn_index: usize, output: &Output, notes: &Notes) -> String {
    let last_line = last_lines(&notes.clean_text(&output.text()), 1);
    format!(
        "preparing turn {} {}: {}",
        turn_index + 1,
        output.ending,
        shorten(&last_line, OUTPUT_CHARACTERS)
    )
}
