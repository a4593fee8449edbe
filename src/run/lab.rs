//! Turns an environment into a running sandbox that is ready for an agent, or for checks.

use anyhow::Result;

use super::Observer;
use super::images::{Images, sandbox_spec};
use super::memo::Memo;
use super::uplink::{Uplink, session_for};
use crate::gateway::{Gateway, Network, Phase, SessionSpec};
use crate::harness::Kind;
use crate::model::Keys;
use crate::plan::{Plan, Task};
use crate::sandbox::{Backend, Baseline, Capture, Image, Role, Sandbox};
use crate::score::{Live, Probe};

/// What every sandbox of a run shares.
pub struct Lab {
    pub backend: Backend,
    pub gateway: Gateway,
    pub keys: Keys,
    pub images: Images,
    probes: Memo<Probe>,
}

/// A sandbox with its case's files, joined to the gateway.
pub struct Bench {
    pub sandbox: Sandbox,
    pub uplink: Uplink,
    pub baseline: Baseline,
    pub capture: Capture,
}

impl Lab {
    pub fn new(plan: &Plan, keys: Keys, backend: Backend, observer: Observer) -> Result<Self> {
        let gateway = Gateway::new(Network::of_host(), plan.prices.clone(), plan.budget)?;
        let images = Images::new(backend.clone(), gateway.clone(), keys.clone(), observer);
        Ok(Self { backend, gateway, keys, images, probes: Memo::default() })
    }

    pub async fn image(&self, task: Task<'_>) -> Result<Image> {
        self.images.get(&task.plan.eval.control, task.environment(), task.harness).await
    }

    /// Starts a sandbox for `task`. The caller stops it.
    pub async fn open(&self, task: Task<'_>, image: &Image, session: SessionSpec) -> Result<Bench> {
        let spec = sandbox_spec(task.environment(), image);
        let baseline = self.backend.baseline(image, &spec).await?.with("", &task.case.files);
        let sandbox = self.backend.start(image, &spec).await?;
        let furnish = async {
            if !task.case.files.is_empty() {
                sandbox.put(&sandbox.paths().workspace, &task.case.files, Role::Agent).await?;
            }
            Uplink::open(&self.gateway, session, &sandbox).await
        };
        match furnish.await {
            Ok(uplink) => {
                let capture = Capture { ignore: task.plan.eval.ignore.set(), ..Capture::default() };
                Ok(Bench { sandbox, uplink, baseline, capture })
            }
            Err(error) => {
                stop(&sandbox).await;
                Err(error)
            }
        }
    }

    /// Starts a sandbox for `task` in which no agent will run.
    pub async fn open_for_checks(&self, task: Task<'_>, image: &Image) -> Result<Bench> {
        let bench = self.open(task, image, session_for(task.environment(), &self.keys)?).await?;
        bench.uplink.session.enter(Phase::Checks);
        Ok(bench)
    }

    /// What the case's test runners make of the untouched workspace. It is found once for each image.
    pub async fn probe(&self, task: Task<'_>, image: &Image) -> Result<Probe> {
        if !Probe::is_needed(task.case) {
            return Ok(Probe::default());
        }
        let changes_something =
            task.harness.kind() != Kind::None || task.case.turns.iter().any(|turn| turn.change.is_some());
        let lists_tests = Probe::lists_tests(task.case) && changes_something;
        let key = format!("{} {} {:?} {lists_tests}", image.id, task.case.hash(), task.environment().env);
        let find = async {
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
            probe
        };
        self.probes.get(&key, Box::pin(find)).await
    }
}

impl Bench {
    pub fn live(&self) -> Live<'_> {
        Live { sandbox: &self.sandbox, baseline: &self.baseline, capture: &self.capture, services: None }
    }

    pub async fn stop(&self) {
        stop(&self.sandbox).await;
    }
}

/// A sandbox that will not go is no reason to lose its attempt; the back end tries again when the run ends.
async fn stop(sandbox: &Sandbox) {
    if let Err(error) = sandbox.stop().await {
        log::info!("a sandbox could not be removed yet: {error:#}");
    }
}
