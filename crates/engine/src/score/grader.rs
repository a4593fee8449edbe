//! Takes an attempt turn by turn, and applies the rules for outcomes.

use std::sync::OnceLock;

use anyhow::Result;
use evalctl_base::text::{cut_middle, plural};
use evalctl_record::{Cause, CheckResult, CheckType, Outcome, Usage};
use evalctl_sandbox::{Capture, Change};
use evalctl_spec::{Check, CheckKind, Environment};
use futures_util::future::join_all;

use super::checks::{Scene, changes, reward};
use super::finding::{Answer, Finding};
use super::judge::{Brief, Judge, Trouble};
use super::text::line;
use super::{Live, Task, Work};

/// How much of a command's output the record keeps, when its check passed and when it did not.
const OUTPUT_BYTES: (usize, usize) = (600, 6000);
const MAX_FINDINGS: usize = 50;

/// One attempt, while it is graded.
pub struct Grader<'a> {
    task: Task<'a>,
    replay: Option<Replay<'a>>,
    turns: Vec<Work>,
    /// One for each check of the case, in order. They start as skipped.
    slots: Vec<Slot<'a>>,
}

/// What is known of work that was read back from a record.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    /// What the checks found the first time.
    pub earlier: &'a [CheckResult],
    /// The eval gives the agent the same files today as it did then.
    pub same_workspace: bool,
    /// Its whole environment is the same too.
    pub same_environment: bool,
    /// The judge is not to be asked again.
    pub keep_judge: bool,
}

struct Slot<'a> {
    check: &'a Check,
    result: CheckResult,
    /// What the judge is to be shown.
    brief: Option<Brief>,
}

/// An attempt, graded.
#[derive(Clone, Debug)]
pub struct Graded {
    /// The checks of all turns, redacted.
    pub checks: Vec<CheckResult>,
    pub outcome: Outcome,
    pub reason: String,
    pub cause: Option<Cause>,
    pub judge_usage: Option<Usage>,
}

impl<'a> Grader<'a> {
    pub fn new(task: Task<'a>) -> Self {
        let checks = task
            .case
            .turns
            .iter()
            .zip(1..)
            .flat_map(|(turn, number)| turn.checks.iter().map(move |check| (check, number)));
        let slots = checks.map(|(check, turn)| {
            let result = CheckResult {
                name: check.name.clone(),
                kind: type_of(&check.kind),
                hash: check.hash().chars().take(12).collect(),
                turn,
                message: "its turn did not run".to_owned(),
                advisory: check.advisory,
                variant_only: !installs(&task.eval.control, check)
                    && task
                        .eval
                        .variants
                        .iter()
                        .any(|variant| installs(variant, check)),
                ..CheckResult::default()
            };
            Slot {
                check,
                result,
                brief: None,
            }
        });
        Self {
            task,
            replay: None,
            turns: Vec::new(),
            slots: slots.collect(),
        }
    }

    /// For work that was read back from a record. A check that its gaps keep from an answer is marked `not_redone`.
    pub fn of_stored(task: Task<'a>, replay: Replay<'a>) -> Self {
        Self {
            replay: Some(replay),
            ..Self::new(task)
        }
    }

