//! When calls to a model may leave. A rate limit or an outage holds back everyone who shares the
//! key and the model.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock::lock;

/// How long a provider may fail every call before the gateway stops waiting. Agents' own clients
/// hang up on a call that is held for five minutes.
pub(super) const PATIENCE: Duration = Duration::from_secs(180);
/// A provider that asks for a longer pause is out of quota rather than busy.
const MAX_ASKED_PAUSE: Duration = Duration::from_secs(300);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// If nobody has tried for this long, the next failure begins a new outage.
const MEMORY: Duration = Duration::from_secs(60);
/// A shorter wait is not worth telling the user of.
const NOTICEABLE: Duration = Duration::from_secs(5);
const MIN_GAP: Duration = Duration::from_millis(50);
const MAX_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Throttle(Mutex<Pace>);

#[derive(Default)]
struct Pace {
    /// No request leaves before this.
    next: Option<Instant>,
    /// The time between requests. It doubles with a failure and shrinks with a success.
    gap: Duration,
    outage: Option<Outage>,
}

/// Failures in a row, with no success for anyone in between.
struct Outage {
    began: Instant,
    strikes: u32,
    last_strike: Instant,
    /// When the next try is due.
    due: Instant,
    is_given_up: bool,
    is_announced: bool,
}

impl Throttle {
    /// Takes the next turn to send, or says how long to wait before asking again.
    pub fn delay(&self) -> Option<Duration> {
        let mut pace = lock(&self.0);
        let now = Instant::now();
        if let Some(next) = pace.next.filter(|next| *next > now) {
            return Some(next - now);
        }
        pace.next = Some(now + pace.gap);
        None
    }

    pub fn succeeded(&self) {
        let mut pace = lock(&self.0);
        pace.outage = None;
        pace.gap = if pace.gap > MIN_GAP {
            pace.gap * 3 / 4
        } else {
            Duration::ZERO
        };
    }

    /// Takes note that a try which was `sent` has failed, and pauses all calls.
    pub fn failed(&self, sent: Instant, asked: Option<Duration>, patience: Duration) {
        let pace = &mut *lock(&self.0);
        let now = Instant::now();
        pace.outage.take_if(|outage| sent > outage.due + MEMORY);
        let outage = pace.outage.get_or_insert(Outage {
            began: now,
            strikes: 0,
            last_strike: sent,
            due: now,
            is_given_up: false,
            is_announced: false,
        });
        // Requests that were under way together meet the same fault once.
        if outage.last_strike <= sent {
            outage.last_strike = now;
            outage.strikes += 1;
            pace.gap = (pace.gap * 2).clamp(MIN_GAP, MAX_GAP);
        }
        let pause = asked.unwrap_or(backoff(outage.strikes));
        outage.is_given_up |= pause > MAX_ASKED_PAUSE || now - outage.began >= patience;
        if outage.is_given_up {
            // Each later call still gets one try, which shows when the provider is back.
            outage.due = now;
            pace.gap = Duration::ZERO;
            pace.next = None;
        } else {
            outage.due = outage.due.max(now + pause);
            pace.next = pace.next.max(Some(outage.due));
        }
    }

    pub fn is_failing(&self) -> bool {
        lock(&self.0).outage.is_some()
    }

    /// Whether the outage has outlasted the wait for it.
    pub fn is_given_up(&self) -> bool {
        let pace = lock(&self.0);
        pace.outage.as_ref().is_some_and(|it| it.is_given_up)
    }

    /// True once in an outage, when its wait becomes long enough to tell the user of.
    pub fn should_announce(&self) -> bool {
        match &mut lock(&self.0).outage {
            Some(outage) if outage.due - outage.began >= NOTICEABLE => {
                !std::mem::replace(&mut outage.is_announced, true)
            }
            _ => false,
        }
    }
}

/// One second after the first failure, and twice as long after each further one.
pub(super) fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2_u64.saturating_pow(failures.saturating_sub(1))).min(MAX_BACKOFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_failures_is_one_strike_and_pauses_everyone() {
        let throttle = Throttle::default();
        let sent = Instant::now() - Duration::from_millis(1);
        for _ in 0..20 {
            throttle.failed(sent, None, PATIENCE);
        }
        assert_eq!(lock(&throttle.0).outage.as_ref().unwrap().strikes, 1);

        throttle.failed(sent, Some(Duration::from_secs(200)), PATIENCE);
        assert!(throttle.delay() > Some(Duration::from_secs(100)));
        assert!(throttle.should_announce() && !throttle.should_announce());
        assert!(!throttle.is_given_up());
    }

    #[test]
    fn the_wait_ends_with_patience_or_too_long_a_pause_until_a_call_succeeds() {
        let a_day = Some(Duration::from_secs(86_400));
        for (asked, patience) in [(a_day, PATIENCE), (None, Duration::ZERO)] {
            let throttle = Throttle::default();
            throttle.failed(Instant::now(), asked, patience);
            assert!(throttle.is_given_up());
            assert_eq!(throttle.delay(), None);
            throttle.succeeded();
            assert!(!throttle.is_given_up());
        }
    }
}
