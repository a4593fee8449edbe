//! The Kubernetes back end: a pod for each attempt, from images that a Docker engine prepares and a
//! registry carries.

mod isolation;
mod patience;
mod pod;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};
use evalctl_spec::KubernetesSettings;
use isolation::Probe;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, ListParams, PostParams};
use kube::config::KubeConfigOptions;
use kube::{Client, Config, ResourceExt};
use patience::Patience;
use pod::Purpose;
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use super::cache::Cache;
use super::docker::Engine;
use super::driver::{Driver, Launched};
use super::{
    Cleaned, Fact, Image, ImageSource, Owner, Progress, Sandbox, SandboxSpec, Settings, Sweep,
};

/// What evalctl asks of the cluster, as verb, API group, resource and subresource.
const RIGHTS: [[&str; 4]; 9] = [
    ["create", "", "pods", ""],
    ["get", "", "pods", ""],
    ["list", "", "pods", ""],
    ["delete", "", "pods", ""],
    ["create", "", "pods", "exec"],
    ["get", "", "pods", "exec"],
    ["create", "networking.k8s.io", "networkpolicies", ""],
    ["patch", "networking.k8s.io", "networkpolicies", ""],
    ["list", "networking.k8s.io", "networkpolicies", ""],
];

pub struct Cluster {
    client: Client,
    pods: Api<Pod>,
    namespace: String,
    version: String,
    registry: String,
    settings: KubernetesSettings,
    engine: Engine,
    /// The name in the registry of each image, by its id.
    pushed: Mutex<HashMap<String, Arc<OnceCell<String>>>>,
    /// Set once the policies are in place and a first pod has been shown to have no way out.
    vetted: OnceCell<()>,
    probe: Mutex<Option<Arc<Probe>>>,
    patience: Patience,
    creating: Mutex<()>,
}

impl Cluster {
    pub async fn connect(settings: &Settings, cache: Cache) -> Result<Self> {
        let own = settings.kubernetes.clone();
        let Some(registry) = own
            .registry
            .as_ref()
            .map(|registry| registry.trim_end_matches('/').to_owned())
        else {
            let problem = Error::new(
                Code::Sandbox,
                "the cluster needs a registry to get its images from",
            );
            return Err(problem
                .hint("set `registry` under [kubernetes], such as \"images.example.com/team\"")
                .into());
        };
        let reach = async {
            let client = client(own.context.clone()).await?;
            let version = client.apiserver_version().await?.git_version;
            anyhow::Ok((client, version))
        };
        let (client, version) = reach.await.map_err(|error| {
            let problem = Error::new(
                Code::Sandbox,
                format!("no cluster answers: {}", error.root_cause()),
            );
            problem.hint("see that `kubectl version` works, or set `context` under [kubernetes]")
        })?;
        let mut engine = Engine::connect(settings, cache)
            .await
            .context("a cluster's images are prepared by Docker")?;
        if engine.platform().is_none() {
            engine = engine.on(platform_of_nodes(&client, engine.arch()).await.as_deref());
        }
        let namespace = own
            .namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().to_owned());
        let pods = Api::namespaced(client.clone(), &namespace);

        Ok(Self {
            client,
            pods,
            namespace,
            version,
            registry,
            settings: own,
            engine,
            pushed: Mutex::new(HashMap::new()),
            vetted: OnceCell::new(),
            probe: Mutex::new(None),
            patience: Patience::default(),
            creating: Mutex::new(()),
        })
    }

    async fn push(&self, image: &Image) -> Result<String> {
        let cell = self
            .pushed
            .lock()
            .await
            .entry(image.id.clone())
            .or_default()
            .clone();
        cell.get_or_try_init(|| super::docker::push(&self.engine, image, &self.registry))
            .await
            .cloned()
    }

    async fn missing_rights(&self) -> Result<Vec<String>> {
        let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let mut missing = Vec::new();
        for [verb, group, resource, subresource] in RIGHTS {
            let asked = json!({ "spec": { "resourceAttributes": {
                "namespace": self.namespace,
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": subresource,
            }}});
            let answer = reviews
                .create(&PostParams::default(), &serde_json::from_value(asked)?)
                .await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                missing.push(
                    format!("{verb} {resource}/{subresource}")
                        .trim_end_matches('/')
                        .to_owned(),
                );
            }
        }
        Ok(missing)
    }
}

/// The platform to prepare images for, where no node could run those of the engine. Not every user
/// may list the nodes.
async fn platform_of_nodes(client: &Client, engine_arch: Option<&str>) -> Option<String> {
    let linux = ListParams::default().labels("kubernetes.io/os=linux");
    let nodes = Api::<Node>::all(client.clone())
        .list_metadata(&linux)
        .await
        .ok()?;
    let arches: Vec<_> = nodes
        .iter()
        .filter_map(|node| node.labels().get("kubernetes.io/arch"))
        .collect();
    if arches.iter().any(|arch| Some(arch.as_str()) == engine_arch) {
        return None;
    }
    Some(format!("linux/{}", arches.first()?))
}

