//! A session in one phase: what it may reach then, and when its connections end.

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::host::{Reach, Target};
use evalctl_record::NetworkPhase as Phase;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::body::{Body, refusal};
use super::broker::BrokeredSecret;
use super::grant::Grant;
use super::lock::lock;
use super::message::one_line;
use super::network::NotPublic;
use super::pool::Route;
use super::state::SessionState;
use super::task::spawn_until;

/// What a connection is served with. Each phase gets a new one.
#[derive(Clone)]
pub(super) struct PhaseContext {
    pub state: Arc<SessionState>,
    pub phase: Phase,
    /// Cancelled when the phase ends, which closes its connections.
    pub ended: CancellationToken,
}

impl PhaseContext {
    /// Runs `task` until the phase ends.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        spawn_until(&self.ended, task);
    }

    /// Sends `request` to `route` with `path`, which includes the query.
    pub async fn send(
        &self,
        route: &Route,
        path: &str,
        request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        let network = &self.state.shared.network;
        self.state
            .pool
            .send(network, &self.ended, route, path, request)
            .await
    }

    /// Notes that `target` was refused, and gives the answer to the sandbox. `fix` is the line that
    /// would open it.
    pub fn refuse(&self, target: &Target, reason: &str, fix: Option<String>) -> Response<Body> {
        let mut message = format!("{target} is refused: {reason}");
        if let Some(fix) = &fix {
            message += &format!("; to open it, add {fix} to the eval's environment");
        }
        log::debug!("{message}");
        lock(&self.state.journal).refused_contact(target, self.phase, reason.to_owned(), fix);
        refusal(StatusCode::FORBIDDEN, &message)
    }

    /// Notes that the sandbox was let through to `target`, and what went wrong after that, if
    /// anything did.
    pub fn note_contact(&self, target: &Target, problem: Option<String>) {
        lock(&self.state.journal).allowed_contact(target, self.phase, problem);
    }

    pub fn refuse_unlisted(&self, target: &Target) -> Response<Body> {
        self.refuse(target, "it is not in `allow`", Some(target.allow_line()))
    }

    /// Notes how reaching `target` went. A failure becomes the answer to the sandbox.
    pub fn reached<T>(&self, target: &Target, result: Result<T>) -> Result<T, Box<Response<Body>>> {
        match result {
            Ok(reached) => {
                self.note_contact(target, None);
                Ok(reached)
            }
            Err(error) if error.is::<NotPublic>() => {
                let fix = Some(target.allow_line());
                Err(Box::new(self.refuse(target, &NotPublic.to_string(), fix)))
            }
            Err(error) => {
                let problem = one_line(&format!("{error:#}"));
                let message = format!("cannot reach {target}: {problem}");
                self.note_contact(target, Some(problem));
                Err(Box::new(refusal(StatusCode::BAD_GATEWAY, &message)))
            }
        }
    }

    pub fn is_mocked(&self, target: &Target) -> bool {
        self.state.mocks.contains_key(&target.host)
    }

    /// The grant of the provider that `target` belongs to.
    pub fn grant_for(&self, target: &Target) -> Option<&Grant> {
        self.state
            .grants
            .iter()
            .find(|grant| target.port == 443 && grant.provider.hosts.contains(&target.host))
    }

    /// The secrets that may be sent to `target` in this phase.
    pub fn secrets_for<'a>(
        &'a self,
        target: &'a Target,
    ) -> impl Iterator<Item = &'a BrokeredSecret> {
        self.state
            .secrets
            .iter()
            .filter(|secret| secret.reach(self.phase, target).is_some())
    }

    /// How far `allow` and the secrets open `target`.
    pub fn reach(&self, target: &Target) -> Option<Reach> {
        let by_secrets = self
            .state
            .secrets
            .iter()
            .filter_map(|secret| secret.reach(self.phase, target))
            .max();
        self.state.reach(self.phase, target).max(by_secrets)
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for PhaseContext {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
