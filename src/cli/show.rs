//! `evalctl show`: a run, or one of its attempts.

use anyhow::Result;
use serde_json::json;

use super::Context;
use crate::error::{Code, Error};
use crate::record::store::{LATEST, StoredRun, short_id};
use crate::record::{Attempt, Record};
use crate::report::{self, Parts, View};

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
        let &Self { transcript, diff, checks, traffic, logs, full, .. } = self;
        match transcript || diff || checks || traffic || logs {
            true => Parts { transcript, diff, checks, traffic, logs, full },
            false => Parts { full, ..Parts::ALL },
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let (output, view) = (context.output, View::stdout());
    let (run, record) = context.store()?.find(&args.run, &|warning| output.warn(warning))?;
    match args.attempt.map(|id| find_attempt(&record, id)).transpose()? {
        Some(attempt) if output.json => output.print_json(&attempt_json(&run, attempt, args.parts())?)?,
        Some(attempt) => output.print(&report::attempt_parts(&run, attempt, args.parts(), view))?,
        None if args.attempts => {
            let document = json!({ "run_id": record.run_id, "attempts": record.attempts });
            output.result(&document, || report::attempt_list(&record, view))?;
        }
        None => output.result(&record, || report::stored_results(&run, &record, view))?,
    }
    Ok(0)
}

fn find_attempt(record: &Record, id: u32) -> Result<&Attempt, Error> {
    record.attempts.iter().find(|attempt| attempt.id == id).ok_or_else(|| {
        let error = Error::new(Code::NotFound, format!("run {} has no attempt {id}", record.run_id));
        error.hint(format!("`evalctl show {} --attempts` lists them", short_id(&record.run_id)))
    })
}

/// The attempt as the record has it, and the content of the stored files that were asked for.
fn attempt_json(run: &StoredRun, attempt: &Attempt, parts: Parts) -> Result<serde_json::Value> {
    let text = |blob| run.bytes(blob).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let mut document = json!({ "run_id": run.id, "attempt": attempt });
    if parts.transcript {
        document["transcript"] = json!(run.events(attempt)?.collect::<Result<Vec<_>>>()?);
    }
    if parts.diff {
        document["diff"] = json!(attempt.diff.as_ref().map(text).transpose()?);
    }
    if parts.logs {
        let logs = attempt.logs.iter().map(|log| Ok(json!({ "name": log.name, "text": text(&log.content)? })));
        document["logs"] = logs.collect::<Result<_>>()?;
    }
    Ok(document)
}
