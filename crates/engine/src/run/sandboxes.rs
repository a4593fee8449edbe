//! Turns an arm's environment into a running sandbox that is ready for an agent, or for checks.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Ask;
use evalctl_gateway::model::{Keys, Redactor};
use evalctl_gateway::{Gateway, Phase, SessionSpec};
use evalctl_sandbox::{
    Backend, Baseline, Capture, Changes, Image, Kind, Limits, Role, Sandbox, Settings,
};
use evalctl_spec::{Environment, SandboxKind, SeparateVerifier};
use tokio::task::spawn_blocking;

use super::Observer;
use super::compose::ComposeProjects;
use super::images::{Images, sandbox_spec};
use super::memo::Memo;
use super::uplink::{Uplink, session_for, way_out_for};
use crate::harness;
use crate::mock::Mocks;
use crate::plan::{Plan, PlannedAttempt};
use crate::score::{self, LiveSandbox, Probe};
use crate::services::{Services, WayOut};

const ENTRY_POINT_GRACE: std::time::Duration = std::time::Duration::from_secs(1);

/// A back end, with all that has been built on it so far.
pub struct Sandboxes {
    pub backend: Backend,
    pub compose: ComposeProjects,
    gateway: Gateway,
    keys: Keys,
    images: Images,
    probes: Memo<Probe>,
    pub(super) surveys: Memo<crate::mcp::Survey>,
}

impl Sandboxes {
    pub async fn connect(
        plan: &Plan,
        keys: &Keys,
        gateway: &Gateway,
        observer: &Observer,
    ) -> Result<Self> {
        let backend = choose_backend(plan).await?;
        Ok(Self {
            compose: ComposeProjects::new(&backend, observer),
            images: Images::new(
                backend.clone(),
                gateway.clone(),
                keys.clone(),
                observer.clone(),
                plan.max_image_age,
            ),
            backend,
            gateway: gateway.clone(),
            keys: keys.clone(),
            probes: Memo::default(),
            surveys: Memo::default(),
        })
    }

    /// An earlier plan may have let `auto` fall back to the local sandbox, where this one may not
    /// run.
    pub fn refuse_if_unisolated(&self, plan: &Plan) -> Result<(), Error> {
        let may_run_locally = match plan.sandbox {
            SandboxKind::Local => true,
            SandboxKind::Auto => plan.needs_isolation().is_none(),
            SandboxKind::Docker | SandboxKind::Kubernetes => false,
        };
        if self.backend.kind() == Kind::Local && !may_run_locally {
            let error = Error::new(
                Code::Sandbox,
                "this work began in the local sandbox, and now needs containers",
            );
            return Err(error.hint("start an engine, and use --sandbox docker"));
        }
        Ok(())
    }

    /// Does what the first sandbox would otherwise wait for. A fault shows when that one starts.
    pub async fn warm_up(&self) {
        let gateway = self.gateway.clone();
        let _ = tokio::join!(
            self.backend.grant(Limits::default()),
            spawn_blocking(move || gateway.ca_bundle())
        );
    }

    /// Removes all sandboxes and Compose projects that are left. Nothing can be started afterwards.
    pub async fn shut_down(&self) {
        self.backend.shutdown().await;
        self.compose.shut_down().await;
    }

    pub fn forget_failures(&self) {
        self.compose.forget_failures();
        self.images.forget_failures();
        self.probes.forget_failures();
        self.surveys.forget_failures();
    }

    pub async fn image(&self, planned: PlannedAttempt<'_>) -> Result<Image> {
        self.images
            .get(
                &planned.eval().control,
                planned.environment(),
                planned.harness(),
            )
            .await
    }

    /// What an attempt's environment may reach, with no provider.
    pub fn session_for(&self, planned: PlannedAttempt<'_>) -> Result<SessionSpec> {
        session_for(planned.environment(), &self.keys)
    }

    /// Starts an attempt's sandbox. The caller starts its services, and stops it.
    pub async fn open(
        &self,
        planned: PlannedAttempt<'_>,
        image: &Image,
        session: SessionSpec,
    ) -> Result<OpenSandbox> {
        let services = self
            .compose
            .open(planned, image, planned.plan.keep_running)
            .await?;
        self.start(planned, planned.environment(), image, session, services)
            .await
    }

    /// Starts a sandbox in which no agent will run, and its services. The caller stops it.
    pub async fn open_for_checks(
        &self,
        planned: PlannedAttempt<'_>,
        image: &Image,
    ) -> Result<OpenSandbox> {
        let session = self.session_for(planned)?;
        let services = self.compose.open(planned, image, false).await?;
        let mut open = self
            .start(planned, planned.environment(), image, session, services)
            .await?;
        if let Err(error) = Box::pin(open.start_services(planned.environment())).await {
            open.stop().await;
            return Err(error);
        }
        open.uplink.session.enter(Phase::Checks);
        Ok(open)
    }

