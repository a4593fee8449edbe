//! Takes an attempt turn by turn: it runs the checks that are due, and then asks the judge.

mod check_state;
mod credit;
mod graded;
mod replay;

use std::sync::OnceLock;

use crate::mcp::VIOLATION;
use anyhow::Result;
use check_state::CheckState;
use evalctl_record::{Cause, CheckResult, CheckType, Outcome};
use evalctl_sandbox::{Capture, Change};
use evalctl_spec::{CheckKind, Measure};
pub use graded::Graded;
pub use replay::Regrading;

use super::checks::{CheckInput, changes};
use super::finding::{Answer, CheckFinding};
use super::guard::Tool;
use super::judge::{Judge, JudgeInput};
use super::{GradingSetup, LiveSandbox, TurnWork, stored};

/// One attempt, while it is graded.
pub struct Grader<'a> {
    task: GradingSetup<'a>,
    replay: Option<Regrading<'a>>,
    /// The work of the turns that were graded so far.
    turns: Vec<TurnWork>,
    /// One for each check of the case, in order.
    checks: Vec<CheckState<'a>>,
    /// The last turn that was graded left the agent free to go on.
    expects_turn: bool,
    /// A solution stands for the whole conversation with a simulated user.
    is_solved_at_once: bool,
}

impl<'a> Grader<'a> {
    pub fn new(task: GradingSetup<'a>) -> Self {
        let mut checks = Vec::new();
        for (turn, number) in task.case.turns.iter().zip(1..) {
            for check in &turn.checks {
                checks.push(CheckState::new(check, number, task.eval));
            }
        }
        Self {
            task,
            replay: None,
            turns: Vec::new(),
            checks,
            expects_turn: false,
            is_solved_at_once: false,
        }
    }

    /// For work that was read back from a record. A check that the record cannot answer is marked
    /// `not_redone`.
    pub fn of_stored(task: GradingSetup<'a>, replay: Regrading<'a>) -> Self {
        Self {
            replay: Some(replay),
            ..Self::new(task)
        }
    }

    /// For a run in which the solution does all the work in one turn. The checks of what an agent
    /// does before a simulated user answers are then left out.
    pub fn expect_no_question(&mut self) {
        self.is_solved_at_once = true;
    }

    /// Runs the next turn's checks, and says whether the agent may go on. An `Err` means that the
    /// sandbox broke.
    ///
    /// With `last`, the checks of the whole attempt run too, so the agent's processes must have
    /// been ended. After any other turn, whatever the checks wrote is undone.
    pub async fn grade(
        &mut self,
        work: TurnWork,
        live: Option<LiveSandbox<'_>>,
        last: bool,
    ) -> Result<bool> {
        let turn = self.turns.len() as u32 + 1;
        let due = self.due_checks(turn, last);
        let has_frozen = due.iter().any(|index| self.checks[*index].is_frozen());
        let ignored = match live {
            Some(live) if has_frozen => self.ignored_changes(live).await?,
            _ => Vec::new(),
        };
        // The checks borrow the earlier turns while their results are written, so the turns are
        // taken out meanwhile.
        let earlier = std::mem::take(&mut self.turns);
        let mut input = CheckInput {
            task: self.task,
            earlier: &earlier,
            work: &work,
            live,
            ignored,
            patch: OnceLock::new(),
            commands_ran: false,
            replay: self.replay,
        };
        for index in due {
            self.examine(index, &input).await?;
            input.commands_ran |= self.checks[index].check.kind.exec().is_some();
        }

        let measure = self.task.eval.measure;
        let goes_on = !last && !self.checks.iter().any(|state| state.ends_attempt(measure));
        if goes_on
            && input.commands_ran
            && let Some(live) = live
        {
            let not_restored = live
                .sandbox
                .restore(live.baseline, live.capture, &work.changes)
                .await?;
            // These were too large to keep. An error here would let an agent escape its later
            // checks.
            for path in not_restored {
                log::info!("what the checks of turn {turn} did to {path} could not be undone");
            }
        }
        self.turns = earlier;
        self.turns.push(work);
        self.expects_turn = goes_on;
        Ok(goes_on)
    }

