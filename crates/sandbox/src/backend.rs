//! A back end, whichever kind it is.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::cache::{self, Cache};
use super::docker::Engine;
use super::driver::Driver;
use super::handle::SandboxState;
use super::{
    Baseline, Capacity, Cleaned, Endpoint, Fact, Image, ImageSource, Kind, Limits, Progress,
    Sandbox, SandboxSpec, Settings, Sweep,
};

/// Keeps images and starts sandboxes. Clones share one connection.
#[derive(Clone)]
pub struct Backend(Arc<BackendState>);

struct BackendState {
    kind: Kind,
    driver: Box<dyn Driver>,
    cache: Cache,
    baselines: Mutex<HashMap<String, Arc<OnceCell<Baseline>>>>,
    live: Mutex<Vec<Weak<SandboxState>>>,
    /// Held from the first image on, so that `clean` leaves the caches alone.
    claim: OnceLock<Option<File>>,
    /// Starts and removals, which must finish even when nobody waits for them.
    tasks: TaskTracker,
}

impl Backend {
    pub async fn connect(kind: Kind, settings: &Settings) -> Result<Self> {
        let cache = Cache::new(
            settings
                .cache_dir
                .clone()
                .unwrap_or_else(evalctl_base::folders::cache_dir),
        );
        let driver: Box<dyn Driver> = match kind {
            Kind::Docker => Box::new(Engine::connect(settings, cache.clone()).await?),
            #[cfg(unix)]
            Kind::Local => Box::new(super::local::Local::new(cache.clone())),
            #[cfg(not(unix))]
            Kind::Local => {
                let problem = Error::new(Code::Sandbox, "the local sandbox needs a Unix system");
                return Err(problem.hint("use Docker, or WSL").into());
            }
            #[cfg(feature = "kubernetes")]
            Kind::Kubernetes => {
                Box::new(super::kubernetes::Cluster::connect(settings, cache.clone()).await?)
            }
            #[cfg(not(feature = "kubernetes"))]
            Kind::Kubernetes => {
                let problem =
                    Error::new(Code::Sandbox, "this evalctl was built without Kubernetes");
                return Err(problem
                    .hint("install it again with `--features kubernetes`")
                    .into());
            }
        };
        Ok(Self(Arc::new(BackendState {
            kind,
            driver,
            cache,
            baselines: Mutex::default(),
            live: Mutex::default(),
            claim: OnceLock::new(),
            tasks: TaskTracker::new(),
        })))
    }

    /// What `doctor` says about a back end, whether or not it can be reached.
    ///
    /// A cluster has rules that only a pod can show, so one is started there, of `source` and `spec`.
    pub async fn diagnose(
        kind: Kind,
        settings: &Settings,
        source: &ImageSource,
        spec: &SandboxSpec,
    ) -> Vec<Fact> {
        match Self::connect(kind, settings).await {
            Ok(backend) => {
                let mut facts = backend.0.driver.facts().await;
                facts.push(backend.0.cache.fact());
                if kind == Kind::Kubernetes && !facts.iter().any(|fact| fact.fatal) {
                    facts.push(backend.try_pod(source, spec).await);
                }
                facts
            }
            Err(error) => {
                let error = Error::from_any(&error);
                vec![Fact::fatal(
                    "sandbox",
                    error.message,
                    error.hint.unwrap_or_else(|| "check its settings".into()),
                )]
            }
        }
    }

    async fn try_pod(&self, source: &ImageSource, spec: &SandboxSpec) -> Fact {
        let trial = async {
            let image = self.base(source, &crate::silent()).await?;
            self.start(&image, spec).await?.stop().await
        };
        let tried = trial.await;
        self.shutdown().await;
        let Err(error) = tried else {
            return Fact::fine("pod", "one started, and was removed");
        };
        let error = Error::from_any(&error);
        Fact::fatal(
            "pod",
            error.message,
            error.hint.unwrap_or("check the namespace's rules".into()),
        )
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Such as "Docker 26.1.5". It holds no path or address.
    pub fn describe(&self) -> String {
        self.0.driver.describe()
    }

    /// Whether the gateway is a sandbox's only way out.
    pub fn isolated(&self) -> bool {
        self.0.driver.isolated()
    }

    /// The engine on which sandboxes run, for the `docker` command.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.0.driver.endpoint()
    }

