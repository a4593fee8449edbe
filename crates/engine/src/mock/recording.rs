//! Recordings: how they are replayed, and how they are written with no secret in them.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result};
use evalctl_gateway::model::Redactor;
use evalctl_record::store::mask_credentials;
use evalctl_spec::{Exchange, Recording};
use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

/// The ends of names under which services pass secrets.
const SECRET_NAME: &str = r"(?:pass(?:word|wd|phrase)|secret|(?:api|access|secret|private)[_-]?key|(?:access|refresh|id|auth|api|session|bearer)[_-]?token|authorization|cookie)";

static SECRET_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i){SECRET_NAME}$|^token$")).expect("the pattern is valid")
});

/// A parameter of a query or a form, or what stands for a secret in the sandbox.
static SECRET_IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let name = format!(r"(?:^|[?&])(?:[\w-]*{SECRET_NAME}|token|key|sig|[\w-]*signature)=");
    let stand_in = "evalctl-(?:secret-[0-9a-f]+|mocked-secret)";
    Regex::new(&format!(r#"(?i)({name})[^&\s"'<>]+|{stand_in}"#)).expect("the pattern is valid")
});

/// One attempt's place in a recording.
pub struct Replay {
    exchanges: Arc<Vec<Exchange>>,
    /// For each request, the positions of the replies that are left. The last one stays.
    left: HashMap<String, Vec<usize>>,
    redactor: Redactor,
}

impl Replay {
    pub fn new(recording: &Recording, redactor: &Redactor) -> Self {
        let exchanges = recording.exchanges.clone().unwrap_or_default();
        let mut left: HashMap<_, Vec<_>> = HashMap::new();
        for (position, exchange) in exchanges.iter().enumerate() {
            left.entry(key(exchange, redactor))
                .or_default()
                .push(position);
        }
        Self {
            exchanges,
            left,
            redactor: redactor.clone(),
        }
    }

    /// The next recorded reply to the request in `asked`.
    pub fn answer(&mut self, asked: &Exchange) -> Option<&Exchange> {
        let left = self.left.get_mut(&key(asked, &self.redactor))?;
        let position = if left.len() > 1 {
            left.remove(0)
        } else {
            left[0]
        };
        self.exchanges.get(position)
    }
}

/// Equal for requests that differ only in their secrets, or in the order of their fields.
fn key(exchange: &Exchange, redactor: &Redactor) -> String {
    let request = clean_text(&exchange.request, redactor);
    let (path, query) = request.split_once('?').unwrap_or((&request, ""));
    let mut parameters = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
    parameters.sort();
    let mut body = exchange.body.clone();
    clean_json(&mut body, redactor);
    body.sort_all_objects();
    serde_json::json!([path, parameters, body]).to_string()
}

fn clean_text(text: &str, redactor: &Redactor) -> String {
    let text = mask_credentials(&redactor.redact(text), Redactor::MARK);
    let mark = format!("${{1}}{}", Redactor::MARK);
    SECRET_IN_TEXT.replace_all(&text, mark).into_owned()
}

fn clean_json(value: &mut Value, redactor: &Redactor) {
    match value {
        // An MCP tool often gives its JSON as a text.
        Value::String(text) => match text.parse::<Value>() {
            Ok(inner @ (Value::Object(_) | Value::Array(_))) => {
                let mut cleaned = inner.clone();
                clean_json(&mut cleaned, redactor);
                if cleaned != inner {
                    *text = cleaned.to_string();
                }
            }
            _ => *text = clean_text(text, redactor),
        },
        Value::Array(items) => items.iter_mut().for_each(|it| clean_json(it, redactor)),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                if field.is_string() && SECRET_FIELD.is_match(&name) {
                    field = Redactor::MARK.into();
                }
                clean_json(&mut field, redactor);
                fields.insert(clean_text(&name, redactor), field);
            }
        }
        _ => {}
    }
}

fn cleaned(mut exchange: Exchange, redactor: &Redactor) -> Exchange {
    exchange.request = clean_text(&exchange.request, redactor);
    clean_json(&mut exchange.body, redactor);
    if !exchange.base64 {
        clean_json(&mut exchange.reply, redactor);
    }
    for value in exchange.headers.values_mut() {
        *value = clean_text(value, redactor);
    }
    exchange
}

/// The recordings that one run makes. For each file and request, it has the replies in order.
#[derive(Default)]
pub struct Recorder(Mutex<HashMap<PathBuf, IndexMap<String, Vec<Exchange>>>>);

impl Recorder {
    /// Adds what one attempt saw, and writes the file anew. Where attempts made the same request,
    /// the one that saw the most different replies is kept. It blocks.
    pub fn add(&self, path: &Path, seen: Vec<Exchange>, redactor: &Redactor) -> Result<()> {
        let mut own: IndexMap<_, Vec<_>> = IndexMap::new();
        for exchange in seen.into_iter().map(|it| cleaned(it, redactor)) {
            own.entry(key(&exchange, redactor))
                .or_default()
                .push(exchange);
        }
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let all = files.entry(path.to_owned()).or_default();
        for (key, mut replies) in own {
            // The last reply is given again anyway.
            while matches!(&replies[..], [.., one, other] if one == other) {
                replies.pop();
            }
            let kept = all.entry(key).or_default();
            if replies.len() > kept.len() {
                *kept = replies;
            }
        }
        // A run that reached nothing must not empty a recording that there is.
        if all.is_empty() && path.exists() {
            return Ok(());
        }
        write(path, all.values().flatten())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn write<'a>(path: &Path, exchanges: impl Iterator<Item = &'a Exchange>) -> Result<()> {
    let folder = path.parent().context("it is in no folder")?;
    std::fs::create_dir_all(folder)?;
    let draft = path.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let mut file = std::fs::File::create_new(&draft)?;
    for exchange in exchanges {
        writeln!(file, "{}", serde_json::to_string(exchange)?)?;
    }
    Ok(std::fs::rename(draft, path)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asked(request: &str, body: Value) -> Exchange {
        Exchange {
            request: request.to_owned(),
            body,
            ..Exchange::default()
        }
    }

    #[test]
    fn no_secret_is_kept_and_a_page_token_is_none() {
        let exchange = Exchange {
            reply: json!({ "access_token": "one", "next_page_token": "p2", "text": r#"{"password":"two"}"# }),
            ..asked(
                "GET /a?api_key=three&pageToken=p1",
                json!("made-up-secret-four"),
            )
        };
        let kept = json!(cleaned(exchange, &Redactor::new(["made-up-secret-four"]))).to_string();
        for secret in ["one", "two", "three", "four"] {
            assert!(!kept.contains(secret), "{kept}");
        }
        assert!(kept.contains("p1") && kept.contains("p2"), "{kept}");
    }

    #[test]
    fn a_request_is_known_whatever_its_secrets_and_order() {
        let key = |request, body| key(&asked(request, body), &Redactor::default());
        assert_eq!(
            key(
                "GET /a?b=1&key=x&c=2",
                json!({ "a": 1, "t": "evalctl-secret-0a" })
            ),
            key(
                "GET /a?c=2&b=1&key=y",
                json!({ "t": "evalctl-mocked-secret", "a": 1 })
            )
        );
        assert_ne!(
            key("GET /a?b=1", Value::Null),
            key("GET /a?b=2", Value::Null)
        );
    }
}
