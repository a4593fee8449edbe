//! The pod of one sandbox.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use evalctl_base::error::{Code, Error};
use k8s_openapi::api::core::v1::{ContainerStateWaiting, Pod, PodStatus};
use kube::api::{Api, AttachParams, AttachedProcess, DeleteParams, PostParams};
use serde_json::json;

use super::Cluster;
use super::patience::{Patience, Seat, Wait};
use crate::docker::CONNECTION_LABEL;
use crate::driver::{CAPABILITIES, HOSTNAME, Instance, Launched, RELAY, container_init};
use crate::link::{Link, Pipes, STOPPED};
use crate::relay::frame::WINDOW;
use crate::{Image, Limits, Owner, SandboxSpec};

pub const PURPOSE_LABEL: &str = "evalctl.purpose";
/// The cluster ends a pod after this long, whatever has become of the host.
const DEADLINE_SECONDS: u64 = 24 * 3600;
/// A registry that throttles or fails gets this long. The node itself tries the pull again.
const PULL_TIMEOUT: Duration = Duration::from_secs(300);
/// Words with which a registry refuses for good.
const LASTING_PULL_FAULTS: [&str; 5] = [
    "not found",
    "unauthorized",
    "denied",
    "authorization failed",
    "no such host",
];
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
        self.create(&pod).await?;
        let connect = async {
            let address = self.await_running(&name).await?;
            let options = AttachParams::default()
                .stdin(true)
                .stderr(false)
                .max_stdin_buf_size(WINDOW)
                .max_stdout_buf_size(WINDOW);
            let mut bridge = self
                .patience
                .call(|| self.pods.exec(&name, [RELAY, "bridge"], &options))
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
                patience: self.patience.clone(),
                _seat: matches!(purpose, Purpose::Sandbox).then(|| self.patience.seat()),
                name: name.clone(),
                bridge: bridge.into(),
            };
            Ok((
                Launched::container(pipes, Arc::new(running), init, spec.limits),
                address,
            ))
        };
        match connect.await {
            Err(error) => delete(&self.pods, &name, &self.patience)
                .await
                .and(Err(error)),
            connected => connected,
        }
    }

    /// Waits while a quota is used up.
    async fn create(&self, pod: &Pod) -> Result<()> {
        // Those that wait take turns, so that no attempt is passed over again and again.
        let _turn = self.creating.lock().await;
        let params = PostParams::default();
        let mut wait = Wait::begin();
        loop {
            let error = match self.patience.call(|| self.pods.create(&params, pod)).await {
                Ok(_) => return Ok(()),
                // An earlier call made it, and its answer was lost.
                Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => return Ok(()),
                Err(error) => error,
            };
            let is_full = matches!(&error, kube::Error::Api(status) if status.code == 409 || status.message.contains("exceeded quota"));
            if !is_full || !self.patience.wait_for_room(&mut wait).await {
                let hint = "pods need the `baseline` Pod Security level, and the namespace's quota and \
                    limit ranges must allow the eval's `limits`";
                return Err(refusal("the cluster made no pod", error).hint(hint).into());
            }
        }
    }

    async fn await_running(&self, name: &str) -> Result<Option<IpAddr>> {
        let mut wait = Wait::begin();
        let mut placed = Instant::now();
        loop {
            let pod = self.patience.call(|| self.pods.get(name)).await;
            let status = pod
                .context("the pod went away as it started")?
                .status
                .unwrap_or_default();
            if status.phase.as_deref() == Some("Running") {
                return Ok(status.pod_ip.and_then(|address| address.parse().ok()));
            }
            let mut conditions = status.conditions.iter().flatten();
            if let Some(unplaced) =
                conditions.find(|found| found.reason.as_deref() == Some("Unschedulable"))
            {
                if !self.patience.wait_for_room(&mut wait).await {
                    let hint = "lower `limits.memory`, or add nodes; for nodes of another \
                        architecture, set `platform` under [docker]";
                    return Err(problem("cannot be scheduled", &unplaced.message)
                        .hint(hint)
                        .into());
                }
                placed = Instant::now();
                continue;
            }
            if let Some(problem) = obstacle(&status, placed.elapsed()) {
                return Err(problem.into());
            }
            let pause =
                (placed.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2));
            anyhow::ensure!(
                self.patience.pause(pause).await,
                "the run ended before the pod started"
            );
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

fn problem(what: &str, detail: &Option<String>) -> Error {
    let detail = detail.as_deref().unwrap_or("no reason was given");
    Error::new(Code::Sandbox, format!("the pod {what}: {detail}"))
}

/// Why a pod that has a node, and is not running, is not worth waiting for.
fn obstacle(status: &PodStatus, waited: Duration) -> Option<Error> {
    let state = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|container| container.state.as_ref());
    let waiting = state.and_then(|state| state.waiting.as_ref());
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        let ended = state
            .and_then(|state| state.terminated.as_ref())
            .and_then(|ended| ended.message.clone().or(ended.reason.clone()));
        return Some(problem(
            "ended as it started",
            &status.message.clone().or(ended),
        ));
    }
    let cannot_pull = |waiting: &&ContainerStateWaiting| {
        let said = waiting
            .message
            .as_deref()
            .unwrap_or_default()
            .to_lowercase();
        let is_lasting = LASTING_PULL_FAULTS.iter().any(|words| said.contains(words));
        match waiting.reason.as_deref() {
            Some("ErrImagePull" | "ImagePullBackOff") => is_lasting || waited > PULL_TIMEOUT,
            reason => reason == Some("InvalidImageName"),
        }
    };
    if let Some(waiting) = waiting.filter(cannot_pull) {
        let hint = "nodes must reach `registry` under [kubernetes]; a private one needs \
            `image_pull_secret`";
        return Some(problem("cannot get its image", &waiting.message).hint(hint));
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

pub async fn delete(pods: &Api<Pod>, name: &str, patience: &Patience) -> Result<()> {
    let params = DeleteParams::default().grace_period(0);
    match patience.call(|| pods.delete(name, &params)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted
            .map(drop)
            .with_context(|| format!("cannot delete the pod {name}")),
    }
}

struct Running {
    pods: Api<Pod>,
    patience: Patience,
    _seat: Option<Seat>,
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
        delete(&self.pods, &self.name, &self.patience).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttled_pull_is_waited_for_and_a_refused_one_is_not() {
        let gives_up = |message: &str, seconds| {
            let container = json!({
                "name": "sandbox", "image": "", "imageID": "", "ready": false, "restartCount": 0,
                "state": { "waiting": { "reason": "ErrImagePull", "message": message } },
            });
            let status = json!({ "phase": "Pending", "containerStatuses": [container] });
            obstacle(
                &serde_json::from_value(status).unwrap(),
                Duration::from_secs(seconds),
            )
            .is_some()
        };
        assert!(!gives_up("pull QPS exceeded", 10) && !gives_up("429 Too Many Requests", 200));
        assert!(gives_up("429 Too Many Requests", 400) && gives_up("401 Unauthorized", 1));
    }
}
