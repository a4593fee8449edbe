//! HTTP requests and replies, to and from the form in which they are recorded.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_gateway::model::Redactor;
use evalctl_spec::Exchange;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use serde_json::Value;

/// The headers that tell a client what to do next. Any other may hold a secret or a session.
const RECORDED_HEADERS: [&str; 5] = ["content-type", "location", "link", "etag", "retry-after"];

/// The path and its query.
pub fn target(request: &Request<Bytes>) -> &str {
    request.uri().path_and_query().map_or("/", |it| it.as_str())
}

/// A list or an object where the body is one in JSON, and otherwise its text.
fn as_json(body: &[u8]) -> Value {
    match serde_json::from_slice(body) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => json,
        _ if body.is_empty() => Value::Null,
        _ => decode(body).into(),
    }
}

/// An exchange with no reply yet.
pub fn asked(request: &Request<Bytes>) -> Exchange {
    Exchange {
        request: format!("{} {}", request.method(), target(request)),
        body: as_json(request.body()),
        ..Exchange::default()
    }
}

pub fn recorded(
    request: &Request<Bytes>,
    reply: &Response<Bytes>,
    redactor: &Redactor,
) -> Exchange {
    let header = |name: &&str| {
        let value = reply.headers().get(*name)?.to_str().ok()?;
        Some(((*name).to_owned(), value.to_owned()))
    };
    let base64 = str::from_utf8(reply.body()).is_err();
    Exchange {
        status: Some(reply.status().as_u16()),
        headers: RECORDED_HEADERS.iter().filter_map(header).collect(),
        reply: if base64 {
            STANDARD.encode(redactor.redact_bytes(reply.body())).into()
        } else {
            as_json(reply.body())
        },
        base64,
        ..asked(request)
    }
}

pub fn replayed(exchange: &Exchange) -> Response<Bytes> {
    let body = match &exchange.reply {
        Value::Null => Vec::new(),
        Value::String(text) if exchange.base64 => STANDARD.decode(text).unwrap_or_default(),
        Value::String(text) => text.clone().into_bytes(),
        json => json.to_string().into_bytes(),
    };
    reply(exchange.status.unwrap_or(200), &exchange.headers, body)
}

pub fn reply(
    status: u16,
    headers: &BTreeMap<String, String>,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            reply.headers_mut().insert(name, value);
        }
    }
    reply
}
