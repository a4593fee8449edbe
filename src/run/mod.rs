//! `evalctl run`.

mod flags;
mod preview;
mod preview_text;
mod progress;
mod projects;
mod resume;
pub mod study;

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust;
use evalctl_engine::plan::{self, Plan};
use evalctl_engine::run::{FinishedRun, Runtime};
use evalctl_record::store::{Keep, Store, StoredRun};
use evalctl_record::{Record, RunState};
use evalctl_report::{self as report, Template, View};
use evalctl_spec as spec;
use flags::RunFlags;
use preview::Preview;
pub use progress::observer;

use super::{Context, Output, runtime};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub flags: RunFlags,
    /// Finish an interrupted, killed or partly broken run, redoing only what was not scored
    #[arg(long, value_name = "RUN", help_heading = "What runs")]
    resume: Option<String>,
    /// Show the plan, and which key goes to which host, and run nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    /// Print each attempt's steps when it ends
    #[arg(long, conflicts_with = "dry_run", help_heading = "Output")]
    output_logs: bool,
    /// Print the result with this template: a built-in name or a Jinja file
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "dry_run",
        help_heading = "Output"
    )]
    template: Option<String>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST", help_heading = "How it runs")]
    consent: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let parts = super::projects::parts(&args.flags.paths, context)?;
    if parts.is_empty() {
        return Ok(run_project(&args, context).await?.0);
    }
    projects::run(&args, parts, context).await
}

/// All that is settled before anything is spent.
enum Planned {
    /// Under `--against`, no eval's inputs differ.
    Nothing(Box<spec::Loaded>),
    Run {
        plan: Arc<Plan>,
        flags: Box<RunFlags>,
        resumed: Option<StoredRun>,
    },
}

fn make_plan(args: &Args, context: &Context) -> Result<Planned> {
    let resumed = find_resumed_run(args, context)?;
    let mut flags = match &resumed {
        Some((stored, _)) => resume::flags_of(stored, &args.flags)?,
        None => args.flags.clone(),
    };

    let mut options = flags.plan_options();
    // A resumed run keeps the profile that it began with, or the lack of one, wherever it is
    // resumed.
    options.in_ci = resumed.is_none() && super::flags::is_in_ci();
    options.trust = context.trust.clone();
    options.is_resumed = resumed.is_some();
    options.has_stored_choices =
        flags.shared.sandbox != args.flags.shared.sandbox || flags.attach != args.flags.attach;
    // Format 1 knew only pass and fail, so its attempts stopped at their first failed check and
    // cannot be set beside fully scored ones.
    if resumed
        .as_ref()
        .is_some_and(|(_, earlier)| earlier.format == 1)
    {
        flags.by_pass_rate = true;
    }
    if flags.by_pass_rate {
        options.measure = Some(spec::Measure::Pass);
    }
    let mut loaded = flags.selection(context.config.clone()).load(&options)?;
    if flags.against.is_some() && loaded.evals.is_empty() {
        return Ok(Planned::Nothing(Box::new(loaded)));
    }
    loaded.broker_imported_secrets(&args.consent);
    let plan = Arc::new(plan::make_plan(loaded, &options)?);
    flags.shared.profile = plan.profile.clone();
    runtime::hide_secrets_from_log(&plan)?;
    Ok(Planned::Run {
        plan,
        flags: Box::new(flags),
        resumed: resumed.map(|(stored, _)| stored),
    })
}

/// It gives the exit code, and the record if anything ran.
async fn run_project(args: &Args, context: &Context) -> Result<(u8, Option<Record>)> {
    let output = context.output;
    let template = find_template(args, output)?;
    let (plan, flags, resumed) = match make_plan(args, context)? {
        Planned::Nothing(loaded) => {
            return Ok((report_no_change(&loaded, &args.flags, output)?, None));
        }
        Planned::Run {
            plan,
            flags,
            resumed,
        } => (plan, flags, resumed),
    };
    let store = Store::new(&plan.project.root);
    let mut preview = Preview::of(&plan, &store, &args.consent)?;
    if args.dry_run {
        show_plan(&plan, &preview, &args.consent, output)?;
        return Ok((0, None));
    }

    // A question must come before the runtime takes over Ctrl-C.
    plan.require_permission(&args.consent)?;
    let request = resume::to_request(&flags)?;
    let runtime_options = runtime::options(
        &args.consent,
        observer(output, args.output_logs, template.is_some()),
    )?;
    let finished = Runtime::with(&plan, runtime_options, async |runtime| {
        let backend = runtime.connect(&plan).await?;
        preview.jobs = plan.jobs();
        output.note(&preview_text::in_brief(&preview, &backend));
        show_warnings(&preview, output);
        match &resumed {
            Some(stored) => runtime.resume(plan.clone(), &store, stored, &request).await,
            None => runtime.run(plan.clone(), &store, Some(&request)).await,
        }
    })
    .await?;

    show_result(&plan, &finished, template, &args.consent, output).await?;
    let mut exit_code = finished.record.exit_code;
    match plan
        .record
        .filter(|_| finished.record.state == RunState::Finished)
    {
        Some(keep) => exit_code = copy_to_history(&store, &finished, keep, output),
        None if resumed.is_some() => {
            let stored = store.named(&finished.record.run_id)?;
            super::record::warn_of_older_copy(&stored, &finished.record, output);
        }
        None => {}
    }
    Ok((exit_code, Some(finished.record)))
}

