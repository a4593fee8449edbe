//! `evalctl history`: each eval's results over recent runs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Context;
use crate::error::{Code, Error};
use crate::harness::Catalog;
use crate::model::Providers;
use crate::plan::{environment_info, eval_hash};
use crate::record::EvalInfo;
use crate::record::store::Store;
use crate::report::View;
use crate::report::history::{History, RunList, Today, Window};
use crate::spec::{self, Eval, Filter, HarnessChoice, Project};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only evals whose name or path holds this text, in any case. May be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// How many of the newest runs to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Only runs in .history/, which is what a fresh clone sees
    #[arg(long)]
    recorded: bool,
    /// Exit 1 if an eval has results, but none for its inputs as they are now
    #[arg(long)]
    check: bool,
    /// List the runs themselves, rehearsals included
    #[arg(long, conflicts_with_all = ["check", "filter"])]
    runs: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let store = context.store()?;
    let output = context.output;
    let warn = |warning: &str| output.warn(warning);
    let window = Window { limit: args.limit as usize, recorded: args.recorded };
    if args.runs {
        let list = RunList::read(&store, window, &warn)?;
        output.result(&list.to_json(), || list.render(View::stdout()))?;
        return Ok(0);
    }

    let read_today = |history: &History| match today(&store, context.config.as_deref(), history) {
        Err(error) if !args.check => {
            log::debug!("{error:#}");
            output.warn("today's evals do not load, so stale results are not marked; `evalctl validate` says why");
            Ok(Vec::new())
        }
        today => today,
    };
    let mut history = History::load(&store, window, &warn, read_today)?;

    let filter = Filter { names: args.filter, ..Filter::default() };
    history.evals.retain(|eval| filter.matches(&eval.eval, &eval.file, &[]));
    if history.evals.is_empty() && !filter.is_empty() {
        return Err(Error::new(Code::NotFound, "--filter matches no eval").hint("`evalctl history` lists them").into());
    }
    output.result(&history, || history.render(View::stdout()))?;
    Ok(if args.check { history.verdict().exit_code() } else { 0 })
}

/// The evals that the project includes, and those that were run by their path and are still there.
fn today(store: &Store, config: Option<&Path>, history: &History) -> Result<Vec<Today>> {
    let load = |paths: &[PathBuf]| match spec::load(paths, config, &Filter::default()) {
        Err(error) if Error::from_any(&error).code == Code::NotFound => Ok(Vec::new()),
        loaded => loaded.map(|loaded| loaded.evals),
    };
    let mut evals = load(&[])?;
    let mut read: HashSet<String> = evals.iter().map(|eval| eval.path.clone()).collect();
    for past in &history.evals {
        let path = store.root().join(&past.file);
        if !evals.iter().any(|eval| eval.name == past.eval) && path.exists() && read.insert(past.file.clone()) {
            evals.extend(
                load(&[path])?.into_iter().filter(|eval| history.evals.iter().any(|past| past.eval == eval.name)),
            );
        }
    }
    let project = spec::load_project(&[], config)?;
    let (catalog, providers) = (Catalog::load(&project)?, Providers::of(&project)?);
    let describe = |eval: &Eval| {
        let past = history.evals.iter().filter(|past| past.eval == eval.name).flat_map(|past| past.last_harnesses());
        let resolve =
            |choice: &HarnessChoice| catalog.resolve(choice, &providers).ok().map(|found| (found.name(), found.hash()));
        let named: Vec<_> = named_harnesses(eval, &project).filter_map(resolve).collect();
        let in_profiles = project.profiles.values().flat_map(|profile| &profile.settings.harness).filter_map(resolve);
        // Later entries win: the files know settings that a name does not carry.
        let by_name = past.filter_map(|id| resolve(&id.parse().ok()?));
        let harness_hashes: HashMap<_, _> = by_name.chain(in_profiles).chain(named.iter().cloned()).collect();
        let info = EvalInfo {
            name: eval.name.clone(),
            file: eval.path.clone(),
            hash: eval_hash(eval),
            harnesses: named.into_iter().map(|(name, _)| name).collect(),
            environments: eval.environments().map(environment_info).collect(),
            ..EvalInfo::default()
        };
        Today { eval: info, harness_hashes }
    };
    Ok(evals.iter().map(describe).collect())
}

fn named_harnesses<'a>(eval: &'a Eval, project: &'a Project) -> impl Iterator<Item = &'a HarnessChoice> {
    let settings = if eval.settings.harness.is_empty() { &project.settings } else { &eval.settings };
    let harnesses: &[HarnessChoice] = if eval.has_prompt() { &settings.harness } else { &[] };
    harnesses.iter()
}
