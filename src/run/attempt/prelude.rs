//! What happens before a turn's prompt: a Harbor step's files and commands, and the change that `--base` tests.

use std::time::Duration;

use anyhow::Result;

use super::{Trial, Unscored};
use crate::gateway::Phase;
use crate::record::{self, Cause};
use crate::run::lab::Bench;
use crate::sandbox::{Command, Role};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_CHARACTERS: usize = 300;

impl Trial<'_> {
    /// Makes the sandbox ready for a turn, and says whether the turn can start. Once the agent has worked, a command that
    /// fails may be its doing, so that ends the attempt as a failure and not as an error.
    pub(super) async fn prepare_turn(&mut self, index: usize, bench: &Bench) -> Result<bool, Unscored> {
        match self.unless_interrupted(Cause::Sandbox, Box::pin(self.run_prelude(index, bench))).await? {
            None => Ok(true),
            Some(failure) if index == 0 => Err(Unscored::new(Cause::Setup, failure)),
            failure => {
                self.mishap = failure;
                Ok(false)
            }
        }
    }

    /// How a command failed, if one did.
    async fn run_prelude(&self, index: usize, bench: &Bench) -> Result<Option<String>> {
        let (turn, sandbox) = (&self.task.case.turns[index], &bench.sandbox);
        let workspace = &sandbox.paths().workspace;
        if let Some(change) = &turn.change {
            sandbox
                .remove(&change.deleted.iter().map(|path| format!("{workspace}/{path}")).collect::<Vec<_>>())
                .await?;
            sandbox.put(workspace, &change.files, Role::Agent).await?;
        }
        if !turn.prelude.files.is_empty() {
            sandbox.put(workspace, &turn.prelude.files, Role::Agent).await?;
        }
        for script in &turn.prelude.commands {
            let command = Command::shell(Role::Agent, script).envs(bench.uplink.variables(Phase::Agent));
            let output = sandbox.exec(command.timeout(COMMAND_TIMEOUT)).await?;
            if !output.success() {
                let printed = self.runner.archive.clean_text(&output.text(), &self.aliases);
                let last = record::excerpt(printed.trim_end().lines().last().unwrap_or_default(), OUTPUT_CHARACTERS);
                return Ok(Some(format!("preparing turn {} {}: {last}", index + 1, output.ending)));
            }
        }
        Ok(None)
    }
}
