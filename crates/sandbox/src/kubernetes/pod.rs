//! The pod of one sandbox.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{Api, AttachParams, AttachedProcess, DeleteParams, PostParams};
use serde_json::json;

use super::Cluster;
use crate::docker::CONNECTION_LABEL;
use crate::driver::{CAPABILITIES, HOSTNAME, Instance, Launched, RELAY, container_init};
use crate::link::{Link, Pipes, STOPPED};
use crate::relay::frame::WINDOW;
use crate::{Image, Limits, Owner, SandboxSpec};

pub const PURPOSE_LABEL: &str = "evalctl.purpose";
/// The cluster ends a pod after this long, whatever has become of the host.
const DEADLINE_SECONDS: u64 = 24 * 3600;
/// Long enough for an autoscaler to begin on a node; a retry then finds it.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(120);
const START_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Clone, Copy)]
pub enum Purpose {
    Sandbox,
    /// Runs no command, and only shows whether sandboxes can reach it.
    Probe,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Probe => "probe",
        }
    }
}

impl Cluster {
    pub(super) fn labels(&self, purpose: Purpose) -> BTreeMap<String, String> {
        let owner = Owner::current().to_string();
        let labels = [
            (PURPOSE_LABEL, purpose.name()),
            (Owner::LABEL, &owner),
            (CONNECTION_LABEL, self.engine.id()),
        ];
        labels
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }

    /// Also gives the pod's address.
    pub(super) async fn run_pod(
        &self,
        image: &Image,
        spec: &SandboxSpec,
        purpose: Purpose,
    ) -> Result<(Launched, Option<IpAddr>)> {
        let init = container_init(image, spec)?;
        let name = format!(
            "evalctl-{}-{}",
            purpose.name(),
            &uuid::Uuid::new_v4().simple().to_string()[..16]
        );
        let mut pod = manifest(
            &self.push(image).await?,
            &image.arch,
            spec.limits,
            self.settings.image_pull_secret.as_deref(),
        )?;
        pod.metadata.name = Some(name.clone());
        pod.metadata.labels = Some(self.labels(purpose));
        self.pods
            .create(&PostParams::default(), &pod)
            .await
            .map_err(|error| refusal("the cluster made no pod", error))?;
        let connect = async {
            let address = self.await_running(&name).await?;
            let options = AttachParams::default()
                .stdin(true)
                .stderr(false)
                .max_stdin_buf_size(WINDOW)
                .max_stdout_buf_size(WINDOW);
            let mut bridge = self
                .pods
                .exec(&name, [RELAY, "bridge"], &options)
                .await
                .map_err(|error| refusal("cannot reach the pod", error))?;
            let (reader, writer) = bridge
                .stdout()
                .zip(bridge.stdin())
                .context("the pod gave no streams")?;
            let pipes = Pipes {
                reader: Box::pin(reader),
                writer: Box::pin(writer),
            };
            let running = Running {
                pods: self.pods.clone(),
                name: name.clone(),
                bridge: bridge.into(),
            };
            Ok((
                Launched::container(pipes, Arc::new(running), init, spec.limits),
                address,
            ))
        };
        match connect.await {
            Err(error) => delete(&self.pods, &name).await.and(Err(error)),
            connected => connected,
        }
    }

    async fn await_running(&self, name: &str) -> Result<Option<IpAddr>> {
        let started = Instant::now();
        loop {
            let status = self
                .pods
                .get(name)
                .await
                .context("the pod went away as it started")?
                .status
                .unwrap_or_default();
            if status.phase.as_deref() == Some("Running") {
                return Ok(status.pod_ip.and_then(|address| address.parse().ok()));
            }
            if let Some(problem) = obstacle(&status, started.elapsed()) {
                return Err(problem.into());
            }
            tokio::time::sleep(
                (started.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2)),
            )
            .await;
        }
    }
}

