//! Flags that several commands share.

use clap::ValueEnum;
use evalctl_spec::{Filter, SandboxKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct FilterFlags {
    /// Only evals whose name or path holds this text, in any case; `*` stands for any text. May be
    /// repeated
    #[arg(long = "filter", short = 'f', value_name = "TEXT")]
    names: Vec<String>,
    /// Only evals with this tag. May be repeated
    #[arg(long = "tag", short = 't', value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
}

impl FilterFlags {
    pub fn to_filter(&self) -> Filter {
        Filter {
            names: self.names.clone(),
            tags: self.tags.clone(),
        }
    }
}

/// For the commands that start sandboxes for checks, and run no agent.
#[derive(Debug, clap::Args)]
pub struct CheckingFlags {
    /// Where checks run their commands [default: the project's; for a stored run, as in that run]
    #[arg(long, value_enum)]
    sandbox: Option<SandboxFlag>,
    /// Sandboxes at once [default: as many as the engine has memory for, usually 4]
    #[arg(short, long, value_name = "N", value_parser = job_count())]
    pub jobs: Option<usize>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST")]
    pub consent: Vec<String>,
}

impl CheckingFlags {
    pub fn sandbox(&self) -> Option<SandboxKind> {
        self.sandbox.map(SandboxKind::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SandboxFlag {
    /// A fresh container for each attempt
    Docker,
    /// A temporary folder on this machine, which isolates nothing
    Local,
    /// Docker when an engine answers, else local
    Auto,
    /// A fresh pod for each attempt
    Kubernetes,
}

impl From<SandboxFlag> for SandboxKind {
    fn from(flag: SandboxFlag) -> Self {
        match flag {
            SandboxFlag::Docker => Self::Docker,
            SandboxFlag::Local => Self::Local,
            SandboxFlag::Auto => Self::Auto,
            SandboxFlag::Kubernetes => Self::Kubernetes,
        }
    }
}

/// Reads the value of `--jobs`.
pub fn job_count() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=1024)
}

/// Reads the value of `--budget-usd`.
pub fn dollars(text: &str) -> Result<f64, String> {
    match text.trim_start_matches('$').parse::<f64>() {
        Ok(usd) if usd.is_finite() && usd > 0.0 => Ok(usd),
        _ => Err("write an amount above 0, such as 5 or 0.50".into()),
    }
}

/// Whether the `CI` variable says that this is a CI job.
pub fn is_in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
}
