//! `evalctl doctor`: checks what a run would need, and names the fix for each problem.

mod checkup;

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use serde::Serialize;

use super::Context;
use crate::error::{Code, Error};
use crate::plan::{Grants, Plan, Request};
use crate::record::store::Store;
use crate::report::text::{clean, plural};
use crate::sandbox::{Backend, Kind, Settings};
use crate::spec::{self, HarnessChoice, Project, SandboxKind};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    /// Check this sandbox, instead of the project's
    #[arg(long, value_enum)]
    sandbox: Option<SandboxKind>,
    /// Rehearse this agent, with no key and at no cost, and show what works
    #[arg(long, value_name = "AGENT[:MODEL]")]
    harness: Option<HarnessChoice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Ok,
    Warning,
    /// It would stop a run.
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: String,
    status: Status,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status: Status::Ok, detail: detail.into(), fix: None }
    }

    fn problem(name: &str, error: Error, fallback_fix: &str) -> Self {
        let fix = Some(error.hint.unwrap_or_else(|| fallback_fix.into()));
        Self { name: name.into(), status: Status::Problem, detail: error.message, fix }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let config = context.config.as_deref();
    let mut findings = Vec::new();
    let project = spec::load_project(&args.paths, config).unwrap_or_else(|error| {
        findings.push(Finding::problem("settings", Error::from_any(&error), "mend the lines above"));
        Project::default()
    });

    let request = Request { paths: args.paths, sandbox: args.sandbox, ..Request::default() };
    let mut plan = None;
    if findings.is_empty() && args.harness.is_none() {
        match request.load(config).and_then(|loaded| Plan::new(loaded, &request)) {
            Ok(planned) => findings.extend(check_plan(plan.insert(planned))),
            Err(error) => findings.push(unplannable(Error::from_any(&error))),
        }
        findings.push(check_store(&project));
    }
    let kind = plan.as_ref().map_or(args.sandbox.or(project.sandbox).unwrap_or_default(), |plan| plan.sandbox);
    findings.extend(check_sandbox(kind, &project, plan.as_ref()).await);
    if let Some(choice) = args.harness.filter(|_| findings.iter().all(|finding| finding.status != Status::Problem)) {
        findings.extend(checkup::check(choice, &project, args.sandbox, context.output).await?);
    }

    let problems = findings.iter().filter(|finding| finding.status == Status::Problem).count();
    let result = serde_json::json!({ "ok": problems == 0, "findings": findings });
    context.output.result(&result, || describe(&findings, problems))?;
    Ok(u8::from(problems > 0))
}

/// Having no evals yet is how every project starts.
fn unplannable(error: Error) -> Finding {
    let status = if error.code == Code::NotFound { Status::Warning } else { Status::Problem };
    Finding { status, ..Finding::problem("evals", error, "mend the lines above") }
}

fn check_plan(plan: &Plan) -> Vec<Finding> {
    let size = format!("{}, {}", plural(plan.evals.len(), "eval"), plural(plan.slots.len(), "attempt"));
    let keys = Grants::of(plan).and_then(|grants| Ok(grants.require(&[]).map(|()| grants.routes)?));
    let keys = match keys {
        Ok(routes) if routes.is_empty() => Finding::ok("keys", "none is needed"),
        Ok(routes) => {
            let routes = routes.iter().map(|route| format!("{} goes to {}", route.variable, route.destination));
            Finding::ok("keys", Vec::from_iter(routes.collect::<indexmap::IndexSet<_>>()).join("; "))
        }
        Err(error) => Finding::problem("keys", Error::from_any(&error), "check the project's .env file"),
    };
    vec![Finding::ok("evals", size), keys]
}

fn check_store(project: &Project) -> Finding {
    let writable = Store::new(&project.root).private_folder().and_then(|folder| Ok(tempfile::tempfile_in(folder)?));
    match writable {
        Ok(_) => Finding::ok("runs", "they can be saved in .evalctl/"),
        Err(error) => {
            Finding::problem("runs", Error::from_any(&error), "make the project's folder writable, or free some space")
        }
    }
}

async fn check_sandbox(kind: SandboxKind, project: &Project, plan: Option<&Plan>) -> Vec<Finding> {
    let may_fall_back = kind == SandboxKind::Auto && plan.is_none_or(|plan| plan.needs_isolation().is_none());
    let kind = match kind {
        SandboxKind::Docker | SandboxKind::Auto => Kind::Docker,
        SandboxKind::Local => Kind::Local,
        SandboxKind::Kubernetes => Kind::Kubernetes,
    };
    let facts = Backend::diagnose(kind, &Settings::of(project)).await;
    let finding = |fact: crate::sandbox::Fact| {
        let status = match (&fact.fix, fact.fatal && !may_fall_back) {
            (None, _) => Status::Ok,
            (_, false) => Status::Warning,
            (_, true) => Status::Problem,
        };
        let fallback = if fact.fatal && may_fall_back { "; `auto` will use the local sandbox" } else { "" };
        Finding { name: fact.name.into(), status, detail: fact.detail + fallback, fix: fact.fix }
    };
    facts.into_iter().map(finding).collect()
}

fn describe(findings: &[Finding], problems: usize) -> String {
    let width = findings.iter().map(|finding| finding.name.len()).max().unwrap_or(0);
    let indent = format!("\n{:1$}", "", width + 11);
    let mut lines = Vec::new();
    for finding in findings {
        let status = match finding.status {
            Status::Ok => style("ok     ").green(),
            Status::Warning => style("warning").yellow(),
            Status::Problem => style("problem").red().bold(),
        };
        let fix = finding.fix.iter().map(|fix| format!("\nfix: {fix}")).collect::<String>();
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
