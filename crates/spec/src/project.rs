//! The project: its root, and the settings of `evalctl.toml`.

use std::collections::BTreeMap;

use std::path::PathBuf;

use std::time::Duration;

use evalctl_base::error::{Code, Error};
use evalctl_base::settings::{DefaultBudget, UserSettings};
use evalctl_base::tree::Tree;
use evalctl_base::trust::Ask;
use indexmap::IndexMap;
use serde::Serialize;

use super::{FILES_DIR, Gate, HarnessChoice, Location, hash};

/// The name of the project's settings file.
pub const CONFIG_FILE: &str = "evalctl.toml";

/// A project's settings. Without `evalctl.toml`, all but `root` have their defaults.
#[derive(Clone, Debug, Default)]
pub struct Project {
    /// Absolute: the folder of `evalctl.toml`, else the git root, else the current folder.
    pub root: PathBuf,
    /// The settings file, if there is one.
    pub config: Option<PathBuf>,
    /// Where evals are looked for when no path is given; the root when empty.
    pub include: Vec<PathBuf>,
    /// What an eval, a profile or a flag may override.
    pub settings: RunSettings,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
    /// For the whole run.
    pub budget: Budget,
    /// The evals that share a variant give one verdict.
    pub suite: bool,
    /// Already merged into each eval's.
    pub gate: Gate,
    pub docker: DockerSettings,
    pub kubernetes: KubernetesSettings,
    pub judge: JudgeSettings,
    /// Where `[judge]` names its model.
    pub judge_at: Location,
    pub analysis: AnalysisSettings,
    pub providers: IndexMap<String, ProviderSettings>,
    /// By model.
    pub prices: IndexMap<String, Price>,
    pub harnesses: IndexMap<String, CommandHarness>,
    pub profiles: IndexMap<String, Profile>,
    /// The profile that applies when `CI` is set: `ci_profile`, else the one named `ci`. It is in
    /// `profiles`.
    pub ci_profile: Option<String>,
    /// The names under `[environments]`.
    pub environments: Vec<String>,
    /// How long cached `setup` and moving image tags are used before they are made or pulled again.
    pub cache_days: Option<f64>,
    /// What the files that were loaded take from beyond the project.
    pub asks: Vec<Ask>,
    /// The paths that were left out of their folders because git ignores them.
    pub ignored: Vec<String>,
}

impl Project {
    /// The profile that was asked for by name, else the one for CI if `ci`.
    pub fn profile(
        &self,
        name: Option<&str>,
        ci: bool,
    ) -> anyhow::Result<Option<(&str, &Profile)>> {
        let name = match (name, &self.ci_profile) {
            (Some(name), _) => name,
            (None, Some(name)) if ci => name.as_str(),
            _ => return Ok(None),
        };
        if let Some((name, profile)) = self.profiles.get_key_value(name) {
            return Ok(Some((name, profile)));
        }
        let hint = super::choices(name, self.profiles.keys().map(String::as_str))
            .unwrap_or_else(|| format!("add [profiles.{name}] to {CONFIG_FILE}"));
        let error = Error::new(Code::NotFound, format!("there is no profile `{name}`"));
        Err(error.hint(hint).into())
    }
}

/// Settings that `evalctl.toml`, an eval, a profile and the flags can each give.
#[derive(Clone, Debug, Default)]
pub struct RunSettings {
    /// Empty when unset.
    pub harness: Vec<HarnessChoice>,
    pub runs: Option<u32>,
    /// For the agent, over all turns of an attempt.
    pub timeout: Option<Duration>,
    /// `attempts` and `time` are never set here: an attempt's time is `timeout`.
    pub attempt_budget: Budget,
    /// How many more tries an attempt gets after an `error`.
    pub retries: Option<u32>,
}

impl RunSettings {
    /// These settings, with what they leave unset taken from `fallback`:
    /// `flags.or(profile).or(eval).or(project)`.
    pub fn or(&self, fallback: &Self) -> Self {
        let harness = if self.harness.is_empty() {
            &fallback.harness
        } else {
            &self.harness
        };
        Self {
            harness: harness.clone(),
            runs: self.runs.or(fallback.runs),
            timeout: self.timeout.or(fallback.timeout),
            attempt_budget: self.attempt_budget.or(fallback.attempt_budget),
            retries: self.retries.or(fallback.retries),
        }
    }
}

/// The most that a run or an attempt may spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Budget {
    pub attempts: Option<u64>,
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    pub time: Option<Duration>,
    /// No flag or file of the project set it.
    pub is_default: bool,
}

