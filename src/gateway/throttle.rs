//! Slows every attempt that shares a key when its provider rate-limits.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::HeaderMap;
use serde_json::Value;

use super::lock;

/// Refusals in a row, with no success for anyone in between, after which waiting is given up.
const MAX_STRIKES: u32 = 6;
/// A provider that asks for a longer pause is out of quota rather than busy.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How long one call is held back, however well the others fare.
const MAX_WAIT: Duration = Duration::from_secs(480);
const MIN_GAP: Duration = Duration::from_millis(50);
const MAX_GAP: Duration = Duration::from_secs(2);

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
        let (mut pace, now) = (lock(&self.0), Instant::now());
        if let Some(next) = pace.next.filter(|next| *next > now) {
            return Some(next - now);
        }
        pace.next = Some(now + pace.gap);
        None
    }

    pub fn succeeded(&self) {
        let mut pace = lock(&self.0);
        pace.strikes = 0;
        pace.gap = if pace.gap > MIN_GAP { pace.gap * 3 / 4 } else { Duration::ZERO };
    }

    /// Takes note of a refusal, and says whether to try again. The call `arrived`, and this try was `sent`.
    pub fn refused(&self, arrived: Instant, sent: Instant, asked: Option<Duration>) -> bool {
        let (mut pace, now) = (lock(&self.0), Instant::now());
        if pace.gave_up > Some(arrived) || asked > Some(MAX_PAUSE) || now - arrived > MAX_WAIT {
            return false;
        }
        // Requests that were under way together meet the same limit once.
        if pace.last_strike <= Some(sent) {
            pace.last_strike = Some(now);
            pace.strikes += 1;
            pace.gap = (pace.gap * 2).clamp(MIN_GAP, MAX_GAP);
        }
        if pace.strikes >= MAX_STRIKES {
            *pace = Pace { gave_up: Some(now), ..Pace::default() };
            return false;
        }
        let pause = asked.unwrap_or(Duration::from_secs(1 << pace.strikes.saturating_sub(1)));
        pace.next = pace.next.max(Some(now + pause));
        true
    }
}

/// The pause that a refusal asks for, in its headers or, as Google does, in its body.
pub(super) fn asked_pause(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let until =
        |date: &str| Some(jiff::fmt::rfc2822::parse(date).ok()?.timestamp().duration_since(jiff::Timestamp::now()));
    let in_body = || {
        let details = body["error"]["details"].as_array()?;
        details.iter().find_map(|detail| number(detail["retryDelay"].as_str()?.strip_suffix('s')?))
    };
    let seconds = (header("retry-after-ms").and_then(number).map(|ms| ms / 1000.0))
        .or_else(|| header("retry-after").and_then(|text| number(text).or_else(|| Some(until(text)?.as_secs_f64()))))
        .or_else(in_body)?;
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_asking_for_a_pause_is_read() {
        let asked = |name: &'static str, value: &str| {
            asked_pause(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]), &Value::Null)
        };
        assert_eq!(asked("retry-after", "2"), Some(Duration::from_secs(2)));
        assert_eq!(asked("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert!(asked("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT") > Some(MAX_PAUSE));
        assert_eq!([asked("retry-after", "-1"), asked("retry-after", "NaN"), asked("retry-after", "soon")], [None; 3]);
        let google = serde_json::json!({ "error": { "details": [{}, { "retryDelay": "7s" }] } });
        assert_eq!(asked_pause(&HeaderMap::new(), &google), Some(Duration::from_secs(7)));
    }

    #[test]
    fn a_burst_of_refusals_is_one_strike_and_pauses_everyone() {
        let (throttle, sent) = (Throttle::default(), Instant::now() - Duration::from_millis(1));
        assert!((0..20).all(|_| throttle.refused(sent, sent, Some(Duration::from_secs(200)))));
        assert!(throttle.delay() > Some(Duration::from_secs(100)));
    }
}
