//! A running sandbox. Its commands, files, connections and changes are in the files of those names.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::driver::{Instance, Launched};
use super::link::{Link, unexpected};
use super::{Image, Kind, Limits, Paths, Role, SandboxSpec};
use crate::relay::message::{Ready, Reply, Request, Target};

/// Handing a large workspace to its user is part of starting.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// A fresh place to run commands. An `Err` from any method means that the sandbox itself failed.
///
/// Paths are absolute, or relative to the workspace.
#[derive(Clone)]
pub struct Sandbox(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub link: Link,
    pub guard: Guard,
    pub paths: Paths,
    pub kind: Kind,
    pub limits: Option<Limits>,
    /// The agent's user, as it is asked of the relay. Unset where users cannot be changed.
    pub user: Option<String>,
    is_root: bool,
    has_interface: bool,
    env: Mutex<HashMap<Role, BTreeMap<String, String>>>,
    /// The agent has had no chance to write to the checks' home since it was last emptied.
    checks_home_is_clean: AtomicBool,
    renewing: tokio::sync::Mutex<()>,
}

/// Removes the instance once: when asked to, or else in the background when the last handle is dropped.
pub(super) struct Guard {
    pub instance: Arc<dyn Instance>,
    link: Link,
    removed: Arc<OnceCell<()>>,
    tasks: TaskTracker,
}

impl Guard {
    fn stop(&self) -> impl Future<Output = Result<()>> + use<> {
        let (instance, link, removed) = (
            self.instance.clone(),
            self.link.clone(),
            self.removed.clone(),
        );
        async move {
            removed
                .get_or_try_init(|| instance.remove(&link))
                .await
                .map(drop)
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if !self.removed.initialized() => {
                drop(self.tasks.spawn_on(self.stop(), &runtime))
            }
            _ => self.link.close(STOPPED),
        }
    }
}

pub(super) const STOPPED: &str = "the sandbox was stopped";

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
            limits,
        } = launched;
        let link = Link::new(pipes);
        let guard = Guard {
            instance,
            link: link.clone(),
            removed: Arc::default(),
            tasks,
        };
        let mut stream = link.open(&Request::Init(init.clone()))?;
        let reply = tokio::time::timeout(START_TIMEOUT, stream.reply())
            .await
            .context("the relay did not answer")?;
        let ready = match reply? {
            Reply::Ready(ready) => ready,
            other => return Err(unexpected(other)),
        };
        let (workspace, agent, scratch) = (init.workspace, init.agent, init.scratch);
        let paths = Paths {
            workspace,
            home: ready.home.clone(),
            checks_home,
            agent,
            scratch,
        };
        let homes = [
            (Role::Setup, &setup_home),
            (Role::Agent, &paths.home),
            (Role::Service, &paths.home),
            (Role::Check, &paths.checks_home),
        ];
        let env = homes.map(|(role, home)| (role, variables(role, home, &ready, spec)));
        Ok(Self(Arc::new(Inner {
            link,
            guard,
            paths,
            kind,
            limits,
            user: init.user,
            is_root: ready.user.is_some_and(|(_, uid)| uid == 0),
            has_interface: ready.has_interface,
            env: Mutex::new(env.into()),
            checks_home_is_clean: AtomicBool::new(false),
            renewing: tokio::sync::Mutex::default(),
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
        self.0.guard.stop().await
    }

    /// It has a network interface besides loopback.
    pub fn has_interface(&self) -> bool {
        self.0.has_interface
    }

    pub(super) fn downgrade(&self) -> Weak<Inner> {
        Arc::downgrade(&self.0)
    }

    pub(super) fn env(&self) -> MutexGuard<'_, HashMap<Role, BTreeMap<String, String>>> {
        self.0.env.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn user_of(&self, role: Role) -> Option<String> {
        self.0.user.clone().filter(|_| role != Role::Setup)
    }

    /// Has the checks' home emptied before its next use.
    pub(super) fn distrust_checks_home(&self) {
        self.0.checks_home_is_clean.store(false, Ordering::SeqCst);
    }

    pub(super) async fn prepare_checks_home(&self) -> Result<()> {
        let _turn = self.0.renewing.lock().await;
        if !self.0.checks_home_is_clean.load(Ordering::SeqCst) {
            self.0
                .link
                .call(&Request::Renew(
                    self.0.paths.checks_home.clone(),
                    self.user_of(Role::Check),
                ))
                .await?;
            self.0.checks_home_is_clean.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Takes out all that belongs to this run, and keeps the rest as an image.
    pub(super) async fn save(&self, name: &str) -> Result<Image> {
        let Inner {
            link,
            paths,
            user,
            guard,
            ..
        } = &*self.0;
        link.call(&Request::End(Target::All)).await?;
        link.call(&Request::Renew(paths.scratch.clone(), None))
            .await?;
        link.call(&Request::Renew(paths.checks_home.clone(), None))
            .await?;
        if let Some(user) = user.as_ref().filter(|_| !self.is_root()) {
            link.call(&Request::HandOver(paths.workspace.clone(), user.clone()))
                .await?;
            link.call(&Request::HandOver(paths.home.clone(), user.clone()))
                .await?;
        }
        guard.instance.save(name).await
    }
}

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
