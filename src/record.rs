//! `evalctl record`: copies a run to `.history/`.

use anyhow::Result;
use evalctl_record::store::{LATEST, Store};
use evalctl_report::{summary_markdown, text};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// Record it although something in it looks like a credential
    #[arg(long)]
    allow_credentials: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let store = context.store()?;
    let (run, record) = store.find(&args.run, &|warning| context.output.warn(warning))?;
    let recorded = store.record(
        &run,
        &record,
        &summary_markdown(&record),
        args.allow_credentials,
    )?;
    for warning in &recorded.warnings {
        context.output.warn(warning);
    }
    context.output.result(&recorded, || {
        let size = text::size(recorded.bytes);
        format!(
            "Recorded {} and its folder ({size}). Commit both with `git add .history`.",
            recorded.record
        )
    })?;
    Ok(0)
}

impl Context {
    /// The runs of the project that the current folder, or `--config`, belongs to.
    pub(super) fn store(&self) -> Result<Store> {
        Ok(Store::new(match &self.config {
            Some(config) => evalctl_spec::load_project(&[], Some(config))?.root,
            None => evalctl_spec::project_root(&std::env::current_dir()?),
        }))
    }
}
