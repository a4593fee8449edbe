//! A session's notes on calls, hosts and waiting, which become the record's traffic.

use std::time::{Duration, Instant};

use evalctl_base::host::Target;
use evalctl_record::{CallEnd, HostContact, ModelCall, NetworkPhase as Phase, Traffic};

const MAX_HOSTS: usize = 200;
const MAX_REMOVED_TOOLS: usize = 20;
/// A call that is stopped after this much silence had stalled.
const LONG_SILENCE: Duration = Duration::from_secs(300);
/// The same for a call on which the agent hangs up, as its client does when a provider stalls.
const SILENCE_BEFORE_HANGING_UP: Duration = Duration::from_secs(60);
/// A shorter silence counts as a stall if it took up half of the turn, and lasted at least this
/// long.
const SHORT_SILENCE: Duration = Duration::from_secs(1);

/// A point in time, with how long the session had waited by then.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub at: Instant,
    waited: Duration,
}

/// A call that has not ended.
struct OpenCall {
    index: usize,
    left: Moment,
    /// When its model last showed that it is at work.
    last_heard: Instant,
}

pub(super) struct Journal {
    traffic: Traffic,
    open: Vec<OpenCall>,
    began: Instant,
    turn: u32,
    turn_began: Moment,
    /// When the first of the calls left that the provider has failed since its last whole reply.
    failing_since: Option<Moment>,
    waited: Duration,
    /// How many calls are being held back.
    waiting_calls: usize,
    /// Since when any call has been held back.
    waiting_since: Option<Instant>,
}

impl Journal {
    pub fn new(web_search: bool) -> Journal {
        let traffic = Traffic {
            web_search,
            ..Traffic::default()
        };
        let now = Instant::now();
        Journal {
            traffic,
            open: Vec::new(),
            began: now,
            turn: 0,
            turn_began: Moment {
                at: now,
                waited: Duration::ZERO,
            },
            failing_since: None,
            waited: Duration::ZERO,
            waiting_calls: 0,
            waiting_since: None,
        }
    }

