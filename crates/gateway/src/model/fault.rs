//! Whose fault a provider's error is. One table decides, whether the error came as a status or
//! inside a reply that began as a success.

use std::sync::LazyLock;

use http::StatusCode;
use regex::Regex;
use serde_json::Value;

use crate::json::{list, text};

/// What an error says about its cause, and so what is done about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The agent's: what it sent or did is against the provider's rules.
    Policy,
    /// This request cannot be taken, as when it is too long. That is the agent's doing once the
    /// model has answered it, and until then a sign of a wrong setting.
    Request,
    /// The key is of no use until its owner acts.
    Account,
    /// The provider does not serve this call, and no wait changes that.
    Unavailable,
    /// The provider is overloaded, or limits the rate.
    Busy,
    /// The provider broke. That may be an outage, or concern this request alone.
    Broken,
}

/// An error of a provider, or of the connection to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProviderError {
    pub fault: Fault,
    pub message: String,
}

/// An error that has one of `statuses`, and whose labels or message hold `words`. An empty pattern
/// matches any words.
struct Rule {
    statuses: &'static [u16],
    words: &'static str,
    fault: Fault,
}

const fn rule(statuses: &'static [u16], words: &'static str, fault: Fault) -> Rule {
    Rule {
        statuses,
        words,
        fault,
    }
}

/// The status of an error inside a reply that names none, and has no label that stands for one.
const UNKNOWN: u16 = 0;
/// Providers use these for the agent's faults and for the account's alike, so the words decide.
const AMBIGUOUS: &[u16] = &[400, 403, 422, UNKNOWN];

/// The first rule that matches decides, and with none the provider is [`Fault::Unavailable`].
/// Labels are written with spaces and end in a semicolon, and the message follows them.
const RULES: [Rule; 15] = [
    // The account is too small for this one request, and may still serve others.
    rule(
        &[402, 429],
        "fewer max.tokens|request too large for",
        Fault::Unavailable,
    ),
    rule(
        &[429],
        "(rate.limit|per.min|(try again|retry) in)[^;]*$",
        Fault::Busy,
    ),
    rule(
        &[400, 403, 429, UNKNOWN],
        "insufficient.(quota|funds|balance)|\\bcredits\\b|credit balance|(out of|no) credit\
         |(spend|spending|usage) (limit|cap)\
         |out of (extra )?usage|budget (has been )?exceeded|billing (hard limit|not active)\
         |api.key.(invalid|not valid|expired|was reported)|(invalid|incorrect) (x-)?api.key\
         |(organi[sz]ation|account|project|workspace|team|key) (has been|is|was) \
         (disabled|suspended|deactivated|blocked|revoked|archived)",
        Fault::Account,
    ),
    rule(&[429, 503, 529], "", Fault::Busy),
    rule(
        &[400, 401, 403, 422, UNKNOWN],
        "model (not found|access)|(unknown|invalid|not a valid|no such) model\
         |model[^;]* (does not exist|is not found|is not available|has been (retired|deprecated))\
         |\\b(country|region|residency)\\b|location is not supported",
        Fault::Unavailable,
    ),
    rule(&[401, 402], "", Fault::Account),
    rule(
        AMBIGUOUS,
        "policy;|policy violation|(content|usage|safety) (polic|filter)|moderation|flagged\
         |guardrail|safety|invalid prompt;",
        Fault::Policy,
    ),
    rule(
        &[400, 422, UNKNOWN],
        "context (length|window|limit|size)|too (long|large)|token (limit|count)|\\bimage",
        Fault::Request,
    ),
    rule(
        AMBIGUOUS,
        "\\b(billing|balance|quota|payment|funds|spend|spending|subscription|trial)\\b",
        Fault::Account,
    ),
    rule(
        &[400, 422],
        "\\b(organi[sz]ation|account|workspace|your (project|plan|team)|tier|administrator|credit)\\b",
        Fault::Unavailable,
    ),
    rule(&[400, 413, 422], "", Fault::Request),
    rule(&[UNKNOWN], "overloaded|rate.limit|capacity", Fault::Busy),
    rule(&[408, 409, 499, UNKNOWN], "", Fault::Broken),
    rule(&[500, 502, 504], "", Fault::Broken),
    // A proxy in front of the provider cannot reach it.
    rule(&[520, 521, 522, 523, 524, 530], "", Fault::Broken),
];

