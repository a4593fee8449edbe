//! `evalctl compare`: regressions and fixes between two runs.

use anyhow::Result;
use evalctl_record::baseline;
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_report::{RunComparison, View};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The earlier run [default: the nearest recorded git ancestor of AFTER]
    before: Option<String>,
    /// The later run [default: this branch's latest]
    after: Option<String>,
    /// Exit 1 on a regression, and 2 if the runs have nothing to compare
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
    let warn = |warning: &str| context.output.warn(warning);
    let runs = baseline::choose(
        &context.store()?,
        args.before.as_deref(),
        args.after.as_deref(),
        &warn,
    )?;
    let comparison = RunComparison {
        baseline: runs.why,
        ..RunComparison::new(&runs.before, &runs.after, args.margin)
    };
    context
        .output
        .result(&comparison, || comparison.render(View::stdout()))?;
    Ok(if args.check {
        comparison.verdict().exit_code()
    } else {
        0
    })
}
