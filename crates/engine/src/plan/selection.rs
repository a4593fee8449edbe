//! Which evals a run is about, and the changes that are made to them before they are planned.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_spec::{self as spec, Filter, Loaded};

use super::PlanOptions;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Eval files or folders; the project's `include` when empty.
    pub paths: Vec<PathBuf>,
    /// The settings file, where it is not the nearest `evalctl.toml`.
    pub config: Option<PathBuf>,
    pub filter: Filter,
    /// Grade the working tree's difference from this git ref, with no agent.
    pub base: Option<String>,
    /// Compare each eval with and without what is at this path.
    pub tried: Option<PathBuf>,
    /// Keep only the evals that differ from this git ref, with the older version as the control.
    pub against: Option<String>,
    /// Passed to the runner of each `tests` check.
    pub runner_args: Vec<String>,
}

impl Selection {
    /// Loads the evals. Where the filter is silent, that of the profile in `options` chooses.
    pub fn load(&self, options: &PlanOptions) -> Result<Loaded> {
        let config = self.config.as_deref();
        let project = spec::load_project(&self.paths, config)?;
        let (_, profile) = options.find_profile(&project)?;

        let mut loaded = spec::load(
            &self.paths,
            config,
            &self.filter.or(&profile.filter),
            &options.trust,
        )?;
        if let Some(reference) = &self.base {
            loaded.test_change_since(reference)?;
        }
        let tried = self
            .tried
            .as_ref()
            .map(|path| loaded.try_path(path))
            .transpose()?;
        if let Some(reference) = &self.against {
            loaded.compare_with(reference, tried.as_deref())?;
        }
        if !loaded.evals.is_empty() {
            loaded.pass_to_runners(&self.runner_args)?;
        }
        Ok(loaded)
    }
}
