//! Cursor's real SDK, as far as the start of its agent stream. What follows is a private protocol.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::Engine;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::Ran;
use super::provider::KEY;
use crate::support::Project;

/// Each request's path and `authorization` header.
type Seen = Arc<Mutex<Vec<(String, String)>>>;

fn access_token() -> String {
    let encode = |text: &str| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(text);
    format!(
        "{}.{}.made-up-signature",
        encode(r#"{"alg":"HS256"}"#),
        encode(r#"{"sub":"made-up","exp":4102444800}"#)
    )
}

fn answer(request: &Request<Incoming>, seen: &Seen) -> Response<Full<Bytes>> {
    let path = request.uri().path();
    let authorization = request
        .headers()
        .get("authorization")
        .map_or("", |value| value.to_str().unwrap());
    seen.lock()
        .unwrap()
        .push((path.to_owned(), authorization.to_owned()));
    let (status, body) = match path {
        "/v1/models" => (
            200,
            json!({ "items": [{ "id": "composer-2.5", "displayName": "Composer" }] }).to_string(),
        ),
        "/auth/exchange_user_api_key" => (
            200,
            json!({ "accessToken": access_token(), "refreshToken": "made-up-refresh-token" })
                .to_string(),
        ),
        _ if path.contains("/Run") => (401, String::new()),
        _ => (200, String::new()),
    };
    let kind = if body.is_empty() {
        "application/proto"
    } else {
        "application/json"
    };
    Response::builder()
        .status(status)
        .header("content-type", kind)
        .body(body.into())
        .unwrap()
}

async fn serve(listener: tokio::net::TcpListener, seen: Seen) {
    while let Ok((stream, _)) = listener.accept().await {
        let seen = seen.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &seen)))
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn the_sdk_trades_its_placeholder_and_opens_its_stream_with_the_real_token() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let seen = Seen::default();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let mut project = Project::new();
    project.write(
        "evalctl.toml",
        format!(
            "[providers.cursor]\nbase_url = 'http://{}'",
            listener.local_addr().unwrap()
        ),
    );
    project
        .set_variable("CURSOR_API_KEY", KEY)
        .write("a.eval.toml", "prompt = 'Go'\nchecks = [{ run = 'true' }]");
    runtime.spawn(serve(listener, seen.clone()));

    let ran = Ran::of(&project, &["--harness", "cursor"])
        .expect("error")
        .because("401");

    let seen = seen.lock().unwrap();
    let bearer_at = |end: &str| {
        seen.iter()
            .find(|(path, _)| path.ends_with(end))
            .map(|(_, bearer)| bearer.clone())
    };
    assert_eq!(
        bearer_at("/exchange_user_api_key"),
        Some(format!("Bearer {KEY}")),
        "{seen:?}"
    );
    assert_eq!(
        bearer_at("/RunSSE"),
        Some(format!("Bearer {}", access_token())),
        "{seen:?}"
    );
    assert!(!ran.describe().contains("made-up"), "{}", ran.describe());
}
