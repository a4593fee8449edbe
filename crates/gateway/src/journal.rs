//! A session's notes on calls, hosts and waiting, which become the record's traffic.

use std::time::{Duration, Instant};

use evalctl_base::host::Target;
use evalctl_record::{CallEnd, HostContact, ModelCall, NetworkPhase as Phase, Traffic};

const MAX_HOSTS: usize = 200;
const MAX_REMOVED_TOOLS: usize = 20;
/// A call that is given up after this much silence had stalled.
const LONG_SILENCE: Duration = Duration::from_secs(300);
/// A shorter silence counts as a stall if it took up half of the turn, and lasted at least this
/// long.
const SHORT_SILENCE: Duration = Duration::from_secs(1);

/// A call that has not ended.
struct OpenCall {
    index: usize,
    left: Instant,
    last_heard: Instant,
}

pub(super) struct Journal {
    traffic: Traffic,
    open: Vec<OpenCall>,
    began: Instant,
    turn: u32,
    turn_began: Instant,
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
            turn_began: now,
            waited: Duration::ZERO,
            waiting_calls: 0,
            waiting_since: None,
        }
    }

    /// Closes the calls that are still open. Each entry to the agent's phase starts a turn.
    pub fn enter(&mut self, phase: Phase) {
        while let Some(open) = self.open.last() {
            self.close(open.index);
        }
        if phase == Phase::Agent {
            self.turn += 1;
            self.turn_began = Instant::now();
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
            left: now,
            last_heard: now,
        });
        index
    }

    /// The call, unless it has been closed. Its provider counts as just heard from.
    pub fn heard(&mut self, index: usize) -> Option<&mut ModelCall> {
        let open = self.open.iter_mut().find(|open| open.index == index)?;
        open.last_heard = Instant::now();
        self.traffic.calls.get_mut(index)
    }

    pub fn close(&mut self, index: usize) {
        let Some(at) = self.open.iter().position(|open| open.index == index) else {
            return;
        };
        let open = self.open.swap_remove(at);
        let call = &mut self.traffic.calls[index];
        call.duration_ms = millis(open.left.elapsed());
        let silence = open.last_heard.elapsed();
        // When the agent is stopped while a provider says nothing, the provider is at fault.
        let stall_after = (self.turn_began.elapsed() / 2).clamp(SHORT_SILENCE, LONG_SILENCE);
        if call.end == CallEnd::Abandoned && silence >= stall_after {
            call.end = CallEnd::Stalled;
            call.error = Some(format!("silent for {} s", silence.as_secs()));
        }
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

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
