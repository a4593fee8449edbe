//! `evalctl skill`: lints a skill, and tests it with and without itself.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_spec::{self as spec, Linted};
use serde_json::json;

use super::{Context, run};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each of PATHS is a skill's folder, a folder of skills, or an evals.json. With none, it is the current folder."
)]
#[group(skip)]
pub struct Args {
    /// Only lint the skill
    #[arg(long)]
    lint: bool,
    #[command(flatten)]
    run: run::Args,
}

pub async fn run(mut args: Args, context: &Context) -> Result<u8> {
    let paths = &mut args.run.flags.paths;
    if paths.is_empty() {
        paths.push(".".into());
    }
    let folders: Vec<_> = paths.iter().filter_map(|path| skill_folder(path)).collect();
    if folders.len() < paths.len() && (args.lint || !paths.iter().all(|path| spec::has_evals(path)))
    {
        let missing = paths
            .iter()
            .find(|path| skill_folder(path).is_none())
            .map(|path| path.display().to_string());
        let error = Error::new(
            Code::NotFound,
            format!("there is no SKILL.md in {}", missing.unwrap_or_default()),
        );
        return Err(error.hint("give the path of a skill's folder").into());
    }
    let linted = folders
        .iter()
        .map(|folder| spec::lint_skill(folder))
        .collect::<Result<Vec<_>>>()?;
    let untested: Vec<_> = linted
        .iter()
        .filter(|linted| !args.lint && !spec::has_evals(&linted.folder))
        .collect();
    if !args.lint && untested.is_empty() {
        // The run reports the rest, as it does for any skill that it loads.
        for advice in linted.iter().flat_map(|linted| &linted.advice) {
            context.output.warn(&advice.to_string());
        }
        return run::run(args.run, context).await;
    }
    let drafts = if args.run.dry_run {
        Vec::new()
    } else {
        untested
    };
    report(&linted, &drafts, context)?;
    Ok(0)
}

fn skill_folder(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let folder = if path.file_name()?.eq_ignore_ascii_case("SKILL.md") {
        path.parent()?
    } else {
        &path
    };
    if spec::is_skill_folder(folder) {
        Some(folder.to_owned())
    } else {
        None
    }
}

/// Prints the lint, and drafts evals for the skills that have none.
fn report(linted: &[Linted], untested: &[&Linted], context: &Context) -> Result<()> {
    let warnings: Vec<_> = linted
        .iter()
        .flat_map(|linted| linted.warnings.iter().chain(&linted.advice))
        .collect();
    for warning in &warnings {
        context.output.note(&format!("{}\n", warning.render()));
    }
    let mut written = Vec::new();
    let mut next = Vec::new();
    for linted in untested {
        let draft = spec::draft_skill_evals(&linted.skill);
        written.extend(
            draft
                .write(&linted.folder)?
                .into_iter()
                .map(|path| format!("{}/{path}", linted.label)),
        );
        next = draft.next;
    }
    let skills: Vec<_> = linted
        .iter()
        .map(|linted| linted.skill.name.as_str())
        .collect();
    let result =
        json!({ "skills": skills, "warnings": warnings, "written": written, "next": next });
    context.output.result(&result, || {
        let mut text = format!(
            "Linted {}: {}.\n",
            skills.join(", "),
            plural(warnings.len(), "warning")
        );
        for path in &written {
            text += &format!(
                "It has no evals, so {} is a draft of some.\n",
                path.escape_debug()
            );
        }
        for (step, number) in next.iter().zip(1..) {
            text += &format!("  {number}. {step}\n");
        }
        text
    })
}
