//! `evalctl doctor`: checks what a run would need, and names the fix for each problem.

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use evalctl_base::text::plural;
use evalctl_engine::plan::{PlanOptions, Selection};
use evalctl_engine::study::doctor::{self, DoctorFinding, Status};
use evalctl_report::text::clean;
use evalctl_spec::HarnessChoice;

use super::flags::{SandboxFlag, is_in_ci};
use super::{Context, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    /// Check this sandbox, instead of the project's
    #[arg(long, value_enum)]
    sandbox: Option<SandboxFlag>,
    /// Rehearse this agent, with no key and at no cost, and show what works
    #[arg(long, value_name = "AGENT[:MODEL]")]
    harness: Option<HarnessChoice>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let selection = Selection {
        paths: args.paths,
        config: context.config.clone(),
        ..Selection::default()
    };
    let options = PlanOptions {
        sandbox: args.sandbox.map(Into::into),
        in_ci: is_in_ci(),
        trust: context.trust.clone(),
        ..PlanOptions::default()
    };
    let runtime_options =
        || runtime::options(&[], super::run::observer(context.output, false, true));
    let findings = doctor::examine(&selection, &options, args.harness, runtime_options).await?;

    let problems = findings
        .iter()
        .filter(|finding| finding.status == Status::Problem)
        .count();
    let result = serde_json::json!({ "ok": problems == 0, "findings": findings });
    context
        .output
        .result(&result, || describe(&findings, problems))?;
    Ok(u8::from(problems > 0))
}

fn describe(findings: &[DoctorFinding], problems: usize) -> String {
    let width = findings
        .iter()
        .map(|finding| finding.name.len())
        .max()
        .unwrap_or(0);
    let indent = format!("\n{:1$}", "", width + 11);
    let mut lines = Vec::new();
    for finding in findings {
        let status = match finding.status {
            Status::Ok => style("ok     ").green(),
            Status::Warning => style("warning").yellow(),
            Status::Problem => style("problem").red().bold(),
        };
        let fix = finding
            .fix
            .iter()
            .map(|fix| format!("\nfix: {fix}"))
            .collect::<String>();
        let text = clean(&format!("{}{fix}", finding.detail.trim_end())).replace('\n', &indent);
        lines.push(format!("{status}  {:width$}  {text}", finding.name));
    }
    lines.push(if problems == 0 {
        "\nReady to run.".into()
    } else {
        format!("\n{} to fix.", plural(problems, "problem"))
    });
    lines.join("\n")
}
