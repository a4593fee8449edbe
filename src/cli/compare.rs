//! `evalctl compare`: regressions and fixes between two runs.

use anyhow::Result;

use super::Context;
use crate::error::{Code, Error};
use crate::record::Record;
use crate::record::baseline::{Candidate, baseline, latest_here};
use crate::record::index::Index;
use crate::record::store::{LATEST, Store, Warn};
use crate::report::{RunComparison, View};
use crate::stats::DEFAULT_MARGIN;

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
    text.parse().ok().filter(|value| (0.0..1.0).contains(value)).ok_or("give a fraction from 0 up to 1, such as 0.1")
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let store = context.store()?;
    let candidates = candidates(&store, &|warning| context.output.warn(warning))?;
    let load = |name: &str| load(&store, &candidates, name);
    let after = load(args.after.as_deref().unwrap_or(LATEST))?;
    let named = args.before.as_deref().map(load).transpose()?;
    let (before, chosen) = match named {
        Some(before) if before.run_id != after.run_id => (before, None),
        Some(_) if args.after.is_some() => {
            return Err(Error::new(Code::Usage, "both names mean the same run").hint("name two runs").into());
        }
        _ => {
            let (before, why) = baseline(store.root(), &after, &candidates).ok_or_else(|| {
                Error::new(Code::NotFound, format!("no ancestor of run {} has a result for its evals", after.run_id))
                    .hint("run `evalctl record` on the base branch and commit .history/, or name two runs")
            })?;
            (load(&before.run_id)?, Some(why))
        }
    };

    let comparison = RunComparison { baseline: chosen, ..RunComparison::new(&before, &after, args.margin) };
    context.output.result(&comparison, || comparison.render(View::stdout()))?;
    Ok(match args.check {
        true if !comparison.is_measured() => 2,
        true if comparison.regressions > 0 => 1,
        _ => 0,
    })
}

fn candidates(store: &Store, warn: Warn) -> Result<Vec<Candidate>> {
    let recorded: std::collections::HashSet<_> =
        store.runs()?.into_iter().filter(|run| run.is_recorded()).map(|run| run.id).collect();
    let results = Index::read(store, warn, |index| index.summaries())?.into_iter().filter(|record| !record.rehearsal);
    Ok(results.map(|record| Candidate { recorded: recorded.contains(&record.run_id), record }).collect())
}

fn load(store: &Store, candidates: &[Candidate], name: &str) -> Result<Record> {
    let none = || {
        Error::new(Code::NotFound, "there are no results to compare")
            .hint("`evalctl run` makes one; a rehearsal is none")
    };
    let name = if name == LATEST { &latest_here(store.root(), candidates).ok_or_else(none)?.run_id } else { name };
    let record = store.named(name)?.load()?;
    if record.rehearsal {
        let error = Error::new(Code::Usage, format!("run {} is a rehearsal, which is no result", record.run_id));
        return Err(error.hint("`evalctl history --runs` lists the results").into());
    }
    Ok(record)
}
