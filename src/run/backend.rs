//! Chooses where a project's attempts run.

use anyhow::Result;

use crate::error::Error;
use crate::plan::Plan;
use crate::record::SandboxInfo;
use crate::sandbox::{Backend, Kind, Settings};
use crate::spec::SandboxKind;

pub async fn connect(plan: &Plan) -> Result<Backend> {
    let settings = Settings::of(&plan.project);
    match (plan.sandbox, plan.needs_isolation()) {
        (SandboxKind::Docker, _) => Backend::connect(Kind::Docker, &settings).await,
        (SandboxKind::Local, _) => Backend::connect(Kind::Local, &settings).await,
        (SandboxKind::Kubernetes, _) => Backend::connect(Kind::Kubernetes, &settings).await,
        (SandboxKind::Auto, None) => Backend::auto(&settings).await,
        (SandboxKind::Auto, Some(reason)) => Backend::connect(Kind::Docker, &settings).await.map_err(|error| {
            let error = Error::from_any(&error);
            Error {
                message: format!("{}; `auto` does not fall back to `local`, since {reason}", error.message),
                ..error
            }
            .into()
        }),
    }
}

pub fn sandbox_info(backend: &Backend) -> SandboxInfo {
    let engine = (backend.kind() != Kind::Local).then(|| backend.describe());
    SandboxInfo { kind: backend.kind().to_string(), isolated: backend.isolated(), engine }
}
