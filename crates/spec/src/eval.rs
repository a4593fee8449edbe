//! An eval as the rest of the program sees it: validated, with every shorthand spelled out.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evalctl_base::tree::{Entry, Tree};
use indexmap::IndexMap;
use serde::Serialize;

use super::{Check, Environment, Location, RunSettings, VariantSettings, hash};
use crate::{Prompt, Script};

/// The name of the only case of an eval that lists none.
pub const DEFAULT_CASE: &str = "default";

/// One task, or one set of cases, with the environments to try it in.
#[derive(Clone, Debug, Default)]
pub struct Eval {
    /// Unique among the evals loaded together.
    pub name: String,
    /// The names under which earlier runs may have it.
    pub formerly: Vec<String>,
    /// Its file or folder from the project's root, with forward slashes. Never an absolute path.
    pub path: String,
    /// The folder on this host that its relative paths start from. Never stored.
    pub dir: PathBuf,
    pub format: EvalFormat,
    pub tags: Vec<String>,
    pub origin: Origin,
    /// At least one.
    pub cases: Vec<Case>,
    /// Only what the eval itself sets; see [`RunSettings::or`].
    pub settings: RunSettings,
    pub control: Environment,
    /// Each is the control with the variant merged in.
    pub variants: Vec<Environment>,
    /// What variants change beside the environment, by name. One that changes no more is absent.
    pub variant_settings: BTreeMap<String, VariantSettings>,
    /// The figure that decides a comparison's verdict.
    pub measure: Measure,
    /// Paths left out of the captured changes.
    pub ignore: super::Globs,
    /// Asked of the judge about pairs of attempts.
    pub questions: Vec<String>,
    /// The eval's gate, with what it leaves unset taken from `evalctl.toml`.
    pub gate: Gate,
    /// Leave the agent's processes running for the last turn's checks.
    pub keep_servers: bool,
    /// Grade in a fresh container that gets only the workspace's changes.
    pub fresh_grading: bool,
    /// The files and folders on this host that it was read from. Never stored.
    pub inputs: Arc<BTreeSet<PathBuf>>,
    /// What `--try` named, from the top of the repository or project, if it is in there.
    pub tried: Option<String>,
    /// Under `--against`, its control is an older version of its one variant.
    pub compares_versions: bool,
    pub at: Location,
}

impl Eval {
    /// The calls of MCP tools in all of its solutions.
    pub fn solution_calls(&self) -> impl Iterator<Item = &SolutionCall> {
        let turns = self.cases.iter().flat_map(|case| &case.turns);
        turns
            .filter_map(|turn| turn.solution.as_ref())
            .flat_map(|solution| &solution.calls)
    }

    /// The control, then each variant.
    pub fn environments(&self) -> impl Iterator<Item = &Environment> {
        std::iter::once(&self.control).chain(&self.variants)
    }

    /// What the variant of this name changes beside the environment, if anything.
    pub fn settings_of(&self, environment_name: &str) -> Option<&VariantSettings> {
        self.variant_settings.get(environment_name)
    }

    /// Every check of every turn of every case.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.cases.iter().flat_map(Case::checks)
    }

    /// An eval with no prompt is a plain test run, and always runs with the `none` harness.
    pub fn has_prompt(&self) -> bool {
        self.cases
            .iter()
            .flat_map(|case| &case.turns)
            .any(|turn| turn.prompt.is_some())
    }

    /// Covers all that can change an attempt's outcome: cases, environments and how they are
    /// graded. Names, tags, runs, baselines, the eval's own harnesses and the gate are left out.
    pub fn hash(&self) -> String {
        let cases: Vec<_> = self.cases.iter().map(Case::hash).collect();
        let environments: Vec<_> = self.environments().map(Environment::hash).collect();
        let changes: Vec<_> = self
            .variants
            .iter()
            .map(|variant| self.settings_of(&variant.name).and_then(hash::if_set))
            .collect();
        // Stored runs hold the shorter form's hash, so it stays for evals that need no more.
        if changes.iter().all(Option::is_none) {
            return hash::of(&(cases, environments, self.grading_hash()));
        }
        hash::of(&(cases, environments, self.grading_hash(), changes))
    }

    /// Covers the eval-wide settings that grade every attempt. With the hashes of its case and its
    /// environment, this identifies what one attempt was given.
    pub fn grading_hash(&self) -> String {
        hash::of(&serde_json::json!({
            "ignore": self.ignore,
            "keep_servers": self.keep_servers,
            "fresh_grading": self.fresh_grading,
        }))
    }
}

