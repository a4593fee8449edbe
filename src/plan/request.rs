//! What the user asks of a run, beyond what the files say.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::spec::{self, Budget, Filter, HarnessChoice, RunSettings, SandboxKind};

/// The flags that shape a run. They are kept with it, so that `--resume` can plan the same run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Request {
    /// Eval files or folders [default: the project's `include`]
    pub paths: Vec<PathBuf>,
    /// Only evals whose name holds this text, or matches this glob
    #[arg(long, value_name = "NAME", help_heading = "What runs")]
    pub filter: Vec<String>,
    /// Only evals with this tag
    #[arg(long, value_delimiter = ',', help_heading = "What runs")]
    pub tag: Vec<String>,
    /// Only this environment: `control`, or a variant's name
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "What runs")]
    pub env: Vec<String>,
    /// Use this harness instead of those in the files
    #[arg(long, value_name = "AGENT[:MODEL]", value_delimiter = ',', value_parser = harness_name, help_heading = "What runs")]
    pub harness: Vec<String>,
    /// Repeats of each case in each cell [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "What runs")]
    pub runs: Option<u32>,
    /// Apply [profiles.NAME] of evalctl.toml [default: `ci`, when CI is set]
    #[arg(long, value_name = "NAME", help_heading = "What runs")]
    pub profile: Option<String>,
    /// Use a scripted model that applies each eval's solution: no key, no cost, and no result
    #[arg(long, help_heading = "What runs")]
    pub rehearse: bool,
    /// Run no agent, and grade the working tree's difference from this git ref
    #[arg(long, value_name = "REF", conflicts_with_all = ["rehearse", "against"], help_heading = "What runs")]
    pub base: Option<String>,
    /// Give the control each variant's skill as it was at this git ref
    #[arg(long, value_name = "REF", help_heading = "What runs")]
    pub against: Option<String>,
    /// Use this judge instead of the one in evalctl.toml
    #[arg(long, value_name = "PROVIDER/MODEL", help_heading = "What runs")]
    pub judge: Option<String>,
    /// Arguments for the runner of each `tests` check
    #[arg(last = true, value_name = "RUNNER_ARGS")]
    pub runner_args: Vec<String>,

    /// Where attempts run [default: docker]
    #[arg(long, value_enum, help_heading = "How it runs")]
    #[serde(with = "sandbox_name")]
    pub sandbox: Option<SandboxKind>,
    /// Attempts at once [default: 4]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024), help_heading = "How it runs")]
    pub jobs: Option<u32>,
    /// The agent's time for one attempt, such as 90s or 15m [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = spec::parse_duration, help_heading = "How it runs")]
    pub timeout: Option<Duration>,
    /// Further tries for an attempt that a provider, sandbox or agent fault ended [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10), help_heading = "How it runs")]
    pub retries: Option<u32>,
    /// Use the Compose services that are already running, and never stop them; only with the `none` harness
    #[arg(long, help_heading = "How it runs")]
    pub attach: bool,
    /// Leave each attempt's Compose services running, and print how to get in
    #[arg(long, conflicts_with = "attach", help_heading = "How it runs")]
    pub keep_running: bool,

    /// Start no more attempts after one fails or errors; a control's failures do not count
    #[arg(long, help_heading = "When it stops")]
    pub fail_fast: bool,
    /// Run rounds until each comparison is clear, with --runs as the cap [default cap: 100]
    #[arg(long, conflicts_with = "fail_fast", help_heading = "When it stops")]
    pub until_clear: bool,
    /// The most that the run may cost, judge included
    #[arg(long, value_name = "USD", value_parser = Request::dollars, help_heading = "When it stops")]
    pub budget_usd: Option<f64>,
    /// The most tokens that the run may use, judge included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "When it stops")]
    pub budget_tokens: Option<u64>,
    /// The most attempts that the run may start, retries included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "When it stops")]
    pub budget_attempts: Option<u64>,
    /// The longest that the run may take
    #[arg(long, value_name = "TIME", value_parser = spec::parse_duration, help_heading = "When it stops")]
    pub budget_time: Option<Duration>,

    /// Run the control against itself, to see what noise looks like
    #[arg(long, help_heading = "Diagnostic arms")]
    pub twin: bool,
    /// Add each variant's skill with its text replaced by filler of the same length
    #[arg(long, help_heading = "Diagnostic arms")]
    pub placebo: bool,
    /// Add each variant's skill with the prompt telling the agent to use it
    #[arg(long, help_heading = "Diagnostic arms")]
    pub prompted: bool,
    /// Add each variant's skill as an always-on rule
    #[arg(long, help_heading = "Diagnostic arms")]
    pub as_rule: bool,
}

