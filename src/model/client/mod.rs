//! Calls a model from the host, for the judge and `analyze`. Each call counts against the run's budget.

mod retry;
mod wire;

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::meter::{Reading, error_message};
use super::{Keys, Provider, Providers, Redactor, Wire};
use crate::error::{Code, Error};
use crate::gateway::Gateway;
use crate::record::Usage;

const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 8 << 20;

/// One question, with no conversation around it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub system: String,
    pub text: String,
    pub images: Vec<Image>,
    /// A JSON Schema for the reply, strict in OpenAI's sense. Not every endpoint enforces it, so describe the form in
    /// `system` too, and validate what comes back.
    pub schema: Option<Value>,
}

/// An image in a form that providers take.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub bytes: Bytes,
    media_type: &'static str,
}

impl Image {
    /// `None` unless `bytes` are PNG, JPEG, GIF or WebP.
    pub fn new(name: String, bytes: Bytes) -> Option<Self> {
        let media_type = match &bytes[..] {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return None,
        };
        Some(Self { name, bytes, media_type })
    }
}

/// What a provider answered with a success status.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The model's words, without its reasoning.
    pub text: String,
    /// Why they are not whole, such as a token limit or a refusal.
    pub unfinished: Option<String>,
    /// `None` when the provider reported none.
    pub usage: Option<Usage>,
    /// The whole body, without the key.
    pub raw: String,
}

/// Why there is no reply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Budget(String),
    #[error("{0}")]
    Provider(String),
}

/// One model at one provider.
pub struct Client {
    http: reqwest::Client,
    provider: Provider,
    wire: Wire,
    model: String,
    headers: HeaderMap,
    redactor: Redactor,
    gateway: Gateway,
    /// Once the key has been rejected, no further call leaves.
    rejection: OnceLock<String>,
}

/// What one try came to.
struct Response {
    /// `None` when the connection failed; `body` then says how.
    status: Option<StatusCode>,
    headers: HeaderMap,
    body: String,
}

impl Client {
    /// Splits `provider/model`, and finds the provider.
    pub fn resolve<'a>(name: &'a str, providers: &'a Providers) -> Result<(&'a Provider, &'a str), Error> {
        let (provider, model) = name.split_once('/').filter(|(_, model)| !model.is_empty()).ok_or_else(|| {
            Error::new(Code::InvalidInput, format!("`{name}` does not name a provider and a model"))
                .hint("write it as provider/model")
        })?;
        Ok((providers.get(provider)?, model))
    }

    /// `name` is `provider/model`. A missing key is an error here, before any call.
    pub fn new(name: &str, providers: &Providers, keys: &Keys, gateway: &Gateway) -> Result<Self> {
        let (provider, model) = Self::resolve(name, providers)?;
        let wire = provider.wire.ok_or_else(|| {
            Error::new(Code::InvalidInput, format!("only its own agent can call the provider `{}`", provider.name))
                .hint("name a model of another provider")
        })?;
        let credential = keys.credential(provider, false)?;
        let mut headers = HeaderMap::new();
        if wire == Wire::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(credential) = &credential {
            let (name, value) = credential.header(provider);
            let mut value = HeaderValue::from_str(value.expose_secret())
                .with_context(|| format!("{} cannot be sent in a header", credential.variable))?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name)?, value);
        }
        crate::tls::provider();
        // A redirect would carry the key to a host that nobody chose.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(CALL_TIMEOUT);
        if url::Url::parse(&provider.api_url())?.host_str().is_some_and(super::is_loopback_host) {
            http = http.no_proxy();
        }
        Ok(Self {
            http: http.connect_timeout(Duration::from_secs(30)).build().context("cannot set up HTTPS")?,
            provider: provider.clone(),
            wire,
            model: model.to_owned(),
            headers,
            redactor: Redactor::new(credential.iter().filter_map(|credential| credential.redactable())),
            gateway: gateway.clone(),
            rejection: OnceLock::new(),
        })
    }

    /// Asks once, waiting out rate limits as the provider says and trying again after its own faults.
    pub async fn ask(&self, request: &Request) -> Result<Reply, Failure> {
        let mut schema = request.schema.as_ref();
        let mut patience = retry::Patience::default();
        loop {
            self.gateway.ledger().check().map_err(|halt| Failure::Budget(halt.to_string()))?;
            self.rejection.get().map_or(Ok(()), |why| Err(Failure::Provider(why.clone())))?;
            let response = self.send(&wire::body(self.wire, &self.model, request, schema)).await;
            match response.status {
                Some(status) if status.is_success() => return Ok(self.read(response.body)),
                // Some compatible servers and older models take no schema.
                Some(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) if schema.take().is_some() => continue,
                Some(StatusCode::UNAUTHORIZED) => drop(self.rejection.set(self.describe(&response))),
                _ => {}
            }
            let wait = patience.wait(&response).ok_or_else(|| Failure::Provider(self.describe(&response)))?;
            log::debug!("{}; trying again in {wait:?}", self.describe(&response));
            tokio::time::sleep(wait).await;
        }
    }

    async fn send(&self, body: &Value) -> Response {
        let exchange = async {
            let url = format!("{}{}", self.provider.api_url(), wire::path(self.wire, &self.model));
            let mut response = self.http.post(url).headers(self.headers.clone()).json(body).send().await?;
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                bytes.extend_from_slice(&chunk);
                anyhow::ensure!(
                    bytes.len() <= MAX_REPLY_BYTES,
                    "its reply is larger than {} MiB",
                    MAX_REPLY_BYTES >> 20
                );
            }
            anyhow::Ok((
                Some(response.status()),
                response.headers().clone(),
                String::from_utf8_lossy(&bytes).into_owned(),
            ))
        };
        let (status, headers, body) =
            exchange.await.unwrap_or_else(|error| (None, HeaderMap::new(), format!("{error:#}")));
        Response { status, headers, body: self.redactor.redact(&body).into_owned() }
    }

    fn read(&self, raw: String) -> Reply {
        let body: Value = serde_json::from_str(&raw).unwrap_or_default();
        let reading = Reading::of(self.wire, &body);
        let usage = reading.tokens.map(|tokens| {
            let priced = || self.gateway.prices().usd(reading.model.as_deref(), Some(&self.model), &tokens);
            tokens.with_cost(reading.usd.or_else(priced))
        });
        usage.iter().for_each(|usage| self.gateway.ledger().charge(usage));
        let (text, unfinished) = wire::words(self.wire, &body);
        Reply { text, unfinished: reading.error.or(unfinished), usage, raw }
    }

    fn describe(&self, response: &Response) -> String {
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        let message: String = error_message(&body).unwrap_or(&response.body).trim().chars().take(300).collect();
        match response.status {
            Some(status) => format!("provider {} answered {}: {message}", self.provider.name, status.as_u16()),
            None => format!("the call to provider {} failed: {message}", self.provider.name),
        }
    }
}
