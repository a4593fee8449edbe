//! `evalctl validate`: reports every problem in the evals, without running them.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::json;

use super::Context;
use crate::error::{Code, Error};
use crate::harness::{Catalog, Harness};
use crate::model::Providers;
use crate::report::text::plural;
use crate::score;
use crate::spec::{self, Depth, Eval, Filter, Loaded, Problems};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Fetch no git repository, and skip those that are not in the cache
    #[arg(long)]
    offline: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let depth = if args.offline { Depth::Offline } else { Depth::Full };
    let loaded = spec::load_to(depth, &args.paths, context.config.as_deref(), &args.filter)?;
    refuse_unfit_harnesses(&loaded)?;
    for warning in &loaded.warnings {
        context.output.note(&format!("{}\n", warning.render()));
    }
    let evals: Vec<_> = loaded
        .evals
        .iter()
        .map(|eval| json!({ "name": eval.name, "path": eval.path, "hash": (!args.offline).then(|| eval.hash()) }))
        .collect();
    let result = json!({ "valid": true, "evals": evals, "warnings": loaded.warnings });
    context.output.result(&result, || {
        let valid =
            if evals.len() == 1 { "1 eval is valid".into() } else { format!("{} evals are valid", evals.len()) };
        match loaded.warnings.len() {
            0 => format!("{valid}."),
            count => format!("{valid}, with {}.", plural(count, "warning")),
        }
    })?;
    Ok(0)
}

/// Each harness that the files choose must exist, and must be able to take the evals that it would be given.
fn refuse_unfit_harnesses(Loaded { project, evals, .. }: &Loaded) -> Result<()> {
    let (catalog, providers) = (Catalog::load(project)?, Providers::of(project)?);
    let in_profiles = project.profiles.values().flat_map(|profile| &profile.settings.harness);
    let mut errors: Vec<_> = project
        .settings
        .harness
        .iter()
        .chain(in_profiles)
        .filter_map(|choice| catalog.resolve(choice, &providers).err())
        .collect();
    for eval in evals.iter().filter(|eval| eval.has_prompt()) {
        let chosen = eval.settings.or(&project.settings).harness;
        errors.extend(chosen.iter().filter_map(|choice| {
            catalog.resolve(choice, &providers).and_then(|harness| check_fit(&harness, eval)).err()
        }));
    }
    let distinct: IndexMap<_, _> =
        errors.iter().map(Error::from_any).map(|error| (error.message.clone(), error)).collect();
    if distinct.len() < 2 {
        return distinct.into_values().next().map_or(Ok(()), |error| Err(error.into()));
    }
    let shown: Vec<_> = distinct.keys().map(|message| message.trim_end_matches("\n\nfound 1 problem")).collect();
    let message = format!("{}\n\nfound {}", shown.join("\n\n"), plural(shown.len(), "problem"));
    Err(Error::new(Code::InvalidInput, message)
        .problems(distinct.into_values().flat_map(|error| error.problems).collect())
        .into())
}

fn check_fit(harness: &Harness, eval: &Eval) -> Result<()> {
    eval.environments().try_for_each(|environment| harness.check_environment(environment))?;
    let reports_calls = harness.agent().abilities().tool_calls;
    let Some((check, why)) = eval.checks().find_map(|check| Some((check, score::unreportable(check, reports_calls)?)))
    else {
        return Ok(());
    };
    let problem = check.at.problem(format!("{} cannot be graded by this check: {why}", harness.name()));
    Err(Problems(vec![problem.hint("choose another harness, or remove the check")]).into_error().into())
}
