//! `evalctl show`: a run, or one of its attempts.

use anyhow::Result;
use evalctl_record::store::LATEST;
use evalctl_report::{self as report, AttemptParts, View};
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
    fn parts(&self) -> AttemptParts {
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
            AttemptParts {
                transcript,
                diff,
                checks,
                traffic,
                logs,
                full,
            }
        } else {
            AttemptParts {
                full,
                ..AttemptParts::ALL
            }
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let view = View::stdout();
    let (run, record) = context
        .store_holding(&args.run)?
        .find(&args.run, &|warning| output.warn(warning))?;
    super::record::warn_of_older_copy(&run, &record, output);
    if let Some(id) = args.attempt {
        let attempt = report::find_attempt(&record, id)?;
        if output.json {
            output.print_json(&report::attempt_json(&run, attempt, args.parts())?)?;
        } else {
            output.print(&report::attempt_parts(&run, attempt, args.parts(), view))?;
        }
    } else if args.attempts {
        let document = json!({ "run_id": record.run_id, "attempts": record.attempts });
        output.result(&document, || report::attempt_list(&record, view))?;
    } else {
        output.result(&record, || report::stored_results(&run, &record, view))?;
    }
    Ok(0)
}
