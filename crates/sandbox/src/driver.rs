//! What a back end has to provide.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};

use super::link::{Link, Pipes};
use super::{
    Capacity, Cleaned, Content, Endpoint, Fact, Image, ImageSource, Limits, Progress, Sandbox,
    SandboxSpec, Sweep,
};
use crate::relay::message::Init;

/// Where the relay and the agent are in a container.
pub const RELAY: &str = "/opt/evalctl/relay";
pub const AGENT: &str = "/opt/evalctl/agent";
pub const HOSTNAME: &str = "sandbox";
/// What the relay needs to run commands as another user, and what package managers need in `setup`.
pub const CAPABILITIES: [&str; 8] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETFCAP",
    "SETGID",
    "SETUID",
];

/// Images are cached under names that [`super::cache::name`] makes.
#[async_trait]
pub trait Driver: Send + Sync {
    fn describe(&self) -> String;

    fn isolated(&self) -> bool;

    fn endpoint(&self) -> Option<&Endpoint> {
        None
    }

    async fn facts(&self) -> Vec<Fact>;

    fn platform(&self) -> Option<&str> {
        None
    }

    /// The architecture of an image for which no platform is named, where there is a choice.
    fn arch(&self) -> Option<&str> {
        None
    }

    /// `platform`, such as `linux/amd64`, replaces the back end's own.
    async fn base(
        &self,
        source: &ImageSource,
        platform: Option<&str>,
        progress: &Progress,
    ) -> Result<Image>;

    async fn plain_image(
        &self,
        _source: &ImageSource,
        _platform: Option<&str>,
        _progress: &Progress,
    ) -> Result<String> {
        anyhow::bail!("only the Docker sandbox runs images of other programs")
    }

    async fn find(&self, name: &str) -> Result<Option<Image>>;

    /// Makes way for a new image of this name.
    fn discard(&self, _name: &str) {}

    /// `None` where it is unknown, or others keep attempts from overfilling it.
    async fn capacity(&self) -> Option<Capacity> {
        None
    }

    async fn answers(&self) -> bool {
        true
    }

    /// Ends every wait for room, since the run is over.
    fn stop_waiting(&self) {}

    async fn graft(&self, agent: &Image, onto: &Image, name: &str) -> Result<Image>;

    async fn grant(&self, asked: Limits) -> Result<Limits> {
        Ok(asked)
    }

    /// Starts the relay. On an error, nothing is left behind.
    async fn launch(&self, image: &Image, spec: &SandboxSpec) -> Result<Launched>;

    /// Refuses a sandbox that has a way out, before any command runs in it.
    async fn vet(&self, _sandbox: &Sandbox, _image: &Image, _spec: &SandboxSpec) -> Result<()> {
        Ok(())
    }

    /// A run on some machine may have a sandbox here.
    async fn has_live_sandboxes(&self) -> Result<bool> {
        Ok(false)
    }

    async fn clean(&self, sweep: Sweep) -> Result<Vec<Cleaned>>;

    /// Removes what a step that was cut short may have left.
    async fn shutdown(&self) -> Result<()> {
        Ok(())
    }
}

/// One container, pod or folder.
#[async_trait]
pub trait Instance: Send + Sync {
    async fn save(&self, name: &str) -> Result<Image>;

    /// Removes it, and closes `link` before or after, whichever is quicker.
    async fn remove(&self, link: &Link) -> Result<()>;

    /// Files of the workspace that differ from those of the image from the start.
    fn adapted_files(&self) -> &[(String, Content)] {
        &[]
    }
}

pub struct Launched {
    pub pipes: Pipes,
    pub instance: Arc<dyn Instance>,
    pub init: Init,
    pub checks_home: String,
    pub setup_home: String,
    /// The relay's own file.
    pub relay: String,
    pub limits: Option<Limits>,
}

impl Launched {
    pub fn container(
        pipes: Pipes,
        instance: Arc<dyn Instance>,
        init: Init,
        limits: Limits,
    ) -> Self {
        let checks_home = "/opt/evalctl/checks".to_owned();
        let setup_home = "/root".to_owned();
        Self {
            pipes,
            instance,
            init,
            checks_home,
            setup_home,
            relay: RELAY.to_owned(),
            limits: Some(limits),
        }
    }
}

/// The layout of a container.
pub fn container_init(image: &Image, spec: &SandboxSpec) -> Result<Init> {
    let workdir = spec
        .workdir
        .as_deref()
        .or(image.workdir.as_deref())
        .unwrap_or("/workspace");
    let workspace = super::names::absolute("/", workdir);
    // The workspace is handed to the agent's user, with all that is in it.
    let system = [
        "/", "/bin", "/dev", "/etc", "/home", "/lib", "/opt", "/proc", "/sbin", "/sys", "/usr",
        "/var",
    ];
    if system.contains(&workspace.as_str())
        || super::names::below("/opt/evalctl", &workspace).is_some()
    {
        let problem = Error::new(
            Code::InvalidInput,
            format!("{workspace} cannot be the workspace"),
        );
        return Err(problem
            .hint("set `workdir` to a folder of its own, such as \"/workspace\"")
            .into());
    }
    Ok(Init {
        workspace,
        home: "/home/agent".into(),
        agent: AGENT.into(),
        scratch: "/opt/evalctl/scratch".into(),
        user: Some(spec.user.clone().unwrap_or_else(|| "1000".into())),
        own_home: spec.user.is_some(),
        hosts: Some(hosts_file(&spec.hosts)),
        temporary: None,
    })
}

fn hosts_file(extra: &[(String, IpAddr)]) -> String {
    let lines: String = extra
        .iter()
        .map(|(name, address)| format!("{address} {name}\n"))
        .collect();
    format!("127.0.0.1 localhost {HOSTNAME}\n::1 ip6-localhost ip6-loopback\n{lines}")
}
