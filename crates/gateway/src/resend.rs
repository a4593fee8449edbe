//! Sends a model call again until its provider takes it, so that an agent never meets a rate limit
//! or a short outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evalctl_base::text::duration;
use http::request::Parts;
use http::{Request, Response};

use super::body::{self, Body};
use super::call::{Call, Outgoing, Setback};
use super::forward::Forward;
use super::halt::Halt;
use super::lock::lock;
use super::probe;
use super::reply::Hold;
use super::state::SessionState;
use super::throttle::{Throttle, backoff};
use crate::model::Fault;

const HOLD: Hold = Hold::UntilOutput(Duration::from_secs(2));
/// A provider that has just failed may well do so again, and halfway through a reply.
const HOLD_AFTER_A_FAULT: Hold = Hold::UntilEnd(Duration::from_secs(20));
/// How long one call is sent again, however well the others fare.
const MAX_WAIT: Duration = Duration::from_secs(480);
/// A call that has broken this often is either part of an outage, or breaks the provider itself.
const BREAKS_BEFORE_PROBE: u32 = 3;
/// An address that has never answered is more likely wrong than down, and gets this part of the
/// patience.
const PATIENCE_DIVISOR_IF_UNREACHED: u32 = 6;

impl Forward<'_> {
    pub async fn call_for_agent(
        &self,
        head: Parts,
        body: Bytes,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, Halt> {
        self.call(head, body, outgoing, HOLD).await
    }

    /// A model call whose body is at hand.
    pub async fn call(
        &self,
        head: Parts,
        body: Bytes,
        outgoing: Outgoing,
        hold: Hold,
    ) -> Result<Response<Body>, Halt> {
        let state = &self.context.state;
        let throttle = self.grant.account.throttle(outgoing.model.as_deref());
        let arrived = Instant::now();
        let mut breaks = 0;
        let mut serves_others = false;
        loop {
            // A call that cannot leave must not wait first, and much can change while it waits.
            state.admit_call()?;
            wait_for_turn(state, &throttle).await;
            state.admit_call()?;

            let has_just_failed = throttle.is_failing() || lock(&state.journal).is_failing();
            let hold = match hold {
                Hold::UntilOutput(_) if has_just_failed => HOLD_AFTER_A_FAULT,
                hold => hold,
            };
            let left = lock(&state.journal).now();
            let call = Call::begin(state, self.grant, self.presented, outgoing.clone());
            let request = Request::from_parts(head.clone(), body::full(body.clone()));
            let (response, setback) = self.send_call(request, call, hold).await?;
            let Some(setback) = setback else {
                return Ok(response);
            };
            let may_pass = match setback.fault {
                Fault::Busy => true,
                Fault::Broken => !serves_others,
                _ => false,
            };
            if !may_pass || arrived.elapsed() > MAX_WAIT {
                return Ok(response);
            }

            lock(&state.journal).count_as_waiting(left, None);
            let _waiting = Waiting::start(state);
            let mut own_pause = Duration::ZERO;
            if setback.fault == Fault::Broken {
                breaks += 1;
                if breaks < BREAKS_BEFORE_PROBE && !throttle.is_failing() {
                    own_pause = backoff(breaks).min(setback.asked_pause.unwrap_or(Duration::MAX));
                } else if probe::is_answered(self, &head, &outgoing).await {
                    throttle.succeeded();
                    serves_others = true;
                } else {
                    throttle.failed(left.at, setback.asked_pause, self.patience());
                }
            }
            if throttle.is_given_up() {
                // An agent can do without the model that writes its titles.
                if lock(&state.journal).is_main_model(outgoing.model.as_deref()) {
                    return Err(self.outage(setback));
                }
                return Ok(response);
            }
            if throttle.should_announce() {
                let patience = duration(self.patience().as_secs_f64());
                log::warn!("{}; waiting for up to {patience}", self.outage(setback));
            }
            drop(response);
            tokio::time::sleep(own_pause).await;
        }
    }

    fn patience(&self) -> Duration {
        let patience = self.context.state.shared.patience;
        if self.grant.account.was_reached() {
            patience
        } else {
            patience / PATIENCE_DIVISOR_IF_UNREACHED
        }
    }

    fn outage(&self, setback: Setback) -> Halt {
        Halt::Outage {
            provider: self.grant.provider.name.clone(),
            status: setback.status,
            message: setback.message,
        }
    }
}

async fn wait_for_turn(state: &Arc<SessionState>, throttle: &Throttle) {
    let mut waiting = None;
    while let Some(delay) = throttle.delay() {
        waiting.get_or_insert_with(|| Waiting::start(state));
        tokio::time::sleep(delay).await;
    }
}

/// A call counts as waiting until this is dropped, which also happens when the agent hangs up.
struct Waiting(Arc<SessionState>);

impl Waiting {
    fn start(state: &Arc<SessionState>) -> Waiting {
        lock(&state.journal).start_waiting();
        Waiting(state.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.journal).stop_waiting();
    }
}
