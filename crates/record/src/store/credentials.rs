//! Finds text that has the shape of a credential. Known secrets are redacted by value long before;
//! this is the net for those that nobody declared, such as one that an agent found in a fixture.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// What each shape is called, and its pattern. The first group, if there is one, is the secret
/// part.
const SHAPES: &[(&str, &str)] = &[
    ("an Anthropic key", r"sk-ant-[A-Za-z0-9_-]{20,}"),
    (
        "an OpenAI key",
        r"sk-(?:proj|svcacct|admin)-[A-Za-z0-9_-]{20,}",
    ),
    ("an OpenRouter key", r"sk-or-v1-[A-Za-z0-9]{32,}"),
    (
        "an API key",
        r"(?:^|[^A-Za-z0-9]|\\[nrt])((?:sk-|xai-|gsk_|hf_|npm_)[A-Za-z0-9]{32,})",
    ),
    (
        "a Google key",
        r"AIza[A-Za-z0-9_-]{35}|ya29\.[A-Za-z0-9_-]{40,}",
    ),
    (
        "a GitHub token",
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{40,}",
    ),
    ("a GitLab token", r"glpat-[A-Za-z0-9_-]{20,}"),
    (
        "an AWS access key",
        r"((?:AKIA|ASIA)[A-Z0-9]{16})(?:[^A-Za-z0-9+/]|$)",
    ),
    (
        "an AWS secret key",
        r#"(?i:aws_secret_access_key)[\\"' ]*[=:][\\"' ]*([A-Za-z0-9/+]{40})"#,
    ),
    ("a Slack token", r"xox[abeprs]-[0-9]{6,}-[A-Za-z0-9-]{10,}"),
    (
        "a Slack webhook",
        r"hooks\.slack\.com/services/(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})",
    ),
    ("a Stripe key", r"[sr]k_live_[A-Za-z0-9]{20,}"),
    ("a PyPI token", r"pypi-AgE[A-Za-z0-9_-]{50,}"),
    (
        "a private key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----",
    ),
    (
        "a signed token",
        r"eyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{20,}",
    ),
    (
        "a bearer token",
        r#"(?i:authorization)[\\"' ]*:[\\"' ]*(?i:bearer) ([A-Za-z._~+/-]*[0-9][A-Za-z0-9._~+/-]{24,})"#,
    ),
    (
        "a password in a URL",
        r#"://[^\s:/@"\\]+:([A-Za-z_.~%-]*[0-9][A-Za-z0-9_.~%-]{11,})@"#,
    ),
];

/// Words that mark a stand-in, such as a placeholder or a key in providers' manuals.
const STAND_INS: [&str; 5] = ["evalctl", "placeholder", "redacted", "example", "xxxxxxxx"];

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    SHAPES
        .iter()
        .map(|(_, pattern)| Regex::new(&format!("(?-u){pattern}")).expect("the shapes are valid"))
        .collect()
});

/// The first thing in some content that looks like a credential.
#[derive(Debug, PartialEq)]
pub struct Match {
    pub kind: &'static str,
    pub line: usize,
}

pub fn find(content: &[u8]) -> Option<Match> {
    SHAPES
        .iter()
        .zip(PATTERNS.iter())
        .find_map(|((kind, _), pattern)| {
            let mut secrets = pattern
                .captures_iter(content)
                .filter_map(|groups| groups.get(1).or(groups.get(0)));
            let secret = secrets.find(|secret| {
                let text = String::from_utf8_lossy(secret.as_bytes()).to_lowercase();
                !STAND_INS.iter().any(|word| text.contains(word))
            })?;
            Some(Match {
                kind,
                line: 1 + newlines(&content[..secret.start()]),
            })
        })
}

/// `text` with `mark` in place of all that looks like a credential.
pub fn mask(text: &str, mark: &str) -> String {
    static KEY_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        let block = r"(?s-u)-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*-----|$)";
        Regex::new(block).expect("the pattern is valid")
    });
    let mut bytes = KEY_BLOCK
        .replace_all(text.as_bytes(), mark.as_bytes())
        .into_owned();
    for pattern in PATTERNS.iter() {
        let found = pattern.captures_iter(&bytes);
        let secrets = found.filter_map(|groups| Some(groups.get(1).or(groups.get(0))?.range()));
        for secret in Vec::from_iter(secrets).into_iter().rev() {
            bytes.splice(secret, mark.bytes());
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Scans content of any size, in windows that overlap by more than any shape needs.
pub fn find_in_stream(mut content: impl Read) -> io::Result<Option<Match>> {
    const STEP: u64 = 1 << 20;
    const OVERLAP: usize = 8 << 10;
    let mut window = Vec::new();
    let mut lines_before = 0;
    while content.by_ref().take(STEP).read_to_end(&mut window)? > 0 {
        if let Some(found) = find(&window) {
            return Ok(Some(Match {
                line: lines_before + found.line,
                ..found
            }));
        }
        let done = window.len().saturating_sub(OVERLAP);
        lines_before += newlines(&window[..done]);
        window.drain(..done);
    }
    Ok(None)
}

fn newlines(content: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', content).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made here, so that this file holds nothing for a scanner to find.
    fn made_up(prefix: &str, length: usize) -> String {
        format!(
            "{prefix}{}",
            "A1B2C3D4".chars().cycle().take(length).collect::<String>()
        )
    }

    #[test]
    fn known_shapes_are_found_in_plain_text_and_in_json_strings() {
        let shapes = [
            ("sk-ant-api03-", 40),
            ("sk-", 48),
            ("ghp_", 36),
            ("AKIA", 16),
            ("AIza", 35),
            ("sk_live_", 24),
        ];
        for (prefix, length) in shapes {
            let text = format!("first\n{}\n", made_up(prefix, length));
            assert_eq!(
                find(text.as_bytes()).map(|found| found.line),
                Some(2),
                "{prefix}"
            );
            assert!(
                find(serde_json::to_string(&text).unwrap().as_bytes()).is_some(),
                "{prefix} in JSON"
            );
        }
    }

    #[test]
    fn hashes_stand_ins_and_ordinary_words_pass() {
        let harmless = [
            evalctl_base::tree::sha256("a"),
            made_up("sk-ant-evalctl-", 40),
            made_up("task-", 48),
            "AKIAIOSFODNN7EXAMPLE".into(),
            "postgres://postgres:postgres@db:5432/app".into(),
            "Authorization: Bearer $SERVICE_TOKEN_FROM_THE_ENVIRONMENT".into(),
        ];
        for text in harmless {
            assert_eq!(find(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_key_across_two_windows_is_found_on_its_line() {
        let padding = (1 << 20) - 10;
        let text = "\n".repeat(padding) + &made_up("ghp_", 36);
        let found = find_in_stream(text.as_bytes()).unwrap();
        assert_eq!(
            found,
            Some(Match {
                kind: "a GitHub token",
                line: padding + 1
            })
        );
    }
}
