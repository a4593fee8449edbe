//! Removes what dead runs left behind, and bounds the caches and the local runs.

use std::collections::HashSet;

use anyhow::Result;
use evalctl_base::error::Error;
use evalctl_base::trust::Trust;
use evalctl_record::store::Store;
use evalctl_sandbox::{Backend, Cleaned, Kind, Settings, Sweep, folder_size};
use evalctl_spec::{Project, SandboxKind};

#[derive(Default)]
pub struct Cleaning {
    /// In a dry run, what would be removed.
    pub removed: Vec<Cleaned>,
    /// What was left alone, and why.
    pub skipped: Vec<String>,
}

/// With `keep_runs`, only that many runs stay in `.evalctl`.
pub async fn clean(
    project: &Project,
    sweep: Sweep,
    keep_runs: Option<usize>,
    trust: &Trust,
) -> Result<Cleaning> {
    let mut cleaning = Cleaning::default();
    for kind in back_ends(project) {
        let connect = async { Backend::connect(kind, &Settings::of(project, kind, trust)?).await };
        match connect.await {
            Ok(backend) => cleaning.sweep(&backend, sweep).await?,
            Err(error) => cleaning.skipped.push(format!(
                "{kind} was not cleaned: {}",
                Error::from_any(&error)
            )),
        }
    }

    let store = Store::new(&project.root);
    for run in store.removable_runs(keep_runs)? {
        let bytes = run.local_folder().map(folder_size);
        if sweep.dry_run || store.remove_local(&run)? {
            cleaning.removed.push(Cleaned {
                kind: "run",
                name: run.id,
                bytes,
            });
        }
    }

    // The back ends share some caches, and in a dry run each finds them.
    let mut seen = HashSet::new();
    cleaning
        .removed
        .retain(|item| seen.insert((item.kind, item.name.clone())));
    Ok(cleaning)
}

impl Cleaning {
    async fn sweep(&mut self, backend: &Backend, mut sweep: Sweep) -> Result<()> {
        if backend.is_in_use().await? {
            let kind = backend.kind();
            self.skipped.push(format!(
                "the {kind} sandbox's caches were kept, since a run is in progress"
            ));
            sweep = Sweep {
                dry_run: sweep.dry_run,
                ..Sweep::default()
            };
        }
        self.removed.extend(backend.clean(sweep).await?);
        Ok(())
    }
}

fn back_ends(project: &Project) -> Vec<Kind> {
    let mut kinds = match project.sandbox {
        Some(SandboxKind::Kubernetes) => vec![Kind::Kubernetes],
        _ => vec![Kind::Docker],
    };
    if cfg!(unix) {
        kinds.push(Kind::Local);
    }
    kinds
}
