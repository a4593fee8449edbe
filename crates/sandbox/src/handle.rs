//! A running sandbox. This file decides as whom and where each thing is done. The work itself is in
//! `process`, `files`, `net` and `changes`.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use evalctl_base::tree::Tree;
use tokio_util::task::TaskTracker;

use super::checks_home::ChecksHome;
use super::driver::Launched;
use super::files::{self, Node, Root};
use super::guard::InstanceGuard;
use super::link::{Link, unexpected};
use super::{
    Baseline, Capture, Change, Changes, Command, Found, Image, Kind, Limits, Listener, Output,
    Paths, Process, Role, SandboxSpec, Stream, changes, names, net,
};
use crate::relay::message::{DiskSpace, EndTarget, Exec, Ready, RelayReply, RelayRequest};

/// Handing a large workspace to its user is part of starting.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// A fresh place to run commands. An `Err` from any method means that the sandbox itself failed.
///
/// Paths are absolute, or relative to the workspace.
#[derive(Clone)]
pub struct Sandbox(pub(super) Arc<SandboxState>);

pub(super) struct SandboxState {
    link: Link,
    guard: InstanceGuard,
    paths: Paths,
    kind: Kind,
    limits: Option<Limits>,
    /// The agent's user, as it is asked of the relay. Unset where users cannot be changed.
    user: Option<String>,
    is_root: bool,
    has_interface: bool,
    env: Mutex<HashMap<Role, BTreeMap<String, String>>>,
    checks_home: ChecksHome,
}

impl Sandbox {
    pub(super) async fn open(
        launched: Launched,
        kind: Kind,
        spec: &SandboxSpec,
        tasks: TaskTracker,
    ) -> Result<Self> {
        let Launched {
            pipes,
            instance,
            init,
            checks_home,
            setup_home,
            relay,
            limits,
        } = launched;
        let link = Link::new(pipes);
        // The guard comes first, so that a start that fails leaves nothing behind.
        let guard = InstanceGuard::new(instance, link.clone(), tasks);
        let mut stream = link.open(&RelayRequest::Init(init.clone()))?;
        let reply = tokio::time::timeout(START_TIMEOUT, stream.reply())
            .await
            .context("the relay did not answer")?;
        let ready = match reply? {
            RelayReply::Ready(ready) => ready,
            other => return Err(unexpected(other)),
        };
        let paths = Paths {
            workspace: init.workspace,
            home: ready.home.clone(),
            checks_home,
            agent: init.agent,
            scratch: init.scratch,
            relay,
        };
        let homes = [
            (Role::Setup, &setup_home),
            (Role::Agent, &paths.home),
            (Role::Service, &paths.home),
            (Role::Check, &paths.checks_home),
        ];
        let env = homes.map(|(role, home)| (role, variables(role, home, &ready, spec)));
        let checks_home = ChecksHome::new(paths.checks_home.clone(), init.user.clone());
        Ok(Self(Arc::new(SandboxState {
            link,
            guard,
            paths,
            kind,
            limits,
            user: init.user,
            is_root: ready.user.is_some_and(|(_, uid)| uid == 0),
            has_interface: ready.has_interface,
            env: Mutex::new(env.into()),
            checks_home,
        })))
    }

