//! `evalctl rescore`.

use std::path::PathBuf;

use anyhow::Result;

use super::Context;
use crate::error::{Code, Error};
use crate::plan::Request;
use crate::record::Record;
use crate::record::store::{Store, short_id};
use crate::report::{self, View};
use crate::run::{Interrupt, Rescore};
use crate::score::text::count;
use crate::spec::{self, Filter, SandboxKind};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's id, a unique start of one, or `latest`
    run: String,
    /// Where its evals are today [default: where they were]
    paths: Vec<PathBuf>,
    /// Call no model: judge checks and questions keep their earlier answers
    #[arg(long)]
    no_judge: bool,
    /// The most that the judge may cost
    #[arg(long, value_name = "USD", value_parser = Request::dollars, conflicts_with = "no_judge")]
    budget_usd: Option<f64>,
    /// Where checks run their commands [default: as in the run]
    #[arg(long, value_enum)]
    sandbox: Option<SandboxKind>,
    /// Attempts at once [default: 4]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    jobs: Option<u32>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST")]
    consent: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let (output, config) = (context.output, context.config.as_deref());
    let root = spec::load_project(&args.paths, config)?.root;
    let store = Store::new(&root);
    let (run, record) = store.find(&args.run, &|warning| output.warn(warning))?;
    if run.is_running() {
        return Err(Error::new(Code::Record, "that run is still in progress").hint("wait for it to end").into());
    }
    let paths = if args.paths.is_empty() { eval_paths(&record, &root) } else { args.paths };
    let loaded = spec::load(&paths, config, &Filter::default())?;
    output.note(&format!(
        "Grading {} of run {} again",
        count(record.attempts.len(), "attempt"),
        short_id(&record.run_id)
    ));

    let before: Vec<_> = record.attempts.iter().map(|attempt| attempt.outcome).collect();
    let rescore = Rescore {
        run,
        record,
        loaded,
        request: Request { sandbox: args.sandbox, jobs: args.jobs, budget_usd: args.budget_usd, ..Request::default() },
        keep_judge: args.no_judge,
        consent: args.consent,
        observer: super::verify::slow_steps(output),
        interrupt: Interrupt::on_signals()?,
    };
    let record = Box::pin(rescore.start(&store)).await?.record;
    record.warnings.iter().for_each(|warning| output.warn(warning));
    let changed = record.attempts.iter().zip(before).filter(|(attempt, before)| attempt.outcome != *before).count();
    output.note(&format!("The outcome of {} changed", count(changed, "attempt")));
    output.result(&record, || report::results(&record, View::stdout()))?;
    Ok(record.exit_code)
}

/// The files that the run's evals came from. If one has moved, none, so that the whole project is searched.
fn eval_paths(record: &Record, root: &std::path::Path) -> Vec<PathBuf> {
    let paths: indexmap::IndexSet<_> = record.evals.iter().map(|eval| root.join(&eval.file)).collect();
    if paths.iter().all(|path| path.starts_with(root) && path.exists()) { Vec::from_iter(paths) } else { Vec::new() }
}
