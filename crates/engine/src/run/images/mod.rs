//! Builds the images that attempts start from: base, then agent, then workspace and `setup`, then
//! MCP servers. Each is built once.

mod later_commits;
mod servers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{ago, last_lines, shorten};
use evalctl_base::tree::{PartsHasher, Tree};
use evalctl_gateway::model::Keys;
use evalctl_gateway::{Gateway, Phase, SessionSpec};
use evalctl_sandbox::{
    self as sandbox, Backend, Command, Image, Limits, Role, Sandbox, SandboxSpec,
};
use evalctl_spec::{self as spec, Environment, ImageSource};

use super::memo::Memo;
use super::uplink::{Uplink, session_for};
use super::{Event, Observer};
use crate::harness::Harness;

const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_LINES: usize = 20;

/// A git workspace arrives without its history, and gets one commit so that `git diff` works.
const ONE_COMMIT: &str = "command -v git >/dev/null || exit 0
git -c init.defaultBranch=main init -q && git add -A -f &&
git -c user.name=evalctl -c user.email=evalctl@localhost -c gc.auto=0 commit -q --allow-empty -m 'Initial commit'";

/// After `setup_ref`, that commit is brought up to the workspace's.
const AMEND_COMMIT: &str = "command -v git >/dev/null || exit 0
git add -A && git -c user.name=evalctl -c user.email=evalctl@localhost -c gc.auto=0 commit -q --allow-empty --amend --no-edit";

pub struct Images {
    backend: Backend,
    gateway: Gateway,
    keys: Keys,
    observer: Observer,
    built: Memo<Image>,
    /// How old the result of a `setup` may be.
    max_age: Option<Duration>,
}

/// What one image adds to the one below it.
struct Layer<'a> {
    environment: &'a Environment,
    workspace: Tree,
    commit: bool,
    files: Tree,
    system_files: Tree,
    setup: &'a [String],
    /// The workspace of the image below, where this layer only turns that into its own.
    replaces: Option<&'a Tree>,
}

impl Images {
    pub fn new(
        backend: Backend,
        gateway: Gateway,
        keys: Keys,
        observer: Observer,
        max_age: Option<Duration>,
    ) -> Self {
        Self {
            backend,
            gateway,
            keys,
            observer,
            built: Memo::default(),
            max_age,
        }
    }

    pub fn forget_failures(&self) {
        self.built.forget_failures();
    }

    /// The image in which `harness` finds `environment`. Where it can, a variant builds on the
    /// control's.
    pub async fn get(
        &self,
        control: &Environment,
        environment: &Environment,
        harness: &Harness,
    ) -> Result<Image> {
        let base = self.with_agent(&environment.image, harness).await?;
        let image = match Layer::between(control, environment) {
            Some(variant_layer) => {
                let control_image = self.add_whole(&base, control).await?;
                self.add(&control_image, variant_layer).await?
            }
            None => self.add_whole(&base, environment).await?,
        };
        let image = self.without_later_commits(image, environment).await?;
        self.with_servers(image, environment).await
    }

    pub async fn without_agent(&self, environment: &Environment) -> Result<Image> {
        let base = self.base(&environment.image, None).await?;
        self.add_whole(&base, environment).await
    }

    /// `arch` is set for an image that is not of the back end's usual architecture.
    async fn base(&self, source: &ImageSource, arch: Option<&str>) -> Result<Image> {
        let observer = self.observer.clone();
        let progress: sandbox::Progress = Arc::new(move |line| observer(Event::Detail(line)));
        let key = format!("{} {arch:?}", source.hash());
        let obtain = self.backend.base_for(source, arch, &progress);
        self.built.get(&key, Box::pin(obtain)).await
    }

