//! The container of one sandbox. It costs four calls: create, attach, start and remove.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};
use bytes::Bytes;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::shorten;
use futures_util::StreamExt;
use tokio_util::io::StreamReader;

use super::{Engine, images, reason, status};
use crate::driver::{CAPABILITIES, Driver, HOSTNAME, Instance, Launched, RELAY, container_init};
use crate::link::{Link, Pipes, STOPPED};
use crate::{Image, Limits, Owner, SandboxSpec, names};

/// Its value is the id of the connection that made the container.
pub const CONNECTION_LABEL: &str = "evalctl.connection";
const MAX_REMOVAL_FAILURES: u32 = 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) async fn run_relay(
    engine: &Engine,
    image: &Image,
    spec: &SandboxSpec,
) -> Result<Launched> {
    let init = container_init(image, spec)?;
    let info = engine.info().await?;
    let limits = engine.grant(spec.limits).await?;
    let mut host = confinement(limits, spec.network.as_deref());
    // Rootless Docker without cgroup v2 cannot limit the CPU, and fails if asked to. `doctor`
    // warns of it.
    if info.cpu_cfs_quota == Some(false) && !engine.is_podman() {
        host.nano_cpus = None;
    }
    host.binds = spec
        .workspace_volume
        .as_ref()
        .map(|volume| vec![format!("{volume}:{}", init.workspace)]);
    let body = ContainerCreateBody {
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        // With `auto_remove`, this is how a sandbox whose host has died goes away.
        stdin_once: Some(true),
        // Beyond the network `none`, this spares the engine setting one up, which is most of a
        // start.
        network_disabled: Some(spec.network.is_none()),
        host_config: Some(host),
        ..relay_container(engine, &image.id)
    };
    let id = create(&engine.for_arch(&image.arch), body).await?;
    let container = Container {
        engine: engine.clone(),
        id,
        workspace: init.workspace.clone(),
    };
    let started = tokio::time::timeout(CALL_TIMEOUT, container.start()).await;
    match started.context("the engine did not answer").flatten() {
        Ok(pipes) => Ok(Launched::container(
            pipes,
            Arc::new(container),
            init,
            limits,
        )),
        Err(error) => {
            remove_container(engine, &container.id).await?;
            Err(error)
        }
    }
}

/// Overrides all that an image says about how it starts.
pub(super) fn relay_container(engine: &Engine, image: &str) -> ContainerCreateBody {
    let labels = [
        (Owner::LABEL, Owner::current().to_string()),
        (CONNECTION_LABEL, engine.id().to_owned()),
    ];
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(vec![RELAY.into()]),
        // Podman takes an empty list for none given.
        cmd: Some(vec!["serve".into()]),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        hostname: Some(HOSTNAME.into()),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..Default::default()
        }),
        labels: Some(HashMap::from(
            labels.map(|(name, value)| (name.to_owned(), value)),
        )),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) async fn create(engine: &Engine, body: ContainerCreateBody) -> Result<String> {
    let name = format!(
        "evalctl-{}",
        &uuid::Uuid::new_v4().simple().to_string()[..16]
    );
    let options = CreateContainerOptions {
        name: Some(name.clone()),
        platform: engine.platform().unwrap_or_default().to_owned(),
    };
    let created = tokio::time::timeout(
        CALL_TIMEOUT,
        engine.api().create_container(Some(options), body),
    )
    .await;
    let refused = |error| {
        Error::new(
            Code::Sandbox,
            format!("the engine made no container: {}", reason(error)),
        )
    };
    created
        .context("the engine did not answer")?
        .map_err(refused)?;
    Ok(name)
}

/// Returns once it has gone, also when the engine was already removing it.
pub(super) async fn remove_container(engine: &Engine, id: &str) -> Result<()> {
    let remove = async {
        let mut failures = 0;
        loop {
            let options = RemoveContainerOptions {
                force: true,
                v: true,
                link: false,
            };
            match engine.api().remove_container(id, Some(options)).await {
                Ok(()) => return Ok(()),
                Err(error) if status(&error) == Some(404) => return Ok(()),
                // The engine is already removing it, and will soon answer 404.
                Err(error) if status(&error) == Some(409) => {}
                // Podman reports the same race as an error of its own.
                Err(error) if status(&error).is_some() && failures < MAX_REMOVAL_FAILURES => {
                    failures += 1
                }
                Err(error) => bail!("cannot remove the container {id}: {}", reason(error)),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(CALL_TIMEOUT, remove)
        .await
        .with_context(|| format!("the engine did not remove {id}"))?
}

fn confinement(limits: Limits, network: Option<&str>) -> HostConfig {
    let memory = i64::try_from(limits.memory).unwrap_or(i64::MAX);
    HostConfig {
        network_mode: Some(network.unwrap_or("none").into()),
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(CAPABILITIES.map(String::from).into()),
        security_opt: Some(vec!["no-new-privileges".into()]),
        memory: Some(memory),
        memory_swap: Some(memory),
        // Browsers need more than the default. It counts as memory, and must never be able to take
        // all of it.
        shm_size: Some((memory / 4).min(1 << 30)),
        nano_cpus: Some((limits.cpus * 1e9) as i64),
        pids_limit: Some(limits.pids.into()),
        init: Some(false),
        auto_remove: Some(true),
        // With a log, the engine would write the whole stream to its disk.
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..Default::default()
    }
}

struct Container {
    engine: Engine,
    id: String,
    workspace: String,
}

impl Container {
    async fn start(&self) -> Result<Pipes> {
        let detach_keys = Some(String::new());
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            logs: false,
            detach_keys,
        };
        // Attaching comes before starting, so that no output is missed.
        let attached = self
            .engine
            .api()
            .attach_container(&self.id, Some(options))
            .await?;
        let refused = |error| {
            Error::new(
                Code::Sandbox,
                format!("the container did not start: {}", reason(error)),
            )
        };
        self.engine
            .api()
            .start_container(&self.id, None)
            .await
            .map_err(refused)?;
        let output = attached.output.map(|output| match output {
            Ok(LogOutput::StdOut { message }) => Ok::<Bytes, _>(message),
            // The relay writes to stderr only as it dies, and so does a runtime that cannot start
            // it.
            Ok(other) => Err(io::Error::other(shorten(other.to_string().trim(), 500))),
            Err(error) => Err(io::Error::other(reason(error))),
        });
        Ok(Pipes {
            reader: Box::pin(StreamReader::new(output)),
            writer: attached.input,
        })
    }
}

#[async_trait]
impl Instance for Container {
    async fn save(&self, name: &str) -> Result<Image> {
        let mounts = self
            .engine
            .api()
            .inspect_container(&self.id, None)
            .await?
            .mounts
            .unwrap_or_default();
        let mut volumes = mounts.into_iter().filter_map(|mount| mount.destination);
        if let Some(volume) = volumes.find(|volume| names::below(volume, &self.workspace).is_some())
        {
            let message = format!(
                "the image declares {volume} as a VOLUME, so the workspace in it cannot be saved"
            );
            return Err(Error::new(Code::Setup, message)
                .hint("set `workdir` to a folder outside it")
                .into());
        }
        images::commit(&self.engine, &self.id, name).await
    }

    async fn remove(&self, link: &Link) -> Result<()> {
        link.expect_end(STOPPED);
        let removed = remove_container(&self.engine, &self.id).await;
        link.close(STOPPED);
        removed
    }
}