impl Budget {
    /// For an open-ended paid run that has no budget: that of the user's settings, or else ours.
    pub fn of_user() -> Result<Self, Error> {
        const USD: f64 = 25.0;
        /// This holds a model that has no price.
        const TOKENS: u64 = 100_000_000;
        let DefaultBudget {
            usd,
            tokens,
            attempts,
        } = UserSettings::load()?.budget;
        let is_unset = usd.is_none() && tokens.is_none() && attempts.is_none();
        let usd = if is_unset { Some(USD) } else { usd };
        Ok(Self {
            attempts,
            tokens: tokens.or(usd.map(|usd| (usd / USD * TOKENS as f64).ceil() as u64)),
            usd,
            time: None,
            is_default: true,
        })
    }

    pub fn or(self, fallback: Self) -> Self {
        Self {
            attempts: self.attempts.or(fallback.attempts),
            tokens: self.tokens.or(fallback.tokens),
            usd: self.usd.or(fallback.usd),
            time: self.time.or(fallback.time),
            is_default: false,
        }
    }
}

/// Where attempts run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxKind {
    /// A fresh container for each attempt
    #[default]
    Docker,
    /// A temporary folder on this machine, which isolates nothing
    Local,
    /// Docker when an engine answers, else local
    Auto,
    /// A fresh pod for each attempt
    Kubernetes,
}

/// `[docker]`.
#[derive(Clone, Debug, Default)]
pub struct DockerSettings {
    pub host: Option<String>,
    pub context: Option<String>,
    pub build_network: Option<String>,
    /// Such as `linux/amd64`.
    pub platform: Option<String>,
}

/// `[kubernetes]`.
#[derive(Clone, Debug, Default)]
pub struct KubernetesSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// Where prepared images are pushed, for the cluster to pull.
    pub registry: Option<String>,
    pub image_pull_secret: Option<String>,
    /// Start even where the deny-all NetworkPolicy cannot be shown to hold.
    pub allow_open_network: bool,
}

/// `[judge]`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JudgeSettings {
    /// `provider/model`.
    pub model: Option<String>,
    pub threshold: Option<f64>,
    pub votes: Option<u32>,
}

/// `[analysis]`.
#[derive(Clone, Debug, Default)]
pub struct AnalysisSettings {
    /// `provider/model`.
    pub model: Option<String>,
}

/// `[providers.NAME]`: a new provider, or changes to a built-in one.
#[derive(Clone, Debug, Default)]
pub struct ProviderSettings {
    pub key_env: Option<String>,
    /// A valid URL, `https` unless it is on loopback.
    pub base_url: Option<String>,
    /// The wire format that it speaks, for `model` to make sense of.
    pub api: Option<String>,
    /// The header that carries the key.
    pub header: Option<String>,
    pub at: Location,
}

/// `[prices.MODEL]`, in USD for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    pub cache_write_1h: Option<f64>,
}

/// `[harnesses.NAME]`: a command that takes the prompt on standard input and prints its final
/// message.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CommandHarness {
    /// A shell command. Words that name files of the project are rewritten to start with
    /// [`FILES_DIR`].
    pub command: String,
    /// Those files, and any listed under `files`. They go in a folder outside the workspace.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// It gets their placeholder keys, and may reach their hosts.
    pub providers: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// It speaks the Agent Client Protocol on standard input and output instead.
    pub acp: bool,
    #[serde(skip)]
    pub description: Option<String>,
    #[serde(skip)]
    pub at: Location,
}

impl CommandHarness {
    /// The command once `files` are in `files_dir`.
    pub fn command_in(&self, files_dir: &str) -> String {
        let quoted = shlex::try_quote(files_dir).unwrap_or(files_dir.into());
        self.command.replace(FILES_DIR, &quoted)
    }

    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// `[profiles.NAME]`. It beats the eval and the project, and a flag beats it.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub settings: RunSettings,
    pub filter: super::Filter,
    /// The environments to run, by name; all when empty.
    pub env: Vec<String>,
    /// For the whole run.
    pub budget: Budget,
    /// `false` runs the variants without their control, as plain evals.
    pub compare: Option<bool>,
    /// `false` runs only the control.
    pub variants: Option<bool>,
    /// Copy the run to `.history/` when it ends.
    pub record: Option<&'static str>,
    pub until_clear: Option<bool>,
    pub fail_fast: Option<bool>,
    pub jobs: Option<usize>,
    pub sandbox: Option<SandboxKind>,
    pub at: Location,
}
