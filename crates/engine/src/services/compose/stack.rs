//! One attempt's Compose project.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::{Entry, Tree};
use evalctl_sandbox::{Baseline, Command, Image, Output, Owner, Sandbox, SandboxSpec, Stream};
use evalctl_spec::{Compose, Ready};
use futures_util::future::{join_all, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use super::outlet::Outlet;
use super::rewrite::IDLE_SCRIPT;
use super::{
    Blueprint, Container, Docker, KEPT_LABEL, PROJECT_LABEL, STAND_IN_LABEL, Stacks, bridge,
    wait_until_healthy,
};
use crate::services::ready::{self, Deadline};
use crate::services::{LOG_BYTES, WayOut, not_ready, tail};

const LOG_LINES: usize = 500;
const SUBNET_TRIES: usize = 20;
const LONGEST_COMMAND: Duration = Duration::from_secs(24 * 3600);

pub struct Stack {
    stacks: Stacks,
    blueprint: Arc<Blueprint>,
    project: String,
    image: Image,
    keep: bool,
    /// The file that Compose was given.
    file: Vec<u8>,
    containers: Vec<Container>,
    /// By network.
    go_betweens: BTreeMap<String, Sandbox>,
    /// By their address in the sandbox.
    bridges: BTreeMap<SocketAddr, AbortOnDropHandle<()>>,
    /// The container that stands in for each service that has exited.
    stand_ins: tokio::sync::Mutex<BTreeMap<String, String>>,
    outlet: Option<Outlet>,
    is_up: bool,
}

impl Stack {
    pub(super) async fn open(
        stacks: Stacks,
        blueprint: Arc<Blueprint>,
        image: Image,
        keep: bool,
    ) -> Result<Stack> {
        let fresh = || {
            format!(
                "evalctl-{}",
                &uuid::Uuid::new_v4().simple().to_string()[..12]
            )
        };
        let project = blueprint.attached.clone().unwrap_or_else(fresh);
        let stack = Stack {
            stacks,
            blueprint,
            project,
            image,
            keep,
            file: Vec::new(),
            containers: Vec::new(),
            go_betweens: BTreeMap::new(),
            bridges: BTreeMap::new(),
            stand_ins: tokio::sync::Mutex::default(),
            outlet: None,
            is_up: false,
        };
        if stack.is_ours() {
            stack.stacks.live().insert(stack.project.clone());
        }
        if stack.blueprint.mounts_workspace() {
            stack.create("volume", &[]).await?;
        }
        Ok(stack)
    }

    fn docker(&self) -> &Docker {
        &self.blueprint.docker
    }

    fn is_ours(&self) -> bool {
        self.blueprint.attached.is_none()
    }

    /// The project's name, if it stays up after the run.
    pub fn kept(&self) -> Option<&str> {
        if self.keep && self.is_up && self.is_ours() {
            Some(&self.project)
        } else {
            None
        }
    }

    /// The services' names, each with its address on the sandbox's loopback.
    pub fn hosts(&self) -> Vec<(String, IpAddr)> {
        let mut hosts = Vec::new();
        for member in self.blueprint.members.values() {
            for name in &member.names {
                hosts.push((name.clone(), member.address));
            }
        }
        hosts
    }

    /// Gives a sandbox the services' names, and the workspace that it shares with them.
    pub fn adapt(&self, spec: SandboxSpec) -> SandboxSpec {
        let workspace_volume = if self.blueprint.mounts_workspace() {
            Some(self.project.clone())
        } else {
            None
        };
        SandboxSpec {
            hosts: self.hosts(),
            workspace_volume,
            ..spec
        }
    }

    /// What is kept has no owner, or the next run would clear it away.
    fn labels(&self) -> Vec<(String, String)> {
        let (label, value) = if self.keep {
            (KEPT_LABEL, self.blueprint.file.display().to_string())
        } else {
            (Owner::LABEL, Owner::current().to_string())
        };
        vec![
            (PROJECT_LABEL.into(), self.project.clone()),
            (label.into(), value),
        ]
    }

    async fn create(&self, kind: &str, options: &[&str]) -> Result<()> {
        let labels: Vec<_> = self
            .labels()
            .iter()
            .map(|(name, value)| format!("--label={name}={value}"))
            .collect();
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        self.docker()
            .run(&[&[kind, "create"], options, &labels, &[&self.project]].concat())
            .await
            .map(drop)
    }

    /// An internal network on which the host has no address. Its small subnet comes from a range
    /// that is set aside for tests, so Docker's own few pools are not touched.
    async fn create_network(&self) -> Result<()> {
        for _ in 0..SUBNET_TRIES {
            let subnet = format!(
                "--subnet=198.19.{}.{}/26",
                fastrand::u8(..),
                fastrand::u8(..4) * 64
            );
            let mut options = vec!["--internal", &subnet];
            if !self.stacks.backend.describe().starts_with("Podman") {
                options.push("--opt=com.docker.network.bridge.inhibit_ipv4=true");
            }
            match self.create("network", &options).await {
                Err(error) if is_subnet_taken(&error) => {}
                created => return created,
            }
        }
        let error = Error::new(
            Code::Sandbox,
            "the engine has no free subnet in 198.19.0.0/16 for the services",
        );
        Err(error
            .hint(
                "run `evalctl clean`, or remove the network in that range that `docker \
                network ls` shows",
            )
            .into())
    }

    async fn compose(&self, args: &[&str], timeout: Duration) -> Result<Output> {
        // An empty folder, so that Compose finds no `.env` to apply a second time.
        let folder = tempfile::tempdir()?;
        let folder = folder.path().to_string_lossy();
        let head = [
            "compose",
            "--project-name",
            &self.project,
            "--project-directory",
            &folder,
            "--file",
            "-",
        ];
        self.docker()
            .exec(&[&head[..], args].concat(), &self.file, timeout, LOG_BYTES)
            .await
    }

    /// Brings the services up, waits until they are healthy, and lets `sandbox` reach them.
    pub(in crate::services) async fn start(
        &mut self,
        sandbox: &Sandbox,
        baseline: &Baseline,
        compose: &Compose,
        way_out: Option<&WayOut>,
        deadline: Deadline,
    ) -> Result<()> {
        if self.is_ours() {
            let mut file = self
                .blueprint
                .render(&self.project, &self.labels(), baseline)?;
            self.create_network().await?;
            if let Some(way_out) = way_out {
                let go_between = self.go_between(self.project.clone()).await?;
                let outlet =
                    Outlet::open(&go_between, &self.project, self.docker(), way_out).await?;
                let names: Vec<_> = self.hosts().into_iter().map(|(name, _)| name).collect();
                outlet.wire(&mut file, compose, &names, &way_out.session);
                self.outlet = Some(outlet);
            }
            self.file = file.to_string().into_bytes();
            self.bring_up(deadline).await?;
        }
        self.containers = self.healthy_containers(deadline).await?;
        self.start_go_betweens().await?;
        self.open_bridges(sandbox).await?;
        if let Some(check) = &compose.ready {
            self.wait_until_ready(check, sandbox, deadline).await?;
            // More ports may be open by now.
            self.open_bridges(sandbox).await?;
        }
        self.is_up = true;
        Ok(())
    }

    async fn healthy_containers(&self, deadline: Deadline) -> Result<Vec<Container>> {
        let services: Vec<_> = self.blueprint.members.keys().cloned().collect();
        wait_until_healthy(self.docker(), &self.project, &services, deadline).await
    }

    /// Waits for the eval's own health check, but no longer than the services live.
    async fn wait_until_ready(
        &self,
        check: &Ready,
        sandbox: &Sandbox,
        deadline: Deadline,
    ) -> Result<()> {
        let failure = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if let Err(error) = self.healthy_containers(deadline).await {
                    return error;
                }
            }
        };
        let verdict = tokio::select! {
            verdict = ready::wait(check, sandbox, Some(self), deadline) => verdict?,
            error = failure => return Err(error),
        };
        let Err(problem) = verdict else { return Ok(()) };
        let logs: String = self
            .logs()
            .await
            .iter()
            .map(|(name, log)| format!("\n{name}:{}", tail(log)))
            .collect();
        Err(not_ready("the Compose project", &problem, &logs).into())
    }

    async fn start_go_betweens(&mut self) -> Result<()> {
        let addresses = self.containers.iter().filter_map(|it| it.address.clone());
        for (network, _) in addresses.collect::<Vec<_>>() {
            self.go_between(network).await?;
        }
        Ok(())
    }

    /// Starts one for this network, unless there is one.
    async fn go_between(&mut self, network: String) -> Result<Sandbox> {
        if !self.go_betweens.contains_key(&network) {
            // As root, it has no workspace to hand over.
            let spec = SandboxSpec {
                network: Some(network.clone()),
                workdir: Some("/go-between".into()),
                user: Some("0".into()),
                ..SandboxSpec::default()
            };
            let go_between = self.stacks.backend.start(&self.image, &spec).await?;
            self.go_betweens.insert(network.clone(), go_between);
        }
        Ok(self.go_betweens[&network].clone())
    }

    async fn bring_up(&self, deadline: Deadline) -> Result<()> {
        let failure = |output: Output| {
            let message = format!(
                "`docker compose up` {}:{}",
                output.ending,
                tail(&output.stderr.text())
            );
            Err(Error::new(Code::Setup, message).into())
        };
        // Files can be copied only into containers that exist, and must be there before those
        // start.
        let members = &self.blueprint.members;
        if self.outlet.is_some() || members.values().any(|member| !member.copies.is_empty()) {
            let created = self
                .compose(&["up", "--no-start"], deadline.allowed)
                .await?;
            if !created.success() {
                return failure(created);
            }
            self.copy_files().await?;
        }
        let started = self
            .compose(&["up", "--detach", "--no-recreate"], deadline.allowed)
            .await?;
        if started.success() {
            return Ok(());
        }
        // Compose says only that a dependency failed; the container can say why.
        let containers = self.docker().containers(&self.project).await?;
        let is_to_blame = |found: &Container| found.state != "created" && !found.is_ready();
        if containers.iter().any(is_to_blame) {
            let now = Deadline {
                at: tokio::time::Instant::now(),
                allowed: started.duration.min(deadline.allowed),
            };
            wait_until_healthy(self.docker(), &self.project, &[], now).await?;
        }
        failure(started)
    }

    async fn copy_files(&self) -> Result<()> {
        for container in self.docker().containers(&self.project).await? {
            self.copy_into(&container.name, &container.service).await?;
        }
        Ok(())
    }

    async fn copy_into(&self, container: &str, service: &str) -> Result<()> {
        let Some(member) = self.blueprint.members.get(service) else {
            return Ok(());
        };
        let mut copies = member.copies.clone();
        if let Some(outlet) = &self.outlet
            && !self.blueprint.is_read_only(service)
        {
            copies.mount("", &outlet.files);
        }
        if copies.is_empty() {
            return Ok(());
        }
        let destination = format!("{container}:/");
        let files = archive(&copies)?;
        let copied = self.docker().feed(&["cp", "-", &destination], &files).await;
        copied.with_context(|| format!("cannot copy the files that service `{service}` mounts"))?;
        Ok(())
    }

    async fn open_bridges(&mut self, sandbox: &Sandbox) -> Result<()> {
        let open = self.blueprint.members.iter().map(async |(name, member)| {
            let mut bridges = Vec::new();
            let Some((go_between, address)) = self.route_to(name) else {
                return Ok(bridges);
            };
            let Some(container) = self.container(name) else {
                return Ok(bridges);
            };
            let mut ports = container.open_ports(self.docker()).await;
            ports.extend(&member.ports);
            ports.extend(&container.ports);
            for port in ports {
                let inside = SocketAddr::new(member.address, port);
                let outside = SocketAddr::new(address, port);
                if !self.bridges.contains_key(&inside) {
                    let bridge = bridge::open(sandbox, inside, go_between, outside).await?;
                    bridges.push((inside, bridge));
                }
            }
            anyhow::Ok(bridges)
        });
        let opened = try_join_all(open.collect::<Vec<_>>()).await?;
        self.bridges.extend(opened.into_iter().flatten());
        Ok(())
    }

    fn container(&self, service: &str) -> Option<&Container> {
        self.containers
            .iter()
            .find(|container| container.service == service)
    }

    /// The go-between that reaches `host`, and the address at which it does.
    fn route_to(&self, host: &str) -> Option<(&Sandbox, IpAddr)> {
        let member = self
            .blueprint
            .members
            .values()
            .find(|member| member.names.iter().any(|name| name == host))?;
        let (network, address) = self.container(&member.network_of)?.address.as_ref()?;
        Some((self.go_betweens.get(network)?, *address))
    }

    /// Connects to a service. The inner error means that nothing answered.
    pub(in crate::services) async fn dial(
        &self,
        host: &str,
        port: u16,
    ) -> Result<io::Result<Stream>> {
        let Some((go_between, address)) = self.route_to(host) else {
            return Ok(Err(io::ErrorKind::NotFound.into()));
        };
        go_between.dial_at((address, port).into()).await
    }

    /// The service's container; or, once that has exited, an idle one like it, so that a crash of
    /// the agent's code leaves its checks a place to fail in.
    async fn place_for(&self, container: &Container) -> Result<String> {
        let mut stand_ins = self.stand_ins.lock().await;
        if let Some(stand_in) = stand_ins.get(&container.service) {
            return Ok(stand_in.clone());
        }
        let state = self
            .docker()
            .run(&[
                "container",
                "inspect",
                "--format",
                "{{.State.Status}}",
                &container.name,
            ])
            .await?;
        if state.trim() == "running" || !self.is_ours() {
            return Ok(container.name.clone());
        }
        let name = format!("{}-stand-in", container.name);
        let label = format!("--label={STAND_IN_LABEL}=true");
        let options = [
            "run",
            "--detach",
            "--no-deps",
            "--no-TTY",
            "--name",
            &name,
            &label,
            "--entrypoint",
            "sh",
        ];
        let args = [&options[..], &[&container.service, "-c", IDLE_SCRIPT]].concat();
        let started = self
            .compose(&args, crate::services::DEFAULT_TIMEOUT)
            .await?;
        anyhow::ensure!(
            started.success(),
            "cannot run a command in `{}`:{}",
            container.service,
            tail(&started.text())
        );
        self.copy_into(&name, &container.service).await?;
        stand_ins.insert(container.service.clone(), name.clone());
        Ok(name)
    }

    pub(in crate::services) async fn logs(&self) -> Vec<(String, String)> {
        let logs = join_all(
            self.containers
                .iter()
                .map(|container| container.log(self.docker(), LOG_LINES)),
        )
        .await;
        self.containers
            .iter()
            .map(|container| container.service.clone())
            .zip(logs)
            .collect()
    }

    /// What will not go now is tried again when the run ends.
    pub(in crate::services) async fn stop(&self) {
        join_all(self.go_betweens.values().map(Sandbox::stop)).await;
        if !self.is_ours()
            || self.kept().is_some()
            || self.docker().remove_project(&self.project).await.is_ok()
        {
            self.stacks.live().remove(&self.project);
        }
    }
}