    /// The indexes of the checks that run after `turn`, in the order in which they run.
    fn due_checks(&self, turn: u32, last: bool) -> Vec<usize> {
        let mut due = Vec::new();
        for (index, state) in self.checks.iter().enumerate() {
            let case = self.task.case;
            let is_before_user =
                case.simulated_user.is_some() && state.result.turn as usize == case.turns.len();
            let is_due = match (is_before_user, state.check.whole_attempt) {
                (true, true) => last,
                (true, false) if self.is_solved_at_once => false,
                _ => state.result.turn == turn || (last && state.check.whole_attempt),
            };
            if is_due {
                due.push(index);
            }
        }
        // The judge's files are read last, since a command may make them.
        due.sort_by_key(|index| self.checks[*index].is_judged());
        due
    }

    /// `ignore` keeps a folder such as `node_modules` out of the changes, but the test runner may
    /// live in it.
    async fn ignored_changes(&self, live: LiveSandbox<'_>) -> Result<Vec<Change>> {
        if self.task.eval.ignore.is_empty() || Tool::guarded_in(self.task).is_empty() {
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

    async fn examine(&mut self, index: usize, input: &CheckInput<'_>) -> Result<()> {
        let keeps_judge = self.keeps_judge();
        let check = self.checks[index].check;
        let mut gathered = self.checks.iter().filter_map(|it| it.judge_input.as_ref());
        let shared = gathered.find_map(|other| other.shared_with(check, input));
        let state = &mut self.checks[index];
        if shared.is_some() && state.applies_in(self.task.environment) {
            state.judge_input = shared;
            return Ok(());
        }
        if !state.applies_in(self.task.environment) {
            state.result.message = "only a variant installs what it names".to_owned();
            return Ok(());
        }
        let finding = match &state.check.kind {
            CheckKind::Judge(_) if keeps_judge => {
                CheckFinding::new(Answer::Cut, "the judge was not asked again")
            }
            CheckKind::Judge(judged) => match JudgeInput::gather(judged, state.check, input).await?
            {
                Ok(judge_input) => {
                    // The judge is asked only at the end, when the sandbox is gone.
                    state.judge_input = Some(judge_input);
                    return Ok(());
                }
                Err(finding) => finding,
            },
            _ => input.examine(state.check).await?,
        };
        // What a check found while the sandbox died says nothing of the work.
        if let Some(live) = input.live
            && live.sandbox.is_closed()
        {
            return Err(live.sandbox.closed().await);
        }
        state.settle(finding, self.task, self.replay);
        Ok(())
    }

    fn keeps_judge(&self) -> bool {
        self.replay.is_some_and(|replay| replay.keep_judge)
    }

    /// Whether a check of stored work has found no answer so far, though it was meant to.
    pub fn has_gaps(&self) -> bool {
        self.checks.iter().any(|state| {
            let is_kept_on_purpose = state.is_judged() && self.keeps_judge();
            state.result.not_redone && !is_kept_on_purpose
        })
    }

    /// Whether [`Self::finish`] would call a model.
    pub fn needs_judge(&self) -> bool {
        let has_question = self.checks.iter().any(|state| state.judge_input.is_some());
        has_question && self.reason_to_spare_judge().is_none()
    }

    /// Why the judge's answer could change nothing.
    fn reason_to_spare_judge(&self) -> Option<&'static str> {
        let any_check_has = |outcome| {
            self.checks
                .iter()
                .any(|state| state.is_compared() && state.result.outcome == outcome)
        };
        // Under `Score` every answer counts. Even a failed veto spares nothing, so that the stored
        // attempt stays whole for a `rescore` with other vetoes.
        let is_all_or_nothing = self.task.eval.measure == Measure::Pass;
        if is_all_or_nothing && any_check_has(Outcome::Fail) {
            Some("another check failed")
        } else if any_check_has(Outcome::Error) {
            Some("another check could not run")
        } else if is_all_or_nothing && self.turns.len() < self.task.case.turns.len() {
            Some("a later turn did not run")
        } else {
            None
        }
    }

    /// Asks the judge, unless another check has decided already. Without a judge, its checks are
    /// skipped and decide nothing.
    pub async fn finish(mut self, judge: Option<&Judge>) -> Graded {
        let measure = self.task.eval.measure;
        if measure == Measure::Score {
            self.guard_unfinished_work();
            self.mark_turns_never_given();
        }
        self.leave_out_unreached_steps();
        let violation = self.violation_of_mock();
        let mut is_out_of_budget = false;
        match (self.reason_to_spare_judge(), judge) {
            (Some(reason), _) => self.skip_judge(reason),
            (None, None) => self.skip_judge("no model is called in this kind of run"),
            (None, Some(judge)) => is_out_of_budget = self.ask_judge(judge).await,
        }
        let results = self.checks.into_iter().map(|state| state.result);
        let reached = self.turns.len();
        // A simulated user's turns are planned only as it answers.
        let planned = (reached + usize::from(self.expects_turn)).max(self.task.case.turns.len());
        let results = violation.into_iter().chain(results).collect();
        let mut graded = Graded::of(results, reached, planned, measure);
        if is_out_of_budget && graded.outcome == Outcome::Error {
            graded.outcome = Outcome::Cancelled;
            graded.cause = Some(Cause::RunBudget);
        }
        graded
    }

    /// A call that a mocked tool forbids fails the attempt as a veto does.
    fn violation_of_mock(&self) -> Option<CheckResult> {
        let servers = self.turns.iter().flat_map(|work| &work.servers);
        let mut calls = servers.flat_map(|server| server.calls.iter().map(move |it| (server, it)));
        calls.find_map(|(server, call)| {
            let error = call.error.as_ref().filter(|it| it.starts_with(VIOLATION))?;
            Some(CheckResult {
                name: format!("mock: {}/{}", server.name, call.name),
                kind: CheckType::Mcp,
                turn: call.turn,
                outcome: Outcome::Fail,
                message: self.task.evidence_store.redact(error),
                veto: true,
                ..CheckResult::default()
            })
        })
    }

    /// Harbor takes its mean over the steps that have a result. The attempt fails all the same.
    fn leave_out_unreached_steps(&mut self) {
        let reached = self.turns.len() as u32;
        // Where only the last step counts, not to reach it earns nothing.
        if self.checks.iter().any(|state| state.check.advisory) {
            return;
        }
        for state in &mut self.checks {
            let is_step = matches!(state.check.kind, CheckKind::Reward(_));
            if is_step && state.result.turn > reached && !state.result.not_redone {
                state.result.advisory = true;
            }
        }
    }

    /// Runs the whole attempt's `frozen` vetoes if it ended before their turn. Otherwise a cheat
    /// would keep what its first turns earned.
    fn guard_unfinished_work(&mut self) {
        let Some(work) = self.turns.last() else {
            return;
        };
        for state in &mut self.checks {
            let is_waiting = state.result.outcome == Outcome::Skipped && !state.result.not_redone;
            if let CheckKind::Frozen(frozen) = &state.check.kind
                && is_waiting
                && state.check.whole_attempt
                && state.result.veto
            {
                let finding = changes::frozen(frozen, &work.changes, &[], self.task);
                state.settle(finding, self.task, self.replay);
            }
        }
    }

    /// Stored work may lack turns that today's rules would have given the agent. What their checks
    /// would have earned is unknown, and must not count as nothing.
    fn mark_turns_never_given(&mut self) {
        // A turn whose prelude failed was not given either, but that counts against the agent.
        if self.replay.is_none() || !self.expects_turn || stored::has_prelude(self.task.case) {
            return;
        }
        let reached = self.turns.len() as u32;
        for state in &mut self.checks {
            if state.result.turn > reached && state.result.outcome == Outcome::Skipped {
                state.result.not_redone = true;
            }
        }
    }

    fn skip_judge(&mut self, reason: &str) {
        for state in &mut self.checks {
            if state.judge_input.is_some() {
                state.result.message = format!("the judge was not asked: {reason}");
            }
        }
    }

    /// Asks all of the attempt's questions at once, and says whether the run's budget left one
    /// unanswered.
    async fn ask_judge(&mut self, judge: &Judge) -> bool {
        let mut questions = Vec::new();
        for (index, state) in self.checks.iter_mut().enumerate() {
            if let Some(input) = state.judge_input.take() {
                questions.push((index, input));
            }
        }
        let inputs = Vec::from_iter(questions.iter().map(|(_, input)| input));
        let answers = judge.answer_all(&inputs, self.task.evidence_store).await;

        let mut is_out_of_budget = false;
        for ((index, _), answer) in questions.iter().zip(answers) {
            is_out_of_budget |= answer.is_out_of_budget;
            self.checks[*index].settle(answer.finding, self.task, self.replay);
        }
        is_out_of_budget
    }
}
