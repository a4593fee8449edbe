//! The local sandbox: a temporary folder, and the relay as a child process. It isolates nothing.

mod images;
mod tools;

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};
use images::Images;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::cache::{self, Cache};
use super::driver::{Driver, Instance, Launched};
use super::link::{Link, Pipes, STOPPED};
use super::{
    Cleaned, Content, Fact, Image, ImageSource, Owner, Progress, SandboxSpec, Sweep, relay_binary,
};
use crate::relay::message::Init;

const PREFIX: &str = "evalctl-sandbox-";
/// Longer than the relay itself waits for its processes to end.
const RELAY_EXIT_TIMEOUT: Duration = Duration::from_secs(180);

pub struct Local {
    cache: Cache,
    images: Images,
}

impl Local {
    pub fn new(cache: Cache) -> Self {
        Self {
            images: Images::new(cache.clone()),
            cache,
        }
    }

    /// The relay as a file that can be run.
    fn relay(&self) -> Result<PathBuf> {
        let folder = self.cache.folder("relay")?;
        let file = folder.join(cache::name(&[std::env::consts::OS, std::env::consts::ARCH]));
        if !file.exists() {
            let binary = relay_binary::native()
                .context("this evalctl was built without a relay for this system")?;
            let temporary = tempfile::NamedTempFile::new_in(folder)?;
            fs::write(&temporary, binary)?;
            fs::set_permissions(&temporary, fs::Permissions::from_mode(0o755))?;
            temporary.into_temp_path().persist(&file)?;
        }
        Ok(file)
    }

