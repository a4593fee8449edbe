//! `evalctl ablate` and `evalctl improve`.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{plural, some_of};
use evalctl_engine::run::{FinishedRun, Runtime};
use evalctl_engine::study::parts::{FileStudy, Outline};
use evalctl_record::store::Store;
use evalctl_record::{Study, StudyKind};
use evalctl_report::text::{one_line, usd};
use evalctl_report::{self as report, View};
use evalctl_spec as spec;
use serde_json::json;

use super::flags::{RunFlags, SharedFlags};
use super::preview::Preview;
use super::{observer, preview_text, resume};
use crate::{Context, Output, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A rule file or a skill; for `ablate` also a folder of skills, a plugin or an MCP file
    #[arg(required_unless_present = "resume")]
    path: Option<PathBuf>,
    /// Eval files or folders [default: the project's `include`]
    #[arg(value_name = "EVAL")]
    evals: Vec<PathBuf>,
    #[command(flatten)]
    flags: SharedFlags,
    /// Go on with a study that stopped, named by any of its runs
    #[arg(long, value_name = "RUN", help_heading = "What runs")]
    resume: Option<String>,
    /// Show the plan, and which key goes to which host, and run no agent
    #[arg(long, help_heading = "Output")]
    dry_run: bool,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST", help_heading = "How it runs")]
    consent: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct ImproveArgs {
    /// A command on this machine that proposes the edits, in place of a model
    #[arg(long, value_name = "CMD")]
    proposer: Option<String>,
    /// The model that proposes [default: `analysis.model`, else `judge.model`, else one whose key is set]
    #[arg(long, value_name = "PROVIDER/MODEL", conflicts_with = "proposer")]
    model: Option<String>,
    #[command(flatten)]
    study: Args,
}

pub async fn ablate(args: Args, context: &Context) -> Result<u8> {
    let (mut study, flags) = plan(StudyKind::Ablate, &args, context)?;
    match study.take_if_finished() {
        Some(last) => show_finding(&last, context.output),
        None => run(study, &flags, &args, context.output).await,
    }
}

pub async fn improve(args: ImproveArgs, context: &Context) -> Result<u8> {
    let (mut study, mut flags) = plan(StudyKind::Improve, &args.study, context)?;
    if let Some(last) = study.take_if_finished() {
        return show_finding(&last, context.output);
    }
    // A project could ship a stored run, so a command is never taken from one.
    if flags.has_proposer && args.proposer.is_none() && args.model.is_none() {
        let error = Error::new(Code::Usage, "this study's edits came from a command");
        return Err(error.hint("name it again with --proposer").into());
    }
    study.outline()?;
    flags.has_proposer = args.proposer.is_some();
    if !args.study.dry_run {
        study.choose_proposer(args.proposer, args.model, &args.study.consent)?;
    }
    run(study, &flags, &args.study, context.output).await
}

fn plan(kind: StudyKind, args: &Args, context: &Context) -> Result<(FileStudy, RunFlags)> {
    let given = RunFlags {
        paths: args.evals.clone(),
        tried: args.path.clone(),
        shared: args.flags.clone(),
        ..RunFlags::default()
    };
    let mut flags = given.clone();
    let mut resumed: Option<Box<Study>> = None;
    if let Some(name) = &args.resume {
        let project = spec::load_project(&args.evals, context.config.as_deref())?;
        let (stored, record) =
            Store::new(project.root).find(name, &|it| context.output.warn(it))?;
        resume::refuse_other_command(&record, kind.command())?;
        flags = resume::flags_of(&stored, &given)?;
        resumed = record.study;
    }
    let mut options = flags.plan_options();
    options.in_ci = resumed.is_none() && crate::flags::is_in_ci();
    options.trust = context.trust.clone();
    options.is_resumed = resumed.is_some();
    options.has_stored_choices = flags.shared.sandbox != given.shared.sandbox;
    let path = flags.tried.clone().unwrap_or_default();
    let mut loaded = flags.selection(context.config.clone()).load(&options)?;
    loaded.broker_imported_secrets(&args.consent);
    let study = FileStudy::new(kind, &path, loaded, options, resumed.as_deref())?;
    flags.shared.profile = study.plan.profile.clone();
    runtime::hide_secrets_from_log(&study.plan)?;
    Ok((study, flags))
}

async fn run(mut study: FileStudy, flags: &RunFlags, args: &Args, output: Output) -> Result<u8> {
    let plan = study.plan.clone();
    let preview = Preview::of(&plan, &Store::new(&plan.project.root), &args.consent)?;
    // A question must come before the runtime takes over Ctrl-C.
    if !args.dry_run {
        plan.require_permission(&args.consent)?;
    }
    let options = runtime::options(&args.consent, observer(output, false, false))?;
    if study.must_list_tools(args.dry_run) {
        let mut quiet = options.clone();
        quiet.observer = runtime::slow_steps(output);
        Box::pin(study.list_tools(&quiet)).await?;
    }
    let outline = study.outline()?;
    let words = describe(&outline, &study.study, &preview);
    if args.dry_run {
        let mut facts = json!(outline);
        facts["keys"] = json!(preview.keys);
        facts["asks"] = json!(preview.asks);
        output.result(&facts, || words)?;
        super::show_warnings(&preview, output);
        return Ok(0);
    }
    output.note(&words);
    super::show_warnings(&preview, output);

    let (request, interrupt) = (resume::to_request(flags)?, options.interrupt.clone());
    let work = async |runtime: &Runtime| study.run(runtime, &request).await;
    match (
        Runtime::with(&plan, options, work).await,
        interrupt.exit_code(),
    ) {
        (Ok(last), _) => show_finding(&last, output),
        (Err(error), None) => Err(error),
        (Err(error), Some(exit_code)) => {
            output.fail(&Error::from_any(&error));
            Ok(exit_code)
        }
    }
}

fn describe(outline: &Outline, study: &Study, preview: &Preview) -> String {
    let mut lines = vec![format!(
        "{}: up to {} at {}, to {} {}",
        if preview.rehearsal {
            "Rehearsal"
        } else {
            "Plan"
        },
        plural(outline.total as usize, "attempt"),
        plural(outline.cases, "case"),
        study.kind.command(),
        study.path
    )];
    for (title, names) in [
        ("Parts", &outline.sections),
        ("Sealed for the final test", &outline.sealed),
    ] {
        if !names.is_empty() {
            lines.push(format!("{title}: {}.", some_of(names, 12)));
        }
    }
    if outline.earlier_claims > 0 {
        let claims = plural(outline.earlier_claims as usize, "claim");
        lines.push(format!(
            "Those cases served {claims} already, so this one must be clearer."
        ));
    }
    lines.push(preview_text::reach("this", outline.detectable_lift));
    lines.extend(preview.keys.iter().map(preview_text::describe_route));
    lines.extend(preview_text::describe_budget(
        preview.budget,
        preview.budget_is_default,
    ));
    lines.extend(
        outline
            .usd
            .map(|cost| format!("From earlier runs: about {}.", usd(cost))),
    );
    Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n  ")
}

fn show_finding(last: &FinishedRun, output: Output) -> Result<u8> {
    let FinishedRun { record, stored } = last;
    let study = record.study.clone().unwrap_or_default();
    let mut result = json!(study.finding);
    result["run_id"] = json!(record.run_id);
    result["earlier_runs"] = json!(study.earlier_runs);
    result["rehearsal"] = json!(record.rehearsal);
    let mut closing = String::new();
    if study.kind == StudyKind::Improve {
        result["refused"] = json!(study.refused);
        result["earlier_claims"] = json!(study.earlier_claims);
    }
    let offer = match study.kind {
        StudyKind::Ablate => "/trimmed",
        StudyKind::Improve => "",
    };
    if let Some(out) = result.pointer_mut(&format!("{offer}/out"))
        && let Some((folder, below)) = stored.folders().next().zip(out.as_str())
    {
        let path = std::path::absolute(folder.join(below))?;
        let here = std::env::current_dir()?;
        let short = path.strip_prefix(&here).unwrap_or(&path).display();
        closing = one_line(&format!(
            "{} is unchanged. The new version is {short}",
            study.path
        ));
        *out = json!(path);
    }
    let is_withheld = result
        .pointer(&format!("{offer}/withheld"))
        .is_some_and(|it| it.is_string());
    output.result(&result, || {
        report::results_with(stored, record, None, View::stdout()) + &closing
    })?;
    Ok(if is_withheld { 2 } else { 0 })
}
