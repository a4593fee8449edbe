//! When a model call is tried again. A provider's rate limit slows everyone who shares the key.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::json::list;
use super::lock::lock;

/// How often the host tries a call that meets a provider's fault. An agent sees such a fault, and
/// decides for itself.
const TRIES_AFTER_FAULTS: u32 = 3;
/// OpenAI says when a limit will be full again, but one more request fits long before that.
const MAX_REFILL_PAUSE: Duration = Duration::from_secs(60);
const MIN_GAP: Duration = Duration::from_millis(50);
const MAX_GAP: Duration = Duration::from_secs(2);

/// When a caller gives up waiting for a rate limit.
#[derive(Clone, Copy)]
pub(super) struct WaitLimits {
    /// Refusals in a row, with no success for anyone in between.
    strikes: u32,
    /// A provider that asks for a longer pause is out of quota rather than busy.
    pause: Duration,
    /// How long one call is held back, however well the others fare.
    total: Duration,
}

impl WaitLimits {
    pub const AGENT: WaitLimits = WaitLimits {
        strikes: 6,
        pause: Duration::from_secs(300),
        total: Duration::from_secs(480),
    };
    /// The host waits longer, since the work that it asks about has already been paid for.
    pub const HOST: WaitLimits = WaitLimits {
        strikes: 8,
        pause: Duration::from_secs(600),
        total: Duration::from_secs(600),
    };
}

#[derive(Default)]
pub(super) struct Throttle(Mutex<Pace>);

#[derive(Default)]
struct Pace {
    /// No request leaves before this.
    next: Option<Instant>,
    /// The time between requests. It doubles with a refusal and shrinks with a success.
    gap: Duration,
    strikes: u32,
    last_strike: Option<Instant>,
    gave_up: Option<Instant>,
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
        pace.strikes = 0;
        pace.gap = if pace.gap > MIN_GAP {
            pace.gap * 3 / 4
        } else {
            Duration::ZERO
        };
    }

    /// Takes note of a refusal, and says whether to try again. The call `arrived`, and this try was
    /// `sent`.
    pub fn refused(
        &self,
        arrived: Instant,
        sent: Instant,
        asked: Option<Duration>,
        limits: WaitLimits,
    ) -> bool {
        let mut pace = lock(&self.0);
        let now = Instant::now();
        // Once one call gives up, so do all that were waiting with it.
        let another_gave_up = pace.gave_up.is_some_and(|at| at > arrived);
        let pause_is_too_long = asked.is_some_and(|pause| pause > limits.pause);
        if another_gave_up || pause_is_too_long || now - arrived > limits.total {
            return false;
        }
        // Requests that were under way together meet the same limit once.
        if pace.last_strike.is_none_or(|last| last <= sent) {
            pace.last_strike = Some(now);
            pace.strikes += 1;
            pace.gap = (pace.gap * 2).clamp(MIN_GAP, MAX_GAP);
        }
        if pace.strikes >= limits.strikes {
            *pace = Pace {
                gave_up: Some(now),
                ..Pace::default()
            };
            return false;
        }
        let pause = asked.unwrap_or(backoff(pace.strikes));
        pace.next = pace.next.max(Some(now + pause));
        true
    }
}

/// One second after the first failure, and twice as long after each further one.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1))
}

/// How long the host waits after `tries` tries, of which the last got `status`. `None` means giving
/// up.
pub(super) fn pause_after_fault(
    tries: u32,
    status: StatusCode,
    asked: Option<Duration>,
) -> Option<Duration> {
    let is_transient = status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT;
    let pause_is_too_long = asked.is_some_and(|pause| pause > WaitLimits::HOST.pause);
    if !is_transient || tries >= TRIES_AFTER_FAULTS || pause_is_too_long {
        return None;
    }
    Some(asked.unwrap_or(backoff(tries)))
}

