//! `evalctl show`: a run, or one of its attempts.

use anyhow::Result;
use evalctl_record::store::LATEST;
use evalctl_report::{self as report, Parts, View};
use serde_json::json;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// An attempt's number; without it, the whole run
    attempt: Option<u32>,
    /// List the run's attempts, one a line
    #[arg(long, conflicts_with = "attempt")]
    attempts: bool,
    /// Show the attempt's transcript. With none of these flags, every part is shown
    #[arg(long, requires = "attempt")]
    transcript: bool,
    /// Show what the attempt changed
    #[arg(long, requires = "attempt")]
    diff: bool,
    /// Show what the attempt's checks found
    #[arg(long, requires = "attempt")]
    checks: bool,
    /// Show the attempt's model calls, and the hosts that it asked for
    #[arg(long, requires = "attempt")]
    traffic: bool,
    /// Show the output that was kept when something failed
    #[arg(long, requires = "attempt")]
    logs: bool,
    /// Cut nothing of the attempt short
    #[arg(long, requires = "attempt")]
    full: bool,
}

impl Args {
    fn parts(&self) -> Parts {
        let &Self {
            transcript,
            diff,
            checks,
            traffic,
            logs,
            full,
            ..
        } = self;
        if transcript || diff || checks || traffic || logs {
            Parts {
                transcript,
                diff,
                checks,
                traffic,
                logs,
                full,
            }
        } else {
            Parts { full, ..Parts::ALL }
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let (output, view) = (context.output, View::stdout());
    let (run, record) = context
        .store()?
        .find(&args.run, &|warning| output.warn(warning))?;
    match args
        .attempt
        .map(|id| report::find_attempt(&record, id))
        .transpose()?
    {
        Some(attempt) if output.json => {
            output.print_json(&report::attempt_json(&run, attempt, args.parts())?)?
        }
        Some(attempt) => output.print(&report::attempt_parts(&run, attempt, args.parts(), view))?,
        None if args.attempts => {
            let document = json!({ "run_id": record.run_id, "attempts": record.attempts });
            output.result(&document, || report::attempt_list(&record, view))?;
        }
        None => output.result(&record, || report::stored_results(&run, &record, view))?,
    }
    Ok(0)
}