    /// Runs the next turn's checks, and says whether the agent may go on. An `Err` means that the sandbox broke.
    ///
    /// With `last`, the checks of the whole attempt run too, so the agent's processes must have been ended. After any
    /// other turn, whatever the checks wrote is undone.
    pub async fn grade(&mut self, work: Work, live: Option<Live<'_>>, last: bool) -> Result<bool> {
        let turn = self.turns.len() as u32 + 1;
        let is_due = |slot: &Slot| slot.result.turn == turn || (last && slot.check.whole_attempt);
        let due: Vec<_> = (0..self.slots.len())
            .filter(|index| is_due(&self.slots[*index]))
            .collect();
        let has_frozen = due
            .iter()
            .any(|index| matches!(self.slots[*index].check.kind, CheckKind::Frozen(_)));
        let ignored = match live {
            Some(live) if has_frozen => self.ignored_changes(live).await?,
            _ => Vec::new(),
        };
        let earlier = std::mem::take(&mut self.turns);
        let mut scene = Scene {
            task: self.task,
            earlier: &earlier,
            work: &work,
            live,
            ignored,
            patch: OnceLock::new(),
            commands_ran: false,
            replay: self.replay,
        };

        // The judge's files are read last, since a command may make them.
        let (judged, deterministic): (Vec<_>, Vec<_>) = due
            .into_iter()
            .partition(|index| matches!(self.slots[*index].check.kind, CheckKind::Judge(_)));
        for index in deterministic.into_iter().chain(judged) {
            self.examine(index, &scene).await?;
            scene.commands_ran |= self.slots[index].check.kind.exec().is_some();
        }
        let go_on = !last && !self.slots.iter().any(|slot| slot.ends_attempt());
        if let Some(live) = live.filter(|_| go_on && scene.commands_ran) {
            let left = live
                .sandbox
                .restore(live.baseline, live.capture, &work.changes)
                .await?;
            // These were too large to keep. An error here would let an agent escape its later checks.
            left.iter().for_each(|path| {
                log::info!("what the checks of turn {turn} did to {path} could not be undone")
            });
        }
        self.turns = earlier;
        self.turns.push(work);
        Ok(go_on)
    }

    /// `ignore` keeps a folder such as `node_modules` out of the changes, but the test runner may live in it.
    async fn ignored_changes(&self, live: Live<'_>) -> Result<Vec<Change>> {
        if self.task.eval.ignore.is_empty()
            || super::guard::Tool::used_by(self.task.case).is_empty()
        {
            return Ok(Vec::new());
        }
        let changes = live
            .sandbox
            .changes(live.baseline, &Capture::default())
            .await?;
        Ok(changes
            .all()
            .filter(|change| self.task.eval.ignore.is_match(&change.path))
            .cloned()
            .collect())
    }

    async fn examine(&mut self, index: usize, scene: &Scene<'_>) -> Result<()> {
        let check = self.slots[index].check;
        if self.slots[index].result.variant_only && !installs(self.task.environment, check) {
            self.slots[index].result.message = "only a variant installs what it names".to_owned();
            return Ok(());
        }
        let finding = match &check.kind {
            CheckKind::Judge(_) if self.replay.is_some_and(|replay| replay.keep_judge) => {
                Finding::new(Answer::Cut, "the judge was not asked again")
            }
            CheckKind::Judge(judged) => match Brief::gather(judged, check, scene).await? {
                Ok(brief) => {
                    self.slots[index].brief = Some(brief);
                    return Ok(());
                }
                Err(finding) => finding,
            },
            _ => scene.examine(check).await?,
        };
        // A reply that the sandbox's death cut short says nothing of the work.
        if let Some(live) = scene.live.filter(|live| live.sandbox.is_closed()) {
            return Err(live.sandbox.closed().await);
        }
        self.settle(index, finding);
        Ok(())
    }

    fn settle(&mut self, index: usize, finding: Finding) {
        let (slot, keeper) = (&mut self.slots[index], self.task.keeper);
        let found = finding.into_result(slot.check.not, self.task.no_agent, self.replay.is_some());
        let CheckResult {
            name,
            kind,
            hash,
            turn,
            advisory,
            variant_only,
            ..
        } = std::mem::take(&mut slot.result);
        let mut result = CheckResult {
            name,
            kind,
            hash,
            turn,
            advisory,
            variant_only,
            ..found
        };

        let limit = if result.outcome == Outcome::Pass {
            OUTPUT_BYTES.0
        } else {
            OUTPUT_BYTES.1
        };
        result.output = cut_middle(&keeper.redact(&result.output), limit);
        result.message = keeper.redact(&result.message);
        if result.findings.len() > MAX_FINDINGS {
            let more = result.findings.split_off(MAX_FINDINGS).len();
            result.findings.push(format!("and {more} more"));
        }
        result
            .findings
            .iter_mut()
            .for_each(|finding| *finding = cut_middle(&keeper.redact(finding), 1500));
        slot.result = match self.replay {
            Some(replay) => replay.reconcile(slot.check, result, self.task),
            None => result,
        };
    }

