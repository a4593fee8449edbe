//! One model call under way. The journal, the budgets and the account follow its reply chunk by
//! chunk, so they are right whenever the agent is stopped.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalctl_record::{CallEnd, ModelCall, Usage};
use http::Response;
use hyper::body::Incoming;

use super::grant::{Grant, Presented};
use super::halt::Halt;
use super::lock::lock;
use super::message::one_line;
use super::pause::pause_in_words;
use super::state::SessionState;
use super::throttle::Throttle;
use crate::model::meter::Meter;
use crate::model::{Fault, ProviderError, Wire};

/// What is known of a model call before it leaves.
#[derive(Clone, Default)]
pub(super) struct Outgoing {
    pub model: Option<String>,
    pub wire: Option<Wire>,
    pub bytes: usize,
}

/// How a call went wrong.
#[derive(Clone)]
pub(super) struct Setback {
    pub fault: Fault,
    /// One line, without the key.
    pub message: String,
    /// `None` when no reply began.
    pub status: Option<u16>,
    pub asked_pause: Option<Duration>,
}

pub(super) struct Call {
    state: Arc<SessionState>,
    provider: String,
    presented: Presented,
    throttle: Arc<Throttle>,
    /// Its place in the journal.
    index: usize,
    left: Instant,
    outgoing: Outgoing,
    status: Option<u16>,
    meter: Meter,
    setback: Option<Setback>,
    /// Its reply is no longer held back from the caller.
    is_released: bool,
    /// What it has taken from the run's budget, and from the attempt's.
    charged: [Usage; 2],
}

impl Call {
    pub fn begin(
        state: &Arc<SessionState>,
        grant: &Grant,
        presented: Presented,
        outgoing: Outgoing,
    ) -> Call {
        let index = lock(&state.journal).begin(ModelCall {
            provider: grant.provider.name.clone(),
            requested_model: outgoing.model.clone(),
            request_bytes: outgoing.bytes as u64,
            ..ModelCall::default()
        });
        Call {
            state: state.clone(),
            provider: grant.provider.name.clone(),
            presented,
            throttle: grant.account.throttle(outgoing.model.as_deref()),
            index,
            left: Instant::now(),
            meter: Meter::new(outgoing.wire, None),
            outgoing,
            status: None,
            setback: None,
            is_released: false,
            charged: [Usage::ZERO; 2],
        }
    }

    /// The reply's head has come, and says how its body is to be read.
    pub fn answered(&mut self, response: &Response<Incoming>) {
        self.grant().account.note_reached();
        self.meter = Meter::of_reply(self.outgoing.wire, response.headers());
        self.status = Some(response.status().as_u16());
        self.update_journal(|call| call.status = self.status);
    }

    pub fn read(&mut self, chunk: &[u8]) {
        let progress = self.meter.progress();
        self.meter.push(chunk);
        self.follow_meter(progress);
    }

    /// The reply's body has ended in good order.
    pub fn finish(&mut self) {
        let progress = self.meter.progress();
        self.meter.finish();
        self.follow_meter(progress);
    }

    pub fn broke_off(&mut self, error: &io::Error) {
        if self.meter.reading().finished || self.setback.is_some() {
            return;
        }
        self.fail(ProviderError::new(Fault::Broken, error.to_string()), None);
        if error.kind() == io::ErrorKind::TimedOut {
            self.update_journal(|call| call.end = CallEnd::Stalled);
        }
    }

    /// Whether the model has begun to answer.
    pub fn has_output(&self) -> bool {
        self.meter.progress() > 0
    }

    pub fn is_whole(&self) -> bool {
        self.meter.reading().finished && self.setback.is_none()
    }

    /// Ends the time in which the reply is held back, and says what has gone wrong in it.
    pub fn release(&mut self) -> Option<Setback> {
        self.is_released = true;
        if self.has_output() && self.setback.is_none() {
            self.throttle.succeeded();
        }
        self.setback.clone()
    }

    pub fn setback(&self) -> Option<&Setback> {
        self.setback.as_ref()
    }

