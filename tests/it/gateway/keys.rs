//! Where a provider's key goes, and where it does not.

use std::io::Write;

use evalctl_gateway::model::{Credential, CredentialKind};
use evalctl_gateway::{Halt, Phase, Session, SessionSpec, Upstream};
use evalctl_spec::Budget;
use serde_json::{Value, json};

use super::rig::{self, KEY, MESSAGES, MODEL, Rig, model_reply};
use super::server::{Server, fed_server, reply};

#[tokio::test]
async fn the_placeholder_is_swapped_in_the_auth_header_only() {
    let provider = Server::http(|_, _| model_reply()).await;
    let rig = Rig::anthropic(&provider.origin()).await;
    let request = rig
        .client
        .post(MESSAGES)
        .bearer_auth(rig.placeholder())
        .header("x-note", rig.placeholder());
    assert_eq!(
        request
            .body(rig.placeholder().to_owned())
            .send()
            .await
            .unwrap()
            .status(),
        200
    );

    let seen = &provider.seen()[0];
    assert_eq!(seen.uri(), "/v1/messages?beta=true");
    assert_eq!(seen.headers()["x-api-key"], KEY);
    assert!(!seen.headers().contains_key("authorization"));
    assert_eq!(seen.headers()["x-note"], rig.placeholder());
    assert_eq!(seen.body(), rig.placeholder());
}

#[tokio::test]
async fn a_subscription_token_travels_as_a_bearer() {
    let provider = Server::http(|_, _| model_reply()).await;
    let mut spec = rig::spec(&provider.origin());
    let token = Credential {
        kind: CredentialKind::Token,
        variable: "TEST_TOKEN".into(),
        value: KEY.into(),
    };
    spec.providers[0].upstream = Upstream::Live(Some(token));
    assert_eq!(
        Rig::open(&rig::gateway("", Budget::default()), spec)
            .await
            .call()
            .await,
        200
    );
    assert_eq!(
        provider.seen()[0].headers()["authorization"],
        format!("Bearer {KEY}")
    );
}

#[tokio::test]
async fn nothing_but_a_listed_request_with_this_attempts_placeholder_leaves() {
    let provider = Server::http(|_, _| model_reply()).await;
    let gateway = rig::gateway("", Budget::default());
    let rig = Rig::open(&gateway, rig::spec(&provider.origin())).await;
    let other = Rig::open(&gateway, rig::spec(&provider.origin())).await;
    let post = |url: &str| rig.client.post(url).header("x-api-key", rig.placeholder());
    for (request, status) in [
        (rig.client.post(MESSAGES), 401),
        (
            rig.client
                .post(MESSAGES)
                .header("x-api-key", other.placeholder()),
            401,
        ),
        (post("https://api.anthropic.com/v1/files"), 404),
        (post(MESSAGES).header("host", "other.test"), 421),
        (
            post(MESSAGES)
                .header("connection", "upgrade")
                .header("upgrade", "websocket"),
            426,
        ),
        (post("http://api.anthropic.com/v1/messages"), 403),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert!(
        post("https://api.anthropic.com.lookalike.test/v1/messages")
            .send()
            .await
            .is_err()
    );
    assert!(provider.seen().is_empty());
    assert_eq!(rig.session.halt(), None);
}

#[tokio::test]
async fn a_placeholder_works_only_while_the_agent_runs() {
    let provider = Server::http(|_, _| model_reply()).await;
    let mut rig = Rig::anthropic(&provider.origin()).await;
    for (phase, status) in [
        (Phase::Agent, 200),
        (Phase::Checks, 403),
        (Phase::Setup, 403),
        (Phase::Agent, 200),
    ] {
        rig.enter(phase);
        assert_eq!(rig.call().await, status, "{phase:?}");
    }
    assert_eq!(provider.seen().len(), 2);
}

#[tokio::test]
async fn an_agent_that_ignores_proxies_gets_a_base_url() {
    let provider = Server::http(|_, _| model_reply()).await;
    let rig = Rig::anthropic(&provider.origin()).await;
    let direct = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = direct.post(format!(
        "{}/v1/messages",
        Session::base_url(rig.port, "anthropic")
    ));
    let response = request
        .bearer_auth(rig.placeholder())
        .json(&json!({ "model": MODEL }))
        .send()
        .await
        .unwrap();
    response.bytes().await.unwrap();
    assert_eq!(provider.seen()[0].headers()["x-api-key"], KEY);
    assert_eq!(rig.session.traffic().usage().unwrap().tokens(), 160);
}

#[tokio::test]
async fn an_echoed_key_is_scrubbed_across_chunks() {
    let (feed, provider) = fed_server().await;
    let rig = Rig::anthropic(&provider.origin()).await;
    feed.send(Ok(format!("data: {}", &KEY[..10]).into()))
        .unwrap();
    let mut response = rig.begin_call().await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: ");
    feed.send(Ok(format!("{}\n\n", &KEY[10..]).into())).unwrap();
    drop(feed);
    assert_eq!(
        response.text().await.unwrap(),
        "*".repeat(KEY.len()) + "\n\n"
    );
}

#[tokio::test]
async fn an_echoed_key_is_scrubbed_from_a_compressed_error_and_its_headers() {
    let provider = Server::http(|_, _| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(
            gzip,
            "{}",
            json!({ "error": { "message": format!("trouble with {KEY}") } })
        )
        .unwrap();
        reply(
            404,
            &[("content-encoding", "gzip"), ("x-echo", KEY)],
            gzip.finish().unwrap(),
        )
    })
    .await;
    let rig = Rig::anthropic(&provider.origin()).await;
    let response = rig.begin_call().await;
    assert!(!response.headers().contains_key("x-echo"));
    assert_eq!(
        response.json::<Value>().await.unwrap()["error"]["message"],
        "trouble with [redacted]"
    );
    let failure = rig.session.traffic().provider_failure(1).unwrap();
    assert_eq!(
        failure,
        "provider anthropic answered 404: trouble with [redacted]"
    );
}

