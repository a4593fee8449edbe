//! Joins a sandbox to a session of the gateway, which is then its only way out.

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_gateway::model::Keys;
use evalctl_gateway::{Gateway, Phase, Session, SessionSpec};
use evalctl_sandbox::{Found, Role, Sandbox};
use evalctl_spec::Environment;
use tokio_util::task::AbortOnDropHandle;

use crate::services::WayOut;

/// Dropping it cuts the sandbox off.
pub struct Uplink {
    pub session: Session,
    /// The proxy's port on the sandbox's loopback.
    pub port: u16,
    bundle_path: String,
    /// The names of Compose services, which the sandbox reaches without the proxy.
    direct_hosts: Vec<String>,
    _accepting: AbortOnDropHandle<()>,
}

impl Uplink {
    pub async fn open(
        gateway: &Gateway,
        spec: SessionSpec,
        sandbox: &Sandbox,
        direct_hosts: Vec<String>,
    ) -> Result<Self> {
        let session = gateway.open(spec)?;
        let bundle_path = format!("{}/ca.pem", sandbox.paths().scratch);
        let write_bundle = sandbox.write(&bundle_path, gateway.ca_bundle(), 0o644, Role::Setup);
        let (mut listener, ()) = tokio::try_join!(sandbox.listen(0), write_bundle)?;

        let port = listener.port();
        let serving = session.clone();
        let accepting = tokio::spawn(async move {
            while let Ok(connection) = listener.accept().await {
                serving.serve(connection);
            }
        });
        let uplink = Self {
            session,
            port,
            bundle_path,
            direct_hosts,
            _accepting: AbortOnDropHandle::new(accepting),
        };
        uplink.give_variables(sandbox);
        Ok(uplink)
    }

    fn give_variables(&self, sandbox: &Sandbox) {
        let roles = [
            (Role::Setup, Phase::Setup),
            (Role::Agent, Phase::Agent),
            (Role::Service, Phase::Agent),
            (Role::Check, Phase::Checks),
        ];
        for (role, phase) in roles {
            sandbox.set_env(role, self.variables(phase));
        }
    }

    /// The gateway could not resolve the names in the sandbox's `/etc/hosts`, so they go past it.
    pub async fn go_direct_to_own_names(&mut self, sandbox: &Sandbox) -> Result<()> {
        let Found::File { bytes, .. } = sandbox.read("/etc/hosts", 64 << 10).await? else {
            return Ok(());
        };
        for line in decode(&bytes).lines() {
            let entry = line.split('#').next().unwrap_or_default();
            for name in entry.split_whitespace().skip(1) {
                if self.direct_hosts.iter().all(|known| known != name) {
                    self.direct_hosts.push(name.to_owned());
                }
            }
        }
        self.give_variables(sandbox);
        Ok(())
    }

    /// The proxy, the CA bundle, and the secrets of `phase`.
    pub fn variables(&self, phase: Phase) -> BTreeMap<String, String> {
        self.session
            .variables(phase, self.port, &self.bundle_path, &self.direct_hosts)
    }
}

/// What an environment may reach, with no provider.
pub fn session_for(environment: &Environment, keys: &Keys) -> Result<SessionSpec> {
    let secrets = environment
        .secrets
        .iter()
        .map(|secret| Ok((secret.clone(), keys.secret(secret)?)));
    Ok(SessionSpec {
        allow: environment.allow.clone(),
        checks_allow: environment.checks_allow.clone(),
        secrets: secrets.collect::<Result<_>>()?,
        mocked: environment
            .mocks
            .iter()
            .map(|mock| mock.host.clone())
            .collect(),
        ..SessionSpec::default()
    })
}

/// `None` unless the environment has a Harbor task's sidecars.
pub fn way_out_for(
    gateway: &Gateway,
    environment: &Environment,
    keys: &Keys,
) -> Result<Option<WayOut>> {
    let compose = environment.compose.as_ref();
    if compose.is_none_or(|compose| compose.sandbox_service.is_none()) {
        return Ok(None);
    }
    let mut spec = session_for(environment, keys)?;
    spec.secrets
        .retain(|(secret, _)| secret.phases.contains(&evalctl_spec::Phase::Sidecars));
    let session = gateway.open(spec)?;
    session.enter(Phase::Agent);
    Ok(Some(WayOut {
        session,
        bundle: gateway.ca_bundle().to_string(),
    }))
}