    /// An agent is installed once, in the stock image, and copied from there onto any other. So a
    /// user's image needs neither npm nor a network.
    async fn with_agent(&self, source: &ImageSource, harness: &Harness) -> Result<Image> {
        let base = self.base(source, None).await?;
        let Some(install_key) = harness.install_key() else {
            return Ok(base);
        };
        let stock = self
            .base(&ImageSource::Stock, self.backend.foreign_arch(&base))
            .await?;
        let key = PartsHasher::default()
            .with("agent")
            .with(&stock.id)
            .with(install_key)
            .finish();
        let installed = self
            .built
            .get(&key, Box::pin(self.install(&key, &stock, harness)))
            .await?;
        if matches!(source, ImageSource::Stock) {
            return Ok(installed);
        }
        let graft = async {
            let image = self.backend.graft(&installed, &base).await?;
            let sandbox = self.backend.start(&image, &SandboxSpec::default()).await?;
            let runs = harness.probe(&sandbox).await;
            sandbox.stop().await?;
            runs.map(|()| image)
        };
        self.built
            .get(&format!("{key} onto {}", base.id), Box::pin(graft))
            .await
    }

    async fn install(&self, key: &str, stock: &Image, harness: &Harness) -> Result<Image> {
        if let Some(image) = self.backend.find(key).await? {
            return Ok(image);
        }
        let agent = harness.agent();
        (self.observer)(Event::Preparing(
            format!(
                "installing {} {}",
                agent.name(),
                agent.version().unwrap_or_default()
            )
            .trim_end(),
        ));
        let sandbox = self
            .backend
            .start(
                stock,
                &SandboxSpec {
                    to_save: true,
                    ..SandboxSpec::default()
                },
            )
            .await?;
        let installed = async {
            let uplink =
                Uplink::open(&self.gateway, SessionSpec::default(), &sandbox, Vec::new()).await?;
            harness
                .install(&sandbox, &uplink.variables(Phase::Setup))
                .await
        };
        self.save(&sandbox, key, installed.await).await
    }

    /// With a `setup_ref`, the slow layer is the same for every workspace that names it.
    async fn add_whole(&self, parent: &Image, environment: &Environment) -> Result<Image> {
        let earlier = &environment.setup_workspace;
        if earlier.is_empty() {
            return self.add(parent, Layer::whole(environment)).await;
        }
        let shared = Layer {
            workspace: earlier.clone(),
            ..Layer::whole(environment)
        };
        let own = Layer {
            setup: &[],
            replaces: Some(earlier),
            ..Layer::whole(environment)
        };
        self.add(&self.add(parent, shared).await?, own).await
    }

    async fn add(&self, parent: &Image, layer: Layer<'_>) -> Result<Image> {
        if layer.is_empty() {
            return Ok(parent.clone());
        }
        let key = layer.key(parent);
        let build = async {
            if let Some(image) = self.backend.find(&key).await? {
                let setup = layer
                    .setup
                    .first()
                    .map(|it| format!("the setup `{}`", name_of(it)));
                if setup.is_none_or(|setup| self.is_fresh(&image, &setup)) {
                    return Ok(image);
                }
                self.backend.discard(&key);
            }
            let sandbox = self
                .backend
                .start(parent, &layer.sandbox_spec(parent))
                .await?;
            self.save(&sandbox, &key, self.apply(&layer, &sandbox).await)
                .await
        };
        self.built.get(&key, Box::pin(build)).await
    }

    /// Whether a cached layer still serves. What `made_by` fetches may have had a release since.
    fn is_fresh(&self, image: &Image, made_by: &str) -> bool {
        let Some(created) = image.created else {
            return true;
        };
        let age = created.elapsed().unwrap_or_default();
        let is_fresh = self.max_age.is_none_or(|most| age <= most);
        let fate = if is_fresh { "is reused" } else { "has expired" };
        let words = format!("{made_by} of {} {fate}", ago(created));
        (self.observer)(Event::Preparing(&words));
        is_fresh
    }

