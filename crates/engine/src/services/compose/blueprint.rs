//! A Compose file, checked and rewritten once for all attempts, with its images built.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::Tree;
use evalctl_gateway::model::{Redactor, is_loopback_host};
use evalctl_sandbox::{Backend, Baseline, ContentKind, Progress};
use evalctl_spec::{Compose, Dockerfile, Environment, Eval, ImageSource, Ready};
use serde_json::{Map, Value, json};

use super::Docker;
use super::rewrite::{self, Bind, items, keys, literal};

/// The name, inside the rewritten file, of the volume that holds the workspace.
const WORKSPACE: &str = "evalctl-workspace";
/// Docker 26, the first that mounts a part of a volume. Older engines would mount all of it, and say nothing.
const SUBPATH_API: (u32, u32) = (1, 45);
const MAX_SERVICES: usize = 50;

/// What an eval asks of its Compose file.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub compose: Compose,
    /// The services in which checks run.
    pub checked: Vec<String>,
    /// Use the user's own running project.
    pub attach: bool,
}

impl Wanted {
    pub fn of(eval: &Eval, environment: &Environment, attach: bool) -> Option<Wanted> {
        let compose = environment.compose.clone()?;
        let checked: BTreeSet<_> = eval
            .checks()
            .filter_map(|check| check.kind.exec()?.service.clone())
            .collect();
        Some(Wanted {
            attach: attach || compose.attach,
            checked: checked.into_iter().collect(),
            compose,
        })
    }

    /// Equal for evals that can share a [`Blueprint`].
    pub fn key(&self) -> String {
        let Wanted {
            compose,
            checked,
            attach,
        } = self;
        format!(
            "{:?}",
            (
                json!(compose).to_string(),
                &compose.file,
                &compose.source_dir,
                &compose.hidden,
                checked,
                attach
            )
        )
    }

    /// The host and port that `ready` names.
    fn ready_target(&self) -> Option<(String, Option<u16>)> {
        match self.compose.ready.as_ref()? {
            Ready::Port { host, port } => Some((host.clone()?, Some(*port))),
            Ready::Run { service, .. } => Some((service.clone()?, None)),
            Ready::Url(url) => {
                let url = url::Url::parse(url).ok()?;
                Some((
                    url.host_str()
                        .filter(|host| !is_loopback_host(host))?
                        .to_owned(),
                    url.port_or_known_default(),
                ))
            }
        }
    }
}

/// One service, as the sandbox sees it.
pub(super) struct Member {
    /// Its own name first.
    pub names: Vec<String>,
    /// Where those names lead in the sandbox.
    pub address: IpAddr,
    pub ports: BTreeSet<u16>,
    /// The service whose network it uses: itself, unless `network_mode` names another.
    pub network_of: String,
    /// The files that it mounts from outside the workspace, from `/`.
    pub copies: Tree,
    /// Its mounts of the workspace, with sources relative to that.
    mounts: Vec<Bind>,
}

pub struct Blueprint {
    pub(super) docker: Docker,
    pub(super) file: PathBuf,
    /// The user's own project, when that is used as it runs.
    pub(super) attached: Option<String>,
    pub(super) members: BTreeMap<String, Member>,
    services: BTreeMap<String, Value>,
    /// `secrets` and `configs` whose content is in the file.
    inline: Map<String, Value>,
}

impl Blueprint {
    /// Checks the engine, Compose, the file and each named service, and then builds or pulls the images.
    pub async fn prepare(
        wanted: &Wanted,
        backend: &Backend,
        redactor: &Redactor,
        progress: &Progress,
    ) -> Result<Blueprint> {
        let (compose, docker) = (&wanted.compose, Docker::of(backend)?);
        let file = docker
            .resolve(&compose.file, compose.sandbox_service.as_deref())
            .await?;
        let attached = literal(&file["name"]).filter(|_| wanted.attach);
        let (members, services, inline) = Default::default();
        let mut blueprint = Blueprint {
            docker,
            file: compose.file.clone(),
            attached,
            members,
            services,
            inline,
        };
        let name = compose
            .file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let read = async {
            blueprint.choose(wanted, &file["services"])?;
            match &blueprint.attached {
                Some(project) => blueprint.find_running(project, wanted).await,
                None => {
                    blueprint
                        .rewrite(wanted, &file, backend, redactor, progress)
                        .await
                }
            }
        };
        read.await.with_context(|| name.to_string())?;
        Ok(blueprint)
    }

