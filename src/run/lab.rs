//! Turns an environment into a running sandbox that is ready for an agent, or for checks.

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::Observer;
use super::images::{Images, sandbox_spec};
use super::memo::Memo;
use super::services::Composer;
use super::uplink::{Uplink, session_for};
use crate::gateway::{Gateway, Network, Phase, SessionSpec};
use crate::harness::Kind;
use crate::model::Keys;
use crate::plan::{Plan, Task};
use crate::sandbox::{Backend, Baseline, Capture, Image, Limits, Role, Sandbox};
use crate::score::{self, Live, Probe};
use crate::services::Services;
use crate::spec::Environment;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What every sandbox of a run shares.
pub struct Lab {
    pub backend: Backend,
    pub gateway: Gateway,
    pub keys: Keys,
    pub images: Images,
    pub composer: Composer,
    probes: Memo<Probe>,
}

/// A sandbox with its case's files, joined to the gateway.
pub struct Bench {
    pub sandbox: Sandbox,
    pub uplink: Uplink,
    pub baseline: Baseline,
    pub capture: Capture,
    pub services: Services,
}

impl Lab {
    pub fn new(plan: &Plan, keys: Keys, backend: Backend, observer: Observer) -> Result<Self> {
        let gateway = Gateway::new(Network::of_host(), plan.prices.clone(), plan.budget)?;
        let composer = Composer::new(plan, &keys, &backend, &observer);
        let images = Images::new(backend.clone(), gateway.clone(), keys.clone(), observer);
        Ok(Self { backend, gateway, keys, images, composer, probes: Memo::default() })
    }

    /// Does what the first sandbox would otherwise wait for. A fault shows when that one starts.
    pub async fn warm_up(&self) {
        let gateway = self.gateway.clone();
        let _ = tokio::join!(self.backend.grant(Limits::default()), spawn_blocking(move || gateway.ca_bundle()));
    }

    pub async fn image(&self, task: Task<'_>) -> Result<Image> {
        self.images.get(&task.plan.eval.control, task.environment(), task.harness).await
    }

    /// Starts an attempt's sandbox. The caller starts its services, and stops it.
    pub async fn open(&self, task: Task<'_>, image: &Image, session: SessionSpec) -> Result<Bench> {
        self.open_with(task, image, session, self.composer.open(task, image, true).await?).await
    }

    /// Starts a sandbox for `task` in which no agent will run, and its services.
    pub async fn open_for_checks(&self, task: Task<'_>, image: &Image) -> Result<Bench> {
        let session = session_for(task.environment(), &self.keys)?;
        let mut bench = self.open_with(task, image, session, self.composer.open(task, image, false).await?).await?;
        if let Err(error) = Box::pin(bench.start_services(task)).await {
            bench.stop().await;
            return Err(error);
        }
        bench.uplink.session.enter(Phase::Checks);
        Ok(bench)
    }

    async fn open_with(
        &self,
        task: Task<'_>,
        image: &Image,
        session: SessionSpec,
        services: Services,
    ) -> Result<Bench> {
        let spec = sandbox_spec(task.environment(), image);
        let baseline = self.backend.baseline(image, &spec).await?.with("", &task.case.files);
        let spec = services.stack.iter().fold(spec, |spec, stack| stack.adapt(spec));
        let sandbox = self.backend.start(image, &spec).await?;
        let furnish = async {
            if !task.case.files.is_empty() {
                sandbox.put(&sandbox.paths().workspace, &task.case.files, Role::Agent).await?;
            }
            let direct_hosts = spec.hosts.iter().map(|(name, _)| name.clone()).collect();
            Uplink::open_beside(&self.gateway, session, &sandbox, direct_hosts).await
        };
        match furnish.await {
            Ok(uplink) => {
                let capture = Capture { ignore: task.plan.eval.ignore.set(), ..Capture::default() };
                Ok(Bench { sandbox, uplink, baseline, capture, services })
            }
            Err(error) => {
                stop(&sandbox).await;
                Err(error)
            }
        }
    }

    /// Removes all sandboxes and Compose projects that are left.
    pub async fn shutdown(&self) {
        self.backend.shutdown().await;
        self.composer.shutdown().await;
    }

    /// What the case's test runners make of the untouched workspace. It is found once for each image.
    pub async fn probe(&self, task: Task<'_>, image: &Image) -> Result<Probe> {
        if !Probe::is_needed(task.case) {
            return Ok(Probe::default());
        }
        let changes_something =
            task.harness.kind() != Kind::None || task.case.turns.iter().any(|turn| turn.change.is_some());
        let lists_tests = Probe::lists_tests(task.case) && changes_something;
        let Environment { env, workdir, user, compose, services, .. } = task.environment();
        let surroundings = serde_json::json!([env, workdir, user, compose, services]);
        let key = format!("{VERSION} {} {} {surroundings} {lists_tests}", image.id, task.case.hash());
        // A service is no part of the image, and may differ next time.
        let stands_alone = compose.is_none() && services.is_empty();
        let find = async {
            if let Some(probe) = self.backend.recall(image, &key) {
                return Ok(probe);
            }
            log::debug!("probing the checks of `{}`", task.plan.eval.name);
            let bench = self.open_for_checks(task, image).await?;
            let found = async {
                let mut probe = Probe::runners(bench.live(), task.case).await?;
                if lists_tests {
                    probe.list_tests(bench.live(), task.case).await?;
                }
                Ok(probe)
            };
            let probe = found.await;
            bench.stop().await;
            if let Some(probe) = probe.as_ref().ok().filter(|probe| stands_alone && probe.is_lasting()) {
                self.backend.remember(image, &key, probe);
            }
            probe
        };
        self.probes.get(&key, Box::pin(find)).await
    }
}

impl Bench {
    pub fn live(&self) -> Live<'_> {
        let services = self.services.stack.as_ref().map(|stack| stack as &dyn score::Services);
        Live { sandbox: &self.sandbox, baseline: &self.baseline, capture: &self.capture, services }
    }

    /// What services write as they start is not the agent's change.
    pub async fn start_services(&mut self, task: Task<'_>) -> Result<()> {
        self.services.start(task.environment(), &self.sandbox, &self.baseline).await?;
        if self.services.are_running() {
            self.baseline = self.baseline.after(&self.sandbox.changes(&self.baseline, &self.capture).await?);
        }
        Ok(())
    }

    pub async fn stop(&self) {
        stop(&self.sandbox).await;
        self.services.stop().await;
    }
}

/// A sandbox that will not go is no reason to lose its attempt; the back end tries again when the run ends.
async fn stop(sandbox: &Sandbox) {
    if let Err(error) = sandbox.stop().await {
        log::info!("a sandbox could not be removed yet: {error:#}");
    }
}