fn manifest(image: &str, arch: &str, limits: Limits, pull_secret: Option<&str>) -> Result<Pod> {
    let memory = limits.memory.to_string();
    let millicores = (limits.cpus * 1000.0).ceil() as u64;
    Ok(serde_json::from_value(json!({
        "metadata": {
            "annotations": { "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" },
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": HOSTNAME,
            // A lookup then fails at once, instead of waiting on a server that the policy hides.
            "dnsPolicy": "None",
            "dnsConfig": { "nameservers": ["127.0.0.1"] },
            "nodeSelector": { "kubernetes.io/os": "linux", "kubernetes.io/arch": arch },
            "imagePullSecrets": pull_secret.map(|name| [json!({ "name": name })]),
            "containers": [{
                "name": "sandbox",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": [RELAY, "await"],
                "resources": {
                    // Agents mostly wait for a model, so they need not reserve the CPU that they
                    // may use.
                    "requests": { "cpu": format!("{}m", millicores.min(100)), "memory": memory },
                    "limits": { "cpu": format!("{millicores}m"), "memory": memory },
                },
                "securityContext": {
                    "runAsUser": 0,
                    "runAsGroup": 0,
                    "allowPrivilegeEscalation": false,
                    "capabilities": { "drop": ["ALL"], "add": CAPABILITIES },
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
            }],
        },
    }))?)
}

/// Why a pod that is not running is not worth waiting for.
fn obstacle(status: &PodStatus, waited: Duration) -> Option<Error> {
    let problem = |what: &str, detail: &Option<String>| {
        Error::new(
            Code::Sandbox,
            format!(
                "the pod {what}: {}",
                detail.as_deref().unwrap_or("no reason was given")
            ),
        )
    };
    let state = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|container| container.state.as_ref());
    let waiting = state.and_then(|state| state.waiting.as_ref());
    let unplaced = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.reason.as_deref() == Some("Unschedulable"));
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        let ended = state
            .and_then(|state| state.terminated.as_ref())
            .and_then(|ended| ended.message.clone().or(ended.reason.clone()));
        return Some(problem(
            "ended as it started",
            &status.message.clone().or(ended),
        ));
    }
    if let Some(waiting) = waiting.filter(|waiting| {
        matches!(
            waiting.reason.as_deref(),
            Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName")
        )
    }) {
        let hint = "nodes must reach `registry` under [kubernetes]; a private one needs \
            `image_pull_secret`";
        return Some(problem("cannot get its image", &waiting.message).hint(hint));
    }
    if waited > SCHEDULING_TIMEOUT
        && let Some(unplaced) = unplaced
    {
        return Some(
            problem("cannot be scheduled", &unplaced.message)
                .hint("lower `jobs` or `limits.memory`, or add nodes"),
        );
    }
    if waited > START_TIMEOUT {
        let detail = waiting.and_then(|waiting| waiting.message.clone());
        return Some(problem("did not start in time", &detail));
    }
    None
}

pub fn refusal(what: &str, error: kube::Error) -> Error {
    let reason = match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    };
    Error::new(Code::Sandbox, format!("{what}: {reason}"))
        .hint("`evalctl doctor` checks your rights in the cluster")
}

pub async fn delete(pods: &Api<Pod>, name: &str) -> Result<()> {
    match pods
        .delete(name, &DeleteParams::default().grace_period(0))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted
            .map(drop)
            .with_context(|| format!("cannot delete the pod {name}")),
    }
}

struct Running {
    pods: Api<Pod>,
    name: String,
    bridge: tokio::sync::Mutex<AttachedProcess>,
}

#[async_trait]
impl Instance for Running {
    async fn save(&self, _: &str) -> Result<Image> {
        bail!("only a sandbox that was started with `to_save` can be saved")
    }

    async fn remove(&self, link: &Link) -> Result<()> {
        link.close(STOPPED);
        self.bridge.lock().await.abort();
        delete(&self.pods, &self.name).await
    }
}