    fn choose(&mut self, wanted: &Wanted, all: &Value) -> Result<()> {
        let (compose, mut needed) = (&wanted.compose, wanted.checked.clone());
        let ready = wanted.ready_target().map(|(host, port)| {
            let owner = keys(all).find(|name| rewrite::names_of(all, name).contains(&host));
            (owner.map_or(host, str::to_owned), port)
        });
        needed.extend(ready.iter().map(|(service, _)| service.clone()));
        let selected = rewrite::select(
            all,
            &compose.services,
            &needed,
            compose.sandbox_service.as_deref(),
        )?;
        if selected.is_empty() || selected.len() > MAX_SERVICES {
            let message = format!(
                "it has {} services to start, and 1 to {MAX_SERVICES} are possible",
                selected.len()
            );
            return Err(Error::new(Code::InvalidInput, message)
                .hint("name them in `compose.services`")
                .into());
        }
        for (name, number) in selected.into_iter().zip(1..) {
            let mut ports = rewrite::declared_ports(&all[&name]);
            ports.extend(
                ready
                    .iter()
                    .filter(|(service, _)| *service == name)
                    .filter_map(|(_, port)| *port),
            );
            let shared = all[&name]["network_mode"]
                .as_str()
                .and_then(|mode| mode.strip_prefix("service:"));
            let member = Member {
                names: rewrite::names_of(all, &name),
                address: Ipv4Addr::new(127, 0, 1, number).into(),
                ports,
                network_of: shared.unwrap_or(&name).to_owned(),
                copies: Tree::new(),
                mounts: Vec::new(),
            };
            self.members.insert(name, member);
        }
        Ok(())
    }

    async fn find_running(&self, project: &str, wanted: &Wanted) -> Result<()> {
        let containers = self.docker.containers(project).await?;
        let is_up = |name: &String| {
            let will_do = |found: &super::Container| {
                found.is_running() || (found.is_ready() && !wanted.checked.contains(name))
            };
            containers
                .iter()
                .any(|found| found.service == *name && will_do(found))
        };
        let down: Vec<_> = self
            .members
            .keys()
            .filter(|name| !is_up(name))
            .map(String::as_str)
            .collect();
        if down.is_empty() {
            return Ok(());
        }
        let error = Error::new(
            Code::Setup,
            format!(
                "there is nothing to attach to: {} of project {project} is not running",
                down.join(", ")
            ),
        );
        Err(error
            .hint(format!(
                "start it with `docker compose up -d {}`, or run without attaching",
                down.join(" ")
            ))
            .into())
    }

    async fn rewrite(
        &mut self,
        wanted: &Wanted,
        file: &Value,
        backend: &Backend,
        redactor: &Redactor,
        progress: &Progress,
    ) -> Result<()> {
        let selected: BTreeSet<_> = self.members.keys().cloned().collect();
        let mut sources = BTreeMap::new();
        for (name, member) in &mut self.members {
            let mut service = file["services"][name].clone();
            let source = member.take_over(&mut service, file, &wanted.compose, redactor);
            sources.insert(
                name.clone(),
                source.with_context(|| format!("service `{name}`"))?,
            );
            rewrite::isolate(&mut service, &member.names, &selected);
            self.services.insert(name.clone(), service);
        }
        for kind in ["secrets", "configs"] {
            let used = self
                .services
                .values()
                .flat_map(|service| items(&service[kind]))
                .filter_map(|used| used["source"].as_str());
            self.inline.insert(
                kind.into(),
                used.map(|name| (name, file[kind][name].clone())).collect(),
            );
        }
        refuse_keys(
            redactor,
            "a secret or config",
            json!(self.inline).to_string().as_bytes(),
        )?;
        self.check_subpaths().await?;

        for (name, source) in sources {
            let image = backend
                .plain_image(&source, progress)
                .await
                .with_context(|| format!("service `{name}`"))?;
            let Some(service) = self.services.get_mut(&name) else {
                continue;
            };
            if wanted.checked.contains(&name) && starts_tests(&self.docker, service, &image).await?
            {
                rewrite::idle(service);
            }
            service["image"] = image.into();
        }
        Ok(())
    }

