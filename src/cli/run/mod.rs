//! `evalctl run`.

mod preview;
mod progress;

use std::path::Path;

use anyhow::Result;

use super::{Context, Output};
use crate::error::{Code, Error};
use crate::plan::{Grants, Plan, Request};
use crate::record::store::{Store, StoredRun};
use crate::report::{self, Template, View};
use crate::run::{self, Ended, Interrupt, Run};
use crate::spec;
use preview::Preview;
pub use progress::observer;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub request: Request,
    /// Finish an interrupted, killed or partly broken run, redoing only what was not scored
    #[arg(long, value_name = "RUN", help_heading = "What runs")]
    resume: Option<String>,
    #[command(flatten)]
    pub manner: Manner,
}

/// The flags that change nothing about which attempts run.
#[derive(Debug, Default, clap::Args)]
pub struct Manner {
    /// Show the plan, and which key goes to which host, and run nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    /// Print each attempt's steps when it ends
    #[arg(long, conflicts_with = "dry_run", help_heading = "Output")]
    pub output_logs: bool,
    /// Print the result with this template: a built-in name or a Jinja file
    #[arg(long, value_name = "NAME", conflicts_with = "dry_run", help_heading = "Output")]
    pub template: Option<String>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST", help_heading = "How it runs")]
    pub consent: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let config = context.config.as_deref();
    let earlier =
        args.resume.as_deref().map(|name| find_run(name, &args.request, config, context.output)).transpose()?;
    let request = match &earlier {
        Some(run) => run::resumed_request(run, &args.request)?,
        None => args.request,
    };
    let plan = Plan::new(request.load(config)?, &request)?;
    // A resume must plan with the same profile, wherever CI is set.
    let request = Request { profile: plan.profile.clone(), ..request };
    carry_out(plan, Some(&request), earlier.as_ref(), &args.manner, context.output).await
}

fn find_run(name: &str, request: &Request, config: Option<&Path>, output: Output) -> Result<StoredRun> {
    let store = Store::new(spec::load_project(&request.paths, config)?.root);
    Ok(store.find(name, &|warning| output.warn(warning))?.0)
}

/// Shows a plan, runs it and prints its result. With `request`, the run can be resumed; with `earlier`, it is being.
pub async fn carry_out(
    plan: Plan,
    request: Option<&Request>,
    earlier: Option<&StoredRun>,
    manner: &Manner,
    output: Output,
) -> Result<u8> {
    if manner.template.is_some() && output.json {
        return Err(Error::new(Code::Usage, "--template and --json both want standard output")
            .hint("leave one out")
            .into());
    }
    let template = manner.template.as_deref().map(Template::find).transpose()?;
    let grants = Grants::of(&plan)?;
    super::logging::redact_with(grants.redactor.clone());
    let store = Store::new(&plan.project.root);
    let preview = Preview::of(&plan, &grants, &store)?;
    if manner.dry_run {
        output.result(&preview, || preview.in_full())?;
        preview.warn(output);
        if let Err(error) = grants.require(&manner.consent) {
            output.warn(&format!("{error}\nhint: {}", error.hint.as_deref().unwrap_or_default()));
        }
        return Ok(0);
    }

    grants.require(&manner.consent)?;
    let backend = run::connect(&plan).await?;
    output.note(&preview.in_brief(&backend));
    preview.warn(output);

    let (keeps_record, project) = (plan.record, plan.project.clone());
    let observer = observer(output, manner.output_logs, template.is_some());
    let run = Run { plan, grants, backend, observer, interrupt: Interrupt::on_signals()? };
    let Ended { record, stored } = match earlier.zip(request) {
        Some((earlier, request)) => run.resume(&store, earlier, request).await?,
        None => run.start(&store, request).await?,
    };

    let analysis = super::analyze::after_run(&project, &stored, &record, &manner.consent, output).await;
    let results = || report::results_with(&stored, &record, analysis.as_ref(), View::stdout());
    match template {
        // A fault in the template must not hide what the run found.
        Some(template) => output.print(&template.render(&stored, &record).inspect_err(|_| output.note(&results()))?)?,
        None => output.result(&record, results)?,
    }
    if keeps_record && record.state == crate::record::RunState::Finished {
        // The result is out already, and under --json nothing more may follow it.
        match store.record(&stored, &record, &report::summary_markdown(&record), false) {
            Ok(recorded) => {
                output.note(&format!("Recorded in {}", recorded.record));
                recorded.warnings.iter().for_each(|warning| output.warn(warning));
            }
            Err(error) => {
                Output { json: false, ..output }.fail(&Error::from_any(&error));
                return Ok(2);
            }
        }
    }
    Ok(record.exit_code)
}
