//! The `docker` command, on the engine that sandboxes use, and with none of the host's other
//! variables.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_sandbox::{Backend, Captured, Ending, Output};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::rewrite::items;
use super::{Container, PROJECT_LABEL, STAND_IN_LABEL};
use crate::services::tail;

/// What the command needs to find its plugins, logins and engine. A Compose file can read these,
/// and no others.
const PASSED_ON: [&str; 13] = [
    "PATH",
    "HOME",
    "DOCKER_CONFIG",
    "COMPOSE_PROJECT_NAME",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
    "TMPDIR",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "ProgramData",
    "ProgramFiles",
    "SystemRoot",
];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Docker {
    engine: Vec<(String, String)>,
}

impl Docker {
    pub fn of(backend: &Backend) -> Result<Docker, Error> {
        let endpoint = backend.endpoint().ok_or_else(|| {
            Error::new(
                Code::InvalidInput,
                format!("`compose` cannot run with the {} sandbox", backend.kind()),
            )
            .hint("use --sandbox docker, or start the services as commands under `services`")
        })?;
        Ok(Docker {
            engine: endpoint.cli_env(),
        })
    }

    pub fn command(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("docker");
        command
            .args(args)
            .env_clear()
            .envs(self.engine.iter().cloned())
            .kill_on_drop(true);
        for name in PASSED_ON {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        command
    }

    /// Runs it to its end, or until `timeout`, and keeps `limit` bytes of each stream.
    pub async fn exec(
        &self,
        args: &[&str],
        input: &[u8],
        timeout: Duration,
        limit: usize,
    ) -> Result<Output> {
        let started = Instant::now();
        let mut command = self.command(args);
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child =
            spawned.map_err(|error| missing(&format!("cannot run `docker`: {error}")))?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            anyhow::bail!("docker has no pipes")
        };
        let ending = async {
            // The command need not read its input.
            let feed = async move { stdin.write_all(input).await.ok() };
            match tokio::time::timeout(timeout, async { tokio::join!(feed, child.wait()).1 }).await
            {
                Ok(status) => status.map(|status| Ending::Exited(status.code().unwrap_or(-1))),
                Err(_) => child.kill().await.map(|()| Ending::TimedOut),
            }
        };
        // A plugin that outlives the killed command would hold the pipes open.
        let read = async |pipe: Box<dyn tokio::io::AsyncRead + Send + Unpin>| {
            let longest_read = timeout.saturating_add(Duration::from_secs(5));
            tokio::time::timeout(longest_read, Captured::read(pipe, limit))
                .await
                .unwrap_or_default()
        };
        let (ending, stdout, stderr) =
            tokio::join!(ending, read(Box::new(stdout)), read(Box::new(stderr)));
        Ok(Output {
            ending: ending?,
            stdout,
            stderr,
            duration: started.elapsed(),
        })
    }

    /// What it prints. If it fails, its own words are the error.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        self.feed(args, &[]).await
    }

    pub async fn feed(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let output = self.exec(args, input, ANSWER_TIMEOUT, ANSWER_BYTES).await?;
        if !output.success() {
            let message = format!(
                "`docker {}` {}:{}",
                args[0],
                output.ending,
                tail(&output.stderr.text())
            );
            return Err(Error::new(Code::Setup, message).into());
        }
        Ok(output.stdout.text())
    }

    /// The Compose file as Compose itself resolves it, with all its profiles.
    /// `without_image` names a service that the file leaves incomplete.
    pub async fn resolve(&self, file: &Path, without_image: Option<&str>) -> Result<Value> {
        let folder = tempfile::tempdir()?;
        let patch = folder.path().join("patch.json");
        let file_arg = file.to_string_lossy();
        let patch_arg = patch.to_string_lossy();
        let mut args = vec!["compose", "--profile", "*", "--file", &file_arg];
        if let Some(service) = without_image {
            std::fs::write(
                &patch,
                serde_json::json!({ "services": { service: { "image": "scratch" } } }).to_string(),
            )?;
            args.extend(["--file", &patch_arg]);
        }
        args.extend(["config", "--format", "json"]);
        let output = self.exec(&args, &[], ANSWER_TIMEOUT, ANSWER_BYTES).await?;
        if output.success() {
            return serde_json::from_str(&output.stdout.text())
                .context("`docker compose config` printed no JSON");
        }
        if self.run(&["compose", "version"]).await.is_err() {
            return Err(missing("`docker compose` is not installed").into());
        }
        let message = format!(
            "Compose cannot read {}:{}",
            file.display(),
            tail(&output.stderr.text())
        );
        let hint =
            "mend the file; it sees the variables of the `.env` beside it, and none of the host's";
        Err(Error::new(Code::InvalidInput, message).hint(hint).into())
    }

    /// The containers of a Compose project, by service, without those of `docker compose run`.
    pub async fn containers(&self, project: &str) -> Result<Vec<Container>> {
        let filter = format!("--filter=label=com.docker.compose.project={project}");
        let ids = self.run(&["ps", "--all", "--quiet", &filter]).await?;
        if ids.trim().is_empty() {
            return Ok(Vec::new());
        }
        let mut args = vec!["container", "inspect"];
        args.extend(ids.split_whitespace());
        let inspected: Value = serde_json::from_str(&self.run(&args).await?)?;
        let mut containers = Vec::new();
        for found in items(&inspected) {
            let labels = &found["Config"]["Labels"];
            if labels["com.docker.compose.oneoff"] != "True" && labels[STAND_IN_LABEL].is_null() {
                containers.push(Container::read(found));
            }
        }
        containers.sort_by(|a, b| (&a.service, &a.name).cmp(&(&b.service, &b.name)));
        Ok(containers)
    }

    /// Removes the containers, networks and volumes of one of our projects, and returns how many
    /// there were.
    pub async fn remove_project(&self, project: &str) -> Result<usize> {
        let filter = format!("--filter=label={PROJECT_LABEL}={project}");
        let remove = async |list: &[&str], remove: &[&str]| {
            let found = self.run(&[list, &["--quiet", &filter]].concat()).await?;
            let found: Vec<_> = found.split_whitespace().collect();
            if !found.is_empty() {
                self.run(&[remove, &found].concat()).await?;
            }
            anyhow::Ok(found.len())
        };
        let remove_all = async || {
            let containers = remove(&["ps", "--all"], &["rm", "--force", "--volumes"]).await?;
            let (networks, volumes) = tokio::try_join!(
                remove(&["network", "ls"], &["network", "rm"]),
                remove(&["volume", "ls"], &["volume", "rm"])
            )?;
            anyhow::Ok(containers + networks + volumes)
        };
        // A `compose up` that was cut short may still be making containers.
        for _ in 0..3 {
            match remove_all().await {
                Ok(count) => return Ok(count),
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
        remove_all().await
    }
}

fn missing(message: &str) -> Error {
    Error::new(Code::Sandbox, message)
        .hint("install the Docker command with its Compose plugin, version 2")
}