/// The status that a label stands for, for an error inside a reply. The first match decides.
const STATUS_OF_LABEL: [(&str, u16); 8] = [
    ("image|policy", 400),
    ("rate limit|resource exhausted|slow down|too many", 429),
    ("overloaded|unavailable", 503),
    ("authenticat", 401),
    ("permission", 403),
    ("not found", 404),
    ("invalid|unsupported|precondition|too large", 400),
    ("server|api error|internal|timeout", 500),
];

fn pattern(words: &str) -> Regex {
    Regex::new(words).expect("the pattern is valid")
}

impl ProviderError {
    pub(crate) fn new(fault: Fault, message: impl Into<String>) -> ProviderError {
        ProviderError {
            fault,
            message: message.into(),
        }
    }

    /// Reads the body of a reply whose status is an error.
    pub(crate) fn of_status(status: StatusCode, body: &str) -> ProviderError {
        let json = serde_json::from_str(body).unwrap_or_default();
        ProviderError::read(Some(status.as_u16()), &json, body)
    }

    /// Reads an error in any provider's shape. `status` is `None` for one inside a reply, and
    /// `otherwise` is the message if `body` holds none.
    pub(crate) fn read(status: Option<u16>, body: &Value, otherwise: &str) -> ProviderError {
        let body = body.get(0).unwrap_or(body);
        let error = if body["error"].is_object() {
            &body["error"]
        } else {
            body
        };
        let stated = [&error["message"], &body["error"], &body["detail"]]
            .into_iter()
            .find_map(text);
        let message = stated.unwrap_or(otherwise);
        let labels = labels(error);
        let status = status
            .or_else(|| stated_status(error))
            .unwrap_or_else(|| status_of_labels(&labels));
        let words = match stated {
            None if body.is_object() => labels,
            _ => labels + &providers_own_words(error, message),
        };
        ProviderError::new(classify(status, &words), message)
    }
}

fn classify(status: u16, words: &str) -> Fault {
    static PATTERNS: LazyLock<[Regex; RULES.len()]> =
        LazyLock::new(|| RULES.map(|rule| pattern(rule.words)));
    for (rule, pattern) in RULES.iter().zip(PATTERNS.iter()) {
        if rule.statuses.contains(&status) && pattern.is_match(words) {
            return rule.fault;
        }
    }
    Fault::Unavailable
}

/// The error's types and codes, as in `invalid request error;context length exceeded;`.
fn labels(error: &Value) -> String {
    let reasons = list(&error["details"]).iter().map(|it| &it["reason"]);
    let labels = [&error["type"], &error["code"], &error["status"]]
        .into_iter()
        .chain(reasons)
        .filter_map(text);
    labels
        .map(|label| label.to_lowercase().replace('_', " ") + ";")
        .collect()
}

/// Routers and Gemini repeat a status inside the error, as a number or as its digits.
fn stated_status(error: &Value) -> Option<u16> {
    ["code", "status", "statusCode"].iter().find_map(|field| {
        let value = &error[field];
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
        (400..600).contains(&number).then_some(number as u16)
    })
}

fn status_of_labels(labels: &str) -> u16 {
    static PATTERNS: LazyLock<[(Regex, u16); STATUS_OF_LABEL.len()]> =
        LazyLock::new(|| STATUS_OF_LABEL.map(|(words, status)| (pattern(words), status)));
    PATTERNS
        .iter()
        .find(|(pattern, _)| pattern.is_match(labels))
        .map_or(UNKNOWN, |(_, status)| *status)
}

