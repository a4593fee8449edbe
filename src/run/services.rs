//! Gives each sandbox of a run its Compose project.

use std::sync::Arc;

use anyhow::Result;

use super::memo::Memo;
use super::{Event, Observer};
use crate::model::{Keys, Redactor};
use crate::plan::{Plan, Task};
use crate::sandbox::{Backend, Image, Progress};
use crate::services::Services;
use crate::services::compose::{Blueprint, Stacks, Wanted};

pub struct Composer {
    backend: Backend,
    stacks: Stacks,
    blueprints: Memo<Arc<Blueprint>>,
    redactor: Redactor,
    observer: Observer,
    attach: bool,
    keep_running: bool,
}

impl Composer {
    pub fn new(plan: &Plan, keys: &Keys, backend: &Backend, observer: &Observer) -> Self {
        Self {
            backend: backend.clone(),
            stacks: Stacks::new(backend.clone()),
            blueprints: Memo::default(),
            redactor: keys.redactor(&plan.providers, plan.environments().flat_map(|environment| &environment.secrets)),
            observer: observer.clone(),
            attach: plan.attach,
            keep_running: plan.keep_running,
        }
    }

    /// The task's Compose file, checked and with its images built. That happens once for each way in which it is used.
    pub async fn blueprint(&self, task: Task<'_>) -> Result<Option<Arc<Blueprint>>> {
        let Some(wanted) = Wanted::of(&task.plan.eval, task.environment(), self.attach) else { return Ok(None) };
        let observer = self.observer.clone();
        let progress: Progress = Arc::new(move |line| observer(Event::Detail(line)));
        let prepare =
            async { Blueprint::prepare(&wanted, &self.backend, &self.redactor, &progress).await.map(Arc::new) };
        self.blueprints.get(&wanted.key(), Box::pin(prepare)).await.map(Some)
    }

    /// The task's services, not yet started. Only those of an attempt itself are ever left running.
    pub async fn open(&self, task: Task<'_>, image: &Image, is_attempt: bool) -> Result<Services> {
        Ok(Services::new(match self.blueprint(task).await? {
            Some(blueprint) => Some(self.stacks.open(blueprint, image, is_attempt && self.keep_running).await?),
            None => None,
        }))
    }

    /// Says how to get into a project that stays up.
    pub fn announce(&self, task: Task<'_>, services: &Services) {
        if let Some(project) = services.stack.as_ref().and_then(|stack| stack.kept()) {
            (self.observer)(Event::Warning(&format!(
                "the services of attempt {} are still running. Get in with `evalctl services --project {project} exec SERVICE`, \
                 and remove them with `evalctl services --project {project} down`",
                task.slot.id
            )));
        }
    }

    pub async fn shutdown(&self) {
        self.stacks.shutdown().await;
    }
}
