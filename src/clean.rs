//! `evalctl clean`: removes what dead runs left behind, and bounds the caches.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::Error;
use evalctl_base::text::plural;
use evalctl_record::store::Store;
use evalctl_report::text::{clean, size};
use evalctl_sandbox::{Backend, Cleaned, Kind, Settings, Sweep, folder_size};
use evalctl_spec::{self as spec, Project, SandboxKind};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove every cached image and repository
    #[arg(long, conflicts_with_all = ["unused_days", "max_gb"])]
    all: bool,
    /// Remove cached images and repositories that have not been used for this many days
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    unused_days: u32,
    /// Remove the least recently used until each cache fits in this many gigabytes
    #[arg(long, value_name = "GB", default_value_t = 20)]
    max_gb: u32,
    /// Keep only this many runs in .evalctl, even if the others are not in .history
    /// [default: past the newest 50, remove only rehearsals and recorded runs]
    #[arg(long, value_name = "COUNT")]
    keep_runs: Option<usize>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let project = spec::load_project(&[], context.config.as_deref())?;
    let days = if args.all {
        0
    } else {
        u64::from(args.unused_days)
    };
    let sweep = Sweep {
        dry_run: args.dry_run,
        unused_for: Some(Duration::from_secs(days * 86_400)),
        max_bytes: Some(u64::from(args.max_gb) << 30),
    };
    let (mut removed, mut skipped) = (Vec::new(), Vec::new());
    for kind in back_ends(&project) {
        let backend = match Backend::connect(kind, &Settings::of(&project)).await {
            Ok(backend) => backend,
            Err(error) => {
                skipped.push(format!(
                    "{kind} was not cleaned: {}",
                    Error::from_any(&error)
                ));
                continue;
            }
        };
        if backend.is_in_use().await? {
            skipped.push(format!(
                "the {kind} sandbox's caches were kept, since a run is in progress"
            ));
            removed.extend(
                backend
                    .clean(Sweep {
                        dry_run: args.dry_run,
                        ..Sweep::default()
                    })
                    .await?,
            );
        } else {
            removed.extend(backend.clean(sweep).await?);
        }
    }
    removed.extend(clean_runs(&Store::new(&project.root), &args)?);
    // The back ends share some caches, and in a dry run each finds them.
    let mut seen = std::collections::HashSet::new();
    removed.retain(|item| seen.insert((item.kind, item.name.clone())));

    skipped
        .iter()
        .for_each(|reason| context.output.warn(&clean(reason)));
    let result =
        serde_json::json!({ "dry_run": args.dry_run, "removed": removed, "skipped": skipped });
    context
        .output
        .result(&result, || describe(&removed, args.dry_run))?;
    Ok(0)
}

fn back_ends(project: &Project) -> Vec<Kind> {
    let containers = if project.sandbox == Some(SandboxKind::Kubernetes) {
        Kind::Kubernetes
    } else {
        Kind::Docker
    };
    [containers]
        .into_iter()
        .chain(cfg!(unix).then_some(Kind::Local))
        .collect()
}

fn clean_runs(store: &Store, args: &Args) -> Result<Vec<Cleaned>> {
    let mut removed = Vec::new();
    for run in store.removable_runs(args.keep_runs)? {
        let bytes = run.local_folder().map(folder_size);
        if args.dry_run || store.remove_local(&run)? {
            removed.push(Cleaned {
                kind: "run",
                name: run.id,
                bytes,
            });
        }
    }
    Ok(removed)
}

fn describe(removed: &[Cleaned], dry_run: bool) -> String {
    if removed.is_empty() {
        return "Nothing to remove.".into();
    }
    let space = |bytes: Option<u64>| {
        bytes
            .filter(|bytes| *bytes > 0)
            .map(|bytes| format!(" ({})", size(bytes)))
            .unwrap_or_default()
    };
    let lines: String = removed
        .iter()
        .map(|item| {
            format!(
                "  {:<10} {}{}\n",
                item.kind,
                clean(&item.name),
                space(item.bytes)
            )
        })
        .collect();
    let total = space(Some(removed.iter().filter_map(|item| item.bytes).sum()));
    format!(
        "{} {}{total}:\n{lines}",
        if dry_run { "Would remove" } else { "Removed" },
        plural(removed.len(), "item")
    )
}
