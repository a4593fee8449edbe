//! How long a provider asks its callers to wait, in whichever way it does so.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::Value;

use super::json::list;

/// OpenAI says when a limit will be full again, but one more request fits long before that.
const MAX_REFILL_PAUSE: Duration = Duration::from_secs(60);

/// The pause that an error asks for in its words, as one inside a stream has to.
pub(super) fn pause_in_words(message: &str) -> Option<Duration> {
    static ASKING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:try again|retry) in ((?:\d+(?:\.\d+)?(?:ms|h|m|s))+)\b")
            .expect("the pattern is valid")
    });
    span(&ASKING.captures(message)?[1])
}

/// The pause that an error with a status asks for.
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
                > Some(Duration::from_secs(86_400))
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
    fn a_pause_is_read_from_a_message() {
        for (message, millis) in [
            ("Please try again in 4s.", Some(4000)),
            ("Try again in 120ms", Some(120)),
            ("Please retry in 1m2.5s.", Some(62_500)),
            ("Try again in 5 minutes.", None),
        ] {
            assert_eq!(pause_in_words(message), millis.map(Duration::from_millis));
        }
    }
}
