//! Gets every arm ready before the first attempt starts, so that a broken image or `setup` costs
//! nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::error::Error;
use evalctl_record::stats::Slot;
use evalctl_record::{LimitsInfo, Record};
use evalctl_sandbox::{Backend, Image, Kind};
use evalctl_spec::{CheckKind, Problem};
use futures_util::{FutureExt, StreamExt, stream};

use super::archive::Aliases;
use super::images::sandbox_spec;
use super::sandboxes::Sandboxes;
use super::{ActiveRun, held, resume, survey};
use crate::mcp::Survey;
use crate::plan::{Plan, PlannedAttempt};

/// An arm's place in a plan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ArmPosition {
    eval: usize,
    arm: usize,
}

impl ArmPosition {
    fn of(slot: Slot) -> Self {
        Self {
            eval: slot.eval,
            arm: slot.arm,
        }
    }

    /// The arm's attempt at its first case, which stands for all while they are prepared.
    fn first_attempt(self, plan: &Plan) -> PlannedAttempt<'_> {
        PlannedAttempt::of(
            plan,
            Slot {
                id: 0,
                eval: self.eval,
                case: 0,
                arm: self.arm,
                run: 1,
            },
        )
    }
}

/// The image of each arm, or why it has none.
#[derive(Default)]
pub struct PreparedArms {
    images: BTreeMap<ArmPosition, Image>,
    surveys: BTreeMap<ArmPosition, Survey>,
    failures: BTreeMap<ArmPosition, String>,
}

/// An arm that could not be prepared.
pub struct FailedArm<'a> {
    plan: &'a Plan,
    position: ArmPosition,
    pub reason: &'a str,
}

impl FailedArm<'_> {
    /// An arm is not worth paying for without those that it is compared with, so they are all
    /// dropped together.
    pub fn rules_out(&self, slot: Slot) -> bool {
        let arms = &self.plan.evals[self.position.eval].arms;
        slot.eval == self.position.eval && arms[slot.arm].runs_beside(&arms[self.position.arm])
    }
}

impl PreparedArms {
    pub async fn of(run: &ActiveRun, sandboxes: &Sandboxes) -> Self {
        let mut work = Vec::new();
        for (eval, planned) in run.plan.evals.iter().enumerate() {
            for arm in 0..planned.arms.len() {
                let position = ArmPosition { eval, arm };
                let preparing = prepare_arm(sandboxes, position.first_attempt(&run.plan));
                work.push(preparing.map(move |result| (position, result)).boxed());
            }
        }

        let mut prepared = Self::default();
        let mut results = stream::iter(work).buffered(run.plan.jobs());
        while let Some((position, result)) = results.next().await {
            match result {
                Ok((image, survey)) => {
                    prepared.images.insert(position, image);
                    prepared.surveys.insert(position, survey);
                }
                Err(error) => {
                    let reason = describe_failure(position.first_attempt(&run.plan), &error);
                    prepared.failures.insert(
                        position,
                        run.archive.clean_text(&reason, &Aliases::default()),
                    );
                }
            }
        }
        for eval in 0..run.plan.evals.len() {
            prepared.refuse_idle_globs(eval, &run.plan, sandboxes).await;
            prepared.refuse_unlisted_tools(eval, &run.plan);
        }
        prepared
    }

    fn refuse_unlisted_tools(&mut self, eval: usize, plan: &Plan) {
        let planned = &plan.evals[eval];
        let mut arms = Vec::new();
        for (index, arm) in planned.arms.iter().enumerate() {
            let survey = self.surveys.get(&ArmPosition { eval, arm: index });
            arms.push((&*arm.environment, survey.cloned().unwrap_or_default()));
        }
        if let Some(problem) = survey::unlisted_tool(&planned.eval, &arms) {
            self.refuse_eval(eval, plan, &problem);
        }
    }

    fn refuse_eval(&mut self, eval: usize, plan: &Plan, problem: &Problem) {
        for arm in 0..plan.evals[eval].arms.len() {
            let position = ArmPosition { eval, arm };
            self.images.remove(&position);
            self.failures.insert(position, problem.to_string());
        }
    }

