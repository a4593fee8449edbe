//! The folders of a Harbor verifier, which lie outside the workspace and within an agent's reach.

use anyhow::{Result, ensure};
use evalctl_sandbox::{Command, Kind, Role, Sandbox};
use evalctl_spec::RewardCheck;

/// A link in place of `/logs` would lead the verifier to a folder that the agent has filled.
const EMPTY_LOGS: &str = r#"
if [ -L /logs ] || [ -f /logs ]; then rm -f /logs; fi
rm -rf /logs/verifier
mkdir -p /logs/verifier && chmod 777 /logs/verifier && [ -z "$(ls -A /logs/verifier)" ]"#;

/// Removes what the agent could have planted for the verifier, and what it must not read.
pub async fn empty_verifier_folders(check: &RewardCheck, sandbox: &Sandbox) -> Result<()> {
    // There these folders would be the host's own, and no verifier runs.
    if sandbox.kind() == Kind::Local {
        return Ok(());
    }
    // Without files of its own, the verifier is part of the image and must stay.
    if !check.files.is_empty() {
        sandbox.remove(&[check.folder().to_owned()]).await?;
    }
    let emptied = sandbox
        .exec(Command::shell(Role::Setup, EMPTY_LOGS))
        .await?;
    ensure!(
        emptied.success(),
        "cannot empty /logs/verifier: {}",
        emptied.text().trim()
    );
    Ok(())
}