    /// Starts a sandbox for a simulated user's command, where the agent cannot read it. The caller
    /// stops it.
    pub async fn open_for_user(
        &self,
        planned: PlannedAttempt<'_>,
        image: &Image,
    ) -> Result<OpenSandbox> {
        let session = self.session_for(planned)?;
        let environment = planned.environment();
        let open = self
            .start(planned, environment, image, session, Services::default())
            .await?;
        open.uplink.session.enter(Phase::Checks);
        Ok(open)
    }

    /// The image of a Harbor task's separate verifier, which holds no agent.
    pub async fn verifier_image(&self, verifier: &SeparateVerifier) -> Result<Image> {
        self.images.without_agent(&verifier.environment).await
    }

    /// The caller stops it.
    pub async fn open_verifier(
        &self,
        planned: PlannedAttempt<'_>,
        verifier: &SeparateVerifier,
    ) -> Result<OpenSandbox> {
        let image = self.verifier_image(verifier).await?;
        let session = self.session_for(planned)?;
        let open = self
            .start(
                planned,
                &verifier.environment,
                &image,
                session,
                Services::default(),
            )
            .await?;
        open.uplink.session.enter(Phase::Checks);
        Ok(open)
    }

    async fn start(
        &self,
        planned: PlannedAttempt<'_>,
        environment: &Environment,
        image: &Image,
        session: SessionSpec,
        services: Services,
    ) -> Result<OpenSandbox> {
        let redactor = planned.plan.grants()?.redactor.clone();
        let way_out = way_out_for(&self.gateway, environment, &self.keys)?;
        let case_files = &planned.case.files;
        let mut spec = sandbox_spec(environment, image);
        let baseline = self
            .backend
            .baseline(image, &spec)
            .await?
            .with("", case_files);
        if let Some(stack) = &services.stack {
            spec = stack.adapt(spec);
        }
        let sandbox = self.backend.start(image, &spec).await?;

        let fill_and_connect = async {
            if !case_files.is_empty() {
                sandbox
                    .put(&sandbox.paths().workspace, case_files, Role::Agent)
                    .await?;
            }
            let service_names = spec.hosts.iter().map(|(name, _)| name.clone()).collect();
            Uplink::open(&self.gateway, session, &sandbox, service_names).await
        };
        match fill_and_connect.await {
            Ok(uplink) => {
                let capture = Capture {
                    ignore: planned.eval().ignore.set(),
                    ..Capture::default()
                };
                Ok(OpenSandbox {
                    mocks: Mocks::start(
                        &planned.environment().mocks,
                        &sandbox,
                        &uplink.session,
                        &redactor,
                    ),
                    redactor,
                    sandbox,
                    uplink,
                    baseline,
                    capture,
                    services,
                    way_out,
                })
            }
            Err(error) => {
                stop(&sandbox).await;
                Err(error)
            }
        }
    }

    /// What the case's checks find in the untouched workspace.
    pub async fn probe(&self, planned: PlannedAttempt<'_>, image: &Image) -> Result<Probe> {
        let mut probe = Box::pin(self.probe_runners(planned, image)).await?;
        let spec = sandbox_spec(planned.environment(), image);
        let baseline = self.backend.baseline(image, &spec).await?;
        probe.see_workspace(planned.case, &baseline.with("", &planned.case.files));
        Ok(probe)
    }

    /// It is found once for each image.
    async fn probe_runners(&self, planned: PlannedAttempt<'_>, image: &Image) -> Result<Probe> {
        let case = planned.case;
        if !Probe::is_needed(case) {
            return Ok(Probe::default());
        }
        // The tests that are there at first matter only if something may then take some away.
        let changes_workspace = planned.harness().kind() != harness::Kind::None
            || case.turns.iter().any(|turn| turn.change.is_some());
        let lists_tests = Probe::lists_tests(case) && changes_workspace;

        let Environment {
            env,
            workdir,
            user,
            compose,
            services,
            ..
        } = planned.environment();
        let surroundings = serde_json::json!([env, workdir, user, compose, services]);
        let version = env!("CARGO_PKG_VERSION");
        let key = format!(
            "{version} {} {} {surroundings} {lists_tests}",
            image.id,
            Probe::key(case)
        );
        // A service is no part of the image and may differ next time, so a probe beside one is not
        // kept on disk.
        let has_services = compose.is_some() || !services.is_empty();
        let recall_or_run = async {
            if let Some(probe) = self.backend.recall(image, &key) {
                return Ok(probe);
            }
            let probe = self.run_probe(planned, image, lists_tests).await?;
            if !has_services && probe.is_lasting() {
                self.backend.remember(image, &key, &probe);
            }
            Ok(probe)
        };
        self.probes.get(&key, Box::pin(recall_or_run)).await
    }

