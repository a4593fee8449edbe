//! One model call under way. The journal and the budgets follow its reply chunk by chunk, so they are right
//! whenever the agent is stopped.

use std::io;
use std::sync::Arc;

use http::StatusCode;

use super::lock;
use super::session::State;
use crate::model::Wire;
use crate::model::meter::Meter;
use crate::record::{CallEnd, ModelCall, Usage};

const MAX_ERROR_CHARS: usize = 300;

pub(super) struct Call {
    state: Arc<State>,
    index: usize,
    meter: Meter,
    requested_model: Option<String>,
    free: bool,
    charged: Option<Usage>,
}

impl Call {
    pub fn begin(state: &Arc<State>, call: ModelCall, wire: Option<Wire>, free: bool) -> Call {
        let requested_model = call.requested_model.clone();
        let index = lock(&state.journal).begin(call);
        Call { state: state.clone(), index, meter: Meter::new(wire), requested_model, free, charged: None }
    }

    pub fn answered(&self, status: StatusCode) {
        self.note(|call| call.status = Some(status.as_u16()));
    }

    pub fn read(&mut self, chunk: &[u8]) {
        self.meter.push(chunk);
        self.account();
    }

    /// The reply's body has ended in good order.
    pub fn finish(mut self) {
        self.meter.finish();
        self.account();
        self.fail_unless_ended(CallEnd::Failed, "the reply ended before its closing event");
    }

    pub fn broke(self, error: &io::Error) {
        let end = if error.kind() == io::ErrorKind::TimedOut { CallEnd::Stalled } else { CallEnd::Failed };
        self.fail_unless_ended(end, &error.to_string());
    }

    pub fn end(self, end: CallEnd, error: Option<&str>) {
        self.note(|call| (call.end, call.error) = (end, error.map(one_line)));
    }

    fn fail_unless_ended(self, end: CallEnd, error: &str) {
        let reading = self.meter.reading();
        if !reading.finished && reading.error.is_none() {
            self.end(end, Some(error));
        }
    }

    fn account(&mut self) {
        let (reading, gateway) = (self.meter.reading(), &self.state.gateway);
        let usage = reading.tokens.map(|tokens| {
            let listed = || gateway.prices().usd(reading.model.as_deref(), self.requested_model.as_deref(), &tokens);
            tokens.with_cost(if self.free { Some(0.0) } else { reading.usd.or_else(listed) })
        });
        if let Some(usage) = usage.filter(|_| usage != self.charged) {
            for ledger in [gateway.ledger(), &self.state.ledger] {
                ledger.revise(&self.charged.unwrap_or(Usage::ZERO), &usage);
            }
            self.charged = Some(usage);
        }
        self.note(|call| {
            call.usage = usage;
            call.served_model.clone_from(&reading.model);
            call.error = reading.error.as_deref().map(one_line);
            call.end = match (&reading.error, reading.finished) {
                (Some(_), _) if reading.request_at_fault => CallEnd::Refused,
                (Some(_), _) => CallEnd::Failed,
                (None, true) => CallEnd::Complete,
                (None, false) => CallEnd::Abandoned,
            };
        });
    }

    fn note(&self, change: impl FnOnce(&mut ModelCall)) {
        if let Some(call) = lock(&self.state.journal).heard(self.index) {
            change(call);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.state.journal).close(self.index);
    }
}

/// A short line of plain text from what a server said.
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.flat_map(|word| [" ", word]).skip(1).flat_map(str::chars).take(MAX_ERROR_CHARS).collect()
}
