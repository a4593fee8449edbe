//! Whether to try a call again, and how long to wait first.

use std::time::Duration;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Response;

const RATE_LIMITED_TRIES: u32 = 8;
const FAULTY_TRIES: u32 = 3;
const MAX_WAIT: Duration = Duration::from_secs(600);

/// What one call has put up with so far.
#[derive(Default)]
pub struct Patience {
    tries: u32,
    waited: Duration,
}

impl Patience {
    /// `None` means giving up.
    pub fn wait(&mut self, response: &Response) -> Option<Duration> {
        let max_tries = match response.status {
            // OpenAI answers so when the account has no credit, which no wait mends.
            Some(StatusCode::TOO_MANY_REQUESTS) if response.body.contains("insufficient_quota") => 1,
            Some(status) if [429, 529].contains(&status.as_u16()) => RATE_LIMITED_TRIES,
            Some(status) if !status.is_server_error() && status != StatusCode::REQUEST_TIMEOUT => 1,
            _ => FAULTY_TRIES,
        };
        self.tries += 1;
        let backoff = Duration::from_millis(500 << self.tries.min(6)).mul_f64(0.5 + fastrand::f64() / 2.0);
        let wait = asked_wait(response, Timestamp::now()).unwrap_or(backoff);
        self.waited = self.waited.saturating_add(wait);
        (self.tries < max_tries && self.waited <= MAX_WAIT).then_some(wait)
    }
}

/// The wait that the provider asks for, in whichever way it does so.
fn asked_wait(response: &Response, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| Some(response.headers.get(name)?.to_str().ok()?.trim());
    let number = |name: &str, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    let span = |text: &str| Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
    let date = || {
        let until = jiff::fmt::rfc2822::parse(header("retry-after")?).ok()?.timestamp();
        Some(Duration::try_from(until.duration_since(now)).unwrap_or_default())
    };
    let in_body = || {
        let body: Value = serde_json::from_str(&response.body).ok()?;
        body["error"]["details"].as_array()?.iter().find_map(|detail| span(detail["retryDelay"].as_str()?))
    };
    let reset = || {
        ["x-ratelimit-reset-requests", "x-ratelimit-reset-tokens"]
            .into_iter()
            .filter_map(|name| span(header(name)?))
            .max()
    };
    let is_rate_limit = response.status == Some(StatusCode::TOO_MANY_REQUESTS);
    number("retry-after-ms", 0.001)
        .or(number("retry-after", 1.0))
        .or_else(date)
        .or_else(in_body)
        .or(reset().filter(|_| is_rate_limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, headers: &[(&'static str, &str)], body: &str) -> Response {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Response { status: StatusCode::from_u16(status).ok(), headers, body: body.into() }
    }

    #[test]
    fn each_providers_way_of_asking_for_a_wait_is_read() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let gemini = r#"{"error": {"details": [{"@type": "QuotaFailure"}, {"retryDelay": "3s"}]}}"#;
        for response in [
            response(429, &[("retry-after", "3")], ""),
            response(429, &[("retry-after", "Thu, 01 Jan 2026 00:00:03 GMT")], ""),
            response(429, &[("retry-after-ms", "3000"), ("retry-after", "9")], ""),
            response(429, &[("x-ratelimit-reset-requests", "20ms"), ("x-ratelimit-reset-tokens", "0m3s")], ""),
            response(429, &[], gemini),
        ] {
            assert_eq!(asked_wait(&response, now), Some(Duration::from_secs(3)), "{:?}", response.headers);
        }
    }

    #[test]
    fn what_no_wait_mends_is_not_tried_again() {
        for response in [
            response(401, &[], ""),
            response(307, &[], ""),
            response(429, &[], r#"{"error": {"code": "insufficient_quota"}}"#),
            response(429, &[("retry-after", "86400")], ""),
        ] {
            assert_eq!(Patience::default().wait(&response), None);
        }
    }
}
