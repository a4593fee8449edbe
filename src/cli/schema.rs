//! `evalctl schema`.

use anyhow::Result;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _context: &Context) -> Result<u8> {
    anyhow::bail!("this command is not built yet")
}
