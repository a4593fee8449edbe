//! One session's right to use one provider: its placeholder, and the tokens that the key has been
//! traded for.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use evalctl_base::error::Error;
use evalctl_record::Usage;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::account::{Account, Accounts};
use super::body::{self, Body, refusal};
use super::halt::Halt;
use super::headers::scrub_headers;
use super::lock::lock;
use super::token::token;
use super::upstream::{Access, Upstream};
use crate::model::{Credential, CredentialKind, Provider, Redactor};

const AUTH_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
/// With these, a sandbox could make a good key look rejected, or bill another of the account's
/// projects.
const ACCOUNT_HEADERS: [&str; 3] = [
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
];
const MAX_TOKENS: usize = 16;
/// The year 2100, in seconds.
const DISTANT_EXPIRY: u64 = 4_102_444_800;

/// What a request goes to the provider with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Presented {
    Key,
    /// A token from an exchange. It expires, and its rejection says nothing about the key.
    Token,
}

struct ExchangedToken {
    /// What the sandbox was given in its place.
    stand_in: String,
    real: SecretString,
}

pub(super) struct Grant {
    /// The provider, with the upstream's address as its endpoint.
    pub provider: Provider,
    /// What the placeholder stands for.
    pub credential: Option<Credential>,
    upstream: Upstream,
    pub account: Arc<Account>,
    pub placeholder: String,
    /// The latest tokens, oldest first.
    tokens: Mutex<Vec<ExchangedToken>>,
    redactor: Mutex<Redactor>,
}

impl Grant {
    pub fn new(access: Access, accounts: &Accounts) -> Result<Grant, Error> {
        let account = accounts.of(&access);
        let Access {
            mut provider,
            upstream,
        } = access;
        let credential = match &upstream {
            Upstream::Live(credential) => credential.clone(),
            Upstream::Scripted(address) => {
                provider = provider.with_base_url(&format!("http://{address}"))?;
                // A made-up key lets a rehearsal take the same steps as a live call.
                Some(Credential {
                    kind: CredentialKind::ApiKey,
                    variable: "rehearsal".into(),
                    value: token("rehearsal").into(),
                })
            }
        };
        let redactor = Mutex::new(Redactor::new(
            credential.as_ref().and_then(Credential::redactable),
        ));
        Ok(Grant {
            provider,
            credential,
            upstream,
            account,
            placeholder: token("key"),
            tokens: Mutex::default(),
            redactor,
        })
    }

    /// Whether its calls cost money.
    pub fn is_billed(&self) -> bool {
        match self.upstream {
            Upstream::Live(_) => true,
            Upstream::Scripted(_) => false,
        }
    }

    /// `usage` at its list price, as what it really costs here.
    pub fn billed(&self, usage: Usage) -> Usage {
        if self.is_billed() {
            return usage;
        }
        Usage {
            usd: Some(0.0),
            ..usage
        }
    }

    /// Scrubs the key and its tokens.
    pub fn redactor(&self) -> Redactor {
        lock(&self.redactor).clone()
    }

    /// Replaces all auth headers with the real one, if any of them holds the placeholder or a
    /// stand-in.
    pub fn authorize(&self, headers: &mut HeaderMap) -> Option<Presented> {
        let provider = &self.provider;
        // The last word of each header is what it offers, since a scheme such as `Bearer` may come
        // first.
        let mut offered = Vec::new();
        for name in AUTH_HEADERS.into_iter().chain([provider.header.as_str()]) {
            let values = headers
                .get_all(name)
                .iter()
                .filter_map(|value| value.to_str().ok()?.split(' ').next_back());
            offered.extend(values.map(str::to_owned));
            headers.remove(name);
        }
        for name in ACCOUNT_HEADERS {
            headers.remove(name);
        }
        let Some(credential) = &self.credential else {
            return Some(Presented::Key);
        };
        if offered.contains(&self.placeholder) {
            let (name, value) = credential.header(provider);
            set_secret_header(headers, &name, value.expose_secret())?;
            return Some(Presented::Key);
        }
        let tokens = lock(&self.tokens);
        let token = tokens
            .iter()
            .find(|token| offered.contains(&token.stand_in))?;
        let bearer = SecretString::from(format!("Bearer {}", token.real.expose_secret()));
        set_secret_header(headers, AUTHORIZATION.as_str(), bearer.expose_secret())?;
        Some(Presented::Token)
    }

    /// Marks the key as rejected, for everyone who uses it.
    pub fn reject(&self, status: u16, message: String) -> Halt {
        let variable = self
            .credential
            .as_ref()
            .map(|credential| credential.variable.clone());
        let halt = Halt::KeyRejected {
            provider: self.provider.name.clone(),
            variable,
            status,
            message,
        };
        self.account.rejection.send_replace(Some(halt.clone()));
        halt
    }

    /// Keeps the tokens of an exchange's reply, and answers with stand-ins. A reply in another
    /// shape is held back.
    pub async fn keep_tokens(&self, response: Response<Incoming>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        let bytes = body::collect(&mut head.headers, body)
            .await
            .unwrap_or_default();
        let mut reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let mut tokens = lock(&self.tokens);
        let known = tokens.len();
        if let Some(exchange) = &self.provider.exchange {
            for field in &exchange.tokens {
                if let Some(Value::String(value)) = reply.get_mut(field) {
                    let stand_in = stand_in(value);
                    let real = std::mem::replace(value, stand_in.clone()).into();
                    tokens.push(ExchangedToken { stand_in, real });
                }
            }
        }
        // A token may be in a field that is not known here, so such a reply must not pass.
        if tokens.len() == known {
            return refusal(
                StatusCode::BAD_GATEWAY,
                "the provider's token exchange answered in an unknown shape",
            );
        }
        let excess = tokens.len().saturating_sub(MAX_TOKENS);
        tokens.drain(..excess);
        let key = self.credential.as_ref().and_then(Credential::redactable);
        let real_tokens = tokens.iter().map(|token| token.real.expose_secret());
        let redactor = Redactor::new(real_tokens.chain(key));
        redactor.redact_json(&mut reply);
        scrub_headers(&mut head.headers, &redactor);
        head.headers.remove(http::header::SET_COOKIE);
        head.extensions.clear();
        *lock(&self.redactor) = redactor;
        Response::from_parts(head, body::full(reply.to_string()))
    }
}

/// An unsigned JWT that expires when the real token does, so that the client renews it in time.
fn stand_in(real: &str) -> String {
    let expiry = expiry_of(real).unwrap_or(DISTANT_EXPIRY);
    let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
    let header = encode(json!({ "alg": "none" }));
    let claims = encode(json!({ "sub": "evalctl", "exp": expiry }));
    format!("{header}.{claims}.{}", token("token"))
}

fn expiry_of(jwt: &str) -> Option<u64> {
    let claims = URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()
}

/// Gives `None` if no header can have this name or carry this value.
fn set_secret_header(headers: &mut HeaderMap, name: &str, secret: &str) -> Option<()> {
    let mut value = HeaderValue::from_str(secret).ok()?;
    value.set_sensitive(true);
    headers.insert(HeaderName::try_from(name).ok()?, value);
    Some(())
}