    /// Whether a check of stored work has found no answer so far.
    pub fn has_gaps(&self) -> bool {
        self.slots.iter().any(|slot| {
            slot.result.not_redone
                && (slot.result.kind != CheckType::Judge
                    || !self.replay.is_some_and(|replay| replay.keep_judge))
        })
    }

    /// Whether [`Self::finish`] would call a model.
    pub fn needs_judge(&self) -> bool {
        self.slots.iter().any(|slot| slot.brief.is_some()) && self.obstacle().is_none()
    }

    /// Why the judge's word could change nothing.
    fn obstacle(&self) -> Option<&'static str> {
        let any = |outcome| {
            self.slots
                .iter()
                .any(|slot| slot.is_shared() && slot.result.outcome == outcome)
        };
        if any(Outcome::Fail) {
            Some("another check failed")
        } else if any(Outcome::Error) {
            Some("another check could not run")
        } else {
            (self.turns.len() < self.task.case.turns.len()).then_some("a later turn did not run")
        }
    }

    /// Asks the judge, unless another check has decided already. Without one, its checks are skipped and decide nothing.
    pub async fn finish(mut self, judge: Option<&Judge>) -> Graded {
        let judge = self
            .obstacle()
            .map_or(judge.ok_or("no model is called in this kind of run"), Err);
        let mut briefs = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            match (slot.brief.take(), judge) {
                (Some(brief), Ok(judge)) => briefs.push((index, judge, brief)),
                (Some(_), Err(why)) => {
                    slot.result.message = format!("the judge was not asked: {why}")
                }
                (None, _) => {}
            }
        }
        let keeper = self.task.keeper;
        let answers = join_all(
            briefs
                .iter()
                .map(|(_, judge, brief)| judge.answer(brief, keeper)),
        )
        .await;
        let mut budget_spent = false;
        for ((index, ..), (finding, trouble)) in briefs.iter().zip(answers) {
            budget_spent |= finding.answer == Answer::Error && trouble == Some(Trouble::Budget);
            self.settle(*index, finding);
        }
        let checks = self.slots.into_iter().map(|slot| slot.result).collect();
        let mut graded = Graded::of(checks, self.turns.len(), self.task.case.turns.len());
        if budget_spent && graded.outcome == Outcome::Error {
            (graded.outcome, graded.cause) = (Outcome::Cancelled, Some(Cause::RunBudget));
        }
        graded
    }
}

impl Replay<'_> {
    /// A check that was not redone keeps what it found before, if it is still the same check.
    fn reconcile(self, check: &Check, result: CheckResult, task: Task) -> CheckResult {
        let Some(earlier) = self
            .earlier
            .iter()
            .find(|earlier| earlier.hash == result.hash && earlier.outcome.is_scored())
        else {
            return result;
        };
        // A record holds nothing that the agent did in `.git`, below `ignore`, outside the workspace or to a service.
        // A command's text does not tell whether it reads those, since it may run any script.
        let reads_sandbox = check.kind.exec().is_some() || matches!(check.kind, CheckKind::Http(_));
        // A changed environment explains a new failure by itself, unless the record is known to lack something.
        let has_services =
            task.environment.compose.is_some() || !task.environment.services.is_empty();
        let is_known_to_lack = has_services || !task.eval.ignore.is_empty();
        let may_need_more = reads_sandbox && (self.same_environment || is_known_to_lack);
        let fails_for_a_gap =
            may_need_more && earlier.outcome == Outcome::Pass && result.outcome == Outcome::Fail;
        let passes_for_a_gap =
            changes::guarded_paths(earlier).any(|path| task.eval.ignore.is_match(path));
        if result.not_redone || fails_for_a_gap || passes_for_a_gap {
            CheckResult {
                not_redone: true,
                turn: result.turn,
                ..earlier.clone()
            }
        } else {
            result
        }
    }
}