    /// Builds or pulls an image if need be, and adds the relay to it.
    pub async fn base(&self, source: &ImageSource, progress: &Progress) -> Result<Image> {
        self.base_for(source, None, progress).await
    }

    /// The same for an architecture that [`Self::foreign_arch`] gave.
    pub async fn base_for(
        &self,
        source: &ImageSource,
        arch: Option<&str>,
        progress: &Progress,
    ) -> Result<Image> {
        self.0.claim.get_or_init(|| self.0.cache.claim());
        let platform = arch.map(|arch| format!("linux/{arch}"));
        self.0
            .driver
            .base(source, platform.as_deref(), progress)
            .await
    }

    /// The architecture of `image`, if that is not the one which images get unless they say.
    pub fn foreign_arch<'a>(&self, image: &'a Image) -> Option<&'a str> {
        let usual = self.0.driver.arch()?;
        Some(image.arch.as_str()).filter(|arch| *arch != usual)
    }

    /// Builds or pulls an image as it is, for a Compose service, and returns its id.
    pub async fn plain_image(
        &self,
        source: &ImageSource,
        platform: Option<&str>,
        progress: &Progress,
    ) -> Result<String> {
        self.0.driver.plain_image(source, platform, progress).await
    }

    /// The platform that was chosen for all images, if one was.
    pub fn platform(&self) -> Option<&str> {
        self.0.driver.platform()
    }

    pub async fn capacity(&self) -> Option<Capacity> {
        self.0.driver.capacity().await
    }

    /// Whether its engine, and its cluster if it has one, can be reached now.
    pub async fn answers(&self) -> bool {
        self.0.driver.answers().await
    }

    /// Makes way for an image that is to be saved under `key` again.
    pub fn discard(&self, key: &str) {
        self.0.driver.discard(&cache::name(&["saved", key]));
    }

    /// The image that was saved under `key`, which should hold the id of the image that it was made
    /// from.
    pub async fn find(&self, key: &str) -> Result<Option<Image>> {
        self.0.driver.find(&cache::name(&["saved", key])).await
    }

    pub async fn start(&self, image: &Image, spec: &SandboxSpec) -> Result<Sandbox> {
        let shared = self.0.clone();
        let image = image.clone();
        let spec = spec.clone();
        // The start runs as a task of its own, so that a caller who gives up leaves nothing half
        // made.
        let starting = self.0.tasks.spawn(async move {
            let launched = shared.driver.launch(&image, &spec).await?;
            let sandbox = Sandbox::open(launched, shared.kind, &spec, shared.tasks.clone()).await?;
            shared.driver.vet(&sandbox, &image, &spec).await?;
            anyhow::Ok(sandbox)
        });
        let sandbox = starting.await?.context("cannot start a sandbox")?;
        let mut live = self.0.live.lock().unwrap_or_else(PoisonError::into_inner);
        live.retain(|sandbox| sandbox.strong_count() > 0);
        live.push(sandbox.downgrade());
        Ok(sandbox)
    }

    /// Saves a sandbox that was started with `to_save`, and stops it. Its processes, variables and
    /// scratch folder are left out, and its workspace and home go to the agent's user.
    pub async fn save(&self, sandbox: &Sandbox, key: &str) -> Result<Image> {
        let saved = sandbox
            .save(&cache::name(&["saved", key]))
            .await
            .context("cannot save the image");
        let stopped = sandbox.stop().await;
        let image = saved?;
        stopped?;
        Ok(image)
    }

    /// `onto`, with the agent folder of `agent`.
    pub async fn graft(&self, agent: &Image, onto: &Image) -> Result<Image> {
        if agent.arch != onto.arch {
            let message = format!(
                "the image is for {}, but the agent was installed for {}",
                onto.arch, agent.arch
            );
            return Err(Error::new(Code::Setup, message)
                .hint("set `platform` under [docker] to that of the image")
                .into());
        }
        let name = cache::name(&["graft", &agent.id, &onto.id]);
        if let Some(image) = self.0.driver.find(&name).await? {
            return Ok(image);
        }
        let grafted = self.0.driver.graft(agent, onto, &name).await;
        grafted.context("cannot add the agent to the image")
    }

    /// The workspace of `image` as a sandbox with this `spec` finds it. It is read once, and then
    /// cached.
    pub async fn baseline(&self, image: &Image, spec: &SandboxSpec) -> Result<Baseline> {
        let name = cache::name(&[
            "baseline",
            &image.id,
            spec.workdir.as_deref().unwrap_or_default(),
        ]);
        // Attempts that ask at the same time share one cell, and so one reading.
        let cell = {
            let mut baselines = self
                .0
                .baselines
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            baselines.entry(name.clone()).or_default().clone()
        };
        let baseline = cell
            .get_or_try_init(|| self.load_or_take_baseline(&name, image, spec))
            .await;
        baseline
            .cloned()
            .context("cannot read the prepared workspace")
    }

    async fn load_or_take_baseline(
        &self,
        name: &str,
        image: &Image,
        spec: &SandboxSpec,
    ) -> Result<Baseline> {
        let file = self.0.cache.folder("baselines")?.join(name);
        match Baseline::load(&file) {
            Ok(baseline) => return Ok(baseline),
            Err(error) => log::debug!("taking a baseline: {error:#}"),
        }
        let plain = SandboxSpec {
            workdir: spec.workdir.clone(),
            user: spec.user.clone(),
            ..Default::default()
        };
        let sandbox = self.start(image, &plain).await?;
        let taken = Baseline::take(sandbox.workspace(), &file).await;
        sandbox.stop().await?;
        taken
    }

    /// What was noted under `key` about `image`.
    pub fn recall<T: DeserializeOwned>(&self, image: &Image, key: &str) -> Option<T> {
        // A local image uses the host's programs, which may have changed since the note was made.
        if self.kind() == Kind::Local {
            return None;
        }
        self.0.cache.note(&cache::name(&[&image.id, key]))
    }

    pub fn remember(&self, image: &Image, key: &str, note: &impl Serialize) {
        let name = cache::name(&[&image.id, key]);
        if let Err(error) = self.0.cache.save_note(&name, note) {
            log::debug!("a note on an image was not cached: {error:#}");
        }
    }

    /// The limits that a sandbox gets when it asks for these.
    pub async fn grant(&self, asked: Limits) -> Result<Limits> {
        self.0.driver.grant(asked).await
    }

    /// A run is in progress that may need the cached images.
    pub async fn is_in_use(&self) -> Result<bool> {
        Ok(self.0.cache.is_claimed() || self.0.driver.has_live_sandboxes().await?)
    }

    /// Removes the leftovers of runs that have died, and the cached images that `sweep` names.
    pub async fn clean(&self, sweep: Sweep) -> Result<Vec<Cleaned>> {
        Ok([self.0.driver.clean(sweep).await?, self.0.cache.sweep(sweep)].concat())
    }

    /// Removes every sandbox that is left, also those that were dropped or are still starting.
    pub async fn shutdown(&self) {
        self.0.driver.stop_waiting();
        let live = std::mem::take(&mut *self.0.live.lock().unwrap_or_else(PoisonError::into_inner));
        let stops = live
            .iter()
            .filter_map(Weak::upgrade)
            .map(async |inner| Sandbox(inner).stop().await);
        let mut results = join_all(stops.collect::<Vec<_>>()).await;
        self.0.tasks.close();
        self.0.tasks.wait().await;
        results.push(self.0.driver.shutdown().await);
        for error in results.into_iter().filter_map(Result::err) {
            log::warn!("a sandbox may be left, which `evalctl clean` removes: {error:#}");
        }
    }
}