/// Where a generated eval came from. All is unset for one that a person wrote.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The commit that it was mined from.
    pub commit: Option<String>,
    /// When that was committed, as it is written.
    pub date: Option<String>,
    /// The model that wrote it.
    pub model: Option<String>,
}

/// The figure of an attempt that decides a comparison's verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Whether all of its deciding checks passed.
    #[default]
    Pass,
    /// The weighted share of its deciding checks that passed.
    Score,
}

/// The kind of file that an eval was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EvalFormat {
    /// `*.eval.toml` or `*.eval.yaml`. Every other format is another tool's, and never falls back
    /// to `local`.
    #[default]
    Evalctl,
    /// A skill's `evals/evals.json`.
    SkillEvals,
    /// A skill's list of queries with `should_trigger`.
    TriggerSet,
    /// Cases of `claude plugin eval`.
    PluginEval,
    Harbor,
}

/// One task of an eval.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Case {
    /// Unique in its eval; [`DEFAULT_CASE`] when the eval lists no cases.
    #[serde(skip)]
    pub name: String,
    /// The names under which earlier runs may have it.
    #[serde(skip)]
    pub formerly: Vec<String>,
    /// At least one. The eval's own checks are at the end of the last turn's.
    pub turns: Vec<Turn>,
    /// Put in the workspace after `setup` and before the baseline is taken.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    pub simulated_user: Option<Arc<crate::SimulatedUser>>,
    /// What was said before the first prompt.
    pub history: Option<Arc<crate::History>>,
    /// Already filled into the prompts and checks.
    #[serde(skip)]
    pub vars: IndexMap<String, String>,
    #[serde(skip)]
    pub at: Location,
}

impl Case {
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.turns.iter().flat_map(|turn| &turn.checks)
    }

    /// Every set of files that the case may put in a sandbox.
    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        let mut trees = Vec::from_iter(self.checks().filter_map(|it| it.kind.hidden_files()));
        for turn in &self.turns {
            if let Some(solution) = &turn.solution {
                trees.extend([&solution.files, &solution.system_files]);
            }
            if let Some(change) = &turn.change {
                trees.push(&change.files);
            }
            trees.push(&turn.prelude.files);
        }
        trees.extend(self.simulated_user.iter().map(|user| &user.files));
        trees.push(&self.files);
        trees.into_iter()
    }

    pub fn has_solution(&self) -> bool {
        self.turns.iter().any(|turn| turn.solution.is_some())
    }

    /// Covers prompts, files and checks. The solution is left out, since no agent ever sees it.
    pub fn hash(&self) -> String {
        hash::of(self)
    }

    /// Covers all that shapes the agent's work. That includes the checks between turns, which can
    /// end a conversation.
    pub fn task_hash(&self) -> String {
        let mut task = self.clone();
        if let Some(last_turn) = task.turns.last_mut() {
            // A simulated user goes on after the last prompt, unless that turn's own checks fail.
            let goes_on = self.simulated_user.is_some();
            last_turn
                .checks
                .retain(|check| goes_on && !check.whole_attempt);
        }
        hash::of(&task)
    }

    /// Covers the checks that run once the agent has stopped, which is all that [`Self::task_hash`]
    /// leaves out.
    pub fn final_checks_hash(&self) -> String {
        hash::of(&self.turns.last().map(|turn| &turn.checks))
    }

    pub fn solution_hash(&self) -> String {
        let solutions: Vec<_> = self.turns.iter().map(|turn| &turn.solution).collect();
        hash::of(&solutions)
    }
}

