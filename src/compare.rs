//! `evalctl compare`: regressions and fixes between two runs, or two arms of one run.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::store::LATEST;
use evalctl_record::{Record, Verdict, baseline};
use evalctl_report::{ArmComparison, RunComparison, View, definitions};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The earlier run [default: the nearest recorded git ancestor of AFTER]. With --arms, the
    /// only run [default: latest]
    before: Option<String>,
    /// The later run [default: this branch's latest]
    after: Option<String>,
    /// Set arm B against arm A of one run. Each is an environment, a harness or
    /// HARNESS/ENVIRONMENT
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["after", "margin"])]
    arms: Vec<String>,
    /// Exit 1 on a regression or if B hurt, and 2 if there is nothing to compare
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
    let verdict = match &args.arms[..] {
        [baseline, candidate] => compare_arms(&args, baseline, candidate, context)?,
        _ => compare_runs(&args, context)?,
    };
    Ok(if args.check { verdict.exit_code() } else { 0 })
}

fn compare_runs(args: &Args, context: &Context) -> Result<Verdict> {
    let warn = |warning: &str| context.output.warn(warning);
    let store = context.store()?;
    let runs = baseline::choose(&store, args.before.as_deref(), args.after.as_deref(), &warn)?;
    let mut comparison = RunComparison::new(&runs.before, &runs.after, args.margin);
    comparison.baseline = runs.why;
    let (before, after) = (
        store.named(&runs.before.run_id)?,
        store.named(&runs.after.run_id)?,
    );
    comparison.definitions = definitions::changes([(&before, &runs.before), (&after, &runs.after)]);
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
    let store = context.store()?;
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
