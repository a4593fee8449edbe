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
    let is_unusable =
        |path: &&PathBuf| skill_folder(path).is_none() && (args.lint || !spec::has_evals(path));
    if let Some(missing) = paths.iter().find(is_unusable) {
        let error = Error::new(
            Code::NotFound,
            format!("there is no SKILL.md in {}", missing.display()),
        );
        return Err(error.hint("give the path of a skill's folder").into());
    }
    if !args.lint && paths.iter().any(|path| spec::has_evals(path)) {
        // The run reports the rest, as it does for any skill that it loads or leaves out.
        for linted in folders.iter().flat_map(|folder| spec::lint_skill(folder)) {
            for advice in &linted.advice {
                context.output.warn(&advice.to_string());
            }
        }
        let untested: Vec<_> = paths.iter().flat_map(|path| untested_in(path)).collect();
        paths.extend(untested);
        return run::run(args.run, context).await;
    }
    let linted = folders
        .iter()
        .map(|folder| spec::lint_skill(folder))
        .collect::<Result<Vec<_>>>()?;
    let drafts: &[Linted] = if args.lint || args.run.dry_run {
        &[]
    } else {
        &linted
    };
    report(&linted, drafts, context)?;
    // With a harness at hand a run was meant, and a job that tested nothing must not pass.
    if !args.lint && has_harness(&args, context)? {
        context
            .output
            .warn("nothing ran, since there are no evals yet");
        return Ok(2);
    }
    Ok(0)
}

fn has_harness(args: &Args, context: &Context) -> Result<bool> {
    let flags = &args.run.flags;
    let project = spec::load_project(&flags.paths, context.config.as_deref())?;
    Ok(!flags.shared.harness.is_empty()
        || flags.shared.profile.is_some()
        || !project.settings.harness.is_empty())
}

/// The skills in a folder of skills that have no evals of their own.
fn untested_in(folder: &Path) -> Vec<PathBuf> {
    if spec::is_skill_folder(folder) {
        return Vec::new();
    }
    let listings = [folder.read_dir(), folder.join("skills").read_dir()];
    let entries = listings.into_iter().flatten().flatten().flatten();
    let mut skills: Vec<_> = entries.map(|entry| entry.path()).collect();
    skills
        .retain(|path| !path.is_symlink() && spec::is_skill_folder(path) && !spec::has_evals(path));
    skills.sort();
    skills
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
fn report(linted: &[Linted], untested: &[Linted], context: &Context) -> Result<()> {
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
