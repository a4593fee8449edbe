//! Installs an agent in a sandbox, and tells whether an image can run it.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::cut_middle;
use evalctl_base::tree::PartsHasher;
use evalctl_sandbox::{Command, Output, Role, Sandbox};
use serde_json::json;

use super::agent::Kind;
use super::chosen::Harness;
use super::context::render_words;
use super::setup::Variables;

const PRELUDE: &str = include_str!("install.sh");
const INSTALL_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(120);
const SHOWN_OUTPUT: usize = 4000;

impl Harness {
    /// Changes with what [`Harness::install`] leaves behind. `None` when there is nothing to
    /// install.
    pub fn install_key(&self) -> Option<String> {
        let agent = self.agent();
        let script = agent.file.install.script.as_deref();
        if agent.kind() != Kind::File || (script.is_none() && agent.files.is_empty()) {
            return None;
        }
        let hasher = PartsHasher::default()
            .with(PRELUDE)
            .with(script.unwrap_or_default())
            .with(agent.version().unwrap_or_default())
            .with(agent.files.hash());
        Some(hasher.finish())
    }

    /// Fills the sandbox's agent folder. `variables` open the way to the packages.
    pub async fn install(&self, sandbox: &Sandbox, variables: &Variables) -> Result<()> {
        let agent = self.agent();
        let folder = &sandbox.paths().agent;
        sandbox.put(folder, &agent.files, Role::Setup).await?;
        let Some(script) = &agent.file.install.script else {
            return Ok(());
        };
        // The script runs as root, and the agent's user must be able to read what it leaves.
        let command = Command::shell(
            Role::Setup,
            format!("{PRELUDE}\n{script}\nchmod -R a+rX \"$dir\""),
        )
        .cwd(folder)
        .envs(variables.clone())
        .envs([
            ("dir", folder.as_str()),
            ("version", agent.version().unwrap_or_default()),
        ])
        .timeout(INSTALL_TIMEOUT);
        let output = sandbox.exec(command).await?;
        let hint = "agents come from npm and PyPI; check that this machine reaches them, \
                    and that the version exists";
        require_success(
            &output,
            &format!("the install script of `{}`", agent.name()),
            hint,
        )
    }

    /// Fails, with the reason, when the sandbox's image cannot run the installed agent.
    pub async fn probe(&self, sandbox: &Sandbox) -> Result<()> {
        let words = render_words(
            &self.agent.file.install.probe,
            &json!({ "dir": sandbox.paths().agent }),
        )?;
        if words.is_empty() {
            return Ok(());
        }
        let output = sandbox
            .exec(Command::new(Role::Agent, words).timeout(PROBE_TIMEOUT))
            .await?;
        let hint = "most agents need an image with a recent glibc, \
                    such as Debian 12 or Ubuntu 24.04, not Alpine";
        require_success(
            &output,
            &format!("this image cannot run `{}`: its probe", self.agent.name()),
            hint,
        )
    }
}

fn require_success(output: &Output, subject: &str, hint: &str) -> Result<()> {
    if output.success() {
        return Ok(());
    }
    let message = format!(
        "{subject} {}\n{}",
        output.ending,
        cut_middle(&output.text(), SHOWN_OUTPUT)
    );
    Err(Error::new(Code::Setup, message.trim_end())
        .hint(hint)
        .into())
}
