//! Gives each sandbox its Compose project.

use std::sync::Arc;

use anyhow::Result;
use evalctl_sandbox::{Backend, Image, Progress};

use super::memo::Memo;
use super::{Event, Observer};
use crate::plan::PlannedAttempt;
use crate::services::Services;
use crate::services::compose::{Blueprint, ComposeNeeds, Stacks};

pub struct ComposeProjects {
    backend: Backend,
    stacks: Stacks,
    blueprints: Memo<Arc<Blueprint>>,
    observer: Observer,
}

impl ComposeProjects {
    pub fn new(backend: &Backend, observer: &Observer) -> Self {
        Self {
            backend: backend.clone(),
            stacks: Stacks::new(backend.clone()),
            blueprints: Memo::default(),
            observer: observer.clone(),
        }
    }

    /// The attempt's Compose file, checked and with its images built. That happens once for each
    /// way in which it is used.
    pub async fn blueprint(&self, planned: PlannedAttempt<'_>) -> Result<Option<Arc<Blueprint>>> {
        let Some(wanted) =
            ComposeNeeds::of(planned.eval(), planned.environment(), planned.plan.attach)
        else {
            return Ok(None);
        };
        let redactor = &planned.plan.grants()?.redactor;
        let observer = self.observer.clone();
        let progress: Progress = Arc::new(move |line| observer(Event::Detail(line)));
        let prepare = async {
            Blueprint::prepare(&wanted, &self.backend, redactor, &progress)
                .await
                .map(Arc::new)
        };
        Ok(Some(
            self.blueprints
                .get(&wanted.key(), Box::pin(prepare))
                .await?,
        ))
    }

    /// The attempt's services, not yet started. With `keep_running`, they outlast the run.
    pub async fn open(
        &self,
        planned: PlannedAttempt<'_>,
        image: &Image,
        keep_running: bool,
    ) -> Result<Services> {
        let Some(blueprint) = self.blueprint(planned).await? else {
            return Ok(Services::new(None));
        };
        Ok(Services::new(Some(
            self.stacks.open(blueprint, image, keep_running).await?,
        )))
    }

    /// Says how to get into a project that stays up.
    pub fn announce_if_kept(&self, attempt_id: u32, services: &Services) {
        if let Some(project) = services.stack.as_ref().and_then(|stack| stack.kept()) {
            (self.observer)(Event::Warning(&format!(
                "the services of attempt {attempt_id} are still running. \
                 Get in with `evalctl services --project {project} exec SERVICE`, \
                 and remove them with `evalctl services --project {project} down`"
            )));
        }
    }

    pub async fn shut_down(&self) {
        self.stacks.shutdown().await;
    }

    pub fn forget_failures(&self) {
        self.blueprints.forget_failures();
    }
}
