//! One attempt of a plan, with its eval, case and arm looked up.

use std::borrow::Cow;

use evalctl_record::stats::Slot;
use evalctl_record::{Attempt, Cause, Outcome, Record, Role};
use evalctl_spec::{Case, Environment, Eval, Turn};

use super::fingerprint::Machine;
use super::{Arm, EvalPlan, Plan, fingerprint};
use crate::harness::Harness;

#[derive(Clone, Copy)]
pub struct PlannedAttempt<'a> {
    pub slot: Slot,
    pub plan: &'a Plan,
    pub eval_plan: &'a EvalPlan,
    pub case: &'a Case,
    pub arm: &'a Arm,
}

impl<'a> PlannedAttempt<'a> {
    pub fn of(plan: &'a Plan, slot: Slot) -> Self {
        let eval_plan = &plan.evals[slot.eval];
        Self {
            slot,
            plan,
            eval_plan,
            case: &eval_plan.eval.cases[slot.case],
            arm: &eval_plan.arms[slot.arm],
        }
    }

    pub fn eval(&self) -> &'a Eval {
        &self.eval_plan.eval
    }

    pub fn environment(&self) -> &'a Environment {
        &self.arm.environment
    }

    pub fn harness(&self) -> &'a Harness {
        &self.arm.harness
    }

    /// Whether the agent calls a model, and so has a cost and can meet a provider's faults.
    pub fn calls_model(&self) -> bool {
        !self.harness().providers().is_empty()
    }

    /// A turn as the agent gets it.
    pub fn turn(&self, index: usize) -> Cow<'a, Turn> {
        let turn = &self.case.turns[index];
        if index == 0
            && let Some(prompt) = self.arm.prompt.rewrite(self.case)
        {
            return Cow::Owned(Turn {
                prompt: Some(prompt.into()),
                ..turn.clone()
            });
        }
        Cow::Borrowed(turn)
    }

    /// Whether a failure here is the measurement itself, and no cause for alarm.
    pub fn is_expected_to_fail(&self) -> bool {
        let is_only_a_baseline =
            self.eval_plan.is_baseline(self.arm) && !self.eval_plan.has_baseline(self.arm);
        is_only_a_baseline || self.arm.role() == Role::Diagnostic
    }

    /// `header` is the record of this plan, with its sandbox and the digests of its images.
    pub fn fingerprint(&self, header: &Record) -> Option<String> {
        self.fingerprint_on(header, &Machine::of(header, &self.blank_entry()))
    }

    /// The fingerprint that the attempt would have on `machine`.
    pub(super) fn fingerprint_on(&self, header: &Record, machine: &Machine) -> Option<String> {
        let arm_parts =
            &header.evals[self.slot.eval].fingerprints.as_ref()?.work[self.slot.arm].parts;
        Some(fingerprint::of_attempt(arm_parts, *self, machine))
    }

    /// The attempt's entry in the record, before anything has happened.
    pub fn blank_entry(&self) -> Attempt {
        Attempt {
            id: self.slot.id,
            eval: self.eval().name.clone(),
            case: self.case.name.clone(),
            harness: self.harness().id(),
            environment: self.arm.name().to_owned(),
            run: self.slot.run,
            ..Attempt::default()
        }
    }

    /// The entry of an attempt that ended in an error, and left nothing that can be kept.
    pub fn error_entry(&self, cause: Cause, reason: String) -> Attempt {
        Attempt {
            outcome: Outcome::Error,
            cause: Some(cause),
            reason,
            ..self.blank_entry()
        }
    }
}
