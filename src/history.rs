//! `evalctl history`: each eval's results over recent runs.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_engine::plan;
use evalctl_record::Verdict;
use evalctl_record::trend::PastEval;
use evalctl_report::View;
use evalctl_report::history::{History, HistoryTemplate, RunList, Window};
use evalctl_spec::Filter;

use super::Context;
use super::flags::PeriodFlags;

const DEFAULT_LIMIT: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only evals whose name or path holds this text, in any case. May be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// How many of the newest runs to show [default: 10, or all of a period]
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    period: PeriodFlags,
    /// Only runs in .history/, which is what a fresh clone sees
    #[arg(long)]
    recorded: bool,
    /// Exit 1 if an eval has results, but none for its inputs as they are now, and 2 if none has results
    #[arg(long)]
    check: bool,
    /// List the runs themselves, rehearsals included
    #[arg(long, conflicts_with_all = ["check", "filter"])]
    runs: bool,
    /// Print it as one `html` page, as `markdown`, or with a Jinja file
    #[arg(long, value_name = "NAME", conflicts_with_all = ["runs", "json"])]
    template: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    if args.template.is_some()
        && let [first, _, ..] = &super::projects::parts(&[], context)?[..]
    {
        let error = Error::new(
            Code::Usage,
            "a template shows one project, and there are several",
        );
        return Err(error
            .hint(format!("choose one, as in --config {}", first.name))
            .into());
    }
    if args.template.is_some() {
        let only = super::projects::parts(&[], context)?.pop();
        return show(&args, only.as_ref().map_or(context, |part| &part.context));
    }
    super::projects::each(&[], context, async |_, context| show(&args, context)).await
}

fn show(args: &Args, context: &Context) -> Result<u8> {
    let template = args
        .template
        .as_deref()
        .map(HistoryTemplate::find)
        .transpose()?;
    let period = args.period.to_period()?;
    let usual_limit = if period.is_all() && template.is_none() {
        DEFAULT_LIMIT
    } else {
        usize::MAX
    };
    let store = context.store()?;
    let output = context.output;
    let warn = |warning: &str| output.warn(warning);
    let window = Window {
        limit: args.limit.map_or(usual_limit, |limit| limit as usize),
        period,
        recorded: args.recorded,
    };
    if args.runs {
        let list = RunList::read(&store, window, &warn)?;
        output.result(&list.to_json(), || list.render(View::stdout()))?;
        return Ok(0);
    }

    let read_today = |past: &[PastEval]| {
        match plan::evals_today(context.config.as_deref(), past, &context.trust) {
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
        names: args.filter.clone(),
        ..Filter::default()
    };
    if !filter.is_empty() {
        history.choose(|eval, file| filter.matches(eval, file, &[]));
    }
    if history.evals.is_empty() && !filter.is_empty() {
        return Err(Error::new(Code::NotFound, "--filter matches no eval")
            .hint("`evalctl history` lists them")
            .into());
    }
    match template {
        Some(template) => output.print(&template.render(&history)?)?,
        None => output.result(&history, || history.render(View::stdout()))?,
    }
    if !args.check {
        return Ok(0);
    }
    if history.verdict() == Verdict::Error {
        output.warn("there is nothing to check, since no eval in the files has a result");
    }
    Ok(history.verdict().exit_code())
}
