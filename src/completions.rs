//! `evalctl completions`: a shell's completion script.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Context};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell to complete for
    shell: Shell,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "evalctl", &mut script);
    let script = String::from_utf8(script)?;
    context.output.result(
        &serde_json::json!({ "shell": args.shell.to_string(), "script": script }),
        || script,
    )?;
    Ok(0)
}
