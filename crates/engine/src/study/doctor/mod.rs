//! Checks what a run would need, and names the fix for each problem.

mod checkup;
mod finding;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_base::trust::Trust;
use evalctl_record::store::Store;
use evalctl_sandbox::{Backend, Image, SandboxSpec, Settings};
use evalctl_spec::{self as spec, Environment, HarnessChoice, Project, SandboxKind};
pub use finding::{DoctorFinding, Status};
use indexmap::IndexSet;

use crate::plan::{self, Plan, PlanOptions, Selection};
use crate::run::{RuntimeOptions, sandbox_spec};

const MEND_THE_FILE: &str = "mend the lines above";

/// Looks at the evals, keys, store and sandbox or, with `harness`, rehearses that agent in place of
/// reading the evals.
pub async fn examine(
    selection: &Selection,
    options: &PlanOptions,
    harness: Option<HarnessChoice>,
    runtime_options: impl FnOnce() -> Result<RuntimeOptions>,
) -> Result<Vec<DoctorFinding>> {
    let mut findings = Vec::new();
    let project =
        spec::load_project(&selection.paths, selection.config.as_deref()).unwrap_or_else(|error| {
            findings.push(DoctorFinding::problem("settings", &error, MEND_THE_FILE));
            Project::default()
        });

    let mut plan = None;
    if findings.is_empty() && harness.is_none() {
        match selection
            .load(options)
            .and_then(|loaded| plan::make_plan(loaded, options))
        {
            Ok(made) => {
                let size = format!(
                    "{}, {}",
                    plural(made.evals.len(), "eval"),
                    plural(made.attempt_count(), "attempt")
                );
                findings.push(DoctorFinding::ok("evals", size));
                findings.push(check_keys(&made));
                plan = Some(made);
            }
            Err(error) => findings.push(unplannable(&error)),
        }
        findings.push(check_store(&project));
    }

    let sandbox = match &plan {
        Some(plan) => plan.sandbox,
        None => options.sandbox.or(project.sandbox).unwrap_or_default(),
    };
    let untrusted = plan.as_ref().and_then(|plan| {
        let asks = plan.asks(&[]).ok()?;
        options.trust.require(&project.root, &asks).err()
    });
    match untrusted {
        Some(refusal) => findings.push(not_trusted(refusal)),
        None => {
            findings.extend(check_sandbox(sandbox, &project, plan.as_ref(), &options.trust).await)
        }
    }

    let can_run = findings
        .iter()
        .all(|finding| finding.status != Status::Problem);
    if can_run && let Some(choice) = harness {
        findings.extend(checkup::check(choice, &project, options, runtime_options()?).await?);
    }
    Ok(findings)
}

fn not_trusted(refusal: Error) -> DoctorFinding {
    DoctorFinding::problem("trust", &refusal.into(), "pass --trust")
}

fn unplannable(error: &anyhow::Error) -> DoctorFinding {
    let mut finding = DoctorFinding::problem("evals", error, MEND_THE_FILE);
    // Having no evals yet is how every project starts.
    if Error::from_any(error).code == Code::NotFound {
        finding.status = Status::Warning;
    }
    finding
}

fn check_keys(plan: &Plan) -> DoctorFinding {
    let routes = plan.grants().and_then(|grants| {
        grants.require(&[])?;
        Ok(&grants.routes)
    });
    match routes {
        Ok(routes) if routes.is_empty() => DoctorFinding::ok("keys", "none is needed"),
        Ok(routes) => {
            let lines: IndexSet<_> = routes
                .iter()
                .map(|route| format!("{} goes to {}", route.variable, route.destination))
                .collect();
            DoctorFinding::ok("keys", Vec::from_iter(lines).join("; "))
        }
        Err(error) => DoctorFinding::problem("keys", &error, "check the project's .env file"),
    }
}

fn check_store(project: &Project) -> DoctorFinding {
    let writable = Store::new(&project.root)
        .private_folder()
        .and_then(|folder| Ok(tempfile::tempfile_in(folder)?));
    match writable {
        Ok(_) => DoctorFinding::ok("runs", "they can be saved in .evalctl/"),
        Err(error) => DoctorFinding::problem(
            "runs",
            &error,
            "make the project's folder writable, or free some space",
        ),
    }
}

async fn check_sandbox(
    sandbox: SandboxKind,
    project: &Project,
    plan: Option<&Plan>,
    trust: &Trust,
) -> Vec<DoctorFinding> {
    let may_fall_back =
        sandbox == SandboxKind::Auto && plan.is_none_or(|plan| plan.needs_isolation().is_none());
    let kind = plan::back_end_of(sandbox);
    let settings = match Settings::of(project, kind, trust) {
        Ok(settings) => settings,
        Err(refusal) => return vec![not_trusted(refusal)],
    };
    // The environment that asks for most is the likeliest to be turned away.
    let size = |environment: &&Environment| {
        let limits = sandbox_spec(environment, &Image::default()).limits;
        (limits.memory, limits.cpus.to_bits())
    };
    let stock = Environment::default();
    let largest = plan
        .and_then(|plan| plan.environments().max_by_key(size))
        .unwrap_or(&stock);
    let spec = SandboxSpec {
        limits: sandbox_spec(largest, &Image::default()).limits,
        ..SandboxSpec::default()
    };
    let mut findings = Vec::new();
    for fact in Backend::diagnose(kind, &settings, &largest.image, &spec).await {
        let status = if fact.fix.is_none() {
            Status::Ok
        } else if fact.fatal && !may_fall_back {
            Status::Problem
        } else {
            Status::Warning
        };
        let mut detail = fact.detail;
        if fact.fatal && may_fall_back {
            detail += "; `auto` will use the local sandbox, if you trust the project";
        }
        findings.push(DoctorFinding {
            name: fact.name.into(),
            status,
            detail,
            fix: fact.fix,
        });
    }
    findings
}
