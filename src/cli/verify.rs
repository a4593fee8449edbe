//! `evalctl verify`.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use console::style;
use serde::Serialize;

use super::{Context, Output};
use crate::plan::{Grants, Plan, Request};
use crate::record::store::Store;
use crate::record::{Outcome, Verdict};
use crate::run::verify::{Remark, Tried, Verification, Verified};
use crate::run::{self, Ended, Event, Interrupt, Observer, Run};
use crate::score::text::{count, line};
use crate::spec::{self, DEFAULT_CASE, Filter, SandboxKind};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// How often each solution is repeated
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// The environment to try things in [default: control]
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Exit 1 on a note too, such as a check that tells nothing apart
    #[arg(long)]
    strict: bool,
    /// Where the trials run [default: docker]
    #[arg(long, value_enum)]
    sandbox: Option<SandboxKind>,
    /// Trials at once [default: 4]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    jobs: Option<u32>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST")]
    consent: Vec<String>,
}

#[derive(Serialize)]
struct Summary {
    verdict: Verdict,
    exit_code: u8,
    findings: usize,
    notes: usize,
    cases: Vec<Verified>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let loaded = spec::load(&args.paths, context.config.as_deref(), &args.filter)?;
    loaded.warnings.iter().for_each(|warning| output.warn(&warning.to_string()));
    let request =
        Request { env: args.env.into_iter().collect(), sandbox: args.sandbox, jobs: args.jobs, ..Request::default() };
    let (verification, plan) = Verification::plan(loaded, request, args.runs)?;

    // Trials are no results, so their record stays out of the project.
    let scratch = tempfile::tempdir()?;
    let ended = match plan {
        Some(plan) => Some(run_trials(plan, &Store::new(scratch.path()), &args.consent, output).await?),
        None => None,
    };
    let cases = verification.read(ended.as_ref())?;

    let total = |part: fn(&Verified) -> usize| cases.iter().map(part).sum::<usize>();
    let (findings, notes) = (total(|case| case.findings.len()), total(|case| case.notes.len()));
    let verdict = match total(|case| case.errors.len()) {
        1.. => Verdict::Error,
        _ if findings > 0 || (args.strict && notes > 0) => Verdict::Fail,
        _ => Verdict::Pass,
    };
    let by_signal = ended.map(|ended| ended.record.exit_code).filter(|code| *code > Verdict::Error.exit_code());
    let summary = Summary { verdict, exit_code: by_signal.unwrap_or(verdict.exit_code()), findings, notes, cases };
    output.result(&summary, || summary.in_words())?;
    Ok(summary.exit_code)
}

async fn run_trials(plan: Plan, store: &Store, consent: &[String], output: Output) -> Result<Ended> {
    let grants = Grants::of(&plan)?;
    super::logging::redact_with(grants.redactor.clone());
    grants.require(consent)?;
    let backend = run::connect(&plan).await?;
    output.note(&format!("Running {} ({}), with no model call", count(plan.slots.len(), "trial"), backend.describe()));
    Run { plan, grants, backend, observer: slow_steps(output), interrupt: Interrupt::on_signals()? }
        .start(store, None)
        .await
}

/// Tells of images being built and of warnings, and of no attempt.
pub(super) fn slow_steps(output: Output) -> Observer {
    Arc::new(move |event| match event {
        Event::Preparing(step) => output.note(step),
        Event::Warning(warning) => output.warn(warning),
        _ => {}
    })
}

impl Summary {
    fn in_words(&self) -> String {
        let mut text = String::new();
        for case in &self.cases {
            let name =
                if case.case == DEFAULT_CASE { case.eval.clone() } else { format!("{} / {}", case.eval, case.case) };
            let _ = writeln!(text, "{}  {}", style(line(&name, 200)).bold(), style(line(&case.file, 200)).dim());
            case.trials
                .chunk_by(|a, b| (a.trial, a.turn) == (b.trial, b.turn))
                .for_each(|repeats| text += &trial_line(repeats));
            case.errors
                .iter()
                .for_each(|error| text += &format!("  {} {}\n", style("error:").red().bold(), line(error, 2000)));
            case.findings
                .iter()
                .for_each(|remark| text += &remark_lines(&style("finding:").red().bold().to_string(), remark));
            case.notes.iter().for_each(|remark| text += &remark_lines(&style("note:").yellow().to_string(), remark));
            text.push('\n');
        }
        let verdict = style(self.verdict.as_str()).bold();
        format!(
            "{text}{verdict}  {}: {}, {}",
            count(self.cases.len(), "case"),
            count(self.findings, "finding"),
            count(self.notes, "note")
        )
    }
}

fn trial_line(repeats: &[Tried]) -> String {
    let Some(first) = repeats.first() else { return String::new() };
    let passed = repeats.iter().filter(|tried| tried.outcome == Outcome::Pass).count();
    let failing = first.checks.iter().filter(|check| check.outcome == Outcome::Fail && !check.advisory);
    let how = match first.outcome {
        _ if repeats.len() > 1 => format!("passes {passed} of {} times", repeats.len()),
        Outcome::Pass => "passes".to_owned(),
        Outcome::Fail => {
            format!("fails: {}", line(&failing.map(|check| check.name.as_str()).collect::<Vec<_>>().join("; "), 120))
        }
        Outcome::Skipped => "has nothing to work on".to_owned(),
        Outcome::Error | Outcome::Cancelled => "could not be graded".to_owned(),
    };
    let turn = if first.turn > 1 { format!(", turn {}", first.turn) } else { String::new() };
    format!("  {:<27} {how}\n", format!("{}{turn}", first.trial.in_words()))
}

fn remark_lines(label: &str, remark: &Remark) -> String {
    let mut text = format!("  {label} {}\n", line(&remark.message, 600));
    remark.hint.iter().for_each(|hint| text += &format!("    hint: {}\n", line(hint, 600)));
    if let Some(add) = &remark.add {
        text += "    add to its checks:\n";
        add.lines().for_each(|added| text += &format!("      {added}\n"));
    }
    text
}