    async fn check_subpaths(&self) -> Result<()> {
        let mut mounts = self.members.values().flat_map(|member| &member.mounts);
        let Some(part) = mounts.find(|mount| !mount.source.as_os_str().is_empty()) else {
            return Ok(());
        };
        let api = self
            .docker
            .run(&["version", "--format", "{{.Server.APIVersion}}"])
            .await?;
        let number = api
            .trim()
            .split_once('.')
            .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        if number < Some(SUBPATH_API) {
            let message = format!(
                "mounting `{}`, a part of the workspace, needs Docker 26 or later",
                part.source.display()
            );
            return Err(Error::new(Code::Sandbox, message)
                .hint("upgrade the engine, or mount the whole workspace")
                .into());
        }
        Ok(())
    }

    pub(super) fn mounts_workspace(&self) -> bool {
        self.members
            .values()
            .any(|member| !member.mounts.is_empty())
    }

    /// The file that Compose gets for one attempt. `project` is also the name of its network and workspace volume.
    pub(super) fn render(
        &self,
        project: &str,
        labels: &[(String, String)],
        baseline: &Baseline,
    ) -> Result<Value> {
        let labels: Value = labels
            .iter()
            .map(|(name, value)| (name.clone(), value.replace('$', "$$")))
            .collect();
        let mut volumes = rewrite::fresh_volumes(&self.services, &labels);
        let external = json!({ "external": true, "name": project });
        volumes.extend(
            self.mounts_workspace()
                .then(|| (WORKSPACE.to_owned(), external.clone())),
        );
        let (mut services, paths) = (self.services.clone(), baseline.paths());
        for (service, member) in services.values_mut().zip(self.members.values()) {
            for label in keys(&labels) {
                service["labels"][label] = labels[label].clone();
            }
            let mounts: Vec<_> = member
                .mounts
                .iter()
                .map(|mount| volume_for(mount, baseline, &paths))
                .collect::<Result<_>>()?;
            service["volumes"] = items(&service["volumes"]).cloned().chain(mounts).collect();
        }
        let mut file = json!({ "services": services, "volumes": volumes, "networks": { "default": external } });
        for (kind, definitions) in &self.inline {
            file[kind] = definitions.clone();
        }
        Ok(file)
    }
}

impl Member {
    /// Takes on all that `service` would read from the host, and says where its image comes from.
    fn take_over(
        &mut self,
        service: &mut Value,
        file: &Value,
        compose: &Compose,
        redactor: &Redactor,
    ) -> Result<ImageSource> {
        if let Some(setting) = rewrite::way_out(service) {
            let error = Error::new(
                Code::InvalidInput,
                format!("`{setting}` would open a way out of its container"),
            );
            return Err(error
                .hint("remove it, leave the service out with `compose.services`, or use --attach")
                .into());
        }
        refuse_keys(
            redactor,
            "its environment or another setting",
            service.to_string().replace("$$", "$").as_bytes(),
        )?;
        for bind in rewrite::take_binds(service, file) {
            self.mount(bind, compose)?;
        }
        let source = image_source(service, compose)?;
        let context = if let ImageSource::Dockerfile(build) = &source {
            Some(&build.context)
        } else {
            None
        };
        for (path, content) in context
            .into_iter()
            .chain([&self.copies])
            .flat_map(Tree::files)
        {
            refuse_keys(redactor, path, content)?;
        }
        Ok(source)
    }

    fn mount(&mut self, bind: Bind, compose: &Compose) -> Result<()> {
        // The clock of a container needs no help, and many files offer it.
        if ["/etc/localtime", "/etc/timezone"].contains(&bind.target.as_str()) {
            return Ok(());
        }
        let workspace = compose.source_dir.as_deref();
        if let Some(inside) =
            workspace.and_then(|workspace| bind.source.strip_prefix(workspace).ok())
        {
            self.mounts.push(Bind {
                source: inside.to_owned(),
                ..bind
            });
        } else if workspace.is_some_and(|workspace| workspace.starts_with(&bind.source)) {
            let message = format!(
                "it mounts a folder that holds the workspace at {}",
                bind.target
            );
            return Err(Error::new(Code::InvalidInput, message)
                .hint("make that folder the eval's `workspace`")
                .into());
        } else {
            self.copies.mount(
                "",
                &compose.read_mount(&bind.source, bind.target.trim_matches('/'))?,
            );
        }
        Ok(())
    }
}

