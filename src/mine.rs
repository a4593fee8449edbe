//! `evalctl mine`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_engine::run::Event;
use evalctl_engine::study::ask::named_model;
use evalctl_engine::study::mine::{Mined, Mining, folder_in_project};
use evalctl_report::text::{clean, one_line};
use evalctl_spec as spec;
use evalctl_spec::scaffold::mine::OWN_ENVIRONMENT;
use indexmap::{IndexMap, IndexSet};

use super::flags::CheckingFlags;
use super::{Context, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A branch, or a range such as v1.0..HEAD
    #[arg(default_value = "HEAD")]
    range: String,
    /// How many of its newest commits to look at
    #[arg(long, value_name = "N", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    commits: u32,
    /// Where the evals go [default: evals/mined]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Have this model rewrite the prompts [default: `analysis.model`, else `judge.model`, else none]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    #[command(flatten)]
    checking: CheckingFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let mut mining = mining(".".as_ref(), args.model, &args.checking, context)?;
    if let Some(out) = &args.out {
        mining.out = folder_in_project(out, &mining.project.root)?;
    }
    mining.range = args.range;
    mining.most_commits = args.commits as usize;
    let mined = mine(mining, &args.checking, context).await?;
    context.output.result(&mined, || summary(&mined))?;
    Ok(mined.exit_code)
}

/// What `mine` does in `folder` with no arguments.
pub fn mining(
    folder: &Path,
    model: Option<String>,
    flags: &CheckingFlags,
    context: &Context,
) -> Result<Mining> {
    let project = project_at(folder, context)?;
    Ok(Mining {
        range: "HEAD".into(),
        most_commits: 1,
        out: "evals/mined".into(),
        remembers: true,
        model: model.or(named_model(&project)),
        sandbox: flags.sandbox(),
        jobs: flags.jobs,
        trust: context.trust.clone(),
        project,
    })
}

/// The project around `folder`, or with no settings file a new one in it.
pub fn project_at(folder: &Path, context: &Context) -> Result<spec::Project> {
    let mut project = spec::load_project(&[folder.to_owned()], context.config.as_deref())?;
    if project.config.is_none() {
        project.root = folder.canonicalize()?;
    }
    Ok(project)
}

pub async fn mine(mining: Mining, flags: &CheckingFlags, context: &Context) -> Result<Mined> {
    let output = context.output;
    // Many commits go through the same steps, and each is told once.
    let told = Mutex::new(IndexSet::new());
    let observer = Arc::new(move |event: Event| {
        let is_new = |words: &str| {
            told.lock()
                .is_ok_and(|mut told| told.insert(words.to_owned()))
        };
        match event {
            Event::Preparing(step) if !step.ends_with("is reused") && is_new(step) => {
                output.note(&one_line(step))
            }
            Event::Warning(warning) if is_new(warning) => output.warn(warning),
            _ => {}
        }
    });
    let mined = Box::pin(mining.run(runtime::options(&flags.consent, observer)?)).await?;
    if let Some(problem) = &mined.environment_problem {
        output.warn(&format!(
            "an environment could not be built: {}\nhint: say how to build it in evalctl.toml, with `image` or \
             `dockerfile`, and `setup`, under [environments.{OWN_ENVIRONMENT}]; then mine again",
            clean(problem)
        ));
    }
    Ok(mined)
}

fn summary(mined: &Mined) -> String {
    let all = plural(mined.tasks.len() + mined.rejected.len(), "commit");
    let mut text = format!("{} among {all}\n", plural(mined.tasks.len(), "task"));
    for task in &mined.tasks {
        text += &format!("  {}\n", one_line(&task.path));
    }
    let mut reasons: IndexMap<&str, usize> = IndexMap::new();
    for rejected in &mined.rejected {
        *reasons
            .entry(rejected.reason.split(':').next().unwrap_or_default())
            .or_default() += 1;
    }
    reasons.sort_by(|_, one, _, other| other.cmp(one));
    if !reasons.is_empty() {
        text += "\nWhy the others are none (--json names each)\n";
        text.extend(
            reasons
                .iter()
                .map(|(reason, count)| format!("  {count:>4}  {}\n", one_line(reason))),
        );
    }
    text + if mined.tasks.is_empty() {
        "\nevalctl mine --commits 500  # look further back\n"
    } else {
        "\nevalctl run --try AGENTS.md  # does this file help on them? Read their prompts first\n"
    }
}