#[tokio::test]
async fn a_rejected_key_halts_every_attempt_that_uses_it() {
    for (status, body) in [
        (401, "invalid x-api-key"),
        (400, "API_KEY_INVALID"),
        (429, "insufficient_quota"),
    ] {
        let provider = Server::http(move |_, _| reply(status, &[], body)).await;
        let gateway = rig::gateway("", Budget::default());
        let first = Rig::open(&gateway, rig::spec(&provider.origin())).await;
        let second = Rig::open(&gateway, rig::spec(&provider.origin())).await;
        let (halt, _) = tokio::join!(second.session.halted(), first.call());
        assert_eq!(
            halt.to_string(),
            format!("provider anthropic rejected TEST_KEY with {status}: {body}")
        );
        assert_eq!(second.call().await, 401);
        assert_eq!(provider.seen().len(), 1);
        assert!(matches!(
            gateway.rejection(&rig::access("anthropic", &provider.origin())),
            Some(Halt::KeyRejected { .. })
        ));
        assert_eq!(
            gateway.rejection(&rig::access("openai", &provider.origin())),
            None
        );
    }
}

#[tokio::test]
async fn exchanged_tokens_stay_on_the_host() {
    const TOKEN: &str = "made-up-access-token-77aa";
    let provider = Server::http(|request, _| match request.uri().path() {
        "/auth/exchange_user_api_key" => reply(
            200,
            &[],
            json!({ "accessToken": TOKEN, "refreshToken": "made-up-refresh", "copy": TOKEN })
                .to_string(),
        ),
        _ => reply(200, &[], format!("\0\0\0{TOKEN}")),
    })
    .await;
    let spec = SessionSpec {
        providers: vec![rig::access("cursor", &provider.origin())],
        ..SessionSpec::default()
    };
    let rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;
    let post = async |path: &str, bearer: &str| {
        let request = rig
            .client
            .post(format!("https://api2.cursor.sh{path}"))
            .bearer_auth(bearer);
        request.send().await.unwrap().text().await.unwrap()
    };
    let tokens = post(
        "/auth/exchange_user_api_key",
        rig.session.placeholder("cursor").unwrap(),
    )
    .await;
    let stand_in = serde_json::from_str::<Value>(&tokens).unwrap()["accessToken"]
        .as_str()
        .unwrap()
        .to_owned();
    let stream = post("/agent.v1.AgentService/RunSSE", &stand_in).await;
    assert!(!(tokens + &stream).contains("made-up"));

    let bearers: Vec<_> = provider
        .seen()
        .iter()
        .map(|seen| seen.headers()["authorization"].clone())
        .collect();
    assert_eq!(
        bearers,
        [format!("Bearer {KEY}"), format!("Bearer {TOKEN}")]
    );
    let traffic = rig.session.traffic();
    assert_eq!((traffic.provider_failure(1), traffic.usage()), (None, None));
}
