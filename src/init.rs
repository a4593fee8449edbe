//! `evalctl init`: writes a working project, or evals for a file or a commit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_engine::study::ask::any_model;
use evalctl_engine::study::draft::Drafting;
use evalctl_engine::study::mine::Mining;
use evalctl_report::text::one_line;
use evalctl_spec::scaffold::{self, Scaffold};
use evalctl_spec::{self as spec};
use serde_json::{Value, json};

use super::flags::CheckingFlags;
use super::{Context, mine, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The project's folder; or a skill, a rule file or an MCP file, for which a model writes evals
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Prove that this commit is a task, as `mine` does, and write its eval
    #[arg(long, value_name = "REV")]
    from_commit: Option<String>,
    /// Write the small example, even where a test suite is found
    #[arg(long, conflicts_with = "from_commit")]
    example: bool,
    /// The model that writes [default: `analysis.model`, else `judge.model`, else one whose key is set]
    #[arg(long, value_name = "PROVIDER/MODEL", conflicts_with = "example")]
    model: Option<String>,
    #[command(flatten)]
    checking: CheckingFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    if let Some(revision) = &args.from_commit {
        return from_commit(revision, &args, context).await;
    }
    if args.example {
        return write(&scaffold::starter(), &args.path, context);
    }
    if args.path.is_file() || spec::is_skill_folder(&args.path) {
        return draft(args, context).await;
    }
    if args.model.is_some() {
        let error = Error::new(
            Code::Usage,
            "--model would have no effect: a folder's evals need none",
        );
        return Err(error
            .hint("name a skill, a rule file or an MCP file")
            .into());
    }
    let scaffold = scaffold::detected(&args.path)?.unwrap_or_else(scaffold::starter);
    write(&scaffold, &args.path, context)
}

fn write(scaffold: &Scaffold, folder: &Path, context: &Context) -> Result<u8> {
    let written = scaffold.write(folder)?;
    let found = scaffold
        .detected
        .iter()
        .map(|kind| format!("Found a {kind} project.\n"));
    tell(
        json!({ "detected": scaffold.detected }),
        found.collect(),
        &written,
        &scaffold.next,
        context,
    )
}

/// `result` and `text` are what comes before the files and the next steps.
fn tell(
    mut result: Value,
    mut text: String,
    written: &[String],
    next: &[String],
    context: &Context,
) -> Result<u8> {
    result["written"] = json!(written);
    result["next"] = json!(next);
    text.extend(
        written
            .iter()
            .map(|path| format!("Wrote {}\n", path.escape_debug())),
    );
    text += "\nNext:\n";
    text.extend(
        next.iter()
            .zip(1..)
            .map(|(step, number)| format!("  {number}. {step}\n")),
    );
    context.output.result(&result, || text)?;
    Ok(0)
}

async fn from_commit(revision: &str, args: &Args, context: &Context) -> Result<u8> {
    let mining = Mining {
        range: revision.to_owned(),
        out: "evals".into(),
        remembers: false,
        ..mine::mining(&args.path, args.model.clone(), &args.checking, context)?
    };
    let mined = mine::mine(mining, &args.checking, context).await?;
    let Some(task) = mined.tasks.first() else {
        let why = mined
            .rejected
            .first()
            .map_or("it was not tried", |it| &it.reason);
        let error = Error::new(Code::Usage, format!("`{revision}` is no task: {why}"));
        return Err(error
            .hint("`evalctl mine` finds the commits that are")
            .into());
    };
    let next = [
        format!("read the prompt in {}", task.path),
        "run `evalctl run`".into(),
    ];
    tell(
        json!({ "detected": [], "tasks": mined.tasks }),
        String::new(),
        &mined.written,
        &next,
        context,
    )
}

async fn draft(args: Args, context: &Context) -> Result<u8> {
    let mut subject = args.path.canonicalize()?;
    if subject.ends_with("SKILL.md") {
        subject.pop();
    }
    let project = mine::project_at(".".as_ref(), context)?;
    let Some(model) = args.model.or(any_model(&project)?) else {
        context.output.warn(
            "there is no model to write evals, so this is a scaffold to fill in; --model names one",
        );
        return match spec::lint_skill(&subject) {
            Ok(linted) if subject.is_dir() => {
                write(&spec::draft_skill_evals(&linted.skill), &subject, context)
            }
            _ => write(&scaffold::starter(), &project.root, context),
        };
    };
    let drafting = Drafting {
        project,
        subject,
        model: model.clone(),
        sandbox: args.checking.sandbox(),
        jobs: args.checking.jobs,
        trust: context.trust.clone(),
    };
    let options = runtime::options(&args.checking.consent, runtime::slow_steps(context.output))?;
    let drafted = Box::pin(drafting.run(options)).await?;
    let mut text = String::from_iter(
        drafted
            .dropped
            .iter()
            .map(|it| format!("Dropped {}\n", one_line(it))),
    );
    if drafted.evals.is_empty() {
        let error = Error::new(
            Code::Provider,
            format!("none of the cases that {model} wrote held up\n{text}"),
        );
        return Err(error.hint("try another --model").into());
    }
    text += &format!(
        "{} model-written. They measure whether agents obey the file, not whether it is useful.\n",
        plural(drafted.evals.len(), "eval")
            + if drafted.evals.len() == 1 {
                " is"
            } else {
                " are"
            }
    );
    let next = [
        "read them, and delete those that you disagree with".into(),
        "run `evalctl run`".into(),
    ];
    let result = json!({ "model": model, "evals": drafted.evals, "dropped": drafted.dropped });
    tell(result, text, &drafted.written, &next, context)
}