    /// Only now is it known which files an image or `setup` puts in the workspace.
    async fn refuse_idle_globs(&mut self, eval: usize, plan: &Plan, sandboxes: &Sandboxes) {
        let positions = || (0..plan.evals[eval].arms.len()).map(|arm| ArmPosition { eval, arm });
        let Some(first) = positions().next() else {
            return;
        };
        let spec = first.first_attempt(plan).eval();
        if !spec
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Frozen(_)))
        {
            return;
        }
        let mut paths = Vec::new();
        for position in positions() {
            // An arm with no image has failed already, and its files are unknown.
            let Some(image) = self.images.get(&position) else {
                return;
            };
            let sandbox = sandbox_spec(position.first_attempt(plan).environment(), image);
            if let Ok(baseline) = sandboxes.backend.baseline(image, &sandbox).await {
                paths.extend(baseline.paths());
            }
        }
        if let Some(problem) = spec.idle_globs_after_setup(&paths).first() {
            self.refuse_eval(eval, plan, problem);
        }
    }

    /// `None` for an arm among the failures.
    pub fn image(&self, slot: Slot) -> Option<&Image> {
        self.images.get(&ArmPosition::of(slot))
    }

    pub fn failures<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = FailedArm<'a>> {
        self.failures
            .iter()
            .map(move |(position, reason)| FailedArm {
                plan,
                position: *position,
                reason,
            })
    }

    /// Puts images, limits and left-out servers in the record. Attempts from before a resume must have had the same
    /// image.
    pub async fn describe_in(
        &self,
        record: &mut Record,
        plan: &Plan,
        backend: &Backend,
    ) -> Result<()> {
        let has_results = !record.attempts.is_empty();
        for (position, image) in &self.images {
            let arm = position.first_attempt(plan).arm;
            let mut environments = record.evals[position.eval].environments.iter_mut();
            let Some(info) = environments.find(|info| info.name == arm.name()) else {
                continue;
            };
            let left_out = self.surveys.get(position).map(|it| it.left_out.clone());
            info.servers_left_out.extend(left_out.unwrap_or_default());
            if backend.kind() == Kind::Local {
                continue;
            }
            if has_results
                && info
                    .image_digest
                    .as_ref()
                    .is_some_and(|earlier| *earlier != image.digest)
            {
                return Err(resume::changed_since(&format!(
                    "the image of environment `{}`",
                    info.name
                ))
                .into());
            }
            let limits = backend
                .grant(sandbox_spec(&arm.environment, image).limits)
                .await?;
            info.limits = Some(LimitsInfo {
                cpus: limits.cpus,
                memory_bytes: limits.memory,
                pids: limits.pids.into(),
            });
            info.image_digest = Some(image.digest.clone());
        }
        Ok(())
    }
}

/// Each step's result is cached, so the attempts find it done.
async fn prepare_arm(
    sandboxes: &Sandboxes,
    planned: PlannedAttempt<'_>,
) -> Result<(Image, Survey)> {
    sandboxes.compose.blueprint(planned).await?;
    let image = sandboxes.image(planned).await?;
    sandboxes
        .backend
        .baseline(&image, &sandbox_spec(planned.environment(), &image))
        .await?;
    if let Some(verifier) = &planned.environment().verifier {
        sandboxes.verifier_image(verifier).await?;
    }
    held::refuse_held(&sandboxes.backend, planned, &image).await?;
    sandboxes.probe(planned, &image).await?;
    let survey = sandboxes.survey(planned, &image).await?;
    Ok((image, survey))
}

fn describe_failure(planned: PlannedAttempt, error: &anyhow::Error) -> String {
    let error = Error::from_any(error);
    let mut reason = format!("environment `{}`: {}", planned.arm.name(), error.message);
    if let Some(hint) = error.hint {
        reason += &format!("\nhint: {hint}");
    }
    reason
}
