//! `evalctl services`: looks at a Compose project that `--keep-running` left, or at the user's own.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use evalctl_base::error::{Code, Error};
use evalctl_engine::services::Deadline;
use evalctl_engine::services::compose::{
    Container, Docker, KEPT_LABEL, PROJECT_LABEL, wait_until_healthy,
};
use evalctl_sandbox::{Backend, Kind, Settings};
use evalctl_spec::{self as spec, Depth, Filter, Project};
use serde_json::json;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The Compose file [default: the one that the evals name, or the one in this folder or the
    /// project's root]
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "project")]
    file: Option<PathBuf>,
    /// A Compose project by name [default: the latest that --keep-running left for the file, or
    /// else your own]
    #[arg(long, global = true, value_name = "NAME")]
    project: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show each service's state, health and ports
    Status,
    /// Print the end of the services' output
    Logs {
        /// Only these services
        services: Vec<String>,
        /// How many lines of each
        #[arg(long, default_value_t = 100, value_name = "N")]
        tail: usize,
    },
    /// Run a command in a service, and exit as it does
    Exec {
        /// The service's name
        service: String,
        /// The program and its arguments
        #[arg(
            trailing_var_arg = true,
            allow_hyphen_values = true,
            default_value = "sh"
        )]
        command: Vec<String>,
    },
    /// Wait until the services are healthy; exit 1 if they do not become so
    Ready {
        /// Only these services
        services: Vec<String>,
        /// How long to wait
        #[arg(long, default_value = "2m", value_parser = spec::parse_duration)]
        timeout: Duration,
    },
    /// Remove all that --keep-running left for the file. Your own project is never stopped
    Down,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let settings = spec::load_project(&[], context.config.as_deref())?;
    let engine = Settings::of(&settings, Kind::Docker, &context.trust)?;
    let docker = Docker::of(&Backend::connect(Kind::Docker, &engine).await?)?;
    let (kept, project) = match &args.project {
        Some(name) => (vec![name.clone()], name.clone()),
        None => projects_of(&docker, &compose_file(&args, &settings, context)?).await?,
    };
    let output = &context.output;
    match &args.action {
        Action::Status => {
            let containers = running(&docker, &project, &[]).await?;
            output.result(
                &json!({ "project": project, "services": containers }),
                || table(&project, &containers),
            )?;
        }
        Action::Logs { services, tail } => {
            let mut logs = Vec::new();
            let mut text = String::new();
            for container in running(&docker, &project, services).await? {
                let log = container.log(&docker, *tail).await;
                text.extend(
                    log.lines()
                        .map(|line| format!("{} | {}\n", container.service, printable(line))),
                );
                logs.push(json!({ "service": container.service, "log": log }));
            }
            output.result(&json!({ "project": project, "logs": logs }), || text)?;
        }
        Action::Exec { service, command } => {
            let containers = running(&docker, &project, std::slice::from_ref(service)).await?;
            return exec(&docker, &containers[0], command, context).await;
        }
        Action::Ready { services, timeout } => {
            running(&docker, &project, services).await?;
            let waited =
                wait_until_healthy(&docker, &project, services, Deadline::after(*timeout)).await;
            let problem = waited.err().map(|error| error.to_string());
            let text = || {
                problem
                    .as_deref()
                    .map_or_else(|| format!("{project} is ready"), printable)
            };
            output.result(
                &json!({ "project": project, "ready": problem.is_none(), "problem": problem }),
                text,
            )?;
            return Ok(problem.is_some().into());
        }
        Action::Down => {
            let mut removed = Vec::new();
            for project in kept {
                if docker.remove_project(&project).await? > 0 {
                    removed.push(project);
                }
            }
            let text = || {
                if removed.is_empty() {
                    "evalctl has left nothing running here".to_owned()
                } else {
                    format!("Removed {}", removed.join(", "))
                }
            };
            output.result(&json!({ "removed": removed }), text)?;
        }
    }
    Ok(0)
}

