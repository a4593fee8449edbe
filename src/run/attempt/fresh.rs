//! Chooses where a turn is graded: in the agent's own sandbox, or in a new one that gets only its changes.

use anyhow::Result;

use super::Trial;
use crate::run::lab::Bench;
use crate::score::{Grader, Work};

impl Trial<'_> {
    /// Says whether the agent may go on.
    pub(super) async fn grade(
        &self,
        bench: &Bench,
        grader: &mut Grader<'_>,
        work: Work,
        is_last: bool,
    ) -> Result<bool> {
        if !self.task.plan.eval.fresh_grading {
            return grader.grade(work, Some(bench.live()), is_last).await;
        }
        if work.changes.is_cut() {
            return grader.grade(work, None, is_last).await;
        }
        let lab = &self.runner.lab;
        let fresh = Box::pin(lab.open_for_checks(self.task, &lab.image(self.task).await?)).await?;
        let graded = async {
            fresh.sandbox.apply(&work.changes.files).await?;
            grader.grade(work, Some(fresh.live()), is_last).await
        };
        let goes_on = Box::pin(graded).await;
        fresh.stop().await;
        goes_on
    }
}