/// The pause that a refusal asks for, in whichever way its provider does so.
pub(super) fn asked_pause(
    status: StatusCode,
    headers: &HeaderMap,
    body: &Value,
) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(pause) = header("retry-after-ms").and_then(seconds) {
        return Some(pause / 1000);
    }
    if let Some(pause) =
        header("retry-after").and_then(|text| seconds(text).or_else(|| time_until(text)))
    {
        return Some(pause);
    }
    // Google asks in the body.
    let mut details = list(&body["error"]["details"]).iter();
    if let Some(pause) = details.find_map(|detail| span(detail["retryDelay"].as_str()?)) {
        return Some(pause);
    }
    // These headers come with every reply, and are a reason to wait only in a rate limit.
    if status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let refills =
        ["x-ratelimit-reset-requests", "x-ratelimit-reset-tokens"].map(|name| span(header(name)?));
    Some(refills.into_iter().flatten().max()?.min(MAX_REFILL_PAUSE))
}

fn seconds(number: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse().ok()?).ok()
}

/// Reads a length of time such as `1m30s`.
fn span(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

fn time_until(date: &str) -> Option<Duration> {
    let then = jiff::fmt::rfc2822::parse(date).ok()?.timestamp();
    then.duration_since(Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(status: u16, headers: &[(&'static str, &str)]) -> Option<Duration> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        asked_pause(
            StatusCode::from_u16(status).unwrap(),
            &headers,
            &Value::Null,
        )
    }

    #[test]
    fn each_way_of_asking_for_a_pause_is_read() {
        let three_seconds = Some(Duration::from_secs(3));
        assert_eq!(asked(429, &[("retry-after", "3")]), three_seconds);
        assert_eq!(
            asked(429, &[("retry-after-ms", "3000"), ("retry-after", "9")]),
            three_seconds
        );
        assert!(
            asked(429, &[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")])
                > Some(WaitLimits::HOST.pause)
        );
        for nonsense in ["-1", "NaN", "soon"] {
            assert_eq!(asked(429, &[("retry-after", nonsense)]), None, "{nonsense}");
        }
        let google = serde_json::json!({ "error": { "details": [{}, { "retryDelay": "3s" }] } });
        assert_eq!(
            asked_pause(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), &google),
            three_seconds
        );
    }

    #[test]
    fn a_refill_time_counts_only_in_a_rate_limit_and_never_ends_the_wait() {
        let refills = [
            ("x-ratelimit-reset-requests", "20ms"),
            ("x-ratelimit-reset-tokens", "0m3s"),
        ];
        assert_eq!(asked(429, &refills), Some(Duration::from_secs(3)));
        assert_eq!(asked(500, &refills), None);
        assert_eq!(
            asked(429, &[("x-ratelimit-reset-tokens", "6m0s")]),
            Some(MAX_REFILL_PAUSE)
        );
    }

    #[test]
    fn what_no_wait_mends_is_not_tried_again() {
        let a_day = Some(Duration::from_secs(86_400));
        assert_eq!(
            pause_after_fault(1, StatusCode::BAD_GATEWAY, None),
            Some(Duration::from_secs(1))
        );
        assert_eq!(pause_after_fault(1, StatusCode::BAD_GATEWAY, a_day), None);
        assert_eq!(
            pause_after_fault(1, StatusCode::TEMPORARY_REDIRECT, None),
            None
        );
        assert!(!Throttle::default().refused(
            Instant::now(),
            Instant::now(),
            a_day,
            WaitLimits::HOST
        ));
    }

    #[test]
    fn a_burst_of_refusals_is_one_strike_and_pauses_everyone() {
        let throttle = Throttle::default();
        let sent = Instant::now() - Duration::from_millis(1);
        assert!((0..20).all(|_| throttle.refused(
            sent,
            sent,
            Some(Duration::from_secs(200)),
            WaitLimits::AGENT
        )));
        assert!(throttle.delay() > Some(Duration::from_secs(100)));
    }
}
