//! Cuts sandboxes off with a NetworkPolicy, and shows that it holds: a cluster accepts one whether
//! or not it enforces it.
//!
//! Two probe pods can reach each other. A sandbox is used only once it cannot reach them, or if it
//! has no interface.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Cluster;
use super::pod::{PURPOSE_LABEL, Purpose, refusal};
use crate::{Image, Kind, Limits, Sandbox, SandboxSpec};

/// Some network plugins let a new pod out until they have caught up with it.
const ENFORCEMENT_DELAY: Duration = Duration::from_secs(20);

pub struct Probe {
    address: SocketAddr,
    /// Shows that `address` answers a pod that no policy stops.
    witness: Sandbox,
    _serving: AbortOnDropHandle<()>,
}

fn unproven(reason: &str) -> Error {
    Error::new(
        Code::Sandbox,
        format!("pods cannot be shown to have no way out: {reason}"),
    )
    .hint(
        "use a namespace of its own in a cluster that enforces NetworkPolicy; \
         or set `allow_open_network = true` under [kubernetes], which the record then says",
    )
}

impl Cluster {
    pub(super) async fn prove_isolation(&self, image: &Image) -> Result<()> {
        let applied = self.apply_policies().await;
        if self.settings.allow_open_network {
            if let Err(error) = applied {
                log::debug!("going on with an open network: {error:#}");
            }
            return Ok(());
        }
        applied?;
        let (sandbox, _) = self.small_pod(image, Purpose::Sandbox).await?;
        let proven = self.await_isolation(&sandbox, image).await;
        sandbox.stop().await.and(proven)
    }

    async fn apply_policies(&self) -> Result<()> {
        let policies = Api::<NetworkPolicy>::namespaced(self.client.clone(), &self.namespace);
        let has_purpose = json!({ "key": PURPOSE_LABEL, "operator": "Exists" });
        let ours = json!([{ "podSelector": { "matchExpressions": [has_purpose] } }]);
        // The probes take connections from sandboxes too, so that only a sandbox's own policy can
        // be what stops it.
        let open = (json!([{ "from": ours }]), json!([{ "to": ours }]));
        for (purpose, (ingress, egress)) in [
            (Purpose::Sandbox, (json!([]), json!([]))),
            (Purpose::Probe, open),
        ] {
            let name = format!("evalctl-{}", purpose.name());
            let policy = Patch::<Value>::Apply(json!({
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": { "name": name },
                "spec": {
                    "podSelector": { "matchLabels": { PURPOSE_LABEL: purpose.name() } },
                    "policyTypes": ["Ingress", "Egress"],
                    "ingress": ingress,
                    "egress": egress,
                },
            }));
            let applied = policies
                .patch(&name, &PatchParams::apply("evalctl").force(), &policy)
                .await;
            applied.map_err(|error| refusal("cannot apply a NetworkPolicy", error))?;
        }
        // Policies only ever add to what is allowed.
        let listed = policies
            .list(&ListParams::default())
            .await
            .map_err(|error| refusal("cannot list the policies", error))?;
        match listed
            .iter()
            .find(|policy| lets_out(policy, &self.labels(Purpose::Sandbox)))
        {
            Some(policy) => Err(unproven(&format!(
                "the NetworkPolicy `{}` lets them out",
                policy.name_any()
            ))
            .into()),
            None => Ok(()),
        }
    }

    pub(super) async fn await_isolation(&self, sandbox: &Sandbox, image: &Image) -> Result<()> {
        if self.settings.allow_open_network || !sandbox.has_interface() {
            return Ok(());
        }
        let probe = self.probe(image).await?;
        let started = Instant::now();
        while sandbox.dial_at(probe.address).await?.is_ok() {
            if started.elapsed() > ENFORCEMENT_DELAY {
                return Err(
                    unproven("one reached another in spite of a deny-all NetworkPolicy").into(),
                );
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        if !matches!(probe.witness.dial_at(probe.address).await, Ok(Ok(_))) {
            // It may have been evicted. The next try gets a new one.
            self.probe.lock().await.take();
            return Err(unproven(
                "the probe pods do not reach each other, so a failure to reach them shows nothing",
            )
            .into());
        }
        Ok(())
    }

    async fn probe(&self, image: &Image) -> Result<Arc<Probe>> {
        let mut known = self.probe.lock().await;
        if let Some(probe) = &*known {
            return Ok(probe.clone());
        }
        let ((target, address), (witness, _)) = tokio::try_join!(
            self.small_pod(image, Purpose::Probe),
            self.small_pod(image, Purpose::Probe)
        )?;
        let address = address.context("the probe pod has no address")?;
        let any = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let mut listener = target.listen_at(SocketAddr::new(any, 0)).await?;
        let address = SocketAddr::new(address, listener.port());
        let serving = tokio::spawn(async move {
            while listener.accept().await.is_ok() {}
            drop(target);
        });
        let started = Instant::now();
        while witness.dial_at(address).await?.is_err() && started.elapsed() < ENFORCEMENT_DELAY {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let probe = Arc::new(Probe {
            address,
            witness,
            _serving: AbortOnDropHandle::new(serving),
        });
        *known = Some(probe.clone());
        Ok(probe)
    }

    async fn small_pod(
        &self,
        image: &Image,
        purpose: Purpose,
    ) -> Result<(Sandbox, Option<std::net::IpAddr>)> {
        let limits = Limits {
            cpus: 0.5,
            memory: 64 << 20,
            ..Limits::default()
        };
        let spec = SandboxSpec {
            limits,
            workdir: Some("/workspace".into()),
            user: Some("root".into()),
            ..Default::default()
        };
        let (launched, address) = self.run_pod(image, &spec, purpose).await?;
        // `shutdown` finds these by their label.
        Ok((
            Sandbox::open(launched, Kind::Kubernetes, &spec, TaskTracker::new()).await?,
            address,
        ))
    }
}

fn lets_out(policy: &NetworkPolicy, labels: &BTreeMap<String, String>) -> bool {
    policy.spec.as_ref().is_some_and(|spec| {
        spec.egress.as_ref().is_some_and(|rules| !rules.is_empty())
            && spec
                .pod_selector
                .as_ref()
                .is_none_or(|selector| selects(selector, labels))
    })
}

fn selects(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    selector
        .match_labels
        .iter()
        .flatten()
        .all(|(name, value)| labels.get(name) == Some(value))
        && selector.match_expressions.iter().flatten().all(|rule| {
            let value = labels.get(&rule.key);
            let listed =
                value.is_some_and(|value| rule.values.iter().flatten().any(|known| known == value));
            match rule.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => true,
            }
        })
}