fn compose_file(args: &Args, project: &Project, context: &Context) -> Result<PathBuf> {
    let not_found = |message: String| {
        Error::new(Code::NotFound, message).hint("name the Compose file with --file")
    };
    if let Some(file) = &args.file {
        let file = spec::find_compose_file(file).unwrap_or_else(|| file.clone());
        return Ok(file
            .canonicalize()
            .map_err(|error| not_found(format!("cannot read {}: {error}", file.display())))?);
    }
    let loaded = spec::load_to(
        Depth::Outline,
        &[],
        context.config.as_deref(),
        &Filter::default(),
        &context.trust,
    );
    let environments = loaded
        .iter()
        .flat_map(|loaded| &loaded.evals)
        .flat_map(|eval| eval.environments());
    let named: BTreeSet<_> = environments
        .filter_map(|environment| Some(&environment.compose.as_ref()?.file))
        .collect();
    if named.len() > 1 {
        return Err(not_found(format!("the evals name {} Compose files", named.len())).into());
    }
    let nearby = || {
        [std::env::current_dir().ok()?, project.root.clone()]
            .iter()
            .find_map(|dir| spec::find_compose_file(dir))
    };
    let file = named.first().map(|file| file.to_path_buf()).or_else(nearby);
    Ok(file.ok_or_else(|| not_found("there is no Compose file here".into()))?)
}

/// The projects that were kept for `file`, and the one to look at.
async fn projects_of(docker: &Docker, file: &std::path::Path) -> Result<(Vec<String>, String)> {
    let filter = format!("--filter=label={KEPT_LABEL}={}", file.display());
    let format = format!("{{{{.Label {PROJECT_LABEL:?}}}}}");
    // Containers come newest first. A project that was cut short may have only its volume or
    // network.
    let mut kept = indexmap::IndexSet::new();
    for list in [["ps", "--all"], ["volume", "ls"], ["network", "ls"]] {
        kept.extend(
            docker
                .run(&[list[0], list[1], &filter, "--format", &format])
                .await?
                .lines()
                .map(str::to_owned),
        );
    }
    let project = match kept.first() {
        Some(latest) => latest.clone(),
        None => docker.resolve(file, None).await?["name"]
            .as_str()
            .context("Compose gave the project no name")?
            .to_owned(),
    };
    Ok((kept.into_iter().collect(), project))
}

/// The containers of `services`, or all. There is at least one for each.
async fn running(docker: &Docker, project: &str, services: &[String]) -> Result<Vec<Container>> {
    let mut containers = docker.containers(project).await?;
    if containers.is_empty() {
        let error = Error::new(
            Code::NotFound,
            format!("the Compose project {project} has no containers"),
        );
        return Err(error
            .hint("start it with `docker compose up -d`, or with `evalctl run --keep-running`")
            .into());
    }
    let known = || {
        containers
            .iter()
            .map(|container| container.service.as_str())
    };
    if let Some(unknown) = services
        .iter()
        .find(|service| !known().any(|name| name == *service))
    {
        let error = Error::new(
            Code::NotFound,
            format!("{project} has no service `{unknown}`"),
        );
        return Err(Error {
            hint: spec::choices(unknown, known()),
            ..error
        }
        .into());
    }
    containers.retain(|container| services.is_empty() || services.contains(&container.service));
    Ok(containers)
}

async fn exec(
    docker: &Docker,
    container: &Container,
    command: &[String],
    context: &Context,
) -> Result<u8> {
    let on_terminal =
        !context.output.json && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let mut exec = docker.command(&[
        "exec",
        if on_terminal { "-it" } else { "-i" },
        &container.name,
    ]);
    exec.args(command);
    let status = if context.output.json {
        let output = exec.output().await?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| evalctl_base::text::decode(bytes));
        context.output.print_json(
            &json!({ "exit_code": output.status.code(), "stdout": stdout, "stderr": stderr }),
        )?;
        output.status
    } else {
        exec.status().await?
    };
    Ok(status
        .code()
        .and_then(|code| code.try_into().ok())
        .unwrap_or(1))
}

fn table(project: &str, containers: &[Container]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header([
        "Service",
        "State",
        "Ports",
        "Container",
    ]);
    for container in containers {
        let ports: Vec<_> = container.ports.iter().map(u16::to_string).collect();
        table.add_row([
            &container.service,
            &container.describe(),
            &ports.join(", "),
            &container.name,
        ]);
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    format!("Project {project}\n\n{}", table.trim_fmt())
}

/// A service may be running the agent's code, so its output cannot steer the terminal.
fn printable(text: &str) -> String {
    console::strip_ansi_codes(text)
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}