/// The message without what it may repeat of the request. Otherwise a tool named `credit` could
/// make a good key look spent.
fn providers_own_words(error: &Value, message: &str) -> String {
    static ABOUT_A_FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z_]+(\.[a-z0-9_]+)+:"));
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\s('[^']*'|"[^"]*"|`[^`]*`)"#));
    let names_a_field = text(&error["param"]).is_some_and(|it| !matches!(it, "model" | "None"));
    if names_a_field || ABOUT_A_FIELD.is_match(message) {
        return String::new();
    }
    QUOTED
        .replace_all(message, " ")
        .to_lowercase()
        .replace(';', ",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Fault::*;
    use super::*;

    /// A status, a label and a message, after those of real providers.
    #[rustfmt::skip]
    const ERRORS: [(u16, &str, &str, Fault); 37] = [
        (400, "invalid_request_error", "You have reached your workspace's API usage limits.", Account),
        (400, "invalid_request_error", "You're out of extra usage.", Account),
        (400, "invalid_request_error", "Your credit balance is too low.", Account),
        (400, "invalid_request_error", "The trial has ended. Add a payment method.", Account),
        (400, "invalid_request_error", "This organization has been disabled for a policy violation.", Account),
        (400, "budget_exceeded", "Current cost: 5.1", Account),
        (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid one.", Account),
        (401, "authentication_error", "Who are you?", Account),
        (402, "billing_error", "No.", Account),
        (403, "permission_error", "Your team has used all available credits.", Account),
        (429, "insufficient_quota", "Check your plan.", Account),
        (429, "project_spend_limit_exceeded", "Limit reached.", Account),
        (429, "rate_limit_error", "You have reached your monthly usage limit.", Account),
        (429, "rate_limit_exceeded", "Rate limit reached. Add credits to raise it.", Busy),
        (429, "RESOURCE_EXHAUSTED", "You exceeded your quota; check your billing details.", Busy),
        (529, "overloaded_error", "Overloaded", Busy),
        (503, "server_is_overloaded", "Later.", Busy),
        (500, "server_error", "Could not process the image.", Broken),
        (500, "api_error", "Oops.", Broken),
        (502, "something_new", "Oops.", Broken),
        (404, "not_found_error", "model: claude-sonet", Unavailable),
        (400, "model_not_found", "No such thing.", Unavailable),
        (400, "invalid_request_error", "a/b is not a valid model ID", Unavailable),
        (400, "invalid_request_error", "Your organization must be verified first.", Unavailable),
        (403, "permission_error", "Blocked by your network's policy.", Unavailable),
        (429, "rate_limit_exceeded", "Request too large for gpt-5 on tokens per min.", Unavailable),
        (400, "cyber_policy", "No.", Policy),
        (400, "some_future_policy", "No.", Policy),
        (400, "misalignment_policy_violation", "The agent went too far.", Policy),
        (400, "content_filter", "No.", Policy),
        (403, "permission_error", "Your input was flagged.", Policy),
        (400, "context_length_exceeded", "No room.", Request),
        (400, "invalid_request_error", "prompt is too long: 300000 tokens", Request),
        (400, "image_file_not_found", "Gone.", Request),
        (413, "request_too_large", "No.", Request),
        (400, "invalid_request_error", "Invalid schema for function 'add credit'.", Request),
        (400, "invalid_request_error", "tools.3.name: billing is taken", Request),
    ];

    #[test]
    fn an_error_has_the_same_fault_as_a_status_and_inside_a_reply() {
        for (status, label, message, fault) in ERRORS {
            let labelled = json!({ "error": { "code": label, "message": message } });
            let numbered =
                json!({ "error": { "code": status, "type": label, "message": message } });
            let forms = [
                (Some(status), &labelled),
                (None, &labelled),
                (None, &numbered),
            ];
            for (status, body) in forms {
                assert_eq!(
                    ProviderError::read(status, body, ""),
                    ProviderError::new(fault, message),
                    "{status:?} {body}"
                );
            }
        }
    }

    #[test]
    fn a_status_with_no_json_is_read_by_its_text() {
        for (status, text, fault) in [
            (307, "moved", Unavailable),
            (400, "API_KEY_INVALID", Account),
            (400, "no", Request),
            (
                402,
                "This needs more credits, or fewer max_tokens.",
                Unavailable,
            ),
            (524, "<html>", Broken),
        ] {
            let error = ProviderError::read(Some(status), &Value::Null, text);
            assert_eq!(error, ProviderError::new(fault, text));
        }
    }
}
