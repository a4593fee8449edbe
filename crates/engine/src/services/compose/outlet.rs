//! Gives a Harbor task's sidecars the sandbox's own way out: the go-between listens on their network,
//! and hands each connection to their session of the gateway.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use evalctl_base::tree::Tree;
use evalctl_gateway::Session;
use evalctl_sandbox::Sandbox;
use evalctl_spec::{Compose, SidecarValue};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::Docker;
use crate::services::WayOut;

const BUNDLE: &str = "/etc/evalctl-ca.pem";

/// Dropping it cuts the sidecars off.
pub(super) struct Outlet {
    address: SocketAddr,
    /// What each sidecar must be given, from `/`.
    pub files: Tree,
    _accepting: AbortOnDropHandle<()>,
}

impl Outlet {
    /// `go_between` must be the only container on `network`.
    pub async fn open(
        go_between: &Sandbox,
        network: &str,
        docker: &Docker,
        way_out: &WayOut,
    ) -> Result<Self> {
        let id = docker
            .run(&["ps", "--quiet", &format!("--filter=network={network}")])
            .await?;
        let format = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        let own = docker
            .run(&["container", "inspect", format, id.trim()])
            .await?;
        let own = own
            .trim()
            .parse()
            .context("the go-between has no address on the services' network")?;
        let mut listener = go_between
            .listen_at((Ipv4Addr::UNSPECIFIED, 0).into())
            .await?;
        let address = SocketAddr::new(own, listener.port());
        let session = way_out.session.clone();
        let accepting = tokio::spawn(async move {
            while let Ok(connection) = listener.accept().await {
                session.serve(connection);
            }
        });
        let mut files = Tree::new();
        files.add_file(BUNDLE.trim_start_matches('/'), way_out.bundle.clone());
        Ok(Self {
            address,
            files,
            _accepting: AbortOnDropHandle::new(accepting),
        })
    }

    /// Sets each service's variables in the file that Compose gets. `names` are the services' own.
    pub fn wire(&self, file: &mut Value, compose: &Compose, names: &[String], session: &Session) {
        for (name, service) in file["services"].as_object_mut().into_iter().flatten() {
            let mut variables = Session::proxy_variables(self.address, BUNDLE, names);
            for (variable, value) in compose.variables.get(name).into_iter().flatten() {
                let value = match value {
                    SidecarValue::Text(text) => text.clone(),
                    SidecarValue::Secret(secret) => session.secret(secret).unwrap_or_default(),
                };
                variables.insert(variable.clone(), value);
            }
            for (variable, value) in variables {
                // Compose expands `$` in the file that it is given.
                service["environment"][variable] = value.replace('$', "$$").into();
            }
            keep_health_check_direct(service);
        }
    }
}

/// BusyBox's `wget`, which many health checks use, knows no `no_proxy`.
fn keep_health_check_direct(service: &mut Value) {
    let Some(Value::Array(test)) = service.pointer_mut("/healthcheck/test") else {
        return;
    };
    match &test[..] {
        [kind, Value::String(line)] if kind == "CMD-SHELL" => {
            test[1] = format!("unset http_proxy; {line}").into();
        }
        [kind, Value::String(program), ..] if kind == "CMD" && program.ends_with("wget") => {
            test.splice(2..2, ["-Y".into(), "off".into()]);
        }
        _ => {}
    }
}
