//! `evalctl verify`.

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use evalctl_base::text::plural;
use evalctl_engine::score::text::line;
use evalctl_engine::study::verify::{
    Remark, Summary, Tried, Verification, Verified, VerifyOptions,
};
use evalctl_record::Outcome;
use evalctl_spec::{self as spec, DEFAULT_CASE};

use super::flags::{CheckingFlags, FilterFlags};
use super::{Context, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
    /// How often each solution is repeated
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// The environment to try things in [default: control]
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Exit 1 on a note too, such as a check that tells nothing apart
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    checking: CheckingFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let loaded = spec::load(
        &args.paths,
        context.config.as_deref(),
        &args.filter.to_filter(),
        &context.trust,
    )?;
    loaded
        .warnings
        .iter()
        .for_each(|warning| output.warn(&warning.to_string()));
    let options = VerifyOptions {
        repeats: args.runs,
        environment: args.env,
        strict: args.strict,
        sandbox: args.checking.sandbox(),
        jobs: args.checking.jobs,
        trust: context.trust.clone(),
    };
    let verification = Verification::plan(loaded, &options)?;
    if let Some(plan) = &verification.plan {
        runtime::hide_secrets_from_log(plan)?;
        plan.require_permission(&args.checking.consent)?;
    }
    let summary = verification
        .run(runtime::options(
            &args.checking.consent,
            runtime::slow_steps(output),
        )?)
        .await?;
    output.result(&summary, || describe(&summary))?;
    Ok(summary.exit_code)
}

fn describe(summary: &Summary) -> String {
    let mut text: String = summary.cases.iter().map(describe_case).collect();
    for left_out in &summary.left_out {
        text += &format!(
            "{}\n  {} it was left out: {}\n\n",
            style(line(&left_out.name, 200)).bold(),
            style("error:").red().bold(),
            line(&left_out.reason, 2000)
        );
    }
    let tried = summary
        .cases
        .iter()
        .filter(|case| !case.trials.is_empty())
        .count();
    let left_out: usize = summary.left_out.iter().map(|left_out| left_out.cases).sum();
    let total = summary.cases.len() + left_out;
    let mut cases = plural(total, "case");
    if tried < total {
        cases = format!("{tried} of {cases} tried");
    }
    format!(
        "{text}{}  {cases}: {}, {}",
        style(summary.verdict.as_str()).bold(),
        plural(summary.findings, "finding"),
        plural(summary.notes, "note")
    )
}

fn describe_case(case: &Verified) -> String {
    let name = if case.case == DEFAULT_CASE {
        case.eval.clone()
    } else {
        format!("{} / {}", case.eval, case.case)
    };
    let mut text = format!(
        "{}  {}\n",
        style(line(&name, 200)).bold(),
        style(line(&case.file, 200)).dim()
    );
    for repeats in case
        .trials
        .chunk_by(|a, b| a.trial == b.trial && a.turn == b.turn)
    {
        text += &trial_line(repeats);
    }
    for error in &case.errors {
        text += &format!("  {} {}\n", style("error:").red().bold(), line(error, 2000));
    }
    for remark in &case.findings {
        text += &remark_lines(&style("finding:").red().bold().to_string(), remark);
    }
    for remark in &case.notes {
        text += &remark_lines(&style("note:").yellow().to_string(), remark);
    }
    text + "\n"
}

fn trial_line(repeats: &[Tried]) -> String {
    let Some(first) = repeats.first() else {
        return String::new();
    };
    let passed = repeats
        .iter()
        .filter(|tried| tried.outcome == Outcome::Pass)
        .count();
    let failing = first
        .checks
        .iter()
        .filter(|check| check.outcome == Outcome::Fail && !check.advisory);
    let how = match first.outcome {
        _ if repeats.len() > 1 => format!("passes {passed} of {} times", repeats.len()),
        Outcome::Pass => "passes".to_owned(),
        Outcome::Fail => {
            format!(
                "fails: {}",
                line(
                    &failing
                        .map(|check| check.name.as_str())
                        .collect::<Vec<_>>()
                        .join("; "),
                    120
                )
            )
        }
        Outcome::Skipped => "has nothing to work on".to_owned(),
        Outcome::Error | Outcome::Cancelled => "could not be graded".to_owned(),
    };
    let turn = if first.turn > 1 {
        format!(", turn {}", first.turn)
    } else {
        String::new()
    };
    format!(
        "  {:<27} {how}\n",
        format!("{}{turn}", first.trial.in_words())
    )
}

fn remark_lines(label: &str, remark: &Remark) -> String {
    let mut text = format!("  {label} {}\n", line(&remark.message, 600));
    if let Some(hint) = &remark.hint {
        text += &format!("    hint: {}\n", line(hint, 600));
    }
    if let Some(add) = &remark.add {
        text += "    add to its checks:\n";
        for added in add.lines() {
            text += &format!("      {added}\n");
        }
    }
    text
}