    /// Keeps the sandbox as an image if it was `prepared` without error, and removes it either way.
    async fn save(&self, sandbox: &Sandbox, key: &str, prepared: Result<()>) -> Result<Image> {
        let saved = match prepared {
            Ok(()) => self.backend.save(sandbox, key).await,
            Err(error) => Err(error),
        };
        let stopped = sandbox.stop().await;
        saved.and_then(|image| stopped.map(|()| image))
    }

    async fn apply(&self, layer: &Layer<'_>, sandbox: &Sandbox) -> Result<()> {
        let workspace = &sandbox.paths().workspace;
        match layer.replaces {
            Some(earlier) => {
                turn_workspace(sandbox, earlier, &layer.workspace, &layer.files).await?
            }
            None => {
                sandbox
                    .put(workspace, &layer.workspace, Role::Setup)
                    .await?
            }
        }
        sandbox.put(workspace, &layer.files, Role::Setup).await?;
        if !layer.system_files.is_empty() {
            anyhow::ensure!(
                sandbox.kind() != sandbox::Kind::Local,
                "`files` with an absolute path needs --sandbox docker"
            );
            sandbox.put("/", &layer.system_files, Role::Setup).await?;
        }
        // The workspace may belong to the agent's user by now, and git distrusts what root does not
        // own.
        let trust = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "safe.directory"),
            ("GIT_CONFIG_VALUE_0", "*"),
        ];
        sandbox.set_env(
            Role::Setup,
            trust.map(|(name, value)| (name.to_owned(), value.to_owned())),
        );
        if layer.commit {
            run_as_root(sandbox, layer.replaces.map_or(ONE_COMMIT, |_| AMEND_COMMIT))
                .await
                .context("committing the workspace")?;
        }

        let session = session_for(layer.environment, &self.keys)?;
        let uplink = Uplink::open(&self.gateway, session, sandbox, Vec::new()).await?;
        // Under `--base`, `setup` sees the change under test. The image must not hold it, or no
        // check could see it being made.
        let changed = &layer.environment.changed_workspace;
        if !changed.is_empty() {
            turn_workspace(sandbox, &layer.workspace, changed, &layer.files).await?;
        }
        for command in layer.setup {
            let name = name_of(command);
            (self.observer)(Event::Preparing(&format!("setup: {name}")));
            run_as_root(sandbox, &crate::shell::strict(command))
                .await
                .with_context(|| format!("setup `{name}`"))?;
        }
        if !changed.is_empty() {
            turn_workspace(sandbox, changed, &layer.workspace, &layer.files).await?;
        }
        for contact in uplink.session.traffic().hosts {
            let decision = if contact.allowed {
                "reached"
            } else {
                "was refused"
            };
            log::info!(
                "setup {decision} {}:{} ({} times)",
                contact.host,
                contact.port,
                contact.count
            );
        }
        Ok(())
    }
}

fn name_of(command: &str) -> String {
    shorten(command.trim().lines().next().unwrap_or_default(), 80)
}

/// Makes the sandbox's workspace, which is `from`, into `to`. It leaves the layer's `files` alone.
async fn turn_workspace(sandbox: &Sandbox, from: &Tree, to: &Tree, files: &Tree) -> Result<()> {
    let mut change = spec::WorkingChange::between(from, to);
    change.deleted.retain(|path| files.get(path).is_none());
    change.files.retain(|path, _| files.get(path).is_none());
    let workspace = &sandbox.paths().workspace;
    let deleted = change
        .deleted
        .iter()
        .map(|path| format!("{workspace}/{path}"));
    sandbox.remove(&Vec::from_iter(deleted)).await?;
    sandbox.put(workspace, &change.files, Role::Setup).await
}

async fn run_as_root(sandbox: &Sandbox, script: &str) -> Result<()> {
    let output = sandbox
        .exec(Command::shell(Role::Setup, script).timeout(SETUP_TIMEOUT))
        .await?;
    let text = output.text();
    log::debug!("{text}");
    if output.success() {
        return Ok(());
    }
    let tail = last_lines(&text, OUTPUT_LINES);
    Err(Error::new(
        Code::Setup,
        format!("it {}\n{tail}", output.ending).trim_end(),
    )
    .into())
}

