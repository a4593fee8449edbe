//! A Compose file, checked and rewritten once for all attempts, with its images built.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::Tree;
use evalctl_gateway::model::Redactor;
use evalctl_sandbox::{Backend, Baseline, ContentKind, Progress};
use serde_json::{Map, Value, json};

use super::member::{Member, refuse_keys};
use super::rewrite::{self, Bind, items, keys, literal};
use super::{ComposeNeeds, Docker};

/// The name, inside the rewritten file, of the volume that holds the workspace.
const WORKSPACE: &str = "evalctl-workspace";
/// Docker 26, the first that mounts a part of a volume. Older engines would mount all of it, and
/// say nothing.
const SUBPATH_API: (u32, u32) = (1, 45);
const MAX_SERVICES: usize = 50;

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
    /// Checks the engine, Compose, the file and each named service, and then builds or pulls the
    /// images.
    pub async fn prepare(
        wanted: &ComposeNeeds,
        backend: &Backend,
        redactor: &Redactor,
        progress: &Progress,
    ) -> Result<Blueprint> {
        let compose = &wanted.compose;
        let docker = Docker::of(backend)?;
        let file = docker
            .resolve(&compose.file, compose.sandbox_service.as_deref())
            .await?;
        let attached = if wanted.attach {
            literal(&file["name"])
        } else {
            None
        };
        let mut blueprint = Blueprint {
            docker,
            file: compose.file.clone(),
            attached,
            members: BTreeMap::new(),
            services: BTreeMap::new(),
            inline: Map::new(),
        };
        let name = compose
            .file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let read = async {
            blueprint.choose(wanted, &file["services"])?;
            match &blueprint.attached {
                Some(project) => blueprint.require_running(project, wanted).await,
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

    /// Decides which of `all` services to start, and gives each an address on the sandbox's
    /// loopback.
    fn choose(&mut self, wanted: &ComposeNeeds, all: &Value) -> Result<()> {
        let compose = &wanted.compose;
        let mut needed = wanted.checked.clone();
        let ready = wanted.ready_target().map(|(host, port)| {
            let owner = keys(all).find(|name| rewrite::names_of(all, name).contains(&host));
            (owner.map_or(host, str::to_owned), port)
        });
        if let Some((service, _)) = &ready {
            needed.push(service.clone());
        }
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
            if let Some((service, Some(port))) = &ready
                && *service == name
            {
                ports.insert(*port);
            }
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

    async fn require_running(&self, project: &str, wanted: &ComposeNeeds) -> Result<()> {
        let containers = self.docker.containers(project).await?;
        let is_up = |name: &String| {
            // A service that has done its job and exited will do, unless a check has to run in it.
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
        wanted: &ComposeNeeds,
        file: &Value,
        backend: &Backend,
        redactor: &Redactor,
        progress: &Progress,
    ) -> Result<()> {
        let selected: BTreeSet<_> = self.members.keys().cloned().collect();
        let limits = backend.grant(wanted.limits).await?;
        let mut sources = BTreeMap::new();
        for (name, member) in &mut self.members {
            let mut service = file["services"][name].clone();
            let source = member.take_over(&mut service, file, &wanted.compose, redactor);
            sources.insert(
                name.clone(),
                source.with_context(|| format!("service `{name}`"))?,
            );
            rewrite::isolate(&mut service, &member.names, &selected);
            rewrite::limit(&mut service, limits);
            if let Some(platform) = backend.platform()
                && service["platform"].is_null()
            {
                service["platform"] = platform.into();
            }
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
            let platform = self
                .services
                .get(&name)
                .and_then(|service| literal(&service["platform"]));
            let image = backend
                .plain_image(&source, platform.as_deref(), progress)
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

    /// Nothing can be copied into such a service.
    pub(super) fn is_read_only(&self, service: &str) -> bool {
        self.services
            .get(service)
            .is_some_and(|it| it["read_only"] == true)
    }

    pub(super) fn mounts_workspace(&self) -> bool {
        self.members
            .values()
            .any(|member| !member.mounts.is_empty())
    }

    /// The file that Compose gets for one attempt. `project` is also the name of its network and
    /// workspace volume.
    pub(super) fn render(
        &self,
        project: &str,
        labels: &[(String, String)],
        baseline: &Baseline,
    ) -> Result<Value> {
        // Compose expands `$` in the file that it is given, so each one is doubled.
        let labels: Value = labels
            .iter()
            .map(|(name, value)| (name.clone(), value.replace('$', "$$")))
            .collect();
        let mut volumes = rewrite::fresh_volumes(&self.services, &labels);
        let external = json!({ "external": true, "name": project });
        if self.mounts_workspace() {
            volumes.insert(WORKSPACE.to_owned(), external.clone());
        }
        let mut services = self.services.clone();
        let paths = baseline.paths();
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
        let mut file = json!({
            "services": services,
            "volumes": volumes,
            "networks": { "default": external },
        });
        for (kind, definitions) in &self.inline {
            file[kind] = definitions.clone();
        }
        Ok(file)
    }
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

/// A mount of the workspace's volume. A folder that the workspace lacks, as for a database's files,
/// starts empty.
fn volume_for(mount: &Bind, baseline: &Baseline, paths: &[String]) -> Result<Value> {
    let part = mount.source.to_string_lossy().replace('\\', "/");
    let mut volume = json!({ "type": "volume", "target": mount.target.replace('$', "$$") });
    let is_link = baseline
        .content(&part)?
        .is_some_and(|content| content.kind == ContentKind::Link);
    let exists = paths.iter().any(|path| Path::new(path).starts_with(&part));
    let name = part.rsplit('/').next().unwrap_or_default();
    if part.is_empty() || (exists && !is_link) {
        volume["source"] = WORKSPACE.into();
        volume["read_only"] = mount.read_only.into();
        volume["volume"] = json!({ "nocopy": true });
        if !part.is_empty() {
            volume["volume"]["subpath"] = part.replace('$', "$$").into();
        }
    } else if is_link || mount.read_only || name.starts_with(".env") {
        // An empty folder would be no stand-in for something that the service means to read.
        let error = Error::new(
            Code::Setup,
            format!("a service mounts `{part}`, which is no file or folder of the workspace"),
        );
        return Err(error
            .hint(
                "links are not followed, and `.env`, eval files and ignored files are never \
                uploaded",
            )
            .into());
    }
    Ok(volume)
}
