//! The host's own model calls, for the judge and `analyze`. Each is a short session with no sandbox
//! behind it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::decode;
use evalctl_record::{CallEnd, ModelCall, NetworkPhase as Phase, Usage};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::body::Body;
use super::call::Outgoing;
use super::forward::{Forward, route_to};
use super::halt::Halt;
use super::handle::Gateway;
use super::headers::ask_uncompressed;
use super::lock::lock;
use super::phase::PhaseContext;
use super::reply::Hold;
use super::state::{SessionSpec, SessionState};
use super::upstream::Access;
use crate::model::{Keys, Provider, Providers, Question, Wire, question};

/// Some providers send blanks while the model thinks, so silence alone would never end such a
/// reply. It gets this long while the call could be sent again, and as long once more.
const MAX_REPLY_TIME: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 8 << 20;

/// What a provider answered with a success status.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The model's words, without its reasoning.
    pub text: String,
    /// Why they are not whole, such as a token limit or a refusal.
    pub unfinished: Option<String>,
    /// `None` when the provider reported none.
    pub usage: Option<Usage>,
    /// The whole body, without the key.
    pub raw: String,
}

/// Why there is no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Budget(String),
    #[error("{0}")]
    Provider(String),
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Failure {
        match &halt {
            Halt::Budget { .. } | Halt::Unpriced { .. } => Failure::Budget(halt.to_string()),
            Halt::KeyRejected {
                provider,
                status,
                message,
                ..
            } => Failure::Provider(describe(provider, Some(*status), message)),
            Halt::Outage { .. } => Failure::Provider(halt.to_string()),
        }
    }
}

/// One model at one provider.
pub struct Client {
    gateway: Gateway,
    access: Access,
    wire: Wire,
    model: String,
    /// Why the model was found to be of no use, until it answers again.
    obstacle: Mutex<Option<String>>,
}

/// What a call brought, with the provider's faults already waited out.
struct Exchange {
    /// As an agent would see it: a connection that failed counts as 502.
    status: StatusCode,
    raw: String,
    call: ModelCall,
}

impl Exchange {
    fn failure(&self) -> Failure {
        let error = self.call.error.as_deref().unwrap_or_default();
        Failure::Provider(describe(&self.call.provider, self.call.status, error))
    }
}

impl Client {
    /// `name` is `provider/model`. A missing key is an error here, before any call.
    pub fn new(
        name: &str,
        providers: &Providers,
        keys: &Keys,
        gateway: &Gateway,
    ) -> Result<Client, Error> {
        let (provider, wire, model) = Client::resolve(name, providers)?;
        let access = Access::new(provider.clone(), keys.credential(provider, false)?);
        Ok(Client {
            gateway: gateway.clone(),
            access,
            wire,
            model: model.to_owned(),
            obstacle: Mutex::default(),
        })
    }