    /// Closes the calls that are still open. Each entry to the agent's phase starts a turn.
    pub fn enter(&mut self, phase: Phase) {
        while let Some(open) = self.open.last() {
            self.close_after(open.index, LONG_SILENCE);
        }
        self.failing_since = None;
        if phase == Phase::Agent {
            self.turn += 1;
            self.turn_began = self.now();
        }
    }

    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.traffic.clone();
        traffic.hosts.sort_by(|a, b| {
            (a.phase, &a.host, a.port, a.allowed).cmp(&(b.phase, &b.host, b.port, b.allowed))
        });
        traffic
    }

    pub fn allowed_contact(&mut self, target: &Target, phase: Phase, problem: Option<String>) {
        self.contact(target, phase, true, problem, None);
    }

    pub fn refused_contact(
        &mut self,
        target: &Target,
        phase: Phase,
        reason: String,
        fix: Option<String>,
    ) {
        self.contact(target, phase, false, Some(reason), fix);
    }

    fn contact(
        &mut self,
        target: &Target,
        phase: Phase,
        allowed: bool,
        reason: Option<String>,
        fix: Option<String>,
    ) {
        let hosts = &mut self.traffic.hosts;
        let key = (&target.host, target.port, phase, allowed);
        if let Some(known) = hosts
            .iter_mut()
            .find(|known| (&known.host, known.port, known.phase, known.allowed) == key)
        {
            known.count += 1;
            known.reason = known.reason.take().or(reason);
        } else if hosts.len() < MAX_HOSTS {
            hosts.push(HostContact {
                host: target.host.clone(),
                port: target.port,
                phase,
                allowed,
                count: 1,
                reason,
                fix,
            });
        } else {
            self.traffic.omitted_contacts += 1;
        }
    }

    pub fn removed_tool(&mut self, tool: String) {
        let removed = &mut self.traffic.removed_tools;
        if removed.len() < MAX_REMOVED_TOOLS && !removed.contains(&tool) {
            removed.push(tool);
        }
    }

    /// Adds a call that leaves now, and returns its index.
    pub fn begin(&mut self, call: ModelCall) -> usize {
        let index = self.traffic.calls.len();
        let now = Instant::now();
        self.traffic.calls.push(ModelCall {
            turn: self.turn,
            at_ms: millis(now - self.began),
            ..call
        });
        self.open.push(OpenCall {
            index,
            left: self.now(),
            last_heard: now,
        });
        index
    }

    /// The call, unless it has been closed.
    pub fn open_call(&mut self, index: usize) -> Option<&mut ModelCall> {
        self.open.iter().find(|open| open.index == index)?;
        self.traffic.calls.get_mut(index)
    }

    pub fn heard(&mut self, index: usize) {
        if let Some(open) = self.open.iter_mut().find(|open| open.index == index) {
            open.last_heard = Instant::now();
        }
    }

    /// Whether `model` has given this session a whole reply.
    pub fn has_replied(&self, model: Option<&str>) -> bool {
        let mut calls = self.traffic.calls.iter();
        calls.any(|call| call.requested_model.as_deref() == model && call.end == CallEnd::Complete)
    }

    /// Whether the provider has failed the main model since its last whole reply.
    pub fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Whether `model` is the one that does this turn's work.
    pub fn is_main_model(&self, model: Option<&str>) -> bool {
        self.traffic
            .largest_call(self.turn)
            .is_some_and(|call| call.requested_model.as_deref() == model)
    }

    pub fn close(&mut self, index: usize) {
        self.close_after(index, SILENCE_BEFORE_HANGING_UP);
    }

    fn close_after(&mut self, index: usize, long_silence: Duration) {
        let Some(at) = self.open.iter().position(|open| open.index == index) else {
            return;
        };
        let open = self.open.swap_remove(at);
        let has_stalled = self.has_stalled(&open, long_silence);
        let call = &mut self.traffic.calls[index];
        call.duration_ms = millis(open.left.at.elapsed());
        // When a call ends while its provider says nothing, the provider is at fault.
        if call.end == CallEnd::Abandoned && has_stalled {
            call.end = CallEnd::Stalled;
            let silence = open.last_heard.elapsed();
            call.error = Some(format!("no output for {} s", silence.as_secs()));
        }
        self.count_lost_time(&open);
    }

    /// An agent that meets a provider's fault tries again by itself. Once that has worked, the time
    /// in between was spent waiting. An agent that never gets through gains nothing, and so ends.
    fn count_lost_time(&mut self, closed: &OpenCall) {
        let call = &self.traffic.calls[closed.index];
        let is_main = || self.is_main_model(call.requested_model.as_deref());
        match (call.end, self.failing_since) {
            (CallEnd::Failed | CallEnd::Stalled, None) if is_main() => {
                self.failing_since = Some(closed.left);
            }
            (CallEnd::Complete, Some(since)) if is_main() => {
                self.count_as_waiting(since, Some(closed.left));
                self.failing_since = None;
            }
            _ => {}
        }
    }

    fn has_stalled(&self, open: &OpenCall, long_silence: Duration) -> bool {
        let turn = work_between(self.turn_began, self.now());
        open.last_heard.elapsed() >= (turn / 2).clamp(SHORT_SILENCE, long_silence)
    }

    /// Whether the agent awaits its model, which has said nothing `since`, but has not stalled yet.
    pub fn is_in_doubt(&self, since: Instant) -> bool {
        let is_awaited = |open: &&OpenCall| {
            let call = &self.traffic.calls[open.index];
            call.end == CallEnd::Abandoned && self.is_main_model(call.requested_model.as_deref())
        };
        let latest = self.open.iter().filter(is_awaited);
        latest
            .max_by_key(|open| open.last_heard)
            .is_some_and(|open| open.last_heard < since && !self.has_stalled(open, LONG_SILENCE))
    }

    pub fn now(&self) -> Moment {
        Moment {
            at: Instant::now(),
            waited: self.waited(),
        }
    }

    /// Takes the time between two moments, or from one until now, off the agent's. What already
    /// counts as waiting is not taken off twice.
    pub fn count_as_waiting(&mut self, from: Moment, until: Option<Moment>) {
        self.waited += work_between(from, until.unwrap_or(self.now()));
    }

    pub fn start_waiting(&mut self) {
        self.waiting_calls += 1;
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub fn stop_waiting(&mut self) {
        self.waiting_calls = self.waiting_calls.saturating_sub(1);
        if self.waiting_calls == 0 {
            self.waited = self.waited();
            self.waiting_since = None;
        }
    }

    /// Calls that wait at the same time count once.
    pub fn waited(&self) -> Duration {
        match self.waiting_since {
            Some(since) => self.waited + since.elapsed(),
            None => self.waited,
        }
    }
}

fn work_between(from: Moment, until: Moment) -> Duration {
    (until.at - from.at).saturating_sub(until.waited.saturating_sub(from.waited))
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
