//! What an eval asks of its Compose file.

use std::collections::BTreeSet;

use evalctl_gateway::model::is_loopback_host;
use evalctl_sandbox::Limits;
use evalctl_spec::{Compose, Environment, Eval, Ready};
use serde_json::json;

/// All that decides how the file is prepared.
#[derive(Debug, Clone)]
pub struct ComposeNeeds {
    pub compose: Compose,
    /// The services in which checks run.
    pub checked: Vec<String>,
    /// Use the user's own running project.
    pub attach: bool,
    /// For each service that sets none of its own.
    pub limits: Limits,
}

impl ComposeNeeds {
    pub fn of(eval: &Eval, environment: &Environment, attach: bool) -> Option<ComposeNeeds> {
        let compose = environment.compose.clone()?;
        let checked: BTreeSet<_> = eval
            .checks()
            .filter_map(|check| check.kind.exec()?.service.clone())
            .collect();
        // An eval's limits are meant for the agent, so a service gets at least the default ones.
        let (asked, least) = (environment.limits, Limits::default());
        Some(ComposeNeeds {
            limits: Limits {
                cpus: least.cpus.max(asked.cpus.unwrap_or(0.0)),
                memory: least.memory.max(asked.memory.unwrap_or(0)),
                pids: least.pids.max(asked.pids.unwrap_or(0)),
            },
            attach: attach || compose.attach,
            checked: checked.into_iter().collect(),
            compose,
        })
    }

    /// Equal for evals that can share a [`super::Blueprint`].
    pub fn key(&self) -> String {
        let ComposeNeeds {
            compose,
            checked,
            attach,
            limits,
        } = self;
        format!(
            "{:?}",
            (
                json!(compose).to_string(),
                &compose.file,
                &compose.source_dir,
                &compose.hidden,
                checked,
                attach,
                limits
            )
        )
    }

    /// The host and port that `ready` names.
    pub(super) fn ready_target(&self) -> Option<(String, Option<u16>)> {
        match self.compose.ready.as_ref()? {
            Ready::Port { host, port } => Some((host.clone()?, Some(*port))),
            Ready::Run { service, .. } => Some((service.clone()?, None)),
            Ready::Url(url) => {
                let url = url::Url::parse(url).ok()?;
                let host = url.host_str().filter(|host| !is_loopback_host(host))?;
                Some((host.to_owned(), url.port_or_known_default()))
            }
        }
    }
}
