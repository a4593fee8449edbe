//! `evalctl history`: each eval's results over recent runs.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_engine::plan::{self, PastEval};
use evalctl_report::View;
use evalctl_report::history::{History, RunList, Window};
use evalctl_spec::Filter;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only evals whose name or path holds this text, in any case. May be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// How many of the newest runs to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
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
    let window = Window {
        limit: args.limit as usize,
        recorded: args.recorded,
    };
    if args.runs {
        let list = RunList::read(&store, window, &warn)?;
        output.result(&list.to_json(), || list.render(View::stdout()))?;
        return Ok(0);
    }

    let read_today = |history: &History| {
        match plan::evals_today(
            context.config.as_deref(),
            &past_evals(history),
            &context.trust,
        ) {
            // Past results are worth showing even while a file is broken, but a gate must not pass.
            Err(error) if !args.check => {
                log::debug!("{error:#}");
                output.warn(
                    "today's evals do not load, so stale results are not marked; \
                     `evalctl validate` says why",
                );
                Ok(Vec::new())
            }
            today => today,
        }
    };
    let mut history = History::load(&store, window, &warn, read_today)?;

    let filter = Filter {
        names: args.filter,
        ..Filter::default()
    };
    history
        .evals
        .retain(|eval| filter.matches(&eval.eval, &eval.file, &[]));
    if history.evals.is_empty() && !filter.is_empty() {
        return Err(Error::new(Code::NotFound, "--filter matches no eval")
            .hint("`evalctl history` lists them")
            .into());
    }
    output.result(&history, || history.render(View::stdout()))?;
    Ok(if args.check {
        history.verdict().exit_code()
    } else {
        0
    })
}

fn past_evals(history: &History) -> Vec<PastEval> {
    let mut evals = Vec::new();
    for eval in &history.evals {
        let harnesses = eval.last_harnesses().cloned().collect();
        evals.push(PastEval {
            name: eval.eval.clone(),
            file: eval.file.clone(),
            harnesses,
            tried: eval.last_tried(),
        });
    }
    evals
}
