//! `evalctl validate`: reports every problem in the evals, without running them.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_engine::plan;
use evalctl_spec::{self as spec, Depth, Loaded, Problem, Problems};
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
    super::projects::each(&args.paths, context, async |paths, context| {
        validate(&args, paths, context)
    })
    .await
}

fn validate(args: &Args, paths: &[PathBuf], context: &Context) -> Result<u8> {
    let depth = if args.offline {
        Depth::Offline
    } else {
        Depth::Full
    };
    let mut loaded = spec::load_to(
        depth,
        paths,
        context.config.as_deref(),
        &args.filter.to_filter(),
        &context.trust,
    )?;
    report_left_out(&mut loaded)?;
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
    let result = json!({ "valid": true, "evals": evals, "left_out": loaded.left_out, "warnings": loaded.warnings });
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

/// A run goes on without a file that is broken, but here that is an error. What is valid and yet
/// cannot run becomes a warning.
fn report_left_out(loaded: &mut Loaded) -> Result<()> {
    let mut seen = HashSet::new();
    for left_out in &loaded.left_out {
        for problem in &left_out.problems {
            let mut problem = problem.clone();
            if !problem.is_error() {
                problem.message += &format!(", so `{}` is left out", left_out.name);
            }
            if seen.insert(problem.to_string()) {
                loaded.warnings.push(problem);
            }
        }
    }
    if loaded.warnings.iter().any(Problem::is_error) {
        return Err(Problems(loaded.warnings.clone()).into_error().into());
    }
    Ok(())
}
