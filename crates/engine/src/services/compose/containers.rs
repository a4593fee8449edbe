//! The state of a project's containers, as `docker inspect` gives it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::Error;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::Value;

use super::Docker;
use super::rewrite::{keys, tcp_ports};
use crate::services::ready::{Deadline, PAUSE};
use crate::services::{LOG_BYTES, not_ready, tail};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

#[derive(Debug, Clone, Serialize)]
pub struct Container {
    pub service: String,
    #[serde(rename = "container")]
    pub name: String,
    /// As Docker names it: `running`, `exited`, `restarting` or `created`.
    pub state: String,
    /// `starting`, `healthy` or `unhealthy`; null without a health check.
    pub health: Option<String>,
    /// Null unless it has exited.
    pub exit_code: Option<i64>,
    /// The TCP ports that it or its image declares.
    pub ports: BTreeSet<u16>,
    #[serde(skip)]
    pub workdir: String,
    /// Its network, and its address there.
    #[serde(skip)]
    pub address: Option<(String, IpAddr)>,
}

impl Container {
    pub(super) fn read(found: &Value) -> Container {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let state = &found["State"];
        let config = &found["Config"];
        let mut networks = found["NetworkSettings"]["Networks"]
            .as_object()
            .into_iter()
            .flatten();
        Container {
            service: text(&config["Labels"]["com.docker.compose.service"]),
            name: text(&found["Name"]).trim_start_matches('/').to_owned(),
            state: text(&state["Status"]),
            health: Some(text(&state["Health"]["Status"])).filter(|health| !health.is_empty()),
            // Docker also gives a code, zero, for a container that is still running.
            exit_code: if state["Status"] == "exited" {
                state["ExitCode"].as_i64()
            } else {
                None
            },
            ports: keys(&config["ExposedPorts"]).flat_map(tcp_ports).collect(),
            workdir: text(&config["WorkingDir"]),
            address: networks.find_map(|(name, on)| {
                Some((name.clone(), on["IPAddress"].as_str()?.parse().ok()?))
            }),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    /// It is up, or has done its one job.
    pub fn is_ready(&self) -> bool {
        let is_healthy = matches!(self.health.as_deref(), None | Some("healthy"));
        self.exit_code == Some(0) || (self.is_running() && is_healthy)
    }

    /// Waiting will not help.
    fn has_failed(&self) -> bool {
        match self.exit_code {
            Some(code) => code != 0,
            None => self.is_running() && self.health.as_deref() == Some("unhealthy"),
        }
    }

    pub fn describe(&self) -> String {
        match (self.exit_code, &self.health) {
            (Some(code), _) => format!("exited with {code}"),
            (None, Some(health)) if self.is_running() => health.clone(),
            _ => self.state.clone(),
        }
    }

    /// Its last `lines` lines of output.
    pub async fn log(&self, docker: &Docker, lines: usize) -> String {
        let output = docker
            .exec(
                &["logs", "--tail", &lines.to_string(), &self.name],
                &[],
                QUERY_TIMEOUT,
                LOG_BYTES,
            )
            .await;
        output.map(|output| output.text()).unwrap_or_default()
    }

    /// The ports that it listens on now, which many services never declare. An image without `cat`
    /// shows none.
    pub(super) async fn open_ports(&self, docker: &Docker) -> BTreeSet<u16> {
        let args = ["exec", &self.name, "cat", "/proc/net/tcp", "/proc/net/tcp6"];
        let table = docker
            .exec(&args, &[], QUERY_TIMEOUT, 1 << 20)
            .await
            .map(|output| output.stdout.text())
            .unwrap_or_default();
        let port = |row: &str| {
            let fields: Vec<_> = row.split_whitespace().collect();
            let (address, port) = fields.get(1)?.split_once(':')?;
            let on_all_addresses = address.bytes().all(|digit| digit == b'0');
            // The go-between cannot reach a port that is open only on the container's loopback.
            if !on_all_addresses || fields.get(3) != Some(&LISTENING) {
                return None;
            }
            u16::from_str_radix(port, 16).ok()
        };
        table.lines().filter_map(port).collect()
    }
}

/// Waits until the containers of `services`, or all when that is empty, are ready. One that has
/// failed ends the wait.
pub async fn wait_until_healthy(
    docker: &Docker,
    project: &str,
    services: &[String],
    deadline: Deadline,
) -> Result<Vec<Container>> {
    loop {
        let mut containers = docker.containers(project).await?;
        containers.retain(|container| services.is_empty() || services.contains(&container.service));
        if containers.iter().all(Container::is_ready) {
            return Ok(containers);
        }
        if containers.iter().any(Container::has_failed) {
            containers.retain(Container::has_failed);
            return Err(explain(docker, &containers, "").await.into());
        }
        if deadline.has_passed() {
            containers.retain(|container| !container.is_ready());
            let when = format!("after {:?}, ", deadline.allowed);
            return Err(explain(docker, &containers, &when).await.into());
        }
        tokio::time::sleep(PAUSE * 2).await;
    }
}

/// The error for containers that are not ready, with the state and the last output of each.
async fn explain(docker: &Docker, containers: &[Container], when: &str) -> Error {
    let states: Vec<_> = containers
        .iter()
        .map(|found| format!("`{}`: {}", found.service, found.describe()))
        .collect();
    let logs = join_all(containers.iter().map(|container| container.log(docker, 50))).await;
    let logs: String = logs.iter().map(|log| tail(log)).collect();
    let problem = format!("{when}{}", states.join(", "));
    not_ready("the Compose project", &problem, &logs)
}
