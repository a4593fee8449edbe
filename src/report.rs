//! `evalctl report`: renders a run with a template.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_record::store::LATEST;
use evalctl_report::Template;
use serde_json::json;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// A built-in template, or the path of a Jinja file
    #[arg(short, long, value_name = "NAME", default_value = "summary")]
    #[arg(long_help = template_help())]
    template: String,
    /// Write to this file instead of standard output; for `atif`, to this folder, as
    /// <attempt>/trajectory.json
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Write it although something in it looks like a credential
    #[arg(long)]
    allow_credentials: bool,
}

fn template_help() -> String {
    let lines = evalctl_report::TEMPLATES
        .iter()
        .map(|template| format!("\n  {:9} {}", template.name, template.about));
    format!(
        "A built-in template, or the path of a Jinja file\n{}",
        lines.collect::<String>()
    )
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let template = Template::find(&args.template)?;
    let (run, record) = context
        .store_holding(&args.run)?
        .find(&args.run, &|warning| context.output.warn(warning))?;
    if !args.allow_credentials {
        template.refuse_credentials(&run, &record)?;
    }
    let Some(out) = &args.out else {
        let text = template.render(&run, &record)?;
        let document = json!({ "run_id": record.run_id, "template": args.template, "text": text });
        context.output.result(&document, || text)?;
        return Ok(0);
    };
    let files = template.write(&run, &record, out)?;
    let files: Vec<_> = files
        .iter()
        .map(|file| file.display().to_string())
        .collect();
    let document = json!({ "run_id": record.run_id, "template": args.template, "files": files });
    context.output.result(&document, || match &files[..] {
        [file] => format!("Wrote {file}"),
        _ => format!(
            "Wrote {} under {}",
            plural(files.len(), "file"),
            out.display()
        ),
    })?;
    Ok(0)
}
