//! What a command or a study asks of the planner, beyond what the files say.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::trust::Trust;
use evalctl_record::{DiagnosticArm, Study};
use evalctl_spec::{Budget, HarnessChoice, Measure, Profile, Project, RunSettings, SandboxKind};

/// Whatever is set here beats the profile, the eval and the project, in that order.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    pub mode: Mode,
    /// The profile to apply, by name.
    pub profile: Option<String>,
    /// With no profile named, apply the project's profile for CI.
    pub in_ci: bool,
    /// The environments to run, by name; all when empty.
    pub environments: Vec<String>,
    /// The harnesses to use in place of those in the files.
    pub harnesses: Vec<HarnessChoice>,
    pub diagnostics: Vec<DiagnosticArm>,
    /// As `provider/model`.
    pub judge: Option<String>,
    pub runs: Option<u32>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
    /// Use the user's own running Compose projects.
    pub attach: bool,
    /// Leave each attempt's Compose project up.
    pub keep_running: bool,
    /// Let the real hosts and servers answer in place of their recordings, and write those anew.
    pub record_mocks: bool,
    pub fail_fast: bool,
    pub until_clear: bool,
    /// The evals that share a variant give one verdict.
    pub suite: bool,
    /// Decide every eval by this measure, whatever its file says.
    pub measure: Option<Measure>,
    /// Take stored attempts where their fingerprints match.
    pub reuse: Option<Reuse>,
    /// Let the run pass though some of what was asked for could not be loaded.
    pub allow_partial: bool,
    /// A label for the run.
    pub note: Option<String>,
    /// For the whole run.
    pub budget: Budget,
    /// The user's say on what the project may do beyond its sandbox.
    pub trust: Trust,
    /// `sandbox` or `attach` came from a stored run. A project could ship one, so they are not the
    /// user's own say.
    pub has_stored_choices: bool,
    /// The run goes on with the images that it began with, however old they are by now.
    pub is_resumed: bool,
    /// The plan is a step of this study.
    pub study: Option<Study>,
}

/// What a run that reuses attempts needs to know.
#[derive(Clone, Debug)]
pub struct Reuse {
    /// The command that asks the same question on fresh attempts only.
    pub confirm_command: String,
}

/// Where the work that is graded comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Agents do it, with their real providers.
    #[default]
    Live,
    /// Agents do it, with a scripted model that applies each eval's solution.
    Rehearsal,
    /// It was stored by an earlier run. No agent runs, so the plan serves only to start sandboxes
    /// for checks.
    Regrade { ask_judge: bool },
}

impl Mode {
    pub fn runs_agents(self) -> bool {
        matches!(self, Self::Live | Self::Rehearsal)
    }

    pub fn asks_judge(self) -> bool {
        matches!(self, Self::Live | Self::Regrade { ask_judge: true })
    }
}

impl PlanOptions {
    /// The profile that applies, with its name. Without one, it is a profile that sets nothing.
    pub(super) fn find_profile(&self, project: &Project) -> Result<(Option<String>, Profile)> {
        match project.profile(self.profile.as_deref(), self.in_ci)? {
            // A study decides for itself when to stop, and which of its runs is worth keeping.
            Some((name, profile)) if self.study.is_some() => {
                let profile = Profile {
                    until_clear: None,
                    fail_fast: None,
                    record: None,
                    ..profile.clone()
                };
                Ok((Some(name.to_owned()), profile))
            }
            Some((name, profile)) => Ok((Some(name.to_owned()), profile.clone())),
            None => Ok((None, Profile::default())),
        }
    }

    /// The options that an eval's file can set too.
    pub(super) fn run_settings(&self) -> RunSettings {
        RunSettings {
            harness: self.harnesses.clone(),
            runs: self.runs,
            timeout: self.timeout,
            retries: self.retries,
            ..RunSettings::default()
        }
    }
}
