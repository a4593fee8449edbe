//! The flags that shape a run, and what they ask of the planner.

use std::path::PathBuf;
use std::time::Duration;

use evalctl_engine::plan::{Mode, PlanOptions, Reuse, Selection};
use evalctl_record::DiagnosticArm;
use evalctl_spec::{self as spec, Budget, Filter, HarnessChoice};
use serde::{Deserialize, Serialize};

use crate::flags::{SandboxFlag, dollars, job_count};

// They are stored with each run for `--resume`, so a field keeps its name and its form in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct RunFlags {
    /// Eval files or folders [default: the project's `include`]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub shared: SharedFlags,
    /// Only this environment: `control`, or a variant's name
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "What runs"
    )]
    pub env: Vec<String>,
    /// Repeats of each case in each cell [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "What runs")]
    pub runs: Option<u32>,
    /// Give one verdict for all the evals that share a variant
    #[arg(long, help_heading = "What runs")]
    pub suite: bool,
    /// Run no agent, and grade the working tree's difference from this git ref
    #[arg(long, value_name = "REF", conflicts_with_all = ["rehearse", "against"], help_heading = "What runs")]
    pub base: Option<String>,
    /// Does it help? Compare each eval with and without this rule file, skill, folder of skills,
    /// plugin or MCP file
    #[arg(
        long = "try",
        value_name = "PATH",
        conflicts_with = "base",
        help_heading = "What runs"
    )]
    pub tried: Option<PathBuf>,
    /// Run only what differs from this git ref, with the older version as the control; without
    /// --runs, fail only if a case broke
    #[arg(long, value_name = "REF", help_heading = "What runs")]
    pub against: Option<String>,
    /// Reach the real hosts and MCP servers that mocks replay, and write their recordings anew
    #[arg(long, help_heading = "What runs")]
    pub record_mocks: bool,
    /// Arguments for the runner of each `tests` check
    #[arg(last = true, value_name = "RUNNER_ARGS")]
    pub runner_args: Vec<String>,
    /// Use the Compose services that are already running, and never stop them; only with the `none`
    /// harness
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
    /// No flag sets it. It marks a run that began before scores existed, through every later
    /// resume.
    #[arg(skip)]
    pub by_pass_rate: bool,
    /// No flag sets it. It marks a study whose edits come from a command.
    #[arg(skip)]
    pub has_proposer: bool,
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

// Those that `ablate` and `improve` take too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct SharedFlags {
    /// Only evals whose name or path holds this text, in any case; `*` stands for any text. May be
    /// repeated
    #[arg(long, short, value_name = "TEXT", help_heading = "What runs")]
    pub filter: Vec<String>,
    /// Only evals with this tag. May be repeated
    #[arg(long, short, value_delimiter = ',', help_heading = "What runs")]
    pub tag: Vec<String>,
    /// Use this harness instead of those in the files
    #[arg(long, value_name = "AGENT[:MODEL]", value_delimiter = ',', value_parser = harness_name, help_heading = "What runs")]
    pub harness: Vec<String>,
    /// Apply [profiles.NAME] of evalctl.toml [default: `ci`, when CI is set]
    #[arg(long, value_name = "NAME", help_heading = "What runs")]
    pub profile: Option<String>,
    /// Use a scripted model that applies each eval's solution: no key, no cost, and no result
    #[arg(long, help_heading = "What runs")]
    pub rehearse: bool,
    /// Take stored attempts whose inputs are unchanged, and pay only for the rest; the verdict is
    /// provisional
    #[arg(long, help_heading = "What runs")]
    pub reuse: bool,
    /// Let the run pass though some cases or skills cannot be loaded, and are left out
    #[arg(long, help_heading = "What runs")]
    pub allow_partial: bool,
    /// Label the run, for history and reports
    #[arg(long, value_name = "TEXT", value_parser = note, help_heading = "Output")]
    pub note: Option<String>,
    /// Use this judge instead of the one in evalctl.toml
    #[arg(long, value_name = "PROVIDER/MODEL", help_heading = "What runs")]
    pub judge: Option<String>,
    /// Where attempts run [default: docker]
    #[arg(long, value_enum, help_heading = "How it runs")]
    pub sandbox: Option<SandboxFlag>,
    /// Attempts at once [default: as many as the engine has memory for, usually 4]
    #[arg(short, long, value_name = "N", value_parser = job_count(), help_heading = "How it runs")]
    pub jobs: Option<usize>,
    /// The agent's time for one attempt, such as 90s or 15m [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = spec::parse_duration, help_heading = "How it runs")]
    pub timeout: Option<Duration>,
    /// Further tries for an attempt that a provider, sandbox or agent fault ended [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10), help_heading = "How it runs")]
    pub retries: Option<u32>,
    /// The most that the run may cost, judge included
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "When it stops")]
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
}

