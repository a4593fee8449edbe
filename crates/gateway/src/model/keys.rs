//! Keys and secrets, from the host's environment or the project's `.env`.

use std::collections::BTreeMap;
use std::path::Path;

use evalctl_base::error::{Code, Error};
use evalctl_spec::Secret;
use secrecy::{ExposeSecret, SecretString};

use super::{Provider, Providers, Redactor};

/// Shorter provider keys are the dummies that local servers take, and redacting them would mangle
/// ordinary text.
const SHORTEST_KEY: usize = 8;

/// How a provider is paid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CredentialKind {
    ApiKey,
    /// A subscription's token, which only the provider's own agent takes.
    Token,
}

/// A real key or token, with the variable that it came from.
#[derive(Debug, Clone)]
pub struct Credential {
    pub kind: CredentialKind,
    pub variable: String,
    pub value: SecretString,
}

impl Credential {
    /// The name and value of the header in which `provider` expects it.
    pub fn header(&self, provider: &Provider) -> (String, SecretString) {
        let value = self.value.expose_secret();
        if self.kind == CredentialKind::Token || provider.header == "authorization" {
            ("authorization".into(), format!("Bearer {value}").into())
        } else {
            (provider.header.clone(), value.into())
        }
    }

    /// Its value, unless that is too short to be told from ordinary text.
    pub(crate) fn redactable(&self) -> Option<&str> {
        let value = self.value.expose_secret();
        if value.len() < SHORTEST_KEY {
            return None;
        }
        Some(value)
    }
}

/// The host's variables. The environment beats `.env`, and an empty value counts as unset.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    environment: BTreeMap<String, SecretString>,
    file: BTreeMap<String, SecretString>,
}

impl Keys {
    /// Reads this process's environment, and `.env` in the project's root if there is one.
    pub fn load(root: &Path) -> Result<Keys, Error> {
        let variables = std::env::vars_os();
        let mut keys = Keys::from_pairs(
            variables.filter_map(|(k, v)| Some((k.into_string().ok()?, v.into_string().ok()?))),
        );
        let path = root.join(".env");
        // `.env` is also a common name for a Python virtual environment.
        if path.exists() && !path.is_dir() {
            let bytes = std::fs::read(&path).map_err(|error| {
                Error::new(
                    Code::System,
                    format!("cannot read {}: {error}", path.display()),
                )
            })?;
            let text = evalctl_base::text::decode_strictly(&bytes)
                .map_err(|fault| fault.in_file(path.display()))?;
            keys.file = non_empty(parse_dotenv(&text));
        }
        Ok(keys)
    }

    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Keys {
        Keys {
            environment: non_empty(pairs),
            file: BTreeMap::new(),
        }
    }

    pub fn get(&self, variable: &str) -> Option<&SecretString> {
        self.environment
            .get(variable)
            .or_else(|| self.file.get(variable))
    }

    /// The one credential to use for `provider`: an API key, else a subscription token if the
    /// caller `takes_token`. None for a provider that takes no key.
    pub fn credential(
        &self,
        provider: &Provider,
        takes_token: bool,
    ) -> Result<Option<Credential>, Error> {
        let Some(first) = provider.key_env.first() else {
            return Ok(None);
        };
        let token_env = if takes_token {
            provider.token_env.as_ref()
        } else {
            None
        };
        let mut found = provider
            .key_env
            .iter()
            .find_map(|variable| self.credential_in(variable, CredentialKind::ApiKey));
        if found.is_none()
            && let Some(variable) = token_env
        {
            found = self.credential_in(variable, CredentialKind::Token);
        }
        let Some(credential) = found else {
            let other_way = match token_env {
                Some(variable) => format!("; a subscription token in {variable} works too"),
                None => String::new(),
            };
            let needed_by = format!("provider `{}`", provider.name);
            return Err(missing(first, &needed_by, &other_way));
        };
        let value = credential.value.expose_secret();
        if !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = format!(
                "{} holds a space, a line break or a character that no key has",
                credential.variable
            );
            return Err(Error::new(Code::MissingKey, message)
                .hint("copy the key again, with nothing around it"));
        }
        Ok(Some(credential))
    }

    fn credential_in(&self, variable: &str, kind: CredentialKind) -> Option<Credential> {
        Some(Credential {
            kind,
            variable: variable.to_owned(),
            value: self.get(variable)?.clone(),
        })
    }

    /// Both values of `variable`, since the one in `.env` is secret even where the environment's
    /// beats it.
    fn all_values(&self, variable: &str) -> Vec<&str> {
        let values = [self.environment.get(variable), self.file.get(variable)];
        values
            .into_iter()
            .flatten()
            .map(|value| value.expose_secret())
            .collect()
    }

    /// The value of an eval's secret.
    pub fn secret(&self, secret: &Secret) -> Result<SecretString, Error> {
        self.get(&secret.from_env)
            .cloned()
            .ok_or_else(|| missing(&secret.from_env, &format!("secret `{}`", secret.name), ""))
    }

    /// A redactor for every provider's key that is set, used or not, and for the values of
    /// `secrets`.
    pub fn redactor<'a>(
        &self,
        providers: &Providers,
        secrets: impl IntoIterator<Item = &'a Secret>,
    ) -> Redactor {
        let mut values = Vec::new();
        // A project may rename a provider's variable, while the usual one still holds a key.
        let builtin = Providers::builtin();
        for provider in providers.iter().chain(builtin.iter()) {
            for variable in provider.credential_variables() {
                values.extend(self.all_values(variable));
            }
        }
        values.retain(|key| key.len() >= SHORTEST_KEY);
        for secret in secrets {
            values.extend(self.all_values(&secret.from_env));
        }
        Redactor::new(values)
    }
}