/// One prompt of a conversation, and what must hold after it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Turn {
    /// `None` only in an eval with no prompt, whose cases have one turn.
    pub prompt: Option<Prompt>,
    pub checks: Vec<Check>,
    #[serde(skip)]
    pub solution: Option<Solution>,
    pub prelude: Prelude,
    /// The agent starts this turn with no memory of the earlier ones.
    pub new_conversation: bool,
    /// The agent's time for this turn alone. The attempt's timeout holds too.
    pub timeout: Option<Duration>,
    /// The change under test, from `--base`. It is applied as if the agent had made it.
    pub change: Option<WorkingChange>,
    #[serde(skip)]
    pub at: Location,
}

/// What happens before a turn's prompt is given. A failure before the first turn is an `error`. A
/// later one may be the agent's doing, so it is a `fail`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Prelude {
    /// Put in the workspace first.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// Shell commands, run in the workspace as the agent's user.
    pub commands: Vec<String>,
}

/// How the working tree differs from a commit.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WorkingChange {
    /// Removed from the workspace first.
    pub deleted: Vec<String>,
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
}

impl WorkingChange {
    /// What turns `before` into `after`. Empty folders are no part of it, since git does not keep
    /// them.
    pub fn between(before: &Tree, after: &Tree) -> Self {
        let mut files = after.clone();
        files.retain(|path, entry| *entry != Entry::Folder && before.get(path) != Some(entry));
        let mut deleted = Vec::new();
        for (path, entry) in before.iter() {
            // A file that became a link, or the like, must go before the new entry can be put
            // there.
            if after.get(path).map(discriminant) != Some(discriminant(entry)) {
                deleted.push(path.to_owned());
            }
        }
        Self { deleted, files }
    }
}

/// A known good answer to one turn: its files are put in the workspace, then its command runs
/// there.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Solution {
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// Put at `/` by root. Only a Harbor task has any.
    #[serde(serialize_with = "hash::tree")]
    pub system_files: Tree,
    /// A shell command.
    pub run: Option<Script>,
    /// The final message. Without it, the command's standard output is.
    pub reply: Option<String>,
    /// They come first, in each arm that has their server.
    pub calls: Vec<SolutionCall>,
}

/// A call of an MCP tool that a solution makes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SolutionCall {
    pub server: String,
    pub tool: String,
    /// A JSON object. It is kept as text, since a hash would drop a `false` from a value.
    pub arguments: String,
    #[serde(skip)]
    pub at: Location,
}

/// What an eval must reach for the run to pass. All are fractions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Gate {
    /// Holds for each cell but a compared control.
    pub min_pass_rate: Option<f64>,
    /// Holds for the lower end of each interval.
    pub min_lift: Option<f64>,
    /// The most by which a variant may be worse than its baseline.
    pub max_loss: Option<f64>,
    /// An interval within plus or minus this much is "no effect". Setting it gates nothing.
    pub margin: Option<f64>,
}

impl Gate {
    pub const DEFAULT_MARGIN: f64 = 0.1;

    /// Whether the gate, rather than the default rule, decides the verdict.
    pub fn is_set(&self) -> bool {
        self.min_pass_rate.is_some() || self.min_lift.is_some() || self.max_loss.is_some()
    }

    /// The gate for an eval with no variant, which has no lift to hold to anything.
    pub fn without_comparisons(self) -> Self {
        Self {
            min_lift: None,
            max_loss: None,
            ..self
        }
    }

    pub fn margin(&self) -> f64 {
        self.margin.unwrap_or(Self::DEFAULT_MARGIN)
    }

    pub fn or(self, fallback: Self) -> Self {
        Self {
            min_pass_rate: self.min_pass_rate.or(fallback.min_pass_rate),
            min_lift: self.min_lift.or(fallback.min_lift),
            max_loss: self.max_loss.or(fallback.max_loss),
            margin: self.margin.or(fallback.margin),
        }
    }
}
