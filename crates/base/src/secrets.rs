//! Hides keys in messages that quote a user's files, URLs or commands.
//!
//! Such a message may come before the settings that name the keys have been read, or be about those
//! very settings. So this goes by where a value stands and what it looks like, too.

use std::ops::Range;
use std::sync::LazyLock;

/// A name that holds one of these is that of a secret.
const SECRET_WORDS: [&str; 6] = ["key", "token", "secret", "passw", "auth", "credential"];
/// A shorter value may well be an ordinary word or a number.
const SHORTEST_SECRET: usize = 12;

/// `text` with a star for each byte of whatever may be a secret, so that places in it stay valid.
pub fn hide(text: &str) -> String {
    hide_as_in(text, text)
}

/// Like [`hide`], for a text that may repeat a value from `line`, without what shows it to be secret.
pub fn hide_as_in(text: &str, line: &str) -> String {
    let mut secrets: Vec<&str> = HOST_SECRETS.iter().map(String::as_str).collect();
    for source in [text, line] {
        secrets.extend(url_passwords(source));
        secrets.extend(assigned_secrets(source));
        secrets.extend(words(source).filter(|word| looks_random(word)));
    }
    // A shorter one may be part of a longer one, which would then be half hidden.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.dedup();
    let mut hidden = text.to_owned();
    for secret in secrets {
        hidden = hidden.replace(secret, &"*".repeat(secret.len()));
    }
    hidden
}

/// Where an ellipsis or a cut marker shows that `text` was cut, also once it has been quoted or put
/// on one line. Each range takes in the character that the cut broke, if any.
pub fn cuts(text: &str) -> Vec<Range<usize>> {
    // Between a marker and the text stand line ends, as they are or quoted, and broken characters.
    let is_gap = |c: char| c.is_whitespace() || c == char::REPLACEMENT_CHARACTER;
    let mut cuts: Vec<_> = text
        .match_indices('…')
        .map(|(at, mark)| at..at + mark.len())
        .collect();
    // The two ends of a marker count by themselves, since a later cut may have taken the other, or
    // most of this one.
    let starts = ["[...", "[..…", "[.…", "[…", "…"];
    for (at, _) in starts.iter().flat_map(|start| text.match_indices(start)) {
        let before = text[..at].trim_end_matches(is_gap).trim_end_matches("\\n");
        cuts.push(before.trim_end_matches(is_gap).len()..at + 1);
    }
    for (at, mark) in text.match_indices("...]") {
        let after = &text[at + mark.len()..];
        let after = after.trim_start_matches(is_gap).trim_start_matches("\\n");
        cuts.push(at..text.len() - after.trim_start_matches(is_gap).len());
    }
    cuts
}

static HOST_SECRETS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut secrets = Vec::new();
    for (name, value) in std::env::vars_os() {
        // Such a name may also be that of a key's file, or of an agent's socket.
        if let Ok(value) = value.into_string()
            && names_a_secret(&name.to_string_lossy())
            && value.len() >= SHORTEST_SECRET
            && !value.contains(' ')
            && !std::path::Path::new(&value).exists()
        {
            secrets.push(value);
        }
    }
    secrets
});

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c))
}

fn ends_a_value(c: char) -> bool {
    c.is_whitespace() || "\"'`,&}]".contains(c)
}

/// What stands before the `@` of each URL: the password or, with none, a token in the user's place.
fn url_passwords(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|url| {
        let authority = url
            .split(|c: char| c.is_whitespace() || "\"'`/".contains(c))
            .next()?;
        let (login, _) = authority.rsplit_once('@')?;
        match login.split_once(':') {
            Some((_, password)) if password.len() >= 4 => Some(password),
            _ if login.len() >= SHORTEST_SECRET => Some(login),
            _ => None,
        }
    })
}

/// The values in `api_key = "..."`, `token: ...`, `?key=...` and the like.
fn assigned_secrets(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(['=', ':']).filter_map(|(at, _)| {
        let before = text[..at].trim_end_matches([' ', '"', '\'']);
        if !names_a_secret(before.rsplit(|c| !is_in_word(c)).next()?) {
            return None;
        }
        let after = text[at + 1..].trim_start_matches([' ', '"', '\'']);
        let after = after.strip_prefix("Bearer ").unwrap_or(after);
        let value = after.split(ends_a_value).next()?;
        // A variable's name, a reference to one and a plain number are no secrets.
        let is_secret = value.len() >= SHORTEST_SECRET
            && !value.starts_with(['$', '{'])
            && value.contains(|c: char| c.is_ascii_lowercase())
            && value.contains(|c: char| c.is_ascii_digit());
        if is_secret { Some(value) } else { None }
    })
}

/// Whether a word has a long stretch of mixed capitals, small letters and digits, as keys do. Names
/// and hashes do not.
fn looks_random(word: &str) -> bool {
    let is_mixed = |stretch: &str| {
        let count = |is_of_kind: fn(&u8) -> bool| stretch.bytes().filter(is_of_kind).count();
        stretch.len() >= 20
            && count(u8::is_ascii_digit) >= 3
            && count(u8::is_ascii_uppercase) >= 5
            && count(u8::is_ascii_lowercase) >= 3
    };
    word.split(['-', '_']).any(is_mixed) || (word.starts_with("sk-") && word.len() >= 24)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_place_or_its_look() {
        for (text, secret) in [
            (r#"api_key = "made-up-key-0123""#, "made-up-key-0123"),
            (
                r#"{"Authorization": "Bearer made.up/0123456"}"#,
                "made.up/0123456",
            ),
            ("base_url: http://user:pässword@127.0.0.1:1/v1", "pässword"),
            ("https://made-up-token-01@host/repo", "made-up-token-01"),
            (
                "https://host/v1?a=b&key=made-up-key-0123&c=d",
                "made-up-key-0123",
            ),
            (
                "model = 'x-Mq81xK0pLm44vRt7Yw2bNc9'",
                "x-Mq81xK0pLm44vRt7Yw2bNc9",
            ),
        ] {
            assert_eq!(hide(text), text.replace(secret, &"*".repeat(secret.len())));
        }
        let line = "key_env = 'made-up-key-0123'";
        assert_eq!(
            hide_as_in("`made-up-key-0123`?", line),
            "`****************`?"
        );
    }

    #[test]
    fn names_hashes_and_numbers_stay() {
        for text in [
            r#"key_env = "ANTHROPIC_API_KEY_2""#,
            "tokens = 1_000_000_000_000",
            "token: ${SERVICE_token_0001}",
            "ssh://git@host/repo#0123456789abcdef0123456789abcdef01234567",
            "TestBase64EncodingRoundTrips 20261225T082731Z_5c11c020-a9ad-42ff-b2b8-c8fee4885ff7",
        ] {
            assert_eq!(hide(text), text);
        }
    }
}