async fn client(context: Option<String>) -> Result<Client> {
    evalctl_base::tls::provider();
    let mut config = match context {
        Some(_) => {
            Config::from_kubeconfig(&KubeConfigOptions {
                context,
                ..Default::default()
            })
            .await?
        }
        None => Config::infer().await?,
    };
    // The link has its own pings, and is quiet between them.
    config.read_timeout = None;
    Ok(Client::try_from(config)?)
}

#[async_trait]
impl Driver for Cluster {
    fn describe(&self) -> String {
        format!("Kubernetes {}", self.version.trim_start_matches('v'))
    }

    fn isolated(&self) -> bool {
        !self.settings.allow_open_network
    }

    async fn facts(&self) -> Vec<Fact> {
        let fix = format!(
            "have them granted in the namespace `{}`, or set `namespace` under [kubernetes]",
            self.namespace
        );
        let rights = match self.missing_rights().await {
            Ok(missing) if missing.is_empty() => {
                Fact::fine("rights", "pods and network policies can be managed")
            }
            Ok(missing) => Fact::fatal(
                "rights",
                format!("these are missing: {}", missing.join(", ")),
                fix,
            ),
            Err(error) => Fact::warning("rights", format!("cannot be checked: {error:#}"), fix),
        };
        let mut facts = vec![
            Fact::fine(
                "cluster",
                format!("{}, namespace {}", self.describe(), self.namespace),
            ),
            rights,
        ];
        if self.settings.allow_open_network {
            let fix = "use a cluster that enforces NetworkPolicy, and remove `allow_open_network`";
            facts.push(Fact::warning(
                "network",
                "agents may be able to get around the gateway",
                fix,
            ));
        }
        facts.extend(self.engine.facts().await);
        facts
    }

    /// Also refuses a cluster that lets pods out, before anything is spent.
    async fn base(
        &self,
        source: &ImageSource,
        platform: Option<&str>,
        progress: &Progress,
    ) -> Result<Image> {
        let image = self.engine.base(source, platform, progress).await?;
        progress(&format!("pushing to {}", self.registry));
        self.push(&image).await?;
        self.vetted
            .get_or_try_init(|| self.prove_isolation(&image))
            .await?;
        Ok(image)
    }

    fn arch(&self) -> Option<&str> {
        self.engine.arch()
    }

    async fn answers(&self) -> bool {
        self.client.apiserver_version().await.is_ok() && self.engine.answers().await
    }

    fn stop_waiting(&self) {
        self.patience.end();
    }

    async fn find(&self, name: &str) -> Result<Option<Image>> {
        self.engine.find(name).await
    }

    async fn graft(&self, agent: &Image, onto: &Image, name: &str) -> Result<Image> {
        self.engine.graft(agent, onto, name).await
    }

    async fn launch(&self, image: &Image, spec: &SandboxSpec) -> Result<Launched> {
        // A pod cannot be saved.
        if spec.to_save {
            return self.engine.launch(image, spec).await;
        }
        anyhow::ensure!(
            spec.network.is_none(),
            "Compose services need the Docker sandbox"
        );
        self.run_pod(image, spec, Purpose::Sandbox)
            .await
            .map(|(launched, _)| launched)
    }

    async fn vet(&self, sandbox: &Sandbox, image: &Image, spec: &SandboxSpec) -> Result<()> {
        if spec.to_save {
            Ok(())
        } else {
            self.await_isolation(sandbox, image).await
        }
    }

    async fn has_live_sandboxes(&self) -> Result<bool> {
        self.engine.has_live_sandboxes().await
    }

    async fn clean(&self, sweep: Sweep) -> Result<Vec<Cleaned>> {
        let mut cleaned = Vec::new();
        for pod in self
            .pods
            .list(&ListParams::default().labels(Owner::LABEL))
            .await?
        {
            let ended = matches!(
                pod.status
                    .as_ref()
                    .and_then(|status| status.phase.as_deref()),
                Some("Succeeded" | "Failed")
            );
            let owner = pod
                .labels()
                .get(Owner::LABEL)
                .and_then(|owner| Owner::parse(owner));
            // Another machine's pod is a leftover only once it has ended.
            let is_leftover = owner.is_some_and(|owner| match owner.is_alive() {
                Some(is_alive) => !is_alive,
                None => ended,
            });
            if is_leftover {
                if !sweep.dry_run {
                    pod::delete(&self.pods, &pod.name_any(), &self.patience).await?;
                }
                cleaned.push(Cleaned {
                    kind: "pod",
                    name: pod.name_any(),
                    bytes: None,
                });
            }
        }
        cleaned.extend(self.engine.clean(sweep).await?);
        Ok(cleaned)
    }

    async fn shutdown(&self) -> Result<()> {
        self.probe.lock().await.take();
        let own = ListParams::default().labels(&format!(
            "{}={}",
            super::docker::CONNECTION_LABEL,
            self.engine.id()
        ));
        for pod in self.pods.list(&own).await? {
            pod::delete(&self.pods, &pod.name_any(), &self.patience).await?;
        }
        self.engine.shutdown().await
    }
}
