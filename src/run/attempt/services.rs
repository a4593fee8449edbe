//! An attempt's services: started before the agent, and their output kept if it does not pass.

use super::{Trial, Unscored};
use crate::record::{Cause, Log, Outcome, PhaseName};
use crate::run::lab::Bench;

impl Trial<'_> {
    pub(super) async fn start_services(&mut self, bench: &mut Bench) -> Result<(), Unscored> {
        let environment = self.task.environment();
        if environment.compose.is_none() && environment.services.is_empty() {
            return Ok(());
        }
        self.clock.enter(PhaseName::Services);
        self.unless_interrupted(Cause::Setup, bench.start_services(self.task)).await
    }

    pub(super) fn keep_service_logs(&mut self) {
        if self.attempt.outcome == Outcome::Pass {
            return;
        }
        for (service, output) in &self.service_logs {
            let content = self.runner.archive.put_text(output, &self.aliases);
            self.attempt.logs.extend(content.map(|content| Log { name: format!("service {service}"), content }));
        }
    }
}
