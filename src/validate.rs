//! `evalctl validate`: reports every problem in the evals, without running them.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_engine::plan;
use evalctl_spec::{self as spec, Depth};
use serde_json::json;

use super::Context;
use super::flags::FilterFlags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
    /// Fetch no git repository, and skip those that are not in the cache
    #[arg(long)]
    offline: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let depth = if args.offline {
        Depth::Offline
    } else {
        Depth::Full
    };
    let loaded = spec::load_to(
        depth,
        &args.paths,
        context.config.as_deref(),
        &args.filter.to_filter(),
    )?;
    plan::refuse_unfit_harnesses(&loaded)?;
    for warning in &loaded.warnings {
        context.output.note(&format!("{}\n", warning.render()));
    }
    let mut evals = Vec::new();
    for eval in &loaded.evals {
        // Offline, an eval may lack a git source, and its hash would be wrong.
        let hash = if args.offline {
            None
        } else {
            Some(eval.hash())
        };
        evals.push(json!({ "name": eval.name, "path": eval.path, "hash": hash }));
    }
    let result = json!({ "valid": true, "evals": evals, "warnings": loaded.warnings });
    context.output.result(&result, || {
        let valid = if evals.len() == 1 {
            "1 eval is valid".into()
        } else {
            format!("{} evals are valid", evals.len())
        };
        match loaded.warnings.len() {
            0 => format!("{valid}."),
            count => format!("{valid}, with {}.", plural(count, "warning")),
        }
    })?;
    Ok(0)
}