#[async_trait]
impl crate::score::Services for Stack {
    async fn exec(&self, service: &str, command: Command) -> Result<Output> {
        let container = self
            .container(service)
            .with_context(|| format!("the service `{service}` is not running"))?;
        let mut args = vec!["exec".to_owned(), "--interactive".to_owned()];
        for (name, value) in &command.env {
            args.push(format!("--env={name}={value}"));
        }
        if let Some(user) = &command.user {
            args.push(format!("--user={user}"));
        }
        if let Some(cwd) = &command.cwd {
            if cwd.starts_with('/') {
                args.push(format!("--workdir={cwd}"));
            } else {
                let workdir = container.workdir.trim_end_matches('/');
                args.push(format!("--workdir={workdir}/{cwd}"));
            }
        }
        args.push(self.place_for(container).await?);
        let args: Vec<_> = args
            .iter()
            .chain(&command.argv)
            .map(String::as_str)
            .collect();
        self.docker()
            .exec(
                &args,
                &command.stdin,
                command.timeout.unwrap_or(LONGEST_COMMAND),
                command.output_limit,
            )
            .await
    }
}

fn is_subnet_taken(error: &anyhow::Error) -> bool {
    let message = error.to_string();
    message.contains("overlap") || message.contains("already used")
}

fn archive(files: &Tree) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, entry) in files.iter() {
        let (kind, mode, content) = match entry {
            Entry::File {
                content,
                executable,
            } => (
                tar::EntryType::Regular,
                if *executable { 0o755 } else { 0o644 },
                &content[..],
            ),
            Entry::Folder => (tar::EntryType::Directory, 0o777, &[][..]),
            Entry::Link { .. } => (tar::EntryType::Symlink, 0o777, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        match entry {
            Entry::Link { target } => archive.append_link(&mut header, path, target)?,
            _ => archive.append_data(&mut header, path, content)?,
        }
    }
    archive.into_inner()
}
