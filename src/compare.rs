//! `evalctl compare`: regressions and fixes between two runs, or two arms of one run.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_engine::plan;
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::store::{LATEST, Store};
use evalctl_record::trend::{self, Baselines, PastEval};
use evalctl_record::{Record, Verdict};
use evalctl_report::{ArmComparison, RunComparison, View, definitions};
use evalctl_spec::Filter;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The earlier run [default: for each cell, the nearest recorded git ancestor that measured it]. With --arms, the
    /// only run [default: latest]
    before: Option<String>,
    /// The later run [default: this branch's latest]
    after: Option<String>,
    /// Set arm B against arm A of one run. Each is an environment, a harness or
    /// HARNESS/ENVIRONMENT
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["after", "margin", "filter"])]
    arms: Vec<String>,
    /// Only cells whose `EVAL / HARNESS / ENVIRONMENT` holds this text. May be repeated
    #[arg(long, short, value_name = "TEXT")]
    filter: Vec<String>,
    /// Exit 1 on a regression, a slow decline, a cell that is no longer compared, or if B hurt; 2
    /// if there is nothing to compare
    #[arg(long)]
    check: bool,
    /// A change in pass rate within this fraction counts as none
    #[arg(long, value_name = "FRACTION", default_value_t = DEFAULT_MARGIN, value_parser = fraction)]
    margin: f64,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..1.0).contains(value))
        .ok_or("give a fraction from 0 up to 1, such as 0.1")
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let compare = |context: &Context| {
        let verdict = match &args.arms[..] {
            [baseline, candidate] => compare_arms(&args, baseline, candidate, context)?,
            _ => compare_runs(&args, context)?,
        };
        Ok(if args.check { verdict.exit_code() } else { 0 })
    };
    // A run that is named, or an arm of one, belongs to one project.
    if args.before.is_some() || !args.arms.is_empty() {
        return compare(context);
    }
    super::projects::each(&[], context, async |_, context| compare(context)).await
}

/// What each cell of a run is compared with.
pub fn baselines(
    store: &Store,
    names: [Option<&str>; 2],
    margin: f64,
    context: &Context,
) -> Result<Baselines> {
    let config = Some(store.root().join(evalctl_spec::CONFIG_FILE)).filter(|file| file.is_file());
    let config = context.config.clone().or(config);
    // While the files do not load, no cell is known to have been removed from them.
    let today = |past: &[PastEval]| plan::evals_today(config.as_deref(), past, &context.trust).ok();
    trend::choose(store, names, margin, today, &|warning| {
        context.output.warn(warning)
    })
}

fn compare_runs(args: &Args, context: &Context) -> Result<Verdict> {
    let store = match &args.before {
        Some(name) => context.store_holding(name)?,
        None => context.store()?,
    };
    let names = [args.before.as_deref(), args.after.as_deref()];
    let mut runs = baselines(&store, names, args.margin, context)?;
    let filter = Filter {
        names: args.filter.clone(),
        ..Filter::default()
    };
    let is_wanted = |parts: [&str; 3]| filter.matches(&parts.join(" / "), "", &[]);
    runs.cells
        .retain(|it| is_wanted([&it.eval, &it.harness, &it.environment]));
    runs.lost
        .retain(|it| is_wanted([&it.eval, &it.harness, &it.environment]));
    if !filter.is_empty() && runs.cells.is_empty() && runs.lost.is_empty() {
        let error = Error::new(Code::NotFound, "--filter matches no cell");
        return Err(error.hint("`evalctl compare` lists them").into());
    }

    let (before, after) = (&runs.before[0], &runs.after);
    let stored = [store.named(&before.run_id)?, store.named(&after.run_id)?];
    let definitions = definitions::changes([(&stored[0], before), (&stored[1], after)]);
    let comparison = RunComparison {
        definitions,
        ..RunComparison::new(runs, args.margin)
    };
    context
        .output
        .result(&comparison, || comparison.render(View::stdout()))?;
    Ok(comparison.verdict())
}

fn compare_arms(
    args: &Args,
    baseline: &str,
    candidate: &str,
    context: &Context,
) -> Result<Verdict> {
    let record = find_result(args.before.as_deref().unwrap_or(LATEST), context)?;
    let comparison = ArmComparison::new(&record, baseline, candidate)?;
    context
        .output
        .result(&comparison, || comparison.render(View::stdout()))?;
    Ok(comparison.verdict())
}

/// A rehearsal is no result, so `latest` passes over it.
fn find_result(name: &str, context: &Context) -> Result<Record> {
    let store = context.store_holding(name)?;
    if name != LATEST {
        return store.named(name)?.load();
    }
    let warn = |warning: &str| context.output.warn(warning);
    for (_, record) in store.records(&warn)? {
        if record.is_result() {
            return Ok(record);
        }
    }
    let error = Error::new(Code::NotFound, "there are no results to compare");
    Err(error
        .hint("`evalctl run` makes one; a rehearsal is none")
        .into())
}