impl Slot<'_> {
    /// It is part of the outcome by which arms are compared.
    fn is_shared(&self) -> bool {
        !self.result.advisory && !self.result.variant_only
    }

    fn ends_attempt(&self) -> bool {
        match (&self.check.kind, self.result.outcome) {
            (_, Outcome::Skipped) => false,
            (CheckKind::Reward(check), Outcome::Pass | Outcome::Fail) => {
                !reward::allows_next_step(check, &self.result)
            }
            (_, outcome) => self.is_shared() && outcome != Outcome::Pass,
        }
    }
}

impl Graded {
    /// The outcome of an attempt whose agent worked on `reached` of the case's `planned` turns.
    fn of(checks: Vec<CheckResult>, reached: usize, planned: usize) -> Self {
        let deciding = || checks.iter().filter(|check| !check.advisory);
        let with = |outcome| deciding().filter(move |check| check.outcome == outcome);
        let told = |check: &CheckResult| line(&format!("{}: {}", check.name, check.message), 300);
        let (outcome, reason) = if let Some(failed) = with(Outcome::Fail).next() {
            (Outcome::Fail, told(failed))
        } else if let Some(broken) = with(Outcome::Error).next() {
            (Outcome::Error, told(broken))
        } else if let Some(unknown) = with(Outcome::Skipped).find(|check| check.not_redone) {
            (Outcome::Skipped, told(unknown))
        } else if reached < planned {
            (
                Outcome::Fail,
                format!("the agent stopped after turn {reached} of {planned}"),
            )
        } else if with(Outcome::Pass).count() > 0 {
            (
                Outcome::Pass,
                format!("{} passed", plural(with(Outcome::Pass).count(), "check")),
            )
        } else if deciding().count() > 0 && deciding().all(|check| check.variant_only) {
            (
                Outcome::Skipped,
                "every check names what only a variant installs".to_owned(),
            )
        } else {
            (Outcome::Pass, "no check decided anything".to_owned())
        };
        let judged: Vec<_> = checks
            .iter()
            .filter(|check| !check.not_redone)
            .filter_map(|check| check.judge.as_ref())
            .map(|judged| judged.usage)
            .collect();
        let judge_usage = super::judge::total(judged);
        Self {
            cause: (outcome == Outcome::Error).then_some(Cause::Check),
            checks,
            outcome,
            reason,
            judge_usage,
        }
    }
}

fn type_of(kind: &CheckKind) -> CheckType {
    match kind {
        CheckKind::Run(_) => CheckType::Run,
        CheckKind::Tests(_) => CheckType::Tests,
        CheckKind::File(_) => CheckType::File,
        CheckKind::Frozen(_) => CheckType::Frozen,
        CheckKind::Changed(_) => CheckType::Changed,
        CheckKind::Diff(_) => CheckType::Diff,
        CheckKind::Reply(_) => CheckType::Reply,
        CheckKind::Ran(_) => CheckType::Ran,
        CheckKind::Tool(_) => CheckType::Tool,
        CheckKind::Skill(_) => CheckType::Skill,
        CheckKind::Mcp(_) => CheckType::Mcp,
        CheckKind::Within(_) => CheckType::Within,
        CheckKind::Http(_) => CheckType::Http,
        CheckKind::Scorer(_) => CheckType::Scorer,
        CheckKind::Judge(_) => CheckType::Judge,
        CheckKind::Reward(_) => CheckType::Reward,
    }
}

/// Whether `check` names a skill or an MCP server that `environment` installs.
fn installs(environment: &Environment, check: &Check) -> bool {
    match &check.kind {
        CheckKind::Skill(name) => environment.skills.iter().any(|skill| skill.name == *name),
        CheckKind::Mcp(mcp) => environment
            .mcp
            .iter()
            .any(|server| server.name == mcp.server),
        _ => false,
    }
}
