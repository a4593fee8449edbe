//! The state of a project's containers, as `docker inspect` gives it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::Value;

use super::rewrite::{items, keys, tcp_ports};
use super::{Docker, STAND_IN_LABEL};
use crate::services::ready::{Deadline, PAUSE};
use crate::services::{LOG_BYTES, not_ready, tail};

const QUICK: Duration = Duration::from_secs(30);
/// In `/proc/net/tcp`.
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
    fn read(found: &Value) -> Container {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (state, config) = (&found["State"], &found["Config"]);
        let mut networks = found["NetworkSettings"]["Networks"]
            .as_object()
            .into_iter()
            .flatten();
        Container {
            service: text(&config["Labels"]["com.docker.compose.service"]),
            name: text(&found["Name"]).trim_start_matches('/').to_owned(),
            state: text(&state["Status"]),
            health: Some(text(&state["Health"]["Status"])).filter(|health| !health.is_empty()),
            exit_code: state["ExitCode"]
                .as_i64()
                .filter(|_| state["Status"] == "exited"),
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
        self.exit_code == Some(0)
            || (self.is_running()
                && self
                    .health
                    .as_ref()
                    .is_none_or(|health| health == "healthy"))
    }

    /// Waiting will not help.
    fn has_failed(&self) -> bool {
        self.exit_code.map_or(
            self.is_running() && self.health.as_deref() == Some("unhealthy"),
            |code| code != 0,
        )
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
                QUICK,
                LOG_BYTES,
            )
            .await;
        output.map(|output| output.text()).unwrap_or_default()
    }

    /// The ports that it listens on now, which many services never declare. An image without `cat` shows none.
    pub(super) async fn open_ports(&self, docker: &Docker) -> BTreeSet<u16> {
        let args = ["exec", &self.name, "cat", "/proc/net/tcp", "/proc/net/tcp6"];
        let table = docker
            .exec(&args, &[], QUICK, 1 << 20)
            .await
            .map(|output| output.stdout.text())
            .unwrap_or_default();
        let port = |row: &str| {
            let fields: Vec<_> = row.split_whitespace().collect();
            let (address, port) = fields.get(1)?.split_once(':')?;
            let on_all_addresses = address.bytes().all(|digit| digit == b'0');
            u16::from_str_radix(port, 16)
                .ok()
                .filter(|_| on_all_addresses && fields.get(3) == Some(&LISTENING))
        };
        table.lines().filter_map(port).collect()
    }
}

impl Docker {
    /// The containers of a Compose project, by service, without those of `docker compose run`.
    pub async fn containers(&self, project: &str) -> Result<Vec<Container>> {
        let ids = self
            .run(&[
                "ps",
                "--all",
                "--quiet",
                &format!("--filter=label=com.docker.compose.project={project}"),
            ])
            .await?;
        if ids.trim().is_empty() {
            return Ok(Vec::new());
        }
        let args: Vec<_> = ["container", "inspect"]
            .into_iter()
            .chain(ids.split_whitespace())
            .collect();
        let found: Value = serde_json::from_str(&self.run(&args).await?)?;
        let is_service = |found: &&Value| {
            let labels = &found["Config"]["Labels"];
            labels["com.docker.compose.oneoff"] != "True" && labels[STAND_IN_LABEL].is_null()
        };
        let mut containers: Vec<_> = items(&found)
            .filter(is_service)
            .map(Container::read)
            .collect();
        containers.sort_by(|a, b| (&a.service, &a.name).cmp(&(&b.service, &b.name)));
        Ok(containers)
    }
}

/// Waits until the containers of `services`, or all when that is empty, are ready. One that has failed ends the wait.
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
        let failed = containers.iter().any(Container::has_failed);
        if failed || deadline.has_passed() {
            containers.retain(|container| {
                if failed {
                    container.has_failed()
                } else {
                    !container.is_ready()
                }
            });
            let when = if failed {
                String::new()
            } else {
                format!("after {:?}, ", deadline.allowed)
            };
            let states: Vec<_> = containers
                .iter()
                .map(|found| format!("`{}`: {}", found.service, found.describe()))
                .collect();
            let logs = join_all(containers.iter().map(|container| container.log(docker, 50))).await;
            let logs: String = logs.iter().map(|log| tail(log)).collect();
            return Err(not_ready(
                "the Compose project",
                &format!("{when}{}", states.join(", ")),
                &logs,
            )
            .into());
        }
        tokio::time::sleep(PAUSE * 2).await;
    }
}