    async fn run_probe(
        &self,
        planned: PlannedAttempt<'_>,
        image: &Image,
        lists_tests: bool,
    ) -> Result<Probe> {
        log::debug!("probing the checks of `{}`", planned.eval().name);
        let open = self.open_for_checks(planned, image).await?;
        let probing = async {
            let mut probe = Probe::runners(open.live(), planned.case).await?;
            if lists_tests {
                probe.list_tests(open.live(), planned.case).await?;
            }
            probe
                .try_checks(open.live(), planned.eval(), planned.case)
                .await?;
            Ok(probe)
        };
        let probe = probing.await;
        open.stop().await;
        probe
    }
}

async fn choose_backend(plan: &Plan) -> Result<Backend> {
    let settings = Settings {
        max_age: plan.max_image_age,
        ..Settings::of(&plan.project, plan.back_end(), &plan.trust)?
    };
    let mut error = match Backend::connect(plan.back_end(), &settings).await {
        Err(error) if plan.sandbox == SandboxKind::Auto && cfg!(unix) => Error::from_any(&error),
        connected => return connected,
    };
    if let Some(reason) = plan.needs_isolation() {
        error.message += &format!("; `auto` does not fall back to `local`, since {reason}");
        return Err(error.into());
    }
    log::debug!("falling back to the local sandbox: {error}");
    if !plan.user_chose_sandbox
        && let Err(mut refusal) = plan
            .trust
            .require(&plan.project.root, &[Ask::to_run_on_host()])
    {
        refusal.message = format!("{error}\n{refusal}");
        return Err(refusal.into());
    }
    Backend::connect(Kind::Local, &settings).await
}

/// A running sandbox with its case's files, joined to the gateway.
pub struct OpenSandbox {
    pub sandbox: Sandbox,
    pub uplink: Uplink,
    /// The workspace before the agent, which its changes are measured against.
    pub baseline: Baseline,
    pub capture: Capture,
    pub services: Services,
    pub way_out: Option<WayOut>,
    pub mocks: Mocks,
    pub redactor: Redactor,
}

impl OpenSandbox {
    /// The sandbox as checks see it.
    pub fn live(&self) -> LiveSandbox<'_> {
        let services = self
            .services
            .stack
            .as_ref()
            .map(|stack| stack as &dyn score::Services);
        LiveSandbox {
            sandbox: &self.sandbox,
            baseline: &self.baseline,
            capture: &self.capture,
            services,
        }
    }

    /// Gives `fresh` the `changes` that were captured here, with all that a limit left out of them.
    /// It says whether all could be copied.
    pub async fn copy_work_to(&self, fresh: &Self, changes: &Changes) -> Result<bool> {
        if changes.bulk.is_empty() {
            return fresh.sandbox.rebuild_from(&self.sandbox, changes).await;
        }
        // Beside bulk, a capture does not hold the order in which the files were written.
        let unfolded = Capture {
            max_files: usize::MAX,
            ..self.capture.clone()
        };
        let changes = self.sandbox.changes(&self.baseline, &unfolded).await?;
        fresh.sandbox.rebuild_from(&self.sandbox, &changes).await
    }

    pub async fn start_services(&mut self, environment: &Environment) -> Result<()> {
        self.services
            .start(
                environment,
                &self.sandbox,
                &self.baseline,
                self.way_out.as_ref(),
            )
            .await?;
        if environment.as_image_says && !environment.services.is_empty() {
            // Nothing says when an image's entry point is done, and it may add names for itself.
            tokio::time::sleep(ENTRY_POINT_GRACE).await;
            self.uplink.go_direct_to_own_names(&self.sandbox).await?;
        }
        // What services write as they start is not the agent's change, so it joins the baseline.
        if self.services.are_running() {
            let written = self.sandbox.changes(&self.baseline, &self.capture).await?;
            self.baseline = self.baseline.after(&written);
        }
        Ok(())
    }

    pub async fn stop(&self) {
        stop(&self.sandbox).await;
        self.services.stop().await;
    }
}

/// A sandbox that will not go is no reason to lose its attempt. The back end tries again when it
/// shuts down.
async fn stop(sandbox: &Sandbox) {
    if let Err(error) = sandbox.stop().await {
        log::info!("a sandbox could not be removed yet: {error:#}");
    }
}
