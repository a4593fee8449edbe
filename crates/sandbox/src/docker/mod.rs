//! The Docker back end, which also drives Podman. Nothing outside this folder knows the Engine API.

mod archive;
mod build;
mod clean;
mod container;
mod dockerfile;
mod endpoint;
mod facts;
mod images;
mod registry;
mod ssh;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error as ApiError;
use bollard::models::{ImageInspect, SystemInfo, SystemVersion};
#[cfg(feature = "kubernetes")]
pub use container::CONNECTION_LABEL;
pub use endpoint::Endpoint;
use evalctl_base::error::{Code, Error};
use evalctl_spec::DockerSettings;
#[cfg(feature = "kubernetes")]
pub use registry::push;
use tokio::sync::OnceCell;

use super::cache::Cache;
use super::driver::{Driver, Launched};
use super::{
    Capacity, Cleaned, Fact, Image, ImageSource, Limits, Progress, SandboxSpec, Settings, Sweep,
};

/// Docker 20.10.
const OLDEST_API: (u32, u32) = (1, 41);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to an engine. The other files of this folder are functions that work with it.
#[derive(Clone)]
pub struct Engine {
    connection: std::sync::Arc<Connection>,
    /// What images are pulled and built for, such as `linux/amd64`. Unset, the engine's own.
    platform: Option<String>,
}

struct Connection {
    api: Docker,
    endpoint: Endpoint,
    settings: DockerSettings,
    max_age: Option<Duration>,
    cache: Cache,
    version: SystemVersion,
    info: OnceCell<SystemInfo>,
    /// Labels the containers of this connection, so that `shutdown` finds them.
    id: String,
}

impl Engine {
    pub async fn connect(settings: &Settings, cache: Cache) -> Result<Self> {
        let endpoint = Endpoint::find(&settings.docker)?;
        let reach = async {
            let api = endpoint.client()?;
            let version = tokio::time::timeout(CONNECT_TIMEOUT, api.version()).await??;
            anyhow::Ok((api, version))
        };
        let (api, version) = reach.await.map_err(|error| endpoint.unreachable(&error))?;
        check_version(&version)?;
        let connection = Connection {
            api,
            endpoint,
            settings: settings.docker.clone(),
            max_age: settings.max_age,
            cache,
            version,
            info: OnceCell::new(),
            id: uuid::Uuid::new_v4().simple().to_string(),
        };
        let of_user = std::env::var("DOCKER_DEFAULT_PLATFORM")
            .ok()
            .filter(|platform| !platform.is_empty());
        Ok(Self {
            connection: connection.into(),
            platform: settings.docker.platform.clone().or(of_user),
        })
    }

    /// The same connection, for images of `platform` if one is given.
    pub fn on(&self, platform: Option<&str>) -> Self {
        Self {
            connection: self.connection.clone(),
            platform: platform.or(self.platform()).map(str::to_owned),
        }
    }

    /// The same connection, for an image that is known to be of this architecture.
    fn for_arch(&self, arch: &str) -> Self {
        if arch.is_empty() || arch == self.image_arch() {
            return self.clone();
        }
        self.on(Some(&format!("linux/{arch}")))
    }

    fn own_arch(&self) -> &str {
        self.connection.version.arch.as_deref().unwrap_or_default()
    }

    /// The architecture of its platform, as an image names it.
    fn image_arch(&self) -> &str {
        let Some(platform) = self.platform() else {
            return self.own_arch();
        };
        // Docker also takes a platform with no system, and the kernel's names for these two.
        match platform.trim_start_matches("linux/").split('/').next() {
            Some("x86_64" | "x86-64") => "amd64",
            Some("aarch64") => "arm64",
            Some("linux") | None => self.own_arch(),
            Some(arch) => arch,
        }
    }

    /// A built image's name, told from that of the same build for another architecture.
    fn name_for_arch(&self, name: &str) -> String {
        if self.image_arch() == self.own_arch() {
            name.to_owned()
        } else {
            format!("{name}-{}", self.image_arch())
        }
    }

    fn has_expired(&self, since: Option<SystemTime>) -> bool {
        self.connection.max_age.is_some_and(|most| {
            since
                .and_then(|since| since.elapsed().ok())
                .is_some_and(|age| age > most)
        })
    }

    pub fn id(&self) -> &str {
        &self.connection.id
    }

    fn api(&self) -> &Docker {
        &self.connection.api
    }

    async fn info(&self) -> Result<&SystemInfo> {
        Ok(self
            .connection
            .info
            .get_or_try_init(|| self.api().info())
            .await?)
    }

