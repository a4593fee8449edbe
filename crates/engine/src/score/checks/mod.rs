//! One function for each kind of check. Each says what it found; the grader turns that into an
//! outcome.

pub mod changes;
pub mod command;
mod created;
pub mod file;
mod http;
pub mod reward;
pub mod tests;
mod transcript;

use std::sync::OnceLock;

use anyhow::Result;
use evalctl_sandbox::Change;
use evalctl_spec::{Check, CheckKind};
pub use transcript::{needs_agent, unmeasurable, unreportable};

use super::finding::CheckFinding;
use super::{GradingSetup, LiveSandbox, Patch, Regrading, TurnWork};

/// All that the checks of one turn can look at.
pub struct CheckInput<'a> {
    pub task: GradingSetup<'a>,
    /// The turns before this one.
    pub earlier: &'a [TurnWork],
    pub work: &'a TurnWork,
    pub live: Option<LiveSandbox<'a>>,
    /// Changes below the eval's `ignore` globs. Only the guards look at them.
    pub ignored: Vec<Change>,
    pub patch: OnceLock<Patch>,
    /// A check's command has run, or would have with a sandbox, so the workspace may differ from
    /// the changes.
    pub commands_ran: bool,
    pub replay: Option<Regrading<'a>>,
}

impl CheckInput<'_> {
    pub fn patch(&self) -> &Patch {
        self.patch.get_or_init(|| Patch::of(&self.work.changes))
    }

    /// The turns that `check` is about: this one, or all so far.
    pub fn turns(&self, check: &Check) -> Vec<&TurnWork> {
        let mut turns = Vec::new();
        if check.whole_attempt {
            turns.extend(self.earlier);
        }
        turns.push(self.work);
        turns
    }

    /// An `Err` means that the sandbox broke.
    pub async fn examine(&self, check: &Check) -> Result<CheckFinding> {
        if let Some(problem) = self.task.probe.problem(check) {
            return Ok(CheckFinding::error(problem));
        }
        let evidence_store = self.task.evidence_store;
        Ok(match (&check.kind, self.live) {
            (CheckKind::Frozen(frozen), _) => {
                changes::frozen(frozen, &self.work.changes, &self.ignored, self.task)
            }
            (CheckKind::Changed(changed), _) => match &changed.created {
                Some(paths) => created::created(paths, &changed.globs, &self.work.changes),
                None => changes::changed(changed, &self.work.changes),
            },
            (CheckKind::Diff(diff), _) => {
                changes::diff(diff, &self.work.changes, self.patch(), evidence_store)
            }
            (CheckKind::File(file), _) => file::file(file, self).await?,
            (CheckKind::Reply(matcher), _) => transcript::reply(matcher, self.work, evidence_store),
            (CheckKind::Ran(ran), _) => transcript::ran(ran, &self.turns(check), evidence_store),
            (CheckKind::Tool(tool), _) => transcript::tool(tool, &self.turns(check)),
            (CheckKind::Mcp(mcp), _) => transcript::mcp(mcp, &self.turns(check), self.task.eval),
            (CheckKind::Request(request), _) => transcript::request(request, &self.turns(check)),
            (CheckKind::MockCalls(matcher), _) => transcript::mock_calls(
                matcher,
                &self.turns(check),
                self.task.environment,
                evidence_store,
            ),
            (CheckKind::Skill(name), _) => {
                let before = if check.whole_attempt {
                    None
                } else {
                    self.earlier.last()
                };
                transcript::skill(name, &self.turns(check), before)
            }
            (CheckKind::Within(within), _) => transcript::within(within, &self.turns(check)),
            (CheckKind::Run(run), Some(live)) => command::run(run, live, evidence_store).await?,
            (CheckKind::Scorer(scorer), Some(live)) => {
                command::scorer(scorer, self, check, live).await?
            }
            (CheckKind::Tests(tests), Some(live)) => tests::tests(tests, check, self, live).await?,
            (CheckKind::Http(http), Some(live)) => {
                http::http(
                    http,
                    live.sandbox,
                    self.task.eval.keep_servers,
                    evidence_store,
                )
                .await?
            }
            (CheckKind::Reward(reward), Some(live)) => {
                reward::reward(reward, live.sandbox, evidence_store).await?
            }
            _ => CheckFinding::needs_sandbox(),
        })
    }
}