    /// Ends the call with an error, and tells all who share the key what it means for them.
    pub fn fail(&mut self, error: ProviderError, asked_pause: Option<Duration>) {
        let grant = self.grant();
        // Decoding and parsing undo escapes, which may bring a key to light.
        let message = one_line(&grant.redactor().redact(&error.message));
        let asked_pause = asked_pause.or_else(|| pause_in_words(&message));
        let fault = match error.fault {
            // A router asks for a pause when only the calls in flight have used up the credit.
            Fault::Account if self.status == Some(402) && asked_pause.is_some() => Fault::Busy,
            Fault::Account if self.presented == Presented::Token => Fault::Unavailable,
            fault => fault,
        };
        let is_the_agents = match fault {
            Fault::Policy => true,
            Fault::Request => {
                self.has_output() || lock(&self.state.journal).has_replied(self.model())
            }
            Fault::Account | Fault::Unavailable | Fault::Busy | Fault::Broken => false,
        };
        self.update_journal(|call| {
            call.error = Some(message.clone());
            call.end = if is_the_agents {
                CallEnd::Refused
            } else {
                CallEnd::Failed
            };
        });
        match fault {
            Fault::Account => {
                grant.reject(self.status.unwrap_or_default(), message.clone());
            }
            Fault::Busy => {
                let patience = self.state.shared.patience;
                self.throttle.failed(self.left, asked_pause, patience);
            }
            _ => {}
        }
        self.setback = Some(Setback {
            fault,
            message,
            status: self.status,
            asked_pause,
        });
    }

    fn grant(&self) -> &Grant {
        self.state
            .grant(&self.provider)
            .expect("a call begins with one of its session's grants")
    }

    /// Brings everything up to what the reply has said so far.
    fn follow_meter(&mut self, earlier_progress: u64) {
        if self.meter.progress() > earlier_progress {
            lock(&self.state.journal).heard(self.index);
            if earlier_progress == 0 && self.is_released {
                self.throttle.succeeded();
            }
        }
        if self.setback.is_none()
            && let Some(error) = self.meter.reading().error.clone()
        {
            self.fail(error, None);
        }

        let reading = self.meter.reading();
        let usage = self.state.shared.prices.usage(reading, self.model());
        let usage = usage.map(|usage| self.grant().billed(usage));
        self.update_journal(|call| {
            call.usage = usage;
            call.served_model.clone_from(&reading.model);
            call.served_effort.clone_from(&reading.effort);
            if self.is_whole() {
                call.end = CallEnd::Complete;
            }
        });
        if let Some(usage) = usage {
            self.charge(usage);
        }
    }

    fn model(&self) -> Option<&str> {
        self.outgoing.model.as_deref()
    }

    /// What a budget counts for a model that worked and reported no usage. Otherwise it would never
    /// be spent.
    fn estimate(&self) -> Option<Usage> {
        let reading = self.meter.reading();
        // The size of a request that passed unread is not known.
        if reading.tokens.is_some() || !self.has_output() || self.outgoing.bytes == 0 {
            return None;
        }
        let tokens = self.meter.estimate(self.outgoing.bytes);
        let prices = &self.state.shared.prices;
        let listed = prices.usd(reading.model.as_deref(), self.model(), &tokens);
        let usage = tokens.with_cost(reading.usd.or(listed));
        Some(self.grant().billed(usage))
    }

    fn charge(&mut self, usage: Usage) {
        // The run pays for a reply that the provider broke, but it is not the agent's spending.
        let is_wasted = |it: &Setback| matches!(it.fault, Fault::Busy | Fault::Broken);
        let of_attempt = if self.setback.as_ref().is_some_and(is_wasted) {
            Usage::ZERO
        } else {
            usage
        };
        let now = [usage, of_attempt];
        if now != self.charged {
            self.state.shared.ledger.revise(&self.charged[0], &now[0]);
            self.state.ledger.revise(&self.charged[1], &now[1]);
            self.charged = now;
        }
    }

    /// A model that was let in on the promise of a stated cost may still come without one.
    fn halt_if_unpriced(&self) {
        let state = &self.state;
        let caps_cost = state.ledger.caps_cost() || state.shared.ledger.caps_cost();
        if self.is_whole() && caps_cost && self.charged[0].usd.is_none() {
            let model = self.model().or(self.meter.reading().model.as_deref());
            state.note_halt(&Halt::Unpriced {
                model: model.unwrap_or("the model").to_owned(),
            });
        }
    }

    fn update_journal(&self, change: impl FnOnce(&mut ModelCall)) {
        if let Some(call) = lock(&self.state.journal).open_call(self.index) {
            change(call);
        }
    }
}

impl Drop for Call {
    /// Usage often comes last, so only now is it known to be missing.
    fn drop(&mut self) {
        let estimate = self.estimate();
        self.update_journal(|call| call.estimate = estimate);
        self.charge(estimate.unwrap_or(self.charged[0]));
        self.halt_if_unpriced();
        lock(&self.state.journal).close(self.index);
    }
}
