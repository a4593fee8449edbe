//! `evalctl record`: copies a run to `.history/`, or thins the runs that are there.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{plural, some_of};
use evalctl_record::Record;
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::store::{Keep, LATEST, Period, Recorded, Store, StoredRun, short_id};
use evalctl_report::text::{one_line, size};
use evalctl_report::{RunComparison, summary_markdown};
use jiff::Timestamp;
use serde_json::json;

use super::{Context, Output};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest` [default: latest]
    run: Option<String>,
    /// How much to keep: the results alone, also the evidence of failures, or all [default: all]
    #[arg(long, value_name = "WHAT")]
    #[arg(value_parser = PossibleValuesParser::new(Keep::WORDS).map(|word| Keep::named(&word).unwrap_or_default()))]
    keep: Option<Keep>,
    /// Record nothing, and thin the recorded runs up to this day (2026-03-01) or age (90d) to --keep
    #[arg(long, value_name = "WHEN", value_parser = super::flags::end_of)]
    #[arg(requires = "keep", conflicts_with_all = ["run", "accept"])]
    until: Option<Timestamp>,
    /// Make its results the new level of each eval that fails `compare --check`
    #[arg(long)]
    accept: bool,
    /// Record it although something in it looks like a credential
    #[arg(long)]
    allow_credentials: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    if let Some(name) = &args.run {
        return record(&args, &context.store_holding(name)?, context);
    }
    super::projects::each(&[], context, async |_, context| match args.until {
        Some(until) => thin(until, args.keep.unwrap_or_default(), context),
        None => record(&args, &context.store()?, context),
    })
    .await
}

fn record(args: &Args, store: &Store, context: &Context) -> Result<u8> {
    let name = args.run.as_deref().unwrap_or(LATEST);
    let (run, record) = store.find(name, &|warning| context.output.warn(warning))?;
    let accepted = if args.accept {
        failing_evals(store, &record, context)?
    } else {
        Vec::new()
    };
    let keep = args.keep.or(run.thinned_to()).unwrap_or_default();
    let summary = summary_markdown(&record);
    let recorded = store.record(&run, &record, &summary, keep, args.allow_credentials)?;
    for warning in &recorded.warnings {
        context.output.warn(warning);
    }

    let mut text = describe(&recorded);
    let mut document = json!(recorded);
    if args.accept {
        let file = store.accept(&run, &accepted)?;
        text += &format!(
            "\n{file} makes it the level of {}.",
            one_line(&some_of(&accepted, 5))
        );
        document["accepted"] = json!(accepted);
    }
    context
        .output
        .result(&document, || text + "\nCommit it with `git add .history`.")?;
    Ok(0)
}

/// An eval that is not failing keeps its level, or a decline could hide behind another's.
fn failing_evals(store: &Store, record: &Record, context: &Context) -> Result<Vec<String>> {
    let baselines =
        super::compare::baselines(store, [None, Some(&record.run_id)], DEFAULT_MARGIN, context)?;
    let failing = RunComparison::new(baselines, DEFAULT_MARGIN).failing_evals();
    if failing.is_empty() {
        let message = format!(
            "run {} fails no gate, so there is nothing to accept",
            short_id(&record.run_id)
        );
        return Err(Error::new(Code::Usage, message)
            .hint("record it without --accept")
            .into());
    }
    Ok(failing)
}

/// What was copied, in a sentence.
pub fn describe(recorded: &Recorded) -> String {
    let Recorded {
        record,
        files,
        keep,
        ..
    } = recorded;
    let mut text = format!(
        "Recorded {record}: the results ({})",
        size(recorded.record_bytes)
    );
    if *files > 0 {
        let what = match keep {
            Keep::Results => "each test's result",
            Keep::Failures => "the evidence of failures",
            Keep::All => "transcripts, diffs, changed files and logs",
        };
        let bytes = size(recorded.bytes - recorded.record_bytes);
        text += &format!(", and {what} in {} ({bytes})", plural(*files, "file"));
    }
    match keep {
        Keep::All => text + ".",
        _ => format!("{text}. It lacks {}.", keep.lacks()),
    }
}

pub fn warn_of_older_copy(run: &StoredRun, record: &Record, output: Output) {
    if run.has_older_copy(record) {
        output.warn(&format!(
            "this run was resumed after it was recorded, so the copy in .history/ is older; \
             `evalctl record {}` brings it up to date",
            short_id(&run.id)
        ));
    }
}

fn thin(until: Timestamp, keep: Keep, context: &Context) -> Result<u8> {
    let store = context.store()?;
    let period = Period {
        since: None,
        until: Some(until),
    };
    let (mut runs, mut freed) = (Vec::new(), 0);
    for run in store.runs()? {
        let has_more = run.is_recorded() && run.thinned_to().unwrap_or_default() > keep;
        if has_more && period.holds_run(&run) {
            match run.thin(keep) {
                Ok(bytes) => {
                    freed += bytes;
                    runs.push(run.id);
                }
                Err(error) => context.output.warn(&format!("{error:#}")),
            }
        }
    }
    context.output.result(&json!({ "thinned": runs, "keep": keep, "freed_bytes": freed }), || {
        if runs.is_empty() {
            return "No recorded run of that time has more than that.".into();
        }
        format!(
            "Thinned {} by {}. They keep every figure, and lack {}. Commit it with `git add .history`.",
            plural(runs.len(), "recorded run"),
            size(freed),
            keep.lacks()
        )
    })?;
    Ok(0)
}