    pub fn paths(&self) -> &Paths {
        &self.0.paths
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The limits in force, which may be lower than those asked for. The local sandbox has none.
    pub fn limits(&self) -> Option<Limits> {
        self.0.limits
    }

    /// The agent runs as root in a container.
    pub fn is_root(&self) -> bool {
        self.0.is_root
    }

    /// A variable as a command of this role would see it.
    pub fn var(&self, role: Role, name: &str) -> Option<String> {
        self.env().get(&role)?.get(name).cloned()
    }

    /// Sets variables for all later commands of a role.
    pub fn set_env(&self, role: Role, vars: impl IntoIterator<Item = (String, String)>) {
        self.env().entry(role).or_default().extend(vars);
    }

    /// Whether the sandbox has died or been stopped.
    pub fn is_closed(&self) -> bool {
        self.0.link.is_closed()
    }

    /// Resolves when the sandbox dies or is stopped.
    pub async fn closed(&self) -> anyhow::Error {
        self.0.link.closed().await
    }

    /// Ends every process and removes the sandbox. It may be called again.
    pub async fn stop(&self) -> Result<()> {
        self.0.guard.remove().await
    }

    /// It has a network interface besides loopback.
    pub fn has_interface(&self) -> bool {
        self.0.has_interface
    }

    pub(super) fn downgrade(&self) -> Weak<SandboxState> {
        Arc::downgrade(&self.0)
    }

    fn env(&self) -> MutexGuard<'_, HashMap<Role, BTreeMap<String, String>>> {
        self.0.env.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` stands for the relay's own user, which is root in a container.
    fn user_of(&self, role: Role) -> Option<String> {
        if role == Role::Setup {
            return None;
        }
        self.0.user.clone()
    }

    /// Takes out all that belongs to this run, and keeps the rest as an image.
    pub(super) async fn save(&self, name: &str) -> Result<Image> {
        let SandboxState {
            link,
            paths,
            user,
            guard,
            ..
        } = &*self.0;
        link.call(&RelayRequest::End(EndTarget::All)).await?;
        link.call(&RelayRequest::Renew(paths.scratch.clone(), None))
            .await?;
        link.call(&RelayRequest::Renew(paths.checks_home.clone(), None))
            .await?;
        // `setup` ran as root. Handing its files over now spares every attempt that work.
        if !self.is_root()
            && let Some(user) = user
        {
            link.call(&RelayRequest::HandOver(
                paths.workspace.clone(),
                user.clone(),
            ))
            .await?;
            link.call(&RelayRequest::HandOver(paths.home.clone(), user.clone()))
                .await?;
        }
        guard.instance.save(name).await
    }

    // Commands

    /// Runs a command to its end. What it leaves running is ended with its role.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        let started = Instant::now();
        let input = command.stdin.clone();
        let limit = command.output_limit;
        let process = self.spawn(command).await?;
        process.run_to_end(input, limit, started).await
    }

    /// Starts a command. If it cannot start, `wait` says so.
    pub async fn spawn(&self, command: Command) -> Result<Process> {
        if command.role == Role::Check {
            self.0.checks_home.prepare(&self.0.link).await?;
        }
        let mut env = self.env().get(&command.role).cloned().unwrap_or_default();
        env.extend(command.env);
        let can_change_user = self.0.user.is_some();
        let user = match command.user {
            Some(user) if can_change_user => Some(user),
            _ => self.user_of(command.role),
        };
        let cwd = command.cwd.unwrap_or_default();
        let exec = Exec {
            group: command.role as u8,
            argv: command.argv,
            env: env.into_iter().collect(),
            cwd: names::absolute(&self.0.paths.workspace, &cwd),
            user,
            timeout_ms: command
                .timeout
                .map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        let memory_limit = self.0.limits.map_or(0, |limits| limits.memory);
        Process::start(&self.0.link, exec, memory_limit)
    }

    /// Ends every process that commands of this role started, detached or not: SIGTERM, and after a
    /// second SIGKILL.
    pub async fn end_processes(&self, role: Role) -> Result<()> {
        let request = RelayRequest::End(EndTarget::Group(role as u8));
        self.0.link.call(&request).await?;
        if role == Role::Agent {
            self.0.checks_home.distrust();
        }
        Ok(())
    }

    // Files

    /// Makes `dir` and adds `tree` to it. Whatever is in the way is replaced, and no link of the
    /// agent's is followed.
    pub async fn put(&self, dir: &str, tree: &Tree, owner: Role) -> Result<()> {
        let (root, dir) = self.locate_to_change(dir).await?;
        root.put(&dir, tree, self.user_of(owner)).await
    }

    pub async fn write(
        &self,
        path: &str,
        bytes: impl Into<Bytes>,
        mode: u32,
        owner: Role,
    ) -> Result<()> {
        let node = Node::File(bytes.into(), mode);
        let (root, path) = self.locate_to_change(path).await?;
        let path = names::relative(path.into_bytes())?;
        root.create(vec![(path, node)], self.user_of(owner)).await
    }

    /// Reads up to `limit` bytes. Links are followed while they stay in the workspace, or the like,
    /// that holds `path`.
    pub async fn read(&self, path: &str, limit: u64) -> Result<Found> {
        let (root, path) = self.locate(path).await?;
        root.read(path, limit).await
    }

    /// The first 100,000 files and links below `dir`, relative to it and sorted.
    pub async fn list(&self, dir: &str) -> Result<Vec<String>> {
        let (root, dir) = self.locate(dir).await?;
        root.list(&dir).await
    }

    /// Deletes files, links and whole folders. One that is missing, or lies behind a link, is
    /// passed over.
    pub async fn remove(&self, paths: &[String]) -> Result<()> {
        // Every path is checked before the first is deleted.
        let mut located = Vec::new();
        for path in paths {
            let (root, path) = self.locate_to_change(path).await?;
            located.push((root, names::relative(path.into_bytes())?));
        }
        for group in located.chunk_by(|(a, _), (b, _)| a.path == b.path) {
            let (root, _) = group[0];
            let paths = group.iter().map(|(_, path)| path.clone()).collect();
            root.delete(paths).await?;
        }
        Ok(())
    }

    /// The folders in which the agent and the checks write.
    fn writable_folders(&self) -> Vec<String> {
        let paths = &self.0.paths;
        let temporary = self.var(Role::Agent, "TMPDIR").unwrap_or("/tmp".into());
        vec![paths.workspace.clone(), paths.home.clone(), temporary]
    }

    /// The space on the fullest disk that holds one of those folders.
    pub async fn disk_space(&self) -> Result<DiskSpace> {
        let request = RelayRequest::Space(self.writable_folders());
        match self.0.link.open(&request)?.reply().await? {
            RelayReply::Space(space) => Ok(space),
            other => Err(unexpected(other)),
        }
    }

    /// How much the files that were written since it started take on the disk. It visits every file.
    pub async fn bytes_written(&self) -> Result<u64> {
        let mut folders = self.writable_folders();
        if self.kind() != Kind::Local {
            folders.push("/".into());
        }
        self.count(&RelayRequest::Written(folders)).await
    }

    /// How many of its processes were killed for the whole machine's memory, and not for its limit.
    pub async fn machine_kills(&self) -> Result<u64> {
        self.count(&RelayRequest::MachineKills).await
    }

    async fn count(&self, request: &RelayRequest) -> Result<u64> {
        match self.0.link.open(request)?.reply().await? {
            RelayReply::Count(count) => Ok(count),
            other => Err(unexpected(other)),
        }
    }

    pub(super) fn workspace(&self) -> Root<'_> {
        Root {
            link: &self.0.link,
            path: &self.0.paths.workspace,
        }
    }

    /// Splits a path into its root and the rest, and makes that root ready for use.
    async fn locate(&self, path: &str) -> Result<(Root<'_>, String)> {
        let link = &self.0.link;
        let (root, rest) = files::split_at_root(&self.0.paths, path)?;
        if root == self.0.paths.checks_home {
            self.0.checks_home.prepare(link).await?;
        }
        Ok((Root { link, path: root }, rest))
    }

    async fn locate_to_change(&self, path: &str) -> Result<(Root<'_>, String)> {
        let (root, rest) = self.locate(path).await?;
        // All that lies outside a local sandbox's own folders is the user's machine.
        if root.path == "/" && self.0.kind == Kind::Local {
            bail!(
                "{path} is outside the local sandbox; use a path in the workspace, or the \
                 Docker sandbox"
            );
        }
        Ok((root, rest))
    }

    // Connections

    /// Listens on 127.0.0.1. Port 0 takes a free one, as it must where local sandboxes share the
    /// host's ports.
    pub async fn listen(&self, port: u16) -> Result<Listener> {
        self.listen_at((Ipv4Addr::LOCALHOST, port).into()).await
    }

    pub async fn listen_at(&self, address: SocketAddr) -> Result<Listener> {
        Listener::open(&self.0.link, address).await
    }

    /// Connects to a port on the sandbox's loopback. The inner error means that nothing answered
    /// there.
    pub async fn dial(&self, port: u16) -> Result<io::Result<Stream>> {
        let addresses = [
            (Ipv4Addr::LOCALHOST, port).into(),
            (Ipv6Addr::LOCALHOST, port).into(),
        ];
        net::dial(&self.0.link, &addresses).await
    }

    pub async fn dial_at(&self, address: SocketAddr) -> Result<io::Result<Stream>> {
        net::dial(&self.0.link, &[address]).await
    }

    // Changes

    /// Deletes the [`super::CACHES`], and compares the workspace with `baseline`.
    pub async fn changes(&self, baseline: &Baseline, capture: &Capture) -> Result<Changes> {
        self.0.checks_home.distrust();
        let baseline = baseline.adapted(self.0.guard.instance.adapted_files());
        let changes = changes::compare(self.workspace(), &baseline, capture).await;
        changes.context("cannot capture the changes")
    }

    /// Makes each path as its change's `new` side has it. A FIFO or the like is left out.
    pub async fn apply(&self, changes: &[Change]) -> Result<()> {
        changes::apply(self.workspace(), changes, self.user_of(Role::Agent)).await
    }

    /// Undoes what has happened to the workspace since `to` was captured. Returns the paths that it
    /// could not undo.
    pub async fn restore(
        &self,
        baseline: &Baseline,
        capture: &Capture,
        to: &Changes,
    ) -> Result<Vec<String>> {
        let baseline = baseline.adapted(self.0.guard.instance.adapted_files());
        let owner = self.user_of(Role::Agent);
        changes::restore(self.workspace(), &baseline, capture, to, owner).await
    }
}

/// The variables that every command of `role` starts with.
fn variables(
    role: Role,
    home: &str,
    ready: &Ready,
    spec: &SandboxSpec,
) -> BTreeMap<String, String> {
    let mut env: BTreeMap<_, _> = ready.env.iter().cloned().collect();
    let mut set = |name: &str, value: &str| env.insert(name.to_owned(), value.to_owned());
    set("HOME", home);
    if let Some((name, _)) = &ready.user {
        let name = if role == Role::Setup { "root" } else { name };
        set("USER", name);
        set("LOGNAME", name);
        if role == Role::Setup {
            set("DEBIAN_FRONTEND", "noninteractive");
            // The workspace belongs to the agent's user, and git distrusts another's repository.
            set("GIT_CONFIG_PARAMETERS", "'safe.directory=*'");
        }
    }
    env.extend(spec.env.clone());
    env
}