fn refuse_keys(redactor: &Redactor, place: &str, content: &[u8]) -> Result<(), Error> {
    if !redactor.holds_secret(content) {
        return Ok(());
    }
    Err(Error::new(
        Code::SecretExposed,
        format!("{place} holds a loaded key or secret"),
    )
    .hint(
        "keep keys out of the files that Compose reads, such as an `env_file`; export them instead",
    ))
}

fn image_source(service: &Value, compose: &Compose) -> Result<ImageSource> {
    let build = &service["build"];
    let Some(context) = literal(&build["context"]).map(PathBuf::from) else {
        return Ok(ImageSource::Named(
            literal(&service["image"]).context("it has neither `image` nor `build`")?,
        ));
    };
    let unsupported = [
        "ssh",
        "secrets",
        "additional_contexts",
        "dockerfile_inline",
        "privileged",
        "entitlements",
    ];
    let found = unsupported
        .into_iter()
        .find(|key| !build[key].is_null())
        .or((!context.is_absolute()).then_some("context"));
    if let Some(key) = found {
        let error = Error::new(
            Code::InvalidInput,
            format!("evalctl cannot build with this `build.{key}`"),
        );
        return Err(error
            .hint("build the image yourself, and name it in `image` alone")
            .into());
    }
    let file = context.join(literal(&build["dockerfile"]).unwrap_or_else(|| "Dockerfile".into()));
    let args = keys(&build["args"])
        .filter_map(|name| Some((name.to_owned(), literal(&build["args"][name])?)));
    let mut dockerfile = Dockerfile {
        args: args.collect(),
        ..compose.read_build(&file, &context)?
    };
    if let Some((target, text)) =
        literal(&build["target"]).zip(dockerfile.context.file(&dockerfile.file).cloned())
    {
        // A last stage that only names the target builds the same image.
        dockerfile.context.add_file(
            dockerfile.file.clone(),
            [&text, format!("\nFROM {target}\n").as_bytes()].concat(),
        );
    }
    Ok(ImageSource::Dockerfile(dockerfile))
}

async fn starts_tests(docker: &Docker, service: &Value, image: &str) -> Result<bool> {
    let config: Value = serde_json::from_str(
        &docker
            .run(&["image", "inspect", "--format", "{{json .Config}}", image])
            .await?,
    )?;
    let own_or = |key: &str, of_image: &str| service.get(key).unwrap_or(&config[of_image]);
    Ok(rewrite::runs_tests(
        items(own_or("entrypoint", "Entrypoint")).chain(items(own_or("command", "Cmd"))),
    ))
}

/// A mount of the workspace's volume. A folder that the workspace lacks, as for a database's files, starts empty.
fn volume_for(mount: &Bind, baseline: &Baseline, paths: &[String]) -> Result<Value> {
    let part = mount.source.to_string_lossy().replace('\\', "/");
    let mut volume = json!({ "type": "volume", "target": mount.target.replace('$', "$$") });
    let is_link = baseline
        .content(&part)?
        .is_some_and(|content| content.kind == ContentKind::Link);
    if part.is_empty() || (!is_link && paths.iter().any(|path| Path::new(path).starts_with(&part)))
    {
        volume["source"] = WORKSPACE.into();
        volume["read_only"] = mount.read_only.into();
        volume["volume"] = json!({ "nocopy": true });
        if !part.is_empty() {
            volume["volume"]["subpath"] = part.replace('$', "$$").into();
        }
    } else if is_link
        || mount.read_only
        || part
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with(".env"))
    {
        let error = Error::new(
            Code::Setup,
            format!("a service mounts `{part}`, which is no file or folder of the workspace"),
        );
        return Err(error
            .hint("links are not followed, and `.env`, eval files and ignored files are never uploaded")
            .into());
    }
    Ok(volume)
}
