//! Plain data that goes in and out of a back end.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evalctl_base::error::Error;
use evalctl_base::trust::{Ask, Trust};
use evalctl_spec::{DockerSettings, KubernetesSettings, Project};

/// The kinds of back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Docker,
    Local,
    Kubernetes,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Docker => "docker",
            Self::Local => "local",
            Self::Kubernetes => "kubernetes",
        })
    }
}

/// How to reach the back ends.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub docker: DockerSettings,
    pub kubernetes: KubernetesSettings,
    /// Where baselines, the relay and local images are kept. Unset, it is the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// An image from a moving tag or a Dockerfile is got again once it is this old. Unset, never.
    pub max_age: Option<Duration>,
}

impl Settings {
    /// Fails unless the user has agreed to the engine or cluster that the project names. Those are
    /// handed the user's registry logins, and all that is uploaded.
    pub fn of(project: &Project, kind: Kind, trust: &Trust) -> Result<Self, Error> {
        trust.require(&project.root, &Self::asks(project, kind))?;
        Ok(Self {
            docker: project.docker.clone(),
            kubernetes: project.kubernetes.clone(),
            cache_dir: None,
            max_age: None,
        })
    }

    /// What the project's own settings choose about a back end of this kind.
    pub fn asks(project: &Project, kind: Kind) -> Vec<Ask> {
        let DockerSettings {
            host,
            context,
            build_network,
            platform: _,
        } = &project.docker;
        let cluster = &project.kubernetes;
        let build_network = build_network
            .clone()
            .filter(|network| !["default", "none"].contains(&network.as_str()));
        let mut choices = Vec::new();
        if kind != Kind::Local {
            choices.push(("use the engine at", host));
            choices.push(("use the engine of the Docker context", context));
            choices.push(("build images on the network", &build_network));
        }
        let open_network = cluster
            .allow_open_network
            .then(|| "the cluster's network".to_owned());
        if kind == Kind::Kubernetes {
            choices.push(("use the cluster of the context", &cluster.context));
            choices.push(("start pods in the namespace", &cluster.namespace));
            choices.push(("push images to", &cluster.registry));
            choices.push(("pull images with the secret", &cluster.image_pull_secret));
            choices.push(("leave agents a way out to", &open_network));
        }
        let chosen = choices
            .into_iter()
            .filter_map(|(action, value)| Some((action, value.as_ref()?)));
        chosen
            .map(|(action, value)| Ask::new(format!("{action} {value}")))
            .collect()
    }
}

/// What a sandbox starts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// Changes whenever the content does, so it belongs in the key of whatever is built on this
    /// image.
    pub id: String,
    /// For the record: the digest of the stock, named or built image that this one descends from.
    pub digest: String,
    /// The image's own `WORKDIR`, unless that is `/`.
    pub workdir: Option<String>,
    /// The image's own `USER`. It applies only if it is passed on in [`SandboxSpec::user`].
    pub user: Option<String>,
    /// As the engine names it: `amd64`, `arm64`.
    pub arch: String,
    pub created: Option<SystemTime>,
}

/// How much an engine has for all its sandboxes together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub cpus: u64,
    /// In bytes.
    pub memory: u64,
}

impl Capacity {
    /// How many attempts to run at once, if each may take `memory`.
    pub fn jobs(self, memory: u64) -> usize {
        // The kernel keeps a little of a machine's memory, so one of 8 GiB reports less.
        let fitting = self.memory.saturating_add(memory / 8) / memory.max(1);
        // Agents mostly wait for a model, so even a few CPUs serve four of them.
        fitting.clamp(1, (self.cpus / 2).clamp(4, 16)) as usize
    }
}

/// What one sandbox may use. The local sandbox enforces none of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub cpus: f64,
    /// In bytes, with no swap on top.
    pub memory: u64,
    /// Processes and threads.
    pub pids: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cpus: 2.0,
            memory: 4 << 30,
            pids: 1024,
        }
    }
}

/// How to start a sandbox. Use the same `workdir` and `user` to prepare an image and to run
/// attempts from it.
#[derive(Clone, Debug, Default)]
pub struct SandboxSpec {
    /// The workspace. Unset, it is the image's `WORKDIR`, or else `/workspace`. The local sandbox
    /// ignores it.
    pub workdir: Option<String>,
    /// The agent's user: a name, `uid` or `uid:gid`. Unset, it is 1000. The local sandbox ignores
    /// it.
    pub user: Option<String>,
    pub limits: Limits,
    /// Variables for every command, over those of the image. They are never saved with an image.
    pub env: BTreeMap<String, String>,
    /// Lines for `/etc/hosts`. The local sandbox ignores them.
    pub hosts: Vec<(String, IpAddr)>,
    /// The sandbox will be given to [`super::Backend::save`].
    pub to_save: bool,
    /// A Docker network to join. Only for a go-between that reaches services: no agent may run in
    /// such a sandbox.
    pub network: Option<String>,
    /// An empty Docker volume to hold the workspace, so that services can mount it too. The image
    /// fills it.
    pub workspace_volume: Option<String>,
}

/// Absolute paths inside a sandbox, with no slash at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    pub workspace: String,
    /// `HOME` for the agent and services.
    pub home: String,
    /// `HOME` for checks. Every capture of changes empties it, and so does ending the agent's
    /// processes.
    pub checks_home: String,
    /// Where the agent is installed. It belongs to root, and is what a graft carries over.
    pub agent: String,
    /// For files of one run, such as its CA. It belongs to root, anyone can read it, and it is
    /// never saved.
    pub scratch: String,
    /// The relay's own file. With `connect PORT`, it joins its standard streams to that port.
    pub relay: String,
}

/// Receives lines about a slow step, such as a pull or a build.
pub type Progress = Arc<dyn Fn(&str) + Send + Sync>;

/// A [`Progress`] that drops its lines.
pub fn silent() -> Progress {
    Arc::new(|_| {})
}

/// One finding for `doctor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact {
    pub name: &'static str,
    pub detail: String,
    /// Set when this is a problem.
    pub fix: Option<String>,
    /// The problem keeps sandboxes from starting.
    pub fatal: bool,
}

impl Fact {
    pub(super) fn fine(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            detail: detail.into(),
            fix: None,
            fatal: false,
        }
    }

    pub(super) fn warning(
        name: &'static str,
        detail: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            name,
            detail: detail.into(),
            fix: Some(fix.into()),
            fatal: false,
        }
    }

    pub(super) fn fatal(
        name: &'static str,
        detail: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            fatal: true,
            ..Self::warning(name, detail, fix)
        }
    }
}

/// What [`super::Backend::clean`] removes besides the leftovers of dead runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep {
    /// Only list what would go.
    pub dry_run: bool,
    /// Cached images that were last used longer ago than this.
    pub unused_for: Option<Duration>,
    /// The least recently used images, until the rest fit in this many bytes.
    pub max_bytes: Option<u64>,
}

/// One thing that was removed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Cleaned {
    /// `container`, `network`, `volume`, `pod`, `image`, `baseline`, `repository`, `relay`,
    /// `folder` or `run`.
    pub kind: &'static str,
    pub name: String,
    /// The space that it took, where that is known.
    pub bytes: Option<u64>,
}