    async fn obtain(&self, source: &ImageSource, progress: &Progress) -> Result<ImageInspect> {
        match source {
            ImageSource::Stock => build::build_stock(self, progress).await,
            ImageSource::Named(name) => registry::pull_if_needed(self, name, progress).await,
            ImageSource::Dockerfile(own) => build::build_own(self, own, progress).await,
        }
    }

    fn is_podman(&self) -> bool {
        let components = self
            .connection
            .version
            .components
            .as_deref()
            .unwrap_or_default();
        components
            .iter()
            .any(|component| component.name.starts_with("Podman"))
    }
}

fn check_version(version: &SystemVersion) -> Result<(), Error> {
    let api = version.api_version.as_deref().unwrap_or_default();
    let number = api
        .split_once('.')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    if number.is_none_or(|number: (u32, u32)| number < OLDEST_API) {
        let message = format!(
            "the engine speaks API {api}, and evalctl needs {}.{}",
            OLDEST_API.0, OLDEST_API.1
        );
        return Err(Error::new(Code::Sandbox, message).hint("upgrade to Docker 20.10 or later"));
    }
    if version.os.as_deref() == Some("windows") {
        let problem = Error::new(Code::Sandbox, "the engine runs Windows containers");
        return Err(problem.hint("switch Docker Desktop to Linux containers"));
    }
    Ok(())
}

/// The HTTP status with which the engine refused.
fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, where it gave any.
fn reason(error: ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => message,
        other => format!("{:#}", anyhow::Error::new(other)),
    }
}

#[async_trait]
impl Driver for Engine {
    fn describe(&self) -> String {
        let name = if self.is_podman() { "Podman" } else { "Docker" };
        format!(
            "{name} {}",
            self.connection
                .version
                .version
                .as_deref()
                .unwrap_or_default()
        )
    }

    fn isolated(&self) -> bool {
        true
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.connection.endpoint)
    }

    async fn facts(&self) -> Vec<Fact> {
        facts::examine(self).await.unwrap_or_else(|error| {
            vec![Fact::fatal(
                "engine",
                format!("{error:#}"),
                "restart the engine, and see that `docker info` works",
            )]
        })
    }

    async fn base(
        &self,
        source: &ImageSource,
        platform: Option<&str>,
        progress: &Progress,
    ) -> Result<Image> {
        let engine = self.on(platform);
        images::add_relay(&engine, engine.obtain(source, progress).await?, progress).await
    }

    async fn plain_image(
        &self,
        source: &ImageSource,
        platform: Option<&str>,
        progress: &Progress,
    ) -> Result<String> {
        Ok(self
            .on(platform)
            .obtain(source, progress)
            .await?
            .id
            .unwrap_or_default())
    }

    fn platform(&self) -> Option<&str> {
        self.platform.as_deref()
    }

    fn arch(&self) -> Option<&str> {
        Some(self.image_arch())
    }

    async fn capacity(&self) -> Option<Capacity> {
        let info = self.info().await.ok()?;
        Some(Capacity {
            cpus: info.ncpu?.try_into().ok()?,
            memory: info
                .mem_total?
                .try_into()
                .ok()
                .filter(|memory| *memory > 0)?,
        })
    }

    async fn answers(&self) -> bool {
        self.api().version().await.is_ok()
    }

    async fn find(&self, name: &str) -> Result<Option<Image>> {
        Ok(images::find_cached(self, name).await?.map(images::image))
    }

    async fn graft(&self, agent: &Image, onto: &Image, name: &str) -> Result<Image> {
        images::copy_agent(self, agent, onto, name).await
    }

    /// An engine refuses more CPUs than it has.
    async fn grant(&self, asked: Limits) -> Result<Limits> {
        let most = self
            .info()
            .await?
            .ncpu
            .map_or(f64::MAX, |count| count.max(1) as f64);
        Ok(Limits {
            cpus: asked.cpus.min(most),
            ..asked
        })
    }

    async fn launch(&self, image: &Image, spec: &SandboxSpec) -> Result<Launched> {
        container::run_relay(self, image, spec).await
    }

    async fn has_live_sandboxes(&self) -> Result<bool> {
        clean::has_live_containers(self).await
    }

    async fn clean(&self, sweep: Sweep) -> Result<Vec<Cleaned>> {
        Ok([
            clean::sweep_leftovers(self, sweep).await?,
            clean::sweep_images(self, sweep).await?,
        ]
        .concat())
    }

    async fn shutdown(&self) -> Result<()> {
        clean::remove_own_containers(self).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_older_than_20_10_is_refused() {
        let check = |api: &str| {
            check_version(&SystemVersion {
                api_version: Some(api.into()),
                ..Default::default()
            })
        };
        assert!(check("1.41").is_ok() && check("1.100").is_ok());
        assert!(check("1.9").is_err() && check("1.40").is_err() && check("").is_err());
    }
}
