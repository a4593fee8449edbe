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
use super::state::State;
use super::task::spawn_until;

#[derive(Clone)]
pub(super) struct Context {
    pub state: Arc<State>,
    pub phase: Phase,
    pub ended: CancellationToken,
}

impl Context {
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
        self.state
            .pool
            .send(
                &self.state.shared.network,
                &self.ended,
                route,
                path,
                request,
            )
            .await
    }

    pub fn refuse(&self, target: &Target, reason: &str, fix: Option<String>) -> Response<Body> {
        let advice = fix
            .as_ref()
            .map(|fix| format!("; to open it, add {fix} to the eval's environment"));
        let message = format!(
            "{target} is refused: {reason}{}",
            advice.unwrap_or_default()
        );
        log::debug!("{message}");
        lock(&self.state.journal).contact(target, self.phase, false, Some(reason.to_owned()), fix);
        refusal(StatusCode::FORBIDDEN, &message)
    }

    pub fn refuse_unlisted(&self, target: &Target) -> Response<Body> {
        self.refuse(target, "it is not in `allow`", Some(target.allow_line()))
    }

    /// Notes how reaching `target` went. A failure becomes the answer to the sandbox.
    pub fn reached<T>(&self, target: &Target, result: Result<T>) -> Result<T, Box<Response<Body>>> {
        if result.as_ref().is_err_and(|error| error.is::<NotPublic>()) {
            return Err(Box::new(self.refuse(
                target,
                &NotPublic.to_string(),
                Some(target.allow_line()),
            )));
        }
        let result = result.map_err(|error| one_line(&format!("{error:#}")));
        lock(&self.state.journal).contact(
            target,
            self.phase,
            true,
            result.as_ref().err().cloned(),
            None,
        );
        result.map_err(|problem| {
            Box::new(refusal(
                StatusCode::BAD_GATEWAY,
                &format!("cannot reach {target}: {problem}"),
            ))
        })
    }

    pub fn grant_for(&self, target: &Target) -> Option<&Grant> {
        self.state
            .grants
            .iter()
            .find(|grant| target.port == 443 && grant.provider.hosts.contains(&target.host))
    }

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

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Context {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