impl RunFlags {
    pub fn selection(&self, config: Option<PathBuf>) -> Selection {
        Selection {
            paths: self.paths.clone(),
            config,
            filter: Filter {
                names: self.shared.filter.clone(),
                tags: self.shared.tag.clone(),
            },
            base: self.base.clone(),
            tried: self.tried.clone(),
            against: self.against.clone(),
            runner_args: self.runner_args.clone(),
        }
    }

    pub fn plan_options(&self) -> PlanOptions {
        let diagnostics = [
            (self.twin, DiagnosticArm::Control),
            (self.placebo, DiagnosticArm::Placebo),
            (self.prompted, DiagnosticArm::Prompted),
            (self.as_rule, DiagnosticArm::AsRule),
        ];
        PlanOptions {
            mode: if self.shared.rehearse {
                Mode::Rehearsal
            } else {
                Mode::Live
            },
            profile: self.shared.profile.clone(),
            environments: self.env.clone(),
            // Each name was checked when its flag was parsed.
            harnesses: self
                .shared
                .harness
                .iter()
                .filter_map(|name| name.parse().ok())
                .collect(),
            diagnostics: diagnostics
                .into_iter()
                .filter(|(is_given, _)| *is_given)
                .map(|(_, kind)| kind)
                .collect(),
            judge: self.shared.judge.clone(),
            record_mocks: self.record_mocks,
            runs: self.runs,
            timeout: self.shared.timeout,
            retries: self.shared.retries,
            sandbox: self.shared.sandbox.map(Into::into),
            jobs: self.shared.jobs,
            attach: self.attach,
            keep_running: self.keep_running,
            fail_fast: self.fail_fast,
            until_clear: self.until_clear,
            suite: self.suite,
            allow_partial: self.shared.allow_partial,
            reuse: if self.shared.reuse {
                Some(Reuse {
                    confirm_command: command_without_reuse(),
                })
            } else {
                None
            },
            note: self.shared.note.clone(),
            budget: Budget {
                attempts: self.shared.budget_attempts,
                tokens: self.shared.budget_tokens,
                usd: self.shared.budget_usd,
                time: self.shared.budget_time,
                is_default: false,
            },
            ..PlanOptions::default()
        }
    }
}

fn harness_name(text: &str) -> Result<String, String> {
    text.parse::<HarnessChoice>()
        .map(|choice| choice.to_string())
}

fn note(text: &str) -> Result<String, String> {
    const MOST_CHARACTERS: usize = 200;
    let text = text.trim();
    if text.is_empty() || text.chars().count() > MOST_CHARACTERS {
        return Err(format!("write from 1 to {MOST_CHARACTERS} characters"));
    }
    Ok(text.to_owned())
}

/// This process's own command, as it would be typed to run every attempt afresh.
fn command_without_reuse() -> String {
    let mut words = vec!["evalctl".to_owned()];
    let mut is_for_runner = false;
    for word in std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
    {
        is_for_runner |= word == "--";
        if is_for_runner || !matches!(word.as_str(), "--reuse" | "--json") {
            words.push(word);
        }
    }
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