/// With nothing to run there is nothing to store, so the record that `--json` gives has no id.
fn report_no_change(loaded: &spec::Loaded, flags: &RunFlags, output: Output) -> Result<u8> {
    if let Some(left_out) = loaded
        .left_out
        .first()
        .filter(|_| !flags.shared.allow_partial)
    {
        let message = format!(
            "`{}` has changed, and cannot be run: {}",
            left_out.name, left_out.reason
        );
        let error = Error::new(Code::InvalidInput, message);
        return Err(error
            .hint("mend that, or accept it with --allow-partial")
            .into());
    }
    let record = Record {
        format: evalctl_record::FORMAT,
        state: RunState::Finished,
        verdict: evalctl_record::Verdict::Pass,
        exit_code: 0,
        ..Record::default()
    };
    let reference = report::text::one_line(flags.against.as_deref().unwrap_or("the ref"));
    output.result(&record, || {
        format!("PASS  No eval's inputs differ from {reference}, so nothing ran.\n")
    })?;
    Ok(0)
}

fn find_template(args: &Args, output: Output) -> Result<Option<Template>> {
    let Some(name) = &args.template else {
        return Ok(None);
    };
    if output.json {
        let error = Error::new(
            Code::Usage,
            "--template and --json both want standard output",
        );
        return Err(error.hint("leave one out").into());
    }
    Ok(Some(Template::find(name)?))
}

fn find_resumed_run(args: &Args, context: &Context) -> Result<Option<(StoredRun, Record)>> {
    let Some(name) = &args.resume else {
        return Ok(None);
    };
    let project = spec::load_project(&args.flags.paths, context.config.as_deref())?;
    let found = Store::new(project.root).find(name, &|warning| context.output.warn(warning))?;
    resume::refuse_other_command(&found.1, "run")?;
    Ok(Some(found))
}

/// What would stop the real run is only a warning here, so that a plan can be read before any key
/// is set.
fn show_plan(plan: &Plan, preview: &Preview, consent: &[String], output: Output) -> Result<()> {
    output.result(preview, || preview_text::in_full(preview))?;
    show_warnings(preview, output);
    let untrusted = plan.trust.missing(&plan.project.root, &preview.asks)?;
    let refusal = (!untrusted.is_empty()).then(|| trust::refusal(&untrusted));
    for error in plan
        .grants()?
        .require(consent)
        .err()
        .into_iter()
        .chain(refusal)
    {
        output.warn(&format!(
            "{error}\nhint: {}",
            error.hint.as_deref().unwrap_or_default()
        ));
    }
    Ok(())
}

fn show_warnings(preview: &Preview, output: Output) {
    output.warn_of_left_out(&preview.left_out);
    for warning in &preview.warnings {
        output.warn(&report::text::clean(warning));
    }
}

async fn show_result(
    plan: &Plan,
    finished: &FinishedRun,
    template: Option<Template>,
    consent: &[String],
    output: Output,
) -> Result<()> {
    let FinishedRun { record, stored } = finished;
    let analysis = super::analyze::after_run(plan, stored, record, consent, output).await;
    let results = || report::results_with(stored, record, analysis.as_ref(), View::stdout());
    let Some(template) = template else {
        return output.result(record, results);
    };
    let checked = template.refuse_credentials(stored, record);
    match checked.and_then(|()| template.render(stored, record)) {
        Ok(text) => output.print(&text),
        Err(error) => {
            // A fault in the template must not hide what the run found.
            output.note(&results());
            Err(error)
        }
    }
}

/// It gives the command's exit code.
fn copy_to_history(store: &Store, finished: &FinishedRun, keep: Keep, output: Output) -> u8 {
    let FinishedRun { record, stored } = finished;
    match store.record(
        stored,
        record,
        &report::summary_markdown(record),
        keep,
        false,
    ) {
        Ok(recorded) => {
            output.note(&super::record::describe(&recorded));
            recorded
                .warnings
                .iter()
                .for_each(|warning| output.warn(warning));
            record.exit_code
        }
        Err(error) => {
            // The result is out already, and under --json no second document may follow it.
            Output {
                json: false,
                ..output
            }
            .fail(&Error::from_any(&error));
            2
        }
    }
}
