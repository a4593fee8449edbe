//! `evalctl clean`: removes what dead runs left behind, and bounds the caches.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_engine::clean::Cleaning;
use evalctl_report::text::{clean, size};
use evalctl_sandbox::{Cleaned, Sweep};
use evalctl_spec as spec;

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
    let Cleaning { removed, skipped } =
        evalctl_engine::clean::clean(&project, sweep, args.keep_runs, &context.trust).await?;
    for reason in &skipped {
        context.output.warn(&clean(reason));
    }
    let result =
        serde_json::json!({ "dry_run": args.dry_run, "removed": removed, "skipped": skipped });
    context
        .output
        .result(&result, || describe(&removed, args.dry_run))?;
    Ok(0)
}

fn describe(removed: &[Cleaned], dry_run: bool) -> String {
    if removed.is_empty() {
        return "Nothing to remove.".into();
    }
    let verb = if dry_run { "Would remove" } else { "Removed" };
    let total_bytes = removed.iter().filter_map(|item| item.bytes).sum();
    let mut text = format!(
        "{verb} {}{}:\n",
        plural(removed.len(), "item"),
        space(total_bytes)
    );
    for item in removed {
        text += &format!(
            "  {:<10} {}{}\n",
            item.kind,
            clean(&item.name),
            space(item.bytes.unwrap_or(0))
        );
    }
    text
}

fn space(bytes: u64) -> String {
    if bytes == 0 {
        String::new()
    } else {
        format!(" ({})", size(bytes))
    }
}