fn missing(variable: &str, needed_by: &str, more: &str) -> Error {
    Error::new(
        Code::MissingKey,
        format!("{variable} is not set, and {needed_by} needs it"),
    )
    .hint(format!(
        "export {variable}, or add {variable}=... to .env in the project's root{more}"
    ))
}

fn non_empty(pairs: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, SecretString> {
    let pairs = pairs
        .into_iter()
        .filter(|(_, value)| !value.trim().is_empty());
    pairs
        .map(|(name, value)| (name, value.trim().into()))
        .collect()
}

/// Reads `NAME=value` lines. The file often belongs to the project under test too, so lines in
/// other dialects are passed over. `$` stays literal: expanding it would let a project's file
/// rename any host variable.
fn parse_dotenv(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut pairs = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let mut consumed = line.len();
        let is_comment = line.trim_start().starts_with('#');
        if !is_comment && let Some((name, value)) = line.split_once('=') {
            let value_start = line.len() - value.trim_start_matches([' ', '\t']).len();
            let value = match quoted(&rest[value_start..]) {
                Some((value, length)) => {
                    // A quoted value may run past the end of its first line.
                    consumed = consumed.max(value_start + length);
                    value
                }
                None => without_comment(value),
            };
            let name = name.trim();
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            pairs.push((name.to_owned(), value));
        }
        rest = &rest[consumed..];
    }
    pairs
}

/// The quoted value with which `text` starts, and its length with the quotes. It may span lines.
fn quoted(text: &str) -> Option<(String, usize)> {
    let mut chars = text.char_indices();
    let quote = chars
        .next()
        .map(|(_, c)| c)
        .filter(|c| matches!(c, '"' | '\'' | '`'))?;
    let mut value = String::new();
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == quote => return Some((value, at + 1)),
            '\\' if quote == '"' => match chars.next()?.1 {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            _ => value.push(c),
        }
    }
    None
}

/// A `#` starts a comment only after a blank, so a key may hold one.
fn without_comment(value: &str) -> String {
    let value = value.replace("\t#", " #");
    value
        .split(" #")
        .next()
        .unwrap_or_default()
        .trim()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(pairs: &[(&str, &str)]) -> Keys {
        Keys::from_pairs(
            pairs
                .iter()
                .map(|&(name, value)| (name.to_owned(), value.to_owned())),
        )
    }

    #[test]
    fn dotenv_reads_as_people_save_it() {
        let text = "\u{feff}EV_A=one\r\n# EV_X=no\r\n\
                    export EV_B = \"t\\\"wo\" # why\r\nnonsense\r\n\
                    EV_C='$EV_A #3'\r\nEV_D=a#b$HOME # note\r\nEV_E=\"x\r\ny\"\r\nEV_F=";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join(".env"), bytes).unwrap();
            let keys = Keys::load(dir.path()).unwrap();
            let read: Vec<_> = keys
                .file
                .iter()
                .map(|(k, v)| format!("{k}={}", v.expose_secret()))
                .collect();
            assert_eq!(
                read,
                [
                    "EV_A=one",
                    "EV_B=t\"wo",
                    "EV_C=$EV_A #3",
                    "EV_D=a#b$HOME",
                    "EV_E=x\ny"
                ]
            );
        }
    }

    #[test]
    fn dotenv_in_a_code_page_is_refused_without_showing_the_line() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(".env"), b"EV_A=one\nEV_B=made-up-cl\xe9\n").unwrap();
        let error = Keys::load(dir.path()).unwrap_err();
        assert!(
            error.to_string().contains(".env:2: this line is not UTF-8"),
            "{error}"
        );
        assert!(!format!("{error:?}").contains("made-up"));
    }

    #[test]
    fn one_credential_is_chosen_and_named() {
        let providers = Providers::builtin();
        let anthropic = providers.get("anthropic").unwrap();
        let both = keys(&[
            ("ANTHROPIC_API_KEY", "key\n"),
            ("CLAUDE_CODE_OAUTH_TOKEN", "token"),
        ]);
        let chosen = both.credential(anthropic, true).unwrap().unwrap();
        assert_eq!(
            (
                chosen.variable.as_str(),
                chosen.header(anthropic).1.expose_secret()
            ),
            ("ANTHROPIC_API_KEY", "key")
        );

        let token = keys(&[
            ("ANTHROPIC_API_KEY", ""),
            ("CLAUDE_CODE_OAUTH_TOKEN", "token"),
        ]);
        let (name, value) = token
            .credential(anthropic, true)
            .unwrap()
            .unwrap()
            .header(anthropic);
        assert_eq!(
            (name.as_str(), value.expose_secret()),
            ("authorization", "Bearer token")
        );
        let error = token.credential(anthropic, false).unwrap_err();
        assert!(
            error.code == Code::MissingKey
                && error.hint.unwrap().contains("export ANTHROPIC_API_KEY")
        );
    }

    #[test]
    fn unused_keys_are_redacted_and_dummies_are_not() {
        let keys = keys(&[
            ("XAI_API_KEY", "made-up-xai-key"),
            ("OPENAI_API_KEY", "test"),
        ]);
        let redactor = keys.redactor(&Providers::builtin(), []);
        assert_eq!(redactor.redact("test made-up-xai-key"), "test [redacted]");
    }

    proptest::proptest! {
        #[test]
        fn any_dotenv_is_read_without_panic(text in "[a\"'=#\\\\ \\n\\r\u{e9}]{0,40}") {
            proptest::prop_assert!(parse_dotenv(&text).len() <= text.matches('=').count());
        }
    }
}