    async fn start_relay(&self, root: &Path) -> Result<Child> {
        let mut command = Command::new(self.relay()?);
        command
            .env_clear()
            .envs(tools::variables(root))
            .current_dir("/");
        // Its own group keeps Ctrl-C from it: the host decides when it ends.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        for _ in 0..100 {
            match command.spawn() {
                // A child that another thread forked may have the freshly written file open for a
                // moment.
                Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => {}
                started => return started.context("cannot run the relay"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        command.spawn().context("cannot run the relay")
    }

    async fn launch_in(&self, root: &Path, image: &Image, spec: &SandboxSpec) -> Result<Launched> {
        let images = self.images.clone();
        let folder = root.to_owned();
        let image = image.clone();
        let to_save = spec.to_save;
        let (agent, adapted) =
            spawn_blocking(move || images.unpack(&image, &folder, to_save)).await??;
        let mut relay = self.start_relay(root).await?;
        let (reader, writer) = relay
            .stdout
            .take()
            .zip(relay.stdin.take())
            .context("the relay has no pipes")?;
        let text = |path: &Path| {
            path.to_str()
                .map(str::to_owned)
                .context("the temporary folder's name is not UTF-8")
        };
        let init = Init {
            workspace: text(&root.join("workspace"))?,
            home: text(&root.join("home"))?,
            agent: text(&agent)?,
            scratch: text(&root.join("scratch"))?,
            temporary: Some(text(root)?),
            ..Init::default()
        };
        let folder = Folder {
            root: root.to_owned(),
            agent,
            adapted,
            images: self.images.clone(),
            relay: relay.into(),
        };
        Ok(Launched {
            pipes: Pipes {
                reader: Box::pin(reader),
                writer: Box::pin(writer),
            },
            instance: Arc::new(folder),
            init,
            checks_home: text(&root.join("checks"))?,
            setup_home: text(&root.join("setup"))?,
            relay: text(&self.relay()?)?,
            limits: None,
        })
    }
}

/// A private folder whose name tells `clean` its owner.
fn temporary_root() -> Result<PathBuf> {
    let name = format!(
        "{PREFIX}{}-{:08x}",
        Owner::current(),
        getrandom::u32().map_err(std::io::Error::other)?
    );
    let root = fs::canonicalize(std::env::temp_dir())
        .context("there is no temporary folder")?
        .join(name);
    fs::DirBuilder::new()
        .mode(0o700)
        .create(&root)
        .with_context(|| format!("cannot make {}", root.display()))?;
    for name in ["tmp", "setup"] {
        fs::create_dir(root.join(name))?;
    }
    Ok(root)
}

#[async_trait]
impl Driver for Local {
    fn describe(&self) -> String {
        "local".into()
    }

    fn isolated(&self) -> bool {
        false
    }

    async fn facts(&self) -> Vec<Fact> {
        vec![match self.relay() {
            Ok(_) => Fact::fine("sandbox", "local, which isolates nothing"),
            Err(error) => Fact::fatal(
                "sandbox",
                format!("{error:#}"),
                "install evalctl again, or use Docker",
            ),
        }]
    }

    async fn base(
        &self,
        source: &ImageSource,
        _platform: Option<&str>,
        _: &Progress,
    ) -> Result<Image> {
        if !matches!(source, ImageSource::Stock) {
            let problem = Error::new(
                Code::Sandbox,
                "the local sandbox cannot run an `image` or a `dockerfile`",
            );
            return Err(problem.hint("use `--sandbox docker`").into());
        }
        let images = self.images.clone();
        spawn_blocking(move || {
            let python = tools::Python::find();
            let name = cache::name(&["local", &format!("{python:?}")]);
            if let Some(image) = images.find(&name) {
                return Ok(image);
            }
            let root = temporary_root()?;
            let saved = tools::create(&root, python.as_ref())
                .and_then(|()| images.save(&root, None, &name));
            images::remove(&root)?;
            saved
        })
        .await?
    }

    async fn find(&self, name: &str) -> Result<Option<Image>> {
        Ok(self.images.find(name))
    }

    fn discard(&self, name: &str) {
        self.images.discard(name);
    }

    async fn graft(&self, agent: &Image, onto: &Image, name: &str) -> Result<Image> {
        let images = self.images.clone();
        let agent = agent.clone();
        let onto = onto.clone();
        let name = name.to_owned();
        spawn_blocking(move || images.graft(&agent, &onto, &name)).await?
    }

    async fn launch(&self, image: &Image, spec: &SandboxSpec) -> Result<Launched> {
        let root = temporary_root()?;
        let launched = self.launch_in(&root, image, spec).await;
        if launched.is_err() {
            let _ = images::remove(&root);
        }
        launched
    }

    async fn clean(&self, sweep: Sweep) -> Result<Vec<Cleaned>> {
        let mut cleaned = Vec::new();
        for entry in fs::read_dir(std::env::temp_dir())
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            let owner = name.strip_prefix(PREFIX).and_then(Owner::parse);
            let dead = owner.is_some_and(|owner| owner.is_alive() == Some(false));
            // Another user's folder cannot be removed, and is not ours to report.
            if dead && (sweep.dry_run || images::remove(&entry.path()).is_ok()) {
                cleaned.push(Cleaned {
                    kind: "folder",
                    name,
                    bytes: None,
                });
            }
        }
        cleaned.extend(self.images.sweep(sweep)?);
        Ok(cleaned)
    }
}

struct Folder {
    root: PathBuf,
    agent: PathBuf,
    adapted: Vec<(String, Content)>,
    images: Images,
    relay: Mutex<Child>,
}

#[async_trait]
impl Instance for Folder {
    async fn save(&self, name: &str) -> Result<Image> {
        let images = self.images.clone();
        let root = self.root.clone();
        let agent = self.agent.clone();
        let name = name.to_owned();
        spawn_blocking(move || images.save(&root, Some(&agent), &name)).await?
    }

    async fn remove(&self, link: &Link) -> Result<()> {
        // The relay ends its descendants and deletes the folder, unless it has been killed.
        link.close(STOPPED);
        let mut relay = self.relay.lock().await;
        let exited = tokio::time::timeout(RELAY_EXIT_TIMEOUT, relay.wait()).await;
        if exited.is_err() {
            relay.kill().await?;
        }
        // This works only if it is empty, in which case no image names it.
        let _ = fs::remove_dir(&self.agent);
        let root = self.root.clone();
        spawn_blocking(move || images::remove(&root)).await?
    }

    fn adapted_files(&self) -> &[(String, Content)] {
        &self.adapted
    }
}