/// How the sandboxes of an environment's attempts start.
pub fn sandbox_spec(environment: &Environment, image: &Image) -> SandboxSpec {
    let mut user = environment.user.clone();
    if user.is_none() && environment.as_image_says {
        user = Some(image.user.clone().unwrap_or_else(|| "root".into()));
    }
    let asked = environment.limits;
    let default = Limits::default();
    SandboxSpec {
        workdir: environment.workdir.clone(),
        user,
        limits: Limits {
            cpus: asked.cpus.unwrap_or(default.cpus),
            memory: asked.memory.unwrap_or(default.memory),
            pids: asked.pids.unwrap_or(default.pids),
        },
        env: environment.env.clone(),
        ..SandboxSpec::default()
    }
}

impl<'a> Layer<'a> {
    fn whole(environment: &'a Environment) -> Self {
        Self {
            environment,
            workspace: environment.workspace.clone(),
            commit: environment.workspace_origin.is_some(),
            files: environment.files.clone(),
            system_files: environment.system_files.clone(),
            setup: &environment.setup,
            replaces: None,
        }
    }

    /// What `variant` adds to `control`; `None` when it replaces something that the control is
    /// built on.
    fn between(control: &Environment, variant: &'a Environment) -> Option<Self> {
        let has_same_base = variant.image.hash() == control.image.hash()
            && variant.workspace == control.workspace
            && variant.setup_workspace == control.setup_workspace
            && variant.workdir == control.workdir
            && variant.user == control.user;
        // A layer cannot take away what only the control has, such as an older rule file's import.
        let keeps_all = control
            .files
            .iter()
            .all(|(path, _)| variant.files.get(path).is_some());
        if !has_same_base || !keeps_all {
            return None;
        }
        let added = |all: &Tree, inherited: &Tree| {
            let mut added = all.clone();
            added.retain(|path, entry| inherited.get(path) != Some(entry));
            added
        };
        Some(Self {
            environment: variant,
            workspace: Tree::new(),
            commit: false,
            replaces: None,
            files: added(&variant.files, &control.files),
            system_files: added(&variant.system_files, &control.system_files),
            setup: variant.setup.strip_prefix(control.setup.as_slice())?,
        })
    }

    fn is_empty(&self) -> bool {
        self.workspace.is_empty()
            && self.files.is_empty()
            && self.system_files.is_empty()
            && self.setup.is_empty()
    }

    fn key(&self, parent: &Image) -> String {
        let environment = self.environment;
        let secrets = environment
            .secrets
            .iter()
            .filter(|secret| secret.phases.contains(&spec::Phase::Setup));
        // Variables can only shape an image through `setup`.
        let seen_by_setup = if self.setup.is_empty() {
            None
        } else {
            Some((&environment.env, secrets.collect::<Vec<_>>()))
        };
        let trees = [
            &self.workspace,
            &self.files,
            &self.system_files,
            &environment.changed_workspace,
        ]
        .map(Tree::hash);
        let parts = serde_json::json!([
            trees,
            self.commit,
            self.setup,
            seen_by_setup,
            environment.workdir,
            self.sandbox_spec(parent).user
        ]);
        PartsHasher::default()
            .with("environment")
            .with(&parent.id)
            .with(parts.to_string())
            .finish()
    }

    /// An eval's limits are meant for the agent, so `setup` gets at least the default ones.
    fn sandbox_spec(&self, parent: &Image) -> SandboxSpec {
        let spec = sandbox_spec(self.environment, parent);
        let least = Limits::default();
        let Limits { cpus, memory, pids } = spec.limits;
        let limits = Limits {
            cpus: cpus.max(least.cpus),
            memory: memory.max(least.memory),
            pids: pids.max(least.pids),
        };
        SandboxSpec {
            limits,
            to_save: true,
            ..spec
        }
    }
}
