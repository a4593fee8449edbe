//! `evalctl init`: writes a working project.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_spec::scaffold;
use serde_json::json;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Turn a real fix into an eval: its parent is the workspace, its tests are hidden checks, the
    /// rest is the solution
    #[arg(long, value_name = "REV")]
    from_commit: Option<String>,
    /// Write the small example, even where a test suite is found
    #[arg(long, conflicts_with = "from_commit")]
    example: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let scaffold = match &args.from_commit {
        Some(revision) => scaffold::from_commit(&args.folder, revision)?,
        None if args.example => scaffold::starter(),
        None => scaffold::detected(&args.folder)?.unwrap_or_else(scaffold::starter),
    };
    let written = scaffold.write(&args.folder)?;
    let result =
        json!({ "detected": scaffold.detected, "written": written, "next": scaffold.next });
    context.output.result(&result, || {
        let found = scaffold
            .detected
            .iter()
            .map(|kind| format!("Found a {kind} project.\n"));
        let wrote = written
            .iter()
            .map(|path| format!("Wrote {}\n", path.escape_debug()));
        let next = scaffold
            .next
            .iter()
            .zip(1..)
            .map(|(step, number)| format!("  {number}. {step}\n"));
        found
            .chain(wrote)
            .chain(["\nNext:\n".into()])
            .chain(next)
            .collect()
    })?;
    Ok(0)
}
