//! `evalctl list`: the evals, and what they can use.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use comfy_table::{ContentArrangement, Table};
use evalctl_base::error::{Code, Error};
use evalctl_engine::harness::Catalog;
use evalctl_report::TEMPLATES;
use evalctl_report::text::{clean, for_log};
use evalctl_spec::{self as spec, Depth, Eval, EvalFormat, Limits, Loaded, Project, Runner};
use serde::Serialize;

use super::Context;
use super::flags::FilterFlags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Eval files or folders [default: the project's `include`]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Serialize)]
struct Listing {
    evals: Vec<Listed>,
    /// What could not be loaded.
    left_out: Vec<spec::LeftOut>,
    tags: BTreeSet<String>,
    /// Those named in evalctl.toml, and those of the evals.
    environments: BTreeSet<String>,
    profiles: Vec<String>,
    harnesses: Vec<Named>,
    /// The test runners that `tests` knows.
    adapters: Vec<&'static str>,
    /// For `report --template`.
    templates: Vec<Named>,
}

#[derive(Serialize)]
struct Named {
    name: String,
    description: String,
}

impl Named {
    fn new(name: &str, description: &str) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
        }
    }
}

#[derive(Serialize)]
struct Listed {
    name: String,
    path: String,
    format: EvalFormat,
    tags: Vec<String>,
    cases: Vec<String>,
    environments: Vec<String>,
    /// As the files choose them.
    harnesses: Vec<String>,
    runs: u32,
    timeout_seconds: Option<f64>,
    /// The most that a case has.
    turns: usize,
    /// The control's.
    allow: Vec<String>,
    limits: Limits,
    checks: indexmap::IndexSet<String>,
}

impl Listed {
    fn of(eval: &Eval, project: &Project) -> Self {
        let settings = eval.settings.or(&project.settings);
        let chosen = settings.harness.iter().map(ToString::to_string);
        Self {
            name: eval.name.clone(),
            path: eval.path.clone(),
            format: eval.format,
            tags: eval.tags.clone(),
            cases: eval.cases.iter().map(|case| case.name.clone()).collect(),
            environments: eval
                .environments()
                .map(|environment| environment.name.clone())
                .collect(),
            harnesses: if eval.has_prompt() {
                chosen.collect()
            } else {
                vec!["none".into()]
            },
            runs: settings.runs.unwrap_or(1),
            timeout_seconds: settings.timeout.map(|timeout| timeout.as_secs_f64()),
            turns: eval
                .cases
                .iter()
                .map(|case| case.turns.len())
                .max()
                .unwrap_or(0),
            allow: eval.control.allow.clone(),
            limits: eval.control.limits,
            checks: eval.checks().map(|check| check.name.clone()).collect(),
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let Loaded {
        project,
        evals,
        left_out,
        ..
    } = load(&args, context)?;
    context.output.warn_of_left_out(&left_out);
    let evals: Vec<_> = evals
        .iter()
        .map(|eval| Listed::of(eval, &project))
        .collect();
    let listing = Listing {
        tags: evals.iter().flat_map(|eval| eval.tags.clone()).collect(),
        environments: evals
            .iter()
            .flat_map(|eval| &eval.environments)
            .chain(&project.environments)
            .cloned()
            .collect(),
        profiles: project.profiles.keys().cloned().collect(),
        harnesses: Catalog::load(&project)?
            .agents()
            .map(|agent| Named::new(agent.name(), agent.description()))
            .collect(),
        templates: TEMPLATES
            .iter()
            .map(|template| Named::new(template.name, template.about))
            .collect(),
        adapters: Runner::BUILT_IN
            .iter()
            .map(Runner::name)
            .chain(["junit"])
            .collect(),
        evals,
        left_out,
    };
    context.output.result(&listing, || listing.text())?;
    Ok(0)
}

/// Before there is any eval, there is still a list of what one could use.
fn load(args: &Args, context: &Context) -> Result<Loaded> {
    let config = context.config.as_deref();
    let filter = args.filter.to_filter();
    match spec::load_to(
        Depth::Outline,
        &args.paths,
        config,
        &filter,
        &Default::default(),
    ) {
        Err(error)
            if args.paths.is_empty()
                && filter.is_empty()
                && Error::from_any(&error).code == Code::NotFound =>
        {
            Ok(Loaded {
                project: spec::load_project(&[], config)?,
                ..Loaded::default()
            })
        }
        loaded => loaded,
    }
}

impl Listing {
    fn text(&self) -> String {
        let mut text = if self.evals.is_empty() {
            "No evals yet; `evalctl init` writes one.".into()
        } else {
            self.table()
        };
        let lists: [(_, Vec<&str>); _] = [
            ("Tags", self.tags.iter().map(String::as_str).collect()),
            (
                "Environments",
                self.environments.iter().map(String::as_str).collect(),
            ),
            (
                "Profiles",
                self.profiles.iter().map(String::as_str).collect(),
            ),
            (
                "Harnesses",
                self.harnesses
                    .iter()
                    .map(|harness| harness.name.as_str())
                    .collect(),
            ),
            ("Test adapters", self.adapters.clone()),
            (
                "Templates",
                self.templates
                    .iter()
                    .map(|template| template.name.as_str())
                    .collect(),
            ),
        ];
        text += "\n\n";
        for (title, names) in lists.iter().filter(|(_, names)| !names.is_empty()) {
            text += &format!("{:<15}{}\n", format!("{title}:"), names.join(", "));
        }
        for_log(&clean(&text))
    }

    fn table(&self) -> String {
        let mut table = Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic);
        table.set_header([
            "Eval",
            "File",
            "Tags",
            "Cases",
            "Environments",
            "Harnesses",
            "Runs",
        ]);
        for eval in &self.evals {
            let [tags, environments, harnesses] =
                [&eval.tags, &eval.environments, &eval.harnesses].map(|list| list.join(", "));
            let cases = eval.cases.len().to_string();
            let runs = eval.runs.to_string();
            table.add_row([
                &eval.name,
                &eval.path,
                &tags,
                &cases,
                &environments,
                &harnesses,
                &runs,
            ]);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt()
    }
}