    /// The provider, format and model that `name` stands for, if the host can call it.
    pub fn resolve<'a>(
        name: &'a str,
        providers: &'a Providers,
    ) -> Result<(&'a Provider, Wire, &'a str), Error> {
        let (provider, model) = providers.resolve(name)?;
        let Some(wire) = provider.wire else {
            let message = format!(
                "only its own agent can call the provider `{}`",
                provider.name
            );
            return Err(
                Error::new(Code::InvalidInput, message).hint("name a model of another provider")
            );
        };
        Ok((provider, wire, model))
    }

    /// Asks one question. A rate limit or an outage is waited out, as it is for an agent.
    pub async fn ask(&self, question: &Question) -> Result<Answer, Failure> {
        let schema = question.schema.as_ref();
        let mut exchange = self.exchange(question, schema).await?;
        // Some compatible servers and older models take no schema.
        if schema.is_some() && matches!(exchange.status.as_u16(), 400 | 422) {
            exchange = self.exchange(question, None).await?;
        }
        if !exchange.status.is_success() {
            return Err(exchange.failure());
        }
        Ok(self.answer(exchange))
    }

    /// Asks a trivial question, so that [`Client::obstacle`] knows of a model that cannot be used.
    pub async fn try_out(&self) {
        let failure = match self.exchange(&Question::trivial(), None).await {
            Ok(exchange) => {
                if let Some(usage) = exchange.call.usage {
                    self.gateway.shared.note_probe(usage);
                }
                (exchange.call.end == CallEnd::Failed).then(|| exchange.failure())
            }
            Err(Failure::Budget(_)) => None,
            Err(failure) => Some(failure),
        };
        *lock(&self.obstacle) = failure.map(|failure| failure.to_string());
    }

    /// Why no question can be asked, if that is known.
    pub fn obstacle(&self) -> Option<String> {
        let rejection = self.gateway.rejection(&self.access);
        let rejection = rejection.map(|halt| halt.to_string());
        rejection.or_else(|| lock(&self.obstacle).clone())
    }

    async fn exchange(
        &self,
        question: &Question,
        schema: Option<&Value>,
    ) -> Result<Exchange, Failure> {
        let body = question::body(self.wire, &self.model, question, schema).to_string();
        let spec = SessionSpec {
            providers: vec![self.access.clone()],
            ..SessionSpec::default()
        };
        let state = SessionState::new(self.gateway.shared.clone(), spec)
            .map_err(|error| self.cannot_call(&error.to_string()))?;
        let context = PhaseContext {
            state: Arc::new(state),
            phase: Phase::Agent,
            ended: CancellationToken::new(),
        };
        let _close_connections = context.ended.clone().drop_guard();

        let (head, reply) = self.send(&context, body.into()).await?.into_parts();
        let raw = read_whole(reply)
            .await
            .map_err(|problem| self.cannot_call(&problem))?;
        // The calls before the last one met faults that were waited out.
        let call = lock(&context.state.journal).traffic().calls.pop();
        let call = call.unwrap_or_default();
        if call.end == CallEnd::Complete {
            *lock(&self.obstacle) = None;
        }
        Ok(Exchange {
            status: head.status,
            raw,
            call,
        })
    }

    async fn send(&self, context: &PhaseContext, body: Bytes) -> Result<Response<Body>, Failure> {
        let grant = &context.state.grants[0];
        let provider = &grant.provider;
        // The request starts with the placeholder, so that it gets its key as an agent's does.
        let mut request = Request::post("/")
            .header(CONTENT_TYPE, "application/json")
            .header(AUTHORIZATION, &grant.placeholder);
        if self.wire == Wire::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        let (mut head, ()) = request
            .body(())
            .map_err(|error| self.cannot_call(&error.to_string()))?
            .into_parts();
        ask_uncompressed(&mut head.headers);
        let presented = grant
            .authorize(&mut head.headers)
            .ok_or_else(|| self.cannot_call("no header can carry its key"))?;

        let asked_path = format!(
            "{}{}",
            provider.api_path,
            question::path(self.wire, &self.model)
        );
        let (origin, path) = provider.upstream_of(&provider.hosts[0], &asked_path);
        let route = route_to(&origin, true)
            .ok_or_else(|| self.cannot_call("its base_url names no host that can be dialled"))?;
        let outgoing = Outgoing {
            model: Some(self.model.clone()),
            wire: Some(self.wire),
            bytes: body.len(),
        };
        let forward = Forward {
            context,
            grant,
            route,
            path,
            presented,
        };
        let sent = forward
            .call(head, body, outgoing, Hold::UntilEnd(MAX_REPLY_TIME))
            .await;
        if let Err(outage @ Halt::Outage { .. }) = &sent {
            *lock(&self.obstacle) = Some(outage.to_string());
        }
        Ok(sent?)
    }

    fn answer(&self, Exchange { raw, call, .. }: Exchange) -> Answer {
        let json: Value = serde_json::from_str(&raw).unwrap_or_default();
        let (text, mut unfinished) = question::words(self.wire, &json);
        // An error inside the reply says more than its stop reason does.
        if json.is_object() && call.error.is_some() {
            unfinished = call.error;
        }
        Answer {
            text,
            unfinished,
            usage: call.usage,
            raw,
        }
    }

    fn cannot_call(&self, problem: &str) -> Failure {
        Failure::Provider(describe(&self.access.provider.name, None, problem))
    }
}

async fn read_whole(mut reply: Body) -> Result<String, String> {
    let read = async {
        let mut bytes = Vec::new();
        while let Some(frame) = reply.frame().await {
            if let Ok(chunk) = frame.map_err(|error| error.to_string())?.into_data() {
                bytes.extend_from_slice(&chunk);
            }
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(format!(
                    "its reply is larger than {} MiB",
                    MAX_REPLY_BYTES >> 20
                ));
            }
        }
        Ok(decode(&bytes).into_owned())
    };
    match tokio::time::timeout(MAX_REPLY_TIME, read).await {
        Ok(result) => result,
        Err(_) => Err(format!(
            "its reply did not end within {} s",
            MAX_REPLY_TIME.as_secs()
        )),
    }
}

fn describe(provider: &str, status: Option<u16>, message: &str) -> String {
    match status {
        Some(status) => format!("provider {provider} answered {status}: {message}"),
        None => format!("the call to provider {provider} failed: {message}"),
    }
}