impl Request {
    /// Reads the value of `--budget-usd`.
    pub fn dollars(text: &str) -> Result<f64, String> {
        let amount = text.trim_start_matches('$').parse::<f64>().ok();
        amount
            .filter(|usd| usd.is_finite() && *usd > 0.0)
            .ok_or_else(|| "write an amount above 0, such as 5 or 0.50".into())
    }

    pub fn filter(&self) -> Filter {
        Filter { names: self.filter.clone(), tags: self.tag.clone() }
    }

    pub fn budget(&self) -> Budget {
        Budget {
            attempts: self.budget_attempts,
            tokens: self.budget_tokens,
            usd: self.budget_usd,
            time: self.budget_time,
        }
    }

    pub(super) fn settings(&self) -> RunSettings {
        RunSettings {
            harness: self.harness.iter().filter_map(|name| name.parse().ok()).collect(),
            runs: self.runs,
            timeout: self.timeout,
            retries: self.retries,
            ..RunSettings::default()
        }
    }

    /// This request with the pace and budget of `later`, or `None` if `later` asks for anything else.
    pub fn resumed_with(&self, later: &Self) -> Option<Self> {
        let pace = |base: &Self, from: &Self| Self {
            jobs: from.jobs.or(base.jobs),
            retries: from.retries.or(base.retries),
            budget_usd: from.budget_usd.or(base.budget_usd),
            budget_tokens: from.budget_tokens.or(base.budget_tokens),
            budget_attempts: from.budget_attempts.or(base.budget_attempts),
            budget_time: from.budget_time.or(base.budget_time),
            ..base.clone()
        };
        // Repeating the first command with --resume added is the natural thing to type, so equal flags are fine.
        let fields = |request: &Self| serde_json::to_value(Self { paths: Vec::new(), ..request.clone() }).ok();
        let (merged, unset) = (pace(self, later), fields(&Self::default())?);
        let (asked, kept) = (fields(later)?, fields(&merged)?);
        let agrees = |(name, value): (&String, &serde_json::Value)| *value == unset[name] || *value == kept[name];
        asked.as_object()?.iter().all(agrees).then_some(merged)
    }
}

fn harness_name(text: &str) -> Result<String, String> {
    text.parse::<HarnessChoice>().map(|choice| choice.to_string())
}

mod sandbox_name {
    use clap::ValueEnum;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use crate::spec::SandboxKind;

    pub fn serialize<S: Serializer>(kind: &Option<SandboxKind>, serializer: S) -> Result<S::Ok, S::Error> {
        kind.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SandboxKind>, D::Error> {
        let name = Option::<String>::deserialize(deserializer)?;
        name.map(|name| SandboxKind::from_str(&name, false).map_err(D::Error::custom)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resume_may_change_pace_and_budget_and_nothing_else() {
        let first = Request { runs: Some(5), budget_usd: Some(1.0), jobs: Some(2), ..Request::default() };

        let richer = first.resumed_with(&Request { budget_usd: Some(3.0), ..Request::default() }).unwrap();
        assert_eq!(richer, Request { budget_usd: Some(3.0), ..first.clone() });
        assert_eq!(first.resumed_with(&first), Some(first.clone()));
        assert_eq!(first.resumed_with(&Request { runs: Some(6), ..Request::default() }), None);
        assert_eq!(first.resumed_with(&Request { rehearse: true, ..Request::default() }), None);
    }
}
