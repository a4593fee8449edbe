//! `evalctl report`: renders a run with a template.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::json;

use super::Context;
use crate::error::{Code, Error};
use crate::record::Record;
use crate::record::store::{LATEST, StoredRun};
use crate::report::{Template, text, trajectory};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// A built-in template, or the path of a Jinja file
    #[arg(short, long, value_name = "NAME", default_value = "summary", long_help = template_help())]
    template: String,
    /// Write to this file instead of standard output; for `atif`, to this folder, as <attempt>/trajectory.json
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
}

fn template_help() -> String {
    let lines = crate::report::TEMPLATES.iter().map(|template| format!("\n  {:9} {}", template.name, template.about));
    format!("A built-in template, or the path of a Jinja file\n{}", lines.collect::<String>())
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let template = Template::find(&args.template)?;
    let (run, record) = context.store()?.find(&args.run, &|warning| context.output.warn(warning))?;
    let Some(out) = &args.out else {
        let text = template.render(&run, &record)?;
        let document = json!({ "run_id": record.run_id, "template": args.template, "text": text });
        context.output.result(&document, || text)?;
        return Ok(0);
    };
    let files = match template.is_per_attempt() {
        true => write_trajectories(&run, &record, out)?,
        false => vec![write(out, &template.render(&run, &record)?)?],
    };
    let document = json!({ "run_id": record.run_id, "template": args.template, "files": files });
    context.output.result(&document, || match &files[..] {
        [file] => format!("Wrote {file}"),
        _ => format!("Wrote {} under {}", text::plural(files.len(), "file"), out.display()),
    })?;
    Ok(0)
}

fn write_trajectories(run: &StoredRun, record: &Record, folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for attempt in &record.attempts {
        if let Some(trajectory) = trajectory(run, record, attempt)? {
            files.push(write(
                &folder.join(attempt.id.to_string()).join("trajectory.json"),
                &format!("{trajectory:#}\n"),
            )?);
        }
    }
    if files.is_empty() {
        return Err(Error::new(Code::NotFound, format!("no attempt of run {} has a transcript", run.id)).into());
    }
    Ok(files)
}

fn write(path: &Path, text: &str) -> Result<String> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path.display().to_string())
}
